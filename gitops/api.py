"""The Python API. `gitops/__init__.py` exports it. See docs/api.md."""

from __future__ import annotations

import threading

from gitops.engine.fleet import open_fleet
from gitops.engine.offline import render
from gitops.errors import GitopsError, InputError, Problem, TargetError
from gitops.events import Listener, silent
from gitops.model import Location, Notice, ObjectId, Resource
from gitops.options import Options, StrPath
from gitops.project.loader import open_project
from gitops.reconcile.changes import Change, Hold, Outcome, Plan, Result
from gitops.reconcile.diff.fields import FieldChange
from gitops.reconcile.health.rules import Health, health
from gitops.review.base import compare

__all__ = [
    "Change",
    "FieldChange",
    "GitopsError",
    "Health",
    "Hold",
    "InputError",
    "Location",
    "Notice",
    "ObjectId",
    "Options",
    "Outcome",
    "Plan",
    "Problem",
    "Resource",
    "Result",
    "TargetError",
    "apply",
    "destroy",
    "health",
    "load",
    "plan",
]

_DEFAULTS = Options()


def load(source: StrPath = ".", options: Options = _DEFAULTS) -> list[Resource]:
    """The desired objects, in apply order. Secrets are not masked."""
    return render(open_project(source, options), silent)[0]


def plan(source: StrPath = ".", options: Options = _DEFAULTS, *, listener: Listener = silent) -> Plan:
    """What `apply` would do, or with `options.base` what has changed since that commit. Writes nothing."""
    project = open_project(source, options, listener)
    if options.base is not None:
        return compare(project, listener)
    with open_fleet(project, listener, threading.Event()) as fleet:
        return fleet.diff()[0]


def apply(
    source: StrPath = ".",
    options: Options = _DEFAULTS,
    *,
    listener: Listener = silent,
    stop: threading.Event | None = None,
) -> Result:
    """Reconciles once. An exception means that no object was written. Setting `stop` ends the run early and safely."""
    with open_fleet(open_project(source, options, listener), listener, stop or threading.Event()) as fleet:
        return fleet.apply()


def destroy(
    source: StrPath = ".",
    options: Options = _DEFAULTS,
    *,
    listener: Listener = silent,
    stop: threading.Event | None = None,
) -> Result:
    """Deletes what the project has applied. The source's manifests are not read."""
    project = open_project(source, options, listener)
    with open_fleet(project, listener, stop or threading.Event(), destroying=True) as fleet:
        return fleet.apply()
