"""The clusters that a project has instances on: who they are, how they are reached, and the seats that say so."""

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
from gitops.fleet.cluster_identities import HOME_IDENTITY, address_of, on_record, sites_of, stand_ins
from gitops.inventory import cluster_records
from gitops.inventory.cluster_records import Address, Seat, decode_seat, tenant_of
from gitops.model import Origin
from gitops.project.cluster_ref import Site
from gitops.project.destination import Destination
from gitops.project.project import Project
from gitops.reconcile.inventory import Record
from gitops.reconcile.target import Target
from gitops.sources.cache import key_of
from gitops.targets.state.target import StateTarget


class Reseated(Exception):
    """The cluster has told who it is, and the sites have to be worked out again."""


class Revision(Struct, frozen=True, dict=True):
    """What all the clusters share of one reading of the source."""

    project: Project
    layout: Layout | None  # None when destroying.
    home: Lookup
    origin: Origin

    @cached_property
    def addresses(self) -> dict[str, Address]:
        clusters = self.layout.clusters if self.layout else {}
        return {name: address_of(cluster, self.project.namespace) for name, cluster in clusters.items()}


class Roster:
    def __init__(self, home: Destination, project: Project, stop: threading.Event | None) -> None:
        self.home, self._adopt = home, project.options.adopt
        self.clients = Clients(project.options, project.record_namespace, stop)
        self.seats: Mapping[str, Seat] = {}
        self._learnt: dict[Address, str] = {}
        self._sections: dict[str, Target] = {}
        self._guard = threading.RLock()

    def load(self) -> None:
        with self._guard:
            found = map(decode_seat, self.home.target.load_notes(self.home.project_name, cluster_records.ROLE))
            self.seats = {seat.identity: seat for seat in found}

    def close(self) -> None:
        self.clients.keep(())

    def sites(self, revision: Revision) -> list[Site]:
        addresses, known = revision.addresses, self.seats
        if self.home.state_file:
            identities = stand_ins(
                addresses, {key: seat.addresses for key, seat in known.items()}, revision.project.config.context
            )
        else:
            learnt = {**self._learnt, Address(): HOME_IDENTITY}
            identities = {name: learnt.get(one) or on_record(one, known.values()) for name, one in addresses.items()}
        return sites_of(addresses, identities, revision.layout.on_cluster if revision.layout else (), known)

    def reach(self, site: Site, revision: Revision) -> Destination:
        """Nothing is done to a cluster until it has shown that it is the one that is meant."""
        enrol = partial(self.enrol, site, revision)
        if site.is_home:
            return replace(self.home, enrol=enrol)
        if isinstance(home := self.home.target, StateTarget):
            target = self._sections.setdefault(site.identity, StateTarget(home.store, site.identity))
        else:
            assert site.address is not None
            self._verify(site, revision, target := self.clients.target(route_to(site.address, revision.home)))
        return Destination(target, self.home.project_name, self.home.state_file, enrol=enrol)

    def revise(self, identity: str, seat: Seat | None) -> None:
        """A seat with no tenants is removed."""
        seat = seat if seat and seat.tenants else None
        with self._guard:
            if seat != self.seats.get(identity):
                data = msgspec.json.encode(seat) if seat else None
                self.home.target.revise_note(self.home.project_name, cluster_records.ROLE, identity, lambda _: data)
                self.seats = {key: one for key, one in {**self.seats, identity: seat}.items() if one}

    @cached_property
    def _home_identities(self) -> list[str]:
        return _identities(self.home.target)

    def _verify(self, site: Site, revision: Revision, target: Target) -> None:
        found, known = _identities(target), self.seats
        if site.identity in found:
            return
        if not site.names:
            raise TargetError(f"{target.description} now leads to another cluster")
        is_home = not set(found).isdisjoint(self._home_identities)
        identity = HOME_IDENTITY if is_home else next((one for one in found if one in known), found[0])
        others = (
            sorted(revision.addresses.keys() & known[identity].addresses.keys() - set(site.names))
            if identity in known
            else []
        )
        if site.identity in known and (is_home or others) and not self._adopt:
            other = f"the Cluster {others[0]}" if others else "the home cluster"
            raise WrongClusterError(
                f"{target.description} has come to lead to {other}.\n"
                "Mend the kubeconfig. If that is meant, pass --adopt."
            )
        assert site.address is not None
        self._learnt[site.address] = identity
        raise Reseated

    def enrol(self, site: Site, revision: Revision, records: Collection[Record], is_saved: bool) -> None:
        """A seat lists an instance before its record is saved, and until that is gone."""
        old = self.seats.get(site.identity)
        arrived = {one.key for one in (old.tenants if old else ()) if one.has_arrived}
        tenants = {one.key: tenant_of(one, one.key in arrived) for one in records if one.cluster and one.is_stored}
        if not is_saved:
            tenants |= {one.key: one for one in (old.tenants if old else ())}
        addresses = {
            name: one
            for name, one in (old.addresses if old else {}).items()
            if any(key.cluster == name for key in tenants)
        }
        addresses |= {name: revision.addresses[name] for name in site.names if name in revision.addresses}
        if not addresses and site.address:
            addresses = {site.name: site.address}
        has_departed = any(name not in site.names for name in addresses)
        beside = {*(old.beside if old else ()), *(() if has_departed else site.unsure)} & revision.addresses.keys()
        seat = Seat(
            identity=site.identity,
            addresses=addresses,
            origin=old.origin if old and old.origin.reads_same_files(revision.origin) else revision.origin,
            tenants=tuple(tenants[key] for key in sorted(tenants)),
            beside=tuple(sorted(beside)),
        )
        self.revise(site.identity, seat)


def _identities(target: Target) -> list[str]:
    """With no right to read a Namespace, a cluster is known by its address."""
    uids = target.identities()
    return [*(uids[name] for name in sorted(uids, key=lambda name: name != "kube-system")), key_of(target.description)]
