"""What to compare in a repository that Flux or Argo CD deploys: each entry point that the change affects."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Collection, Sequence
from difflib import SequenceMatcher
from itertools import product

from msgspec import Struct

from gitops.compat.deploy_tree import DeployTree
from gitops.compat.index import Index
from gitops.compat.objects import HELM_RELEASE
from gitops.compat.survey import Followed, Survey
from gitops.core.wording import listed
from gitops.errors import Problem, UsageError
from gitops.model import Notice
from gitops.project.project import Project
from gitops.review.changed_files import ChangedFiles
from gitops.review.gaps import Gap
from gitops.review.pairs import Pair, trust
from gitops.review.tree_comparison import TreeComparison
from gitops.review.tree_findings import findings_of
from gitops.sources.scan import SUFFIXES


class FollowedReview(Struct):
    pairs: list[Pair] = []
    warnings: list[Notice] = []
    gaps: list[Gap] = []
    read: set[str] = set()
    inputs: set[str] = set()  # Those of `read` that were used, and not just scanned for manifests.
    read_elsewhere: set[str] = set()  # By the entry points that `--only` leaves out.
    unit_inputs: set[str] = set()  # The files of every chart and kustomization.
    value_keys: set[str] = set()  # The top-level values of the charts that render deployers.
    invalid: dict[str, Problem] = {}  # The changed files that nothing reads, and that do not load.
    is_mixed: bool = False  # What is not followed may be for gitops itself to deploy.


def follow_both(
    base: Project | None, head: Project, changed: ChangedFiles, in_doubt: Callable[[Pair], Collection[str]]
) -> FollowedReview:
    """`in_doubt` gives the namespaces in which a pair seems to lack something, which a chart may yet provide."""
    # Which HelmReleases use a chart of this repository shows only once every kustomization is built.
    urls, defers_leaves = set[str](), not any(changed.is_in_chart(path) for path in changed.paths)
    new = Index(head, urls, defers_leaves)
    old = Index(base, urls, defers_leaves) if base else None

    def on_followed(tree: DeployTree) -> None:
        trust(head, tree.places if tree.index is old else ())

    survey = Survey([old, new], on_followed).follow_all()
    review = FollowedReview(is_mixed=_is_mixed(survey))
    if not review.is_mixed:
        survey.follow_unread(changed.paths)
    comparisons = [TreeComparison(followed, changed, on_followed) for followed in _with_renames(survey.followed)]
    _check_names(head.options.only, comparisons)
    for comparison in comparisons:
        comparison.choose(head.options.only)
        if comparison.render_affected():
            pairs = list(comparison.pairs(base or head, head))
            if comparison.render_in({namespace for pair in pairs for namespace in in_doubt(pair)}):
                pairs = list(comparison.pairs(base or head, head))
            review.pairs += pairs
        for finding in findings_of(comparison):
            review.gaps += [finding] if isinstance(finding, Gap) else []
            review.warnings += [finding] if isinstance(finding, Notice) else []
        for node in comparison.nodes:
            (review.read if comparison.is_chosen(node.key) else review.read_elsewhere).update(
                node.files | node.context.assumed
            )
            review.inputs |= node.files - {
                node.context.repository.from_top(name) for name in (node.part.skipped if node.part else ())
            }
    review.warnings = list(
        {
            (notice.reason, notice.message, notice.id, notice.location): notice for notice in reversed(review.warnings)
        }.values()
    )[::-1]
    charts = (unit for unit, inputs in new.units.items() if unit.kind == "chart" and inputs.has_deployers)
    for values in (posixpath.join(chart.folder, "values.yaml") for chart in charts):
        review.value_keys.update(top_level_keys(new.read(values)) if values in new.files else ())
    review.unit_inputs = {
        path for index in (old, new) if index for inputs in index.units.values() for path in inputs.paths
    }
    for path in (
        path for path in changed.paths if path not in review.read and path.endswith(SUFFIXES) and path in new.files
    ):
        if new.is_loose(path) and (problems := new.contents(path).problems):
            review.invalid[path] = problems[0]
    return review


def top_level_keys(data: bytes) -> set[str]:
    return {key.decode() for key in re.findall(rb"^([\w-]+):", data, re.MULTILINE)}


def _is_mixed(survey: Survey) -> bool:
    """It has Apps of its own, or no deployers but HelmReleases, which something else has to apply."""
    if any(index.project.layout.declarations.owned for index in survey.sides if index):
        return True
    trees = (tree for followed in survey.followed for tree in followed.trees if tree)
    kinds = {node.id.group_kind for tree in trees for node in tree.nodes.values() if node.id}
    return kinds == {HELM_RELEASE} and not survey.has_clusters


def _with_renames(followed: Sequence[Followed]) -> list[Followed]:
    """An entry point that goes and one that comes are the same, if most of their deployers are."""

    def likeness(pair: tuple[Followed, Followed]) -> tuple[float, float]:
        trees = pair[0].trees[0], pair[1].trees[1]
        old, new = ({node.id for node in tree.nodes.values() if node.id} if tree else set() for tree in trees)
        names = SequenceMatcher(None, posixpath.basename(pair[0].root.name), posixpath.basename(pair[1].root.name))
        return len(old & new) / (len(old | new) or 1), names.ratio()

    result = list(followed)
    gone, come = ([entry for entry in followed if entry.trees[side] is None] for side in (1, 0))
    for old, new in sorted(product(gone, come), key=likeness, reverse=True):
        if likeness((old, new))[0] >= 0.5 and old in result and new in result:
            result[result.index(new)] = Followed(new.root, [old.trees[0], new.trees[1]])
            result.remove(old)
    return result


def _check_names(only: Sequence[str], comparisons: Sequence[TreeComparison]) -> None:
    names = {name for comparison in comparisons for name in comparison.names}
    if unknown := [name for name in only if name.removeprefix("@") not in names]:
        known = {
            name for comparison in comparisons for key in comparison.keys for name in (comparison.name, key.cluster)
        }
        choices = listed(sorted(known - {""}) or ["in-cluster"], 30)
        raise UsageError(f"--only {unknown[0]}: there is no such entry point or cluster. There are: {choices}.")
