"""Walks a tree and reads every manifest under one path."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct

from gitops.core.structs import replace
from gitops.errors import Problem, SourceError
from gitops.model import Document, Location, Notice
from gitops.sources import limits
from gitops.sources.manifests import FileContents, line_of
from gitops.sources.parallel import read_all
from gitops.sources.parse import parse
from gitops.sources.parse_cache import ParseCache
from gitops.sources.tree import Entry, Tree, blob_digest, follow, is_within, relative

Located = TypeVar("Located", Problem, Notice)

CONFIG_NAMES = ("gitops.yaml", "gitops.yml")
SUFFIXES = (".yaml", ".yml", ".json")
KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")

_ROOT_FILES = ("Chart.yaml", *KUSTOMIZATIONS)
_JSON_WITH_COMMENTS = re.compile(r"([tj]sconfig.*|devcontainer)\.json")
_MAX_REPARSED_FILES = 200
_NO_JSONNET = "gitops cannot render Jsonnet without an App that has directory.jsonnet. Add one, or exclude this file."
_NOT_CHECKED_OUT = (
    "its content is not here, as it is a submodule or outside a sparse checkout. "
    "Check it out, or add it to exclude in gitops.yaml."
)
_TWO_ROOTS = "this folder is both a chart and a kustomization. Add one of the two files to exclude in gitops.yaml."

_File = tuple[str, str]  # A file's name as it is shown, and its path in the tree.
_Version = tuple[str, str]  # A file's name and digest.


class BuildRoot(NamedTuple):
    """A chart, a kustomization or a SOPS file: something that needs a renderer."""

    kind: Literal["chart", "kustomization", "sealed"]
    name: str  # The path of `file` as it is shown to the user.
    file: str  # The Chart.yaml, the kustomization, or the encrypted file.

    @property
    def folder(self) -> str:
        return self.file.rpartition("/")[0]


class Scan(Struct):
    documents: list[Document] = []
    problems: list[Problem] = []
    warnings: list[Notice] = []
    skipped: list[str] = []
    files: dict[str, str] = {}  # Maps the name that is shown to the path in the tree.
    contents: dict[_Version, FileContents] = {}
    roots: list[BuildRoot] = []
    jsonnet_files: dict[str, str] = {}  # Like `files`, for Jsonnet. Each of these also has an entry in `problems`.

    def without(self, is_removed: Callable[[str, str], bool], with_roots: bool = False) -> Scan:
        """Returns the scan without the files for which `is_removed(name, path)` is true."""
        files = {name: path for name, path in self.files.items() if not is_removed(name, path)}

        def stays(location: Location | None) -> bool:
            if location is None or location.file in files:
                return True
            name = location.file
            return name not in self.files and not is_removed(name, self.jsonnet_files.get(name, ""))

        return Scan(
            [document for document in self.documents if document.location.file in files],
            [problem for problem in self.problems if stays(problem.location)],
            [warning for warning in self.warnings if stays(warning.location)],
            [name for name in self.skipped if name in files],
            files,
            self.contents,
            [root for root in self.roots if not (with_roots and is_removed(root.name, root.file))],
            {name: path for name, path in self.jsonnet_files.items() if not is_removed(name, path)},
        )


def scan(
    tree: Tree,
    root: str,
    start: str,
    exclude: Sequence[str] = (),
    earlier: Scan | None = None,
    prefix: str = "",
    parse_cache: ParseCache | None = None,
) -> Scan:
    """File names and `exclude` are relative to `root`. Files that are unchanged since `earlier` are not parsed."""
    result = Scan()
    walk = _Walk(tree, glob_matcher(exclude), result)
    # Two names that are not valid UTF-8 can be shown the same, so this list may be longer than `result.files`.
    files = list(walk.files(start, prefix + relative(start, root).removesuffix(".")))
    result.files = dict(files)
    _read_files(tree, files, result, earlier.contents if earlier else {}, parse_cache)
    return result


def _read_files(
    tree: Tree, files: list[_File], into: Scan, known: Mapping[_Version, FileContents], cache: ParseCache | None
) -> None:
    readable: list[tuple[_Version, str]] = []
    unparsed: dict[_Version, bytes] = {}
    for name, path in files:
        if name.endswith(".json") and _JSON_WITH_COMMENTS.fullmatch(posixpath.basename(name)):
            into.skipped.append(name)
            continue
        try:
            data = None if (digest := tree.digest(path)) else tree.read(path)
            version = (name, digest or blob_digest(data or b""))
            read = partial(tree.read, path) if data is None else partial(bytes, data)
            if contents := known.get(version) or (cache and cache.find(*version, read)):
                into.contents[version] = contents
            else:
                unparsed[version] = read()
            readable.append((version, path))
        except SourceError as error:
            into.problems.append(Problem(error.reason, str(error), Location(name)))
    parsed = read_all([(name, data) for (name, _), data in unparsed.items()])
    for (version, data), contents in zip(unparsed.items(), parsed, strict=True):
        into.contents[version] = contents
        if cache and not contents.excess_aliased:
            cache.add(version[1], data, contents)
    aliased = 0
    for (name, digest), path in readable:
        contents = into.contents[name, digest]
        if contents.excess_aliased and (aliased := aliased + contents.excess_aliased) > limits.MAX_ALIASED:
            contents = FileContents(problems=[Problem("Syntax", limits.TOO_MANY_ALIASES, Location(name, 1))])
        into.documents += contents.documents
        into.problems += contents.problems
        into.warnings += contents.warnings
        if contents.is_encrypted:
            into.roots.append(BuildRoot("sealed", name, path))
        elif contents.skipped:
            into.skipped.append(name)


def locate_fields(tree: Tree, scanned: Scan, problems: Iterable[Located]) -> Iterator[Located]:
    """Moves each problem to the line of its field. That parses the file again, so the number of files is capped."""
    documents = lru_cache(8)(lambda file: parse(tree.read(scanned.files[file]), every_line=True)[0])
    for problem in problems:
        location = problem.location
        is_affordable = documents.cache_info().misses < _MAX_REPARSED_FILES
        if problem.field and location and location.file in scanned.files and is_affordable:
            line = line_of(documents(location.file), location.line, problem.field)
            problem = replace(problem, location=Location(location.file, line), field=())
        yield problem


def glob_matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    if not patterns:
        return lambda _: False
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(re.sub(r"^\./", "/", pattern) for pattern in patterns).match_file


def _build_root(name: str, file: str) -> BuildRoot:
    return BuildRoot("chart" if posixpath.basename(file) == "Chart.yaml" else "kustomization", name, file)


class _Walk(Struct):
    tree: Tree
    is_excluded: Callable[[str], bool]
    result: Scan
    visited: set[str] = set()

    def files(self, start: str, name: str) -> Iterator[_File]:
        """Yields the plain files. Build roots, Jsonnet files and errors go straight into `result`."""
        real, entry = follow(self.tree, start)
        if entry is Entry.FILE and posixpath.basename(real) in _ROOT_FILES:
            self.result.roots.append(_build_root(name, real))
            return
        # Each item is the name to show, the path in the tree, what is there, and the folders above it.
        pending: list[tuple[str, str, Entry | None, tuple[str, ...]]] = [(name, real, entry, ())]
        while pending:
            name, path, entry, above = pending.pop()
            try:
                if entry is Entry.LINK:
                    path, entry = self._through_link(name, path, above)
                if entry is Entry.ABSENT:
                    raise SourceError(_NOT_CHECKED_OUT)
                if entry is None or path in self.visited:
                    continue
                self.visited.add(path)
                if entry is Entry.FILE and name.endswith(".jsonnet"):
                    self.result.jsonnet_files[name] = path
                    self.result.problems.append(Problem("NotExpanded", _NO_JSONNET, Location(name, 1)))
                elif entry is Entry.FILE:
                    yield name, path
                else:
                    pending += [(*child, (*above, path)) for child in reversed(list(self._children(name, path)))]
            except SourceError as error:
                self.result.problems.append(Problem(error.reason, str(error), Location(name or ".")))

    def _through_link(self, name: str, link: str, above: tuple[str, ...]) -> tuple[str, Entry | None]:
        is_manifest_name = name.lower().endswith(SUFFIXES)
        try:
            path, entry = follow(self.tree, link)
        except SourceError:
            # A bad link with a name such as README.md cannot be a folder or a manifest, so it is no error.
            if not is_manifest_name and re.search(r"\.[A-Za-z]{2,4}$", name):
                return link, None
            raise
        if entry is None and is_manifest_name:
            raise SourceError("the link leads to nothing")
        if entry is Entry.FOLDER and any(is_within(folder, path) for folder in above):
            raise SourceError("the link leads in a loop")
        return path, None if entry is Entry.FILE and not is_manifest_name else entry

    def _children(self, name: str, folder: str) -> Iterator[tuple[str, str, Entry]]:
        entries = self.tree.entries(folder)
        inside = f"{name}/" if name else ""
        roots = [file for file in _ROOT_FILES if file in entries and not self.is_excluded(inside + file)]
        if "Chart.yaml" in roots and len(roots) > 1:
            raise SourceError(_TWO_ROOTS)
        if roots:
            self.result.roots.append(_build_root(inside + roots[0], posixpath.join(folder, roots[0])))
            return
        for child, entry in sorted(entries.items()):
            if child.startswith(".") or child in CONFIG_NAMES:
                continue
            if entry is Entry.FILE and not child.lower().endswith((*SUFFIXES, ".jsonnet")):
                continue
            shown = inside + child
            path = f"{folder}/{child}" if folder else child
            if self.tree.is_ignored(path, entry) or self.is_excluded(shown if entry is Entry.FILE else f"{shown}/"):
                continue
            if entry is Entry.FILE or not self.is_excluded(shown):
                yield shown.encode(errors="replace").decode(), path, entry
