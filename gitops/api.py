"""The Python API. `gitops/__init__.py` exports it. See docs/api.md."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gitops.apps.policy_spec import CelRule
from gitops.apps.schema import convert
from gitops.core.reasons import INCOMPLETE
from gitops.engine.fleet import open_fleet
from gitops.engine.offline import render
from gitops.errors import GitopsError, InputError, Problem, TargetError
from gitops.events import Listener, silent
from gitops.model import AppResource as Resource
from gitops.model import Location, Manifest, Notice, ObjectId, group_of
from gitops.options import Options, StrPath
from gitops.project.health_rules import cel_rules, lua_rules
from gitops.project.loader import open_project
from gitops.reconcile.changes import Change, Hold, Outcome, Plan, Result
from gitops.reconcile.diff.fields import FieldChange
from gitops.reconcile.health.rules import health as judged
from gitops.reconcile.health.verdict import Health
from gitops.review.base import compare
from gitops.sources.checkout import FolderTree
from gitops.sources.settings import FieldError

__all__ = [
    "Change",
    "FieldChange",
    "GitopsError",
    "Health",
    "Hold",
    "IncompleteLoad",
    "IncompletePlan",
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


class IncompleteLoad(InputError):
    """`resources` has the objects of the other Apps."""

    def __init__(self, problems: Sequence[Problem], resources: list[Resource]) -> None:
        super().__init__(problems)
        self.resources = resources


class IncompletePlan(InputError):
    """`plan` has the changes of the other Apps."""

    def __init__(self, problems: Sequence[Problem], plan: Plan) -> None:
        super().__init__(problems)
        self.plan = plan


def health(manifest: Manifest, rules: Sequence[Mapping[str, Any]] = (), lua: StrPath | None = None) -> Health:
    """`rules` and `lua` are as under `health` in gitops.yaml. One that does not compile raises InputError."""
    try:
        found = list(cel_rules(convert(tuple[CelRule, ...], list(rules), ("rules",)), "rules", {})) if rules else []
    except FieldError as error:
        raise InputError([Problem("InvalidConfig", str(error))]) from None
    if lua is not None:
        folder, kind = Path(lua).resolve(), f"{group_of(str(manifest.get('apiVersion')))}/{manifest.get('kind')}"
        found += lua_rules(FolderTree(folder.parent), folder.name, os.fspath(lua), None, only=kind)
    return judged(manifest, found)


def load(source: StrPath = ".", options: Options = _DEFAULTS) -> list[Resource]:
    """The desired objects, in apply order. Secrets are not masked.

    Raises IncompleteLoad if an App cannot be rendered without a cluster or the network.
    """
    resources, warnings = render(open_project(source, options), silent)
    if problems := _what_is_missing(warnings):
        raise IncompleteLoad(problems, resources)
    return resources


def plan(source: StrPath = ".", options: Options = _DEFAULTS, *, listener: Listener = silent) -> Plan:
    """What `apply` would do, or with `options.base` what has changed since that commit. Writes nothing.

    Raises IncompletePlan if an App is broken or could not be rendered, since its changes would be missing.
    """
    project = open_project(source, options, listener)
    if options.base is not None:
        planned = compare(project, listener)
    else:
        with open_fleet(project, listener, threading.Event()) as fleet:
            planned = fleet.diff()[0]
    if problems := _what_is_missing(planned.warnings, planned.failures):
        raise IncompletePlan(problems, planned)
    return planned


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


def _what_is_missing(warnings: Sequence[Notice], failures: Sequence[Problem] = ()) -> list[Problem]:
    """The failures, and the warnings that something was not rendered. Each cause is listed once."""
    problems = list(failures)
    for notice in warnings:
        if notice.reason not in INCOMPLETE:
            continue
        if not any(each.location == notice.location and notice.message.startswith(each.message) for each in problems):
            problems.append(Problem(notice.reason, notice.message, notice.location, notice.id))
    return problems
