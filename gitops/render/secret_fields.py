"""Marks what depends on a secret input, by comparing a render with one that had stand-ins for the secrets."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from gitops.core import metadata
from gitops.core.fieldpath import Pattern, show
from gitops.core.masking import SECRET_KEY, SHOWN_NAME, SHOWN_NAMESPACE, SHOWN_NEEDS, is_secret, register_names
from gitops.core.secret_text import MASK, hide_values
from gitops.core.structs import replace
from gitops.errors import SourceError
from gitops.model import Document, Manifest
from gitops.render.differences import differences
from gitops.sources.manifests import FileContents

_NAME_HASH = re.compile(r"-[245-9bcdfghkmt]{10}$")  # As kustomize makes it.
_SEGMENT = re.compile(r"[A-Za-z0-9]+|.")
_SHORTEST = 6


def annotate_secret_fields(
    contents: FileContents, render_double: Callable[[], FileContents], secrets: Collection[str]
) -> None:
    """An object that the other render lacks is hidden whole. Its name and its keys are searched for `secrets`."""
    double = FileContents()
    with suppress(SourceError):
        double = render_double()
    secrets = [value for value in secrets if len(value) >= _SHORTEST]
    manifests = [manifest for manifest, _ in contents.documents]
    twins = _twins(manifests, [manifest for manifest, _ in double.documents])
    names = {_name(manifest): _name(twin) for manifest, twin in zip(manifests, twins, strict=True) if twin}
    for index, (manifest, location) in enumerate(contents.documents):
        twin = twins[index]
        paths = [
            path for path in differences(manifest, twin, (), names) if path[0] != "data" or not is_secret(manifest)
        ]
        keys = set(_secret_keys(manifest, twin, secrets))
        public = {*manifest, *manifest["metadata"], *_every_key(twin)} if keys else set()
        paths += [(SECRET_KEY, key) for key in sorted(keys - public)]
        paths += _secret_names(manifest, twin, secrets)
        if paths:
            manifest = metadata.with_annotation(manifest, metadata.HIDDEN, json.dumps(list(map(show, paths))))
            contents.documents[index] = Document(manifest, location)
            register_names(manifest)
    public = {problem.message for problem in double.problems}
    contents.problems = [
        problem if problem.message in public else replace(problem, message=hide_values(problem.message, secrets))
        for problem in contents.problems
    ]


def _name(manifest: Manifest) -> str:
    return str(manifest["metadata"]["name"])


def _twins(manifests: Sequence[Manifest], others: Sequence[Manifest]) -> list[Manifest]:
    """Pairs objects by name, and the rest of each kind in their order. An object with no twin gets an empty one."""
    unpaired: dict[tuple[str, str], list[Manifest]] = {}
    for other in others:
        unpaired.setdefault((other["kind"], _name(other)), []).append(other)
    twins = [(unpaired.get((each["kind"], _name(each))) or [{}]).pop(0) for each in manifests]
    for kind in {manifest["kind"] for manifest, twin in zip(manifests, twins, strict=True) if not twin}:
        lonely = [index for index, manifest in enumerate(manifests) if manifest["kind"] == kind and not twins[index]]
        rest = [other for (its_kind, _), group in unpaired.items() if its_kind == kind for other in group]
        # kustomize sorts its output by name, so the order is only the last resort.
        for index in lonely:
            if twin := max(rest, key=lambda other: _likeness(_name(manifests[index]), _name(other)), default=None):
                twins[index] = twin
                rest.remove(twin)
    return twins


def _likeness(name: str, other: str) -> int:
    return _common_start(name, other) + _common_start(name[::-1], other[::-1])


def _common_start(one: Sequence[str], other: Sequence[str]) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def _secret_keys(value: Any, other: Any, secrets: Collection[str]) -> Iterator[str]:
    """A key that the other render has in another form. One that it merely lacks is there because of a condition."""
    if isinstance(value, list):
        others = other if isinstance(other, list) and len(other) == len(value) else [None] * len(value)
        for item, twin in zip(value, others, strict=True):
            yield from _secret_keys(item, twin, secrets)
    elif isinstance(value, dict):
        twins = other if isinstance(other, dict) else {}
        has_other_keys = not twins.keys() <= value.keys()
        for key, child in value.items():
            is_new = key not in twins and not key.startswith("gitops/")
            if is_new and (has_other_keys or hide_values(key, secrets) != key):
                yield key
            yield from _secret_keys(child, twins.get(key), secrets)


def _every_key(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _every_key(child)


def _secret_names(manifest: Manifest, twin: Manifest, secrets: Collection[str]) -> Iterator[Pattern]:
    for marker, key in ((SHOWN_NAME, "name"), (SHOWN_NAMESPACE, "namespace")):
        name = manifest["metadata"].get(key, "")
        shown = _public_part(name, twin["metadata"].get(key, "")) if twin else hide_values(name, secrets)
        if shown != name:
            yield marker, shown
    words, others = metadata.dependency_words(manifest), metadata.dependency_words(twin) if twin else []
    public = [
        _public_part(word, max(others, key=partial(_likeness, word))) if others else hide_values(word, secrets)
        for word in words
    ]
    if public != words:
        yield SHOWN_NEEDS, " ".join(public)


def _public_part(name: str, other: str) -> str:
    """The name with a mask where the other differs. A hash that kustomize has added tells two versions apart."""
    stem, other_stem = (_NAME_HASH.sub("", each) for each in (name, other))
    if stem == other_stem or not name:
        return name
    ours, theirs = _SEGMENT.findall(stem), _SEGMENT.findall(other_stem)
    start = _common_start(ours, theirs)
    end = len(ours) - _common_start(ours[start:][::-1], theirs[start:][::-1])
    return "".join([*ours[:start], MASK, *ours[end:], name.removeprefix(stem)])
