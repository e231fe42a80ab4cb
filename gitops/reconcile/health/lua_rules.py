"""Runs Argo CD's health scripts. They run in a process of their own, which is how their time is limited."""

from __future__ import annotations

import atexit
import json
import re
import subprocess
import sys
import threading
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gitops.errors import InputError, Problem
from gitops.model import Location, Manifest
from gitops.reconcile.health.verdict import Health, Status

_STATUSES: dict[str, Status] = {name: name for name in ("Healthy", "Progressing", "Degraded", "Suspended")}
_STATUSES |= {"Unknown": "Progressing", "Missing": "Progressing"}
_ERROR = re.compile(r"script:(\d+): (.*)", re.DOTALL)
_OUT_OF_TIME = "the script did not finish within its limit of one second"


class _Worker:
    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        atexit.register(self._stop)

    def call(self, script: str, manifest: Manifest | None) -> dict[str, Any]:
        """Without a manifest, the script is only compiled."""
        with self._mutex:
            if self._process is None:
                command = [sys.executable, "-P", str(Path(__file__).with_name("lua_worker.py"))]
                pipe = subprocess.PIPE
                self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True)
            assert self._process.stdin and self._process.stdout
            with suppress(OSError):
                print(json.dumps([script, manifest], default=str), file=self._process.stdin, flush=True)
                if line := self._process.stdout.readline():
                    return dict(json.loads(line))
            self._stop()
            return {"error": _OUT_OF_TIME}

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(OSError):
                process.communicate()


_worker = _Worker()


def check_script(file: str, script: str) -> None:
    if find_spec("lupa") is None:
        message = 'Lua health rules need lupa. Install it with: pip install "gitops-reconciler[lua]"'
        raise InputError([Problem("InvalidConfig", message, Location(file))])
    if error := _worker.call(script, None).get("error"):
        raise InputError([_problem(file, error)])


def lua_health(file: str, script: str, manifest: Manifest) -> Health:
    reply = _worker.call(script, manifest)
    if error := reply.get("error"):
        return Health("Degraded", str(_problem(file, error)), final=error == _OUT_OF_TIME)
    if (status := _STATUSES.get(reply["status"])) is None:
        return Health("Degraded", f"{file}:1: the script must return a table with a status, such as Healthy")
    return Health(status, reply["message"])


def _problem(file: str, error: str) -> Problem:
    match = _ERROR.search(error)
    return Problem("InvalidConfig", match[2] if match else error, Location(file, int(match[1]) if match else 1))
