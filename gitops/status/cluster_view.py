"""The live state of one cluster: each object with its health, its pending change and its children."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from gitops.core.fieldpath import show
from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.pipeline import Mode, reconcile
from gitops.engine.rollout.health import WITHOUT_STATUS, has_health
from gitops.inventory.overrides import Overrides, Pause
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, Location, ObjectId, dig, mappings
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import WHOLE_PROJECT, Change, Verb
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.ordering import is_gate
from gitops.reconcile.health.expiring_jobs import UNKNOWN_ENDING, UNSEEN
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.target import TargetReader, Unreadable

WORST_FIRST = ("Degraded", "Missing", "Unknown", "Progressing", "Suspended", "Healthy")
NOT_SHOWN = ("ControllerRevision", "EndpointSlice", "Endpoints", "Lease")

# Lists the objects in some namespaces. It may leave out those without an owner.
ChildLister = Callable[[Collection[str]], Iterable[ObjectMeta]]


class ObjectHealth(NamedTuple):
    status: str
    message: str = ""

    @property
    def rank(self) -> int:
        return WORST_FIRST.index(self.status)


HEALTHY = ObjectHealth("Healthy")
_UNAPPLIED = ObjectHealth("Missing", "it has not been applied")


class Link(NamedTuple):
    source: ObjectId
    target: ObjectId
    kind: str  # `owns`, or why the source needs the target.
    field: str = ""


class ObjectView(Struct):
    id: ObjectId
    instance: InstanceKey
    location: Location | None  # None for an object that a controller created.
    object_health: ObjectHealth = HEALTHY
    live: ObjectMeta | None = None
    change: Change | None = None
    is_compared: bool = True
    is_drifted: bool = False  # Its change undoes one that was made outside Git.
    has_ended: bool = False  # It has failed for good.
    changed_at: str = ""  # When it was created, or one of its conditions last changed.

    @property
    def mark(self) -> str:
        """Why it is not in sync, in a word or three."""
        if self.change is None:
            return ""
        if self.is_drifted:
            return "drifted"
        if self.change.is_under_way:
            return "deleting"
        return f"{self.change.verb} held" if self.change.hold else "out of sync"

    @property
    def is_unapplied(self) -> bool:
        return self.object_health == _UNAPPLIED

    @property
    def is_healthy(self) -> bool:
        return self.object_health.status in ("Healthy", "Suspended")

    @property
    def sync(self) -> str | None:
        if self.location is None:
            return None
        return "OutOfSync" if self.change else "Synced" if self.is_compared else "Unknown"


class ClusterView(Struct, dict=True):
    cycle: Cycle
    context: PlanContext
    overrides: Overrides
    recent: Mapping[ObjectId, Change] = {}  # What a watcher last did to each.
    nodes: dict[ObjectId, ObjectView] = {}
    children: dict[ObjectId, list[ObjectId]] = {}

    def shown(self, id: ObjectId) -> ObjectId:
        """The ID with its `@CLUSTER`."""
        cluster = self.nodes[id].instance.cluster if id in self.nodes else ""
        return id._replace(cluster=cluster or self.cycle.cluster_ref.name)

    def doubted(self, why: str) -> ClusterView:
        """The same objects, with none called healthy or in sync. Nothing that uses the copy reads the cluster."""
        unknown = ObjectHealth("Unknown", why)
        nodes = {
            id: replace(node, object_health=unknown, live=None, is_compared=False) for id, node in self.nodes.items()
        }
        return replace(self, nodes=nodes)

    @cached_property
    def pauses(self) -> list[Pause]:
        return self.overrides.active(self.cycle.clock.now())

    @cached_property
    def target(self) -> TargetReader:
        return self.cycle.as_accounts(self.context.desired, self.context.inventories)

    def is_drift(self, change: Change) -> bool:
        """Drift is still drift while a pause holds its repair."""
        return self.context.is_drift(replace(change, hold=None) if change.hold else change)

    def pauses_of(self, instance: InstanceKey, id: ObjectId | None = None) -> list[Pause]:
        """With no `id`, the pauses of the instance, and those that came with objects from another App."""
        owner = self.context.desired.by_key[instance]
        ids = {id} if id else {resource.id for resource in owner.resources}
        return [
            pause
            for pause in self.pauses
            if pause.subject in (id, *owner.lineage, WHOLE_PROJECT) or not ids.isdisjoint(pause.objects)
        ]

    def descendants(self, id: ObjectId) -> Iterator[tuple[ObjectId, ...]]:
        """The path to each descendant, without `id` itself."""
        pending, seen = deque[tuple[ObjectId, ...]]([()]), {id}
        while pending:
            path = pending.popleft()
            for child in self.children.get(path[-1] if path else id, ()):
                if child in seen:
                    continue
                seen.add(child)
                pending.append((*path, child))
                yield pending[-1]

    @cached_property
    def links(self) -> dict[ObjectId, list[Link]]:
        """The links from and to each object."""
        needs, found = self.context.desired.graph.needs, dict[ObjectId, list[Link]]()
        every = [Link(owner, child, "owns") for owner, children in self.children.items() for child in children]
        for id in self.nodes:
            if id not in needs:
                continue
            every += [
                Link(id, edge.target, edge.why, show(edge.field))
                for edge in needs[id]
                if edge.why != "owner" and not is_gate(edge.target)
            ]
        for link in dict.fromkeys(every):
            found.setdefault(link.source, []).append(link)
            found.setdefault(link.target, []).append(link)
        return found


def view_cluster(
    cycle: Cycle,
    store: InventoryStore,
    desired: Desired,
    with_all_children: bool,
    list_children: ChildLister | None = None,
) -> ClusterView:
    """The children of unhealthy objects are always included."""
    context = reconcile(cycle, store, desired, Mode.PLAN).context
    view, changes = ClusterView(cycle, context, store.overrides), {change.id: change for change in context.plan.changes}
    entries = ((id, pair) for id, pair in context.inventories.entries.items() if id not in context.plan.forgotten)
    places = {id: (inventory.key, Location(entry.file)) for id, (inventory, entry) in entries}
    places |= {id: (desired.instance_of[id].key, location) for id, _, location in desired.graph.resources.values()}
    places = {id: place for id, place in places.items() if context.is_chosen(desired.by_key[place[0]])}
    unobserved = {id: "" for id in places if id not in context.observed.live}
    observed = context.observed.live | (
        cycle.target_for(desired, context.inventories).read_metadata(unobserved) if unobserved else {}
    )
    for id, (key, location) in sorted(places.items()):
        is_compared = desired.by_key[key].state == "rendered"
        node = view.nodes[id] = ObjectView(id, key, location, change=changes.get(id), is_compared=is_compared)
        node.is_drifted = node.change is not None and view.is_drift(node.change)
        if isinstance(live := observed[id], ObjectMeta):
            node.live, node.object_health = live, _being_deleted(live) or HEALTHY
        elif isinstance(live, Unreadable):
            node.object_health = ObjectHealth("Unknown", live.message)
        elif node.change and node.change.verb == Verb.CREATE:
            node.object_health = (
                ObjectHealth("Missing", "it was deleted outside Git") if node.change.vanished else _UNAPPLIED
            )
        elif failure := context.observed.failure_of_expired(id):
            node.object_health = ObjectHealth("Degraded", failure)
        elif context.observed.endings.get(id) == UNKNOWN_ENDING:
            node.object_health = ObjectHealth("Unknown", UNSEEN)
        elif not is_compared and _should_exist(id, context):
            node.object_health = ObjectHealth("Missing", "it was deleted outside Git")
    _add_checked(view)
    _read_health(view, list(view.nodes))
    parents = (node for node in view.nodes.values() if node.live and (with_all_children or not node.is_healthy))
    list_children = list_children or (lambda namespaces: cycle.objects.scan(namespaces).objects)
    _read_health(view, _add_children(view, [node.id for node in parents], list_children))
    return view


def _being_deleted(live: ObjectMeta | None) -> ObjectHealth | None:
    if not (live and live.deleting):
        return None
    waits = f", and waits for the finalizer {', '.join(live.finalizers)}" if live.finalizers else ""
    return ObjectHealth("Progressing", f"it is being deleted{waits}")


def _should_exist(id: ObjectId, context: PlanContext) -> bool:
    """For an App that is not rendered. A hook or a Job may have been cleaned up."""
    entry = context.inventories.entry(id) if id in context.inventories.entries else None
    return bool(entry and entry.uid and not (entry.ran or entry.owed or entry.is_delete_hook or id.kind == "Job"))


def _add_checked(view: ClusterView) -> None:
    """The objects that a health check names, and that are not in Git."""
    instances = view.context.chosen if view.context.desired.kinds.complete else ()
    checked = {id: each.key for each in instances if each.state == "rendered" for id in each.outside_checks}
    for id, live in view.target.read_metadata({id: "" for id in checked if id not in view.nodes}).items():
        node = view.nodes[id] = ObjectView(id, checked[id], None, live=live if isinstance(live, ObjectMeta) else None)
        if isinstance(live, Unreadable):
            node.object_health = ObjectHealth("Unknown", live.message)
        elif live is None:
            node.object_health = ObjectHealth("Missing", "a health check names it, and it does not exist")


def _read_health(view: ClusterView, ids: Collection[ObjectId]) -> None:
    wanted = {id: "" for id in ids if view.nodes[id].live and has_health(id, view.cycle)}
    for id, live in view.target.read(wanted).items():
        if isinstance(live, dict):
            health, node = view.target.health(live), view.nodes[id]
            node.object_health = _being_deleted(node.live) or ObjectHealth(health.status, health.message)
            if not node.is_healthy:
                times = (each.get("lastTransitionTime") for each in mappings(dig(live, "status", "conditions")))
                node.changed_at = max(str(time or "") for time in (*times, live["metadata"].get("creationTimestamp")))
                node.has_ended = health.final
        elif live:
            view.nodes[id].object_health = ObjectHealth("Unknown", live.message)
        else:
            view.nodes[id].object_health = ObjectHealth("Missing", "it has just been deleted")


def _add_children(view: ClusterView, parents: Collection[ObjectId], list_children: ChildLister) -> list[ObjectId]:
    nodes, graph, added = view.nodes, view.context.desired.graph, []
    namespaces = {id.namespace for id in parents if id.group_kind not in WITHOUT_STATUS} - {""}
    owned: dict[str, list[ObjectMeta]] = {}
    if namespaces:
        for meta in list_children(namespaces):
            if meta.id.kind not in NOT_SHOWN:
                for uid in meta.owners:
                    owned.setdefault(uid, []).append(meta)
    pending = [nodes[id] for id in parents]
    while pending:
        parent = pending.pop()
        if parent.live:
            for meta in sorted(owned.pop(parent.live.uid, ())):
                view.children.setdefault(parent.id, []).append(meta.id)
                if meta.id not in nodes:
                    pending.append(nodes.setdefault(meta.id, ObjectView(meta.id, parent.instance, None, live=meta)))
                    added.append(meta.id)
    for id in nodes:
        if id in graph.resources:
            for owner in graph.owners(id):
                if owner in nodes and id not in view.children.get(owner, ()):
                    view.children.setdefault(owner, []).append(id)
    return added
