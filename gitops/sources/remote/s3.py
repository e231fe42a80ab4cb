"""The S3 client for sources and Assets, and the download of a bucket prefix."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from typing import Any

from gitops.core import threads
from gitops.errors import FetchError, GitopsError
from gitops.model import encode
from gitops.sources import limits
from gitops.sources.remote.login import Login
from gitops.sources.remote.packs import PackedTree, Packer, build_pack
from gitops.sources.temp_files import temp_folder

CONNECTIONS = 16
_PARALLEL_DOWNLOADS = 8


@contextmanager
def s3_client(endpoint: str, region: str, login: Login, failure: Callable[[str, str], GitopsError]) -> Iterator[Any]:
    """`failure(code, cause)` builds the error to raise. `code` is S3's error code, or empty if S3 did not answer."""
    try:
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise failure("", 'S3 needs boto3. Install it with: pip install "gitops-reconciler[s3]"') from None
    try:
        with temp_folder({"ca.crt": login.certificates}) as scratch:
            ca_file = str(scratch / "ca.crt") if login.certificates else None
            with closing(_client(endpoint, region, login, ca_file)) as client:
                yield client
    except ClientError as error:
        code, message = (str(error.response.get("Error", {}).get(key) or "") for key in ("Code", "Message"))
        raise failure(code, f"{code}: {message}".strip(": ")) from None
    except UnicodeEncodeError:
        # Python's own message would quote part of the password.
        raise failure("", "boto3 cannot encode a name, a key or the proxy's password. Use only ASCII in it") from None
    except (BotoCoreError, ValueError) as error:
        raise failure("", str(error)) from None


def _client(endpoint: str, region: str, login: Login, ca_file: str | None) -> Any:
    import boto3
    import botocore.session
    from botocore import UNSIGNED
    from botocore.config import Config

    core = botocore.session.get_session()
    session = boto3.Session(
        login.value("accesskey", "accessKey", "AWS_ACCESS_KEY_ID") or None,
        login.value("secretkey", "secretKey", "AWS_SECRET_ACCESS_KEY") or None,
        login.value("AWS_SESSION_TOKEN") or None,
        botocore_session=core,
    )
    core.register_component("data_loader", _model_loader())
    is_anonymous = login.is_withheld or session.get_credentials() is None
    config = Config(
        connect_timeout=10,
        read_timeout=30,
        retries={"total_max_attempts": 3, "mode": "standard"},
        signature_version=UNSIGNED if is_anonymous else None,
        max_pool_connections=CONNECTIONS,
        # Many servers that speak S3 lack the newer checksums.
        request_checksum_calculation="when_required",
    )
    # We read no timestamps, and parsing them is most of the cost of a listing. Credential expiry is parsed elsewhere.
    core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    region = region or session.region_name or "us-east-1"
    return session.client("s3", region, endpoint_url=endpoint or None, verify=ca_file, config=config)


@cache
def _model_loader() -> Any:
    """It keeps the description of S3, which takes a tenth of a second to read. A watcher makes many clients."""
    from botocore.loaders import create_loader

    return create_loader()


def fetch_prefix(endpoint: str, region: str, bucket: str, prefix: str, login: Login) -> tuple[PackedTree, str]:
    """The digest covers the listing. Objects are requested by ETag, so their content always matches it."""
    folder = prefix if not prefix or prefix.endswith("/") else f"{prefix}/"

    def open_object(row: dict[str, Any]) -> Any:
        return client.get_object(Bucket=bucket, Key=row["Key"], IfMatch=row["ETag"])["Body"]

    def fill(packer: Packer) -> None:
        with threads.pool(_PARALLEL_DOWNLOADS) as pool:
            for start in range(0, len(rows), _PARALLEL_DOWNLOADS):
                batch = rows[start : start + _PARALLEL_DOWNLOADS]
                for row, body in zip(batch, pool.map(open_object, batch), strict=True):
                    packer.add(row["Key"].removeprefix(folder), body)

    failure = f"the bucket {bucket} cannot be read"
    with s3_client(endpoint, region, login, lambda _, cause: FetchError(f"{failure}: {cause}")) as client:
        rows = _list_objects(client, bucket, folder)
        digest = "sha256:" + hashlib.sha256(encode([(row["Key"], row["ETag"]) for row in rows])).hexdigest()
        return build_pack([digest, folder], fill), digest


def _list_objects(client: Any, bucket: str, folder: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=folder):
        rows += (row for row in page.get("Contents", ()) if not row["Key"].endswith("/"))
        limits.check_archive(files=len(rows))
    limits.check_archive(size=sum(row["Size"] for row in rows))
    if not rows:
        raise FetchError(f"the bucket {bucket} has nothing under {folder or 'its top'}")
    return rows
