"""Where files are put: a bucket, or nowhere when the state file stands in for one."""

from __future__ import annotations

import base64
import hashlib
import mimetypes
import posixpath
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, Protocol

from gitops.assets.payload import Content
from gitops.assets.spec import Bucket
from gitops.errors import ObjectError, SourceError
from gitops.sources.remote.login import Login
from gitops.sources.remote.s3 import s3_client
from gitops.sources.tree import Stream, blob_hasher

PART_BYTES = 8 * 2**20
_MOST_PARTS, _PARTS_AT_ONCE = 10_000, 4
_MARK = "gitops-owner"
# What Python's own table lacks or has wrong. The system's is not read, so that every machine agrees.
_TYPES = {
    "text/markdown": ".md .markdown",
    "text/javascript": ".js .mjs",
    "text/x-rst": ".rst",
    "application/yaml": ".yaml .yml",
    "application/json": ".map",
    "application/toml": ".toml",
    "application/xml": ".xml",
    "application/gzip": ".gz .tgz",
    "image/webp": ".webp",
    **{f"font/{name}": f".{name}" for name in ("woff", "woff2", "ttf", "otf")},
}


class FileStore(Protocol):
    """Names are beneath the bucket's prefix."""

    def listing(self) -> Mapping[str, str] | None:
        """The ETag of each name. None if there is no such bucket."""

    def create(self) -> None: ...

    def put(self, name: str, content: Content, mark: str) -> tuple[int, str]:
        """Gives its size and its ETag."""

    def mark_of(self, name: str) -> str | None:
        """None if it is not there, and empty if it has none."""

    def delete(self, name: str) -> None: ...


class StandIn:
    """It holds just what is on record."""

    def __init__(self, recorded: Mapping[str, str]) -> None:
        self._recorded = recorded

    def listing(self) -> Mapping[str, str] | None:
        return self._recorded

    def create(self) -> None:
        """It is taken to exist."""

    def put(self, name: str, content: Content, mark: str) -> tuple[int, str]:
        with content.tree.stream(content.path) as stream:
            return stream.size, content.digest

    def mark_of(self, name: str) -> str | None:
        return None

    def delete(self, name: str) -> None:
        """Nothing was put anywhere."""


class S3:
    def __init__(self, client: Any, bucket: Bucket) -> None:
        self._client, self._bucket = client, bucket
        self._one_large_file = threading.Lock()

    def listing(self) -> Mapping[str, str] | None:
        prefix = self._bucket.prefix
        try:
            pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket.name, Prefix=prefix)
            return {
                row["Key"].removeprefix(prefix): row["ETag"].strip('"')
                for page in pages
                for row in page.get("Contents", ())
            }
        except self._client.exceptions.NoSuchBucket:
            return None

    def create(self) -> None:
        region = self._client.meta.region_name
        # The oldest region is the one that must not be named.
        where = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        with suppress(self._client.exceptions.BucketAlreadyOwnedByYou):
            self._client.create_bucket(Bucket=self._bucket.name, **where)

    def put(self, name: str, content: Content, mark: str) -> tuple[int, str]:
        from boto3.s3.transfer import TransferConfig

        about = {"ContentType": content_type(name), "Metadata": {_MARK: mark}}
        with content.tree.stream(content.path) as stream:
            reader = _Checked(stream, content.digest, name)
            if stream.size <= PART_BYTES:
                md5 = base64.b64encode(hashlib.md5(data := reader.read(), usedforsecurity=False).digest()).decode()
                answer = self._client.put_object(**self._at(name), Body=data, ContentMD5=md5, **about)
                return stream.size, answer["ETag"].strip('"')
            config = TransferConfig(
                PART_BYTES,
                _PARTS_AT_ONCE,
                max(PART_BYTES, -(-stream.size // _MOST_PARTS)),
                preferred_transfer_client="classic",
            )
            config.max_in_memory_upload_chunks = _PARTS_AT_ONCE
            with self._one_large_file:
                self._client.upload_fileobj(reader, **self._at(name), ExtraArgs=about, Config=config)
        return stream.size, self._client.head_object(**self._at(name))["ETag"].strip('"')

    def mark_of(self, name: str) -> str | None:
        try:
            found = self._client.head_object(**self._at(name))["Metadata"]
        except self._client.exceptions.ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] == 404:
                return None
            raise
        return next((str(text) for key, text in found.items() if key.lower() == _MARK), "")

    def delete(self, name: str) -> None:
        self._client.delete_object(**self._at(name))

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket.name, "Key": self._bucket.prefix + name}


class _Checked:
    """Fails before the last byte is handed over, if the file is no longer the one that was planned with."""

    def __init__(self, stream: Stream, digest: str, name: str) -> None:
        self._read, self._left, self._digest, self._name = stream.read, stream.size, digest, name
        self._hasher = blob_hasher(stream.size)

    def read(self, most: int = -1) -> bytes:
        wanted, chunks = self._left if most < 0 else min(most, self._left), []
        while wanted and (chunk := self._read(wanted)):
            self._hasher.update(chunk)
            chunks.append(chunk)
            wanted, self._left = wanted - len(chunk), self._left - len(chunk)
        if wanted or not (self._left or self._hasher.hexdigest().startswith(self._digest)):
            raise SourceError(f"{self._name} has changed since the plan was made")
        return b"".join(chunks)


@contextmanager
def open_bucket(bucket: Bucket, login: Callable[[str], Login], reason: str) -> Iterator[FileStore]:
    """Whatever fails within is an ObjectError with that reason."""

    def failure(code: str, cause: str) -> ObjectError:
        return ObjectError(f"{bucket.base_url}: {cause}", "BucketNotReady" if code == "NoSuchBucket" else reason)

    try:
        with s3_client(bucket.endpoint, bucket.region, login(bucket.secret_ref), failure) as client:
            yield S3(client, bucket)
    except SourceError as error:
        raise failure("", str(error)) from None


def content_type(name: str) -> str:
    return _types().get(posixpath.splitext(name)[1].lower(), "application/octet-stream")


@cache
def _types() -> dict[str, str]:
    ours = {suffix: name for name, suffixes in _TYPES.items() for suffix in suffixes.split()}
    return mimetypes.MimeTypes().types_map[True] | ours
