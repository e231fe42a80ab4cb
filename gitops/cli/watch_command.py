"""`gitops watch`: connects the watcher to the log, notifications, commit statuses, metrics and the page."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache
from typing import Any

from gitops.cli.run import Interruption, running
from gitops.core import gc_tuning, threads
from gitops.events import Event, Happened, Remark
from gitops.options import Options
from gitops.report.commit_status import CommitStatuses, find_forge, remote_of
from gitops.report.notifications import Notifier
from gitops.report.progress import write_event
from gitops.sources.eviction import keep_evicting, size_limit
from gitops.watch.liveness import report_dead_threads
from gitops.watch.watcher import Watcher


def watch(source: str, output: str, listen: str | None, **given: Any) -> None:
    observers: list[Callable[[Event], None]] = []
    gc_tuning.for_watcher()
    with running("line" if output == "json" else output) as run, ExitStack() as stack:

        def listener(event: Event) -> None:
            for observer in observers:
                observer(event)
            if isinstance(event, Happened):
                write_event(sys.stdout, event, output == "json")
            else:
                run(event)

        try:
            watcher = Watcher(source, Options(**given), listener)
        except KeyboardInterrupt:
            return
        handler = Interruption(watcher.stop)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, handler)
        state = watcher.state
        report_dead_threads(state)
        threads.start("cache", keep_evicting, size_limit(), state.inbox.stop)
        notifier = Notifier(state.destination.project_name, lambda: state.receivers, state.recorder.listener)
        observers.append(stack.enter_context(closing(notifier)))
        forge = cache(lambda: find_forge(remote_of(state.first.source), os.environ))
        statuses = CommitStatuses(state.destination.project_name, forge, state.recorder.listener)
        observers.append(stack.enter_context(closing(statuses)))
        if listen is not None:
            from gitops.watch.endpoints import SECRET_VARIABLE, Endpoints
            from gitops.watch.metrics import Metrics
            from gitops.watch.status_board import StatusBoard
            from gitops.web.routes import Page

            board = StatusBoard(state)
            metrics, page = Metrics(board), Page(board, state.destination.project_name, os.environ)
            observers.append(metrics)
            endpoints = Endpoints(listen, state, metrics, os.environ.get(SECRET_VARIABLE, "").strip(), page)
            listener(Remark(f"Listening on {stack.enter_context(closing(endpoints)).url}"))
        watcher.run()
        run.stop.set()
