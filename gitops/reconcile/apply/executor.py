"""Runs a plan's tasks, collects their outcomes, and then finishes its hooks and releases."""

from __future__ import annotations

import threading
from collections.abc import Container, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct

from gitops.core.hooks import RUNS_TO_COMPLETION
from gitops.core.reasons import OutcomeReason
from gitops.core.structs import replace
from gitops.errors import Problem, TargetError
from gitops.events import Executing, Finished, Listener, Remark
from gitops.model import InstanceKey, ObjectId
from gitops.reconcile.apply.applier import Applier
from gitops.reconcile.apply.pod_causes import with_cause_in_pods
from gitops.reconcile.apply.release_writer import ReleaseWriter
from gitops.reconcile.apply.scheduler import DONE, ApplyOptions, Scheduler, Task
from gitops.reconcile.apply.tasks import Tasks, begin_releases, in_sequence, tasks_of
from gitops.reconcile.changes import Change, HookRun, Outcome, Plan, Policy, ReleaseSave, Result, ResultName
from gitops.reconcile.desired import Desired
from gitops.reconcile.guards.rules import GUARDED_KINDS
from gitops.reconcile.plan.draft import Observed
from gitops.reconcile.target import TargetWriter

_Outcomes = dict[ObjectId, Outcome]
_MOST_EXPLAINED = 20


def execute(
    target: TargetWriter,
    desired: Desired,
    observed: Observed,
    plan: Plan,
    policy: Policy,
    options: ApplyOptions,
    listener: Listener,
    recorded: Container[ObjectId] = (),
) -> Result:
    changes = {change.id: change for change in plan.changes}
    run = _Run(Applier(target, desired, observed, plan, policy, options, recorded), listener, changes)
    for id, change in changes.items():
        if change.hold:
            run.outcomes[id] = Outcome(
                ResultName.HELD, str(change.hold), change.hold.reason, elsewhere=plan.elsewhere.get(change.instance, "")
            )
    listener(Executing(len(changes) - len(run.outcomes)))
    tasks = tasks_of(run.applier)
    releases = ReleaseWriter(target.releases, policy) if target.releases else None
    if releases:
        begin_releases(tasks, releases, plan.release_saves, desired)
    run.perform(tasks, options)
    if hooks := [change for change in (*plan.changes, *plan.on_failure) if change.hook]:
        run.finish_hooks(hooks, replace(options, urgent=None))
    if releases and (plan.release_saves or plan.release_removals):
        run.finish_releases(releases, options)
    if run.is_stopped and all(error.id for error in run.errors):
        run.errors.append(Problem("Interrupted", "The run was interrupted. The next run continues from here."))
    removed = releases.removed if releases else ()
    endings = {id: ending for id, ending in run.applier.endings.items() if id not in desired.hooks}
    return Result(plan, run.outcomes, run.errors, run.unwatched, removed, endings, run.applier.terminating)


class _Run(Struct):
    applier: Applier
    listener: Listener
    changes: Mapping[ObjectId, Change]
    outcomes: _Outcomes = {}
    errors: list[Problem] = []
    unwatched: list[ObjectId] = []
    is_stopped: bool = False
    has_lost_target: bool = False

    def perform(self, tasks: Tasks, options: ApplyOptions) -> _Outcomes:
        results = {}

        def finished(key: Hashable, outcome: Outcome) -> None:
            id, phase = tasks[key].id, tasks[key].phase
            if outcome.is_failed_wait:
                outcome = self._explained(id, outcome)
            results[id] = outcome
            is_cut_short = outcome.reason in (OutcomeReason.PREEMPTED, OutcomeReason.STOPPED, OutcomeReason.TIMEOUT)
            if id in self.applier.started_hooks and is_cut_short:
                outcome = replace(outcome, live=self.applier.started_hooks[id])
            if tasks[key].writes and id in self.changes:
                self._record(self.changes[id], replace(outcome, phase=phase) if phase else outcome)
            elif tasks[key].writes:
                self.listener(Remark(f"The failure hook {id} is {outcome.result}"))
            is_interrupted = outcome.reason in (OutcomeReason.STOPPED, OutcomeReason.PREEMPTED)
            if outcome.result == ResultName.FAILED and not is_interrupted:
                subject = self.changes.get(id) or self.applier.desired.graph.resources.get(id)
                self.errors.append(Problem(outcome.reason, outcome.message, subject.location if subject else None, id))
            if is_interrupted and key == ("healthy", id) and self.applier.awaits(id):
                self.unwatched.append(id)
            self.is_stopped |= outcome.reason == OutcomeReason.STOPPED

        scheduler = Scheduler(self.applier.target, options, self.listener)
        scheduler.run(tasks, finished)
        self.errors += scheduler.failure.problems if scheduler.failure else ()
        self.has_lost_target |= scheduler.failure is not None
        return results

    def _explained(self, id: ObjectId, outcome: Outcome) -> Outcome:
        """Only the first few, since each lists the pods of a namespace."""
        if id in self.applier.options.failed_hooks:
            return outcome  # The earlier pass has explained it.
        if len(self.errors) < _MOST_EXPLAINED and (resource := self.applier.desired.graph.resources.get(id)):
            with suppress(TargetError):
                return replace(outcome, message=with_cause_in_pods(outcome.message, resource, self.applier.target))
        return outcome

    def _record(self, change: Change, outcome: Outcome) -> None:
        """A hook with several phases gets one outcome: that of its first unfinished phase, or else of its last."""
        if change.id in self.outcomes:
            return
        if change.hook and outcome.result == ResultName.DONE and outcome.phase not in ("", change.hook.phases[-1]):
            return
        self.outcomes[change.id] = outcome
        self.listener(Finished(change.id, change.verb, outcome.result))

    def finish_releases(self, releases: ReleaseWriter, options: ApplyOptions) -> None:
        """Also after an interrupt, since Helm refuses to touch a release that is left pending."""
        plan, tasks = self.applier.plan, Tasks()
        for save in plan.release_saves:
            secret, failure = save.id.secret(save.revision.number), self._release_failure(save)
            if failure is not None:
                run = partial(releases.finish, save, failure)
                tasks["release", save.id] = Task(secret, [], run, writes=save.change is not None and not failure)
            if save.change and failure != "":
                reason = OutcomeReason.SKIPPED if failure else OutcomeReason.PREEMPTED
                self.outcomes[secret] = Outcome(ResultName.SKIPPED, failure or "it is still being applied", reason)
        for removal in plan.release_removals:
            if all(id in self.outcomes and self.outcomes[id].result == ResultName.DONE for id in removal.awaits):
                tasks["release", removal.id] = Task(removal.id.secret(0), [], partial(releases.remove, removal))
        stop = threading.Event()
        if self.has_lost_target:
            stop.set()
        self.perform(tasks, replace(options, urgent=None, stop=stop, held=lambda _: None))

    def _release_failure(self, save: ReleaseSave) -> str | None:
        """Empty if the revision is deployed. None if a watcher will go on with it, so that it stays pending."""
        for error in self.errors:
            if error.id in save.objects or error.id == save.id.secret(save.revision.number):
                return f"{error.id}: {error.message}"
        outcomes = {id: self.outcomes.get(id) for id in sorted(save.awaits)}
        for id, outcome in outcomes.items():
            if outcome and outcome.result != ResultName.DONE and outcome.reason != OutcomeReason.PREEMPTED:
                return f"{id}: {outcome.message}"
        if self.applier.options.urgent is None and (unwatched := save.objects.intersection(self.unwatched)):
            return f"{min(unwatched)}: the run was interrupted before it was healthy"
        is_done = all(outcome and outcome.result == ResultName.DONE for outcome in outcomes.values())
        return "" if is_done and save.objects.isdisjoint(self.unwatched) else None

    def finish_hooks(self, hooks: Sequence[Change], options: ApplyOptions) -> None:
        """Runs the failure hooks of the Apps that failed, and removes hooks as their delete policies say."""
        applier, instance_of, results = self.applier, self.applier.desired.instance_of, dict(self.outcomes)
        for key in {instance_of[error.id].key for error in self.errors if error.id in instance_of and error.id}:
            due = [hook for hook in applier.plan.on_failure if hook.instance == key and not hook.hold]
            due.sort(key=lambda hook: hook.id.kind in RUNS_TO_COMPLETION)
            results |= self.perform(in_sequence(applier, due, "post", []), options)
        removals: Tasks = {}
        for key in {hook.instance for hook in hooks}:
            runs = {hook.id: hook.hook for hook in hooks if hook.hook and hook.instance == key and hook.id in results}
            removals |= {id: Task(id, [], partial(applier.remove_hook, id)) for id in self._spent(key, runs, results)}
        removed = self.perform(removals, options)
        # A delete hook counts as done, which drops its inventory entry, only once it has run and been removed.
        for id, change in self.changes.items():
            must_go = change.hook and change.hook.occasion == "delete" and not change.hook.stays
            if must_go and (outcome := self.outcomes[id]).result == ResultName.DONE and removed.get(id) != DONE:
                message = "it waits for the other delete hooks"
                self.outcomes[id] = Outcome(ResultName.SKIPPED, message, OutcomeReason.SKIPPED, outcome.live)

    def _spent(self, key: InstanceKey, runs: dict[ObjectId, HookRun], results: _Outcomes) -> list[ObjectId]:
        """The App's hooks to remove. A successful one waits for the others: a Job may need a hook's ServiceAccount."""
        spent, desired = [], self.applier.desired
        unfinished = {(hook.when, hook.occasion) for id, hook in runs.items() if results[id].result != ResultName.DONE}
        for id, hook in runs.items():
            if (hook.when, hook.occasion) in unfinished:
                if results[id].reason == OutcomeReason.UNHEALTHY and hook.settings.is_removed_on_failure:
                    spent.append(id)
            elif hook.occasion == "delete" or (hook.occasion == "failure" and hook.settings.is_removed_on_success):
                spent.append(id)
        if all(occasion == "failure" for _, occasion in unfinished):
            for id, settings in desired.hooks.items():
                is_ordinary = settings.runs_on("install", "upgrade") and id.group_kind not in GUARDED_KINDS
                if settings.is_removed_on_success and is_ordinary and desired.instance_of[id].key == key:
                    spent.append(id)
        return [id for id in spent if not (id in runs and runs[id].stays)]
