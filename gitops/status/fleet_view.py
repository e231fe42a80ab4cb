"""Looks at every cluster. A source that does not load must not leave anyone blind, so then the records will do."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from msgspec import Struct

from gitops.core.structs import replace
from gitops.engine import Cycle
from gitops.errors import InputError, Problem
from gitops.events import Listener, Remark, silent
from gitops.fleet.run import Fleet, open_fleet
from gitops.inventory.overrides import load_overrides
from gitops.options import Options, StrPath
from gitops.project import provenance
from gitops.project.inventory_store import InventoryStore
from gitops.project.loader import open_project
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.builder import Graph
from gitops.reconcile.health.app_status import AppStatus
from gitops.reconcile.instance import left_alone
from gitops.status.cluster_view import ClusterView, build_view

T = TypeVar("T")


class FleetView(Struct, frozen=True):
    views: Sequence[ClusterView]
    problems: Sequence[Problem] = ()  # Why the source, or some cluster, is not in it.
    unreached: Sequence[AppStatus] = ()


@contextmanager
def open_as_enforced(
    source: StrPath, options: Options, listener: Listener, stop: threading.Event, destroying: bool = False
) -> Iterator[Fleet]:
    """While a watcher keeps the project at an earlier commit, that commit is what things are measured against."""
    project = open_project(source, options, listener, in_incident=True)
    with open_fleet(project, listener, stop, destroying) as fleet:
        pin = load_overrides(fleet.home.target, fleet.home.destination.project_name).pin
        tip = project.source
        if not (
            pin
            and pin.over
            and pin.over == tip.commit
            and options.ref is None
            and tip.repository.find_commit(pin.commit)
        ):
            yield fleet
            return
        listener(Remark(f"Reading {pin.commit[:7]}, which the project is rolled back to."))
        pinned = open_project(source, replace(options, ref=pin.commit, allow_older=True))
        with open_fleet(replace(pinned, config=pinned.config.under(project.config)), silent, stop, destroying) as fleet:
            yield fleet


def survey(
    fleet: Fleet, look: Callable[[Cycle, InventoryStore, Desired], T]
) -> tuple[list[T], list[Problem], list[AppStatus]]:
    def with_source(cycle: Cycle) -> T:
        store = InventoryStore(cycle.destination, cycle.project.options.adopt, to_save=False)
        return look(cycle, store, cycle.expand(store, is_applying=False))

    def without(cycle: Cycle) -> T:
        store = InventoryStore(cycle.destination, cycle.project.options.adopt, to_save=False)
        origin = provenance.origin_of(cycle.project, cycle.destination.state_file, None)
        instances = [left_alone(record, origin) for record in store.records.by_instance.values()]
        return look(cycle, store, Desired(instances, Graph({}, {}), cycle.target.kinds()))

    try:
        seen, problems = fleet.survey(with_source)
    except InputError as error:
        fleet = Fleet(replace(fleet.home, destroying=True), fleet.registry)
        seen, problems = fleet.survey(without)
        problems = [*error.problems, *problems]
    return [view for _, view in seen], problems, [] if fleet.is_alone else fleet.many.coordinator.unreached


def view_fleet(fleet: Fleet, with_all_children: bool) -> FleetView:
    return FleetView(
        *survey(fleet, lambda cycle, store, desired: view_cluster(cycle, store, desired, with_all_children))
    )


def view_cluster(cycle: Cycle, store: InventoryStore, desired: Desired, with_all_children: bool) -> ClusterView:
    policy = cycle.policy if cycle.is_watching else replace(cycle.policy, waiting={})
    return build_view(cycle, cycle.plan(desired, store, policy), store.overrides, with_all_children)
