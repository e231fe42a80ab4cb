"""Prometheus metrics. The counters follow the watcher's events, and each App's state comes from the status board."""

from __future__ import annotations

import threading

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from gitops.events import Event, Happened
from gitops.reconcile.health.app_status import Phase
from gitops.rollout.notes import RolloutState
from gitops.status.cluster_view import WORST_FIRST
from gitops.watch.status_board import StatusBoard


class Metrics:
    def __init__(self, board: StatusBoard | None = None) -> None:
        self._board, self._mutex = board, threading.Lock()
        self._registry = registry = CollectorRegistry()
        self._counts: dict[str, int] = {}
        self._leader = Gauge("gitops_leader", "Whether this replica leads.", registry=registry)
        self._objects = Gauge("gitops_objects", "Objects in the enforced revision.", registry=registry)
        self._phase = Gauge(
            "gitops_phase", "1 for each instance's phase.", ["app", "cluster", "phase"], registry=registry
        )
        self._sync = Gauge(
            "gitops_sync", "1 for each instance's sync status.", ["app", "cluster", "sync"], registry=registry
        )
        self._health = Gauge(
            "gitops_health", "1 for each instance's health.", ["app", "cluster", "health"], registry=registry
        )
        self._rollout = Gauge(
            "gitops_rollout", "1 for each rollout state of an instance.", ["app", "cluster", "state"], registry=registry
        )
        self._state = Gauge(
            "gitops_state", "1 for each instance's state.", ["app", "cluster", "state"], registry=registry
        )
        self._behind = Gauge(
            "gitops_commits_behind", "How far an instance is behind.", ["app", "cluster"], registry=registry
        )
        self._rollbacks = Counter("gitops_rollbacks", "Automatic rollbacks.", ["app", "cluster"], registry=registry)
        self._ok = Gauge("gitops_ok", "Whether everything is known to be in sync and healthy.", registry=registry)
        self._reachable = Gauge(
            "gitops_cluster_reachable", "Whether the cluster answers.", ["cluster"], registry=registry
        )
        self._age = Gauge("gitops_status_age_seconds", "The age of the cluster's data.", ["cluster"], registry=registry)
        self._fetch_age = Gauge("gitops_fetch_age_seconds", "The age of the last good fetch.", registry=registry)
        self._cycles = Histogram("gitops_cycle_seconds", "How long cycles take.", registry=registry)
        self._changes = Counter("gitops_changes", "Changes.", ["action", "result"], registry=registry)
        self._drifts = Counter("gitops_drifts", "Changes made outside Git.", ["repaired"], registry=registry)
        self._errors = Counter("gitops_errors", "Errors of the source or the target.", ["reason"], registry=registry)
        self._revisions = Counter("gitops_revisions", "Commits that loaded.", registry=registry)

    def __call__(self, event: Event) -> None:
        match event:
            case Happened("leader", _, _, details):
                self._leader.set(details["leader"])
            case Happened("cycle", _, _, details):
                self._cycles.observe(details["seconds"])
                self._counts[details.get("cluster", "")] = details["objects"]
                self._objects.set(sum(self._counts.values()))
            case Happened("change", _, _, details):
                self._changes.labels(details["action"], details["result"]).inc()
            case Happened("drift", _, _, details):
                self._drifts.labels(str(details["repaired"]).lower()).inc()
            case Happened("error", _, _, details):
                self._errors.labels(details["reason"]).inc()
            case Happened("rollout", _, _, {"state": RolloutState.ROLLED_BACK} as details):
                self._rollbacks.labels(details["app"] or "", details.get("cluster", "")).inc()
            case Happened("revision"):
                self._revisions.inc()

    def text(self) -> bytes:
        with self._mutex:
            if self._board:
                self._read(self._board)
            return generate_latest(self._registry)

    def _read(self, board: StatusBoard) -> None:
        snapshot, ages = board.snapshot(), board.ages()
        for gauge in (
            self._phase,
            self._sync,
            self._health,
            self._rollout,
            self._state,
            self._behind,
            self._reachable,
            self._age,
        ):
            gauge.clear()
        self._ok.set(snapshot.is_ok)
        self._fetch_age.set(board.fetch_age)
        for row in snapshot.every_row:
            self._state.labels(*row.key, row.state).set(1)
            self._behind.labels(*row.key).set((row.lag.commits or 1) if row.lag else 0)
            for phase in Phase:
                self._phase.labels(*row.key, phase).set(phase == row.phase)
            for sync in ("Synced", "OutOfSync", "Unknown"):
                self._sync.labels(*row.key, sync).set(sync == row.sync)
            for health in WORST_FIRST:
                self._health.labels(*row.key, health).set(health == row.health)
            if row.progress or row.rollout:
                for state in RolloutState:
                    self._rollout.labels(*row.key, state).set(any(note.state == state for note in row.rollout))
        for cluster in snapshot.clusters:
            self._reachable.labels(cluster.ref.name).set(not cluster.failure)
            if (age := ages.get(cluster.ref.name)) is not None:
                self._age.labels(cluster.ref.name).set(age)
