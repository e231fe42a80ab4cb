"""All that one entry point deploys at one commit: its own objects, their deployers' objects, and so on."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from gitops.apps.rendered_app import RenderedApp
from gitops.apps.spec import is_ours
from gitops.apps.values import mapping_in
from gitops.compat.argocd.clusters import is_cluster_secret
from gitops.compat.flux.bootstrap import root_kustomizations
from gitops.compat.index import Index
from gitops.compat.node_builder import NodeBuilder
from gitops.compat.nodes import Node
from gitops.compat.objects import DEPLOYERS, HELM_RELEASE, Unfollowable, given, is_source, kind_of, label_of
from gitops.compat.pruning import Pruning, Tool
from gitops.compat.roots import Root, RootKind, flux_instances, markers
from gitops.compat.threads import in_parallel
from gitops.compat.translation import Provided, Query, Translation
from gitops.core.masking import is_secret, redact
from gitops.core.structs import replace
from gitops.errors import SourceError
from gitops.model import CONFIG_MAP, SECRET, Document, GroupKind, InstanceKey, Location, ObjectId
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.render.inputs import joined
from gitops.sources.build_context import Omit
from gitops.sources.tree import is_within

TOP = InstanceKey()
_MOST_PASSES, _DEEPEST = 8, 20

_Objects = dict[GroupKind, dict[ObjectId, Provided]]


class DeployTree:
    def __init__(self, index: Index, root: Root) -> None:
        self.index, self.root = index, root
        self.nodes: dict[InstanceKey, Node] = {}
        self.parents: dict[InstanceKey, InstanceKey] = {}
        self._builder = NodeBuilder(index, index.project.reader(builtin_kinds(), None), self._look_up)
        self._requests: dict[InstanceKey, Omit] = {}
        self._translated: dict[tuple[ObjectId, str], list[Node]] = {}
        self._has_leaves = False
        self._earlier: _Objects = {}
        self._objects: _Objects = {}
        self._as_written = self._top()
        self._walk()

    @property
    def top(self) -> Node:
        return self.nodes[TOP]

    @property
    def files(self) -> set[str]:
        return set[str]().union(*(node.files for node in self.nodes.values()))

    @property
    def places(self) -> set[str]:
        """The remote sources that it names."""
        named = {node.app.source.remote.place for node in self.nodes.values() if node.app and node.app.source.remote}
        return named.union(*(node.context.build.fetched for node in self.nodes.values()))

    def redact(self, text: str) -> str:
        """An error may quote a value that was substituted from a Secret."""
        read = (
            found
            for node in self.nodes.values()
            for answer in node.context.answers.values()
            for found in answer.values()
        )
        secrets = {
            id(manifest): manifest
            for (manifest, _), _ in read
            if is_secret(manifest) and not is_cluster_secret(manifest)
        }
        return redact(text, *secrets.values())

    def lineage(self, key: InstanceKey) -> list[Node]:
        """From the top down to this node."""
        return [*(self.lineage(self.parents[key]) if key in self.parents else ()), self.nodes[key]]

    def request(self, keys: Iterable[InstanceKey], omit: Omit = Omit.UNAVAILABLE) -> bool:
        """Renders these in full, or as `omit` says. True if that is news for any of them."""
        new = {key: omit for key in keys if key in self.nodes and self._requests.get(key) not in (omit, Omit.REMOTES)}
        self._requests |= new
        if is_due := any(self._is_due(self.nodes[key]) for key in new):
            self._walk()
        return is_due

    def render_leaves(self) -> None:
        self._has_leaves = True
        if any(map(self._is_due, self.nodes.values())):
            self._walk()

    def _walk(self) -> None:
        """A deployer may read an object that is met later, or that it renders itself, so this repeats until stable."""
        for _ in range(_MOST_PASSES):
            self._earlier, self._objects = self._objects, {}
            self.nodes, self.parents = {}, {}
            level = [self._synced_top()]
            self.nodes[TOP] = level[0]
            while level:
                self._render(level)
                deployers = [(node, *found) for node in level for found in self._learn(node, node.documents)]
                self.index.repository.learn([document.manifest for _, _, document in deployers])
                level = [child for parent, id, document in deployers for child in self._children(parent, id, document)]
            self._earlier = {}
            if not self._request_providers() and all(map(self._is_current, self.nodes.values())):
                return

    def _request_providers(self) -> bool:
        """Asks for each unbuilt leaf that mentions the kind and name of an object that is needed to find more files."""
        readers = (node for node in self.nodes.values() if not node.id or node.id.group_kind != HELM_RELEASE)
        queries = {
            query for node in readers for query, found in node.context.answers.items() if not (found and query.name)
        }
        words = [
            (query.kind[1:].encode(), (query.name or query.namespace).encode(errors="replace")) for query in queries
        ]
        providers = [
            key
            for key, node in self.nodes.items()
            if node.leaf_inputs and not (node.part or node.problem)
            if any(name in data and kind in data for data in node.leaf_inputs for kind, name in words)
        ]
        self._requests |= dict.fromkeys(providers, Omit.CHARTS)
        return bool(providers)

    def _children(self, parent: Node, id: ObjectId, document: Document) -> Iterator[Node]:
        lineage = self.lineage(parent.key)
        if any(node.id == id for node in lineage):
            return
        nodes = self._nodes_for(id, document, parent.key.cluster)
        if len(lineage) > _DEEPEST:
            nodes = [
                replace(
                    nodes[0],
                    app=None,
                    part=None,
                    problem=Unfollowable(f"it is nested more than {_DEEPEST} deep").at(None),
                )
            ]
        for node in nodes:
            if self.nodes.setdefault(node.key, node) is node and node.key not in self.parents:
                self.parents[node.key] = parent.key
                yield node

    def _nodes_for(self, id: ObjectId, document: Document, cluster: str) -> list[Node]:
        nodes = self._translated.get((id, cluster))
        if not nodes or nodes[0].document != document or not all(map(self._is_current, nodes)):
            nodes = self._translated[id, cluster] = self._builder.translate(id, document, cluster)
        return nodes

    def _is_current(self, node: Node) -> bool:
        return all(self._look_up(query) == answer for query, answer in node.context.answers.items())

    def _is_due(self, node: Node) -> bool:
        wanted = self._requests.get(node.key)
        if node.part is None and node.problem is None:
            return wanted is not None or not (node.is_deferred or (node.leaf_inputs and not self._has_leaves))
        is_partial = node.part is not None and any(omission.problem is None for omission in node.part.omitted)
        return node.app is not None and wanted not in (None, node.omit) and (is_partial or wanted is Omit.REMOTES)

    def _render(self, nodes: Sequence[Node]) -> None:
        in_parallel(
            lambda node: self._builder.render(node, self._requests.get(node.key, Omit.CHARTS)),
            filter(self._is_due, nodes),
        )

    def _learn(self, node: Node, documents: Sequence[Document]) -> list[tuple[ObjectId, Document]]:
        """Keeps what other deployers may read, and gives the deployers."""
        namespace, deployers = node.part.namespace if node.part else self.index.project.namespace, []
        for document in documents:
            kind = kind_of(document.manifest)
            if kind in DEPLOYERS or kind in (CONFIG_MAP, SECRET) or is_source(kind):
                id = ObjectId.of(document.manifest)
                id = id._replace(namespace=id.namespace or namespace)
                if kind in DEPLOYERS:
                    deployers.append((id, document))
                else:
                    self._objects.setdefault(kind, {}).setdefault(id, Provided(document, node.key))
        return deployers

    def _look_up(self, query: Query) -> Mapping[ObjectId, Provided]:
        earlier, now = (objects.get(query.group_kind, {}) for objects in (self._earlier, self._objects))
        if query.name:
            return {query: found} if (found := now.get(query) or earlier.get(query)) else {}
        label = query.namespace
        return {
            id: found
            for id, found in (earlier | now).items()
            if not label or label in found.document.manifest["metadata"].get("labels", {})
        }

    def _top(self) -> Node:
        """The entry point's folder or files, as they are written."""
        root, index = self.root, self.index
        name = index.repository.from_root(root.path)
        node = self._builder.blank(
            TOP, None, Document({"metadata": {"name": posixpath.basename(root.path) or "cluster"}}, Location(name))
        )
        if root.kind is RootKind.FILES:
            node.files.update(path for path in root.files if path in index.files)
            contents = joined(index.contents(path) for path in root.files if path in index.files)
            contents.documents = [document for document in contents.documents if not is_ours(document)]
            self._builder.accept(node, RenderedApp(None, index.project.namespace, contents))
        else:
            node.translation = Translation(self._top_spec(name))
            try:
                node = replace(self._builder.prepare(node, node.translation), is_deferred=False, leaf_inputs=None)
                if not node.problem:
                    self._builder.render(node, Omit.CHARTS)
            except SourceError as error:
                node.problem = error.at(None)
        return node

    def _top_spec(self, name: str) -> dict[str, Any]:
        """A cluster's folder is built as Flux would build it. Anything else is read as any source is."""
        root, index, options = self.root, self.index, self.index.project.options
        own = [posixpath.basename(path) for path in markers(root.path, index)]
        if own == ["Chart.yaml"] or ("Chart.yaml" in own and (root.is_chart or root.values)):
            name = posixpath.join(name, "Chart.yaml") if own[1:] else name
            values: list[dict[str, Any]] = [{"file": index.repository.from_root(path)} for path in root.values]
            values += [{"values": mapping_in(layer.data, "--values")} for layer in index.project.release.values]
            release = options.release_name or label_of(posixpath.basename(root.path) or "release")[:53].strip("-")
            return {"source": {"path": name}, **given({"valuesFrom": values, "releaseName": release})}
        deployers = index.deployers_in(path for path in index.written if is_within(path, root.path))
        is_flux = any("fluxcd" in manifest["apiVersion"] for manifest in deployers) and root.path not in index.files
        return {"source": {"path": name}, **({"kustomize": {}} if own or is_flux else {})}

    def _synced_top(self) -> Node:
        """Where a Kustomization syncs the entry point, its variables and patches apply to all that is there."""
        written = self._as_written
        if written.app is None or written.app.kustomize is None:
            return written
        # What it reads may be among its own objects, and is at first known only as written.
        if not self._earlier:
            self._learn(written, written.draft)
            self._earlier, self._objects = self._objects, {}
        path = self.root.path
        with suppress(SourceError):
            for document in root_kustomizations(written.draft, path, flux_instances(self.index).get(path)):
                id = ObjectId.of(document.manifest)
                node = self._nodes_for(id._replace(namespace=id.namespace or "flux-system"), document, "")[0]
                if node.app and not node.app.source.remote and not node.translation.destination:
                    node.key, node.leaf_inputs = TOP, None
                    return node
        written.translation.pruning = (
            Pruning(Tool.KUSTOMIZE_CONTROLLER) if self.root.kind is RootKind.BOOTSTRAPPED else Pruning()
        )
        return written
