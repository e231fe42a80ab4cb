"""Reads many objects in few requests, and never takes one that it could not read for absent."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from msgspec import Struct

from gitops.model import CRD, GroupKind, Manifest, ObjectId, dig
from gitops.reconcile.object_meta import ObjectMeta, summarise
from gitops.reconcile.schema.kinds import Kind
from gitops.reconcile.target import CascadeScan, Unreadable, Wanted
from gitops.targets.cluster.client import JSON, ApiError, Client
from gitops.targets.cluster.discovery import Discovery, list_path, served_version

T = TypeVar("T")
U = TypeVar("U")

_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"
_AT_ONCE = 8
_RESTARTS = 5
_NAMESPACES_LISTED_SINGLY = 3
# They own nothing, and there can be very many.
_NOT_SURVEYED = frozenset({("", "Event"), ("events.k8s.io", "Event"), ("", "ComponentStatus")})


class Form(Struct, Generic[T], frozen=True):
    """How much of each object to fetch and keep."""

    accept_one: str
    accept_list: str
    keep: Callable[[Manifest, ObjectId, str], T]
    page: int
    get_up_to: int  # So few objects are fetched singly.
    items_per_get: int  # One request for one object costs about as much as this many list items.


SUMMARY: Form[ObjectMeta] = Form(
    _METADATA.format(""), _METADATA.format("List"), lambda item, id, _: summarise(item["metadata"], id), 1000, 2, 40
)
WHOLE: Form[Manifest] = Form(
    JSON, JSON, lambda item, id, version: {"apiVersion": version, "kind": id.kind, **item}, 250, 12, 10
)


class _TooMany(Exception):
    """Most of what the list holds is someone else's."""


class ClusterReader:
    def __init__(self, client: Client, discovery: Discovery) -> None:
        self._client, self._discovery = client, discovery

    def fetch(self, wanted: Wanted, form: Form[T]) -> dict[ObjectId, T | Unreadable | None]:
        groups: dict[tuple[GroupKind, str], list[ObjectId]] = {}
        for id, api_version in wanted.items():
            groups.setdefault((id.group_kind, api_version), []).append(id)
        found: dict[ObjectId, T | Unreadable | None] = {}
        lists = []
        for (group_kind, api_version), ids in groups.items():
            kind = self._discovery.kinds().known.get(group_kind)
            if kind is None or not kind.versions:
                found |= dict.fromkeys(ids, self._unserved(group_kind))
            else:
                # A kind whose CRD came back with another scope holds none of the old objects.
                found |= {id: None for id in ids if bool(id.namespace) != kind.namespaced}
                lists.append((kind, served_version(kind, api_version), [id for id in ids if id not in found]))
        for listed in _each(lambda group: self._by_list(*group, form), lists):
            found |= listed
        singles = [(id, api_version) for _, api_version, ids in lists for id in ids if id not in found]
        results = _each(lambda single: self._get(*single, form), singles)
        return found | {id: result for (id, _), result in zip(singles, results, strict=True)}

    def find(self, group_kind: GroupKind, namespace: str) -> list[Manifest] | Unreadable:
        kind = self._discovery.kinds().known.get(group_kind)
        if kind is None or not kind.versions:
            return self._unserved(group_kind) or []
        try:
            return list(self.listing(kind, served_version(kind, ""), namespace, WHOLE)[0].values())
        except ApiError as error:
            return Unreadable(str(error))

    def survey(self, namespaces: Collection[str] | None, only: GroupKind | None) -> CascadeScan:
        survey = CascadeScan([], {})

        def look(kind: Kind) -> None:
            scopes = [""] if namespaces is None else sorted(namespaces)
            for attempt in ([[""]] if len(scopes) > _NAMESPACES_LISTED_SINGLY else []) + [scopes]:
                try:
                    listed = [self.listing(kind, served_version(kind, ""), scope, SUMMARY)[0] for scope in attempt]
                except ApiError as error:
                    # The kind's CRD may have been deleted since discovery, by this very run.
                    if error.status == 404 and self._get(kind.crd_id(), f"{CRD[0]}/v1", SUMMARY) is None:
                        return
                    if attempt is scopes:
                        survey.unread[kind.group, kind.name] = str(error)
                    continue
                everything = (seen for part in listed for seen in part.values())
                survey.objects.extend(
                    seen for seen in everything if namespaces is None or seen.id.namespace in namespaces
                )
                return

        kinds = [
            kind
            for key, kind in self._discovery.kinds().known.items()
            if kind.listable and kind.versions and key not in _NOT_SURVEYED and only in (None, key)
            if kind.namespaced or namespaces is None
        ]
        _each(look, kinds)
        return survey

    def listing(
        self,
        kind: Kind,
        api_version: str,
        namespace: str,
        form: Form[T],
        only: Collection[ObjectId] | None = None,
        selector: str = "",
    ) -> tuple[dict[ObjectId, T], str]:
        """The whole list or an error, never a part of it. And the version that it is at."""
        path, restarts = list_path(kind, api_version, namespace), 0
        query = {"limit": form.page, "labelSelector": selector} if selector else {"limit": form.page}
        found: dict[ObjectId, T] = {}
        token = ""
        while True:
            try:
                page = self._client.get(path, {**query, "continue": token} if token else query, form.accept_list)
            except ApiError as error:
                if error.status != 410 or restarts == _RESTARTS:
                    raise
                found, token, restarts = {}, "", restarts + 1
                continue
            for item in page.get("items") or ():
                meta = item["metadata"]
                id = ObjectId(kind.group, kind.name, meta.get("namespace", ""), meta["name"])
                if only is None or id in only:
                    found[id] = form.keep(item, id, api_version)
            token = dig(page, "metadata", "continue")
            if not token or (only is not None and len(found) == len(only)):
                return found, dig(page, "metadata", "resourceVersion") or ""
            remaining = dig(page, "metadata", "remainingItemCount") or 0
            if only is not None and remaining > form.page + form.items_per_get * len(only):
                raise _TooMany

    def _by_list(
        self, kind: Kind, api_version: str, ids: Sequence[ObjectId], form: Form[T]
    ) -> dict[ObjectId, T | None]:
        """Leaves out the objects that have to be fetched singly."""
        if len(ids) <= form.get_up_to or not kind.listable:
            return {}
        namespaces: dict[str, list[ObjectId]] = {}
        for id in ids:
            namespaces.setdefault(id.namespace, []).append(id)
        scope = ids[0].namespace if len(namespaces) == 1 else ""
        try:
            listed = self.listing(kind, api_version, scope, form, set(ids))[0]
            return {id: listed.get(id) for id in ids}
        except (ApiError, _TooMany):
            parts = _each(
                lambda part: self._by_list(kind, api_version, part, form),
                namespaces.values() if len(namespaces) > 1 else (),
            )
            return {id: result for part in parts for id, result in part.items()}

    def _get(self, id: ObjectId, api_version: str, form: Form[T]) -> T | Unreadable | None:
        try:
            item = self._client.get(self._discovery.object_path(id, api_version), accept=form.accept_one)
        except ApiError as error:
            return None if error.is_absence else Unreadable(str(error))
        return form.keep(item, id, api_version)

    def _unserved(self, group_kind: GroupKind) -> Unreadable | None:
        """No objects are left of a kind whose CRD is gone. But a CRD can also be there and not be served."""
        group, kinds = group_kind[0], self._discovery.kinds()
        if group in kinds.failed_groups:
            return Unreadable(f"the API group {group} does not answer")
        try:
            defined = self.listing(kinds.known[CRD], f"{CRD[0]}/v1", "", SUMMARY)[0]
        except ApiError as error:
            return None if error.lacks_rights else Unreadable(str(error))
        served = {kind.crd_id() for kind in kinds.known.values() if kind.versions}
        for id in defined:
            if id.name.partition(".")[2] == group and id not in served:
                crd = self._get(id, f"{CRD[0]}/v1", WHOLE)
                if isinstance(crd, Unreadable) or dig(crd, "status", "acceptedNames", "kind") == group_kind[1]:
                    return Unreadable(f"{id} exists, but the cluster does not serve it")
        return None


def _each(call: Callable[[T], U], items: Iterable[T]) -> Sequence[U]:
    items = tuple(items)
    if len(items) < 2:
        return [call(item) for item in items]
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        return tuple(pool.map(call, items))
    finally:
        pool.shutdown(cancel_futures=True)
