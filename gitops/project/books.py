"""A project's records: read once, amended in memory, and saved only where they have changed."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping

import msgspec

from gitops.model import InstanceKey
from gitops.project import provenance
from gitops.project.destination import Destination
from gitops.reconcile.desired import Records
from gitops.reconcile.record import Condition, Record
from gitops.sources.source import Source


class Books:
    def __init__(self, destination: Destination, adopt: bool) -> None:
        self._target, self._project = destination.target, destination.project_name
        self._saved = {record.key: record for record in self._target.load_records(self._project)}
        self._identities: Mapping[str, str] | None = None
        self._revised: dict[InstanceKey, Source] = {}
        self.records = Records(dict(self._saved))
        self.open([InstanceKey()])
        known = next((record for record in self._saved.values() if record.identities), self.root)
        if known.identities or destination.cluster_id:
            where = self._target.description
            provenance.check_cluster(known, self._target.identities(), destination.cluster_id, where, adopt)

    @property
    def root(self) -> Record:
        return self.records.by_instance[InstanceKey()]

    @property
    def is_saved(self) -> bool:
        return not self._revised and not self._unsaved()

    def open(self, keys: Iterable[InstanceKey]) -> None:
        """Gives each instance that has no record an empty one."""
        # They share a salt, so that an object's digest moves between Apps with it.
        salt = next((record.salt for record in self.records.by_instance.values()), None) or os.urandom(16).hex()
        new = [key for key in keys if key not in self.records.by_instance]
        self.put(Record(project=self._project, app=app, cluster=cluster, salt=salt) for app, cluster in new)

    def is_outdated(self) -> bool:
        return {record.key: record for record in self._target.load_records(self._project)} != self._saved

    def put(self, records: Iterable[Record]) -> None:
        if given := {record.key: record for record in records}:
            self.records = Records({**self.records.by_instance, **given})

    def put_entries(self, records: Iterable[Record]) -> None:
        """Takes the entries of each, and keeps what has been noted since it was worked out."""
        known = self.records.by_instance
        self.put(
            msgspec.structs.replace(
                known[one.key],
                origins=one.origins,
                entries=one.entries,
                path=one.path,
                bases=one.bases,
                fetched=one.fetched,
            )
            for one in records
        )

    def note(self, key: InstanceKey, conditions: tuple[Condition, ...], commit: str) -> None:
        old = self.records.by_instance[key]
        applied = commit if any(one.type == "Ready" and one.status for one in conditions) else old.applied
        if (conditions, commit, applied) != (old.conditions, old.attempted, old.applied):
            self.put([msgspec.structs.replace(old, conditions=conditions, attempted=commit, applied=applied)])

    def revise(self, source: Source) -> None:
        """Makes this the newest commit, that no older one may undo. Git is asked for its history when saving."""
        self._revised |= {
            key: source for key, one in self.records.by_instance.items() if one.revision.commit != source.commit
        }

    def save(self) -> None:
        records, revised, self._revised = self.records.by_instance, self._revised, {}
        self.put(
            msgspec.structs.replace(records[key], revision=provenance.revision_of(source, records[key].revision))
            for key, source in revised.items()
        )
        for record in self._unsaved():
            if record.entries:
                identities = self._identities = self._identities or self._target.identities()
                if not provenance.is_other_cluster(record, identities):
                    identities = {**record.identities, **identities}
                self.put([record := msgspec.structs.replace(record, identities=dict(identities))])
            self._target.save_record(record)
            self._saved[record.key] = record

    def _unsaved(self) -> list[Record]:
        return [record for key, record in self.records.by_instance.items() if self._saved.get(key) is not record]
