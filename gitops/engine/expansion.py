"""Renders a project for one cluster: from its own manifests and Apps, or else from its entry point."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from gitops.apps.expansion import Expansion
from gitops.apps.placement import Layout
from gitops.apps.values import Lookup
from gitops.errors import GitopsError
from gitops.model import Origin
from gitops.project import provenance
from gitops.project.charts import Deployed
from gitops.project.cluster_ref import HOME, ClusterRef
from gitops.project.project import Project
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.schema.kinds import Kinds, builtin_kinds
from gitops.reconcile.target import Target


def expand(
    project: Project,
    kinds: Kinds,
    cluster: Target | None = None,
    cluster_ref: ClusterRef = HOME,
    home: Lookup | None = None,
    deployed: Deployed | None = None,
    layout: Layout | None = None,
) -> Expansion:
    """For any cluster but the home cluster, `home` and `layout` are from the home cluster's expansion."""
    if project.entry_point is None:
        return project.expansion(kinds, cluster, cluster_ref=cluster_ref, home=home, deployed=deployed)
    from gitops.readers import entry_point

    if cluster_ref.is_home:
        return entry_point.expand_home(project, kinds, cluster, cluster_ref, deployed)
    layout = layout or entry_point.first_layout(project, builtin_kinds(), None, home)
    return entry_point.expand_other(project, kinds, cluster, cluster_ref, deployed, layout)


def origin_of(project: Project, state_file: Path | None, inventory: Inventory | None = None) -> Origin:
    """An entry point is recorded by its full name, however it was given. `destroy` may name one that has gone."""
    if (name := project.entry_point) is not None:
        from gitops.readers.entry_point import root_of

        with suppress(GitopsError):
            name = root_of(project).name or "."
    return provenance.origin_of(project, state_file, inventory, name or "")
