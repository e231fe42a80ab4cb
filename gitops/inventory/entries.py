"""Builds the inventory entry of one object from the outcome of its change."""

from __future__ import annotations

from functools import cached_property

from msgspec import Struct

from gitops.core import hidden_names, metadata
from gitops.core.reasons import HoldReason
from gitops.core.structs import replace
from gitops.model import InstanceKey, ObjectId, Resource
from gitops.reconcile.changes import Change, Outcome, Plan, ResultName, Verb
from gitops.reconcile.desired import Desired
from gitops.reconcile.diff.applied_fields import record_of
from gitops.reconcile.health.expiring_jobs import UNKNOWN_ENDING, expires
from gitops.reconcile.inventory import Inventory, InventoryEntry
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.plan.draft import Observed


class EntryBuilder(Struct, frozen=True, dict=True):
    desired: Desired
    observed: Observed
    plan: Plan
    project: str

    @cached_property
    def changes(self) -> dict[ObjectId, Change]:
        return {change.id: change for change in self.plan.changes}

    @cached_property
    def _awaiting_kinds(self) -> set[InstanceKey]:
        return {self.desired.instance_of[id].key for id in self.desired.unserved}

    def wanted(
        self, resource: Resource, inventory: Inventory, old: InventoryEntry | None, outcome: Outcome | None
    ) -> InventoryEntry | None:
        id, change = resource.id, self.changes.get(resource.id)
        if id in self.plan.deferred:
            return old
        if id in self.desired.hooks:
            return self._hook_entry(resource, inventory, old, outcome)
        if change is None:
            live = self.observed.present(id)
            if live is None or live.project != self.project:
                return old and replace(old, ending=self.observed.endings.get(id, old.ending))
            is_skipped = id not in self.observed.previews and not metadata.is_create_only(resource.manifest)
            if old and is_skipped and old.file == resource.location.file and old.uid == live.uid:
                return replace(
                    old,
                    needs=self.desired.graph.recorded_needs(id),
                    mass_held=False,
                    applied_fields=old.applied_fields or _applied_fields(live, inventory),
                    successors=(),
                    ending=self.observed.endings.get(id, old.ending),
                )
            return self._confirmed(resource, inventory, old, live)
        if outcome and outcome.live:
            return self._confirmed(resource, inventory, old, outcome.live)
        if (
            outcome is None
            or outcome.result in (ResultName.HELD, ResultName.SKIPPED)
            or (old and change.verb == Verb.UPDATE and not change.adopted)
        ):
            return old
        return self._pending(resource, old)

    def unwanted(self, entry: InventoryEntry, outcome: Outcome | None) -> InventoryEntry:
        change = self.changes.get(entry.id)
        entry = self.with_claims(entry)
        if change and change.successors:
            entry = replace(entry, successors=change.successors)
        if change and change.hook and not change.hold:
            owed = change.hook.owed(outcome.phase if outcome else "")
            return replace(entry, owed=owed, uid=outcome.live.uid if outcome and outcome.live else "")
        is_mass = change and change.hold and change.hold.reason == HoldReason.MASS_DELETE
        return replace(entry, mass_held=True) if is_mass else entry

    def with_claims(self, entry: InventoryEntry) -> InventoryEntry:
        claims = self.observed.claims.get(entry.id)
        return replace(entry, claims=tuple(id.name for id in claims)) if isinstance(claims, list) else entry

    def _hook_entry(
        self, resource: Resource, inventory: Inventory, old: InventoryEntry | None, outcome: Outcome | None
    ) -> InventoryEntry | None:
        change = self.changes.get(resource.id)
        is_delete_hook = self.desired.hooks[resource.id].runs_on("delete")
        # A hook that waits for a late kind stays due, or the second pass would take the install for an upgrade.
        if change and change.hold and not (change.instance in self._awaiting_kinds and not change.live):
            return old
        ran, owed, uid = old.ran if old else "", "", ""
        if change and change.hook and outcome and outcome.result == ResultName.DONE:
            ran = change.hook.round
        elif change and change.hook:
            owed = change.hook.owed(outcome.phase if outcome else "")
            uid = outcome.live.uid if outcome and outcome.live else ""
        digest = inventory.digest(resource.manifest)
        return replace(
            self._pending(resource, old), uid=uid, digest=digest, ran=ran, owed=owed, is_delete_hook=is_delete_hook
        )

    def _pending(self, resource: Resource, old: InventoryEntry | None) -> InventoryEntry:
        id, manifest, location = resource
        entry = InventoryEntry(id, manifest["apiVersion"], location.file, (), self.desired.graph.recorded_needs(id))
        shown = hidden_names.shown(id.namespace), hidden_names.shown(id.name)
        if shown != (id.namespace, id.name):
            entry = replace(entry, shown_as=shown)
        if old is None:
            return entry
        return replace(entry, origins=old.origins, claims=old.claims, applied_fields=old.applied_fields)

    def _confirmed(
        self, resource: Resource, inventory: Inventory, old: InventoryEntry | None, live: ObjectMeta
    ) -> InventoryEntry:
        id, manifest, _ = resource
        preview = self.observed.previews.get(id)
        # With no fingerprint, an object that differs from its manifest on purpose is compared on every run.
        is_inexact = metadata.is_create_only(manifest) or bool(preview and not preview.exact)
        ending = self.observed.endings.get(id, UNKNOWN_ENDING) if old and old.uid == live.uid else UNKNOWN_ENDING
        return replace(
            self._pending(resource, old),
            applied_fields=_applied_fields(live, inventory) or (old.applied_fields if old else ""),
            ending=ending if expires(manifest) else "",
            uid=live.uid,
            digest=inventory.digest(manifest),
            fingerprint="" if is_inexact else live.fingerprint,
            kept=metadata.is_create_only(manifest) and metadata.is_kept(manifest["metadata"]),
        )


def _applied_fields(live: ObjectMeta, inventory: Inventory) -> str:
    return record_of(live.our_fields, inventory.salt) if live.our_fields else ""
