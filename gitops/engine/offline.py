"""`render`: the desired objects of every cluster, without connecting to the clusters."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import closing, nullcontext

from gitops.apps.expansion import Expansion
from gitops.core.reasons import WarningReason
from gitops.engine.cycle import count_skipped
from gitops.engine.expansion import expand
from gitops.engine.only import check_names, placed
from gitops.errors import Problem
from gitops.events import Began, Listener
from gitops.model import AppResource, Notice, Origin
from gitops.project.charts import Deployed
from gitops.project.cluster_ref import ClusterRef
from gitops.project.destination import flags_name_a_cluster, open_cluster
from gitops.project.instances import desired_of
from gitops.project.project import Project
from gitops.reconcile.desired import Desired
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.reconcile.target import Target


def render(project: Project, listener: Listener) -> tuple[list[AppResource], list[Notice]]:
    """Asks the home cluster for its kinds only if a flag names it, so that rendering needs no credentials."""
    target = open_cluster(project, threading.Event()) if flags_name_a_cluster(project) else None
    with closing(target) if target else nullcontext():
        listener(Began(project.source.description, f"the kinds of {target.description}" if target else "none"))
        home = _expand_home(project, target)
        clusters = list(_render_clusters(project, target, home))
    project.refuse(problem for _, problems in clusters for problem in problems)
    check_names(project.only, placed(home.layout))
    policy = project.policy("")
    resources: list[AppResource] = []
    warnings: list[Notice] = []
    failures: list[Problem] = []
    skipped: set[str] = set()
    for desired, _ in clusters:
        chosen = {key for key, instance in desired.by_key.items() if policy.chooses(key.cluster, instance.lineage)}
        for id, resource in desired.graph.resources.items():
            if (key := desired.instance_of[id].key) in chosen and not key.is_asset:
                resources.append(AppResource(id._replace(cluster=key.cluster), resource.manifest, resource.location))
                resources[-1].app = key.app
        for instance in desired.instances:
            failures += instance.problems if instance.key in chosen else ()
            skipped |= instance.skipped_files
        warnings += desired.warnings
    project.refuse(problem for problem in failures if problem.reason != WarningReason.NOT_EXPANDED)
    count_skipped(sorted(skipped), listener)
    for problem in failures:
        warnings.append(Notice(problem.reason, f"{problem.message}, so it is left out", None, problem.location))
    return resources, list(dict.fromkeys(warnings))


def _expand_home(project: Project, target: Target | None) -> Expansion:
    if target is None:
        return expand(project, builtin_kinds())
    deployed = Deployed(project.options.project or project.config.project or "", project.record_namespace, {})
    return expand(project, target.kinds(), target, deployed=deployed)


def _render_clusters(
    project: Project, target: Target | None, home: Expansion
) -> Iterator[tuple[Desired, list[Problem]]]:
    origin = Origin("", project.namespace)
    yield desired_of(home, target.kinds() if target else builtin_kinds(), origin)
    for name in filter(None, home.layout.on_cluster):
        if not project.only or any(key.cluster in ("", name) for key in project.only):
            cluster = ClusterRef(is_home=False, names=(name,))
            expansion = expand(project, builtin_kinds(), None, cluster, home.lookup, layout=home.layout)
            yield desired_of(expansion, builtin_kinds(), origin, cluster_ref=cluster)
