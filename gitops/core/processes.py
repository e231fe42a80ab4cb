"""Runs child processes that end promptly when gitops is told to stop."""

from __future__ import annotations

import os
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gitops.errors import UnavailableError

_POLL_INTERVAL = 0.1

stopping = threading.Event()  # Set on SIGTERM or Ctrl-C.
started = Counter[str]()  # How often each program has been run, for a progress line.
_running: set[subprocess.Popen[bytes]] = set()


def kill_all() -> None:
    """For an exit that does not wait for the threads that run them."""
    for child in list(_running):
        child.kill()


def raise_if_stopping() -> None:
    if stopping.is_set():
        raise UnavailableError("the run was interrupted")


def run_process(
    command: Sequence[str], timeout: float, stdin: bytes = b"", stdout: int = subprocess.PIPE, **options: Any
) -> subprocess.CompletedProcess[bytes]:
    """Like `subprocess.run`, but it does not wait for the children of a killed process to close their pipes."""
    pipe, deadline = subprocess.PIPE, time.monotonic() + timeout
    started[os.path.basename(command[0])] += 1
    reader, writer = os.pipe()
    # `communicate` does not resume sending its input after a timeout, so a thread sends it.
    if stdin:
        threading.Thread(target=_send, args=(writer, stdin), name="stdin", daemon=True).start()
    else:
        os.close(writer)
    with (
        open(reader, "rb") as given,
        subprocess.Popen(command, stdin=given, stdout=stdout, stderr=pipe, **options) as child,
    ):
        _running.add(child)
        try:
            while True:
                raise_if_stopping()
                try:
                    output, errors = child.communicate(timeout=_POLL_INTERVAL)
                    return subprocess.CompletedProcess(command, child.returncode, output, errors)
                except subprocess.TimeoutExpired:
                    if time.monotonic() > deadline:
                        raise
        finally:
            child.kill()
            _running.discard(child)


def _send(descriptor: int, data: bytes) -> None:
    with suppress(BrokenPipeError), open(descriptor, "wb") as stream:
        stream.write(data)
