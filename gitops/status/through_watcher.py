"""What a command needs to have a running watcher do its work: it stores a request, waits, and reports the result."""

from __future__ import annotations

import threading
from collections.abc import Callable

from gitops.core.reasons import HoldReason, WarningReason
from gitops.core.structs import replace
from gitops.engine.fleet import ClusterPlans, Fleet, open_fleet
from gitops.errors import LockedError, Problem
from gitops.events import silent
from gitops.reconcile.changes import Outcome, Plan, Result, ResultName
from gitops.reconcile.health.app_status import CHILD, AppStatus, Phase, app_status_of
from gitops.rollout.notes import RolloutState

POLL_INTERVAL, _SLOWEST_POLL = 0.1, 2.0
_BUSY = ("Applying", RolloutState.PROGRESSING, RolloutState.SOAKING)
_NO_FAILURES = (*(reason for reason in HoldReason if reason != HoldReason.ROLLED_BACK), CHILD)  # The plan shows holds.


def has_watcher(fleet: Fleet) -> bool:
    return fleet.home.target.lock(fleet.home.project_name).is_held_by_watcher() and is_locked(fleet)


def is_locked(fleet: Fleet) -> bool:
    """A process that has died leaves its lock behind, so this waits to see it renewed."""
    lock = fleet.home.target.lock(fleet.home.project_name)
    try:
        if lock.is_held():
            lock.acquire(fleet.home.stop)
            lock.release()
    except LockedError:
        return True
    return False


def statuses_in(planned: ClusterPlans) -> set[AppStatus]:
    chosen = ((context, instance.key) for _, context in planned for instance in context.chosen)
    return {app_status_of(context.inventories.by_instance[key]) for context, key in chosen}


def await_watcher(
    fleet: Fleet, shown: Plan, before: set[AppStatus], check: Callable[[], None] = lambda: None
) -> Result:
    """Waits until the watcher has applied all that it can. `before` is what it had recorded before the request."""
    home, pause = fleet.home, POLL_INTERVAL
    deadline = home.clock.monotonic() + home.project.timeout
    while True:
        is_over = home.clock.wait(home.stop, pause) or home.clock.monotonic() > deadline
        check()
        with open_fleet(home.project, silent, threading.Event(), goes_back=home.goes_back) as fresh:
            rest, planned = fresh.diff()
        statuses = statuses_in(planned)
        failures = (each for each in statuses - before if each.phase == Phase.ERROR and each.reason not in _NO_FAILURES)
        errors = [*rest.failures, *(Problem(status.reason, status.message) for status in failures)]
        is_applied = all(change.hold for change in rest.changes)
        is_busy = any(status.reason in _BUSY for status in statuses) and home.project.options.wait
        if is_over and is_applied and is_busy:
            errors.append(Problem("Timeout", "The watcher has applied it, and it is not healthy yet."))
        if is_over or errors or (is_applied and not is_busy):
            return _result(shown, rest, errors)
        pause = min(pause * 1.5, _SLOWEST_POLL)


def _result(plan: Plan, rest: Plan, errors: list[Problem]) -> Result:
    changes = {other.id: other for other in (*plan.changes, *rest.changes)}
    outcomes = dict.fromkeys(changes, Outcome(ResultName.DONE))
    for change in rest.changes:
        if change.hold:
            outcomes[change.id] = Outcome(ResultName.HELD, str(change.hold), change.hold.reason)
        else:
            outcomes[change.id] = Outcome(ResultName.SKIPPED, "the watcher has not applied it")
    warnings = [notice for notice in plan.warnings if notice.reason != WarningReason.PINNED]
    return Result(replace(plan, changes=list(changes.values()), warnings=warnings), outcomes, errors)
