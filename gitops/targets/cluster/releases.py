"""Helm releases, stored as Helm stores them: one Secret for each revision."""

from __future__ import annotations

import base64
import time
from collections.abc import Collection
from urllib.parse import quote

from gitops.core import metadata
from gitops.core.structs import replace
from gitops.core.threads import parallel_map
from gitops.errors import ObjectError
from gitops.model import SECRET, Manifest, ObjectId, dig
from gitops.reconcile.releases import HELM_SECRET_TYPE, PRIVATE_SECRET_TYPE, History, ReleaseId, StoredRevision
from gitops.reconcile.schema.kinds import builtin_kinds
from gitops.reconcile.target import Unreadable
from gitops.targets.cluster.client import ApiError, Client
from gitops.targets.cluster.reader import METADATA, Projection, list_objects
from gitops.targets.cluster.writer import MERGE_PATCH

_TOKEN, _OCCASION = "gitops/revision", "gitops/hooks"
_MAX_NAMESPACED_LISTS = 3  # For more namespaces, one cluster-wide list is tried first.
_NAMED_IN_SELECTOR = 8
_QUERY = {"fieldManager": metadata.FIELD_MANAGER}


def _metadata(item: Manifest, id: ObjectId, api_version: str) -> Manifest:
    return {key: item["metadata"][key] for key in ("labels", "resourceVersion")}


_LABELS = Projection(METADATA.accept_object, METADATA.accept_list, _metadata, METADATA.page, 0, 0)


class ClusterReleases:
    """Implements `ReleaseStore`."""

    def __init__(self, client: Client, own: Client | None = None) -> None:
        """`own` is for private releases, which are stored beside the inventory, where a tenant has no rights."""
        self._client, self._private = client, ClusterReleases(own) if own else self
        self._writable: set[tuple[str, bool]] = set()

    def histories(self, ids: Collection[ReleaseId]) -> dict[ReleaseId, History | Unreadable]:
        if self._private is not self and (private := [id for id in ids if id.is_private]):
            return self._private.histories(private) | self.histories([id for id in ids if not id.is_private])
        namespaces = sorted({id.namespace for id in ids})
        everywhere = self._list("", ids) if len(namespaces) > _MAX_NAMESPACED_LISTS else None
        if isinstance(everywhere, dict):
            return {id: everywhere.get(id, []) for id in ids}
        lists = parallel_map(lambda name: self._list(name, [id for id in ids if id.namespace == name]), namespaces)
        by_namespace = dict(zip(namespaces, lists, strict=True))
        histories: dict[ReleaseId, History | Unreadable] = {}
        for id in ids:
            listed = by_namespace[id.namespace]
            histories[id] = listed if isinstance(listed, Unreadable) else listed.get(id, [])
        return histories

    def load(self, id: ReleaseId, number: int) -> bytes:
        return base64.b64decode(dig(self._client_for(id).get(_path(id.secret(number))), "data", "release") or "")

    def missing_right(self, id: ReleaseId) -> str:
        namespace = id.namespace
        if (namespace, id.is_private) in self._writable:
            return ""
        probe = ReleaseId(namespace, "gitops-probe").secret(0)
        secret = {"metadata": {"name": probe.name}}
        requests: tuple[tuple[str, str, object, str], ...] = (
            ("POST", _path(probe).rpartition("/")[0], secret, "application/json"),
            ("PATCH", _path(probe), {}, MERGE_PATCH),
            ("DELETE", _path(probe), None, "application/json"),
        )
        for method, path, body, content_type in requests:
            try:
                self._client_for(id).request(method, path, {"dryRun": "All"}, body, content_type=content_type)
            except ApiError as error:
                if error.is_rbac_denial:
                    return str(error)
        self._writable.add((namespace, id.is_private))
        return ""

    def save(self, id: ReleaseId, revision: StoredRevision, body: bytes) -> StoredRevision:
        secret = id.secret(revision.number)
        labels = {
            "owner": _owner(id),
            "name": id.name,
            "status": revision.status,
            "version": str(revision.number),
            "modifiedAt": str(int(time.time())),
            metadata.INVENTORY_PROJECT: revision.project or None,
            _TOKEN: revision.token or None,
            _OCCASION: revision.occasion or None,
        }
        data = {"release": base64.b64encode(body).decode()}
        try:
            if revision.version:
                patch = {"metadata": {"resourceVersion": revision.version, "labels": labels}, "data": data}
                saved = (
                    self._client_for(id)
                    .request("PATCH", _path(secret), _QUERY, patch, content_type=MERGE_PATCH, locked=True)
                    .body
                )
            else:
                meta = {"name": secret.name, "labels": {key: text for key, text in labels.items() if text}}
                kind = PRIVATE_SECRET_TYPE if id.is_private else HELM_SECRET_TYPE
                manifest = {"apiVersion": "v1", "kind": "Secret", "metadata": meta, "type": kind, "data": data}
                saved = (
                    self._client_for(id)
                    .request("POST", _path(secret).rpartition("/")[0], _QUERY, manifest, locked=True)
                    .body
                )
        except ApiError as error:
            # The conflict may be with our own first attempt, whose response was lost.
            saved = (self._client_for(id).get_or_none(_path(secret)) if error.is_conflict else None) or {}
            if saved.get("data") != data:
                cause = "something else has changed it since the plan" if error.is_conflict else str(error)
                raise ObjectError(f"{id.title} cannot be saved: {cause}", error.reason) from None
        return replace(revision, version=saved["metadata"]["resourceVersion"])

    def delete(self, id: ReleaseId, revision: StoredRevision) -> None:
        try:
            self._client_for(id).delete(
                _path(id.secret(revision.number)), {"resourceVersion": revision.version}, locked=True
            )
        except ApiError as error:
            if not error.is_not_found:
                raise ObjectError(f"{id.title} cannot be deleted: {error}", error.reason) from None

    def _client_for(self, id: ReleaseId) -> Client:
        return self._private._client if id.is_private else self._client

    def _list(self, namespace: str, ids: Collection[ReleaseId]) -> dict[ReleaseId, History] | Unreadable:
        selector = f"owner in ({','.join(sorted(set(map(_owner, ids))))})"
        if len(ids) <= _NAMED_IN_SELECTOR:
            selector += f",name in ({','.join(sorted({id.name for id in ids}))})"
        try:
            listed = list_objects(self._client, builtin_kinds().known[SECRET], namespace, _LABELS, selector=selector)[0]
        except ApiError as error:
            return Unreadable(str(error), error.is_rbac_denial)
        found: dict[ReleaseId, list[StoredRevision]] = {}
        for secret, meta in listed.items():
            labels = meta["labels"]
            id = ReleaseId(secret.namespace, labels.get("name", ""), labels["owner"] != "helm")
            number = int(text) if (text := labels.get("version", "")).isdecimal() else 0
            if id.secret(number) == secret:
                keys = ("status", metadata.INVENTORY_PROJECT, _TOKEN, _OCCASION)
                status, project, token, occasion = (labels.get(key, "") for key in keys)
                revision = StoredRevision(number, status, project, token, occasion, meta["resourceVersion"])
                found.setdefault(id, []).append(revision)
        return {id: sorted(revisions, key=lambda revision: revision.number) for id, revisions in found.items()}


def _owner(id: ReleaseId) -> str:
    return "gitops" if id.is_private else "helm"


def _path(secret: ObjectId) -> str:
    return f"/api/v1/namespaces/{quote(secret.namespace, safe='')}/secrets/{quote(secret.name, safe='')}"
