"""Lays out the graph for the page, 200 nodes at a time, because thousands of boxes are unreadable."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from gitops.model import ObjectId
from gitops.reconcile.graph.ordering import order_nodes
from gitops.report.documents import Json
from gitops.status.network import Network

_PAGE_SIZE = 200
_ISOLATED_PER_ROW = 4  # Nodes without edges are put side by side.

_Point = tuple[float, float]  # Column and row.


def lay_out(network: Network, page: int) -> Json:
    """Keeps connected nodes together, with the unhealthy first."""
    ids, nodes = list(network.nodes), list(network.nodes.values())
    numbers = {id: number for number, id in enumerate(ids)}
    # Edges to Namespaces are left out, because they would connect everything.
    links = (link for link in network.links if link.kind != "namespace")
    edges = {(numbers[link.source], numbers[link.target]): link.kind == "owns" for link in links}

    def rank(members: Sequence[int]) -> tuple[int, bool, bool, ObjectId]:
        worst_health = min(nodes[number].object_health.rank for number in members)
        return worst_health, not any(nodes[number].change for number in members), len(members) == 1, ids[members[0]]

    pages: list[list[list[int]]] = [[]]
    for members in sorted(_components(len(ids), edges), key=rank):
        for chunk in (members[start : start + _PAGE_SIZE] for start in range(0, len(members), _PAGE_SIZE)):
            if sum(map(len, pages[-1])) + len(chunk) > _PAGE_SIZE:
                pages.append([])
            pages[-1].append(chunk)
    page = min(max(page, 0), len(pages) - 1)
    points = _stack(pages[page], list(edges))
    boxes = []
    for number, (x, y) in points.items():
        id, state = ids[number], {"health": nodes[number].object_health.status, "sync": nodes[number].sync}
        boxes.append({"id": str(id), "kind": id.kind, "name": id.name, **state, "x": x, "y": y})
    order = {number: index for index, number in enumerate(points)}
    arrows = [[order[a], order[b], owns] for (a, b), owns in edges.items() if a in order and b in order]
    return {"nodes": boxes, "edges": arrows, "page": page, "pages": len(pages), "total": len(ids)}


def _components(count: int, edges: Iterable[tuple[int, int]]) -> Iterator[list[int]]:
    neighbours: list[list[int]] = [[] for _ in range(count)]
    for source, target in edges:
        neighbours[source].append(target)
        neighbours[target].append(source)
    visited = set[int]()
    for start in (number for number in range(count) if number not in visited):
        members = [start]
        visited.add(start)
        for member in members:
            members += (new := set(neighbours[member]) - visited)
            visited |= new
        yield sorted(members)


def _stack(components: Sequence[Sequence[int]], edges: Sequence[tuple[int, int]]) -> dict[int, _Point]:
    """Places each component below the previous one."""
    placed, top, isolated = dict[int, _Point](), 0.0, 0
    for members in components:
        if len(members) == 1:
            top += 0 if isolated % _ISOLATED_PER_ROW else 1
            placed[members[0]], isolated = (float(isolated % _ISOLATED_PER_ROW), top - 1), isolated + 1
            continue
        points = layered(members, edges)
        placed |= {member: (points[member][0], top + points[member][1]) for member in members}
        top, isolated = top + max(row for _, row in points.values()) + 1.3, 0
    return placed


def layered(members: Sequence[int], edges: Iterable[tuple[int, int]]) -> dict[int, _Point]:
    """Every edge points to a later column. Each node is placed near the mean row of its predecessors."""
    sources: dict[int, dict[int, bool]] = {member: {} for member in members}
    for source, target in edges:
        if source != target and source in sources and target in sources:
            sources[target][source] = False
    columns: dict[int, int] = {}
    for member in order_nodes(sources).order:
        columns[member] = max((columns[source] + 1 for source in sources[member] if source in columns), default=0)
    points: dict[int, _Point] = {}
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
