"""`diff --base`: the head against its merge base, with no cluster and no credentials."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence

from gitops.compat.index import has_deployers
from gitops.core.structs import replace
from gitops.engine import count_skipped
from gitops.errors import UNAVAILABLE, InputError, Problem, SourceError, UsageError
from gitops.events import Began, Listener, Remark
from gitops.fleet.merged_results import joined_plans
from gitops.fleet.only import check_names, placed
from gitops.inventory.cluster_records import AppRef
from gitops.model import Location, Notice
from gitops.project.boundaries import abandoned_folders
from gitops.project.config import read_config, settings_changes
from gitops.project.project import Project
from gitops.reconcile.changes import Plan
from gitops.review.changed_files import ChangedFiles
from gitops.review.file_accounts import Accounts
from gitops.review.followed import FollowedReview, follow_both
from gitops.review.gaps import Gap, gap_notices
from gitops.review.own_files import tolerated_problems, without_files_of, without_followed
from gitops.review.pair_plans import PROJECT, plan_of, plans_of
from gitops.review.pairs import Pair, pairs_of, trust
from gitops.sources.merge_base import merge_base
from gitops.sources.repository import CommitTree
from gitops.sources.source import at_commit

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
    old = base.source.tree if base else None
    changed = ChangedFiles(old if isinstance(old, CommitTree) else CommitTree(source.repository, commit), source)
    followed = _followed(base, head, changed)
    if followed:
        base, head = base and without_followed(base, followed, changed), without_followed(head, followed, changed)
    tolerated = list(tolerated_problems(base, head, changed)) if base else []
    base, head = base and without_files_of(base, tolerated), without_files_of(head, tolerated)
    pairs = [*pairs_of(base, head), *(followed.pairs if followed else ())]
    check_names(head.only, [*placed(head), *(placed(base) if base else ())])
    settings = base.config if base else head.config
    plans = plans_of(pairs, head, settings)
    left = (
        AppRef(instance.key.app, instance.key.cluster, instance.groups, instance.path, instance.bases, 0)
        for pair in pairs
        for instance in pair.base.instances
        if instance.key.cluster
    )
    head.refuse(abandoned_folders(pairs[0].expansions[1], left))

    base_problems += dict.fromkeys(problem for pair in pairs for problem in pair.base_problems)
    lead = f"the base, {commit[:7]}, does not load in full, so what it held there shows as new or not at all"
    shown = (base.located(base_problems) if base else base_problems)[:_PROBLEMS_SHOWN]
    warnings = [Notice("BaseNotLoaded", f"{lead}: {problem}") for problem in shown]
    if edits := settings_changes(settings, head.config):
        warnings.append(Notice("SettingsChanged", "; ".join(edits), None, Location("gitops.yaml")))
    whole, accounts = joined_plans(plans), Accounts(base, head, changed, pairs, followed)
    gaps = [
        *(followed.gaps if followed else ()),
        *(gap for pair in pairs for gap in pair.gaps),
        *_unavailable_apps(pairs, changed),
        *tolerated,
    ]
    files, unread = accounts.files(gaps)
    warnings += [
        *gap_notices([*gaps, *unread], accounts.name_of),
        *accounts.sealed_values(),
        *(followed.warnings if followed else ()),
        *whole.warnings,
    ]
    failures = head.located(problem for problem in whole.failures if problem.reason not in UNAVAILABLE)
    count_skipped(whole.skipped_files, listener)
    return replace(whole, failures=failures, warnings=head.located(warnings), method="base", base=commit, files=files)


def _unavailable_apps(pairs: Sequence[Pair], changed: ChangedFiles) -> Iterator[Gap]:
    for pair in (pair for pair in pairs if pair.pruning is None):
        for part in (part for part in pair.expansions[1].parts if part.placement and part.key not in pair.unchecked):
            for problem in (problem for problem in part.contents.problems if problem.reason in UNAVAILABLE):
                assert part.placement is not None
                declared = posixpath.join(pair.expansions[1].lookup.root, part.placement.thing.location.file)
                files = frozenset(path for path in (*part.files, declared) if path in changed)
                yield Gap(problem, True, None, problem.location, files=files)


def _sharing_scans(base: Project, head: Project) -> tuple[Project, Project]:
    """Files are read faster than blobs. But a commit comes after the base, which shows what submodules to trust."""
    base = replace(base, earlier=head.scan) if head.source.is_on_disk else base
    head = replace(head, earlier=base.earlier or base.scan, alone=[unit.name for unit in base.units.outermost])
    trust(head, base.build.fetched)
    head.build.trusted_mirrors = base.mirrors
    return base, head


def _followed(base: Project | None, head: Project, changed: ChangedFiles) -> FollowedReview | None:
    sides = [side for side in (base, head) if side]
    names_apps = head.only and any(side.layout.declarations.owned for side in sides)
    if names_apps or not any(side.config.entry_points or has_deployers(side) for side in sides):
        return None

    def in_doubt(pair: Pair) -> set[str]:
        warnings = plan_of(pair, head, replace(head.policy(PROJECT), only=())).warnings
        dangling = (notice for notice in warnings if notice.reason == "DanglingReference" and not notice.cause)
        return {notice.id.namespace for notice in dangling if notice.id}

    return follow_both(base, head, changed, in_doubt)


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
