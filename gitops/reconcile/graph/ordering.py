"""Edges, gates, and a topological sort that breaks cycles. It uses no recursion, since chains can be long."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterable, Mapping
from typing import Generic, Literal, NamedTuple, TypeVar

from msgspec import Struct

from gitops.core.fieldpath import Steps
from gitops.model import ObjectId

Why = Literal[
    "namespace", "crd", "reference", "owner", "depends-on", "stage", "member", "installed", "applied", "check"
]
Node = TypeVar("Node", bound=Hashable)


class Edge(NamedTuple):
    target: ObjectId
    why: Why
    field: Steps

    @property
    def awaits_health(self) -> bool:
        """Other edges wait only until their target is applied, although `installed` awaits health under --wait."""
        return self.why in ("depends-on", "crd", "member", "check")


class Ordering(Struct, Generic[Node], frozen=True):
    order: list[Node]  # Each node comes after its dependencies.
    dropped: set[tuple[Node, Node]]  # The edges that were removed to break cycles.
    cycles: list[list[Node]]  # The cycles that had only firm edges.


def gate(name: str) -> ObjectId:
    """A node that is reached when all its members are healthy. It orders whole groups with one edge per object."""
    return ObjectId("gitops", "Gate", "", name)


def is_gate(id: ObjectId) -> bool:
    return id.kind == "Gate" and id.group == "gitops"


def order_nodes(needs: Mapping[Node, Mapping[Node, bool]]) -> Ordering[Node]:
    """`needs[a][b]` means that a comes after b. It is False if the edge may be dropped. Every b must be a key too."""
    waiting = {node: len(needed) for node, needed in needs.items()}
    followers: dict[Node, list[Node]] = {}
    for node, needed in needs.items():
        for other in needed:
            followers.setdefault(other, []).append(node)
    result: Ordering[Node] = Ordering([], set(), [])
    ready = deque(node for node, count in waiting.items() if not count)

    def release(node: Node) -> None:
        waiting[node] -= 1
        if not waiting[node]:
            ready.append(node)

    while waiting:
        if not ready:
            cycle = _find_cycle(needs, waiting, result.dropped)
            edges = list(zip(cycle, [*cycle[1:], cycle[0]], strict=True))
            weakest = min(edges, key=lambda edge: needs[edge[0]][edge[1]])
            if needs[weakest[0]][weakest[1]]:
                result.cycles.append(cycle)
            result.dropped.add(weakest)
            release(weakest[0])
            continue
        node = ready.popleft()
        del waiting[node]
        result.order.append(node)
        for follower in followers.get(node, ()):
            if not result.dropped or (follower, node) not in result.dropped:
                release(follower)
    return result


def _find_cycle(
    needs: Mapping[Node, Iterable[Node]], waiting: dict[Node, int], dropped: set[tuple[Node, Node]]
) -> list[Node]:
    """Every waiting node needs another waiting node, so a walk among them must end in a cycle."""
    node = next(iter(waiting))
    path: dict[Node, int] = {}
    while node not in path:
        path[node] = len(path)
        node = next(other for other in needs[node] if other in waiting and (node, other) not in dropped)
    return list(path)[path[node] :]
