"""`diff --base`: the head against its merge base, with no cluster and no credentials."""

from __future__ import annotations

import os
from dataclasses import replace

from gitops.engine import count_skipped
from gitops.errors import InputError, Problem, SourceError, UsageError
from gitops.events import Began, Listener, Remark
from gitops.model import Instance, InstanceKey, Notice, Origin
from gitops.project.config import read_config
from gitops.project.project import Project
from gitops.reconcile.changes import Plan
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph import Graph
from gitops.reconcile.impact.assess import assess
from gitops.reconcile.kinds import builtin_kinds
from gitops.reconcile.observe import observe
from gitops.reconcile.plan import plan
from gitops.reconcile.resolve import misspelt_since
from gitops.reconcile.rollouts import with_stamps
from gitops.review.snapshot import Snapshot
from gitops.review.unread import unread_changes
from gitops.sources.merge_base import merge_base
from gitops.sources.source import at_commit
from gitops.targets.memory import MemoryTarget

_PROJECT = "base"
_PROBLEMS_SHOWN = 10


def compare(head: Project, listener: Listener) -> Plan:
    source, options = head.source, head.options
    if not source.commit or not options.base:
        raise UsageError(f"--base needs a Git repository with a commit, and {source.description} is not in one.")
    if options.state or options.context or options.cluster:
        raise UsageError("--base compares two commits, so it takes no --state, --context or --cluster.")
    listener(Began(source.description, f"none, comparing with the merge base of {options.base}"))
    commit = merge_base(source.repository, source.commit, options.base, options.offline, lambda m: listener(Remark(m)))

    desired, problems = head.desired(builtin_kinds(), Origin("", head.namespace))
    head.refuse(problem for problem in problems if problem.reason != "NotExpanded")
    base, earlier, base_problems = _load_base(head, commit)
    nothing, salt = {"": MemoryTarget("", {}, "")}, os.urandom(16).hex()
    desired, earlier = with_stamps(desired, nothing, salt), with_stamps(earlier, nothing, salt)
    snapshot = Snapshot(earlier, _PROJECT)
    targets, records, policy = {"": snapshot}, snapshot.records(desired), head.policy(_PROJECT)
    head.refuse(misspelt_since(desired.graph.resources, records.entries, desired.kinds))
    count_skipped(head, listener)

    observed = observe(targets, desired, records, policy, check_creates=False)
    planned = plan(desired, records, observed, policy)
    # Nothing drifts in a commit.
    changes = [replace(c, fields=tuple(replace(f, drift=None) for f in c.fields)) for c in planned.changes]
    planned = replace(planned, changes=changes, method="base", base=commit, skipped_files=head.scan.skipped)
    touched = {change.id for change in changes} | {change.location.file for change in changes if change.location}
    warnings = [
        *_not_loaded([problem for problem in base_problems if problem.reason != "NotExpanded"], commit),
        *unread_changes(head, base, commit),
        *(one for one in head.scan.warnings if one.location and one.location.file in touched),
        *(one for one in planned.warnings if one.id is None or one.id in touched),
        *assess(targets, desired, observed, planned),
    ]
    return replace(planned, warnings=head.located(warnings))


def _load_base(head: Project, commit: str) -> tuple[Project | None, Desired, list[Problem]]:
    """As much of it as loads: a broken base must not block the commit that mends it."""
    problems: list[Problem] = []
    try:
        source = at_commit(head.source, commit)
    except SourceError as error:
        source, problems = None, list(error.problems)
    if source is None:
        nothing = Instance(InstanceKey(), Origin("", head.namespace), ())
        return None, Desired([nothing], Graph({}, {}), builtin_kinds()), problems
    try:
        config = read_config(source)
    except InputError as error:
        config, problems = head.config, list(error.problems)
    base = Project(source, config, head.options, head.scan)
    desired, more = base.desired(builtin_kinds(), Origin("", base.namespace))
    return base, desired, problems + base.located(more)


def _not_loaded(problems: list[Problem], commit: str) -> list[Notice]:
    lead = f"the base, {commit[:7]}, does not load in full, so what it held there shows as new or not at all"
    return [Notice("BaseNotLoaded", f"{lead}: {problem}") for problem in problems[:_PROBLEMS_SHOWN]]
