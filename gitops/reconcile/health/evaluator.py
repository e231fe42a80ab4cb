"""Runs the user's health rules in a process of their own, which is how their time and memory are limited."""

from __future__ import annotations

import json
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from gitops.core import processes
from gitops.model import Manifest, dig

_MOST_REMEMBERED = 10_000
# A rule that exceeds its limit this often in a row is not run for a while. Each attempt takes a second.
_OVERRUNS, _REST = 3, 30.0


class OverLimitError(Exception):
    is_final = True


class _NotRunError(OverLimitError):
    is_final = False


class Evaluator:
    def __init__(self, worker: str) -> None:
        """The worker is a script beside this file. It answers each line of JSON with one line."""
        self._command = [sys.executable, "-P", str(Path(__file__).with_name(worker))]
        self._mutex = threading.Lock()
        self._process: processes.Child | None = None
        self._refused: dict[object, str] = {}  # A poll must not spend the whole limit again on the same object.
        self._overruns: dict[str, list[float]] = {}  # By source, the times of those since its last answer.

    def call(self, source: str, manifest: Manifest | None) -> dict[str, Any]:
        """Without a manifest, the source is only compiled. Raises OverLimitError."""
        key = source, dig(manifest, "metadata", "uid"), dig(manifest, "metadata", "resourceVersion")
        with self._mutex:
            if key in self._refused:
                raise OverLimitError(self._refused[key])
            overruns = self._overruns.get(source, [])
            if manifest and len(overruns) >= _OVERRUNS and time.monotonic() < overruns[-1] + _REST:
                raise _NotRunError("is not run for now, since it exceeded its limit on several objects")
            pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
            process = self._process = self._process or processes.start(
                self._command, processes.WORKER, stdin=pipe, stdout=pipe, stderr=quiet
            )
            assert process.stdin and process.stdout
            with suppress(OSError):
                process.stdin.write(json.dumps([source, manifest], default=str).encode() + b"\n")
                process.stdin.flush()
                if line := process.stdout.readline():
                    self._overruns.pop(source, None)
                    return dict(json.loads(line))
            self._overruns[source] = [*overruns[-_OVERRUNS:], time.monotonic()]
            cause = self._cause_of_death(process)
            if len(self._refused) > _MOST_REMEMBERED:
                self._refused.clear()
            if key[2]:
                self._refused[key] = cause
            raise OverLimitError(cause)

    def _cause_of_death(self, process: processes.Child) -> str:
        self._process = None
        with suppress(OSError):
            process.communicate()
        processes.end(process)
        if process.wait() == -signal.SIGVTALRM:
            return "did not finish within its limit of one second"
        return "needs more memory than its limit"
