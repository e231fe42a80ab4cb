"""One cluster as it is: each object with its health and its pending change, and what controllers have made of them."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from gitops.core.fieldpath import show
from gitops.engine import Cycle
from gitops.inventory.overrides import Overrides, Pause
from gitops.inventory.updates import PlanContext
from gitops.model import ASSET, CONFIG_MAP, SECRET, InstanceKey, Location, Manifest, ObjectId
from gitops.reconcile.changes import WHOLE_PROJECT, Change
from gitops.reconcile.graph.edges import is_gate
from gitops.reconcile.graph.references import ACCOUNT, BINDINGS, ROLES
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.target import Unreadable

WORST_FIRST = ("Degraded", "Missing", "Unknown", "Progressing", "Suspended", "Healthy")
_WITHOUT_STATUS = frozenset({CONFIG_MAP, SECRET, ACCOUNT, ASSET, *ROLES, *BINDINGS})
_NOT_SHOWN = ("ControllerRevision", "EndpointSlice", "Endpoints", "Lease")


class ObjectHealth(NamedTuple):
    status: str
    message: str = ""

    @property
    def rank(self) -> int:
        return WORST_FIRST.index(self.status)

    @property
    def is_well(self) -> bool:
        return self.status in ("Healthy", "Suspended")


WELL = ObjectHealth("Healthy")


class Link(NamedTuple):
    source: ObjectId
    target: ObjectId
    kind: str  # `owns`, or why the source needs the target.
    field: str = ""


class ObjectView(Struct):
    id: ObjectId
    instance: InstanceKey
    location: Location | None  # None for what a controller has made.
    object_health: ObjectHealth = WELL
    live: ObjectMeta | None = None
    change: Change | None = None
    is_compared: bool = True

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
        return id._replace(
            cluster=(id in self.nodes and self.nodes[id].instance.cluster) or self.cycle.cluster_ref.name
        )

    def pauses_of(self, instance: InstanceKey, id: ObjectId | None = None) -> list[Pause]:
        """With no `id`, those of the instance, and those that any of its objects have brought along."""
        owner = self.context.desired.by_key[instance]
        ids = {id} if id else {resource.id for resource in owner.resources}
        return [
            pause
            for pause in self.overrides.active
            if pause.subject in (id, *owner.lineage, WHOLE_PROJECT) or not ids.isdisjoint(pause.objects)
        ]

    def descendants(self, id: ObjectId) -> Iterator[tuple[ObjectId, ...]]:
        """The path to each, from this one's child on."""
        pending, seen = deque[tuple[ObjectId, ...]]([()]), {id}
        while pending:
            path = pending.popleft()
            for child in (other for other in self.children.get(path[-1] if path else id, ()) if other not in seen):
                seen.add(child)
                pending.append((*path, child))
                yield pending[-1]

    @cached_property
    def links(self) -> dict[ObjectId, list[Link]]:
        """Those from and to each object."""
        needs, found = self.context.desired.graph.needs, dict[ObjectId, list[Link]]()
        every = [Link(owner, child, "owns") for owner, children in self.children.items() for child in children]
        for id in (id for id in self.nodes if id in needs):
            every += [
                Link(id, edge.target, edge.why, show(edge.field))
                for edge in needs[id]
                if edge.why != "owner" and not is_gate(edge.target)
            ]
        for link in dict.fromkeys(every):
            found.setdefault(link.source, []).append(link)
            found.setdefault(link.target, []).append(link)
        return found


def build_view(cycle: Cycle, context: PlanContext, overrides: Overrides, with_all_children: bool) -> ClusterView:
    """Children are always found for what is not healthy."""
    view, desired = ClusterView(cycle, context, overrides), context.desired
    nodes, changes = view.nodes, {change.id: change for change in context.plan.changes}
    homes = {
        id: (record.key, Location(entry.file))
        for id, (record, entry) in context.records.entries.items()
        if id not in context.plan.forgotten
    }
    homes |= {id: (desired.instance_of[id].key, location) for id, _, location in desired.graph.resources.values()}
    homes = {id: home for id, home in homes.items() if context.is_chosen(desired.by_key[home[0]])}
    unseen = {id: "" for id in homes if id not in context.observed.live}
    live = context.observed.live | (cycle.target_for(desired).summaries(unseen) if unseen else {})
    for id, (key, location) in sorted(homes.items()):
        node = nodes[id] = ObjectView(
            id, key, location, change=changes.get(id), is_compared=desired.by_key[key].state == "rendered"
        )
        if isinstance(seen := live[id], ObjectMeta):
            node.live = seen
            node.object_health = ObjectHealth("Progressing", "it is being deleted") if seen.deleting else WELL
        elif isinstance(seen, Unreadable):
            node.object_health = ObjectHealth("Unknown", seen.message)
        elif node.change and node.change.verb == "create":
            node.object_health = ObjectHealth(
                "Missing", "it was deleted outside Git" if node.change.vanished else "it has not been applied"
            )
    _judge(view, list(nodes))
    parents = [id for id, node in nodes.items() if node.live and (with_all_children or not node.object_health.is_well)]
    _judge(view, _add_children(view, parents))
    return view


def _judge(view: ClusterView, ids: Collection[ObjectId]) -> None:
    target, nodes = view.cycle.target, view.nodes
    for id, live in target.read(
        {id: "" for id in ids if nodes[id].live and id.group_kind not in _WITHOUT_STATUS}
    ).items():
        nodes[id].object_health = _object_health(live, view)


def _object_health(live: Manifest | Unreadable | None, view: ClusterView) -> ObjectHealth:
    if isinstance(live, dict):
        health = view.cycle.target.health(live)
        return ObjectHealth(health.status, health.message)
    return ObjectHealth("Unknown", live.message) if live else ObjectHealth("Missing", "it has just been deleted")


def _add_children(view: ClusterView, parents: Collection[ObjectId]) -> list[ObjectId]:
    nodes, graph, added = view.nodes, view.context.desired.graph, []
    namespaces = {id.namespace for id in parents if id.group_kind not in _WITHOUT_STATUS} - {""}
    owned: dict[str, list[ObjectMeta]] = {}
    for seen in view.cycle.target.survey(namespaces).objects if namespaces else ():
        for uid in seen.owners if seen.id.kind not in _NOT_SHOWN else ():
            owned.setdefault(uid, []).append(seen)
    pending = [nodes[id] for id in parents]
    while pending:
        parent = pending.pop()
        for seen in sorted(owned.pop(parent.live.uid, ())) if parent.live else ():
            view.children.setdefault(parent.id, []).append(seen.id)
            if seen.id not in nodes:
                pending.append(nodes.setdefault(seen.id, ObjectView(seen.id, parent.instance, None, live=seen)))
                added.append(seen.id)
    for id in (id for id in nodes if id in graph.resources):
        for owner in (owner for owner in graph.owners(id) if owner in nodes and id not in view.children.get(owner, ())):
            view.children.setdefault(owner, []).append(id)
    return added
