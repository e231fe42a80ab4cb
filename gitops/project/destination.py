"""Chooses the target. No cluster is touched unless one is asked for."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Collection
from pathlib import Path

from msgspec import Struct

from gitops.errors import UsageError
from gitops.project.config import contexts_below
from gitops.project.project import Project
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.target import Target
from gitops.sources.source import Source
from gitops.targets.state.file import DEFAULT_FOLDER
from gitops.targets.state.store import StateStore
from gitops.targets.state.target import StateTarget

HOW_TO_USE_A_CLUSTER = "To use one, pass --context NAME or --cluster, with --project NAME."


class Destination(Struct, frozen=True):
    target: Target
    project_name: str
    state_file: Path | None = None
    is_default: bool = False
    cluster_id: str | None = None  # The identity that `gitops.yaml` requires of the cluster.
    namespace_id: str | None = None  # The same, for an account that may not read kube-system.
    in_place_of: str | None = None  # The context of `gitops.yaml`, where a flag names another.
    is_snapshot: bool = False  # The target is a base commit in memory, which needs no buckets and no config hashes.
    # Updates this cluster's record on the home cluster: before the inventories are saved, and with True afterwards.
    register: Callable[[Collection[Inventory], bool], None] = lambda *_: None

    @property
    def description(self) -> str:
        aside = f", and not the context {self.in_place_of} of gitops.yaml" if self.in_place_of else ""
        return f"{self.target.description}, project {self.project_name}{aside}"


def flags_name_a_cluster(project: Project) -> bool:
    options = project.options
    if [options.state is not None, options.context is not None, options.cluster].count(True) > 1:
        raise UsageError("Give one of --state, --context and --cluster.")
    return options.state is None and (options.context is not None or options.cluster or options.kubeconfig is not None)


def open_destination(project: Project, stop: threading.Event) -> Destination:
    options, config, source = project.options, project.config, project.source
    name = options.project or config.project
    if flags_name_a_cluster(project) or (options.state is None and config.context):
        if not name:
            raise UsageError(
                "A cluster needs a project, which says whose objects these are.\n"
                "Pass --project NAME, or run gitops init to put one in gitops.yaml."
            )
        is_configured = options.context in (None, config.context) and not (options.cluster and config.context)
        if is_configured:
            return Destination(
                open_cluster(project, stop), name, cluster_id=config.cluster_id, namespace_id=config.namespace_id
            )
        return Destination(open_cluster(project, stop), name, in_place_of=config.context)

    if options.read_only:
        raise UsageError(f"--read-only compares a cluster with Git. {HOW_TO_USE_A_CLUSTER}")
    if options.state is not None:
        path = Path(options.state)
    elif config.state:
        path = _from_here(source.home / os.path.expanduser(config.state))
    else:
        path = _from_here((source.home if source.url else source.top / source.folder) / DEFAULT_FOLDER / "state.json")
        if source.config_file is None and not source.is_file and not path.exists():
            _refuse_parent_folder(source)
    target = StateTarget(StateStore(path))
    if not name and len(known := target.projects()) > 1:
        raise UsageError(f"{path} holds the projects {', '.join(sorted(known))}. Name one with --project.")
    name = name or next(
        iter(target.projects()), name_from_folder(Path(source.url.removesuffix(".git") or source.top, source.root))
    )
    return Destination(target, name, path, is_default=options.state is None and not config.state)


def _refuse_parent_folder(source: Source) -> None:
    """Otherwise `pause` would write to a new state file, report success, and leave the cluster unprotected."""
    for folder, context in contexts_below(source):
        raise UsageError(
            f"{folder}/gitops.yaml is for the context {context}, and would not be read from here.\n"
            f"Name that folder as the source. To use a state file for all of this one, pass --state FILE."
        )


def open_cluster(project: Project, stop: threading.Event) -> Target:
    options = project.options
    context = options.context if options.context is not None or options.cluster else project.config.context
    return connect_to(project, context, stop)


def connect_to(
    project: Project, context: str | None, stop: threading.Event, secret: tuple[str, bytes] | None = None
) -> Target:
    """`secret` is the name and content of a Secret that holds the kubeconfig to use."""
    from gitops.targets.cluster.kubeconfig import access_in, find_access
    from gitops.targets.cluster.read_only import ReadOnlyCluster
    from gitops.targets.cluster.target import ClusterTarget

    options = project.options
    file = None if options.kubeconfig is None else os.fspath(options.kubeconfig)
    access = access_in(secret[1], context or "", secret[0]) if secret else find_access(context, file)
    kind = ReadOnlyCluster if options.read_only else ClusterTarget
    return kind(access, project.record_namespace, options.jobs, options.request_timeout, stop)


def name_from_folder(folder: Path) -> str:
    return re.sub(r"[^a-z0-9]+", "-", folder.name.lower())[:63].strip("-") or "default"


def _from_here(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
