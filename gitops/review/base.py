"""`diff --base`: the head against its merge base, with no cluster and no credentials."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from gitops.engine import count_skipped
from gitops.errors import UNAVAILABLE, InputError, Problem, SourceError, UsageError
from gitops.events import Began, Listener, Remark
from gitops.fleet.choosing import check_names, placed
from gitops.fleet.merging import joined_plans, tag_for, tagged_plan
from gitops.foreign.territory import is_foreign
from gitops.model import InstanceKey, Location, Notice
from gitops.project.boundaries import abandoned_folders
from gitops.project.config import read_config, settings_changes
from gitops.project.farewells import delete_hooks
from gitops.project.project import Project
from gitops.project.seats import Tenant
from gitops.reconcile.changes import Change, Plan, Policy
from gitops.reconcile.guards import GUARDED_KINDS
from gitops.reconcile.impact.assess import assess
from gitops.reconcile.observe import observe
from gitops.reconcile.plan import plan
from gitops.reconcile.resolve import misspelt_since
from gitops.reconcile.rollouts import with_stamps
from gitops.review.followed import Followed, follow_both
from gitops.review.pairs import Pair, pairs_of, trust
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
    base, base_problems = _open_base(head, commit)
    if base and source.is_on_disk:
        # Files are read faster than blobs.
        base = replace(base, earlier=head.scan)
    if base:
        # A commit is scanned after the base, which shows the submodules that may be sent credentials.
        head = replace(
            head,
            earlier=head.scan if source.is_on_disk else base.scan,
            alone=[unit.name for unit in base.units.outermost],
        )
        trust(head, base.workshop.fetched)
    followed = _followed(base, head)
    if followed:
        base, head = (
            (base and replace(base, taken=followed.taken, earlier=base.scan)),
            replace(head, taken=followed.taken, earlier=head.scan),
        )
    pairs = [*pairs_of(base, head), *(followed.pairs if followed else ())]
    check_names(head.only, [*placed(head), *(placed(base) if base else ())])
    settings = base.config if base else head.config
    # A pull request must not hide its own edits by a rule that it brings.
    rules = tuple(rule for rule in head.config.ignore if rule in settings.ignore)
    ruled = Project(head.source, replace(head.config, ignore=rules), head.options)
    sizes = [_size(pair) for pair in pairs]
    going, whole_size = (sum(size[index] for size in sizes) for index in (0, 1))
    plans = [
        _plan(
            pair,
            head,
            replace(ruled.policy(_PROJECT, site=pair.site), elsewhere=(going - size[0], whole_size - size[1])),
        )
        for pair, size in zip(pairs, sizes, strict=True)
    ]
    left = (
        Tenant(one.key.app, one.key.cluster, one.groups, one.path, one.bases, 0)
        for pair in pairs
        for one in pair.base.instances
        if one.key.cluster
    )
    head.refuse(abandoned_folders(pairs[0].expansions[1], left))

    base_problems += dict.fromkeys(problem for pair in pairs for problem in pair.base_problems)
    lead = f"the base, {commit[:7]}, does not load in full, so what it held there shows as new or not at all"
    shown = (base.located(base_problems) if base else base_problems)[:_PROBLEMS_SHOWN]
    warnings = [Notice("BaseNotLoaded", f"{lead}: {problem}") for problem in shown]
    if edits := settings_changes(settings, head.config):
        warnings.append(Notice("SettingsChanged", "; ".join(edits), None, Location("gitops.yaml")))
    warnings += [
        *(followed.warnings if followed else ()),
        *unread_changes(head, base, commit, pairs),
        *(one for planned in plans for one in planned.warnings),
    ]
    whole = joined_plans(plans)
    whole = replace(
        whole, failures=head.located(whole.failures), warnings=head.located(warnings), method="base", base=commit
    )
    count_skipped(whole.skipped_files, listener)
    return whole


def _followed(base: Project | None, head: Project) -> Followed | None:
    if head.only or not any(side and is_foreign(side) for side in (base, head)):
        return None

    def in_doubt(pair: Pair) -> set[str]:
        warnings = _plan(pair, head, head.policy(_PROJECT)).warnings
        return {one.id.namespace for one in warnings if one.id and one.reason == "DanglingReference" and not one.cause}

    return follow_both(base, head, in_doubt)


def _open_base(head: Project, commit: str) -> tuple[Project | None, list[Problem]]:
    """As much of it as loads: a broken base must not block the commit that mends it."""
    workshop = replace(head.workshop, trusted=None, fetched={})
    try:
        source = at_commit(head.source, commit, workshop)
    except SourceError as error:
        return None, list(error.problems)
    if source is None:
        return None, []
    try:
        config, problems = read_config(source), []
    except InputError as error:
        config, problems = head.config, list(error.problems)
    return Project(source, config, head.options, workshop), problems


def _plan(pair: Pair, head: Project, policy: Policy) -> Plan:
    nothing, salt = MemoryTarget("", {}, ""), os.urandom(16).hex()
    earlier = with_stamps(pair.base, nothing, salt)
    snapshot = Snapshot(earlier, _PROJECT)
    desired, problems = pair.head_given(snapshot.recorded)
    instances = [
        replace(one, farewells=delete_hooks(earlier, one.key)) if one.is_removed else one for one in desired.instances
    ]
    desired = with_stamps(replace(desired, instances=instances), nothing, salt)
    records = snapshot.records(desired)
    problems = [problem for problem in problems if problem.reason != "NotExpanded"]
    problems += misspelt_since(desired.graph.resources, records.entries, desired.kinds)
    if pair.unpruned is None:
        head.refuse(problems)
    else:
        policy = replace(policy, allow_delete=True)

    observed = observe(snapshot, desired, records, policy, check_creates=False)
    planned = plan(desired, records, observed, policy)
    # Nothing drifts in a commit.
    changes = [replace(c, fields=tuple(replace(f, drift=None) for f in c.fields)) for c in planned.changes]
    if pair.unpruned is not None:
        # None of our guards will be asked.
        changes = [
            replace(c, hold=None, verb="release" if c.verb == "delete" and c.instance in pair.unpruned else c.verb)
            for c in changes
        ]
    planned = replace(planned, changes=changes)
    touched = {change.id for change in changes} | {change.location.file for change in changes if change.location}
    warnings = [
        *pair.warnings,
        *(one for one in planned.warnings if _is_relevant(one, touched, bool(changes))),
        *assess(snapshot, desired, observed, planned),
        *_unavailable(planned.failures),
        *(() if pair.unpruned is None else _unguarded(changes)),
    ]
    if pair.name:
        keys = (
            InstanceKey(c.instance.app or pair.name)
            if pair.unpruned is None
            else InstanceKey(c.instance.app, pair.name)
            for c in changes
        )
        changes = [replace(change, instance=key) for change, key in zip(changes, keys, strict=True)]
        warnings = [replace(one, app=pair.name) for one in warnings]
    failures = [problem for problem in planned.failures if problem.reason not in UNAVAILABLE]
    planned = replace(planned, changes=changes, warnings=warnings, failures=failures)
    is_fleet = pair.site.names or pair.site.former
    return tagged_plan(planned, pair.site, tag_for(pair.site, desired, planned)) if is_fleet else planned


def _size(pair: Pair) -> tuple[int, int]:
    """How many objects its instances that leave a Cluster had, and all its instances on one."""
    staying, before = (
        {part.key for part in pair.expansions[1].parts},
        [one for one in pair.base.instances if one.key.cluster],
    )
    return sum(len(one.resources) for one in before if one.key not in staying), sum(
        len(one.resources) for one in before
    )


def _is_relevant(warning: Notice, touched: Collection[object], has_changes: bool) -> bool:
    if warning.reason == "RandomValue":
        return True
    if warning.reason == "AssumedCapabilities":
        return has_changes
    return (
        warning.id in touched
        if warning.id
        else not warning.location or warning.location.file in touched or warning.reason == "NotExpanded"
    )


def _unavailable(problems: Sequence[Problem]) -> Iterator[Notice]:
    for problem in problems:
        if problem.reason in UNAVAILABLE - {"NotExpanded"}:
            yield Notice("NotExpanded", problem.message, None, problem.location)


def _unguarded(changes: Sequence[Change]) -> Iterator[Notice]:
    for change in changes:
        if change.verb == "delete" and change.id.group_kind in GUARDED_KINDS:
            yield Notice("Unguarded", "it is deleted, with the data that it holds", change.id, change.location)
