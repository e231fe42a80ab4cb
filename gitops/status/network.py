"""The owner and dependency graph of all clusters, whole or around one object."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from msgspec import Struct

from gitops.model import ObjectId
from gitops.reconcile.graph.ordering import is_gate
from gitops.status.cluster_view import ClusterView, Link, ObjectView


class Network(Struct):
    """Its IDs have their `@CLUSTER`."""

    nodes: dict[ObjectId, ObjectView] = {}
    links: list[Link] = []
    follows: dict[ObjectId, list[str]] = {}  # The Apps and waves that each waits for.


def network_of(selections: Iterable[tuple[ClusterView, Collection[ObjectId]]]) -> Network:
    network = Network()
    for view, ids in selections:
        needs, shown = view.context.desired.graph.needs, {id: view.shown(id) for id in ids}
        for id in ids:
            network.nodes[shown[id]] = view.nodes[id]
            links = (link for link in view.links.get(id, ()) if link.source == id and link.target in shown)
            network.links += [link._replace(source=shown[id], target=shown[link.target]) for link in links]
            if gates := [edge.target.name for edge in needs.get(id, ()) if is_gate(edge.target)]:
                network.follows[shown[id]] = gates
    return network


def around(view: ClusterView, id: ObjectId) -> list[ObjectId]:
    """The objects that it needs or owns, and those that need or own it, directly or indirectly."""
    found = {id: None}
    for is_outward in (True, False):
        pending, seen = [id], {id}
        while pending:
            here = pending.pop()
            for link in view.links.get(here, ()):
                near, far = (link.source, link.target) if is_outward else (link.target, link.source)
                if near == here and far not in seen and far in view.nodes:
                    seen.add(far)
                    pending.append(far)
                    found[far] = None
    return [other for other in found if other in view.nodes]
