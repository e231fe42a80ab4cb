"""Splits a review into comparisons. Each entry point takes the files that it reads, and gitops deploys the rest."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import partial
from itertools import product

from gitops.apps.spec import is_ours
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.errors import UNAVAILABLE, Problem, UsageError
from gitops.project.project import Project
from gitops.readers.deploy_tree import in_parallel
from gitops.readers.index import Index, Purpose, uses_flux_or_argo
from gitops.readers.leaves import EVERY_LEAF, Clue
from gitops.readers.nodes import Node
from gitops.readers.objects import HELM_RELEASE, identity_problems
from gitops.readers.paths import clean_path
from gitops.readers.root_finder import RootFinder, RootTrees
from gitops.review import clues
from gitops.review.changed_files import ChangedFiles
from gitops.review.comparisons import Comparison, Review, Unrendered, trust
from gitops.review.findings import add_findings, new_order_faults
from gitops.review.planning import PROJECT, plan_of
from gitops.review.remote_uses import RemoteUses
from gitops.review.sites import comparisons_by_site
from gitops.review.tree_diff import TreeDiff
from gitops.review.unaffected import unaffected_clusters
from gitops.sources.scan import SUFFIXES
from gitops.sources.tree import is_within


def split(base: Project | None, head: Project, changed: ChangedFiles) -> tuple[Review, Project | None, Project]:
    """Also returns the base and the head, without the files that are not gitops's own."""
    review, projects = Review(), [base, head] if base else [head]
    has_apps = any(project.layout.declarations.owned for project in projects)
    if any(map(uses_flux_or_argo, projects)) and not (head.only and has_apps):
        _add_entry_points(review, base, head, changed, has_apps)
        base, head = base and _remainder(review, base, changed), _remainder(review, head, changed)
    # If nothing has changed at all, every invalid file is an error.
    is_tolerant = changed.paths and head.entry_point is None
    tolerated = list(_tolerated_problems(base, head, changed)) if base and is_tolerant else []
    base, head = base and _without_files(base, tolerated), _without_files(head, tolerated)
    own = comparisons_by_site(base, head, changed)
    review.comparisons = own + review.comparisons
    review.unrendered += (item for comparison in own for item in comparison.unrendered)
    review.unrendered += (item for comparison in own for item in _unavailable_apps(comparison, changed))
    review.unrendered += tolerated
    return review, base, head


def _add_entry_points(
    review: Review, base: Project | None, head: Project, changed: ChangedFiles, has_apps: bool
) -> None:
    urls, wanted = set[str](), list[Clue]()
    old = Index(base, Purpose.REVIEW, urls, wanted, on_remotes=partial(trust, head)) if base else None
    new = Index(head, Purpose.REVIEW, urls, wanted)
    wanted += clues.readers_of_files([old, new] if old else [new], changed)
    finder = RootFinder([old, new], partial(unaffected_clusters, old, new, changed))
    # If HelmReleases are the only deployers, something other than Flux has to apply them.
    kinds = {node.kind for entry in finder.found for node in entry.nodes if node.kind}
    review.has_entry_points, review.is_mixed = True, has_apps or (kinds == {HELM_RELEASE} and not finder.has_clusters)
    deployers = (node for entry in finder.found for node in entry.nodes if node.id)
    review.knows_what_is_deployed = finder.has_clusters or any(
        node.files or node.kind == HELM_RELEASE for node in deployers
    )
    if not review.is_mixed:
        finder.add_unreferenced(changed.paths)
    only = {name.removeprefix("@") for name in head.options.only}
    diffs = [TreeDiff(entry, changed, only) for entry in _match_renames(finder.found)]
    _check_names(head.options.only, diffs)
    in_parallel(lambda job: job[0].request(job[1]), (job for diff in diffs for job in diff.affected_leaves()))
    find_uses = RemoteUses(old, diffs, list(finder.unbuilt), head).find
    for diff in diffs:
        review.comparisons += _affected_comparisons(diff, find_uses, base or head, head)
        add_findings(review, diff)
    unique = {(found.reason, found.message, found.id, found.location): found for found in reversed(review.warnings)}
    review.warnings = list(reversed(unique.values()))
    _add_unread_files(review, old, new, changed)


def _affected_comparisons(
    diff: TreeDiff, find_uses: Callable[[Sequence[Node]], bool], base: Project, head: Project
) -> list[Comparison]:
    if not diff.render_affected(find_uses):
        return []
    if new_order_faults(diff):
        diff.request_leaves([EVERY_LEAF])
    if head.options.rehearse:
        diff.render_affected_clusters()
    comparisons = list(diff.comparisons(base, head))
    # A chart that was not rendered may provide the target of a dangling reference.
    if diff.render_namespaces(_dangling_namespaces(comparisons, head)):
        return list(diff.comparisons(base, head))
    return comparisons


def _add_unread_files(review: Review, old: Index | None, new: Index, changed: ChangedFiles) -> None:
    """Notes what tells whether a changed file that nothing has read was meant to be read."""
    review.build_inputs = new.build_inputs | (old.build_inputs if old else set())
    for path in changed.paths:
        is_unread = path not in review.read and path.endswith(SUFFIXES) and path in new.files
        if is_unread and new.is_standalone(path) and (problems := new.contents(path).problems):
            review.invalid[path] = problems[0]


def _remainder(review: Review, project: Project, changed: ChangedFiles) -> Project:
    """The project with only the files that still have to be compared as gitops's own."""
    scan, left_out = project.scan, set[str]()
    taken = review.read | review.read_elsewhere
    if not review.is_mixed:
        taken |= {*scan.files.values(), *(build.file for build in scan.roots)}
        left_out = {problem.location.file for problem in scan.problems if problem.location}
    elif not project.layout.declarations.owned:
        taken.update(path for path in scan.files.values() if path not in changed)
    options = replace(project.options, only=())
    return replace(project, options=options, foreign_files=taken, left_out=left_out, earlier=scan)


def _dangling_namespaces(comparisons: Iterable[Comparison], head: Project) -> set[str]:
    policy = replace(head.policy(PROJECT), only=())
    warnings = (notice for comparison in comparisons for notice in plan_of(comparison, head, policy).warnings)
    dangling = (notice for notice in warnings if notice.reason == WarningReason.DANGLING_REFERENCE and not notice.cause)
    return {notice.id.namespace for notice in dangling if notice.id}


def _match_renames(entries: Sequence[RootTrees]) -> list[RootTrees]:
    """A removed entry point and an added one count as a rename if they share at least half of their deployers."""

    def similarity(old: RootTrees, new: RootTrees) -> tuple[float, float]:
        before, after = ({node.id for node in entry.nodes if node.id} for entry in (old, new))
        names = SequenceMatcher(None, posixpath.basename(old.root.name), posixpath.basename(new.root.name))
        return len(before & after) / (len(before | after) or 1), names.ratio()

    result = list(entries)
    removed, added = ([entry for entry in entries if entry.by_commit[side] is None] for side in (1, 0))
    for old, new in sorted(product(removed, added), key=lambda both: similarity(*both), reverse=True):
        if similarity(old, new)[0] >= 0.5 and old in result and new in result:
            result[result.index(new)] = RootTrees(new.root, [old.by_commit[0], new.by_commit[1]])
            result.remove(old)
    return result


def _check_names(only: Sequence[str], diffs: Sequence[TreeDiff]) -> None:
    clusters = {node.key.cluster for diff in diffs for node in diff.entry.nodes}
    names = {cluster or "in-cluster" for cluster in clusters}.union(*(diff.aliases for diff in diffs))
    if unknown := [name for name in only if name.removeprefix("@") not in names]:
        choices = listed(sorted((clusters | {diff.name for diff in diffs}) - {""}) or ["in-cluster"], 30)
        raise UsageError(f"--only {unknown[0]}: there is no such entry point or cluster. There are: {choices}.")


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
