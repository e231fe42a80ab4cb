"""Carries out a plan, and nothing but the plan."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from gitops.errors import ObjectError, Problem
from gitops.events import Executing, Finished, Listener
from gitops.model import CRD, NAMESPACE, SERVICE, Manifest, ObjectId, dig
from gitops.reconcile import guards
from gitops.reconcile.changes import Change, Outcome, Plan, Policy, Result
from gitops.reconcile.desired import Desired
from gitops.reconcile.handover import carrying
from gitops.reconcile.health import Health
from gitops.reconcile.observe import Observed, with_owner_uids
from gitops.reconcile.prune import FINALIZED
from gitops.reconcile.scheduler import Pace, Scheduler, Steps, Task, Wait
from gitops.reconcile.summary import Summary
from gitops.reconcile.target import Target, Unreadable, Write

# How long after a CRD's change the server may still be judging its objects by the old definition.
_CRD_LAG = 3.0
_EVENT_LOOKS = 4
_JOB_ENDINGS = ("Completed", "BackoffLimitExceeded", "DeadlineExceeded", "PodFailurePolicy", "FailedIndexes")


def execute(
    targets: Mapping[str, Target],
    desired: Desired,
    observed: Observed,
    plan: Plan,
    policy: Policy,
    pace: Pace,
    listener: Listener,
) -> Result:
    work = _Work(targets, desired, observed, plan, policy)
    changes = {change.id: change for change in plan.changes}
    outcomes = {id: Outcome("held", str(c.hold), c.hold.reason) for id, c in changes.items() if c.hold}
    errors: list[Problem] = []
    unwatched: list[ObjectId] = []
    tasks = work.tasks(pace.wait)

    def finished(key: Hashable, outcome: Outcome) -> None:
        task = tasks[key]
        if task.writes:
            outcomes[task.id] = outcome
            listener(Finished(task.id, changes[task.id].verb, outcome.result))
        if outcome.result == "failed" and outcome.reason != "Stopped":
            subject = changes.get(task.id) or desired.graph.resources.get(task.id)
            errors.append(Problem(outcome.reason, outcome.message, subject.location if subject else None, task.id))
        if outcome.reason == "Preempted" and key == ("healthy", task.id) and pace.wait:
            unwatched.append(task.id)
        work.stopped |= outcome.reason == "Stopped"

    listener(Executing(len(changes) - len(outcomes)))
    scheduler = Scheduler(targets, pace, listener)
    scheduler.run(tasks, finished)
    errors += [problem for failure in scheduler.failures for problem in failure.problems]
    if work.stopped and not scheduler.failures:
        errors.append(Problem("Interrupted", "The run was interrupted. The next one carries on from here."))
    return Result(plan, outcomes, errors, unwatched)


@dataclass(slots=True)
class _Work:
    targets: Mapping[str, Target]
    desired: Desired
    observed: Observed
    plan: Plan
    policy: Policy
    uids: dict[ObjectId, str] = field(default_factory=dict)  # Of what this run has applied.
    healths: dict[ObjectId, Health] = field(default_factory=dict)  # As each apply's answer had it.
    crds_changed: dict[ObjectId, float] = field(default_factory=dict)
    stopped: bool = False

    def tasks(self, wait: bool) -> dict[Hashable, Task]:
        changes = {change.id: change for change in self.plan.changes if not change.hold}
        held = {change.id for change in self.plan.changes if change.hold}
        tasks = self._write_tasks(changes)
        if wait:
            for id, _, _ in self.desired.in_scope:
                # What is absent and has no change is a Job that has come and gone.
                if id not in held and (id in changes or self.observed.present(id)):
                    after = [("change", id)] if id in changes else []
                    tasks.setdefault(("healthy", id), Task(id, after, partial(self._healthy, id, False)))

        # An instance's deletes follow all its writes, so that a rename never leaves it with neither name.
        for key in {change.instance for change in changes.values() if not change.write}:
            written = [("change", id) for id, change in changes.items() if change.write and change.instance == key]
            tasks["written", key] = Task(FINALIZED, written)
        for id, change in changes.items():
            if change.verb == "release" and change.live:
                tasks["change", id] = Task(id, [], partial(self._release, change.live), writes=True)
        for id, earlier in self.plan.deletes_after.items():
            after_deletes: list[Hashable] = [("change", other) for other in earlier]
            if id == FINALIZED:
                tasks["change", id] = Task(id, after_deletes)
            else:
                after_deletes.append(("written", changes[id].instance))
                tasks["change", id] = Task(id, after_deletes, partial(self._delete, changes[id]), writes=True)
        return tasks

    def _write_tasks(self, changes: Mapping[ObjectId, Change]) -> dict[Hashable, Task]:
        """The writes, and the unchanged objects through which one write needs another."""
        graph = self.desired.graph
        tasks: dict[Hashable, Task] = {}
        pending = [id for id, change in reversed(list(changes.items())) if change.write]
        while pending:
            id = pending.pop()
            if ("change", id) in tasks:
                continue
            change = changes.get(id)
            after: dict[Hashable, None] = {}
            for edge in graph.needs.get(id, ()):
                needed = edge.target
                earlier = [("change", needed)] if needed in graph.resources else []
                pending += [needed] if earlier else []
                is_awaited = needed in changes or (self.observed.live.get(needed) is not None)
                if change and edge.awaits_health and is_awaited:
                    tasks["healthy", needed] = Task(needed, earlier, partial(self._healthy, needed, True))
                    earlier = [("healthy", needed)]
                after |= dict.fromkeys(earlier)
            namespace = changes.get(ObjectId(*NAMESPACE, "", id.namespace, id.cluster))
            if namespace and namespace.write and not namespace.recorded:
                after["change", namespace.id] = None
            run = partial(self._write, change, change.write) if change and change.write else None
            tasks["change", id] = Task(id, list(after), run, writes=run is not None)
        return tasks

    def _write(self, change: Change, write: Write) -> Steps:
        id, target = change.id, self.targets[change.id.cluster]
        if "ownerReferences" in write.manifest["metadata"]:
            owners = ((owner, self.observed.present(owner)) for owner in self.desired.graph.owners(id))
            uids = [self.uids.get(owner) or (seen.uid if seen else None) for owner, seen in owners]
            write = replace(write, manifest=with_owner_uids(write.manifest, uids))
        if change.verb == "replace":
            manifest = self._proven_successor(write, target)
            yield from self._delete(change)
            write = Write(id, manifest, write.shape, creating=True)
        elif change.verb == "create" and change.live:
            yield _until_gone(change.live)
        while True:
            try:
                live = target.apply(write)
                break
            except ObjectError as error:
                if not self._crd_may_lag(id):
                    raise ObjectError(self._explained(change, str(error)), error.reason) from None
                yield Wait(
                    id, write.manifest["apiVersion"], _after(0.2, "the server has not taken up its new definition")
                )
        seen = target.summarise(live, id)
        self.uids[id], self.healths[id] = seen.uid, target.health(live)
        if id.group_kind == CRD:
            self.crds_changed[id] = time.monotonic()
        return seen

    def _explained(self, change: Change, failure: str) -> str:
        if change.verb == "replace":
            return f"the old object was deleted, and the new one is refused: {failure}"
        failure = change.refusal or failure
        leaving = [str(id) for id in self.plan.deletes_after if id.group_kind == SERVICE]
        if "already allocated" in failure and leaving:
            return (
                f"{failure}\nIf {' or '.join(leaving[:3])} holds it: deletes follow all writes, "
                "so remove the old Service in one commit, and add this one in the next."
            )
        return failure

    def _proven_successor(self, write: Write, target: Target) -> Manifest:
        """Nothing is deleted until the server has just said that it would accept what is to take its place."""
        live = target.read({write.id: write.manifest["apiVersion"]})[write.id]
        if live is None:
            return write.manifest
        if isinstance(live, Unreadable):
            raise ObjectError(f"it cannot be read: {live.why}", "Unreadable")
        preview = target.preview(write, live, ask_server=True)
        if preview.refusal or (self.desired.kinds.complete and not preview.checked):
            raise ObjectError(preview.refusal or "the server would not check its replacement, so it stays", "Invalid")
        return carrying(write.manifest, live, write.carried, write.shape)

    def _crd_may_lag(self, id: ObjectId) -> bool:
        crds = (edge.target for edge in self.desired.graph.needs.get(id, ()) if edge.why == "crd")
        return any(crd in self.crds_changed and time.monotonic() - self.crds_changed[crd] < _CRD_LAG for crd in crds)

    def _healthy(self, id: ObjectId, is_needed: bool) -> Steps:
        """`--wait` accepts what is suspended on purpose. A dependent does not: a suspended Job has not run."""
        good = ("Healthy",) if is_needed else ("Healthy", "Suspended")
        resource = self.desired.graph.resources.get(id)
        expires = resource is not None and dig(resource.manifest, "spec", "ttlSecondsAfterFinished") is not None
        is_gone = False

        def pending(live: Manifest | None) -> str:
            nonlocal is_gone
            is_gone = live is None
            if live is None:
                return "" if expires else "it does not exist"
            health = self.targets[id.cluster].health(live)
            if health.final:
                raise ObjectError(f"it is {health.status}: {health.message}", "Unhealthy")
            return "" if health.status in good else f"it is {health.status}: {health.message}"

        if id not in self.healths or self.healths[id].status not in good:
            yield Wait(id, resource.manifest["apiVersion"] if resource else "", pending)
        if is_gone:
            yield from self._check_how_it_ended(id)
        if id in self.crds_changed:
            self.crds_changed[id] = time.monotonic()
        return None

    def _check_how_it_ended(self, job: ObjectId) -> Steps:
        """Its TTL removed it between two looks, so only its Events can tell."""
        uid = self.uids.get(job) or (seen.uid if (seen := self.observed.present(job)) else "")
        for _ in range(_EVENT_LOOKS):
            found = self.targets[job.cluster].find(("", "Event"), job.namespace)
            for event in () if isinstance(found, Unreadable) else found:
                if dig(event, "involvedObject", "uid") == uid and event.get("reason") in _JOB_ENDINGS:
                    if event["reason"] != "Completed":
                        raise ObjectError(f"it failed, and its TTL removed it: {event.get('message')}", "Unhealthy")
                    return None
            yield Wait(job, "", _after(0.5, "it is gone, and no Event says yet how it ended"))
        return None

    def _delete(self, change: Change) -> Steps:
        id, seen, target = change.id, change.live, self.targets[change.id.cluster]
        assert seen is not None
        if id.group_kind in (NAMESPACE, CRD) and not seen.deleting:
            self._check_tenants(id, target)
        if not target.delete(seen):
            yield _until_gone(seen)
        return None

    def _check_tenants(self, id: ObjectId, target: Target) -> None:
        """Locks are per project, so another project may have moved in since the plan."""
        kind = next((key for key, kind in self.desired.kinds.known.items() if kind.crd_id(id.cluster) == id), None)
        if id.group_kind == NAMESPACE or kind:
            survey = target.survey(None, kind) if kind else target.survey([id.name])
            if hold := guards.absolute_hold(id, survey.objects, survey, self.policy):
                raise ObjectError(str(hold), hold.reason)

    def _release(self, seen: Summary) -> Steps:
        self.targets[seen.id.cluster].release(seen)
        yield from ()
        return None


def _until_gone(seen: Summary) -> Wait:
    def pending(live: Manifest | None) -> str:
        if live is None or live["metadata"]["uid"] != seen.uid:
            return ""
        if finalizers := live["metadata"].get("finalizers"):
            return f"it is being deleted, and waits for the finalizer {', '.join(finalizers)}"
        conditions = dig(live, "status", "conditions") if seen.id.group_kind == NAMESPACE else None
        causes = [condition["message"] for condition in conditions or () if condition.get("status") == "True"]
        return "; ".join(["it is being deleted", *causes])

    return Wait(seen.id, "", pending)


def _after(seconds: float, meanwhile: str) -> Callable[[Manifest | None], str]:
    moment = time.monotonic() + seconds
    return lambda _: meanwhile if time.monotonic() < moment else ""
