"""Applies to one cluster of a fleet: at once what may go, and again each time that a rollout arrives."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial

from gitops.core.structs import replace
from gitops.engine import Cycle, PlanFilter
from gitops.errors import GitopsError
from gitops.events import Event, Remark
from gitops.fleet import merged_results
from gitops.fleet.coordinator import Coordinator
from gitops.fleet.rollout import awaited
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey
from gitops.project.cluster_ref import ClusterRef
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Result
from gitops.reconcile.reasons import HoldReason

_EVERY = 0.05


class Passes:
    def __init__(
        self,
        coordinator: Coordinator,
        hear: Callable[[ClusterRef, Event], None],
        plan_filter_for: Callable[[Cycle], PlanFilter],
        is_chosen: Callable[[ClusterRef], bool],
    ) -> None:
        self._coordinator = coordinator
        self._hear = hear
        self._plan_filter_for = plan_filter_for
        self._is_chosen = is_chosen
        self.results: dict[str, Result] = {}  # By cluster.
        # By cluster, once it has had a pass: the rollouts that it still waits for. Of the others it has done its best.
        self._awaiting: dict[str, Collection[InstanceKey]] = {}

    def visit(self, cluster_ref: ClusterRef) -> None:
        try:
            cycle = self._coordinator.cycle(cluster_ref, partial(self._hear, cluster_ref))
            while self._is_chosen(cluster_ref) and (keys := self._pass(cycle)) and self._wait(cycle, keys):
                pass
        except GitopsError:
            self._awaiting |= dict.fromkeys(cluster_ref.names, ())
            raise
        self._awaiting |= dict.fromkeys(cluster_ref.names, ())

    def roll_up(self, home: ClusterRef) -> None:
        """Saves the status of the home cluster's groups, now that their children on other clusters are done."""
        if not (statuses := self._coordinator.constraints(home).statuses):
            return
        cycle = self._coordinator.cycle(home, partial(self._hear, home))
        lock = cycle.target.lock(cycle.destination.project_name)
        try:
            lock.acquire()
            store = InventoryStore(cycle.destination, cycle.project.options.adopt)
            store.note({}, cycle.project.source.commit, (), statuses)
            store.save()
        finally:
            lock.release()

    def _pass(self, cycle: Cycle) -> dict[InstanceKey, str]:
        """Gives the rollouts that have more to bring, each with what its held changes say."""
        cluster_ref, plan_filter, ledgers = cycle.cluster_ref, self._plan_filter_for(cycle), list[PlanContext]()

        def kept(context: PlanContext) -> PlanContext:
            ledgers.append(plan_filter(context))
            return ledgers[-1]

        result = cycle.apply(
            kept, lambda store: self._coordinator.tell(cluster_ref, store.records.by_instance.values())
        )
        desired, plan = ledgers[-1].desired, result.plan
        result = merged_results.tagged_result(result, cluster_ref, merged_results.tag_for(cluster_ref, desired, plan))
        self.results[cluster_ref.key] = merged_results.followed_by(self.results.get(cluster_ref.key), result)
        held = {
            change.instance: HoldReason.ROLLOUT
            for change in plan.changes
            if change.hold and change.hold.reason == HoldReason.ROLLOUT
        }
        keys = awaited(desired, held, ledgers[-1].policy.waiting)
        self._awaiting |= dict.fromkeys(cluster_ref.names, keys)
        return {key: ledgers[-1].policy.waiting[key] for key in keys}

    def _wait(self, cycle: Cycle, keys: dict[InstanceKey, str]) -> bool:
        """True once one of these may go on. False if all have stopped, which their held changes then say."""
        rollouts = self._coordinator.rollouts
        for key in sorted(keys):
            cycle.listener(Remark(f"{key} waits, as {keys[key]}"))
        unvisited = {
            name
            for cluster_ref in self._coordinator.cluster_refs()
            if not self._is_chosen(cluster_ref)
            for name in cluster_ref.names
        }
        hopeful = set(keys)
        while hopeful and not cycle.stop.wait(_EVERY):
            for key in list(hopeful):
                if not (earlier := rollouts.open_before(key)):
                    return True
                rollouts.look_at(
                    key
                    for key in earlier
                    if key.cluster in unvisited or key not in self._awaiting.get(key.cluster, [key])
                )
                verdicts = ((key, verdict) for key in earlier if (verdict := rollouts.verdict(key)) and verdict.trouble)
                if any(
                    verdict.is_final or rollouts.age(key) > cycle.project.options.timeout for key, verdict in verdicts
                ):
                    hopeful.remove(key)
                    self._awaiting |= dict.fromkeys(cycle.cluster_ref.names, frozenset(hopeful))
        self._explain(
            cycle.cluster_ref,
            {why: rollouts.waiting(cycle.cluster_ref.names).get(key, why) for key, why in keys.items()},
        )
        return False

    def _explain(self, cluster_ref: ClusterRef, causes: dict[str, str]) -> None:
        result = self.results[cluster_ref.key]
        changes = [
            replace(change, hold=replace(change.hold, message=causes[change.hold.message]))
            if change.hold and change.hold.message in causes
            else change
            for change in result.plan.changes
        ]
        outcomes = {
            id: replace(outcome, message=causes.get(outcome.message, outcome.message))
            for id, outcome in result.outcomes.items()
        }
        self.results[cluster_ref.key] = replace(result, plan=replace(result.plan, changes=changes), outcomes=outcomes)
