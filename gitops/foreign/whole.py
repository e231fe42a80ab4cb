"""Everything that a repository's Flux and Argo CD objects deploy, for `render` and for `init --from`."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Sequence

from gitops.events import Began, Listener, silent
from gitops.fleet import offline
from gitops.foreign.clusters import grounds_of
from gitops.foreign.steps import label_of
from gitops.foreign.survey import Survey, survey
from gitops.foreign.territory import Territory, is_foreign
from gitops.foreign.trail import Leg
from gitops.model import Manifest, Notice, Origin, Resource
from gitops.project.instances import desired_of
from gitops.project.project import Project
from gitops.reconcile.kinds import builtin_kinds
from gitops.sources.workshop import Memo
from gitops.structs import replace


def render(project: Project, listener: Listener) -> tuple[list[Resource], list[Notice]]:
    """For any project. In one that Flux or Argo CD deploys, what their objects lead to is included."""
    if project.only or not is_foreign(project):
        return offline.render(project, listener)
    listener(Began(project.source.description, "none"))
    found = followed(project)
    project.refuse(problem for start in found.starts.values() for problem in start.problems)
    resources, warnings, names = list[Resource](), list[Notice](), cluster_names(found)
    for entry, start in found.starts.items():
        warnings += [notice for leg in start.trail.legs.values() for notice in notices_of(leg, entry)]
        for ground in grounds_of([start], project.namespace):
            desired = desired_of(ground.expansion(0, project), builtin_kinds(), Origin("", project.namespace))[0]
            cluster = names[entry, ground.destination]
            resources += [one._replace(id=one.id._replace(cluster=cluster)) for one in desired.graph.resources.values()]
    if all(start.entry.rank > 1 for start in found.starts.values()) or project.layout.declarations.owned:
        more, its_warnings = _rest(project, found.files)
        resources, warnings = [*more, *resources], [*its_warnings, *warnings]
    return resources, warnings


def _rest(project: Project, taken: set[str]) -> tuple[list[Resource], list[Notice]]:
    """Such a repository holds the settings of other tools too, some of which look nearly like manifests."""
    problems = () if project.layout.declarations.owned else project.scan.problems
    placed = ((project.scan.files.get(one.location.file), one) for one in problems if one.location)
    faulty = {path: one for path, one in placed if path and path not in taken}
    resources, warnings = offline.render(replace(project, taken={*taken, *faulty}, earlier=project.scan), silent)
    left_out = (Notice("NotExpanded", f"it is left out: {one.message}", None, one.location) for one in faulty.values())
    return resources, [*warnings, *left_out]


def followed(project: Project) -> Survey:
    """The keys to its encrypted files are in a cluster, so they get stand-ins."""
    workshop = replace(project.workshop, disguise=os.urandom(16), memo=Memo())
    found = survey(Territory(replace(project, workshop=workshop, earlier=project.scan)))
    for start in found.starts.values():
        while start.trail.render(list(start.trail.legs)):
            pass
    return found


def cluster_names(found: Survey) -> dict[tuple[str, str], str]:
    """By entry point and destination. Where there is only one, it needs no name."""
    places = dict.fromkeys(
        (name, where)
        for name, start in found.starts.items()
        for where in ("", *(key.cluster for key in start.trail.legs))
    )
    names: dict[tuple[str, str], str] = {}
    for entry, where in places:
        short, long = where.rpartition("://")[2] or posixpath.basename(entry), f"{entry}-{where.rpartition('://')[2]}"
        names[entry, where] = (
            label_of(long if label_of(short) in names.values() else short)
            if len(places) > 1 and (entry or where)
            else ""
        )
    return names


def notices_of(leg: Leg, entry: str, manifests: Sequence[Manifest] | None = None) -> Iterator[Notice]:
    """A variable that is not known matters only if it is in `manifests`, by default all that it renders."""
    if leg.trouble:
        yield Notice("NotExpanded", f"it is not followed: {leg.trouble}", leg.id, leg.document.location, app=entry)
    elif (
        leg.unknown
        and leg.part
        and "${" in str([one.manifest for one in leg.part.contents.documents] if manifests is None else manifests)
    ):
        message = (
            f"its variables from {', '.join(leg.unknown)} live only in the cluster, and are left as they are written"
        )
        yield Notice("NotExpanded", message, leg.id, leg.document.location, app=entry)
