"""The clusters that a project has Apps on: their identities, their addresses and their stored records."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from functools import cached_property, partial

import msgspec
from msgspec import Struct

from gitops.apps.placement import Layout
from gitops.apps.values import Lookup
from gitops.core.structs import replace
from gitops.errors import TargetError, WrongClusterError
from gitops.fleet.clients import Clients, route_to
from gitops.fleet.cluster_identities import HOME_IDENTITY, address_of, cluster_refs_of, on_record, stand_ins
from gitops.inventory import cluster_records
from gitops.inventory.cluster_records import Address, ClusterRecord, app_ref_of, decode_cluster_record
from gitops.model import Origin
from gitops.project.cluster_ref import ClusterRef
from gitops.project.destination import Destination
from gitops.project.project import Project
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.target import Target
from gitops.sources.cache import key_of
from gitops.targets.state.target import StateTarget


class Reassignment(Exception):
    """A cluster's identity has become known, so Clusters have to be matched with clusters again."""


class SharedRevision(Struct, frozen=True, dict=True):
    """What all the clusters share of one reading of the source."""

    project: Project
    layout: Layout | None  # None when destroying.
    home: Lookup
    origin: Origin

    @cached_property
    def addresses(self) -> dict[str, Address]:
        clusters = self.layout.clusters if self.layout else {}
        return {name: address_of(cluster, self.project.namespace) for name, cluster in clusters.items()}


class ClusterRegistry:
    def __init__(self, home: Destination, project: Project, stop: threading.Event | None) -> None:
        self.home, self._adopt = home, project.options.adopt
        self.clients = Clients(project.options, project.record_namespace, stop)
        self.cluster_records: Mapping[str, ClusterRecord] = {}
        self._learnt: dict[Address, str] = {}
        self._sections: dict[str, Target] = {}
        self._guard = threading.RLock()

    def load(self) -> None:
        with self._guard:
            found = map(
                decode_cluster_record, self.home.target.load_notes(self.home.project_name, cluster_records.ROLE)
            )
            self.cluster_records = {cluster_record.identity: cluster_record for cluster_record in found}

    def close(self) -> None:
        self.clients.keep(())

    def cluster_refs(self, revision: SharedRevision) -> list[ClusterRef]:
        addresses, known = revision.addresses, self.cluster_records
        if self.home.state_file:
            identities = stand_ins(
                addresses,
                {key: cluster_record.addresses for key, cluster_record in known.items()},
                revision.project.config.context,
            )
        else:
            learnt = {**self._learnt, Address(): HOME_IDENTITY}
            identities = {
                name: learnt.get(address) or on_record(address, known.values()) for name, address in addresses.items()
            }
        return cluster_refs_of(addresses, identities, revision.layout.on_cluster if revision.layout else (), known)

    def reach(self, cluster_ref: ClusterRef, revision: SharedRevision) -> Destination:
        """Nothing is done to a cluster until it has shown that it is the one that is meant."""
        enrol = partial(self.enrol, cluster_ref, revision)
        if cluster_ref.is_home:
            return replace(self.home, enrol=enrol)
        if isinstance(home := self.home.target, StateTarget):
            target = self._sections.setdefault(cluster_ref.identity, StateTarget(home.store, cluster_ref.identity))
        else:
            assert cluster_ref.address is not None
            self._verify(
                cluster_ref, revision, target := self.clients.target(route_to(cluster_ref.address, revision.home))
            )
        return Destination(target, self.home.project_name, self.home.state_file, enrol=enrol)

    def revise(self, identity: str, cluster_record: ClusterRecord | None) -> None:
        """A cluster record that lists no Apps is removed."""
        cluster_record = cluster_record if cluster_record and cluster_record.app_refs else None
        with self._guard:
            if cluster_record != self.cluster_records.get(identity):
                data = msgspec.json.encode(cluster_record) if cluster_record else None
                self.home.target.revise_note(self.home.project_name, cluster_records.ROLE, identity, lambda _: data)
                self.cluster_records = {
                    key: other for key, other in {**self.cluster_records, identity: cluster_record}.items() if other
                }

    @cached_property
    def _home_identities(self) -> list[str]:
        return _identities(self.home.target)

    def _verify(self, cluster_ref: ClusterRef, revision: SharedRevision, target: Target) -> None:
        found, known = _identities(target), self.cluster_records
        if cluster_ref.identity in found:
            return
        if not cluster_ref.names:
            raise TargetError(f"{target.description} now leads to another cluster")
        is_home = not set(found).isdisjoint(self._home_identities)
        identity = (
            HOME_IDENTITY if is_home else next((candidate for candidate in found if candidate in known), found[0])
        )
        others = (
            sorted(revision.addresses.keys() & known[identity].addresses.keys() - set(cluster_ref.names))
            if identity in known
            else []
        )
        if cluster_ref.identity in known and (is_home or others) and not self._adopt:
            other = f"the Cluster {others[0]}" if others else "the home cluster"
            raise WrongClusterError(
                f"{target.description} has come to lead to {other}.\n"
                "Mend the kubeconfig. If that is meant, pass --adopt."
            )
        assert cluster_ref.address is not None
        self._learnt[cluster_ref.address] = identity
        raise Reassignment

    def enrol(
        self, cluster_ref: ClusterRef, revision: SharedRevision, records: Collection[Inventory], is_saved: bool
    ) -> None:
        """A cluster record lists an App before its inventory is first saved, and until that is deleted."""
        old = self.cluster_records.get(cluster_ref.identity)
        arrived = {app_ref.key for app_ref in (old.app_refs if old else ()) if app_ref.has_arrived}
        app_refs = {
            record.key: app_ref_of(record, record.key in arrived)
            for record in records
            if record.cluster and record.is_stored
        }
        if not is_saved:
            app_refs |= {app_ref.key: app_ref for app_ref in (old.app_refs if old else ())}
        addresses = {
            name: address
            for name, address in (old.addresses if old else {}).items()
            if any(key.cluster == name for key in app_refs)
        }
        addresses |= {name: revision.addresses[name] for name in cluster_ref.names if name in revision.addresses}
        if not addresses and cluster_ref.address:
            addresses = {cluster_ref.name: cluster_ref.address}
        has_departed = any(name not in cluster_ref.names for name in addresses)
        beside = {
            *(old.beside if old else ()),
            *(() if has_departed else cluster_ref.unsure),
        } & revision.addresses.keys()
        cluster_record = ClusterRecord(
            identity=cluster_ref.identity,
            addresses=addresses,
            origin=old.origin if old and old.origin.reads_same_files(revision.origin) else revision.origin,
            app_refs=tuple(app_refs[key] for key in sorted(app_refs)),
            beside=tuple(sorted(beside)),
        )
        self.revise(cluster_ref.identity, cluster_record)


def _identities(target: Target) -> list[str]:
    """With no right to read a Namespace, a cluster is known by its address."""
    uids = target.identities()
    return [*(uids[name] for name in sorted(uids, key=lambda name: name != "kube-system")), key_of(target.description)]
