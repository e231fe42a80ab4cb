"""Chooses the entry points, and follows each at every commit that is compared."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import groupby

from msgspec import Struct

from gitops.compat import roots
from gitops.compat.deploy_tree import TOP, DeployTree
from gitops.compat.index import Index
from gitops.compat.named_paths import named_folders
from gitops.compat.objects import KUSTOMIZATION, RESOURCE_SET
from gitops.compat.roots import CLUSTER_FOLDERS, Root, RootKind
from gitops.compat.threads import in_parallel
from gitops.core.structs import replace
from gitops.model import ObjectId
from gitops.reconcile.schema.identity import resolve
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.sources.scan import SUFFIXES
from gitops.sources.tree import is_within


class Followed(Struct):
    root: Root
    trees: list[DeployTree | None]  # One for each commit. None where the entry point is not there.

    @property
    def files(self) -> set[str]:
        return set[str]().union(*(tree.files for tree in self.trees if tree))

    @property
    def files_below_top(self) -> set[str]:
        nodes = (node for tree in self.trees if tree for key, node in tree.nodes.items() if key != TOP)
        return set[str]().union(*(node.files for node in nodes))


class Survey(Struct):
    """What one entry point reaches, at either commit, is no entry point itself."""

    sides: Sequence[Index | None]
    on_followed: Callable[[DeployTree], None] = lambda _: None
    followed: list[Followed] = []
    _spare: list[Root] = []  # Not followed, since the clusters that Flux syncs are known and do not lead to them.

    @property
    def files(self) -> set[str]:
        return set[str]().union(*(followed.files for followed in self.followed))

    @property
    def has_clusters(self) -> bool:
        """Whether it is plain where the clusters start, so that whatever they do not reach is not deployed."""
        return any(map(_is_certain, self.followed))

    def follow_all(self) -> Survey:
        configured = self._from_each(roots.configured_roots)
        self.followed += in_parallel(self._follow, {root.name: root for root in configured}.values())
        if all(index.project.config.entry_points for index in self._indexes):
            return self
        clusters = sorted(self._from_each(roots.cluster_roots), key=lambda root: (root.kind, root.path))
        for _, alike in groupby(clusters, lambda root: root.kind):
            known, reached = {followed.root.path for followed in self.followed}, self.files
            self.followed += in_parallel(
                self._follow, (root for root in alike if root.path not in known and not self._is_reached(root, reached))
            )
        others = self._from_each(roots.other_roots)
        if self.has_clusters:
            self._spare = [root for root in others if not self._is_argo(root)]
        self._follow_unreached([root for root in others if root not in self._spare], not self.has_clusters)
        self._drop_reached()
        return self

    def follow_unread(self, changed: Collection[str]) -> None:
        """Compares by themselves the changed files that no entry point reads, with what includes them."""
        known = len(self.followed)
        if unread := set(changed) - self.files:
            self._follow_unreached([root for root in self._spare if self._may_read(root, unread)], False)
            self.followed[known:] = [followed for followed in self.followed[known:] if followed.files & unread]
        if unread := unread - self.files:
            units = self._from_each(
                lambda index: [
                    roots.unit_root(unit, index) for unit in index.outermost if index.units[unit].paths & unread
                ]
            )
            self.followed += map(self._follow, units)
        files = [path for path in sorted(unread - self.files) if self._has_manifests(path)]
        self.followed += (self._follow(self._files_root(folder, paths)) for folder, paths in self._apart(files).items())
        for followed in self.followed[known:]:
            followed.root = replace(followed.root, is_unreferenced=True)

    @property
    def _indexes(self) -> list[Index]:
        return [index for index in self.sides if index]

    def _from_each(self, find: Callable[[Index], Iterable[Root]]) -> list[Root]:
        return list(dict.fromkeys(root for index in self._indexes for root in find(index)))

    def _follow(self, root: Root) -> Followed:
        trees: list[DeployTree | None] = []
        for index in self.sides:
            is_missing = root.kind is RootKind.CONFIGURED and not any(map(root.exists_in, self._indexes))
            trees.append(tree := DeployTree(index, root) if index and (is_missing or root.exists_in(index)) else None)
            if tree:
                self.on_followed(tree)
        return Followed(root, trees)

    def _is_reached(self, root: Root, files: Collection[str]) -> bool:
        defining = (root.defining_files(index) for index in self._indexes)
        return any(paths and all(path in files for path in paths) for paths in defining)

    def _is_argo(self, root: Root) -> bool:
        deployers = [manifest for index in self._indexes for manifest in roots.written_deployers(root, index)]
        return not deployers or any("argoproj" in manifest["apiVersion"] for manifest in deployers)

    def _may_read(self, root: Root, paths: Collection[str]) -> bool:
        deployers = (manifest for index in self._indexes for manifest in roots.written_deployers(root, index))
        folders = {root.path, *(folder for manifest in deployers for folder in named_folders(manifest))}
        return any(is_within(path, folder) for path in paths for folder in folders)

    def _follow_unreached(self, candidates: list[Root], with_plain_files: bool) -> None:
        ranks: dict[Root, int] = {}
        for index in self._indexes:
            ranks |= roots.ranks_of([root for root in candidates if root.exists_in(index)], index)
        holders, loose = list[str](), list[Followed]()
        reached = self.files
        for _, alike in groupby(
            sorted(ranks, key=lambda root: (ranks[root], root.kind, root.path.count("/"), root.name)),
            lambda root: (ranks[root], root.kind),
        ):
            unreached = [root for root in alike if not self._is_reached(root, reached)]
            if new := [path for root in unreached for path in root.files]:
                loose = self._follow_files(holders := [*holders, *new], with_plain_files)
                reached.update(*(followed.files_below_top for followed in loose))
            for root in (root for root in unreached if not root.files):
                if not self._is_reached(root, reached) and (followed := self._follow_unit(root, unreached)):
                    self.followed.append(followed)
                    reached |= followed.files_below_top
        self.followed += self._follow_files([path for path in holders if path not in self.files], with_plain_files)

    def _follow_unit(self, root: Root, siblings: list[Root]) -> Followed | None:
        """A chart that has values for each site is an entry point without them only if its defaults are a site too."""
        followed = self._follow(root)
        nodes = [node for tree in followed.trees if tree for node in tree.nodes.values()]
        has_sites = not root.values and any(other.values and other.path == root.path for other in siblings)
        is_complete = any(node.key != TOP for node in nodes) and not any(node.problem for node in nodes)
        return followed if is_complete or not has_sites else None

    def _follow_files(self, holders: Sequence[str], with_plain_files: bool) -> list[Followed]:
        """Plain files are one entry point, less those that its deployers deploy, unless they define an object twice."""
        result, taken = [], self.files
        plain = {path for index in self._indexes for path in index.loose_files} if with_plain_files else set()
        for folder, own in self._apart(holders).items():
            beside = (
                path for path in sorted(plain - taken) if is_within(path, folder) and not self._has_deployers(path)
            )
            followed = self._follow(self._files_root(folder, self._compatible(own, beside)))
            if deployed := self._deployed_by_others(followed):
                followed = self._follow(
                    self._files_root(folder, [path for path in followed.root.files if path not in deployed])
                )
            result.append(followed)
        return result

    def _deployed_by_others(self, followed: Followed) -> set[str]:
        """Its files that a deployer in another of them reads. Of files that deploy each other, one is left."""
        read: dict[str, set[str]] = {}
        for tree in filter(None, followed.trees):
            for key in tree.parents:
                holder = tree.index.repository.from_top(tree.lineage(key)[1].document.location.file)
                read.setdefault(holder, set()).update(tree.nodes[key].files - {holder})
        deployed = set[str]()
        for holder, paths in sorted(read.items(), key=lambda item: -len(item[1])):
            deployed |= paths - {other for other in read if holder in deployed and holder in read[other]}
        return deployed.intersection(followed.root.files)

    def _files_root(self, folder: str, files: Sequence[str]) -> Root:
        return Root(
            RootKind.FILES, folder and self._indexes[-1].repository.from_root(folder), folder, files=tuple(files)
        )

    def _drop_reached(self) -> None:
        """A folder that looks like an entry point may turn out to be deployed by one that was met later."""
        for followed in reversed(self.followed.copy()):
            if followed.root.kind in (RootKind.CLUSTER_FOLDER, RootKind.UNIT):
                others = [other for other in self.followed if other is not followed]
                if self._is_reached(followed.root, set[str]().union(*(other.files_below_top for other in others))):
                    self.followed[:] = others

    def _has_deployers(self, path: str) -> bool:
        return any(index.deployers_in([path]) for index in self._indexes)

    def _has_manifests(self, path: str) -> bool:
        """Whether it is a plain file with objects at some commit. No chart or kustomization reads it."""
        indexes = [index for index in self._indexes if path in index.files]
        if not path.lower().endswith(SUFFIXES) or not all(index.is_loose(path) for index in indexes):
            return False
        return self._ids(path) is not None and any(index.contents(path).documents for index in indexes)

    def _ids(self, path: str) -> set[tuple[int, ObjectId]] | None:
        """The objects in a file at each commit, or None if it is invalid at any."""
        ids = set[tuple[int, ObjectId]]()
        for side, index in enumerate(self._indexes):
            if path in index.files:
                contents = index.contents(path)
                resources, problems = resolve(contents.documents, builtin_kinds(), index.project.namespace)
                if contents.problems or problems:
                    return None
                ids.update((side, resource.id) for resource in resources)
        return ids

    def _compatible(self, files: Sequence[str], more: Iterator[str]) -> list[str]:
        chosen, taken = list(files), {id for path in files for id in self._ids(path) or ()}
        for path in more:
            if (ids := self._ids(path)) and taken.isdisjoint(ids):
                chosen.append(path)
                taken |= ids
        return chosen

    def _apart(self, files: Sequence[str]) -> dict[str, list[str]]:
        """By the shallowest folders within which no object is defined twice. An invalid file is by itself."""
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


def _is_certain(followed: Followed) -> bool:
    root = followed.root
    kinds = {node.id.group_kind for tree in followed.trees if tree for node in tree.nodes.values() if node.id}
    is_in_clusters = any(name in CLUSTER_FOLDERS for name in posixpath.dirname(root.path).split("/"))
    is_flux_cluster = (
        root.kind is RootKind.CLUSTER_FOLDER and is_in_clusters and bool(kinds & {KUSTOMIZATION, RESOURCE_SET})
    )
    return root.kind in (RootKind.CONFIGURED, RootKind.BOOTSTRAPPED) or is_flux_cluster
