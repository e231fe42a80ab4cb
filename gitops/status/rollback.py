"""`gitops rollback`: applies an earlier commit, or has the watcher that holds the lock do so."""

from __future__ import annotations

import threading
import time

from gitops.core.structs import replace
from gitops.engine import Cycle
from gitops.errors import UNAVAILABLE, LockedError, Problem, UsageError
from gitops.events import Executing, Listener, Remark, silent
from gitops.fleet.run import Fleet, open_fleet
from gitops.inventory.overrides import Pin, load_steering, now, replace_pin, steer
from gitops.options import Options, StrPath
from gitops.project.inventory_store import Books
from gitops.project.loader import open_project
from gitops.project.project import Project
from gitops.reconcile.changes import Outcome, Plan, Result
from gitops.reconcile.health.app_status import LATER, phase_of
from gitops.targets.holder import user_name

_EVERY = 0.1


def rollback(revision: str, source: StrPath, options: Options, listener: Listener, stop: threading.Event) -> Result:
    present = open_project(source, options, listener, in_incident=True)
    project = open_project(source, replace(options, ref=revision, allow_older=True), listener)
    project = replace(project, config=project.config.under(present.config))
    with open_fleet(project, listener, stop, trigger="rollback") as fleet:
        try:
            if (lock := fleet.home.target.lock(fleet.home.destination.project_name)).is_held():
                lock.acquire(stop)
                lock.release()
        except LockedError:
            if result := _through_watcher(fleet):
                return result
        listener(Remark("The next apply undoes a rollback. To keep it, revert the later commits in Git.", closing=True))
        return fleet.apply()


def _through_watcher(fleet: Fleet) -> Result | None:
    """None if whoever held the lock was no watcher, and has finished."""
    home, project = fleet.home, fleet.home.project
    if project.options.only or project.options.adopt or not project.options.prune:
        raise UsageError(
            "A watcher is running, and rolls back with its own flags. Of yours it takes only --allow-delete."
        )
    plan = fleet.diff()[0]
    project.refuse(one for one in plan.failures if one.location and one.reason not in UNAVAILABLE)
    pin = Pin(commit=project.source.commit, by=user_name(), since=now(), allow_delete=project.options.allow_delete)
    deadline = time.monotonic() + project.options.timeout
    home.listener(Executing(0))
    steer(home.target, home.destination.project_name, lambda old: replace(old, pin=pin))
    if not _is_taken_up(home, pin, deadline):
        return None
    if load_steering(home.target, home.destination.project_name).pin:
        kept = f"The watcher keeps the project at {pin.commit[:7]} until a newer commit arrives."
        home.listener(Remark(kept, closing=True))
    while True:
        home.target.reload()
        root = Books(home.destination, False, to_save=False).root
        is_done = root.attempted == pin.commit and phase_of(root) != "Processing"
        if (is_over := time.monotonic() > deadline or home.stop.wait(_EVERY)) or is_done:
            rest, failed = _look_again(project, home.stop)
            if is_over or failed or all(one.hold and one.hold.reason not in LATER for one in rest.changes):
                return _result(plan, rest, failed)


def _is_taken_up(home: Cycle, pin: Pin, deadline: float) -> bool:
    target, name = home.target, home.destination.project_name
    while (stored := load_steering(target, name).pin) and stored.since == pin.since and not stored.over:
        is_free = not target.lock(name).is_held()
        if is_free or stored.refusal or time.monotonic() > deadline or home.stop.wait(_EVERY):
            replace_pin(target, name, pin, None)
            if is_free:
                return False
            raise LockedError(
                f"The watcher cannot roll back: {stored.refusal}."
                if stored.refusal
                else "Whoever holds the lock has not taken up the rollback."
            )
    return True


def _look_again(project: Project, stop: threading.Event) -> tuple[Plan, list[Problem]]:
    """What is still to do, and what the watcher says has failed at this commit."""
    with open_fleet(project, silent, stop) as fleet:
        plan, planned = fleet.diff()
    records = (one for _, ledger in planned for one in ledger.records.by_instance.values())
    failed = [
        one.conditions[0] for one in records if one.attempted == project.source.commit and phase_of(one) == "Error"
    ]
    return plan, [*plan.failures, *(Problem(one.reason, one.message) for one in failed)]


def _result(plan: Plan, rest: Plan, errors: list[Problem]) -> Result:
    changes = {one.id: one for one in (*plan.changes, *rest.changes)}
    outcomes = dict.fromkeys(changes, Outcome("done"))
    for one in rest.changes:
        outcomes[one.id] = (
            Outcome("held", str(one.hold), one.hold.reason)
            if one.hold
            else Outcome("skipped", "the watcher has not applied it")
        )
    warnings = [one for one in plan.warnings if one.reason != "Pinned"]
    return Result(replace(plan, changes=list(changes.values()), warnings=warnings), outcomes, errors)
