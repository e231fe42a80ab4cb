"""The entry point for commands: `diff`, `apply` and read-only visits, on all of a project's clusters."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from gitops.apps.placement import Layout
from gitops.core.clock import SYSTEM, Clock
from gitops.engine import diff_run
from gitops.engine.cycle import Cycle
from gitops.engine.only import check_only
from gitops.engine.pipeline import PlanFilter, unfiltered
from gitops.engine.registry import ClusterRegistry
from gitops.errors import Problem, TargetError
from gitops.events import Began, Listener, Remark
from gitops.inventory.updates import PlanContext
from gitops.project.destination import HOW_TO_USE_A_CLUSTER, open_destination
from gitops.project.project import Project
from gitops.reconcile.changes import Plan, Result

if TYPE_CHECKING:
    from gitops.engine.many_clusters import ManyClusters

T = TypeVar("T")

ClusterPlans = Sequence[tuple[Cycle, PlanContext]]


@contextmanager
def open_fleet(
    project: Project,
    listener: Listener,
    stop: threading.Event,
    destroying: bool = False,
    goes_back: bool = False,
    clock: Clock = SYSTEM,
) -> Iterator[Fleet]:
    destination = open_destination(project, stop)
    with closing(destination.target), closing(ClusterRegistry(destination, project, stop)) as registry:
        listener(Began(project.source.description, destination.description))
        home = Cycle(
            project,
            destination,
            listener,
            stop,
            destroying,
            goes_back,
            "rollback" if goes_back else "apply",
            clock=clock,
        )
        try:
            registry.load()
        except TargetError:
            project.refuse(home.input_problems())
            raise
        fleet = Fleet(home, registry)
        if project.only:
            check_only(project, registry, None if destroying else fleet.layout)
        yield fleet
    if destination.is_default:
        listener(Remark(f"No cluster was changed. {HOW_TO_USE_A_CLUSTER}", closing=True))


class Fleet:
    """A project with no Clusters is a fleet of one. It has nothing to coordinate, and runs on the caller's thread."""

    def __init__(self, home: Cycle, registry: ClusterRegistry) -> None:
        self.home, self.registry = home, registry

    @cached_property
    def many(self) -> ManyClusters:
        from gitops.engine.many_clusters import ManyClusters

        return ManyClusters(self.home, self.registry)

    @cached_property
    def layout(self) -> Layout:
        """Below an entry point, any render may add an App or a cluster. The next render reuses the work of this one."""
        home = self.home
        return home.project.layout if home.project.entry_point is None else home.expand(home.load_store()).layout

    @cached_property
    def is_alone(self) -> bool:
        return not self.registry.records and (self.home.destroying or not any(self.layout.on_cluster))

    def diff(self) -> tuple[Plan, ClusterPlans]:
        """Returns the merged plan, and the plan of each cluster."""
        # The prefetch has to start before `is_alone` reads the source.
        prefetch = diff_run.Prefetch(self.home) if self.home.cluster and not self.registry.records else None
        if not self.is_alone:
            return self.many.diff()
        context = diff_run.diff(self.home, prefetch)
        return context.plan, [(self.home, context)]

    def visit(self, read: Callable[[Cycle], T]) -> tuple[list[tuple[Cycle, T]], list[Problem]]:
        """Calls `read` for each cluster. Returns the results, and the errors of the clusters that failed."""
        return ([(self.home, read(self.home))], []) if self.is_alone else self.many.visit(read)

    def apply(self, plan_filter_for: Callable[[Cycle], PlanFilter] = lambda _: unfiltered) -> Result:
        if self.is_alone:
            from gitops.engine.apply_run import ApplyRun

            return ApplyRun().until_settled(self.home, plan_filter_for(self.home))
        return self.many.apply(plan_filter_for)
