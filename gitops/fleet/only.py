"""`--only`: whether its names mean anything, and which clusters it leaves to visit."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from gitops.core.wording import suggestion
from gitops.errors import UsageError
from gitops.fleet.registry import ClusterRegistry
from gitops.inventory.cluster_records import app_ref_of
from gitops.model import InstanceKey
from gitops.project.cluster_ref import ClusterRef
from gitops.project.project import Project
from gitops.reconcile.changes import Policy

if TYPE_CHECKING:
    from gitops.fleet.coordinator import Coordinator

# Each instance's cluster, with its own name and those of its groups.
Known = Collection[tuple[str, tuple[str, ...]]]


def placed(project: Project) -> Known:
    return [(key.cluster, placement.lineage) for key, placement in project.layout.placements.items()]


def check_only(project: Project, registry: ClusterRegistry, destroying: bool) -> None:
    if project.only:
        records = registry.home.target.load_records(registry.home.project_name, to_save=False)
        app_refs = [
            *map(app_ref_of, records),
            *(app_ref for cluster_record in registry.cluster_records.values() for app_ref in cluster_record.app_refs),
        ]
        if not destroying:
            project.refuse(project.layout.problems)
        check_names(
            project.only,
            [
                *(() if destroying else placed(project)),
                *((app_ref.cluster, (*app_ref.groups, app_ref.app)) for app_ref in app_refs),
            ],
        )


def check_names(only: Collection[InstanceKey], known: Known) -> None:
    """A misspelt name would choose nothing, and the run would pass for one with no changes."""
    for key in only:
        if not any(Policy("", only=(key,)).chooses(cluster, lineage) for cluster, lineage in known):
            names = {
                str(InstanceKey(name, at))
                for cluster, lineage in known
                for name in ("", *lineage)
                for at in ("", cluster)
            }
            raise UsageError(f"--only {key} names no App, or none on that cluster.{suggestion(str(key), names - {''})}")


def is_chosen(cluster_ref: ClusterRef, coordinator: Coordinator) -> bool:
    if not (only := coordinator.revision.project.only):
        return True
    if cluster_ref.is_home and any(not key.cluster for key in only):
        return True
    layout, cluster_record = coordinator.revision.layout, coordinator.registry.cluster_records.get(cluster_ref.identity)
    known = [
        (name, placement.lineage)
        for name in cluster_ref.names
        if layout
        for placement in layout.on_cluster.get(name, ())
    ]
    known += [
        (app_ref.cluster, (*app_ref.groups, app_ref.app))
        for app_ref in (cluster_record.app_refs if cluster_record else ())
    ]
    return any(Policy("", only=only).chooses(cluster, lineage) for cluster, lineage in known)
