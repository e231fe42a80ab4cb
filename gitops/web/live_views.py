"""Keeps a view of what the watcher enforces, for as long as the page is open."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence

from msgspec import Struct

from gitops.errors import GitopsError
from gitops.events import Event, Happened
from gitops.model import InstanceKey
from gitops.reconcile.health.app_status import AppStatus
from gitops.status.cluster_view import ClusterView, view_cluster
from gitops.status.fleet_view import FleetView
from gitops.status.overview import Row, overview, rows_in
from gitops.watch.endpoints import Response
from gitops.watch.state import Enforced, WatchState

# Health changes with no event, so a view is rebuilt every `_INTERVAL` seconds. After each rebuild, the thread sleeps
# `_IDLE_FACTOR` times as long as that took, which leaves most of the processor to the watcher.
_INTERVAL, _SHORTEST_INTERVAL, _IDLE_FACTOR = 2.0, 0.2, 3
_STOP_AFTER, _FIRST_VIEW_TIMEOUT = 10.0, 1.5


class PageView(Struct, frozen=True):
    fleet_view: FleetView
    rows: Sequence[Row]
    is_complete: bool = True
    answers: dict[object, Response] = {}


class LiveViews:
    def __init__(self, state: WatchState) -> None:
        self._state, self._condition = state, threading.Condition()
        self._views: dict[object, tuple[ClusterView | GitopsError, Sequence[Row]]] = {}  # By control loop.
        self._running: set[object] = set()
        self._errors: dict[InstanceKey, AppStatus] = {}  # From the latest status events.
        self._requested_at, self._events = 0.0, 0
        self._page_view: PageView | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Happened) and event.level != "debug":
            with self._condition:
                self._events, self._page_view = self._events + 1, None
                if event.name == "status":
                    key = InstanceKey(event.details["app"] or "", event.details.get("cluster", ""))
                    self._errors.pop(key, None)
                    if event.level == "error":
                        self._errors[key] = AppStatus(key, (), event.details["phase"], event.message)

    def latest(self) -> PageView:
        with self._condition:
            self._requested_at = time.monotonic()
            for loop in set(self._state.enforcing) - self._running:
                self._running.add(loop)
                threading.Thread(target=self._refresh, args=(loop,), name="page", daemon=True).start()
            timeout = 0 if self._views else _FIRST_VIEW_TIMEOUT
            is_complete = self._condition.wait_for(lambda: self._running <= self._views.keys(), timeout)
            if self._page_view is None or self._page_view.is_complete != is_complete:
                self._page_view = self._assembled(is_complete)
            return self._page_view

    def _assembled(self, is_complete: bool) -> PageView:
        views = [view for view, _ in self._views.values() if isinstance(view, ClusterView)]
        views.sort(key=lambda view: view.cycle.cluster_ref.name)
        errors = [view for view, _ in self._views.values() if isinstance(view, GitopsError)]
        problems = [*(problem for error in errors for problem in error.problems), *self._state.problems]
        rows = [row for _, rows in self._views.values() for row in rows]
        shown = {row.key for row in rows}
        unreached = [status for key, status in self._errors.items() if key.cluster and key not in shown and is_complete]
        return PageView(FleetView(views, problems, unreached), overview(rows, unreached), is_complete)

    def _refresh(self, loop: object) -> None:
        """Each cluster has its own thread, so that a dead one does not freeze the rest of the page."""
        try:
            while (enforced := self._state.enforcing.get(loop)) and time.monotonic() - self._requested_at < _STOP_AFTER:
                began, events, view = time.monotonic(), self._events, _view_of(enforced)
                with self._condition:
                    self._views[loop], self._page_view = view, None
                    self._condition.notify_all()
                time.sleep(max(_SHORTEST_INTERVAL, _IDLE_FACTOR * (time.monotonic() - began)))
                while events == self._events and time.monotonic() - began < _INTERVAL:
                    time.sleep(_SHORTEST_INTERVAL)
        finally:
            with self._condition:
                self._running.discard(loop)
                self._views.pop(loop, None)
                self._page_view = None


def _view_of(enforced: Enforced) -> tuple[ClusterView | GitopsError, Sequence[Row]]:
    try:
        view = view_cluster(enforced.cycle, enforced.cycle.load_store(), enforced.desired, with_all_children=True)
        view.recent = enforced.recent
        return view, list(rows_in(view))
    except GitopsError as error:
        return error, ()
