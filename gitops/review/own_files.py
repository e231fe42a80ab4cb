"""What a review leaves out of the source's own manifests: what is followed, and what was invalid before the change."""

from __future__ import annotations

from collections.abc import Iterator

from gitops.apps.spec import is_ours
from gitops.compat.paths import plain_path
from gitops.core.structs import replace
from gitops.errors import Problem
from gitops.project.project import Project
from gitops.reconcile.schema.identity import resolve
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.review.changed_files import ChangedFiles
from gitops.review.followed import FollowedReview
from gitops.review.gaps import Gap
from gitops.sources.tree import is_within


def without_followed(project: Project, followed: FollowedReview, changed: ChangedFiles) -> Project:
    """Unless it has Apps of its own, also without the files that Flux or Argo CD leave alone."""
    scan, left_out = project.scan, set[str]()
    taken = followed.read | followed.read_elsewhere
    if not followed.is_mixed:
        taken |= {*scan.files.values(), *(unit.file for unit in scan.units)}
        left_out = {problem.location.file for problem in scan.problems if problem.location}
    elif not project.layout.declarations.owned:
        taken.update(path for path in scan.files.values() if path not in changed)
    return replace(project, options=replace(project.options, only=()), taken=taken, left_out=left_out, earlier=scan)


def tolerated_problems(base: Project, head: Project, changed: ChangedFiles) -> Iterator[Gap]:
    """The problems of plain files that the change did not cause, and those of other tools' templates.

    With no change at all, every problem is an error.
    """
    problems = (
        {problem.location.file: problem for problem in reversed(_problems(head)) if problem.location}
        if changed.paths
        else {}
    )
    earlier = set(_problems(base)) if problems else set()
    for name, problem in problems.items():
        path = head.scan.files.get(name) or plain_path(f"{head.source.root}/{name}")
        if path not in changed and not any(is_within(other, path) for other in changed.paths):
            yield from [Gap(problem, False, None, problem.location)] if problem in earlier else []
        elif head.source.config_file is None and problem.reason == "Syntax" and _is_template(changed.contents(path)):
            yield Gap(problem, True, None, problem.location, files=frozenset([path]))


def _is_template(versions: list[bytes]) -> bool:
    return bool(versions) and all(b"{{" in data or b"{%" in data for data in versions)


def without_files_of(project: Project, gaps: list[Gap]) -> Project:
    names = {gap.location.file for gap in gaps if gap.location}
    return replace(project, left_out={*project.left_out, *names}, earlier=project.scan) if names else project


def _problems(project: Project) -> list[Problem]:
    plain = project.own.plain
    documents = [document for document in plain.documents if not is_ours(document)]
    kinds = builtin_kinds().with_crds(manifest for manifest, _ in documents)
    return [*plain.problems, *resolve(documents, kinds, project.namespace)[1]]
