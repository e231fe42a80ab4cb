"""Finds every App, Cluster, Catalog and Asset in a repository, and the folder that each belongs to."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from gitops.apps.claims import Claims
from gitops.apps.spec import PLACEHOLDER, App, Cluster, Declared, is_ours
from gitops.apps.spec_parser import read_declared
from gitops.errors import Problem, SourceError
from gitops.model import OUR_API_VERSION, Document
from gitops.render.inputs import BuildRoots
from gitops.render.release import Release
from gitops.sources.build_context import BuildContext
from gitops.sources.scan import BuildRoot, Scan, pinpoint, scan
from gitops.sources.tree import Tree, follow, is_within


class _Found(NamedTuple):
    thing: Declared
    file: str  # For what a kustomization renders, that kustomization.


class Declarations(Struct):
    # By the folder of the App that owns them. None is the source itself.
    owned: dict[str | None, list[Declared]] = {}
    faults: dict[str | None, list[Problem]] = {}
    # The folders with a broken file that may hold more. What is missing from these has not left Git.
    hiding: set[str | None] = set()
    claims: Claims[Declared] = field(default_factory=lambda: Claims(()))

    @property
    def everything(self) -> Iterator[Declared]:
        return (thing for things in self.owned.values() for thing in things)


def folder_of(thing: Declared) -> str | None:
    return None if isinstance(thing, Cluster) else thing.source.folder


def declarations_in(
    units: BuildRoots, first: Scan, root: str, start: str, exclude: Sequence[str], build: BuildContext
) -> Declarations:
    """`first` is the scan of `start`, which is a folder beneath `root`."""
    search = _Search(units.tree, root, exclude, build, [start])
    search.read(first, units)
    search.follow_claims()
    stores = Claims((folder_of(other.thing), other) for other in search.found if not isinstance(other.thing, App))

    def is_stored(file: str, thing: Declared | None = None) -> bool:
        """What a package or an asset holds is not the user's settings."""
        return any(owner.thing is not thing for _, owner in stores.holding(file))

    found = [other for other in search.found if not is_stored(other.file, other.thing)]
    apps = Claims((folder_of(other.thing), other) for other in found if isinstance(other.thing, App))
    result = Declarations(claims=Claims((folder_of(other.thing), other.thing) for other in found))
    owners = {id(other): _owner(other, apps) for other in found}
    for declaration in found:
        result.owned.setdefault(owners[id(declaration)], []).append(declaration.thing)
    for file, problem in search.faults:
        if not is_stored(file):
            result.hiding.add(owner := apps.innermost(file))
            result.faults.setdefault(owner, []).extend([problem] if problem else [])
    result.faults.setdefault(None, []).extend(_cycles(found, owners, apps))
    return result


class _Search(Struct):
    tree: Tree
    root: str
    exclude: Sequence[str]
    build: BuildContext
    scanned: list[str]
    found: list[_Found] = []
    faults: list[tuple[str, Problem | None]] = []  # With None, whoever reads it will say.
    files: set[str] = set()
    bases: dict[str, tuple[BuildRoot, BuildRoots, Scan]] = {}  # By folder, those that may declare.

    def read(self, found: Scan, units: BuildRoots) -> None:
        new = found.files.keys() - self.files
        self.files |= new
        for document in filter(is_ours, found.documents):
            if (file := document.location.file) in new and found.files[file] not in units.paths:
                self._declare(document, file, found)
        for file in {problem.location.file for problem in found.problems if problem.location} & new:
            if found.files[file] not in units.paths and self._may_declare(found.files[file]):
                self.faults.append((file, None))
        for unit, inputs in units.inputs.items():
            if inputs.may_declare and unit.name not in self.files:
                self.files.add(unit.name)
                self.bases[posixpath.dirname(unit.name)] = (unit, units, found)
                if unit in units.outermost:
                    self._render(posixpath.dirname(unit.name))

    def follow_claims(self) -> None:
        """A group's folder may lie outside what has been scanned, and may also be the base of some other overlay."""
        for thing, _ in self.found:
            if isinstance(thing, App) and (folder := thing.source.folder) is not None:
                if PLACEHOLDER in folder:
                    folder = posixpath.dirname(folder.partition(PLACEHOLDER)[0])
                self._scan(posixpath.normpath(posixpath.join(self.root, folder)))
                self._render(folder)

    def _scan(self, start: str) -> None:
        start = "" if start == "." else start
        if any(is_within(start, done) for done in self.scanned):
            return
        self.scanned.append(start)
        try:
            if follow(self.tree, start)[1] is not None:
                found = scan(self.tree, self.root, start, self.exclude)
                self.read(found, BuildRoots(self.tree, found.units))
        except SourceError:
            return  # The App that names it fails for the same reason.

    def _render(self, folder: str) -> None:
        if folder in self.bases:
            from gitops.render.build_root import render_unit

            unit, units, found = self.bases.pop(folder)
            output = render_unit(units.tree, unit, Release(), self.build)
            self.faults += [(unit.name, None)] if output.problems else []
            for document in filter(is_ours, output.documents):
                self._declare(document, unit.name, found)

    def _declare(self, document: Document, file: str, found: Scan) -> None:
        if isinstance(thing := read_declared(document), list):
            self.faults += [(file, problem) for problem in pinpoint(self.tree, found, thing)]
        else:
            self.found.append(_Found(thing, file))

    def _may_declare(self, path: str) -> bool:
        try:
            return OUR_API_VERSION.encode() in self.tree.read(path)
        except SourceError:
            return True


def _owner(declaration: _Found, apps: Claims[_Found]) -> str | None:
    """Apps that are declared in the folder that they deploy do not own each other."""
    for folder, claimer in apps.holding(declaration.file):
        is_beside = folder == folder_of(declaration.thing) and is_within(claimer.file, folder)
        if claimer is not declaration and not is_beside:
            return folder
    return None


def _cycles(found: Sequence[_Found], owners: dict[int, str | None], apps: Claims[_Found]) -> Iterator[Problem]:
    """Groups that hold each other are reached from nowhere, and would otherwise pass for removed."""

    def parents(declaration: _Found) -> list[_Found]:
        owner = owners[id(declaration)]
        return [] if owner is None else [other for folder, other in apps.holding(owner) if folder == owner]

    reached = {id(declaration) for declaration in found if owners[id(declaration)] is None}
    rest = [declaration for declaration in found if id(declaration) not in reached]
    while more := {
        id(declaration) for declaration in rest if any(id(parent) in reached for parent in parents(declaration))
    }:
        reached |= more
        rest = [declaration for declaration in rest if id(declaration) not in reached]
    path = rest[:1]
    while path and all(path[-1] is not declaration for declaration in path[:-1]):
        path.append(parents(path[-1])[0])
    if path:
        names = [declaration.thing.name for declaration in reversed(path[path.index(path[-1]) :])]
        yield Problem(
            "Cycle", f"these groups hold each other in a cycle: {' -> '.join(names)}", path[-1].thing.location
        )
