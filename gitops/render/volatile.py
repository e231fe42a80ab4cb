"""Stabilises what differs between two renders of one chart: random values, and names from the clock or the revision."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from gitops.core import hooks, metadata
from gitops.core.fieldpath import show
from gitops.core.reasons import WarningReason
from gitops.errors import SourceError
from gitops.model import Document, Manifest, Notice, encode
from gitops.render.differences import differences
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents
from gitops.sources.temp_files import Files

_ACTION = re.compile(rb"\{\{.*?\}\}", re.DOTALL)
_TOKEN = re.compile(
    rb'"(?:[^"\\]|\\.)*"|`[^`]*`|/\*.*?\*/|(?<![\w.$)])(?:(now)|((?:[$\w.]*\.Release|\$\w+)?\.Revision))\b', re.DOTALL
)
_RUNS_ONCE = re.compile(rb"""kind["']?: *["']?(Job|Pod)\b""")
# The shift changes every part of a date, from the year to the second.
_LATER, _OTHER_REVISION = b"(dateModify `9601h1m30s` now)", "987654"


def as_later_release(files: Files) -> Files | None:
    """The chart as if it were upgraded on another day. None if that could not rename a Job."""

    def token(match: re.Match[bytes]) -> bytes:
        return _LATER if match[1] else _OTHER_REVISION.encode() if match[2] else match[0]

    templates = {path: data for path, data in files.items() if "templates/" in path and not path.endswith("NOTES.txt")}
    if not any(map(_RUNS_ONCE.search, templates.values())):
        return None
    edited = {
        path: _ACTION.sub(lambda action: _TOKEN.sub(token, action[0]), data)
        for path, data in files.items()
        # A value may be a template too, for `tpl`.
        if (path in templates or path.endswith((".yaml", ".json"))) and (b"now" in data or b".Revision" in data)
    }
    return {**files, **edited} if any(data != files[path] for path, data in edited.items()) else None


def stabilise(contents: FileContents, again: Sequence[Document] | None, later: Sequence[Document]) -> None:
    """`again` is a second render of the same files, and `later` one of `as_later_release`, if there is one."""
    documents = contents.documents
    if again is not None and len(again) != len(documents):
        raise SourceError("it renders a different number of objects each time")
    renders = list(zip(documents, again or documents, _counterparts(documents, later), strict=True))
    # For each render, the stable name of each object whose name varies.
    renamed: tuple[dict[str, str], ...] = ({}, {}, {})
    per_release, position = set(), Counter[tuple[str, str]]()
    for index, render in enumerate(renders):
        (manifest, location), (name, next_name, later_name) = render[0], (m["metadata"]["name"] for m, _ in render)
        is_hook, runs_once = hooks.hook_of(manifest) is not None, manifest["kind"] in ("Job", "Pod")
        is_dated = runs_once and later_name != name and _OTHER_REVISION not in later_name
        if name != next_name or is_dated:
            stem = _stem(name, next_name, later_name) or ("hook" if is_hook else manifest["kind"].lower())
            position[location.file, stem] += 1
            # A plain Job would run again under a new name, so its name must not depend on the other objects.
            stable = f"{stem}-{key_of(location.file, index if is_hook else position[location.file, stem])[:5]}"
            renamed[1][next_name] = renamed[2][later_name] = renamed[0].setdefault(name, stable)
        if runs_once and not is_hook and len({name, next_name, later_name}) > 1:
            per_release.add(index)
    for index, render in enumerate(renders):
        manifest, other, upgraded = (
            _renamed(each.manifest, names) for each, names in zip(render, renamed, strict=True)
        )
        location, varying = render[0].location, list(differences(manifest, other, (), by_position=True))
        if index in per_release:
            # A date in such a Job must not make it run again tomorrow. The revision is always 1, so it needs no help.
            dated = msgspec.json.decode(encode(upgraded).replace(_OTHER_REVISION.encode(), b"1"))
            varying += (path for path in differences(manifest, dated, (), by_position=True) if path not in varying)
        if paths := list(map(show, varying)):
            manifest = metadata.with_annotation(manifest, metadata.GENERATED, json.dumps(paths))
            message = (
                f"{manifest['kind']} {manifest['metadata']['name']} gets a new {', '.join(paths)} on each render, "
                "so the live value is kept, and edits to that field are not applied"
            )
            contents.warnings.append(Notice(WarningReason.RANDOM_VALUE, message, None, location))
        if index in per_release:
            # Helm replaces such a Job on every upgrade, so the chart has already consented to that.
            manifest = metadata.with_annotation(manifest, metadata.REPLACE, "allow")
        documents[index] = Document(manifest, location)


def _counterparts(documents: Sequence[Document], later: Sequence[Document]) -> list[Document]:
    """Each object in the later render. Where a template has another number of that kind there, the object itself."""

    def origin(document: Document) -> tuple[str, str]:
        return document.location.file, document.manifest["kind"]

    theirs: dict[tuple[str, str], list[Document]] = {}
    for document in later:
        theirs.setdefault(origin(document), []).append(document)
    counts = Counter(map(origin, documents))
    paired = {key: iter(found) for key, found in theirs.items() if len(found) == counts[key]}
    return [next(paired[key]) if (key := origin(document)) in paired else document for document in documents]


def _stem(name: str, *others: str) -> str:
    """The words at the start of the name that every render shares."""
    stem = name.rpartition("-")[0]
    while stem and not all(other.startswith(f"{stem}-") for other in others):
        stem = stem.rpartition("-")[0]
    return stem


def _renamed(manifest: Manifest, names: Mapping[str, str]) -> Manifest:
    """Replaces the names wherever they appear, so that references to them stay valid."""
    if not names:
        return manifest
    pattern = rf"(?<![\w-])({'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})(?![\w-])"
    text = re.sub(pattern, lambda match: names[match[0]], encode(manifest).decode())
    return msgspec.json.decode(text, type=Manifest)
