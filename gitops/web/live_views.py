"""Keeps a view of what the watcher enforces, for as long as someone is looking."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence

from msgspec import Struct

from gitops.errors import GitopsError
from gitops.events import Event, Happened
from gitops.model import InstanceKey
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.health.app_status import AppStatus
from gitops.status.cluster_view import ClusterView
from gitops.status.fleet_view import FleetView, view_cluster
from gitops.status.overview import Row, overview, rows_in
from gitops.watch.endpoints import Response
from gitops.watch.state import Enforced, WatchState

# Health changes with no event, so a view is built anew this often. The watcher gets most of the time all the same.
_EVERY, _SOONEST, _REST = 2.0, 0.2, 3
_LOOKED_AT_WITHIN, _WAITED_FOR = 10.0, 1.5


class PageView(Struct, frozen=True):
    fleet_view: FleetView
    rows: Sequence[Row]
    is_complete: bool = True
    answers: dict[object, Response] = {}


class LiveViews:
    def __init__(self, state: WatchState) -> None:
        self._state, self._guard = state, threading.Condition()
        self._taken: dict[object, tuple[ClusterView | GitopsError, Sequence[Row]]] = {}  # By control loop.
        self._looking: set[object] = set()
        self._errors: dict[InstanceKey, AppStatus] = {}  # As the log last had them.
        self._asked_at, self._news = 0.0, 0
        self._page_view: PageView | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, Happened) and event.level != "debug":
            with self._guard:
                self._news, self._page_view = self._news + 1, None
                if event.name == "status":
                    key = InstanceKey(event.details["app"] or "", event.details.get("cluster", ""))
                    self._errors.pop(key, None)
                    if event.level == "error":
                        self._errors[key] = AppStatus(key, (), event.details["phase"], event.message)

    def latest(self) -> PageView:
        with self._guard:
            self._asked_at, terms = time.monotonic(), list(self._state.enforcing)
            for term in (term for term in terms if term not in self._looking):
                self._looking.add(term)
                threading.Thread(target=self._keep, args=(term,), name="page", daemon=True).start()
            is_complete = self._guard.wait_for(
                lambda: all(cluster in self._taken for cluster in self._looking), 0 if self._taken else _WAITED_FOR
            )
            if self._page_view is None or self._page_view.is_complete != is_complete:
                self._page_view = self._assembled(is_complete)
            return self._page_view

    def _assembled(self, is_complete: bool) -> PageView:
        views = sorted(
            (view for view, _ in self._taken.values() if isinstance(view, ClusterView)),
            key=lambda view: view.cycle.cluster_ref.name,
        )
        rows = [row for _, its in self._taken.values() for row in its]
        seen = {row.key for row in rows}
        problems = [
            problem
            for result, _ in self._taken.values()
            if isinstance(result, GitopsError)
            for problem in result.problems
        ]
        problems += self._state.problems
        unreached = [
            app_status for key, app_status in self._errors.items() if key.cluster and key not in seen and is_complete
        ]
        fleet_view = FleetView(views, problems, unreached)
        return PageView(fleet_view, overview(rows, unreached), is_complete)

    def _keep(self, term: object) -> None:
        """Each cluster has a thread, so that a dead one leaves the rest of the page alive."""
        try:
            while (
                enforced := self._state.enforcing.get(term)
            ) and time.monotonic() - self._asked_at < _LOOKED_AT_WITHIN:
                began, news, taken = time.monotonic(), self._news, _look_at(enforced)
                with self._guard:
                    self._taken[term], self._page_view = taken, None
                    self._guard.notify_all()
                time.sleep(max(_SOONEST, _REST * (time.monotonic() - began)))
                while news == self._news and time.monotonic() - began < _EVERY:
                    time.sleep(_SOONEST)
        finally:
            with self._guard:
                self._looking.discard(term)
                self._taken.pop(term, None)
                self._page_view = None


def _look_at(enforced: Enforced) -> tuple[ClusterView | GitopsError, Sequence[Row]]:
    cycle = enforced.cycle
    try:
        view = view_cluster(
            cycle, InventoryStore(cycle.destination, cycle.project.options.adopt, to_save=False), enforced.desired, True
        )
        view.recent = enforced.recent
        return view, list(rows_in(view))
    except GitopsError as error:
        return error, ()
