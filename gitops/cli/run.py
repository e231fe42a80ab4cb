"""What every command does around its work: signals, progress, errors and the exit code."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gitops.cli.signals import Interruption
from gitops.errors import GitopsError, Problem
from gitops.events import Event, Executing, Happened
from gitops.report.documents import as_json, error_document
from gitops.report.log import write_event
from gitops.report.progress import Progress
from gitops.report.terminal import write_lines
from gitops.report.text import problem_lines

NOT_CONVERGED, REFUSED = 1, 2


class Run:
    """A listener that also knows when a signal may simply end the process, and when the run has to wind down."""

    def __init__(self) -> None:
        self.progress = Progress(sys.stderr)
        self.stop = threading.Event()
        self.is_writing = False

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
    handler = Interruption(run.stop.set, lambda: not run.is_writing)
    previous = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield run
    except (GitopsError, KeyboardInterrupt) as error:
        run.progress.stop()
        interrupted = (Problem("Interrupted", "Interrupted. No object was changed."),)
        problems = error.problems if isinstance(error, GitopsError) else interrupted
        if output == "json":
            sys.stdout.write(as_json(error_document(problems)))
        elif output == "line":
            for problem in problems:
                write_event(
                    sys.stdout, Happened("error", str(problem), "error", {"reason": problem.reason}), as_json=True
                )
        elif output == "markdown":
            from gitops.report.markdown import error_markdown

            sys.stdout.write(error_markdown(problems))
        write_lines(sys.stderr, problem_lines(problems))
        sys.exit(NOT_CONVERGED if run.is_writing else REFUSED)
    finally:
        run.progress.close()
        for number, earlier in previous.items():
            # Once asked to stop, a repeat must not turn a clean exit into a killed one.
            signal.signal(number, signal.SIG_IGN if run.stop.is_set() else earlier)
