"""The rollout settings in a single `apply` or `diff`. A watcher drives the same `Tracker` from its control loop."""

from __future__ import annotations

import time
from collections.abc import Iterator

from gitops.core.reasons import WARNINGS, WarningReason
from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.pipeline import notes_by_instance, unfiltered
from gitops.engine.restore import drift_behind_holds
from gitops.engine.rollout_start import add_note
from gitops.engine.tracker import Tracker
from gitops.errors import Problem, SourceError, TargetError
from gitops.events import Remark
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, Notice, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Outcome, Result, ResultName
from gitops.reconcile.rollout.gates import RolloutState


def unfinished_in(context: PlanContext, result: Result) -> dict[InstanceKey, dict[ObjectId, Outcome]]:
    """The changes that are not done, and the objects that did not become healthy."""
    found: dict[InstanceKey, dict[ObjectId, Outcome]] = {}
    for error in result.errors:
        if error.id and (instance := context.desired.instance_of.get(error.id)):
            found.setdefault(instance.key, {})[error.id] = Outcome(ResultName.FAILED, error.message, error.reason)
    for change in context.plan.changes:
        if (outcome := result.outcomes[change.id]).result != ResultName.DONE:
            found.setdefault(change.instance, {})[change.id] = outcome
    return found


def follow_rollouts(cycle: Cycle, store: InventoryStore, context: PlanContext, result: Result) -> Result:
    """Repairs drift behind the holds, and stays until each rollout that this run waits for has ended."""
    if any(error.id is None for error in result.errors):
        return result  # The run was interrupted, or has lost its target.
    tracker, desired, unfinished = Tracker(), context.desired, unfinished_in(context, result)
    errors, warnings, said = list(result.errors), list(result.plan.warnings), set[str]()
    try:
        for key, ids in drift_behind_holds(context).items():
            try:
                errors += tracker.restorer.repair(cycle, store, desired, key, ids, unfiltered, None).result.errors
            except SourceError as error:
                warnings.append(Notice(WarningReason.UNCHECKED, f"drift in {key.title} is not repaired: {error}"))
        while True:
            errors += (
                error for done in tracker.advance(cycle, store, desired, unfinished) for error in done.result.errors
            )
            if not tracker.is_waiting(cycle, store, desired):
                break
            for key, notes in notes_by_instance(cycle, store, desired, {}).items():
                for remark in {f"{key.title}: {note.message}" for note in notes} - said:
                    said.add(remark)
                    cycle.listener(Remark(remark))
            if cycle.stop.wait(max(0, tracker.next_due - time.monotonic())):
                errors.append(Problem("Interrupted", "The run was interrupted. The next run continues from here."))
                add_note(cycle, store, "The run was interrupted while it waited for a rollout", "interrupted")
                break
    except TargetError as error:
        errors += error.problems
    errors += (Problem("RollbackFailed", f"{key.title}: {why}") for key, why in tracker.obstacles.items())
    return replace(result, plan=replace(result.plan, warnings=warnings), errors=errors)


def rollout_errors(cycle: Cycle, store: InventoryStore, context: PlanContext) -> Iterator[Problem]:
    for key, notes in notes_by_instance(cycle, store, context.desired, {}).items():
        for note in notes if context.is_chosen(context.desired.by_key[key]) else ():
            if note.state in (RolloutState.ROLLED_BACK, RolloutState.FAILED):
                yield Problem(note.state, f"{key.title}: {note.message}")


def rollout_notices(context: PlanContext) -> Iterator[Notice]:
    """Says once for each App why its changes wait."""
    for instance in (instance for instance in context.chosen if instance.key in context.policy.gates):
        for note in context.rollout_notes(instance):
            if note.state in WARNINGS:
                yield Notice(note.state, f"{instance.key.title}: {note.message}")
