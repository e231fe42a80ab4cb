"""Finds the file and line at which a chart's value is set."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from contextlib import suppress

import yaml

from gitops.apps.expansion import Expansion, RenderedApp
from gitops.core.fieldpath import Steps
from gitops.model import Location
from gitops.project.project import Project
from gitops.readers.paths import clean_path, read_file
from gitops.sources.tree import relative

_HOLDERS = ("values", "valuesObject", "valuesInline", "data", "stringData")
_DEPLOYERS = ("App", "Application", "HelmRelease")
_DEEPEST = 30

_Found = tuple[int, yaml.Node]  # The line of a key, and its value.


def place_of_value(
    steps: Steps, value: object, app: RenderedApp, expansion: Expansion, head: Project
) -> Location | None:
    """Prefers a place that has the value in force. If none has the key, as with a JSON patch, the App stands for it."""
    spec, places = app.app, []
    fallback = spec.location if spec else None
    inputs = {ref.name for part in spec.parts for ref in part.values_from if ref.is_object} if spec else set()
    names = {app.key.app.partition("#")[0].rpartition("/")[2], *inputs}
    for path in dict.fromkeys(_candidates(app, inputs, expansion, head)):
        with suppress(yaml.YAMLError):
            for document in yaml.compose_all(read_file(head.source.tree, path) or b"", yaml.CSafeLoader):
                start = Location(relative(path, head.source.root), document.start_mark.line + 1)
                kind, name = _text_at(document, "kind"), _text_at(document, "metadata", "name")
                is_own = name in names or (spec is not None and start == spec.location)
                if is_own and kind in _DEPLOYERS and fallback and start.file == fallback.file:
                    fallback = start
                if is_own or kind not in (*_DEPLOYERS, "ConfigMap", "Secret"):
                    for line, node in _settings(document, steps, True, 0):
                        is_overridden = str(node.value).lower() != str(value).lower()
                        places.append((is_overridden, Location(start.file, line)))
    return min(places, key=lambda place: place[0])[1] if places else fallback


def _candidates(app: RenderedApp, inputs: set[str], expansion: Expansion, head: Project) -> Iterator[str]:
    """The likeliest come first: the App's own file, its values files, and the files of the Apps that define those."""
    root, spec = head.source.root, app.app
    if spec:
        yield clean_path(posixpath.join(root, spec.location.file))
    yield from (relative(posixpath.abspath(path), str(head.source.top)) for path in map(str, head.options.values))
    yield from _yaml_files(app)
    if not spec:
        return
    for other in expansion.apps:
        for manifest, location in other.contents.documents:
            is_input = manifest["kind"] in ("ConfigMap", "Secret") and manifest["metadata"].get("name") in inputs
            if is_input or (spec and location == spec.location):
                yield clean_path(posixpath.join(root, location.file))
                yield from _yaml_files(other)  # Patches, and the inputs of generators.


def _yaml_files(app: RenderedApp) -> list[str]:
    """A subchart's values.yaml has defaults, and comes after its parent's."""
    files = (path for path in app.files if path.endswith((".yaml", ".yml")) and "/templates/" not in path)
    return sorted(files, key=lambda path: (path.count("/"), path))


def _items(node: yaml.Node | None) -> list[tuple[yaml.Node, yaml.Node]]:
    return node.value if isinstance(node, yaml.MappingNode) else []


def _text_at(node: yaml.Node, *steps: str) -> str:
    return str(found[1].value) if (found := _find(node, steps)) else ""


def _settings(node: yaml.Node, steps: Steps, holds_values: bool, depth: int) -> Iterator[_Found]:
    """Values are a whole file, a mapping or a block of text under one of a few keys, or parameters."""
    if depth > _DEEPEST:
        return
    if holds_values and isinstance(node, yaml.ScalarNode) and node.style == "|":
        with suppress(yaml.YAMLError):
            if found := _find(yaml.compose(node.value, yaml.CSafeLoader), steps):
                yield node.start_mark.line + 1 + found[0], found[1]
    if holds_values and (found := _find(node, steps)):
        yield found
    for key, value in _items(node):
        is_holder = key.value in _HOLDERS or (holds_values and depth > 0 and isinstance(value, yaml.ScalarNode))
        yield from _settings(value, steps, is_holder, depth + 1)
        if key.value == "parameters" and isinstance(value, yaml.SequenceNode):
            for item in value.value:
                if _text_at(item, "name") == ".".join(map(str, steps)) and (found := _find(item, ("value",))):
                    yield found
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _settings(item, steps, False, depth + 1)


def _find(node: yaml.Node | None, steps: Steps) -> _Found | None:
    found = None
    for step in steps:
        if (item := next((item for item in _items(node) if item[0].value == step), None)) is None:
            return None
        found = item[0].start_mark.line + 1, (node := item[1])
    return found
