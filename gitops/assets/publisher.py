"""Uploads an Asset's files to its bucket, and deletes those that are no longer wanted.

A key is recorded before it is uploaded. It is deleted only after all uploads, and only while it has our owner tag.
"""

from __future__ import annotations

import threading
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from msgspec import Struct

from gitops.assets.payload import Bucket, Payload
from gitops.assets.publication import PUBLICATIONS, Publication, PublishedFile, load_publications
from gitops.assets.stores import FileStore, RecordedStore, open_bucket
from gitops.assets.webhooks import run_webhooks
from gitops.core import threads
from gitops.core.reasons import HoldReason
from gitops.core.structs import replace
from gitops.errors import ObjectError
from gitops.reconcile.target import Target
from gitops.sources.remote.login import Login
from gitops.sources.remote.s3 import CONNECTIONS

T = TypeVar("T")


class Publisher(Struct, dict=True):
    target: Target
    project: str
    payloads: Mapping[str, Payload]
    unrendered: Collection[str]  # The Assets that are in Git, but whose files are not known.
    login: Callable[[str], Login] | None  # Takes a `secretRef`. None if the state file stands in for buckets.
    adopt: bool
    stop: threading.Event

    @cached_property
    def publications(self) -> dict[str, Publication]:
        return load_publications(self.target, self.project)

    def etags(self, old: Publication) -> Mapping[str, str]:
        with self._open(old, old.bucket, "BucketUnavailable") as store:
            return store.etags() or {}

    def foreign_keys(self, payload: Payload, etags: Mapping[str, str] | None) -> list[str]:
        """The keys that the Asset would overwrite, and that no Asset created. `etags` is the listing, if known."""
        old = self.publications.get(payload.name)
        recorded = old.files if old and old.bucket.key("") == payload.bucket.key("") else {}
        new = [name for name in payload.files if name not in recorded and (etags is None or name in etags)]
        if self.adopt or self.login is None or not new:
            return []
        with open_bucket(payload.bucket, self.login, "BucketUnavailable") as store:
            present = (store.etags() or {}) if etags is None else etags
            tags = self._in_parallel(store.owner_tag, [name for name in new if name in present])
        return sorted(payload.bucket.prefix + name for name, tag in tags.items() if tag == "")

    def deletable(self, old: Publication) -> dict[Bucket, set[str]]:
        """The leftovers to delete. A key that another Asset wants is left for it to overwrite, so a move has no gap."""
        others = [payload for name, payload in self.payloads.items() if name != old.name and old.leftovers]
        wanted = {key for payload in others for key in payload.keys}
        return {
            leftover.bucket: {name for name in leftover.names if leftover.bucket.key(name) not in wanted}
            for leftover in old.leftovers
        }

    def publish(self, name: str) -> Publication:
        payload = self.payloads[name]
        old = self.publications.get(name) or Publication(name=name, uid=str(uuid.uuid4()), bucket=payload.bucket)
        with self._open(old, payload.bucket, "UploadFailed") as store, TemporaryDirectory(prefix="gitops-") as scratch:
            new = self._upload(payload, old, store, Path(scratch))
        return self._save(self._clean_up(self._save(new.with_leftovers(old.bucket, old.files))))

    def unpublish(self, name: str) -> None:
        if old := self.publications.get(name):
            if self._clean_up(replace(old, files={}).with_leftovers(old.bucket, old.files)).leftovers:
                raise ObjectError("another Asset has yet to take over some of its keys", "CleanupFailed")
            PUBLICATIONS.save(self.target, self.project, name, old, None)
            del self.publications[name]

    def _upload(self, payload: Payload, old: Publication, store: FileStore, scratch: Path) -> Publication:
        bucket, etags = payload.bucket, store.etags()
        if etags is None and not bucket.create:
            raise ObjectError(f"there is no bucket {bucket.name}. Make it, or set create: true", "BucketNotReady")
        recorded = old.files if bucket.key("") == old.bucket.key("") else {}
        intact = {name: file for name, file in recorded.items() if (etags or {}).get(name) == file.etag}
        overwritten = [name for name in payload.files if name in (etags or ()) and name not in intact]
        self._check_ownership(payload, overwritten, recorded, store)
        # If only drift is repaired, the webhooks get only the files that have to be uploaded again.
        old_digests = {name: file.source for name, file in old.files.items()}
        is_repair = old.webhooks == payload.webhook_summaries and old_digests == payload.digests
        inputs = {name: content for name, content in payload.files.items() if not (is_repair and name in intact)}
        outputs, metadata = run_webhooks(payload.name, payload.webhooks, inputs, scratch, self.stop)
        changed = [name for name in outputs if name not in intact or intact[name].digest != outputs[name].digest]
        if etags is None:
            store.create()
        old, tag = self._save(old.with_leftovers(bucket, changed)), old.owner_tag(self.project, bucket)
        stored = {name: (file.size, file.etag) for name, file in intact.items()}
        stored |= self._in_parallel(lambda name: store.put(name, outputs[name], tag), changed)
        files = {name: intact[name] for name in payload.files if name not in inputs}
        for name, content in outputs.items():
            files[name] = PublishedFile(inputs[name].digest, content.digest, *stored[name], metadata.get(name, {}))
        return replace(old, bucket=bucket, webhooks=payload.webhook_summaries, files=dict(sorted(files.items())))

    def _check_ownership(
        self, payload: Payload, overwritten: Collection[str], recorded: Collection[str], store: FileStore
    ) -> None:
        for other in (self.publications[name] for name in self.unrendered if name in self.publications):
            if shared := payload.keys.intersection(map(other.bucket.key, other.files)):
                raise ObjectError(f"the Asset {other.name} has the key {min(shared)[2]} too", "Duplicate")
        for name, tag in self._in_parallel(store.owner_tag, () if self.adopt else overwritten).items():
            key = payload.bucket.prefix + name
            if owner := self._other_owner(payload, key, tag):
                raise ObjectError(f"the Asset {owner} has the key {key} too", "Duplicate")
            if tag == "" and name not in recorded:
                message = f"someone else has put {key} in the bucket. To take it over, pass --adopt"
                raise ObjectError(message, HoldReason.MANAGED_BY_OTHER_TOOL)
            if tag and name not in recorded and (project := tag.partition(":")[0]) != self.project:
                message = f"{name} belongs to project {project}. To take it over, pass --adopt"
                raise ObjectError(message, "OwnedByOtherProject")

    def _other_owner(self, payload: Payload, key: str, tag: str | None) -> str | None:
        """Another Asset that uploaded the key and still wants it, perhaps under another name for the same server."""
        for name, other in self.payloads.items():
            if name == payload.name or name not in self.publications or other.bucket.name != payload.bucket.name:
                continue
            has_its_tag = tag == self.publications[name].owner_tag(self.project, other.bucket)
            if has_its_tag and (*other.bucket.address, key) in other.keys:
                return name
        return None

    def _clean_up(self, old: Publication) -> Publication:
        deletable = self.deletable(old)
        for leftover in old.leftovers:
            bucket, tag = leftover.bucket, old.owner_tag(self.project, leftover.bucket)
            with self._open(old, bucket, "CleanupFailed") as store:
                tags = self._in_parallel(store.owner_tag, leftover.names)
                ours = [name for name in tags if tags[name] == tag]
                deleted = self._in_parallel(store.delete, [name for name in ours if name in deletable[bucket]])
            rest = replace(old, leftovers=tuple(other for other in old.leftovers if other.bucket != bucket))
            old = rest.with_leftovers(bucket, [name for name in ours if name not in deleted])
        return old

    def _open(self, old: Publication, bucket: Bucket, reason: str) -> AbstractContextManager[FileStore]:
        if self.login is None:
            return nullcontext(RecordedStore(old.etags))
        # Prefer the credentials that Git has now, because the recorded ones may no longer work.
        if (payload := self.payloads.get(old.name)) and payload.bucket.address == bucket.address:
            bucket = replace(payload.bucket, prefix=bucket.prefix)
        return open_bucket(bucket, self.login, reason)

    def _save(self, publication: Publication) -> Publication:
        if publication != (old := self.publications.get(publication.name)):
            PUBLICATIONS.save(self.target, self.project, publication.name, old, publication)
            self.publications[publication.name] = publication
        return publication

    def _in_parallel(self, call: Callable[[str], T], names: Iterable[str]) -> dict[str, T]:
        def unless_stopped(name: str) -> tuple[str, T]:
            if self.stop.is_set():
                raise ObjectError("the run was interrupted", "Stopped")
            return name, call(name)

        return dict(threads.parallel_map(unless_stopped, names, CONNECTIONS))
