"""Runs a plan: turns its changes into tasks with dependencies, and collects their outcomes."""

from __future__ import annotations

import threading
from collections.abc import Container, Hashable, Mapping, Sequence
from functools import partial

from msgspec import Struct

from gitops.core.hooks import RUNS_TO_COMPLETION, When
from gitops.core.reasons import OutcomeReason
from gitops.core.structs import replace
from gitops.errors import Problem
from gitops.events import Executing, Finished, Listener, Remark
from gitops.model import NAMESPACE, InstanceKey, ObjectId
from gitops.reconcile.apply.applier import Applier
from gitops.reconcile.apply.release_writer import ReleaseWriter
from gitops.reconcile.apply.scheduler import DONE, ApplyOptions, Scheduler, Task
from gitops.reconcile.changes import Change, HookRun, Outcome, Plan, Policy, ReleaseSave, Result, ResultName, Verb
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.ordering import gate, is_gate
from gitops.reconcile.graph.waves import gate_name
from gitops.reconcile.guards.rules import GUARDED_KINDS
from gitops.reconcile.plan.delete_order import successors_of
from gitops.reconcile.plan.draft import Observed
from gitops.reconcile.target import TargetWriter

# The key of a change's task is its object's ID. The other keys are ("healthy", ID), for a wait, ("written", App), for
# the point at which the App's deletes may start, and ("release", ID), for a write to a release's Secrets.
_Tasks = dict[Hashable, Task]
_Outcomes = dict[ObjectId, Outcome]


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
    run = _Run(Applier(target, desired, observed, plan, policy, recorded), listener, changes)
    for id, change in changes.items():
        if change.hold:
            run.outcomes[id] = Outcome(ResultName.HELD, str(change.hold), change.hold.reason)
    listener(Executing(len(changes) - len(run.outcomes)))
    tasks = _tasks(run.applier, options.wait)
    releases = ReleaseWriter(target.releases, policy) if target.releases else None
    if releases:
        _begin_releases(tasks, releases, plan.release_saves, desired)
    run.perform(tasks, options)
    if hooks := [change for change in (*plan.changes, *plan.on_failure) if change.hook]:
        run.finish_hooks(hooks, replace(options, urgent=None))
    if releases and (plan.release_saves or plan.release_removals):
        run.finish_releases(releases, options)
    if run.is_stopped and all(error.id for error in run.errors):
        run.errors.append(Problem("Interrupted", "The run was interrupted. The next run continues from here."))
    return Result(plan, run.outcomes, run.errors, run.unwatched, releases.removed if releases else ())


class _Run(Struct):
    applier: Applier
    listener: Listener
    changes: Mapping[ObjectId, Change]
    outcomes: _Outcomes = {}
    errors: list[Problem] = []
    unwatched: list[ObjectId] = []
    is_stopped: bool = False
    has_lost_target: bool = False

    def perform(self, tasks: _Tasks, options: ApplyOptions) -> _Outcomes:
        results = {}

        def finished(key: Hashable, outcome: Outcome) -> None:
            id, phase = tasks[key].id, tasks[key].phase
            results[id] = outcome
            is_cut_short = outcome.reason in (OutcomeReason.PREEMPTED, OutcomeReason.STOPPED, OutcomeReason.TIMEOUT)
            if id in self.applier.started_hooks and is_cut_short:
                outcome = replace(outcome, live=self.applier.started_hooks[id])
            if tasks[key].writes and id in self.changes:
                self._record(self.changes[id], replace(outcome, phase=phase) if phase else outcome)
            elif tasks[key].writes:
                self.listener(Remark(f"The failure hook {id} is {outcome.result}"))
            if outcome.result == ResultName.FAILED and outcome.reason not in (
                OutcomeReason.STOPPED,
                OutcomeReason.PREEMPTED,
            ):
                subject = self.changes.get(id) or self.applier.desired.graph.resources.get(id)
                self.errors.append(Problem(outcome.reason, outcome.message, subject.location if subject else None, id))
            if outcome.reason == OutcomeReason.PREEMPTED and key == ("healthy", id) and options.wait:
                self.unwatched.append(id)
            self.is_stopped |= outcome.reason == OutcomeReason.STOPPED

        scheduler = Scheduler(self.applier.target, options, self.listener)
        scheduler.run(tasks, finished)
        self.errors += scheduler.failure.problems if scheduler.failure else ()
        self.has_lost_target |= scheduler.failure is not None
        return results

    def _record(self, change: Change, outcome: Outcome) -> None:
        """A hook for several phases has the outcome of the first that does not finish, or else of the last."""
        goes_on = (
            change.hook and outcome.result == ResultName.DONE and outcome.phase not in ("", change.hook.phases[-1])
        )
        if goes_on or change.id in self.outcomes:
            return
        self.outcomes[change.id] = outcome
        self.listener(Finished(change.id, change.verb, outcome.result))

    def finish_releases(self, releases: ReleaseWriter, options: ApplyOptions) -> None:
        """Also after an interrupt, since Helm refuses to touch a release that is left pending."""
        plan, tasks = self.applier.plan, _Tasks()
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
        is_done = all(outcome and outcome.result == ResultName.DONE for outcome in outcomes.values())
        return "" if is_done and save.objects.isdisjoint(self.unwatched) else None

    def finish_hooks(self, hooks: Sequence[Change], options: ApplyOptions) -> None:
        """Runs the failure hooks of the Apps that failed, and removes hooks as their delete policies say."""
        applier, instance_of, results = self.applier, self.applier.desired.instance_of, dict(self.outcomes)
        for key in {instance_of[error.id].key for error in self.errors if error.id in instance_of and error.id}:
            due = [hook for hook in applier.plan.on_failure if hook.instance == key and not hook.hold]
            due.sort(key=lambda hook: hook.id.kind in RUNS_TO_COMPLETION)
            results |= self.perform(_in_sequence(applier, due, "post", []), options)
        removals: _Tasks = {}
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


def _tasks(applier: Applier, wait: bool) -> _Tasks:
    changes = {change.id: change for change in applier.plan.changes if not change.hold}
    held = {change.id for change in applier.plan.changes if change.hold}
    tasks = _writes(applier, changes, wait)
    for id, manifest, _ in applier.desired.in_scope if wait else ():
        # An absent object with no change is a Job that its TTL has removed.
        if id not in held and id not in applier.desired.hooks and (id in changes or applier.observed.present(id)):
            after = [id] if id in changes else []
            tasks.setdefault(("healthy", id), Task(id, after, partial(applier.healthy, id, manifest, False)))
    for id, change in changes.items():
        if change.verb == Verb.ORPHAN and change.live:
            tasks[id] = Task(id, [], partial(applier.orphan, change.live), writes=True)
    tasks |= _deletes(applier, changes)
    _order_file_moves(tasks, [change for change in changes.values() if change.write])
    _add_delete_hooks(tasks, applier, changes)
    return tasks


def _in_sequence(applier: Applier, hooks: Sequence[Change], phase: When, after: Sequence[Hashable]) -> _Tasks:
    tasks: _Tasks = {}
    for hook in (hook for hook in hooks if hook.hook and phase in hook.hook.phases):
        key: Hashable = hook.id if hook.hook and phase == hook.hook.when else (phase, hook.id)
        tasks[key] = Task(hook.id, after, partial(applier.run_hook, hook), writes=True, phase=phase)
        after = [key]
    return tasks


def _begin_releases(tasks: _Tasks, releases: ReleaseWriter, saves: Sequence[ReleaseSave], desired: Desired) -> None:
    """A revision is stored after its namespace and its App's dependencies, and before its other objects."""
    for save in saves:
        needed = [ObjectId(*NAMESPACE, "", save.id.namespace)]
        needed += (gate(gate_name(name)) for name in desired.by_key[save.instance].depends_on)
        key, after = ("release", save.id), [id for id in needed if id in tasks]
        earlier = _all_before(tasks, after)
        members = [id for id in save.objects if id in tasks and tasks[id].writes and id not in earlier]
        if members and save.revision.body:
            tasks[key] = Task(save.id.secret(save.revision.number), after, partial(releases.begin, save))
            tasks |= {id: replace(tasks[id], after=[*tasks[id].after, key]) for id in members}


def _writes(applier: Applier, changes: Mapping[ObjectId, Change], wait: bool) -> _Tasks:
    """The writes, and the gates and unchanged objects through which one write depends on another."""
    graph = applier.desired.graph
    tasks: _Tasks = {}
    pending = [id for id, change in reversed(list(changes.items())) if change.write and not _is_delete_hook(change)]
    pending += (node for node, (hook, _) in graph.stages.reruns.items() if hook in changes)
    while pending:
        id = pending.pop()
        if id in tasks:
            continue
        change = changes.get(id)
        after: list[Hashable] = [other for other in applier.plan.early_deletes.get(id, ()) if other in changes]
        for edge in graph.needs.get(id, ()):
            needed = edge.target
            earlier = [needed] if needed in graph.needs else []
            pending += earlier
            # A hook's own task waits for its health, and a hook that does not run is ignored.
            exists = needed in changes or applier.observed.live.get(needed) is not None
            awaits_health = edge.awaits_health or (wait and edge.why == "installed")
            if (change or is_gate(id)) and awaits_health and exists and needed not in applier.desired.hooks:
                manifest = graph.resources[needed].manifest if needed in graph.resources else None
                tasks["healthy", needed] = Task(needed, earlier, partial(applier.healthy, needed, manifest))
                after.append(("healthy", needed))
            else:
                after += earlier
        namespace = changes.get(ObjectId(*NAMESPACE, "", id.namespace))
        if namespace and namespace.write and not namespace.recorded:
            after.append(namespace.id)
        tasks[id] = _write_task(applier, id, changes, list(dict.fromkeys(after)))
    return tasks


def _write_task(
    applier: Applier, node: ObjectId, changes: Mapping[ObjectId, Change], after: Sequence[Hashable]
) -> Task:
    id, phase = applier.desired.graph.stages.reruns.get(node, (node, ""))
    change = changes.get(id)
    if change is None or change.write is None:
        return Task(node, after)
    if change.hook is None:
        return Task(id, after, partial(applier.write, change, change.write), writes=True)
    phase = phase or change.hook.settings.phases(change.hook.occasion)[0]
    if phase not in change.hook.phases:
        return Task(node, after)
    return Task(id, after, partial(applier.run_hook, change), writes=True, phase=phase)


def _deletes(applier: Applier, changes: Mapping[ObjectId, Change]) -> _Tasks:
    """Deletes wait for the writes of their App and its successors, so a moved or renamed object always exists."""
    plan, tasks = applier.plan, _Tasks()
    early = {id for write, ids in plan.early_deletes.items() if write in changes for id in ids}
    for id in reversed(list(plan.deletes_after)):
        early.update(plan.deletes_after[id] if id in early else ())
    successors = successors_of(plan.changes, applier.policy)
    deleting = {change.instance for change in changes.values() if change.verb == Verb.DELETE or _is_delete_hook(change)}
    for key in (key for key in applier.desired.by_key if key in deleting):
        # The successor of a removed App can be in any other App.
        awaited, is_removed = {key, *successors.get(key, ())}, applier.desired.by_key[key].is_removed
        writes = (change for change in changes.values() if change.write and (is_removed or change.instance in awaited))
        tasks["written", key] = Task(gate("writes"), [change.id for change in writes if not _is_delete_hook(change)])
    for id, earlier in plan.deletes_after.items():
        if is_gate(id):
            tasks[id] = Task(id, earlier)
        else:
            late = (write for write in plan.late_deletes.get(id, ()) if write in changes)
            after = earlier if id in early else [*earlier, ("written", changes[id].instance), *late]
            tasks[id] = Task(id, after, partial(applier.delete, changes[id]), writes=True)
    return tasks


def _order_file_moves(tasks: _Tasks, writes: Sequence[Change]) -> None:
    """A write that drops a file waits for the write that adds the same content, unless that would be a cycle."""
    files = {change.id: found for change in writes if (found := [field for field in change.fields if field.file])}
    added = {id: {field.new for field in fields if field.old is None} for id, fields in files.items()}
    for id, fields in files.items():
        dropped = {field.old for field in fields if field.new is None}
        for other in added:
            if dropped & added[other] and other not in tasks[id].after and id not in _all_before(tasks, [other]):
                tasks[id] = replace(tasks[id], after=[*tasks[id].after, other])


def _all_before(tasks: _Tasks, keys: Sequence[Hashable]) -> set[Hashable]:
    """These tasks, and all that they wait for."""
    visited, pending = set(keys), list(keys)
    while pending:
        earlier = set(tasks[pending.pop()].after) - visited
        visited |= earlier
        pending += earlier
    return visited


def _add_delete_hooks(tasks: _Tasks, applier: Applier, changes: Mapping[ObjectId, Change]) -> None:
    for key in {change.instance for change in changes.values() if _is_delete_hook(change)}:
        own = [change for change in changes.values() if change.instance == key]
        deletes = [change.id for change in own if change.verb == Verb.DELETE]
        # Post-delete hooks need their Namespace, so its delete and all that follow it wait for them.
        late = {id for id in applier.plan.deletes_after if id.group_kind == NAMESPACE}
        for id, earlier in applier.plan.deletes_after.items():
            late.update([id] if late.intersection(earlier) else [])
        written = ("written", key)
        pre = _in_sequence(applier, own, "pre", [written])
        post = _in_sequence(applier, own, "post", [written, *pre, *(id for id in deletes if id not in late)])
        tasks |= pre | post
        for id in (id for id in deletes if written in tasks[id].after):
            tasks[id] = replace(tasks[id], after=[*tasks[id].after, *pre, *(post if id in late else ())])


def _is_delete_hook(change: Change) -> bool:
    return change.hook is not None and change.hook.occasion == "delete"
