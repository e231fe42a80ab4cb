"""A target that passes every read and write on to another. A subclass changes the calls that it has to."""

from __future__ import annotations

from collections.abc import Collection

from gitops.model import GroupKind, Manifest, ObjectId
from gitops.reconcile.health.verdict import Health
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.schema.kinds import Kinds, Schema
from gitops.reconcile.target import Caller, CascadeScan, Preview, TargetWriter, Unreadable, Wanted, Write


class ForwardingTarget(TargetWriter):
    def __init__(self, inner: TargetWriter) -> None:
        self._inner, self.releases = inner, inner.releases

    def _for(self, id: ObjectId) -> TargetWriter:
        """The target that gets the calls about this object."""
        return self._inner

    def caller(self) -> Caller | None:
        return self._inner.caller()

    def kinds(self, refresh: bool = False) -> Kinds:
        return self._inner.kinds(refresh)

    def schema(self, api_version: str, kind: str) -> Schema:
        return self._inner.schema(api_version, kind)

    def read_metadata(self, wanted: Wanted) -> dict[ObjectId, ObjectMeta | Unreadable | None]:
        return self._inner.read_metadata(wanted)

    def read(self, wanted: Wanted) -> dict[ObjectId, Manifest | Unreadable | None]:
        return self._inner.read(wanted)

    def find(self, kind: GroupKind, namespace: str, api_version: str = "") -> list[Manifest] | Unreadable:
        return self._inner.find(kind, namespace, api_version)

    def scan(self, namespaces: Collection[str] | None, only: GroupKind | None = None) -> CascadeScan:
        return self._inner.scan(namespaces, only)

    def metadata_of(self, live: Manifest, id: ObjectId) -> ObjectMeta:
        return self._inner.metadata_of(live, id)

    def health(self, live: Manifest) -> Health:
        return self._inner.health(live)

    def preview(self, write: Write, live: Manifest | None, ask_server: bool) -> Preview:
        return self._for(write.id).preview(write, live, ask_server)

    def apply(self, write: Write) -> Manifest:
        return self._for(write.id).apply(write)

    def delete(self, planned: ObjectMeta) -> bool:
        return self._for(planned.id).delete(planned)

    def delete_without_dependents(self, planned: ObjectMeta) -> bool:
        return self._for(planned.id).delete_without_dependents(planned)

    def resize_claim(self, id: ObjectId, size: str, owner: ObjectId) -> None:
        self._for(owner).resize_claim(id, size, owner)

    def orphan(self, planned: ObjectMeta) -> None:
        self._for(planned.id).orphan(planned)

    def hand_over(self, planned: ObjectMeta, manager: str) -> None:
        self._for(planned.id).hand_over(planned, manager)
