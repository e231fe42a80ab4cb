"""`gitops forget`: gives up on instances that cannot be deleted. Their objects stay where they are."""

from __future__ import annotations

from gitops.assets.publication import load_publications, save_publication
from gitops.core.structs import replace
from gitops.core.wording import suggestion
from gitops.errors import UsageError
from gitops.fleet.cluster_identities import HOME_IDENTITY
from gitops.fleet.run import Fleet
from gitops.inventory.cluster_records import Tenant
from gitops.model import InstanceKey


def forget(fleet: Fleet, name: str) -> list[InstanceKey]:
    """`name` is a Cluster, an App, an Asset or `APP@CLUSTER`."""
    project, roster = fleet.home.project, fleet.roster
    project.refuse(fleet.home.input_problems())
    seats = [seat for seat in roster.seats.values() if seat.identity != HOME_IDENTITY]
    # A Cluster that is in Git may have come to lead to another cluster than its seat is for, which only it can tell.
    if any(one is not other and one.addresses.keys() & other.addresses.keys() for one in seats for other in seats):
        fleet.survey(lambda _: None)
    in_use = {site.identity for site in fleet.many.coordinator.sites() if site.names} if seats else set()
    has_doubt = bool(seats) and any(not site.identity for site in fleet.many.coordinator.sites())

    def names(one: Tenant) -> set[str]:
        return {
            one.cluster,
            *(str(InstanceKey(app, at)) for app in ("", one.app, *one.groups) for at in ("", one.cluster)),
        }

    forgotten = []
    for seat in seats:
        is_gone = seat.identity not in in_use and not (
            has_doubt and seat.addresses.keys() & project.layout.clusters.keys()
        )
        going = [
            one for one in (seat.tenants if is_gone else fleet.many.coordinator.leaving(seat)) if name in names(one)
        ]
        roster.revise(seat.identity, replace(seat, tenants=tuple(one for one in seat.tenants if one not in going)))
        forgotten += [one.key for one in going]
    forgotten += _forget_asset(fleet, name.removeprefix("Asset/"))
    if not forgotten:
        known = {one for seat in seats for tenant in seat.tenants for one in names(tenant)} - {""}
        if name in known or any(name in (key.app, key.app.rpartition("/")[2]) for key in project.layout.placements):
            raise UsageError(
                f"{name} is still wanted. Take it out of Git first: only what is Deleting can be forgotten."
            )
        raise UsageError(f"Nothing named {name} is being deleted.{suggestion(name, known)}")
    return forgotten


def _forget_asset(fleet: Fleet, name: str) -> list[InstanceKey]:
    """One that is still in Git gives up only on the buckets that it has left."""
    target = fleet.home.target
    project = fleet.home.destination.project_name
    key = InstanceKey(f"Asset/{name}")
    if (old := load_publications(target, project).get(name)) is None:
        return []
    is_wanted = any(one.app == key.app for one in fleet.home.project.layout.placements)
    here = tuple(one for one in old.leftovers if one.bucket.place == old.bucket.place)
    new = replace(old, leftovers=here) if is_wanted else None
    save_publication(target, project, name, new)
    return [key] if new != old else []
