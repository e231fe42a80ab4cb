"""From the manifests of each App, and the records of those that have left, to one desired set and one graph."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from gitops.apps.expansion import Expansion
from gitops.apps.placement import Layout
from gitops.apps.rendered_app import RenderedApp, is_extra
from gitops.apps.spec import Asset, Catalog
from gitops.core.structs import replace
from gitops.errors import Problem
from gitops.inventory.cluster_records import app_ref_of
from gitops.model import ASSET, InstanceKey, Notice, ObjectId, Origin, Resource
from gitops.project.boundaries import (
    abandoned_folders,
    shared_keys,
    sparing_failed_apps,
    with_git_winning,
    without_overlap,
)
from gitops.project.cluster_ref import HOME, ClusterRef
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.builder import build_graph
from gitops.reconcile.instance import Instance, left_alone, left_behind
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.schema.identity import resolve
from gitops.reconcile.schema.kinds import Kinds


def desired_of(
    expansion: Expansion,
    kinds: Kinds,
    origin: Origin,
    recorded: Mapping[InstanceKey, Inventory] | None = None,
    earlier: Desired | None = None,
    cluster_ref: ClusterRef = HOME,
) -> tuple[Desired, list[Problem]]:
    """The problems are those that stop the whole cluster's run. An App's own are in its instance."""
    parts, recorded = expansion.parts, recorded or {}
    kinds = kinds.with_crds(document.manifest for part in parts for document in part.contents.documents)
    root, *instances = (_instance(part, expansion.layout, kinds, origin, earlier) for part in parts)
    problems = _explained(root.problems, expansion)
    is_foreign = not cluster_ref.is_home and root.key in recorded and bool(recorded[root.key].entries)
    has_fleet = cluster_ref.is_home and any(expansion.layout.on_cluster)
    root = replace(
        root,
        state="suspended" if is_foreign else "rendered",
        problems=(),
        is_empty=expansion.is_empty,
        has_fleet=has_fleet,
    )
    instances = [root, *instances]
    warnings = [warning for part in parts for warning in part.contents.warnings]
    if any(part.is_extra for part in parts):
        instances = with_git_winning(instances, {part.key for part in parts if part.is_extra}, recorded)
    if expansion.unbounded or any(instance.state == "failed" for instance in instances):
        instances = sparing_failed_apps(instances, expansion.unbounded, recorded, warnings)
    if len(parts) > 1:
        instances, claimed_twice = without_overlap(instances)
        problems += [*claimed_twice, *shared_keys(instances)]
    own = (record for record in recorded.values() if record.is_stored and _is_from(record, origin))
    problems += abandoned_folders(expansion, map(app_ref_of, own)) if cluster_ref.is_home else ()
    instances += _left_behind(instances, expansion, recorded, cluster_ref)
    removed = {instance.key.app for instance in instances if instance.is_removed}
    warnings += [
        Notice("NoCluster", f"App {app.name} is still in Git, but its selector matches no Cluster", None, app.location)
        for app in expansion.layout.unmatched
        if app.name in removed
    ]
    # The home cluster's broken groups are not among this cluster's instances, and may hide some that are.
    if hider := next(
        (
            placement.key
            for placement in expansion.layout.on_cluster.get("", ())
            if placement.may_hide and not cluster_ref.is_home
        ),
        None,
    ):
        instances = [
            replace(instance, doubt=f"it may have moved into {hider.title}, which failed.") for instance in instances
        ]
    graph, graph_problems = build_graph(instances, kinds, earlier.graph if earlier else None)
    return Desired(instances, graph, kinds, warnings, frozenset(expansion.inputs)), [*problems, *graph_problems]


def _is_from(record: Inventory, origin: Origin) -> bool:
    return not record.origins or any(other.reads_same_files(origin) for other in record.origins)


def _left_behind(
    instances: Sequence[Instance],
    expansion: Expansion,
    recorded: Mapping[InstanceKey, Inventory],
    cluster_ref: ClusterRef,
) -> Iterator[Instance]:
    root, keys = instances[0], {instance.key for instance in instances}
    unread = {
        instance.key.cluster
        for instance in instances
        if instance.state != "rendered" and is_extra(instance.lineage[-1:])
    }
    for key, record in recorded.items():
        if key in keys or not record.is_stored:
            continue
        instance = left_behind(record, root.origin)
        is_unlisted = key.cluster in unread and is_extra(instance.lineage)
        if is_unlisted or cluster_ref.leaves_alone(key) or expansion.layout.is_unknown(key, record.groups):
            yield left_alone(record, root.origin)
        else:
            doubt = cluster_ref.doubt if key.cluster and key.cluster not in cluster_ref.names else ""
            yield replace(instance, is_empty=root.is_empty, doubt=doubt)


def _instance(part: RenderedApp, layout: Layout, kinds: Kinds, origin: Origin, earlier: Desired | None) -> Instance:
    resources, problems = resolve(part.contents.documents, kinds, part.namespace)
    placement, app, problems = part.placement, part.app, [*part.contents.problems, *problems]
    if part.payload and placement:
        resources = [Resource(ObjectId(*ASSET, "", part.payload.name), part.payload.manifest, placement.thing.location)]
    instance = Instance(
        part.key,
        origin,
        tuple(resources),
        "failed" if problems else part.state,
        frozenset(part.skipped),
        tuple(problems),
        fetched=part.fetched,
        unit_of=_units_of(part, resources),
        absorbed=part.absorbed,
        payload=part.payload,
        dormant=frozenset(resource.id for resource in resolve(part.dormant, kinds, part.namespace)[0]),
    )
    if placement is None:
        return instance
    if problems:
        # A watcher goes on enforcing what the App last rendered.
        before = earlier.by_key.get(part.key, instance) if earlier else instance
        kept = before.resources if before is not instance else ()
        instance = replace(
            instance, resources=kept or (instance.resources if part.contents.problems else ()), payload=before.payload
        )
    thing, folder = placement.thing, placement.thing.source.folder
    return replace(
        instance,
        path=folder,
        bases=tuple(part.bases),
        groups=placement.groups,
        installation=part.installation,
        package=part.package,
        takes_moves=not (isinstance(thing, Catalog) or part.is_extra),
        recheck=(thing.interval if thing.has_interval else 0) if isinstance(thing, Asset) else None,
        depends_on=placement.depends_on,
        creates_namespace=app is None or app.create_namespace,
        is_empty=app is not None and not resources and (folder is None or folder not in layout.declarations.owned),
    )


def _units_of(part: RenderedApp, resources: Sequence[Resource]) -> dict[ObjectId, str]:
    names = {
        (place, manifest["kind"], manifest["metadata"]["name"]): unit.name
        for unit, output in part.units.items()
        for manifest, place in output.documents
    }
    return {id: name for id, _, place in (resources if names else ()) if (name := names.get((place, id.kind, id.name)))}


def rivals(expansion: Expansion) -> list[str]:
    """The folders of the charts and overlays that define the same objects as another."""
    default = expansion.parts[0].namespace
    defined = {
        posixpath.dirname(unit.name): {
            (m["kind"], m["metadata"].get("namespace") or default, m["metadata"]["name"]) for m, _ in output.documents
        }
        for unit, output in expansion.units.items()
        if unit.kind != "sealed"
    }
    return sorted({name for pair in combinations(defined, 2) if defined[pair[0]] & defined[pair[1]] for name in pair})


def _explained(problems: Sequence[Problem], expansion: Expansion) -> list[Problem]:
    if all(problem.reason != "Duplicate" for problem in problems) or not (folders := rivals(expansion)):
        return list(problems)
    message = (
        f"{', '.join(folders)} define the same objects. Which is meant?\n"
        "Name one with --path, exclude the others in gitops.yaml, or run gitops init for an App for each."
    )
    return [*(problem for problem in problems if problem.reason != "Duplicate"), Problem("AmbiguousSource", message)]
