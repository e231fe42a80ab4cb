"""What an Asset publishes: its bucket, its webhooks, and its files, which are hashed but not held in memory."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

import msgspec
from msgspec import Struct

from gitops.core.network import without_credentials
from gitops.errors import SourceError
from gitops.model import ASSET, OUR_API_VERSION, Manifest
from gitops.sources.cache import key_of
from gitops.sources.repository import CommitTree
from gitops.sources.scan import glob_matcher
from gitops.sources.tree import Entry, Tree, blob_hasher, files_below, follow

_CHUNK = 2**20
_MAX_KEY_BYTES = 1024
_DIGITS = 20
_GIT_FILES = (".gitignore", ".gitattributes", ".gitkeep", ".gitmodules", ".gitops")


class FilterError(SourceError):
    reason = "FilterFailed"


class Bucket(Struct, frozen=True, omit_defaults=True, rename="camel"):
    name: str
    endpoint: str = ""  # Empty for AWS.
    prefix: str = ""  # Empty, or ends in a slash.
    region: str = ""
    create: bool = False
    secret_ref: str = ""

    @property
    def address(self) -> tuple[str, str]:
        return self.endpoint, self.name

    @property
    def base_url(self) -> str:
        region = self.region and f".{self.region}"
        top = f"{self.endpoint}/{self.name}" if self.endpoint else f"https://{self.name}.s3{region}.amazonaws.com"
        return f"{top}/{quote(self.prefix)}"

    def key(self, name: str) -> tuple[str, str, str]:
        """Identifies a file among all buckets."""
        return self.endpoint, self.name, self.prefix + name


class Webhook(Struct, frozen=True):
    type: Literal["mutate", "validate", "metadata"]
    url: str
    parameters: dict[str, Any]
    timeout: float

    def __str__(self) -> str:
        return f"the {self.type} webhook {without_credentials(self.url)}"

    @property
    def summary(self) -> str:
        """Changes whenever a setting changes that could change the webhook's answer."""
        return f"{self.type} {without_credentials(self.url)} ({key_of(self.url, self.parameters)[:8]})"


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
    def digests(self) -> dict[str, str]:
        return {name: content.digest for name, content in self.files.items()}

    @property
    def webhook_summaries(self) -> tuple[str, ...]:
        return tuple(webhook.summary for webhook in self.webhooks)

    @property
    def manifest(self) -> Manifest:
        return manifest_of(self.name, self.bucket, self.webhook_summaries, self.digests)

    @property
    def keys(self) -> set[tuple[str, str, str]]:
        return set(map(self.bucket.key, self.files))


def manifest_of(name: str, bucket: Bucket, webhooks: Sequence[str], files: Mapping[str, str]) -> Manifest:
    """The Asset as an object, which the planner compares like any other."""
    spec = {"bucket": msgspec.to_builtins(bucket), "webhooks": list(webhooks), "files": files}
    return {"apiVersion": OUR_API_VERSION, "kind": ASSET[1], "metadata": {"name": name}, "spec": spec}


def base_url_of(manifest: Manifest) -> str:
    return msgspec.convert(manifest["spec"]["bucket"], Bucket).base_url


def collect_files(tree: Tree, start: str, include: Sequence[str], prefix: str) -> dict[str, Content]:
    top, entry = follow(tree, start)
    is_folder = entry is Entry.FOLDER
    found = files_below(tree, top, _is_git_file, with_hidden=True) if is_folder else [(posixpath.basename(start), top)]
    is_included, files = glob_matcher(include) if include else lambda _: True, {}
    for name, path in (pair for pair in found if is_included(pair[0])):
        try:
            if len((prefix + name).encode()) > _MAX_KEY_BYTES:
                raise SourceError(f"its key would be longer than {_MAX_KEY_BYTES} bytes")
            files[name] = Content(tree, path, digest_of(tree, path))
        except UnicodeError:
            raise FilterError(f"{name.encode(errors='replace').decode()}: a key has to be UTF-8") from None
        except SourceError as error:
            raise type(error)(f"{name}: {error}") from None
    if not files:
        # This is more likely a mistake than a wish to take a site down.
        raise FilterError("include matches no file of its source" if include else "its source has no files")
    return files


def digest_of(tree: Tree, path: str) -> str:
    """A prefix of the file's Git blob ID, so that the files of a commit need not be read."""
    if isinstance(tree, CommitTree) and len(known := tree.digest(path) or "") == 40 and not tree.pointer(path):
        return known[:_DIGITS]
    with tree.stream(path) as (size, read):
        hasher = blob_hasher(size)
        while chunk := read(min(size + 1, _CHUNK)):
            hasher.update(chunk)
    return hasher.hexdigest()[:_DIGITS]


def _is_git_file(name: str) -> bool:
    return posixpath.basename(name.rstrip("/")) in _GIT_FILES
