"""Keeps one cluster at the latest revision, by stepping its controller with the objects that are due."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from operator import attrgetter

from gitops.core.clock import NEVER
from gitops.core.reasons import HoldReason, OutcomeReason
from gitops.core.structs import replace
from gitops.engine.controller import Controller, Pass
from gitops.engine.cycle import Cycle, RunOptions
from gitops.engine.enforcement.event_recorder import EventRecorder
from gitops.engine.enforcement.inbox import Inbox
from gitops.engine.enforcement.scope import Relations, scope_of
from gitops.engine.enforcement.watches import Watches
from gitops.engine.enforcement.work_queue import WorkQueue
from gitops.engine.pipeline import Preemption, Reconciled
from gitops.engine.rollout.gating import gates_of
from gitops.errors import Problem, TargetError
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, Notice, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Change, Outcome, Result, ResultName, Verb
from gitops.reconcile.desired import Desired, reinstalls_of
from gitops.reconcile.health.app_status import INTERRUPTED, KNOCK_ON, WAITING, AppStatus, Phase, app_status_of
from gitops.reconcile.health.expiring_jobs import UNKNOWN_ENDING, expires
from gitops.reconcile.instance import Instance
from gitops.reconcile.plan.planner import missing_dependencies
from gitops.reconcile.target import Unreadable

ENFORCING = RunOptions(
    will_retry=True,
    holds_lock=True,
    follows_health=True,
    paces_commits=True,
    records_load_errors=True,
    names_repairs=True,
)

_QUIET_PERIOD = 2.0  # An editor's save can remove a file for a moment, so deletes wait this long after a file event.
_IN_USE_RECHECK, _JOB_POLL = 10.0, 5.0
_SETTLING = Outcome(ResultName.SKIPPED, "deletes wait until the files have stopped changing", OutcomeReason.SETTLING)
_IN_BACKGROUND = Outcome(ResultName.SKIPPED, "it is being published", OutcomeReason.PREEMPTED)
_BACKGROUND_POLL = 0.5
_WAITS = (*WAITING, HoldReason.PAUSED)
_RETRIED_HOLDS = (HoldReason.UNREADABLE, HoldReason.CASCADE_UNKNOWN)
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
    "pin",
    "controls",
)

# The changes that were taken out of a plan, each with its outcome. None means that nothing is wrong.
_Postponed = dict[ObjectId, Outcome | None]


class Enforcer:
    """Implements `Driver`."""

    holds_lock = True

    def __init__(
        self,
        cycle: Cycle,
        desired: Desired,
        store: InventoryStore,
        inbox: Inbox,
        watches: Watches,
        recorder: EventRecorder,
        last_file_event: Callable[[], float] = lambda: 0,
    ) -> None:
        self._preemption = Preemption(inbox.urgent, {})
        self.controller, self.queue = Controller(cycle, desired, store, self, self._preemption), WorkQueue()
        self._inbox, self._watches, self._recorder, self._last_file_event = inbox, watches, recorder, last_file_event
        self._now = cycle.clock.monotonic
        self._relations = Relations(desired)
        self._gates: object = {}  # Those of the last pass over every object.
        self._consents: object = ()
        self._terminating: dict[ObjectId, Change] = {}  # Deletes that were accepted, and have not been reported.
        self._planned_with: object = None  # The constraints of the last pass.
        self._retry_after_next, self._is_new_revision = False, True
        self._changed_at = self._read_at = self._reread_requested_at = self._now()

    def accept(self, cycle: Cycle, desired: Desired) -> bool:
        """Moves to the next revision, and queues what changed. True if every object needs a pass."""
        controller, now = self.controller, self._now()
        old, before = controller.desired, controller.cycle.project
        self.queue.add(controller.awaiting_kinds, now)
        self.queue.add(self._settling, now)
        controller.cycle, controller.desired, self._read_at = cycle, desired, now
        self._follow_graph(old, desired)
        changed = list(desired.graph.changed)
        if desired.graph.needs is not old.graph.needs:
            changed += old.graph.resources.keys() - desired.graph.resources.keys()
        if changed or cycle.project.source.commit != before.source.commit:
            self.queue.reset_backoff(changed)
            self._preemption.waiting_since.clear()
            self.queue.add(changed, now)
            # Earlier failures are retried in a later pass, so that they do not slow this commit down.
            self._retry_after_next, self._is_new_revision, self._changed_at = True, True, now
        is_restructured = list(map(_structure_of, desired.instances)) != list(map(_structure_of, old.instances))
        return is_restructured or cycle.project.config != before.config

    def object_changed(self, id: ObjectId, fingerprint: str) -> None:
        if id not in self._watches.ids:
            return
        self._watches.fingerprints[id] = fingerprint
        # A hook that fails changes with each run of it, and must wait for its backoff all the same.
        outcome = self.controller.unfinished.get(id)
        is_failed_hook = outcome and outcome.result == ResultName.FAILED and id in self.controller.desired.hooks
        if id not in self._watches.signals and not is_failed_hook:
            self.queue.changed(id, self._now())

    @property
    def next_due(self) -> float:
        return min(self.queue.next_due, self._reread_at, self.controller.next_due)

    @property
    def has_new_constraints(self) -> bool:
        """Whether what a change waits for has changed since the last pass: a gate, a pause or another cluster."""
        controller = self.controller
        if gates_of(controller.cycle, controller.store, controller.desired) != self._gates or controller.has_verdict:
            return True
        if controller.store.overrides.consents != self._consents:
            return True
        inventories = controller.store.inventories.by_instance
        is_deleting = any(each.is_removed and inventories[each.key].stays for each in controller.desired.instances)
        return bool(is_deleting or controller.held_for(_WAITS)) and self._planned_with != self._constraints()

    def take_reread(self) -> bool:
        if is_due := self._now() >= self._reread_at:
            self._reread_requested_at = self._now()
        return is_due

    def step(self, due: Collection[ObjectId] | None, refresh: bool = False) -> None:
        """None means every object. After a TargetError, the objects that were due stay in the queue."""
        scoped = self.scoped(due) if due is None or due else None
        if scoped:
            self._planned_with, self._consents = self._constraints(), self.controller.store.overrides.consents
            self._update_watches()
        try:
            self.controller.step(scoped, refresh)
        except TargetError:
            self.queue.add(due or (), self._now())
            raise
        finally:
            self._inbox.being_written = ()
        if scoped:
            self._update_watches()
        if self._retry_after_next:
            self._retry_after_next = False
            self.queue.add(self.controller.unfinished, self._now())
        for key, why in self.controller.rollback_obstacles.items():
            self._recorder.warning(Notice("RollbackFailed", f"{key.title} is not rolled back yet: {why}"))

    def scoped(self, due: Collection[ObjectId] | None) -> Desired:
        """A reinstall, or a change in what other clusters allow, is always planned over every object."""
        desired, inventories = self.controller.desired, self.controller.store.inventories
        if due is None or reinstalls_of(desired, inventories) or self.has_new_constraints:
            return replace(desired, scope=None)
        has_removed = not all(map(desired.graph.resources.__contains__, due))
        unwanted = set(inventories.unwanted_ids(desired)) if has_removed else set()
        scope = scope_of(due, desired.graph, self._relations, self.controller.unfinished, unwanted)
        return replace(desired, scope=scope)

    def report_status(self, problems: Sequence[Problem], commit: str, applying: Collection[InstanceKey] = ()) -> None:
        """`problems` are those of fetching or loading a newer revision."""
        controller, cycle = self.controller, self.controller.cycle
        changed = {*applying, InstanceKey()} if cycle.cluster_ref.is_home else applying
        keys = controller.update_status(lambda _: problems, commit, changed, applying)
        inventories = controller.store.inventories.by_instance
        if not applying:
            for key, notes in controller.rollout_notes().items():
                self._recorder.rollout(inventories[key], notes, commit)
        for key in keys:
            self._recorder.status(inventories[key], has_apps=len(inventories) > 1)
        for instance in controller.desired.instances:
            if instance.is_gone(inventories[instance.key]):
                self._recorder.removed(instance.key)
        # A fetch that fails says nothing about the commit that is deployed.
        if cycle.project.config.commit_status and (not problems or commit != cycle.project.source.commit):
            statuses = [app_status_of(inventories[key]) for key in keys]
            for each in controller.desired.instances:
                if each.is_rolled_back_by_hand:
                    statuses.append(
                        AppStatus(each.key, each.groups, Phase.ERROR, str(each.pin), HoldReason.ROLLED_BACK)
                    )
            self._recorder.commit_status(cycle.project, cycle.cluster_ref, commit, statuses, is_applying=bool(applying))

    def before_pass(self, context: PlanContext) -> tuple[PlanContext, Mapping[ObjectId, Outcome]]:
        postponed = self._to_postpone(context) | _in_background(context)
        context = context.without(postponed)
        changes = context.plan.changes
        applying = {change.instance for change in changes if not (change.hold or context.is_drift(change))}
        if applying and (self._is_new_revision or not applying.isdisjoint(self.controller.held_for(_WAITS))):
            self.report_status((), self.controller.cycle.project.source.commit, applying)
        self._is_new_revision = False
        self._inbox.being_written = {change.id for change in changes}
        return context, {id: outcome for id, outcome in postponed.items() if outcome}

    def after_pass(self, done: Pass) -> None:
        context, result = done.context, done.result
        if context.desired.scope is None:
            self._gates = context.policy.gates
        for error in result.errors:
            outcome = result.outcomes.get(error.id) if error.id else None
            if error.id and error.id not in result.unwatched and (not outcome or outcome.result == ResultName.DONE):
                self._recorder.problems(str(error.id), [error])
        for id in self._watches.note_reads(context, result):
            if id not in context.plan.deferred and id not in result.outcomes:
                self._recorder.has_changed(("drift", id), None)
        self._watches.note_writes(result)
        self._report_changes(context, result)
        self._retry_unfinished(done)
        self._poll_unwatchable(context)
        if fatal := [error for error in result.errors if error.id is None and error.reason != "Interrupted"]:
            raise TargetError(fatal[0].message)
        for tenant in done.tenants_with_new_rights:
            self.queue.add((resource.id for resource in tenant.resources), self._now())
        self.queue.add(done.rights_to_remove, self._now())

    def before_repair(self, context: PlanContext) -> PlanContext:
        return context.without(self._to_postpone(context))

    def after_restore(self, done: Reconciled) -> None:
        """The objects that were written are planned again, which puts them back behind their holds."""
        self._report_changes(*done)
        self._watches.note_writes(done.result)
        for id, outcome in done.result.outcomes.items():
            if outcome.result == ResultName.FAILED:
                self.queue.failed(id, self._now())
            elif outcome.result != ResultName.HELD:
                self.queue.add([id], self._now())

    def on_unrepaired(self, ids: Collection[ObjectId], notice: Notice | None) -> None:
        for id in ids:
            self.queue.failed(id, self._now())
        if notice:
            self._recorder.warning(notice)

    def _follow_graph(self, old: Desired, desired: Desired) -> None:
        """Queues the objects that have moved to another App, and the releases that are not deployed yet."""
        graph, now = desired.graph, self._now()
        if len(desired.instances) > 1:
            moved = (id for id, new in desired.instance_of.items() if old.instance_of.get(id, new).key != new.key)
            self.queue.add(moved, now)
        unsettled = [wanted.release for wanted in desired.releases.values() if not wanted.revision.is_deployed]
        self.queue.add((id for release in unsettled for id in release.secrets), now)
        has_new_edges = graph.needs is not old.graph.needs
        has_new_references = any(graph.references[id] != old.graph.references.get(id) for id in graph.changed)
        if has_new_edges or has_new_references or unsettled or not desired.inputs <= self._relations.watched:
            self._relations = Relations(desired)

    @property
    def _settling(self) -> list[ObjectId]:
        return [id for id, outcome in self.controller.unfinished.items() if outcome is _SETTLING]

    @property
    def _quiet_at(self) -> float:
        if not self.controller.cycle.project.source.is_on_disk:
            return 0
        return max(self._last_file_event(), self._changed_at) + _QUIET_PERIOD

    @property
    def _reread_at(self) -> float:
        """Before a delete runs, files on disk are read once more after the quiet period."""
        return self._quiet_at if self._settling and self._reread_requested_at < self._quiet_at else NEVER

    def _constraints(self) -> object:
        cycle, constraints = self.controller.cycle, self.controller.cycle.constraints()
        return constraints.waiting, constraints.still_needed, self.controller.store.overrides.active(cycle.clock.now())

    def _to_postpone(self, context: PlanContext) -> _Postponed:
        now, postponed = self._now(), _Postponed()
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

    def _retry_unfinished(self, done: Pass) -> None:
        now, planned_holds = self._now(), {change.id for change in done.context.plan.changes if change.hold}
        for id, outcome in done.unfinished.items():
            # A pause that began during the pass may already have ended.
            is_late_pause = outcome.result == ResultName.HELD and id not in planned_holds
            if outcome is _SETTLING:
                continue
            if outcome is _IN_BACKGROUND:
                self.queue.add([id], now + _BACKGROUND_POLL)
            elif outcome.reason in INTERRUPTED or is_late_pause:
                self.queue.add([id], now)
            elif outcome.result == ResultName.FAILED or outcome.reason in _RETRIED_HOLDS:
                self.queue.failed(id, now)
        for id in done.finished:
            self.queue.succeeded(id)
            self._recorder.has_changed(id, None)
        if done.finished:
            stuck = (id for id, outcome in self.controller.unfinished.items() if outcome.reason in KNOCK_ON)
            self.queue.add((id for id in stuck if id not in done.unfinished), now)

    def _poll_unwatchable(self, context: PlanContext) -> None:
        """Queues what can change with no event that would cause a pass."""
        now, unfinished, scope = self._now(), self.controller.unfinished, context.desired.scope
        interval = self.controller.cycle.project.options.interval
        self.queue.add(context.plan.lingering, now + min(interval, _IN_USE_RECHECK))
        # How a Job ended must be stored before its TTL removes it and its Events.
        for change in context.plan.changes:
            if change.write and change.id not in unfinished and not change.hook and expires(change.write.manifest):
                self.queue.add([change.id], now + _JOB_POLL)
        for id, ending in context.observed.endings.items():
            if ending == UNKNOWN_ENDING and id not in unfinished:
                self.queue.add([id], now + (_JOB_POLL if context.observed.present(id) else interval))
        for instance in context.desired.instances:
            if instance.poll_interval is not None:
                ids = (id for id, _, _ in instance.resources if id not in unfinished and (scope is None or id in scope))
                self.queue.add(ids, now + (instance.poll_interval or interval))

    def _report_changes(self, context: PlanContext, result: Result) -> None:
        for notice in result.plan.warnings:
            self._recorder.warning(notice)
        for id in context.plan.forgotten.intersection(self._terminating):
            self._recorder.outcome(self._terminating.pop(id), Outcome(ResultName.DONE))
        for change in context.plan.changes:
            self._terminating.pop(change.id, None)
            if change.verb == Verb.DELETE and change.id in result.terminating:
                self._terminating[change.id] = change
            if (outcome := result.outcomes[change.id]).result == ResultName.DONE:
                self._recorder.remember(change)
            if outcome.result == ResultName.DONE and context.is_drift(change) and not context.policy.is_rollback:
                drift = [(field.path, field.old) for field in change.fields]
                self._recorder.drift(change, True, backoff=self.queue.repaired(change.id, drift, self._now()))
            elif outcome.reason == HoldReason.READ_ONLY:
                if not change.hook:
                    self._recorder.difference(change)
            elif change.instance not in context.plan.elsewhere:
                self._recorder.outcome(change, outcome)

    def _update_watches(self) -> None:
        """Held deletes are watched too, since someone may delete the object by hand."""
        controller, desired = self.controller, self._relations.watched
        held = {id for id in controller.unfinished if id not in desired}
        if self._gates:
            # While newer content waits, the objects that it removes are still enforced.
            held.update(controller.store.inventories.unwanted_ids(controller.desired))
        self._watches.follow(desired, held)


def _structure_of(instance: Instance) -> object:
    return _fields_of(instance), [release.id for release in instance.releases if release.revision]


def _in_background(context: PlanContext) -> _Postponed:
    """An Asset whose bucket is still being read or written has not failed, and neither has what it blocks."""
    held = {change.id: change.hold.reason for change in context.plan.changes if change.hold}
    pending = [id for id in held if isinstance(live := context.observed.live.get(id), Unreadable) and live.is_pending]
    blocked = [id for id, reason in held.items() if pending and reason == HoldReason.BLOCKED]
    return dict.fromkeys((*pending, *blocked), _IN_BACKGROUND)


def _is_removal(change: Change) -> bool:
    return change.verb == Verb.DELETE or change.is_delete_hook
