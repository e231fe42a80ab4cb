"""The body of a release's revision: gzipped JSON, as Helm stores it. See docs/formats.md."""

from __future__ import annotations

import base64
import gzip
import zlib
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from gitops.errors import SourceError

T = TypeVar("T")

# Our notes travel as a file of the chart, because Helm drops every key that it does not know when it saves a revision.
NOTES_FILE = ".gitops/release.json"
# What a Secret may hold, less some room for a later status.
MAX_BYTES = 2**20 - 2**10
_GZIP_MAGIC = b"\x1f\x8b"


def pack(release: Mapping[str, Any]) -> bytes:
    return base64.b64encode(gzip.compress(msgspec.json.encode(release), compresslevel=9, mtime=0))


def unpack(body: bytes, form: type[T]) -> T:
    try:
        data = base64.b64decode(body)
        return msgspec.json.decode(gzip.decompress(data) if data.startswith(_GZIP_MAGIC) else data, type=form)
    except (ValueError, OSError, EOFError, zlib.error, msgspec.DecodeError):
        raise SourceError("it is not a Helm release") from None


def with_info(body: bytes, **info: str) -> bytes:
    release = unpack(body, dict[str, Any])
    return pack({**release, "info": {**release["info"], **info}})


def with_notes(release: Mapping[str, Any], notes: bytes | None) -> dict[str, Any]:
    """None removes them."""
    files = [file for file in release["chart"].get("files") or () if file["name"] != NOTES_FILE]
    if notes is not None:
        files.append({"name": NOTES_FILE, "data": base64.b64encode(notes).decode()})
    return {**release, "chart": {**release["chart"], "files": files}}
