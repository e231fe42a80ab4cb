"""Deploys a repository from an entry point, as Flux or Argo CD would."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from functools import cache

from gitops.apps.expansion import Expansion, RenderedApp
from gitops.apps.placement import Layout
from gitops.apps.values import Lookup
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.errors import SourceError, UsageError
from gitops.model import CRD, GroupKind, Manifest
from gitops.project.charts import Deployed
from gitops.project.cluster_ref import ClusterRef
from gitops.project.project import Project
from gitops.readers.deploy_tree import TOP, DeployTree
from gitops.readers.flux.deployers import bootstrapped_folders
from gitops.readers.health_checks import lua_rules_in
from gitops.readers.index import Index, Purpose
from gitops.readers.nodes import ListLive
from gitops.readers.placements import Placer, TreeLayout
from gitops.readers.roots import Root, RootKind, cluster_roots, configured_roots, other_roots
from gitops.reconcile.health.verdict import UserRule
from gitops.reconcile.schema.kinds import Kinds
from gitops.reconcile.target import Target, Unreadable


def root_of(project: Project) -> Root:
    """The entry point is a name from `gitops.yaml`, a path, or else the name of a detected one."""
    return project.source.tree.once(("entry point", project.entry_point), lambda: _find_root(project))


def first_layout(project: Project, kinds: Kinds, cluster: Target | None, home: Lookup | None = None) -> Layout:
    """Renders no more than it must. It lacks the deployers that only a remote source or a chart has."""
    reader = project.reader(kinds, cluster)
    reader = replace(reader, lookup=replace(reader.lookup, read_live=home.read_live)) if home else reader
    return Placer(DeployTree(Index(project, Purpose.DEPLOY), root_of(project), reader, _lister(cluster)), kinds).layout


def expand_home(
    project: Project, kinds: Kinds, cluster: Target | None, cluster_ref: ClusterRef, deployed: Deployed | None
) -> Expansion:
    charts = project.charts(kinds, cluster, cluster_ref, deployed)
    first = project.reader(kinds, cluster, None, charts)
    tree = DeployTree(Index(project, Purpose.DEPLOY), root_of(project), first, _lister(cluster))
    placers = list[Placer]()

    def render() -> list[RenderedApp]:
        """The CRDs that the tree deploys count as served, so that a first apply renders what a second will."""
        served, before = _with_crds(kinds, tree), None
        while before is None or served.known.keys() - before.known.keys():
            reader = project.reader(served, cluster, None, charts)
            tree.builder.reader = replace(reader, lookup=first.lookup, target=replace(reader.target, kinds=served))
            tree.render_all()
            served, before = _with_crds(served, tree), served
        placers.append(placer := Placer(tree, served))
        return [placer.own_files(), *placer.apps_at_home()]

    apps, placer = charts.settled(render), placers[-1]
    for app in apps:
        first.lookup.learn(app.offered, app.namespace)
    if cluster_ref.names:
        apps += _apps_on(placer, project, kinds, cluster, cluster_ref, deployed)
    rules = _health_rules(tree)
    is_empty = not tree.nodes[TOP].documents and not tree.nodes[TOP].problem
    return Expansion(apps, placer.layout, first.lookup, is_empty, looked_up=charts.looked_up, health_rules=rules)


def expand_other(
    project: Project,
    kinds: Kinds,
    cluster: Target | None,
    cluster_ref: ClusterRef,
    deployed: Deployed | None,
    layout: Layout,
) -> Expansion:
    """`layout` is the home cluster's."""
    assert isinstance(layout, TreeLayout)
    apps = _apps_on(layout.placer, project, kinds, cluster, cluster_ref, deployed)
    rules = _health_rules(layout.placer.tree)
    lookup = project.reader(kinds, cluster).lookup
    return Expansion([RenderedApp(None, project.namespace), *apps], layout, lookup, health_rules=rules)


def _apps_on(
    placer: Placer, project: Project, kinds: Kinds, cluster: Target | None, ref: ClusterRef, deployed: Deployed | None
) -> list[RenderedApp]:
    charts = project.charts(kinds, cluster, ref, deployed)
    reader = project.reader(kinds, cluster, None, charts)
    return charts.settled(lambda: placer.apps_on(ref.names, reader))


def _health_rules(tree: DeployTree) -> list[UserRule]:
    """They cover every App, and so no tenant may supply them."""
    trusted = (node for node in tree.nodes.values() if node.tenancy is None or node.tenancy.owns("argocd"))
    return lua_rules_in(document for node in trusted for document in node.documents)


def _with_crds(kinds: Kinds, tree: DeployTree) -> Kinds:
    nodes = (
        node for node in tree.nodes.values() if not (node.key.cluster or node.context.refusals or node.is_suspended)
    )
    return kinds.with_crds([each for node in nodes for each, _ in node.documents if each["kind"] == CRD[1]])


def _lister(cluster: Target | None) -> ListLive | None:
    @cache
    def list_live(kind: GroupKind, namespace: str) -> list[Manifest]:
        assert cluster is not None
        if cluster.kinds().lacks(kind):
            return []
        if isinstance(found := cluster.find(kind, namespace), Unreadable):
            raise SourceError(f"Argo CD's {kind[1]}s in the namespace {namespace} cannot be listed: {found.why}")
        return found

    return list_live if cluster else None


def _find_root(project: Project) -> Root:
    given, index = project.entry_point or "", Index(project, Purpose.DEPLOY)
    repository = index.repository
    for root in configured_roots(index):
        if root.name == given:
            return root
    is_inside = not posixpath.isabs(given) and not posixpath.normpath(given).startswith("..")
    if given and is_inside and repository.has(path := repository.path_of(given)):
        name = repository.name_of(path)
        if path in index.files:
            return Root(RootKind.FILES, name, path, files=(path,))
        return Root(RootKind.BOOTSTRAPPED if path in bootstrapped_folders(index) else RootKind.CONFIGURED, name, path)
    clusters = {root.name: root for root in (*cluster_roots(index), *configured_roots(index))}
    known = {root.name: root for root in other_roots(index) if root.name} | clusters
    found = [name for name in known if name == given] or _ending_in(given, clusters) or _ending_in(given, known)
    if len(found) == 1:
        return known[found[0]]
    if found:
        raise UsageError(f"--entry-point {given} could mean {listed(sorted(found), 8)}. Name one in full.")
    hint = f" These are: {listed(sorted(clusters or known), 10)}." if known else ""
    raise UsageError(
        f"The entry point {given} is not a folder, a file or an entry point in {project.source.description}.{hint}"
    )


def _ending_in(given: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if name.endswith(f"/{given}")]
