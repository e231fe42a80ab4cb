"""Checks a run against the inventory: that it reads the same files, on the same cluster, and not an older commit."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gitops.errors import OlderCommitError, SourceError, WrongClusterError
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, Origin
from gitops.project.destination import Destination
from gitops.project.project import Project
from gitops.reconcile.inventory import Inventory, Revision
from gitops.sources.source import Source

_ANCESTORS_KEPT = 300
_ABBREVIATED = 12
_KUBE_SYSTEM = "kube-system"


def origin_of(project: Project, state_file: Path | None, inventory: Inventory | None, entry_point: str = "") -> Origin:
    """With no `inventory`, the origin is not compared or stored, so the slow search for the root commit is skipped."""
    source = project.source
    place = str(source.top / source.start)
    if source.url:
        place = f"{source.url}//{source.start}"
    elif state_file is not None:
        # A folder and its state file can then move together.
        place = os.path.relpath(place, os.path.realpath(state_file.parent))
    place = place.encode(errors="replace").decode()
    if not source.in_git:
        return Origin(place, project.namespace, entry_point=entry_point)
    root_commit = ""
    if inventory is not None and source.commit:
        known = (origin.root_commit for origin in inventory.origins if origin.place == place)
        root_commit = next(known, "") or source.repository.root_commit(source.commit)
    return Origin(place, project.namespace, source.start.encode(errors="replace").decode(), root_commit, entry_point)


def is_older(source: Source, recorded: Revision) -> bool:
    if not source.commit or source.commit == recorded.commit:
        return False
    if source.commit[:_ABBREVIATED] in recorded.ancestors:
        return True
    return bool(recorded.commit) and source.repository.is_ancestor(source.commit, recorded.commit)


def is_behind(source: Source, recorded: Revision) -> bool:
    """Also true if a full clone lacks the recorded commit, since its own commits may hide that it is older."""
    if not (source.commit and recorded.commit) or source.commit == recorded.commit:
        return False
    repository = source.repository
    return is_older(source, recorded) or not (repository.find_commit(recorded.commit) or repository.is_shallow())


def revision_of(source: Source, recorded: Revision) -> Revision:
    if source.commit == recorded.commit:
        return recorded
    if not source.commit:
        return Revision("", recorded.ancestors)
    short, ancestors, is_shallow = source.commit[:_ABBREVIATED], [], True
    # The inventory must be saved even if the mirror has just been deleted, and the remote is down.
    with suppress(SourceError):
        ancestors = [commit[:_ABBREVIATED] for commit in source.repository.ancestors(source.commit, _ANCESTORS_KEPT)]
        is_shallow = source.repository.is_shallow()
    if is_shallow:
        # A shallow clone knows little of its history, so the commits applied before stand in for it.
        earlier = [recorded.commit[:_ABBREVIATED], *recorded.ancestors]
        ancestors += earlier[earlier.index(short) + 1 :] if short in earlier else earlier
    return Revision(source.commit, tuple(dict.fromkeys(filter(None, ancestors)))[:_ANCESTORS_KEPT])


def is_other_cluster(inventory: Inventory, identities: Mapping[str, str]) -> bool:
    shared = sorted(inventory.identities.keys() & identities.keys(), key=lambda name: name != _KUBE_SYSTEM)
    return bool(shared) and inventory.identities[shared[0]] != identities[shared[0]]


def check_cluster(inventory: Inventory, identities: Mapping[str, str], destination: Destination, adopt: bool) -> None:
    where, pinned = destination.target.description, destination.cluster_id
    if pinned and pinned not in identities.values():
        _check_without_kube_system(inventory, identities, destination)
    if is_other_cluster(inventory, identities) and not adopt:
        raise WrongClusterError(
            f"The inventory of project {inventory.project} was written on another cluster than {where}.\n"
            "Fix the kubeconfig. If this cluster was restored from that one, pass --adopt."
        )


def _check_without_kube_system(inventory: Inventory, identities: Mapping[str, str], destination: Destination) -> None:
    """An account with narrow rights knows the cluster by the inventory's namespace, or by an inventory stored there."""
    where, pinned = destination.target.description, destination.cluster_id
    found = next(iter(identities.values()), "")
    if _KUBE_SYSTEM not in identities:
        if found == destination.namespace_id:
            return
        if pinned in inventory.identities.values() and not is_other_cluster(inventory, identities):
            return
        if not (found and (destination.namespace_id or inventory.identities)):
            advice = f"If it is the right cluster, add namespaceId: {found} to gitops.yaml."
            raise WrongClusterError(
                f"gitops.yaml is for the cluster {pinned}. This account may not read the Namespace kube-system of "
                f"{where}, so that cannot be checked.\n"
                + (advice if found else "Let it get that Namespace, or apply once with an account that may.")
            )
        found = f"one whose Namespace {next(iter(identities))} has the UID {found}"
    raise WrongClusterError(
        f"gitops.yaml is for the cluster {pinned}, and {where} points to another: it is {found}.\n"
        "Fix the kubeconfig. If the cluster was rebuilt, change clusterId and namespaceId in gitops.yaml."
    )


def older_commit(project: Project, context: PlanContext) -> OlderCommitError | None:
    source, inventories = project.source, context.inventories.by_instance
    if project.options.allow_older or not (context.plan.changes or context.has_writes):
        return None
    newest = [inventories[InstanceKey()]] if inventories[InstanceKey()].is_stored else inventories.values()
    for recorded in {inventory.revision for inventory in newest}:
        if is_older(source, recorded):
            return OlderCommitError(
                f"Commit {source.commit[:7]} is older than {recorded.commit[:7] or 'the one'}, "
                "which was applied last.\nPull first. To go back on purpose, pass --allow-older."
            )
    return None
