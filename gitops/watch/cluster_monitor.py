"""Keeps one cluster's status up to date from the watcher's informer, and knows how old that status is.

Silence from an informer proves nothing, so the status is current only up to the cluster's last answer to a probe.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import NamedTuple

from gitops.core import threads
from gitops.core.structs import replace
from gitops.engine.loop.state import ClusterState, Enforced
from gitops.errors import GitopsError, Problem, TargetError
from gitops.reconcile.desired import Inventories
from gitops.status.cluster_view import NOT_SHOWN, ClusterView, view_cluster
from gitops.status.overview import rows_in
from gitops.status.row import Row
from gitops.targets.cluster.cache import ObjectCache
from gitops.targets.cluster.informer import ClusterInformer

_PROBE_TIMEOUT, _FAILURES_FOR_OUTAGE = 4.5, 2
_PROBES_PER_SECOND, _SHORTEST_PROBE_INTERVAL, _LONGEST_PROBE_INTERVAL = 5, 1.0, 3.0  # The first is for the whole fleet.
STALE_AFTER = 6.0
_TICK = 0.1
# After a rebuild, the thread rests for a multiple of the processor time that it took. Waiting does not count.
_REST_FACTOR, _LONGEST_REST = 3, 1.5
# Health may depend on an object's age, which no event reports. The whole fleet spends 1% of a core on that.
_RECHECK_AFTER, _RECHECK_FACTOR, _LONGEST_RECHECK = 2.0, 100, 120.0


class Built(NamedTuple):
    view: ClusterView
    rows: Sequence[Row]
    inputs: Sequence[object]  # Compared by identity.
    changes: object  # Of the cache.


class ClusterMonitor:
    """Each cluster has its own threads, so that a hung one delays no other. They end when `is_wanted` turns false."""

    def __init__(self, cluster: ClusterState, is_wanted: Callable[[], bool]) -> None:
        self.cluster, self._is_wanted = cluster, is_wanted
        self.started_at = time.monotonic()
        self._asked_at: float | None = None  # When the probe began that has not been answered yet.
        self.built: Built | None = None
        self._cache: ObjectCache | None = None
        self._answered_at = self._current_at = 0.0
        self._outage: Sequence[Problem] = ()
        self._build_errors: Sequence[Problem] = ()
        self.fleet_size, self._recheck_at = 1, 0.0
        self._stopped, self._is_due = threading.Event(), threading.Event()
        for name, run in (("status", self._keep_building), ("status probe", self._keep_probing)):
            threads.start(name, run)

    @property
    def is_stopped(self) -> bool:
        return self._stopped.is_set()

    def stop(self) -> None:
        self._stopped.set()
        self._is_due.set()

    def refresh(self) -> bool:
        """Has the status rebuilt if it is out of date, and says whether it is up to date."""
        is_up_to_date = self._confirm()
        if not is_up_to_date or time.monotonic() >= self._recheck_at:
            self._is_due.set()
        return is_up_to_date

    @property
    def failure(self) -> Sequence[Problem]:
        """Why the cluster's state cannot be known."""
        if problems := self.cluster.failure or self._outage:
            return problems
        enforced, asked_at = self.cluster.enforced, self._asked_at
        if enforced and asked_at and time.monotonic() - asked_at > _PROBE_TIMEOUT + _TICK:
            return [Problem(TargetError.reason, f"Cannot reach {enforced.cycle.target.description}: no answer")]
        return self._build_errors

    @property
    def current_at(self) -> float | None:
        """When the status was last known to be right. None if it never was."""
        return self._current_at or None

    def _is_up_to_date(self) -> bool:
        built, enforced, cache = self.built, self.cluster.enforced, self._cache
        if not built or not enforced or built.changes != (cache and cache.changes):
            return False
        return all(old is new for old, new in zip(built.inputs, self._inputs(enforced), strict=True))

    def _inputs(self, enforced: Enforced) -> Sequence[object]:
        store = self.cluster.store
        return enforced, store and store.inventories, store and store.overrides

    def _confirm(self) -> bool:
        answered_at, is_up_to_date = self._answered_at, self._is_up_to_date()
        if is_up_to_date and (self._cache is None or self._cache.is_watched):
            self._current_at = max(self._current_at, answered_at)
        return is_up_to_date

    def _keep_probing(self) -> None:
        failures, enforced = 0, None
        while self._is_wanted() and not self.is_stopped:
            # After the control loop has ended, its cluster is still probed, so that the end of an outage is seen.
            if not (enforced := self.cluster.enforced or enforced):
                self._stopped.wait(_TICK)
                continue
            self._asked_at = began = time.monotonic()
            try:
                enforced.cycle.target.probe(enforced.cycle.project_name, _PROBE_TIMEOUT)
            except GitopsError as error:
                failures += 1
                if failures >= _FAILURES_FOR_OUTAGE or time.monotonic() - began >= _PROBE_TIMEOUT:
                    self._outage = error.problems
            else:
                # A watch may have died silently in the meantime.
                was_away = self._outage or (self._answered_at and time.monotonic() - self._answered_at > STALE_AFTER)
                if was_away and (cache := self._cache):
                    cache.informer.relist()
                failures, self._outage, self._answered_at = 0, (), time.monotonic()
            self._asked_at = None
            self.refresh()
            self._stopped.wait(self._probe_interval(failures))
        self.stop()

    def _probe_interval(self, failures: int) -> float:
        if failures or (self._cache and not self._cache.is_watched):
            return _SHORTEST_PROBE_INTERVAL
        return min(max(self.fleet_size / _PROBES_PER_SECOND, _SHORTEST_PROBE_INTERVAL), _LONGEST_PROBE_INTERVAL)

    def _keep_building(self) -> None:
        try:
            while self._is_due.wait() and not self.is_stopped:
                self._is_due.clear()
                enforced = self.cluster.enforced
                is_outdated = not self._confirm() or time.monotonic() >= self._recheck_at
                if enforced and is_outdated and self._answered_at and not self._outage:
                    began = time.thread_time()
                    self._try_to_build(enforced)
                    cost = time.thread_time() - began
                    self._recheck_at = time.monotonic() + self._until_recheck(cost)
                    self._stopped.wait(_LONGEST_REST if self._build_errors else min(_REST_FACTOR * cost, _LONGEST_REST))
        finally:
            self.stop()
            if self._cache:
                self._cache.close()

    def _until_recheck(self, cost: float) -> float:
        if not self.built or self._build_errors or (self._cache and not self._cache.is_watched):
            return _RECHECK_AFTER / 2  # The next probe then has it read again.
        view, seconds = self.built.view, min(_RECHECK_FACTOR * cost * self.fleet_size, _LONGEST_RECHECK)
        ends = [
            *(pause.until for pause in view.pauses),
            *(note.until for row in self.built.rows for note in row.rollout),
        ]
        now = view.cycle.clock.now()
        return max(_RECHECK_AFTER, min([seconds, *((end - now).total_seconds() for end in ends if end)]))

    def _try_to_build(self, enforced: Enforced) -> None:
        began = time.monotonic()
        try:
            self.built, self._build_errors = self._build(enforced), ()
            self._current_at = min(began, self._answered_at)
        except GitopsError as error:
            self._build_errors = error.problems
        except Exception as error:
            # The watcher itself is unharmed. The exception's text is left out, since it could quote a manifest.
            message = f"The status cannot be worked out because of {type(error).__name__}. Run gitops status."
            self._build_errors = [Problem("StatusUnknown", message)]

    def _build(self, enforced: Enforced) -> Built:
        inputs, store = self._inputs(enforced), copy(self.cluster.store)
        cycle, desired, informer, recent = enforced
        assert store is not None
        # The control loop may already have made inventories for the Apps of the next revision.
        known = store.inventories.by_instance
        if not known.keys() <= desired.by_key.keys():
            store.inventories = Inventories({key: known[key] for key in known if key in desired.by_key})
        if not isinstance(informer, ClusterInformer):
            view = replace(view_cluster(cycle, store, desired, with_all_children=True), recent=recent)
            return Built(view, list(rows_in(view)), inputs, None)
        if self._cache is None or self._cache.informer is not informer:
            self._cache = ObjectCache(cycle.target, informer)
        cache, changes = self._cache, self._cache.changes
        cycle = replace(cycle, cache=cache)
        cache.begin(desired)
        view = view_cluster(cycle, store, desired, True, partial(cache.children, ignored=NOT_SHOWN))
        rows = list(rows_in(view := replace(view, recent=recent)))
        cache.end()
        return Built(view, rows, inputs, changes)
