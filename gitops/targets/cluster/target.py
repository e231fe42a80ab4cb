"""The cluster as a target."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext

from gitops.errors import TargetError
from gitops.model import NAMESPACE, GroupKind, InstanceKey, Manifest, ObjectId
from gitops.reconcile.health.rules import Health, health
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.object_meta import ObjectMeta, summarise
from gitops.reconcile.schema.kinds import Kinds
from gitops.reconcile.schema.shape import Schema
from gitops.reconcile.target import CascadeScan, Edit, EventHandler, Preview, Unreadable, Wanted, Write
from gitops.targets.cluster.client import ApiError, Client
from gitops.targets.cluster.discovery import Discovery
from gitops.targets.cluster.kubeconfig import Access
from gitops.targets.cluster.lease import Lease
from gitops.targets.cluster.preview import Previewer
from gitops.targets.cluster.reader import SUMMARY, WHOLE, ClusterReader
from gitops.targets.cluster.records import RecordStore
from gitops.targets.cluster.streams import Streams
from gitops.targets.cluster.writer import ClusterWriter

_SPARE_CONNECTIONS = 16


class ClusterTarget:
    def __init__(self, access: Access, record_namespace: str, jobs: int, timeout: float, stop: threading.Event) -> None:
        self._client = Client(access, jobs + _SPARE_CONNECTIONS, timeout, stop)
        self.description = f"{access.name} ({self._client.server})"
        self._record_namespace = record_namespace
        self._lease: Lease | None = None
        self._discovery = Discovery(self._client)
        self._reader = ClusterReader(self._client, self._discovery)
        self._writer = ClusterWriter(self._client, self._discovery, self._hold_lock)
        self._previewer = Previewer(self._writer, self._reader)
        self._records = RecordStore(self._client, self._reader, record_namespace, self._hold_lock)

    def identities(self) -> Mapping[str, str]:
        wanted = {ObjectId(*NAMESPACE, "", name): "v1" for name in ("kube-system", self._record_namespace)}
        return {id.name: seen.uid for id, seen in self.summaries(wanted).items() if isinstance(seen, ObjectMeta)}

    def version(self) -> str:
        try:
            return str(self._client.get("/version").get("gitVersion"))
        except ApiError as error:
            raise TargetError(f"{self._client.server} does not tell its version: {error}") from None

    def kinds(self, afresh: bool = False) -> Kinds:
        if afresh:
            self._discovery.forget()
        return self._discovery.kinds()

    def shape(self, api_version: str, kind: str) -> Schema:
        return self._discovery.shape(api_version, kind)

    def summaries(self, wanted: Wanted) -> dict[ObjectId, ObjectMeta | Unreadable | None]:
        return self._reader.fetch(wanted, SUMMARY)

    def read(self, wanted: Wanted) -> dict[ObjectId, Manifest | Unreadable | None]:
        return self._reader.fetch(wanted, WHOLE)

    def find(self, kind: GroupKind, namespace: str) -> list[Manifest] | Unreadable:
        return self._reader.find(kind, namespace)

    def survey(self, namespaces: Collection[str] | None, only: GroupKind | None = None) -> CascadeScan:
        return self._reader.survey(namespaces, only)

    def summarise(self, live: Manifest, id: ObjectId) -> ObjectMeta:
        return summarise(live["metadata"], id)

    def health(self, live: Manifest) -> Health:
        return health(live)

    def preview(self, write: Write, live: Manifest | None, ask_server: bool) -> Preview:
        return self._previewer.preview(write, live, ask_server)

    def apply(self, write: Write) -> Manifest:
        return self._writer.apply(write)

    def delete(self, seen: ObjectMeta) -> bool:
        return self._writer.delete(seen)

    def release(self, seen: ObjectMeta) -> None:
        self._writer.release(seen)

    def follow(self, handler: EventHandler) -> Streams:
        return Streams(self._client, self._discovery, self._reader, handler)

    def reload(self) -> None:
        """It remembers none."""

    def announce(self, project: str, key: InstanceKey, reason: str, message: str, is_warning: bool) -> None:
        self._records.announce(project, key, reason, message, is_warning)

    def lock(self, project: str) -> Lease:
        self._lease = Lease(self._client, self._record_namespace, project)
        return self._lease

    def load_records(self, project: str, to_save: bool = True) -> list[Inventory]:
        return self._records.load(project, to_save)

    def batch(self) -> AbstractContextManager[None]:
        return nullcontext()

    def load_notes(self, project: str, role: str) -> list[bytes]:
        return self._records.load_notes(project, role)

    def revise_note(self, project: str, role: str, name: str, edit: Edit) -> None:
        self._records.revise_note(project, role, name, edit)

    def save_record(self, record: Inventory) -> None:
        self._records.save(record)

    def close(self) -> None:
        self._client.close()

    def _hold_lock(self) -> None:
        if self._lease is not None:
            self._lease.check()
