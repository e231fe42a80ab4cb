"""`gitops why`, as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator

from gitops.model import ObjectId
from gitops.reconcile.graph.ordering import is_gate
from gitops.report.documents import Json, change_document
from gitops.report.graphs import link_document
from gitops.report.lists import truncated
from gitops.report.status import cause_document, cause_lines, coloured, pause_document, rollout_document
from gitops.report.terminal import Line
from gitops.report.text import field_lines
from gitops.status.why import Why

_MAX_LINES = 20


def why_lines(why: Why) -> list[Line]:
    lines: list[Line] = [[(str(why.view.shown(why.node.id)), "bold")]]
    for title, found in why_sections(why):
        lines += [[(f"  {'' if number else title:<13}", "dim"), *line] for number, line in enumerate(found)]
    return lines


def why_sections(why: Why) -> Iterator[tuple[str, list[Line]]]:
    node, change, document = why.node, why.node.change, why_document(why)

    def related(key: str) -> list[Line]:
        details = ((link["id"], link["field"] or link["why"]) for link in document[key])
        return _plain(*(id if detail == "owns" else f"{id}  ({detail})" for id, detail in details))

    at = f" at {document['commit'][:7]}" if document["commit"] else ""
    origin = f"{node.location}{at}" if why.is_in_git else node.location and f"{node.location}, when it was applied"
    yield "From", _plain(origin, why.changed_in[0] and f"last changed in {why.changed_in[0][:7]}: {why.changed_in[1]}")
    owner = document["owner"]
    names = (node.instance.app and node.instance.title, *(f"in the group {name}" for name in reversed(owner["groups"])))
    owners = ", ".join(filter(None, (owner["project"] and f"project {owner['project']}", *names, owner["tool"])))
    yield "Owner", _plain(owners) + related("ownedBy")
    state = [coloured(node.object_health.status), *([(", ", ""), coloured(node.sync)] if node.sync else [])]
    yield "State", [[*state, (f" ({node.mark})", "yellow")] if node.is_drifted or (change and change.hold) else state]
    yield "Cause", list(cause_lines(why.causes, ""))
    yield "Paused", _plain(*(f"{pause.title} is {pause}" for pause in why.pauses))
    yield "Rollout", _plain(*(f"{note['state']}: {note['message']}" for note in document["rollout"]))
    if change:
        yield "To do", [*_plain(change.verb), *(line for field in change.fields for line in field_lines(field))]
        yield "Held", _plain(*f"{change.hold.reason}: {change.hold}".splitlines()) if change.hold else []
    yield "Waiting for", _plain(*(f"{wait['id']} {wait['until']}" for wait in document["waitingFor"]))
    yield "Note", _plain(*(line for notice in why.notices for line in notice.message.splitlines()))
    yield from (("Needs", related("needs")), ("Needed by", related("neededBy")), ("Owns", related("owns")))


def why_document(why: Why) -> Json:
    view, node, live = why.view, why.node, why.node.live
    instance = view.context.desired.by_key[node.instance]
    inventory = view.context.inventories.by_instance[node.instance]

    def name(id: ObjectId) -> str:
        return id.name if is_gate(id) else str(view.shown(id))

    def links(owns: bool, outgoing: bool) -> list[Json]:
        return [
            {"id": name(link.target if outgoing else link.source), **link_document(link)}
            for link in why.links
            if (link.kind == "owns") == owns and (link.source == node.id) == outgoing
        ]

    return {
        "id": name(node.id),
        "source": node.location and str(node.location),
        "inGit": why.is_in_git,
        "commit": (why.is_in_git and view.cycle.project.source.commit) or None,
        "changedIn": why.changed_in[0] or None,
        "applied": (node.location and inventory.applied) or None,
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
        "rollout": rollout_document(view.context.rollout_notes(instance, view.cycle.clock.now())),
        "notes": [{"reason": notice.reason, "message": notice.message} for notice in why.notices],
        "needs": links(owns=False, outgoing=True),
        "neededBy": links(owns=False, outgoing=False),
        "owns": links(owns=True, outgoing=True),
        "ownedBy": links(owns=True, outgoing=False),
    }


def _plain(*texts: object) -> list[Line]:
    return [[(text, "")] for text in truncated([text for text in texts if text], _MAX_LINES)]
