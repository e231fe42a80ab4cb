"""The work of `gitops watch`."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

from gitops.cli.run import running
from gitops.cli.signals import Interruption
from gitops.events import Event, Happened, Remark
from gitops.options import Options
from gitops.report.log import write_event
from gitops.report.notifications import Notifier
from gitops.watch.watcher import Watcher


def watch(source: str, output: str, listen: str | None, **given: Any) -> None:
    counters: list[Callable[[Event], None]] = []
    # A full collection walks every manifest, and would add its pause to some commit's way to the cluster.
    gc.set_threshold(50_000, 20, 100)
    with running("line" if output == "json" else output) as run, ExitStack() as stack:

        def listener(event: Event) -> None:
            for count in counters:
                count(event)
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
        notifier = Notifier(state.destination.project_name, lambda: state.receivers, state.recorder.listener)
        counters.append(stack.enter_context(closing(notifier)))
        if listen is not None:
            from gitops.watch.endpoints import SECRET_VARIABLE, Endpoints
            from gitops.watch.metrics import Metrics
            from gitops.web.routes import Page

            counters += [metrics := Metrics(), (page := Page(state, os.environ)).live_views]
            endpoints = Endpoints(listen, state, metrics, os.environ.get(SECRET_VARIABLE, "").strip(), page)
            listener(Remark(f"Listening on {stack.enter_context(closing(endpoints)).url}"))
        watcher.run()
        run.stop.set()
