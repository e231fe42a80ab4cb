"""What every command does around its work: signals, progress, errors and the exit code."""

from __future__ import annotations

import _thread
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

from gitops.core import hidden_names, processes
from gitops.errors import GitopsError, Problem
from gitops.events import Event, Executing, Happened
from gitops.report.documents import as_json, error_document
from gitops.report.progress import Progress, write_event
from gitops.report.terminal import write_lines
from gitops.report.text import problem_lines
from gitops.sources.eviction import evict_if_due, size_limit

NOT_CONVERGED, REFUSED = 1, 2
# A supervisor often signals both a process and its group, which is still one request.
_SAME_REQUEST = 1.0
_STOP_WITHIN = 1.5
_INTERRUPTED = (Problem("Interrupted", "Interrupted. No object was changed."),)


class Interruption:
    """Handles Ctrl-C and SIGTERM. The first asks the run to stop safely, and a later one exits at once."""

    def __init__(self, stop: Callable[[], None], is_safe_to_raise: Callable[[], bool] = lambda: False) -> None:
        self._stop, self._is_safe_to_raise = stop, is_safe_to_raise
        self._first: float | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._first is None:
            self._first = time.monotonic()
            # A signal handler may interrupt the holder of any lock, so it must not take one itself.
            _thread.start_new_thread(self._stop_everything, ())
            if self._is_safe_to_raise():
                raise KeyboardInterrupt
        elif time.monotonic() - self._first > _SAME_REQUEST:
            os._exit(128 + number)

    def _stop_everything(self) -> None:
        processes.stopping.set()
        self._stop()


class Run:
    """A listener that shows progress. It notes when writing begins, after which a signal must not abort the run."""

    def __init__(self) -> None:
        self.progress = Progress(sys.stderr)
        self.stop = threading.Event()
        self.is_writing = False
        self.has_ended = threading.Event()

    def __call__(self, event: Event) -> None:
        self.is_writing |= isinstance(event, Executing)
        try:
            self.progress(event)
        except OSError:
            # A closed pipe or a full disk under the log must not cut a run short.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


@contextmanager
def running(output: str) -> Iterator[Run]:
    run = Run()
    hidden_names.clear()
    ended = threading.Lock()  # Taken by whichever thread reports how the run ended.

    def stop() -> None:
        run.stop.set()
        # The main thread may be waiting for a download on another. Before the first write, it is safe to just exit.
        if not run.is_writing and not run.has_ended.wait(_STOP_WITHIN) and ended.acquire(blocking=False):
            _report(_INTERRUPTED, output, run)
            sys.stdout.flush()
            os._exit(REFUSED)

    handler = Interruption(stop, lambda: not run.is_writing)
    previous = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        limit = size_limit()
        yield run
        evict_if_due(limit)
    except SystemExit:
        evict_if_due(limit)
        raise
    except (GitopsError, KeyboardInterrupt) as error:
        ended.acquire()
        _report(error.problems if isinstance(error, GitopsError) else _INTERRUPTED, output, run)
        sys.exit(NOT_CONVERGED if run.is_writing else REFUSED)
    finally:
        run.has_ended.set()
        run.progress.close()
        for number, earlier in previous.items():
            # After a request to stop, a repeated signal must not kill the process during its clean exit.
            signal.signal(number, signal.SIG_IGN if run.stop.is_set() else earlier)


def _report(problems: Sequence[Problem], output: str, run: Run) -> None:
    run.progress.stop()
    if output == "json":
        sys.stdout.write(as_json(error_document(problems)))
    elif output == "line":
        for problem in problems:
            write_event(sys.stdout, Happened("error", str(problem), "error", {"reason": problem.reason}), as_json=True)
    elif output == "markdown":
        from gitops.report.markdown import error_markdown

        sys.stdout.write(error_markdown(problems))
    write_lines(sys.stderr, problem_lines(problems))
