"""Runs a renderer and caches its output. Extra renders find the fields that are secret or random."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import msgspec

from gitops.core import hooks, metadata
from gitops.core.fieldpath import Item, Pattern, leaves, show
from gitops.core.masking import hide_values, is_secret
from gitops.core.reasons import WarningReason
from gitops.errors import SourceError, UnavailableError
from gitops.model import Document, Manifest, Notice, mappings, same
from gitops.render.sops import RenderInput
from gitops.sources.build_context import BuildContext
from gitops.sources.cache import cache_folder, key_of, read_entry, write_entry
from gitops.sources.manifests import FileContents
from gitops.sources.parse import check_aliases, load_all
from gitops.sources.temp_files import Files
from gitops.version import __version__

_Renderer = Callable[[Files], FileContents]

_NEVER_HIDDEN = {("apiVersion",), ("kind",), *(("metadata", key) for key in ("name", "namespace", "ownerReferences"))}


def run_renderer(
    renderer: _Renderer,
    inputs: Mapping[str, RenderInput],
    settings: object,
    build: BuildContext,
    rerender_delay: float | None = None,
    uses_disk_cache: bool = True,
) -> FileContents:
    """`settings` is everything besides `inputs` that the output depends on. `uses_disk_cache` turns the disk cache on.

    With `rerender_delay`, a second render starts that many seconds later, to find random fields.
    """
    has_secrets = any(file.is_secret for file in inputs.values())
    files = {path: file.data for path, file in inputs.items()}
    key = key_of(__version__, settings, files, has_secrets)

    def render() -> FileContents:
        if uses_disk_cache and not has_secrets and (cached := _from_cache(key)):
            return cached
        check_aliases(files)
        doubles = {path: file.double for path, file in inputs.items()}
        with ThreadPoolExecutor(3) as pool:
            again = None if rerender_delay is None else pool.submit(_render_after, rerender_delay, renderer, files)
            double = pool.submit(renderer, doubles) if has_secrets else None
            try:
                contents = renderer(files)
            except SourceError as error:
                if has_secrets and build.stand_in_salt is not None:
                    raise UnavailableError(f"it does not render with stand-ins for its secrets: {error}") from None
                secrets = {value for file in inputs.values() for value in file.secrets} | _plain_secrets(files)
                raise type(error)(hide_values(str(error), secrets)) from None
            if again and not contents.problems:
                _annotate_random_fields(contents, again.result().documents, key)
            if double:
                annotate_secret_fields(contents, [] if double.exception() else double.result().documents)
        holds_secrets = has_secrets or any(is_secret(document.manifest) for document in contents.documents)
        if uses_disk_cache and not holds_secrets and not contents.problems:
            with suppress(OSError):
                write_entry(cache_folder("renders") / key, msgspec.json.encode(contents))
        return contents

    return build.get_slow(("render", key), render, "it is still being rendered")


def _plain_secrets(files: Files) -> set[str]:
    """kustomize quotes whole objects in its errors. Values under four characters would garble the message."""
    documents = (document for data in files.values() if b"ecret" in data for document in load_all(data))
    values = set()
    for document in (document for document in documents if isinstance(document, dict)):
        if is_secret(document):
            values |= {str(leaf) for key in ("data", "stringData") for leaf in leaves(document.get(key))}
        for generator in mappings(document.get("secretGenerator")):
            values |= {str(literal).partition("=")[2] for literal in leaves(generator.get("literals"))}
    return {value for value in values if len(value) >= 4}


def _render_after(seconds: float, renderer: _Renderer, files: Files) -> FileContents:
    time.sleep(seconds)
    return renderer(files)


def _annotate_random_fields(contents: FileContents, again: Sequence[Document], key: str) -> None:
    if len(again) != len(contents.documents):
        raise SourceError("it renders a different number of objects each time")
    for index, ((manifest, location), (other, _)) in enumerate(zip(contents.documents, again, strict=True)):
        name, other_name = manifest["metadata"]["name"], other["metadata"]["name"]
        if name != other_name and not hooks.hook_of(manifest):
            raise SourceError(f"{location.file} gives its {manifest['kind']} another name each time it is rendered")
        if name != other_name:
            stable = f"{name.rpartition('-')[0] or 'hook'}-{key_of(location.file, index)[:5]}"
            manifest = {**manifest, "metadata": {**manifest["metadata"], "name": stable}}
        if paths := [show(path) for path in _differences(manifest, other, (), by_position=True)]:
            manifest = metadata.with_annotation(manifest, metadata.GENERATED, json.dumps(paths))
            message = (
                f"{manifest['kind']} {name} gets a new {', '.join(paths)} on each render, so the live value is kept, "
                "and edits to that field are not applied"
            )
            contents.warnings.append(Notice(WarningReason.RANDOM_VALUE, message, None, location))
        contents.documents[index] = Document(manifest, location)


def annotate_secret_fields(contents: FileContents, doubles: Sequence[Document]) -> None:
    """Hides the fields that differ from the render with stand-ins. An object that is missing there is hidden whole."""
    manifests, others = ([manifest for manifest, _ in documents] for documents in (contents.documents, doubles))
    is_aligned = [other["kind"] for other in others] == [manifest["kind"] for manifest in manifests]
    by_name = {(other["kind"], other["metadata"]["name"]): other for other in others}
    # A hashed name differs too, and so does each reference to it, but a name is never hidden.
    names = frozenset(manifest["metadata"]["name"] for manifest in manifests)
    for index, (manifest, location) in enumerate(contents.documents):
        double = by_name.get((manifest["kind"], manifest["metadata"]["name"]), others[index] if is_aligned else {})
        differing = _differences(manifest, double, (), names)
        paths = [path for path in differing if path[0] != "data" or not is_secret(manifest)]
        if paths:
            hidden = json.dumps([show(path) for path in paths])
            contents.documents[index] = Document(metadata.with_annotation(manifest, metadata.HIDDEN, hidden), location)


def _differences(
    value: Any, other: Any, path: Pattern, names: frozenset[str] = frozenset(), by_position: bool = False
) -> Iterator[Pattern]:
    if same(value, other) or path in _NEVER_HIDDEN or (isinstance(value, str) and value in names):
        return
    children: list[tuple[Any, Any, Any]]
    if isinstance(value, dict):
        others = other if isinstance(other, dict) else {}
        children = [(key, child, others.get(key)) for key, child in value.items() if not key.startswith("gitops/")]
    elif (items := _items_by_name(value)) and (others := _items_by_name(other)) and items.keys() == others.keys():
        children = [(Item(name), item, others[name]) for name, item in items.items()]
    elif isinstance(value, list) and isinstance(other, list) and len(value) == len(other):
        children = [(Item(str(index)), a, b) for index, (a, b) in enumerate(zip(value, other, strict=True))]
        # Unnamed items can change position in the live object, so the whole list is hidden.
        if not by_position:
            if any(next(_differences(a, b, (*path, step), names), None) for step, a, b in children):
                yield path
            return
    else:
        yield path
        return
    for step, a, b in children:
        yield from _differences(a, b, (*path, step), names, by_position)


def _items_by_name(value: Any) -> dict[str, Manifest]:
    """Empty unless `value` is a list whose items all have distinct names that can appear in a field path."""
    items = {item["name"]: item for item in mappings(value) if isinstance(item.get("name"), str)}
    is_keyed = items and len(items) == len(value) and all(name and not set(name) & set('[]"*?') for name in items)
    return items if is_keyed else {}


def _from_cache(key: str) -> FileContents | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(read_entry(cache_folder("renders") / key), type=FileContents)
    return None
