"""`gitops graph`: as a tree, DOT, Mermaid or JSON."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gitops.model import InstanceKey, ObjectId
from gitops.report.documents import Json
from gitops.report.status import coloured
from gitops.report.terminal import Line, printable
from gitops.status.cluster_view import Link
from gitops.status.network import Network

_FILLS = {
    "Healthy": "#c8e6c9",
    "Progressing": "#fff3c4",
    "Degraded": "#ffcdd2",
    "Missing": "#ffcdd2",
    "Suspended": "#bbdefb",
    "Unknown": "#e0e0e0",
}
_DEEPEST_INDENT = 40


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
            "follows": network.follows.get(id, []),
        }
        for id, node in network.nodes.items()
    ]
    edges = [
        {
            "from": str(link.source),
            "to": str(link.target),
            "type": "owns" if link.kind == "owns" else "needs",
            "why": link.kind,
            "field": link.field or None,
        }
        for link in network.links
    ]
    return {"nodes": nodes, "edges": edges}


def tree_lines(network: Network, project: str) -> Iterator[Line]:
    """Beneath each object is what it owns, and a line for each thing that it needs but for its Namespace."""
    links: dict[ObjectId, list[Link]] = {}
    for link in {
        (link.source, link.target, link.kind == "owns"): link for link in network.links if link.kind != "namespace"
    }.values():
        links.setdefault(link.source, []).append(link)
    owned = {link.target for link in network.links if link.kind == "owns"}
    roots: dict[InstanceKey, list[ObjectId]] = {}
    for id in (id for id in network.nodes if id not in owned):
        roots.setdefault(network.nodes[id].instance, []).append(id)
    for key in sorted(roots):
        yield [(key.title if key.app else f"Project {project}", "bold")]
        pending: list[tuple[str, bool, ObjectId | str]] = [("", not n, id) for n, id in enumerate(reversed(roots[key]))]
        seen = set()
        while pending:
            indent, is_last, item = pending.pop()
            branch = (indent + ("└── " if is_last else "├── "), "dim")
            if isinstance(item, str):
                yield [branch, (item, "dim")]
                continue
            object_health, is_behind = network.nodes[item].object_health, network.nodes[item].sync == "OutOfSync"
            yield [
                branch,
                (f"{item}  ", ""),
                coloured(object_health.status),
                (", OutOfSync" if is_behind else "", "yellow"),
                (object_health.message and f"  {object_health.message}", "dim"),
            ]
            below: list[ObjectId | str] = [f"follows {name}" for name in network.follows.get(item, ())]
            below += [f"needs {link.target}" for link in links.get(item, ()) if link.kind != "owns"]
            below += [link.target for link in links.get(item, ()) if link.kind == "owns" and item not in seen]
            seen.add(item)
            indent = (indent + ("    " if is_last else "│   "))[: 4 * _DEEPEST_INDENT]
            pending += [(indent, not n, child) for n, child in enumerate(reversed(below))]


def dot_text(network: Network) -> str:
    def quoted(*texts: str) -> str:
        return (
            '"'
            + "\\n".join(
                printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for text in texts
            )
            + '"'
        )

    lines = ["digraph gitops {", "  rankdir=LR;", "  node [shape=box, style=filled];"]
    for id, node in network.nodes.items():
        label, fill = quoted(str(id), node.object_health.status), _FILLS[node.object_health.status]
        lines.append(f'  {quoted(str(id))} [label={label}, fillcolor="{fill}"];')
    for source, target, kind in _plain_links(network):
        lines.append(
            f'  {quoted(str(source))} -> {quoted(str(target))} [label="{kind}"{", style=dashed" * (kind == "needs")}];'
        )
    return "\n".join([*lines, "}\n"])


def mermaid_text(network: Network) -> str:
    numbers, lines = {id: number for number, id in enumerate(network.nodes)}, ["flowchart LR"]
    for id, node in network.nodes.items():
        label = re.sub(r"[^A-Za-z0-9./@-]", lambda match: f"#{ord(match[0])};", str(id))
        lines.append(f'  n{numbers[id]}["{label}<br>{node.object_health.status}"]:::{node.object_health.status}')
    for source, target, kind in _plain_links(network):
        lines.append(f"  n{numbers[source]} {'-->' if kind == 'owns' else '-.->'}|{kind}| n{numbers[target]}")
    return "\n".join([*lines, *(f"  classDef {name} fill:{fill},color:#000" for name, fill in _FILLS.items()), ""])


def _plain_links(network: Network) -> dict[tuple[ObjectId, ObjectId, str], None]:
    return dict.fromkeys(
        (link.source, link.target, "owns" if link.kind == "owns" else "needs") for link in network.links
    )
