"""One cluster as it is: each object with its health and its pending change, and what controllers have made of them."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from gitops.core.fieldpath import show
from gitops.engine import Cycle
from gitops.inventory.overrides import Pause, Steering
from gitops.inventory.updates import Ledger
from gitops.model import ASSET, CONFIG_MAP, SECRET, InstanceKey, Location, Manifest, ObjectId
from gitops.reconcile.changes import WHOLE_PROJECT, Change
from gitops.reconcile.graph.edges import is_gate
from gitops.reconcile.graph.references import ACCOUNT, BINDINGS, ROLES
from gitops.reconcile.object_meta import Summary
from gitops.reconcile.target import Unreadable

WORST_FIRST = ("Degraded", "Missing", "Unknown", "Progressing", "Suspended", "Healthy")
_WITHOUT_STATUS = frozenset({CONFIG_MAP, SECRET, ACCOUNT, ASSET, *ROLES, *BINDINGS})
_NOT_SHOWN = ("ControllerRevision", "EndpointSlice", "Endpoints", "Lease")


class Vitals(NamedTuple):
    status: str
    message: str = ""

    @property
    def rank(self) -> int:
        return WORST_FIRST.index(self.status)

    @property
    def is_well(self) -> bool:
        return self.status in ("Healthy", "Suspended")


WELL = Vitals("Healthy")


class Link(NamedTuple):
    source: ObjectId
    target: ObjectId
    kind: str  # `owns`, or why the source needs the target.
    field: str = ""


class Node(Struct):
    id: ObjectId
    instance: InstanceKey
    location: Location | None  # None for what a controller has made.
    vitals: Vitals = WELL
    live: Summary | None = None
    change: Change | None = None
    is_compared: bool = True

    @property
    def sync(self) -> str | None:
        if self.location is None:
            return None
        return "OutOfSync" if self.change else "Synced" if self.is_compared else "Unknown"


class ClusterView(Struct, dict=True):
    cycle: Cycle
    ledger: Ledger
    steering: Steering
    recent: Mapping[ObjectId, Change] = {}  # What a watcher last did to each.
    nodes: dict[ObjectId, Node] = {}
    children: dict[ObjectId, list[ObjectId]] = {}

    def shown(self, id: ObjectId) -> ObjectId:
        return id._replace(cluster=(id in self.nodes and self.nodes[id].instance.cluster) or self.cycle.site.name)

    def pauses_of(self, instance: InstanceKey, id: ObjectId | None = None) -> list[Pause]:
        """With no `id`, those of the instance, and those that any of its objects have brought along."""
        owner = self.ledger.desired.by_key[instance]
        ids = {id} if id else {one.id for one in owner.resources}
        return [
            one
            for one in self.steering.active
            if one.subject in (id, *owner.lineage, WHOLE_PROJECT) or not ids.isdisjoint(one.objects)
        ]

    def descendants(self, id: ObjectId) -> Iterator[tuple[ObjectId, ...]]:
        """The path to each, from this one's child on."""
        pending, seen = deque[tuple[ObjectId, ...]]([()]), {id}
        while pending:
            path = pending.popleft()
            for child in (one for one in self.children.get(path[-1] if path else id, ()) if one not in seen):
                seen.add(child)
                pending.append((*path, child))
                yield pending[-1]

    @cached_property
    def links(self) -> dict[ObjectId, list[Link]]:
        """Those from and to each object."""
        needs, found = self.ledger.desired.graph.needs, dict[ObjectId, list[Link]]()
        every = [Link(owner, child, "owns") for owner, children in self.children.items() for child in children]
        for id in (one for one in self.nodes if one in needs):
            every += [
                Link(id, one.target, one.why, show(one.field))
                for one in needs[id]
                if one.why != "owner" and not is_gate(one.target)
            ]
        for link in dict.fromkeys(every):
            found.setdefault(link.source, []).append(link)
            found.setdefault(link.target, []).append(link)
        return found


def build_view(cycle: Cycle, ledger: Ledger, steering: Steering, with_all_children: bool) -> ClusterView:
    """Children are always found for what is not healthy."""
    view, desired = ClusterView(cycle, ledger, steering), ledger.desired
    nodes, changes = view.nodes, {change.id: change for change in ledger.plan.changes}
    homes = {
        id: (record.key, Location(entry.file))
        for id, (record, entry) in ledger.records.entries.items()
        if id not in ledger.plan.forgotten
    }
    homes |= {id: (desired.instance_of[id].key, location) for id, _, location in desired.graph.resources.values()}
    homes = {id: home for id, home in homes.items() if ledger.is_chosen(desired.by_key[home[0]])}
    unseen = {id: "" for id in homes if id not in ledger.observed.live}
    live = ledger.observed.live | (cycle.target_for(desired).summaries(unseen) if unseen else {})
    for id, (key, location) in sorted(homes.items()):
        node = nodes[id] = Node(
            id, key, location, change=changes.get(id), is_compared=desired.by_key[key].state == "rendered"
        )
        if isinstance(seen := live[id], Summary):
            node.live = seen
            node.vitals = Vitals("Progressing", "it is being deleted") if seen.deleting else WELL
        elif isinstance(seen, Unreadable):
            node.vitals = Vitals("Unknown", seen.message)
        elif node.change and node.change.verb == "create":
            node.vitals = Vitals(
                "Missing", "it was deleted outside Git" if node.change.vanished else "it has not been applied"
            )
    _judge(view, list(nodes))
    parents = [id for id, node in nodes.items() if node.live and (with_all_children or not node.vitals.is_well)]
    _judge(view, _add_children(view, parents))
    return view


def _judge(view: ClusterView, ids: Collection[ObjectId]) -> None:
    target, nodes = view.cycle.target, view.nodes
    for id, live in target.read(
        {id: "" for id in ids if nodes[id].live and id.group_kind not in _WITHOUT_STATUS}
    ).items():
        nodes[id].vitals = _vitals(live, view)


def _vitals(live: Manifest | Unreadable | None, view: ClusterView) -> Vitals:
    if isinstance(live, dict):
        health = view.cycle.target.health(live)
        return Vitals(health.status, health.message)
    return Vitals("Unknown", live.message) if live else Vitals("Missing", "it has just been deleted")


def _add_children(view: ClusterView, parents: Collection[ObjectId]) -> list[ObjectId]:
    nodes, graph, added = view.nodes, view.ledger.desired.graph, []
    namespaces = {id.namespace for id in parents if id.group_kind not in _WITHOUT_STATUS} - {""}
    owned: dict[str, list[Summary]] = {}
    for seen in view.cycle.target.survey(namespaces).objects if namespaces else ():
        for uid in seen.owners if seen.id.kind not in _NOT_SHOWN else ():
            owned.setdefault(uid, []).append(seen)
    pending = [nodes[id] for id in parents]
    while pending:
        parent = pending.pop()
        for seen in sorted(owned.pop(parent.live.uid, ())) if parent.live else ():
            view.children.setdefault(parent.id, []).append(seen.id)
            if seen.id not in nodes:
                pending.append(nodes.setdefault(seen.id, Node(seen.id, parent.instance, None, live=seen)))
                added.append(seen.id)
    for id in (one for one in nodes if one in graph.resources):
        for owner in (one for one in graph.owners(id) if one in nodes and id not in view.children.get(one, ())):
            view.children.setdefault(owner, []).append(id)
    return added
