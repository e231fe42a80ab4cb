"""Keeps small files in memory. A watcher reads the same ones for every commit, and many Apps read the same chart."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable

_LARGEST_FILE, _TOTAL_BYTES = 2**16, 8 * 2**20
_OVERHEAD = 200  # Bytes for each entry.


class RecentFiles:
    """A key must identify the content. The file that was used longest ago goes first."""

    def __init__(self) -> None:
        self._files, self._size, self._lock = OrderedDict[Hashable, bytes](), 0, threading.Lock()

    def get(self, key: Hashable, read: Callable[[], bytes]) -> bytes:
        with self._lock:
            if key in self._files:
                self._files.move_to_end(key)
                return self._files[key]
        data = read()
        with self._lock:
            if len(data) <= _LARGEST_FILE and key not in self._files:
                self._files[key] = data
                self._size += len(data) + _OVERHEAD
            while self._size > _TOTAL_BYTES:
                self._size -= len(self._files.popitem(last=False)[1]) + _OVERHEAD
        return data


recent_files = RecentFiles()
