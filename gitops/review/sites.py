"""Plain folders that define the same objects at the base are taken for different sites, and are compared apart."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from itertools import combinations

from gitops.apps.spec import is_ours
from gitops.core.structs import replace
from gitops.errors import Cause, Problem
from gitops.model import Location, ObjectId
from gitops.project.project import Project
from gitops.review.changed_files import ChangedFiles
from gitops.review.comparisons import Comparison, Unrendered
from gitops.review.own_files import comparisons_of
from gitops.sources.tree import is_within

_Defined = dict[str, set[ObjectId]]  # By file.


def comparisons_by_site(base: Project | None, head: Project, changed: ChangedFiles) -> list[Comparison]:
    """The first site that changes is compared with everything that belongs to no site."""
    is_tolerant = bool(changed.paths) and head.entry_point is None
    has_apps = any(project and project.layout.declarations.owned for project in (base, head))
    if base is None or has_apps or not is_tolerant or not (sites := _sites(before := _defined(base))):
        return comparisons_of(base, head, is_tolerant)
    after, files = _defined(head), {**base.scan.files, **head.scan.files}
    members: dict[str, list[str]] = {}
    for name in sorted({*before, *after}):
        if site := max((site for site in sites if is_within(name, site)), key=len, default=""):
            members.setdefault(site, []).append(name)
    edited = [site for site, names in members.items() if any(files[name] in changed for name in names)]
    first, *others = _compatible([*edited, *(site for site in members if site not in edited)], members, before, after)
    apart = {name for group in others for site in group for name in members[site]}
    main = [replace(each, left_out={*each.left_out, *apart}, earlier=each.scan) for each in (base, head)]
    comparisons = comparisons_of(main[0], main[1], is_tolerant)
    for group in others:
        own = {name for site in group for name in members[site]}
        if any(site in edited for site in group):
            old, new = (_only(project, own) for project in (base, head))
            comparisons.append(replace(comparisons_of(old, new, is_tolerant)[0], name=group[0]))
        else:
            message = f"it defines the same objects as {first[0]}"
            problem = Problem("Duplicate", message, cause=Cause("objects that are defined twice", group[0]))
            comparisons[0].unrendered.append(Unrendered(problem, False, Location(group[0])))
    return comparisons


def _defined(project: Project) -> _Defined:
    found: _Defined = {}
    for document in project.own.plain.documents:
        if not is_ours(document):
            id = ObjectId.of(document.manifest)
            found.setdefault(document.location.file, set()).add(
                id._replace(namespace=id.namespace or project.namespace)
            )
    return found


def _sites(defined: _Defined) -> set[str]:
    files: dict[ObjectId, list[str]] = {}
    for name, ids in defined.items():
        for id in ids:
            files.setdefault(id, []).append(name)
    shared = {tuple(names) for names in files.values() if names[1:]}
    return {site for names in shared for pair in combinations(names, 2) for site in _parting(*pair)}


def _parting(one: str, other: str) -> Iterator[str]:
    """The two files or folders at which the paths part."""
    depth = len([part for part in posixpath.commonpath([one, other]).split("/") if part])
    return ("/".join(path.split("/")[: depth + 1]) for path in (one, other))


def _compatible(sites: list[str], members: dict[str, list[str]], *commits: _Defined) -> list[list[str]]:
    """Groups the sites that share no object."""
    groups: list[tuple[list[str], set[tuple[int, ObjectId]]]] = []
    for site in sites:
        ids = {(side, id) for side, each in enumerate(commits) for name in members[site] for id in each.get(name, ())}
        if (group := next((group for group in groups if group[1].isdisjoint(ids)), None)) is None:
            groups.append(group := ([], set()))
        group[0].append(site)
        group[1].update(ids)
    return [names for names, _ in groups]


def _only(project: Project, names: set[str]) -> Project:
    others = {path for name, path in project.scan.files.items() if name not in names}
    return replace(project, foreign_files={*others, *(root.file for root in project.scan.roots)}, earlier=project.scan)
