"""Keeps one cluster of a fleet at the latest revision, on its own thread and under that cluster's Lease."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial

from gitops.apps.expansion import Expansion
from gitops.core.clock import NEVER
from gitops.core.structs import replace
from gitops.engine.controller import Controller
from gitops.engine.coordinator import Coordinator
from gitops.engine.cycle import Cycle
from gitops.engine.enforcement.event_recorder import EventRecorder
from gitops.engine.enforcement.inbox import Inbox
from gitops.engine.enforcement.work_queue import backoff
from gitops.engine.loop.control_loop import ControlLoop
from gitops.engine.loop.revision_source import Expiry, Offload, render_revision
from gitops.engine.loop.state import ClusterState, WatchState, leading
from gitops.engine.registry import Reassignment, Route
from gitops.errors import GitopsError, InputError, LockedError, Problem, SourceError, UsageError
from gitops.events import Listener, silent
from gitops.inventory.history import load_failure
from gitops.model import Notice, ObjectId
from gitops.project.cluster_ref import ClusterRef
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.desired import Desired
from gitops.reconcile.inventory import Inventory

_LONGEST_RETRY = 10.0


class ClusterWorker:
    """It is also the `RevisionSource` of its control loop."""

    expires_at = NEVER  # The supervisor handles expiry, because all clusters share what is fetched.

    def __init__(self, home: WatchState, coordinator: Coordinator, state: ClusterState, route: Route | None) -> None:
        self._home, self._cluster_state = home, state
        self.route, self.expiry = route, Expiry(home.clock)
        self.attempted = coordinator.revision.project.source.commit
        self.problems: Sequence[Problem] = ()
        self.inputs: Collection[ObjectId] = ()
        self._listener: Listener = silent
        self._latest = self._enforced = (coordinator, state.ref)
        self._tried: tuple[Coordinator, ClusterRef] | None = None
        self._desired: Desired | None = None
        self._inbox, self._recorder = Inbox(), EventRecorder(home.recorder.listener, state.ref.name)
        self._inbox.triggers[home.push_id] = lambda: None  # Only the home cluster's copy means anything.

    def accept(self, coordinator: Coordinator, cluster: ClusterRef) -> None:
        if self._latest != (coordinator, cluster):
            self._latest, self._recorder.cluster = (coordinator, cluster), cluster.name
            self._inbox.source_changed()

    def stop(self) -> None:
        self._inbox.halt()

    def take_expiry(self) -> bool:
        return False

    def load(self, store: InventoryStore, even_if_same: bool, offload: Offload) -> tuple[Cycle, Desired] | None:
        coordinator, cluster = latest = self._latest
        if latest == self._tried and not even_if_same:
            return None
        if not cluster.names:
            # Someone may have run `gitops forget` while the cluster was unreachable.
            coordinator.registry.load()
            if cluster.identity not in coordinator.registry.records:
                raise Reassignment
        cycle = replace(coordinator.cycle_for(cluster, self._destination, self._listener), stop=self._inbox.stop)
        self.attempted = cycle.project.source.commit
        try:
            desired = offload(partial(render_revision, cycle, store, self._desired, self._watch_inputs))
        except (InputError, SourceError, UsageError) as error:
            self._tried, self.problems = latest, self.report_failure(error)
            self._recorder.problems("source", self.problems)
            store.add_history(load_failure(cycle.project.source, self.problems, cycle.clock.now()))
            return None
        self._tried = self._enforced = latest
        self._desired, self.problems = desired, ()
        self._recorder.problems("source", ())
        store.ensure(instance.key for instance in desired.instances)
        store.register()
        for instance in desired.instances:
            self._recorder.problems(instance.key.title, instance.problems)
        return cycle, desired

    def after_step(self, controller: Controller) -> None:
        coordinator, cluster = self._enforced
        coordinator.report_status(cluster, controller.store)

    def report_failure(self, error: GitopsError) -> Sequence[Problem]:
        coordinator, cluster = self._latest
        problems, statuses = coordinator.report_failure(cluster, error)
        for status in statuses:
            self._recorder.unreachable(status, problems[0].reason)
        if statuses:
            project = coordinator.revision.project
            self._recorder.commit_status(project, cluster, project.source.commit, statuses)
        return problems

    def _watch_inputs(self, expansion: Expansion) -> None:
        self.inputs = expansion.inputs
        self.expiry.reset(expansion)

    def run(self) -> None:
        """Until it is stopped. Raises Reassignment."""
        failures = 0
        while not self._inbox.stop.is_set():
            try:
                self._lead()
            except LockedError as error:
                self._cluster_state.failure = error.problems
                self._recorder.warning(Notice("Locked", f"Cluster {self._recorder.cluster}: {error}"))
                self._inbox.stop.wait(backoff(1))
            except GitopsError as error:
                if not self._inbox.stop.is_set():
                    self._cluster_state.failure = self.report_failure(error)
                    self._recorder.problems("target", self._cluster_state.failure)
                failures += 1
                self._inbox.take(backoff(failures, _LONGEST_RETRY))

    def _lead(self) -> None:
        """The cluster's identity is checked each time that this worker becomes the leader."""
        coordinator, cluster = self._latest
        self._destination = replace(
            coordinator.registry.connect(cluster, coordinator.revision), register=self._register
        )
        self._tried = self._desired = None
        state = replace(
            self._home,
            destination=self._destination,
            inbox=self._inbox,
            recorder=self._recorder,
            outage=(),
            cluster=self._cluster_state,
        )
        with leading(state, state.destination.project_name) as (lock, informer):
            ControlLoop(state, lock, informer, self._as_source).run()

    def _as_source(self, listener: Listener) -> ClusterWorker:
        self._listener = listener
        return self

    def _register(self, inventories: Collection[Inventory], are_saved: bool) -> None:
        coordinator, cluster = self._enforced
        coordinator.registry.register(cluster, coordinator.revision, inventories, are_saved)
