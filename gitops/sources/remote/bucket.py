"""The objects under a prefix of an S3 bucket."""

from __future__ import annotations

import hashlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gitops.errors import FetchError, SourceError
from gitops.model import encode
from gitops.sources import limits
from gitops.sources.remote.login import Login
from gitops.sources.remote.packs import PackedTree, Packer, packed
from gitops.sources.remote.s3 import s3_client

_AT_ONCE = 8


def fetch_prefix(endpoint: str, region: str, bucket: str, prefix: str, login: Login) -> tuple[PackedTree, str]:
    """The digest is of the listing. Each object is then asked for by its ETag, so the two cannot come apart."""
    folder = prefix if not prefix or prefix.endswith("/") else f"{prefix}/"

    def fill(packer: Packer) -> None:
        def open_object(row: dict[str, Any]) -> Any:
            return client.get_object(Bucket=bucket, Key=row["Key"], IfMatch=row["ETag"])["Body"]

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            for start in range(0, len(rows), _AT_ONCE):
                batch = rows[start : start + _AT_ONCE]
                for row, body in zip(batch, pool.map(open_object, batch), strict=True):
                    packer.add(row["Key"].removeprefix(folder), body)

    with s3_client(
        endpoint, region, login, lambda _, cause: FetchError(f"the bucket {bucket} cannot be read: {cause}")
    ) as client:
        rows = _listing(client, bucket, folder)
        digest = "sha256:" + hashlib.sha256(encode([(row["Key"], row["ETag"]) for row in rows])).hexdigest()
        return packed([digest, folder], fill), digest


def _listing(client: Any, bucket: str, folder: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=folder):
        rows += (row for row in page.get("Contents", ()) if not row["Key"].endswith("/"))
        if len(rows) > limits.MAX_ARCHIVE_FILES:
            raise SourceError(limits.TOO_MANY_FILES)
    if sum(row["Size"] for row in rows) > limits.MAX_ARCHIVE_BYTES:
        raise SourceError(limits.ARCHIVE_TOO_LARGE)
    if not rows:
        raise FetchError(f"the bucket {bucket} has nothing under {folder or 'its top'}")
    return rows
