"""The pipeline that every command runs on each cluster: observe, plan, apply and record.

Commands differ only in what they pass to `reconcile`:

- The scope. `watch` narrows `Desired.scope` to the objects that are due. The others plan every object.
- The target. `diff --base` passes an in-memory target that holds the base commit.
- The mode, which says at which stage to stop.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from gitops.core.reasons import HoldReason
from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.rollout.consents import consented_deletes, consents_in_force
from gitops.engine.rollout.gating import gates_of, on_trial
from gitops.engine.rollout.start import note_consented_deletes, spend_approvals, start_rollouts
from gitops.errors import UsageError
from gitops.inventory.history import with_result
from gitops.inventory.overrides import load_overrides
from gitops.inventory.updates import PlanContext
from gitops.model import ObjectId
from gitops.project import provenance
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Hold, Policy, Result
from gitops.reconcile.desired import Desired
from gitops.reconcile.health.app_status import APPLYING
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.config_hash import with_config_hashes
from gitops.reconcile.plan.draft import DraftPlan
from gitops.reconcile.plan.hook_runs import ordered_for_occasions
from gitops.reconcile.plan.observation import observe
from gitops.reconcile.plan.planner import plan
from gitops.reconcile.plan.release_steps import with_leftovers
from gitops.reconcile.target import Unreadable

if TYPE_CHECKING:
    from gitops.reconcile.apply.scheduler import ApplyOptions

_PAUSE_CHECK_INTERVAL = 1.0
PAUSE_TAKES_EFFECT_IN = 1.5 * _PAUSE_CHECK_INTERVAL

# Gets the plan before anything is written. It may remove or adjust changes, or raise to end the run.
PlanFilter = Callable[[PlanContext], PlanContext]
Prefetched = Mapping[ObjectId, ObjectMeta | Unreadable | None]


class Mode(Enum):
    PLAN = auto()  # Stop after the plan.
    DIFF = auto()  # Also dry-run the creates, and warn of what the plan will break.
    APPLY = auto()


class Preemption(NamedTuple):
    """Lets a watcher interrupt health waits for more urgent work, and resume them later with the same deadline."""

    urgent: threading.Event
    waiting_since: dict[ObjectId, float]
    at: float = float("inf")  # When other work is due, even with no event.


class Reconciled(NamedTuple):
    context: PlanContext
    result: Result  # Has no outcomes unless the mode is APPLY.


def unfiltered(context: PlanContext) -> PlanContext:
    return context


def reconcile(
    cycle: Cycle,
    store: InventoryStore,
    desired: Desired,
    mode: Mode,
    *,
    policy: Policy | None = None,
    plan_filter: PlanFilter = unfiltered,
    preemption: Preemption | None = None,
    prefetched: Prefetched | None = None,
    waits: bool = True,
    for_history: Callable[[Result], Result] = lambda result: result,
) -> Reconciled:
    """To apply, the caller must hold the lock by the time `plan_filter` returns, and must save `store` afterwards.

    Without `waits`, the caller sees to the health that --wait asks for. `for_history` adds what earlier passes left.
    """
    policy = policy or cycle.policy
    if mode is Mode.APPLY and policy.as_adopted and not policy.read_only:
        raise UsageError("as_adopted only compares. To take the objects over, use adopt.")
    context = _plan(cycle, store, desired, policy, mode, prefetched or {})
    # Someone who has just paused an object may edit it at once, so the pauses are read again before any write.
    if mode is Mode.APPLY and context.has_writes and store.reload_overrides():
        context = _plan(cycle, store, desired, policy, mode, {})
    context = plan_filter(context)
    if mode is Mode.APPLY:
        return Reconciled(context, _apply(cycle, store, context, preemption, waits, for_history))
    if mode is Mode.DIFF and context.plan.changes:
        from gitops.reconcile.impact.assess import assess

        target = cycle.as_accounts(context.desired, context.inventories)
        context = context.with_warnings(assess(target, context.desired, context.observed, context.plan))
    return Reconciled(context, Result(context.plan, {}, []))


def must_write(cycle: Cycle, context: PlanContext) -> bool:
    """Whether an object or an inventory has to be written."""
    if context.has_writes or not context.is_inventory_current:
        return True
    identities = cycle.target.identities() if context.policy.adopt else {}
    inventories = context.inventories.by_instance.values()
    return any(provenance.is_other_cluster(inventory, identities) for inventory in inventories)


def _plan(
    cycle: Cycle, store: InventoryStore, desired: Desired, policy: Policy, mode: Mode, prefetched: Prefetched
) -> PlanContext:
    store.ensure(instance.key for instance in desired.instances)
    paused = store.overrides.holds(policy.project, cycle.cluster_ref.name, cycle.clock.now())
    policy = replace(policy, paused=paused, gates=gates_of(cycle, store, desired))
    if mode is Mode.APPLY:
        policy = replace(policy, on_trial=on_trial(cycle, store, desired))
    consents = consents_in_force(cycle, store, desired)
    if not cycle.destination.is_snapshot:
        cycle.target.hide_secrets_of(desired.graph.resources)
        desired = with_config_hashes(desired, cycle.as_accounts(desired, store.inventories), store.root.salt, policy)
    check_creates = (mode is Mode.DIFF or policy.is_rollback) and not cycle.destination.is_snapshot
    inventories = with_leftovers(store.inventories, desired, policy)
    observed = observe(cycle.target_for(desired, inventories), desired, inventories, policy, check_creates, prefetched)
    policy = replace(policy, consented=consented_deletes(consents, observed))
    desired = ordered_for_occasions(DraftPlan(desired, inventories, observed, policy))
    return PlanContext(desired, inventories, observed, plan(desired, inventories, observed, policy), policy)


def _apply(
    cycle: Cycle,
    store: InventoryStore,
    context: PlanContext,
    preemption: Preemption | None,
    waits: bool,
    for_history: Callable[[Result], Result],
) -> Result:
    from gitops.reconcile.apply.executor import execute
    from gitops.reconcile.impact.assess import broken_by_deletes

    desired, observed, inventories = context.desired, context.observed, context.inventories
    is_writing = must_write(cycle, context)
    if is_writing or cycle.run.holds_lock:
        _record_start(cycle, store, context, is_writing)
    plan = context.with_warnings(cycle.project.located(broken_by_deletes(desired, observed, context.plan))).plan
    options, target = _apply_options(cycle, context, preemption, waits), cycle.target_for(desired, inventories)
    result = execute(target, desired, observed, plan, context.policy, options, cycle.listener, inventories.entries)
    if is_writing:
        store.put_entries(context.inventories_after(result, cycle.run.will_retry))
    if is_writing or cycle.run.holds_lock:
        run = cycle.run_id(_trigger(cycle, context))
        whole = result if run.trigger == "repair" else for_history(result)
        store.set_history(with_result(store.root.history, whole, run, store.inventories, desired))
    return result


def _record_start(cycle: Cycle, store: InventoryStore, context: PlanContext, is_writing: bool) -> None:
    """Adds new objects to the inventory before they are created, so that a crash cannot lose track of one."""
    source = cycle.project.source
    # An old checkout that only repairs the inventory must not be recorded as the newest commit.
    if is_writing and context.plan.changes and not cycle.newer_commit:
        store.set_revision(source)
    begun = start_rollouts(cycle, store, context)
    note_consented_deletes(cycle, store, context)
    extended = context.inventories_before() if is_writing else []
    if extended:
        store.put_entries(extended)
        keys = [inventory.key for inventory in extended]
        store.set_conditions(dict.fromkeys(keys, APPLYING), source.commit, keys, cycle.constraints().statuses)
    if extended or begun:
        store.save()
        spend_approvals(cycle, store, begun)


def _apply_options(cycle: Cycle, context: PlanContext, preemption: Preemption | None, waits: bool) -> ApplyOptions:
    from gitops.reconcile.apply.scheduler import ApplyOptions

    options, instances = cycle.project.options, context.desired.instances
    awaited = {instance.key for instance in instances if instance.policy.wait and not options.read_only}
    if cycle.run.follows_health:
        awaits_successors = {instance.key for instance in instances}
    else:
        # The successor of a removed App can be in any other App.
        awaits_successors = awaited | {instance.key for instance in instances if instance.is_removed and awaited}
    urgent, waiting_since, preempt_at = preemption or (None, {}, 0)
    return ApplyOptions(
        jobs=options.jobs,
        timeout=partial(_timeout_for, context, cycle.project.timeout),
        waits=awaited if waits else (),
        stop=cycle.stop,
        urgent=urgent,
        waiting_since=waiting_since,
        held=_pause_checker(cycle, context),
        preempt_at=preempt_at,
        awaits_successors=awaits_successors,
        failed_hooks=context.failed_hooks,
    )


def _trigger(cycle: Cycle, context: PlanContext) -> str:
    if cycle.destroying:
        return "destroy"
    if not cycle.run.names_repairs or context.policy.is_rollback:
        return cycle.trigger
    writes = [change for change in context.plan.changes if not change.hold]
    # Drift in a paused object says nothing about the run that deployed the commit.
    if not writes and all(change.hold and change.hold.reason == HoldReason.PAUSED for change in context.plan.changes):
        writes = [replace(change, hold=None) for change in context.plan.changes]
    return "repair" if writes and all(map(context.is_drift, writes)) else cycle.trigger


def _timeout_for(context: PlanContext, default: float, id: ObjectId) -> float:
    checking = (each for each in context.desired.instances if id in (each.health_checks or ()))
    instance = context.desired.holder_of(id) or next(checking, None)
    if instance is None and id in context.inventories.entries:
        instance = context.desired.by_key.get(context.inventories.entries[id][0].key)
    return instance.policy.seconds_to_wait if instance else default


def _pause_checker(cycle: Cycle, context: PlanContext) -> Callable[[ObjectId], Hold | None]:
    """A run may last minutes, so the pauses are read about once a second. No write begins during that read."""
    mutex, policy, due = threading.Lock(), context.policy, time.monotonic() + _PAUSE_CHECK_INTERVAL
    instances = {change.id: context.desired.by_key[change.instance] for change in context.plan.changes}

    def hold_of(id: ObjectId) -> Hold | None:
        nonlocal policy, due
        if time.monotonic() >= due:
            with mutex:
                if (began := time.monotonic()) >= due:
                    overrides = load_overrides(cycle.target, policy.project)
                    policy = replace(
                        policy, paused=overrides.holds(policy.project, cycle.cluster_ref.name, cycle.clock.now())
                    )
                    due = max(began + _PAUSE_CHECK_INTERVAL, time.monotonic() + _PAUSE_CHECK_INTERVAL / 2)
        return policy.pause_of(id, instances[id].apps_of(id)) if policy.paused and id in instances else None

    return hold_of
