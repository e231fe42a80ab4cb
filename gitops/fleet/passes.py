"""Applies to one cluster of a fleet: at once what may go, and again each time that a rollout arrives."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial

from gitops.core.structs import replace
from gitops.engine import Cycle, Vet
from gitops.errors import GitopsError
from gitops.events import Event, Remark
from gitops.fleet import merged_results
from gitops.fleet.coordinator import Coordinator
from gitops.fleet.rollout import awaited
from gitops.inventory.updates import Ledger
from gitops.model import InstanceKey
from gitops.project.cluster_ref import Site
from gitops.project.inventory_store import Books
from gitops.reconcile.changes import Result
from gitops.reconcile.reasons import ROLLOUT

_EVERY = 0.05


class Passes:
    def __init__(
        self,
        coordinator: Coordinator,
        hear: Callable[[Site, Event], None],
        vet_for: Callable[[Cycle], Vet],
        is_chosen: Callable[[Site], bool],
    ) -> None:
        self._coordinator = coordinator
        self._hear = hear
        self._vet_for = vet_for
        self._is_chosen = is_chosen
        self.results: dict[str, Result] = {}  # By site.
        # By cluster, once it has had a pass: the rollouts that it still waits for. Of the others it has done its best.
        self._awaiting: dict[str, Collection[InstanceKey]] = {}

    def visit(self, site: Site) -> None:
        try:
            cycle = self._coordinator.cycle(site, partial(self._hear, site))
            while self._is_chosen(site) and (keys := self._pass(cycle)) and self._wait(cycle, keys):
                pass
        except GitopsError:
            self._awaiting |= dict.fromkeys(site.names, ())
            raise
        self._awaiting |= dict.fromkeys(site.names, ())

    def roll_up(self, home: Site) -> None:
        """Notes how the home cluster's groups stand, now that their children on other clusters are done."""
        if not (standings := self._coordinator.outside(home).standings):
            return
        cycle = self._coordinator.cycle(home, partial(self._hear, home))
        lock = cycle.target.lock(cycle.destination.project_name)
        try:
            lock.acquire()
            books = Books(cycle.destination, cycle.project.options.adopt)
            books.note({}, cycle.project.source.commit, (), standings)
            books.save()
        finally:
            lock.release()

    def _pass(self, cycle: Cycle) -> dict[InstanceKey, str]:
        """Gives the rollouts that have more to bring, each with what its held changes say."""
        site, vet, ledgers = cycle.site, self._vet_for(cycle), list[Ledger]()

        def kept(ledger: Ledger) -> Ledger:
            ledgers.append(vet(ledger))
            return ledgers[-1]

        result = cycle.apply(kept, lambda books: self._coordinator.tell(site, books.records.by_instance.values()))
        desired, plan = ledgers[-1].desired, result.plan
        result = merged_results.tagged_result(result, site, merged_results.tag_for(site, desired, plan))
        self.results[site.key] = merged_results.followed_by(self.results.get(site.key), result)
        held = {one.instance: ROLLOUT for one in plan.changes if one.hold and one.hold.reason == ROLLOUT}
        keys = awaited(desired, held, ledgers[-1].policy.waiting)
        self._awaiting |= dict.fromkeys(site.names, keys)
        return {key: ledgers[-1].policy.waiting[key] for key in keys}

    def _wait(self, cycle: Cycle, keys: dict[InstanceKey, str]) -> bool:
        """True once one of these may go on. False if all have stopped, which their held changes then say."""
        rollouts = self._coordinator.rollouts
        for key in sorted(keys):
            cycle.listener(Remark(f"{key} waits, as {keys[key]}"))
        unvisited = {name for site in self._coordinator.sites() if not self._is_chosen(site) for name in site.names}
        hopeful = set(keys)
        while hopeful and not cycle.stop.wait(_EVERY):
            for key in list(hopeful):
                if not (earlier := rollouts.open_before(key)):
                    return True
                rollouts.look_at(
                    one
                    for one in earlier
                    if one.cluster in unvisited or one not in self._awaiting.get(one.cluster, [one])
                )
                verdicts = ((one, verdict) for one in earlier if (verdict := rollouts.verdict(one)) and verdict.trouble)
                if any(
                    verdict.is_final or rollouts.age(one) > cycle.project.options.timeout for one, verdict in verdicts
                ):
                    hopeful.remove(key)
                    self._awaiting |= dict.fromkeys(cycle.site.names, frozenset(hopeful))
        self._explain(cycle.site, {why: rollouts.waiting(cycle.site.names).get(key, why) for key, why in keys.items()})
        return False

    def _explain(self, site: Site, causes: dict[str, str]) -> None:
        result = self.results[site.key]
        changes = [
            replace(one, hold=replace(one.hold, message=causes[one.hold.message]))
            if one.hold and one.hold.message in causes
            else one
            for one in result.plan.changes
        ]
        outcomes = {
            id: replace(one, message=causes.get(one.message, one.message)) for id, one in result.outcomes.items()
        }
        self.results[site.key] = replace(result, plan=replace(result.plan, changes=changes), outcomes=outcomes)
