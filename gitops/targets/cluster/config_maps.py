"""Documents in ConfigMaps: compressed, split to fit, and saved by compare-and-swap. See docs/formats.md.

Parts are named by content and written first. The head, which lists them, is the one write that counts.
"""

from __future__ import annotations

import base64
import gzip
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from hashlib import blake2b

from gitops.core import marks
from gitops.model import CONFIG_MAP, Manifest, dig
from gitops.reconcile.inventory import damaged
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.targets.cluster.client import ApiError, Client
from gitops.targets.cluster.reader import WHOLE, ClusterReader

HEAD = "head"  # The role of a record.
PART_BYTES = 700_000
_CONTENT = "record.json.gz"


class ConfigMapStore:
    """A project's documents of one role. Methods raise ApiError."""

    def __init__(
        self, client: Client, namespace: str, project: str, role: str, hold_lock: Callable[[], None] | None = None
    ) -> None:
        self._client = client
        self._namespace = namespace
        self._project = project
        self._hold_lock = hold_lock
        self._role, self._part_role = role, "part" if role == HEAD else f"{role}-part"
        self._path = f"/api/v1/namespaces/{namespace}/configmaps"
        self.versions: dict[str, str] = {}  # Of each ConfigMap, as last read or written.

    def load(self, reader: ClusterReader, check: Callable[[str, Manifest], None] = lambda *_: None) -> dict[str, bytes]:
        selector = f"{marks.RECORD_PROJECT}={self._project},{marks.RECORD_ROLE} in ({self._role},{self._part_role})"
        listed = reader.listing(builtin_kinds().known[CONFIG_MAP], "v1", self._namespace, WHOLE, selector=selector)[0]
        stored = {id.name: config_map for id, config_map in listed.items()}
        self.versions = {name: manifest["metadata"]["resourceVersion"] for name, manifest in stored.items()}
        heads = [
            name for name, manifest in stored.items() if manifest["metadata"]["labels"][marks.RECORD_ROLE] == self._role
        ]
        for head in heads:
            check(self.title(head), stored[head])
        return {head: self._unpacked(head, stored) for head in heads}

    def load_one(self, head: str) -> bytes | None:
        try:
            stored = {head: self._client.get(f"{self._path}/{head}")}
        except ApiError as error:
            if error.is_absence:
                return None
            raise
        stored |= {part: self._client.get(f"{self._path}/{part}") for part in _parts_of(stored[head])}
        self.versions |= {name: manifest["metadata"]["resourceVersion"] for name, manifest in stored.items()}
        return self._unpacked(head, stored)

    def save(self, head: str, content: bytes | None, data: Mapping[str, str]) -> None:
        """`data` is for people with kubectl."""
        parts = self._remove_head(head) if content is None else self._write(head, content, data)
        for name in [name for name in list(self.versions) if name.startswith(f"{head}.part-") and name not in parts]:
            # A part that is left behind does no harm, and the next save tries again.
            with suppress(ApiError):
                self._client.request("DELETE", f"{self._path}/{name}", body={"propagationPolicy": "Background"})
                del self.versions[name]

    def title(self, head: str) -> str:
        return f"The record ConfigMap/{self._namespace}/{head}"

    def _unpacked(self, head: str, stored: Mapping[str, Manifest]) -> bytes:
        packed = b""
        for part in [head, *_parts_of(stored[head])]:
            if (content := dig(stored.get(part), "binaryData", _CONTENT)) is None:
                raise damaged(self.title(head), f"{_CONTENT} is missing from {part}")
            packed += base64.b64decode(content)
        try:
            return gzip.decompress(packed)
        except (OSError, EOFError, zlib.error) as error:
            raise damaged(self.title(head), str(error)) from None

    def _write(self, head: str, content: bytes, data: Mapping[str, str]) -> list[str]:
        packed = gzip.compress(content, compresslevel=3, mtime=0)
        first, *rest = (packed[start : start + PART_BYTES] for start in range(0, len(packed), PART_BYTES))
        parts = [f"{head}.part-{blake2b(chunk, digest_size=8).hexdigest()}" for chunk in rest]
        for name, chunk in zip(parts, rest, strict=True):
            self._put(name, self._part_role, chunk, {})
        self._put(head, self._role, first, {**data, "parts": " ".join(parts)})
        return parts

    def _put(self, name: str, role: str, content: bytes, data: dict[str, str]) -> None:
        meta: Manifest = {"name": name, "labels": {marks.RECORD_PROJECT: self._project, marks.RECORD_ROLE: role}}
        binary = {_CONTENT: base64.b64encode(content).decode()}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta, "data": data, "binaryData": binary}
        method, path = "POST", self._path
        if name in self.versions:
            method = "PUT"
            path = f"{self._path}/{name}"
            meta["resourceVersion"] = self.versions[name]
        try:
            saved = self._client.request(
                method, path, {"fieldManager": marks.FIELD_MANAGER}, body, before=self._hold_lock
            ).body
        except ApiError as error:
            if error.is_absence and method == "PUT" and self._role == HEAD:
                # Someone deleted it during the run. Ours is then the only account of what exists.
                del self.versions[name]
                return self._put(name, role, content, data)
            # The conflict may be with our own first attempt, whose answer was lost.
            saved = self._client.get(f"{self._path}/{name}") if error.status == 409 else {}
            if saved.get("binaryData") != binary or (saved.get("data") or {}) != data:
                raise
        self.versions[name] = saved["metadata"]["resourceVersion"]
        return None

    def _remove_head(self, head: str) -> list[str]:
        if head in self.versions:
            options = {"propagationPolicy": "Background", "preconditions": {"resourceVersion": self.versions[head]}}
            try:
                self._client.request("DELETE", f"{self._path}/{head}", body=options)
            except ApiError as error:
                # A destroy may have deleted the record's own namespace, and with it our rights there.
                if not error.is_absence and not error.lacks_rights:
                    raise
            del self.versions[head]
        return []


def _parts_of(head: Manifest) -> list[str]:
    return str(dig(head, "data", "parts") or "").split()
