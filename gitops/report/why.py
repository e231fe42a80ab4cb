"""`gitops why`, as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator

from gitops.model import ObjectId
from gitops.reconcile.graph.edges import is_gate
from gitops.report.documents import Json, change_document
from gitops.report.status import cause_document, cause_lines, coloured, pause_document
from gitops.report.terminal import Line
from gitops.report.text import field_lines
from gitops.status.cluster_view import Link
from gitops.status.why import Why

_SHOWN = 20


def why_lines(why: Why) -> list[Line]:
    lines: list[Line] = [[(str(why.view.shown(why.node.id)), "bold")]]
    for title, found in why_sections(why):
        lines += [[(f"  {'' if number else title:<13}", "dim"), *line] for number, line in enumerate(found)]
    return lines


def why_sections(why: Why) -> Iterator[tuple[str, list[Line]]]:
    node, change, about = why.node, why.node.change, why_document(why)

    def plain(*texts: object) -> list[Line]:
        said = [str(text) for text in texts if text]
        return [
            [(text, "")] for text in (*said[:_SHOWN], *([f"and {len(said) - _SHOWN} more"] if said[_SHOWN:] else ()))
        ]

    def related(key: str) -> list[Line]:
        details = ((link["id"], link["field"] or link["why"]) for link in about[key])
        return plain(*(id if detail == "owns" else f"{id}  ({detail})" for id, detail in details))

    at = f" at {about['commit'][:7]}" if about["commit"] else ""
    origin = f"{node.location}{at}" if why.is_in_git else node.location and f"{node.location}, when it was applied"
    yield "From", plain(origin, why.changed_in[0] and f"last changed in {why.changed_in[0][:7]}: {why.changed_in[1]}")
    owner = about["owner"]
    names = (node.instance.app and node.instance.title, *(f"in the group {name}" for name in reversed(owner["groups"])))
    whose = ", ".join(filter(None, (owner["project"] and f"project {owner['project']}", *names, owner["tool"])))
    yield "Owner", plain(whose) + related("ownedBy")
    yield "State", [[coloured(node.object_health.status), *([(", ", ""), coloured(node.sync)] if node.sync else [])]]
    yield "Cause", list(cause_lines(why.causes, ""))
    yield "Paused", plain(*(f"{pause.title} is {pause}" for pause in why.pauses))
    yield (
        "To do",
        [*plain(change.verb), *(line for field in change.fields for line in field_lines(field))] if change else [],
    )
    yield "Held", plain(*f"{change.hold.reason}: {change.hold}".splitlines()) if change and change.hold else []
    yield "Waiting for", plain(*(f"{wait['id']} {wait['until']}" for wait in about["waitingFor"]))
    yield "Note", plain(*(line for notice in why.notices for line in notice.message.splitlines()))
    yield from (("Needs", related("needs")), ("Needed by", related("neededBy")), ("Owns", related("owns")))


def why_document(why: Why) -> Json:
    view, node, live = why.view, why.node, why.node.live
    instance = view.context.desired.by_key[node.instance]
    record = view.context.records.by_instance[node.instance]

    def name(id: ObjectId) -> str:
        return id.name if is_gate(id) else str(view.shown(id))

    def ends(is_owner: bool, is_source: bool) -> list[Json]:
        links: Iterator[Link] = (
            link for link in why.links if (link.kind == "owns") == is_owner and (link.source == node.id) == is_source
        )
        return [
            {"id": name(link.target if is_source else link.source), "why": link.kind, "field": link.field or None}
            for link in links
        ]

    return {
        "id": name(node.id),
        "source": node.location and str(node.location),
        "inGit": why.is_in_git,
        "commit": (why.is_in_git and view.cycle.project.source.commit) or None,
        "changedIn": why.changed_in[0] or None,
        "applied": (node.location and record.applied) or None,
        "owner": {
            "project": (live and live.project) or (node.location and view.cycle.destination.project_name) or None,
            "app": node.instance.app or None,
            "cluster": node.instance.cluster or None,
            "groups": list(instance.groups),
            "tool": live and live.tool and live.tool.description,
        },
        "health": node.object_health.status,
        "sync": node.sync,
        "causes": cause_document(why.causes),
        "change": node.change and change_document(node.change, None),
        "waitingFor": [{"id": name(id), "until": until} for id, until in why.waiting_for],
        "pauses": list(map(pause_document, why.pauses)),
        "notes": [{"reason": notice.reason, "message": notice.message} for notice in why.notices],
        "needs": ends(False, True),
        "neededBy": ends(False, False),
        "owns": ends(True, True),
        "ownedBy": ends(True, False),
    }
