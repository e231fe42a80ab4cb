"""Runs Argo CD's health scripts."""

from __future__ import annotations

import re
from importlib.util import find_spec
from typing import Any

from gitops.errors import InputError, Problem
from gitops.model import Location, Manifest
from gitops.reconcile.health.evaluator import Evaluator, OverLimitError
from gitops.reconcile.health.verdict import Health, Status

_STATUSES: dict[str, Status] = {name: name for name in ("Healthy", "Progressing", "Degraded", "Suspended")}
_STATUSES |= {"Unknown": "Progressing", "Missing": "Progressing"}
_ERROR = re.compile(r"script:(\d+): (.*)", re.DOTALL)
_evaluator = Evaluator("lua_worker.py")


def check_script(file: str, script: str) -> None:
    if find_spec("lupa") is None:
        message = 'Lua health rules need lupa. Install it with: pip install "gitops-reconciler[lua]"'
        raise InputError([Problem("InvalidConfig", message, Location(file))])
    if error := _run(script, None).get("error"):
        raise InputError([_problem(file, error)])


def lua_health(file: str, script: str, manifest: Manifest) -> Health | None:
    """As in Argo CD, a script that returns nil or an empty table has no opinion."""
    reply = _run(script, manifest)
    if error := reply.get("error"):
        return Health("Degraded", str(_problem(file, error)), final="is_final" in reply)
    if not reply["status"]:
        return None
    if (status := _STATUSES.get(reply["status"])) is None:
        return Health("Degraded", f"{file}:1: the script must return a table with a status, such as Healthy")
    return Health(status, reply["message"])


def _run(script: str, manifest: Manifest | None) -> dict[str, Any]:
    try:
        return _evaluator.call(script, manifest)
    except OverLimitError as error:
        return {"error": f"the script {error}", "is_final": error.is_final}


def _problem(file: str, error: str) -> Problem:
    match = _ERROR.search(error)
    return Problem("InvalidConfig", match[2] if match else error, Location(file, int(match[1]) if match else 1))
