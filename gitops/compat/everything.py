"""Everything that a repository's Flux and Argo CD objects deploy, for `render` and for `init --from`."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator

from gitops.compat.deploy_tree import DeployTree
from gitops.compat.groupings import groupings_of
from gitops.compat.index import Index, has_deployers
from gitops.compat.nodes import Node
from gitops.compat.objects import label_of
from gitops.compat.survey import Survey
from gitops.core.structs import replace
from gitops.events import Began, Listener, silent
from gitops.fleet import offline
from gitops.model import Notice, Origin, Resource
from gitops.project.instances import desired_of
from gitops.project.project import Project
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.sources.build_context import Memo


def render(project: Project, listener: Listener) -> tuple[list[Resource], list[Notice]]:
    """For any project. In one that Flux or Argo CD deploys, what their objects lead to is included."""
    if project.only or not (project.config.entry_points or has_deployers(project)):
        return offline.render(project, listener)
    listener(Began(project.source.description, "none"))
    trees = follow_everything(project)
    tops = (tree.top for tree in trees)
    project.refuse(
        replace(top.problem, location=top.problem.location or top.document.location) for top in tops if top.problem
    )
    resources, warnings, names = list[Resource](), list[Notice](), cluster_names(trees)
    for tree in trees:
        warnings += [notice for node in tree.nodes.values() for notice in _notices(node, tree)]
        for grouping in groupings_of([tree]):
            desired = desired_of(grouping.expansion(0, project), builtin_kinds(), Origin("", project.namespace))[0]
            cluster = names[tree.root.name, grouping.destination]
            resources += [
                resource._replace(id=id._replace(cluster=cluster)) for id, resource in desired.graph.resources.items()
            ]
    if project.layout.declarations.owned or not any(tree.root.kind.is_cluster for tree in trees):
        more, its_warnings = _rest(project, set[str]().union(*(tree.files for tree in trees)))
        resources, warnings = [*more, *resources], [*its_warnings, *warnings]
    return resources, warnings


def follow_everything(project: Project) -> list[DeployTree]:
    """The keys to its encrypted files are in a cluster, so they get stand-ins."""
    build = replace(project.build, disguise=os.urandom(16), memo=Memo())
    survey = Survey([Index(replace(project, build=build, earlier=project.scan))]).follow_all()
    trees = [tree for followed in survey.followed for tree in followed.trees if tree]
    for tree in trees:
        while tree.request(list(tree.nodes)):
            pass
    return trees


def cluster_names(trees: list[DeployTree]) -> dict[tuple[str, str], str]:
    """By entry point and destination. Where there is only one, it needs no name."""
    places = dict.fromkeys((tree.root.name, key.cluster) for tree in trees for key in tree.nodes)
    names: dict[tuple[str, str], str] = {}
    for entry, destination in places:
        host = destination.rpartition("://")[2]
        short = label_of(host or posixpath.basename(entry))
        name = label_of(f"{entry}-{host}") if short in names.values() else short
        names[entry, destination] = name if len(places) > 1 and (entry or destination) else ""
    return names


def _rest(project: Project, taken: set[str]) -> tuple[list[Resource], list[Notice]]:
    """Such a repository holds the settings of other tools too, some of which look nearly like manifests."""
    rest = replace(project, taken=taken, earlier=project.scan)
    problems = () if project.layout.declarations.owned else rest.own.plain.problems
    faulty = {problem.location.file: problem for problem in problems if problem.location}
    resources, warnings = offline.render(replace(rest, left_out=faulty), silent)
    for problem in faulty.values():
        warnings.append(Notice("NotExpanded", f"it is left out: {problem.message}", None, problem.location))
    return resources, warnings


def _notices(node: Node, tree: DeployTree) -> Iterator[Notice]:
    said = (
        [("NotExpanded", f"what it deploys is left out: {node.problem}")] if node.problem else list(node.context.notes)
    )
    if node.part:
        said += [("NotExpanded", f"a part of it is left out: {omission.problem}") for omission in node.part.omitted]
        said += [("NotExpanded", f"{field} is not followed") for field in node.translation.unsupported]
        said += [
            (notice.reason, notice.message)
            for notice in node.part.contents.warnings
            if notice.reason == "UndefinedVariable"
        ]
    if node.missing and "${" in str(node.documents):
        said.append(("NotExpanded", node.missing_variables))
    return (
        Notice(reason, tree.redact(message), node.id, node.document.location, app=tree.root.name)
        for reason, message in dict.fromkeys(said)
    )
