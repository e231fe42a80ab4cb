"""A project's records and notes on a cluster, and the Events that it leaves on them."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from gitops.core import marks
from gitops.errors import GitopsError, StorageError
from gitops.model import InstanceKey, Manifest, dig
from gitops.reconcile.health.app_status import phase_of
from gitops.reconcile.inventory import FORMAT, Inventory, decode_record
from gitops.reconcile.target import Edit
from gitops.targets.cluster.client import ApiError, Client
from gitops.targets.cluster.config_maps import HEAD, ConfigMapStore
from gitops.targets.cluster.reader import ClusterReader

RIGHTS_HINT = "With rights in one namespace only, name it with --record-namespace."
_CONFLICTS = 10


class RecordStore:
    def __init__(self, client: Client, reader: ClusterReader, namespace: str, hold_lock: Callable[[], None]) -> None:
        self._client = client
        self._reader = reader
        self._namespace = namespace
        self._hold_lock = hold_lock
        self._stores: dict[str, ConfigMapStore] = {}  # By project.

    def load(self, project: str, to_save: bool) -> list[Inventory]:
        store = ConfigMapStore(self._client, self._namespace, project, HEAD, self._hold_lock)
        records = [decode_record(data, store.title(head)) for head, data in self._load(store, _check_format).items()]
        if to_save:
            self._stores[project] = store
        return records

    def save(self, record: Inventory) -> None:
        store, head = self._stores[record.project], _head_name(record.project, record.key)
        # The status is there twice: in the record, and here for people with kubectl.
        data = {"phase": phase_of(record), "attempted": record.attempted, "applied": record.applied}
        data |= {key: getattr(condition, key) for condition in record.conditions[:1] for key in ("reason", "message")}
        try:
            store.save(
                head, msgspec.json.encode(record) if record.is_stored else None, {"format": str(record.format), **data}
            )
        except ApiError as error:
            cause = "another writer has changed it" if error.status == 409 else str(error)
            raise StorageError(f"{store.title(head)} cannot be saved: {cause}") from None

    def load_notes(self, project: str, role: str) -> list[bytes]:
        return list(self._load(ConfigMapStore(self._client, self._namespace, project, role)).values())

    def revise_note(self, project: str, role: str, name: str, edit: Edit) -> None:
        head = f"gitops.{project}.{role}" + (f"-{name}" if name else "")
        for left in reversed(range(_CONFLICTS)):
            store = ConfigMapStore(self._client, self._namespace, project, role)
            try:
                if (new := edit(old := store.load_one(head))) != old:
                    store.save(head, new, {})
                return
            except ApiError as error:
                if not left or not (error.status == 409 or error.is_absence):
                    raise StorageError(f"{store.title(head)} cannot be saved: {error}") from None
                if error.is_absence:
                    with suppress(ApiError):
                        make_namespace(self._client, self._namespace)

    def announce(self, project: str, key: InstanceKey, reason: str, message: str, is_warning: bool) -> None:
        name, now = _head_name(project, key), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "metadata": {"name": f"{name}.{time.time_ns():x}"},
            "involvedObject": {"apiVersion": "v1", "kind": "ConfigMap", "namespace": self._namespace, "name": name},
            "reason": reason,
            "message": message[:1024],
            "type": "Warning" if is_warning else "Normal",
            "source": {"component": marks.FIELD_MANAGER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with suppress(GitopsError):
            path = f"/api/v1/namespaces/{self._namespace}/events"
            self._client.request("POST", path, body=event, before=self._hold_lock, within=2)

    def _load(
        self, store: ConfigMapStore, check: Callable[[str, Manifest], None] = lambda *_: None
    ) -> dict[str, bytes]:
        try:
            return store.load(self._reader, check)
        except ApiError as error:
            hint = f"\n{RIGHTS_HINT}" if error.lacks_rights else ""
            raise StorageError(f"The record in namespace {self._namespace} cannot be read: {error}{hint}") from None


def make_namespace(client: Client, name: str) -> None:
    body = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
    try:
        client.request("POST", "/api/v1/namespaces", {"fieldManager": marks.FIELD_MANAGER}, body)
    except ApiError as error:
        if error.status != 409:
            raise


def _check_format(title: str, head: Manifest) -> None:
    """A later format may be packed in another way."""
    if (found := str(dig(head, "data", "format"))).isdecimal() and int(found) > FORMAT:
        raise StorageError(f"{title} has format {found}, and this gitops reads up to format {FORMAT}. Upgrade gitops.")


def _head_name(project: str, key: InstanceKey) -> str:
    what = f"app-{key.app}" if key.is_app else key.app.lower().replace("/", "-")
    return ".".join(filter(None, ("gitops", project, what, key.cluster and f"on-{key.cluster}")))
