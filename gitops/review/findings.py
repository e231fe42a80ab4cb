"""The warnings about one entry point's deployers, and what could not be rendered there."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterator

from gitops.core.fieldpath import leaves
from gitops.core.reasons import WarningReason
from gitops.core.structs import replace
from gitops.errors import UNAVAILABLE, Cause, Problem
from gitops.model import InstanceKey, Location, Notice
from gitops.readers.deploy_tree import TOP, DeployTree
from gitops.readers.fields import unknown_fields
from gitops.readers.flux.outcomes import not_applied, reinstall_cause
from gitops.readers.nodes import Node, files_read
from gitops.readers.objects import KUSTOMIZATION
from gitops.readers.order import Order
from gitops.review.comparisons import Review, Unrendered
from gitops.review.tree_diff import TreeDiff
from gitops.sources.scan import KUSTOMIZATIONS


def add_findings(review: Review, diff: TreeDiff) -> None:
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
    for key, fault in new_order_faults(diff).items():
        _NodeFindings(review, diff, key).warn(WarningReason.DANGLING_REFERENCE, f"it would never start: {fault}")
    if diff.entry.root.is_unreferenced and TOP in diff.keys:
        _NodeFindings(review, diff, TOP).add_unreferenced()
    for node in diff.entry.nodes:
        read = review.read if diff.is_selected(node.key) else review.read_elsewhere
        read.update(node.files, node.context.assumed)
        skipped = node.rendered.skipped_files if node.rendered else ()
        review.inputs |= node.files.difference(map(node.context.repository.path_of, skipped))


def new_order_faults(diff: TreeDiff) -> dict[InstanceKey, str]:
    """The dependencies that the change breaks. A deployer that was not rendered may deploy what seems missing."""
    if not diff.new or diff.entry.root.is_unreferenced:
        return {}
    nodes = diff.new.nodes
    if not any(node.translation.depends_on for node in nodes.values()):
        return {}
    if any(node.kind == KUSTOMIZATION and (node.problem or node.omissions) for node in nodes.values()):
        return {}
    if not (faults := Order(diff.new).faults):
        return {}
    known = Order(diff.old).faults if diff.old else {}
    return {key: fault for key, fault in faults.items() if known.get(key) != fault and diff.is_selected(key)}


class _NodeFindings:
    def __init__(self, review: Review, diff: TreeDiff, key: InstanceKey) -> None:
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
        self._add(problem, self.is_affected, files, self._is_broken)

    @property
    def _is_broken(self) -> bool:
        """A deployer that has gained a variable, or is new and may lack its values, may still work on its cluster."""
        old, new = self.old, self.new
        if not (self.is_affected and new and new.problem) or (old and old.problem):
            return False
        is_missing = new.problem.cause is not None and new.problem.cause.summary == "no such file"
        if new.problem.reason in UNAVAILABLE and not (old and is_missing):
            return False
        if _variables(new) - (_variables(old) if old else set()):
            return False
        lacks_input = any(query.name and not found for query, found in new.context.lookups.items())
        return old is not None or not (lacks_input or self.diff.entry.root.is_unreferenced)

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
            self.warn("BaseNotLoaded", message)
            if dropped := [path for path in old.files - self.node.files if path in self.diff.changed]:
                self._not_expanded("it does not load at the base, so what the change removes is not shown", dropped)
        if files := self.diff.maybe_read(self.key):
            cause = Cause("files that a plugin may read")
            self._not_expanded("its plugin, which is not run, may read more files", files, cause)
        if not new:
            return
        for reason, message in dict.fromkeys(new.context.warnings):
            self.warn(reason, message)
        for message in not_applied(old, new, lambda path: path in self.diff.changed):
            self.warn(WarningReason.NOT_APPLIED, message)
        if change := reinstall_cause(old, new):
            self.warn(WarningReason.REINSTALL, f"Flux uninstalls the release, and installs it again: {change}")
        known = {notice.message for notice in old.undefined_variables} if old else set()
        for notice in new.undefined_variables:
            if notice.message not in known:
                message = f"{notice.message}. From kustomize-controller 1.9 on, Flux fails instead"
                self.warn(notice.reason, message, notice.location)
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
        elif self.review.knows_what_is_deployed:
            location = Location(entry.root.name or self.node.context.repository.name_of(entry.root.files[0]))
            message = "no entry point leads here, so it is compared by itself and may not be deployed"
            self.review.warnings.append(Notice(WarningReason.UNREFERENCED, message, None, location))

    def _not_expanded(self, message: str, files: Collection[str], cause: Cause | None = None) -> None:
        self._add(Problem("NotExpanded", message, cause=cause), True, files)

    def _add(self, problem: Problem, is_affected: bool, files: Collection[str], is_broken: bool = False) -> None:
        diff, location = self.diff, self.node.document.location
        cause = problem.cause and problem.cause._replace(subject=diff.redact(problem.cause.subject))
        problem = replace(problem, message=diff.redact(problem.message), cause=cause)
        changed = frozenset(path for path in files if path in diff.changed)
        self.review.unrendered.append(
            Unrendered(problem, is_affected, location, changed, diff.name, self.node.id, is_broken)
        )

    def warn(self, reason: str, message: str, location: Location | None = None) -> None:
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


def _variables(node: Node) -> set[str]:
    return {value for value in leaves(node.manifests_read) if isinstance(value, str) and "${" in value}


def _unsubstituted(node: Node) -> set[str]:
    values = (value for manifest, _ in node.documents for value in leaves(manifest))
    return {value for value in values if isinstance(value, str) and "${" in value}
