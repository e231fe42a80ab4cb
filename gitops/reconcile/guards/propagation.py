"""Passes a hold on to all that would go wrong without the held change."""

from __future__ import annotations

from collections.abc import Collection

from gitops.core.structs import replace
from gitops.model import NAMESPACE, ObjectId
from gitops.reconcile.changes import Change, Hold, Policy
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.edges import gate, is_gate
from gitops.reconcile.graph.waves import gate_name
from gitops.reconcile.plan.delete_order import successors_of
from gitops.reconcile.reasons import HoldReason


def with_blocks(changes: list[Change], desired: Desired, policy: Policy) -> list[Change]:
    """A held write holds what needs it, and its instance's deletes: one of them may be what it was to succeed."""
    by_id, graph = {change.id: change for change in changes}, desired.graph
    awaited = {name for instance in desired.instances for name in instance.depends_on}
    holds = {
        change.id: change.hold
        for change in changes
        if change.hold and _is_in_the_way(change, change.hold, desired, awaited)
    }
    blockers = {id: id for id in holds}
    instances = {desired.instance_of[id].key: id for id in reversed(blockers)}
    # What a paused object was to stop using, it still uses.
    behind = {
        change.id: change
        for change in changes
        if change.hold and change.hold.reason == HoldReason.PAUSED and _is_gits_doing(change)
    }
    holds |= {id: change.hold for id, change in behind.items() if change.hold}
    instances = {change.instance: id for id, change in behind.items()} | instances
    failed = (gate(gate_name(instance.key.app)) for instance in desired.instances if instance.state == "failed")
    blockers |= {id: id for id in failed if id in graph.needs}
    if not blockers and not instances:
        return changes

    def blocked(cause: ObjectId, lead: str) -> Hold:
        if is_gate(cause):
            return Hold(HoldReason.BLOCKED, f"{lead} {cause.name}, which failed.")
        state = {
            HoldReason.NOT_CHOSEN: "--only leaves out",
            HoldReason.ROLLOUT: "waits for its rollout",
            HoldReason.PAUSED: "is paused",
        }.get(holds[cause].reason, "is held")
        return Hold(
            HoldReason.ROLLOUT if holds[cause].reason == HoldReason.ROLLOUT else HoldReason.BLOCKED,
            f"{lead} {cause}, which {state}.",
        )

    for id in graph.needs:
        cause = next((blockers[edge.target] for edge in graph.needs[id] if edge.target in blockers), None)
        if cause and id not in blockers:
            blockers[id] = cause
            if id in by_id:
                by_id[id] = replace(by_id[id], hold=blocked(cause, "it needs"))
    # What succeeds a removed App can be in any other.
    if successor := next(
        (id for id, hold in holds.items() if hold.reason == HoldReason.ROLLOUT and by_id[id].verb == "create"), None
    ):
        instances |= {instance.key: successor for instance in desired.instances if instance.is_removed}
    unmade = {
        change.instance: blockers.get(id, id)
        for id, change in by_id.items()
        if change.hold and (id in blockers or id in behind)
    }
    for key, successors in successors_of(changes, policy).items():
        for other in sorted(successors & unmade.keys())[:1]:
            instances.setdefault(key, unmade[other])
    for id, change in by_id.items():
        if change.verb == "delete" and not change.hold and change.instance in instances:
            by_id[id] = replace(change, hold=blocked(instances[change.instance], "deletes wait for"))
    return list(by_id.values())


def _is_gits_doing(change: Change) -> bool:
    is_new = change.verb == "create" and not change.vanished
    return change.write is not None and (is_new or not all(field.drift for field in change.fields))


def _is_in_the_way(change: Change, hold: Hold, desired: Desired, awaited: Collection[str]) -> bool:
    """A Namespace that someone else owns is there all the same. So is what --only leaves, if at an old revision."""
    if change.id not in desired.graph.resources or hold.reason == HoldReason.PAUSED:
        return False
    if hold.reason in (HoldReason.NOT_CHOSEN, HoldReason.ROLLOUT) and change.verb == "create":
        return True
    return change.id.group_kind != NAMESPACE and (
        hold.reason != HoldReason.NOT_CHOSEN or change.instance.app in awaited
    )
