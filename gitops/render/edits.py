"""What an App adds to a kustomization, as Flux and Argo CD do, and the one that it makes for a folder that has none."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

from gitops.core.fieldpath import Steps
from gitops.model import mappings
from gitops.sources import settings
from gitops.sources.scan import CONFIG_NAMES, KUSTOMIZATIONS, matcher
from gitops.sources.tree import Entry, Tree, follow

Edits = Mapping[str, Any]

_SET = ("namespace", "namePrefix", "nameSuffix")
_APPENDED = ("patches", "patchesStrategicMerge", "patchesJson6902", "components", "labels", "buildMetadata")
_BY_NAME = ("images", "replicas")
_MERGED = ("commonLabels", "commonAnnotations")


def read_edits(value: Any, steps: Steps) -> Edits:
    given = settings.mapping(value, steps, (*_SET, *_APPENDED, *_BY_NAME, *_MERGED))
    for key, part in given.items():
        check = (
            settings.text if key in _SET else settings.mapping if key in _MERGED else settings.list_of(lambda *_: None)
        )
        check(part, (*steps, key))
    return given


def edited(kustomization: dict[str, Any], edits: Edits) -> dict[str, Any]:
    result = dict(kustomization)
    for key, new in edits.items():
        old = result.get(key)
        if key in _MERGED:
            result[key] = {**(old if isinstance(old, dict) else {}), **new}
        elif key in _BY_NAME:
            result[key] = _merged_by_name(mappings(old), mappings(new))
        else:
            result[key] = new if key in _SET else [*(old if isinstance(old, list) else ()), *new]
    return result


def _merged_by_name(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A new item replaces the one of its name. As in `kustomize edit set image`, a `*` keeps that field."""
    items = {str(item.get("name")): item for item in old}
    for item in new:
        earlier = items.get(name := str(item.get("name")), {})
        fields = ((key, earlier.get(key) if value == "*" else value) for key, value in item.items())
        items[name] = {key: value for key, value in fields if value is not None}
    return list(items.values())


def resources_in(tree: Tree, top: str) -> Iterator[str]:
    """Every YAML file of manifests beneath it, and every folder that has a kustomization of its own."""
    ignored = [(folder, matcher(_lines(tree, posixpath.join(folder, ".sourceignore")))) for folder in {"", top}]
    pending, seen = [""], {top}
    while pending:
        below = pending.pop()
        folder = follow(tree, posixpath.join(top, below))[0]
        for child, listed in sorted(tree.entries(folder).items()):
            name, shown = posixpath.join(below, child), posixpath.join(top, below, child)
            if child.startswith(".") or child in CONFIG_NAMES or tree.is_ignored(posixpath.join(folder, child), listed):
                continue
            path, entry = follow(tree, posixpath.join(folder, child))
            if any(
                is_ignored(posixpath.relpath(shown, at or ".") + "/" * (entry is Entry.FOLDER))
                for at, is_ignored in ignored
            ):
                continue
            if entry is Entry.FOLDER and not tree.entries(path).keys().isdisjoint(KUSTOMIZATIONS):
                yield name
            elif entry is Entry.FOLDER and path not in seen:
                seen.add(path)
                pending.append(name)
            elif entry is Entry.FILE and child.endswith((".yaml", ".yml")) and b"apiVersion" in tree.read(path):
                yield name


def _lines(tree: Tree, file: str) -> list[str]:
    path, entry = follow(tree, file)
    return tree.read(path).decode(errors="replace").splitlines() if entry is Entry.FILE else []
