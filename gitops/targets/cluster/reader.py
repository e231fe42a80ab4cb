"""Reads many objects in few requests. An object that cannot be read is never reported as absent."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from gitops.core.threads import parallel_map
from gitops.model import CRD, GroupKind, Manifest, ObjectId, dig
from gitops.reconcile.object_meta import ObjectMeta, summarise
from gitops.reconcile.schema.kinds import Kind, Kinds, Schema
from gitops.reconcile.target import CascadeScan, Unreadable, Wanted
from gitops.targets.cluster.client import JSON, ApiError, Client
from gitops.targets.cluster.discovery import Discovery, list_path, served_version

T = TypeVar("T")

_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"
_MAX_RESTARTS = 5  # Of a list whose continue token has expired.
_MAX_NAMESPACED_LISTS = 3  # For more namespaces, one cluster-wide list is tried first.
# These kinds own nothing, and there can be very many of them.
_NOT_SCANNED = frozenset({("", "Event"), ("events.k8s.io", "Event"), ("", "ComponentStatus")})


class Projection(Struct, Generic[T], frozen=True):
    """How much of each object to fetch and keep."""

    accept_object: str
    accept_list: str
    convert: Callable[[Manifest, ObjectId, str], T]
    page: int
    max_gets: int  # Up to this many objects are fetched by GET instead of LIST.
    items_per_get: int  # One GET costs about as much as this many list items.


METADATA: Projection[ObjectMeta] = Projection(
    _METADATA.format(""), _METADATA.format("List"), lambda item, id, _: summarise(item["metadata"], id), 1000, 2, 40
)
FULL: Projection[Manifest] = Projection(
    JSON, JSON, lambda item, id, version: {"apiVersion": version, "kind": id.kind, **item}, 250, 12, 10
)


class _ListTooLong(Exception):
    """Most objects in the list are not wanted, so GETs are cheaper."""


class ClusterReader:
    def __init__(self, client: Client) -> None:
        self._client, self._discovery = client, Discovery(client)

    def kinds(self, refresh: bool = False) -> Kinds:
        return self._discovery.kinds(refresh)

    def schema(self, api_version: str, kind: str) -> Schema:
        return self._discovery.schema(api_version, kind)

    def find(self, kind: GroupKind, namespace: str, api_version: str = "") -> list[Manifest] | Unreadable:
        if (served := self._discovery.served(kind)) is None:
            return self._check_unserved(kind) or []
        try:
            return list(list_objects(self._client, served, namespace, FULL, api_version)[0].values())
        except ApiError as error:
            return Unreadable(str(error), error.is_rbac_denial)

    def scan(self, namespaces: Collection[str] | None, only: GroupKind | None = None) -> CascadeScan:
        scan, scopes = CascadeScan([], {}), [""] if namespaces is None else sorted(namespaces)

        def scan_kind(kind: Kind) -> None:
            for attempt in ([""], scopes) if len(scopes) > _MAX_NAMESPACED_LISTS else (scopes,):
                try:
                    lists = [list_objects(self._client, kind, scope, METADATA)[0] for scope in attempt]
                except ApiError as error:
                    # This run may have deleted the kind's CRD since discovery.
                    if error.status == 404 and self._get(kind.crd_id(), "", METADATA) is None:
                        return
                    if attempt is scopes:
                        # Some aggregated APIs claim to be listable, and then refuse every list.
                        is_forbidden = error.is_rbac_denial or error.status in (400, 405)
                        scan.unread[kind.group, kind.name] = Unreadable(str(error), is_forbidden)
                    continue
                found = (meta for listed in lists for meta in listed.values())
                scan.objects.extend(meta for meta in found if namespaces is None or meta.id.namespace in namespaces)
                return

        # A watcher's cached discovery may lack a new kind, or not know that a group has stopped answering.
        current = self._discovery.discover()
        for group in current.failed_groups:
            if only is None or only[0] == group:
                scan.unread[group, ""] = Unreadable(f"the API group {group} does not answer")
        kinds = [
            kind
            for key, kind in {**self._discovery.kinds().known, **current.known}.items()
            if kind.listable and kind.versions and key not in _NOT_SCANNED and only in (None, key)
            if kind.group not in current.failed_groups or key in current.known
            if kind.namespaced or namespaces is None
        ]
        parallel_map(scan_kind, kinds)
        return scan

    def fetch(self, wanted: Wanted, projection: Projection[T]) -> dict[ObjectId, T | Unreadable | None]:
        groups: dict[tuple[GroupKind, str], list[ObjectId]] = {}
        for id, api_version in wanted.items():
            groups.setdefault((id.group_kind, api_version), []).append(id)
        found: dict[ObjectId, T | Unreadable | None] = {}
        lists = []
        for (group_kind, api_version), ids in groups.items():
            if kind := self._discovery.served(group_kind):
                # If a CRD was recreated with another scope, none of its old objects exist.
                found |= {id: None for id in ids if bool(id.namespace) != kind.namespaced}
                lists.append((kind, served_version(kind, api_version), [id for id in ids if id not in found]))
            else:
                found |= dict.fromkeys(ids, self._check_unserved(group_kind))
        for listed in parallel_map(lambda group: self._fetch_by_list(*group, projection), lists):
            found |= listed
        gets = {id: api_version for _, api_version, ids in lists for id in ids if id not in found}
        results = parallel_map(lambda id: self._get(id, gets[id], projection), gets)
        return found | dict(zip(gets, results, strict=True))

    def _fetch_by_list(
        self, kind: Kind, api_version: str, ids: Sequence[ObjectId], projection: Projection[T]
    ) -> dict[ObjectId, T | None]:
        """Omits the objects that need a GET each."""
        if len(ids) <= projection.max_gets or not kind.listable:
            return {}
        by_namespace: dict[str, list[ObjectId]] = {}
        for id in ids:
            by_namespace.setdefault(id.namespace, []).append(id)
        scope = ids[0].namespace if len(by_namespace) == 1 else ""
        try:
            listed = list_objects(self._client, kind, scope, projection, api_version, set(ids))[0]
            return {id: listed.get(id) for id in ids}
        except (ApiError, _ListTooLong):
            groups = by_namespace.values() if len(by_namespace) > 1 else ()
            results = parallel_map(lambda group: self._fetch_by_list(kind, api_version, group, projection), groups)
            return {id: item for result in results for id, item in result.items()}

    def _get(self, id: ObjectId, api_version: str, projection: Projection[T]) -> T | Unreadable | None:
        try:
            item = self._client.get(self._discovery.object_path(id, api_version), accept=projection.accept_object)
        except ApiError as error:
            return None if error.is_not_found else Unreadable(str(error), error.is_rbac_denial)
        return projection.convert(item, id, api_version)

    def _check_unserved(self, group_kind: GroupKind) -> Unreadable | None:
        """None if the kind's CRD is gone, and so are its objects. A CRD can also exist without being served."""
        group, kinds = group_kind[0], self._discovery.kinds()
        if group in kinds.failed_groups:
            return Unreadable(f"the API group {group} does not answer")
        try:
            crds = list_objects(self._client, kinds.known[CRD], "", METADATA)[0]
        except ApiError as error:
            return None if error.is_rbac_denial else Unreadable(str(error))
        served = {kind.crd_id() for kind in kinds.known.values() if kind.versions}
        for id in crds:
            if id.name.partition(".")[2] == group and id not in served:
                crd = self._get(id, "", FULL)
                if isinstance(crd, Unreadable) or dig(crd, "status", "acceptedNames", "kind") == group_kind[1]:
                    return Unreadable(f"{id} exists, but the cluster does not serve it")
        return None


def list_objects(
    client: Client,
    kind: Kind,
    namespace: str,
    projection: Projection[T],
    api_version: str = "",
    only: Collection[ObjectId] | None = None,
    selector: str = "",
) -> tuple[dict[ObjectId, T], str]:
    """Returns the complete list, never a partial one, and its resourceVersion."""
    api_version = served_version(kind, api_version)
    path = list_path(kind, api_version, namespace)
    query = {"limit": projection.page, "labelSelector": selector} if selector else {"limit": projection.page}
    found: dict[ObjectId, T] = {}
    token, restarts = "", 0
    while True:
        try:
            page = client.get(path, {**query, "continue": token} if token else query, projection.accept_list)
        except ApiError as error:
            if error.status != 410 or restarts == _MAX_RESTARTS:
                raise
            found, token, restarts = {}, "", restarts + 1
            continue
        for item in page.get("items") or ():
            meta = item["metadata"]
            id = ObjectId(kind.group, kind.name, meta.get("namespace", ""), meta["name"])
            if only is None or id in only:
                found[id] = projection.convert(item, id, api_version)
        token = dig(page, "metadata", "continue")
        if not token or (only is not None and len(found) == len(only)):
            return found, dig(page, "metadata", "resourceVersion") or ""
        remaining = dig(page, "metadata", "remainingItemCount") or 0
        if only is not None and remaining > projection.page + projection.items_per_get * len(only):
            raise _ListTooLong
