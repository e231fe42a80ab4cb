import boto3
import pytest
from botocore.client import BaseClient

from tests.support import connections, servers

USER, PASSWORD = "the-user", "the-pa55word"


class Site:
    """A workspace with an Asset named docs, and a bucket of its own on a real MinIO."""

    def __init__(self, space, endpoint):
        self.space, self.endpoint = space, endpoint
        self.client = boto3.client(
            "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id=USER, aws_secret_access_key=PASSWORD
        )
        self.bucket_name = f"bucket-{space.name}"
        self.keys = {"accesskey": USER, "secretkey": PASSWORD}

    def __getattr__(self, name):
        return getattr(self.space, name)

    def bucket(self, **settings):
        return {"endpoint": self.endpoint, "name": self.bucket_name, "prefix": "docs", "create": True, **settings}

    def stored(self, bucket=None):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket or self.bucket_name)
        return {row["Key"] for page in pages for row in page.get("Contents", ())}

    def fetch(self, key):
        found = self.client.get_object(Bucket=self.bucket_name, Key=key)
        return found["Body"].read(), found["ContentType"]

    def put(self, key, data):
        self.client.put_object(Bucket=self.bucket_name, Key=key, Body=data)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("minio"), USER, PASSWORD) as endpoint:
        yield endpoint


@pytest.fixture
def site(cluster, minio, monkeypatch):
    connections.share_s3_clients(monkeypatch)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", USER)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", PASSWORD)
    cluster.write("docs/index.html", "<h1>Home</h1>")
    cluster.write("docs/guide/start.md", "# Start")
    return Site(cluster, minio)


@pytest.fixture
def hooks():
    with servers.Hooks() as hooks:
        yield hooks


@pytest.fixture
def s3_calls(monkeypatch):
    """Each call that is made to S3 in this process. `s3_calls.before` may raise."""

    class Calls(list):
        def before(self, name, arguments):
            pass

    calls, real = Calls(), BaseClient._make_api_call

    def spied(client, name, arguments):
        calls.append((name, arguments.get("Key")))
        calls.before(name, arguments)
        return real(client, name, arguments)

    monkeypatch.setattr(BaseClient, "_make_api_call", spied)
    return calls
