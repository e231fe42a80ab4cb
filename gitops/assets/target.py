"""Buckets as a target. To the planner an Asset is an ordinary object, whose live state is read from its bucket."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from typing import TypeVar

from gitops.assets.payload import Payload, manifest_of
from gitops.assets.publication import Publication
from gitops.assets.publisher import Publisher
from gitops.core import metadata, threads
from gitops.core.background import Background
from gitops.core.reasons import OutcomeReason
from gitops.core.wording import listed
from gitops.errors import ObjectError, PendingError
from gitops.model import ASSET, OUR_API_VERSION, Manifest, ObjectId
from gitops.reconcile.assets import ALTERED
from gitops.reconcile.forwarding import ForwardingTarget
from gitops.reconcile.health.verdict import HEALTHY, Health
from gitops.reconcile.object_meta import ObjectMeta, OtherTool, summarise
from gitops.reconcile.schema.kinds import Schema, unknown_schema
from gitops.reconcile.target import Preview, TargetWriter, Unreadable, Wanted, Write
from gitops.sources.cache import key_of

T = TypeVar("T")

_LISTED_AT_ONCE = 4


class TargetWithBuckets(ForwardingTarget):
    """Passes other objects to the cluster's target. It lasts for one plan or one apply, and lists each prefix once."""

    def __init__(self, inner: TargetWriter, publisher: Publisher, background: Background | None) -> None:
        super().__init__(inner)
        self._publisher, self._background = publisher, background
        self._live: dict[ObjectId, Manifest | Unreadable | None] = {}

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
            keys = live["metadata"].get("foreignKeys")
            other = OtherTool(f"someone else, who put {listed(keys, 3)} in the bucket") if keys else None
            return summarise(live["metadata"], id, key_of(live)[:16])._replace(tool=other)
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
        new = self._write(write.id.name, key_of(write.manifest), self._publisher.publish)
        self._live[write.id] = live = self._as_object(new, new.etags)
        return live

    def delete(self, planned: ObjectMeta) -> bool:
        if planned.id.group_kind != ASSET:
            return self._inner.delete(planned)
        self._write(planned.id.name, "delete", self._publisher.unpublish)
        return True

    def _assets(self, wanted: Wanted) -> dict[ObjectId, Manifest | Unreadable | None]:
        ids = [id for id in wanted if id.group_kind == ASSET]
        if unread := [id for id in ids if id not in self._live]:
            found = threads.parallel_map(self._read, (id.name for id in unread), _LISTED_AT_ONCE)
            self._live.update(zip(unread, found, strict=True))
        return {id: self._live[id] for id in ids}

    def _write(self, name: str, version: str, write: Callable[[str], T]) -> T:
        """Under `watch`, a slow write goes on in the background, and a later cycle collects its result here."""
        if self._background is None:
            return write(name)
        try:
            while True:
                written, result = self._background.run(self._job(name), lambda: (version, write(name)), "")
                if written == version:
                    return result
        except PendingError:
            raise ObjectError("it is still being published", OutcomeReason.PREEMPTED) from None

    def _job(self, name: str) -> Hashable:
        return "write", id(self._publisher.target), name

    def _read(self, name: str) -> Manifest | Unreadable | None:
        old, payload = self._publisher.publications.get(name), self._publisher.payloads.get(name)
        if self._background is None:
            return self._read_bucket(old, payload)
        if (job := self._background.jobs.get(self._job(name))) and not job.is_done:
            return Unreadable("it is still being published", is_pending=True)
        key = "read", id(self._publisher.target), name, key_of(old, payload and payload.manifest)
        try:
            live = self._background.run(key, lambda: self._read_bucket(old, payload), "")
        except PendingError:
            return Unreadable("its bucket is slow to answer", is_pending=True)
        # The extra field makes the plan write once more, which collects the job's result and records it.
        return live | {"spec": live["spec"] | {"justPublished": True}} if job and isinstance(live, dict) else live

    def _read_bucket(self, old: Publication | None, payload: Payload | None) -> Manifest | Unreadable | None:
        # A move to another bucket must work even if the old one is unreachable.
        is_staying = old is not None and payload is not None and payload.bucket.address == old.bucket.address
        try:
            etags = self._publisher.etags(old) if old and is_staying else None
        except ObjectError as error:
            return Unreadable(str(error))
        live = self._as_object(old, old.etags if etags is None else etags) if old else None
        # If the new bucket cannot be read now, the upload fails or checks again.
        with suppress(ObjectError):
            listing = etags if old and payload and old.bucket.prefix == payload.bucket.prefix else None
            if payload and (keys := self._publisher.foreign_keys(payload, listing)):
                live = live or manifest_of(payload.name, payload.bucket, payload.webhook_summaries, {})
                live["metadata"] = {"uid": "", **live["metadata"], "foreignKeys": keys}
        return live

    def _as_object(self, publication: Publication, etags: Mapping[str, str]) -> Manifest:
        present = {name: file for name, file in publication.files.items() if name in etags}
        files = {name: file.source if etags[name] == file.etag else ALTERED for name, file in present.items()}
        manifest = manifest_of(publication.name, publication.bucket, publication.webhooks, files)
        if count := sum(map(len, self._publisher.deletable(publication).values())):
            manifest["spec"]["keysToCleanUp"] = count
        manifest["metadata"]["uid"] = publication.uid
        return metadata.with_owner(manifest, self._publisher.project, ObjectId(*ASSET, "", publication.name))


def _without_assets(wanted: Wanted) -> Wanted:
    return {id: version for id, version in wanted.items() if id.group_kind != ASSET}
