"""Lays out the graph for the page, 200 boxes at a time, because thousands of them are unreadable."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

from gitops.reconcile.graph.ordering import order_nodes
from gitops.report.documents import Json
from gitops.status.network import Network
from gitops.web.folding import Box, boxes_of

_PAGE_SIZE = 200
_ISOLATED_PER_ROW = 4  # Nodes without edges are put side by side.

_Point = tuple[float, float]  # Column and row.


def lay_out(network: Network, page: int | None, selected: str = "", unfolded: Collection[str] | None = None) -> Json:
    """Keeps connected boxes together, with the unhealthy first. With no `page`, it is the one that has `selected`."""
    boxes, edges = boxes_of(network, selected, unfolded)
    pages: list[list[list[int]]] = [[]]
    for members in _components(boxes, edges):
        for chunk in (members[start : start + _PAGE_SIZE] for start in range(0, len(members), _PAGE_SIZE)):
            if sum(map(len, pages[-1])) + len(chunk) > _PAGE_SIZE:
                pages.append([])
            pages[-1].append(chunk)
    if page is None:
        page_of = {boxes[box].id: number for number, chunks in enumerate(pages) for chunk in chunks for box in chunk}
        page = page_of.get(selected, 0)
    page = min(page, len(pages) - 1)
    points = _stack(pages[page], list(edges))
    nodes = [{**boxes[number].document, "x": x, "y": y} for number, (x, y) in points.items()]
    order = {number: index for index, number in enumerate(points)}
    arrows = [[order[a], order[b], owns] for (a, b), owns in edges.items() if a in order and b in order]
    return {"nodes": nodes, "edges": arrows, "page": page, "pages": len(pages), "total": len(network.nodes)}


def _components(boxes: Sequence[Box], edges: Iterable[tuple[int, int]]) -> Iterator[list[int]]:
    """The worst component comes first. In each, the boxes in trouble come first, and then their nearest neighbours."""
    neighbours: list[list[int]] = [[] for _ in boxes]
    for source, target in edges:
        neighbours[source].append(target)
        neighbours[target].append(source)

    def rank(number: int) -> tuple[object, ...]:
        return *boxes[number].rank, not neighbours[number], number

    def reached_from(starts: Iterable[int]) -> list[int]:
        members = list(starts)
        seen = set(members)
        for member in members:
            members += sorted(new := set(neighbours[member]) - seen)
            seen |= new
        return members

    visited = set[int]()
    for start in sorted(range(len(boxes)), key=rank):
        if start in visited:
            continue
        visited.update(members := reached_from([start]))
        troubled = sorted((number for number in members if not boxes[number].is_quiet), key=rank)
        yield reached_from(troubled) if troubled else sorted(members)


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
    """Every edge points to a later column. Each node is placed near its topmost predecessor."""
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
            member: min([points[source][1] for source in sources[member] if source in points] or [0])
            for member in members
            if columns[member] == column
        }
        row = -1.0
        for member in sorted(wanted, key=wanted.__getitem__):
            points[member] = (column, row := max(row + 1, wanted[member]))
    return points
