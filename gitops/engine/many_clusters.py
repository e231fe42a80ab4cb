"""`diff` and `apply` on several clusters."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TypeVar

from gitops.apps.expansion import Expansion
from gitops.apps.spec import App
from gitops.apps.values import Lookup, live_reader
from gitops.core.reasons import HoldReason
from gitops.core.structs import replace
from gitops.core.wording import duration, listed
from gitops.engine import diff_run
from gitops.engine.apply_run import ApplyRun
from gitops.engine.cluster_threads import ClusterThreads
from gitops.engine.coordinator import Coordinator, revision_of
from gitops.engine.cycle import Cycle
from gitops.engine.expansion import origin_of
from gitops.engine.merged_results import joined_plans, joined_results, tagged_plan, tagged_result
from gitops.engine.pipeline import PlanFilter
from gitops.engine.registry import ClusterRegistry, Reassignment, SharedRevision
from gitops.errors import GitopsError, InputError, OlderCommitError, Problem
from gitops.events import Event, Executing, Finished, Waiting
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, Notice
from gitops.project.cluster_ref import ClusterRef
from gitops.reconcile.changes import Plan, Result
from gitops.rollout.progress import Failure

T = TypeVar("T")

# How long known clusters wait for a new Cluster to identify itself, since it may be one of them under a new name.
# If it turns out to be one after that, that cluster is visited again.
_GRACE = 0.5


class ManyClusters:
    def __init__(self, home: Cycle, registry: ClusterRegistry) -> None:
        self.home, self.registry = home, registry
        self._listener_mutex, self._has_written = threading.Lock(), False
        self._runs: dict[str, ApplyRun] = {}  # By cluster.
        self._run_at: dict[str, ApplyRun] = {}  # By the name that an instance has for its cluster.

    @cached_property
    def coordinator(self) -> Coordinator:
        return self._new_coordinator(is_applying=False)

    def visit(self, read: Callable[[Cycle], T]) -> tuple[list[tuple[Cycle, T]], list[Problem]]:
        def read_cluster(cluster: ClusterRef) -> tuple[Cycle, T]:
            cycle = self._cycle(cluster)
            return cycle, read(cycle)

        return self._split_failures(_visit_all(self.coordinator.clusters_to_visit, read_cluster))

    def cycle_on(self, name: str) -> Cycle:
        """For one Cluster of Git. No other is contacted."""
        while True:
            cluster = next(cluster for cluster in self.coordinator.clusters() if name in cluster.names)
            with suppress(Reassignment):
                return self._cycle(cluster)

    def diff(self) -> tuple[Plan, list[tuple[Cycle, PlanContext]]]:
        """Shows the end state: it assumes that every rollout step and every move succeeds."""
        self.coordinator.waits_for_moves = False
        planned, failures = self.visit(lambda cycle: diff_run.diff(cycle.without_steps()))
        if planned and _still_needed(planned[0][1].plan):
            unblocked = (cycle for cycle, context in planned if not any(change.hold for change in context.plan.changes))
            self.coordinator.assumed_done = {cycle.cluster_ref.identity for cycle in unblocked}
            planned[0] = planned[0][0], diff_run.diff(planned[0][0])
        plans = []
        for cycle, context in planned:
            warned = context.with_warnings(self._rollout_notices(context))
            plans.append(tagged_plan(warned.plan, cycle.cluster_ref, context.desired))
        return joined_plans(plans, failures), planned

    def apply(self, plan_filter_for: Callable[[Cycle], PlanFilter]) -> Result:
        self.coordinator = coordinator = self._new_coordinator(is_applying=True)
        coordinator.steps.is_pending = self._is_pending
        needed_at_home, failed_before = coordinator.needed_at_home().keys(), coordinator.failures()
        visit = partial(self._apply_to, plan_filter_for)
        with self.home.target.batch():
            ended = _visit_all(coordinator.clusters_to_visit, visit)
            due = [each for each, _ in ended if self._can_finish_move(each) or self._must_undo(each, failed_before)]
            if not self.home.stop.is_set():
                again = {cluster.key: (cluster, error) for cluster, error in _visit_all(lambda: due, visit)}
                ended = [again.get(cluster.key, (cluster, error)) for cluster, error in ended]
            if ended and (home := ended[0][0]).is_home and ended[0][1] is None:
                try:
                    if needed_at_home - coordinator.needed_at_home().keys() and not self.home.stop.is_set():
                        visit(home)
                    elif self._has_written:
                        self._save_group_statuses(home)
                except GitopsError as error:
                    ended[0] = home, error
            failures = self._split_failures(ended)[1]
        results = []
        for cluster, _ in ended:
            if (run := self._runs.get(cluster.key)) and run.result and run.desired:
                results.append(tagged_result(run.result, cluster, run.desired))
        return joined_results(results, failures)

    def _apply_to(self, plan_filter_for: Callable[[Cycle], PlanFilter], cluster: ClusterRef) -> None:
        run = self._runs.setdefault(cluster.key, ApplyRun())
        self._run_at |= dict.fromkeys(cluster.places, run)
        try:
            cycle = self._cycle(cluster)
        except GitopsError:
            run.pending = ()
            raise
        if self.coordinator.is_chosen(cluster):
            run.until_settled(cycle, plan_filter_for(cycle), partial(self.coordinator.report_status, cluster))
        run.pending = ()

    def _is_pending(self, key: InstanceKey) -> bool:
        if run := self._run_at.get(key.cluster):
            return run.pending is None or key in run.pending
        cluster = self.coordinator.cluster_of(key)
        return cluster is not None and self.coordinator.is_chosen(cluster)

    def _can_finish_move(self, cluster: ClusterRef) -> bool:
        """Whether it has kept an App that now runs elsewhere."""
        run, coordinator = self._runs.get(cluster.key), self.coordinator
        kept = _still_needed(run.result.plan) & coordinator.instances_of.keys() if run and run.result else set()
        return bool(kept and kept - coordinator.pending_moves(cluster).keys())

    def _must_undo(self, cluster: ClusterRef, failed_before: Mapping[str, list[Failure]]) -> bool:
        """Whether it has an App that has failed elsewhere in this run."""
        for app, failures in self.coordinator.failures().items():
            keys = self.coordinator.instances_of.get(app, ())
            if failures != failed_before.get(app) and any(key.cluster in cluster.names for key in keys):
                return True
        return False

    def _save_group_statuses(self, home: ClusterRef) -> None:
        """Updates the home cluster's groups, now that their children on other clusters are done."""
        if not (statuses := self.coordinator.constraints(home).statuses):
            return
        cycle = self._cycle(home)
        lock = cycle.target.lock(cycle.project_name)
        try:
            lock.acquire()
            store = cycle.load_store(for_update=True)
            store.set_conditions({}, cycle.project.source.commit, (), statuses)
            store.save()
        finally:
            lock.release()

    def _new_coordinator(self, is_applying: bool) -> Coordinator:
        """Raises for errors in the source as a whole, before any cluster is written to."""
        home, source, expansions = self.home, self.home.project.source, list[Expansion]()
        if home.destroying:
            lookup = Lookup(source.tree, source.root, "", live_reader(home.cluster))
            origin = origin_of(home.project, home.destination.state_file)
            return Coordinator(home, self.registry, SharedRevision(home.project, None, lookup, origin), {})
        home.render(home.load_store(), is_applying, on_expanded=expansions.append)
        return Coordinator(home, self.registry, revision_of(home, expansions[0], self.registry), {})

    def _cycle(self, cluster: ClusterRef) -> Cycle:
        return self.coordinator.connect(cluster, partial(self._forward, cluster))

    def _forward(self, cluster: ClusterRef, event: Event) -> None:
        if isinstance(event, Finished | Waiting):
            event = replace(event, id=event.id._replace(cluster=cluster.name))
        if event != Executing(0):
            with self._listener_mutex:
                self._has_written |= isinstance(event, Executing)
                self.home.listener(event)

    def _split_failures(self, ended: Sequence[tuple[ClusterRef, T | GitopsError]]) -> tuple[list[T], list[Problem]]:
        """Raises if nothing was written, and either the home cluster failed or every failure is bad input."""
        errors = {
            cluster: error
            for cluster, error in ended
            if isinstance(error, GitopsError) and self.coordinator.is_chosen(cluster)
        }
        failures: list[Problem] = []
        for cluster, error in errors.items():
            failures += self.coordinator.report_failure(cluster, error)[0]
            if cluster.is_home and not self._has_written:
                raise error
        is_bad_input = all(isinstance(error, InputError | OlderCommitError) for error in errors.values())
        if errors and is_bad_input and not self._has_written:
            raise InputError(failures)
        return [result for _, result in ended if not isinstance(result, GitopsError)], failures

    def _rollout_notices(self, context: PlanContext) -> Iterator[Notice]:
        steps = self.coordinator.steps.numbers
        changed = {(name, key.cluster) for key in context.changes_of for name in context.desired.by_key[key].lineage}
        for app, cluster in sorted(pair for pair in changed if pair[1] in steps.get(pair[0], ())):
            if earlier := [name for name, step in steps[app].items() if step < steps[app][cluster]]:
                apps = self.home.project.layout.declarations.of_kind(App)
                if (soak := max((each.rollout.soak for each in apps if each.name == app), default=None)) is None:
                    yield Notice(HoldReason.ROLLOUT, f"App {app} is deleted here only after {listed(earlier, 5)}")
                    continue
                health = f"has been healthy for {duration(soak)}" if soak else "is healthy"
                message = f"App {app} changes here only once it {health} on {listed(earlier, 5)}"
                yield Notice(HoldReason.ROLLOUT, message)


def _still_needed(plan: Plan) -> set[str]:
    """The Apps that have a delete which waits for another cluster."""
    waiting = (change for change in plan.changes if change.hold and change.hold.reason == HoldReason.STILL_NEEDED)
    return {change.instance.app for change in waiting}


def _visit_all(
    clusters: Callable[[], list[ClusterRef]], visit: Callable[[ClusterRef], T]
) -> list[tuple[ClusterRef, T | GitopsError]]:
    """Calls `clusters` again whenever a visit ends, because the visit may have identified a cluster."""
    workers = ClusterThreads[T]()
    ended: dict[str, tuple[ClusterRef, T | GitopsError]] = {}
    deadline = time.monotonic() + _GRACE

    def is_due(cluster: ClusterRef) -> bool:
        is_done = cluster.key in ended and ended[cluster.key][0].names == cluster.names
        return not is_done and cluster.key not in workers.running

    due = list(filter(is_due, clusters()))
    while due or workers.running:
        all_identified = all(cluster.identity for cluster in (*due, *workers.running.values()))
        for cluster in due:
            # A cluster whose name left Git may only have been renamed, so it waits without a deadline.
            may_be_renamed = cluster.former and not cluster.is_home
            if all_identified or not cluster.identity or (time.monotonic() >= deadline and not may_be_renamed):
                workers.start(cluster, partial(visit, cluster))
        due = [cluster for cluster in due if cluster.key not in workers.running]
        outcomes, is_reassigned = workers.take_ended(_GRACE / 5), False
        for cluster, outcome in outcomes:
            if isinstance(outcome, Reassignment):
                is_reassigned = True
            else:
                ended[cluster.key] = cluster, outcome
        if outcomes and (due or is_reassigned or not workers.running):
            due = list(filter(is_due, clusters()))
    return sorted(ended.values(), key=lambda pair: pair[0].name)
