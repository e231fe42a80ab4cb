"""Prometheus metrics, counted from the watcher's events."""

from __future__ import annotations

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from gitops.events import Event, Happened
from gitops.reconcile.health.app_status import Phase


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._counts: dict[str, int] = {}
        self._leader = Gauge("gitops_leader", "Whether this replica leads.", registry=registry)
        self._objects = Gauge("gitops_objects", "Objects in the enforced revision.", registry=registry)
        self._phase = Gauge(
            "gitops_phase", "1 for each instance's phase.", ["app", "cluster", "phase"], registry=registry
        )
        self._cycles = Histogram("gitops_cycle_seconds", "How long cycles take.", registry=registry)
        self._changes = Counter("gitops_changes", "Changes.", ["action", "result"], registry=registry)
        self._drifts = Counter("gitops_drifts", "Changes made outside Git.", ["repaired"], registry=registry)
        self._errors = Counter("gitops_errors", "Errors of the source or the target.", ["reason"], registry=registry)
        self._revisions = Counter("gitops_revisions", "Commits that loaded.", registry=registry)

    def __call__(self, event: Event) -> None:
        match event:
            case Happened("leader", _, _, details):
                self._leader.set(details["leader"])
                self._phase.clear()
            case Happened("cycle", _, _, details):
                self._cycles.observe(details["seconds"])
                self._counts[details.get("cluster", "")] = details["objects"]
                self._objects.set(sum(self._counts.values()))
            case Happened("status", _, _, details):
                app, cluster = details["app"] or "", details.get("cluster", "")
                for phase in Phase:
                    self._phase.labels(app, cluster, phase).set(phase == details["phase"])
            case Happened("change", _, _, details):
                self._changes.labels(details["action"], details["result"]).inc()
            case Happened("drift", _, _, details):
                self._drifts.labels(str(details["repaired"]).lower()).inc()
            case Happened("error", _, _, details):
                self._errors.labels(details["reason"]).inc()
            case Happened("revision"):
                self._revisions.inc()

    def text(self) -> bytes:
        return generate_latest(self._registry)
