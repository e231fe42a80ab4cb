"""Follows each rollout after its writes: judges its health, keeps its soak time, and rolls it back if it fails.

All that matters is stored in `Progress`. Only the timeout restarts with the process, or after an outage, because an App
that nobody could see must get its full time to become healthy.
"""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime

from gitops.core.clock import NEVER
from gitops.core.reasons import GATED, HoldReason
from gitops.core.structs import replace
from gitops.core.wording import utc
from gitops.engine.cycle import Cycle
from gitops.engine.pipeline import Preemption, Reconciled
from gitops.engine.rollout.gating import Unfinished, failures_for, gates_of
from gitops.engine.rollout.health import health_of
from gitops.engine.rollout.restore import Restorer, drift_behind_holds
from gitops.engine.rollout.rollbacks import Rollbacks
from gitops.engine.rollout.start import begin, note_version, spend_approvals
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.apply.pod_causes import with_cause_in_pods
from gitops.reconcile.changes import WHOLE_PROJECT, Outcome, ResultName
from gitops.reconcile.desired import Desired
from gitops.reconcile.health.app_status import INTERRUPTED
from gitops.reconcile.instance import Instance
from gitops.rollout.gates import failure_elsewhere
from gitops.rollout.progress import Failure, Progress, State
from gitops.rollout.verdicts import Case, FailedWrite, Writes

_Outcomes = Mapping[ObjectId, Outcome]

_POLL, _SLOW_POLL = 1.0, 10.0


def has_work(cycle: Cycle, context: PlanContext) -> bool:
    """Whether a run that writes no object still has a rollout to record, follow or repair."""

    def is_due(instance: Instance) -> bool:
        progress = (inventory := context.inventories.by_instance[instance.key]).progress
        if not instance.is_tracked:
            return progress is not None and instance.state == "rendered"
        if progress is None or not (version := progress.version_with(instance.rollout(inventory).digest)):
            return True
        is_settled = progress.state == State.HEALTHY
        is_settled |= progress.state == State.ROLLED_BACK and version is not progress.current
        is_settled |= progress.state == State.UNVERIFIED and not cycle.watches(instance)
        is_settled &= not (version is progress.current and (progress.next or progress.keeps))
        return not is_settled or _shared_failure(cycle, instance, progress) is not None

    return any(map(is_due, context.chosen)) or bool(drift_behind_holds(context))


class Tracker:
    def __init__(self) -> None:
        self.restorer = Restorer()
        self.has_soaked_removal = False  # Until the next pass, which drops that App's inventory.
        self._rollbacks = Rollbacks(self.restorer)
        self._seen_healthy: dict[InstanceKey, datetime] = {}
        self._due: dict[InstanceKey, float] = {}
        self._failing_since: dict[InstanceKey, tuple[datetime, float]] = {}  # With `Progress.since`, which resets it.

    @property
    def next_due(self) -> float:
        return min(self._due.values(), default=NEVER)

    def restart_timeouts(self) -> None:
        self._failing_since.clear()
        self._seen_healthy.clear()

    def is_waiting(self, cycle: Cycle, store: InventoryStore, desired: Desired) -> bool:
        """Whether a rollout that this run stays for has yet to end."""
        for key in self._due:
            progress = store.progress_of(key)
            is_restoring = progress.state == State.ROLLING_BACK and not progress.obstacle
            if (is_restoring or progress.state in (State.PROGRESSING, State.SOAKING)) and cycle.watches(
                desired.by_key[key]
            ):
                return True
        return False

    def advance(
        self,
        cycle: Cycle,
        store: InventoryStore,
        desired: Desired,
        unfinished: Unfinished,
        preemption: Preemption | None = None,
    ) -> list[Reconciled]:
        """Makes the transitions that are due, and returns the rollbacks that ran. The caller must hold the lock."""
        rollbacks, due, self._due = list[Reconciled](), self._due, {}
        if not (tracked := [instance for instance in desired.instances if instance.is_tracked]):
            return []
        policy, paused = cycle.policy, store.overrides.holds(cycle.project_name, "", cycle.clock.now())
        for instance in tracked:
            if not policy.chooses(instance.key.cluster, instance.lineage):
                continue
            key, outcomes = instance.key, unfinished.get(instance.key, {})
            self._begin_without_writes(cycle, store, desired, instance, outcomes)
            # Whoever has paused an App is working on it by hand.
            is_paused = not paused.keys().isdisjoint((*instance.lineage, WHOLE_PROJECT))
            if is_paused or (instance.is_removed and not instance.controls.soak):
                self._failing_since.pop(key, None)
                self._seen_healthy.pop(key, None)
                continue
            keeps = any(outcome.reason == HoldReason.KEPT_FOR_ROLLBACK for outcome in outcomes.values())
            store.set_progress(key, old := replace(store.progress_of(key), keeps=keeps))
            if failure := _shared_failure(cycle, instance, old):
                self._move(cycle, store, instance, old.failed(failure, rolls_back=True))
            elif old.state == State.APPLYING or due.get(key, 0) <= cycle.clock.monotonic():
                self._move(cycle, store, instance, self._judged(cycle, store, instance, outcomes))
            else:
                self._due[key] = due[key]
                continue
            if store.progress_of(key).state == State.ROLLING_BACK:
                rollbacks += self._rollbacks.advance(cycle, store, desired, instance, preemption)
            if interval := self._interval(key, store.progress_of(key)):
                self._due[key] = cycle.clock.monotonic() + interval
        return rollbacks

    def _interval(self, key: InstanceKey, progress: Progress) -> float:
        """Zero if only an event can change the state."""
        state = progress.state
        if state in (State.PROGRESSING, State.SOAKING) or (state == State.APPLYING and key in self._failing_since):
            return _POLL
        if state == State.ROLLING_BACK:
            return _SLOW_POLL if progress.obstacle else _POLL
        return _SLOW_POLL if state in (State.FAILED, State.UNVERIFIED) else 0

    def _begin_without_writes(
        self, cycle: Cycle, store: InventoryStore, desired: Desired, instance: Instance, outcomes: _Outcomes
    ) -> None:
        """New content that needs no write is live already, as after a revert, or when a setting is turned on."""
        progress = note_version(cycle, store, instance)
        if not progress.next or progress.state == State.ROLLING_BACK or any(map(desired.holder_of, outcomes)):
            return
        entries = store.inventories.by_instance[instance.key].entries
        has_removals = any(desired.instance_of.get(entry.id) is not instance for entry in entries)
        is_held = any(outcome.reason in GATED for outcome in outcomes.values())
        if not (has_removals and (is_held or instance.key in gates_of(cycle, store, desired))):
            begin(cycle, store, desired, instance, ())
            if store.overrides.approvals:
                store.save()
                spend_approvals(cycle, store, [instance.key])

    def _judged(self, cycle: Cycle, store: InventoryStore, instance: Instance, outcomes: _Outcomes) -> Progress:
        key, controls, progress = instance.key, instance.controls, store.progress_of(instance.key)
        now = cycle.clock.monotonic()
        state_since, failing_since = self._failing_since.pop(key, (progress.since, now))
        failing_since = failing_since if state_since == progress.since else now
        # While newer content waits, the outcomes are about that content.
        wanted = None if progress.next else {resource.id for resource in instance.resources}
        case = Case(
            progress=progress,
            cluster=key.cluster,
            writes=_deletes(outcomes) if instance.is_removed and not progress.next else _writes(outcomes, wanted),
            now=cycle.clock.now(),
            failing_for=now - failing_since,
            timeout=instance.policy.seconds_to_wait,
            soak=controls.soak,
            rolls_back=controls.rolls_back and cycle.gates(instance) and not instance.is_removed,
            is_watched=cycle.watches(instance),
            will_retry=cycle.run.will_retry,
            last_seen=self._seen_healthy.get(key),
        )
        inventory = store.inventories.by_instance[key]
        if (verdict := case.by_writes()) is None:
            unhealthy = health_of(cycle, inventory, instance.policy, wanted)
            verdict = case.by_health(unhealthy)
            if unhealthy is None:
                self._seen_healthy[key] = case.now
        if verdict.is_failing:
            self._failing_since[key] = progress.since, failing_since
        failure = verdict.progress.failure
        if failure and failure != progress.failure:
            return replace(verdict.progress, failure=_explained(failure, cycle, instance))
        return verdict.progress

    def _move(self, cycle: Cycle, store: InventoryStore, instance: Instance, new: Progress) -> None:
        key, old = instance.key, store.progress_of(instance.key)
        store.set_progress(key, new)
        if new.state == old.state:
            return
        self.has_soaked_removal |= instance.is_removed and new.state == State.HEALTHY
        if new.failure and instance.controls.awaits_health and new.failure.cluster == key.cluster:
            cycle.add_note(store, f"{key.title} failed: {new.failure.message}", "failed", instance.pin)
        if new.state == State.SOAKING:
            cycle.add_note(
                store, f"{key.title} soaks until {utc(new.soak_ends(instance.controls.soak))}", pin=instance.pin
            )
        if new.failure or new.state == State.SOAKING:
            store.save()


def _explained(failure: Failure, cycle: Cycle, instance: Instance) -> Failure:
    """Adds what is wrong with a pod of the workload that it names. A rollback is about to remove that evidence."""
    for resource in instance.resources:
        if any(f"{resource.id}{end}" in failure.message for end in " :"):
            target = cycle.target.as_account(instance.policy.account or "")
            return replace(failure, message=with_cause_in_pods(failure.message, resource, target))
    return failure


def _writes(outcomes: _Outcomes, wanted: set[ObjectId] | None) -> Writes:
    if wanted is None:
        return Writes(are_done=False)
    unfinished = [(id, outcome) for id, outcome in sorted(outcomes.items()) if id in wanted]
    failed = [
        FailedWrite(id, outcome.reason, outcome.message)
        for id, outcome in unfinished
        if outcome.result == ResultName.FAILED and outcome.reason not in INTERRUPTED
    ]
    return Writes(not unfinished, failed, any(outcome.reason in INTERRUPTED for _, outcome in unfinished))


def _deletes(outcomes: _Outcomes) -> Writes:
    """For a removed App. What a guard keeps may stay for good."""
    pending = (HoldReason.KEPT_FOR_ROLLBACK, *GATED)
    return Writes(all(each.result == ResultName.HELD and each.reason not in pending for each in outcomes.values()))


def _shared_failure(cycle: Cycle, instance: Instance, progress: Progress) -> Failure | None:
    """The failure, on another cluster, of the version that is deployed here."""
    if not (instance.controls.has_steps and progress.can_roll_back and cycle.gates(instance)) or instance.is_removed:
        return None
    failures = failures_for(instance, cycle.constraints().failures)
    return failure_elsewhere(progress.current, progress.approval, failures)
