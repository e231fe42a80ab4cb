"""An in-memory target that behaves like a cluster: objects get UIDs, and deletes cascade."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Collection
from hashlib import blake2b

from gitops.core import metadata
from gitops.core.fieldpath import with_leaves
from gitops.core.masking import SALTED, masked
from gitops.model import CRD, NAMESPACE, GroupKind, Manifest, ObjectId, encode, same
from gitops.reconcile.diff.ignore_fields import with_live_values
from gitops.reconcile.health.verdict import HEALTHY, Health
from gitops.reconcile.object_meta import ObjectMeta, summarise
from gitops.reconcile.schema.canonical import canonical
from gitops.reconcile.schema.kinds import Kinds, Schema, builtin_kinds, kind_defined_by, unknown_schema
from gitops.reconcile.schema.validation import immutable_changes
from gitops.reconcile.target import CascadeScan, Preview, TargetWriter, Unreadable, Wanted, Write


class MemoryTarget(TargetWriter):
    def __init__(self, objects: dict[ObjectId, Manifest], salt: str) -> None:
        self._mutex = threading.RLock()
        self._reset(objects, salt)

    def _reset(self, objects: dict[ObjectId, Manifest], salt: str) -> None:
        self._objects, self._salt, self._is_changed = objects, salt, False
        self._children: dict[str, list[ObjectId]] | None = None  # By owner UID. Built by the first delete.

    def kinds(self, refresh: bool = False) -> Kinds:
        return builtin_kinds().with_crds(live for id, live in list(self._objects.items()) if id.kind == CRD[1])

    def schema(self, api_version: str, kind: str) -> Schema:
        return unknown_schema()

    def read_metadata(self, wanted: Wanted) -> dict[ObjectId, ObjectMeta | Unreadable | None]:
        return {id: self.metadata_of(live, id) if (live := self._objects.get(id)) else None for id in wanted}

    def read(self, wanted: Wanted) -> dict[ObjectId, Manifest | Unreadable | None]:
        return {id: self._objects.get(id) for id in wanted}

    def find(self, kind: GroupKind, namespace: str, api_version: str = "") -> list[Manifest] | Unreadable:
        objects = list(self._objects.items())
        return [live for id, live in objects if id.group_kind == kind and namespace in ("", id.namespace)]

    def scan(self, namespaces: Collection[str] | None, only: GroupKind | None = None) -> CascadeScan:
        with self._mutex:
            objects = list(self._objects.items())
        within = ((id, live) for id, live in objects if namespaces is None or id.namespace in namespaces)
        return CascadeScan([self.metadata_of(live, id) for id, live in within if only in (None, id.group_kind)], {})

    def metadata_of(self, live: Manifest, id: ObjectId) -> ObjectMeta:
        # The version is a hash of the content, so that a manual edit of the state file shows as drift.
        version = blake2b(encode(live), digest_size=8).hexdigest()
        return summarise({**live["metadata"], "resourceVersion": version}, id)._replace(tool=None, finalizers=())

    def health(self, live: Manifest) -> Health:
        return HEALTHY

    def preview(self, write: Write, live: Manifest | None, ask_server: bool) -> Preview:
        wanted = self._stored_form(write.manifest, write.schema)
        if live is None:
            return Preview(write, None, wanted, checked=False)
        after = with_live_values(wanted, live, write.ignored, write.schema)
        immutable = immutable_changes(*(canonical(side, write.schema, defaults=True) for side in (live, after)))
        return Preview(write, live, after, checked=False, exact=same(after, wanted), immutable=immutable)

    def apply(self, write: Write) -> Manifest:
        live = self._objects.get(write.id)
        manifest = self._stored_form(write.manifest, write.schema)
        if live is not None:
            manifest = with_live_values(manifest, live, write.ignored, write.schema)
        uid = live["metadata"]["uid"] if live else str(uuid.uuid4())
        return self._put(write.id, {**manifest, "metadata": {**manifest["metadata"], "uid": uid}})

    def orphan(self, planned: ObjectMeta) -> None:
        live = self._objects[planned.id]
        annotations = {key: text for key, text in live["metadata"]["annotations"].items() if key != metadata.OWNER}
        self._put(planned.id, {**live, "metadata": {**live["metadata"], "annotations": annotations}})

    def delete(self, planned: ObjectMeta) -> bool:
        with self._mutex:
            objects = self._objects
            pending = (
                [planned.id] if planned.id in objects and objects[planned.id]["metadata"]["uid"] == planned.uid else []
            )
            while pending:
                if deleted := objects.pop(id := pending.pop(), None):
                    self._is_changed = True
                    pending += self._dependents(id, deleted)
        return True

    def delete_without_dependents(self, planned: ObjectMeta) -> bool:
        with self._mutex:
            self._objects.pop(planned.id, None)
            self._is_changed = True
        return True

    def resize_claim(self, id: ObjectId, size: str, owner: ObjectId) -> None:
        self._put(id, with_leaves(self._objects[id], ("spec", "resources", "requests", "storage"), lambda _: size))

    def _put(self, id: ObjectId, manifest: Manifest) -> Manifest:
        with self._mutex:
            self._objects[id], self._children, self._is_changed = manifest, None, True
        return manifest

    def _stored_form(self, manifest: Manifest, schema: Schema) -> Manifest:
        """Secret values are replaced by salted hashes."""
        key = self._salt.encode()[:64]
        return masked(
            canonical(manifest, schema),
            lambda value: SALTED + blake2b(str(value).encode(), digest_size=16, key=key).hexdigest(),
        )

    def _dependents(self, id: ObjectId, deleted: Manifest) -> list[ObjectId]:
        objects = self._objects
        if self._children is None:
            self._children = {}
            for child, live in objects.items():
                for owner in live["metadata"].get("ownerReferences", ()):
                    self._children.setdefault(owner["uid"], []).append(child)
        found = []
        if children := self._children.get(deleted["metadata"]["uid"]):
            alive = {live["metadata"]["uid"] for live in objects.values()}
            for child in filter(objects.__contains__, children):
                if alive.isdisjoint(owner["uid"] for owner in objects[child]["metadata"]["ownerReferences"]):
                    found.append(child)
        if id.group_kind == NAMESPACE:
            found += [other for other in objects if other.namespace == id.name]
        elif kind := kind_defined_by(deleted):
            found += [other for other in objects if other.group_kind == (kind.group, kind.name)]
        return found
