"""Passes a hold on to all that would go wrong without the held change."""

from __future__ import annotations

from dataclasses import replace

from gitops.model import NAMESPACE
from gitops.reconcile.changes import Change, Hold
from gitops.reconcile.desired import Desired
from gitops.reconcile.edges import gate, is_gate


def with_blocks(changes: list[Change], desired: Desired) -> list[Change]:
    """A held write holds what needs it, and its instance's deletes: one of them may be what it was to succeed."""
    by_id = {change.id: change for change in changes}
    graph = desired.graph
    # A Namespace that someone else owns is there all the same.
    blockers = {
        change.id: change.id
        for change in changes
        if change.hold and change.id in graph.resources and change.id.group_kind != NAMESPACE
    }
    instances = {desired.instance_of[id].key: id for id in reversed(blockers)}
    failed = (gate(f"App {one.key.app}", one.key.cluster) for one in desired.instances if one.state == "failed")
    blockers |= {id: id for id in failed if id in graph.needs}
    if not blockers:
        return changes
    for id in graph.needs:
        cause = next((blockers[edge.target] for edge in graph.needs[id] if edge.target in blockers), None)
        if cause and id not in blockers:
            blockers[id] = cause
            if id in by_id:
                by_id[id] = replace(
                    by_id[id],
                    hold=Hold(
                        "Blocked",
                        f"it needs {cause.name}, which failed."
                        if is_gate(cause)
                        else f"it needs {cause}, which is held.",
                    ),
                )
    for id, change in by_id.items():
        if change.verb == "delete" and not change.hold and change.instance in instances:
            message = f"deletes wait until all else is applied, and {instances[change.instance]} is held."
            by_id[id] = replace(change, hold=Hold("Blocked", message))
    return list(by_id.values())
