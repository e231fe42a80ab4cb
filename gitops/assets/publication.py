"""What has been put into a bucket for one Asset. It is stored beside the records. See docs/formats.md."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from gitops.assets.spec import Bucket
from gitops.core.structs import replace
from gitops.reconcile.inventory import decode_stored
from gitops.reconcile.target import Target
from gitops.sources.cache import key_of

FORMAT = 1
ROLE = "files"


class File(Struct, frozen=True, array_like=True):
    source: str  # Its digest before the webhooks,
    digest: str  # and after them.
    size: int
    etag: str
    metadata: dict[str, Any] = {}


class Leftover(Struct, frozen=True):
    """Keys that we may have put there, and that are not known to be published."""

    bucket: Bucket
    names: tuple[str, ...]


class Publication(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    name: str
    uid: str
    bucket: Bucket
    webhooks: tuple[str, ...] = ()
    files: dict[str, File] = {}
    leftovers: tuple[Leftover, ...] = ()

    def mark(self, project: str, bucket: Bucket) -> str:
        """It names the endpoint, so that giving a server another name does not delete what was just put there."""
        return f"{project}:{self.uid}:{key_of(bucket.endpoint)[:8]}"

    def leaving(self, bucket: Bucket, names: Iterable[str]) -> Publication:
        merged = {leftover.bucket: set(leftover.names) for leftover in self.leftovers}
        merged.setdefault(bucket, set()).update(names)
        published = {self.bucket.prefix + name for name in self.files}

        def left(at: Bucket) -> tuple[str, ...]:
            return tuple(
                sorted(
                    name for name in merged[at] if at.place != self.bucket.place or at.prefix + name not in published
                )
            )

        return replace(self, leftovers=tuple(Leftover(at, names) for at in merged if (names := left(at))))


def load_publications(target: Target, project: str) -> dict[str, Publication]:
    found = (
        decode_stored(data, Publication, FORMAT, "The record of an Asset") for data in target.load_notes(project, ROLE)
    )
    return {publication.name: publication for publication in found}


def save_publication(target: Target, project: str, name: str, publication: Publication | None) -> None:
    target.revise_note(project, ROLE, name, lambda _: msgspec.json.encode(publication) if publication else None)
