"""A project's inventories and notes, stored in ConfigMaps, and the Events on them. See docs/formats.md.

A document is gzipped and split into a head and parts. The parts are named by their content and written first. The head
lists them and is written last, by compare-and-swap, so a save is atomic.
"""

from __future__ import annotations

import base64
import gzip
import re
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from hashlib import blake2b, sha256

import msgspec

from gitops.core import metadata
from gitops.core.clock import SYSTEM
from gitops.core.hidden_names import hide_names
from gitops.errors import GitopsError, StorageError
from gitops.model import CONFIG_MAP, InstanceKey, Manifest, dig
from gitops.reconcile.health.app_status import phase_of
from gitops.reconcile.inventory import FORMAT, Inventory, damaged, decode_inventory
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.reconcile.target import Edit, Lock
from gitops.targets.cluster.client import ApiError, Client
from gitops.targets.cluster.lease import Lease, with_rbac_hint
from gitops.targets.cluster.reader import FULL, list_objects

PART_BYTES = 700_000
_INVENTORY_ROLE = "head"
_CONTENT_KEY = "record.json.gz"
_CONFLICT_RETRIES = 10


class ClusterStore:
    """Implements `ProjectStore`."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._storage_namespace = client, namespace
        self._inventory_maps: dict[str, _ConfigMaps] = {}  # By project.

    def lock(self, project: str, is_watcher: bool = False) -> Lock:
        lease = Lease(self._client, self._storage_namespace, project, is_watcher)
        self._client.check_lock = lease.check
        return lease

    def load_inventories(self, project: str, for_update: bool = True) -> list[Inventory]:
        maps = _ConfigMaps(self._client, self._storage_namespace, project, _INVENTORY_ROLE)
        inventories = [decode_inventory(data, maps.title(head)) for head, data in maps.load_all().items()]
        if for_update:
            self._inventory_maps[project] = maps
        return inventories

    def save_inventory(self, inventory: Inventory) -> None:
        maps, head = self._inventory_maps[inventory.project], _inventory_name(inventory.project, inventory.key)
        # The status is repeated in plain text, so that kubectl shows it.
        status = {"phase": phase_of(inventory), "attempted": inventory.attempted, "applied": inventory.applied}
        for condition in inventory.conditions[:1]:
            status |= {"reason": condition.reason, "message": condition.message}
        content = msgspec.json.encode(inventory) if inventory.is_stored else None
        try:
            maps.save(head, content, {"format": str(inventory.format), **status})
        except ApiError as error:
            cause = "another writer has changed it" if error.is_conflict else str(error)
            raise StorageError(f"{maps.title(head)} cannot be saved: {cause}") from None

    def load_notes(self, project: str, role: str) -> list[bytes]:
        return list(_ConfigMaps(self._client, self._storage_namespace, project, role).load_all().values())

    def update_note(self, project: str, role: str, name: str, edit: Edit) -> None:
        head = f"gitops.{project}.{role}" + (f"-{name}" if name else "")
        for retries_left in reversed(range(_CONFLICT_RETRIES)):
            maps = _ConfigMaps(self._client, self._storage_namespace, project, role)
            try:
                old = maps.load(head)
                if (new := edit(old)) != old:
                    maps.save(head, new, {})
                return
            except ApiError as error:
                if not retries_left or not (error.is_conflict or error.is_not_found):
                    raise StorageError(f"{maps.title(head)} cannot be saved: {error}") from None
                if error.is_not_found:
                    with suppress(ApiError):
                        self._client.create_namespace(self._storage_namespace)

    def record_event(self, project: str, key: InstanceKey, reason: str, message: str, is_warning: bool) -> None:
        namespace, name = self._storage_namespace, _inventory_name(project, key)
        now = SYSTEM.now().strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "metadata": {"name": f"{name}.{time.time_ns():x}"},
            "involvedObject": {"apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "name": name},
            "reason": reason,
            "message": hide_names(message)[:1024],
            "type": "Warning" if is_warning else "Normal",
            "source": {"component": metadata.FIELD_MANAGER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with suppress(GitopsError):
            self._client.request("POST", f"/api/v1/namespaces/{namespace}/events", body=event, locked=True, within=2)


class _ConfigMaps:
    """A project's documents of one role."""

    def __init__(self, client: Client, namespace: str, project: str, role: str) -> None:
        self._client, self._namespace, self._project, self._role = client, namespace, project, role
        self._is_inventory = role == _INVENTORY_ROLE
        self._part_role = "part" if self._is_inventory else f"{role}-part"
        self._path = f"/api/v1/namespaces/{namespace}/configmaps"
        self._versions: dict[str, str] = {}  # Each ConfigMap's resourceVersion, as last read or written.

    def title(self, head: str) -> str:
        return f"ConfigMap/{self._namespace}/{head}"

    def load_all(self) -> dict[str, bytes]:
        roles = f"{metadata.INVENTORY_ROLE} in ({self._role},{self._part_role})"
        selector = f"{metadata.INVENTORY_PROJECT}={self._project},{roles}"
        kind = builtin_kinds().known[CONFIG_MAP]
        try:
            listed = list_objects(self._client, kind, self._namespace, FULL, selector=selector)[0]
        except ApiError as error:
            cause = with_rbac_hint(error)
            raise StorageError(f"The inventory in namespace {self._namespace} cannot be read: {cause}") from None
        stored = {id.name: config_map for id, config_map in listed.items()}
        heads = [name for name in stored if stored[name]["metadata"]["labels"][metadata.INVENTORY_ROLE] == self._role]
        return self._unpack(heads, stored)

    def load(self, head: str) -> bytes | None:
        if (config_map := self._client.get_or_none(f"{self._path}/{head}")) is None:
            return None
        parts = {part: self._client.get(f"{self._path}/{part}") for part in _parts_of(config_map)}
        return self._unpack([head], {head: config_map, **parts})[head]

    def save(self, head: str, content: bytes | None, data: Mapping[str, str]) -> None:
        """`data` is stored as plain text in the head. With no `content`, the document is deleted."""
        parts: dict[str, bytes] = {}
        if content is None:
            self._delete_head(head)
        else:
            packed = gzip.compress(content, compresslevel=3, mtime=0)
            first, *rest = (packed[start : start + PART_BYTES] for start in range(0, len(packed), PART_BYTES))
            names = [f"{head}.part-{blake2b(chunk, digest_size=8).hexdigest()}" for chunk in rest]
            parts = dict(zip(names, rest, strict=True))
            for name, chunk in parts.items():
                self._put(name, self._part_role, chunk, {})
            self._put(head, self._role, first, {**data, "parts": " ".join(names)})
        for name in list(self._versions):
            if name.startswith(f"{head}.part-") and name not in parts:
                # A leftover part is harmless, and the next save tries again.
                with suppress(ApiError):
                    self._client.delete(f"{self._path}/{name}")
                    del self._versions[name]

    def _unpack(self, heads: list[str], stored: Mapping[str, Manifest]) -> dict[str, bytes]:
        self._versions = {name: config_map["metadata"]["resourceVersion"] for name, config_map in stored.items()}
        # A newer format may be packed differently, so it is checked first.
        if self._is_inventory:
            for head in heads:
                if (found := str(dig(stored[head], "data", "format"))).isdecimal() and int(found) > FORMAT:
                    advice = f"this gitops reads up to format {FORMAT}. Upgrade gitops."
                    raise StorageError(f"{self.title(head)} has format {found}, and {advice}")
        return {head: self._content(head, stored) for head in heads}

    def _content(self, head: str, stored: Mapping[str, Manifest]) -> bytes:
        packed = b""
        for name in [head, *_parts_of(stored[head])]:
            if (chunk := dig(stored.get(name), "binaryData", _CONTENT_KEY)) is None:
                raise damaged(self.title(head), f"{_CONTENT_KEY} is missing from {name}")
            packed += base64.b64decode(chunk)
        try:
            return gzip.decompress(packed)
        except (OSError, EOFError, zlib.error) as error:
            raise damaged(self.title(head), str(error)) from None

    def _put(self, name: str, role: str, chunk: bytes, data: dict[str, str]) -> None:
        meta: Manifest = {
            "name": name,
            "labels": {metadata.INVENTORY_PROJECT: self._project, metadata.INVENTORY_ROLE: role},
        }
        if name in self._versions:
            meta["resourceVersion"] = self._versions[name]
        binary = {_CONTENT_KEY: base64.b64encode(chunk).decode()}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": data, "binaryData": binary}
        try:
            saved = self._client.save(self._path, body, locked=self._is_inventory)
            self._versions[name] = saved["metadata"]["resourceVersion"]
        except ApiError as error:
            if not (error.is_not_found and self._is_inventory and name in self._versions):
                raise
            # Someone deleted the inventory during the run. Our copy is the only one left, so create it again.
            del self._versions[name]
            self._put(name, role, chunk, data)

    def _delete_head(self, head: str) -> None:
        if head in self._versions:
            try:
                self._client.delete(f"{self._path}/{head}", {"resourceVersion": self._versions[head]})
            except ApiError as error:
                # `destroy` may have deleted this namespace, and with it our permissions there.
                if not error.is_not_found and not error.is_rbac_denial:
                    raise
            del self._versions[head]


def _parts_of(head: Manifest) -> list[str]:
    return str(dig(head, "data", "parts") or "").split()


def _inventory_name(project: str, key: InstanceKey) -> str:
    app = f"app-{key.app}" if key.is_app else key.app.lower().replace("/", "-")
    if key.is_deployer:
        # `a-b/c` and `a/b-c` are different objects, and a name may be too long for a ConfigMap's.
        app = f"{re.sub('[^a-z0-9]+', '-', app)[:80].rstrip('-')}-{sha256(key.app.encode()).hexdigest()[:8]}"
    return ".".join(filter(None, ("gitops", project, app, key.cluster and f"on-{key.cluster}")))
