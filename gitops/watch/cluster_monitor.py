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
from gitops.errors import GitopsError, Problem, TargetError
from gitops.reconcile.desired import Inventories
from gitops.status.cluster_view import NOT_SHOWN, ClusterView, view_cluster
from gitops.status.overview import Row, rows_in
from gitops.targets.cluster.cache import ObjectCache
from gitops.targets.cluster.informer import ClusterInformer
from gitops.watch.state import ClusterState, Enforced

_PROBE_INTERVAL, _PROBE_TIMEOUT, _FAILURES_FOR_OUTAGE = 1.0, 4.5, 2
STALE_AFTER = 6.0
_TICK = 0.1
# After a rebuild, the thread rests for a multiple of the processor time that it took. Waiting does not count.
_REST_FACTOR, _LONGEST_REST = 3, 1.5
# Health may depend on an object's age, and a pause may end. No event reports either.
_RECHECK_AFTER, _RECHECK_FACTOR, _LONGEST_RECHECK = 2.0, 20, 30.0


class Built(NamedTuple):
    view: ClusterView
    rows: Sequence[Row]
    inputs: Sequence[object]  # Compared by identity.
    changes: object  # Of the cache.


class ClusterMonitor:
    """Each cluster has its own threads, so that a hung one delays no other. They end when `is_wanted` turns false."""

    def __init__(self, cluster: ClusterState, is_wanted: Callable[[], bool]) -> None:
        self.cluster, self._is_wanted = cluster, is_wanted
        self.started_at = self._asked_at = time.monotonic()
        self.built: Built | None = None
        self._cache: ObjectCache | None = None
        self._answered_at = self._current_at = 0.0
        self._outage: Sequence[Problem] = ()
        self._build_errors: Sequence[Problem] = ()
        self._stopped = threading.Event()
        for name, run in (("status", self._keep_building), ("status probe", self._keep_probing)):
            threads.start(name, run)

    @property
    def is_stopped(self) -> bool:
        return self._stopped.is_set()

    def stop(self) -> None:
        self._stopped.set()

    @property
    def failure(self) -> Sequence[Problem]:
        """Why the cluster's state cannot be known."""
        if problems := self.cluster.failure or self._outage:
            return problems
        if (enforced := self.cluster.enforced) and time.monotonic() - self._asked_at > _PROBE_TIMEOUT + _TICK:
            return [Problem(TargetError.reason, f"Cannot reach {enforced.cycle.target.description}: no answer")]
        return self._build_errors

    @property
    def age(self) -> float | None:
        """The seconds since the status was last known to be right. None if it never was."""
        self._confirm()
        return time.monotonic() - self._current_at if self._current_at else None

    @property
    def is_up_to_date(self) -> bool:
        built, enforced, cache = self.built, self.cluster.enforced, self._cache
        if not built or not enforced or built.changes != (cache and cache.changes):
            return False
        return all(old is new for old, new in zip(built.inputs, self._inputs(enforced), strict=True))

    def _inputs(self, enforced: Enforced) -> Sequence[object]:
        store = self.cluster.store
        return enforced, store and store.inventories, store and store.overrides

    def _confirm(self) -> None:
        answered_at = self._answered_at
        if self.is_up_to_date and (self._cache is None or self._cache.is_watched):
            self._current_at = max(self._current_at, answered_at)

    def _keep_probing(self) -> None:
        failures, enforced = 0, None
        while not self.is_stopped:
            self._asked_at = time.monotonic()
            # After the control loop has ended, its cluster is still probed, so that the end of an outage is seen.
            if not (enforced := self.cluster.enforced or enforced):
                self._stopped.wait(_TICK)
                continue
            try:
                enforced.cycle.target.probe(enforced.cycle.project_name, _PROBE_TIMEOUT)
            except GitopsError as error:
                failures += 1
                if failures >= _FAILURES_FOR_OUTAGE or time.monotonic() - self._asked_at >= _PROBE_TIMEOUT:
                    self._outage = error.problems
            else:
                # A watch may have died silently in the meantime.
                was_away = self._outage or (self._answered_at and time.monotonic() - self._answered_at > STALE_AFTER)
                if was_away and (cache := self._cache):
                    cache.informer.relist()
                failures, self._outage, self._answered_at = 0, (), time.monotonic()
            self._asked_at = time.monotonic()
            self._stopped.wait(_PROBE_INTERVAL)

    def _keep_building(self) -> None:
        rest_until = recheck_at = 0.0
        try:
            while self._is_wanted() and not self.is_stopped:
                self._confirm()
                now, enforced = time.monotonic(), self.cluster.enforced
                is_due = now >= rest_until and (now >= recheck_at or not self.is_up_to_date)
                if enforced and is_due and self._answered_at and not self._outage:
                    began = time.thread_time()
                    self._try_to_build(enforced)
                    cost, now = time.thread_time() - began, time.monotonic()
                    rest_until = now + (
                        _LONGEST_REST if self._build_errors else min(_REST_FACTOR * cost, _LONGEST_REST)
                    )
                    is_watched = self._cache is None or self._cache.is_watched
                    recheck_at = now + max(_RECHECK_AFTER, min(_RECHECK_FACTOR * cost * is_watched, _LONGEST_RECHECK))
                self._stopped.wait(_TICK)
        finally:
            self.stop()
            if self._cache:
                self._cache.close()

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
