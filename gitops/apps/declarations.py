"""Finds every App, Cluster, Catalog and Asset in a repository, and the App whose folder each is declared in."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from typing import TypeVar

from msgspec import Struct, field

from gitops.apps.claims import Claims
from gitops.apps.spec import PLACEHOLDER, App, Declared, is_ours
from gitops.apps.spec_parser import read_declared
from gitops.apps.tenants import DeclaredIn, Tenants
from gitops.errors import Problem, SourceError
from gitops.model import OUR_API_VERSION, Document
from gitops.render.inputs import Release
from gitops.render.scanned_roots import BuildRoots
from gitops.sources.build_context import BuildContext
from gitops.sources.scan import BuildRoot, Scan, locate_fields, scan
from gitops.sources.tree import Tree, follow, is_within

T = TypeVar("T")


class Declarations(Struct):
    # The first three are by the folder of the App that owns them. None is the repository itself.
    owned: dict[str | None, list[Declared]] = {}
    problems: dict[str | None, list[Problem]] = {}
    incomplete: set[str | None] = set()  # A broken file there may declare more, so a missing spec may still be in Git.
    claims: Claims[Declared] = field(default_factory=lambda: Claims(()))
    tenants: Tenants = field(default_factory=lambda: Tenants(()))
    trespassers: set[BuildRoot] = set()  # Overlays whose bases are not theirs to absorb.

    def of_kind(self, kind: type[T]) -> list[T]:
        return [spec for specs in self.owned.values() for spec in specs if isinstance(spec, kind)]


def declarations_in(
    roots: BuildRoots, first: Scan, root: str, start: str, exclude: Sequence[str], build: BuildContext
) -> Declarations:
    """`first` is the scan of `start`, which is a folder under `root`."""
    trespassers = _as_written(first).trespassers(roots, root) if roots.found else set()
    while True:
        finder = _SpecFinder(roots.tree, root, exclude, build, [start])
        finder.read(first, roots.without(trespassers))
        finder.follow_claims()
        tenants = Tenants(finder.found)
        if not finder.found or not (more := tenants.trespassers(roots, root) - trespassers):
            break
        trespassers |= more
    finder.found = tenants.accepted
    data_folders = Claims(
        (folder, entry.spec) for entry in finder.found if not isinstance(entry.spec, App) for folder in entry.folders
    )

    def is_data(file: str, spec: Declared | None = None) -> bool:
        """A spec among the files of a Catalog or an Asset is not the user's configuration."""
        return any(claimant is not spec for _, claimant in data_folders.enclosing(file))

    found = [entry for entry in finder.found if not is_data(entry.file, entry.spec)]
    apps = Claims((folder, entry) for entry in found if isinstance(entry.spec, App) for folder in entry.folders)
    result = Declarations(claims=Claims((folder, entry.spec) for entry in found for folder in entry.folders))
    result.tenants, result.trespassers = tenants, trespassers
    for entry, rejection in tenants.rejected:
        owner = apps.innermost(entry.file) if tenants.of(entry.file) else None
        result.incomplete.add(owner)
        result.problems.setdefault(owner, []).append(rejection)
    for entry in found:
        result.owned.setdefault(_owner(entry, apps), []).append(entry.spec)
    for file, problem in finder.broken:
        if not is_data(file):
            result.incomplete.add(owner := apps.innermost(file))
            result.problems.setdefault(owner, []).extend([problem] if problem else [])
    # A cycle inside one tenant's folder must not hide another.
    by_tenant: dict[int, list[DeclaredIn]] = {}
    for entry in found:
        by_tenant.setdefault(id(tenants.of(entry.file)), []).append(entry)
    for entries in by_tenant.values():
        result.problems.setdefault(None, []).extend(_cycles(entries, apps))
    return result


def _as_written(found: Scan) -> Tenants:
    """Before any overlay has had a chance to patch or hide a spec."""
    specs = ((read_declared(document), document.location.file) for document in filter(is_ours, found.documents))
    return Tenants([DeclaredIn(spec, file) for spec, file in specs if not isinstance(spec, list)])


class _SpecFinder(Struct):
    tree: Tree
    root: str
    exclude: Sequence[str]
    build: BuildContext
    scanned: list[str]
    found: list[DeclaredIn] = []
    broken: list[tuple[str, Problem | None]] = []  # Files. With None, the problem is reported when one is rendered.
    files: set[str] = set()
    unrendered: dict[str, tuple[BuildRoot, Scan]] = {}  # By folder, the kustomizations that may render specs.

    def read(self, found: Scan, roots: BuildRoots) -> None:
        new = found.files.keys() - self.files
        self.files |= new
        for document in filter(is_ours, found.documents):
            if (file := document.location.file) in new and found.files[file] not in roots.paths:
                self._declare(document, file, found)
        for file in {problem.location.file for problem in found.problems if problem.location} & new:
            if found.files[file] not in roots.paths and self._may_declare(found.files[file]):
                self.broken.append((file, None))
        for root, inputs in roots.inputs.items():
            if inputs.may_declare and root.name not in self.files:
                self.files.add(root.name)
                self.unrendered[posixpath.dirname(root.name)] = (root, found)
                if root in roots.outermost:
                    self._render(posixpath.dirname(root.name))

    def follow_claims(self) -> None:
        """A group's folder may be outside what has been scanned, and may also be the base of another overlay."""
        tenants, seen = Tenants(()), 0
        for spec, _ in self.found:
            if seen < len(self.found):
                tenants, seen = Tenants(self.found), len(self.found)
            if any(entry.spec is spec for entry, _ in tenants.rejected):
                continue
            if not isinstance(spec, App):
                continue
            for folder in spec.folders:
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
                self.read(found, BuildRoots(self.tree, found.roots))
        except SourceError:
            return  # The App that names the folder fails with the same error.

    def _render(self, folder: str) -> None:
        if folder in self.unrendered:
            from gitops.render.build_root import render_root

            root, found = self.unrendered.pop(folder)
            output = render_root(self.tree, root, Release(), self.build)
            self.broken += [(root.name, None)] if output.problems else []
            for document in filter(is_ours, output.documents):
                self._declare(document, root.name, found)

    def _declare(self, document: Document, file: str, found: Scan) -> None:
        if isinstance(result := read_declared(document), list):
            self.broken += [(file, problem) for problem in locate_fields(self.tree, found, result)]
        else:
            self.found.append(DeclaredIn(result, file))

    def _may_declare(self, path: str) -> bool:
        try:
            return OUR_API_VERSION.encode() in self.tree.read(path)
        except SourceError:
            return True


def _owner(entry: DeclaredIn, apps: Claims[DeclaredIn]) -> str | None:
    """The folder of the App that owns a spec. Apps declared in the folder that they deploy do not own each other."""
    for folder, claimant in apps.enclosing(entry.file):
        is_sibling = folder in entry.folders and is_within(claimant.file, folder)
        if claimant is not entry and not is_sibling:
            return folder
    return None


def _cycles(found: Sequence[DeclaredIn], apps: Claims[DeclaredIn]) -> Iterator[Problem]:
    """Groups that contain each other cannot be reached from the top, and would look as if they had been removed."""

    def parents(entry: DeclaredIn) -> list[DeclaredIn]:
        owner = _owner(entry, apps)
        return [] if owner is None else [claimant for folder, claimant in apps.enclosing(owner) if folder == owner]

    unreached = {id(entry): entry for entry in found if parents(entry)}
    while reached := [key for key, entry in unreached.items() if set(map(id, parents(entry))) - unreached.keys()]:
        for key in reached:
            del unreached[key]
    path = list(unreached.values())[:1]
    while path and all(path[-1] is not entry for entry in path[:-1]):
        path.append(parents(path[-1])[0])
    if path:
        names = " -> ".join(entry.spec.name for entry in reversed(path[path.index(path[-1]) :]))
        yield Problem("Cycle", f"these groups hold each other in a cycle: {names}", path[-1].spec.location)
