"""Turns objects into the boxes of a graph. Many healthy siblings share one box, so that a failure stands out."""

from __future__ import annotations

from collections.abc import Collection
from hashlib import blake2b
from typing import NamedTuple

from gitops.model import ObjectId
from gitops.report.documents import Json
from gitops.status.cluster_view import ObjectView
from gitops.status.network import Network

_MOST_UNFOLDED = 8


class Box(NamedTuple):
    id: str  # An object's ID, or the key that unfolds the siblings.
    node: ObjectView  # For siblings, the first of them.
    size: int = 1

    @property
    def is_quiet(self) -> bool:
        return self.node.is_healthy and not self.node.change

    @property
    def rank(self) -> tuple[bool, int]:
        return self.is_quiet, 0 if self.is_quiet else self.node.object_health.rank

    @property
    def document(self) -> Json:
        node, status = self.node, self.node.object_health.status
        name = node.id.name if self.size == 1 else f"{self.size} {status.lower()}"
        return {
            "id": self.id,
            "kind": node.id.kind,
            "name": name,
            "health": status,
            "mark": node.mark,
            "count": self.size,
        }


def boxes_of(
    network: Network, selected: str, unfolded: Collection[str] | None
) -> tuple[list[Box], dict[tuple[int, int], bool]]:
    """Returns the boxes, and for each edge whether it is ownership. With `unfolded` None, nothing folds."""
    # Edges to Namespaces are left out, because they would connect everything.
    links = [link for link in network.links if link.kind != "namespace"]
    owners = {link.target: link.source for link in links if link.kind == "owns"}
    single = {id: Box(str(id), node) for id, node in network.nodes.items()}
    notable = {id for id, box in single.items() if not box.is_quiet or box.id == selected}
    notable |= {link.target for link in links if link.source in notable and link.kind != "owns"}
    notable |= {owner for id in notable for owner in _ancestors(id, owners)}
    siblings: dict[str, list[ObjectId]] = {}
    for id in single:
        if unfolded is not None and id not in notable:
            alike = id.group_kind, id.cluster, owners.get(id), single[id].node.object_health.status
            siblings.setdefault(f"fold-{blake2b(repr(alike).encode(), digest_size=4).hexdigest()}", []).append(id)
    folds = {key: ids for key, ids in siblings.items() if len(ids) > _MOST_UNFOLDED and key not in (unfolded or ())}
    folded = {id: Box(key, single[ids[0]].node, len(ids)) for key, ids in folds.items() for id in ids}
    # What a folded object owns is hidden with it.
    shown = {id: folded.get(id, box) for id, box in single.items() if folded.keys().isdisjoint(_ancestors(id, owners))}
    boxes = list({box.id: box for box in shown.values()}.values())
    numbers = {box.id: number for number, box in enumerate(boxes)}
    ends = ((shown.get(link.source), shown.get(link.target), link.kind == "owns") for link in links)
    return boxes, {(numbers[a.id], numbers[b.id]): owns for a, b, owns in ends if a and b and a.id != b.id}


def _ancestors(id: ObjectId, owners: dict[ObjectId, ObjectId]) -> list[ObjectId]:
    found = [id]
    while (owner := owners.get(found[-1])) and owner not in found:
        found.append(owner)
    return found[1:]
