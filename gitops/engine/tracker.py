"""Follows each rollout after its writes: judges its health, keeps its soak time, and rolls it back if it fails.

All that matters is stored in `Progress`. Only the timeout restarts with the process, or after an outage, because an App
that nobody could see must get its full time to become healthy.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from datetime import datetime

from gitops.core.hidden_names import hide_names
from gitops.core.reasons import OutcomeReason
from gitops.core.structs import replace
from gitops.core.wording import utc
from gitops.engine.cycle import Cycle, failures_for
from gitops.engine.instance_health import health_of
from gitops.engine.pipeline import Preemption, Reconciled
from gitops.engine.restore import DifferentContent, Restorer, drift_behind_holds
from gitops.engine.rollout_start import add_note, begin, note_version, spend_approvals
from gitops.errors import PendingError, SourceError
from gitops.inventory.overrides import now
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import WHOLE_PROJECT, Outcome, ResultName
from gitops.reconcile.desired import Desired
from gitops.reconcile.health.app_status import INTERRUPTED
from gitops.reconcile.instance import Instance
from gitops.reconcile.rollout.gates import digest_of, failure_elsewhere, is_tracked, rollback_message
from gitops.reconcile.rollout.progress import Failure, Progress, State

Unfinished = Mapping[ObjectId, Outcome]

NEVER = float("inf")
_POLL, _SLOW_POLL = 1.0, 10.0
_LONGEST_CAUSE = 300
_UNHEALTHY = (OutcomeReason.UNHEALTHY, OutcomeReason.TIMEOUT)
# The server will answer a retry in the same way. A watcher retries any other failed write until the timeout.
_REJECTED = ("Invalid", "BadRequest", "Forbidden", "RequestEntityTooLarge")


def has_work(cycle: Cycle, context: PlanContext) -> bool:
    """Whether a run that writes no object still has a rollout to record, follow or repair."""

    def is_due(instance: Instance) -> bool:
        progress = (inventory := context.inventories.by_instance[instance.key]).progress
        if not is_tracked(instance):
            return progress is not None and instance.state == "rendered"
        if progress is None or not (version := progress.version_with(digest_of(instance, inventory))):
            return True
        is_settled = progress.state == State.HEALTHY
        is_settled |= progress.state == State.ROLLED_BACK and version is not progress.current
        is_settled |= progress.state == State.UNVERIFIED and not _is_watched(cycle, instance)
        return not is_settled or _shared_failure(cycle, instance, progress) is not None

    return any(map(is_due, context.chosen)) or bool(drift_behind_holds(context))


class Tracker:
    def __init__(self) -> None:
        self.restorer = Restorer()
        self.obstacles: dict[InstanceKey, str] = {}  # Why a rollback has not finished.
        self._due: dict[InstanceKey, float] = {}
        self._failing_since: dict[InstanceKey, tuple[datetime, float]] = {}  # With `Progress.since`, which resets it.

    @property
    def next_due(self) -> float:
        return min(self._due.values(), default=NEVER)

    def restart_timeouts(self) -> None:
        self._failing_since.clear()

    def is_waiting(self, cycle: Cycle, store: InventoryStore, desired: Desired) -> bool:
        """Whether `apply` has to go on following a rollout."""
        return any(
            progress.state in (State.PROGRESSING, State.SOAKING) and _is_watched(cycle, desired.by_key[key])
            for key in self._due
            if (progress := store.inventories.by_instance[key].progress)
        )

    def advance(
        self,
        cycle: Cycle,
        store: InventoryStore,
        desired: Desired,
        unfinished: Mapping[InstanceKey, Unfinished],
        preemption: Preemption | None = None,
    ) -> list[Reconciled]:
        """Makes the transitions that are due, and returns the rollbacks that ran. The caller must hold the lock."""
        rollbacks, due, self._due = [], self._due, {}
        if not (tracked := list(filter(is_tracked, desired.instances))):
            return []
        policy, paused = cycle.policy, store.overrides.holds(cycle.project_name, "")
        for instance in (each for each in tracked if policy.chooses(each.key.cluster, each.lineage)):
            key, outcomes = instance.key, unfinished.get(instance.key, {})
            self._begin_without_writes(cycle, store, desired, instance, outcomes)
            # Whoever has paused an App is working on it by hand.
            if instance.is_removed or not paused.keys().isdisjoint((*instance.lineage, WHOLE_PROJECT)):
                self._failing_since.pop(key, None)
                continue
            old = _progress(store, key)
            if failure := _shared_failure(cycle, instance, old):
                self._move(cycle, store, instance, old.failed(failure, rolls_back=True))
            elif old.state == State.APPLYING or due.get(key, 0) <= time.monotonic():
                self._move(cycle, store, instance, self._judged(cycle, store, instance, outcomes))
            else:
                self._due[key] = due[key]
                continue
            if _progress(store, key).state == State.ROLLING_BACK:
                rollbacks += self._roll_back(cycle, store, desired, instance, preemption)
            if interval := self._interval(key, _progress(store, key).state):
                self._due[key] = time.monotonic() + interval
        return rollbacks

    def _interval(self, key: InstanceKey, state: State) -> float:
        """Zero if only an event can change the state."""
        if state in (State.PROGRESSING, State.SOAKING) or (state == State.APPLYING and key in self._failing_since):
            return _POLL
        if state == State.ROLLING_BACK:
            return _SLOW_POLL if key in self.obstacles else _POLL
        return _SLOW_POLL if state in (State.FAILED, State.UNVERIFIED) else 0

    def _begin_without_writes(
        self, cycle: Cycle, store: InventoryStore, desired: Desired, instance: Instance, outcomes: Unfinished
    ) -> None:
        """New content that needs no write is live already, as after a revert, or when a setting is turned on."""
        progress, resources = note_version(cycle, store, instance), desired.graph.resources
        if not progress.next or progress.state == State.ROLLING_BACK or any(map(desired.holder_of, outcomes)):
            return
        has_removals = any(entry.id not in resources for entry in store.inventories.by_instance[instance.key].entries)
        if not (has_removals and instance.key in cycle.gates(store, desired)):
            begin(cycle, store, instance, ())
            if store.overrides.approvals:
                store.save()
                spend_approvals(cycle, store, [instance.key])

    def _judged(self, cycle: Cycle, store: InventoryStore, instance: Instance, outcomes: Unfinished) -> Progress:
        key, controls, timeout = instance.key, instance.controls, instance.policy.seconds_to_wait
        progress, inventory = _progress(store, key), store.inventories.by_instance[key]
        state, is_watched = progress.state, _is_watched(cycle, instance)
        # What was deployed before the setting was turned on is judged only when it is replaced.
        if state == State.HEALTHY or progress.is_rolled_back or not progress.current.digest:
            return progress
        # While newer content waits, the outcomes are about that content.
        wanted = None if progress.next else {resource.id for resource in instance.resources}
        writes = {id: outcome for id, outcome in sorted(outcomes.items()) if wanted and id in wanted}
        is_applied = state not in (State.APPLYING, State.FAILED) or (wanted is not None and not writes)
        # A failure that starts long after the deploy is not the commit's fault.
        is_on_trial = state in (State.APPLYING, State.PROGRESSING, State.SOAKING)
        is_on_trial |= state == State.UNVERIFIED and is_watched and (now() - progress.since).total_seconds() < timeout

        def failed(reason: str, message: str) -> Progress:
            version = progress.current
            failure = Failure(
                version.commit, key.cluster, reason, hide_names(message)[:_LONGEST_CAUSE], now(), version.identity
            )
            return progress.failed(failure, controls.rolls_back and cycle.is_gated)

        errors = [
            (id, each)
            for id, each in writes.items()
            if each.result == ResultName.FAILED and each.reason not in INTERRUPTED
        ]
        for id, error in errors if is_on_trial else ():
            is_rejected = error.reason in _REJECTED or not cycle.is_watching
            if error.reason in _UNHEALTHY or (
                not is_applied and (is_rejected or self._has_timed_out(key, progress, timeout))
            ):
                return failed(error.reason, f"{id}: {error.message}")
        if not is_applied and errors:
            return progress
        if not is_applied and any(outcome.reason in INTERRUPTED for outcome in writes.values()):
            self._failing_since.pop(key, None)  # The run's own waits have their timeouts.
            return progress
        if not (is_applied or is_on_trial):
            return progress
        if not (unhealthy := health_of(cycle, inventory, instance.policy, wanted)) or not unhealthy.is_known:
            self._failing_since.pop(key, None)
            return progress.seen_healthy(controls.soak, now()) if is_applied and not unhealthy else progress
        if not is_on_trial:
            return progress
        if unhealthy.is_final:
            return failed(OutcomeReason.UNHEALTHY, unhealthy.message)
        if is_watched and self._has_timed_out(key, progress, timeout):
            return failed(OutcomeReason.TIMEOUT, f"not healthy after {timeout:g}s: {unhealthy.message}")
        return (
            progress.moved_to(State.PROGRESSING if is_watched else State.UNVERIFIED, now()) if is_applied else progress
        )

    def _has_timed_out(self, key: InstanceKey, progress: Progress, timeout: float) -> bool:
        if key not in self._failing_since or self._failing_since[key][0] != progress.since:
            self._failing_since[key] = progress.since, time.monotonic()
        return time.monotonic() - self._failing_since[key][1] >= timeout

    def _move(self, cycle: Cycle, store: InventoryStore, instance: Instance, new: Progress) -> None:
        key, old = instance.key, _progress(store, instance.key)
        store.set_progress(key, new)
        if new.state == old.state:
            return
        if new.failure and instance.controls.awaits_health and new.failure.cluster == key.cluster:
            add_note(cycle, store, f"{key.title} failed: {new.failure.message}", "failed")
        if new.state == State.SOAKING:
            add_note(cycle, store, f"{key.title} soaks until {utc(new.soak_ends(instance.controls.soak))}")
        if new.failure or new.state == State.SOAKING:
            store.save()

    def _roll_back(
        self, cycle: Cycle, store: InventoryStore, desired: Desired, instance: Instance, preemption: Preemption | None
    ) -> list[Reconciled]:
        key, progress = instance.key, _progress(store, instance.key)
        self.obstacles.pop(key, None)
        try:
            restoring, done, left = self.restorer.roll_back(cycle, store, desired, key, preemption)
        except PendingError:
            return []
        except DifferentContent as error:
            assert progress.rejected is not None and progress.failure is not None
            failure = replace(progress.failure, message=f"{progress.failure.message.rstrip('.')}. Also, {error}")
            store.set_progress(key, Progress(State.FAILED, now(), progress.rejected, failure=failure))
            return []
        except SourceError as error:
            self.obstacles[key] = f"{progress.current.commit[:7]} cannot be rendered: {error}"
            return []
        if all(outcome.result in (ResultName.DONE, ResultName.HELD) for outcome in done.result.outcomes.values()):
            store.set_progress(key, finished := replace(progress.moved_to(State.ROLLED_BACK, now()), left=tuple(left)))
            add_note(restoring, store, f"{key.title}: {rollback_message(finished, key.cluster)}")
        elif done.result.errors:
            self.obstacles[key] = str(done.result.errors[0])
        store.save()
        return [done]


def _progress(store: InventoryStore, key: InstanceKey) -> Progress:
    progress = store.inventories.by_instance[key].progress
    assert progress is not None
    return progress


def _is_watched(cycle: Cycle, instance: Instance) -> bool:
    """Whether this run stays to see the instance become healthy."""
    return cycle.is_watching or instance.policy.wait or instance.controls.soak > 0


def _shared_failure(cycle: Cycle, instance: Instance, progress: Progress) -> Failure | None:
    """The failure, on another cluster, of the version that is deployed here."""
    if not (instance.controls.has_steps and progress.can_roll_back and cycle.is_gated):
        return None
    failures = failures_for(instance, cycle.constraints().failures)
    return failure_elsewhere(progress.current, progress.approval, failures)
