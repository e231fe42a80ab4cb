"""One writer per state file. The system frees the lock of a process that dies."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from gitops.errors import LockedError, StorageError
from gitops.targets.holder import IF_LOCKED, holder_name
from gitops.targets.state.file import make_folder

_PATIENCE = 2.0


class WriterLock:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._holder = path.with_name(f"{path.name}.holder")
        self._lock: Any = None

    @property
    def is_ours(self) -> bool:
        return self._lock is not None

    def is_held(self) -> bool:
        return self._lock is None and self._holder.exists()

    def acquire(self) -> None:
        from filelock import FileLock, Timeout

        lock = FileLock(f"{self._path}.lock", mode=0o600, thread_local=False)
        try:
            make_folder(self._path)
            lock.acquire(timeout=_PATIENCE)
            self._lock = lock
            self._holder.write_text(holder_name())
        except Timeout:
            holder = "another process"
            with suppress(OSError):
                holder = self._holder.read_text() or holder
            raise LockedError(f"The state file {self._path} is locked by {holder}. {IF_LOCKED}") from None
        except OSError as error:
            self.release()
            raise StorageError(f"The state file {self._path} cannot be locked: {error.strerror}.") from None

    def release(self) -> None:
        if self._lock is not None:
            with suppress(OSError):
                self._holder.unlink()
            self._lock.release()
            self._lock = None
