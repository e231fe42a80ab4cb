"""`gitops rollback`: applies an earlier commit, or has the watcher that holds the lock do so."""

from __future__ import annotations

import threading
import time

from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.fleet import Fleet, open_fleet
from gitops.errors import UNAVAILABLE, LockedError, Problem, UsageError
from gitops.events import Executing, Listener, Remark, silent
from gitops.inventory.overrides import Pin, edit_overrides, load_overrides, replace_pin
from gitops.options import Options, StrPath
from gitops.project.loader import open_project
from gitops.project.project import Project
from gitops.reconcile.changes import Outcome, Plan, Result, ResultName
from gitops.reconcile.health.app_status import WAITING, Phase, app_status_of, phase_of
from gitops.targets.holder import user_name

_POLL_INTERVAL = 0.1


def rollback(revision: str, source: StrPath, options: Options, listener: Listener, stop: threading.Event) -> Result:
    present = open_project(source, options, listener, tolerate_bad_config=True)
    project = open_project(source, replace(options, ref=revision, allow_older=True), listener)
    project = replace(project, config=project.config.under(present.config))
    with open_fleet(project, listener, stop, goes_back=True) as fleet:
        try:
            if (lock := fleet.home.target.lock(fleet.home.project_name)).is_held():
                lock.acquire(stop)
                lock.release()
        except LockedError:
            if result := _through_watcher(fleet):
                return result
        listener(Remark("The next apply undoes a rollback. To keep it, revert the later commits in Git.", closing=True))
        return fleet.apply()


def _through_watcher(fleet: Fleet) -> Result | None:
    """Returns None if the lock was held by a one-off run, which has since finished."""
    home, project = fleet.home, fleet.home.project
    if project.options.only or project.options.adopt or not project.options.prune:
        raise UsageError("A running watcher rolls back with its own flags. Only --allow-delete is passed on to it.")
    plan = fleet.diff()[0]
    project.refuse(problem for problem in plan.failures if problem.location and problem.reason not in UNAVAILABLE)
    pin = Pin(
        commit=project.source.commit, by=user_name(), since=home.clock.now(), allow_delete=project.options.allow_delete
    )
    deadline = time.monotonic() + project.timeout
    home.listener(Executing(0))
    edit_overrides(home.target, home.project_name, lambda old: replace(old, pin=pin))
    if not _is_accepted(home, pin, deadline):
        return None
    if load_overrides(home.target, home.project_name).pin:
        kept = f"The watcher keeps the project at {pin.commit[:7]} until a newer commit arrives."
        home.listener(Remark(kept, closing=True))
    while True:
        home.target.reload()
        root = home.load_store().root
        is_done = root.attempted == pin.commit and phase_of(root) != Phase.PROCESSING
        if (is_over := time.monotonic() > deadline or home.stop.wait(_POLL_INTERVAL)) or is_done:
            rest, failed = _remaining(project, home.stop)
            if is_over or failed or all(change.hold and change.hold.reason not in WAITING for change in rest.changes):
                return _result(plan, rest, failed)


def _is_accepted(home: Cycle, pin: Pin, deadline: float) -> bool:
    target, name = home.target, home.project_name
    while (stored := load_overrides(target, name).pin) and stored.since == pin.since and not stored.over:
        is_free = not target.lock(name).is_held()
        if is_free or stored.refusal or time.monotonic() > deadline or home.stop.wait(_POLL_INTERVAL):
            replace_pin(target, name, pin, None)
            if is_free:
                return False
            raise LockedError(
                f"The watcher cannot roll back: {stored.refusal}."
                if stored.refusal
                else "The process that holds the lock has not accepted the rollback."
            )
    return True


def _remaining(project: Project, stop: threading.Event) -> tuple[Plan, list[Problem]]:
    """The changes that are still pending, and the failures that the watcher recorded at this commit."""
    with open_fleet(project, silent, stop, goes_back=True) as fleet:
        plan, planned = fleet.diff()
    inventories = (inventory for _, context in planned for inventory in context.inventories.by_instance.values())
    statuses = (app_status_of(inventory) for inventory in inventories if inventory.attempted == project.source.commit)
    failed = [Problem(status.reason, status.message) for status in statuses if status.phase == Phase.ERROR]
    return plan, [*plan.failures, *failed]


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
