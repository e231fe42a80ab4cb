"""What the clusters' cycles know of each other during one revision."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import partial

from gitops.apps.expansion import Expansion
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.engine import Cycle
from gitops.errors import GitopsError, InputError, LockedError, OlderCommitError, Problem
from gitops.events import Listener, silent
from gitops.fleet.cluster_identities import HOME_IDENTITY
from gitops.fleet.registry import Revision, Roster
from gitops.fleet.rollout import Rollouts
from gitops.inventory.cluster_records import Seat, Tenant
from gitops.model import InstanceKey, ObjectId
from gitops.project import provenance
from gitops.project.boundaries import abandoned_folders
from gitops.project.cluster_ref import Outside, Site
from gitops.project.destination import Destination
from gitops.reconcile.health.app_status import Standing, standing_of
from gitops.reconcile.inventory import Record


class Coordinator:
    def __init__(self, home: Cycle, roster: Roster, revision: Revision, standings: dict[str, list[Standing]]) -> None:
        """`standings` is by site, and may be that of the revision before."""
        self.home, self.roster, self.revision, self._standings = home, roster, revision, standings
        self._placements = revision.layout.placements if revision.layout else {}
        self.rollouts = Rollouts(revision.layout.rollouts if revision.layout else {}, self._cycle_on)
        self.cleared: Collection[str] = ()  # The identities of the clusters that a diff takes to be done with.
        self.spares_moves = not revision.project.options.allow_delete  # A diff takes every move to succeed.
        self.places: dict[str, list[InstanceKey]] = {}  # By App.
        for key in (one for one in self._placements if one.is_app):
            self.places.setdefault(key.app, []).append(key)
        self._sizes = {key: self._size(seat) for key, seat in roster.seats.items()}
        self._whole = (sum(going for going, _ in self._sizes.values()), sum(all_ for _, all_ in self._sizes.values()))

    def sites(self) -> list[Site]:
        return self.roster.sites(self.revision)

    def cycle(self, site: Site, listener: Listener) -> Cycle:
        """Raises Reseated, or why the cluster cannot be reached."""
        return self.cycle_at(site, self.roster.reach(site, self.revision), listener)

    def cycle_at(self, site: Site, destination: Destination, listener: Listener) -> Cycle:
        return replace(
            self.home,
            destination=destination,
            listener=listener,
            site=site,
            home=None if site.is_home else self.revision.home,
            outside=partial(self.outside, site),
        )

    def outside(self, site: Site) -> Outside:
        going, size = self._sizes.get(site.identity, (0, 0))
        elsewhere = self._whole[0] - going, self._whole[1] - size
        outside = Outside(self.rollouts.waiting(site.names), self.moves(site), elsewhere)
        if not site.is_home:
            return outside
        return replace(outside, pinned={**outside.pinned, **self.pins()}, standings=list(self._children(site)))

    def moves(self, site: Site) -> dict[ObjectId | str, str]:
        """An App that leaves this cluster for others stays until it has arrived on one, so that it runs somewhere."""
        if not self.spares_moves:
            return {}
        seat, here = self.roster.seats.get(site.identity), {"", *site.names}
        leaving = self.places if site.is_home else {one.app for one in self.leaving(seat)}
        bound_for = {
            app: places
            for app in leaving
            if (places := self.places.get(app)) and here.isdisjoint(key.cluster for key in places)
        }
        seats = self.roster.seats.values() if bound_for else ()
        arrived = {one.key for other in seats for one in other.tenants if one.has_arrived}
        return {
            app: f"it stays until {listed(places, 3)} is applied. To delete it first, pass --allow-delete."
            for app, places in bound_for.items()
            if arrived.isdisjoint(places)
        }

    def pins(self) -> dict[ObjectId | str, str]:
        """What the home cluster has to keep for the others' sake."""
        pins: dict[ObjectId | str, str] = {}
        for seat in (one for one in self.roster.seats.values() if one.identity != HOME_IDENTITY):
            is_cleared = seat.identity in self.cleared
            for name, address in seat.addresses.items():
                if address.secret_id and (not is_cleared or self.revision.addresses.get(name) == address):
                    pins[address.secret_id] = f"the Cluster {name} still has instances, and is reached through it."
            for tenant in () if is_cleared else self.leaving(seat):
                pins |= dict.fromkeys(tenant.groups, f"its group waits for {tenant.key.title} to go.")
        return pins

    def leaving(self, seat: Seat | None) -> list[Tenant]:
        layout = self.revision.layout
        unplaced = (one for one in (seat.tenants if seat else ()) if one.key not in self._placements)
        return [
            one
            for one in unplaced
            if not self._is_extra_of_a_group(one) and not (layout and layout.is_unknown(one.key, one.groups))
        ]

    def tell(self, site: Site, records: Iterable[Record]) -> None:
        self._standings[site.key] = [
            standing_of(one) for one in records if one.cluster and (one.is_stored or one.key in self._placements)
        ]

    def tell_failure(self, site: Site, error: GitopsError) -> tuple[list[Problem], list[Standing]]:
        """Gives the error as the user is to see it, and what it makes of the cluster's instances."""
        name, seat = site.name or "home", self.roster.seats.get(site.identity)
        leaving = self.leaving(seat) if site.names else list(seat.tenants if seat else ())
        problems = [replace(one, message=f"Cluster {name}: {one.message}") for one in error.problems]
        if leaving and not isinstance(error, LockedError | InputError | OlderCommitError):
            what = name if not site.names or len(leaving) > 1 else leaving[0].key
            message = f"{listed([one.key for one in leaving], 5)} stays Deleting until its cluster can be reached."
            problems.append(Problem("StillDeleting", f"{message} To give up on it, run: gitops forget {what}"))
        cause = problems[0].message
        standings = [
            Standing(key, one.groups, "Error", cause)
            for key, one in self._placements.items()
            if key.cluster in site.names
        ]
        standings += [Standing(one.key, one.groups, "Deleting", cause) for one in leaving]
        self._standings[site.key] = standings
        return problems, standings

    @property
    def unreached(self) -> list[Standing]:
        """After a survey, which tells of nothing else."""
        return [one for found in self._standings.values() for one in found]

    def _children(self, home: Site) -> Iterator[Standing]:
        """What has not been heard of is on its way, unless it is not this run's to hear of."""
        options = self.revision.project.options
        known = {one.key: one for site, found in list(self._standings.items()) if site for one in found}
        listed_ = {one.key for seat in self.roster.seats.values() for one in seat.tenants}
        yield from (one for key, one in known.items() if one.groups and (key in self._placements or key in listed_))
        for key, one in () if options.only or options.shard[1] > 1 else self._placements.items():
            if (
                one.groups
                and key.cluster
                and key.cluster not in home.names
                and key not in known
                and not one.is_suspended
            ):
                yield Standing(key, one.groups, "Processing")

    def _is_extra_of_a_group(self, tenant: Tenant) -> bool:
        groups = [name.removeprefix("Extras/") for name in (*tenant.groups, tenant.app) if name.startswith("Extras/")]
        return any(InstanceKey(group, tenant.cluster) in self._placements for group in groups)

    def _size(self, seat: Seat) -> tuple[int, int]:
        return sum(one.objects for one in self.leaving(seat)), sum(one.objects for one in seat.tenants)

    def _cycle_on(self, cluster: str) -> Cycle:
        return self.cycle(next(site for site in self.sites() if cluster in site.names), silent)


def revision_of(home: Cycle, expansion: Expansion, roster: Roster) -> Revision:
    project = home.project
    origin = provenance.origin_of(project, home.destination.state_file, None)
    seats = (seat for seat in roster.seats.values() if seat.origin.reads_same_files(origin))
    project.refuse(abandoned_folders(expansion, (tenant for seat in seats for tenant in seat.tenants)))
    return Revision(project, project.layout, expansion.lookup, origin)
