"""Carries out a plan, and nothing but the plan."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from functools import partial

from msgspec import Struct

from gitops.core.structs import replace
from gitops.errors import Problem
from gitops.events import Executing, Finished, Listener, Remark
from gitops.model import InstanceKey, ObjectId
from gitops.reconcile.apply.applier import Applier
from gitops.reconcile.apply.scheduler import ApplyOptions, Scheduler, Task
from gitops.reconcile.apply.tasks import Tasks, in_turn, tasks_of
from gitops.reconcile.changes import Change, Outcome, Plan, Policy, Result
from gitops.reconcile.desired import Desired
from gitops.reconcile.guards.rules import GUARDED_KINDS
from gitops.reconcile.plan.observed import Observed
from gitops.reconcile.target import Target


def execute(
    target: Target,
    desired: Desired,
    observed: Observed,
    plan: Plan,
    policy: Policy,
    apply_options: ApplyOptions,
    listener: Listener,
) -> Result:
    run = _Run(
        Applier(target, desired, observed, plan, policy), listener, {change.id: change for change in plan.changes}
    )
    run.outcomes |= {id: Outcome("held", str(c.hold), c.hold.reason) for id, c in run.changes.items() if c.hold}
    listener(Executing(len(run.changes) - len(run.outcomes)))
    run.perform(tasks_of(run.work, apply_options.wait), apply_options)
    if plan.on_failure or any(change.hook for change in plan.changes):
        run.see_hooks_out(replace(apply_options, urgent=None))
    if run.is_stopped and all(error.id for error in run.errors):
        run.errors.append(Problem("Interrupted", "The run was interrupted. The next one carries on from here."))
    return Result(plan, run.outcomes, run.errors, run.unwatched)


class _Run(Struct):
    work: Applier
    listener: Listener
    changes: Mapping[ObjectId, Change]
    outcomes: dict[ObjectId, Outcome] = {}
    errors: list[Problem] = []
    unwatched: list[ObjectId] = []
    is_stopped: bool = False

    def perform(self, tasks: Tasks, apply_options: ApplyOptions) -> dict[ObjectId, Outcome]:
        results = {}

        def finished(key: Hashable, outcome: Outcome) -> None:
            id = tasks[key].id
            results[id] = outcome
            if id in self.work.started and outcome.reason in ("Preempted", "Stopped", "Timeout"):
                outcome = replace(outcome, live=self.work.started[id])
            if tasks[key].writes and id in self.changes:
                self.outcomes[id] = outcome
                self.listener(Finished(id, self.changes[id].verb, outcome.result))
            elif tasks[key].writes:
                self.listener(Remark(f"The failure hook {id} is {outcome.result}"))
            if outcome.result == "failed" and outcome.reason != "Stopped":
                subject = self.changes.get(id) or self.work.desired.graph.resources.get(id)
                self.errors.append(Problem(outcome.reason, outcome.message, subject.location if subject else None, id))
            if outcome.reason == "Preempted" and key == ("healthy", id) and apply_options.wait:
                self.unwatched.append(id)
            self.is_stopped |= outcome.reason == "Stopped"

        scheduler = Scheduler(self.work.target, apply_options, self.listener)
        scheduler.run(tasks, finished)
        self.errors += scheduler.failure.problems if scheduler.failure else ()
        return results

    def see_hooks_out(self, apply_options: ApplyOptions) -> None:
        """Runs the failure hooks of the Apps that failed, and removes the hooks whose policy says so."""
        instance_of = self.work.desired.instance_of
        failed = {instance_of[error.id].key for error in self.errors if error.id in instance_of and error.id}
        results, spent = dict(self.outcomes), list[ObjectId]()
        for key in failed:
            alarms = [hook for hook in self.work.plan.on_failure if hook.instance == key and not hook.hold]
            results |= self.perform(
                in_turn(self.work, sorted(alarms, key=lambda change: change.id.kind in ("Job", "Pod")), []),
                apply_options,
            )
        for key in {change.instance for change in (*self.changes.values(), *self.work.plan.on_failure) if change.hook}:
            spent += self._spent(key, results)
        removed = self.perform({id: Task(id, [], partial(self.work.remove_hook, id)) for id in spent}, apply_options)
        # A delete hook's entry goes when it counts as done, which is once it and its fellows have run and are gone.
        for id, change in self.changes.items():
            is_left = change.hook and change.hook.occasion == "delete" and not change.hook.stays
            if is_left and (outcome := self.outcomes[id]).result == "done" and removed.get(id) != Outcome("done"):
                self.outcomes[id] = Outcome("skipped", "it waits for the other delete hooks", "Skipped", outcome.live)

    def _spent(self, key: InstanceKey, results: Mapping[ObjectId, Outcome]) -> Iterator[ObjectId]:
        """One that has succeeded stays until all have, since a Job may need an account that is itself a hook."""
        runs = [
            (c.id, c.hook)
            for c in (*self.changes.values(), *self.work.plan.on_failure)
            if c.hook and c.instance == key and c.id in results
        ]
        for id, hook in runs:
            fellows = (
                results[other].result for other, its in runs if (its.when, its.occasion) == (hook.when, hook.occasion)
            )
            if hook.stays:
                continue
            if results[id].reason == "Unhealthy" and hook.settings.is_removed_on_failure:
                yield id
            elif hook.occasion in ("delete", "failure") and set(fellows) == {"done"}:
                yield from [id] if hook.occasion == "delete" or hook.settings.is_removed_on_success else []
        if all(results[id].result == "done" for id, hook in runs if hook.occasion != "failure"):
            desired, staying = self.work.desired, {id for id, hook in runs if hook.stays}
            for id, settings in desired.hooks.items():
                is_ordinary = (
                    settings.when("install", "upgrade") and id.group_kind not in GUARDED_KINDS and id not in staying
                )
                if settings.is_removed_on_success and is_ordinary and desired.instance_of[id].key == key:
                    yield id
