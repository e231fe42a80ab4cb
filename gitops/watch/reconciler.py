"""Keeps one cluster at one revision, by running the pipeline on the objects that are due."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from functools import partial
from operator import attrgetter

from gitops.core.reasons import HoldReason, OutcomeReason, WarningReason
from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.pipeline import Mode, Preemption, notes_by_instance, reconcile, update_status
from gitops.engine.restore import drift_behind_holds
from gitops.engine.tracker import Tracker
from gitops.errors import PendingError, Problem, SourceError, TargetError
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, Notice, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Change, Outcome, Policy, Result, ResultName, Verb
from gitops.reconcile.desired import Desired, reinstalls_of
from gitops.reconcile.health.app_status import INTERRUPTED, KNOCK_ON, WAITING, app_status_of
from gitops.reconcile.health.expiring_jobs import UNKNOWN_ENDING, expires
from gitops.reconcile.instance import Instance
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.planner import missing_dependencies
from gitops.reconcile.target import Informer, Unreadable
from gitops.reconcile.tenancy import ACCOUNT_KINDS
from gitops.watch.scope import Relations, scope_of
from gitops.watch.state import WatchState
from gitops.watch.work_queue import WorkQueue

_QUIET_PERIOD = 2.0  # An editor's save can remove a file for a moment, so deletes wait this long after a file event.
_IN_USE_RECHECK, _JOB_POLL = 10.0, 5.0
_SETTLING = Outcome(ResultName.SKIPPED, "deletes wait until the files have stopped changing", OutcomeReason.SETTLING)
_IN_BACKGROUND = Outcome(ResultName.SKIPPED, "it is being published", OutcomeReason.PREEMPTED)
_BACKGROUND_POLL = 0.5
_DISCOVERY_INTERVAL = 3.0
# A change to any of these needs a cycle over every object.
_fields_of = attrgetter(
    "key",
    "state",
    "is_removed",
    "removal_hold",
    "path",
    "creates_namespace",
    "groups",
    "installation",
    "package",
    "policy",
)

# The changes that were taken out of a plan, each with its outcome. None means that nothing is wrong.
_Postponed = dict[ObjectId, Outcome | None]


class Reconciler:
    def __init__(
        self, state: WatchState, cycle: Cycle, desired: Desired, store: InventoryStore, informer: Informer
    ) -> None:
        self.cycle, self.desired, self.store = cycle, desired, store
        self._state, self._recorder, self._informer = state, state.recorder, informer
        self.queue, self.tracker = WorkQueue(), Tracker()
        self._gates: object = {}  # Those of the last cycle over every object.
        self.unfinished: dict[ObjectId, Outcome] = {}
        self._instance_of: dict[ObjectId, InstanceKey] = {}  # For each unfinished object.
        self._relations = Relations(desired)
        self._preemption = Preemption(state.inbox.urgent, {})
        self._fingerprints = state.inbox.fingerprints = dict[ObjectId, str]()
        self._watched: frozenset[ObjectId] = frozenset()
        self._watched_from: object = None  # The inputs of `_watched`, which is rebuilt only when they change.
        self._planned_with: object = None  # The constraints of the last cycle.
        self._retry_after_next, self._is_new_revision = False, True
        self._changed_at = self._read_at = self._next_discovery = self._reread_requested_at = time.monotonic()

    def accept(self, cycle: Cycle, desired: Desired) -> bool:
        """Moves to the next revision, and queues what changed. True if every object needs a cycle."""
        old, graph, now = self.desired, desired.graph, time.monotonic()
        is_restructured = list(map(_structure_of, desired.instances)) != list(map(_structure_of, old.instances))
        needs_resync = is_restructured or cycle.project.config != self.cycle.project.config
        is_new_commit = cycle.project.source.commit != self.cycle.project.source.commit
        self.cycle, self.desired, self._read_at = cycle, desired, now
        if len(desired.instances) > 1:
            moved = (id for id, new in desired.instance_of.items() if old.instance_of.get(id, new).key != new.key)
            self.queue.add(moved, now)
        has_new_edges = graph.needs is not old.graph.needs
        has_new_references = any(graph.references[id] != old.graph.references.get(id) for id in graph.changed)
        unsettled = [wanted.release for wanted in desired.releases.values() if not wanted.revision.is_deployed]
        self.queue.add((id for release in unsettled for id in release.secrets), now)
        if has_new_edges or has_new_references or unsettled or not desired.inputs <= self._relations.watched:
            self._relations = Relations(desired)
        self.queue.add((id for id, outcome in self.unfinished.items() if outcome is _SETTLING), now)
        self.queue.add(self._awaiting_kinds, now)
        changed = [*graph.changed, *(old.graph.resources.keys() - graph.resources.keys() if has_new_edges else ())]
        if changed or is_new_commit:
            self.queue.reset_backoff(changed)
            self._preemption.waiting_since.clear()
            self.queue.add(changed, now)
            # Earlier failures are retried in a later cycle, so that they do not slow this commit down.
            self._retry_after_next, self._is_new_revision, self._changed_at = True, True, now
        return needs_resync

    def object_changed(self, id: ObjectId, fingerprint: str) -> None:
        if id in self._watched:
            self._fingerprints[id] = fingerprint
            # A hook that fails changes with each run of it, and must wait for its backoff all the same.
            is_failed_hook = id in self.unfinished and self.unfinished[id].result == ResultName.FAILED
            if id != self._state.overrides_id and not (is_failed_hook and id in self.desired.hooks):
                self.queue.changed(id, time.monotonic())

    def waiting(self, reasons: Collection[str] = (*WAITING, HoldReason.PAUSED)) -> set[InstanceKey]:
        """The instances with a change that is held for one of these reasons."""
        return {self._instance_of[id] for id, outcome in self.unfinished.items() if outcome.reason in reasons}

    @property
    def has_new_constraints(self) -> bool:
        """Whether what a change waits for has changed since the last cycle: a gate, a pause or another cluster."""
        if self.cycle.gates(self.store, self.desired) != self._gates:
            return True
        inventories = self.store.inventories.by_instance
        is_deleting = any(
            instance.is_removed and inventories[instance.key].stays for instance in self.desired.instances
        )
        return bool(is_deleting or self.waiting()) and self._planned_with != self._constraints(self.cycle.policy)

    @property
    def reread_at(self) -> float:
        """Before a delete runs, files on disk are read once more after the quiet period."""
        is_settling = any(outcome is _SETTLING for outcome in self.unfinished.values())
        return self._quiet_at if is_settling and self._reread_requested_at < self._quiet_at else float("inf")

    def take_reread(self) -> bool:
        if is_due := time.monotonic() >= self.reread_at:
            self._reread_requested_at = time.monotonic()
        return is_due

    def take_new_kinds(self) -> bool:
        """Whether a controller has defined a kind that an object waits for. The revision must then be loaded again."""
        if time.monotonic() < self._next_discovery or not self._awaiting_kinds:
            return False
        self._next_discovery, kinds = time.monotonic() + _DISCOVERY_INTERVAL, self.cycle.target.kinds(refresh=True)
        return not all(kinds.lacks(id.group_kind) for id in self.desired.unserved)

    @property
    def _awaiting_kinds(self) -> list[ObjectId]:
        return [id for id, outcome in self.unfinished.items() if outcome.reason == HoldReason.UNKNOWN_KIND]

    def run(self, due: Collection[ObjectId] | None, refresh: bool = False) -> None:
        """None means every object. After a TargetError, the objects that were due stay in the queue."""
        if due is None or due:
            try:
                self._reconcile(self.scoped(due), replace(self.cycle.policy, refresh=refresh))
            except TargetError:
                self.queue.add(due or (), time.monotonic())
                raise
            finally:
                self._state.inbox.being_written = ()
        if self._retry_after_next:
            self._retry_after_next = False
            self.queue.add(self.unfinished, time.monotonic())

    def scoped(self, due: Collection[ObjectId] | None) -> Desired:
        """A reinstall, or a change in what other clusters allow, is always planned over every object."""
        desired, inventories = self.desired, self.store.inventories
        if due is None or reinstalls_of(desired, inventories) or self.has_new_constraints:
            return replace(desired, scope=None)
        has_removed = not all(map(desired.graph.resources.__contains__, due))
        unwanted = set(inventories.unwanted_ids(desired)) if has_removed else set()
        return replace(desired, scope=scope_of(due, desired.graph, self._relations, self.unfinished, unwanted))

    def report_status(self, problems: Sequence[Problem], commit: str, applying: Collection[InstanceKey] = ()) -> None:
        """`problems` are those of fetching or loading a newer revision."""
        cycle, store, by_app = self.cycle, self.store, self._unfinished_by_app()
        changed = {*applying, *([InstanceKey()] if cycle.cluster_ref.is_home else [])}
        keys = update_status(cycle, store, self.desired, by_app, lambda _: problems, commit, changed, applying)
        inventories = [store.inventories.by_instance[key] for key in keys]
        for key, notes in notes_by_instance(cycle, store, self.desired, by_app).items() if not applying else ():
            self._recorder.rollout(store.inventories.by_instance[key], notes, commit)
        for inventory in inventories:
            self._recorder.status(inventory)
        # A fetch that fails says nothing about the commit that is deployed.
        if cycle.project.config.commit_status and (not problems or commit != cycle.project.source.commit):
            statuses = list(map(app_status_of, inventories))
            self._recorder.commit_status(cycle.project, cycle.cluster_ref, commit, statuses, is_applying=bool(applying))

    def track_rollouts(self) -> None:
        arguments = self.cycle, self.store, self.desired, self._unfinished_by_app(), self._next_preemption()
        for context, result in self.tracker.advance(*arguments):
            self._after_restore(context, result)
        for key, why in self.tracker.obstacles.items():
            self._recorder.warning(Notice("RollbackFailed", f"{key.title} is not rolled back yet: {why}"))

    def _unfinished_by_app(self) -> dict[InstanceKey, dict[ObjectId, Outcome]]:
        by_app: dict[InstanceKey, dict[ObjectId, Outcome]] = {}
        for id, outcome in self.unfinished.items():
            by_app.setdefault(self._instance_of[id], {})[id] = outcome
        return by_app

    def _next_preemption(self) -> Preemption:
        """One App's long wait must not delay the verdict on another."""
        return self._preemption._replace(at=self.tracker.next_due)

    def _repair_behind_holds(self, context: PlanContext) -> None:
        def postpone(repairs: PlanContext) -> PlanContext:
            return replace(repairs, plan=repairs.plan.without(self._to_postpone(repairs)))

        for key, ids in drift_behind_holds(context).items():
            arguments = self.cycle, self.store, self.desired, key, ids, postpone, self._next_preemption()
            try:
                self._after_restore(*self.tracker.restorer.repair(*arguments))
            except SourceError as error:
                for id in ids:
                    self.queue.failed(id, time.monotonic())
                if not isinstance(error, PendingError):
                    self._recorder.warning(
                        Notice(WarningReason.UNCHECKED, f"drift in {key.title} is not repaired: {error}")
                    )

    def _after_restore(self, context: PlanContext, result: Result) -> None:
        """The objects that were written are planned again, which puts them back behind their holds."""
        self._report_changes(context, result)
        self._fingerprints |= {id: each.live.fingerprint for id, each in result.outcomes.items() if each.live}
        for id, outcome in result.outcomes.items():
            if outcome.result == ResultName.FAILED:
                self.queue.failed(id, time.monotonic())
            elif outcome.result != ResultName.HELD:
                self.queue.add([id], time.monotonic())

    @property
    def _quiet_at(self) -> float:
        is_on_disk = self.cycle.project.source.is_on_disk
        return max(self._state.source_watcher.last_event, self._changed_at) + _QUIET_PERIOD if is_on_disk else 0

    def _constraints(self, policy: Policy) -> object:
        return policy.waiting, policy.still_needed, self.store.overrides.active

    def _reconcile(self, desired: Desired, policy: Policy) -> None:
        self._planned_with, postponed = self._constraints(policy), _Postponed()
        self._update_watches()
        prepare = partial(self._before_apply, postponed)
        context, result = reconcile(
            self.cycle,
            self.store,
            desired,
            Mode.APPLY,
            policy=policy,
            plan_filter=prepare,
            preemption=self._next_preemption(),
        )
        if desired.scope is None:
            self._gates = context.policy.gates
        outcomes = {**result.outcomes, **{id: outcome for id, outcome in postponed.items() if outcome}}
        outcomes |= {
            id: Outcome(ResultName.SKIPPED, "it is not healthy yet", OutcomeReason.PREEMPTED) for id in result.unwatched
        }
        for error in result.errors:
            if error.id and (error.id not in outcomes or outcomes[error.id].result == ResultName.DONE):
                outcomes[error.id] = Outcome(ResultName.FAILED, error.message, error.reason)
                self._recorder.problems(str(error.id), [error])
        self._save_fingerprints(context, result)
        self._report_changes(context, result)
        self._requeue(context, {id: outcome for id, outcome in outcomes.items() if outcome.result != ResultName.DONE})
        if fatal := [error for error in result.errors if error.id is None and error.reason != "Interrupted"]:
            raise TargetError(fatal[0].message)
        self._check_rights_again(context, result)
        self._repair_behind_holds(context)
        self._update_watches()

    def _check_rights_again(self, context: PlanContext, result: Result) -> None:
        """A change to a role or a binding may give a tenant rights, or take them away."""
        done = (change for change in context.plan.changes if result.outcomes[change.id].result == ResultName.DONE)
        namespaces = {change.id.namespace for change in done if change.id.group_kind in ACCOUNT_KINDS}
        for instance in self.desired.instances if namespaces else ():
            ids = (id for id, _, _ in instance.resources if "" in namespaces or id.namespace in namespaces)
            self.queue.add(ids if instance.policy.account else (), time.monotonic())

    def _before_apply(self, postponed: _Postponed, context: PlanContext) -> PlanContext:
        postponed |= self._to_postpone(context) | _in_background(context)
        if postponed:
            context = replace(context, plan=context.plan.without(postponed))
        changes = context.plan.changes
        applying = {change.instance for change in changes if not (change.hold or context.is_drift(change))}
        if applying and (self._is_new_revision or not applying.isdisjoint(self.waiting())):
            self.report_status((), self.cycle.project.source.commit, applying)
        self._is_new_revision = False
        self._state.inbox.being_written = {change.id for change in changes}
        return context

    def _to_postpone(self, context: PlanContext) -> _Postponed:
        now, postponed = time.monotonic(), _Postponed()
        missing = {problem.id: problem for problem in missing_dependencies(context.desired, context.observed)}
        for change in context.plan.changes:
            id = change.id
            if id in missing:
                postponed[id] = Outcome(ResultName.FAILED, missing[id].message, missing[id].reason)
            elif (_is_removal(change) or change.verb in (Verb.ORPHAN, Verb.REPLACE)) and self._read_at < self._quiet_at:
                postponed[id] = _SETTLING
            elif context.stays_drifted(change):
                postponed[id] = None
                self._recorder.drift(change, is_repaired=False)
            elif context.is_drift(change) and self.queue.is_backing_off(id, now):
                postponed[id] = None
                self.queue.changed(id, now)
        # Deletes run after every write, so they are postponed with it.
        if cause := next(filter(None, postponed.values()), None):
            deletes = (change.id for change in context.plan.changes if _is_removal(change) and not change.hold)
            return dict.fromkeys(deletes, cause) | postponed
        return postponed

    def _requeue(self, context: PlanContext, unfinished: dict[ObjectId, Outcome]) -> None:
        now, scope, interval = time.monotonic(), context.desired.scope, self.cycle.project.options.interval
        untouched = {id: outcome for id, outcome in self.unfinished.items() if scope is not None and id not in scope}
        earlier, self.unfinished = self.unfinished, untouched | unfinished
        planned_holds = {change.id for change in context.plan.changes if change.hold}
        for id, outcome in unfinished.items():
            holder = context.desired.holder_of(id) or context.inventories.entries.get(id, (self.store.root,))[0]
            self._instance_of[id] = holder.key
            # A pause that began during the cycle may already have ended.
            is_late_pause = outcome.result == ResultName.HELD and id not in planned_holds
            if outcome.reason in INTERRUPTED or is_late_pause:
                self.queue.add(
                    [] if outcome is _SETTLING else [id], now + _BACKGROUND_POLL * (outcome is _IN_BACKGROUND)
                )
            elif outcome.result == ResultName.FAILED or outcome.reason in (
                HoldReason.UNREADABLE,
                HoldReason.CASCADE_UNKNOWN,
            ):
                self.queue.failed(id, now)
        self.queue.add(context.plan.lingering, now + min(interval, _IN_USE_RECHECK))
        self._poll_expiring_jobs(context, now)
        for polled in (instance for instance in context.desired.instances if instance.poll_interval is not None):
            ids = (id for id, _, _ in polled.resources if id not in self.unfinished and (scope is None or id in scope))
            self.queue.add(ids, now + (polled.poll_interval or interval))
        finished = earlier.keys() - self.unfinished.keys()
        for id in finished:
            self.queue.succeeded(id)
            self._recorder.has_changed(id, None)
            del self._instance_of[id]
        if finished:
            self.queue.add((id for id in untouched if self.unfinished[id].reason in KNOCK_ON), now)

    def _poll_expiring_jobs(self, context: PlanContext, now: float) -> None:
        """A change of status causes no cycle, and the ending must be stored before the Job and its Events go."""
        for change in context.plan.changes:
            if change.write and change.id not in self.unfinished and not change.hook and expires(change.write.manifest):
                self.queue.add([change.id], now + _JOB_POLL)
        for id, ending in context.observed.endings.items():
            if ending == UNKNOWN_ENDING and id not in self.unfinished:
                delay = _JOB_POLL if context.observed.present(id) else self.cycle.project.options.interval
                self.queue.add([id], now + delay)

    def _report_changes(self, context: PlanContext, result: Result) -> None:
        for notice in result.plan.warnings:
            self._recorder.warning(notice)
        for change in context.plan.changes:
            if (outcome := result.outcomes[change.id]).result == ResultName.DONE:
                self._recorder.remember(change)
            if outcome.result == ResultName.DONE and context.is_drift(change):
                drift = [(field.path, field.old) for field in change.fields]
                self._recorder.drift(change, True, backoff=self.queue.repaired(change.id, drift, time.monotonic()))
            elif outcome.reason == HoldReason.READ_ONLY:
                if not change.hook:
                    self._recorder.difference(change)
            elif change.instance not in context.plan.elsewhere:
                self._recorder.outcome(change, outcome)

    def _save_fingerprints(self, context: PlanContext, result: Result) -> None:
        fingerprints, scope = self._fingerprints, context.desired.scope
        for id, live in context.observed.live.items():
            if (id in context.desired.graph.resources or id in result.outcomes) and (scope is None or id in scope):
                fingerprints[id] = live.fingerprint if isinstance(live, ObjectMeta) else ""
                if id not in context.plan.deferred and id not in result.outcomes:
                    self._recorder.has_changed(("drift", id), None)
        fingerprints |= {id: outcome.live.fingerprint for id, outcome in result.outcomes.items() if outcome.live}
        if len(fingerprints) > len(self._watched):
            for id in fingerprints.keys() - self._watched:
                del fingerprints[id]

    def _update_watches(self) -> None:
        """Held deletes are watched too, since someone may delete the object by hand."""
        desired = self._relations.watched
        held = {id for id in self.unfinished if id not in desired}
        # While newer content waits, the objects that it removes are still enforced.
        held.update(self.store.inventories.unwanted_ids(self.desired) if self._gates else ())
        if (desired, held) != self._watched_from:
            self._watched_from, self._watched = (
                (desired, held),
                desired.union(held, [self._state.overrides_id, self._state.push_id]),
            )
        self._informer.follow(self._watched)


def _structure_of(instance: Instance) -> object:
    return _fields_of(instance), [release.id for release in instance.releases if release.revision]


def _in_background(context: PlanContext) -> _Postponed:
    """An Asset whose bucket is still being read or written has not failed, and neither has what it blocks."""
    held = {change.id: change.hold.reason for change in context.plan.changes if change.hold}
    pending = [id for id in held if isinstance(live := context.observed.live.get(id), Unreadable) and live.is_pending]
    blocked = [id for id, reason in held.items() if pending and reason == HoldReason.BLOCKED]
    return dict.fromkeys((*pending, *blocked), _IN_BACKGROUND)


def _is_removal(change: Change) -> bool:
    return change.verb == Verb.DELETE or (change.hook is not None and change.hook.occasion == "delete")
