"""Works out the inventories to save before and after a run.

An inventory is always a superset of what we created. An entry is added before its create is sent, and is dropped only
once its object is known to be gone, or has been orphaned.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property

from msgspec import Struct

from gitops.core import metadata
from gitops.core.reasons import GATED, OutcomeReason
from gitops.core.structs import replace
from gitops.inventory.entries import EntryBuilder
from gitops.model import InstanceKey, Notice, ObjectId, Origin, Resource
from gitops.reconcile.changes import Change, Outcome, Plan, Policy, Result, ResultName, Verb
from gitops.reconcile.desired import Desired, Inventories, Reinstalls, reinstalls_of
from gitops.reconcile.instance import Instance, with_source_of
from gitops.reconcile.inventory import Inventory, InventoryEntry, InventoryRelease
from gitops.reconcile.plan.draft import Observed
from gitops.reconcile.releases import ReleaseId
from gitops.rollout.controls import AppControls
from gitops.rollout.notes import RolloutNote, rollout_notes


class PlanContext(Struct, frozen=True, dict=True):
    """A plan with everything that it was made from."""

    desired: Desired
    inventories: Inventories
    observed: Observed
    plan: Plan
    policy: Policy
    is_later_pass: bool = False  # This run has already written to the target.
    failed_hooks: Mapping[ObjectId, Outcome] = {}  # In an earlier pass of this run. They are not run again.

    @property
    def has_writes(self) -> bool:
        return self.plan.has_writes

    @cached_property
    def chosen(self) -> list[Instance]:
        """The instances that --only selects."""
        return list(filter(self.is_chosen, self.desired.instances))

    def with_warnings(self, warnings: Iterable[Notice]) -> PlanContext:
        return replace(self, plan=replace(self.plan, warnings=[*self.plan.warnings, *warnings]))

    def inventories_before(self) -> list[Inventory]:
        """The inventories that gain entries, assuming that every write is sent and none is answered."""
        writes = [change for change in self.plan.changes if not change.hold]
        adds = (change.verb in (Verb.CREATE, Verb.RUN) or change.adopted or change.immutable for change in writes)
        if self.is_inventory_current and not any(adds) and not self.observed.claims:
            return []
        outcomes = {
            change.id: Outcome(ResultName.FAILED, live=change.live if change.hook and change.hook.resumes else None)
            for change in writes
        }
        inventories = [self._inventory(instance, outcomes, is_before=True) for instance in self.desired.instances]
        return [new for new in inventories if _essentials(new) - _essentials(self.inventories.by_instance[new.key])]

    def inventories_after(self, result: Result, will_retry: bool = False) -> list[Inventory]:
        """A failed Job loses its digest, so that the next run repeats it. A run that retries would do so for ever."""
        failed = {error.id for error in result.errors if error.reason == OutcomeReason.UNHEALTHY}
        failed -= {*self.desired.hooks, *(result.endings if will_retry else ())}
        inventories = [self._inventory(instance, result.outcomes) for instance in self.desired.instances]
        for index, inventory in enumerate(inventories if result.removed_releases else ()):
            releases = tuple(release for release in inventory.releases if release.id not in result.removed_releases)
            inventories[index] = replace(inventory, releases=releases)
        kept = self._kept_when_empty(inventories)
        for index, inventory in enumerate(inventories):
            entries = inventory.entries
            if failed:
                entries = tuple(replace(entry, digest="") if entry.id in failed else entry for entry in entries)
            if endings := result.endings:
                entries = tuple(replace(entry, ending=endings.get(entry.id, entry.ending)) for entry in entries)
            inventories[index] = replace(inventory, entries=entries, stays=inventory.key in kept)
        return inventories

    @cached_property
    def is_inventory_current(self) -> bool:
        """False if an inventory needs repair, as it may after a crash, a manual delete or a move of the source."""
        if self.plan.forgotten:
            return False
        kept, scope = self._kept_when_empty(self.inventories.by_instance.values()), self.desired.scope
        for instance in self.chosen:
            inventory = self.inventories.by_instance[instance.key]
            is_needed = bool(inventory.entries or inventory.releases) or instance.key in kept
            if instance.state == "rendered" and inventory.is_stored != is_needed:
                return False
            if inventory.is_stored and inventory.policy != instance.policy.removal:
                return False
            if inventory.is_stored and inventory.controls != _controls_to_store(instance, inventory):
                return False
            if inventory.is_stored and self._digests(instance, inventory, {}) != (
                inventory.definition,
                inventory.failed_inputs,
            ):
                return False
            if self._releases(instance, inventory) != inventory.releases:
                return False
            if inventory.is_stored and self._is_fully_applied(instance, {}) and _facts(inventory) != _facts(instance):
                return False
            moved = self._moved_origins(instance, inventory, {})
            in_scope = (resource for resource in instance.resources if scope is None or resource.id in scope)
            if not all(self._is_entry_current(resource, instance, inventory, moved) for resource in in_scope):
                return False
        return True

    @cached_property
    def reinstalls(self) -> Reinstalls:
        return reinstalls_of(self.desired, self.inventories)

    def is_drift(self, change: Change) -> bool:
        """True if the manifest has not changed since it was applied, so the change was made on the cluster."""
        if any(save.change == change.id and save.occasion == "none" for save in self.plan.release_saves):
            return True
        resource = self.desired.graph.resources.get(change.id)
        return resource is not None and not (change.hold or change.hook) and self.inventories.is_as_recorded(resource)

    def stays_drifted(self, change: Change) -> bool:
        return not self.desired.by_key[change.instance].policy.repairs_drift and self.is_drift(change)

    def without_unrepaired(self) -> PlanContext:
        """Without the drift in the Apps that do not heal themselves."""
        unrepaired = {change.id for change in self.plan.changes if self.stays_drifted(change)}
        return self.without(unrepaired)

    def without(self, ids: Collection[ObjectId]) -> PlanContext:
        return replace(self, plan=self.plan.without(ids)) if ids else self

    def rollout_notes(self, instance: Instance, now: datetime) -> Sequence[RolloutNote]:
        if not instance.is_tracked:
            return ()
        key = instance.key
        is_waiting = any(change.hold and change.hold.reason in GATED for change in self.changes_under(key))
        rollout = instance.rollout(self.inventories.by_instance[key])
        return rollout_notes(rollout, self.policy.gates.get(key), is_waiting, now)

    def is_chosen(self, instance: Instance) -> bool:
        return self.policy.chooses(instance.key.cluster, instance.lineage)

    @cached_property
    def changes_of(self) -> dict[InstanceKey, list[Change]]:
        found: dict[InstanceKey, list[Change]] = {}
        for change in self.plan.changes:
            found.setdefault(change.instance, []).append(change)
        return found

    def changes_under(self, key: InstanceKey) -> list[Change]:
        """Those that obey the instance's controls: its own, and those to the objects that move out of it."""
        return [*self.changes_of.get(key, ()), *self._moving_out.get(key, ())]

    @cached_property
    def _moving_out(self) -> dict[InstanceKey, list[Change]]:
        found: dict[InstanceKey, list[Change]] = {}
        for change in self.plan.changes:
            if (holder := self.inventories.holder_of(change.id)) is not None and holder != change.instance:
                found.setdefault(holder, []).append(change)
        return found

    def _is_entry_current(self, resource: Resource, instance: Instance, inventory: Inventory, moved: set[int]) -> bool:
        id, manifest, _ = resource
        if id in self.desired.hooks:
            return id in self._builder.changes or self.inventories.is_as_recorded(resource) or self._is_held(instance)
        if id in self.observed.endings and self.observed.endings[id] != self.inventories.entry(id).ending:
            return False
        if not (live := self.observed.present(id)) or live.project != self.policy.project:
            return True
        holder, entry = self.inventories.entries.get(id, (None, None))
        if holder is not inventory and self._has_not_moved_yet(resource):
            return True
        if entry is None or holder is not inventory or entry.uid != live.uid or entry.origins[-1] in moved:
            return False
        return not (
            entry.mass_held
            or entry.successors
            or (live.our_fields and not entry.applied_fields)
            or (instance.state == "rendered" and not _has_place_in(instance, entry))
            or (self.desired.scope is not None and entry.needs != self.desired.graph.recorded_needs(id))
            or (metadata.is_create_only(manifest) and entry.kept != metadata.is_kept(manifest["metadata"]))
        )

    def _kept_when_empty(self, inventories: Collection[Inventory]) -> set[InstanceKey]:
        """The inventories that stay even with no entries. A group's is deleted after its children's, the root last."""
        instances = self.desired.by_key

        def is_in_git(inventory: Inventory) -> bool:
            instance = instances[inventory.key]
            is_planned = self.is_chosen(instance) and instance.state != "suspended"
            if not is_planned or (instance.soaks_removal(inventory) and inventory.stays):
                return inventory.stays
            return not instance.is_removed

        kept = {each.key for each in inventories if each.app and each.key in instances and is_in_git(each)}
        alive = [each for each in inventories if each.entries or each.releases or each.key in kept]
        groups = {
            InstanceKey(group, cluster) for each in alive for group in each.groups for cluster in ("", each.cluster)
        }
        groups |= {InstanceKey(name) for name in self.policy.still_needed if isinstance(name, str)}
        kept |= {each.key for each in inventories if each.stays and each.key in groups}
        needs_root = kept or any(each.app for each in alive) or any(each.has_fleet for each in instances.values())
        # A first deploy that waits has no entries yet, but its progress must be stored.
        needs_root = needs_root or any(
            not each.key.app and each.controls.is_on and each.resources for each in self.chosen
        )
        return kept | ({InstanceKey()} if needs_root else set())

    def _is_fully_applied(self, instance: Instance, outcomes: Mapping[ObjectId, Outcome]) -> bool:
        """Only then may its inventory name the new Helm release and package."""
        if instance.state != "rendered" or instance.is_removed or not self.is_chosen(instance):
            return False
        scope, deferred = self.desired.scope, self.plan.deferred
        is_upgrade = instance.package != self.inventories.by_instance[instance.key].package
        unplanned = (resource for resource in instance.resources if scope is not None and resource.id not in scope)
        if is_upgrade and not all(map(self.inventories.is_as_recorded, unplanned)):
            return False
        changes = self.changes_of.get(instance.key, ())
        if any(change.write if change.hold else not _is_done(change.id, outcomes) for change in changes):
            return False
        return not deferred or deferred.isdisjoint(resource.id for resource in instance.resources)

    @cached_property
    def _builder(self) -> EntryBuilder:
        return EntryBuilder(self.desired, self.observed, self.plan, self.policy.project)

    def _is_held(self, instance: Instance) -> bool:
        return any(change.hold and change.write for change in self.changes_of.get(instance.key, ()))

    def _inventory(
        self, instance: Instance, outcomes: Mapping[ObjectId, Outcome], is_before: bool = False
    ) -> Inventory:
        old = self.inventories.by_instance[instance.key]
        moved = self._moved_origins(instance, old, outcomes)
        current = next((origin for origin in old.origins if origin.matches(instance.origin)), instance.origin)
        has_one_origin = old.origins == (current,)  # The usual case, in which no entry has to be renumbered.
        origins: dict[Origin, int] = {current: 0} if has_one_origin else {}
        entries = []
        for entry, holder in self._entries(instance, old, outcomes, is_before):
            if holder is old and has_one_origin:
                entries.append(entry)
                continue
            if holder is not old:
                its_origins = [current]
            elif entry.origins[-1] in moved and entry.id in self.desired.graph.resources:
                its_origins = list(dict.fromkeys([old.origins[entry.origins[0]], current]))
            else:
                its_origins = [old.origins[index] for index in entry.origins]
            indexes = tuple(origins.setdefault(origin, len(origins)) for origin in its_origins)
            entries.append(entry if indexes == entry.origins else replace(entry, origins=indexes))
        new = replace(
            old, origins=tuple(origins), entries=tuple(entries), releases=self._releases(instance, old, is_before)
        )
        if self.is_chosen(instance):
            definition, failed_inputs = self._digests(instance, old, outcomes)
            new = replace(new, policy=instance.policy.removal, definition=definition, failed_inputs=failed_inputs)
            new = replace(new, controls=_controls_to_store(instance, old))
        if self._is_fully_applied(instance, outcomes):
            return with_source_of(new, instance)
        if instance.state == "rendered" and not instance.is_removed and self.is_chosen(instance):
            # A first install records its release at once, so that a later rename of the release is noticed.
            is_first = not old.entries and not self._is_held(instance) and instance.key not in self.reinstalls
            installation = instance.installation if is_first else old.installation
            return replace(with_source_of(new, instance), installation=installation, package=old.package)
        return new if instance.is_removed else replace(new, groups=instance.groups)

    def _digests(self, instance: Instance, old: Inventory, outcomes: Mapping[ObjectId, Outcome]) -> tuple[str, str]:
        """The inventory's `definition` and `failed_inputs`."""
        definition, failed_inputs = old.definition, old.failed_inputs
        if instance.is_redefined(old) and self._is_fully_applied(instance, outcomes) and self._is_all_planned(instance):
            definition = old.salted(instance.definition)
        if not instance.failed_inputs or not self._has_pending_deletes:
            failed_inputs = old.salted(instance.failed_inputs)
        return definition, failed_inputs

    def _is_all_planned(self, instance: Instance) -> bool:
        """A watcher's cycle may cover only some objects. The rest must then be as they were last applied."""
        scope, resources = self.desired.scope, self.desired.graph.resources
        if scope is None:
            return True
        entries = self.inventories.by_instance[instance.key].entries
        if any(entry.id not in resources and entry.id not in scope for entry in entries):
            return False
        return all(self.inventories.is_as_recorded(each) for each in instance.resources if each.id not in scope)

    @cached_property
    def _has_pending_deletes(self) -> bool:
        unwanted = self.inventories.unwanted_ids(replace(self.desired, scope=None))
        instances = (self.desired.by_key[self.inventories.entries[id][0].key] for id in unwanted)
        return any(instance.is_removed or instance.policy.prune is not False for instance in instances)

    @cached_property
    def _release_holders(self) -> dict[ReleaseId, InstanceKey]:
        """The releases that are stored for this project, or are about to be."""
        holders = {save.id: save.instance for save in self.plan.release_saves}
        for id, (instance, _, revision) in self.desired.releases.items():
            if revision.is_stored_in(self.observed.history(id)) and self.is_chosen(instance):
                holders[id] = instance.key
        return holders

    def _releases(self, instance: Instance, old: Inventory, is_before: bool = False) -> tuple[InventoryRelease, ...]:
        """One that has moved to another App stays listed here until that App's inventory has been saved."""
        if not (instance.releases or old.releases):
            return ()
        holders, key = self._release_holders, instance.key
        listed = {each.id: each for each in old.releases if is_before or holders.get(each.id, key) == key}
        listed |= {each.id: InventoryRelease(each.id, each.unit) for each in instance.releases if each.id in holders}
        return tuple(listed.values())

    def _moved_origins(self, instance: Instance, old: Inventory, outcomes: Mapping[ObjectId, Outcome]) -> set[int]:
        """The other origins whose objects this run all wants. Their folder is taken to have moved here."""
        others = {index for index, origin in enumerate(old.origins) if not origin.matches(instance.origin)}
        if not others:
            return others
        foreign = [entry for entry in old.entries if others.issuperset(entry.origins)]
        unwanted = (entry for entry in foreign if entry.id not in self.desired.graph.resources)
        remaining = {entry.origins[-1] for entry in unwanted if not self._is_gone(entry.id, outcomes)}
        return {entry.origins[-1] for entry in foreign} - remaining

    def _has_not_moved_yet(self, resource: Resource) -> bool:
        """An object stays with the App that has it, and under that App's controls, for as long as its change waits."""
        id, scope = resource.id, self.desired.scope
        if id not in self.inventories.entries or self.inventories.holder_of(id) == self.desired.instance_of[id].key:
            return False
        if (change := self._builder.changes.get(id)) is not None:
            return change.hold is not None and change.hold.reason in GATED
        is_unplanned = id in self.plan.deferred or (scope is not None and id not in scope)
        return is_unplanned and not self.inventories.is_as_recorded(resource)

    def _is_gone(self, id: ObjectId, outcomes: Mapping[ObjectId, Outcome]) -> bool:
        return id in self.plan.forgotten or _is_done(id, outcomes)

    def _entries(
        self, instance: Instance, inventory: Inventory, outcomes: Mapping[ObjectId, Outcome], is_before: bool
    ) -> Iterator[tuple[InventoryEntry, Inventory | None]]:
        """Each entry comes with the inventory that held it, because its origins are indexes into that one's."""
        recorded, scope = self.inventories.entries, self.desired.scope
        for resource in instance.resources:
            holder, entry = recorded.get(resource.id, (None, None))
            if holder is not inventory and self._has_not_moved_yet(resource):
                continue
            if scope is None or resource.id in scope:
                entry = self._builder.wanted(resource, inventory, entry, outcomes.get(resource.id))
            if entry:
                entry = self._builder.with_claims(entry) if self.observed.claims else entry
                if instance.state == "rendered" and not _has_place_in(instance, entry):
                    unit, shared_with = instance.build_root_of.get(entry.id, ""), instance.shared_with.get(entry.id, ())
                    entry = replace(entry, unit=unit, shared_with=shared_with, account=instance.policy.account or "")
                yield entry, holder
        has_others = len(self.desired.instances) > 1
        for entry in inventory.entries:
            if entry.id in self.desired.graph.resources:
                # An object that moved to another App stays listed here until that App's inventory has been saved.
                has_moved = has_others and self.desired.instance_of[entry.id] is not instance
                if has_moved and (is_before or self._has_not_moved_yet(self.desired.graph.resources[entry.id])):
                    yield entry, inventory
            elif not self._is_gone(entry.id, outcomes):
                yield self._builder.unwanted(entry, outcomes.get(entry.id)), inventory


def _controls_to_store(instance: Instance, inventory: Inventory) -> dict[str, AppControls]:
    is_in_git = instance.state == "rendered" and not instance.is_removed
    return instance.controls.by_app if is_in_git else inventory.controls


def _has_place_in(instance: Instance, entry: InventoryEntry) -> bool:
    is_same_unit = entry.unit == instance.build_root_of.get(entry.id, "")
    is_same_account = entry.account == (instance.policy.account or "")
    return is_same_unit and is_same_account and entry.shared_with == instance.shared_with.get(entry.id, ())


def _is_done(id: ObjectId, outcomes: Mapping[ObjectId, Outcome]) -> bool:
    return id in outcomes and outcomes[id].result == ResultName.DONE


def _essentials(inventory: Inventory) -> set[object]:
    """What must not be lost in a crash."""
    entries = ((entry.id, entry.uid, entry.owed, entry.claims, entry.successors) for entry in inventory.entries)
    return {*inventory.releases, *entries}


def _facts(instance: Inventory | Instance) -> object:
    return instance.path, instance.bases, instance.groups, instance.installation, instance.package
