"""Walks a tree and reads every manifest under one path."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TypeVar

from gitops.errors import Problem, SourceError
from gitops.model import Document, Location, Notice
from gitops.sources.manifests import FileContents, line_of, read_manifests
from gitops.sources.parse import parse
from gitops.sources.tree import Entry, Tree, blob_digest, follow

Remark = TypeVar("Remark", Problem, Notice)

CONFIG_NAMES = ("gitops.yaml", "gitops.yml")
SUFFIXES = (".yaml", ".yml", ".json")

# Their files look like manifests but are not the ones that the author means to apply.
_RENDERED_FOLDERS = {
    "Chart.yaml": "a Helm chart",
    "kustomization.yaml": "a kustomization",
    "kustomization.yml": "a kustomization",
    "Kustomization": "a kustomization",
}
_JSON_WITH_COMMENTS = re.compile(r"([tj]sconfig.*|devcontainer)\.json")
_MOST_PINPOINTED = 200


@dataclass(slots=True)
class Scan:
    documents: list[Document] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)  # From the name that is shown to the path in the tree.
    contents: dict[tuple[str, str], FileContents] = field(default_factory=dict)  # By name and digest.


def scan(tree: Tree, root: str, start: str, exclude: Sequence[str] = (), earlier: Scan | None = None) -> Scan:
    """Files are named, and `exclude` is matched, relative to `root`. What `earlier` read is not parsed again."""
    known = earlier.contents if earlier else {}
    result = Scan()
    for name, path in _Walk(tree, root, _matcher(exclude), result.problems).files(start):
        result.files[name] = path
        if _JSON_WITH_COMMENTS.fullmatch(posixpath.basename(name)):
            result.skipped.append(name)
            continue
        try:
            data = None if (digest := tree.digest(path)) else tree.read(path)
            key = (name, digest or blob_digest(data or b""))
            contents = known.get(key) or read_manifests(name, tree.read(path) if data is None else data)
            result.contents[key] = contents
        except SourceError as error:
            result.problems.append(Problem(error.reason, str(error), Location(name)))
            continue
        result.documents += contents.documents
        result.problems += contents.problems
        result.warnings += contents.warnings
        if contents.skipped:
            result.skipped.append(name)
    return result


def pinpoint(tree: Tree, scanned: Scan, problems: Iterable[Remark]) -> Iterator[Remark]:
    """Moves problems from their document's first line to their field's. Each file costs a parse, hence the cap."""
    documents = lru_cache(8)(lambda file: parse(tree.read(scanned.files[file]), every_line=True)[0])
    for problem in problems:
        place = problem.location
        is_affordable = documents.cache_info().misses < _MOST_PINPOINTED
        if problem.field and place and place.file in scanned.files and is_affordable:
            line = line_of(documents(place.file), place.line, problem.field)
            problem = replace(problem, location=Location(place.file, line), field=())
        yield problem


def _matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    if not patterns:
        return lambda _: False
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(re.sub(r"^\./", "/", pattern) for pattern in patterns).match_file


@dataclass(slots=True)
class _Walk:
    tree: Tree
    root: str
    is_excluded: Callable[[str], bool]
    problems: list[Problem]
    seen: set[str] = field(default_factory=set)

    def files(self, start: str) -> Iterator[tuple[str, str]]:
        real, entry = follow(self.tree, start)
        name = start[len(self.root) :].lstrip("/")
        # Each item is the name to show, the path in the tree, what is there, and the folders above it.
        pending: list[tuple[str, str, Entry | None, tuple[str, ...]]] = [(name, real, entry, ())]
        while pending:
            name, path, entry, above = pending.pop()
            try:
                if entry is Entry.LINK:
                    path, entry = self._through_link(name, path, above)
                if entry is Entry.ABSENT:
                    raise SourceError(
                        "its content is not here, as it is a submodule or outside a sparse checkout. "
                        "Check it out and read it from disk, or add it to exclude in gitops.yaml."
                    )
                if entry is None or path in self.seen:
                    continue
                self.seen.add(path)
                if entry is Entry.FILE:
                    yield name, path
                else:
                    pending += [(*child, (*above, path)) for child in reversed(list(self._children(name, path)))]
            except SourceError as error:
                self.problems.append(Problem(error.reason, str(error), Location(name or ".")))

    def _through_link(self, name: str, link: str, above: tuple[str, ...]) -> tuple[str, Entry | None]:
        is_manifest_name = name.lower().endswith(SUFFIXES)
        try:
            path, entry = follow(self.tree, link)
        except SourceError:
            # A link such as README.md is no folder and no manifest, wherever it leads.
            if not is_manifest_name and re.search(r"\.[A-Za-z]{2,4}$", name):
                return link, None
            raise
        if entry is None and is_manifest_name:
            raise SourceError("the link leads to nothing")
        if entry is Entry.FOLDER and any(f"{folder}/".startswith(f"{path}/") or not path for folder in above):
            raise SourceError("the link leads in a loop")
        return path, None if entry is Entry.FILE and not is_manifest_name else entry

    def _children(self, name: str, folder: str) -> Iterator[tuple[str, str, Entry]]:
        entries = self.tree.entries(folder)
        for marker, what in _RENDERED_FOLDERS.items():
            if marker in entries and not self.is_excluded(posixpath.join(name, marker)):
                message = f"this folder is {what}, which gitops cannot render. Add it to exclude in gitops.yaml."
                self.problems.append(Problem("NotExpanded", message, Location(posixpath.join(name, marker), 1)))
                return
        for child, entry in sorted(entries.items()):
            if child.startswith(".") or child in CONFIG_NAMES:
                continue
            if entry is Entry.FILE and not child.lower().endswith(SUFFIXES):
                continue
            shown, path = f"{name}/{child}" if name else child, f"{folder}/{child}" if folder else child
            if self.tree.is_ignored(path, entry) or self.is_excluded(shown if entry is Entry.FILE else f"{shown}/"):
                continue
            if entry is Entry.FILE or not self.is_excluded(shown):
                yield shown.encode(errors="replace").decode(), path, entry
