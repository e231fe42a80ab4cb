"""Places a part of the graph for drawing. Ten thousand boxes show nothing, so it comes a page at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from gitops.model import ObjectId
from gitops.reconcile.graph.ordering import order_nodes
from gitops.report.documents import Json
from gitops.status.network import Network

PAGE = 200
_ALONE_IN_A_ROW = 4

Edge = tuple[int, int]


def laid_out(network: Network, page: int) -> Json:
    """What hangs together stays together, and what is unhealthy comes first. Places are in columns and rows."""
    ids = list(network.nodes)
    numbers = {id: number for number, id in enumerate(ids)}
    # Everything needs its Namespace, which would tie it all into one knot.
    pairs = {
        (numbers[link.source], numbers[link.target]): link.kind == "owns"
        for link in network.links
        if link.kind != "namespace"
    }

    def rank(members: Sequence[int]) -> tuple[int, bool, bool, ObjectId]:
        nodes = [network.nodes[ids[number]] for number in members]
        return (
            min(node.object_health.rank for node in nodes),
            not any(node.change for node in nodes),
            len(nodes) == 1,
            ids[members[0]],
        )

    pages: list[list[list[int]]] = [[]]
    for members in sorted(_connected(len(ids), pairs), key=rank):
        for part in (members[start : start + PAGE] for start in range(0, len(members), PAGE)):
            if sum(map(len, pages[-1])) + len(part) > PAGE:
                pages.append([])
            pages[-1].append(part)
    places = _places(list(pairs), pages[page := min(max(page, 0), len(pages) - 1)])
    nodes = [
        {
            "id": str(id),
            "kind": id.kind,
            "name": id.name,
            "health": node.object_health.status,
            "sync": node.sync,
            "x": x,
            "y": y,
        }
        for number, (x, y) in places.items()
        for id, node in [(ids[number], network.nodes[ids[number]])]
    ]
    order = {number: index for index, number in enumerate(places)}
    edges = [[order[a], order[b], owns] for (a, b), owns in pairs.items() if a in order and b in order]
    return {"nodes": nodes, "edges": edges, "page": page, "pages": len(pages), "total": len(ids)}


def _connected(count: int, edges: Iterable[Edge]) -> Iterator[list[int]]:
    neighbours: list[list[int]] = [[] for _ in range(count)]
    for source, target in edges:
        neighbours[source].append(target)
        neighbours[target].append(source)
    seen = set[int]()
    for start in (number for number in range(count) if number not in seen):
        members = [start]
        seen.add(start)
        for member in members:
            members += (new := set(neighbours[member]) - seen)
            seen |= new
        yield sorted(members)


def _places(edges: Sequence[Edge], parts: Sequence[Sequence[int]]) -> dict[int, tuple[float, float]]:
    places, top, alone = dict[int, tuple[float, float]](), 0.0, 0
    for members in parts:
        if len(members) == 1:
            top += 0 if alone % _ALONE_IN_A_ROW else 1
            places[members[0]], alone = (float(alone % _ALONE_IN_A_ROW), top - 1), alone + 1
            continue
        points = layered(members, edges)
        places |= {member: (points[member][0], top + points[member][1]) for member in members}
        top, alone = top + max(row for _, row in points.values()) + 1.3, 0
    return places


def layered(members: Sequence[int], edges: Iterable[Edge]) -> dict[int, tuple[float, float]]:
    """Edges lead to a later column, and each node is as near as it can be to the rows that its edges come from."""
    sources: dict[int, dict[int, bool]] = {member: {} for member in members}
    for source, target in edges:
        if source != target and source in sources and target in sources:
            sources[target][source] = False
    columns: dict[int, int] = {}
    for member in order_nodes(sources).order:
        columns[member] = max((columns[source] + 1 for source in sources[member] if source in columns), default=0)
    points: dict[int, tuple[float, float]] = {}
    for column in sorted(set(columns.values())):
        wanted = {
            member: fmean([points[source][1] for source in sources[member] if source in points] or [0])
            for member in members
            if columns[member] == column
        }
        row = -1.0
        for member in sorted(wanted, key=wanted.__getitem__):
            points[member] = (column, row := max(row + 1, wanted[member]))
    return points
