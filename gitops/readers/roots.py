"""Candidate entry points, and the paths that deployers name. Both are found without rendering anything."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from enum import IntEnum, auto
from itertools import permutations
from typing import Any

from msgspec import Struct

from gitops.model import Manifest, dig, mappings
from gitops.readers.flux.deployers import bootstrapped_folders
from gitops.readers.index import Index
from gitops.readers.objects import APPLICATION, APPLICATION_SET, HELM_RELEASE, kind_of, section, strings
from gitops.readers.paths import fixed_prefix
from gitops.sources.scan import BuildRoot
from gitops.sources.tree import is_within, relative

CLUSTER_FOLDERS = ("clusters", "cluster")
_ENVIRONMENT_FOLDERS = (*CLUSTER_FOLDERS, "envs", "environments")
# A site's values file, relative to the chart. The group that matches is the site's name.
_SITE_VALUES = re.compile(
    r"(?:values/)?values[-_.]([^/]+)\.ya?ml|([^/]+)[-_.]values\.ya?ml"
    r"|(?:values|envs?|environments|clusters|sites)/(?:([^/]+)/values|([^/]+))\.ya?ml"
)


class RootKind(IntEnum):
    """Why something counts as an entry point. The most reliable reason comes first."""

    CONFIGURED = auto()
    BOOTSTRAPPED = auto()
    CLUSTER_FOLDER = auto()
    FILES = auto()
    BUILD = auto()  # A chart or a kustomization that nothing else uses.


class Root(Struct, frozen=True):
    """An entry point: the root of a deploy tree."""

    kind: RootKind
    name: str
    path: str
    values: tuple[str, ...] = ()  # The values files of a chart.
    files: tuple[str, ...] = ()  # Its plain files, if it is not a whole folder.
    is_chart: bool = False  # Decides the renderer if the folder has a kustomization too.
    is_unreferenced: bool = False  # It is compared only because the change touches it.

    @property
    def may_be_cluster(self) -> bool:
        if self.kind is RootKind.CLUSTER_FOLDER:
            return any(name in CLUSTER_FOLDERS for name in posixpath.dirname(self.path).split("/"))
        return self.kind in (RootKind.CONFIGURED, RootKind.BOOTSTRAPPED)

    def exists_in(self, index: Index) -> bool:
        if self.kind is RootKind.FILES:
            return any(path in index.files for path in self.files)
        if self.kind is RootKind.BUILD:
            # A folder keeps its deployers when its kustomization is added or removed.
            has_content = index.build_files(self.path) or (not self.is_chart and self.defining_files(index))
            return bool(has_content) and all(path in index.files for path in self.values)
        return index.repository.has(self.path) and all(map(index.repository.has, self.values))

    def defining_files(self, index: Index) -> list[str]:
        """If another entry point reads all of these files, this is not an entry point."""
        within = (path for path in index.written if is_within(path, self.path) and index.deployers_in([path]))
        return [*self.files, *self.values] or index.build_files(self.path) or list(within)

    def deployers(self, index: Index) -> list[Manifest]:
        return index.deployers_in(self.files or index.inputs_by_folder.get(self.path, ()))


def configured_roots(index: Index) -> Iterator[Root]:
    path_of = index.repository.path_of
    for entry in index.project.config.entry_points:
        yield Root(RootKind.CONFIGURED, entry.name, path_of(entry.path), tuple(map(path_of, entry.values)))


def cluster_roots(index: Index) -> list[Root]:
    bootstrapped = bootstrapped_folders(index)
    folders = dict.fromkeys(bootstrapped, RootKind.BOOTSTRAPPED)
    defined = _deployers_by_file(index)
    for folder in sorted(filter(None, {_cluster_folder(path, index.project.source.start) for path in defined})):
        for cluster in _clusters_in(folder, defined, index):
            if not any(is_within(cluster, other) or is_within(other, cluster) for other in bootstrapped):
                folders[cluster] = RootKind.CLUSTER_FOLDER
    return [Root(kind, index.repository.name_of(folder), folder) for folder, kind in folders.items()]


def other_roots(index: Index) -> Iterator[Root]:
    """Each plain file, kustomization and chart that has deployers. Most turn out to be deployed by another."""
    for path in index.project.own.plain.files.values():
        if index.deployers_in([path]):
            yield Root(RootKind.FILES, "", path, files=(path,))
    for build, inputs in index.outermost.items():
        if inputs.has_deployers:
            yield root_at(build, index)
            yield from _sites(build, index)


def root_at(build: BuildRoot, index: Index) -> Root:
    return Root(RootKind.BUILD, index.repository.name_of(build.folder), build.folder, is_chart=build.kind == "chart")


def ranks_of(roots: list[Root], index: Index) -> dict[Root, int]:
    """A candidate gets a higher rank, and is tried later, if another entry point probably deploys it."""
    written = index.written.items()
    targets = {(file, folder) for file, found in written for manifest in found for folder in named_folders(manifest)}

    def rank(root: Root) -> int:
        if set(map(kind_of, root.deployers(index))) == {HELM_RELEASE}:
            return 2
        return any(is_within(root.path, folder) and not is_within(file, root.path) for file, folder in targets)

    return {root: rank(root) for root in roots if root.exists_in(index)}


def named_folders(manifest: Manifest) -> Iterator[str]:
    """The folders that a deployer or its template names. Sources with a templated revision are skipped."""
    spec = section(manifest, "spec", "template", "spec") or section(manifest, "spec")
    for source in (spec, section(spec, "source"), *mappings(spec.get("sources"))):
        if "{{" not in str(source.get("targetRevision")) and (folder := fixed_prefix(source.get("path"))):
            yield folder


def possible_inputs(manifest: Manifest, index: Index) -> set[str]:
    """The files and folders that a deployer names, and the inputs of the charts and kustomizations in them."""
    is_argo = kind_of(manifest) in (APPLICATION, APPLICATION_SET)
    paths = set(_argo_paths(manifest.get("spec"), index) if is_argo else named_folders(manifest))
    builds = (inputs for build, inputs in index.builds.items() if any(is_within(build.file, path) for path in paths))
    return paths.union(*(inputs.paths for inputs in builds))


def _argo_paths(value: Any, index: Index) -> Iterator[str]:
    """The paths of every source and Git generator, at any depth."""
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _argo_paths(child, index)
    if not isinstance(value, dict) or "repoURL" not in value:
        return
    url, folder = str(value["repoURL"]), str(value.get("path") or "")
    files = strings(dig(value, "helm", "valueFiles"))
    paths = [name.partition("/")[2] for name in files if name.startswith("$")]
    may_be_own = "{{" in url or (index.repository.is_own(url) and "{{" not in str(value.get("targetRevision")))
    if may_be_own and not value.get("chart"):
        rules = (*mappings(value.get("directories")), *mappings(value.get("files")))
        paths += [folder, *(str(rule.get("path")) for rule in rules)]
        paths += [posixpath.join(folder, name) for name in files if not name.startswith("$")]
        if folder in (".", "./"):
            yield ""
    yield from filter(None, map(fixed_prefix, paths))


def _sites(build: BuildRoot, index: Index) -> Iterator[Root]:
    if build.kind == "chart" and not index.project.options.values:
        for path in index.files:
            if is_within(path, build.folder) and (match := _SITE_VALUES.fullmatch(relative(path, build.folder))):
                name = index.repository.name_of(f"{build.folder}/{match[match.lastindex or 0]}")
                yield Root(RootKind.BUILD, name, build.folder, (path,), is_chart=True)


def _deployers_by_file(index: Index) -> dict[str, set[str]]:
    """The IDs of the deployers in each outermost kustomization, and in each file that no kustomization includes."""
    overlays = {build.file: inputs.paths for build, inputs in index.outermost.items() if build.kind == "kustomization"}
    plain = (path for path in index.written if path not in index.build_inputs and index.is_in_scope(path))
    return {
        file: set(map(_identity, deployers))
        for file, paths in (overlays | {path: frozenset([path]) for path in plain}).items()
        if (deployers := index.deployers_in(paths))
    }


def _identity(manifest: Manifest) -> str:
    return f"{manifest['kind']}/{manifest['metadata'].get('namespace')}/{manifest['metadata'].get('name')}"


def _cluster_folder(path: str, start: str) -> str:
    *folders, _ = path.split("/")
    depth = next((number + 2 for number, name in enumerate(folders[:-1]) if name in _ENVIRONMENT_FOLDERS), 0)
    return folder if is_within(folder := "/".join(folders[:depth]), start) else ""


def _clusters_in(folder: str, defined: dict[str, set[str]], index: Index) -> list[str]:
    """A folder is a group of clusters, such as a region, if its subfolders define the same deployer or share a base."""
    build_files = index.build_files(folder)
    if any(path in defined for path in build_files):
        return [folder]
    below: dict[str, set[str]] = {}
    for path, deployers in defined.items():
        if is_within(path, folder):
            below.setdefault(posixpath.join(folder, relative(path, folder).partition("/")[0]), set()).update(deployers)
    siblings = {build: inputs for build, inputs in index.builds.items() if posixpath.dirname(build.folder) == folder}
    is_group = (
        build_files
        or sum(map(len, below.values())) > len(set[str]().union(*below.values()))
        or any(base.file in siblings[overlay].paths for base, overlay in permutations(siblings, 2))
        or any(is_within(synced, folder) and synced != folder for synced in bootstrapped_folders(index))
    )
    if not is_group:
        return [folder]
    return [cluster for child in below if child not in defined for cluster in _clusters_in(child, defined, index)]
