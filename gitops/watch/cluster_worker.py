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
from gitops.fleet.registry import Reassignment
from gitops.fleet.rollout import awaited
from gitops.model import Notice, ObjectId
from gitops.project.cluster_ref import ClusterRef
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.desired import Desired
from gitops.reconcile.inventory import Inventory
from gitops.watch.control_loop import ControlLoop
from gitops.watch.event_recorder import EventRecorder
from gitops.watch.expiry import NEVER, Expiry, expanded
from gitops.watch.inbox import Inbox
from gitops.watch.reconciler import Reconciler
from gitops.watch.state import WatchState, one_loop
from gitops.watch.work_queue import pause_after

_LONGEST_RETRY = 10.0


class ClusterWorker:
    """It is also the `RevisionSource` of its control loop."""

    expires_at = NEVER  # The supervisor sees to that, as all clusters share what is fetched.

    def __init__(
        self,
        home: WatchState,
        coordinator: Coordinator,
        cluster_ref: ClusterRef,
        route: Route | None,
        wake: Callable[[], None],
    ) -> None:
        """`wake` tells the supervisor that the set of clusters may have changed."""
        self.route, self.expiry, self.crash = route, Expiry(), list[BaseException]()
        self.problems: Sequence[Problem] = ()
        self.inputs: Collection[ObjectId] = ()
        self._home, self._wake = home, wake
        self._listener: Listener = silent
        self._latest = self._enforced = (coordinator, cluster_ref)
        self._tried: tuple[Coordinator, ClusterRef] | None = None
        self._desired: Desired | None = None
        self._inbox, self._recorder = Inbox(), EventRecorder(home.recorder.listener, cluster_ref.name)
        self.thread = threading.Thread(target=self._run, name=f"cluster {cluster_ref.name}", daemon=True)
        self.thread.start()

    @property
    def attempted(self) -> str:
        return (self._tried or self._latest)[0].revision.project.source.commit

    def accept(self, coordinator: Coordinator, cluster_ref: ClusterRef) -> None:
        if self._latest != (coordinator, cluster_ref):
            self._latest, self._recorder.cluster = (coordinator, cluster_ref), cluster_ref.name
            self._inbox.source_changed()

    def stop(self) -> None:
        self._inbox.halt()

    def take_expiry(self) -> bool:
        return False

    def load(self, store: InventoryStore, even_if_same: bool) -> tuple[Cycle, Desired] | None:
        coordinator, cluster_ref = latest = self._latest
        if latest == self._tried and not even_if_same:
            return None
        if not cluster_ref.names:
            # It may have been forgotten while it did not answer.
            coordinator.registry.load()
            if cluster_ref.identity not in coordinator.registry.cluster_records:
                raise Reassignment
        cycle = replace(coordinator.cycle_at(cluster_ref, self._destination, self._listener), stop=self._inbox.stop)
        try:
            desired, self.problems = expanded(cycle, store, self._desired, self._note_inputs), ()
        except (InputError, SourceError, UsageError) as error:
            self._tried, self.problems = latest, self.explain(error)
            self._recorder.problems("source", self.problems)
            return None
        self._tried = self._enforced = latest
        self._desired = desired
        self._recorder.problems("source", ())
        store.open(instance.key for instance in desired.instances)
        store.enrol()
        for instance in desired.instances:
            self._recorder.problems(instance.key.title, instance.problems)
        return cycle, desired

    def attend(self, reconciler: Reconciler) -> None:
        coordinator, cluster_ref = self._enforced
        coordinator.tell(cluster_ref, reconciler.store.records.by_instance.values())
        look_ahead(coordinator, cluster_ref, reconciler)

    def explain(self, error: GitopsError) -> Sequence[Problem]:
        coordinator, cluster_ref = self._latest
        problems, statuses = coordinator.tell_failure(cluster_ref, error)
        for app_status in statuses:
            self._recorder.app_status(app_status, problems[0].reason)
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
                    self._recorder.warning(Notice("Locked", f"Cluster {self._recorder.cluster}: {error}"))
                    self._inbox.stop.wait(pause_after(1))
                except GitopsError as error:
                    if not self._inbox.stop.is_set():
                        self._recorder.problems("target", self.explain(error))
                    self._inbox.take(pause_after(failures := failures + 1, _LONGEST_RETRY))
        except Reassignment:
            pass
        except BaseException as error:
            self.crash.append(error)
        finally:
            self._wake()

    def _lead(self) -> None:
        """The cluster's identity is checked each time that this worker becomes the leader."""
        coordinator, cluster_ref = self._latest
        self._destination = replace(coordinator.registry.reach(cluster_ref, coordinator.revision), enrol=self._enrol)
        self._tried = self._desired = None
        state = replace(self._home, destination=self._destination, inbox=self._inbox, recorder=self._recorder)
        one_loop(
            state,
            state.destination.project_name,
            lambda lock, live: ControlLoop(state, lock, live, self._as_source).run(),
        )

    def _as_source(self, listener: Listener) -> ClusterWorker:
        self._listener = listener
        return self

    def _enrol(self, records: Collection[Inventory], is_saved: bool) -> None:
        coordinator, cluster_ref = self._enforced
        coordinator.registry.enrol(cluster_ref, coordinator.revision, records, is_saved)


def look_ahead(coordinator: Coordinator, cluster_ref: ClusterRef, reconciler: Reconciler) -> None:
    """Has the earlier steps looked at, of each rollout that has something to bring here."""
    if held := reconciler.held:
        for key in awaited(reconciler.desired, held, coordinator.rollouts.waiting(cluster_ref.names)):
            coordinator.rollouts.look_at(coordinator.rollouts.open_before(key))
