"""The objects under a prefix of an S3 bucket."""

from __future__ import annotations

import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from gitops.errors import FetchError, SourceError, UnavailableError
from gitops.model import encode
from gitops.sources import limits
from gitops.sources.programs import staged
from gitops.sources.remote.login import Login
from gitops.sources.remote.packs import PackedTree, Packer, packed

_AT_ONCE = 8


def fetch_prefix(endpoint: str, region: str, bucket: str, prefix: str, login: Login) -> tuple[PackedTree, str]:
    """The digest is of the listing. Each object is then asked for by its ETag, so the two cannot come apart."""
    try:
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise UnavailableError('S3 sources need boto3. Install it with: pip install "gitops-reconciler[s3]"') from None
    folder = prefix if not prefix or prefix.endswith("/") else f"{prefix}/"

    def fill(packer: Packer) -> None:
        def open_object(row: dict[str, Any]) -> Any:
            return client.get_object(Bucket=bucket, Key=row["Key"], IfMatch=row["ETag"])["Body"]

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            for start in range(0, len(rows), _AT_ONCE):
                batch = rows[start : start + _AT_ONCE]
                for row, body in zip(batch, pool.map(open_object, batch), strict=True):
                    packer.add(row["Key"].removeprefix(folder), body)

    try:
        with staged({"ca.crt": login.certificates}) as scratch:
            authority = str(scratch / "ca.crt") if login.certificates else None
            with closing(_client(endpoint, region, login, authority)) as client:
                rows = _listing(client, bucket, folder)
                digest = "sha256:" + hashlib.sha256(encode([(row["Key"], row["ETag"]) for row in rows])).hexdigest()
                return packed([digest, folder], fill), digest
    except ClientError as error:
        raise FetchError(f"the bucket {bucket} cannot be read: {error.response['Error'].get('Code')}") from None
    except (BotoCoreError, ValueError) as error:
        raise FetchError(f"the bucket {bucket} cannot be read: {error}") from None


def _client(endpoint: str, region: str, login: Login, authority: str | None) -> Any:
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config

    session = boto3.Session(
        login.value("accesskey", "accessKey", "AWS_ACCESS_KEY_ID") or None,
        login.value("secretkey", "secretKey", "AWS_SECRET_ACCESS_KEY") or None,
        login.value("AWS_SESSION_TOKEN") or None,
    )
    is_anonymous = login.is_withheld or session.get_credentials() is None
    config = Config(
        connect_timeout=10,
        read_timeout=30,
        retries={"total_max_attempts": 3, "mode": "standard"},
        signature_version=UNSIGNED if is_anonymous else None,
    )
    region = region or session.region_name or "us-east-1"
    return session.client("s3", region, endpoint_url=endpoint or None, verify=authority, config=config)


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
