"""Applies to one cluster of a fleet: first what is ready, and then again each time that a rollout reaches it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import ExitStack

from gitops.core.reasons import HoldReason
from gitops.core.structs import replace
from gitops.engine import one_shot
from gitops.engine.coordinator import Coordinator
from gitops.engine.cycle import Cycle
from gitops.engine.merged_results import followed_by, tagged_result
from gitops.engine.pipeline import PlanFilter
from gitops.engine.rollout import rollouts_of
from gitops.errors import GitopsError
from gitops.events import Remark
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey
from gitops.project.cluster_ref import ClusterRef
from gitops.reconcile.changes import Result

_POLL_INTERVAL = 0.05


class Passes:
    def __init__(
        self, coordinator: Coordinator, connect: Callable[[ClusterRef], Cycle], filters: Callable[[Cycle], PlanFilter]
    ) -> None:
        self._coordinator, self._connect, self._filters = coordinator, connect, filters
        self.results: dict[str, Result] = {}  # By cluster.
        # For each cluster that has had a pass, the rollouts that it still waits for.
        self._waiting: dict[str, Collection[InstanceKey]] = {}

    def visit(self, cluster: ClusterRef) -> None:
        try:
            cycle = self._connect(cluster)
            while self._coordinator.is_chosen(cluster):
                context = self._apply(cycle)
                if not self._wait_for_rollout(cycle, context):
                    self._explain_holds(cluster, context)
                    break
        except GitopsError:
            self._waiting |= dict.fromkeys(cluster.names, ())
            raise
        self._waiting |= dict.fromkeys(cluster.names, ())

    def save_group_statuses(self, home: ClusterRef) -> None:
        """Updates the home cluster's groups, now that their children on other clusters are done."""
        if statuses := self._coordinator.constraints(home).statuses:
            cycle = self._connect(home)
            lock = cycle.target.lock(cycle.project_name)
            with ExitStack() as stack:
                stack.callback(lock.release)
                lock.acquire()
                store = cycle.load_store(for_update=True)
                store.set_conditions({}, cycle.project.source.commit, (), statuses)
                store.save()

    def _apply(self, cycle: Cycle) -> PlanContext:
        cluster, report = cycle.cluster_ref, self._coordinator.report_status
        context, result = one_shot.apply(cycle, self._filters(cycle), lambda store: report(cluster, store))
        result = tagged_result(result, cluster, context.desired)
        self.results[cluster.key] = followed_by(self.results.get(cluster.key), result)
        return context

    def _wait_for_rollout(self, cycle: Cycle, context: PlanContext) -> bool:
        """True as soon as a rollout that holds a change here may go on. False if there is none, or all have stopped."""
        coordinator, rollouts, names = self._coordinator, self._coordinator.rollouts, cycle.cluster_ref.names
        changes, reasons = context.plan.changes, context.policy.waiting
        held = {change.instance for change in changes if change.hold and change.hold.reason == HoldReason.ROLLOUT}
        pending = {key for instance in held for key in rollouts_of(context.desired, instance) if key in reasons}
        self._waiting |= dict.fromkeys(names, frozenset(pending))
        for key in sorted(pending):
            cycle.listener(Remark(f"{key} waits, as {reasons[key]}"))
        skipped = (cluster for cluster in coordinator.clusters() if pending and not coordinator.is_chosen(cluster))
        unvisited = {name for cluster in skipped for name in cluster.names}
        while pending and not cycle.stop.wait(_POLL_INTERVAL):
            for key in list(pending):
                if not (blockers := rollouts.blockers(key)):
                    return True
                # A cluster is checked only once this run has applied all that it will apply there.
                rollouts.check(
                    blocker
                    for blocker in blockers
                    if blocker.cluster in unvisited or blocker not in self._waiting.get(blocker.cluster, [blocker])
                )
                if any(rollouts.has_stopped(blocker, cycle.project.timeout_of(blocker)) for blocker in blockers):
                    pending.remove(key)
                    self._waiting |= dict.fromkeys(names, frozenset(pending))
        return False

    def _explain_holds(self, cluster: ClusterRef, context: PlanContext) -> None:
        """Updates the held changes' messages, which were written before it was known why the rollout stopped."""
        result, reasons = self.results[cluster.key], self._coordinator.rollouts.waiting(cluster.names)
        changes, outcomes = list(result.plan.changes), dict(result.outcomes)
        for index, change in enumerate(changes):
            if change.hold and change.hold.reason == HoldReason.ROLLOUT:
                known = (reasons[key] for key in rollouts_of(context.desired, change.instance) if key in reasons)
                message = next(known, change.hold.message)
                changes[index] = replace(change, hold=replace(change.hold, message=message))
                outcomes[change.id] = replace(outcomes[change.id], message=message)
        self.results[cluster.key] = replace(result, plan=replace(result.plan, changes=changes), outcomes=outcomes)
