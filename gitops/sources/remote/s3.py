"""A client for S3, for sources and for Assets."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from gitops.errors import GitopsError
from gitops.sources.programs import staged
from gitops.sources.remote.login import Login

CONNECTIONS = 16


@contextmanager
def s3_client(endpoint: str, region: str, login: Login, failure: Callable[[str, str], GitopsError]) -> Iterator[Any]:
    """`failure` makes the error to raise, of S3's code, which is empty where it gave no answer, and of the cause."""
    try:
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise failure("", 'S3 needs boto3. Install it with: pip install "gitops-reconciler[s3]"') from None
    try:
        with staged({"ca.crt": login.certificates}) as scratch:
            authority = str(scratch / "ca.crt") if login.certificates else None
            with closing(_client(endpoint, region, login, authority)) as client:
                yield client
    except ClientError as error:
        code, message = (str(error.response.get("Error", {}).get(key) or "") for key in ("Code", "Message"))
        raise failure(code, f"{code}: {message}".strip(": ")) from None
    except (BotoCoreError, ValueError) as error:
        raise failure("", str(error)) from None


def _client(endpoint: str, region: str, login: Login, authority: str | None) -> Any:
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
    # No time is ever looked at, and parsing them is most of what a listing costs. Credentials parse their own.
    core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    region = region or session.region_name or "us-east-1"
    return session.client("s3", region, endpoint_url=endpoint or None, verify=authority, config=config)
