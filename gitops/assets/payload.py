"""The files of an Asset as its source has them: named and hashed, and not held in memory."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from gitops.assets.spec import Bucket, Webhook
from gitops.errors import SourceError
from gitops.model import ASSET, OUR_API_VERSION, Manifest
from gitops.sources.repository import CommitTree
from gitops.sources.scan import matcher
from gitops.sources.tree import Entry, Tree, blob_hasher, files_below, follow

_CHUNK = 2**20
_LONGEST_KEY = 1024
_DIGITS = 20


class FilterError(SourceError):
    reason = "FilterFailed"


class Content(NamedTuple):
    tree: Tree
    path: str
    digest: str


class Payload(Struct, frozen=True):
    name: str
    bucket: Bucket
    webhooks: Sequence[Webhook]
    files: Mapping[str, Content]

    @property
    def manifest(self) -> Manifest:
        files = {name: content.digest for name, content in self.files.items()}
        return manifest_of(self.name, self.bucket, [webhook.summary for webhook in self.webhooks], files)

    @property
    def keys(self) -> set[tuple[str, str, str]]:
        return {(*self.bucket.place, self.bucket.prefix + name) for name in self.files}


def manifest_of(name: str, bucket: Bucket, webhooks: Sequence[str], files: Mapping[str, str]) -> Manifest:
    """What the planner compares, as it would any object."""
    spec = {"bucket": msgspec.to_builtins(bucket), "webhooks": list(webhooks), "files": files}
    return {"apiVersion": OUR_API_VERSION, "kind": ASSET[1], "metadata": {"name": name}, "spec": spec}


def gather(tree: Tree, start: str, include: Sequence[str], prefix: str) -> dict[str, Content]:
    top, entry = follow(tree, start)
    found = (
        files_below(tree, top, _is_gits, with_hidden=True)
        if entry is Entry.FOLDER
        else [(posixpath.basename(start), top)]
    )
    is_included, files = matcher(include) if include else lambda _: True, {}
    for name, path in (pair for pair in found if is_included(pair[0])):
        try:
            if len((prefix + name).encode()) > _LONGEST_KEY:
                raise SourceError(f"its key would be longer than {_LONGEST_KEY} bytes")
            files[name] = Content(tree, path, digest_of(tree, path))
        except UnicodeError:
            raise FilterError(f"{name.encode(errors='replace').decode()}: a key has to be UTF-8") from None
        except SourceError as error:
            raise type(error)(f"{name}: {error}") from None
    if not files:
        # More often a mistake than a wish to take a site down.
        raise FilterError("include matches no file of its source" if include else "its source has no files")
    return files


def digest_of(tree: Tree, path: str) -> str:
    """The start of the name that Git gives it, so that a commit's files need not be read."""
    if isinstance(tree, CommitTree) and len(known := tree.digest(path) or "") == 40:
        return known[:_DIGITS]
    with tree.stream(path) as (size, read):
        hasher = blob_hasher(size)
        while chunk := read(min(size + 1, _CHUNK)):
            hasher.update(chunk)
    return hasher.hexdigest()[:_DIGITS]


def _is_gits(name: str) -> bool:
    return posixpath.basename(name.rstrip("/")) in (
        ".gitignore",
        ".gitattributes",
        ".gitkeep",
        ".gitmodules",
        ".gitops",
    )
