"""Finds the file and line at which a chart's value is set."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from contextlib import suppress

import yaml

from gitops.apps.expansion import Expansion, RenderedApp
from gitops.core.fieldpath import Steps
from gitops.model import CONFIG_MAP, Location
from gitops.project.project import Project
from gitops.readers.paths import clean_path, read_file
from gitops.sources.tree import relative

_HOLDERS = ("values", "valuesObject", "valuesInline", "data")
_DEEPEST = 30


def place_of_value(steps: Steps, app: RenderedApp, expansion: Expansion, head: Project) -> Location | None:
    """If no file has it as written, as with a JSON patch, the place of the App stands for it."""
    root, name = head.source.root, app.app.name if app.app else ""
    for path in dict.fromkeys(_candidates(app, expansion, head)):
        with suppress(yaml.YAMLError):
            documents = list(yaml.compose_all(read_file(head.source.tree, path) or b"", yaml.CSafeLoader))
            for document in sorted(documents, key=lambda node: _name_of(node) != name):
                if line := next(_lines(document, steps, True, 0), 0):
                    return Location(relative(path, root), line)
    return app.app.location if app.app else None


def _candidates(app: RenderedApp, expansion: Expansion, head: Project) -> Iterator[str]:
    """The likeliest come first: the App's own file, its values files, and the files of the Apps that define those."""
    root, spec = head.source.root, app.app
    declared = [clean_path(posixpath.join(root, spec.location.file))] if spec else []
    yield from declared
    yield from (relative(posixpath.abspath(path), str(head.source.top)) for path in map(str, head.options.values))
    yield from sorted(path for path in app.files if path.endswith((".yaml", ".yml")) and "/templates/" not in path)
    names = {ref.name for part in spec.parts for ref in part.values_from if ref.kind == CONFIG_MAP[1]} if spec else ()
    for other in expansion.apps:
        for manifest, location in other.contents.documents if names else ():
            if manifest["kind"] == CONFIG_MAP[1] and manifest["metadata"]["name"] in names:
                yield (path := clean_path(posixpath.join(root, location.file)))
                # A generator's inputs are beside its kustomization.
                yield from sorted(each for each in other.files if posixpath.dirname(each) == posixpath.dirname(path))


def _items(node: yaml.Node | None) -> list[tuple[yaml.Node, yaml.Node]]:
    return node.value if isinstance(node, yaml.MappingNode) else []


def _name_of(document: yaml.Node) -> str:
    meta = next((value for key, value in _items(document) if key.value == "metadata"), None)
    return next((str(value.value) for key, value in _items(meta) if key.value == "name"), "")


def _lines(node: yaml.Node, steps: Steps, holds_values: bool, depth: int) -> Iterator[int]:
    """Values are a whole file, or a mapping or a block of text under one of a few keys."""
    if depth > _DEEPEST:
        return
    if holds_values and isinstance(node, yaml.ScalarNode) and node.style == "|":
        with suppress(yaml.YAMLError):
            if line := _line_of(yaml.compose(node.value, yaml.CSafeLoader), steps):
                yield node.start_mark.line + 1 + line
    if holds_values and (line := _line_of(node, steps)):
        yield line
    for key, value in _items(node):
        is_holder = key.value in _HOLDERS or (holds_values and depth > 0 and isinstance(value, yaml.ScalarNode))
        yield from _lines(value, steps, is_holder, depth + 1)
    for item in node.value if isinstance(node, yaml.SequenceNode) else ():
        yield from _lines(item, steps, False, depth + 1)


def _line_of(node: yaml.Node | None, steps: Steps) -> int:
    line = 0
    for step in steps:
        if (found := next((item for item in _items(node) if item[0].value == step), None)) is None:
            return 0
        line, node = found[0].start_mark.line + 1, found[1]
    return line
