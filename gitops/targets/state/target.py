"""The state file as a target.

Changes stay in memory until a record is saved, so objects and records always reach the disk together.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from gitops.errors import StorageError
from gitops.reconcile.record import Record
from gitops.reconcile.target import Sighted
from gitops.targets.memory import MemoryTarget
from gitops.targets.state.file import read_state, stamp_of, write_state
from gitops.targets.state.lock import StateLock
from gitops.targets.state.polling import StatePoll


class StateTarget(MemoryTarget):
    def __init__(self, path: Path) -> None:
        self._path = path.resolve() if path.is_symlink() else path
        self._state = read_state(self._path)
        super().__init__(f"state file {path}", self._state.objects, self._state.salt)

    def projects(self) -> set[str]:
        return {record.project for record in self._state.records}

    def follow(self, sighted: Sighted) -> StatePoll:
        return StatePoll(self._is_stale, sighted)

    def reload(self) -> None:
        self._state = read_state(self._path)
        self._hold(self._state.objects, self._state.salt)

    def lock(self, project: str) -> StateLock:
        return StateLock(self._path, self._reload_if_stale)

    def load_records(self, project: str) -> list[Record]:
        return [record for record in self._state.records if record.project == project]

    def save_record(self, record: Record) -> None:
        with self._guard:
            if stamp_of(self._path) != self._state.stamp:
                raise StorageError(f"The state file {self._path} changed during the run, so this run was not saved.")
            others = [
                other for other in self._state.records if (other.project, other.key) != (record.project, record.key)
            ]
            records = sorted([*others, record] if record.entries else others, key=lambda one: (one.project, one.key))
            if self._is_changed or records != self._state.records:
                state = replace(self._state, records=records)
                write_state(self._path, state)
                self._state, self._is_changed = state, False

    def _is_stale(self) -> bool:
        with self._guard:
            return stamp_of(self._path) != self._state.stamp

    def _reload_if_stale(self) -> bool:
        if is_stale := self._is_stale():
            self.reload()
        return is_stale
