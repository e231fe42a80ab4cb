"""An App's values: where they come from, and how they fill plain manifests."""

from __future__ import annotations

import base64
import json
import posixpath
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any

from msgspec import Struct

from gitops.apps.placeholders import Filler
from gitops.apps.source_spec import Named
from gitops.apps.value_paths import is_quoted, set_as_helm, set_value, typed
from gitops.core import marks
from gitops.core.fieldpath import leaves
from gitops.core.wording import suggestion
from gitops.errors import Cause, Problem, SourceError, UnavailableError
from gitops.model import Document, Manifest, ObjectId, dig, encode
from gitops.render.sealed import Opened, open_file, stand_in
from gitops.sources.build_context import BuildContext
from gitops.sources.manifests import FileContents, read_manifests
from gitops.sources.parse import parse
from gitops.sources.tree import Entry, Tree, follow

_VALUES_KEY = "values.yaml"

# Gives the live object, or None. It is itself None where there is no cluster.
LiveReader = Callable[[ObjectId], Manifest | None] | None


class Lookup(Struct):
    """Finds the Secrets, ConfigMaps and files that Apps name."""

    tree: Tree
    root: str
    top_name: str
    read_live: LiveReader
    home: Lookup | None = None  # Where to look next, for a cluster that is not the home.
    in_git: MutableMapping[ObjectId, Manifest] = {}
    asked: set[ObjectId] = set()

    def learn(self, documents: Iterable[Document], namespace: str) -> None:
        for manifest, _ in documents:
            if manifest["apiVersion"] == "v1" and manifest["kind"] in ("Secret", "ConfigMap"):
                meta = manifest["metadata"]
                self.in_git[ObjectId("", manifest["kind"], meta.get("namespace") or namespace, meta["name"])] = manifest

    def file(self, name: str, build: BuildContext) -> bytes:
        try:
            path, entry = follow(self.tree, posixpath.join(self.root, name))
            build.note(self.tree, [path])
            if entry is not Entry.FILE:
                raise SourceError("no such file")
            return self.tree.read(path)
        except SourceError as error:
            raise SourceError(f"{name}: {error}", Cause(str(error), name)) from None

    def find(self, id: ObjectId) -> Manifest | None:
        """What Git is about to apply wins over what is live."""
        self.asked.add(id)
        found = self.in_git.get(id)
        if self.read_live and (
            found is None or marks.is_create_only(found) or marks.annotation(found, marks.GENERATED)
        ):
            return self.read_live(id) or found
        return found

    def data(self, named: Named, namespace: str) -> tuple[dict[str, bytes], bool]:
        """Its keys, and whether they are secret."""
        id = named.id(namespace)
        found = self.find(id) or (self.home.find(id) if self.home else None)
        if found is None and self.read_live:
            raise SourceError(f"{id} is in neither Git nor the cluster")
        if found is None:
            cause = Cause("not in Git, and there is no cluster to read from", str(id))
            raise UncheckedError(f"{id} is not in Git, and there is no cluster to read it from", cause)
        data = found["data"] if isinstance(found.get("data"), dict) else {}
        decode = base64.b64decode if named.kind == "Secret" else str.encode
        is_secret = named.kind == "Secret" or bool(marks.annotation(found, marks.HIDDEN))
        return {key: decode(str(text)) for key, text in data.items()}, is_secret

    def values(self, named: Named, namespace: str, build: BuildContext) -> Opened:
        if named.kind == "values":
            return Opened.plain(encode(named.values))
        if named.is_optional and not self.has(named, namespace):
            return Opened.plain(b"{}")
        if named.kind == "file":
            return values_file(named.name, self.file(named.name, build), build)
        data, is_secret = self.data(named, namespace)
        if named.key and named.key not in data and not named.is_optional:
            raise SourceError(f"{named.kind} {named.name} has no key {named.key}.{suggestion(named.key, data)}")
        if (text := data.get(named.key or _VALUES_KEY)) is not None and named.target_path:
            values, decoded = dict[str, Any](), text.decode(errors="replace")
            set_value(values, named.target_path, decoded if named.is_literal else typed(decoded))
        elif text:
            try:
                values = mapping_in(text, f"{named.kind} {named.name}")
            except SourceError:
                if build.disguise is None or not is_secret:
                    raise
                raise UnavailableError(f"the values in {named.kind} {named.name} are encrypted") from None
        else:
            values = {} if named.key else {key: part.decode(errors="replace") for key, part in data.items()}
        return opened(values, stand_in(values) if is_secret else values)

    def flux_values(self, sources: Sequence[Named], inline: Opened, namespace: str, build: BuildContext) -> Opened:
        """Merges as Flux does. It shares its nested mappings with the inline values, and sets a `targetPath` in place.

        So a `targetPath` beats an inline value, unless that is a top-level key or an earlier source has its parent.
        """
        results, inlines = [dict[str, Any](), dict[str, Any]()], [json.loads(data) for data in inline[:2]]
        for named in sources:
            layer = self.values(named, namespace, build)
            if not named.target_path or layer.data == b"{}":
                results = [
                    merged([result, mapping_in(data, named.name)])
                    for result, data in zip(results, layer[:2], strict=True)
                ]
                continue
            data, is_secret = self.data(named, namespace)
            text = data[named.key or _VALUES_KEY].decode(errors="replace")
            results = [merged(pair) for pair in zip(results, inlines, strict=True)]
            for result, value in zip(results, (text, stand_in(text) if is_secret else text), strict=True):
                if named.is_literal:
                    set_value(result, named.target_path, value)
                else:
                    bare = value.strip("'\"") if is_quoted(value) else value
                    set_as_helm(result, f"{named.target_path}={bare}", is_quoted(value))
        return opened(*(merged(pair) for pair in zip(results, inlines, strict=True)))

    def has(self, named: Named, namespace: str) -> bool:
        if not named.is_object:
            return follow(self.tree, posixpath.join(self.root, named.name))[1] is Entry.FILE
        return any(lookup.find(named.id(namespace)) for lookup in (self, self.home) if lookup)

    def variables(self, given: Sequence[Named], namespace: str) -> tuple[dict[str, str], dict[str, str]]:
        """Their values, and the same with stand-ins for what is secret."""
        values, doubles = dict[str, str](), dict[str, str]()
        for data, is_secret in (
            self.data(named, namespace) for named in given if not named.is_optional or self.has(named, namespace)
        ):
            texts = {key: text.decode(errors="replace") for key, text in data.items()}
            values |= texts
            doubles |= stand_in(texts) if is_secret else texts
        return values, doubles


def opened(values: Any, double: Any) -> Opened:
    if double == values:
        return Opened.plain(encode(values))
    return Opened(
        encode(values), encode(double), frozenset(map(str, leaves(values))) - frozenset(map(str, leaves(double)))
    )


def merged_layers(layers: Sequence[Opened]) -> Opened:
    datas, doubles = (
        [mapping_in(data, "values") for data in side] for side in zip(*(layer[:2] for layer in layers), strict=True)
    )
    return opened(merged(datas), merged(doubles))


def values_file(name: str, data: bytes, build: BuildContext) -> Opened:
    mapping_in((found := open_file(name, data, build)).data, name)
    return found


class UncheckedError(UnavailableError):
    reason = "NotExpanded"


def mapping_in(data: bytes, name: str) -> dict[str, Any]:
    documents, errors = parse(data)
    if errors:
        raise SourceError(f"{name}:{errors[0].line}: {errors[0]}")
    found = [parsed.value for parsed in documents if parsed.value is not None]
    if not all(isinstance(value, dict) for value in found):
        raise SourceError(f"{name} must hold a mapping of values")
    return merged(found)


def substituted(documents: Sequence[Document], files: Mapping[str, bytes]) -> FileContents:
    values = merged(mapping_in(data, "values") for data in files.values())

    def look_up(name: str) -> Any:
        if (value := dig(values, *name.split("."))) is None:
            raise SourceError(f"there is no value {name}.{suggestion(name, values)}")
        return value

    filler = Filler("values", look_up, ("labels", "annotations", "stringData"))
    contents = FileContents()
    for manifest, location in documents:
        try:
            filled = read_manifests(location.file, encode(filler.fill(manifest, manifest["kind"] != "ConfigMap")))
        except SourceError as error:
            filled = FileContents(problems=[Problem("UndefinedValue", str(error))])
        contents.documents += [Document(document.manifest, location) for document in filled.documents]
        contents.problems += [
            Problem(problem.reason, problem.message, location, None, problem.field) for problem in filled.problems
        ]
    return contents


def merged(layers: Iterable[dict[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            is_nested = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged([result[key], value]) if is_nested else value
    return result
