"""Spreads a hold to the changes that would go wrong without the held change. These are held as `Blocked`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from gitops.core.reasons import DELAYS, GATED, HoldReason
from gitops.core.structs import replace
from gitops.model import NAMESPACE, InstanceKey, ObjectId
from gitops.reconcile.changes import Change, Hold, Verb
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.ordering import gate, is_gate
from gitops.reconcile.graph.waves import gate_name
from gitops.reconcile.guards.rules import is_repair
from gitops.reconcile.guards.table import Stage, hold_for
from gitops.reconcile.instance import Instance
from gitops.reconcile.plan.delete_order import successors_of
from gitops.reconcile.plan.draft import DraftPlan

_CAUSES = {
    HoldReason.NOT_CHOSEN: "--only leaves out",
    HoldReason.ROLLOUT: "waits for its rollout",
    HoldReason.PAUSED: "is paused",
    HoldReason.HANDS_OFF: "is marked for Flux to skip",
    HoldReason.APPROVAL: "waits for approval",
    HoldReason.WINDOW: "waits for its window",
    HoldReason.ROLLED_BACK: "is rolled back",
}
_PAUSES = (HoldReason.PAUSED, HoldReason.HANDS_OFF)
# A delete with one of these holds protects data. The object stays, and a reinstall continues without it.
PROTECTS_DATA = frozenset(
    {
        HoldReason.GUARDED_KIND,
        HoldReason.NEEDS_CONFIRMATION,
        HoldReason.CASCADE_TO_GUARDED,
        HoldReason.CASCADE_TO_KEPT,
        HoldReason.CASCADE_TO_WANTED,
        HoldReason.USED_BY_OTHER_PROJECT,
    }
)


def blocked(message: str) -> Hold:
    return Hold(HoldReason.BLOCKED, message)


_Reasons = Mapping[ObjectId, HoldReason]


def block_dependents(draft: DraftPlan) -> None:
    """A held write blocks its dependents. It also blocks its App's deletes, since it may succeed a deleted object."""
    if draft.policy.read_only:
        return
    reasons = {id: change.hold.reason for id, change in draft.changes.items() if change.hold}
    roots = _blocking_writes(draft, reasons)
    # A paused write blocks only deletes: the live object still uses what the write would have stopped using.
    paused = [id for id in reasons if reasons[id] in _PAUSES and _comes_from_git(draft.changes[id], draft)]
    causes = _block_writes(draft, roots, reasons)
    if not causes and not paused:
        return
    app_causes = _causes_for_deletes(draft, roots, paused, causes, reasons)
    for change in draft.with_verb(Verb.DELETE):
        if not change.hold and change.instance in app_causes:
            draft.put(replace(change, hold=_blocked_by("deletes wait for", app_causes[change.instance], reasons)))


def _blocking_writes(draft: DraftPlan, reasons: _Reasons) -> list[ObjectId]:
    awaited = {name for instance in draft.desired.instances for name in instance.depends_on}
    roots = []
    for id, reason in reasons.items():
        change = draft.changes[id]
        if _blocks_dependents(change, reason, draft.desired, awaited) and not _is_met(change, draft):
            roots.append(id)
    return roots


def _block_writes(draft: DraftPlan, roots: list[ObjectId], reasons: _Reasons) -> dict[ObjectId, ObjectId]:
    """Returns, for each object that is blocked, the held write or the failed App's gate that it all starts from."""
    needs, causes = draft.desired.graph.needs, {id: id for id in roots}
    for instance in draft.desired.instances:
        if _is_never_ready(instance, draft) and (failed := gate(gate_name(instance.key.app))) in needs:
            causes[failed] = failed
    if not causes:
        return causes
    for id, edges in needs.items():
        cause = next((causes[edge.target] for edge in edges if edge.target in causes), None)
        if cause is None or id in causes:
            continue
        causes[id], change = cause, draft.changes.get(id)
        # What is deployed did without the change that waits, so its drift is still repaired.
        if change and not (reasons.get(cause) in GATED and is_repair(change, draft)):
            draft.put(replace(change, hold=_blocked_by("it needs", cause, reasons)))
    return causes


def _causes_for_deletes(
    draft: DraftPlan,
    roots: list[ObjectId],
    paused: list[ObjectId],
    causes: Mapping[ObjectId, ObjectId],
    reasons: _Reasons,
) -> dict[InstanceKey, ObjectId]:
    """For each App, the write that its deletes wait for."""
    desired, changes = draft.desired, draft.changes
    found = {changes[id].instance: id for id in paused}
    for id in reversed(roots):
        found[desired.instance_of[id].key] = id
    # The successor of a removed App can be in any other App.
    if creates := [id for id in roots if reasons[id] in GATED and changes[id].verb == Verb.CREATE]:
        found |= {instance.key: creates[0] for instance in desired.instances if instance.is_removed}
    stuck = {*causes, *paused}
    incomplete = {change.instance: causes.get(id, id) for id, change in changes.items() if id in stuck}
    for key, successors in successors_of(changes.values(), draft.policy).items():
        if waiting_for := successors & incomplete.keys():
            found.setdefault(key, incomplete[min(waiting_for)])
    return found


def _is_never_ready(instance: Instance, draft: DraftPlan) -> bool:
    """A suspended object of Flux keeps its last status, and has none if it was never applied."""
    is_new = instance.key.is_deployer and not draft.inventories.by_instance[instance.key].is_stored
    return instance.state == "failed" or (instance.state == "suspended" and is_new)


def _blocked_by(lead: str, cause: ObjectId, reasons: _Reasons) -> Hold:
    if is_gate(cause):
        return blocked(f"{lead} {cause.name}, which is not ready.")
    message = f"{lead} {cause}, which {_CAUSES.get(reasons[cause], 'is held')}."
    return Hold(reasons[cause], message) if reasons[cause] in DELAYS else blocked(message)


def _is_met(change: Change, draft: DraftPlan) -> bool:
    """Of a dependency that another tool still manages, only the live objects count. They have to be healthy."""
    if change.instance in draft.elsewhere:
        return True
    return change.is_only_adopted and change.hold is not None and change.hold.reason == HoldReason.NOT_CHOSEN


def _comes_from_git(change: Change, draft: DraftPlan) -> bool:
    """Whether it is a write that does more than repair drift."""
    is_new = change.verb == Verb.CREATE and not change.vanished
    # A field counts as drift once someone has edited it by hand, even if Git has changed it too.
    is_edited = change.hook is None and not is_repair(change, draft)
    return change.write is not None and (is_new or is_edited or not all(field.drift for field in change.fields))


def _blocks_dependents(change: Change, reason: HoldReason, desired: Desired, awaited: Collection[str]) -> bool:
    if change.id not in desired.graph.resources or reason in (*_PAUSES, HoldReason.NOT_ROLLED_BACK):
        return False
    if reason in (HoldReason.NOT_CHOSEN, *GATED) and change.verb == Verb.CREATE:
        return True
    # A Namespace is usable even if someone else owns it. So is an outdated object that --only leaves out.
    return change.id.group_kind != NAMESPACE and (reason != HoldReason.NOT_CHOSEN or change.instance.app in awaited)


def block_reinstalls(draft: DraftPlan) -> None:
    """Half a reinstall would leave two releases or none, so a hold on any of its changes holds them all."""
    for new, old in draft.reinstalls.items():
        writes = [change for change in draft.changes.values() if change.instance == new and change.write]
        deletes = [change for change in draft.with_verb(Verb.DELETE) if change.instance == old]
        losses = [*deletes, *(change for change in writes if change.immutable)]
        # A reinstall deletes the release's history and reruns its install hooks, even if it deletes no object.
        releases = draft.inventories.by_instance[old].releases if not losses else ()
        losses += (Change(Verb.DELETE, release.id.secret(1), old) for release in releases)
        holds = (hold_for(loss, draft, Stage.REINSTALL) for loss in losses)
        hold = _reinstall_blocker(writes, deletes) or next(filter(None, holds), None)
        for change in (*writes, *deletes):
            draft.put(replace(change, reinstalls=True, hold=change.hold or hold))


def _reinstall_blocker(writes: Sequence[Change], deletes: Sequence[Change]) -> Hold | None:
    for change in (*writes, *deletes):
        if change.hold and change.hold.reason in (*GATED, HoldReason.NOT_CHOSEN):
            return change.hold
        if change.hold and (change.write or change.hold.reason not in PROTECTS_DATA):
            return blocked(f"the reinstall waits for {change.id}, which is held.")
        # An address or a port becomes free once the old Service is deleted.
        if change.refusal and "already allocated" not in change.refusal and deletes:
            return blocked(f"the reinstall waits for {change.id}, which is refused: {change.refusal}")
    return None
