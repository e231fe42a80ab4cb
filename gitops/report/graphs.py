"""`gitops graph`: as a tree, DOT, Mermaid or JSON."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from gitops.model import ObjectId
from gitops.report.documents import Json
from gitops.report.lists import grouped
from gitops.report.status import coloured
from gitops.report.terminal import Line, printable
from gitops.status.cluster_view import Link, ObjectView
from gitops.status.network import Network

_FILLS = {
    "Healthy": "#c8e6c9",
    "Progressing": "#fff3c4",
    "Degraded": "#ffcdd2",
    "Missing": "#ffcdd2",
    "Suspended": "#bbdefb",
    "Unknown": "#e0e0e0",
}
_MAX_DEPTH = 40  # Deeper levels of the tree are not indented further.


def graph_document(network: Network) -> Json:
    nodes = [
        {
            "id": str(id),
            "app": node.instance.app or None,
            "cluster": id.cluster or None,
            "source": node.location and str(node.location),
            "health": node.object_health.status,
            "message": node.object_health.message or None,
            "sync": node.sync,
            "mark": node.mark or None,
            "follows": network.follows.get(id, []),
        }
        for id, node in network.nodes.items()
    ]
    edges = [
        {"from": str(link.source), "to": str(link.target), "type": _edge_type(link), **link_document(link)}
        for link in network.links
    ]
    return {"nodes": nodes, "edges": edges}


def link_document(link: Link) -> Json:
    return {"why": link.kind, "field": link.field or None}


def tree_lines(network: Network, project: str) -> Iterator[Line]:
    """Under each object come its dependencies, except for its Namespace, and then the objects that it owns."""
    edges = grouped(_edges(link for link in network.links if link.kind != "namespace"), lambda edge: edge[0])
    owned = {link.target for link in network.links if link.kind == "owns"}
    roots = grouped((id for id in network.nodes if id not in owned), lambda id: network.nodes[id].instance)
    for key in sorted(roots):
        yield [(key.title if key.app else f"Project {project}", "bold")]
        stack: list[tuple[str, bool, ObjectId | str]] = [("", not n, id) for n, id in enumerate(reversed(roots[key]))]
        visited = set()
        while stack:
            indent, is_last, item = stack.pop()
            branch = (indent + ("└── " if is_last else "├── "), "dim")
            if isinstance(item, str):
                yield [branch, (item, "dim")]
                continue
            health, mark = network.nodes[item].object_health, network.nodes[item].mark
            state = [coloured(health.status), (mark and f", {mark}", "yellow")]
            yield [branch, (f"{item}  ", ""), *state, (health.message and f"  {health.message}", "dim")]
            children: list[ObjectId | str] = [f"follows {name}" for name in network.follows.get(item, ())]
            children += [f"needs {target}" for _, target, kind in edges.get(item, ()) if kind == "needs"]
            children += [target for _, target, kind in edges.get(item, ()) if kind == "owns" and item not in visited]
            visited.add(item)
            indent = (indent + ("    " if is_last else "│   "))[: 4 * _MAX_DEPTH]
            stack += [(indent, not n, child) for n, child in enumerate(reversed(children))]


def dot_text(network: Network) -> str:
    def escape(id: ObjectId) -> str:
        return printable(str(id)).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

    lines = ["digraph gitops {", "  rankdir=LR;", "  node [shape=box, style=filled];"]
    for id, node in network.nodes.items():
        lines.append(f'  "{escape(id)}" [label="{escape(id)}\\n{_caption(node)}", fillcolor="{_FILLS[_tone(node)]}"];')
    for source, target, kind in _edges(network.links):
        style = ", style=dashed" if kind == "needs" else ""
        lines.append(f'  "{escape(source)}" -> "{escape(target)}" [label="{kind}"{style}];')
    return "\n".join([*lines, "}\n"])


def mermaid_text(network: Network) -> str:
    numbers, lines = {id: number for number, id in enumerate(network.nodes)}, ["flowchart LR"]
    for id, node in network.nodes.items():
        label = re.sub(r"[^A-Za-z0-9./@-]", lambda match: f"#{ord(match[0])};", str(id))
        lines.append(f'  n{numbers[id]}["{label}<br>{_caption(node)}"]:::{_tone(node)}')
    for source, target, kind in _edges(network.links):
        lines.append(f"  n{numbers[source]} {'-->' if kind == 'owns' else '-.->'}|{kind}| n{numbers[target]}")
    return "\n".join([*lines, *(f"  classDef {name} fill:{fill},color:#000" for name, fill in _FILLS.items()), ""])


def _caption(node: ObjectView) -> str:
    return ", ".join(filter(None, (node.object_health.status, node.mark)))


def _tone(node: ObjectView) -> str:
    return "Progressing" if node.mark and node.is_healthy else node.object_health.status


def _edges(links: Iterable[Link]) -> Iterable[tuple[ObjectId, ObjectId, str]]:
    """Several references between the same two objects make one edge."""
    return dict.fromkeys((link.source, link.target, _edge_type(link)) for link in links)


def _edge_type(link: Link) -> str:
    return "owns" if link.kind == "owns" else "needs"
