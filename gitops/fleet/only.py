"""`--only`: whether its names mean anything, and which clusters it leaves to visit."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from gitops.core.wording import suggestion
from gitops.errors import UsageError
from gitops.fleet.registry import Roster
from gitops.inventory.cluster_records import tenant_of
from gitops.model import InstanceKey
from gitops.project.cluster_ref import Site
from gitops.project.project import Project
from gitops.reconcile.changes import Policy

if TYPE_CHECKING:
    from gitops.fleet.coordinator import Coordinator

# Each instance's cluster, with its own name and those of its groups.
Known = Collection[tuple[str, tuple[str, ...]]]


def placed(project: Project) -> Known:
    return [(key.cluster, one.lineage) for key, one in project.layout.placements.items()]


def check_only(project: Project, roster: Roster, destroying: bool) -> None:
    if project.only:
        records = roster.home.target.load_records(roster.home.project_name, to_save=False)
        tenants = [*map(tenant_of, records), *(tenant for seat in roster.seats.values() for tenant in seat.tenants)]
        if not destroying:
            project.refuse(project.layout.problems)
        check_names(
            project.only,
            [*(() if destroying else placed(project)), *((one.cluster, (*one.groups, one.app)) for one in tenants)],
        )


def check_names(only: Collection[InstanceKey], known: Known) -> None:
    """A misspelt name would choose nothing, and the run would pass for one with no changes."""
    for one in only:
        if not any(Policy("", only=(one,)).chooses(cluster, lineage) for cluster, lineage in known):
            names = {
                str(InstanceKey(name, at))
                for cluster, lineage in known
                for name in ("", *lineage)
                for at in ("", cluster)
            }
            raise UsageError(f"--only {one} names no App, or none on that cluster.{suggestion(str(one), names - {''})}")


def is_chosen(site: Site, coordinator: Coordinator) -> bool:
    if not (only := coordinator.revision.project.only):
        return True
    if site.is_home and any(not one.cluster for one in only):
        return True
    layout, seat = coordinator.revision.layout, coordinator.roster.seats.get(site.identity)
    known = [(name, one.lineage) for name in site.names if layout for one in layout.on_cluster.get(name, ())]
    known += [(one.cluster, (*one.groups, one.app)) for one in (seat.tenants if seat else ())]
    return any(Policy("", only=only).chooses(cluster, lineage) for cluster, lineage in known)
