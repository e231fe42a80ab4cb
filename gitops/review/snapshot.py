"""An in-memory target that holds a commit's objects as if they had just been applied, for the planner to compare."""

from __future__ import annotations

import os
from functools import cached_property

from gitops.core import metadata
from gitops.core.structs import replace
from gitops.model import InstanceKey, Manifest, ObjectId
from gitops.reconcile.desired import Desired
from gitops.reconcile.instance import with_source_of
from gitops.reconcile.inventory import Inventory, InventoryEntry
from gitops.reconcile.object_meta import ObjectMeta, summarise
from gitops.reconcile.plan.observation import with_owner_uids
from gitops.reconcile.schema.kinds import unknown_schema
from gitops.reconcile.target import Unreadable, Wanted
from gitops.targets.memory import MemoryTarget

_FINGERPRINT = "as committed"


class Snapshot(MemoryTarget):
    """Nearly every object is unchanged, so each is converted to its stored form only when it is read."""

    def __init__(self, desired: Desired, project: str) -> None:
        self._desired, self._project = desired, project
        objects = {
            id: self._applied(id, resource.manifest)
            for id, resource in desired.graph.resources.items()
            if id not in desired.hooks
        }
        super().__init__(objects, os.urandom(16).hex())

    @cached_property
    def inventories(self) -> dict[InstanceKey, Inventory]:
        inventories = {}
        for instance in self._desired.instances:
            empty = Inventory(
                project=self._project, app=instance.key.app, cluster=instance.key.cluster, salt=self._salt
            )
            inventory = replace(with_source_of(empty, instance), policy=instance.policy.removal)
            digests = empty.salted(instance.definition), empty.salted(instance.failed_inputs)
            inventory = replace(inventory, definition=digests[0], failed_inputs=digests[1])
            entries = tuple(
                InventoryEntry(
                    id,
                    manifest["apiVersion"],
                    location.file,
                    (0,),
                    self._desired.graph.recorded_needs(id),
                    str(id),
                    inventory.digest(manifest),
                    _FINGERPRINT,
                    unit=instance.build_root_of.get(id, ""),
                    is_delete_hook=id in self._desired.hooks and self._desired.hooks[id].runs_on("delete"),
                )
                for id, manifest, location in instance.resources
            )
            stays = bool(instance.key.app)
            inventories[instance.key] = replace(inventory, origins=(instance.origin,), entries=entries, stays=stays)
        return inventories

    def load_inventories(self, project: str, for_update: bool = True) -> list[Inventory]:
        return list(self.inventories.values())

    def load_notes(self, project: str, role: str) -> list[bytes]:
        return []

    def read(self, wanted: Wanted) -> dict[ObjectId, Manifest | Unreadable | None]:
        return {id: self._as_stored(id) if id in self._objects else None for id in wanted}

    def metadata_of(self, live: Manifest, id: ObjectId) -> ObjectMeta:
        return summarise(live["metadata"], id, _FINGERPRINT)._replace(tool=None, finalizers=())

    def _applied(self, id: ObjectId, manifest: Manifest) -> Manifest:
        manifest = metadata.with_owner(manifest, self._project, id)
        manifest["metadata"]["uid"] = str(id)
        owners = self._desired.graph.owners(id)
        if "ownerReferences" not in manifest["metadata"] or len(owners) != len(manifest["metadata"]["ownerReferences"]):
            return manifest
        uids = [str(owner) if owner in self._desired.graph.resources else None for owner in owners]
        return with_owner_uids(manifest, uids)

    def _as_stored(self, id: ObjectId) -> Manifest:
        manifest = self._objects[id]
        schema = self._desired.kinds.schema(manifest["apiVersion"], id.kind) or unknown_schema()
        return self._stored_form(manifest, schema)
