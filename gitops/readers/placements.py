"""Turns a deploy tree into placements and rendered Apps, which the engine cannot tell from native ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

from gitops.apps.declarations import Declarations
from gitops.apps.expansion import RenderedApp
from gitops.apps.placement import Layout, Placement
from gitops.apps.reader import AppReader
from gitops.apps.schema import convert_keys
from gitops.apps.spec import App, Cluster, is_ours
from gitops.core import metadata
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.errors import Problem, SourceError
from gitops.model import Document, InstanceKey, Notice, ObjectId
from gitops.readers.deploy_tree import TOP, DeployTree
from gitops.readers.installation import is_idle, split_tool_objects
from gitops.readers.nodes import Node, files_read
from gitops.readers.objects import DEPLOYERS, HELM_RELEASE, app_name_of, dns_label, kind_of
from gitops.readers.order import Order
from gitops.readers.refusals import REFUSED, locate, problems_of
from gitops.readers.roots import possible_inputs
from gitops.reconcile.schema.kinds import Kinds
from gitops.sources.build_context import Omit
from gitops.sources.cache import key_of
from gitops.sources.manifests import FileContents
from gitops.sources.tree import is_within


class TreeLayout(Layout, kw_only=True):
    placer: Placer


class Placer:
    """The entry point's own files are the source itself, unless a Kustomization syncs them, which is then an App."""

    def __init__(self, tree: DeployTree, kinds: Kinds) -> None:
        self.tree, self._kinds, self._order = tree, kinds, Order(tree)
        self.layout = TreeLayout(Declarations(), keeps_deployers=tree.index.project.config.prune is False, placer=self)
        self._misaddressed = {node.key for node in tree.nodes.values() if not self._add_cluster(node)}
        self._problems = {key: list(self._own_problems(node)) for key, node in tree.nodes.items()}
        self._fail_readers_of_failed()
        self._nodes: dict[InstanceKey, Node] = {}
        for node in tree.nodes.values():
            # What a failed deployer deploys is unknown.
            if node.id and not any(self._problems[each.key] for each in tree.lineage(node.key)[:-1]):
                self._nodes[self._key_of(node)] = node
                self.layout.placements[self._key_of(node)] = self._placement(node)
            if elsewhere := self._needs(node)[1]:
                self.layout.needs_elsewhere[self._key_of(node)] = elsewhere

    def own_files(self) -> RenderedApp:
        top, namespace = self.tree.nodes[TOP], self.tree.index.project.namespace
        result = RenderedApp(None, namespace) if top.id else self._rendered(top, None, top.output)
        result.contents.warnings += self._notices()
        result.files |= self.tree.written_top.files
        return result

    def apps_at_home(self) -> list[RenderedApp]:
        return [self._rendered(node, key, node.output) for key, node in self._nodes.items() if not key.cluster]

    def apps_on(self, clusters: Sequence[str], reader: AppReader) -> list[RenderedApp]:
        """`reader` is for those Clusters. The inputs still come from the cluster that the deployers are on."""

        def render(key: InstanceKey) -> RenderedApp:
            node, placement = self._nodes[key], self.layout.placements[key]
            if node.app is None or node.is_installation or placement.problems or placement.is_suspended:
                return self._rendered(node, key, node.output)
            try:
                output = self.tree.builder.read(node, reader, Omit.NOTHING)
            except SourceError as error:
                problem = replace(error.at(node.document.location), message=f"{key.title}: {error}")
                output = RenderedApp(placement, node.provided[1], FileContents(problems=[problem]))
            if not node.rendered and any(kind_of(manifest) in DEPLOYERS for manifest, _ in output.contents.documents):
                message = f"{key.title}: a chart for another cluster may not hold objects of Flux or Argo CD"
                output.contents = FileContents(problems=[Problem(REFUSED, message, node.document.location)])
            return self._rendered(node, key, output)

        return reader.target.map(render, [key for key in self._nodes if key.cluster and key.cluster in clusters])

    def _key_of(self, node: Node) -> InstanceKey:
        """A node that has failed for its destination is reported on the home cluster."""
        is_at_home = node.key == TOP or node.key in self._misaddressed
        return InstanceKey(app_name_of(node.id)) if is_at_home and node.id else node.key

    def _add_cluster(self, node: Node) -> bool:
        """False if the node's destination cannot be a Cluster."""
        if not node.translation.destination:
            return not node.key.cluster or node.key.cluster in self.layout.clusters
        values, errors = convert_keys(Cluster, node.translation.cluster, ())
        cluster = Cluster(node.key.cluster, node.document.location, **values)
        return bool(values) and not errors and self.layout.clusters.setdefault(cluster.name, cluster) == cluster

    def _placement(self, node: Node) -> Placement:
        tree, key, problems = self.tree, self._key_of(node), self._problems[node.key]
        stub = App(dns_label(key.app), node.document.location)
        spec = node.app or (node.output and node.output.app) or stub
        meta = node.document.manifest["metadata"]
        if metadata.is_kept(meta) or metadata.delete_option(meta) == metadata.OUTLIVES_APP:
            spec = replace(spec, on_remove="orphan")  # Its parent would not delete the deployer itself.
        elif metadata.delete_option(meta) and spec.on_remove != "orphan":
            spec = replace(spec, on_remove="confirm")
        above = tree.lineage(node.key)[:-1]
        providers = (tree.nodes[each.provider] for each in node.context.objects_read if each.provider in tree.nodes)
        frozen_by = next((each for each in (*above, *providers) if each.is_suspended and each is not node), None)
        may_have_children = node.key in self._order.children or not node.rendered or bool(node.missing)
        waves = self._order.waves.get(node.key, {})
        return Placement(
            key,
            spec,
            tuple(self._key_of(each).app for each in above if each.id),
            node.is_suspended,
            self._needs(node)[0],
            tuple(self._named(problem, key) for problem in problems if not node.is_suspended),
            is_incomplete=bool(problems or (node.is_suspended and not node.rendered)) and may_have_children,
            tenancy=node.tenancy,
            keeps_children=spec.prune is False,
            frozen_by=self._key_of(frozen_by).app if frozen_by else "",
            child_waves={child.app: wave for child, wave in waves.items() if child.cluster == key.cluster},
        )

    def _needs(self, node: Node) -> tuple[tuple[str, ...], tuple[InstanceKey, ...]]:
        """The Apps that it waits for on its own cluster, and the instances on others."""
        here, elsewhere, cluster = [], [], self._key_of(node).cluster
        for other in (self.tree.nodes[key] for key in self._order.needs_of(node.key)):
            key = self._key_of(other)
            if key.cluster == cluster and other.id:
                here.append(key.app)
            elif key.cluster != cluster and not other.is_installation:
                elsewhere.append(key)
        return tuple(here), tuple(elsewhere)

    def _named(self, problem: Problem, key: InstanceKey) -> Problem:
        message = self.tree.redact(problem.message)
        return replace(problem, message=f"{key.title}: {message}" if key.app else message)

    def _own_problems(self, node: Node) -> Iterator[Problem]:
        if node.is_installation:
            return
        if problems := problems_of(node, self._kinds):
            yield from problems
        elif fault := self._fault(node):
            yield Problem(fault[0], fault[1], locate(self.tree.index, node.document))

    def _fault(self, node: Node) -> tuple[str, str] | None:
        """A reason and a message, for what is wrong only together with other deployers."""
        if rival := self.tree.rivals.get(node.key):
            return "Duplicate", f"it is also defined at {locate(self.tree.index, rival)}"
        if message := self._order.faults.get(node.key):
            return "InvalidDependency", message
        if node.key in self._misaddressed:
            return "Duplicate", f"its destination has the name {node.key.cluster}, which another cluster has too"
        if node.key == TOP and not node.id and (files := self._deployed_twice(node)):
            advice = "Name the file or folder that has only the first objects of Flux or Argo CD as the entry point."
            return "DeployedFolder", f"the entry point includes {listed(files, 3)}, which it also deploys. {advice}"
        return None

    def _deployed_twice(self, top: Node) -> list[str]:
        """The files that would be applied as they are, although a deployer renders them with its own settings."""
        if top.app and top.app.kustomize is not None and self.tree.index.build_files(self.tree.root.path):
            return []
        names = {location.file for _, location in split_tool_objects(top.documents)[0]}
        others = (node for node in self.tree.nodes.values() if node.key != TOP and not self._includes_itself(node))
        return sorted(names.intersection(map(self.tree.index.repository.name_of, files_read(others))))

    def _includes_itself(self, node: Node) -> bool:
        return self.tree.index.repository.path_of(node.document.location.file) in node.files

    def _fail_readers_of_failed(self) -> None:
        """What a failed deployer renders may be a draft, and is not applied."""
        is_growing = True
        while is_growing:
            is_growing = False
            for key, node in self.tree.nodes.items():
                read = (each for query, found in node.context.lookups.items() if query.name for each in found.values())
                failed = next((each for each in read if self._problems.get(each.provider)), None)
                if failed and not self._problems[key] and not node.is_installation:
                    provider = self._key_of(self.tree.nodes[failed.provider]).title
                    message = f"it reads {failed.id} from {provider}, which failed"
                    reason = self._problems[failed.provider][0].reason
                    self._problems[key].append(Problem(reason, message, locate(self.tree.index, node.document)))
                    is_growing = True

    def _rendered(self, node: Node, key: InstanceKey | None, output: RenderedApp | None) -> RenderedApp:
        placement = self.layout.placements[key] if key else None
        problems = placement.problems if placement else [self._named(each, TOP) for each in self._problems[TOP]]
        result = replace(output, placement=placement) if output else RenderedApp(placement, node.provided[1])
        deployed, left_out = split_tool_objects(result.contents.documents)
        deployed = [document for document in deployed if not is_ours(document)]
        result.files = {*result.files, *node.files}
        result.fetched = {**node.context.build.fetched, **result.fetched}
        result.interval = placement.spec.interval if placement else result.interval
        result.is_polled = node.context.has_listed
        result.has_children = any(kind_of(manifest) in DEPLOYERS for manifest, _ in left_out)
        result.left_out = frozenset(id for each in left_out for id in _ids_of(each, result.namespace))
        result.implied_namespaces, result.definition = self._tool_namespaces, node.fingerprint if key else ""
        result.is_unbounded = False
        if placement and placement.is_suspended:
            result.suspended_files = frozenset(result.files)
            return replace(result, contents=FileContents(), suspended_documents=deployed, releases=())
        if problems:
            contents = FileContents(problems=list(problems))
            return replace(result, contents=contents, releases=(), failed_inputs=self._inputs_of_failed(node))
        # Only on another cluster can this render have failed by now.
        result.contents = FileContents(deployed, list(result.contents.problems), list(result.contents.warnings))
        return result

    def _inputs_of_failed(self, node: Node) -> str:
        """A digest of all that the node and its children would deploy from. Empty if its children are unknown."""
        if not (node.rendered or node.context.refusals or node.kind == HELM_RELEASE or node.is_deferred):
            return ""
        index = self.tree.index
        below = [
            each for key, each in self.tree.nodes.items() if any(above is node for above in self.tree.lineage(key))
        ]
        paths = files_read(below)
        for each in below:
            if not each.rendered and each.kind != HELM_RELEASE:
                folders = possible_inputs(each.document.manifest, index) | each.context.plugin_inputs
                paths.update(path for path in index.files if any(is_within(path, folder) for folder in folders))
        return key_of([each.fingerprint for each in below], {path: index.read(path) for path in sorted(paths)})

    def _notices(self) -> Iterator[Notice]:
        idle = [
            document for node in self.tree.nodes.values() for document in node.documents if is_idle(document.manifest)
        ]
        if idle:
            kinds = listed(sorted({manifest["kind"] for manifest, _ in idle}), 6)
            message = f"gitops runs neither Flux's image automation nor its alerts, and leaves out each {kinds}"
            yield Notice(WarningReason.NOT_APPLIED, message, None, idle[0].location)

    @cached_property
    def _tool_namespaces(self) -> frozenset[str]:
        first = (self.tree.nodes[key] for key in (TOP, *self._order.children.get(TOP, ())))
        return frozenset(
            {"flux-system", *(node.id.namespace for node in first if node.id and node.kind != HELM_RELEASE)}
        )


def _ids_of(document: Document, namespace: str) -> list[ObjectId]:
    """Its kind need not be served, and so it may have either scope."""
    id = ObjectId.of(document.manifest)
    return [id._replace(namespace=id.namespace or namespace), id._replace(namespace="")]
