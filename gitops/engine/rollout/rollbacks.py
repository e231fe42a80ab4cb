"""Carries out an automatic rollback, and says that it has finished only once the restored objects are healthy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gitops.core.hidden_names import hide_names
from gitops.core.reasons import HoldReason
from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.pipeline import Preemption, Reconciled
from gitops.engine.rollout.health import health_of
from gitops.engine.rollout.pods import replace_stuck_pods
from gitops.engine.rollout.restore import DifferentContent, Restored, Restorer
from gitops.errors import ObjectError, PendingError, SourceError
from gitops.model import InstanceKey
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Result, ResultName
from gitops.reconcile.desired import Desired
from gitops.reconcile.instance import Instance
from gitops.rollout.notes import rollback_message
from gitops.rollout.progress import Failure, Progress, State

_LONGEST_OBSTACLE = 300


class _Written(NamedTuple):
    failure: Failure | None  # Tells one rollback of an instance from the next.
    restored: Restored
    at: float


class Rollbacks:
    def __init__(self, restorer: Restorer) -> None:
        self._restorer = restorer
        self._written: dict[InstanceKey, _Written] = {}

    def advance(
        self, cycle: Cycle, store: InventoryStore, desired: Desired, instance: Instance, preemption: Preemption | None
    ) -> Sequence[Reconciled]:
        """Returns the passes that it ran."""
        key, progress, passes = instance.key, store.progress_of(instance.key), list[Reconciled]()
        if key not in self._written or self._written[key].failure != progress.failure:
            self._written.pop(key, None)
            try:
                restored = self._restorer.roll_back(cycle, store, desired, key, preemption)
            except PendingError:
                return ()
            except DifferentContent as error:
                store.set_progress(key, _given_up(progress, str(error), cycle))
                return ()
            except SourceError as error:
                store.set_progress(key, _stuck(progress, f"{progress.current.commit[:7]} cannot be rendered: {error}"))
                return ()
            passes += restored.passes
            progress = _stuck(replace(progress, left=restored.left), _obstacle_in(passes[-1].result))
            if not progress.obstacle and _is_done(passes[-1].result):
                self._written[key] = _Written(progress.failure, restored._replace(passes=()), cycle.clock.monotonic())
        if key in self._written:
            progress = self._judged(cycle, store, instance, progress)
        store.set_progress(key, progress)
        if passes or progress.state == State.ROLLED_BACK:
            store.save()
        return passes

    def _judged(self, cycle: Cycle, store: InventoryStore, instance: Instance, progress: Progress) -> Progress:
        key, (_, restored, written_at) = instance.key, self._written[instance.key]
        unhealthy = health_of(cycle, store.inventories.by_instance[key], instance.policy, restored.judged)
        if unhealthy is None:
            del self._written[key]
            finished = replace(progress.moved_to(State.ROLLED_BACK, cycle.clock.now()), obstacle="")
            restored.cycle.add_note(store, f"{key.title}: {rollback_message(finished, key.cluster)}")
            return finished
        try:
            for id in replace_stuck_pods(cycle, instance, restored.judged):
                restored.cycle.add_note(store, f"{key.title}: {id} was deleted, so that its StatefulSet replaces it")
        except ObjectError as error:
            return _stuck(progress, f"a pod of the failed commit cannot be deleted: {error}")
        if cycle.clock.monotonic() - written_at >= instance.policy.seconds_to_wait:
            return _stuck(progress, f"its objects are restored, and {unhealthy.message}")
        return progress


def _is_done(result: Result) -> bool:
    return all(outcome.result in (ResultName.DONE, ResultName.HELD) for outcome in result.outcomes.values())


def _obstacle_in(result: Result) -> str:
    """A write that is held for any reason but `NotRolledBack` may still become possible."""
    if result.errors:
        return str(result.errors[0])
    for change in result.plan.changes:
        is_write = change.write or not change.live
        if is_write and change.hold and change.hold.reason != HoldReason.NOT_ROLLED_BACK:
            return f"{change.id}: {change.hold.message}"
    return ""


def _stuck(progress: Progress, obstacle: str) -> Progress:
    return replace(progress, obstacle=hide_names(obstacle)[:_LONGEST_OBSTACLE])


def _given_up(progress: Progress, why: str, cycle: Cycle) -> Progress:
    assert progress.rejected is not None and progress.failure is not None
    failure = replace(progress.failure, message=f"{progress.failure.message.rstrip('.')}. Also, {why}")
    return Progress(State.FAILED, cycle.clock.now(), progress.rejected, failure=failure)
