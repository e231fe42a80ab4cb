"""Checks the names given to `--only`. A misspelt one would select nothing, and look like a run with no changes."""

from __future__ import annotations

from collections.abc import Collection

from gitops.core.wording import suggestion
from gitops.engine.registry import ClusterRegistry
from gitops.errors import UsageError
from gitops.inventory.cluster_records import app_ref_of
from gitops.model import InstanceKey
from gitops.project.project import Project
from gitops.reconcile.changes import Policy

# Each instance's cluster, with its own name and those of its groups.
Known = Collection[tuple[str, tuple[str, ...]]]


def placed(project: Project) -> Known:
    return [(key.cluster, placement.lineage) for key, placement in project.layout.placements.items()]


def check_only(project: Project, registry: ClusterRegistry, destroying: bool) -> None:
    if project.only:
        inventories = registry.home.target.load_inventories(registry.home.project_name, for_update=False)
        known = [(app.cluster, app.lineage) for app in (*map(app_ref_of, inventories), *registry.all_apps())]
        if not destroying:
            project.refuse(project.layout.problems)
            known += placed(project)
        check_names(project.only, known)


def check_names(only: Collection[InstanceKey], known: Known) -> None:
    for key in only:
        if not any(Policy("", only=(key,)).chooses(cluster, lineage) for cluster, lineage in known):
            names = {name for cluster, lineage in known for name in selectors_of(cluster, lineage)}
            raise UsageError(f"--only {key} names no App, or none on that cluster.{suggestion(str(key), names)}")


def selectors_of(cluster: str, lineage: tuple[str, ...]) -> set[str]:
    """Each way to name an instance: `APP`, `APP@CLUSTER` and `@CLUSTER`, and the same with its groups."""
    return {str(InstanceKey(name, at)) for name in ("", *lineage) for at in ("", cluster)} - {""}
