"""A project's records: read once, amended in memory, and saved only where they have changed."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping

from gitops.core.structs import replace
from gitops.inventory.history import with_run
from gitops.inventory.overrides import load_overrides
from gitops.model import InstanceKey
from gitops.project import provenance
from gitops.project.destination import Destination
from gitops.reconcile.desired import Inventories
from gitops.reconcile.health.app_status import AppStatus, Conditions, rolled_up
from gitops.reconcile.inventory import HistoryEntry, Inventory
from gitops.sources.source import Source

_NOTED = ("identities", "revision", "conditions", "attempted", "applied", "history")


class InventoryStore:
    def __init__(self, destination: Destination, adopt: bool, to_save: bool = True) -> None:
        self._target = destination.target
        self._project = destination.project_name
        self._enrol = destination.enrol
        self._saved = {record.key: record for record in self._target.load_records(self._project, to_save)}
        self._identities: Mapping[str, str] | None = None
        self._revised: Source | None = None
        self._has_worked = False
        self.records = Inventories(dict(self._saved))
        self.open([InstanceKey()])
        self.overrides = load_overrides(self._target, self._project)
        known = next((record for record in self._saved.values() if record.identities), self.root)
        if known.identities or destination.cluster_id:
            where = self._target.description
            provenance.check_cluster(known, self._target.identities(), destination.cluster_id, where, adopt)

    @property
    def root(self) -> Inventory:
        return self.records.by_instance[InstanceKey()]

    @property
    def is_saved(self) -> bool:
        return not self._revised and not self._has_worked and not self._unsaved()

    def open(self, keys: Iterable[InstanceKey]) -> None:
        """Gives each instance that has no record an empty one."""
        # They share a salt, so that an object's digest moves between Apps with it.
        salt = next((record.salt for record in self.records.by_instance.values()), None) or os.urandom(16).hex()
        new = [key for key in keys if key not in self.records.by_instance]
        self.put(Inventory(project=self._project, app=app, cluster=cluster, salt=salt) for app, cluster in new)

    def reread_overrides(self) -> bool:
        """True if it has changed."""
        old, self.overrides = self.overrides, load_overrides(self._target, self._project)
        return self.overrides != old

    def log(self, run: HistoryEntry | None) -> None:
        self.put([replace(self.root, history=with_run(self.root.history, run))] if run else [])

    def is_outdated(self) -> bool:
        return (
            self.reread_overrides()
            or {record.key: record for record in self._target.load_records(self._project)} != self._saved
        )

    def put(self, records: Iterable[Inventory]) -> None:
        if given := {record.key: record for record in records}:
            self.records = Inventories({**self.records.by_instance, **given})

    def put_entries(self, records: Iterable[Inventory]) -> None:
        """Takes the entries of each, and keeps what has been noted since it was worked out."""
        known, self._has_worked = self.records.by_instance, True
        self.put(
            amended
            for record in records
            if (amended := replace(record, **{name: getattr(known[record.key], name) for name in _NOTED}))
            != known[record.key]
        )

    def note(
        self,
        conditions: Mapping[InstanceKey, Conditions],
        commit: str,
        worked: Collection[InstanceKey],
        elsewhere: Iterable[AppStatus] = (),
    ) -> None:
        """Only an instance that `worked`, or whose conditions change, moves on to the commit and costs a write."""
        old = self.records.by_instance
        on_saved = {**old, **{key: replace(old[key], conditions=new) for key, new in conditions.items()}}
        changed = []
        for key, new in {**conditions, **rolled_up(on_saved.values(), elsewhere)}.items():
            record = old[key]
            applied = (
                commit if any(condition.type == "Ready" and condition.status for condition in new) else record.applied
            )
            if new != record.conditions or (key in worked and (commit, applied) != (record.attempted, record.applied)):
                changed.append(replace(record, conditions=new, attempted=commit, applied=applied))
        self.put(changed)

    def revise(self, source: Source) -> None:
        """Makes this the newest commit, that no older one may undo. Git is asked for its history when saving."""
        self._revised = source if self.root.revision.commit != source.commit else None

    def save(self) -> None:
        """Children come before their groups, whose records are the last to go."""
        if (source := self._revised) is not None:
            self.put([replace(self.root, revision=provenance.revision_of(source, self.root.revision))])
            self._revised = None
        unsaved = [self._identified(record) for record in self._unsaved()]
        self.put(unsaved)
        with self._target.batch():
            self._enrol(self.records.by_instance.values(), False)
            for record in sorted(unsaved, key=lambda record: (not record.app, -len(record.groups))):
                self._target.save_record(record)
                self._saved[record.key] = record
            self.enrol()
        self._has_worked = False

    def enrol(self) -> None:
        self._enrol(self._saved.values(), True)

    def _identified(self, record: Inventory) -> Inventory:
        if not record.is_stored:
            return record
        identities = self._identities = self._identities or self._target.identities()
        if not provenance.is_other_cluster(record, identities):
            identities = {**record.identities, **identities}
        return replace(record, identities=dict(identities))

    def _unsaved(self) -> list[Inventory]:
        return [record for key, record in self.records.by_instance.items() if self._saved.get(key) is not record]
