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
from gitops.sources.manifests import FileContents, line_of
from gitops.sources.parallel import read_all
from gitops.sources.parse import parse
from gitops.sources.parse_cache import ParseCache
from gitops.sources.tree import Entry, Tree, blob_digest, follow, is_within, relative

Located = TypeVar("Located", Problem, Notice)

CONFIG_NAMES = ("gitops.yaml", "gitops.yml")
SUFFIXES = (".yaml", ".yml", ".json")

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")

_JSON_WITH_COMMENTS = re.compile(r"([tj]sconfig.*|devcontainer)\.json")
_MOST_PINPOINTED = 200
_NO_JSONNET = "gitops cannot render Jsonnet without an App that has directory.jsonnet. Add one, or exclude this file."

_Version = tuple[str, str]  # A file's name and digest.


class BuildRoot(NamedTuple):
    """Something that has to be rendered or decrypted."""

    kind: Literal["chart", "kustomization", "sealed"]
    name: str  # Of `file`, as it is shown.
    file: str  # The Chart.yaml, the kustomization, or the encrypted file.

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.file)


class Scan(Struct):
    documents: list[Document] = []
    problems: list[Problem] = []
    warnings: list[Notice] = []
    skipped: list[str] = []
    files: dict[str, str] = {}  # From the name that is shown to the path in the tree.
    contents: dict[_Version, FileContents] = {}
    units: list[BuildRoot] = []
    programs: dict[str, str] = {}  # The same for Jsonnet files. Each is among `problems` too.

    def without(self, is_taken: Callable[[str, str], bool], with_units: bool = False) -> Scan:
        """`is_taken` is asked about each file, by its name and its path."""
        files = {name: path for name, path in self.files.items() if not is_taken(name, path)}

        def stays(place: Location | None) -> bool:
            return (
                place is None
                or place.file in files
                or (place.file not in self.files and not is_taken(place.file, self.programs.get(place.file, "")))
            )

        return Scan(
            [document for document in self.documents if document.location.file in files],
            [problem for problem in self.problems if stays(problem.location)],
            [warning for warning in self.warnings if stays(warning.location)],
            [name for name in self.skipped if name in files],
            files,
            self.contents,
            [unit for unit in self.units if not (with_units and is_taken(unit.name, unit.file))],
            {name: path for name, path in self.programs.items() if not is_taken(name, path)},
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
    """Files are named, and `exclude` is matched, relative to `root`. What `earlier` read is not parsed again."""
    result = Scan()
    walk = _Walk(tree, matcher(exclude), result.problems, result.units, result.programs)
    # Two names that are not UTF-8 can be shown alike, so `result.files` may lack one.
    files = list(walk.files(start, prefix + relative(start, root).removesuffix(".")))
    result.files = dict(files)
    for name, path, contents in _read_files(tree, files, result, earlier.contents if earlier else {}, parse_cache):
        result.documents += contents.documents
        result.problems += contents.problems
        result.warnings += contents.warnings
        if contents.is_sealed:
            result.units.append(BuildRoot("sealed", name, path))
        elif contents.skipped:
            result.skipped.append(name)
    return result


def _read_files(
    tree: Tree,
    files: Iterable[tuple[str, str]],
    into: Scan,
    known: Mapping[_Version, FileContents],
    cache: ParseCache | None,
) -> list[tuple[str, str, FileContents]]:
    """Gives the name, path and contents of each that could be read, in order."""
    found: list[tuple[_Version, str]] = []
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
            found.append((version, path))
        except SourceError as error:
            into.problems.append(Problem(error.reason, str(error), Location(name)))
    parsed = read_all([(name, data) for (name, _), data in unparsed.items()])
    for (version, data), contents in zip(unparsed.items(), parsed, strict=True):
        into.contents[version] = contents
        if cache:
            cache.keep(version[1], data, contents)
    return [(version[0], path, into.contents[version]) for version, path in found]


def pinpoint(tree: Tree, scanned: Scan, problems: Iterable[Located]) -> Iterator[Located]:
    """Moves problems from their document's first line to their field's. Each file costs a parse, hence the cap."""
    documents = lru_cache(8)(lambda file: parse(tree.read(scanned.files[file]), every_line=True)[0])
    for problem in problems:
        place = problem.location
        is_affordable = documents.cache_info().misses < _MOST_PINPOINTED
        if problem.field and place and place.file in scanned.files and is_affordable:
            line = line_of(documents(place.file), place.line, problem.field)
            problem = replace(problem, location=Location(place.file, line), field=())
        yield problem


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    if not patterns:
        return lambda _: False
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(re.sub(r"^\./", "/", pattern) for pattern in patterns).match_file


class _Walk(Struct):
    tree: Tree
    is_excluded: Callable[[str], bool]
    problems: list[Problem]
    units: list[BuildRoot]
    programs: dict[str, str]
    seen: set[str] = set()

    def files(self, start: str, name: str) -> Iterator[tuple[str, str]]:
        real, entry = follow(self.tree, start)
        if entry is Entry.FILE and (marker := posixpath.basename(real)) in ("Chart.yaml", *KUSTOMIZATIONS):
            self.units.append(BuildRoot("chart" if marker == "Chart.yaml" else "kustomization", name, real))
            return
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
                        "Check it out, or add it to exclude in gitops.yaml."
                    )
                if entry is None or path in self.seen:
                    continue
                self.seen.add(path)
                if entry is Entry.FILE and name.endswith(".jsonnet"):
                    self.programs[name] = path
                    self.problems.append(Problem("NotExpanded", _NO_JSONNET, Location(name, 1)))
                elif entry is Entry.FILE:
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
        if entry is Entry.FOLDER and any(is_within(folder, path) for folder in above):
            raise SourceError("the link leads in a loop")
        return path, None if entry is Entry.FILE and not is_manifest_name else entry

    def _children(self, name: str, folder: str) -> Iterator[tuple[str, str, Entry]]:
        entries = self.tree.entries(folder)
        markers = [
            marker
            for marker in ("Chart.yaml", *KUSTOMIZATIONS)
            if marker in entries and not self.is_excluded(posixpath.join(name, marker))
        ]
        if "Chart.yaml" in markers and markers[1:]:
            raise SourceError(
                "this folder is both a chart and a kustomization. Add one of the two files to exclude in gitops.yaml."
            )
        if markers:
            kind: Literal["chart", "kustomization"] = "chart" if markers[0] == "Chart.yaml" else "kustomization"
            self.units.append(BuildRoot(kind, posixpath.join(name, markers[0]), posixpath.join(folder, markers[0])))
            return
        for child, entry in sorted(entries.items()):
            if child.startswith(".") or child in CONFIG_NAMES:
                continue
            if entry is Entry.FILE and not child.lower().endswith((*SUFFIXES, ".jsonnet")):
                continue
            shown = f"{name}/{child}" if name else child
            path = f"{folder}/{child}" if folder else child
            if self.tree.is_ignored(path, entry) or self.is_excluded(shown if entry is Entry.FILE else f"{shown}/"):
                continue
            if entry is Entry.FILE or not self.is_excluded(shown):
                yield shown.encode(errors="replace").decode(), path, entry
