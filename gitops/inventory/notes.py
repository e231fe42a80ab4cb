"""Notes: the JSON documents that a project stores on a target beside its inventories. Writing one needs no lock."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from gitops.errors import StorageError
from gitops.reconcile.inventory import decode_stored
from gitops.reconcile.target import ProjectStore

T = TypeVar("T")


class Notes(Generic[T]):
    """Reads and writes the notes of one type."""

    def __init__(self, role: str, type: type[T], format: int, title: str) -> None:
        """`role` is part of the stored name. `format` is the newest that can be read. `title` is for errors."""
        self._role, self._type, self._format, self._title = role, type, format, title

    def decode(self, data: bytes) -> T:
        return decode_stored(data, self._type, self._format, self._title)

    def load(self, target: ProjectStore, project: str) -> list[T]:
        return list(map(self.decode, target.load_notes(project, self._role)))

    def save(self, target: ProjectStore, project: str, name: str, old: T | None, new: T | None) -> None:
        """Raises StorageError unless the stored note is still `old`. None is no note."""

        def swap(stored: T | None) -> T | None:
            if _encode(stored) not in (_encode(old), _encode(new)):
                raise StorageError(f"{self._title} cannot be saved: another writer has changed it. Try again.")
            return new

        self.update(target, project, name, swap)

    def update(self, target: ProjectStore, project: str, name: str, edit: Callable[[T | None], T | None]) -> None:
        """Uses compare-and-swap, so `edit` may be called more than once."""
        target.update_note(project, self._role, name, lambda data: _encode(edit(self.decode(data) if data else None)))


def _encode(note: object) -> bytes | None:
    return None if note is None else msgspec.json.encode(note, order="deterministic")
