"""Runs a renderer on its inputs, and again to see which fields are secret and which are random."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from gitops.core import hooks, marks
from gitops.core.fieldpath import Item, Pattern, show
from gitops.core.masking import is_secret, strike
from gitops.errors import SourceError, UnavailableError
from gitops.model import Document, Location, Manifest, Notice, encode, same
from gitops.render.sealed import Opened
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import cache_folder, key_of
from gitops.sources.manifests import FileContents
from gitops.version import __version__

Renderer = Callable[[Mapping[str, bytes]], FileContents]

_NEVER_HIDDEN = {("apiVersion",), ("kind",), *(("metadata", key) for key in ("name", "namespace", "ownerReferences"))}


def rendered(
    renderer: Renderer,
    inputs: Mapping[str, Opened],
    settings: object,
    build: BuildContext,
    again_after: float | None = None,
    is_dear: bool = True,
) -> FileContents:
    """`settings` is all else that the result depends on. What may be random is rendered again, that much later."""
    from concurrent.futures import ThreadPoolExecutor

    has_secrets = any(file.data is not file.double for file in inputs.values())
    key = key_of(__version__, settings, {path: file.data for path, file in inputs.items()}, has_secrets)

    def render() -> FileContents:
        if is_dear and not has_secrets and (cached := _from_cache(key)):
            return cached
        files = {path: file.data for path, file in inputs.items()}
        with ThreadPoolExecutor(3) as pool:
            again = None if again_after is None else pool.submit(_later, again_after, renderer, files)
            double = (
                pool.submit(renderer, {path: file.double for path, file in inputs.items()}) if has_secrets else None
            )
            try:
                contents = renderer(files)
            except SourceError as error:
                if has_secrets and build.disguise is not None:
                    raise UnavailableError(f"it does not render with stand-ins for its secrets: {error}") from None
                raise type(error)(strike(str(error), {s for file in inputs.values() for s in file.secrets})) from None
            if again and not contents.problems:
                _mark_random(contents, again.result().documents, key)
            if double:
                mark_secret(contents, [] if double.exception() else double.result().documents)
        holds_secrets = has_secrets or any(is_secret(document.manifest) for document in contents.documents)
        if is_dear and not holds_secrets and not contents.problems:
            _to_cache(key, contents)
        return contents

    return build.memo.get(("render", key), render)


def _later(seconds: float, renderer: Renderer, files: Mapping[str, bytes]) -> FileContents:
    time.sleep(seconds)
    return renderer(files)


def _mark_random(contents: FileContents, again: Sequence[Document], key: str) -> None:
    if len(again) != len(contents.documents):
        raise SourceError("it renders other objects each time")
    for index, ((manifest, location), (other, _)) in enumerate(zip(contents.documents, again, strict=True)):
        name, other_name = manifest["metadata"]["name"], other["metadata"]["name"]
        if name != other_name and not hooks.hook_of(manifest):
            raise SourceError(f"{location.file} gives its {manifest['kind']} another name each time it is rendered")
        if name != other_name:
            stable = f"{name.rpartition('-')[0] or 'hook'}-{key_of(location.file, index)[:5]}"
            manifest = {**manifest, "metadata": {**manifest["metadata"], "name": stable}}
        if paths := [show(path) for path in _differences(manifest, other, (), by_position=True)]:
            manifest = marks.with_annotation(manifest, marks.GENERATED, json.dumps(paths))
            message = (
                f"{manifest['kind']} {name} gets a new {', '.join(paths)} on each render, so the live value is kept, "
                "and no edit to that field lands"
            )
            contents.warnings.append(Notice("RandomValue", message, None, location))
        contents.documents[index] = Document(manifest, location)


def mark_secret(contents: FileContents, doubles: Sequence[Document]) -> None:
    """What has no double, as when the second render failed, is hidden whole."""
    is_aligned = [document.manifest["kind"] for document in doubles] == [
        document.manifest["kind"] for document in contents.documents
    ]
    by_name = {
        (document.manifest["kind"], document.manifest["metadata"]["name"]): document.manifest for document in doubles
    }
    # A hashed name differs too, and so does each reference to it, but a name is never hidden.
    names = frozenset(document.manifest["metadata"]["name"] for document in contents.documents)
    for index, (manifest, location) in enumerate(contents.documents):
        double = by_name.get((manifest["kind"], manifest["metadata"]["name"])) or (
            doubles[index].manifest if is_aligned else {}
        )
        paths = [
            path for path in _differences(manifest, double, (), names) if path[0] != "data" or not is_secret(manifest)
        ]
        if paths:
            hidden = json.dumps([show(path) for path in paths])
            contents.documents[index] = Document(marks.with_annotation(manifest, marks.HIDDEN, hidden), location)


def _differences(
    value: Any, other: Any, path: Pattern, names: frozenset[str] = frozenset(), by_position: bool = False
) -> Iterator[Pattern]:
    if same(value, other) or path in _NEVER_HIDDEN or (isinstance(value, str) and value in names):
        return
    parts: list[tuple[Any, Any, Any]]
    if isinstance(value, dict):
        others = other if isinstance(other, dict) else {}
        parts = [(key, part, others.get(key)) for key, part in value.items() if not key.startswith("gitops/")]
    elif (items := _named(value)) and (others := _named(other)) and items.keys() == others.keys():
        parts = [(Item(name), item, others[name]) for name, item in items.items()]
    elif isinstance(value, list) and isinstance(other, list) and len(value) == len(other):
        parts = [(Item(str(index)), a, b) for index, (a, b) in enumerate(zip(value, other, strict=True))]
        # Items with no names can shift in the live object, so what is hidden is the whole list.
        if not by_position:
            yield from [path] if any(next(_differences(a, b, (*path, at), names), None) for at, a, b in parts) else []
            return
    else:
        yield path
        return
    for step, a, b in parts:
        yield from _differences(a, b, (*path, step), names, by_position)


def _named(value: Any) -> dict[str, Manifest]:
    names = [item.get("name") if isinstance(item, dict) else None for item in value] if isinstance(value, list) else []
    is_keyed = all(isinstance(name, str) and name and not set(name) & set('[]"*?') for name in names)
    return (
        dict(zip(map(str, names), value, strict=True)) if names and is_keyed and len(set(names)) == len(names) else {}
    )


def _from_cache(key: str) -> FileContents | None:
    with suppress(OSError, msgspec.DecodeError):
        documents, warnings = msgspec.json.decode(
            (cache_folder("renders") / key).read_bytes(), type=tuple[list[Document], list[tuple[str, str, Location]]]
        )
        return FileContents(documents, [], [Notice(reason, text, None, place) for reason, text, place in warnings])
    return None


def _to_cache(key: str, contents: FileContents) -> None:
    with suppress(OSError):
        temporary = cache_folder("renders") / f"{key}.{os.getpid()}"
        temporary.write_bytes(
            encode([contents.documents, [(w.reason, w.message, w.location) for w in contents.warnings]])
        )
        temporary.replace(temporary.with_name(key))
