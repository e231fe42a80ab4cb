"""`diff --base`: the head against its merge base, with no cluster and no credentials."""

from __future__ import annotations

from gitops.engine import count_skipped
from gitops.errors import InputError, Problem, SourceError, UsageError
from gitops.events import Began, Listener, Remark
from gitops.fleet.choosing import check_names, placed
from gitops.fleet.merging import joined_plans
from gitops.foreign.inventory import is_foreign
from gitops.model import Location, Notice
from gitops.project.boundaries import abandoned_folders
from gitops.project.config import read_config, settings_changes
from gitops.project.project import Project
from gitops.project.seats import Tenant
from gitops.reconcile.changes import Plan
from gitops.review.followed import Followed, follow_both
from gitops.review.pairs import Pair, pairs_of, trust
from gitops.review.planning import PROJECT, plan_of, plans_of
from gitops.review.unread import unread_changes
from gitops.sources.merge_base import merge_base
from gitops.sources.source import at_commit
from gitops.structs import replace

_PROBLEMS_SHOWN = 10


def compare(head: Project, listener: Listener) -> Plan:
    source, options = head.source, head.options
    if not source.commit or not options.base:
        fault = "has none yet. Commit first" if source.in_git else "is not in one"
        raise UsageError(f"--base needs a Git repository with a commit, and {source.description} {fault}.")
    if options.state or options.context or options.cluster:
        raise UsageError("--base compares two commits, so it takes no --state, --context or --cluster.")
    listener(Began(source.description, f"none, comparing with the merge base of {options.base}"))
    commit = merge_base(source.repository, source.commit, options.base, options.offline, lambda m: listener(Remark(m)))
    base, base_problems = _open_base(head, commit)
    if base:
        base, head = _sharing_scans(base, head)
    followed = _followed(base, head)
    if followed:
        base = base and replace(base, taken=followed.taken, earlier=base.scan)
        head = replace(head, taken=followed.taken, earlier=head.scan)
    pairs = [*pairs_of(base, head), *(followed.pairs if followed else ())]
    check_names(head.only, [*placed(head), *(placed(base) if base else ())])
    settings = base.config if base else head.config
    plans = plans_of(pairs, head, settings)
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


def _sharing_scans(base: Project, head: Project) -> tuple[Project, Project]:
    """Files are read faster than blobs. But a commit comes after the base, which shows what submodules to trust."""
    base = replace(base, earlier=head.scan) if head.source.is_on_disk else base
    head = replace(head, earlier=base.earlier or base.scan, alone=[unit.name for unit in base.units.outermost])
    trust(head, base.build.fetched)
    return base, head


def _followed(base: Project | None, head: Project) -> Followed | None:
    if head.only or not any(side and is_foreign(side) for side in (base, head)):
        return None

    def in_doubt(pair: Pair) -> set[str]:
        warnings = plan_of(pair, head, head.policy(PROJECT)).warnings
        return {one.id.namespace for one in warnings if one.id and one.reason == "DanglingReference" and not one.cause}

    return follow_both(base, head, in_doubt)


def _open_base(head: Project, commit: str) -> tuple[Project | None, list[Problem]]:
    """As much of it as loads: a broken base must not block the commit that mends it."""
    build = replace(head.build, trusted=None, fetched={})
    try:
        source = at_commit(head.source, commit, build)
    except SourceError as error:
        return None, list(error.problems)
    if source is None:
        return None, []
    try:
        config, problems = read_config(source), []
    except InputError as error:
        config, problems = head.config, list(error.problems)
    return Project(source, config, head.options, build), problems
