"""Keeps the cache within its size limit, by removing the entries that were used longest ago."""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gitops.errors import UsageError
from gitops.sources.cache import RUNNING, cache_top, has_used_cache, own_marker

LIMIT_VARIABLE = "GITOPS_CACHE_LIMIT"
_DEFAULT_LIMIT = "2G"
_CHECK_INTERVAL = 600
# A watcher runs for months, and fetches again whatever it lacks. So it protects only what it has used lately.
_LONGEST_PROTECTION = 3600


class CacheEntry(NamedTuple):
    """The files of one section that share a name, such as a pack with its index."""

    used_at: float
    size: int
    section: str
    paths: list[Path]


def size_limit() -> int:
    given = os.environ.get(LIMIT_VARIABLE) or _DEFAULT_LIMIT
    if not (found := re.fullmatch(r"(\d{1,12})\s*(?:([KMGT])I?)?B?", given.strip().upper())):
        raise UsageError(f"{LIMIT_VARIABLE} must be a size such as 500M or 2G, and not {given!r}.")
    return int(found[1]) << 10 * " KMGT".index(found[2] or " ")


def entries() -> list[CacheEntry]:
    """The least recently used comes first. Locks stay, or two processes could each hold one of the same name."""
    groups: dict[tuple[str, str], list[Path]] = {}
    for path in cache_top().glob("*/*"):
        if path.parent.name != RUNNING and path.suffix != ".lock" and not path.parent.is_symlink():
            groups.setdefault((path.parent.name, path.name.partition(".")[0]), []).append(path)
    found = []
    for (section, _), paths in groups.items():
        with suppress(OSError):
            found.append(CacheEntry(_used_at(paths), sum(map(_size, paths)), section, paths))
    return sorted(found)


def evict(limit: int, spared_for: float = 0) -> int:
    """Returns the bytes that remain. They exceed the limit if other processes are using that much."""
    found, in_use_since = entries(), min(_in_use_since(), time.time() - spared_for if spared_for else float("inf"))
    total = sum(entry.size for entry in found)
    for entry in found:
        with suppress(OSError):
            # The time is read again, because a process may have started since the listing.
            if total > limit and _used_at(entry.paths) < min(in_use_since, entry.used_at + 1e-6):
                for path in entry.paths:
                    _remove(path)
                total -= entry.size
    return total


def evict_if_due(limit: int) -> None:
    """Measuring a large cache takes longer than a small run, so it is done only every few minutes."""
    stamp = cache_top() / f"checked-{limit}"
    with suppress(OSError):
        if has_used_cache() and not (stamp.exists() and time.time() - stamp.stat().st_mtime < _CHECK_INTERVAL):
            stamp.touch()
            evict(limit)


def keep_evicting(limit: int, stop: threading.Event) -> None:
    """For a watcher, which spares what it has used itself too."""
    while not stop.wait(_CHECK_INTERVAL):
        with suppress(OSError):
            evict(limit, spared_for=_LONGEST_PROTECTION)


def _in_use_since() -> float:
    """The start of the oldest other process that uses the cache. This also removes the files of those that ended."""
    since = float("inf")
    for marker in (cache_top() / RUNNING).glob("*"):
        if marker == own_marker():
            continue
        with suppress(OSError), marker.open() as stream:
            started = os.fstat(stream.fileno()).st_mtime
            try:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                marker.unlink()
            except BlockingIOError:
                since = min(since, max(started, time.time() - _LONGEST_PROTECTION))
    return since


def _used_at(paths: Iterable[Path]) -> float:
    return max(path.lstat().st_mtime for path in paths)


def _size(path: Path) -> int:
    below = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    return sum(os.lstat(file).st_blocks * 512 for file in (str(path), *below))


def _remove(path: Path) -> None:
    """A folder is renamed first, so that nobody sees half of it."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path.rename(path.with_name(f"tmp{os.urandom(8).hex()}")), ignore_errors=True)
    else:
        path.unlink()
