"""The pipeline that every command runs on each cluster: observe, plan, apply and record.

Commands differ only in what they pass to `reconcile`:

- The scope. `watch` narrows `Desired.scope` to the objects that are due. The others plan every object.
- The target. `diff --base` passes an in-memory target that holds the base commit.
- The mode, which says at which stage to stop.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from gitops.core.reasons import GATED
from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.rollout_start import history_token, spend_approvals, start_rollouts
from gitops.errors import Problem, UsageError
from gitops.inventory.history import history_entry
from gitops.inventory.overrides import load_overrides, now
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, ObjectId
from gitops.project import provenance
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Hold, Outcome, Policy, Result
from gitops.reconcile.desired import Desired
from gitops.reconcile.health.app_status import APPLYING, Conditions, conditions_of
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.config_hash import with_config_hashes
from gitops.reconcile.plan.draft import DraftPlan
from gitops.reconcile.plan.hook_runs import ordered_for_occasions
from gitops.reconcile.plan.observation import observe
from gitops.reconcile.plan.planner import plan
from gitops.reconcile.plan.release_steps import with_leftovers
from gitops.reconcile.rollout.gates import RolloutNote, rollout_notes
from gitops.reconcile.target import Unreadable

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
) -> Reconciled:
    """To apply, the caller must hold the lock by the time `plan_filter` returns, and must save `store` afterwards."""
    policy = policy or cycle.policy
    if mode is Mode.APPLY and policy.as_adopted and not policy.read_only:
        raise UsageError("as_adopted only compares. To take the objects over, use adopt.")
    context = _plan(cycle, store, desired, policy, mode, prefetched or {})
    # Someone who has just paused an object may edit it at once, so the pauses are read again before any write.
    if mode is Mode.APPLY and context.has_writes and store.reload_overrides():
        context = _plan(cycle, store, desired, policy, mode, {})
    context = plan_filter(context)
    if mode is Mode.APPLY:
        return Reconciled(context, _apply(cycle, store, context, preemption))
    if mode is Mode.DIFF and context.plan.changes:
        from gitops.reconcile.impact.assess import assess

        context = context.with_warnings(assess(cycle.target, context.desired, context.observed, context.plan))
    return Reconciled(context, Result(context.plan, {}, []))


def must_write(cycle: Cycle, context: PlanContext) -> bool:
    """Whether an object or an inventory has to be written."""
    if context.has_writes or not context.is_inventory_current:
        return True
    identities = cycle.target.identities() if context.policy.adopt else {}
    inventories = context.inventories.by_instance.values()
    return any(provenance.is_other_cluster(inventory, identities) for inventory in inventories)


def update_status(
    cycle: Cycle,
    store: InventoryStore,
    desired: Desired,
    unfinished: Mapping[InstanceKey, Mapping[ObjectId, Outcome]],
    problems: Callable[[InstanceKey], Sequence[Problem]],
    commit: str,
    changed: Collection[InstanceKey],
    applying: Collection[InstanceKey] = (),
) -> Collection[InstanceKey]:
    """Sets the conditions of the instances that this run is responsible for, and returns their keys."""
    policy, conditions = cycle.policy, dict[InstanceKey, Conditions]()
    notes = notes_by_instance(cycle, store, desired, unfinished)
    for instance in desired.instances:
        key, inventory = instance.key, store.inventories.by_instance[instance.key]
        is_ours = instance.state != "suspended" and policy.chooses(key.cluster, instance.lineage)
        if cycle.is_watching and not key.app:
            # A watcher reports errors in the source on the home cluster's root inventory, even under --only.
            is_ours = cycle.cluster_ref.is_home
        if is_ours and (inventory.is_stored or not instance.is_removed):
            is_applying = key in applying or (bool(applying) and not key.app)
            conditions[key] = conditions_of(
                instance, inventory, unfinished.get(key, {}), problems(key), is_applying, notes.get(key, ())
            )
    store.set_conditions(conditions, commit, changed, cycle.constraints().statuses)
    return conditions.keys()


def notes_by_instance(
    cycle: Cycle, store: InventoryStore, desired: Desired, unfinished: Mapping[InstanceKey, Mapping[ObjectId, Outcome]]
) -> dict[InstanceKey, Sequence[RolloutNote]]:
    """The rollout states of the instances that have a rollout setting."""
    gates, inventories, time = cycle.gates(store, desired), store.inventories.by_instance, now()
    waiting = {
        key
        for key in gates
        if any(each.reason in GATED and not each.elsewhere for each in unfinished.get(key, {}).values())
    }
    return {
        key: rollout_notes(instance, inventories[key], gates.get(key), key in waiting, time)
        for key, instance in desired.by_key.items()
        if instance.controls.is_on
    }


def _plan(
    cycle: Cycle, store: InventoryStore, desired: Desired, policy: Policy, mode: Mode, prefetched: Prefetched
) -> PlanContext:
    store.ensure(instance.key for instance in desired.instances)
    paused = store.overrides.holds(policy.project, cycle.cluster_ref.name)
    policy = replace(policy, paused=paused, gates=cycle.gates(store, desired))
    if not cycle.destination.is_snapshot:
        cycle.target.hide_secrets_of(desired.graph.resources)
        desired = with_config_hashes(desired, cycle.target, store.root.salt, policy)
    check_creates = mode is Mode.DIFF and not cycle.destination.is_snapshot
    inventories = with_leftovers(store.inventories, desired, policy)
    observed = observe(cycle.target_for(desired, inventories), desired, inventories, policy, check_creates, prefetched)
    desired = ordered_for_occasions(DraftPlan(desired, inventories, observed, policy))
    return PlanContext(desired, inventories, observed, plan(desired, inventories, observed, policy), policy)


def _apply(cycle: Cycle, store: InventoryStore, context: PlanContext, preemption: Preemption | None) -> Result:
    """Adds new objects to the inventory before it creates them, so that a crash cannot lose track of one."""
    from gitops.reconcile.apply.executor import execute
    from gitops.reconcile.apply.scheduler import ApplyOptions
    from gitops.reconcile.impact.assess import broken_by_deletes

    project, desired, is_writing = cycle.project, context.desired, must_write(cycle, context)
    # An old checkout that only repairs the inventory must not be recorded as the newest commit.
    if is_writing and context.plan.changes and not cycle.newer_commit:
        store.set_revision(project.source)
    begun = start_rollouts(cycle, store, context) if is_writing or cycle.is_watching else []
    if extended := context.inventories_before() if is_writing else []:
        store.put_entries(extended)
        keys = [inventory.key for inventory in extended]
        store.set_conditions(dict.fromkeys(keys, APPLYING), project.source.commit, keys, cycle.constraints().statuses)
    if extended or begun:
        store.save()
        spend_approvals(cycle, store, begun)

    warned = context.with_warnings(project.located(broken_by_deletes(desired, context.observed, context.plan)))
    options, (urgent, waiting_since, preempt_at) = project.options, preemption or (None, {}, 0)
    held = _pause_checker(cycle, context)
    # A workload may not become healthy without an object that the next pass applies, so that pass does the waiting.
    is_last_pass = cycle.restoring is None if cycle.is_watching else not desired.unserved
    waiting = {instance.key for instance in desired.instances if instance.policy.wait and not options.read_only}
    timeout, waits = partial(_timeout_for, context, project.timeout), waiting if is_last_pass else ()
    settings = ApplyOptions(options.jobs, timeout, waits, cycle.stop, urgent, waiting_since, held, preempt_at)
    # The successor of a removed App can be in any other App.
    waiting = waiting | {instance.key for instance in desired.instances if instance.is_removed and waiting}
    settings = replace(settings, awaits_successors=desired.by_key if cycle.is_watching else waiting)
    target = cycle.target_for(desired, context.inventories)
    result = execute(
        target,
        desired,
        context.observed,
        warned.plan,
        context.policy,
        settings,
        cycle.listener,
        context.inventories.entries,
    )

    if is_writing:
        store.put_entries(context.inventories_after(result, cycle.is_watching))
    if is_writing or cycle.is_watching:
        writes = [change for change in context.plan.changes if not change.hold]
        is_repair = cycle.is_watching and bool(writes) and all(map(context.is_drift, writes))
        is_repair &= context.policy.rollback_deletes is None
        trigger = "destroy" if cycle.destroying else "repair" if is_repair else cycle.trigger
        source = cycle.restoring or project.source
        store.add_history(history_entry(result, history_token(cycle, trigger), trigger, source, now()))
    return result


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
                    policy = replace(policy, paused=overrides.holds(policy.project, cycle.cluster_ref.name))
                    due = max(began + _PAUSE_CHECK_INTERVAL, time.monotonic() + _PAUSE_CHECK_INTERVAL / 2)
        return policy.pause_of(id, instances[id].apps_of(id)) if policy.paused and id in instances else None

    return hold_of
