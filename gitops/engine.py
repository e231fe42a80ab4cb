"""One cycle on one cluster: load, expand, observe, plan, execute, record. `diff` stops after the plan."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from msgspec import Struct

from gitops.apps.expansion import Expansion
from gitops.apps.values import Lookup
from gitops.core.structs import replace
from gitops.errors import Problem, TargetError
from gitops.events import Began, Listener, Remark
from gitops.inventory.history import run_of
from gitops.inventory.overrides import now, replace_pin
from gitops.inventory.updates import PlanContext
from gitops.model import NAMESPACE, InstanceKey, Notice, ObjectId
from gitops.project import provenance
from gitops.project.cluster_ref import HOME, ClusterRef, FleetConstraints
from gitops.project.delete_hooks import with_delete_hooks
from gitops.project.destination import Destination, open_destination
from gitops.project.instances import desired_of
from gitops.project.inventory_store import InventoryStore
from gitops.project.lookahead import Lookahead
from gitops.project.project import Project
from gitops.reconcile.changes import Outcome, Policy, Result
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.builder import Graph
from gitops.reconcile.health.app_status import APPLYING, DELETING, conditions_of
from gitops.reconcile.instance import left_alone, left_behind
from gitops.reconcile.plan.config_hash import with_stamps
from gitops.reconcile.plan.observation import observe
from gitops.reconcile.plan.observed import Observed
from gitops.reconcile.plan.planner import missing_dependencies, plan
from gitops.reconcile.reasons import HoldReason
from gitops.reconcile.schema.identity import misspelt_since
from gitops.reconcile.target import Target

if TYPE_CHECKING:
    from gitops.reconcile.apply.scheduler import ApplyOptions

NO_CLUSTER = "No cluster was changed. To use one, pass --context NAME or --cluster, with --project NAME."
NO_MANIFESTS = "The source has no manifests."

PlanFilter = Callable[[PlanContext], PlanContext]


@contextmanager
def open_cycle(
    project: Project, listener: Listener, stop: threading.Event, destroying: bool = False
) -> Iterator[Cycle]:
    destination = open_destination(project, stop)
    with closing(destination.target):
        listener(Began(project.source.description, destination.description))
        yield Cycle(project, destination, listener, stop, destroying)
    if destination.is_default:
        listener(Remark(NO_CLUSTER, closing=True))


class Cycle(Struct, frozen=True):
    project: Project
    destination: Destination
    listener: Listener
    stop: threading.Event
    destroying: bool = False
    cluster_ref: ClusterRef = HOME
    home: Lookup | None = None  # For any other cluster: the Secrets and ConfigMaps of the home cluster.
    trigger: str = "apply"  # For the history.
    is_watching: bool = False
    constraints: Callable[[], FleetConstraints] = FleetConstraints
    prefetch: Lookahead | None = None

    @property
    def target(self) -> Target:
        return self.destination.target

    @property
    def cluster(self) -> Target | None:
        return None if self.destination.state_file else self.target

    def target_for(self, desired: Desired) -> Target:
        """With the buckets of its Assets, if it has or had any."""
        if not any(instance.key.is_asset for instance in desired.instances):
            return self.target
        from gitops.project.buckets import publishing

        return publishing(self.project, self.destination, desired, self.home, self.stop)

    @property
    def policy(self) -> Policy:
        namespace = "" if self.destination.state_file else self.project.record_namespace
        policy = self.project.policy(self.destination.project_name, namespace, self.destroying, self.cluster_ref)
        constraints = self.constraints()
        return replace(policy, waiting=constraints.waiting, pinned=constraints.pinned, elsewhere=constraints.elsewhere)

    def diff(self) -> PlanContext:
        _, context = self.from_scratch(is_applying=False)
        warnings = list(context.plan.warnings)
        if context.plan.changes:
            from gitops.reconcile.impact.assess import assess

            warnings += assess(self.target, context.desired, context.observed, context.plan)
        if refusal := provenance.older_commit(self.project, context):
            warnings.append(Notice(refusal.reason, str(refusal)))
        return replace(context, plan=replace(context.plan, warnings=self.project.located(warnings)))

    def apply(
        self,
        plan_filter: PlanFilter = lambda context: context,
        on_saved: Callable[[InventoryStore], None] = lambda _: None,
    ) -> Result:
        """The lock is itself a write, so it is taken only when there is something to write, or to wait for.

        `plan_filter` sees each plan before anything is written, and may narrow it or raise.
        `on_saved` gets the inventories at the end.
        """
        from gitops.project.late_pauses import paused_since
        from gitops.reconcile.apply.scheduler import ApplyOptions

        lock, options = self.target.lock(self.destination.project_name), self.project.options
        try:
            if is_locked := not self.input_problems() and lock.is_held():
                self.listener(Remark("Another run has the lock. Waiting to see whether it is alive."))
                lock.acquire()
            store, context = self.from_scratch(is_applying=True)
            context = plan_filter(context)
            # Taking the lock makes its namespace, which the plan may have counted on being absent.
            is_made = context.observed.is_absent(ObjectId(*NAMESPACE, "", context.policy.record_namespace))
            if not is_locked and self.must_write(context) and (lock.acquire() or is_made or store.is_outdated()):
                store, context = self.from_scratch(is_applying=True, again=True)
                context = plan_filter(context)
            apply_options = ApplyOptions(
                options.jobs,
                options.timeout,
                options.wait,
                self.stop,
                held=paused_since(context, self.target, self.cluster_ref.name),
            )
            result = self.execute(context, store, apply_options)
            self._note(result, context, store)
            if self.must_write(context):
                result = self._saved(result, store)
                if pin := store.overrides.pin:
                    replace_pin(self.target, self.destination.project_name, pin, None)
            elif not result.plan.changes:
                store.enrol()
            on_saved(store)
            return replace(result, errors=[*context.plan.failures, *result.errors])
        finally:
            lock.release()

    def expand(
        self,
        store: InventoryStore,
        is_applying: bool = True,
        earlier: Desired | None = None,
        read: Callable[[Expansion], None] | None = None,
    ) -> Desired:
        """Raises InputError with all that is wrong in the source. `read` is told what was read, even then."""
        project, kinds, records = self.project, self.target.kinds(), store.records.by_instance
        cluster, cluster_ref = self.cluster, self.cluster_ref
        known = next((record for record in records.values() if record.entries), store.root if is_applying else None)
        origin = provenance.origin_of(project, self.destination.state_file, known)
        if not is_applying and is_pull_request(os.environ):
            places = {place for record in records.values() for place in record.fetched}
            project.build.trusted = places.union(project.build.trusted or ())
        if self.destroying:
            instances = [
                left_alone(record, origin)
                if record.entries and cluster_ref.leaves_alone(record.key)
                else left_behind(record, origin)
                for record in records.values()
            ]
            return with_delete_hooks(
                Desired(instances, Graph({}, {}), kinds), project, records, cluster, True, self.home
            )
        expansion = project.expansion(kinds, cluster, cluster_ref=cluster_ref, home=self.home)
        if read:
            read(expansion)
        desired, problems = desired_of(expansion, kinds, origin, records, earlier, cluster_ref)
        problems += misspelt_since(desired.graph.resources, store.records.entries, desired.kinds)
        # Other errors may hide the very objects that seem to be missing.
        if all(problem.reason in ("Duplicate", "Cycle", "InvalidDependency") for problem in problems):
            live = self.target.summaries({edge.target: "" for _, edge in desired.graph.strays})
            problems += missing_dependencies(desired, Observed(live))
        project.refuse(problems)
        instances = [
            replace(instance, problems=tuple(project.located(instance.problems))) for instance in desired.instances
        ]
        return with_delete_hooks(replace(desired, instances=instances), project, records, cluster, False, self.home)

    def plan(self, desired: Desired, store: InventoryStore, policy: Policy, check_creates: bool = False) -> PlanContext:
        store.open(instance.key for instance in desired.instances)
        policy = replace(policy, paused=store.overrides.holds(policy.project, self.cluster_ref.name))
        desired = with_stamps(desired, self.target, store.root.salt, policy)
        listed = self.prefetch.live() if self.prefetch else {}
        observed = observe(self.target_for(desired), desired, store.records, policy, check_creates, listed)
        return PlanContext(desired, store.records, observed, plan(desired, store.records, observed, policy), policy)

    def must_write(self, context: PlanContext) -> bool:
        if any(not change.hold for change in context.plan.changes) or not context.is_settled:
            return True
        identities = self.target.identities() if context.policy.adopt else {}
        return any(provenance.is_other_cluster(record, identities) for record in context.records.by_instance.values())

    def execute(self, context: PlanContext, store: InventoryStore, apply_options: ApplyOptions) -> Result:
        """Saves the records before it creates anything. What comes of the run is left in `store`, unsaved."""
        from gitops.reconcile.apply.executor import execute
        from gitops.reconcile.impact.assess import broken_by_deletes

        # Mending the record from an old checkout must not make that checkout the newest.
        if (must_write := self.must_write(context)) and context.plan.changes:
            store.revise(self.project.source)
        if must_write and (widened := context.widened()):
            store.put_entries(widened)
            keys = [record.key for record in widened]
            store.note(dict.fromkeys(keys, APPLYING), self.project.source.commit, keys, self.constraints().statuses)
            store.save()
        broken = self.project.located(broken_by_deletes(context.desired, context.observed, context.plan))
        result = execute(
            self.target_for(context.desired),
            context.desired,
            context.observed,
            replace(context.plan, warnings=[*context.plan.warnings, *broken]),
            context.policy,
            apply_options,
            self.listener,
        )
        if must_write:
            store.put_entries(context.concluded(result))
            is_repair = self.is_watching and all(
                context.is_drift(change) for change in context.plan.changes if not change.hold
            )
            trigger = "destroy" if self.destroying else "repair" if is_repair else self.trigger
            store.log(run_of(result, f"{self.project.token}.{trigger}", trigger, self.project.source.commit, now()))
        return result

    def input_problems(self) -> list[Problem]:
        return [] if self.destroying else [*self.project.own.plain.problems, *self.project.layout.problems]

    def from_scratch(self, is_applying: bool, again: bool = False) -> tuple[InventoryStore, PlanContext]:
        project = self.project
        try:
            self.target.kinds(afresh=again)
            store = self.prefetch.store() if self.prefetch else InventoryStore(self.destination, project.options.adopt)
        except TargetError:
            project.refuse(self.input_problems())
            raise
        context = self.plan(self.expand(store, is_applying), store, self.policy, not is_applying)
        if not self.destroying:
            project.refuse(missing_dependencies(context.desired, context.observed))
            if not again and self.cluster_ref.is_home:
                count_skipped(context.plan.skipped_files, self.listener)
                if context.desired.by_key[InstanceKey()].is_empty:
                    self.listener(Remark(NO_MANIFESTS))
        if is_applying and (refusal := provenance.older_commit(self.project, context)):
            raise refusal
        return store, replace(
            context, plan=replace(context.plan, warnings=[*_overridden(store, is_applying), *context.plan.warnings])
        )

    def _note(self, result: Result, context: PlanContext, store: InventoryStore) -> None:
        conditions, instance_of = {}, context.desired.instance_of
        for instance in (
            instance
            for instance in context.desired.instances
            if instance.state != "suspended" and context.is_chosen(instance)
        ):
            its = (change.id for change in context.changes_of.get(instance.key, ()))
            undone = {id: result.outcomes[id] for id in its if result.outcomes[id].result != "done"}
            errors = (error for error in result.errors if error.id and instance_of.get(error.id) is instance)
            found = conditions_of(undone, [*instance.problems, *errors])
            conditions[instance.key] = (*found, DELETING) if instance.is_removed else found
        store.note(
            conditions, self.project.source.commit, {InstanceKey(), *context.changes_of}, self.constraints().statuses
        )

    def _saved(self, result: Result, store: InventoryStore) -> Result:
        try:
            store.save()
        except TargetError as error:
            known = {problem.message for problem in result.errors}
            errors = [*result.errors, *(problem for problem in error.problems if problem.message not in known)]
            # A state file's objects reach the disk only with its record.
            done = (id for id, outcome in result.outcomes.items() if outcome.result == "done")
            lost = dict.fromkeys(
                done if self.destination.state_file else (), Outcome("failed", str(error), error.reason)
            )
            return Result(result.plan, {**result.outcomes, **lost}, errors)
        return result


def _overridden(store: InventoryStore, is_applying: bool) -> Iterator[Notice]:
    for pause in store.overrides.active:
        yield Notice(HoldReason.PAUSED, f"{'it' if pause.id else pause.title} is {pause}", pause.id)
    if store.overrides.pin and not is_applying:
        yield Notice("Pinned", str(store.overrides.pin))


def is_pull_request(environment: Mapping[str, str]) -> bool:
    return environment.get("GITHUB_EVENT_NAME", "").startswith("pull_request") or "CI_MERGE_REQUEST_IID" in environment


def count_skipped(skipped: Sequence[str], listener: Listener) -> None:
    if skipped:
        files = "1 file that is not a manifest" if len(skipped) == 1 else f"{len(skipped)} files that are not manifests"
        listener(Remark(f"Skipped {files}: {', '.join(skipped[:3])}{', ...' if len(skipped) > 3 else ''}"))
