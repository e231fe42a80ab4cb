"""The stored list of what one Asset has put into a bucket. It is kept beside the inventories. See docs/formats.md."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from gitops.assets.payload import Bucket
from gitops.core.structs import replace
from gitops.inventory.notes import Notes
from gitops.reconcile.target import ProjectStore
from gitops.sources.cache import key_of

FORMAT = 1


class PublishedFile(Struct, frozen=True, array_like=True):
    source: str  # Its digest before the webhooks.
    digest: str  # Its digest after them.
    size: int
    etag: str
    metadata: dict[str, Any] = {}


class Leftover(Struct, frozen=True):
    """Keys that we may have uploaded, but that are not among the published files."""

    bucket: Bucket
    names: tuple[str, ...]


class Publication(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    name: str
    uid: str
    bucket: Bucket
    webhooks: tuple[str, ...] = ()
    files: dict[str, PublishedFile] = {}
    leftovers: tuple[Leftover, ...] = ()

    @property
    def etags(self) -> dict[str, str]:
        return {name: file.etag for name, file in self.files.items()}

    def owner_tag(self, project: str, bucket: Bucket) -> str:
        """Includes the endpoint, so that renaming a server does not delete what was just uploaded by the new name."""
        return f"{project}:{self.uid}:{key_of(bucket.endpoint)[:8]}"

    def with_leftovers(self, bucket: Bucket, names: Iterable[str]) -> Publication:
        """Adds the names to the leftovers, and drops every leftover that is a published file."""
        merged = {leftover.bucket: set(leftover.names) for leftover in self.leftovers}
        merged.setdefault(bucket, set()).update(names)
        published, leftovers = set(map(self.bucket.key, self.files)), []
        for other, candidates in merged.items():
            if left := sorted(name for name in candidates if other.key(name) not in published):
                leftovers.append(Leftover(other, tuple(left)))
        return replace(self, leftovers=tuple(leftovers))


PUBLICATIONS = Notes("files", Publication, FORMAT, "The record of an Asset")


def load_publications(target: ProjectStore, project: str) -> dict[str, Publication]:
    return {publication.name: publication for publication in PUBLICATIONS.load(target, project)}
