"""The guards of rollout control: approvals, windows, steps, and what a rollback may and may not do."""

from __future__ import annotations

from collections.abc import Iterator

from gitops.core.reasons import HoldReason
from gitops.model import CRD, InstanceKey
from gitops.reconcile.changes import Change, Verb
from gitops.reconcile.guards.rules import Objection, is_repair
from gitops.reconcile.instance import Instance
from gitops.reconcile.plan.draft import DraftPlan
from gitops.rollout.gates import Gate
from gitops.rollout.rollout import approve_command
from gitops.rollout.windows import opening

_RETRIED = (HoldReason.UNREADABLE, HoldReason.PAUSED)


def _instances(change: Change, draft: DraftPlan) -> Iterator[Instance]:
    """The App that gets the object, and the one that has it."""
    yield (own := draft.instance(change))
    holder = draft.inventories.holder_of(change.id)
    if holder not in (None, own.key) and not own.is_rolled_back_by_hand and holder in draft.desired.by_key:
        yield draft.desired.by_key[holder]


def _gates(change: Change, draft: DraftPlan) -> Iterator[tuple[InstanceKey, Gate]]:
    """Repairs of drift pass, except in a rollback, whose own writes look like drift until they are recorded."""
    if not draft.policy.gates or (change.is_only_adopted and change.live and change.live.tool):
        return  # It deploys nothing.
    for instance in _instances(change, draft):
        gate = draft.policy.gates.get(instance.key)
        if gate and (gate.is_rolling_back or not is_repair(change, draft)):
            yield instance.key, gate


def rolled_back(change: Change, draft: DraftPlan) -> Objection | None:
    for key, gate in _gates(change, draft):
        if gate.rolled_back and key == change.instance:
            command = approve_command(draft.policy.project, key)
            message = f"it failed, and {'is being' if gate.is_rolling_back else 'was'} rolled back."
            return Objection(message, f"Commit a fix. To try the same again, run: {command}")
    return None


def needs_approval(change: Change, draft: DraftPlan) -> Objection | None:
    for key, gate in _gates(change, draft):
        if gate.needs_approval:
            command = approve_command(draft.policy.project, key)
            return Objection(f"{_origin(change, key)}it waits for approval.", f"To deploy it, run: {command}")
    return None


def outside_window(change: Change, draft: DraftPlan) -> Objection | None:
    for key, gate in _gates(change, draft):
        if gate.is_outside_window:
            return Objection(f"{_origin(change, key)}{opening(gate.opens_at)}.")
    return None


def _origin(change: Change, key: InstanceKey) -> str:
    return "" if key == change.instance else f"{key.title} has it now, and "


def waits_for_rollout(change: Change, draft: DraftPlan) -> Objection | None:
    """Repairs of drift do not wait."""
    for key, gate in _gates(change, draft):
        if failure := gate.failed_elsewhere:
            return Objection(f"the rollout of {key.app} has stopped at {failure.cluster}: {failure.message}")
    if draft.policy.waiting:
        for instance in _instances(change, draft):
            if instance.pin and instance.pin.skips_steps:
                continue
            for name in instance.step_givers:
                why = draft.policy.waiting.get(InstanceKey(name, instance.key.cluster))
                if why and not is_repair(change, draft):
                    return Objection(why)
            if instance.controls.has_steps:
                break  # They order the move too. The App that it leaves may have other changes that never finish.
    return None


def cannot_go_back(change: Change, draft: DraftPlan) -> Objection | None:
    """It takes the place of any other hold, which would block the rest of the rollback."""
    if not draft.policy.is_rollback or (change.hold and change.hold.reason in _RETRIED):
        return None
    if change.id.group_kind == CRD and change.verb in (Verb.UPDATE, Verb.REPLACE):
        return Objection("objects may already be stored under the newer definition.")
    if change.id.group_kind == ("batch", "Job") and change.verb in (Verb.CREATE, Verb.REPLACE):
        return Objection("it has run already.")
    if change.hold:
        return Objection(change.hold.message)
    preview = draft.observed.previews.get(change.id)
    is_final = change.refusal and not (preview and preview.may_pass_later)
    return Objection(f"the server refuses it: {change.refusal}") if is_final else None


def not_added_by_failure(change: Change, draft: DraftPlan) -> Objection | None:
    deletes = draft.policy.rollback_deletes
    if deletes is None or change.verb not in (Verb.DELETE, Verb.ORPHAN):
        return None
    why = deletes.get(change.id, "the failed commit did not create it.")
    return Objection(why) if why else None


def kept_for_rollback(change: Change, draft: DraftPlan) -> Objection | None:
    if change.verb != Verb.DELETE or change.hold or change.instance not in draft.policy.on_trial:
        return None
    if change.id in draft.in_the_way or change.instance.is_asset:
        return None
    # If nothing else changes, the deletes are the very thing that is on trial.
    if change.instance not in draft.trying:
        return None
    return Objection("it stays until the commit is healthy, since a rollback would need it.")
