"""`diff` and `apply` over all of a project's clusters. With only the home cluster, that is its one cycle."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from gitops.core.structs import replace
from gitops.engine import Cycle, PlanFilter, open_cycle
from gitops.errors import Problem, TargetError
from gitops.events import Listener
from gitops.fleet.only import check_only
from gitops.fleet.registry import ClusterRegistry
from gitops.inventory.updates import PlanContext
from gitops.project.lookahead import Lookahead
from gitops.project.project import Project
from gitops.reconcile.changes import Plan, Result

if TYPE_CHECKING:
    from gitops.fleet.many_clusters import ManyClusters

T = TypeVar("T")

Planned = Sequence[tuple[Cycle, PlanContext]]


@contextmanager
def open_fleet(
    project: Project, listener: Listener, stop: threading.Event, destroying: bool = False, trigger: str = "apply"
) -> Iterator[Fleet]:
    with (
        open_cycle(project, listener, stop, destroying) as cycle,
        closing(ClusterRegistry(cycle.destination, project, stop)) as registry,
    ):
        try:
            registry.load()
        except TargetError:
            project.refuse(cycle.input_problems())
            raise
        check_only(project, registry, destroying)
        yield Fleet(replace(cycle, trigger=trigger), registry)


class Fleet:
    def __init__(self, home: Cycle, registry: ClusterRegistry) -> None:
        self.home, self.registry = home, registry

    @cached_property
    def many(self) -> ManyClusters:
        from gitops.fleet.many_clusters import ManyClusters

        return ManyClusters(self.home, self.registry)

    @cached_property
    def is_alone(self) -> bool:
        return not self.registry.cluster_records and (
            self.home.destroying or not any(self.home.project.layout.on_cluster)
        )

    def diff(self) -> tuple[Plan, Planned]:
        """The whole plan, and each cluster's own."""
        home = self.home
        # It has to start before the source is read, which is what tells whether there are Clusters.
        is_worth_it = home.cluster and not self.registry.cluster_records
        prefetch = Lookahead(home.destination, home.project.options.adopt) if is_worth_it else None
        if not self.is_alone:
            return self.many.diff()
        context = replace(home, prefetch=prefetch).diff()
        return context.plan, [(home, context)]

    def survey(self, look: Callable[[Cycle], T]) -> tuple[list[tuple[Cycle, T]], list[Problem]]:
        """Looks at each cluster, and writes nothing. Gives what was seen, and why some could not be."""
        return ([(self.home, look(self.home))], []) if self.is_alone else self.many.survey(look)

    def apply(self, plan_filter_for: Callable[[Cycle], PlanFilter] = lambda _: lambda context: context) -> Result:
        return self.home.apply(plan_filter_for(self.home)) if self.is_alone else self.many.apply(plan_filter_for)
