"""Checks the names given to `--only`. A misspelt one would select nothing, and look like a run with no changes."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from gitops.apps.placement import Layout
from gitops.core.wording import listed, suggestion
from gitops.engine.registry import ClusterRegistry
from gitops.errors import UsageError
from gitops.inventory.cluster_records import app_ref_of
from gitops.model import InstanceKey, is_named
from gitops.project.project import Project
from gitops.reconcile.changes import Policy

# Each instance's cluster, with its own name and those of its groups.
Known = Collection[tuple[str, tuple[str, ...]]]


def placed(layout: Layout) -> Known:
    return [(key.cluster, placement.lineage) for key, placement in layout.placements.items()]


def check_only(project: Project, registry: ClusterRegistry, layout: Layout | None) -> None:
    """`destroy` has no layout."""
    inventories = registry.home.target.load_inventories(registry.home.project_name, for_update=False)
    known = [(app.cluster, app.lineage) for app in (*map(app_ref_of, inventories), *registry.all_apps())]
    if layout:
        project.refuse(layout.problems)
        known += placed(layout)
    check_names(project.only, known)


def full_name(name: str, apps: Iterable[str]) -> str:
    """The App that a name means, or "" if there is none."""
    found = sorted({app for app in apps if is_named(app, name)})
    if name not in found and len(found) > 1:
        raise UsageError(f"{name} could mean {listed(found, 8)}. Name one in full.")
    return name if name in found else next(iter(found), "")


def check_names(only: Collection[InstanceKey], known: Known) -> None:
    for key in only:
        full_name(key.app, (app for _, lineage in known for app in lineage))
        if not any(Policy("", only=(key,)).chooses(cluster, lineage) for cluster, lineage in known):
            names = {name for cluster, lineage in known for name in selectors_of(cluster, lineage)}
            raise UsageError(f"--only {key} names no App, or none on that cluster.{suggestion(str(key), names)}")


def selectors_of(cluster: str, lineage: tuple[str, ...]) -> set[str]:
    """Each way to name an instance: `APP`, `APP@CLUSTER` and `@CLUSTER`, and the same with its groups."""
    short = (app.rpartition("/")[2] for app in lineage if InstanceKey(app).is_deployer)
    return {str(InstanceKey(name, at)) for name in ("", *lineage, *short) for at in ("", cluster)} - {""}
