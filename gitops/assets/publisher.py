"""Brings a bucket to an Asset's files, and takes them out again.

A key is on record before it is uploaded. It is deleted only after all uploads, and only while it bears our mark.
"""

from __future__ import annotations

import tempfile
import threading
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from gitops.assets.payload import Payload
from gitops.assets.publication import File, Leftover, Publication, load_publications, save_publication
from gitops.assets.spec import Bucket
from gitops.assets.stores import FileStore, StandIn, open_bucket
from gitops.assets.webhooks import through_webhooks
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
    frozen: Collection[str]  # The Assets that are in Git, and whose files are not known.
    login: Callable[[str], Login] | None  # Given a `secretRef`. None where the state file stands in for buckets.
    adopt: bool
    stop: threading.Event

    @cached_property
    def publications(self) -> dict[str, Publication]:
        return load_publications(self.target, self.project)

    def listing(self, old: Publication) -> Mapping[str, str]:
        with self._open(old, old.bucket, "BucketUnavailable") as store:
            return store.listing() or {}

    def due(self, old: Publication) -> list[Leftover]:
        """What another Asset wants is left for that one to overwrite, so that a move leaves no gap."""
        taken = (
            {key for name, payload in self.payloads.items() if name != old.name for key in payload.keys}
            if old.leftovers
            else ()
        )
        names = (
            [name for name in leftover.names if (*leftover.bucket.place, leftover.bucket.prefix + name) not in taken]
            for leftover in old.leftovers
        )
        return [
            Leftover(leftover.bucket, tuple(its)) for leftover, its in zip(old.leftovers, names, strict=True) if its
        ]

    def publish(self, name: str) -> Publication:
        payload = self.payloads[name]
        old = self.publications.get(name) or Publication(name=name, uid=str(uuid.uuid4()), bucket=payload.bucket)
        with (
            self._open(old, payload.bucket, "UploadFailed") as store,
            tempfile.TemporaryDirectory(prefix="gitops-") as scratch,
        ):
            old, files = self._upload(payload, old, store, Path(scratch))
        new = replace(
            old, bucket=payload.bucket, webhooks=tuple(webhook.summary for webhook in payload.webhooks), files=files
        )
        return self._clean_up(self._save(new.leaving(old.bucket, old.files)))

    def withdraw(self, name: str) -> None:
        if old := self.publications.get(name):
            left = self._clean_up(replace(old, files={}).leaving(old.bucket, old.files), is_last=True)
            if left.leftovers:
                raise ObjectError("another Asset has yet to take over some of its keys", "CleanupFailed")
            save_publication(self.target, self.project, name, None)
            del self.publications[name]

    def _upload(
        self, payload: Payload, old: Publication, store: FileStore, scratch: Path
    ) -> tuple[Publication, dict[str, File]]:
        bucket, listed = payload.bucket, store.listing()
        if listed is None and not bucket.create:
            raise ObjectError(f"there is no bucket {bucket.name}. Make it, or set create: true", "BucketNotReady")
        known = old.files if (bucket.place, bucket.prefix) == (old.bucket.place, old.bucket.prefix) else {}
        intact = {name: file for name, file in known.items() if (listed or {}).get(name) == file.etag}
        there = [name for name in payload.files if name in (listed or ()) and name not in intact]
        self._refuse_others_keys(payload, there, known, store)
        # For a mere repair, the webhooks see only what has to be put back.
        is_repair = old.webhooks == tuple(webhook.summary for webhook in payload.webhooks) and (
            {name: file.source for name, file in old.files.items()} == payload.manifest["spec"]["files"]
        )
        given = {name: content for name, content in payload.files.items() if not (is_repair and name in intact)}
        contents, metadata = through_webhooks(payload.name, payload.webhooks, given, scratch, self.stop)
        changed = [
            name for name, content in contents.items() if name not in intact or intact[name].digest != content.digest
        ]
        if listed is None:
            store.create()
        old, mark = self._save(old.leaving(bucket, changed)), old.mark(self.project, bucket)
        stored = {name: (file.size, file.etag) for name, file in intact.items()}
        stored |= self._each(lambda name: store.put(name, contents[name], mark), changed)
        files = {name: intact[name] for name in payload.files if name not in given}
        files |= {
            name: File(given[name].digest, content.digest, *stored[name], metadata.get(name, {}))
            for name, content in contents.items()
        }
        return old, dict(sorted(files.items()))

    def _refuse_others_keys(
        self, payload: Payload, there: Collection[str], known: Collection[str], store: FileStore
    ) -> None:
        for other in (self.publications[name] for name in self.frozen if name in self.publications):
            if shared := payload.keys & {(*other.bucket.place, other.bucket.prefix + name) for name in other.files}:
                raise ObjectError(f"the Asset {other.name} has the key {min(shared)[2]} too", "Duplicate")
        for name, mark in self._each(store.mark_of, () if self.adopt else there).items():
            # Only the mark shows that two spellings of an endpoint are one server.
            for rival in self._rivals(payload, name, mark or ""):
                raise ObjectError(f"the Asset {rival} has the key {payload.bucket.prefix}{name} too", "Duplicate")
            if mark and name not in known and (project := mark.partition(":")[0]) != self.project:
                raise ObjectError(
                    f"{name} belongs to project {project}. To take it over, pass --adopt", "OwnedByOtherProject"
                )

    def _rivals(self, payload: Payload, name: str, mark: str) -> Iterator[str]:
        for other, wanted in self.payloads.items():
            published, key = self.publications.get(other), payload.bucket.prefix + name
            is_its = published and other != payload.name and mark == published.mark(self.project, wanted.bucket)
            if is_its and wanted.bucket.name == payload.bucket.name and (*wanted.bucket.place, key) in wanted.keys:
                yield other

    def _clean_up(self, old: Publication, is_last: bool = False) -> Publication:
        due = {leftover.bucket: set(leftover.names) for leftover in self.due(old)}
        for leftover in old.leftovers:
            bucket, mark = leftover.bucket, old.mark(self.project, leftover.bucket)
            with self._open(old, bucket, "CleanupFailed") as store:
                ours = [name for name, found in self._each(store.mark_of, leftover.names).items() if found == mark]
                gone = self._each(store.delete, [name for name in ours if name in due.get(bucket, ())])
            rest = replace(old, leftovers=tuple(leftover for leftover in old.leftovers if leftover.bucket != bucket))
            old = rest.leaving(bucket, [name for name in ours if name not in gone])
        return old if is_last else self._save(old)

    def _open(self, old: Publication, bucket: Bucket, reason: str) -> AbstractContextManager[FileStore]:
        if self.login is None:
            return nullcontext(StandIn({name: file.etag for name, file in old.files.items()}))
        # The keys that Git now has for a bucket are those that still work.
        if (payload := self.payloads.get(old.name)) and payload.bucket.place == bucket.place:
            bucket = replace(payload.bucket, prefix=bucket.prefix)
        return open_bucket(bucket, self.login, reason)

    def _save(self, publication: Publication) -> Publication:
        if publication != self.publications.get(publication.name):
            save_publication(self.target, self.project, publication.name, publication)
            self.publications[publication.name] = publication
        return publication

    def _each(self, call: Callable[[str], T], names: Iterable[str]) -> dict[str, T]:
        def unless_stopped(name: str) -> tuple[str, T]:
            if self.stop.is_set():
                raise ObjectError("the run was interrupted", "Stopped")
            return name, call(name)

        pool = ThreadPoolExecutor(CONNECTIONS)
        try:
            return dict(pool.map(unless_stopped, names))
        finally:
            pool.shutdown(cancel_futures=True)
