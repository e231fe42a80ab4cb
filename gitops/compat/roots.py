"""The places from which a cluster's objects may start, found without rendering anything."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from enum import IntEnum, auto
from itertools import combinations

from msgspec import Struct

from gitops.compat.flux.bootstrap import synced_folders
from gitops.compat.index import Index
from gitops.compat.named_paths import named_folders
from gitops.compat.objects import HELM_RELEASE, kind_of
from gitops.model import Manifest
from gitops.sources.scan import KUSTOMIZATIONS, BuildRoot
from gitops.sources.tree import is_within, relative

CLUSTER_FOLDERS = ("clusters", "cluster")
_ENVIRONMENT_FOLDERS = (*CLUSTER_FOLDERS, "envs", "environments")
# From a chart's folder. The group that matches is the site's name.
_SITE_VALUES = re.compile(
    r"(?:values/)?values[-_.]([^/]+)\.ya?ml|([^/]+)[-_.]values\.ya?ml"
    r"|(?:values|envs?|environments|clusters|sites)/(?:([^/]+)/values|([^/]+))\.ya?ml"
)


class RootKind(IntEnum):
    """Why something is taken for an entry point, the surest first."""

    CONFIGURED = auto()
    BOOTSTRAPPED = auto()
    CLUSTER_FOLDER = auto()
    FILES = auto()
    UNIT = auto()  # A chart or a kustomization that nothing else uses.

    @property
    def is_cluster(self) -> bool:
        return self < RootKind.FILES


class Root(Struct, frozen=True):
    """An entry point. Its paths are from the top of the repository."""

    kind: RootKind
    name: str
    path: str
    values: tuple[str, ...] = ()  # The values files of a chart.
    files: tuple[str, ...] = ()  # Its plain files, if it is no whole folder.
    is_chart: bool = False  # For a folder that has a kustomization too.
    is_unreferenced: bool = False  # It is compared only because the change touches it.

    def exists_in(self, index: Index) -> bool:
        if self.kind is RootKind.FILES:
            return any(path in index.files for path in self.files)
        if self.kind is RootKind.UNIT:
            # A kustomization's folder still has its deployers if the kustomization itself comes or goes.
            has_content = markers(self.path, index) or (not self.is_chart and self.defining_files(index))
            return bool(has_content) and all(path in index.files for path in self.values)
        return index.repository.has(self.path) and all(map(index.repository.has, self.values))

    def defining_files(self, index: Index) -> list[str]:
        """If another entry point reads all of these, this one is only a part of it."""
        within = (path for path in index.written if is_within(path, self.path) and index.deployers_in([path]))
        return [*self.files, *self.values] or markers(self.path, index) or list(within)


def markers(folder: str, index: Index) -> list[str]:
    return [path for name in ("Chart.yaml", *KUSTOMIZATIONS) if (path := posixpath.join(folder, name)) in index.files]


def flux_instances(index: Index) -> dict[str, Manifest | None]:
    """Each folder that Flux is bootstrapped from, with the spec of its FluxInstance if it has one."""
    found = (synced for path, manifests in index.written.items() for synced in synced_folders(path, manifests))
    folders: dict[str, Manifest | None] = {}
    for folder, instance in found:
        if index.repository.has(folder) and index.is_in_scope(folder):
            folders[folder] = instance or folders.get(folder)
    return folders


def configured_roots(index: Index) -> list[Root]:
    top = index.repository.from_top
    entries = index.project.config.entry_points
    return [Root(RootKind.CONFIGURED, name, top(path), tuple(map(top, values))) for name, path, values in entries]


def cluster_roots(index: Index) -> list[Root]:
    bootstrapped = flux_instances(index)
    folders = dict.fromkeys(bootstrapped, RootKind.BOOTSTRAPPED)
    holders = _deployers_by_holder(index)
    for folder in sorted(filter(None, {_cluster_folder(path, index.project.source.start) for path in holders})):
        for cluster in _clusters_in(folder, holders, index):
            if not any(is_within(cluster, other) or is_within(other, cluster) for other in bootstrapped):
                folders[cluster] = RootKind.CLUSTER_FOLDER
    return [Root(kind, index.repository.from_root(folder), folder) for folder, kind in folders.items()]


def other_roots(index: Index) -> list[Root]:
    """Each plain file, kustomization and chart that has deployers. Most turn out to be reached from another."""
    files = (path for path in index.project.own.plain.files.values() if index.deployers_in([path]))
    roots = [Root(RootKind.FILES, "", path, files=(path,)) for path in files]
    for unit in index.outermost:
        roots += [unit_root(unit, index), *_sites(unit, index)] if index.units[unit].has_deployers else ()
    return roots


def unit_root(unit: BuildRoot, index: Index) -> Root:
    return Root(RootKind.UNIT, index.repository.from_root(unit.folder), unit.folder, is_chart=unit.kind == "chart")


def written_deployers(root: Root, index: Index) -> list[Manifest]:
    units = (inputs.paths for unit, inputs in index.units.items() if unit.folder == root.path)
    return index.deployers_in(root.files or set[str]().union(*units))


def ranks_of(roots: list[Root], index: Index) -> dict[Root, int]:
    """What is likely to be reached from another entry point is tried later."""
    targets = {
        (file, folder)
        for file, found in index.written.items()
        for manifest in found
        for folder in named_folders(manifest)
    }

    def rank(root: Root) -> int:
        deployers = written_deployers(root, index)
        if deployers and all(kind_of(manifest) == HELM_RELEASE for manifest in deployers):
            return 2
        return any(is_within(root.path, folder) and not is_within(file, root.path) for file, folder in targets)

    return {root: rank(root) for root in roots}


def _sites(unit: BuildRoot, index: Index) -> Iterator[Root]:
    for path in index.files if unit.kind == "chart" and not index.project.options.values else ():
        if is_within(path, unit.folder) and (match := _SITE_VALUES.fullmatch(relative(path, unit.folder))):
            name = index.repository.from_root(f"{unit.folder}/{match[match.lastindex or 0]}")
            yield Root(RootKind.UNIT, name, unit.folder, (path,), is_chart=True)


def _deployers_by_holder(index: Index) -> dict[str, set[str]]:
    """For each outermost kustomization, and each file that none includes, the deployers that it defines."""
    overlays = {unit.file: index.units[unit].paths for unit in index.outermost if unit.kind == "kustomization"}
    included = set[str]().union(*(inputs.paths for inputs in index.units.values()))
    files = {path: frozenset([path]) for path in index.written if path not in included and index.is_in_scope(path)}
    return {
        holder: set(map(_identity, deployers))
        for holder, paths in (overlays | files).items()
        if (deployers := index.deployers_in(paths))
    }


def _identity(manifest: Manifest) -> str:
    return f"{manifest['kind']}/{manifest['metadata'].get('namespace')}/{manifest['metadata'].get('name')}"


def _cluster_folder(path: str, start: str) -> str:
    *folders, _ = path.split("/")
    depth = next((number + 2 for number, name in enumerate(folders[:-1]) if name in _ENVIRONMENT_FOLDERS), 0)
    return folder if is_within(folder := "/".join(folders[:depth]), start) else ""


def _clusters_in(folder: str, holders: dict[str, set[str]], index: Index) -> Iterator[str]:
    """A folder is a group of clusters, such as a region, if its subfolders define the same deployer or have a base."""
    below: dict[str, set[str]] = {}
    for path, deployers in holders.items():
        if is_within(path, folder):
            below.setdefault(posixpath.join(folder, relative(path, folder).partition("/")[0]), set()).update(deployers)
    own = markers(folder, index)
    if own and any(path in holders for path in own):
        yield folder
        return
    is_group = (
        bool(own)
        or any(first & second for first, second in combinations(below.values(), 2))
        or any(is_within(unit.file, folder) and _is_base(unit, folder, index) for unit in index.units)
        or any(is_within(synced, folder) and synced != folder for synced in flux_instances(index))
    )
    if not is_group:
        yield folder
    for subfolder in below if is_group else ():
        yield from _clusters_in(subfolder, holders, index) if subfolder not in holders else ()


def _is_base(unit: BuildRoot, folder: str, index: Index) -> bool:
    """Whether it is directly in `folder`, and a sibling builds on it."""
    users = (other for other, inputs in index.units.items() if unit.file in inputs.paths and other != unit)
    return posixpath.dirname(unit.folder) == folder and any(
        posixpath.dirname(other.folder) == folder for other in users
    )
