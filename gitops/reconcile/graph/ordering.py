"""Orders the nodes of a graph in which some edges may give way. It uses no recursion, as chains can be long."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

from msgspec import Struct

Node = TypeVar("Node", bound=Hashable)


class Ordering(Struct, Generic[Node], frozen=True):
    order: list[Node]  # Each node follows all that it needs.
    dropped: set[tuple[Node, Node]]  # The edges that had to go for that to be possible.
    cycles: list[list[Node]]  # Those in which no edge could give way.


def order_nodes(needs: Mapping[Node, Mapping[Node, bool]]) -> Ordering[Node]:
    """`needs[a][b]` says that a follows b, and is True where that edge is firm. Every b is also a key."""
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
            cycle = _find_cycle(next(iter(waiting)), needs, waiting, result.dropped)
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
    node: Node, needs: Mapping[Node, Mapping[Node, bool]], waiting: Mapping[Node, int], dropped: set[tuple[Node, Node]]
) -> list[Node]:
    """Every waiting node needs another that waits, so a walk among them must come round."""
    path: dict[Node, int] = {}
    while node not in path:
        path[node] = len(path)
        node = next(other for other in needs[node] if other in waiting and (node, other) not in dropped)
    return list(path)[path[node] :]
