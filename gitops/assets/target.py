"""Buckets as a target. To the planner an Asset is an ordinary object, whose live state is read from its bucket."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gitops.assets.payload import manifest_of
from gitops.assets.publication import Publication
from gitops.assets.publisher import Publisher
from gitops.core import metadata
from gitops.errors import ObjectError
from gitops.model import ASSET, OUR_API_VERSION, Manifest, ObjectId
from gitops.reconcile.assets import ALTERED
from gitops.reconcile.health.rules import HEALTHY, Health
from gitops.reconcile.object_meta import ObjectMeta, summarise
from gitops.reconcile.schema.kinds import Schema, unknown_schema
from gitops.reconcile.target import Preview, Unreadable, Wanted, Write
from gitops.sources.cache import key_of

_LISTED_AT_ONCE = 4


class TargetWithBuckets:
    """Passes other objects to the cluster's target. It lasts for one plan or one apply, and lists each prefix once."""

    def __init__(self, publisher: Publisher) -> None:
        self._inner, self._publisher = publisher.target, publisher
        self._live: dict[ObjectId, Manifest | Unreadable | None] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def schema(self, api_version: str, kind: str) -> Schema:
        return unknown_schema() if api_version == OUR_API_VERSION else self._inner.schema(api_version, kind)

    def read_metadata(self, wanted: Wanted) -> dict[ObjectId, ObjectMeta | Unreadable | None]:
        found = self._assets(wanted).items()
        assets = {id: self.metadata_of(live, id) if isinstance(live, dict) else live for id, live in found}
        return self._inner.read_metadata(_without_assets(wanted)) | assets

    def read(self, wanted: Wanted) -> dict[ObjectId, Manifest | Unreadable | None]:
        return self._inner.read(_without_assets(wanted)) | self._assets(wanted)

    def metadata_of(self, live: Manifest, id: ObjectId) -> ObjectMeta:
        if id.group_kind == ASSET:
            return summarise(live["metadata"], id, key_of(live)[:16])
        return self._inner.metadata_of(live, id)

    def health(self, live: Manifest) -> Health:
        return HEALTHY if live["apiVersion"] == OUR_API_VERSION else self._inner.health(live)

    def preview(self, write: Write, live: Manifest | None, ask_server: bool) -> Preview:
        if write.id.group_kind == ASSET:
            return Preview(write, live, write.manifest, checked=False)
        return self._inner.preview(write, live, ask_server)

    def apply(self, write: Write) -> Manifest:
        if write.id.group_kind != ASSET:
            return self._inner.apply(write)
        new = self._publisher.publish(write.id.name)
        self._live[write.id] = live = self._as_object(new, new.etags)
        return live

    def delete(self, meta: ObjectMeta) -> bool:
        if meta.id.group_kind != ASSET:
            return self._inner.delete(meta)
        self._publisher.unpublish(meta.id.name)
        return True

    def _assets(self, wanted: Wanted) -> dict[ObjectId, Manifest | Unreadable | None]:
        ids = [id for id in wanted if id.group_kind == ASSET]
        if unread := [id for id in ids if id not in self._live]:
            recorded = [self._publisher.publications.get(id.name) for id in unread]
            with ThreadPoolExecutor(_LISTED_AT_ONCE) as pool:
                self._live.update(zip(unread, pool.map(self._read_bucket, recorded), strict=True))
        return {id: self._live[id] for id in ids}

    def _read_bucket(self, old: Publication | None) -> Manifest | Unreadable | None:
        if old is None:
            return None
        payload = self._publisher.payloads.get(old.name)
        try:
            # A move to another bucket must work even if the old one is unreachable.
            is_staying = payload is not None and payload.bucket.address == old.bucket.address
            return self._as_object(old, self._publisher.etags(old) if is_staying else old.etags)
        except ObjectError as error:
            return Unreadable(str(error))

    def _as_object(self, publication: Publication, listed: Mapping[str, str]) -> Manifest:
        present = {name: file for name, file in publication.files.items() if name in listed}
        files = {name: file.source if listed[name] == file.etag else ALTERED for name, file in present.items()}
        manifest = manifest_of(publication.name, publication.bucket, publication.webhooks, files)
        if count := sum(map(len, self._publisher.deletable(publication).values())):
            manifest["spec"]["keysToCleanUp"] = count
        manifest["metadata"]["uid"] = publication.uid
        return metadata.with_owner(manifest, self._publisher.project, ObjectId(*ASSET, "", publication.name))


def _without_assets(wanted: Wanted) -> Wanted:
    return {id: version for id, version in wanted.items() if id.group_kind != ASSET}
