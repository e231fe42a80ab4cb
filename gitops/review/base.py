"""`diff --base`: compares the head with its merge base, with no cluster and no credentials."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gitops.apps.spec import is_ours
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
from gitops.readers.objects import identity_problems
from gitops.readers.paths import clean_path
from gitops.reconcile.changes import Plan
from gitops.review.changed_files import ChangedFiles
from gitops.review.comparisons import Comparison, Unrendered, comparisons_of, trust
from gitops.review.compat_review import review_flux_and_argo
from gitops.review.coverage import Coverage
from gitops.review.planning import plans_of
from gitops.sources.repository import CommitTree, merge_base
from gitops.sources.source import at_commit
from gitops.sources.tree import is_within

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
    if base:
        trees = [tree for tree in (base.source.tree, source.tree) if isinstance(tree, CommitTree)]
        # Plain files that are the same on disk are never read from the base.
        if not source.is_on_disk or head.scan.roots:
            source.repository.prefetch(digest for tree in trees for digest in tree.digests((".yaml", ".yml", ".tpl")))
        base, head = _share_scans(base, head)
    old = base.source.tree if base else None
    changed = ChangedFiles(old if isinstance(old, CommitTree) else CommitTree(source.repository, commit), source)
    compat = review_flux_and_argo(base, head, changed)
    if compat.applies:
        base, head = base and compat.remainder(base, changed), compat.remainder(head, changed)
    # If nothing has changed at all, every invalid file is an error.
    is_tolerant = changed.paths and head.entry_point is None
    tolerated = list(_tolerated_problems(base, head, changed)) if base and is_tolerant else []
    base, head = base and _without_files(base, tolerated), _without_files(head, tolerated)
    own = comparisons_of(base, head)
    comparisons = own + compat.comparisons
    check_names(head.only, [each for side in own[0].expansions for each in placed(side.layout)])
    settings = (base or head).config
    plans = plans_of(comparisons, head, settings)
    plan = joined_plans(plans)
    former_apps = (
        AppRef(instance.key.app, instance.key.cluster, instance.groups, instance.path, instance.bases, 0)
        for comparison in own
        for instance in comparison.base.instances
        if instance.key.cluster
    )
    head.refuse(abandoned_folders(own[0].expansions[1], former_apps))

    base_problems += dict.fromkeys(problem for comparison in own for problem in comparison.base_problems)
    lead = f"the base, {commit[:7]}, does not fully load, so the objects that failed there show as new or not at all"
    shown = (base.located(base_problems) if base else base_problems)[:_PROBLEMS_SHOWN]
    warnings = [Notice(WarningReason.BASE_NOT_LOADED, f"{lead}: {problem}") for problem in shown]
    if edits := settings_changes(settings, head.config):
        warnings.append(Notice(WarningReason.SETTINGS_CHANGED, "; ".join(edits), None, Location("gitops.yaml")))
    unrendered = compat.unrendered + [item for comparison in own for item in comparison.unrendered]
    unrendered += [item for comparison in own for item in _unavailable_apps(comparison, changed)] + tolerated
    projects = [base, head] if base else [head]
    files, coverage_warnings = Coverage(projects, changed, comparisons, compat).report(unrendered)
    warnings += [*coverage_warnings, *compat.warnings, *plan.warnings]
    failures = head.located(problem for problem in plan.failures if problem.reason not in UNAVAILABLE)
    count_skipped(plan.skipped_files, listener)
    plan = replace(plan, failures=failures, method="base", base=commit, files=files)
    if server:
        from gitops.review.rehearsal.rehearse import rehearse

        # A new Kubernetes version bears on every object, and the base has not run on it.
        is_upgrade = (options.kube_version and not changed.paths) or (base and base.kube_version != head.kube_version)
        reviewed = _everything(whole_head, changed) if is_upgrade else list(zip(comparisons, plans, strict=True))
        rehearsed, verdicts = rehearse(server, None if is_upgrade else base, head, reviewed)
        plan, warnings = replace(plan, method="rehearsal", rehearsed=rehearsed), [*verdicts, *warnings]
    return replace(plan, warnings=head.located(warnings))


def _everything(head: Project, changed: ChangedFiles) -> list[tuple[Comparison, Plan]]:
    """Compares the head with nothing, so that every object is rendered and counts as new."""
    compat = review_flux_and_argo(None, head, changed)
    head = compat.remainder(head, changed) if compat.applies else head
    comparisons = comparisons_of(None, head) + compat.comparisons
    return list(zip(comparisons, plans_of(comparisons, head, head.config), strict=True))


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


def _share_scans(base: Project, head: Project) -> tuple[Project, Project]:
    """A head on disk is scanned first, which is faster. Otherwise the base is, as it says which submodules to trust."""
    head.source.tree.trusted_base = base.source.tree
    base = replace(base, earlier=head.scan) if head.source.is_on_disk else base
    head = replace(head, earlier=base.earlier or base.scan, alone=[build.name for build in base.roots.outermost])
    trust(head, base.build.fetched)
    head.build.trusted_mirrors = base.mirrors
    return base, head


def _unavailable_apps(comparison: Comparison, changed: ChangedFiles) -> Iterator[Unrendered]:
    head = comparison.expansions[1]
    for app in head.apps:
        for problem in app.contents.problems:
            if app.placement and app.key not in comparison.unchecked and problem.reason in UNAVAILABLE:
                declared_in = posixpath.join(head.lookup.root, app.placement.spec.location.file)
                files = frozenset(path for path in (*app.files, declared_in) if path in changed)
                yield Unrendered(problem, True, problem.location, files)


def _tolerated_problems(base: Project, head: Project, changed: ChangedFiles) -> Iterator[Unrendered]:
    """The invalid plain files that do not fail a review: those that were invalid before, and other tools' templates."""
    problems = {problem.location.file: problem for problem in reversed(_problems(head)) if problem.location}
    earlier = set(_problems(base)) if problems else set()
    for name, problem in problems.items():
        path = head.scan.files.get(name) or clean_path(f"{head.source.root}/{name}")
        if path not in changed and not any(is_within(other, path) for other in changed.paths):
            if problem in earlier:
                yield Unrendered(problem, False, problem.location)
        elif head.source.config_file is None and problem.reason == "Syntax":
            versions = changed.contents(path)
            if versions and all(b"{{" in data or b"{%" in data for data in versions):
                yield Unrendered(problem, True, problem.location, frozenset([path]))


def _problems(project: Project) -> list[Problem]:
    documents = [document for document in project.own.plain.documents if not is_ours(document)]
    return [*project.own.plain.problems, *identity_problems(documents, project.namespace)]


def _without_files(project: Project, invalid: list[Unrendered]) -> Project:
    names = {item.location.file for item in invalid if item.location}
    return replace(project, left_out={*project.left_out, *names}, earlier=project.scan) if names else project
