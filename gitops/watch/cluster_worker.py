"""Keeps one cluster of a fleet at the latest revision, on a thread of its own and under that cluster's own Lease."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Sequence

from gitops.apps.expansion import Expansion
from gitops.core.structs import replace
from gitops.engine import Cycle
from gitops.errors import GitopsError, InputError, LockedError, Problem, SourceError, UsageError
from gitops.events import Listener, silent
from gitops.fleet.clients import Route
from gitops.fleet.coordinator import Coordinator
from gitops.fleet.registry import Reseated
from gitops.fleet.rollout import awaited
from gitops.model import Notice, ObjectId
from gitops.project.cluster_ref import Site
from gitops.project.inventory_store import Books
from gitops.reconcile.desired import Desired
from gitops.reconcile.inventory import Record
from gitops.watch.control_loop import Term
from gitops.watch.event_recorder import Journal
from gitops.watch.expiry import NEVER, Expiry, expanded
from gitops.watch.inbox import Inbox
from gitops.watch.reconciler import Enforcer
from gitops.watch.state import WatchState, one_term
from gitops.watch.work_queue import pause_after

_LONGEST_RETRY = 10.0


class Member:
    """It is its own term's `RevisionSource`."""

    expires_at = NEVER  # The supervisor sees to that, as all clusters share what is fetched.

    def __init__(
        self, home: WatchState, coordinator: Coordinator, site: Site, route: Route | None, wake: Callable[[], None]
    ) -> None:
        """`wake` tells the supervisor that the sites may have changed."""
        self.route, self.expiry, self.crash = route, Expiry(), list[BaseException]()
        self.problems: Sequence[Problem] = ()
        self.inputs: Collection[ObjectId] = ()
        self._home, self._wake = home, wake
        self._listener: Listener = silent
        self._latest = self._enforced = (coordinator, site)
        self._tried: tuple[Coordinator, Site] | None = None
        self._desired: Desired | None = None
        self._inbox, self._journal = Inbox(), Journal(home.journal.listener, site.name)
        self.thread = threading.Thread(target=self._run, name=f"cluster {site.name}", daemon=True)
        self.thread.start()

    @property
    def attempted(self) -> str:
        return (self._tried or self._latest)[0].revision.project.source.commit

    def accept(self, coordinator: Coordinator, site: Site) -> None:
        if self._latest != (coordinator, site):
            self._latest, self._journal.cluster = (coordinator, site), site.name
            self._inbox.source_changed()

    def stop(self) -> None:
        self._inbox.halt()

    def take_expiry(self) -> bool:
        return False

    def load(self, books: Books, even_if_same: bool) -> tuple[Cycle, Desired] | None:
        coordinator, site = latest = self._latest
        if latest == self._tried and not even_if_same:
            return None
        if not site.names:
            # It may have been forgotten while it did not answer.
            coordinator.roster.load()
            if site.identity not in coordinator.roster.seats:
                raise Reseated
        cycle = replace(coordinator.cycle_at(site, self._destination, self._listener), stop=self._inbox.stop)
        try:
            desired, self.problems = expanded(cycle, books, self._desired, self._note_inputs), ()
        except (InputError, SourceError, UsageError) as error:
            self._tried, self.problems = latest, self.explain(error)
            self._journal.problems("source", self.problems)
            return None
        self._tried = self._enforced = latest
        self._desired = desired
        self._journal.problems("source", ())
        books.open(instance.key for instance in desired.instances)
        books.enrol()
        for instance in desired.instances:
            self._journal.problems(instance.key.title, instance.problems)
        return cycle, desired

    def attend(self, enforcer: Enforcer) -> None:
        coordinator, site = self._enforced
        coordinator.tell(site, enforcer.books.records.by_instance.values())
        look_ahead(coordinator, site, enforcer)

    def explain(self, error: GitopsError) -> Sequence[Problem]:
        coordinator, site = self._latest
        problems, standings = coordinator.tell_failure(site, error)
        for standing in standings:
            self._journal.standing(standing, problems[0].reason)
        return problems

    def _note_inputs(self, expansion: Expansion) -> None:
        self.inputs = expansion.inputs
        self.expiry.set_by(expansion.parts)

    def _run(self) -> None:
        failures = 0
        try:
            while not self._inbox.stop.is_set():
                try:
                    self._lead()
                except LockedError as error:
                    self._journal.warning(Notice("Locked", f"Cluster {self._journal.cluster}: {error}"))
                    self._inbox.stop.wait(pause_after(1))
                except GitopsError as error:
                    if not self._inbox.stop.is_set():
                        self._journal.problems("target", self.explain(error))
                    self._inbox.take(pause_after(failures := failures + 1, _LONGEST_RETRY))
        except Reseated:
            pass
        except BaseException as error:
            self.crash.append(error)
        finally:
            self._wake()

    def _lead(self) -> None:
        """Each term begins by asking the cluster who it is."""
        coordinator, site = self._latest
        self._destination = replace(coordinator.roster.reach(site, coordinator.revision), enrol=self._enrol)
        self._tried = self._desired = None
        state = replace(self._home, destination=self._destination, inbox=self._inbox, journal=self._journal)
        one_term(
            state, state.destination.project_name, lambda lock, live: Term(state, lock, live, self._as_source).run()
        )

    def _as_source(self, listener: Listener) -> Member:
        self._listener = listener
        return self

    def _enrol(self, records: Collection[Record], is_saved: bool) -> None:
        coordinator, site = self._enforced
        coordinator.roster.enrol(site, coordinator.revision, records, is_saved)


def look_ahead(coordinator: Coordinator, site: Site, enforcer: Enforcer) -> None:
    """Has the earlier steps looked at, of each rollout that has something to bring here."""
    if held := enforcer.held:
        for key in awaited(enforcer.desired, held, coordinator.rollouts.waiting(site.names)):
            coordinator.rollouts.look_at(coordinator.rollouts.open_before(key))
