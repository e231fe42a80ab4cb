"""A project's inventories on one target. They are read once, changed in memory, and saved only if they changed."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping

from gitops.core.structs import replace
from gitops.inventory.history import with_entry
from gitops.inventory.overrides import load_overrides
from gitops.model import InstanceKey
from gitops.project import provenance
from gitops.project.destination import Destination
from gitops.reconcile.desired import Inventories
from gitops.reconcile.health.app_status import AppStatus, Conditions, group_conditions
from gitops.reconcile.inventory import DeployedCommit, HistoryEntry, Inventory, Revision
from gitops.rollout.progress import Progress
from gitops.sources.source import Source

_STATUS_FIELDS = ("identities", "revision", "conditions", "attempted", "applied", "history", "commits", "progress")


class InventoryStore:
    def __init__(self, destination: Destination, adopt: bool, for_update: bool = True) -> None:
        """Raises WrongClusterError if the inventories or `gitops.yaml` belong to another cluster."""
        self._target, self._project, self._register = destination.target, destination.project_name, destination.register
        self._saved = self._load(for_update)
        self._identities: Mapping[str, str] | None = None
        self._new_revision: Source | None = None
        self._has_applied = False
        self.inventories = Inventories(dict(self._saved))
        self.ensure([InstanceKey()])
        self.overrides = load_overrides(self._target, self._project)
        known = next((inventory for inventory in self._saved.values() if inventory.identities), self.root)
        if known.identities or destination.cluster_id:
            provenance.check_cluster(known, self._target.identities(), destination, adopt)

    @property
    def root(self) -> Inventory:
        """The inventory of the objects that belong to no App. It also holds the revision and the history."""
        return self.inventories.by_instance[InstanceKey()]

    @property
    def revisions(self) -> set[Revision]:
        """The commit that was applied last. Without a root inventory, each App's."""
        inventories = [self.root] if self.root.revision.commit else self.inventories.by_instance.values()
        return {inventory.revision for inventory in inventories}

    @property
    def is_saved(self) -> bool:
        return not self._new_revision and not self._has_applied and not self._unsaved()

    def is_outdated(self) -> bool:
        return self.reload_overrides() or self._load(for_update=True) != self._saved

    def reload_overrides(self) -> bool:
        """True if they have changed."""
        old, self.overrides = self.overrides, load_overrides(self._target, self._project)
        return self.overrides != old

    def ensure(self, keys: Iterable[InstanceKey]) -> None:
        """Gives an empty inventory to each instance that has none."""
        known = self.inventories.by_instance
        # All inventories share one salt, so that an object's digest stays valid when it moves to another App.
        salt = next((inventory.salt for inventory in known.values()), None) or os.urandom(16).hex()
        new = [key for key in keys if key not in known]
        self.put(Inventory(project=self._project, app=app, cluster=cluster, salt=salt) for app, cluster in new)

    def put(self, inventories: Iterable[Inventory]) -> None:
        if given := {inventory.key: inventory for inventory in inventories}:
            self.inventories = Inventories({**self.inventories.by_instance, **given})

    def put_entries(self, inventories: Iterable[Inventory]) -> None:
        """Like `put`, but keeps the status fields, which may have changed since these were planned."""
        known, self._has_applied = self.inventories.by_instance, True
        merged = (
            replace(new, **{name: getattr(known[new.key], name) for name in _STATUS_FIELDS}) for new in inventories
        )
        self.put(inventory for inventory in merged if inventory != known[inventory.key])

    def add_history(self, entry: HistoryEntry | None) -> None:
        if entry:
            self.set_history(with_entry(self.root.history, entry))

    def set_history(self, history: tuple[HistoryEntry, ...]) -> None:
        if history != self.root.history:
            self.put([replace(self.root, history=history)])

    def set_commits(self, commits: dict[str, DeployedCommit]) -> None:
        if commits != self.root.commits:
            self.put([replace(self.root, commits=commits)])

    def progress_of(self, key: InstanceKey) -> Progress:
        """Only for an instance whose rollout is being followed."""
        progress = self.inventories.by_instance[key].progress
        assert progress is not None
        return progress

    def set_progress(self, key: InstanceKey, progress: Progress | None) -> None:
        if progress != (inventory := self.inventories.by_instance[key]).progress:
            self.put([replace(inventory, progress=progress)])

    def set_conditions(
        self,
        conditions: Mapping[InstanceKey, Conditions],
        commit: str,
        changed: Collection[InstanceKey],
        remote: Iterable[AppStatus] = (),
        pinned: Mapping[InstanceKey, str] = {},
    ) -> None:
        """To save writes, an instance moves to `commit` only if its conditions change or it is in `changed`."""
        old = self.inventories.by_instance
        proposed = {**old, **{key: replace(old[key], conditions=new) for key, new in conditions.items()}}
        updated = []
        for key, new in {**conditions, **group_conditions(proposed.values(), remote)}.items():
            is_ready = any(condition.type == "Ready" and condition.status for condition in new)
            applied = pinned.get(key, commit) if is_ready else old[key].applied
            is_new_commit = (commit, applied) != (old[key].attempted, old[key].applied)
            if new != old[key].conditions or (key in changed and is_new_commit):
                updated.append(replace(old[key], conditions=new, attempted=commit, applied=applied))
        self.put(updated)

    def set_revision(self, source: Source) -> None:
        """Marks this commit as the newest, so that older ones are refused. Its ancestors are read when saving."""
        self._new_revision = source if self.root.revision.commit != source.commit else None

    def save(self) -> None:
        """Saves children before their groups, so that a group's inventory is the last to be deleted."""
        if (source := self._new_revision) is not None:
            self.put([replace(self.root, revision=provenance.revision_of(source, self.root.revision))])
            self._new_revision = None
        unsaved = [self._with_identities(inventory) for inventory in self._unsaved()]
        self.put(unsaved)
        with self._target.batch():
            self._register(self.inventories.by_instance.values(), False)
            for inventory in sorted(unsaved, key=lambda inventory: (not inventory.app, -len(inventory.groups))):
                self._target.save_inventory(inventory)
                self._saved[inventory.key] = inventory
            self.register()
        self._has_applied = False

    def register(self) -> None:
        """Updates this cluster's record on the home cluster."""
        self._register(self._saved.values(), True)

    def _load(self, for_update: bool) -> dict[InstanceKey, Inventory]:
        return {inventory.key: inventory for inventory in self._target.load_inventories(self._project, for_update)}

    def _with_identities(self, inventory: Inventory) -> Inventory:
        if not inventory.is_stored:
            return inventory
        identities = self._identities = self._identities or self._target.identities()
        if not provenance.is_other_cluster(inventory, identities):
            identities = {**inventory.identities, **identities}
        return replace(inventory, identities=dict(identities))

    def _unsaved(self) -> list[Inventory]:
        return [each for key, each in self.inventories.by_instance.items() if self._saved.get(key) is not each]
