"""Which commit an instance has, and how far that is behind the newest."""

from __future__ import annotations

import posixpath

from gitops.model import InstanceKey
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import DeployedCommit
from gitops.sources.tree import is_within
from gitops.status.cluster_view import ClusterView
from gitops.status.row import Lag


def deployed_commit(view: ClusterView, instance: Instance, is_applied: bool) -> tuple[str, Lag | None]:
    """`is_applied` says that its objects are as Git wants them, but for drift."""
    source, inventories = view.cycle.project.source, view.context.inventories
    inventory = inventories.by_instance[instance.key]
    recorded = inventories.by_instance[InstanceKey()].deployed_commit(inventory)
    commit = recorded.commit
    if is_applied and instance.pin:
        commit = instance.pin.version.commit
    elif is_applied:
        # Only a recorded commit can be kept when the next one is held. The record may lag after a crash.
        is_recorded = commit and not recorded.behind_since and (inventory.is_stored or not instance.resources)
        if commit != source.commit and not (is_recorded and all(map(inventories.is_as_recorded, instance.resources))):
            commit = source.commit
        return commit, None
    if commit == source.commit or not source.commit or view.cycle.destroying:
        return commit, None
    if instance.state == "suspended" and not (inventory.entries and _has_changed(view, instance, recorded)):
        return commit, None
    progress, repository = inventory.progress, source.repository
    waiting = progress.next.commit if progress and progress.next and not instance.pin else source.commit
    count = repository.commits_between(commit, source.commit) if commit else None
    return commit, Lag(count, waiting, repository.subject(waiting), recorded.behind_since)


def has_edits(view: ClusterView, instance: Instance, is_applied: bool) -> bool:
    """Whether what it runs may differ from its commit, by edits that were never committed."""
    source, inventories = view.cycle.project.source, view.context.inventories
    recorded = inventories.by_instance[InstanceKey()].deployed_commit(inventories.by_instance[instance.key])
    if instance.pin or not is_applied:
        return recorded.has_edits
    is_as_committed = (
        recorded.commit and not recorded.has_edits and all(map(inventories.is_as_recorded, instance.resources))
    )
    return not is_as_committed and source.has_edits


def _has_changed(view: ClusterView, instance: Instance, recorded: DeployedCommit) -> bool:
    """A suspended App is not fetched or planned, so this goes by its spec and its files."""
    source, root = view.cycle.project.source, view.context.inventories.by_instance[InstanceKey()]
    if recorded.spec and instance.spec_digest and recorded.spec != root.salted(instance.spec_digest):
        return True
    if (paths := source.repository.changed_paths(recorded.commit, source.commit)) is None:
        return True
    folder = None if instance.path is None else posixpath.normpath(posixpath.join(source.root, instance.path))
    is_own_folder = folder not in (None, ".", source.root)
    return any(path in instance.suspended_files or (is_own_folder and is_within(path, folder or "")) for path in paths)
