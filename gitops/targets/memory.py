"""Objects held in memory as a cluster would hold them: they get UIDs, and deletes cascade."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from hashlib import blake2b

from gitops.core import marks
from gitops.core.masking import masked
from gitops.errors import StorageError
from gitops.model import CRD, NAMESPACE, GroupKind, InstanceKey, Manifest, ObjectId, encode, same
from gitops.reconcile.diff.ignore_fields import carrying
from gitops.reconcile.health.rules import HEALTHY, Health
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.object_meta import ObjectMeta, summarise
from gitops.reconcile.schema.canonical import canonical
from gitops.reconcile.schema.immutable import immutable_changes
from gitops.reconcile.schema.kinds import Kinds, builtin_kinds, kind_defined_by, unknown_shape
from gitops.reconcile.schema.shape import Schema, builtin_table
from gitops.reconcile.target import CascadeScan, Edit, EventHandler, Informer, Lock, Preview, Unreadable, Wanted, Write


class MemoryTarget:
    def __init__(self, description: str, objects: dict[ObjectId, Manifest], salt: str) -> None:
        self.description = description
        self._guard = threading.RLock()
        self._hold(objects, salt)

    def _hold(self, objects: dict[ObjectId, Manifest], salt: str) -> None:
        self._objects, self._salt, self._is_changed = objects, salt, False
        self._children: dict[str, list[ObjectId]] | None = None

    def identities(self) -> Mapping[str, str]:
        return {}

    def version(self) -> str:
        return f"v{builtin_table()['kubernetes']}.0"

    def kinds(self, afresh: bool = False) -> Kinds:
        return builtin_kinds().with_crds(live for id, live in list(self._objects.items()) if id.kind == CRD[1])

    def shape(self, api_version: str, kind: str) -> Schema:
        return unknown_shape()

    def summaries(self, wanted: Wanted) -> dict[ObjectId, ObjectMeta | Unreadable | None]:
        return {id: self.summarise(live, id) if (live := self._objects.get(id)) else None for id in wanted}

    def read(self, wanted: Wanted) -> dict[ObjectId, Manifest | Unreadable | None]:
        return {id: self._objects.get(id) for id in wanted}

    def find(self, kind: GroupKind, namespace: str) -> list[Manifest] | Unreadable:
        objects = list(self._objects.items())
        return [live for id, live in objects if id.group_kind == kind and namespace in ("", id.namespace)]

    def survey(self, namespaces: Collection[str] | None, only: GroupKind | None = None) -> CascadeScan:
        with self._guard:
            objects = list(self._objects.items())
        within = ((id, live) for id, live in objects if namespaces is None or id.namespace in namespaces)
        return CascadeScan([self.summarise(live, id) for id, live in within if only in (None, id.group_kind)], {})

    def summarise(self, live: Manifest, id: ObjectId) -> ObjectMeta:
        # The version is the content's hash, so that an edit of the file by hand shows as drift.
        version = blake2b(encode(live), digest_size=8).hexdigest()
        return summarise({**live["metadata"], "resourceVersion": version}, id)._replace(tool=None, finalizers=())

    def health(self, live: Manifest) -> Health:
        return HEALTHY

    def preview(self, write: Write, live: Manifest | None, ask_server: bool) -> Preview:
        wanted = self._stored_form(write.manifest, write.shape)
        if live is None:
            return Preview(write, None, wanted, checked=False)
        after = carrying(wanted, live, write.carried, write.shape)
        immutable = immutable_changes(*(canonical(side, write.shape, defaults=True) for side in (live, after)))
        return Preview(write, live, after, checked=False, exact=same(after, wanted), immutable=immutable)

    def apply(self, write: Write) -> Manifest:
        live = self._objects.get(write.id)
        manifest = self._stored_form(write.manifest, write.shape)
        if live is not None:
            manifest = carrying(manifest, live, write.carried, write.shape)
        uid = live["metadata"]["uid"] if live else str(uuid.uuid4())
        return self._put(write.id, {**manifest, "metadata": {**manifest["metadata"], "uid": uid}})

    def release(self, seen: ObjectMeta) -> None:
        live = self._objects[seen.id]
        annotations = {key: text for key, text in live["metadata"]["annotations"].items() if key != marks.OWNER}
        self._put(seen.id, {**live, "metadata": {**live["metadata"], "annotations": annotations}})

    def delete(self, seen: ObjectMeta) -> bool:
        with self._guard:
            objects = self._objects
            pending = [seen.id] if seen.id in objects and objects[seen.id]["metadata"]["uid"] == seen.uid else []
            while pending:
                if gone := objects.pop(id := pending.pop(), None):
                    self._is_changed = True
                    pending += self._dependents(id, gone)
        return True

    def follow(self, handler: EventHandler) -> Informer:
        raise StorageError(f"{self.description} cannot be watched.")

    def reload(self) -> None:
        """They are nowhere else."""

    def announce(self, project: str, key: InstanceKey, reason: str, message: str, is_warning: bool) -> None:
        """Only a cluster has Events."""

    def lock(self, project: str) -> Lock:
        raise StorageError(f"{self.description} cannot be written to.")

    def load_records(self, project: str, to_save: bool = True) -> list[Inventory]:
        return []

    def batch(self) -> AbstractContextManager[None]:
        return nullcontext()

    def load_notes(self, project: str, role: str) -> list[bytes]:
        return []

    def revise_note(self, project: str, role: str, name: str, edit: Edit) -> None:
        raise StorageError(f"{self.description} cannot be written to.")

    def save_record(self, record: Inventory) -> None:
        raise StorageError(f"{self.description} cannot be written to.")

    def close(self) -> None:
        """There is nothing to let go of."""

    def _put(self, id: ObjectId, manifest: Manifest) -> Manifest:
        with self._guard:
            self._objects[id], self._children, self._is_changed = manifest, None, True
        return manifest

    def _stored_form(self, manifest: Manifest, shape: Schema) -> Manifest:
        key = self._salt.encode()[:64]
        return masked(
            canonical(manifest, shape),
            lambda value: "salted:" + blake2b(str(value).encode(), digest_size=16, key=key).hexdigest(),
        )

    def _dependents(self, id: ObjectId, gone: Manifest) -> list[ObjectId]:
        objects = self._objects
        if self._children is None:
            self._children = {}
            for child, live in objects.items():
                for owner in live["metadata"].get("ownerReferences", ()):
                    self._children.setdefault(owner["uid"], []).append(child)
        found = []
        if children := self._children.get(gone["metadata"]["uid"]):
            alive = {live["metadata"]["uid"] for live in objects.values()}
            for child in filter(objects.__contains__, children):
                if alive.isdisjoint(owner["uid"] for owner in objects[child]["metadata"]["ownerReferences"]):
                    found.append(child)
        if id.group_kind == NAMESPACE:
            found += [other for other in objects if other.namespace == id.name]
        elif kind := kind_defined_by(gone):
            found += [other for other in objects if other.group_kind == (kind.group, kind.name)]
        return found
