"""Reviews a repository that Flux or Argo CD deploys: the comparisons and warnings of each affected entry point."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import partial
from itertools import product

from msgspec import Struct

from gitops.core.fieldpath import leaves
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.errors import Cause, Problem, UsageError
from gitops.model import InstanceKey, Location, Notice
from gitops.project.project import Project
from gitops.readers.deploy_tree import TOP, DeployTree
from gitops.readers.fields import unknown_fields
from gitops.readers.flux.outcomes import not_applied, reinstall_cause
from gitops.readers.index import Index, Purpose, uses_flux_or_argo
from gitops.readers.nodes import Node, files_read
from gitops.readers.objects import HELM_RELEASE
from gitops.readers.root_finder import RootFinder, RootTrees
from gitops.review.changed_files import ChangedFiles
from gitops.review.comparisons import Comparison, Unrendered, trust
from gitops.review.planning import PROJECT, plan_of
from gitops.review.tree_diff import TreeDiff
from gitops.sources.scan import KUSTOMIZATIONS, SUFFIXES


class CompatReview(Struct):
    applies: bool = False  # The repository uses Flux or Argo CD. Otherwise every other field is empty.
    is_mixed: bool = False  # gitops itself may deploy the files that no entry point reads.
    comparisons: list[Comparison] = []
    warnings: list[Notice] = []
    unrendered: list[Unrendered] = []
    read: set[str] = set()
    inputs: set[str] = set()  # The files in `read` that were used, and not just scanned for manifests.
    read_elsewhere: set[str] = set()  # Read by the entry points and clusters that `--only` leaves out.
    build_inputs: set[str] = set()  # The files of every chart and kustomization.
    value_keys: set[str] = set()  # The top-level values of the charts that render deployers.
    invalid: dict[str, Problem] = {}  # The changed files that nothing reads, and that do not load.

    def remainder(self, project: Project, changed: ChangedFiles) -> Project:
        """The project with only the files that still have to be compared as gitops's own."""
        scan, left_out = project.scan, set[str]()
        taken = self.read | self.read_elsewhere
        if not self.is_mixed:
            taken |= {*scan.files.values(), *(build.file for build in scan.roots)}
            left_out = {problem.location.file for problem in scan.problems if problem.location}
        elif not project.layout.declarations.owned:
            taken.update(path for path in scan.files.values() if path not in changed)
        return replace(
            project, options=replace(project.options, only=()), compat_files=taken, left_out=left_out, earlier=scan
        )


def review_flux_and_argo(base: Project | None, head: Project, changed: ChangedFiles) -> CompatReview:
    projects = [base, head] if base else [head]
    has_apps = any(project.layout.declarations.owned for project in projects)
    if (head.only and has_apps) or not any(map(uses_flux_or_argo, projects)):
        return CompatReview()
    # To find the HelmReleases that use a changed chart of this repository, every kustomization has to be built.
    urls, defers_leaves = set[str](), not any(map(changed.is_in_chart, changed.paths))
    old = Index(base, Purpose.REVIEW, urls, defers_leaves, on_remotes=partial(trust, head)) if base else None
    new = Index(head, Purpose.REVIEW, urls, defers_leaves)
    finder = RootFinder([old, new])
    # If HelmReleases are the only deployers, something other than Flux has to apply them.
    kinds = {node.kind for entry in finder.found for node in entry.nodes if node.kind}
    review = CompatReview(applies=True, is_mixed=has_apps or (kinds == {HELM_RELEASE} and not finder.has_clusters))
    if not review.is_mixed:
        finder.add_unreferenced(changed.paths)
    only = {name.removeprefix("@") for name in head.options.only}
    diffs = [TreeDiff(entry, changed, only) for entry in _match_renames(finder.found)]
    _check_names(head.options.only, diffs)
    for diff in diffs:
        if diff.render_affected():
            if head.options.rehearse:
                diff.render_affected_clusters()
            comparisons = list(diff.comparisons(base or head, head))
            # A chart that was not rendered may provide the target of a dangling reference.
            if diff.render_namespaces(_dangling_namespaces(comparisons, head)):
                comparisons = list(diff.comparisons(base or head, head))
            review.comparisons += comparisons
        _add_findings(review, diff)
    unique = {(found.reason, found.message, found.id, found.location): found for found in reversed(review.warnings)}
    review.warnings = list(reversed(unique.values()))
    review.build_inputs = new.build_inputs | (old.build_inputs if old else set())
    for build, inputs in new.builds.items():
        values = posixpath.join(build.folder, "values.yaml")
        if build.kind == "chart" and inputs.has_deployers and values in new.files:
            review.value_keys |= top_level_keys(new.read(values))
    for path in changed.paths:
        is_unread = path not in review.read and path.endswith(SUFFIXES) and path in new.files
        if is_unread and new.is_standalone(path) and (problems := new.contents(path).problems):
            review.invalid[path] = problems[0]
    return review


def top_level_keys(data: bytes) -> set[str]:
    return {key.decode() for key in re.findall(rb"^([\w-]+):", data, re.MULTILINE)}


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


def _add_findings(review: CompatReview, diff: TreeDiff) -> None:
    """Adds one entry point's warnings, what it could not render, and the files that it read."""
    left_out = diff.left_out()
    for key in diff.keys:
        findings = _NodeFindings(review, diff, key)
        if findings.problem and not diff.is_repaired(key):
            findings.add_failure(findings.problem)
        elif key not in left_out:
            findings.check_omissions()
            findings.check_fields()
            if findings.is_affected:
                findings.check_render()
    if diff.entry.root.is_unreferenced and TOP in diff.keys:
        _NodeFindings(review, diff, TOP).add_unreferenced()
    for node in diff.entry.nodes:
        read = review.read if diff.is_selected(node.key) else review.read_elsewhere
        read.update(node.files, node.context.assumed)
        skipped = node.rendered.skipped_files if node.rendered else ()
        review.inputs |= node.files.difference(map(node.context.repository.path_of, skipped))


class _NodeFindings:
    def __init__(self, review: CompatReview, diff: TreeDiff, key: InstanceKey) -> None:
        self.review, self.diff, self.key = review, diff, key
        self.old, self.new = diff.at(key)
        self.sides = [node for node in (self.old, self.new) if node]
        self.node = self.sides[-1]
        self.problem = self.node.problem or self.sides[0].problem
        self.is_affected = diff.is_affected(key)

    def add_failure(self, problem: Problem) -> None:
        files = set[str]()
        if self.is_affected:
            hidden = (node for key in self.diff.hidden_by(self.key) for node in self.diff.at(key) if node)
            files.update(self._defining_files(), self.diff.maybe_read(self.key), files_read(hidden))
        self._add(problem, self.is_affected, files)

    def check_omissions(self) -> None:
        old, new = ({item.digest: item for item in node.omissions} if node else {} for node in (self.old, self.new))
        for digest, omission in (old | new).items():
            if problem := omission.problem or self.diff.without_remotes.get(self.key):
                is_affected = self.diff.is_redefined(self.key) or digest not in old or digest not in new
                files = {*omission.files, *self._defining_files()} if is_affected else set()
                self._add(replace(problem, message=f"a part of it is left out: {problem.message}"), is_affected, files)

    def check_fields(self) -> None:
        if not self.new or (not self.is_affected and self.old and self.old.manifests_read == self.new.manifests_read):
            return
        old, new = (unknown_fields(node.manifests_read) if node else [] for node in (self.old, self.new))
        changed = dict.fromkeys(field[0] for field in (*old, *new) if field not in old or field not in new)
        for field in (*(self.new.translation.unsupported if self.is_affected else ()), *changed):
            self._not_expanded(f"{field} is not supported", self._defining_files(), Cause("unsupported fields", field))

    def check_render(self) -> None:
        old, new = self.old, self.new
        if old and old.problem:
            message = f"it does not load at the base, so all that it deploys shows as new: {old.problem}"
            self._warn("BaseNotLoaded", message)
            if dropped := [path for path in old.files - self.node.files if path in self.diff.changed]:
                self._not_expanded("it does not load at the base, so what the change removes is not shown", dropped)
        if files := self.diff.maybe_read(self.key):
            cause = Cause("files that a plugin may read")
            self._not_expanded("its plugin, which is not run, may read more files", files, cause)
        if not new:
            return
        for reason, message in dict.fromkeys(new.context.warnings):
            self._warn(reason, message)
        for message in not_applied(old, new, lambda path: path in self.diff.changed):
            self._warn(WarningReason.NOT_APPLIED, message)
        if change := reinstall_cause(old, new):
            self._warn(WarningReason.REINSTALL, f"Flux uninstalls the release, and installs it again: {change}")
        known = {notice.message for notice in old.undefined_variables} if old else set()
        for notice in new.undefined_variables:
            if notice.message not in known:
                message = f"{notice.message}. From kustomize-controller 1.9 on, Flux fails instead"
                self._warn(notice.reason, message, notice.location)
        if new.missing and _unsubstituted(new) - (_unsubstituted(old) if old else set()):
            self._not_expanded(new.missing_variables, (), Cause("variables that exist only in the cluster"))

    def add_unreferenced(self) -> None:
        if self.problem:
            return
        entry = self.diff.entry
        build_files = (path for tree in entry.trees for path in tree.index.build_files(tree.root.path))
        is_chart = any(path.endswith("Chart.yaml") for path in build_files)
        if is_chart and self.old and self.new and self.old.documents == self.new.documents:
            message = "no entry point leads to this chart, and with its default values the change has no effect"
            self._not_expanded(message, files_read(self.sides))
        else:
            location = Location(entry.root.name or self.node.context.repository.name_of(entry.root.files[0]))
            message = "no entry point leads here, so it is compared by itself and may not be deployed"
            self.review.warnings.append(Notice(WarningReason.UNREFERENCED, message, None, location))

    def _not_expanded(self, message: str, files: Collection[str], cause: Cause | None = None) -> None:
        self._add(Problem("NotExpanded", message, cause=cause), True, files)

    def _add(self, problem: Problem, is_affected: bool, files: Collection[str]) -> None:
        diff, location = self.diff, self.node.document.location
        cause = problem.cause and problem.cause._replace(subject=diff.redact(problem.cause.subject))
        problem = replace(problem, message=diff.redact(problem.message), cause=cause)
        changed = frozenset(path for path in files if path in diff.changed)
        self.review.unrendered.append(Unrendered(problem, is_affected, location, changed, diff.name, self.node.id))

    def _warn(self, reason: str, message: str, location: Location | None = None) -> None:
        message, location = self.diff.redact(message), location or self.node.document.location
        self.review.warnings.append(Notice(reason, message, self.node.id, location, app=self.diff.name))

    def _defining_files(self) -> set[str]:
        """The files that make the deployer, or an object that it reads, differ between the commits."""
        files = set[str]()
        for tree, other in ((self.diff.old, self.diff.new), (self.diff.new, self.diff.old)):
            if tree and self.key in tree.nodes:
                files.update(_defining_files(tree, other, self.key, set()))
        return files


def _defining_files(
    tree: DeployTree, other: DeployTree | None, key: InstanceKey, visited: set[InstanceKey]
) -> Iterator[str]:
    if key in visited:
        return
    visited.add(key)
    node, path_of = tree.nodes[key], tree.index.repository.path_of
    unchanged = other.nodes[key].manifests_read if other and key in other.nodes else []
    inputs = [(found.document, found.provider) for found in node.context.objects_read]
    if key in tree.parents:
        inputs.append((node.document, tree.parents[key]))
    yield from node.context.assumed
    for document, provider_key in inputs:
        if document.manifest not in unchanged and (provider := tree.nodes.get(provider_key)):
            yield path_of(document.location.file)
            # The provider's patches, values and kustomizations may shape the object too.
            origins = {path_of(location.file) for _, location in provider.documents}
            yield from provider.files - {path for path in origins if posixpath.basename(path) not in KUSTOMIZATIONS}
            yield from _defining_files(tree, other, provider_key, visited)


def _unsubstituted(node: Node) -> set[str]:
    values = (value for manifest, _ in node.documents for value in leaves(manifest))
    return {value for value in values if isinstance(value, str) and "${" in value}
