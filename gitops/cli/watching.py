"""The work of `gitops watch`."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from types import FrameType
from typing import Any

from gitops.cli.run import running
from gitops.events import Event, Happened, Remark
from gitops.options import Options
from gitops.report.log import write_event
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

        def stop(number: int, frame: FrameType | None) -> None:
            if watcher.post.inbox.stop.is_set():
                os._exit(128 + number)
            watcher.stop()

        try:
            watcher = Watcher(source, Options(**given), listener)
        except KeyboardInterrupt:
            return
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        if listen is not None:
            from gitops.watch.endpoints import SECRET_VARIABLE, Endpoints
            from gitops.watch.metrics import Metrics

            counters.append(metrics := Metrics())
            endpoints = Endpoints(listen, watcher.post, metrics, os.environ.get(SECRET_VARIABLE, "").strip())
            listener(Remark(f"Listening on {stack.enter_context(closing(endpoints)).url}"))
        # A signal's handler runs on this thread, which must therefore hold none of the watcher's locks.
        with ThreadPoolExecutor(1) as pool:
            running_watcher = pool.submit(watcher.run)
            while not running_watcher.done():
                wait([running_watcher], 0.5)
            running_watcher.result()
