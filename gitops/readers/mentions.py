"""What one file may contribute to the path of a Flux Kustomization, as a resource or as a patch."""

from __future__ import annotations

from functools import partial
from typing import Any

from msgspec import Struct

from gitops.errors import SourceError
from gitops.model import CRD, dig
from gitops.readers.objects import as_text
from gitops.sources.parse import parse
from gitops.sources.tree import Tree
from gitops.sources.tree_index import Reading, tree_index

# With any of these, files are found in other ways than by a Kustomization's path.
_OTHER_KINDS = ("Application", "ApplicationSet", "ResourceSet", "ArtifactGenerator")
_SOURCES = {"sourceRef": (None, "GitRepository", "HelmRepository"), "chartRef": (None, "OCIRepository")}
_SECTIONS = frozenset({"spec", "postBuild", "substitute", "patches", *_SOURCES})


class Mentions(Struct, omit_defaults=True):
    paths: set[str] = set()  # Also those of values files. As they are written, with variables.
    bootstrap_paths: set[str] = set()  # Those of a Kustomization named flux-system. They are not in `paths`.
    variables: dict[str, set[str]] = {}  # Every value that a `substitute` gives to each.
    has_other_variables: bool = False  # From a `substituteFrom`.
    lacks_path: bool = False  # It has a Kustomization without one, which may be only a patch.
    is_unclear: bool = False  # It may lead to files that `paths` does not name.

    def add(self, other: Mentions) -> None:
        self.paths |= other.paths
        self.bootstrap_paths |= other.bootstrap_paths
        for name, values in other.variables.items():
            self.variables.setdefault(name, set()).update(values)
        self.has_other_variables |= other.has_other_variables
        self.is_unclear |= other.is_unclear

    def read(self, data: bytes) -> None:
        documents, errors = parse(data)
        self.is_unclear |= bool(errors)
        for document in documents:
            self.is_unclear |= isinstance(document.value, str) and "${" in document.value
            self.visit(document.value)

    def visit(self, value: Any, key: object = None) -> None:
        """`key` is the one that holds the value."""
        if isinstance(value, list):
            for item in value:
                self.visit(item, key)
        elif isinstance(value, dict) and "op" in value and isinstance(value.get("path"), str):
            self._visit_operation(value)
        elif isinstance(value, dict) and not (value.get("kind") == CRD[1] and key is None):
            self._visit_mapping(value, key)
        elif isinstance(value, str) and key in ("patch", "patches", "patchesStrategicMerge"):
            self.read(value.encode(errors="replace"))
        elif isinstance(value, str) and key == "valuesFiles":
            self.paths.add(value)
        elif isinstance(value, str) and key in _SECTIONS:
            self.is_unclear |= "${" in value

    def _visit_operation(self, operation: dict[Any, Any]) -> None:
        """A JSON patch counts as the strategic merge patch that would set the same field."""
        steps, value = operation["path"].split("/")[1:], operation.get("value")
        self.is_unclear |= operation["op"] in ("copy", "move") or steps in ([], ["spec"])
        for step in reversed(steps):
            value = [value] if step == "-" or step.isdecimal() else {step: value}
        self.visit(value)

    def _visit_mapping(self, mapping: dict[Any, Any], key: object) -> None:
        kind = mapping.get("kind")
        if kind == "Kustomization" and "fluxcd" in str(mapping.get("apiVersion")) and "metadata" in mapping:
            path = dig(mapping, "spec", "path")
            self.lacks_path |= not path
            if path and dig(mapping, "metadata", "name") == "flux-system":
                self.bootstrap_paths.add(as_text(path))
                mapping = {**mapping, "spec": {name: each for name, each in mapping["spec"].items() if name != "path"}}
        if key == "spec" and "path" in mapping:
            self.paths.add(as_text(mapping["path"]))
        if key == "substitute":
            for name, value in mapping.items():
                self.variables.setdefault(str(name), set()).add(as_text(value))
        self.has_other_variables |= "substituteFrom" in mapping
        self.is_unclear |= (
            (kind in _OTHER_KINDS and "metadata" in mapping)
            or "repoURL" in mapping
            or (key in ("patches", "patchesJson6902") and "://" in str(mapping.get("path")))
            or (key in _SOURCES and kind not in _SOURCES[str(key)])
            or (key in (None, "spec") and mapping.get("$patch") == "replace")
            or (key == "spec" and "components" in mapping)
            or (key in _SECTIONS and any("${" in str(name) for name in mapping))
        )
        for name, value in mapping.items():
            self.visit(value, name)


def mentions_in(tree: Tree, file: str) -> Mentions:
    return tree_index.get(tree, file, "mentions", Mentions, partial(_read, tree, file))


def _read(tree: Tree, file: str) -> Reading:
    mentions = Mentions()
    try:
        mentions.read(tree.read_once(file))
    except (SourceError, RecursionError):
        return Reading(Mentions(is_unclear=True), None)
    return Reading(mentions)
