"""The loaded state file and its lock, shared by all the clusters that the file stands in for."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gitops.errors import LockedError, StorageError
from gitops.targets.holder import IF_LOCKED, WATCHER, holder_name
from gitops.targets.state.file import Section, make_folder, read_state, stamp_of, write_state

_LOCK_TIMEOUT = 2.0
_UNSAVED = (-1, -1, -1)  # No file has this stamp, so the state is read again after a failed write.


class StateStore:
    def __init__(self, path: Path) -> None:
        self.name, self.path = str(path), path.resolve() if path.is_symlink() else path
        self.mutex = threading.RLock()
        self.state = read_state(self.path)
        self._holder_file = Path(f"{self.path}.holder")
        self._file_lock: Any = None  # The operating system releases it if the process dies.
        self._holders, self._batches, self._is_dirty = 0, 0, False
        self.is_watcher = False

    def is_stale(self) -> bool:
        with self.mutex:
            return stamp_of(self.path) != self.state.stamp

    def is_locked_by_another(self) -> bool:
        return self._file_lock is None and self._holder_file.exists()

    def is_locked_by_watcher(self) -> bool:
        with suppress(OSError):
            return self._file_lock is None and self._holder_file.read_text().endswith(WATCHER)
        return False

    def section(self, cluster: str) -> Section:
        with self.mutex:
            return self.state.sections.setdefault(cluster, Section())

    def refresh(self) -> None:
        with self.mutex:
            if self.is_stale():
                self.state, self._is_dirty = read_state(self.path), False

    def acquire(self) -> None:
        with self.mutex:
            if self._file_lock is None:
                self._lock_file()
            self._holders += 1
            try:
                self.refresh()
            except StorageError:
                self.release()
                raise

    def release(self) -> None:
        with self.mutex:
            self._holders -= 1
            self._flush()

    def check_unchanged(self, cluster: str = "", section: Section | None = None) -> None:
        if self.is_stale() or (section is not None and section is not self.section(cluster)):
            raise StorageError(f"The state file {self.path} changed during the run, so this run was not saved.")

    def save(self) -> None:
        with self.mutex:
            self._is_dirty = True
            self._flush()

    @contextmanager
    def batch(self) -> Iterator[None]:
        with self.mutex:
            self._batches += 1
        try:
            yield
        finally:
            with self.mutex:
                self._batches -= 1
                self._flush()

    def _flush(self) -> None:
        """Outside a batch, writes any changes, and only then gives up the file lock if nobody holds it."""
        if self._batches:
            return
        try:
            if self._is_dirty:
                self._is_dirty = False
                self.check_unchanged()
                self.state.stamp = _UNSAVED
                write_state(self.path, self.state)
        finally:
            if not self._holders:
                self._unlock_file()

    def _lock_file(self) -> None:
        from filelock import FileLock, Timeout

        lock = FileLock(f"{self.path}.lock", mode=0o600, thread_local=False)
        try:
            make_folder(self.path)
            lock.acquire(timeout=_LOCK_TIMEOUT)
            self._file_lock = lock
            self._holder_file.write_text(holder_name() + (WATCHER if self.is_watcher else ""))
        except Timeout:
            holder = "another process"
            with suppress(OSError):
                holder = self._holder_file.read_text() or holder
            raise LockedError(f"The state file {self.path} is locked by {holder}.", IF_LOCKED) from None
        except OSError as error:
            self._unlock_file()
            raise StorageError(f"The state file {self.path} cannot be locked: {error.strerror}.") from None

    def _unlock_file(self) -> None:
        if self._file_lock is not None:
            with suppress(OSError):
                self._holder_file.unlink()
            self._file_lock.release()
            self._file_lock = None
