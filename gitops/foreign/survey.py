"""Finds a commit's entry points, and follows each. What one reaches is no entry point itself."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import groupby

from msgspec import Struct

from gitops.apps.placement import Placement
from gitops.apps.source_spec import AppSource
from gitops.apps.spec import App, is_ours
from gitops.errors import Problem
from gitops.foreign.inventory import Entry, Inventory, Rank
from gitops.foreign.steps import POINTERS, kind_of, label_of
from gitops.foreign.walk import Walk
from gitops.model import Document, InstanceKey, Location, ObjectId
from gitops.reconcile.kinds import builtin_kinds
from gitops.sources.scan import KUSTOMIZATIONS
from gitops.sources.tree import is_within


class Start(Struct):
    walk: Walk
    entry: Entry
    files: set[str]  # Those of its own objects.
    problems: Sequence[Problem] = ()


class Survey(Struct):
    inventory: Inventory
    starts: dict[str, Start] = {}  # By name. The loose files of the source have none.
    passed_over: set[str] = set()  # The files of the entry points that were not followed.

    @property
    def files(self) -> set[str]:
        return set[str]().union(*(one.files | one.walk.files for one in self.starts.values()))

    def disown(self, reached: set[str]) -> None:
        """What a pointer deploys at another commit is no loose file at this one. Nothing deploys it here."""
        paths = self.inventory.project.own.plain.files
        for name, start in self.starts.items():
            if start.entry.rank is Rank.PLAIN_FILES and (theirs := (start.files & reached) - start.walk.files):
                top = [one for one in start.walk.top if paths[one.location.file] not in theirs]
                self.starts[name] = Start(Walk(self.inventory, top, None), start.entry, start.files)


def survey(inventory: Inventory, is_wanted: Callable[[Entry], bool] | None = None) -> Survey:
    found, loose = Survey(inventory), list[str]()
    # What no bootstrapped folder leads to is not deployed. Only a change to it is of any interest.
    is_bootstrapped = any(one.rank is Rank.BOOTSTRAPPED for one in inventory.entries) and is_wanted is None
    entries = [one for one in inventory.entries if one.rank.is_cluster_folder or not is_bootstrapped]
    for (_, rank), alike in groupby(entries, inventory.turn_of):
        reached = found.files | found.passed_over
        unreached = [one for one in alike if rank.is_cluster_folder or not _is_reached(one, inventory, reached)]
        if rank is Rank.PLAIN_FILES:
            _follow_loose(found, loose := [*loose, *(one.path for one in unreached)], is_wanted)
        for entry in (one for one in unreached if rank is not Rank.PLAIN_FILES):
            if rank is not Rank.BOOTSTRAPPED and _is_reached(entry, inventory, found.files):
                continue
            if is_wanted is None or is_wanted(entry):
                found.starts[inventory.this_repo.from_root(entry.path)] = _start(inventory, entry)
            else:
                found.passed_over |= inventory.reach(entry.path)
    # A folder that looks like a cluster's may turn out to be deployed by a root that was met later.
    for name, start in list(found.starts.items()):
        others = (one.walk.files for one in found.starts.values() if one is not start)
        if start.entry.rank in (Rank.NAMED_LIKE_A_CLUSTER, Rank.OVERLAY_OR_CHART) and _is_reached(
            start.entry, inventory, set[str]().union(*others)
        ):
            del found.starts[name]
    return found


def _is_reached(entry: Entry, inventory: Inventory, files: Collection[str]) -> bool:
    if entry.rank is Rank.OVERLAY_OR_CHART:
        return any(posixpath.join(entry.path, name) in files for name in ("Chart.yaml", *KUSTOMIZATIONS))
    own = [
        file
        for file, found in inventory.raw.items()
        if is_within(file, entry.path) and any(kind_of(one) in POINTERS for one in found)
    ]
    return bool(own) and all(file in files for file in own)


def app_for(entry: Entry, inventory: Inventory) -> App:
    """A cluster's folder is built as Flux would build it. Anything else is found as it would be in any source."""
    name = label_of(posixpath.basename(entry.path) or "cluster")
    path = inventory.this_repo.from_root(entry.path)
    is_flux = any(
        kind_of(one)[0].endswith("fluxcd.io")
        for file, found in inventory.raw.items()
        if is_within(file, entry.path)
        for one in found
    )
    return App(
        name,
        Location(path),
        AppSource("" if path == "." else path),
        kustomize={} if entry.rank.is_cluster_folder and is_flux else None,
    )


def _start(inventory: Inventory, entry: Entry) -> Start:
    part = inventory.project.reader(builtin_kinds(), None).read(
        Placement(InstanceKey(f"Folder/{entry.path}"), app_for(entry, inventory))
    )
    return Start(Walk(inventory, part.contents.documents, entry.path), entry, part.files, part.contents.problems)


def _follow_loose(found: Survey, holders: Sequence[str], is_wanted: Callable[[Entry], bool] | None) -> None:
    """Plain files count as one entry point, with those that nothing reaches, unless they define a pointer twice."""
    inventory, plain = found.inventory, found.inventory.project.own.plain
    for name in [name for name, start in found.starts.items() if start.entry.rank is Rank.PLAIN_FILES]:
        del found.starts[name]
    taken, by_file = found.files | found.passed_over, dict[str, list[Document]]()
    for document in (one for one in plain.documents if not is_ours(one)):
        by_file.setdefault(plain.files[document.location.file], []).append(document)
    for folder, own in _apart(holders, by_file).items():
        if is_wanted and not any(
            is_wanted(Entry(Rank.PLAIN_FILES, path)) for path in (folder or inventory.project.source.start, *own)
        ):
            found.passed_over.update(*map(inventory.reach, own))
            continue
        beside = [
            path
            for path in by_file
            if is_within(path, folder)
            and path not in taken
            and not any(kind_of(one.manifest) in POINTERS for one in by_file[path])
        ]
        # What the pointers deploy is theirs, and not the folder's.
        reached = Walk(inventory, _documents(by_file, [*own, *beside]), None).files
        files = [*own, *(path for path in beside if path not in reached)]
        name = folder and inventory.this_repo.from_root(folder)
        found.starts[name] = Start(
            Walk(inventory, _documents(by_file, files), None), Entry(Rank.PLAIN_FILES, folder), set(files)
        )


def _documents(by_file: dict[str, list[Document]], files: Iterable[str]) -> list[Document]:
    return [one for path in files for one in by_file.get(path, ())]


def _apart(holders: Sequence[str], by_file: dict[str, list[Document]]) -> dict[str, list[str]]:
    """By the shallowest folders within which no pointer is defined twice."""
    groups: dict[str, list[str]] = {}
    for depth in range(max((path.count("/") for path in holders), default=0) + 1):
        groups = {}
        for path in holders:
            groups.setdefault("/".join(path.split("/")[:-1][:depth]), []).append(path)
        ids = (
            [ObjectId.of(one.manifest) for one in _documents(by_file, paths) if kind_of(one.manifest) in POINTERS]
            for paths in groups.values()
        )
        if all(len(its) == len(set(its)) for its in ids):
            break
    return groups
