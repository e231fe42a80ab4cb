"""Turns the rendered Apps, and the inventories of those that have left Git, into the desired state and its graph.

On the way, it keeps the objects and files of one instance from passing to another by accident.
"""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations

from gitops.apps.expansion import Expansion, RenderedApp, is_extra
from gitops.apps.placement import Layout
from gitops.apps.spec import App, Catalog
from gitops.core import metadata
from gitops.core.masking import register_names
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.errors import Problem
from gitops.inventory.cluster_records import AppRef, app_ref_of
from gitops.model import InstanceKey, Location, Notice, ObjectId, Origin, Resource
from gitops.project.cluster_ref import HOME, ClusterRef
from gitops.project.conflicts import Precedence, conflicts_among, with_one_holder
from gitops.project.tenant_checks import outside_dependencies, violations
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.builder import build_graph
from gitops.reconcile.instance import Instance, removed_instance, suspended_instance
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.releases import ChartRelease
from gitops.reconcile.schema.identity import resolve
from gitops.reconcile.schema.kinds import Kinds
from gitops.reconcile.schema.late_kinds import LateKinds
from gitops.sources.cache import key_of


def desired_of(
    expansion: Expansion,
    kinds: Kinds,
    origin: Origin,
    recorded: Mapping[InstanceKey, Inventory] | None = None,
    earlier: Desired | None = None,
    cluster_ref: ClusterRef = HOME,
    precedence: Precedence = lambda _: (),
    known_faults: Mapping[InstanceKey, Sequence[Problem]] = {},
) -> tuple[Desired, list[Problem]]:
    """The returned problems stop the run on this cluster. The problems of one App are in its instance."""
    apps, layout, recorded = expansion.apps, expansion.layout, recorded or {}
    late_kinds = LateKinds([document.manifest for app in apps for document in app.contents.documents])
    kinds = kinds.with_crds(late_kinds.manifests)
    root, *instances = (_instance(app, layout, kinds, late_kinds, origin, earlier) for app in apps)
    instances = [_as_frozen(_with_release_objects(each, layout, recorded), layout, recorded) for each in instances]
    problems = _explain_duplicates(root.problems, expansion)
    instances.insert(0, _as_root(root, expansion, recorded, cluster_ref))
    warnings = [warning for app in apps for warning in app.contents.warnings]
    warnings += _hands_off_notices(instances)
    if any(is_extra(instance.lineage) for instance in instances):
        instances = _fail_conflicting_extras(instances, recorded)
    if len(apps) > 1:
        instances = _failing(instances, {**violations(instances, recorded), **known_faults}, earlier)
        instances = _failing(instances, conflicts_among(instances), earlier)
    if expansion.unbounded or any(instance.state == "failed" for instance in instances):
        instances = _protect_failed_apps(instances, expansion.unbounded, recorded, warnings)
    if len(apps) > 1:
        instances = with_one_holder(instances, recorded, precedence)
    if cluster_ref.is_home:
        ours = (inventory for inventory in recorded.values() if inventory.is_stored and _is_from(inventory, origin))
        problems += abandoned_folders(expansion, map(app_ref_of, ours))
    gone = list(_only_in_inventory(instances, layout, recorded, cluster_ref))
    instances += _with_last_renders(gone, instances, layout, earlier)
    warnings += _group_notices(instances, layout)
    warnings += _unmatched_notices(instances, layout)
    if not cluster_ref.is_home:
        instances = _held_for_broken_groups(instances, layout)
    graph, graph_problems = build_graph(instances, kinds, earlier.graph if earlier else None)
    if faults := _by_app([*graph_problems, *outside_dependencies(instances, graph)], instances):
        instances = _protect_failed_apps(_failing(instances, faults, earlier), "", recorded, warnings)
        instances = with_one_holder(instances, recorded, precedence)
        graph, graph_problems = build_graph(instances, kinds, None)
    return Desired(instances, graph, kinds, warnings, expansion.inputs), [*problems, *graph_problems]


def _as_root(
    root: Instance, expansion: Expansion, recorded: Mapping[InstanceKey, Inventory], cluster_ref: ClusterRef
) -> Instance:
    """The instance of the objects outside any App. Its problems stop the run, so it does not keep them."""
    is_another_home = not cluster_ref.is_home and root.key in recorded and bool(recorded[root.key].entries)
    return replace(
        root,
        state="suspended" if is_another_home else "rendered",
        problems=(),
        is_empty=expansion.is_empty,
        has_fleet=cluster_ref.is_home and any(expansion.layout.on_cluster),
    )


def _hands_off_notices(instances: Sequence[Instance]) -> Iterator[Notice]:
    for id in sorted(id for instance in instances for id in instance.hands_off_ids):
        yield Notice(WarningReason.SUSPENDED, "it is not applied, since Git marks it for Flux to skip", id)


def _unmatched_notices(instances: Sequence[Instance], layout: Layout) -> Iterator[Notice]:
    removed = {instance.key.app for instance in instances if instance.is_removed}
    for spec in layout.unmatched:
        if spec.name in removed:
            message = f"App {spec.name} is still in Git, but its selector matches no Cluster"
            yield Notice(WarningReason.NO_CLUSTER, message, None, spec.location)


def _held_for_broken_groups(instances: list[Instance], layout: Layout) -> list[Instance]:
    """A broken group on the home cluster is not an instance of another cluster, but it may have children there."""
    for placement in layout.on_cluster.get("", ()):
        if placement.is_incomplete:
            reason = f"it may have moved into {placement.key.title}, which failed."
            return [replace(instance, removal_hold=reason) for instance in instances]
    return instances


def _with_release_objects(instance: Instance, layout: Layout, recorded: Mapping[InstanceKey, Inventory]) -> Instance:
    """A suspended chart is not rendered. If it names a release that another App installed, that is a rename."""
    spec = layout.placements[instance.key].spec if instance.key in layout.placements else None
    if instance.state != "suspended" or not isinstance(spec, App):
        return instance
    ids = set(instance.suspended_ids)
    for inventory in recorded.values():
        installed = inventory.installation
        if installed and (installed.name, installed.namespace) == (spec.release_name or spec.name, spec.namespace):
            ids.update(entry.id for entry in inventory.entries)
    return replace(instance, suspended_ids=frozenset(ids))


def _as_frozen(instance: Instance, layout: Layout, recorded: Mapping[InstanceKey, Inventory]) -> Instance:
    """The child of a suspended Flux or Argo CD object goes on, but only with the spec that it last had."""
    placement = layout.placements.get(instance.key)
    if not (placement and placement.frozen_by and instance.is_redefined(recorded.get(instance.key))):
        return instance
    ids = frozenset(resource.id for resource in instance.resources) | instance.suspended_ids
    return replace(instance, state="suspended", resources=(), problems=(), releases=(), suspended_ids=ids)


def _with_last_renders(
    gone: Sequence[Instance], placed: Sequence[Instance], layout: Layout, earlier: Desired | None
) -> Iterator[Instance]:
    """As in Flux and Argo CD, a child keeps running while its group is broken. A watcher enforces its last render."""
    taken = {resource.id for instance in placed for resource in instance.resources} if gone else set()
    for instance in gone:
        previous = earlier.by_key.get(instance.key) if earlier and instance.key.is_deployer else None
        group = layout.failed_group(instance.key, instance.groups) if instance.state == "suspended" else None
        instance = replace(instance, failed_group=group.key.title) if group else instance
        if previous and group:
            resources = tuple(resource for resource in previous.resources if resource.id not in taken)
            instance = replace(instance, resources=resources, hook_rules=previous.hook_rules)
        yield instance


def _group_notices(instances: Sequence[Instance], layout: Layout) -> Iterator[Notice]:
    for instance in instances:
        key, placement = instance.key, layout.placements.get(instance.key)
        if instance.state != "suspended":
            continue
        if placement and placement.frozen_by and not placement.is_suspended:
            message = (
                f"{key.title} has a new spec, which waits until {InstanceKey(placement.frozen_by).title} is resumed"
            )
            yield Notice(WarningReason.SUSPENDED, message, None, placement.spec.location)
        elif placement is None and layout.is_kept(key, instance.groups):
            yield Notice(
                WarningReason.NOT_PRUNED, f"{key.title} has left Git, and stays because its group does not prune"
            )


def _failing(
    instances: Sequence[Instance], problems: Mapping[InstanceKey, Sequence[Problem]], earlier: Desired | None
) -> list[Instance]:
    """Fails the instances that have these problems. A watcher keeps enforcing what each last rendered."""
    result = []
    for instance in instances:
        if instance.key in problems:
            instance = replace(instance, failed_inputs=key_of([each.manifest for each in instance.resources]))
            instance = replace(instance, state="failed", problems=tuple(problems[instance.key]), resources=())
            if previous := earlier.by_key.get(instance.key) if earlier else None:
                instance = replace(
                    instance, resources=previous.resources, payload=previous.payload, releases=previous.releases
                )
        result.append(instance)
    return result


def _by_app(problems: Sequence[Problem], instances: Sequence[Instance]) -> dict[InstanceKey, list[Problem]]:
    """The problems that are in the manifests of an App."""
    found: dict[InstanceKey, list[Problem]] = {}
    for problem in problems:
        for instance in instances:
            places = [place for id, _, place in instance.resources if problem.id in (None, id)]
            if instance.key.app and instance.state == "rendered" and problem.location in places:
                found.setdefault(instance.key, []).append(problem)
    return found


def _is_from(inventory: Inventory, origin: Origin) -> bool:
    return not inventory.origins or any(other.reads_same_files(origin) for other in inventory.origins)


def _only_in_inventory(
    instances: Sequence[Instance], layout: Layout, recorded: Mapping[InstanceKey, Inventory], cluster_ref: ClusterRef
) -> Iterator[Instance]:
    root, keys = instances[0], {instance.key for instance in instances}
    unrendered = (instance.key for instance in instances if instance.state != "rendered")
    emptied = {instance.key for instance in instances if instance.is_empty}
    unread_extras = {key.cluster for key in unrendered if is_extra([key.app])}
    for key, inventory in recorded.items():
        if key in keys or not inventory.is_stored:
            continue
        instance = removed_instance(inventory, root.origin)
        may_be_listed = key.cluster in unread_extras and is_extra(instance.lineage)
        if may_be_listed or cluster_ref.leaves_alone(key) or layout.is_unknown(key, inventory.groups):
            yield suspended_instance(inventory, root.origin)
        else:
            is_former_cluster = key.cluster and key.cluster not in cluster_ref.names
            hold = cluster_ref.removal_hold if is_former_cluster else ""
            unmatched = next((spec.name for spec in layout.unmatched if spec.name in instance.lineage), "")
            group = layout.innermost_group(key, inventory.groups) if key.is_deployer else None
            is_empty = root.is_empty or (group is not None and group.key in emptied)
            yield replace(instance, is_empty=is_empty, removal_hold=hold, unmatched=unmatched)


def _instance(
    app: RenderedApp, layout: Layout, kinds: Kinds, late_kinds: LateKinds, origin: Origin, earlier: Desired | None
) -> Instance:
    may_appear = partial(late_kinds.may_appear, has_dependencies=bool(app.placement and app.placement.depends_on))
    # Two revisions share the manifests of an unchanged file. One that names its namespace is its own resource's.
    is_alike = earlier and app.key in earlier.by_key and earlier.kinds == kinds and not earlier.unserved
    known = {id(old.manifest): old for old in earlier.by_key[app.key].resources} if earlier and is_alike else {}
    if app.outputs or app.placement:
        for manifest, _ in app.contents.documents:
            register_names(manifest)
    resources, problems = resolve(app.contents.documents, kinds, app.namespace, may_appear, known)
    resources, problems = [*resources, *app.resources], [*app.contents.problems, *problems]
    instance = Instance(
        app.key,
        origin,
        tuple(resources),
        "failed" if problems else app.state,
        tuple(problems),
        build_root_of=_build_root_names(app, resources),
        suspended_ids=frozenset(resource.id for resource in resolve(app.suspended_documents, kinds, app.namespace)[0]),
        **app.render_metadata(),
    )
    instance = _without_hands_off(replace(instance, releases=_with_objects(app.releases, resources)))
    if (placement := app.placement) is None:
        return instance
    if problems and not app.contents.problems:
        instance = replace(instance, resources=(), failed_inputs=key_of([each for each, _ in app.contents.documents]))
    if problems and earlier and (previous := earlier.by_key.get(app.key)):
        # A watcher keeps enforcing what the App last rendered.
        enforced = previous.resources or instance.resources
        instance = replace(instance, resources=enforced, payload=previous.payload, releases=previous.releases)
    spec, folders = placement.spec, placement.spec.folders
    has_children = app.has_children or not layout.declarations.owned.keys().isdisjoint(folders)
    return replace(
        instance,
        path=next(iter(folders), None),
        bases=(*instance.bases, *(f"{folder}/" for folder in folders[1:])),
        spec_digest=spec.digest,
        health_checks=app.app.health_checks if app.app else None,
        child_waves=placement.child_waves,
        groups=placement.groups,
        tenancy=placement.tenancy,
        location=spec.location,
        depends_on=placement.depends_on,
        takes_moves=not (isinstance(spec, Catalog) or is_extra(placement.lineage)),
        poll_interval=spec.poll_interval,
        creates_namespace=spec.create_namespace,
        is_empty=app.app is not None and not (resources or has_children),
    )


def _without_hands_off(instance: Instance) -> Instance:
    """In a chart such a mark means nothing, since Helm applies the object."""
    marked = {
        id
        for id, manifest, _ in instance.resources
        if metadata.hands_off_key(manifest["metadata"])
        and not instance.build_root_of.get(id, "").endswith("Chart.yaml")
    }
    if not marked:
        return instance
    resources = tuple(resource for resource in instance.resources if resource.id not in marked)
    return replace(instance, resources=resources, hands_off_ids=frozenset(marked))


def _with_objects(releases: Sequence[ChartRelease], resources: Sequence[Resource]) -> tuple[ChartRelease, ...]:
    ids = {(place, id.kind, id.name, id.namespace): id for id, _, place in (resources if releases else ())}
    return tuple(
        replace(release, objects=frozenset(id for key, id in ids.items() if key[:3] in release.members))
        for release in releases
    )


def _build_root_names(app: RenderedApp, resources: Sequence[Resource]) -> dict[ObjectId, str]:
    names = {
        (location, manifest["kind"], manifest["metadata"]["name"]): root.name
        for root, output in app.outputs.items()
        for manifest, location in output.documents
    }
    return {id: name for id, _, place in (resources if names else ()) if (name := names.get((place, id.kind, id.name)))}


def conflicting_folders(expansion: Expansion) -> list[str]:
    """The folders of the charts and overlays that define the same objects as another."""
    own, defined = expansion.apps[0], {}
    for root, output in own.outputs.items():
        if root.kind != "sealed":
            ids = (ObjectId.of(document.manifest) for document in output.documents)
            defined[posixpath.dirname(root.name)] = {(id.kind, id.namespace or own.namespace, id.name) for id in ids}
    return sorted({name for pair in combinations(defined, 2) if defined[pair[0]] & defined[pair[1]] for name in pair})


def _explain_duplicates(problems: Sequence[Problem], expansion: Expansion) -> list[Problem]:
    others = [problem for problem in problems if problem.reason != "Duplicate"]
    if len(others) == len(problems) or not (folders := conflicting_folders(expansion)):
        return list(problems)
    message = (
        f"{', '.join(folders)} define the same objects. Which is meant?\n"
        "Name one with --path, exclude the others in gitops.yaml, or run gitops init for an App for each."
    )
    return [*others, Problem("AmbiguousSource", message)]


def _protect_failed_apps(
    instances: Sequence[Instance], unbounded: str, recorded: Mapping[InstanceKey, Inventory], warnings: list[Notice]
) -> list[Instance]:
    """Drops the objects that may belong to a failed App, and adds a warning for each.

    A broken overlay no longer claims its bases, which would otherwise be applied unpatched as the source's own.
    """
    owners = {entry.id: key for key, inventory in recorded.items() for entry in inventory.entries}
    failed = {instance.key for instance in instances if instance.state == "failed" and instance.takes_moves}

    def is_safe(resource: Resource, key: InstanceKey) -> bool:
        if (owner := owners.get(resource.id)) == key:
            return True
        app = unbounded if not key.app else ""
        if owner and owner in failed:
            app = owner.app
        if app:
            message = f"it is left alone, as it may belong to App {app}, which failed"
            warnings.append(Notice(WarningReason.UNCHECKED, message, resource.id, resource.location))
        return not app

    return [replace(old, resources=tuple(r for r in old.resources if is_safe(r, old.key))) for old in instances]


def _fail_conflicting_extras(
    instances: Sequence[Instance], recorded: Mapping[InstanceKey, Inventory]
) -> list[Instance]:
    """Git wins over `extraPackagesFrom`: an extra package fails if it would take another instance's object."""
    result = [instance for instance in instances if not is_extra(instance.lineage)]
    taken = {resource.id: instance.key for instance in result for resource in instance.resources}
    for instance in result:
        if instance.state != "rendered" and instance.key in recorded:
            taken |= {entry.id: instance.key for entry in recorded[instance.key].entries}
    for extra in instances:
        if not is_extra(extra.lineage):
            continue
        if clash := next((resource for resource in extra.resources if resource.id in taken), None):
            message = f"{extra.key.title} is an extra package, and {taken[clash.id].title} has this already"
            problem = Problem("Duplicate", message, clash.location, clash.id)
            extra = replace(extra, resources=(), state="failed", problems=(problem,))
        taken |= {resource.id: extra.key for resource in extra.resources}
        result.append(extra)
    return result


def abandoned_folders(expansion: Expansion, recorded: Iterable[AppRef]) -> Iterator[Problem]:
    """A folder that has lost its App must not be applied by the parent, which has another namespace and no values."""
    claims = expansion.layout.declarations.claims
    failed = {app.key.app for app in expansion.apps[1:] if app.state == "failed"} | {expansion.unbounded}
    intact = (ref for ref in recorded if failed.isdisjoint((ref.app, *ref.groups)))
    owners = {(ref.app, ref.groups, ref.path, ref.bases) for ref in intact}

    def left_to_parent(folder: str, groups: Collection[str]) -> Iterator[str]:
        for name in expansion.all_files:
            if not name.startswith(f"{folder}/"):
                continue
            claimed, claimant = next(claims.enclosing(name), (folder, None))
            if name in expansion.own_files or (claimant and claimant.name in groups and len(claimed) < len(folder)):
                yield name

    for app, groups, path, bases in sorted(owners, key=str):
        folders = {**dict.fromkeys(map(posixpath.dirname, bases), ()), path: groups} if path else {}
        for folder in folders:
            if claims.innermost(folder) == folder:
                continue
            if name := next(left_to_parent(folder, folders[folder]), None):
                cause = f"{folder} was a source of {InstanceKey(app).title}, and still holds manifests."
                message = f"{cause} Delete it, exclude it, or give it to an App."
                yield Problem("AbandonedFolder", message, Location(name, 1))
