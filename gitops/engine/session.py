"""Drives a controller through one pass and the rollouts that it begins, and takes the lock only if that writes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from functools import partial

from gitops.core.structs import replace
from gitops.engine.controller import Controller, Pass
from gitops.engine.cycle import Cycle
from gitops.engine.pipeline import PlanFilter, Reconciled, must_write
from gitops.engine.plan_checks import checked, load_store
from gitops.engine.rollout.gating import notes_by_instance
from gitops.engine.rollout.pins import render_pinned
from gitops.engine.rollout.tracker import has_work
from gitops.errors import Problem, TargetError
from gitops.events import Remark
from gitops.inventory.history import ends_badly
from gitops.inventory.overrides import with_pin_replaced
from gitops.inventory.updates import PlanContext
from gitops.model import NAMESPACE, InstanceKey, Notice, ObjectId
from gitops.project import provenance
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Outcome, Result, ResultName
from gitops.rollout.notes import FAILURES, RolloutState


class _OutdatedPlan(Exception):
    """The target may have changed between planning and taking the lock."""


class Session:
    """Implements `Driver`. Taking the lock is itself a write, so a run that has nothing to do does not take it."""

    controller: Controller
    done: Pass

    def __init__(self, cycle: Cycle, plan_filter: PlanFilter) -> None:
        self._cycle, self._plan_filter = cycle, plan_filter
        self._lock = cycle.target.lock(cycle.project_name)
        self.holds_lock = self._is_acquired = self._is_retry = self._has_passed = False
        self._errors: list[Problem] = []
        self._warnings: list[Notice] = []

    def run(self) -> Result:
        try:
            if not self._cycle.input_problems() and self._lock.is_held():
                self._cycle.listener(Remark("Another run has the lock. Waiting to see whether it is alive."))
                self._lock.acquire()
                self._is_acquired = True
            try:
                self._first_step()
                self._follow_rollouts()
            except TargetError as error:
                if not self._has_passed:
                    raise
                self._errors += error.problems
            return self._finish()
        finally:
            self._lock.release()

    def before_pass(self, context: PlanContext) -> tuple[PlanContext, Mapping[ObjectId, Outcome]]:
        cycle, store = self._cycle, self.controller.store
        context = checked(cycle, store, context, is_quiet=self._is_retry)
        if refusal := provenance.older_commit(cycle.project, context):
            raise refusal
        context = self._plan_filter(context).without_unrepaired()
        self.holds_lock = (
            must_write(cycle, context)
            or has_work(cycle, context)
            or _ends_a_failure(store, context, cycle.project.source.commit)
        )
        if self.holds_lock and not self._is_acquired:
            self._is_acquired = True
            # Taking the lock creates its namespace, which the plan may have assumed to be absent.
            creates_namespace = context.observed.is_absent(ObjectId(*NAMESPACE, "", context.policy.record_namespace))
            if self._lock.acquire() or creates_namespace or store.is_outdated():
                raise _OutdatedPlan
        return context, {}

    def after_pass(self, done: Pass) -> None:
        self.done, self._has_passed = done, True
        self._errors += done.result.errors

    def before_repair(self, context: PlanContext) -> PlanContext:
        return context.without_unrepaired()

    def after_restore(self, done: Reconciled) -> None:
        self._errors += done.result.errors

    def on_unrepaired(self, ids: Collection[ObjectId], notice: Notice | None) -> None:
        if notice:
            self._warnings.append(notice)

    def _first_step(self) -> None:
        cycle = self._cycle
        store = load_store(cycle, partial(cycle.load_store, for_update=True), refresh_kinds=self._is_retry)
        self.controller = Controller(cycle, render_pinned(cycle, store), store, self)
        try:
            self.controller.step(self.controller.desired, cycle.project.options.refresh)
        except _OutdatedPlan:
            self._is_retry = True
            self._first_step()

    def _follow_rollouts(self) -> None:
        cycle, controller, said = self._cycle, self.controller, set[str]()
        while controller.is_following:
            for remark in (f"{key.title}: {message}" for key, _, message in self._notes()):
                if remark not in said:
                    said.add(remark)
                    cycle.listener(Remark(remark))
            if cycle.clock.wait(cycle.stop, controller.tracker.next_due - cycle.clock.monotonic()):
                self._errors.append(
                    Problem("Interrupted", "The run was interrupted. The next run continues from here.")
                )
                cycle.add_note(controller.store, "The run was interrupted while it waited for a rollout", "interrupted")
                return
            controller.step()

    def _notes(self) -> Iterator[tuple[InstanceKey, RolloutState, str]]:
        context = self.done.context
        for key, notes in notes_by_instance(self._cycle, self.controller.store, context.desired, {}).items():
            if context.is_chosen(context.desired.by_key[key]):
                yield from ((key, note.state, note.message) for note in notes)

    def _finish(self) -> Result:
        cycle, store, context, result = self._cycle, self.controller.store, self.done.context, self.done.result
        for key, why in self.controller.rollback_obstacles.items():
            if key in context.desired.by_key and context.is_chosen(context.desired.by_key[key]):
                self._errors.append(Problem("RollbackFailed", f"{key.title}: {why}"))
        self._update_status()
        for key, state, message in self._notes():
            if state in FAILURES:
                self._errors.append(Problem(state, f"{key.title}: {message}"))
        plan = replace(result.plan, warnings=[*result.plan.warnings, *self._warnings])
        result = replace(result, plan=plan, errors=[*context.plan.failures, *self._errors])
        if self.holds_lock:
            result = self._save(result)
            if pin := store.overrides.pin:
                cycle.edit_overrides(partial(with_pin_replaced, pin, None))
        elif not plan.changes:
            store.register()
        return result

    def _update_status(self) -> None:
        context, by_instance = self.done.context, dict[InstanceKey, list[Problem]]()
        for error in self._errors:
            if error.id and (instance := context.desired.holder_of(error.id)):
                by_instance.setdefault(instance.key, []).append(error)
        commit, changed = self._cycle.project.source.commit, {InstanceKey(), *context.changes_of}
        self.controller.update_status(lambda key: by_instance.get(key, ()), commit, changed)

    def _save(self, result: Result) -> Result:
        try:
            self.controller.store.save()
        except TargetError as error:
            known, outcomes = {problem.message for problem in result.errors}, dict(result.outcomes)
            errors = [*result.errors, *(problem for problem in error.problems if problem.message not in known)]
            # A state file's objects are written together with its inventory, so they are lost too.
            if self._cycle.destination.state_file:
                for id, outcome in result.outcomes.items():
                    if outcome.result == ResultName.DONE:
                        outcomes[id] = Outcome(ResultName.FAILED, str(error), error.reason)
            return Result(result.plan, outcomes, errors)
        return result


def _ends_a_failure(store: InventoryStore, context: PlanContext, commit: str) -> bool:
    """After a revert there is nothing to write, but the history and the stored status must not stay at the failure."""
    is_clean = not (context.plan.changes or context.plan.failures or context.policy.only)
    return is_clean and ends_badly(store.root.history, commit)
