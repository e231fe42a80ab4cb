"""Where an Asset's files go: to an S3 bucket, or nowhere if the state file stands in for it."""

from __future__ import annotations

import base64
import hashlib
import mimetypes
import posixpath
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from msgspec import Struct

from gitops.assets.payload import Bucket, Content
from gitops.errors import ObjectError, SourceError
from gitops.sources.remote.login import Login
from gitops.sources.remote.s3 import s3_client
from gitops.sources.tree import Stream, blob_hasher

PART_BYTES = 8 * 2**20
_MAX_PARTS, _PARTS_AT_ONCE = 10_000, 4
_OWNER_TAG = "gitops-owner"
# What Python's table lacks or has wrong. The system's table is not read, so that every machine gives the same type.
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


class RecordedStore(Struct):
    """Stands in for a bucket, and has exactly the files that were recorded."""

    recorded: Mapping[str, str]

    def etags(self) -> Mapping[str, str] | None:
        return self.recorded

    def create(self) -> None:
        """The bucket is assumed to exist."""

    def put(self, name: str, content: Content, tag: str) -> tuple[int, str]:
        with content.tree.stream(content.path) as stream:
            return stream.size, content.digest

    def owner_tag(self, name: str) -> str | None:
        return None

    def delete(self, name: str) -> None:
        """Nothing was uploaded."""


class S3Store:
    """File names are relative to the bucket's prefix."""

    def __init__(self, client: Any, bucket: Bucket) -> None:
        self._client, self._bucket = client, bucket
        self._multipart_lock = threading.Lock()

    def etags(self) -> Mapping[str, str] | None:
        """None if the bucket does not exist."""
        prefix = self._bucket.prefix
        try:
            pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket.name, Prefix=prefix)
            rows = (row for page in pages for row in page.get("Contents", ()))
            return {row["Key"].removeprefix(prefix): row["ETag"].strip('"') for row in rows}
        except self._client.exceptions.NoSuchBucket:
            return None

    def create(self) -> None:
        region = self._client.meta.region_name
        # S3 rejects us-east-1 as a LocationConstraint.
        where = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        with suppress(self._client.exceptions.BucketAlreadyOwnedByYou):
            self._client.create_bucket(Bucket=self._bucket.name, **where)

    def put(self, name: str, content: Content, tag: str) -> tuple[int, str]:
        """Returns the size and the ETag."""
        from boto3.s3.transfer import TransferConfig

        content_type = _content_types().get(posixpath.splitext(name)[1].lower(), "application/octet-stream")
        extra_args = {"ContentType": content_type, "Metadata": {_OWNER_TAG: tag}}
        with content.tree.stream(content.path) as stream:
            reader = _VerifyingReader(stream, content.digest, name)
            if stream.size <= PART_BYTES:
                md5 = base64.b64encode(hashlib.md5(data := reader.read(), usedforsecurity=False).digest()).decode()
                answer = self._client.put_object(**self._at(name), Body=data, ContentMD5=md5, **extra_args)
                return stream.size, answer["ETag"].strip('"')
            part_bytes = max(PART_BYTES, -(-stream.size // _MAX_PARTS))
            config = TransferConfig(PART_BYTES, _PARTS_AT_ONCE, part_bytes, preferred_transfer_client="classic")
            config.max_in_memory_upload_chunks = _PARTS_AT_ONCE
            with self._multipart_lock:
                self._client.upload_fileobj(reader, **self._at(name), ExtraArgs=extra_args, Config=config)
        return stream.size, self._client.head_object(**self._at(name))["ETag"].strip('"')

    def owner_tag(self, name: str) -> str | None:
        """None if the key does not exist, and empty if it has no tag."""
        try:
            found = self._client.head_object(**self._at(name))["Metadata"]
        except self._client.exceptions.ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] == 404:
                return None
            raise
        return next((str(text) for key, text in found.items() if key.lower() == _OWNER_TAG), "")

    def delete(self, name: str) -> None:
        self._client.delete_object(**self._at(name))

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket.name, "Key": self._bucket.prefix + name}


FileStore = S3Store | RecordedStore


class _VerifyingReader:
    """Fails before it returns the last byte, if the file has changed since the plan was made."""

    def __init__(self, stream: Stream, digest: str, name: str) -> None:
        self._read, self._left, self._digest, self._name = stream.read, stream.size, digest, name
        self._hasher = blob_hasher(stream.size)

    def read(self, limit: int = -1) -> bytes:
        wanted, chunks = self._left if limit < 0 else min(limit, self._left), []
        while wanted and (chunk := self._read(wanted)):
            self._hasher.update(chunk)
            chunks.append(chunk)
            wanted, self._left = wanted - len(chunk), self._left - len(chunk)
        if wanted or not (self._left or self._hasher.hexdigest().startswith(self._digest)):
            raise SourceError(f"{self._name} has changed since the plan was made")
        return b"".join(chunks)


@contextmanager
def open_bucket(bucket: Bucket, login: Callable[[str], Login], reason: str) -> Iterator[FileStore]:
    """Any failure inside the `with` block becomes an ObjectError with that reason."""

    def failure(code: str, cause: str) -> ObjectError:
        return ObjectError(f"{bucket.base_url}: {cause}", "BucketNotReady" if code == "NoSuchBucket" else reason)

    try:
        with s3_client(bucket.endpoint, bucket.region, login(bucket.secret_ref), failure) as client:
            yield S3Store(client, bucket)
    except SourceError as error:
        raise failure("", str(error)) from None


@cache
def _content_types() -> dict[str, str]:
    ours = {suffix: name for name, suffixes in _TYPES.items() for suffix in suffixes.split()}
    return mimetypes.MimeTypes().types_map[True] | ours
