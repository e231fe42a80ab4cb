"""Turns deploy trees into the objects of each cluster, for `render`, `init --from` and reviews."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct

from gitops.apps.declarations import Declarations
from gitops.apps.expansion import Expansion, RenderedApp
from gitops.apps.placement import lay_out
from gitops.apps.values import Lookup
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.engine import offline
from gitops.events import Began, Listener, silent
from gitops.model import Document, InstanceKey, Notice, ObjectId, Origin, Resource, same
from gitops.project.instances import desired_of
from gitops.project.project import Project
from gitops.readers.deploy_tree import TOP, DeployTree
from gitops.readers.index import uses_flux_or_argo
from gitops.readers.nodes import Node, files_read
from gitops.readers.root_finder import cluster_names, render_deploy_trees
from gitops.readers.roots import RootKind
from gitops.reconcile.schema.identity import resolve
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.sources.manifests import FileContents

_Objects = dict[ObjectId, Document]
# Several deployers on one cluster often define these kinds. A conflict over any other kind implies two clusters.
_SHARED_KINDS = frozenset({"ConfigMap", "Secret", "ServiceAccount", "Role", "RoleBinding"})


def render(project: Project, listener: Listener) -> tuple[Sequence[Resource], list[Notice]]:
    """Renders any project, including the objects that its Flux and Argo CD objects deploy."""
    if project.only or not uses_flux_or_argo(project):
        return offline.render(project, listener)
    listener(Began(project.source.description, "none"))
    trees = render_deploy_trees(project)
    tops = (tree.nodes[TOP] for tree in trees)
    project.refuse(
        replace(top.problem, location=top.problem.location or top.document.location) for top in tops if top.problem
    )
    resources, warnings, names = list[Resource](), list[Notice](), cluster_names(trees)
    for tree in trees:
        warnings += [notice for node in tree.nodes.values() for notice in _warnings(node, tree)]
        for group in cluster_groups([tree]):
            desired = desired_of(expansion_of(group.apps[0], project), builtin_kinds(), Origin("", project.namespace))
            cluster = names[tree.root.name, group.destination]
            for id, resource in desired[0].graph.resources.items():
                resources.append(resource._replace(id=id._replace(cluster=cluster)))
    if project.layout.declarations.owned or all(tree.root.kind >= RootKind.FILES for tree in trees):
        taken = files_read(node for tree in trees for node in tree.nodes.values())
        other_resources, other_warnings = _render_other_files(project, taken)
        return [*other_resources, *resources], [*other_warnings, *warnings]
    return resources, warnings


def _render_other_files(project: Project, taken: set[str]) -> tuple[Sequence[Resource], list[Notice]]:
    """An invalid file is only a warning here: the settings of other tools often look like manifests."""
    rest = replace(project, foreign_files=taken, earlier=project.scan)
    problems = () if project.layout.declarations.owned else rest.own.plain.problems
    invalid = {problem.location.file: problem for problem in problems if problem.location}
    rest = replace(rest, left_out=invalid)
    if not project.layout.declarations.owned:
        outputs = rest.expansion(builtin_kinds()).apps[0].outputs
        failed = {root: output.problems[0] for root, output in outputs.items() if output.problems}
        invalid = invalid | {root.name: problem for root, problem in failed.items()}
        rest = replace(rest, foreign_files={*taken, *(root.file for root in failed)})
    resources, warnings = offline.render(rest, silent)
    for problem in invalid.values():
        warnings.append(
            Notice(WarningReason.NOT_EXPANDED, f"it is left out: {problem.message}", None, problem.location)
        )
    return resources, warnings


def _warnings(node: Node, tree: DeployTree) -> Iterator[Notice]:
    found = (
        [("NotExpanded", f"what it deploys is left out: {node.problem}")] if node.problem else node.context.warnings[:]
    )
    if node.rendered:
        found += [("NotExpanded", f"a part of it is left out: {omission.problem}") for omission in node.omissions]
        found += [("NotExpanded", f"{field} is not supported") for field in node.translation.unsupported]
        found += [(notice.reason, notice.message) for notice in node.undefined_variables]
    if node.missing and "${" in str(node.documents):
        found.append(("NotExpanded", node.missing_variables))
    for reason, message in dict.fromkeys(found):
        yield Notice(reason, tree.redact(message), node.id, node.document.location, app=tree.root.name)


def expansion_of(apps: list[RenderedApp], project: Project) -> Expansion:
    """An expansion starts with the source's own manifests, so an empty entry is added for them if needed."""
    apps = apps if apps and apps[0].placement is None else [RenderedApp(None, project.namespace), *apps]
    return Expansion(apps, lay_out(Declarations()), Lookup(project.source.tree, "", "", None))


class ClusterGroup(Struct):
    """Nodes whose objects can be on one cluster together. `apps` and `objects` have an item for each commit."""

    destination: str
    conflicting: str  # The deployer whose conflict with an earlier group started this one, if any.
    apps: list[list[RenderedApp]]
    objects: list[_Objects]
    keys: list[InstanceKey] = []

    def conflicts(self, objects: list[_Objects]) -> set[ObjectId]:
        sides = zip(self.objects, objects, strict=True)
        return {id for old, new in sides for id in new if id in old and not same(old[id].manifest, new[id].manifest)}

    def add(self, key: InstanceKey, apps: list[RenderedApp | None], objects: list[_Objects]) -> None:
        self.keys.append(key)
        for app, own, added, present in zip(apps, objects, self.apps, self.objects, strict=True):
            if app:
                new = _without(own, present)
                present |= new
                placement = replace(app.placement, key=InstanceKey(key.app)) if key != TOP and app.placement else None
                contents = FileContents(list(new.values()), [], app.contents.warnings)
                added.append(replace(app, placement=placement, contents=contents))


def cluster_groups(trees: Sequence[DeployTree | None], left_out: Collection[InstanceKey] = ()) -> list[ClusterGroup]:
    """A node is in the same group at every commit. If two nodes render an identical object, the first owns it."""
    sides = [
        {key: node.rendered for key, node in tree.nodes.items() if node.rendered} if tree else {} for tree in trees
    ]
    resolved = list(map(_objects_by_node, sides))
    keys = sorted(dict.fromkeys(key for side in sides for key in side if key not in left_out), key=TOP.__ne__)
    by_key = {key: [side.get(key, {}) for side in resolved] for key in keys}
    groups: list[ClusterGroup] = []
    for key, objects in by_key.items():
        _assign(key, [side.get(key) for side in sides], objects, groups)
    return groups


def _assign(
    key: InstanceKey, apps: list[RenderedApp | None], objects: list[_Objects], groups: list[ClusterGroup]
) -> None:
    candidates = [group for group in groups if group.destination == key.cluster]
    for group in candidates:
        conflicts = group.conflicts(objects)
        if all(not id.namespace or id.kind in _SHARED_KINDS for id in conflicts):
            group.add(key, apps, [_without(own, conflicts) for own in objects])
            if not conflicts:
                return
            # Only the conflicts go into a new group. At a commit where this node lacks one, the other's version counts.
            objects = [
                {id: document for id in sorted(conflicts) if (document := own.get(id) or present.get(id))}
                for present, own in zip(group.objects, objects, strict=True)
            ]
            break
    groups.append(ClusterGroup(key.cluster, key.app if candidates else "", [[] for _ in apps], [{} for _ in apps]))
    groups[-1].add(key, apps, objects)


def _objects_by_node(apps: dict[InstanceKey, RenderedApp]) -> dict[InstanceKey, _Objects]:
    kinds = builtin_kinds().with_crds(manifest for app in apps.values() for manifest, _ in app.contents.documents)
    objects = {}
    for key, app in apps.items():
        resources = resolve(app.contents.documents, kinds, app.namespace)[0]
        objects[key] = {id: Document(manifest, location) for id, manifest, location in resources}
    return objects


def _without(objects: _Objects, ids: Collection[ObjectId]) -> _Objects:
    return {id: document for id, document in objects.items() if id not in ids}
