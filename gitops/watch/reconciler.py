"""Keeps the target at one good revision, by cycles over just the objects that are due."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Sequence

from gitops.core.structs import replace
from gitops.engine import Cycle
from gitops.errors import Problem, TargetError
from gitops.inventory.overrides import overrides_id
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.apply.scheduler import ApplyOptions
from gitops.reconcile.changes import Change, Outcome, Policy, Result
from gitops.reconcile.desired import Desired
from gitops.reconcile.health.app_status import APPLYING, DELETING, LATER, UNFINISHED, conditions_of
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.planner import missing_dependencies
from gitops.reconcile.plan.reinstall import reinstalls_of
from gitops.reconcile.reasons import HoldReason
from gitops.reconcile.target import Informer
from gitops.watch.event_recorder import EventRecorder
from gitops.watch.inbox import Inbox
from gitops.watch.scope import Relations, scope_of
from gitops.watch.source_watchers import SourceWatcher
from gitops.watch.work_queue import WorkQueue

_STILLNESS, _LINGER = 2.0, 10.0
_SETTLING = Outcome("skipped", "deletes wait until the files have been still", "Settling")


class Reconciler:
    def __init__(
        self,
        cycle: Cycle,
        desired: Desired,
        store: InventoryStore,
        source_watcher: SourceWatcher,
        inbox: Inbox,
        recorder: EventRecorder,
        live: Informer,
    ) -> None:
        self.cycle, self.desired, self.store = cycle, desired, store
        self._source_watcher, self._inbox, self._recorder, self._live = source_watcher, inbox, recorder, live
        self.queue = WorkQueue()
        self._relations = Relations(desired)
        self.undone: dict[ObjectId, Outcome] = {}
        self._instance_of: dict[ObjectId, InstanceKey] = {}  # For what is undone.
        self._waiting_since: dict[ObjectId, float] = {}
        self._known: dict[ObjectId, str] = {}
        self._followed: frozenset[ObjectId] = frozenset()
        self._basis: object = None  # What `_followed` was worked out from.
        self._retry_after_next, self._is_new = False, True
        self._planned_with: object = None  # What the other clusters had to say to the last cycle.
        self._changed_at = self._read_at = self._asked_at = time.monotonic()
        self.overrides_id = overrides_id(cycle.destination.project_name, cycle.project.record_namespace)
        inbox.known = self._known

    def accept(self, cycle: Cycle, desired: Desired) -> bool:
        """Moves on to a revision that was expanded from the present one. True if it needs a cycle over everything."""
        is_rearranged = cycle.project.config != self.cycle.project.config or _apps(desired) != _apps(self.desired)
        if len(desired.instances) > 1:
            homes = self.desired.instance_of
            moved = (id for id, home in desired.instance_of.items() if id in homes and homes[id].key != home.key)
            self.queue.add(moved, time.monotonic())
        old, graph, now = self.desired.graph, desired.graph, time.monotonic()
        is_new_commit = cycle.project.source.commit != self.cycle.project.source.commit
        self.cycle, self.desired = cycle, desired
        removed = old.resources.keys() - graph.resources.keys() if graph.needs is not old.needs else set()
        if (
            graph.needs is not old.needs
            or not desired.inputs <= self._relations.followed
            or any(graph.references[id] != old.references[id] for id in graph.changed)
        ):
            self._relations = Relations(desired)
        self._read_at = now
        self.queue.add((id for id, outcome in self.undone.items() if outcome is _SETTLING), now)
        if graph.changed or removed or is_new_commit:
            self.queue.start_afresh([*graph.changed, *removed])
            self._waiting_since.clear()
            self.queue.add([*graph.changed, *removed], now)
            # Retries come in a cycle of their own, so that no old trouble slows the commit.
            self._retry_after_next, self._is_new, self._changed_at = True, True, now
        return is_rearranged

    @property
    def held(self) -> dict[InstanceKey, str]:
        """The instances that wait for another cluster or are paused, and why."""
        return {
            self._instance_of[id]: outcome.reason
            for id, outcome in self.undone.items()
            if outcome.reason in (*LATER, HoldReason.PAUSED)
        }

    @property
    def has_news_from_outside(self) -> bool:
        is_waiting = self.held or any(
            instance.is_removed and self.store.records.by_instance[instance.key].stays
            for instance in self.desired.instances
        )
        return bool(is_waiting) and self._planned_with != self._restraints(self.cycle.policy)

    @property
    def reread_at(self) -> float:
        """Files on disk have to be read once more, and still load, after they have been still."""
        is_needed = self._asked_at < self._still_at and any(outcome is _SETTLING for outcome in self.undone.values())
        return self._still_at if is_needed else float("inf")

    def rereading(self) -> None:
        self._asked_at = time.monotonic()

    @property
    def _still_at(self) -> float:
        is_on_disk = self.cycle.project.source.is_on_disk
        return max(self._source_watcher.last_event, self._changed_at) + _STILLNESS if is_on_disk else 0

    def run(self, due: Iterable[ObjectId] | None, refresh: bool = False) -> None:
        """None means every object. After a TargetError, the objects that were due stay in the queue."""
        if due is not None and not (due := set(due)):
            return self._schedule_retries()
        try:
            context = self.plan(due, refresh)
            # Whoever has just paused something may edit it at once, before any watch has told of the pause.
            if any(not change.hold for change in context.plan.changes) and self.store.reread_overrides():
                context = self.plan(due, refresh)
            context, aside = self._set_aside(context)
            working = {
                change.instance for change in context.plan.changes if not (change.hold or context.is_drift(change))
            }
            if working and (self._is_new or not working.isdisjoint(self.held)):
                self.tell_status((), self.cycle.project.source.commit, working)
            self._is_new = False
            options, inbox = self.cycle.project.options, self._inbox
            apply_options = ApplyOptions(
                options.jobs, options.timeout, options.wait, inbox.stop, inbox.urgent, self._waiting_since
            )
            inbox.busy = {change.id for change in context.plan.changes}
            result = self.cycle.execute(context, self.store, apply_options)
            self._take_stock(context, result, aside)
            if stopped := [error for error in result.errors if error.id is None and error.reason != "Interrupted"]:
                raise TargetError(stopped[0].message)
        except TargetError:
            self.queue.add(due or (), time.monotonic())
            raise
        finally:
            self._inbox.busy = ()
        self._follow()
        return self._schedule_retries()

    def plan(self, due: Iterable[ObjectId] | None, refresh: bool = False) -> PlanContext:
        scope, policy = None, replace(self.cycle.policy, refresh=refresh)
        # A reinstall is planned whole, and what another cluster has let go is looked at again.
        is_whole = reinstalls_of(self.desired, self.store.records) or self.has_news_from_outside
        self._planned_with = self._restraints(policy)
        if due is not None and not is_whole:
            due, graph = set(due), self.desired.graph
            has_strays = not all(map(graph.resources.__contains__, due))
            unwanted = {entry.id for _, _, entry in self.store.records.unwanted(self.desired)} if has_strays else set()
            scope = scope_of(due, graph, self._relations, self.undone, unwanted)
        self._follow()
        return self.cycle.plan(replace(self.desired, scope=scope), self.store, policy)

    def tell_status(self, problems: Sequence[Problem], commit: str, working: Collection[InstanceKey] = ()) -> None:
        """`problems` are those of a newer revision, or of fetching one."""
        undone: dict[InstanceKey, dict[ObjectId, Outcome]] = {}
        for id, outcome in self.undone.items():
            undone.setdefault(self._instance_of[id], {})[id] = outcome
        conditions, policy = {}, self.cycle.policy
        roots = [InstanceKey()] if self.cycle.cluster_ref.is_home else []
        for instance in self.desired.instances:
            key, record = instance.key, self.store.records.by_instance[instance.key]
            is_idle = instance.state == "suspended" or not policy.chooses(key.cluster, instance.lineage)
            if (key.app and is_idle) or (instance.is_removed and not record.is_stored) or not (key.app or roots):
                continue
            is_working = key in working or (bool(working) and not key.app)
            found = APPLYING if is_working else conditions_of(undone.get(key, {}), [*instance.problems, *problems])
            is_leaving = instance.is_removed or (instance.is_empty and record.entries and found == APPLYING)
            conditions[key] = (*found, DELETING) if is_leaving else found
        self.store.note(conditions, commit, {*roots, *working}, self.cycle.constraints().statuses)
        for key in conditions:
            self._recorder.status(self.store.records.by_instance[key])

    def _restraints(self, policy: Policy) -> object:
        return policy.waiting, policy.pinned, self.store.overrides.active

    def _set_aside(self, context: PlanContext) -> tuple[PlanContext, dict[ObjectId, Outcome | None]]:
        """Takes out of the plan what is not to be done now. With None, that is no trouble."""
        now, aside = time.monotonic(), dict[ObjectId, Outcome | None]()
        lacking = {problem.id: problem for problem in missing_dependencies(context.desired, context.observed)}
        for change in context.plan.changes:
            id = change.id
            if id in lacking:
                aside[id] = Outcome("failed", lacking[id].message, lacking[id].reason)
            elif (_is_removal(change) or change.verb in ("release", "replace")) and self._read_at < self._still_at:
                aside[id] = _SETTLING
            elif context.is_drift(change) and not self.cycle.project.options.self_heal:
                aside[id] = None
                self._recorder.drift(change, is_repaired=False)
            elif context.is_drift(change) and self.queue.is_backing_off(id, now):
                aside[id] = None
                self.queue.sighted(id, now)
        if any(aside.values()):
            deletes = (change.id for change in context.plan.changes if _is_removal(change) and not change.hold)
            aside = dict.fromkeys(deletes, next(filter(None, aside.values()))) | aside
        return replace(context, plan=context.plan.without(aside)) if aside else context, aside

    def _take_stock(self, context: PlanContext, result: Result, aside: dict[ObjectId, Outcome | None]) -> None:
        now, scope, recorder = time.monotonic(), context.desired.scope, self._recorder
        was_undone = set(self.undone)
        self.undone = {id: outcome for id, outcome in self.undone.items() if scope is not None and id not in scope}
        outcomes = {**result.outcomes, **{id: outcome for id, outcome in aside.items() if outcome}}
        outcomes |= {id: Outcome("skipped", "it is not healthy yet", "Preempted") for id in result.unwatched}
        for error in result.errors:
            if error.id and (error.id not in outcomes or outcomes[error.id].result == "done"):
                outcomes[error.id] = Outcome("failed", error.message, error.reason)
                recorder.problems(str(error.id), [error])
        self._note_fingerprints(context, result)
        self._report(context, result, now)
        for id, outcome in outcomes.items():
            if outcome.result == "done":
                continue
            self.undone[id] = outcome
            holder = context.desired.instance_of.get(id) or context.records.entries.get(id, (self.store.root,))[0]
            self._instance_of[id] = holder.key
            if outcome.reason in UNFINISHED:
                self.queue.add([] if outcome is _SETTLING else [id], now)
            elif outcome.result == "failed" or outcome.reason in ("Unreadable", "CascadeUnknown"):
                self.queue.failed(id, now)
        self.queue.add(context.plan.lingering, now + min(self.cycle.project.options.interval, _LINGER))
        for asset in (instance for instance in context.desired.instances if instance.recheck is not None):
            looked_at = (id for id, _, _ in asset.resources if id not in self.undone and (scope is None or id in scope))
            self.queue.add(looked_at, now + (asset.recheck or self.cycle.project.options.interval))
        settled = was_undone - self.undone.keys()
        for id in settled:
            self.queue.succeeded(id)
            recorder.is_news(id, None)
            del self._instance_of[id]
        if settled:
            waiting = (id for id, outcome in self.undone.items() if outcome.reason in ("Skipped", "Blocked"))
            self.queue.add((id for id in waiting if scope is not None and id not in scope), now)

    def _report(self, context: PlanContext, result: Result, now: float) -> None:
        for notice in result.plan.warnings:
            self._recorder.warning(notice)
        for change in context.plan.changes:
            if (outcome := result.outcomes[change.id]).result == "done":
                self._recorder.remember(change)
            if outcome.result == "done" and context.is_drift(change):
                pause = self.queue.repaired(change.id, [(field.path, field.old) for field in change.fields], now)
                self._recorder.drift(change, is_repaired=True, pause=pause)
            else:
                self._recorder.outcome(change, outcome)

    def _note_fingerprints(self, context: PlanContext, result: Result) -> None:
        followed = self._followed
        for id, seen in context.observed.live.items():
            if id in context.desired.graph.resources and (context.desired.scope is None or id in context.desired.scope):
                self._known[id] = seen.fingerprint if isinstance(seen, ObjectMeta) else ""
                if id not in context.plan.deferred and id not in result.outcomes:
                    self._recorder.is_news(("drift", id), None)
        self._known |= {id: outcome.live.fingerprint for id, outcome in result.outcomes.items() if outcome.live}
        if len(self._known) > len(followed):
            for id in self._known.keys() - followed:
                del self._known[id]

    def sighted(self, id: ObjectId, fingerprint: str) -> None:
        if id in self._followed:
            self._known[id] = fingerprint
            if id != self.overrides_id:
                self.queue.sighted(id, time.monotonic())

    def _follow(self) -> None:
        """What is held may be deleted by hand, and is then held no more."""
        wanted = self._relations.followed
        if (basis := (wanted, {id for id in self.undone if id not in wanted})) != self._basis:
            self._basis, self._followed = basis, wanted.union(basis[1], [self.overrides_id])
        self._live.follow(self._followed)

    def _schedule_retries(self) -> None:
        if self._retry_after_next:
            self._retry_after_next = False
            self.queue.add(self.undone, time.monotonic())


def _is_removal(change: Change) -> bool:
    return change.verb == "delete" or (change.hook is not None and change.hook.occasion == "delete")


def _apps(desired: Desired) -> object:
    return [
        (
            instance.key,
            instance.state,
            instance.is_removed,
            instance.doubt,
            instance.path,
            instance.creates_namespace,
            instance.groups,
            instance.installation,
            instance.package,
        )
        for instance in desired.instances
    ]
