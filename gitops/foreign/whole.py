"""Everything that a repository's Flux and Argo CD objects deploy, for `render` and for `init --from`."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Sequence

from gitops.events import Began, Listener, silent
from gitops.fleet import offline
from gitops.foreign.clusters import groupings_of
from gitops.foreign.inventory import Inventory, is_foreign
from gitops.foreign.steps import label_of
from gitops.foreign.survey import Survey, survey
from gitops.foreign.walk import Hop
from gitops.model import Manifest, Notice, Origin, Resource
from gitops.project.instances import desired_of
from gitops.project.project import Project
from gitops.reconcile.kinds import builtin_kinds
from gitops.sources.build_context import Memo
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
        warnings += [notice for hop in start.walk.hops.values() for notice in notices_of(hop, entry)]
        for grouping in groupings_of([start], project.namespace):
            desired = desired_of(grouping.expansion(0, project), builtin_kinds(), Origin("", project.namespace))[0]
            cluster = names[entry, grouping.destination]
            resources += [one._replace(id=one.id._replace(cluster=cluster)) for one in desired.graph.resources.values()]
    if (
        all(not start.entry.rank.is_cluster_folder for start in found.starts.values())
        or project.layout.declarations.owned
    ):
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
    build = replace(project.build, disguise=os.urandom(16), memo=Memo())
    found = survey(Inventory(replace(project, build=build, earlier=project.scan)))
    for start in found.starts.values():
        while start.walk.render(list(start.walk.hops)):
            pass
    return found


def cluster_names(found: Survey) -> dict[tuple[str, str], str]:
    """By entry point and destination. Where there is only one, it needs no name."""
    places = dict.fromkeys(
        (name, where)
        for name, start in found.starts.items()
        for where in ("", *(key.cluster for key in start.walk.hops))
    )
    names: dict[tuple[str, str], str] = {}
    for entry, where in places:
        short = where.rpartition("://")[2] or posixpath.basename(entry)
        long = f"{entry}-{where.rpartition('://')[2]}"
        names[entry, where] = (
            label_of(long if label_of(short) in names.values() else short)
            if len(places) > 1 and (entry or where)
            else ""
        )
    return names


def notices_of(hop: Hop, entry: str, manifests: Sequence[Manifest] | None = None) -> Iterator[Notice]:
    """A variable that is not known matters only if it is in `manifests`, by default all that it renders."""
    if hop.trouble:
        yield Notice("NotExpanded", f"it is not followed: {hop.trouble}", hop.id, hop.document.location, app=entry)
    elif (
        hop.unknown
        and hop.part
        and "${" in str([one.manifest for one in hop.part.contents.documents] if manifests is None else manifests)
    ):
        message = (
            f"its variables from {', '.join(hop.unknown)} live only in the cluster, and are left as they are written"
        )
        yield Notice("NotExpanded", message, hop.id, hop.document.location, app=entry)
