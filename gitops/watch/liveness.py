"""Notices what the control loop cannot: an API outage while nothing is due, and a thread that has died."""

from __future__ import annotations

import threading

from gitops.errors import GitopsError, Problem
from gitops.watch.state import WatchState

_PROBE_INTERVAL = 2.0
_FAILURES_FOR_OUTAGE = 2


def start_probing(state: WatchState) -> None:
    threading.Thread(target=_probe, args=(state,), name="probe", daemon=True).start()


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

    def report(death: threading.ExceptHookArgs) -> None:
        if not state.inbox.stop.is_set():
            name = death.thread.name if death.thread else "unknown"
            # The exception's text is left out, since it could quote a manifest.
            state.dead_thread = f"The thread {name} died of {death.exc_type.__name__}. Restart the watcher."
            state.recorder.problems("thread", [Problem("ThreadDied", state.dead_thread)])

    threading.excepthook = report
