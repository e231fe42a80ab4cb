"""The on-disk cache of downloads, parsed files and rendered output. It may be deleted at any time."""

from __future__ import annotations

import errno
import hashlib
import os
import tempfile
import zlib
from pathlib import Path

from gitops.errors import SourceError
from gitops.model import encode

_CHECKSUM_BYTES = 4


def cache_folder(name: str) -> Path:
    top = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gitops").absolute()
    try:
        top.mkdir(mode=0o700, parents=True, exist_ok=True)
        (top / name).mkdir(exist_ok=True)
    except OSError as error:
        raise SourceError(f"The cache {top} cannot be created: {error.strerror}. Set XDG_CACHE_HOME.") from None
    return top / name


def write_entry(path: Path, data: bytes) -> None:
    """Writes atomically, with a checksum. A full disk leaves no partial file behind."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        Path(scratch, "entry").write_bytes(data + zlib.crc32(data).to_bytes(_CHECKSUM_BYTES))
        os.replace(Path(scratch, "entry"), path)


def read_entry(path: Path) -> bytes:
    """Raises OSError if the entry is missing or damaged."""
    stored = path.read_bytes()
    data, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
    if checksum != zlib.crc32(data).to_bytes(_CHECKSUM_BYTES):
        raise OSError(errno.EIO, "the cache entry is damaged")
    return data


def key_of(*values: object) -> str:
    return hashlib.sha256(encode(values)).hexdigest()[:32]
