"""Notices what the control loop cannot: an API outage while nothing is due, and a thread that has died."""

from __future__ import annotations

from gitops.core import threads
from gitops.engine.loop.state import WatchState
from gitops.errors import GitopsError, Problem

_PROBE_INTERVAL = 2.0
_FAILURES_FOR_OUTAGE = 2


def start_probing(state: WatchState) -> None:
    threads.start("probe", _probe, state)


def _probe(state: WatchState) -> None:
    failures = 0
    while not state.inbox.stop.wait(_PROBE_INTERVAL):
        try:
            state.destination.target.probe(state.destination.project_name, _PROBE_INTERVAL)
            failures, state.outage = 0, ()
        except GitopsError as error:
            if (failures := failures + 1) == _FAILURES_FOR_OUTAGE and not state.inbox.stop.is_set():
                state.outage = error.problems
                state.recorder.reachability(state.outage)


def report_dead_threads(state: WatchState) -> None:
    """From now on, an uncaught exception on any thread is logged and fails /healthz."""

    def report(thread: str, exception: str) -> None:
        if not state.inbox.stop.is_set():
            state.dead_thread = f"The thread {thread} died of {exception}. Restart the watcher."
            state.recorder.problems("thread", [Problem("ThreadDied", state.dead_thread)])

    threads.report_deaths(report)
