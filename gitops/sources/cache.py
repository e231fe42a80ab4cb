"""The on-disk cache of downloads, parsed files and rendered output. It may be deleted at any time."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import zlib
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from gitops.errors import SourceError
from gitops.model import encode
from gitops.version import __version__

_CHECKSUM_BYTES = 4
RUNNING = "running"
_MARKER = os.urandom(8).hex()
_announced: set[Path] = set()


def cache_top() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gitops").absolute()


def cache_folder(name: str) -> Path:
    top = cache_top()
    if not (folder := top / name).is_dir():
        try:
            top.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(exist_ok=True)
        except OSError as error:
            raise SourceError(f"The cache {top} cannot be created: {error.strerror}. Set XDG_CACHE_HOME.") from None
    _announce(top)
    return folder


def touch(path: Path) -> None:
    """Marks an entry as used. Many systems do not keep access times, so this sets the modification time."""
    with suppress(OSError):
        os.utime(path)


def has_used_cache() -> bool:
    return cache_top() in _announced


def own_marker() -> Path:
    return cache_top() / RUNNING / _MARKER


def _announce(top: Path) -> None:
    """Holds a lock on a new file until the process ends. Eviction spares what was used since that file was made."""
    if top not in _announced:
        _announced.add(top)
        with suppress(OSError):
            (top / RUNNING).mkdir(exist_ok=True)
            fcntl.flock(os.open(own_marker(), os.O_WRONLY | os.O_CREAT), fcntl.LOCK_SH)


def write_entry(path: Path, data: bytes) -> None:
    """Writes atomically, with a checksum. A full disk leaves no partial file behind."""
    scratch = path.with_name(f"tmp{os.urandom(8).hex()}")
    try:
        scratch.write_bytes(data + zlib.crc32(data).to_bytes(_CHECKSUM_BYTES))
        os.replace(scratch, path)
    except BaseException:
        scratch.unlink(missing_ok=True)
        raise


def read_entry(path: Path) -> bytes:
    """Raises OSError if the entry is missing or damaged."""
    stored = path.read_bytes()
    touch(path)
    data, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
    if checksum != zlib.crc32(data).to_bytes(_CHECKSUM_BYTES):
        raise OSError(errno.EIO, "the cache entry is damaged")
    return data


def key_of(*values: object) -> str:
    return hashlib.sha256(encode(values)).hexdigest()[:32]


@cache
def code_version() -> str:
    """An edited gitops may read files differently."""
    top = Path(__file__).parent.parent
    modules = (path for folder in ("", "core", "sources", "render", "readers") for path in (top / folder).glob("*.py"))
    return key_of(__version__, sorted(zlib.crc32(path.read_bytes()) for path in modules))


@lru_cache(8192)  # Many renders share a file.
def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
