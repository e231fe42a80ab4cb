"""How an instance is doing: conditions with reasons, and the phase that follows from them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

from gitops.errors import Problem
from gitops.model import ObjectId
from gitops.reconcile.changes import Outcome
from gitops.reconcile.record import Condition, Record

Phase = Literal["Processing", "Ready", "Error", "Deleting"]
PHASES: tuple[Phase, ...] = ("Processing", "Ready", "Error", "Deleting")
# What has one of these reasons has not failed. It is still to be done.
UNFINISHED = ("Preempted", "Stopped", "Settling")
_LONGEST_MESSAGE = 500

APPLYING = (Condition("Ready", False, "Applying"), Condition("Reconciling", True, "Applying"))
DELETING = Condition("Deleting", True, "LeftGit")


def conditions_of(undone: Mapping[ObjectId, Outcome], problems: Sequence[Problem] = ()) -> tuple[Condition, ...]:
    """They name the first cause: a skipped or blocked object only follows from another."""
    causes = [(problem.reason, str(problem)) for problem in problems]
    ranked = sorted(undone.items(), key=lambda pair: (pair[1].reason in ("Skipped", "Blocked"), pair[0]))
    causes += [(one.reason, f"{id}: {one.message}") for id, one in ranked if one.reason not in UNFINISHED]
    if causes:
        reason, message = causes[0]
        return (Condition("Ready", False, reason, message[:_LONGEST_MESSAGE]),)
    return APPLYING if undone else (Condition("Ready", True, "Applied"),)


def phase_of(record: Record) -> Phase:
    true = {condition.type for condition in record.conditions if condition.status}
    if "Deleting" in true:
        return "Deleting"
    return "Ready" if "Ready" in true else "Processing" if "Reconciling" in true or not record.conditions else "Error"
