"""Runs one worker for each cluster of this shard."""

from __future__ import annotations

import time
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress

from gitops.apps.expansion import Expansion
from gitops.apps.spec import App
from gitops.core.structs import replace
from gitops.engine import Cycle
from gitops.errors import GitopsError
from gitops.fleet.clients import Route, route_to
from gitops.fleet.cluster_identities import address_of
from gitops.fleet.coordinator import Coordinator, revision_of
from gitops.fleet.only import is_chosen
from gitops.fleet.registry import ClusterRegistry
from gitops.model import ObjectId
from gitops.project.cluster_ref import HOME, ClusterRef
from gitops.project.project import Project
from gitops.reconcile.health.app_status import AppStatus
from gitops.reconcile.inventory import Inventory
from gitops.watch.cluster_worker import ClusterWorker, look_ahead
from gitops.watch.expiry import NEVER
from gitops.watch.reconciler import Reconciler
from gitops.watch.state import WatchState

_WIND_DOWN = 5.0


class Supervisor:
    """Only the home cluster's thread calls it."""

    def __init__(self, state: WatchState, registry: ClusterRegistry) -> None:
        self.registry, self._state, self._options = registry, state, state.first.options
        self._coordinator: Coordinator | None = None
        self._home, self._is_home_outdated = HOME, False
        self._workers: dict[str, ClusterWorker] = {}
        self._parting: dict[str, ClusterWorker] = {}
        self._statuses: dict[str, list[AppStatus]] = {}
        self._next_load = 0.0
        state.destination = replace(state.destination, enrol=self._enrol_home)

    @property
    def expires_at(self) -> float:
        return (
            0 if self._is_home_outdated else min((worker.expiry.at for worker in self._workers.values()), default=NEVER)
        )

    def take_expiry(self) -> bool:
        is_outdated, self._is_home_outdated = self._is_home_outdated, False
        return any([is_outdated, *(worker.expiry.take() for worker in self._workers.values())])

    def as_home(self, cycle: Cycle) -> Cycle:
        return replace(cycle, cluster_ref=self._home)

    def accept(self, cycle: Cycle, expansion: Expansion) -> Cycle:
        """Hands a revision on. Gives the home cluster's cycle, as one of the fleet."""
        if not self.registry.cluster_records and not any(cycle.project.layout.on_cluster):
            self.close()
            return replace(cycle, cluster_ref=HOME)
        self._coordinator = coordinator = Coordinator(
            cycle, self.registry, revision_of(cycle, expansion, self.registry), self._statuses
        )
        self._arrange(coordinator)
        self._is_home_outdated = False
        return coordinator.cycle_at(self._home, cycle.destination, cycle.listener)

    def attend(self, reconciler: Reconciler | None) -> None:
        if (coordinator := self._coordinator) is None:
            return
        if crashes := [
            error for worker in (*self._workers.values(), *self._parting.values()) for error in worker.crash
        ]:
            raise crashes[0]
        # Another shard, or `gitops forget`, may have changed the cluster records.
        if time.monotonic() >= self._next_load:
            self._next_load = time.monotonic() + self._options.interval
            self.registry.load()
        self._arrange(coordinator)
        if reconciler:
            look_ahead(coordinator, self._home, reconciler)

    def close(self) -> None:
        workers = [*self._workers.values(), *self._parting.values()]
        deadline = time.monotonic() + _WIND_DOWN
        for worker in workers:
            worker.stop()
        self.registry.close()
        for worker in workers:
            worker.thread.join(max(0, deadline - time.monotonic()))
        self._coordinator, self._home, self._workers, self._parting = None, HOME, {}, {}

    def _arrange(self, coordinator: Coordinator) -> None:
        home, *others = coordinator.cluster_refs()
        self._home, self._is_home_outdated = home, self._is_home_outdated or _essence(home) != _essence(self._home)
        routes = {cluster_ref.key: self._route(cluster_ref, coordinator) for cluster_ref in others}
        # Every shard has to know who a new Cluster is, lest two of them take it for theirs.
        ours = {
            cluster_ref.key: cluster_ref
            for cluster_ref in others
            if not cluster_ref.identity
            or (self._is_ours(cluster_ref, coordinator) and is_chosen(cluster_ref, coordinator))
        }
        for key, worker in list(self._workers.items()):
            if key not in ours or worker.route != routes[key] or not worker.thread.is_alive():
                worker.stop()
                self._parting[key] = self._workers.pop(key)
        self.registry.clients.keep(routes.values())
        self._parting = {
            key: worker for key, worker in self._parting.items() if worker.thread.is_alive() or worker.crash
        }
        for key in self._statuses.keys() - ours.keys():
            del self._statuses[key]
        for key, cluster_ref in ours.items():
            if key in self._workers:
                self._workers[key].accept(coordinator, cluster_ref)
            elif key not in self._parting:
                self._workers[key] = ClusterWorker(
                    self._state, coordinator, cluster_ref, routes[key], self._state.inbox.wake
                )

    def _is_ours(self, cluster_ref: ClusterRef, coordinator: Coordinator) -> bool:
        """The Clusters are dealt out in the order of their names. Their Leases settle any disagreement."""
        index, count = self._options.shard
        names = sorted(coordinator.revision.addresses) if count > 1 else []
        number = (
            names.index(cluster_ref.name) if cluster_ref.name in names else zlib.crc32(cluster_ref.identity.encode())
        )
        return number % count == index

    def _route(self, cluster_ref: ClusterRef, coordinator: Coordinator) -> Route | None:
        with suppress(GitopsError):
            return (
                route_to(cluster_ref.address, coordinator.revision.home)
                if cluster_ref.address and not self.registry.home.state_file
                else None
            )
        return None

    def _enrol_home(self, records: Collection[Inventory], is_saved: bool) -> None:
        if self._coordinator:
            self.registry.enrol(self._home, self._coordinator.revision, records, is_saved)


def named_at_home(project: Project) -> Iterator[ObjectId]:
    """The Secrets and ConfigMaps that other clusters may take from the home one."""
    layout = project.layout
    yield from filter(None, (address_of(cluster, project.namespace).secret_id for cluster in layout.clusters.values()))
    for thing in (placement.thing for placement in layout.placements.values() if placement.key.cluster):
        namespace, values = (thing.namespace, thing.objects_read) if isinstance(thing, App) else (None, ())
        named = filter(None, (thing.source.secret, *values))
        yield from (ref.id(namespace or project.namespace) for ref in named)


def _essence(cluster_ref: ClusterRef) -> object:
    return (
        cluster_ref.names,
        cluster_ref.former,
        (cluster_ref.unsure, cluster_ref.doubt) if cluster_ref.former else None,
    )
