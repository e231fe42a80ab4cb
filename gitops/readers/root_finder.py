"""Chooses the entry points among the candidates, and builds their deploy trees at each commit."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import groupby

from msgspec import Struct

from gitops.core.structs import replace
from gitops.model import ObjectId
from gitops.project.project import Project
from gitops.readers import roots
from gitops.readers.deploy_tree import TOP, DeployTree, in_parallel
from gitops.readers.entry_point import root_of
from gitops.readers.index import Index, Purpose
from gitops.readers.nodes import Node, files_read
from gitops.readers.objects import KUSTOMIZATION, RESOURCE_SET, dns_label
from gitops.readers.roots import Root, RootKind
from gitops.reconcile.schema.identity import resolve
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.render.root_inputs import overlay_inputs
from gitops.sources.build_context import Memo
from gitops.sources.scan import SUFFIXES
from gitops.sources.tree import is_within


class RootTrees(Struct):
    root: Root
    by_commit: list[DeployTree | None]  # None at a commit that does not have the entry point.

    @property
    def trees(self) -> list[DeployTree]:
        return [tree for tree in self.by_commit if tree]

    @property
    def nodes(self) -> list[Node]:
        return [node for tree in self.trees for node in tree.nodes.values()]

    @property
    def is_known_cluster(self) -> bool:
        has_deployers = any(node.kind in (KUSTOMIZATION, RESOURCE_SET) for node in self.nodes)
        return self.root.may_be_cluster and (self.root.kind is not RootKind.CLUSTER_FOLDER or has_deployers)


class RootFinder:
    """A candidate is dropped if another entry point deploys it at either commit."""

    def __init__(
        self,
        commits: Sequence[Index | None],
        find_unaffected: Callable[[Sequence[Root]], dict[Root, set[str]]] = lambda _: {},
    ) -> None:
        """`find_unaffected` chooses the clusters that are not built, and gives the files that each may read."""
        self.found: list[RootTrees] = []
        self._commits = commits
        self._indexes = [index for index in commits if index]
        self._unused: list[Root] = []  # Flux candidates that none of the known clusters deploys.
        configured = list({root.name: root for root in self._all(roots.configured_roots)}.values())
        detects = not all(index.project.config.entry_points for index in self._indexes)
        clusters = self._all(roots.cluster_roots) if detects else []
        unaffected = find_unaffected([*configured, *clusters])
        self.unbuilt = {root: files for root, files in unaffected.items() if root.may_be_cluster}
        self.found += in_parallel(self._build, (root for root in configured if root not in self.unbuilt))
        if detects:
            self._detect(sorted(clusters, key=lambda root: (root.kind, root.path)))

    @property
    def files(self) -> set[str]:
        return files_read(node for entry in self.found for node in entry.nodes).union(*self.unbuilt.values())

    @property
    def has_clusters(self) -> bool:
        """Whether the clusters are known, so that whatever they do not lead to is not deployed."""
        return bool(self.unbuilt) or any(entry.is_known_cluster for entry in self.found)

    def add_unreferenced(self, changed: Collection[str]) -> None:
        """Adds entry points for the changed files that none reads yet, or for whatever includes those files."""
        known = len(self.found)
        if unread := set(changed) - self.files:
            self._add_unreached([root for root in self._unused if self._may_read(root, unread)], False)
            self.found[known:] = [entry for entry in self.found[known:] if files_read(entry.nodes) & unread]
        if unread := unread - self.files:
            builds = ((index, *build) for index in self._indexes for build in index.outermost.items())
            readers = (roots.root_at(build, index) for index, build, inputs in builds if inputs.paths & unread)
            self.found += map(self._build, dict.fromkeys(readers))
        files = [path for path in sorted(unread - self.files) if self._has_manifests(path)]
        self.found += (self._build_files(folder, paths) for folder, paths in self._partition(files).items())
        for entry in self.found[known:]:
            entry.root = replace(entry.root, is_unreferenced=True)

    def _detect(self, clusters: Sequence[Root]) -> None:
        for _, batch in groupby(clusters, lambda root: root.kind):
            known = {root.path for root in (*self.unbuilt, *(entry.root for entry in self.found))}
            reached = self.files
            new = (root for root in batch if root.path not in known and not self._is_reached(root, reached))
            self.found += in_parallel(self._build, new)
        others = self._all(roots.other_roots)
        if self.has_clusters:
            self._unused = [root for root in others if self._is_flux_only(root)]
        unused = set(self._unused)
        self._add_unreached([root for root in others if root not in unused], not self.has_clusters)
        # An entry point that was found later may deploy one that was found earlier.
        for entry in reversed(self.found.copy()):
            if entry.root.kind in (RootKind.CLUSTER_FOLDER, RootKind.BUILD):
                rest = [other for other in self.found if other is not entry]
                if self._is_reached(entry.root, _deployed_files(rest)):
                    self.found = rest

    def _all(self, find: Callable[[Index], Iterable[Root]]) -> list[Root]:
        return list(dict.fromkeys(root for index in self._indexes for root in find(index)))

    def _build(self, root: Root) -> RootTrees:
        # A configured entry point that exists at no commit is built anyway, so that its error is reported.
        is_missing = root.kind is RootKind.CONFIGURED and not any(map(root.exists_in, self._indexes))
        indexes = (index if index and (is_missing or root.exists_in(index)) else None for index in self._commits)
        return RootTrees(root, [DeployTree(index, root) if index else None for index in indexes])

    def _build_files(self, folder: str, files: Iterable[str]) -> RootTrees:
        name = folder and self._indexes[-1].repository.name_of(folder)
        return self._build(Root(RootKind.FILES, name, folder, files=tuple(files)))

    def _is_reached(self, root: Root, files: Collection[str]) -> bool:
        defining = (root.defining_files(index) for index in self._indexes)
        return any(paths and all(path in files for path in paths) for paths in defining)

    def _is_flux_only(self, root: Root) -> bool:
        versions = [manifest["apiVersion"] for index in self._indexes for manifest in root.deployers(index)]
        if not versions and root.kind is RootKind.BUILD and not root.is_chart:
            # It only mentions deployers, as a patch or an Alert does.
            indexes = (index for index in self._indexes if root.exists_in(index))
            return not any(overlay_inputs(index.tree, root.path, {}).outline.leads_further for index in indexes)
        return bool(versions) and not any("argoproj" in version for version in versions)

    def _may_read(self, root: Root, paths: Collection[str]) -> bool:
        deployers = (manifest for index in self._indexes for manifest in root.deployers(index))
        folders = {root.path, *(folder for manifest in deployers for folder in roots.named_folders(manifest))}
        return any(is_within(path, folder) for path in paths for folder in folders)

    def _add_unreached(self, candidates: list[Root], with_plain_files: bool) -> None:
        if not candidates:
            return
        ranks = {root: rank for index in self._indexes for root, rank in roots.ranks_of(candidates, index).items()}
        ordered = sorted(ranks, key=lambda root: (ranks[root], root.kind, root.path.count("/"), root.name))
        files, reached = list[str](), self.files
        for _, batch in groupby(ordered, lambda root: (ranks[root], root.kind)):
            unreached = [root for root in batch if not self._is_reached(root, reached)]
            if new := [path for root in unreached for path in root.files]:
                files += new
                reached |= _deployed_files(self._combine_files(files, with_plain_files))
            for root in unreached:
                if not root.files and not self._is_reached(root, reached):
                    entry = self._build(root)
                    if not _is_unusable_default(entry, unreached):
                        self.found.append(entry)
                        reached |= _deployed_files([entry])
        self.found += self._combine_files([path for path in files if path not in self.files], with_plain_files)

    def _combine_files(self, files: Sequence[str], with_plain_files: bool) -> list[RootTrees]:
        """Files with deployers form one entry point, unless they define an object twice. Deployed files are removed."""
        plain = {path for index in self._indexes for path in index.standalone_files} if with_plain_files else set()
        with_deployers = {path for index in self._indexes for path in plain if index.deployers_in([path])}
        extra = [path for path in sorted(plain - self.files) if path not in with_deployers]
        result = []
        for folder, paths in self._partition(files).items():
            taken = {id for path in paths for id in self._ids(path) or ()}
            for path in extra:
                if is_within(path, folder) and (ids := self._ids(path)) and taken.isdisjoint(ids):
                    paths.append(path)
                    taken |= ids
            entry = self._build_files(folder, paths)
            if deployed := _deployed_by_siblings(entry):
                entry = self._build_files(folder, (path for path in paths if path not in deployed))
            result.append(entry)
        return result

    def _has_manifests(self, path: str) -> bool:
        """Whether the file is valid, has objects at some commit, and belongs to no chart or kustomization."""
        indexes = [index for index in self._indexes if path in index.files]
        if not path.lower().endswith(SUFFIXES) or not all(index.is_standalone(path) for index in indexes):
            return False
        return bool(self._ids(path))

    def _ids(self, path: str) -> set[tuple[int, ObjectId]] | None:
        """The objects in a file at each commit, or None if the file is invalid at any commit."""
        ids = set[tuple[int, ObjectId]]()
        for commit, index in enumerate(self._indexes):
            if path in index.files:
                contents = index.contents(path)
                resources, problems = resolve(contents.documents, builtin_kinds(), index.project.namespace)
                if contents.problems or problems:
                    return None
                ids.update((commit, resource.id) for resource in resources)
        return ids

    def _partition(self, files: Sequence[str]) -> dict[str, list[str]]:
        """Groups files by the shallowest folders in which no object is defined twice. An invalid file stays alone."""
        ids = {path: self._ids(path) for path in files}
        valid, groups = [path for path in files if ids[path] is not None], dict[str, list[str]]()
        for depth in range(max((path.count("/") + 1 for path in valid), default=0) + 1):
            groups = {}
            for path in valid:
                groups.setdefault("/".join(path.split("/")[:depth]), []).append(path)
            defined = ([id for path in paths for id in ids[path] or ()] for paths in groups.values())
            if all(len(found) == len(set(found)) for found in defined):
                break
        return groups | {path: [path] for path in files if ids[path] is None}


def _deployed_files(entries: Iterable[RootTrees]) -> set[str]:
    """The files that the deployers below these entry points read."""
    return files_read(node for entry in entries for node in entry.nodes if node.key != TOP)


def _is_unusable_default(entry: RootTrees, siblings: list[Root]) -> bool:
    """A chart with per-site values files is also an entry point without them, but only if its defaults work."""
    has_sites = not entry.root.values and any(other.values and other.path == entry.root.path for other in siblings)
    return has_sites and (all(node.key == TOP for node in entry.nodes) or any(node.problem for node in entry.nodes))


def _deployed_by_siblings(entry: RootTrees) -> set[str]:
    """The entry point's files that another of its files deploys. If files deploy each other, one is not returned."""
    read: dict[str, set[str]] = {}
    for tree in entry.trees:
        for key in tree.parents:
            file = tree.index.repository.path_of(tree.lineage(key)[1].document.location.file)
            read.setdefault(file, set()).update(tree.nodes[key].files - {file})
    deployed = set[str]()
    for file, paths in sorted(read.items(), key=lambda item: -len(item[1])):
        deployed |= paths - {other for other in read if file in deployed and file in read[other]}
    return deployed.intersection(entry.root.files)


def render_deploy_trees(project: Project) -> list[DeployTree]:
    """Renders every deployer. Encrypted values get placeholders, because their keys are in a cluster."""
    build = replace(project.build, stand_in_salt=os.urandom(16), memo=Memo())
    index = Index(replace(project, build=build, earlier=project.scan), Purpose.DESCRIBE)
    if project.entry_point is None:
        trees = [tree for entry in RootFinder([index]).found for tree in entry.trees]
    else:
        trees = [DeployTree(index, root_of(project))]
    for tree in trees:
        while tree.request(list(tree.nodes)):
            pass
    return trees


def cluster_names(trees: list[DeployTree]) -> dict[tuple[str, str], str]:
    """A name for each entry point and destination. The name is empty if there is only one cluster."""
    clusters = dict.fromkeys((tree.root.name, key.cluster) for tree in trees for key in tree.nodes)
    names: dict[tuple[str, str], str] = {}
    for entry, destination in clusters:
        host = destination.rpartition("://")[2]
        short = dns_label(host or posixpath.basename(entry))
        name = dns_label(f"{entry}-{host}") if short in names.values() else short
        names[entry, destination] = name if len(clusters) > 1 and (entry or destination) else ""
    return names
