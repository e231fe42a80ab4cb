"""Brings one cluster to one revision, a step at a time.

`apply` steps it until it has settled, and `watch` until it is stopped. A `Driver` says when it may write.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from gitops.core.clock import NEVER
from gitops.core.reasons import HoldReason, OutcomeReason, WarningReason
from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.deployed_commits import deployed_commits
from gitops.engine.pipeline import Mode, Preemption, Reconciled, reconcile
from gitops.engine.rollout.gating import Unfinished, notes_by_instance, on_trial
from gitops.engine.rollout.overrides import settle_overrides
from gitops.engine.rollout.restore import drift_behind_holds
from gitops.engine.rollout.tracker import Tracker
from gitops.errors import PendingError, Problem, SourceError
from gitops.inventory.history import with_convergence
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, Notice, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Outcome, Result, ResultName
from gitops.reconcile.desired import Desired
from gitops.reconcile.guards.tenants import removing_account
from gitops.reconcile.health.app_status import Conditions, Phase, conditions_of
from gitops.reconcile.instance import Instance
from gitops.reconcile.tenancy import ACCOUNT_KINDS
from gitops.rollout.notes import RolloutNote

_FIRST_DISCOVERY, _SLOWEST_DISCOVERY = 0.1, 2.0
_UNWATCHED = Outcome(ResultName.SKIPPED, "it is not healthy yet", OutcomeReason.PREEMPTED)


class Pass(NamedTuple):
    """One run of the pipeline."""

    context: PlanContext
    result: Result
    unfinished: Mapping[ObjectId, Outcome]  # What this pass has not finished.
    finished: Collection[ObjectId]  # What was unfinished before, and no longer is.

    @property
    def tenants_with_new_rights(self) -> list[Instance]:
        """The Apps whose account may have gained or lost a right, because a role or a binding has changed."""
        done = (id for id, outcome in self.result.outcomes.items() if outcome.result == ResultName.DONE)
        namespaces = {id.namespace for id in done if id.group_kind in ACCOUNT_KINDS}
        tenants = [each for each in self.context.desired.instances if each.policy.account] if namespaces else []
        return [
            tenant
            for tenant in tenants
            if "" in namespaces or tenant.problems or any(id.namespace in namespaces for id, _, _ in tenant.resources)
        ]

    @property
    def rights_to_remove(self) -> list[ObjectId]:
        """The held accounts, roles and bindings to plan again, because a tenant has now removed an object."""
        context, outcomes = self.context, self.result.outcomes
        held = [
            id
            for id, each in self.unfinished.items()
            if id.group_kind in ACCOUNT_KINDS and each.result == ResultName.HELD
        ]
        done = (change for change in context.plan.changes if outcomes[change.id].result == ResultName.DONE)
        if held and any(removing_account(change, context.desired, context.inventories) for change in done):
            return held
        return []


class Driver(Protocol):
    @property
    def holds_lock(self) -> bool:
        """Without the lock, the controller neither repairs nor follows a rollout."""

    def before_pass(self, context: PlanContext) -> tuple[PlanContext, Mapping[ObjectId, Outcome]]:
        """Returns the plan to apply, and why each change that it lacks is unfinished. It may raise to end the step."""

    def after_pass(self, done: Pass) -> None: ...

    def before_repair(self, context: PlanContext) -> PlanContext:
        """For drift in an App whose newer content is held."""

    def after_restore(self, done: Reconciled) -> None:
        """Called after such a repair, and after a rollback."""

    def on_unrepaired(self, ids: Collection[ObjectId], notice: Notice | None) -> None:
        """There is no notice if the earlier commit is still being fetched."""


class Controller:
    def __init__(
        self,
        cycle: Cycle,
        desired: Desired,
        store: InventoryStore,
        driver: Driver,
        preemption: Preemption | None = None,
    ) -> None:
        """The driver may replace the first three between steps."""
        self.cycle, self.desired, self.store = cycle, desired, store
        self.tracker = Tracker()
        self.unfinished: dict[ObjectId, Outcome] = {}
        self._driver, self._preemption = driver, preemption
        self._instance_of: dict[ObjectId, InstanceKey] = {}  # For each unfinished object.
        self._next_discovery, self._discovery_pause = 0.0, _FIRST_DISCOVERY
        self._keeping_releases = set[InstanceKey]()
        self._left: tuple[str, Result] | None = None  # What the passes of one run have left unfinished, by its token.

    def step(self, due: Desired | None = None, refresh: bool = False) -> None:
        """Reconciles the objects in the scope of `due`, if it is given, and then advances the rollouts."""
        if due is not None:
            context, result = self._reconcile(due, refresh)
            if any(error.id is None for error in result.errors):
                return  # The run was interrupted, or has lost its target.
            if self._driver.holds_lock:
                self._repair_behind_holds(context)
        if self._driver.holds_lock:
            arguments = self.cycle, self.store, self.desired, self.unfinished_by_app, self._next_preemption()
            for rollback in self.tracker.advance(*arguments):
                self._driver.after_restore(rollback)
        settle_overrides(self.cycle, self.store, self.desired)

    @property
    def next_due(self) -> float:
        """When a step, or `take_new_kinds`, has something to do even if nothing happens."""
        return min(self.tracker.next_due, self._next_discovery if self.awaiting_kinds else NEVER)

    @property
    def is_following(self) -> bool:
        """Whether a rollout that this run stays for has yet to end."""
        return self.tracker.is_waiting(self.cycle, self.store, self.desired)

    @property
    def rollback_obstacles(self) -> dict[InstanceKey, str]:
        found = ((key, inventory.progress) for key, inventory in self.store.inventories.by_instance.items())
        return {key: progress.obstacle for key, progress in found if progress and progress.obstacle}

    @property
    def has_verdict(self) -> bool:
        """Whether a rollout has come so far that what waited for it can go."""
        return self.tracker.has_soaked_removal or bool(self.judged)

    @property
    def judged(self) -> set[InstanceKey]:
        """Those that have kept an object or a release for a rollback, and are no longer on trial."""
        kept = self.held_for([HoldReason.KEPT_FOR_ROLLBACK]) | self._keeping_releases
        return kept and kept - on_trial(self.cycle, self.store, self.desired)

    @property
    def unfinished_by_app(self) -> Unfinished:
        by_app: dict[InstanceKey, dict[ObjectId, Outcome]] = {}
        for id, outcome in self.unfinished.items():
            by_app.setdefault(self._instance_of[id], {})[id] = outcome
        return by_app

    def held_for(self, reasons: Collection[str]) -> set[InstanceKey]:
        return {self._instance_of[id] for id, outcome in self.unfinished.items() if outcome.reason in reasons}

    @property
    def awaiting_kinds(self) -> list[ObjectId]:
        held = (id for id, outcome in self.unfinished.items() if outcome.reason == HoldReason.UNKNOWN_KIND)
        return [id for id in held if id in self.desired.graph.resources]

    def take_new_kinds(self) -> bool:
        """Whether a kind that an object waits for has been defined. The revision must then be rendered again."""
        now = self.cycle.clock.monotonic()
        if now < self._next_discovery or not (waiting := self.awaiting_kinds):
            return False
        self._next_discovery = now + self._discovery_pause
        self._discovery_pause = min(self._discovery_pause * 1.5, _SLOWEST_DISCOVERY)
        before, kinds = self.desired.kinds, self.cycle.target.kinds(refresh=True)
        return any(before.lacks(id.group_kind) and not kinds.lacks(id.group_kind) for id in waiting)

    @property
    def awaiting_clusters(self) -> set[InstanceKey]:
        """The instances, and their groups, that have a change which waits for another cluster."""
        return {group for key in self.held_for([HoldReason.ROLLOUT]) for group in self.lineage_of(key)}

    def lineage_of(self, key: InstanceKey) -> list[InstanceKey]:
        instance = self.desired.by_key.get(key)
        return [InstanceKey(name, key.cluster) for name in instance.lineage] if instance else []

    def check_other_clusters(self) -> None:
        """Starts the checks that may let a held change go on. Their result shows in the cycle's constraints."""
        if steps := self.cycle.steps:
            for key in self.awaiting_clusters:
                steps.check(steps.blockers(key))

    def rollout_notes(self) -> dict[InstanceKey, Sequence[RolloutNote]]:
        return notes_by_instance(self.cycle, self.store, self.desired, self.unfinished_by_app)

    def update_status(
        self,
        problems: Callable[[InstanceKey], Sequence[Problem]],
        commit: str,
        changed: Collection[InstanceKey],
        applying: Collection[InstanceKey] = (),
    ) -> Collection[InstanceKey]:
        """Sets the conditions of the instances that this run is responsible for, and returns their keys."""
        cycle, unfinished, notes = self.cycle, self.unfinished_by_app, self.rollout_notes()
        conditions = dict[InstanceKey, Conditions]()
        for instance in self._reported():
            key, inventory = instance.key, self.store.inventories.by_instance[instance.key]
            # What the pass will leave unfinished is not known yet, so the others keep their status.
            if not applying or key in applying or not key.app:
                conditions[key] = conditions_of(
                    instance, inventory, unfinished.get(key, {}), problems(key), bool(applying), notes.get(key, ())
                )
        pinned = {each.key: each.pin.version.commit for each in self.desired.instances if each.pin}
        self.store.set_conditions(conditions, commit, changed, cycle.constraints().statuses, pinned)
        self.store.set_commits(deployed_commits(cycle, self.store, self.desired, unfinished, applying))
        is_ready = not applying and all(
            first.status or first.reason == Phase.ELSEWHERE for first, *_ in conditions.values()
        )
        if is_ready and not cycle.project.only and all(each.elsewhere for each in self.unfinished.values()):
            self.store.set_history(with_convergence(self.store.root.history, cycle.run_id()))
        return conditions.keys()

    def _reported(self) -> Iterator[Instance]:
        cycle, policy = self.cycle, self.cycle.policy
        for instance in self.desired.instances:
            key = instance.key
            if cycle.run.records_load_errors and not key.app:
                is_ours = cycle.cluster_ref.is_home  # Even under --only.
            else:
                is_ours = instance.state != "suspended" and policy.chooses(key.cluster, instance.lineage)
            if is_ours and not instance.is_gone(self.store.inventories.by_instance[key]):
                yield instance

    def _reconcile(self, due: Desired, refresh: bool) -> Reconciled:
        postponed: dict[ObjectId, Outcome] = {}

        def prepare(planned: PlanContext) -> PlanContext:
            context, outcomes = self._driver.before_pass(planned)
            postponed.update(outcomes)
            return context

        policy = self.cycle.policy
        self.tracker.has_soaked_removal &= due.scope is not None
        context, result = reconcile(
            self.cycle,
            self.store,
            due,
            Mode.APPLY,
            policy=replace(policy, refresh=refresh),
            plan_filter=prepare,
            preemption=self._next_preemption(),
            # A workload may need an object whose kind is not served yet. The pass that applies that does the waiting.
            waits=self.cycle.run.will_retry or not due.unserved,
            for_history=partial(self._with_earlier_passes, due.scope),
        )
        if context.has_writes:
            self._next_discovery, self._discovery_pause = 0.0, _FIRST_DISCOVERY
        unwanted = self.store.inventories.unwanted_releases(due) if context.policy.on_trial else ()
        self._keeping_releases = {instance.key for instance, _ in unwanted if instance.key in context.policy.on_trial}
        unfinished = _unfinished_in(result, postponed)
        self._driver.after_pass(Pass(context, result, unfinished, self._replace_unfinished(context, unfinished)))
        return Reconciled(context, result)

    def _with_earlier_passes(self, scope: Collection[ObjectId] | None, result: Result) -> Result:
        """A pass over some of the objects must not make a commit look converged while others are held or failed."""
        token = self.cycle.project.token
        if scope is not None and self._left and self._left[0] == token:
            result = _with_unfinished_of(self._left[1], result, scope)
        self._left = token, result
        return result

    def _replace_unfinished(self, context: PlanContext, unfinished: dict[ObjectId, Outcome]) -> set[ObjectId]:
        """Returns the objects that are no longer unfinished."""
        scope, earlier = context.desired.scope, self.unfinished
        untouched = {id: outcome for id, outcome in earlier.items() if scope is not None and id not in scope}
        self.unfinished = untouched | unfinished
        planned = {change.id: change.instance for change in context.plan.changes}
        for id in unfinished:
            self._instance_of[id] = planned[id] if id in planned else _owner_of(id, context)
        finished = earlier.keys() - self.unfinished.keys()
        for id in finished:
            del self._instance_of[id]
        return finished

    def _repair_behind_holds(self, context: PlanContext) -> None:
        driver, restorer = self._driver, self.tracker.restorer
        for key, ids in drift_behind_holds(context).items():
            arguments = self.cycle, self.store, self.desired, key, ids, driver.before_repair, self._next_preemption()
            try:
                driver.after_restore(restorer.repair(*arguments))
            except PendingError:
                driver.on_unrepaired(ids, None)
            except SourceError as error:
                message = f"drift in {key.title} is not repaired: {error}"
                driver.on_unrepaired(ids, Notice(WarningReason.UNCHECKED, message))

    def _next_preemption(self) -> Preemption | None:
        """One App's long wait must not delay the verdict on another."""
        return self._preemption and self._preemption._replace(at=self.tracker.next_due)


def _unfinished_in(result: Result, postponed: Mapping[ObjectId, Outcome]) -> dict[ObjectId, Outcome]:
    """The changes that are not done, and the objects that have not become healthy."""
    planned = {**result.outcomes, **postponed}

    def is_written(id: ObjectId) -> bool:
        return id not in planned or planned[id].result == ResultName.DONE

    outcomes = planned | {id: replace(_UNWATCHED, is_written=is_written(id)) for id in result.unwatched}
    for error in result.errors:
        if error.id and (error.id not in outcomes or outcomes[error.id].result == ResultName.DONE):
            outcomes[error.id] = Outcome(ResultName.FAILED, error.message, error.reason, is_written=True)
    return {id: outcome for id, outcome in outcomes.items() if outcome.result != ResultName.DONE}


def _with_unfinished_of(earlier: Result, result: Result, scope: Collection[ObjectId]) -> Result:
    outside = (change for change in earlier.plan.changes if change.id not in scope and change.id not in result.outcomes)
    changes = [change for change in outside if earlier.outcomes[change.id].result != ResultName.DONE]
    return replace(
        result,
        plan=replace(result.plan, changes=[*result.plan.changes, *changes]),
        outcomes={**result.outcomes, **{change.id: earlier.outcomes[change.id] for change in changes}},
        errors=[*result.errors, *(error for error in earlier.errors if error.id and error.id not in scope)],
    )


def _owner_of(id: ObjectId, context: PlanContext) -> InstanceKey:
    if instance := context.desired.holder_of(id):
        return instance.key
    if id in context.inventories.entries:
        return context.inventories.entries[id][0].key
    checking = (instance.key for instance in context.desired.instances if id in (instance.health_checks or ()))
    return next(checking, InstanceKey())
