"""`gitops why`: where an object comes from, what it needs, and what it is waiting for."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from gitops.core.fieldpath import show
from gitops.core.reasons import HoldReason, WarningReason
from gitops.errors import SourceError, TargetError, UsageError
from gitops.inventory.overrides import Pause
from gitops.model import InstanceKey, Notice, ObjectId
from gitops.reconcile.changes import Verb
from gitops.reconcile.graph.ordering import Edge, gate, is_gate
from gitops.reconcile.graph.waves import gate_name
from gitops.reconcile.health.app_status import Phase, app_status_of
from gitops.reconcile.object_meta import ObjectMeta
from gitops.status.causes import Causes, Step
from gitops.status.cluster_view import ClusterView, Link, ObjectHealth, ObjectView
from gitops.status.fleet_view import FleetView
from gitops.status.object_names import matching, the_object

_MOST_AWAITED = 20


class Why(Struct, frozen=True):
    view: ClusterView
    node: ObjectView
    is_in_git: bool
    changed_in: tuple[str, str]  # The last commit to touch its file, and that commit's subject.
    links: Sequence[Link]
    waiting_for: Sequence[tuple[ObjectId, str]]
    causes: Sequence[Step]
    pauses: Sequence[Pause]
    notices: Sequence[Notice]


def locate(fleet_view: FleetView, text: str) -> tuple[ClusterView, ObjectView]:
    """An object in Git is preferred to one that a controller created with the same name."""
    everything = {view.shown(id): (view, node) for view in fleet_view.views for id, node in view.nodes.items()}
    own = [id for id, (_, node) in everything.items() if node.location]
    try:
        return everything[the_object(text, own if matching(text, own) else everything)[0]]
    except UsageError:
        for app in fleet_view.unreached:
            if text.endswith(f"@{app.key.cluster}"):
                raise TargetError(f"The cluster of {text} cannot be reached. {app.message}") from None
        if unmanaged := _unmanaged(fleet_view, text):
            return unmanaged
        raise


def why(view: ClusterView, node: ObjectView) -> Why:
    id, graph = node.id, view.context.desired.graph
    external = (
        Link(id, reference.target, "outside Git", show(reference.field))
        for reference in graph.references.get(id, ())
        if reference.target not in graph.resources
    )
    users = (
        Link(user, id, "reference", show(reference.field))
        for user, its in graph.references.items()
        for reference in its
        if reference.target == id
    )
    stages = (
        Link(id, edge.target, "stage", _field_of_stage(view, node, edge))
        for edge in graph.needs.get(id, ())
        if is_gate(edge.target)
    )
    notices = [notice for notice in view.context.plan.warnings if notice.id == id] + _last_failure(view, node)
    if node.location and id not in graph.resources and not node.change and not notices:
        notices.append(Notice(WarningReason.NOT_PRUNED, _why_it_stays(view, node)))
    elif node.location is None:
        notices.append(Notice(WarningReason.NOT_OURS, "this project did not apply it, and so never prunes it"))
    return Why(
        view,
        node,
        id in graph.resources,
        _last_change(view, node),
        list(dict.fromkeys([*view.links.get(id, ()), *external, *users, *stages])),
        list(islice(_awaited(view, node), _MOST_AWAITED)),
        Causes(view).of(id) if id in view.nodes else [],
        view.pauses_of(node.instance, id) if node.location else [],
        notices,
    )


def _field_of_stage(view: ClusterView, node: ObjectView, edge: Edge) -> str:
    awaited = (gate(gate_name(app)) for app in view.context.desired.by_key[node.instance].depends_on)
    return "its App's spec.dependsOn" if edge.target in awaited else show(edge.field)


def _last_failure(view: ClusterView, node: ObjectView) -> list[Notice]:
    inventory = (
        view.context.inventories.by_instance.get(node.instance) if node.change and not node.change.hold else None
    )
    status = inventory and app_status_of(inventory)
    # A stored condition has no field for the object, which it names only in its message.
    if (
        status
        and status.phase == Phase.ERROR
        and status.reason not in set(HoldReason)
        and f"{node.id}:" in status.message
    ):
        return [Notice(status.reason, f"the last attempt failed: {status.message}")]
    return []


def _unmanaged(fleet_view: FleetView, text: str) -> tuple[ClusterView, ObjectView] | None:
    local, _, cluster = text.partition("@")
    with suppress(ValueError):
        id = ObjectId.parse(local)
        for view in fleet_view.views:
            is_named = cluster in (view.cycle.cluster_ref.name, *view.cycle.cluster_ref.names)
            if (
                is_named
                and id not in view.nodes
                and isinstance(live := view.target.read_metadata({id: ""})[id], ObjectMeta)
            ):
                return view, ObjectView(
                    id, InstanceKey(), None, ObjectHealth("Unknown", "its health is not checked"), live
                )
    return None


def _why_it_stays(view: ClusterView, node: ObjectView) -> str:
    instance = view.context.desired.by_key[node.instance]
    if view.cycle.destroying:
        return "it stays as it is, since the source does not load"
    if instance.state != "rendered":
        return f"it stays as it is, since {instance.key.title} is {instance.state}"
    return "it has left Git, and stays because of --no-prune"


def _awaited(view: ClusterView, node: ObjectView) -> Iterator[tuple[ObjectId, str]]:
    context, nodes = view.context, view.nodes
    if node.live and node.live.deleting and node.live.finalizers:
        yield node.id, f"its finalizer {', '.join(node.live.finalizers)}"
    if node.change and node.change.verb == Verb.DELETE:
        earlier = context.plan.deletes_after.get(node.id, ())
        yield from ((id, "to be deleted first") for id in earlier if not is_gate(id))
    pending, seen = list(context.desired.graph.needs.get(node.id, ()) if node.change else ()), set()
    while pending:
        if (edge := pending.pop()).target in seen:
            continue
        seen.add(edge.target)
        if is_gate(edge.target):
            pending += context.desired.graph.needs[edge.target]
        elif (other := nodes.get(edge.target)) and other.change:
            yield other.id, f"to be applied{', and is held' if other.change.hold else ''}"
        elif other and edge.awaits_health and not other.is_healthy:
            yield other.id, f"to be healthy. It is {other.object_health.status}: {other.object_health.message}"


def _last_change(view: ClusterView, node: ObjectView) -> tuple[str, str]:
    source = view.cycle.project.source
    if not (node.location and source.commit):
        return "", ""
    with suppress(SourceError):
        path = posixpath.normpath(posixpath.join(source.root, node.location.file))
        # A shallow clone's first commit seems to touch every file.
        if not source.repository.is_shallow():
            commit, _, subject = source.repository.output(
                "--literal-pathspecs", "log", "-1", "--no-show-signature", "--format=%H %s", source.commit, "--", path
            ).partition(" ")
            return commit, subject
    return "", ""
