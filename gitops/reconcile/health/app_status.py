"""Derives the status of an App: its conditions, and the phase that follows from them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from gitops.core.enums import PlainStrEnum
from gitops.core.hidden_names import hide_names
from gitops.core.reasons import DELAYS, HoldReason, OutcomeReason
from gitops.errors import PendingError, Problem
from gitops.model import InstanceKey, ObjectId
from gitops.reconcile.changes import Change, Outcome
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Condition, Inventory
from gitops.reconcile.tenancy import LACKS_RIGHT
from gitops.rollout.notes import RolloutNote, RolloutState


class Phase(PlainStrEnum):
    """The worst comes first."""

    ERROR = "Error"
    DELETING = "Deleting"
    PROCESSING = "Processing"
    ELSEWHERE = "ManagedElsewhere"
    READY = "Ready"

    @property
    def rank(self) -> int:
        return list(Phase).index(self)

    @property
    def is_settled(self) -> bool:
        return self in (Phase.ELSEWHERE, Phase.READY)


Conditions = tuple[Condition, ...]
INTERRUPTED = (
    OutcomeReason.PREEMPTED,
    OutcomeReason.STOPPED,
    OutcomeReason.SETTLING,
)  # The change has not failed, and will be tried again.
# The App waits for its turn, for another cluster, for its health, or for its own fetch or render.
WAITING = (
    *DELAYS,
    HoldReason.STILL_NEEDED,
    HoldReason.KEPT_FOR_ROLLBACK,
    HoldReason.HANDS_OFF,
    HoldReason.READ_ONLY,
    RolloutState.SOAKING,
    RolloutState.PROGRESSING,
    PendingError.reason,
)
KNOCK_ON = (OutcomeReason.SKIPPED, HoldReason.BLOCKED)  # The change is stuck only because another one is.
CHILD = "ChildNotReady"
# With --wait, an App that has one of these reasons is not Ready until it is healthy.
_AWAITS_HEALTH = ("Applying", OutcomeReason.TIMEOUT, OutcomeReason.UNHEALTHY, OutcomeReason.UNKNOWN_ENDING)
_LONGEST_MESSAGE = 500

APPLYING = (Condition("Ready", False, "Applying"), Condition("Reconciling", True, "Applying"))
_DELETING = Condition("Deleting", True, "LeftGit")
_READY = (Condition("Ready", True, "Applied"),)


class AppStatus(NamedTuple):
    key: InstanceKey
    groups: tuple[str, ...]
    phase: Phase
    message: str = ""
    reason: str = ""


def conditions_of(
    instance: Instance,
    inventory: Inventory,
    unfinished: Mapping[ObjectId, Outcome],
    problems: Sequence[Problem],
    is_applying: bool,
    notes: Sequence[RolloutNote] = (),
) -> Conditions:
    """The conditions to store during or after a run."""
    causes = [(problem.reason, str(problem)) for problem in (*instance.problems, *problems)]
    causes += [(note.state, note.message) for note in notes]
    outcomes = {id: outcome for id, outcome in sorted(unfinished.items()) if outcome.reason != HoldReason.PAUSED}
    causes += [
        (each.reason, f"{id}: {each.message}") for id, each in outcomes.items() if each.reason not in INTERRUPTED
    ]
    conditions: Conditions = APPLYING if is_applying or outcomes else _READY
    if causes and not is_applying:
        conditions = not_ready(*_root_cause(causes))
    if not (instance.problems or problems) and (
        elsewhere := next(filter(None, (o.elsewhere for o in outcomes.values())), "")
    ):
        conditions = not_ready(*_managed_by(elsewhere))
    is_deleting = instance.is_removed or (instance.is_empty and inventory.entries and conditions == APPLYING)
    return (*conditions, _DELETING) if is_deleting else conditions


def not_ready(reason: str, message: str, is_temporary: bool = False) -> Conditions:
    ready = Condition("Ready", False, reason, hide_names(message)[:_LONGEST_MESSAGE])
    return (ready, Condition("Reconciling", True, reason)) if is_temporary or reason in WAITING else (ready,)


def phase_of(inventory: Inventory) -> Phase:
    true = {condition.type for condition in inventory.conditions if condition.status}
    if "Deleting" in true:
        return Phase.DELETING
    if "Ready" in true:
        return Phase.READY
    if inventory.conditions and inventory.conditions[0].reason == Phase.ELSEWHERE:
        return Phase.ELSEWHERE
    return Phase.PROCESSING if "Reconciling" in true or not inventory.conditions else Phase.ERROR


def is_underway(inventory: Inventory) -> bool:
    """Whether the App is being applied, or is waiting to become healthy."""
    return any(condition.reason in ("Applying", RolloutState.PROGRESSING) for condition in inventory.conditions)


def app_status_of(inventory: Inventory) -> AppStatus:
    """The stored status, which is that of the last run that wrote something."""
    first = inventory.conditions[0] if inventory.conditions else Condition("Ready", False, "Starting")
    return AppStatus(inventory.key, inventory.groups, phase_of(inventory), first.message, first.reason)


def current_status(
    instance: Instance,
    inventory: Inventory,
    changes: Sequence[Change],
    is_healthy: bool,
    notes: Sequence[RolloutNote] = (),
    elsewhere: str = "",
    is_cached: bool = False,
) -> AppStatus:
    """Corrects the stored status with a new plan. A group's children are not taken into account.

    A plan from a watcher's cache cannot show that an App's account lacks a right.
    """

    def status(phase: Phase, reason: str = "", message: str = "") -> AppStatus:
        return AppStatus(instance.key, instance.groups, phase, message, reason)

    if instance.problems:
        first = instance.problems[0]
        return status(Phase.PROCESSING if first.reason in WAITING else Phase.ERROR, first.reason, str(first))
    if instance.failed_group:
        message = f"{instance.failed_group} failed, so this App's spec is unknown, and it gets no new commit"
        return status(Phase.ERROR, HoldReason.BLOCKED, message)
    holds = ((change.id, change.hold) for change in changes if change.hold)
    causes = [(str(hold.reason), f"{id}: {hold.message}") for id, hold in holds if hold.reason != HoldReason.PAUSED]
    causes = [*((note.state, note.message) for note in notes), *causes]
    stored = app_status_of(inventory)
    stored_cause = [(stored.reason, stored.message)] if stored.message and stored.reason != CHILD else []
    if instance.is_removed and (inventory.entries or not instance.pin):
        return status(Phase.DELETING, *[*causes, *stored_cause, ("LeftGit", "it has left Git")][0])
    if instance.is_removed:
        return status(Phase.READY)  # It is pinned to a commit that did not have it.
    if elsewhere:
        return status(Phase.ELSEWHERE, *_managed_by(elsewhere))
    if is_cached and LACKS_RIGHT in stored.message and stored.reason != CHILD:
        return stored
    if causes:
        reason, message = _root_cause(causes)
        return status(Phase.PROCESSING if reason in WAITING else Phase.ERROR, reason, message)
    is_applied = instance.state == "rendered" and all(change.hold for change in changes)
    if stored.reason == CHILD or (is_applied and (is_healthy or stored.reason not in _AWAITS_HEALTH)):
        return status(Phase.READY)
    return status(stored.phase, *(stored_cause[0] if stored_cause else ()))


def group_conditions(inventories: Collection[Inventory], remote: Iterable[AppStatus]) -> dict[InstanceKey, Conditions]:
    """A group with no error of its own is Ready if all its children are. Otherwise it reports its worst child."""
    stored = {each.key: each for each in inventories if each.is_stored and each.conditions}
    sound = {key for key, each in stored.items() if each.conditions[0].status or each.conditions[0].reason == CHILD}
    children = [*(app_status_of(each) for key, each in stored.items() if key not in sound), *remote]
    worst: dict[InstanceKey, AppStatus] = {}
    for child in sorted(children, key=lambda status: (status.phase.rank, status.key)):
        if not child.phase.is_settled:
            for group in child.groups:
                worst.setdefault(InstanceKey(group), child)
                worst.setdefault(InstanceKey(group, child.key.cluster), child)

    def conditions(key: InstanceKey) -> Conditions:
        deleting = (_DELETING,) if _DELETING in stored[key].conditions else ()
        if (child := worst.get(key)) is None:
            return (*_READY, *deleting)
        message = f"{child.key.title} is {child.phase}" + (f": {child.message}" if child.message else "")
        return (*not_ready(CHILD, message, is_temporary=child.phase != Phase.ERROR), *deleting)

    return {key: conditions(key) for key in sound if key in worst or stored[key].conditions[0].reason == CHILD}


def _managed_by(manager: str) -> tuple[str, str]:
    return Phase.ELSEWHERE.value, f"it is managed by {manager}"


def _root_cause(causes: Iterable[tuple[str, str]]) -> tuple[str, str]:
    """The first real failure. Each cause is a reason and a message."""
    return min(causes, key=lambda cause: (cause[0] in WAITING, cause[0] in KNOCK_ON))
