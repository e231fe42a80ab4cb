"""The tree of deployers below one entry point at one commit, with the objects that each renders."""

from __future__ import annotations

import posixpath
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from gitops.apps.expansion import RenderedApp
from gitops.apps.spec import is_ours
from gitops.apps.values import parse_values
from gitops.compat.argocd.applications import is_cluster_secret
from gitops.compat.flux.deployers import bootstrapped_folders, hidden_files, root_kustomizations
from gitops.compat.index import Index
from gitops.compat.node_builder import NodeBuilder, set_output
from gitops.compat.nodes import Node, Provided, Query
from gitops.compat.pruning import Pruning, Tool
from gitops.compat.roots import Root, RootKind
from gitops.core.masking import is_secret, redact
from gitops.core.structs import replace
from gitops.deployers.objects import DEPLOYERS, HELM_RELEASE, compact, dns_label, is_source, kind_of
from gitops.errors import Problem, SourceError
from gitops.model import CONFIG_MAP, SECRET, Document, GroupKind, InstanceKey, Location, ObjectId
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.sources.build_context import Omit
from gitops.sources.manifests import merge_contents
from gitops.sources.parallel import spare_cores
from gitops.sources.tree import is_within

TOP = InstanceKey()  # The key of the entry point's own node.
_MAX_PASSES, _MAX_DEPTH = 8, 20
_WAITED = 0.005  # Seconds.

T = TypeVar("T")
R = TypeVar("R")
_Objects = dict[GroupKind, dict[ObjectId, Provided]]


def in_parallel(render: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Threads are enough, because a render mostly waits for Helm or kustomize.

    Renders that come from the cache wait for nothing, and threads would only fight over the GIL. So the threads start
    once a render has had to wait.
    """
    pending, results = deque(items), []
    while pending:
        began, busy = time.monotonic(), time.thread_time()
        results.append(render(pending.popleft()))
        if time.monotonic() - began - (time.thread_time() - busy) > _WAITED and len(pending) > 1:
            with ThreadPoolExecutor(min(spare_cores() + 2, 16)) as pool:
                return [*results, *pool.map(render, pending)]
    return results


class DeployTree:
    def __init__(self, index: Index, root: Root) -> None:
        self.index, self.root = index, root
        self.nodes: dict[InstanceKey, Node] = {}
        self.parents: dict[InstanceKey, InstanceKey] = {}
        self._builder = NodeBuilder(index, index.project.reader(builtin_kinds(), None), self._look_up)
        self._requests: dict[InstanceKey, Omit] = {}
        self._translated: dict[tuple[ObjectId, str], list[Node]] = {}
        self._renders_leaves = False
        # The objects that deployers may read, from the previous pass of `_walk` and from the current one.
        self._previous: _Objects = {}
        self._objects: _Objects = {}
        self._written_top = self._read_top()
        self._walk()

    def redact(self, text: str) -> str:
        """An error may quote a value that was substituted from a Secret."""
        read = (provided.document.manifest for node in self.nodes.values() for provided in node.context.objects_read)
        secrets = {id(found): found for found in read if is_secret(found) and not is_cluster_secret(found)}
        return redact(text, *secrets.values())

    def lineage(self, key: InstanceKey) -> list[Node]:
        """The nodes from the top down to this one."""
        return [*(self.lineage(self.parents[key]) if key in self.parents else ()), self.nodes[key]]

    def request(self, keys: Iterable[InstanceKey], omit: Omit = Omit.UNAVAILABLE) -> bool:
        """Renders these nodes, even if they are deferred. Returns whether any of them needed it."""
        new = {key: omit for key in keys if key in self.nodes and self._requests.get(key) not in (omit, Omit.REMOTES)}
        self._requests |= new
        if needs_render := any(self._needs_render(self.nodes[key]) for key in new):
            self._walk()
        return needs_render

    def render_leaves(self) -> None:
        self._renders_leaves = True
        if any(map(self._needs_render, self.nodes.values())):
            self._walk()

    def _walk(self) -> None:
        """Repeats until stable, because a deployer may read an object that it or a later deployer renders."""
        for _ in range(_MAX_PASSES):
            self._previous, self._objects = self._objects, {}
            level = [self._synced_top()]
            self.nodes, self.parents = {TOP: level[0]}, {}
            while level:
                in_parallel(self._render, filter(self._needs_render, level))
                deployers = [(node, *found) for node in level for found in self._register(node, node.documents)]
                self.index.repository.infer_url([document.manifest for _, _, document in deployers])
                level = [child for parent, id, document in deployers for child in self._children(parent, id, document)]
            self._previous = {}
            if not self._request_providers() and all(map(self._is_current, self.nodes.values())):
                break
        for node in self.nodes.values():
            self.index.on_remotes(node.context.build.fetched)
            if node.app and node.app.source.remote:
                self.index.on_remotes([node.app.source.remote.place])

    def _request_providers(self) -> bool:
        """Requests each unbuilt leaf that mentions the kind and name of an object needed to find more files."""
        words = {
            (query.kind[1:].encode(), (query.name or query.namespace).encode(errors="replace"))
            for node in self.nodes.values()
            for query, found in node.context.lookups.items()
            if node.kind != HELM_RELEASE and not (found and query.name)
        }
        providers = [
            key
            for key, node in self.nodes.items()
            if node.leaf_inputs and not (node.rendered or node.problem)
            if any(name in data and kind in data for data in node.leaf_inputs for kind, name in words)
        ]
        self._requests |= dict.fromkeys(providers, Omit.CHARTS)
        return bool(providers)

    def _children(self, parent: Node, id: ObjectId, document: Document) -> Iterator[Node]:
        lineage = self.lineage(parent.key)
        if any(node.id == id for node in lineage):
            return
        nodes = self._nodes_for(id, document, parent.key.cluster)
        if len(lineage) > _MAX_DEPTH:
            problem = Problem("NotExpanded", f"it is nested more than {_MAX_DEPTH} deep")
            nodes = [replace(nodes[0], app=None, rendered=None, problem=problem)]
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
        return all(self._look_up(query) == found for query, found in node.context.lookups.items())

    def _needs_render(self, node: Node) -> bool:
        wanted = self._requests.get(node.key)
        if node.rendered is None and node.problem is None:
            return wanted is not None or not (node.is_deferred or (node.leaf_inputs and not self._renders_leaves))
        is_partial = any(omission.problem is None for omission in node.omissions)
        return node.app is not None and wanted not in (None, node.omit) and (is_partial or wanted is Omit.REMOTES)

    def _render(self, node: Node) -> None:
        self._builder.render(node, self._requests.get(node.key, Omit.CHARTS))

    def _register(self, node: Node, documents: Sequence[Document]) -> list[tuple[ObjectId, Document]]:
        """Stores the objects that deployers may read, and returns the deployers."""
        namespace, deployers = (node.rendered or self.index.project).namespace, []
        for document in documents:
            kind = kind_of(document.manifest)
            if kind in DEPLOYERS or kind in (CONFIG_MAP, SECRET) or is_source(kind):
                id = ObjectId.of(document.manifest)
                id = id._replace(namespace=id.namespace or namespace)
                if kind in DEPLOYERS:
                    deployers.append((id, document))
                else:
                    self._objects.setdefault(kind, {}).setdefault(id, Provided(id, document, node.key))
        return deployers

    def _look_up(self, query: Query) -> Mapping[ObjectId, Provided]:
        previous, current = (objects.get(query.group_kind, {}) for objects in (self._previous, self._objects))
        if query.name:
            return {query: found} if (found := current.get(query) or previous.get(query)) else {}
        label = query.namespace
        return {
            id: found
            for id, found in (previous | current).items()
            if not label or label in found.document.manifest["metadata"].get("labels", {})
        }

    def _read_top(self) -> Node:
        """The entry point's folder or files, as they are written."""
        root, index = self.root, self.index
        name = index.repository.name_of(root.path)
        document = Document({"metadata": {"name": posixpath.basename(root.path) or "cluster"}}, Location(name))
        node = self._builder.new_node(TOP, None, document)
        if root.kind is RootKind.FILES:
            paths = [path for path in root.files if path in index.files]
            node.files.update(paths)
            contents = merge_contents(map(index.contents, paths))
            contents.documents = [document for document in contents.documents if not is_ours(document)]
            set_output(node, RenderedApp(None, index.project.namespace, contents))
            return node
        node.translation.spec = self._top_spec(name)
        try:
            node = replace(self._builder.prepare(node, node.translation), is_deferred=False, leaf_inputs=None)
            if not node.problem:
                self._render(node)
        except SourceError as error:
            node.problem = error.at(None)
        return node

    def _top_spec(self, name: str) -> dict[str, Any]:
        """A folder with Flux objects is built as Flux would build it. Any other is read like an App's source."""
        root, index, project = self.root, self.index, self.index.project
        builds = [posixpath.basename(path) for path in index.build_files(root.path)]
        if builds == ["Chart.yaml"] or ("Chart.yaml" in builds and (root.is_chart or root.values)):
            name = posixpath.join(name, "Chart.yaml") if builds[1:] else name
            values: list[dict[str, Any]] = [{"file": index.repository.name_of(path)} for path in root.values]
            values += [{"values": parse_values(layer.data, "--values")} for layer in project.release.values]
            release = project.release.name or dns_label(posixpath.basename(root.path) or "release")[:53].strip("-")
            return {"source": {"path": name}, **compact({"valuesFrom": values, "releaseName": release})}
        deployers = index.deployers_in(path for path in index.written if is_within(path, root.path))
        is_flux = any("fluxcd" in manifest["apiVersion"] for manifest in deployers) and root.path not in index.files
        edits = hidden_files(index.hidden_files, root.path) if is_flux else {}
        return {"source": {"path": name}, **({"kustomize": edits} if builds or is_flux else {})}

    def _synced_top(self) -> Node:
        """If a Kustomization syncs the entry point, its variables and patches apply to all the objects there."""
        written, path = self._written_top, self.root.path
        if written.app is None or written.app.kustomize is None:
            return written
        # The Kustomization may read objects that it deploys itself. The first pass uses them as they are written.
        if not self._previous:
            self._register(written, written.draft)
            self._previous, self._objects = self._objects, {}
        with suppress(SourceError):
            for document in root_kustomizations(written.draft, path, bootstrapped_folders(self.index).get(path)):
                id = ObjectId.of(document.manifest)
                node = self._nodes_for(id._replace(namespace=id.namespace or "flux-system"), document, "")[0]
                if node.app and not node.app.source.remote and not node.translation.destination:
                    node.key, node.leaf_inputs = TOP, None
                    return node
        if self.root.kind is RootKind.BOOTSTRAPPED:
            written.translation.pruning = Pruning(Tool.KUSTOMIZE_CONTROLLER)
        return written
