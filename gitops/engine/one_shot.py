"""Runs the pipeline once on one cluster: loads the inventory, renders the source, takes the lock and saves."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from functools import partial

from gitops.core.reasons import HoldReason, WarningReason
from gitops.core.structs import replace
from gitops.engine.cycle import Cycle, count_skipped
from gitops.engine.follow import follow_rollouts, rollout_errors, rollout_notices, unfinished_in
from gitops.engine.merged_results import followed_by
from gitops.engine.pipeline import (
    Mode,
    PlanFilter,
    Prefetched,
    Reconciled,
    must_write,
    reconcile,
    update_status,
)
from gitops.engine.tracker import has_work
from gitops.errors import GitopsError, Problem, TargetError
from gitops.events import Remark, Waiting
from gitops.inventory.overrides import replace_pin
from gitops.inventory.updates import PlanContext
from gitops.model import ASSET, NAMESPACE, InstanceKey, Notice, ObjectId
from gitops.project import provenance
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Outcome, Result, ResultName
from gitops.reconcile.plan.planner import missing_dependencies
from gitops.reconcile.tenancy import ACCOUNT_KINDS

NO_MANIFESTS = "The source has no manifests."
_PREFETCH_FROM = 200  # Objects.
_SLOWEST_DISCOVERY = 2.0


class _OutdatedPlan(Exception):
    """The target may have changed between planning and taking the lock."""


class Prefetch(threading.Thread):
    """Lists the inventory's objects while the source is still being parsed.

    Only a diff does this. An apply should read the cluster as late as it can.
    """

    def __init__(self, cycle: Cycle) -> None:
        super().__init__(daemon=True)
        self._cycle, self._has_store = cycle, threading.Event()
        self._store: InventoryStore | None = None
        self._live: Prefetched = {}
        self._error: GitopsError | None = None
        self.start()

    def run(self) -> None:
        try:
            self._cycle.target.kinds()
            self._store = self._cycle.load_store()
            entries = self._store.inventories.entries
            self._has_store.set()
            own = (
                (id, entry)
                for id, (inventory, entry) in entries.items()
                if not (entry.account or inventory.policy.account)
            )
            wanted = {id: entry.api_version for id, entry in own if id.group_kind != ASSET}
            self._live = self._cycle.target.read_metadata(wanted) if len(wanted) >= _PREFETCH_FROM else {}
        except GitopsError as error:
            self._error = error
        finally:
            self._has_store.set()

    def store(self) -> InventoryStore:
        self._has_store.wait()
        if self._error and not self._store:
            raise self._error
        return self._store or self._cycle.load_store()

    def live(self) -> Prefetched:
        self.join()
        if self._error:
            raise self._error
        return self._live


def diff(cycle: Cycle, prefetch: Prefetch | None = None) -> PlanContext:
    store = _load_store(cycle, prefetch)
    desired = cycle.render(store, is_applying=False)
    check, live = partial(_checked, cycle, store, Mode.DIFF), prefetch.live() if prefetch else None
    context = reconcile(cycle, store, desired, Mode.DIFF, plan_filter=check, prefetched=live).context
    if refusal := provenance.older_commit(cycle.project, context):
        context = context.with_warnings([Notice(refusal.reason, str(refusal))])
    return replace(context, plan=replace(context.plan, warnings=cycle.project.located(context.plan.warnings)))


def apply(
    cycle: Cycle, plan_filter: PlanFilter, on_saved: Callable[[InventoryStore], None] = lambda _: None
) -> Reconciled:
    """Makes another pass each time that a kind or a right that the last pass lacked has appeared."""
    context, result = last = _apply_once(cycle, plan_filter, on_saved)
    while _has_changed_rights(last) or _await_kinds(cycle, last):
        last = _apply_once(cycle, lambda planned: plan_filter(replace(planned, is_later_pass=True)), on_saved)
        context, result = last.context, followed_by(result, last.result)
    return Reconciled(context, result)


def _has_changed_rights(last: Reconciled) -> bool:
    """Whether this pass has given a tenant the rights that it lacked, or has cleared the way to remove them."""
    context, result = last
    tenants = {instance.key for instance in context.desired.instances if instance.policy.account}
    done = [change for change in context.plan.changes if result.outcomes[change.id].result == ResultName.DONE]
    if any(change.hold and change.id.group_kind in ACCOUNT_KINDS for change in context.plan.changes) and any(
        change.instance in tenants and not change.write for change in done
    ):
        return True
    unfinished = {change.instance for change in context.plan.changes} - {change.instance for change in done}
    unfinished |= {instance.key for instance in context.desired.instances if instance.problems}
    has_granted = any(change.write and change.id.group_kind in ACCOUNT_KINDS for change in done)
    return has_granted and not tenants.isdisjoint(unfinished)


def _await_kinds(cycle: Cycle, last: Reconciled) -> bool:
    """Whether one of the unknown kinds has appeared. After a pass that wrote nothing, there is no reason to wait."""
    context, result = last
    unknown = [
        change.id for change in context.plan.changes if change.hold and change.hold.reason == HoldReason.UNKNOWN_KIND
    ]
    if not (waiting := [id for id in unknown if id in context.desired.graph.resources]) or result.errors:
        return False
    policies = (context.desired.instance_of[id].policy for id in waiting)
    timeout = max(policy.seconds_to_wait if context.has_writes or policy.wait else 0 for policy in policies)
    deadline, pause = time.monotonic() + timeout, 0.1
    cycle.listener(Waiting(waiting[0], f"the cluster does not serve {waiting[0].kind} yet"))
    while all(map(cycle.target.kinds(refresh=True).lacks, (id.group_kind for id in waiting))):
        if time.monotonic() >= deadline or cycle.stop.wait(pause):
            return False
        pause = min(pause * 1.5, _SLOWEST_DISCOVERY)
    return True


def _apply_once(cycle: Cycle, plan_filter: PlanFilter, on_saved: Callable[[InventoryStore], None]) -> Reconciled:
    """Taking the lock is itself a write, so a run that has nothing to do does not take it."""
    lock, is_locked = cycle.target.lock(cycle.project_name), False

    def lock_if_needed(store: InventoryStore, is_retry: bool, context: PlanContext) -> PlanContext:
        context = plan_filter(_checked(cycle, store, Mode.APPLY, context, is_quiet=is_retry))
        if unrepaired := {change.id for change in context.plan.changes if context.stays_drifted(change)}:
            context = replace(context, plan=context.plan.without(unrepaired))
        # Taking the lock creates its namespace, which the plan may have assumed to be absent.
        creates_namespace = context.observed.is_absent(ObjectId(*NAMESPACE, "", context.policy.record_namespace))
        needs_lock = not (is_locked or is_retry) and (must_write(cycle, context) or has_work(cycle, context))
        if needs_lock and (lock.acquire() or creates_namespace or store.is_outdated()):
            raise _OutdatedPlan
        return context

    def attempt(is_retry: bool) -> tuple[InventoryStore, Reconciled]:
        store = _load_store(cycle, refresh_kinds=is_retry)
        check = partial(lock_if_needed, store, is_retry)
        return store, reconcile(cycle, store, cycle.render(store), Mode.APPLY, plan_filter=check)

    try:
        if is_locked := not cycle.input_problems() and lock.is_held():
            cycle.listener(Remark("Another run has the lock. Waiting to see whether it is alive."))
            lock.acquire()
        try:
            store, (context, result) = attempt(is_retry=False)
        except _OutdatedPlan:
            store, (context, result) = attempt(is_retry=True)
        if is_writing := must_write(cycle, context) or has_work(cycle, context):
            result = follow_rollouts(cycle, store, context, result)
        _update_status(cycle, store, context, result)
        result = replace(result, errors=[*result.errors, *rollout_errors(cycle, store, context)])
        if is_writing:
            result = _save(cycle, store, result)
            if pin := store.overrides.pin:
                replace_pin(cycle.target, cycle.project_name, pin, None)
        elif not result.plan.changes:
            store.register()
        on_saved(store)
        return Reconciled(context, replace(result, errors=[*context.plan.failures, *result.errors]))
    finally:
        lock.release()


def _load_store(cycle: Cycle, prefetch: Prefetch | None = None, refresh_kinds: bool = False) -> InventoryStore:
    """If the target is unreachable and the source has errors too, the source's errors are reported."""
    try:
        cycle.target.kinds(refresh=refresh_kinds)
        return prefetch.store() if prefetch else cycle.load_store(for_update=True)
    except TargetError:
        cycle.project.refuse(cycle.input_problems())
        raise


def _checked(
    cycle: Cycle, store: InventoryStore, mode: Mode, context: PlanContext, is_quiet: bool = False
) -> PlanContext:
    """Refuses a plan with a missing dependency or from an older commit, and adds warnings for what waits."""
    if not cycle.destroying:
        cycle.project.refuse(missing_dependencies(context.desired, context.observed))
        if not is_quiet and cycle.cluster_ref.is_home:
            count_skipped(context.plan.skipped_files, cycle.listener)
            if context.desired.by_key[InstanceKey()].is_empty:
                cycle.listener(Remark(NO_MANIFESTS))
    if mode is Mode.APPLY and (refusal := provenance.older_commit(cycle.project, context)):
        raise refusal
    notices = [
        Notice(HoldReason.PAUSED, f"{'it' if pause.id else pause.title} is {pause}", pause.id)
        for pause in store.overrides.active
    ]
    notices += rollout_notices(context)
    for change in filter(context.stays_drifted, context.plan.changes):
        message = f"{change.drift or 'it has drifted'}. Self-healing is off, so it is repaired only with --self-heal"
        notices.append(Notice(WarningReason.DRIFT, message, change.id, change.location))
    if store.overrides.pin and mode is Mode.DIFF:
        notices.append(Notice(WarningReason.PINNED, str(store.overrides.pin)))
    return replace(context, plan=replace(context.plan, warnings=[*notices, *context.plan.warnings]))


def _update_status(cycle: Cycle, store: InventoryStore, context: PlanContext, result: Result) -> None:
    errors: dict[InstanceKey, list[Problem]] = {}
    for error in result.errors:
        if error.id and (instance := context.desired.holder_of(error.id)):
            errors.setdefault(instance.key, []).append(error)
    commit, changed = cycle.project.source.commit, {InstanceKey(), *context.changes_of}
    update_status(
        cycle, store, context.desired, unfinished_in(context, result), lambda key: errors.get(key, ()), commit, changed
    )


def _save(cycle: Cycle, store: InventoryStore, result: Result) -> Result:
    try:
        store.save()
    except TargetError as error:
        known = {problem.message for problem in result.errors}
        errors = [*result.errors, *(problem for problem in error.problems if problem.message not in known)]
        # A state file's objects are written together with its inventory, so they are lost too.
        done = [id for id, outcome in result.outcomes.items() if outcome.result == ResultName.DONE]
        lost = dict.fromkeys(
            done if cycle.destination.state_file else (), Outcome(ResultName.FAILED, str(error), error.reason)
        )
        return Result(result.plan, {**result.outcomes, **lost}, errors)
    return result
