"""The status of everything that a watcher enforces. The page and the metrics both read it.

Its rows are those of `gitops status`. An App counts as healthy only while its cluster's data is known to be current.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal

from msgspec import Struct

from gitops.core.structs import replace
from gitops.engine.loop.state import ClusterState, WatchState
from gitops.errors import Problem
from gitops.model import InstanceKey
from gitops.project.cluster_ref import ClusterRef
from gitops.reconcile.desired import Inventories
from gitops.reconcile.health.app_status import AppStatus, Phase, app_status_of
from gitops.reconcile.inventory import Inventory
from gitops.status.cluster_view import ClusterView
from gitops.status.fleet_view import FleetView
from gitops.status.overview import overview
from gitops.status.row import NOT_CURRENT, UNREACHABLE, Row
from gitops.watch.cluster_monitor import STALE_AFTER, Built, ClusterMonitor

_STOP_AFTER = 300.0  # Without a request. It is longer than any usual scrape interval.
_FIRST_WAIT, _WAIT, _WAIT_STEP = 1.5, 0.3, 0.02

Freshness = Literal["current", "loading", "stale", "unreachable"]


class ClusterStatus(Struct, frozen=True, dict=True):
    ref: ClusterRef
    freshness: Freshness
    failure: Sequence[Problem]  # Why it is unreachable.
    problems: Sequence[Problem]  # Why the latest revision is not the one that is enforced.
    built: Built | None
    inventories: Inventories | None
    apps: Sequence[AppStatus]
    current_at: float | None  # If its data is not current, when it last was.

    @property
    def title(self) -> str:
        return "The home cluster" if self.ref.is_home else f"Cluster {self.ref.name}"

    @property
    def doubt(self) -> str:
        """Why nothing on the cluster can be called healthy. Empty if its data is current."""
        return {
            "current": "",
            "loading": f"{self.title} has not been read yet.",
            "stale": f"{self.title} has not been read lately, so its status is not known.",
            "unreachable": f"{self.title} cannot be reached.",
        }[self.freshness]

    @cached_property
    def view(self) -> ClusterView | None:
        return self.built and (self.built.view.doubted(self.doubt) if self.doubt else self.built.view)

    def rows(self, is_source_known: bool) -> Iterator[Row]:
        for row in self._known_rows():
            if self.failure:
                yield replace(row.doubted(), phase=Phase.ERROR, reason=UNREACHABLE, message=self.failure[0].message)
                continue
            if self.doubt and not (row.state.needs_attention and (self.built or row.message)):
                row = replace(row.doubted(), reason=NOT_CURRENT, message=self.doubt)
            if self.problems and not row.is_suspended and row.phase != Phase.ERROR:
                row = replace(row, phase=Phase.ERROR, reason=self.problems[0].reason, message=str(self.problems[0]))
            is_compared = is_source_known and not self.problems
            yield replace(row, sync="Unknown") if row.sync == "Synced" and not is_compared else row

    def _known_rows(self) -> Iterator[Row]:
        """Without a current view, the Apps come from the inventories and from Git, so that none of them vanishes."""
        rows = {row.key: row for row in self.built.rows} if self.built else {}
        if self.doubt:
            by_instance = self.inventories.by_instance if self.inventories else {}
            for key, inventory in by_instance.items():
                if inventory.is_stored if key.app else self.ref.is_home:
                    rows.setdefault(key, _stored_row(inventory, by_instance[InstanceKey()]))
            rows = {app.key: Row(*app) for app in self.apps} | rows
        return (row for row in rows.values() if self.ref.is_home or row.key.app or row.objects)

    def is_same(self, other: ClusterStatus) -> bool:
        """Cheaper than `==`, which would compare every object."""
        is_same_data = self.built is other.built and self.inventories is other.inventories
        return is_same_data and replace(self, built=None, inventories=None) == replace(
            other, built=None, inventories=None
        )


def _stored_row(inventory: Inventory, root: Inventory) -> Row:
    commit = root.deployed_commit(inventory).commit if inventory.entries or inventory.applied else ""
    return Row(*app_status_of(inventory), revision=commit, objects=len(inventory.entries))


class Snapshot(Struct, frozen=True, dict=True):
    clusters: Sequence[ClusterStatus]  # Empty on a standby.
    problems: Sequence[Problem]  # Of the source.
    broken_commit: str  # The commit that does not load, if that is the problem.
    newest_commit: str
    faults: Sequence[Problem]  # Of the watcher itself.
    is_partial: bool  # The watcher is a shard, or has --only.

    @cached_property
    def every_row(self) -> list[Row]:
        """Includes the row of the objects outside any App, even if there are none."""
        found = (row for cluster in self.clusters for row in cluster.rows(is_source_known=not self.problems))
        return overview(found, (), with_empty_root=True)

    @cached_property
    def rows(self) -> list[Row]:
        rows = self.every_row
        return [row for row in rows if row.key != InstanceKey() or row.objects or len(rows) == 1]

    @cached_property
    def fleet_view(self) -> FleetView:
        problems = [*self.faults, *self.problems]
        problems += (problem for cluster in self.clusters for problem in (*cluster.failure, *cluster.problems))
        unique = {(problem.reason, str(problem)): problem for problem in problems}
        return FleetView([cluster.view for cluster in self.clusters if cluster.view], list(unique.values()))

    @property
    def state(self) -> Literal["idle", "loading", "live"]:
        if not self.clusters:
            return "idle"
        return "loading" if any(cluster.freshness == "loading" for cluster in self.clusters) else "live"

    @property
    def pending_commit(self) -> str:
        """The newest commit, until every cluster has been compared with it."""
        sound = (cluster.built for cluster in self.clusters if not (cluster.doubt or cluster.problems))
        commits = {built.view.cycle.project.source.commit for built in sound if built}
        return self.newest_commit if commits - {self.newest_commit} and not self.problems else ""

    @property
    def is_ok(self) -> bool:
        is_current = self.state == "live" and not self.pending_commit and not any(c.doubt for c in self.clusters)
        return is_current and not self.fleet_view.problems and all(row.is_healthy for row in self.rows)


class StatusBoard:
    """It starts to follow the clusters at the first request, and stops when nobody has asked for a while."""

    def __init__(self, state: WatchState) -> None:
        self._state, self._mutex = state, threading.Lock()
        self._monitors: dict[ClusterState, ClusterMonitor] = {}
        self._requested_at = 0.0
        self._snapshot: Snapshot | None = None

    def snapshot(self) -> Snapshot:
        """Never waits for a cluster. It returns the same object for as long as nothing changes."""
        began = self._requested_at = time.monotonic()
        with self._mutex:
            monitors = self._sync_monitors()
        for monitor in [monitor for monitor in monitors if not monitor.refresh()]:
            deadline = max(monitor.started_at + _FIRST_WAIT, began + _WAIT)
            while not (monitor.refresh() or monitor.failure) and time.monotonic() < deadline:
                time.sleep(_WAIT_STEP)
        with self._mutex:
            state, old = self._state, self._snapshot
            clusters = [self._status_of(monitor) for monitor in self._sync_monitors()]
            faults = [Problem("ThreadDied", state.dead_thread)] if state.dead_thread else []
            faults += () if state.cluster in self._monitors else state.outage
            is_partial = state.options.shard[1] > 1 or bool(state.options.only)
            new = Snapshot(
                clusters, state.cluster.problems, state.broken_commit, state.newest_commit, faults, is_partial
            )
            if old and len(old.clusters) == len(clusters) and replace(old, clusters=()) == replace(new, clusters=()):
                new = old if all(map(ClusterStatus.is_same, old.clusters, clusters)) else new
            self._snapshot = new
            return new

    @property
    def fetch_age(self) -> float:
        """Zero for a local source."""
        fetched_at = self._state.source_watcher.fetched_at
        return 0 if fetched_at is None else time.time() - fetched_at

    def ages(self) -> dict[str, float]:
        """The age of each cluster's data, by name."""
        times = ((cluster.ref.name, monitor.current_at) for cluster, monitor in dict(self._monitors).items())
        return {name: time.monotonic() - at for name, at in times if at is not None}

    def _sync_monitors(self) -> list[ClusterMonitor]:
        state = self._state
        has_home = not state.options.shard[0] and (state.outage or not state.is_standby)
        wanted = [*([state.cluster] if has_home else []), *sorted(state.other_clusters, key=lambda c: c.ref.name)]
        running = {cluster: monitor for cluster, monitor in self._monitors.items() if not monitor.is_stopped}
        self._monitors = {
            cluster: running.get(cluster) or ClusterMonitor(cluster, self._is_wanted) for cluster in wanted
        }
        for cluster in running.keys() - self._monitors.keys():
            running[cluster].stop()
        for monitor in self._monitors.values():
            monitor.fleet_size = len(wanted)
        return list(self._monitors.values())

    def _is_wanted(self) -> bool:
        return time.monotonic() - self._requested_at < _STOP_AFTER and not self._state.inbox.stop.is_set()

    def _status_of(self, monitor: ClusterMonitor) -> ClusterStatus:
        monitor.refresh()
        cluster, current_at = monitor.cluster, monitor.current_at
        failure = monitor.failure or (self._state.outage if cluster is self._state.cluster else ())
        freshness: Freshness = "current"
        if failure:
            freshness = "unreachable"
        elif current_at is None or cluster.enforced is None:
            is_overdue = time.monotonic() - monitor.started_at > STALE_AFTER and not cluster.problems
            freshness = "stale" if is_overdue else "loading"
        elif time.monotonic() - current_at > STALE_AFTER:
            freshness = "stale"
        inventories = cluster.store.inventories if cluster.store else None
        since = None if freshness == "current" else current_at
        return ClusterStatus(
            cluster.ref, freshness, failure, cluster.problems, monitor.built, inventories, cluster.apps, since
        )
