"""`diff` and `apply` on several clusters. Each gets its own thread, so that a dead or slow one delays no other."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from queue import Empty, SimpleQueue
from typing import TypeVar

from gitops.apps.expansion import Expansion
from gitops.apps.spec import App
from gitops.apps.values import Lookup, live_reader
from gitops.core.reasons import HoldReason
from gitops.core.structs import replace
from gitops.core.wording import duration, listed
from gitops.engine import one_shot
from gitops.engine.coordinator import Coordinator, revision_of
from gitops.engine.cycle import Cycle
from gitops.engine.expansion import origin_of
from gitops.engine.merged_results import joined_plans, joined_results, tagged_plan
from gitops.engine.passes import Passes
from gitops.engine.pipeline import PlanFilter
from gitops.engine.registry import ClusterRegistry, Reassignment, SharedRevision
from gitops.errors import GitopsError, InputError, OlderCommitError, Problem
from gitops.events import Event, Executing, Finished, Waiting
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, Notice
from gitops.project.cluster_ref import ClusterRef
from gitops.reconcile.changes import Plan, Result

T = TypeVar("T")

# How long known clusters wait for a new Cluster to identify itself, since it may be one of them under a new name.
# If it turns out to be one after that, that cluster is visited again.
_GRACE = 0.5


class ManyClusters:
    def __init__(self, home: Cycle, registry: ClusterRegistry) -> None:
        self.home, self.registry = home, registry
        self._listener_mutex, self._has_written = threading.Lock(), False

    @cached_property
    def coordinator(self) -> Coordinator:
        return self._new_coordinator(is_applying=False)

    def visit(self, read: Callable[[Cycle], T]) -> tuple[list[tuple[Cycle, T]], list[Problem]]:
        def read_cluster(cluster: ClusterRef) -> tuple[Cycle, T]:
            cycle = self._cycle(cluster)
            return cycle, read(cycle)

        return self._split_failures(_visit_all(self.coordinator.clusters_to_visit, read_cluster))

    def diff(self) -> tuple[Plan, list[tuple[Cycle, PlanContext]]]:
        """Shows the end state: it assumes that every rollout step and every move succeeds."""
        self.coordinator.waits_for_moves = False
        planned, failures = self.visit(
            lambda cycle: one_shot.diff(replace(cycle, constraints=lambda: replace(cycle.constraints(), waiting={})))
        )
        if planned and _still_needed(planned[0][1].plan):
            unblocked = (cycle for cycle, context in planned if not any(change.hold for change in context.plan.changes))
            self.coordinator.assumed_done = {cycle.cluster_ref.identity for cycle in unblocked}
            planned[0] = planned[0][0], one_shot.diff(planned[0][0])
        plans = []
        for cycle, context in planned:
            warned = context.with_warnings(self._rollout_notices(context))
            plans.append(tagged_plan(warned.plan, cycle.cluster_ref, context.desired))
        return joined_plans(plans, failures), planned

    def apply(self, plan_filter_for: Callable[[Cycle], PlanFilter]) -> Result:
        self.coordinator = coordinator = self._new_coordinator(is_applying=True)
        passes, stop = Passes(coordinator, self._cycle, plan_filter_for), self.home.stop
        needed_at_home, failed_before = coordinator.needed_at_home().keys(), coordinator.failures()

        def can_finish_move(cluster: ClusterRef) -> bool:
            kept = _still_needed(passes.results[cluster.key].plan) if cluster.key in passes.results else set()
            return bool(kept and (kept & coordinator.instances_of.keys()) - coordinator.pending_moves(cluster).keys())

        def must_roll_back(cluster: ClusterRef) -> bool:
            failed = (app for app, failures in coordinator.failures().items() if failures != failed_before.get(app))
            return any(
                InstanceKey(app, name) in coordinator.instances_of.get(app, ())
                for app in failed
                for name in cluster.names
            )

        with self.home.target.batch():
            ended = _visit_all(self.coordinator.clusters_to_visit, passes.visit)
            # A cluster can now delete an App that it kept until it ran elsewhere, or undo one that failed elsewhere.
            due = [
                cluster
                for cluster, _ in ended
                if (can_finish_move(cluster) or must_roll_back(cluster)) and not stop.is_set()
            ]
            again = {cluster.key: (cluster, error) for cluster, error in _visit_all(lambda: due, passes.visit)}
            ended = [again.get(cluster.key, (cluster, error)) for cluster, error in ended]
            if ended and (home := ended[0][0]).is_home and ended[0][1] is None:
                try:
                    if needed_at_home - coordinator.needed_at_home().keys() and not stop.is_set():
                        passes.visit(home)
                    elif self._has_written:
                        passes.save_group_statuses(home)
                except GitopsError as error:
                    ended[0] = home, error
            failures = self._split_failures(ended)[1]
        results = [passes.results[cluster.key] for cluster, _ in ended if cluster.key in passes.results]
        return joined_results(results, failures)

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
        steps = self.coordinator.rollouts.steps
        changed = {(name, key.cluster) for key in context.changes_of for name in context.desired.by_key[key].lineage}
        for app, cluster in sorted(pair for pair in changed if pair[1] in steps.get(pair[0], ())):
            if earlier := [name for name, step in steps[app].items() if step < steps[app][cluster]]:
                soak = max(
                    each.rollout.soak for each in self.home.project.layout.declarations.of_kind(App) if each.name == app
                )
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
    finished = SimpleQueue[tuple[ClusterRef, T | BaseException]]()
    running: dict[str, ClusterRef] = {}
    ended: dict[str, tuple[ClusterRef, T | GitopsError]] = {}
    deadline = time.monotonic() + _GRACE

    def run(cluster: ClusterRef) -> None:
        try:
            finished.put((cluster, visit(cluster)))
        except BaseException as error:
            finished.put((cluster, error))

    def is_due(cluster: ClusterRef) -> bool:
        is_done = cluster.key in ended and ended[cluster.key][0].names == cluster.names
        return not is_done and cluster.key not in running

    due = list(filter(is_due, clusters()))
    while due or running:
        all_identified = all(cluster.identity for cluster in (*due, *running.values()))
        for cluster in due:
            # A cluster whose name left Git may only have been renamed, so it waits without a deadline.
            may_be_renamed = cluster.former and not cluster.is_home
            if all_identified or not cluster.identity or (time.monotonic() >= deadline and not may_be_renamed):
                running[cluster.key] = cluster
                threading.Thread(target=run, args=(cluster,), name=f"cluster {cluster.name}", daemon=True).start()
        due = [cluster for cluster in due if cluster.key not in running]
        with suppress(Empty):
            cluster, outcome = finished.get(timeout=_GRACE / 5)
            del running[cluster.key]
            if isinstance(outcome, GitopsError) or not isinstance(outcome, BaseException):
                ended[cluster.key] = cluster, outcome
            elif not isinstance(outcome, Reassignment):
                raise outcome
            if due or isinstance(outcome, Reassignment) or not running:
                due = list(filter(is_due, clusters()))
    return sorted(ended.values(), key=lambda pair: pair[0].name)
