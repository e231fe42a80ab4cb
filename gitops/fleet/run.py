"""`diff` and `apply` over all of a project's clusters. With only the home cluster, that is its one cycle."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

from gitops.apps.expansion import Expansion
from gitops.apps.values import Lookup
from gitops.engine import Cycle, Vet, open_cycle
from gitops.errors import GitopsError, InputError, OlderCommitError, Problem, TargetError
from gitops.events import Event, Executing, Listener
from gitops.fleet.choosing import check_only, is_chosen
from gitops.fleet.roster import Revision, Roster
from gitops.model import Notice
from gitops.project import provenance
from gitops.project.books import Books
from gitops.project.boundaries import abandoned_folders
from gitops.project.lookahead import Lookahead
from gitops.project.project import Project, live_reader
from gitops.project.site import Site
from gitops.reconcile.changes import Plan, Result, listed
from gitops.reconcile.ledger import Ledger
from gitops.reconcile.reasons import ROLLOUT, STILL_NEEDED
from gitops.structs import replace

if TYPE_CHECKING:
    from gitops.fleet.coordinator import Coordinator

T = TypeVar("T")

Planned = Sequence[tuple[Cycle, Ledger]]


@contextmanager
def open_fleet(
    project: Project, listener: Listener, stop: threading.Event, destroying: bool = False, trigger: str = "apply"
) -> Iterator[Fleet]:
    with (
        open_cycle(project, listener, stop, destroying) as cycle,
        closing(Roster(cycle.destination, project, stop)) as roster,
    ):
        try:
            roster.load()
        except TargetError:
            project.refuse(cycle.input_problems())
            raise
        check_only(project, roster, destroying)
        yield Fleet(replace(cycle, trigger=trigger), roster)


class Fleet:
    def __init__(self, home: Cycle, roster: Roster) -> None:
        self.home, self.roster, self._one_at_a_time = home, roster, threading.Lock()
        self._has_begun = False

    @cached_property
    def is_alone(self) -> bool:
        return not self.roster.seats and (self.home.destroying or not any(self.home.project.layout.on_cluster))

    @cached_property
    def coordinator(self) -> Coordinator:
        return self._coordinator(is_applying=False)

    def diff(self) -> tuple[Plan, Planned]:
        """The whole plan, and each cluster's own."""
        home = self.home
        ahead = (
            Lookahead(home.destination, home.project.options.adopt) if home.cluster and not self.roster.seats else None
        )
        if self.is_alone:
            return (ledger := home.diff(ahead)).plan, [(home, ledger)]
        if ahead:
            ahead.live()
        planned, failures = self.survey(
            lambda cycle: replace(cycle, outside=lambda: replace(cycle.outside(), waiting={})).diff()
        )
        if planned and any(one.hold and one.hold.reason == STILL_NEEDED for one in planned[0][1].plan.changes):
            self.coordinator.cleared = {
                one.site.identity for one, its in planned if not any(c.hold for c in its.plan.changes)
            }
            planned[0] = planned[0][0], planned[0][0].diff()
        from gitops.fleet import merging

        plans = (
            merging.tagged_plan(plan, one.site, merging.tag_for(one.site, its.desired, plan))
            for one, its in planned
            for plan in [replace(its.plan, warnings=[*its.plan.warnings, *self._rollout_notices(one.site, its)])]
        )
        return merging.joined_plans(list(plans), failures), planned

    def survey(self, look: Callable[[Cycle], T]) -> tuple[list[tuple[Cycle, T]], list[Problem]]:
        """Looks at each cluster, and writes nothing. Gives what was seen, and why some could not be."""
        if self.is_alone:
            return [(self.home, look(self.home))], []

        def visit(site: Site) -> tuple[Cycle, T]:
            return (cycle := self.coordinator.cycle(site, partial(self._hear, site))), look(cycle)

        from gitops.fleet.visiting import visit_all

        return self._sorted_out(visit_all(self._sites, visit))

    def apply(self, vet_for: Callable[[Cycle], Vet] = lambda _: lambda ledger: ledger) -> Result:
        if self.is_alone:
            return self.home.apply(vet_for(self.home))
        from gitops.fleet import merging
        from gitops.fleet.passes import Passes
        from gitops.fleet.visiting import visit_all

        self.coordinator = self._coordinator(is_applying=True)
        passes = Passes(self.coordinator, self._hear, vet_for, self._is_chosen)
        pins = self.coordinator.pins()
        with self.home.target.batch():
            ended = visit_all(self._sites, passes.visit)
            if ended and (home := ended[0][0]).is_home and not isinstance(ended[0][1], GitopsError):
                try:
                    if pins.keys() - self.coordinator.pins().keys() and not self.home.stop.is_set():
                        passes.visit(home)
                    elif self._has_begun:
                        passes.roll_up(home)
                except GitopsError as error:
                    ended[0] = home, error
            failures = self._sorted_out(ended)[1]
        return merging.joined_results(
            [passes.results[site.key] for site, _ in ended if site.key in passes.results], failures
        )

    def _coordinator(self, is_applying: bool) -> Coordinator:
        """What is wrong with the source as a whole is refused here, before any cluster is written to."""
        from gitops.fleet.coordinator import Coordinator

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
        from gitops.fleet import merging

        if event != Executing(0):
            with self._one_at_a_time:
                self._has_begun |= isinstance(event, Executing)
                self.home.listener(merging.tagged_event(event, site))

    def _rollout_notices(self, site: Site, ledger: Ledger) -> Iterator[Notice]:
        steps = self.coordinator.revision.layout.rollouts if self.coordinator.revision.layout else {}
        changed = {(name, key.cluster) for key in ledger.changes_of for name in ledger.desired.by_key[key].lineage}
        for app, cluster in sorted(pair for pair in changed if pair[1] in steps.get(pair[0], ())):
            if earlier := [name for name, step in steps[app].items() if step < steps[app][cluster]]:
                yield Notice(ROLLOUT, f"App {app} changes here only once it is healthy on {listed(earlier, 5)}")


def revision_of(home: Cycle, expansion: Expansion, roster: Roster) -> Revision:
    project = home.project
    origin = provenance.origin_of(project, home.destination.state_file, None)
    seats = (seat for seat in roster.seats.values() if seat.origin.reads_same_files(origin))
    project.refuse(abandoned_folders(expansion, (tenant for seat in seats for tenant in seat.tenants)))
    return Revision(project, project.layout, expansion.lookup, origin)
