"""The entry point of the `gitops` command."""

from __future__ import annotations

import atexit
import io
import os
import signal
import sys
from contextlib import suppress

from gitops.cli.usage import gitops
from gitops.core import gc_tuning, processes, threads

__all__ = ["gitops", "main"]


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    gc_tuning.for_one_run()
    # A thread that reads from the server releases the GIL every 16 kB, and has to get it back quickly.
    sys.setswitchinterval(0.0005)
    sys.unraisablehook = _report_unraisable
    exits: list[SystemExit] = []
    atexit.register(_exit_quickly, exits)
    try:
        gitops(prog_name="gitops")
    except SystemExit as exit:
        exits.append(exit)
        # Thread pools now refuse work, so a thread that still reads a cluster would print a traceback.
        threads.report_deaths(lambda *_: None)
        if signal.getsignal(signal.SIGTERM) is signal.SIG_IGN:  # The run was told to stop.
            _exit_quickly(exits)  # Python would first wait for the thread pools of an abandoned render.
        raise


def _report_unraisable(unraisable: sys.UnraisableHookArgs) -> None:
    """Ctrl-C can land in a finalizer, which cannot raise. The signal's handler has told the run to stop anyway."""
    if unraisable.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(unraisable)


def _exit_quickly(exits: list[SystemExit]) -> None:
    """Runs as the last exit handler. Skipping the interpreter's freeing of each object makes a large diff faster."""
    with suppress(OSError, ValueError):
        if exits and isinstance(code := exits[0].code, int):
            processes.kill_all()
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(code)
