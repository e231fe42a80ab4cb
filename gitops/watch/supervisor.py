"""Keeps a member at work on each cluster that is this shard's."""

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
from gitops.fleet.registry import Roster
from gitops.model import ObjectId
from gitops.project.cluster_ref import HOME, Site
from gitops.project.project import Project
from gitops.reconcile.health.app_status import Standing
from gitops.reconcile.inventory import Record
from gitops.watch.cluster_worker import Member, look_ahead
from gitops.watch.expiry import NEVER
from gitops.watch.reconciler import Enforcer
from gitops.watch.state import WatchState

_WIND_DOWN = 5.0


class Supervisor:
    """Only the home cluster's thread calls it."""

    def __init__(self, state: WatchState, roster: Roster) -> None:
        self.roster, self._state, self._options = roster, state, state.first.options
        self._coordinator: Coordinator | None = None
        self._home, self._is_home_outdated = HOME, False
        self._members: dict[str, Member] = {}
        self._parting: dict[str, Member] = {}
        self._standings: dict[str, list[Standing]] = {}
        self._next_load = 0.0
        state.destination = replace(state.destination, enrol=self._enrol_home)

    @property
    def expires_at(self) -> float:
        return 0 if self._is_home_outdated else min((one.expiry.at for one in self._members.values()), default=NEVER)

    def take_expiry(self) -> bool:
        is_outdated, self._is_home_outdated = self._is_home_outdated, False
        return any([is_outdated, *(one.expiry.take() for one in self._members.values())])

    def as_home(self, cycle: Cycle) -> Cycle:
        return replace(cycle, site=self._home)

    def accept(self, cycle: Cycle, expansion: Expansion) -> Cycle:
        """Hands a revision on. Gives the home cluster's cycle, as one of the fleet."""
        if not self.roster.seats and not any(cycle.project.layout.on_cluster):
            self.close()
            return replace(cycle, site=HOME)
        self._coordinator = coordinator = Coordinator(
            cycle, self.roster, revision_of(cycle, expansion, self.roster), self._standings
        )
        self._arrange(coordinator)
        self._is_home_outdated = False
        return coordinator.cycle_at(self._home, cycle.destination, cycle.listener)

    def attend(self, enforcer: Enforcer | None) -> None:
        if (coordinator := self._coordinator) is None:
            return
        if crashes := [error for one in (*self._members.values(), *self._parting.values()) for error in one.crash]:
            raise crashes[0]
        # Another shard, or `gitops forget`, may have changed the seats.
        if time.monotonic() >= self._next_load:
            self._next_load = time.monotonic() + self._options.interval
            self.roster.load()
        self._arrange(coordinator)
        if enforcer:
            look_ahead(coordinator, self._home, enforcer)

    def close(self) -> None:
        members = [*self._members.values(), *self._parting.values()]
        deadline = time.monotonic() + _WIND_DOWN
        for member in members:
            member.stop()
        self.roster.close()
        for member in members:
            member.thread.join(max(0, deadline - time.monotonic()))
        self._coordinator, self._home, self._members, self._parting = None, HOME, {}, {}

    def _arrange(self, coordinator: Coordinator) -> None:
        home, *others = coordinator.sites()
        self._home, self._is_home_outdated = home, self._is_home_outdated or _essence(home) != _essence(self._home)
        routes = {site.key: self._route(site, coordinator) for site in others}
        # Every shard has to know who a new Cluster is, lest two of them take it for theirs.
        ours = {
            site.key: site
            for site in others
            if not site.identity or (self._is_ours(site, coordinator) and is_chosen(site, coordinator))
        }
        for key, member in list(self._members.items()):
            if key not in ours or member.route != routes[key] or not member.thread.is_alive():
                member.stop()
                self._parting[key] = self._members.pop(key)
        self.roster.clients.keep(routes.values())
        self._parting = {key: one for key, one in self._parting.items() if one.thread.is_alive() or one.crash}
        for key in self._standings.keys() - ours.keys():
            del self._standings[key]
        for key, site in ours.items():
            if key in self._members:
                self._members[key].accept(coordinator, site)
            elif key not in self._parting:
                self._members[key] = Member(self._state, coordinator, site, routes[key], self._state.inbox.wake)

    def _is_ours(self, site: Site, coordinator: Coordinator) -> bool:
        """The Clusters are dealt out in the order of their names. Their Leases settle any disagreement."""
        index, count = self._options.shard
        names = sorted(coordinator.revision.addresses) if count > 1 else []
        number = names.index(site.name) if site.name in names else zlib.crc32(site.identity.encode())
        return number % count == index

    def _route(self, site: Site, coordinator: Coordinator) -> Route | None:
        with suppress(GitopsError):
            return (
                route_to(site.address, coordinator.revision.home)
                if site.address and not self.roster.home.state_file
                else None
            )
        return None

    def _enrol_home(self, records: Collection[Record], is_saved: bool) -> None:
        if self._coordinator:
            self.roster.enrol(self._home, self._coordinator.revision, records, is_saved)


def named_at_home(project: Project) -> Iterator[ObjectId]:
    """The Secrets and ConfigMaps that other clusters may take from the home one."""
    layout = project.layout
    yield from filter(None, (address_of(one, project.namespace).secret_id for one in layout.clusters.values()))
    for thing in (one.thing for one in layout.placements.values() if one.key.cluster):
        namespace, values = (thing.namespace, thing.objects_read) if isinstance(thing, App) else (None, ())
        named = filter(None, (thing.source.secret, *values))
        yield from (one.id(namespace or project.namespace) for one in named)


def _essence(site: Site) -> object:
    return site.names, site.former, (site.unsure, site.doubt) if site.former else None
