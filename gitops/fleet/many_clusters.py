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
from gitops.engine import Cycle, Vet
from gitops.errors import GitopsError, InputError, OlderCommitError, Problem
from gitops.events import Event, Executing
from gitops.fleet import merged_results
from gitops.fleet.coordinator import Coordinator, revision_of
from gitops.fleet.only import is_chosen
from gitops.fleet.passes import Passes
from gitops.fleet.registry import Revision, Roster
from gitops.fleet.visits import visit_all
from gitops.inventory.updates import Ledger
from gitops.model import Notice
from gitops.project import provenance
from gitops.project.cluster_ref import Site
from gitops.project.inventory_store import Books
from gitops.project.project import live_reader
from gitops.reconcile.changes import Plan, Result
from gitops.reconcile.reasons import ROLLOUT, STILL_NEEDED

T = TypeVar("T")

_Ended = list[tuple[Site, GitopsError | None]]


class ManyClusters:
    def __init__(self, home: Cycle, roster: Roster) -> None:
        self.home, self.roster, self._one_at_a_time = home, roster, threading.Lock()
        self._has_begun = False

    @cached_property
    def coordinator(self) -> Coordinator:
        return self._coordinator(is_applying=False)

    def diff(self) -> tuple[Plan, list[tuple[Cycle, Ledger]]]:
        self.coordinator.spares_moves = False
        planned, failures = self.survey(
            lambda cycle: replace(cycle, outside=lambda: replace(cycle.outside(), waiting={})).diff()
        )
        if planned and any(one.hold and one.hold.reason == STILL_NEEDED for one in planned[0][1].plan.changes):
            self.coordinator.cleared = {
                one.site.identity for one, its in planned if not any(c.hold for c in its.plan.changes)
            }
            planned[0] = planned[0][0], planned[0][0].diff()
        return merged_results.joined_plans([self._shown(*one) for one in planned], failures), planned

    def survey(self, look: Callable[[Cycle], T]) -> tuple[list[tuple[Cycle, T]], list[Problem]]:
        def visit(site: Site) -> tuple[Cycle, T]:
            return (cycle := self.coordinator.cycle(site, partial(self._hear, site))), look(cycle)

        return self._sorted_out(visit_all(self._sites, visit))

    def apply(self, vet_for: Callable[[Cycle], Vet]) -> Result:
        self.coordinator = self._coordinator(is_applying=True)
        passes = Passes(self.coordinator, self._hear, vet_for, self._is_chosen)
        pins = self.coordinator.pins()
        with self.home.target.batch():
            ended = self._after_moves(visit_all(self._sites, passes.visit), passes)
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
            [passes.results[site.key] for site, _ in ended if site.key in passes.results], failures
        )

    def _after_moves(self, ended: _Ended, passes: Passes) -> _Ended:
        """Visits again the clusters that kept an App which has now arrived elsewhere."""

        def is_released(site: Site) -> bool:
            changes = passes.results[site.key].plan.changes if site.key in passes.results else ()
            kept = {one.instance.app for one in changes if one.hold and one.hold.reason == STILL_NEEDED}
            return bool(kept) and bool((kept & self.coordinator.places.keys()) - self.coordinator.moves(site).keys())

        due = [site for site, _ in ended if is_released(site) and not self.home.stop.is_set()]
        again = {site.key: (site, outcome) for site, outcome in visit_all(lambda: due, passes.visit)}
        return [again.get(site.key, (site, outcome)) for site, outcome in ended]

    def _coordinator(self, is_applying: bool) -> Coordinator:
        """What is wrong with the source as a whole is refused here, before any cluster is written to."""
        home, project, expansions = self.home, self.home.project, list[Expansion]()
        if home.destroying:
            source = project.source
            origin = provenance.origin_of(project, home.destination.state_file, None)
            revision = Revision(project, None, Lookup(source.tree, source.root, "", live_reader(home.cluster)), origin)
        else:
            home.expand(
                Books(home.destination, project.options.adopt, to_save=False), is_applying, read=expansions.append
            )
            revision = revision_of(home, expansions[0], self.roster)
        return Coordinator(home, self.roster, revision, {})

    def _sites(self) -> list[Site]:
        """A Cluster that --only leaves out is still asked who it is, if another may have been renamed to it."""
        sites = self.coordinator.sites()
        has_former = any(site.former for site in sites if self._is_chosen(site))
        return [site for site in sites if self._is_chosen(site) or (has_former and not site.identity)]

    def _is_chosen(self, site: Site) -> bool:
        return is_chosen(site, self.coordinator)

    def _sorted_out(self, ended: Sequence[tuple[Site, T | GitopsError]]) -> tuple[list[T], list[Problem]]:
        errors = [(site, one) for site, one in ended if isinstance(one, GitopsError) and self._is_chosen(site)]
        failures = [problem for site, error in errors for problem in self.coordinator.tell_failure(site, error)[0]]
        if errors and not self._has_begun and errors[0][0].is_home:
            raise errors[0][1]
        if errors and not self._has_begun and all(isinstance(one, InputError | OlderCommitError) for _, one in errors):
            raise InputError(failures)
        return [one for _, one in ended if not isinstance(one, GitopsError)], failures

    def _hear(self, site: Site, event: Event) -> None:
        if event != Executing(0):
            with self._one_at_a_time:
                self._has_begun |= isinstance(event, Executing)
                self.home.listener(merged_results.tagged_event(event, site))

    def _shown(self, cycle: Cycle, ledger: Ledger) -> Plan:
        plan = replace(ledger.plan, warnings=[*ledger.plan.warnings, *self._rollout_notices(cycle.site, ledger)])
        return merged_results.tagged_plan(plan, cycle.site, merged_results.tag_for(cycle.site, ledger.desired, plan))

    def _rollout_notices(self, site: Site, ledger: Ledger) -> Iterator[Notice]:
        steps = self.coordinator.revision.layout.rollouts if self.coordinator.revision.layout else {}
        changed = {(name, key.cluster) for key in ledger.changes_of for name in ledger.desired.by_key[key].lineage}
        for app, cluster in sorted(pair for pair in changed if pair[1] in steps.get(pair[0], ())):
            if earlier := [name for name, step in steps[app].items() if step < steps[app][cluster]]:
                yield Notice(ROLLOUT, f"App {app} changes here only once it is healthy on {listed(earlier, 5)}")
