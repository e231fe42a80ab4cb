"""The state file in memory, shared by all the clusters that it stands in for."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gitops.errors import StorageError
from gitops.targets.state.file import Section, read_state, stamp_of, write_state
from gitops.targets.state.lock import WriterLock


class StateStore:
    def __init__(self, path: Path) -> None:
        self.name, self.path = str(path), path.resolve() if path.is_symlink() else path
        self.guard = threading.RLock()
        self.state = read_state(self.path)
        self._lock, self._holders = WriterLock(self.path), 0
        self._batches, self._is_dirty, self._is_spoilt = 0, False, False

    @property
    def is_stale(self) -> bool:
        with self.guard:
            return self._is_spoilt or stamp_of(self.path) != self.state.stamp

    @property
    def is_held_by_another(self) -> bool:
        return self._lock.is_held()

    def section(self, cluster: str) -> Section:
        with self.guard:
            return self.state.sections.setdefault(cluster, Section())

    def refresh(self) -> None:
        with self.guard:
            if self.is_stale:
                self.state, self._is_dirty, self._is_spoilt = read_state(self.path), False, False

    def hold(self) -> None:
        with self.guard:
            if not self._lock.is_ours:
                self._lock.acquire()
            self._holders += 1
            try:
                self.refresh()
            except StorageError:
                self.let_go()
                raise

    def let_go(self) -> None:
        with self.guard:
            self._holders -= 1
            self._settle()

    def check_unchanged(self, cluster: str = "", section: Section | None = None) -> None:
        if self.is_stale or (section is not None and section is not self.section(cluster)):
            raise StorageError(f"The state file {self.path} changed during the run, so this run was not saved.")

    def save(self) -> None:
        with self.guard:
            self._is_dirty = True
            self._settle()

    @contextmanager
    def batch(self) -> Iterator[None]:
        with self.guard:
            self._batches += 1
        try:
            yield
        finally:
            with self.guard:
                self._batches -= 1
                self._settle()

    def _settle(self) -> None:
        """The lock is kept until all is on the disk."""
        if self._batches:
            return
        try:
            if self._is_dirty:
                self._is_dirty = False
                self.check_unchanged()
                self._is_spoilt = True
                write_state(self.path, self.state)
                self._is_spoilt = False
        finally:
            if not self._holders:
                self._lock.release()
