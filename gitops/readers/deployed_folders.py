"""Finds the folders that the source would apply as they are, although one of its Flux or Argo CD objects deploys them.

Their objects would get none of that deployer's namespace, values, patches and variables.
"""

from __future__ import annotations

import posixpath
import shlex
from collections.abc import Iterator

from gitops.errors import Problem
from gitops.model import ObjectId
from gitops.readers.objects import DEPLOYERS, KUSTOMIZATION, is_source
from gitops.readers.own_repository import OwnRepository
from gitops.readers.paths import with_parents
from gitops.reconcile.instance import Instance
from gitops.sources.build_context import Memo
from gitops.sources.source import Source

_REMEDY = (
    "To deploy this repository as {title} would, pass --entry-point {start}\n"
    "To install only the objects of {title}, name their folder with --path, or exclude the others in gitops.yaml."
)


def deployed_folders(own: Instance, source: Source) -> Iterator[Problem]:
    """`own` has the manifests that belong to no App. Gives one problem, since one remedy covers every folder."""
    tools = [each for each in own.resources if each.id.group_kind in DEPLOYERS or is_source(each.id.group_kind)]
    deployers = [each for each in tools if each.id.group_kind in DEPLOYERS]
    if not deployers:
        return
    repository = OwnRepository(source, [each.manifest for each in tools], "", set(), "", Memo())
    tool_ids = {each.id for each in tools}
    places = {
        id: with_parents(repository.path_of(own.build_root_of.get(id) or location.file))
        for id, _, location in own.resources
    }
    below: dict[str, list[ObjectId]] = {}
    for id in places:
        if id not in tool_ids:
            for folder in places[id]:
                below.setdefault(folder, []).append(id)
    for id, manifest, location in deployers:
        for folder in sorted(repository.paths_named_by(manifest) & below.keys()):
            # A tool's own installation is in the folder that it syncs.
            is_in_tool_namespace = all(other.namespace in ("", id.namespace) for other in below[folder])
            if folder in places[id] and (id.group_kind == KUSTOMIZATION or is_in_tool_namespace):
                continue
            title = "Argo CD" if id.group == "argoproj.io" else "Flux"
            start = location.file if id.group == "argoproj.io" else _cluster_folder(location.file)
            cause = f"it deploys {repository.name_of(folder)}, which would be applied without its settings."
            yield Problem(
                "DeployedFolder", f"{cause}\n{_REMEDY.format(start=shlex.quote(start), title=title)}", location, id
            )
            return


def _cluster_folder(file: str) -> str:
    return posixpath.dirname(file).removesuffix("/flux-system") or file
