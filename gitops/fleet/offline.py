"""`render`: every cluster's desired objects, with none of them asked."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing

from gitops.engine import count_skipped
from gitops.errors import Problem
from gitops.events import Began, Listener
from gitops.fleet.only import check_names, placed
from gitops.model import Notice, Origin, Resource
from gitops.project.cluster_ref import ClusterRef
from gitops.project.destination import flags_name_a_cluster, open_cluster
from gitops.project.instances import desired_of
from gitops.project.project import Project
from gitops.reconcile.desired import Desired
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.reconcile.target import Target


def render(project: Project, listener: Listener) -> tuple[list[Resource], list[Notice]]:
    """Asks the home cluster for its kinds only if a flag names it, so that it works with no credentials."""
    with ExitStack() as stack:
        target = (
            stack.enter_context(closing(open_cluster(project, threading.Event())))
            if flags_name_a_cluster(project)
            else None
        )
        listener(Began(project.source.description, f"the kinds of {target.description}" if target else "none"))
        everywhere = list(_desired(project, target))
    project.refuse(problem for _, problems in everywhere for problem in problems)
    check_names(project.only, placed(project))
    policy = project.policy("")
    resources: list[Resource] = []
    warnings: list[Notice] = []
    failures: list[Problem] = []
    skipped: set[str] = set()
    for desired, _ in everywhere:
        chosen = {
            instance.key for instance in desired.instances if policy.chooses(instance.key.cluster, instance.lineage)
        }
        homes = ((resource, desired.instance_of[resource.id].key) for resource in desired.graph.resources.values())
        resources += [
            resource._replace(id=resource.id._replace(cluster=key.cluster))
            for resource, key in homes
            if key in chosen and not key.is_asset
        ]
        failures += [
            problem for instance in desired.instances if instance.key in chosen for problem in instance.problems
        ]
        skipped.update(*(instance.skipped_files for instance in desired.instances))
        warnings += desired.warnings
    project.refuse(problem for problem in failures if problem.reason != "NotExpanded")
    count_skipped(sorted(skipped), listener)
    unchecked = [
        Notice(problem.reason, f"{problem.message}, so it is left out", None, problem.location) for problem in failures
    ]
    return resources, list(dict.fromkeys([*warnings, *unchecked]))


def _desired(project: Project, target: Target | None) -> Iterator[tuple[Desired, list[Problem]]]:
    kinds, origin = target.kinds() if target else builtin_kinds(), Origin("", project.namespace)
    home = project.expansion(kinds, target)
    yield desired_of(home, kinds, origin)
    for name in filter(None, project.layout.on_cluster):
        if not project.only or any(key.cluster in ("", name) for key in project.only):
            cluster_ref = ClusterRef(is_home=False, names=(name,))
            yield desired_of(
                project.expansion(builtin_kinds(), cluster_ref=cluster_ref, home=home.lookup),
                builtin_kinds(),
                origin,
                cluster_ref=cluster_ref,
            )
