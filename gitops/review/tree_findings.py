"""What a reviewer has to know about how one entry point was followed, and which changed files each gap hides."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator

from gitops.compat.deploy_tree import TOP, DeployTree
from gitops.compat.fields import FIELDS, unknown_fields
from gitops.compat.nodes import Node
from gitops.compat.roots import markers
from gitops.core.fieldpath import leaves
from gitops.core.structs import replace
from gitops.errors import Cause, Problem
from gitops.model import InstanceKey, Location, Notice
from gitops.review.gaps import Gap
from gitops.review.tree_comparison import TreeComparison
from gitops.sources.scan import KUSTOMIZATIONS

Finding = Gap | Notice


def findings_of(comparison: TreeComparison) -> Iterator[Finding]:
    left_out = comparison.left_out()
    for key in comparison.keys:
        findings = _Findings(comparison, key)
        if findings.problem and not comparison.is_repaired(key):
            yield findings.failure(findings.problem)
        elif key not in left_out:
            yield from findings.of_omissions()
            yield from findings.of_fields()
            yield from findings.of_render() if findings.is_affected else ()
    if comparison.root.is_unreferenced and TOP in comparison.keys:
        yield from _Findings(comparison, TOP).of_unreferenced()


class _Findings:
    def __init__(self, comparison: TreeComparison, key: InstanceKey) -> None:
        self.comparison, self.key = comparison, key
        self.old, self.new = comparison.at(key)
        self.sides = [node for node in (self.old, self.new) if node]
        self.node = self.sides[-1]
        self.problem = next((node.problem for node in reversed(self.sides) if node.problem), None)
        self.is_affected = comparison.is_affected(key)

    def failure(self, problem: Problem) -> Gap:
        if not self.is_affected:
            return self._gap(problem, False, set())
        hidden = (node for key in self.comparison.hidden_by(self.key) for node in self.comparison.at(key) if node)
        files = self._feeders().union(self.comparison.suspects(self.key), *(node.files for node in hidden))
        return self._gap(problem, True, files)

    def of_omissions(self) -> Iterator[Gap]:
        old, new = (
            {omission.digest: omission for omission in node.part.omitted} if node and node.part else {}
            for node in (self.old, self.new)
        )
        is_redefined = self.comparison.is_redefined(self.key)
        for digest, omission in (old | new).items():
            if problem := omission.problem or self.comparison.without_remotes.get(self.key):
                is_affected = is_redefined or digest not in old or digest not in new
                files = {*omission.files, *self._definition_feeders()} if is_affected else set()
                yield self._gap(
                    replace(problem, message=f"a part of it is left out: {problem.message}"), is_affected, files
                )

    def of_fields(self) -> Iterator[Gap]:
        unsupported = self.node.translation.unsupported if self.is_affected else []
        for field in (*unsupported, *self._changed_unknown_fields()) if self.new else ():
            cause = Cause("fields that are not followed", field)
            yield self._gap(
                Problem("NotExpanded", f"{field} is not followed", cause=cause), True, self._definition_feeders()
            )

    def of_render(self) -> Iterator[Finding]:
        if self.old and self.old.problem:
            message = f"it does not load at the base, so all that it deploys shows as new: {self.old.problem}"
            yield self._notice("BaseNotLoaded", message)
            if dropped := {path for path in self.old.files - self.node.files if path in self.comparison.changed}:
                message = "it does not load at the base, so what the change takes out of it is not shown"
                yield self._gap(Problem("NotExpanded", message), True, dropped)
        if suspects := self.comparison.suspects(self.key):
            cause = Cause("files that a plugin may read")
            yield self._gap(
                Problem("NotExpanded", "its plugin, which is not run, may read more files", cause=cause),
                True,
                set(suspects),
            )
        if not self.new:
            return
        yield from (self._notice(reason, message) for reason, message in dict.fromkeys(self.new.context.notes))
        known = self.old.part.contents.warnings if self.old and self.old.part else []
        for notice in self.new.part.contents.warnings if self.new.part else ():
            if notice.reason == "UndefinedVariable" and notice.message not in (earlier.message for earlier in known):
                message = f"{notice.message}. From kustomize-controller 1.9 on, Flux fails instead"
                yield replace(self._notice(notice.reason, message), location=notice.location)
        if self.new.missing and self._has_new_variables():
            cause = Cause("variables that live only in the cluster")
            yield self._gap(Problem("NotExpanded", self.new.missing_variables, cause=cause), True, set())

    def of_unreferenced(self) -> Iterator[Finding]:
        comparison = self.comparison
        if self.problem:
            return
        is_chart = any(
            path.endswith("Chart.yaml") for tree in comparison.trees for path in markers(tree.root.path, tree.index)
        )
        if is_chart and self.old and self.new and self.old.documents == self.new.documents:
            message = "no entry point leads to this chart, and with its default values the change shows nowhere"
            yield self._gap(Problem("NotExpanded", message), True, self.old.files | self.new.files)
        else:
            place = Location(comparison.name or self.node.context.repository.from_root(comparison.root.files[0]))
            yield Notice(
                "Unreferenced",
                "no entry point leads here, so it is compared by itself and may not be deployed",
                None,
                place,
            )

    def _gap(self, problem: Problem, is_affected: bool, files: set[str]) -> Gap:
        redact = self.comparison.redact
        cause = problem.cause and problem.cause._replace(subject=redact(problem.cause.subject))
        problem = replace(problem, message=redact(problem.message), cause=cause)
        changed = frozenset(path for path in files if path in self.comparison.changed)
        return Gap(problem, is_affected, self.node.id, self.node.document.location, self.comparison.name, changed)

    def _notice(self, reason: str, message: str) -> Notice:
        return Notice(
            reason, self.comparison.redact(message), self.node.id, self.node.document.location, app=self.comparison.name
        )

    def _feeders(self) -> set[str]:
        return self._definition_feeders().union(*(node.files for node in self.sides))

    def _definition_feeders(self) -> set[str]:
        """The files that make its deployer, or an object that it reads, differ between the commits."""
        files = set[str]()
        for tree, other in ((self.comparison.old, self.comparison.new), (self.comparison.new, self.comparison.old)):
            files.update(_definition_feeders(tree, other, self.key, set()) if tree and self.key in tree.nodes else ())
        return files

    def _changed_unknown_fields(self) -> list[str]:
        sides = (node.manifests_read if node else [] for node in (self.old, self.new))
        old, new = (
            [field for manifest in side if manifest.get("kind") in FIELDS for field in unknown_fields(manifest)]
            for side in sides
        )
        return list(dict.fromkeys(field[0] for field in (*old, *new) if field not in old or field not in new))

    def _has_new_variables(self) -> bool:
        old, new = (
            {
                text
                for document in node.documents
                for text in leaves(document.manifest)
                if isinstance(text, str) and "${" in text
            }
            if node
            else set()
            for node in (self.old, self.new)
        )
        return bool(new - old)


def _definition_feeders(
    tree: DeployTree, other: DeployTree | None, key: InstanceKey, seen: set[InstanceKey]
) -> Iterator[str]:
    if key in seen:
        return
    seen.add(key)
    node, same_there = tree.nodes[key], other.nodes[key].manifests_read if other and key in other.nodes else []
    provided = [found for answer in node.context.answers.values() for found in answer.values()]
    yield from node.context.assumed
    for document, provider in (*provided, *([(node.document, tree.parents[key])] if key in tree.parents else ())):
        if document.manifest not in same_there and provider in tree.nodes:
            yield node.context.repository.from_top(document.location.file)
            yield from _transforms(tree.nodes[provider])
            yield from _definition_feeders(tree, other, provider, seen)


def _transforms(node: Node) -> set[str]:
    """The files that it reads and that hold no object of their own: patches, values and kustomizations."""
    origins = {node.context.repository.from_top(document.location.file) for document in node.documents}
    return {path for path in node.files if path not in origins or posixpath.basename(path) in KUSTOMIZATIONS}
