"""Changed files that could hold manifests, and that no render read."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from gitops.apps.part import Part
from gitops.apps.values import mapping_in
from gitops.errors import SourceError
from gitops.model import Location, Notice
from gitops.project.project import Project
from gitops.reconcile.diff import field_changes
from gitops.reconcile.kinds import unknown_shape
from gitops.render.sealed import format_of, open_file
from gitops.review.pairs import Pair
from gitops.sources.repository import CommitTree
from gitops.sources.tree import Entry, Tree, all_files, blob_digest, follow
from gitops.wording import listed

_COULD_HOLD = re.compile(r"\.(ya?ml|json|tpl|tmpl|gotmpl|template|j2|jinja2?|envsubst)(\.\w+)?$", re.IGNORECASE)
_OTHER_VALUES = re.compile(r"((values|secrets)[-_.].+|.+[-_.]values|secrets)\.ya?ml")
_PROGRAM = re.compile(r"\.(jsonnet|libsonnet|cue|dhall|pkl)$")
_TYPE_KEYS = [re.compile(rb"""(^|[\s{,"'])%b["']?\s*:""" % key) for key in (b"apiVersion", b"kind")]


def unread_changes(head: Project, base: Project | None, commit: str, pairs: Sequence[Pair]) -> Iterator[Notice]:
    source = head.source
    sides = [(source.tree, head), (base.source.tree if base else CommitTree(source.repository, commit), base)]
    parts = [part for pair in pairs for expansion in pair.expansions for part in expansion.parts]
    read = _accounted_for(head, base, parts, pairs)
    given = {
        posixpath.join(source.root, one.name)
        for part in parts
        if part.app
        for one in part.app.values_from
        if one.kind == "file"
    }
    given |= {os.path.relpath(os.path.realpath(path), source.top) for path in head.options.values}
    spare = {path for path in read - given if _OTHER_VALUES.fullmatch(posixpath.basename(path))}
    spare = {path for path in spare if posixpath.join(posixpath.dirname(path), "Chart.yaml") in read}
    read -= spare
    if base:
        yield from _sealed_values(head, base, given)
    folders = (part.app.source.folder for part in parts if part.app and part.state != "rendered")
    idle = (folder for folder in folders if folder is not None)
    unrendered = tuple(posixpath.join(source.root, folder, "").removeprefix("/") for folder in idle)
    files = [set(all_files(tree, source.start)) - read for tree, _ in sides]
    for path in sorted(files[0] | files[1]):
        is_input = path.startswith(unrendered) and not path.lower().endswith(".md")
        if not (is_input or _COULD_HOLD.search(path) or _PROGRAM.search(path)):
            continue
        trees = [tree if path in found else None for (tree, _), found in zip(sides, files, strict=True)]
        if _digest(trees[0], path) == _digest(trees[1], path):
            continue
        texts = [_text(tree, path) for tree in trees]
        if texts[0] == texts[1]:
            continue
        if path in spare:
            why = "neither --values nor an App gives it to the chart"
        elif is_input or _PROGRAM.search(path):
            why = "its App was not rendered" if is_input else "gitops cannot render it"
        elif any(all(key.search(text) for key in _TYPE_KEYS) for text in texts):
            why = "nothing that was rendered reads it"
        else:
            continue
        name = posixpath.relpath(path, source.root or ".").encode(errors="replace").decode()
        yield Notice("NotExpanded", f"this file has changed and was not compared, as {why}", None, Location(name))


def _accounted_for(head: Project, base: Project | None, parts: Sequence[Part], pairs: Sequence[Pair]) -> set[str]:
    read = {path for part in parts if part.state == "rendered" or not part.app for path in part.files}
    read.update(head.taken)
    # No instance may use it yet, as with a new version in a catalog, or an App that selects no Cluster.
    for project in filter(None, (base, head)):
        claims = project.layout.declarations.claims
        used = {None, *(part.app.source.folder for part in parts if part.app)}
        stored = {**project.scan.files, **{unit.name: unit.file for unit in project.scan.units}}
        spare = {path for name, path in stored.items() if claims.innermost(name) not in used}
        read |= spare.union(*(one.paths for unit, one in project.units.inputs.items() if unit.file in spare))
    # What could not be rendered has a warning of its own.
    named = {warning.location.file for pair in pairs for warning in pair.warnings if warning.location}
    for project in filter(None, (base, head)):
        read |= {path for unit in project.scan.units if unit.name in named for path in project.units.inputs[unit].paths}
    return read


def _sealed_values(head: Project, base: Project, paths: set[str]) -> Iterator[Notice]:
    """A template may branch on such a value, and its stand-in does not show that."""
    for path in sorted(paths):
        sides = []
        for side in (base, head):
            with suppress(SourceError):
                real, entry = follow(side.source.tree, path)
                if entry is Entry.FILE and format_of(path, data := side.source.tree.read(real)):
                    sides.append({"metadata": {}, "values": mapping_in(open_file(path, data, side.build).data, path)})
        keys = (
            [one.path.removeprefix("values.") for one in field_changes(sides[0], sides[1], unknown_shape())]
            if sides[1:]
            else []
        )
        if keys:
            message = f"the encrypted values of {listed(keys, 20)} have changed, and were compared only by stand-ins"
            yield Notice("NotExpanded", message, None, Location(posixpath.relpath(path, head.source.root or ".")))


def _digest(tree: Tree | None, path: str) -> str | None:
    return None if tree is None else tree.digest(path) or blob_digest(_text(tree, path))


def _text(tree: Tree | None, path: str) -> bytes:
    try:
        return tree.read(path).replace(b"\r\n", b"\n").replace(b"\0", b"") if tree else b""
    except SourceError:
        return b"unreadable"
