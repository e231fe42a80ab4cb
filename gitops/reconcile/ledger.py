"""Works out the records to save, before a run and after it.

A record is always a superset of what we created. An entry is added before its create is sent, and is dropped only
once its object is seen to be gone, or is released.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from gitops import marks
from gitops.model import Instance, ObjectId, Origin, Resource
from gitops.reconcile.changes import Change, Outcome, Plan, Policy, Result
from gitops.reconcile.desired import Desired, Records
from gitops.reconcile.observe import Observed
from gitops.reconcile.record import Entry, Record
from gitops.reconcile.summary import Summary


@dataclass(frozen=True)
class Ledger:
    desired: Desired
    records: Records
    observed: Observed
    plan: Plan
    policy: Policy

    def widened(self) -> list[Record]:
        """The records that promise more, once every write has been sent and none answered."""
        running = [change for change in self.plan.changes if not change.hold]
        if self.is_settled and all(c.verb != "create" and not c.adopted and not c.immutable for c in running):
            return []
        records = self.after({change.id: Outcome("failed") for change in running})
        return [one for one in records if _promises(one) - _promises(self.records.by_instance[one.key])]

    def after(self, outcomes: Mapping[ObjectId, Outcome]) -> list[Record]:
        return [self._record(instance, outcomes) for instance in self.desired.instances if instance.state == "rendered"]

    def concluded(self, result: Result) -> list[Record]:
        """A Job that was seen to fail loses its digest, so that it is not taken for done once its TTL removes it."""
        failed = {error.id for error in result.errors if error.reason == "Unhealthy"}
        records = self.after(result.outcomes)
        for index, record in enumerate(records if failed else ()):
            entries = (msgspec.structs.replace(one, digest="") if one.id in failed else one for one in record.entries)
            records[index] = msgspec.structs.replace(record, entries=tuple(entries))
        return records

    @cached_property
    def is_settled(self) -> bool:
        """Whether the records need no mending: after a crash, a deletion by hand, or a move of the source."""
        if self.plan.forgotten:
            return False
        for instance in self.desired.instances:
            record = self.records.by_instance[instance.key]
            moved = self._moved_origins(instance, record, {})
            for id, manifest, _ in self._in_scope(instance):
                seen = self.observed.present(id)
                if seen and seen.project == self.policy.project:
                    held_by, entry = self.records.entries.get(id, (None, None))
                    if entry is None or held_by is not record or entry.uid != seen.uid or entry.origins[-1] in moved:
                        return False
                    if (
                        entry.mass_held
                        or (self.desired.scope is not None and entry.needs != self._needs(id))
                        or (marks.is_create_only(manifest) and entry.kept != marks.is_kept(manifest["metadata"]))
                    ):
                        return False
        return True

    @cached_property
    def _changes(self) -> dict[ObjectId, Change]:
        return {change.id: change for change in self.plan.changes}

    def _in_scope(self, instance: Instance) -> Sequence[Resource]:
        scope = self.desired.scope
        return instance.resources if scope is None else [one for one in instance.resources if one.id in scope]

    def _record(self, instance: Instance, outcomes: Mapping[ObjectId, Outcome]) -> Record:
        record = self.records.by_instance[instance.key]
        origins: dict[Origin, int] = {}
        moved = self._moved_origins(instance, record, outcomes)
        current = next((origin for origin in record.origins if origin.matches(instance.origin)), instance.origin)
        # The usual case: everything came from this very source.
        if is_uniform := record.origins == (current,):
            origins[current] = 0
        entries = []
        for entry, holder in self._entries(instance, record, outcomes):
            if holder is record and is_uniform:
                entries.append(entry)
                continue
            if holder is not record:
                its_origins = [current]
            elif entry.origins[-1] in moved and entry.id in self.desired.graph.resources:
                its_origins = list(dict.fromkeys([record.origins[entry.origins[0]], current]))
            else:
                its_origins = [record.origins[index] for index in entry.origins]
            indexes = tuple(origins.setdefault(origin, len(origins)) for origin in its_origins)
            entries.append(entry if indexes == entry.origins else msgspec.structs.replace(entry, origins=indexes))
        return msgspec.structs.replace(record, origins=tuple(origins), entries=tuple(entries))

    def _moved_origins(self, instance: Instance, record: Record, outcomes: Mapping[ObjectId, Outcome]) -> set[int]:
        """The origins that this run succeeds, as it wants all that they left: their folder has moved to this one."""
        others = {index for index, origin in enumerate(record.origins) if not origin.matches(instance.origin)}
        if not others:
            return others
        unclaimed = [entry for entry in record.entries if others.issuperset(entry.origins)]
        left_behind = (
            e for e in unclaimed if e.id not in self.desired.graph.resources and not self._is_gone(e.id, outcomes)
        )
        return {entry.origins[-1] for entry in unclaimed} - {entry.origins[-1] for entry in left_behind}

    def _is_gone(self, id: ObjectId, outcomes: Mapping[ObjectId, Outcome]) -> bool:
        return id in self.plan.forgotten or (id in outcomes and outcomes[id].result == "done")

    def _entries(
        self, instance: Instance, record: Record, outcomes: Mapping[ObjectId, Outcome]
    ) -> Iterator[tuple[Entry, Record | None]]:
        """Each with the record that it comes from, whose origins it counts in."""
        recorded, scope = self.records.entries, self.desired.scope
        for resource in instance.resources:
            holder, old = recorded.get(resource.id, (None, None))
            is_looked_at = scope is None or resource.id in scope
            if entry := self._entry(resource, record, old, outcomes.get(resource.id)) if is_looked_at else old:
                yield entry, holder
        for entry in record.entries:
            if entry.id not in self.desired.graph.resources and not self._is_gone(entry.id, outcomes):
                hold = self._changes[entry.id].hold if entry.id in self._changes else None
                is_mass = hold is not None and hold.reason == "MassDelete"
                yield msgspec.structs.replace(entry, mass_held=True) if is_mass else entry, record

    def _entry(self, resource: Resource, record: Record, old: Entry | None, outcome: Outcome | None) -> Entry | None:
        id, change = resource.id, self._changes.get(resource.id)
        if id in self.plan.deferred:
            return old
        if change is None:
            seen = self.observed.present(id)
            if seen is None or seen.project != self.policy.project:
                return old
            is_skipped = id not in self.observed.previews and not marks.is_create_only(resource.manifest)
            if old and is_skipped and old.file == resource.location.file and old.uid == seen.uid:
                return msgspec.structs.replace(old, needs=self._needs(id), mass_held=False)
            return self._confirmed(resource, record, old, seen)
        if outcome and outcome.live:
            return self._confirmed(resource, record, old, outcome.live)
        if (
            outcome is None
            or outcome.result in ("held", "skipped")
            or (old and change.verb == "update" and not change.adopted)
        ):
            return old
        return self._pending(resource, old)

    def _pending(self, resource: Resource, old: Entry | None) -> Entry:
        id, manifest, location = resource
        return Entry(id, manifest["apiVersion"], location.file, old.origins if old else (), self._needs(id))

    def _confirmed(self, resource: Resource, record: Record, old: Entry | None, seen: Summary) -> Entry:
        id, manifest, _ = resource
        preview = self.observed.previews.get(id)
        # An object that differs from its manifest on purpose is compared every time, as that purpose may end.
        is_inexact = marks.is_create_only(manifest) or bool(preview and not preview.exact)
        return msgspec.structs.replace(
            self._pending(resource, old),
            uid=seen.uid,
            digest=record.digest(manifest),
            fingerprint="" if is_inexact else seen.fingerprint,
            kept=marks.is_create_only(manifest) and marks.is_kept(manifest["metadata"]),
        )

    def _needs(self, id: ObjectId) -> tuple[str, ...]:
        return tuple(dict.fromkeys(str(edge.target) for edge in self.desired.graph.needs[id]))


def _promises(record: Record) -> set[tuple[ObjectId, str]]:
    return {(entry.id, entry.uid) for entry in record.entries}
