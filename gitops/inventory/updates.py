"""Works out the records to save, before a run and after it.

A record is always a superset of what we created. An entry is added before its create is sent, and is dropped only
once its object is seen to be gone, or is released.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from gitops.core import marks
from gitops.core.structs import replace
from gitops.inventory.entries import EntryMaker
from gitops.model import InstanceKey, ObjectId, Origin, Resource
from gitops.reconcile.changes import Change, Outcome, Plan, Policy, Result
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.instance import Instance, described
from gitops.reconcile.inventory import Inventory, InventoryEntry
from gitops.reconcile.plan.observed import Observed
from gitops.reconcile.plan.reinstall import Reinstalls, reinstalls_of


class PlanContext(Struct, frozen=True, dict=True):
    desired: Desired
    records: Inventories
    observed: Observed
    plan: Plan
    policy: Policy

    def widened(self) -> list[Inventory]:
        """The records that promise more, once every write has been sent and none answered."""
        running = [change for change in self.plan.changes if not change.hold]
        if self.is_settled and all(
            c.verb not in ("create", "run") and not c.adopted and not c.immutable for c in running
        ):
            return []
        outcomes = {c.id: Outcome("failed", live=c.live if c.hook and c.hook.resumes else None) for c in running}
        records = [self._record(instance, outcomes, is_widening=True) for instance in self.desired.instances]
        return [record for record in records if _promises(record) - _promises(self.records.by_instance[record.key])]

    def after(self, outcomes: Mapping[ObjectId, Outcome]) -> list[Inventory]:
        records = [self._record(instance, outcomes) for instance in self.desired.instances]
        staying = self._staying(records)
        return [
            record if record.stays == (record.key in staying) else replace(record, stays=not record.stays)
            for record in records
        ]

    def concluded(self, result: Result) -> list[Inventory]:
        """A Job that was seen to fail loses its digest, so that it is not taken for done once its TTL removes it."""
        failed = {
            error.id for error in result.errors if error.reason == "Unhealthy" and error.id not in self.desired.hooks
        }
        records = self.after(result.outcomes)
        for index, record in enumerate(records if failed else ()):
            entries = (replace(entry, digest="") if entry.id in failed else entry for entry in record.entries)
            records[index] = replace(record, entries=tuple(entries))
        return records

    @cached_property
    def is_settled(self) -> bool:
        """Whether the records need no mending: after a crash, a deletion by hand, or a move of the source."""
        if self.plan.forgotten:
            return False
        staying = self._staying(self.records.by_instance.values())
        for instance in filter(self.is_chosen, self.desired.instances):
            record = self.records.by_instance[instance.key]
            moved = self._moved_origins(instance, record, {})
            if instance.state == "rendered" and record.is_stored != (bool(record.entries) or instance.key in staying):
                return False
            if record.is_stored and self._is_through(instance, {}) and _facts(record) != _facts(instance):
                return False
            for resource in self._in_scope(instance):
                id = resource.id
                manifest = resource.manifest
                seen = self.observed.present(resource.id)
                if id in self.desired.hooks:
                    if (
                        id not in self._entry_maker.changes
                        and not self.records.is_as_recorded(resource)
                        and not self._is_held(instance)
                    ):
                        return False
                elif seen and seen.project == self.policy.project:
                    held_by, entry = self.records.entries.get(id, (None, None))
                    if entry is None or held_by is not record or entry.uid != seen.uid or entry.origins[-1] in moved:
                        return False
                    if (
                        entry.mass_held
                        or (entry.unit != instance.unit_of.get(id, "") and instance.state == "rendered")
                        or (self.desired.scope is not None and entry.needs != self.desired.graph.recorded_needs(id))
                        or (marks.is_create_only(manifest) and entry.kept != marks.is_kept(manifest["metadata"]))
                    ):
                        return False
        return True

    @cached_property
    def reinstalls(self) -> Reinstalls:
        return reinstalls_of(self.desired, self.records)

    def is_drift(self, change: Change) -> bool:
        """Git wants what was last applied, so the difference is the cluster's doing."""
        resource = self.desired.graph.resources.get(change.id)
        return resource is not None and not (change.hold or change.hook) and self.records.is_as_recorded(resource)

    def is_chosen(self, instance: Instance) -> bool:
        return self.policy.chooses(instance.key.cluster, instance.lineage)

    @cached_property
    def changes_of(self) -> dict[InstanceKey, list[Change]]:
        found: dict[InstanceKey, list[Change]] = {}
        for change in self.plan.changes:
            found.setdefault(change.instance, []).append(change)
        return found

    def _staying(self, records: Collection[Inventory]) -> set[InstanceKey]:
        """The records that are kept even with no entries. A group's goes after its children's, and the root's last."""
        instances = self.desired.by_key

        def is_in_git(record: Inventory) -> bool:
            instance = instances[record.key]
            is_looked_at = self.is_chosen(instance) and instance.state != "suspended"
            return not instance.is_removed if is_looked_at else record.stays

        staying = {
            inventory.key
            for inventory in records
            if inventory.app and inventory.key in instances and is_in_git(inventory)
        }
        alive = [inventory for inventory in records if inventory.entries or inventory.key in staying]
        owners = {
            InstanceKey(group, cluster)
            for inventory in alive
            for group in inventory.groups
            for cluster in ("", inventory.cluster)
        }
        owners |= {InstanceKey(name) for name in self.policy.pinned if isinstance(name, str)}
        staying |= {inventory.key for inventory in records if inventory.stays and inventory.key in owners}
        has_more = (
            staying
            or any(inventory.app for inventory in alive)
            or any(instance.has_fleet for instance in self.desired.instances)
        )
        return staying | ({InstanceKey()} if has_more else set())

    def _is_through(self, instance: Instance, outcomes: Mapping[ObjectId, Outcome]) -> bool:
        """Whether what it has rendered is there, so that the record may name that release and that package."""
        if instance.state != "rendered" or instance.is_removed or not self.is_chosen(instance):
            return False
        scope = self.desired.scope
        is_upgrade = instance.package != self.records.by_instance[instance.key].package
        unseen = (resource for resource in instance.resources if scope is not None and resource.id not in scope)
        if is_upgrade and not all(map(self.records.is_as_recorded, unseen)):
            return False
        is_open = (
            bool(change.write) if change.hold else not (change.id in outcomes and outcomes[change.id].result == "done")
            for change in self.changes_of.get(instance.key, ())
        )
        return not any(is_open) and not any(
            resource.id in self.plan.deferred for resource in instance.resources if self.plan.deferred
        )

    @cached_property
    def _entry_maker(self) -> EntryMaker:
        return EntryMaker(self.desired, self.observed, self.plan, self.policy.project)

    def _is_held(self, instance: Instance) -> bool:
        return any(change.hold and change.write for change in self.changes_of.get(instance.key, ()))

    def _in_scope(self, instance: Instance) -> Sequence[Resource]:
        scope = self.desired.scope
        return (
            instance.resources
            if scope is None
            else [resource for resource in instance.resources if resource.id in scope]
        )

    def _record(self, instance: Instance, outcomes: Mapping[ObjectId, Outcome], is_widening: bool = False) -> Inventory:
        record = self.records.by_instance[instance.key]
        origins: dict[Origin, int] = {}
        moved = self._moved_origins(instance, record, outcomes)
        current = next((origin for origin in record.origins if origin.matches(instance.origin)), instance.origin)
        # The usual case: everything came from this very source.
        if is_uniform := record.origins == (current,):
            origins[current] = 0
        entries = []
        for entry, holder in self._entries(instance, record, outcomes, is_widening):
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
            entries.append(entry if indexes == entry.origins else replace(entry, origins=indexes))
        if self._is_through(instance, outcomes):
            record = described(record, instance)
        elif instance.state == "rendered" and not instance.is_removed and self.is_chosen(instance):
            # With nothing recorded yet, the release that is being made is the one to tell a later one from.
            is_first = not record.entries and not self._is_held(instance) and instance.key not in self.reinstalls
            installation = instance.installation if is_first else record.installation
            record = replace(described(record, instance), installation=installation, package=record.package)
        elif not instance.is_removed:
            record = replace(record, groups=instance.groups)
        return replace(record, origins=tuple(origins), entries=tuple(entries))

    def _moved_origins(self, instance: Instance, record: Inventory, outcomes: Mapping[ObjectId, Outcome]) -> set[int]:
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
        self, instance: Instance, record: Inventory, outcomes: Mapping[ObjectId, Outcome], is_widening: bool
    ) -> Iterator[tuple[InventoryEntry, Inventory | None]]:
        """Each with the record that it comes from, whose origins it counts in."""
        recorded, scope = self.records.entries, self.desired.scope
        for resource in instance.resources:
            holder, old = recorded.get(resource.id, (None, None))
            is_looked_at = scope is None or resource.id in scope
            if (
                entry := self._entry_maker.wanted(resource, record, old, outcomes.get(resource.id))
                if is_looked_at
                else old
            ):
                unit = instance.unit_of.get(resource.id, "") if instance.state == "rendered" else entry.unit
                yield entry if entry.unit == unit else replace(entry, unit=unit), holder
        is_alone = len(self.desired.instances) == 1
        for entry in record.entries:
            if entry.id in self.desired.graph.resources:
                # It has moved to another App, whose record has to be saved before this one lets go.
                if is_widening and not is_alone and self.desired.instance_of[entry.id] is not instance:
                    yield entry, record
            elif not self._is_gone(entry.id, outcomes):
                yield self._entry_maker.leaving(entry, outcomes.get(entry.id)), record


def _promises(record: Inventory) -> set[tuple[ObjectId, str, str]]:
    return {(entry.id, entry.uid, entry.owed) for entry in record.entries}


def _facts(instance: Inventory | Instance) -> object:
    return instance.path, instance.bases, instance.groups, instance.installation, instance.package
