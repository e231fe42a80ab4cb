"""How an instance is doing: conditions with reasons, and the phase that follows from them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from gitops.errors import Problem
from gitops.model import InstanceKey, ObjectId
from gitops.reconcile.changes import Outcome
from gitops.reconcile.inventory import Condition, Inventory
from gitops.reconcile.reasons import HoldReason

Phase = Literal["Processing", "Ready", "Error", "Deleting"]
Conditions = tuple[Condition, ...]
PHASES: tuple[Phase, ...] = ("Processing", "Ready", "Error", "Deleting")
# What has one of these reasons has not failed. It is still to be done.
UNFINISHED = ("Preempted", "Stopped", "Settling")
LATER = (HoldReason.ROLLOUT, HoldReason.STILL_NEEDED)
WORST_PHASE_FIRST: tuple[Phase, ...] = ("Error", "Deleting", "Processing", "Ready")
CHILD = "ChildNotReady"
_LONGEST_MESSAGE = 500

APPLYING = (Condition("Ready", False, "Applying"), Condition("Reconciling", True, "Applying"))
DELETING = Condition("Deleting", True, "LeftGit")
_READY = (Condition("Ready", True, "Applied"),)


class AppStatus(NamedTuple):
    """How an instance is doing, as far as its groups need to know."""

    key: InstanceKey
    groups: tuple[str, ...]
    phase: Phase
    message: str = ""


def conditions_of(undone: Mapping[ObjectId, Outcome], problems: Sequence[Problem] = ()) -> Conditions:
    """They name the first cause: a skipped or blocked object only follows from another."""
    causes = [(problem.reason, str(problem)) for problem in problems]
    ranked = sorted(undone.items(), key=lambda pair: (pair[1].reason in ("Skipped", "Blocked"), pair[0]))
    causes += [
        (outcome.reason, f"{id}: {outcome.message}")
        for id, outcome in ranked
        if outcome.reason not in (*UNFINISHED, HoldReason.PAUSED)
    ]
    if causes:
        reason, message = min(causes, key=lambda cause: cause[0] in LATER)
        return _unready(reason, message, is_passing=reason in LATER)
    return APPLYING if any(outcome.reason != HoldReason.PAUSED for outcome in undone.values()) else _READY


def phase_of(record: Inventory) -> Phase:
    true = {condition.type for condition in record.conditions if condition.status}
    if "Deleting" in true:
        return "Deleting"
    return "Ready" if "Ready" in true else "Processing" if "Reconciling" in true or not record.conditions else "Error"


def app_status_of(record: Inventory) -> AppStatus:
    return AppStatus(
        record.key, record.groups, phase_of(record), next((condition.message for condition in record.conditions), "")
    )


def rolled_up(records: Collection[Inventory], elsewhere: Iterable[AppStatus]) -> dict[InstanceKey, Conditions]:
    """The conditions of each group that has no trouble of its own: Ready if its children are, and else the worst."""
    own = {record.key: record for record in records if record.is_stored and record.conditions}
    calm = {key for key, record in own.items() if record.conditions[0].status or record.conditions[0].reason == CHILD}
    troubled = [app_status_of(record) for record in own.values() if record.key not in calm]
    worst: dict[InstanceKey, AppStatus] = {}
    for child in sorted(
        (*troubled, *elsewhere), key=lambda app_status: (WORST_PHASE_FIRST.index(app_status.phase), app_status.key)
    ):
        for group in child.groups if child.phase != "Ready" else ():
            worst.setdefault(InstanceKey(group), child)
            worst.setdefault(InstanceKey(group, child.key.cluster), child)

    def conditions(key: InstanceKey) -> Conditions:
        leaving = (DELETING,) if DELETING in own[key].conditions else ()
        if (child := worst.get(key)) is None:
            return (*_READY, *leaving)
        message = f"{child.key.title} is {child.phase}" + (f": {child.message}" if child.message else "")
        return (*_unready(CHILD, message, is_passing=child.phase != "Error"), *leaving)

    return {key: conditions(key) for key in calm if key in worst or own[key].conditions[0].reason == CHILD}


def _unready(reason: str, message: str, is_passing: bool) -> Conditions:
    ready = Condition("Ready", False, reason, message[:_LONGEST_MESSAGE])
    return (ready, Condition("Reconciling", True, reason)) if is_passing else (ready,)
