"""Records in ConfigMaps: compressed, split to fit, and saved by compare-and-swap. See docs/formats.md.

Parts are named by content and written first. The head, which lists them, is the one write that counts.
"""

from __future__ import annotations

import base64
import gzip
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import blake2b

import msgspec

from gitops import marks
from gitops.errors import GitopsError, StorageError
from gitops.model import CONFIG_MAP, Manifest, dig
from gitops.reconcile.record import FORMAT, Record, damaged, decode_record
from gitops.reconcile.status import phase_of
from gitops.targets.cluster.client import ApiError, Client
from gitops.targets.cluster.discovery import Discovery
from gitops.targets.cluster.reading import WHOLE, Reader

PART_BYTES = 700_000
_CONTENT = "record.json.gz"
RIGHTS_HINT = "With rights in one namespace only, name it with --record-namespace."


class RecordStore:
    def __init__(
        self, client: Client, discovery: Discovery, reader: Reader, namespace: str, hold_lock: Callable[[], None]
    ) -> None:
        self._client, self._discovery, self._reader, self._hold_lock = client, discovery, reader, hold_lock
        self._namespace = namespace
        self._path = f"/api/v1/namespaces/{namespace}/configmaps"
        self._versions: dict[str, str] = {}  # Of each ConfigMap, as last read or written.

    def load(self, project: str) -> list[Record]:
        kind = self._discovery.kinds().known[CONFIG_MAP]
        try:
            listed = self._reader.listing(
                kind, "v1", self._namespace, WHOLE, selector=f"{marks.RECORD_PROJECT}={project}"
            )
        except ApiError as error:
            hint = f"\n{RIGHTS_HINT}" if error.lacks_rights else ""
            raise StorageError(f"The record in namespace {self._namespace} cannot be read: {error}{hint}") from None
        stored = {id.name: config_map for id, config_map in listed.items()}
        self._versions = {name: config_map["metadata"]["resourceVersion"] for name, config_map in stored.items()}
        return [
            self._decode(name, stored)
            for name in stored
            if dig(stored[name], "metadata", "labels", marks.RECORD_ROLE) == "head"
        ]

    def save(self, record: Record) -> None:
        head = _head_name(record.project, record.app)
        try:
            parts = self._write(head, record) if record.entries else self._remove_head(head)
        except ApiError as error:
            cause = "another writer has changed it" if error.status == 409 else str(error)
            raise StorageError(f"The record ConfigMap/{self._namespace}/{head} cannot be saved: {cause}") from None
        for name in [name for name in self._versions if name.startswith(f"{head}.part-") and name not in parts]:
            # A part that is left behind does no harm, and the next save tries again.
            with suppress(ApiError):
                self._client.request("DELETE", f"{self._path}/{name}", body={"propagationPolicy": "Background"})
                del self._versions[name]

    def announce(self, project: str, app: str, reason: str, message: str, is_warning: bool) -> None:
        name, now = _head_name(project, app), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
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

    def _decode(self, head: str, stored: dict[str, Manifest]) -> Record:
        name = f"The record ConfigMap/{self._namespace}/{head}"
        found = str(dig(stored[head], "data", "format"))
        if found.isdecimal() and int(found) > FORMAT:
            raise StorageError(
                f"{name} has format {found}, and this gitops reads up to format {FORMAT}. Upgrade gitops."
            )
        packed = b""
        for part in [head, *(dig(stored[head], "data", "parts") or "").split()]:
            if (content := dig(stored.get(part), "binaryData", _CONTENT)) is None:
                raise damaged(name, f"{_CONTENT} is missing from {part}")
            packed += base64.b64decode(content)
        try:
            return decode_record(gzip.decompress(packed), name)
        except (OSError, EOFError, zlib.error) as error:
            raise damaged(name, str(error)) from None

    def _write(self, head: str, record: Record) -> list[str]:
        packed = gzip.compress(msgspec.json.encode(record), compresslevel=3, mtime=0)
        first, *rest = (packed[start : start + PART_BYTES] for start in range(0, len(packed), PART_BYTES))
        parts = [f"{head}.part-{blake2b(chunk, digest_size=8).hexdigest()}" for chunk in rest]
        for name, chunk in zip(parts, rest, strict=True):
            self._put(name, record.project, "part", chunk, {})
        # The status is there twice: in the record, and here for people with kubectl.
        status = {"phase": phase_of(record), "attempted": record.attempted, "applied": record.applied}
        status |= {key: getattr(one, key) for one in record.conditions[:1] for key in ("reason", "message")}
        self._put(
            head, record.project, "head", first, {"format": str(record.format), "parts": " ".join(parts), **status}
        )
        return parts

    def _put(self, name: str, project: str, role: str, content: bytes, data: dict[str, str]) -> None:
        meta: Manifest = {"name": name, "labels": {marks.RECORD_PROJECT: project, marks.RECORD_ROLE: role}}
        binary = {_CONTENT: base64.b64encode(content).decode()}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": data, "binaryData": binary}
        method, path = "POST", self._path
        if name in self._versions:
            method, path, meta["resourceVersion"] = "PUT", f"{self._path}/{name}", self._versions[name]
        try:
            saved = self._client.request(
                method, path, {"fieldManager": marks.FIELD_MANAGER}, body, before=self._hold_lock
            ).body
        except ApiError as error:
            if error.is_absence and method == "PUT":
                # Someone deleted it during the run. Ours is then the only account of what exists.
                del self._versions[name]
                return self._put(name, project, role, content, data)
            # The conflict may be with our own first attempt, whose answer was lost.
            saved = self._client.get(f"{self._path}/{name}") if error.status == 409 else {}
            if saved.get("binaryData") != binary or (saved.get("data") or {}) != data:
                raise
        self._versions[name] = saved["metadata"]["resourceVersion"]
        return None

    def _remove_head(self, head: str) -> list[str]:
        if head in self._versions:
            options = {"propagationPolicy": "Background", "preconditions": {"resourceVersion": self._versions[head]}}
            try:
                self._client.request("DELETE", f"{self._path}/{head}", body=options)
            except ApiError as error:
                # A destroy may have deleted the record's own namespace, and with it our rights there.
                if not error.is_absence and not error.lacks_rights:
                    raise
            del self._versions[head]
        return []


def _head_name(project: str, app: str) -> str:
    return f"gitops.{project}.app-{app}" if app else f"gitops.{project}"
