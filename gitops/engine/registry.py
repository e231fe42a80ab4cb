"""The clusters that a project has Apps on: their stored records, their identities and a client for each."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial

from msgspec import Struct

from gitops.apps.placement import Layout
from gitops.apps.source_spec import DataRef
from gitops.apps.spec import KUBECONFIG_KEYS
from gitops.apps.values import Lookup
from gitops.core.structs import Confidential, replace
from gitops.engine.cluster_identities import (
    HOME_IDENTITY,
    address_of,
    cluster_refs_of,
    offline_identities,
    recorded_identity,
)
from gitops.errors import SourceError, StorageError, TargetError, WrongClusterError
from gitops.inventory.cluster_records import CLUSTER_RECORDS, Address, AppRef, ClusterRecord, app_ref_of
from gitops.model import Origin
from gitops.project.cluster_ref import ClusterRef
from gitops.project.destination import Destination, connect_to
from gitops.project.project import Project
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.target import Target
from gitops.sources.cache import key_of
from gitops.targets.state.target import StateTarget


class Reassignment(Exception):
    """A cluster has just been identified, so the Clusters in Git have to be matched to clusters again."""


class SharedRevision(Struct, frozen=True, dict=True):
    """The parts of one revision of the source that are the same for every cluster."""

    project: Project
    layout: Layout | None  # None when destroying.
    home: Lookup
    origin: Origin

    @cached_property
    def addresses(self) -> dict[str, Address]:
        clusters = self.layout.clusters if self.layout else {}
        return {name: address_of(cluster, self.project.namespace) for name, cluster in clusters.items()}


class Route(Confidential, frozen=True):
    """An address with its Secret's content. A client is kept for as long as its route stays the same."""

    context: str
    secret: str = ""
    kubeconfig: bytes = b""


def route_to(address: Address, home: Lookup) -> Route:
    if (id := address.secret_id) is None:
        return Route(address.context)
    data = home.data(DataRef(id.kind, id.namespace, id.name), "")[0]
    if data.keys() >= {"server", "config"}:
        from gitops.readers.argocd.clusters import kubeconfig_of

        return Route("", str(id), kubeconfig_of(id, data))
    keys = list(data) if len(data) == 1 else [key for key in KUBECONFIG_KEYS if key in data]
    if not keys:
        raise SourceError(f"{id} has no key {', '.join(KUBECONFIG_KEYS[:-1])} or {KUBECONFIG_KEYS[-1]}")
    return Route(address.context, str(id), data[keys[0]])


class ClusterRegistry:
    def __init__(self, home: Destination, project: Project, stop: threading.Event | None) -> None:
        """With no `stop`, a client retries until it is closed."""
        self.home, self._project, self._stop = home, project, stop
        self.records: Mapping[str, ClusterRecord] = {}  # By identity.
        self._identified: dict[Address, str] = {}
        self._state_targets: dict[str, Target] = {}
        self._clients: dict[Route, tuple[Target, threading.Event]] = {}
        self._mutex, self._clients_mutex = threading.RLock(), threading.Lock()

    def load(self) -> None:
        with self._mutex:
            records = CLUSTER_RECORDS.load(self.home.target, self.home.project_name)
            self.records = {record.identity: record for record in records}

    def close(self, keep: Collection[Route | None] = ()) -> None:
        with self._clients_mutex:
            for route in [route for route in self._clients if route not in keep]:
                target, closed = self._clients.pop(route)
                closed.set()
                target.close()

    def apps_on(self, identity: str) -> Sequence[AppRef]:
        return record.app_refs if (record := self.records.get(identity)) else ()

    def all_apps(self) -> Iterator[AppRef]:
        return (app for record in self.records.values() for app in record.app_refs)

    def clusters(self, revision: SharedRevision) -> list[ClusterRef]:
        addresses, records = revision.addresses, self.records
        if self.home.state_file:
            known = {identity: record.addresses for identity, record in records.items()}
            identities = offline_identities(addresses, known, revision.project.config.context)
        else:
            identified = {**self._identified, Address(): HOME_IDENTITY}
            identities = {
                name: identified.get(address) or recorded_identity(address, records.values())
                for name, address in addresses.items()
            }
        return cluster_refs_of(addresses, identities, revision.layout.on_cluster if revision.layout else (), records)

    def connect(self, cluster: ClusterRef, revision: SharedRevision) -> Destination:
        """Checks the cluster's identity before anything else is done to it."""
        register = partial(self.register, cluster, revision)
        if cluster.is_home:
            return replace(self.home, register=register)
        if isinstance(home := self.home.target, StateTarget):
            target = self._state_targets.setdefault(cluster.identity, StateTarget(home.store, cluster.identity))
        else:
            assert cluster.address is not None
            target = self._client(route_to(cluster.address, revision.home))
            if identity := self._new_identity(cluster, revision, target):
                self._identified[cluster.address] = identity
                raise Reassignment
        return Destination(target, self.home.project_name, self.home.state_file, register=register)

    def save(self, record: ClusterRecord) -> None:
        """A record that lists no Apps is deleted."""
        identity, new = record.identity, record if record.app_refs else None
        with self._mutex:
            if new != (old := self.records.get(identity)):
                try:
                    CLUSTER_RECORDS.save(self.home.target, self.home.project_name, identity, old, new)
                except StorageError:
                    self.load()  # A watcher tries again.
                    raise
                self.records = {key: other for key, other in {**self.records, identity: new}.items() if other}

    def register(
        self, cluster: ClusterRef, revision: SharedRevision, inventories: Collection[Inventory], are_saved: bool
    ) -> None:
        """A cluster record lists an App from before its inventory is first saved until after that is deleted."""
        old = self.records.get(cluster.identity) or ClusterRecord(
            identity=cluster.identity, addresses={}, origin=revision.origin, app_refs=()
        )
        arrived = {app.key for app in old.app_refs if app.has_arrived}
        stored = (inventory for inventory in inventories if inventory.cluster and inventory.is_stored)
        apps = {inventory.key: app_ref_of(inventory, inventory.key in arrived) for inventory in stored}
        if not are_saved:
            apps |= {app.key: app for app in old.app_refs}
        in_use = {key.cluster for key in apps}
        addresses = {name: address for name, address in old.addresses.items() if name in in_use}
        addresses |= {name: revision.addresses[name] for name in cluster.names if name in revision.addresses}
        if not addresses and cluster.address:
            addresses = {cluster.name: cluster.address}
        has_left_git = any(name not in cluster.names for name in addresses)
        distinct = {*old.distinct_from, *(() if has_left_git else cluster.unreached)} & revision.addresses.keys()
        record = ClusterRecord(
            identity=cluster.identity,
            addresses=addresses,
            origin=old.origin if old.origin.reads_same_files(revision.origin) else revision.origin,
            app_refs=tuple(apps[key] for key in sorted(apps)),
            distinct_from=tuple(sorted(distinct)),
        )
        self.save(record)

    def _client(self, route: Route) -> Target:
        with self._clients_mutex:
            if route not in self._clients:
                closed, secret = threading.Event(), (route.secret, route.kubeconfig) if route.secret else None
                self._clients[route] = connect_to(self._project, route.context, self._stop or closed, secret), closed
            return self._clients[route][0]

    @cached_property
    def _home_identities(self) -> list[str]:
        return _identities(self.home.target)

    def _new_identity(self, cluster: ClusterRef, revision: SharedRevision, target: Target) -> str:
        """Empty if the target is the cluster that was expected."""
        found, known = _identities(target), self.records
        if cluster.identity in found:
            return ""
        if not cluster.names:
            raise TargetError(f"{target.description} now points to another cluster")
        is_home = not set(found).isdisjoint(self._home_identities)
        identity = HOME_IDENTITY if is_home else next(filter(known.__contains__, found), found[0])
        its_names = known[identity].addresses.keys() if identity in known else set()
        others = sorted(revision.addresses.keys() & its_names - set(cluster.names))
        if cluster.identity in known and (is_home or others) and not self._project.options.adopt:
            other = f"the Cluster {others[0]}" if others else "the home cluster"
            raise WrongClusterError(
                f"{target.description} now points to {other}.\nFix the kubeconfig. If this is intended, pass --adopt."
            )
        return identity


def _identities(target: Target) -> list[str]:
    """A cluster whose Namespaces cannot be read is identified by its address."""
    uids = target.identities()
    return [*(uids[name] for name in sorted(uids, key=lambda name: name != "kube-system")), key_of(target.description)]
