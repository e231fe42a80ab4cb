"""Runs one worker for each cluster of this shard."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from gitops.apps.expansion import Expansion
from gitops.apps.placement import Layout
from gitops.apps.spec import App
from gitops.core.clock import NEVER
from gitops.core.structs import replace
from gitops.engine.cluster_identities import address_of
from gitops.engine.cluster_threads import ClusterThreads
from gitops.engine.coordinator import Coordinator, revision_of
from gitops.engine.cycle import Cycle
from gitops.engine.loop.cluster_worker import ClusterWorker
from gitops.engine.loop.state import ClusterState, WatchState
from gitops.engine.registry import ClusterRegistry, Route, route_to
from gitops.errors import GitopsError
from gitops.model import ObjectId
from gitops.project.cluster_ref import HOME, ClusterRef
from gitops.project.project import Project
from gitops.reconcile.health.app_status import AppStatus, Phase
from gitops.reconcile.inventory import Inventory

_SHUTDOWN_TIMEOUT = 5.0


class Supervisor:
    """Only the home cluster's thread calls it."""

    def __init__(self, state: WatchState, registry: ClusterRegistry) -> None:
        self.registry, self._state = registry, state
        self._coordinator: Coordinator | None = None
        self.home, self._is_home_outdated = HOME, False
        self._workers: dict[str, ClusterWorker] = {}
        self._threads = ClusterThreads[None](state.inbox.urgent.set)  # Also has the workers that are stopping.
        self._statuses: dict[str, list[AppStatus]] = {}
        self._cluster_states: dict[str, ClusterState] = {}
        self._next_load = 0.0
        state.destination = replace(state.destination, register=self._register_home)

    @property
    def expires_at(self) -> float:
        times = (worker.expiry.at for worker in self._workers.values())
        return 0 if self._is_home_outdated else min(times, default=NEVER)

    def take_expiry(self) -> bool:
        is_outdated, self._is_home_outdated = self._is_home_outdated, False
        return any([is_outdated, *(worker.expiry.take() for worker in self._workers.values())])

    def accept(self, cycle: Cycle, expansion: Expansion) -> Cycle:
        """Passes a revision to the workers. Returns the home cluster's cycle with the fleet's constraints."""
        if not self.registry.records and not any(expansion.layout.on_cluster):
            self.close()
            return replace(cycle, cluster_ref=HOME)
        revision = revision_of(cycle, expansion, self.registry)
        self._coordinator = Coordinator(cycle, self.registry, revision, self._statuses)
        self._sync_workers(self._coordinator)
        self._is_home_outdated = False
        return self._coordinator.cycle_for(self.home, cycle.destination, cycle.listener)

    def after_step(self) -> None:
        if self._coordinator is None:
            return
        # Another shard, or `gitops forget`, may have changed the cluster records.
        if (now := self._state.clock.monotonic()) >= self._next_load:
            self._next_load = now + self._state.options.interval
            self.registry.load()
        self._sync_workers(self._coordinator)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.stop()
        self.registry.close()
        self._threads.join(_SHUTDOWN_TIMEOUT)
        self._threads = ClusterThreads[None](self._state.inbox.urgent.set)
        self._coordinator, self.home, self._workers = None, HOME, {}
        self._cluster_states, self._state.other_clusters, self._state.cluster.ref = {}, (), HOME

    def _sync_workers(self, coordinator: Coordinator) -> None:
        self._threads.take_ended()
        home, *others = coordinator.clusters()
        self._is_home_outdated |= _render_inputs(home) != _render_inputs(self.home)
        self.home = self._state.cluster.ref = home
        routes = {cluster.key: self._route(cluster, coordinator) for cluster in others}
        ours = {cluster.key: cluster for cluster in others if self._is_ours(cluster, coordinator)}
        for key, worker in list(self._workers.items()):
            if key not in ours or worker.route != routes[key] or key not in self._threads.running:
                self._workers.pop(key).stop()
        self.registry.close(keep=routes.values())
        for key in self._statuses.keys() - ours.keys():
            del self._statuses[key]
        self._publish(ours, coordinator)
        for key, cluster in ours.items():
            if key in self._workers:
                self._workers[key].accept(coordinator, cluster)
            elif key not in self._threads.running:
                self._workers[key] = ClusterWorker(self._state, coordinator, self._cluster_states[key], routes[key])
                self._threads.start(cluster, self._workers[key].run)

    def _publish(self, clusters: Mapping[str, ClusterRef], coordinator: Coordinator) -> None:
        """A cluster is on the status board from the moment that Git names it, whether or not it has a worker."""
        states = {key: self._cluster_states.get(key) or ClusterState() for key in clusters}
        layout = coordinator.revision.layout
        for key, cluster in clusters.items():
            placed = (placement for name in cluster.names if layout for placement in layout.on_cluster.get(name, ()))
            apps = {app.key: app.groups for app in self.registry.apps_on(cluster.identity)}
            apps |= {placement.key: placement.groups for placement in placed}
            states[key].ref, states[key].apps = cluster, [AppStatus(*app, Phase.PROCESSING) for app in apps.items()]
        self._cluster_states, self._state.other_clusters = states, list(states.values())

    def _is_ours(self, cluster: ClusterRef, coordinator: Coordinator) -> bool:
        """Clusters are assigned to shards in name order. If two shards disagree, the cluster's Lease decides."""
        if not cluster.identity:
            # Every shard has to identify a new Cluster, or two of them might both claim it.
            return cluster in coordinator.clusters_to_visit()
        index, count = self._state.options.shard
        names = sorted(coordinator.revision.addresses) if count > 1 else []
        number = names.index(cluster.name) if cluster.name in names else zlib.crc32(cluster.identity.encode())
        return number % count == index and coordinator.is_chosen(cluster)

    def _route(self, cluster: ClusterRef, coordinator: Coordinator) -> Route | None:
        if cluster.address and not self.registry.home.state_file:
            with suppress(GitopsError):
                return route_to(cluster.address, coordinator.revision.home)
        return None

    def _register_home(self, inventories: Collection[Inventory], are_saved: bool) -> None:
        if self._coordinator:
            self.registry.register(self.home, self._coordinator.revision, inventories, are_saved)


def inputs_at_home(project: Project, layout: Layout) -> Iterator[ObjectId]:
    """The Secrets and ConfigMaps that other clusters may read from the home cluster."""
    yield from filter(None, (address_of(cluster, project.namespace).secret_id for cluster in layout.clusters.values()))
    for placement in layout.placements.values():
        if not placement.key.cluster:
            continue
        spec = placement.spec
        namespace, values = (spec.namespace, spec.objects_read) if isinstance(spec, App) else (None, ())
        for ref in filter(None, (spec.source.secret, *values)):
            yield ref.id(namespace or project.namespace)


def _render_inputs(cluster: ClusterRef) -> object:
    return cluster.names, cluster.former, (cluster.unreached, cluster.removal_hold) if cluster.former else None
