"""Reads the state of every cluster. If the source does not load, the inventories are shown in its place."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from msgspec import Struct

from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.expansion import origin_of
from gitops.engine.fleet import Fleet, open_fleet
from gitops.engine.rollout.pins import render_pinned
from gitops.errors import InputError, Problem
from gitops.events import Listener, Remark, silent
from gitops.inventory.overrides import Pin, load_overrides
from gitops.options import Options, StrPath
from gitops.project.inventory_store import InventoryStore
from gitops.project.loader import open_project
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.builder import Graph
from gitops.reconcile.health.app_status import AppStatus
from gitops.reconcile.instance import suspended_instance
from gitops.status.cluster_view import ClusterView, view_cluster
from gitops.status.commands import flags_of

T = TypeVar("T")


class FleetView(Struct, frozen=True):
    views: Sequence[ClusterView]
    problems: Sequence[Problem] = ()  # Why the source, or a cluster, is missing from the view.
    unreached: Sequence[AppStatus] = ()

    @property
    def flags(self) -> list[str]:
        """What another command needs, to work on the same project."""
        return next((flags_of(view.cycle) for view in self.views if view.cycle.cluster_ref.is_home), [])

    @property
    def pin(self) -> Pin | None:
        return next((view.overrides.pin for view in self.views if view.overrides.pin), None)


@contextmanager
def open_as_enforced(
    source: StrPath, options: Options, listener: Listener, stop: threading.Event, destroying: bool = False
) -> Iterator[Fleet]:
    """While a rollback pins a watcher to an earlier commit, this opens that commit."""
    project = open_project(source, options, listener, tolerate_bad_config=True)
    with open_fleet(project, listener, stop, destroying) as fleet:
        pin, tip = load_overrides(fleet.home.target, fleet.home.project_name).pin, project.source
        is_active = pin and pin.over and pin.over == tip.commit and options.ref is None
        if not (pin and is_active and tip.repository.find_commit(pin.commit)):
            yield fleet
            return
        listener(Remark(f"Reading {pin.commit[:7]}, which the project is rolled back to."))
        pinned = open_project(source, replace(options, ref=pin.commit, allow_older=True))
        with open_fleet(replace(pinned, config=pinned.config.under(project.config)), silent, stop, destroying) as fleet:
            yield fleet


def read_clusters(
    fleet: Fleet, read: Callable[[Cycle, InventoryStore, Desired], T], with_pins: bool = True
) -> tuple[list[T], list[Problem], list[AppStatus]]:
    def with_source(cycle: Cycle) -> T:
        store = cycle.load_store()
        return read(cycle, store, render_pinned(cycle, store, False) if with_pins else cycle.render(store, False))

    def without_source(cycle: Cycle) -> T:
        store, origin = cycle.load_store(), origin_of(cycle.project, cycle.destination.state_file)
        instances = [suspended_instance(inventory, origin) for inventory in store.inventories.by_instance.values()]
        return read(cycle, store, Desired(instances, Graph({}, {}), cycle.target.kinds()))

    try:
        visited, problems = fleet.visit(with_source)
    except InputError as error:
        fleet = Fleet(replace(fleet.home, destroying=True), fleet.registry)
        visited, problems = fleet.visit(without_source)
        problems = [*error.problems, *problems]
    return [result for _, result in visited], problems, [] if fleet.is_alone else fleet.many.coordinator.reported


def view_fleet(fleet: Fleet, with_all_children: bool) -> FleetView:
    def view(cycle: Cycle, store: InventoryStore, desired: Desired) -> ClusterView:
        return view_cluster(cycle.without_steps(), store, desired, with_all_children)

    return FleetView(*read_clusters(fleet, view))
