"""`diff` and `apply` for a project that has, or had, instances on Clusters."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import TypeVar

from gitops.apps.expansion import Expansion
from gitops.apps.values import Lookup
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.engine import Cycle, PlanFilter
from gitops.errors import GitopsError, InputError, OlderCommitError, Problem
from gitops.events import Event, Executing
from gitops.fleet import merged_results
from gitops.fleet.coordinator import Coordinator, revision_of
from gitops.fleet.only import is_chosen
from gitops.fleet.passes import Passes
from gitops.fleet.registry import ClusterRegistry, SharedRevision
from gitops.fleet.visits import visit_all
from gitops.inventory.updates import PlanContext
from gitops.model import Notice
from gitops.project import provenance
from gitops.project.cluster_ref import ClusterRef
from gitops.project.inventory_store import InventoryStore
from gitops.project.project import live_reader
from gitops.reconcile.changes import Plan, Result
from gitops.reconcile.reasons import HoldReason

T = TypeVar("T")

_Ended = list[tuple[ClusterRef, GitopsError | None]]


class ManyClusters:
    def __init__(self, home: Cycle, registry: ClusterRegistry) -> None:
        self.home, self.registry, self._one_at_a_time = home, registry, threading.Lock()
        self._has_begun = False

    @cached_property
    def coordinator(self) -> Coordinator:
        return self._coordinator(is_applying=False)

    def diff(self) -> tuple[Plan, list[tuple[Cycle, PlanContext]]]:
        self.coordinator.spares_moves = False
        planned, failures = self.survey(
            lambda cycle: replace(cycle, constraints=lambda: replace(cycle.constraints(), waiting={})).diff()
        )
        if planned and any(
            change.hold and change.hold.reason == HoldReason.STILL_NEEDED for change in planned[0][1].plan.changes
        ):
            self.coordinator.cleared = {
                other.cluster_ref.identity for other, its in planned if not any(c.hold for c in its.plan.changes)
            }
            planned[0] = planned[0][0], planned[0][0].diff()
        return merged_results.joined_plans([self._shown(*cluster_plan) for cluster_plan in planned], failures), planned

    def survey(self, look: Callable[[Cycle], T]) -> tuple[list[tuple[Cycle, T]], list[Problem]]:
        def visit(cluster_ref: ClusterRef) -> tuple[Cycle, T]:
            return (cycle := self.coordinator.cycle(cluster_ref, partial(self._hear, cluster_ref))), look(cycle)

        return self._sorted_out(visit_all(self._cluster_refs, visit))

    def apply(self, plan_filter_for: Callable[[Cycle], PlanFilter]) -> Result:
        self.coordinator = self._coordinator(is_applying=True)
        passes = Passes(self.coordinator, self._hear, plan_filter_for, self._is_chosen)
        pins = self.coordinator.pins()
        with self.home.target.batch():
            ended = self._after_moves(visit_all(self._cluster_refs, passes.visit), passes)
            if ended and (home := ended[0][0]).is_home and not isinstance(ended[0][1], GitopsError):
                try:
                    if pins.keys() - self.coordinator.pins().keys() and not self.home.stop.is_set():
                        passes.visit(home)
                    elif self._has_begun:
                        passes.roll_up(home)
                except GitopsError as error:
                    ended[0] = home, error
            failures = self._sorted_out(ended)[1]
        return merged_results.joined_results(
            [passes.results[cluster_ref.key] for cluster_ref, _ in ended if cluster_ref.key in passes.results], failures
        )

    def _after_moves(self, ended: _Ended, passes: Passes) -> _Ended:
        """Visits again the clusters that kept an App which has now arrived elsewhere."""

        def is_released(cluster_ref: ClusterRef) -> bool:
            changes = passes.results[cluster_ref.key].plan.changes if cluster_ref.key in passes.results else ()
            kept = {
                change.instance.app
                for change in changes
                if change.hold and change.hold.reason == HoldReason.STILL_NEEDED
            }
            return bool(kept) and bool(
                (kept & self.coordinator.places.keys()) - self.coordinator.moves(cluster_ref).keys()
            )

        due = [cluster_ref for cluster_ref, _ in ended if is_released(cluster_ref) and not self.home.stop.is_set()]
        again = {
            cluster_ref.key: (cluster_ref, outcome) for cluster_ref, outcome in visit_all(lambda: due, passes.visit)
        }
        return [again.get(cluster_ref.key, (cluster_ref, outcome)) for cluster_ref, outcome in ended]

    def _coordinator(self, is_applying: bool) -> Coordinator:
        """What is wrong with the source as a whole is refused here, before any cluster is written to."""
        home, project, expansions = self.home, self.home.project, list[Expansion]()
        if home.destroying:
            source = project.source
            origin = provenance.origin_of(project, home.destination.state_file, None)
            revision = SharedRevision(
                project, None, Lookup(source.tree, source.root, "", live_reader(home.cluster)), origin
            )
        else:
            home.expand(
                InventoryStore(home.destination, project.options.adopt, to_save=False),
                is_applying,
                read=expansions.append,
            )
            revision = revision_of(home, expansions[0], self.registry)
        return Coordinator(home, self.registry, revision, {})

    def _cluster_refs(self) -> list[ClusterRef]:
        """A Cluster that --only leaves out is still asked who it is, if another may have been renamed to it."""
        cluster_refs = self.coordinator.cluster_refs()
        has_former = any(cluster_ref.former for cluster_ref in cluster_refs if self._is_chosen(cluster_ref))
        return [
            cluster_ref
            for cluster_ref in cluster_refs
            if self._is_chosen(cluster_ref) or (has_former and not cluster_ref.identity)
        ]

    def _is_chosen(self, cluster_ref: ClusterRef) -> bool:
        return is_chosen(cluster_ref, self.coordinator)

    def _sorted_out(self, ended: Sequence[tuple[ClusterRef, T | GitopsError]]) -> tuple[list[T], list[Problem]]:
        errors = [
            (cluster_ref, result)
            for cluster_ref, result in ended
            if isinstance(result, GitopsError) and self._is_chosen(cluster_ref)
        ]
        failures = [
            problem for cluster_ref, error in errors for problem in self.coordinator.tell_failure(cluster_ref, error)[0]
        ]
        if errors and not self._has_begun and errors[0][0].is_home:
            raise errors[0][1]
        if (
            errors
            and not self._has_begun
            and all(isinstance(result, InputError | OlderCommitError) for _, result in errors)
        ):
            raise InputError(failures)
        return [result for _, result in ended if not isinstance(result, GitopsError)], failures

    def _hear(self, cluster_ref: ClusterRef, event: Event) -> None:
        if event != Executing(0):
            with self._one_at_a_time:
                self._has_begun |= isinstance(event, Executing)
                self.home.listener(merged_results.tagged_event(event, cluster_ref))

    def _shown(self, cycle: Cycle, context: PlanContext) -> Plan:
        plan = replace(
            context.plan, warnings=[*context.plan.warnings, *self._rollout_notices(cycle.cluster_ref, context)]
        )
        return merged_results.tagged_plan(
            plan, cycle.cluster_ref, merged_results.tag_for(cycle.cluster_ref, context.desired, plan)
        )

    def _rollout_notices(self, cluster_ref: ClusterRef, context: PlanContext) -> Iterator[Notice]:
        steps = self.coordinator.revision.layout.rollouts if self.coordinator.revision.layout else {}
        changed = {(name, key.cluster) for key in context.changes_of for name in context.desired.by_key[key].lineage}
        for app, cluster in sorted(pair for pair in changed if pair[1] in steps.get(pair[0], ())):
            if earlier := [name for name, step in steps[app].items() if step < steps[app][cluster]]:
                yield Notice(
                    HoldReason.ROLLOUT, f"App {app} changes here only once it is healthy on {listed(earlier, 5)}"
                )
