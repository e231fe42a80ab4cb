"""`diff --base`: compares the head with its merge base, with no cluster and no credentials."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.engine.cycle import count_skipped
from gitops.engine.merged_results import joined_plans
from gitops.engine.only import check_names, placed
from gitops.errors import UNAVAILABLE, InputError, Problem, SourceError, UsageError
from gitops.events import Began, Listener, Remark
from gitops.inventory.cluster_records import AppRef
from gitops.model import Location, Notice
from gitops.project.config import read_config, settings_changes
from gitops.project.instances import abandoned_folders
from gitops.project.project import Project
from gitops.readers.entry_point import root_of
from gitops.reconcile.changes import Plan
from gitops.review.changed_files import ChangedFiles
from gitops.review.charts import compare_charts
from gitops.review.comparisons import Comparison, Review, trust
from gitops.review.coverage import Coverage
from gitops.review.planning import plans_of
from gitops.review.split import split
from gitops.review.verdict import verdict_of
from gitops.sources.checkout import FolderTree
from gitops.sources.repository import CommitTree, merge_base
from gitops.sources.source import at_commit
from gitops.sources.tree_index import tree_index

if TYPE_CHECKING:
    from gitops.review.rehearsal.server import RehearsalServer

_PROBLEMS_SHOWN = 10


def compare(head: Project, listener: Listener) -> Plan:
    source, options = head.source, head.options
    if not source.commit or not options.base:
        fault = "has none yet. Commit first" if source.in_git else "is not in one"
        raise UsageError(f"--base needs a Git repository with a commit, and {source.description} {fault}.")
    if options.state or options.context or options.cluster:
        raise UsageError("--base compares two commits, so it takes no --state, --context or --cluster.")
    target = "a throwaway API server" if options.rehearse else "none"
    listener(Began(source.description, f"{target}, comparing with the merge base of {options.base}"))
    if not options.rehearse:
        return _compare(head, listener, None)
    from gitops.review.rehearsal.server import RehearsalServer

    # The server starts while the two commits are rendered.
    with RehearsalServer(head.kube_version) as server:
        return _compare(head, listener, server)


def _compare(head: Project, listener: Listener, server: RehearsalServer | None) -> Plan:
    source, options, whole_head = head.source, head.options, head
    assert options.base is not None
    commit = merge_base(source.repository, source.commit, options.base, options.offline, lambda m: listener(Remark(m)))
    base, base_problems = _open_base(head, commit)
    old = base.source.tree if base else None
    changed = ChangedFiles(old if isinstance(old, CommitTree) else CommitTree(source.repository, commit), source)
    tree_index.load(source.top.name)
    if base:
        _share_files(changed, head)
        base, head = _share_scans(base, head)
    review, base, head = split(base, head, changed)
    tree_index.save(source.top.name)
    check_names(head.only, [each for side in review.own[0].expansions for each in placed(side.layout)])
    settings = (base or head).config
    plans = plans_of(review.comparisons, head, settings)
    plan = joined_plans(plans)
    _refuse_abandoned_folders(review, head)
    warnings = _base_warnings(review, base, base_problems, commit)
    if edits := settings_changes(settings, head.config):
        warnings.append(Notice(WarningReason.SETTINGS_CHANGED, "; ".join(edits), None, Location("gitops.yaml")))
    files, coverage_warnings = Coverage([base, head] if base else [head], changed, review).report()
    charts, chart_warnings = compare_charts(review.comparisons, head)
    warnings += [*coverage_warnings, *chart_warnings, *review.warnings, *plan.warnings]
    failures = head.located(problem for problem in plan.failures if problem.reason not in UNAVAILABLE)
    count_skipped(plan.skipped_files, listener)
    plan = replace(plan, failures=failures, method="base", base=commit, files=files, charts=charts)
    if server:
        from gitops.review.rehearsal.rehearse import rehearse

        # A new Kubernetes version bears on every object, and the base has not run on it.
        is_upgrade = (options.kube_version and not changed.paths) or (base and base.kube_version != head.kube_version)
        reviewed = _everything(whole_head, changed) if is_upgrade else list(zip(review.comparisons, plans, strict=True))
        rehearsed, verdicts = rehearse(server, None if is_upgrade else base, head, reviewed)
        plan, warnings = replace(plan, method="rehearsal", rehearsed=rehearsed), [*verdicts, *warnings]
    plan = replace(plan, warnings=head.located(warnings))
    verdict, reason = verdict_of(plan)
    return replace(plan, verdict=verdict, verdict_reason=reason)


def _everything(head: Project, changed: ChangedFiles) -> list[tuple[Comparison, Plan]]:
    """Compares the head with nothing, so that every object is rendered and counts as new."""
    review, _, head = split(None, head, changed)
    return list(zip(review.comparisons, plans_of(review.comparisons, head, head.config), strict=True))


def _refuse_abandoned_folders(review: Review, head: Project) -> None:
    former_apps = (
        AppRef(instance.key.app, instance.key.cluster, instance.groups, instance.path, instance.bases, 0)
        for comparison in review.own
        for instance in comparison.base.instances
        if instance.key.cluster
    )
    head.refuse(abandoned_folders(review.own[0].expansions[1], former_apps))


def _base_warnings(review: Review, base: Project | None, problems: list[Problem], commit: str) -> list[Notice]:
    problems = [*problems, *dict.fromkeys(problem for each in review.own for problem in each.base_problems)]
    lead = f"the base, {commit[:7]}, does not fully load, so the objects that failed there show as new or not at all"
    shown = (base.located(problems) if base else problems)[:_PROBLEMS_SHOWN]
    return [Notice(WarningReason.BASE_NOT_LOADED, f"{lead}: {problem}") for problem in shown]


def _open_base(head: Project, commit: str) -> tuple[Project | None, list[Problem]]:
    """Loads as much of the base as it can, because a broken base must not block the commit that fixes it."""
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
    base = Project(source, config, replace(head.options, entry_point=head.entry_point), build)
    try:
        if base.entry_point is not None:
            root_of(base)
    except UsageError:
        return None, problems  # The change adds this entry point.
    return base, problems


def _share_files(changed: ChangedFiles, head: Project) -> None:
    """Files that are the same on disk are never read from the base. The rest are read at once."""
    if isinstance(changed.head, FolderTree):
        changed.head.find_object_id = changed.id_on_disk
        if not (head.scan.roots and changed.paths):
            return
    trees = [tree for tree in (changed.base, changed.head) if isinstance(tree, CommitTree)]
    head.source.repository.prefetch(digest for tree in trees for digest in tree.digests((".yaml", ".yml", ".tpl")))


def _share_scans(base: Project, head: Project) -> tuple[Project, Project]:
    """A head on disk is scanned first, which is faster. Otherwise the base is, as it says which submodules to trust."""
    head.source.tree.trusted_base = base.source.tree
    base = replace(base, earlier=head.scan) if head.source.is_on_disk else base
    head = replace(head, earlier=base.earlier or base.scan, alone=[build.name for build in base.roots.outermost])
    trust(head, base.build.fetched)
    head.build.trusted_mirrors = base.mirrors
    return base, head
