"""Places a part of the graph for drawing. Ten thousand boxes show nothing, so it comes a page at a time."""

from __future__ import annotations

from collections.abc import Sequence

import igraph

from gitops.insight.network import Network
from gitops.model import ObjectId
from gitops.report.documents import Json

PAGE = 200
_ALONE_IN_A_ROW = 4


def laid_out(network: Network, page: int) -> Json:
    """What hangs together stays together, and what is unhealthy comes first. Places are in columns and rows."""
    ids = list(network.nodes)
    numbers = {id: number for number, id in enumerate(ids)}
    # Everything needs its Namespace, which would tie it all into one knot.
    pairs = {
        (numbers[one.source], numbers[one.target]): one.kind == "owns"
        for one in network.links
        if one.kind != "namespace"
    }
    graph = igraph.Graph(len(ids), list(pairs), directed=True)

    def rank(members: Sequence[int]) -> tuple[int, bool, bool, ObjectId]:
        nodes = [network.nodes[ids[number]] for number in members]
        return (
            min(one.vitals.rank for one in nodes),
            not any(one.change for one in nodes),
            len(nodes) == 1,
            ids[members[0]],
        )

    pages: list[list[list[int]]] = [[]]
    for members in sorted(graph.connected_components("weak"), key=rank):
        for part in (members[start : start + PAGE] for start in range(0, len(members), PAGE)):
            if sum(map(len, pages[-1])) + len(part) > PAGE:
                pages.append([])
            pages[-1].append(part)
    places = _places(graph, pages[page := min(max(page, 0), len(pages) - 1)])
    nodes = [
        {
            "id": str(id),
            "kind": id.kind,
            "name": id.name,
            "health": node.vitals.status,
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


def _places(graph: igraph.Graph, parts: Sequence[Sequence[int]]) -> dict[int, tuple[float, float]]:
    places, top, alone = {}, 0.0, 0
    for members in parts:
        if len(members) == 1:
            top += 0 if alone % _ALONE_IN_A_ROW else 1
            places[members[0]], alone = (float(alone % _ALONE_IN_A_ROW), top - 1), alone + 1
            continue
        points = graph.induced_subgraph(members).layout_sugiyama().coords[: len(members)]
        lowest = min(across for across, _ in points)
        places |= {
            number: (layer, top + across - lowest)
            for number, (across, layer) in zip(sorted(members), points, strict=True)
        }
        top, alone = top + max(across for across, _ in points) - lowest + 1.3, 0
    return places
