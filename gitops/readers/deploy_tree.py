"""The tree of deployers below one entry point at one commit, with the objects that each renders."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from gitops.apps.expander import Expander
from gitops.apps.expansion import RenderedApp
from gitops.apps.reader import AppReader
from gitops.apps.spec import is_ours
from gitops.apps.values import parse_values
from gitops.core import threads
from gitops.core.masking import is_secret, redact
from gitops.core.structs import replace
from gitops.errors import Problem, SourceError
from gitops.model import Document, GroupKind, InstanceKey, Location, ObjectId
from gitops.readers.argocd.clusters import is_cluster_secret
from gitops.readers.flux.deployers import bootstrapped_folders, listing_edits, root_kustomizations
from gitops.readers.flux.tenants import Lockdown, is_tenant, lockdown_in
from gitops.readers.index import Index, Purpose
from gitops.readers.leaves import Clue, answering
from gitops.readers.node_builder import NodeBuilder, set_output
from gitops.readers.nodes import ListLive, Node
from gitops.readers.objects import (
    APP_PROJECT,
    APPLICATION,
    DEPLOYERS,
    HELM_RELEASE,
    compact,
    dns_label,
    is_source,
    kind_of,
    section,
)
from gitops.readers.paths import clean_path
from gitops.readers.pruning import Pruning, Tool
from gitops.readers.roots import Root, RootKind
from gitops.readers.tenancies import assign_tenancy
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.sources.build_context import Omit
from gitops.sources.manifests import merge_contents
from gitops.sources.parallel import spare_cores
from gitops.sources.tree import is_within

TOP = InstanceKey()  # The key of the entry point's own node.
_MAX_DEPTH = 20

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(render: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Threads are enough, because a render mostly waits for Helm, kustomize or a fetch."""
    return threads.map_while_waiting(render, list(items), min(spare_cores() + 1, 15))


class DeployTree(Expander[Node]):
    """Lazy: a node that needs Helm or a fetch is rendered only on request."""

    def __init__(
        self, index: Index, root: Root, reader: AppReader | None = None, list_live: ListLive | None = None
    ) -> None:
        super().__init__()
        self.index, self.root = index, root
        self.builder = NodeBuilder(
            index, reader or index.project.reader(builtin_kinds(), None), self.view_from, list_live
        )
        self.rivals: dict[InstanceKey, Document] = {}  # Another, different definition of a deployer.
        self._requests: dict[InstanceKey, Omit] = {}
        self._translated: dict[tuple[ObjectId, str, Location, object], Node] = {}
        self._lockdown = Lockdown()
        self._syncing: list[Document] | None = None  # The Kustomizations that may sync the entry point.
        self._renders_all = False
        self._clues = set(index.clues)  # The leaves that match one are built.
        self.written_top = self._read_top()
        self.walk()

    def redact(self, text: str) -> str:
        """An error may quote a value that was substituted from a Secret."""
        read = (provided.document.manifest for node in self.nodes.values() for provided in node.context.objects_read)
        secrets = {id(found): found for found in read if is_secret(found) and not is_cluster_secret(found)}
        secrets |= {id(found): found for node in self.nodes.values() for found in node.secrets}
        return redact(text, *secrets.values())

    def lineage(self, key: InstanceKey) -> list[Node]:
        """The nodes from the top down to this one."""
        return [*(self.lineage(self.parents[key]) if key in self.parents else ()), self.nodes[key]]

    def request(self, keys: Iterable[InstanceKey], omit: Omit = Omit.UNAVAILABLE) -> bool:
        """Renders these nodes, even if they are deferred. Returns whether any of them needed it."""
        new = {key: omit for key in keys if self._requests.get(key) not in (omit, Omit.REMOTES)}
        self._requests |= new
        if needs_render := any(self._needs_render(self.nodes[key]) for key in new if key in self.nodes):
            self.walk()
        return needs_render

    def request_leaves(self, clues: Iterable[Clue]) -> bool:
        """Builds the leaves that match any clue. Returns whether there were any."""
        new = set(clues) - self._clues
        self._clues |= new
        if is_wanted := self._request_matching(new, self.nodes.values()):
            self.walk()
        return is_wanted

    def render_all(self) -> None:
        """For a deploy: renders in full each node that may be applied. A second call renders the charts again."""
        if self._renders_all:
            for node in self.nodes.values():
                if (
                    node.app
                    and not node.key.cluster
                    and (node.problem or node.chart or (node.output and node.output.releases))
                ):
                    node.rendered = node.problem = None
        self._renders_all = True
        self.walk()

    def first_level(self) -> list[Node]:
        self.rivals = {}
        return [self._synced_top()]

    def render_level(self, level: Sequence[Node]) -> None:
        nodes = list(filter(self._needs_render, level))
        if self._renders_all and self.builder.reader.target.deployment:
            self.builder.reader.target.map(self._render, nodes)
        else:
            in_parallel(self._render, nodes)

    def next_level(self, level: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
        deployers = [(node, *found) for node in level for found in self._deployers_of(node)]
        if level[0].key == TOP:
            self._has_new_lockdown()
        self.index.repository.infer_url([document.manifest for _, _, document in deployers])
        for parent, id, document in deployers:
            lineage = self.lineage(parent.key)
            if any(node.id == id for node in lineage):
                continue
            node = self._node_for(id, document, parent.key.cluster, parent)
            if len(lineage) > _MAX_DEPTH:
                node = replace(node, app=None)
                self.fail(node, Problem("NotExpanded", f"it is nested more than {_MAX_DEPTH} deep"))
            if (first := self.nodes.get(node.key)) and first.fingerprint != node.fingerprint:
                self.rivals[node.key] = document
            yield parent, node

    def fail(self, node: Node, problem: Problem) -> None:
        node.rendered, node.output, node.draft, node.problem = None, None, (), problem

    def wants_more(self) -> bool:
        for node in self.nodes.values():
            self.index.on_remotes(node.context.build.fetched)
            remotes = (part.source.remote for part in node.app.parts) if node.app else ()
            self.index.on_remotes([remote.place for remote in remotes if remote])
        matched = self._request_matching(self._clues, self.nodes.values())
        return any([self._has_new_lockdown(), self._request_providers(), matched])

    def is_input(self, kind: GroupKind) -> bool:
        return super().is_input(kind) or is_source(kind) or kind == APP_PROJECT

    def scope_of(self, cluster: str) -> str:
        """A review cannot always tell which destinations are the same cluster."""
        return cluster if self.index.purpose is Purpose.DEPLOY else ""

    def _request_matching(self, clues: Collection[Clue], nodes: Iterable[Node]) -> bool:
        leaves = (node for node in nodes if node.is_unbuilt_leaf) if clues else ()
        keys = [node.key for node in leaves if node.leaf and any(map(node.leaf.matches, clues))]
        self._requests = dict.fromkeys(keys, Omit.CHARTS) | self._requests
        return bool(keys)

    def _request_providers(self) -> bool:
        """Requests the leaves that may answer a lookup. Of two objects with one ID, the earlier node's counts."""
        nodes = list(self.nodes.values())
        if not any(node.is_unbuilt_leaf for node in nodes):
            return False
        positions = {key: position for position, key in enumerate(self.nodes)}
        ends = {
            query: positions.get(found[query].provider, len(nodes)) if query in found else len(nodes)
            for node in nodes
            if node.kind != HELM_RELEASE or node.key in self._requests or node.problem or node.context.assumed
            for query, found in node.context.lookups.items()
        }
        are_wanted = [self._request_matching([answering(query)], nodes[:end]) for query, end in ends.items()]
        return any(are_wanted)

    def _deployers_of(self, node: Node) -> Iterator[tuple[ObjectId, Document]]:
        """A deploy follows none whose variables are missing, since its URLs and paths may be wrong."""
        if node.missing and node.context.is_deploy and not self.index.project.options.base:
            return
        for document in node.documents:
            if kind_of(document.manifest) in DEPLOYERS:
                id = ObjectId.of(document.manifest)
                yield id._replace(namespace=id.namespace or node.provided[1]), document

    def _node_for(self, id: ObjectId, document: Document, cluster: str, parent: Node | None = None) -> Node:
        rules = (parent.tenancy, parent.is_confined, self._lockdown) if parent else None
        node = self._translated.get(key := (id, cluster, document.location, rules))
        if not node or node.document != document or not node.context.is_current:
            node = self._translated[key] = self.builder.translate(id, document, cluster)
            if parent and node.context.reads_policy:
                assign_tenancy(node, parent, self._lockdown)
        return node

    def _has_new_lockdown(self) -> bool:
        """A tenant has no say in it."""
        if self.index.purpose is Purpose.REVIEW:
            return False
        trusted = (node for node in self.nodes.values() if not (is_tenant(node.tenancy) or node.key.cluster))
        found = lockdown_in(document for node in trusted for document in node.documents)
        # It never loosens, since the App that renders it may itself fail under it.
        old = self._lockdown
        self._lockdown = Lockdown._make(before or now for before, now in zip(old, found, strict=True))
        return self._lockdown != old

    def _wanted(self, node: Node) -> Omit | None:
        if not self._renders_all:
            return self._requests.get(node.key)
        lineage = self.lineage(node.key)
        if node.is_installation or any(each.context.refusals for each in lineage):
            return None
        # These are rendered only for the deployers and the inputs that they may hold.
        is_chart = node.kind == HELM_RELEASE or (
            node.app and node.app.source.remote and node.app.source.remote.kind == "helm"
        )
        return None if is_chart and (node.is_suspended or node.key.cluster) else Omit.NOTHING

    def _needs_render(self, node: Node) -> bool:
        wanted = self._wanted(node)
        if node.rendered is None and node.problem is None:
            return wanted is not None or not (node.is_deferred or (node.leaf and not node.leaf.outline.remotes))
        if node.app is None or wanted in (None, node.omit):
            return False
        if wanted is Omit.NOTHING:
            return bool(node.output and node.output.omitted)
        return wanted is Omit.REMOTES or any(omission.problem is None for omission in node.omissions)

    def _render(self, node: Node) -> None:
        if (wanted := self._wanted(node)) is None:
            self.builder.check_remotes(node)
        if wanted or not node.leaf:
            self.builder.render(node, wanted or node.omit)

    def _read_top(self) -> Node:
        """The entry point's folder or files, as they are written."""
        root, index = self.root, self.index
        name = index.repository.name_of(root.path)
        document = Document({"metadata": {"name": posixpath.basename(root.path) or "cluster"}}, Location(name))
        node = self.builder.new_node(TOP, None, document)
        if root.kind is RootKind.FILES:
            paths = [path for path in root.files if path in index.files]
            node.files.update(paths)
            contents = merge_contents(map(index.contents, paths))
            contents.documents = [document for document in contents.documents if not is_ours(document)]
            set_output(node, RenderedApp(None, index.project.namespace, contents))
            return node
        node.translation.spec = self._top_spec(name)
        try:
            node = replace(self.builder.prepare(node, node.translation), is_deferred=False, leaf=None)
            if not node.problem:
                self.builder.render(node, Omit.CHARTS)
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
            settings = {"valuesFrom": values, "releaseName": release, "helm": {"release": False}}
            return {"source": {"path": name}, **compact(settings)}
        deployers = index.deployers_in(path for path in index.written if is_within(path, root.path))
        is_flux = any("fluxcd" in manifest["apiVersion"] for manifest in deployers) and root.path not in index.files
        edits = listing_edits(index, root.path) if is_flux else {}
        return {"source": {"path": name}, **({"kustomize": edits} if builds or is_flux else {})}

    def _synced_top(self) -> Node:
        """If a Kustomization syncs the entry point, its variables and patches apply to all the objects there."""
        written, path = self.written_top, self.root.path
        if application := self._own_application():
            return application
        if written.app is None or written.app.kustomize is None:
            return written
        # The Kustomization may read objects that it deploys itself. The first pass uses them as they are written.
        self.assume(TOP, written.draft, written.provided[1])
        with suppress(SourceError):
            if self._syncing is None:
                self._syncing = list(
                    root_kustomizations(written.draft, path, bootstrapped_folders(self.index).get(path))
                )
            for document in self._syncing:
                id = ObjectId.of(document.manifest)
                node = self._node_for(id._replace(namespace=id.namespace or "flux-system"), document, "")
                if node.app and not node.app.source.remote and not node.translation.destination:
                    node.key, node.leaf = TOP, None
                    return node
        if self.root.kind is RootKind.BOOTSTRAPPED:
            written.translation.pruning = Pruning(Tool.KUSTOMIZE_CONTROLLER)
        return written

    def _own_application(self) -> Node | None:
        """An Application in the entry point's folder that syncs that folder. Its policy governs all the rest there."""
        written, repository = self.written_top, self.index.repository
        if self.index.purpose is not Purpose.DEPLOY or self.root.kind is RootKind.FILES:
            return None
        for document in written.draft:
            source = section(document.manifest, "spec", "source")
            if kind_of(document.manifest) == APPLICATION and clean_path(source.get("path")) == self.root.path:
                id = ObjectId.of(document.manifest)
                self.assume(TOP, written.draft, written.provided[1])
                node = self._node_for(id._replace(namespace=id.namespace or written.provided[1]), document, "")
                if repository.is_own(source.get("repoURL")) and not node.translation.destination:
                    node.key, node.leaf = TOP, None
                    return node
        return None
