"""Starts every child process: with limits, and so that it ends with gitops, even after `kill -9`."""

from __future__ import annotations

import os
import resource
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from gitops.core import threads
from gitops.errors import UnavailableError

_POLL_INTERVAL = 0.1
_GIB = 2**30
# Each line names all that is running. The kernel closes the pipe however this process ends.
_REAPER = "trap '' HUP INT TERM; while read -r line; do running=$line; done; kill -9 $running"
_CLEANER = "trap '' HUP INT TERM; read line; rm -rf -- \"$0\""

Child = subprocess.Popen[bytes]


class Limits(NamedTuple):
    """docs/safety.md states them. Memory and processor time are limited only on Linux."""

    seconds: float
    gibibytes: int  # 0 means no limit, here and in the next field.
    processor_seconds: int = 0
    may_prompt: bool = False  # It may ask for a passphrase on the terminal.


TEMPLATES = Limits(300, 2, processor_seconds=60)  # Helm and Jsonnet, which run the repository's own code.
KUSTOMIZE = Limits(300, 4)
TOOL = Limits(300, 2, may_prompt=True)  # sops, GnuPG, cosign and credential helpers.
GIT = Limits(300, 8)
GIT_REMOTE = GIT._replace(may_prompt=True)
SIGN_IN = Limits(
    900, 0, may_prompt=True
)  # A kubeconfig's plugin. A browser that it opens would inherit a memory limit.
WORKER = Limits(float("inf"), 2)  # One of our own, which limits the time of each request.
SERVER = Limits(float("inf"), 8)

stopping = threading.Event()  # Set on SIGTERM or Ctrl-C.
started = Counter[str]()  # How often each program has been run, for a progress line.


class _Children:
    """A shell kills the children that are still running when gitops ends."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._targets: dict[Child, int] = {}  # As `kill` takes them: negative for a process group.
        self._reaper: Child | None = None

    def add(self, child: Child, target: int) -> None:
        with self._mutex:
            self._targets[child] = target
            self._tell_reaper()

    def end(self, child: Child) -> None:
        with self._mutex:
            target = self._targets.pop(child, None)
            if target is not None and child.poll() is None:
                with suppress(OSError):
                    os.kill(target, signal.SIGKILL)
            self._tell_reaper()

    def end_all(self) -> None:
        for child in list(self._targets):
            self.end(child)

    def _tell_reaper(self) -> None:
        with suppress(OSError):
            if self._reaper is None:
                quiet, pipe = subprocess.DEVNULL, subprocess.PIPE
                self._reaper = subprocess.Popen(
                    ["/bin/sh", "-c", _REAPER],
                    0,
                    stdin=pipe,
                    stdout=quiet,
                    stderr=quiet,
                    cwd="/",
                    start_new_session=True,
                )
            assert self._reaper.stdin is not None
            self._reaper.stdin.write(" ".join(map(str, self._targets.values())).encode() + b"\n")


_children = _Children()


def start(command: Sequence[str], limits: Limits, **options: Any) -> Child:
    """The caller enforces `limits.seconds`, and must call `end`. The options are those of `Popen`."""
    # A process in a group of its own cannot read the terminal.
    has_group = not (limits.may_prompt and has_terminal())
    child: Child = subprocess.Popen(command, process_group=0 if has_group else None, **options)
    _children.add(child, -child.pid if has_group else child.pid)
    if sys.platform == "linux":
        # Go reserves far more address space than it uses, so the limit is on its data.
        _set_limit(child, resource.RLIMIT_DATA, limits.gibibytes * _GIB)
        _set_limit(child, resource.RLIMIT_CPU, limits.processor_seconds)
    return child


def remove_afterwards(folder: str) -> tuple[Child, int]:
    """Also returns a descriptor. The folder is removed once every process that has it has closed it, or ended."""
    reader, writer = os.pipe()
    command, quiet = ["/bin/sh", "-c", _CLEANER, folder], subprocess.DEVNULL
    with open(reader, "rb") as given:
        environment = {"PATH": os.defpath}
        shell = subprocess.Popen(
            command, stdin=given, stdout=quiet, stderr=quiet, env=environment, start_new_session=True
        )
    return shell, writer


def end(child: Child) -> None:
    """Kills the child, and what it has started, unless it has ended by itself. An agent that it left then stays."""
    _children.end(child)


def kill_all() -> None:
    """For an exit that does not wait for the threads that run them."""
    _children.end_all()


def raise_if_stopping() -> None:
    if stopping.is_set():
        raise UnavailableError("the run was interrupted")


@cache
def has_terminal() -> bool:
    with suppress(OSError):
        os.close(os.open("/dev/tty", os.O_RDONLY))
        return True
    return False


def run_process(
    command: Sequence[str],
    limits: Limits,
    stdin: bytes = b"",
    stdout: int = subprocess.PIPE,
    is_stoppable: bool = True,
    **options: Any,
) -> subprocess.CompletedProcess[bytes]:
    """Like `subprocess.run`, but it does not wait for the children of a killed process to close their pipes.

    A process that is not stoppable runs even after SIGTERM, since saving the inventory may need it.
    """
    deadline = time.monotonic() + limits.seconds
    started[os.path.basename(command[0])] += 1
    reader, writer = os.pipe()
    # `communicate` does not resume sending its input after a timeout, so a thread sends it.
    if stdin:
        threads.start("stdin", _send, writer, stdin)
    else:
        os.close(writer)
    with (
        open(reader, "rb") as given,
        start(command, limits, stdin=given, stdout=stdout, stderr=subprocess.PIPE, **options) as child,
    ):
        try:
            while True:
                if is_stoppable:
                    raise_if_stopping()
                try:
                    output, errors = child.communicate(timeout=_POLL_INTERVAL)
                    return subprocess.CompletedProcess(command, child.returncode, output, errors)
                except subprocess.TimeoutExpired:
                    if time.monotonic() > deadline:
                        raise
        finally:
            end(child)


def _set_limit(child: Child, kind: int, most: int) -> None:
    """The child may have ended already, or have inherited a lower limit."""
    with suppress(OSError):
        inherited = resource.getrlimit(kind)[0]
        if most and (inherited == resource.RLIM_INFINITY or inherited > most):
            resource.prlimit(child.pid, kind, (most, most))


def _send(descriptor: int, data: bytes) -> None:
    with suppress(BrokenPipeError), open(descriptor, "wb") as stream:
        stream.write(data)
