"""`gitops rollback`: applies an earlier commit, or has the watcher that holds the lock do so."""

from __future__ import annotations

import threading
from functools import partial

from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.fleet import Fleet, open_fleet
from gitops.errors import UNAVAILABLE, InputError, LockedError, Problem, UsageError
from gitops.events import Executing, Listener, Remark
from gitops.inventory.overrides import Overrides, Pin, load_overrides, with_pin_replaced
from gitops.options import Options, StrPath
from gitops.project.loader import open_project
from gitops.reconcile.changes import Result
from gitops.rollout.pins import Rollback
from gitops.status.consent import consents_for, give, withdraw
from gitops.status.through_watcher import POLL_INTERVAL, await_watcher, has_watcher, is_locked, statuses_in


def rollback(revision: str, source: StrPath, options: Options, listener: Listener, stop: threading.Event) -> Result:
    present = open_project(source, options, listener, tolerate_bad_config=True)
    project = open_project(source, replace(options, ref=revision, allow_older=True), listener)
    project = replace(project, config=project.config.under(present.config))
    with open_fleet(project, listener, stop, goes_back=True) as fleet:
        home = fleet.home
        request = Rollback(
            commit=project.source.commit, by=home.user(), since=home.clock.now(), only=tuple(options.only)
        )
        if request.commit != present.source.commit:
            lasts = f"Each App stays at {request.commit[:7]} until a commit changes what it renders."
        else:
            lasts = "No earlier rollback of these Apps is in force now."
        if request.only:
            _refuse_half_moves(fleet, request.commit)
        if has_watcher(fleet):
            # With no pin to an earlier commit, the watcher's gates apply.
            result = _through_watcher(fleet, request, bool(request.only) and request.commit == present.source.commit)
        else:
            deadline = fleet.home.clock.monotonic() + project.timeout
            while is_locked(fleet) and _keeps_waiting(fleet.home, deadline):
                pass  # A one-off run is about to finish.
            result = fleet.apply()
            _store(fleet, replace(request, over=present.source.commit))
        listener(Remark(lasts, closing=True))
        return result


def _through_watcher(fleet: Fleet, request: Rollback, is_gated: bool) -> Result:
    home, project = fleet.home, fleet.home.project
    if project.options.adopt or not project.options.prune:
        raise UsageError("A running watcher rolls back with its own flags. Only --allow-delete is passed on to it.")
    plan, planned = fleet.diff()
    project.refuse(problem for problem in plan.failures if problem.location and problem.reason not in UNAVAILABLE)
    deadline, before = home.clock.monotonic() + project.timeout, statuses_in(planned)
    home.listener(Executing(0))
    if not request.only:
        pin = Pin(commit=request.commit, by=request.by, since=request.since, allow_delete=project.options.allow_delete)
        home.edit_overrides(lambda old: replace(old, pin=pin))
        _store(fleet, replace(request, over=_accepted_pin(home, pin, deadline)))
        return await_watcher(fleet, plan, before)
    # The rollback of the whole project goes on for each App, since that was stored too.
    home.edit_overrides(lambda old: replace(old, pin=None))
    cycles = [cycle for cycle, context in planned if context.chosen]
    for cycle in cycles:
        cycle.edit_overrides(partial(_with, request))
    try:
        for cycle in cycles:
            _await_acceptance(cycle, request, deadline)
    except LockedError:
        for cycle in cycles:
            cycle.edit_overrides(partial(_without, request))
        raise
    given = [(cycle, list(consents_for(cycle, context))) for cycle, context in planned]
    try:
        give(given)
        return await_watcher(Fleet(replace(home, goes_back=not is_gated), fleet.registry), plan, before)
    finally:
        withdraw(given)


def _refuse_half_moves(fleet: Fleet, commit: str) -> None:
    """An object that has since moved to another App can go back only with both."""

    def check(cycle: Cycle) -> None:
        store, policy = cycle.load_store(), cycle.policy
        desired = cycle.render(store, is_applying=False)
        for id, then in desired.instance_of.items():
            if (now := desired.by_key.get(store.inventories.holder_of(id) or then.key, then)).key == then.key:
                continue
            left_out = [each.key for each in (then, now) if not policy.chooses(each.key.cluster, each.lineage)]
            if len(left_out) == 1:
                remedy = f"Add --only {left_out[0]}." if left_out[0].app else "Leave out --only."
                message = f"it was in {then.key.title} at {commit[:7]}, and is now in {now.key.title}. {remedy}"
                raise InputError([Problem(UsageError.reason, message, None, id)])

    fleet.visit(check)


def _store(fleet: Fleet, rollback: Rollback) -> None:
    """On each cluster that can be reached. The others were not rolled back."""
    fleet.visit(lambda cycle: cycle.edit_overrides(partial(_with, rollback)))


def _with(rollback: Rollback, old: Overrides) -> Overrides:
    return replace(old, rollbacks=(*(old.rollbacks if rollback.only else ()), rollback))


def _without(rollback: Rollback, old: Overrides) -> Overrides:
    return replace(old, rollbacks=tuple(other for other in old.rollbacks if other.since != rollback.since))


def _await_acceptance(cycle: Cycle, request: Rollback, deadline: float) -> None:
    while True:
        cycle.target.reload()
        stored = load_overrides(cycle.target, cycle.project_name).rollbacks
        if (ours := next((other for other in stored if other.since == request.since), None)) is None or ours.over:
            return
        if ours.refusal or not _keeps_waiting(cycle, deadline):
            raise _refusal(ours.refusal)


def _accepted_pin(home: Cycle, pin: Pin, deadline: float) -> str:
    """Returns the watcher's newest commit. It drops a pin to that commit at once."""
    while (stored := load_overrides(home.target, home.project_name).pin) and stored.since == pin.since:
        if stored.over:
            return stored.over
        if stored.refusal or not _keeps_waiting(home, deadline):
            home.edit_overrides(partial(with_pin_replaced, pin, None))
            raise _refusal(stored.refusal)
    return pin.commit


def _keeps_waiting(cycle: Cycle, deadline: float) -> bool:
    """Waits until the next poll. False after the deadline, or once the run is stopped."""
    return cycle.clock.monotonic() <= deadline and not cycle.clock.wait(cycle.stop, POLL_INTERVAL)


def _refusal(why: str) -> LockedError:
    return LockedError(f"The watcher cannot roll back: {why}." if why else "The watcher has not accepted the rollback.")
