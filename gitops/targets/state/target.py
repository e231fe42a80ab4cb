"""One cluster's section of the state file as a target.

Changes stay in memory until a record is saved, so objects and records always reach the disk together.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from gitops.reconcile.inventory import Inventory
from gitops.reconcile.target import OVERRIDES, Edit, EventHandler
from gitops.targets.memory import MemoryTarget
from gitops.targets.state.overrides_file import OverridesFile
from gitops.targets.state.poll import StatePoll
from gitops.targets.state.store import StateStore


class StateTarget(MemoryTarget):
    def __init__(self, store: StateStore, cluster: str = "") -> None:
        self.store, self._cluster, self._section = store, cluster, store.section(cluster)
        super().__init__(f"state file {store.name}", self._section.objects, store.state.salt)
        self._guard, self._overrides = store.guard, OverridesFile(store.path)

    @property
    def is_stale(self) -> bool:
        return self.store.is_stale or self._section is not self.store.section(self._cluster)

    def projects(self) -> set[str]:
        state = self.store.state
        stored = {project for section in state.sections.values() for project, _ in section.records}
        return stored | {key.partition("/")[0] for key in state.notes}

    def follow(self, handler: EventHandler) -> StatePoll:
        overridden = self._overrides.stamp

        def has_changed() -> bool:
            nonlocal overridden
            overridden, before = self._overrides.stamp, overridden
            return self.is_stale or overridden != before

        return StatePoll(has_changed, handler)

    def reload(self) -> None:
        self.store.refresh()
        self._section = self.store.section(self._cluster)
        self._hold(self._section.objects, self.store.state.salt)

    def lock(self, project: str) -> _Share:
        return _Share(self)

    def load_records(self, project: str, to_save: bool = True) -> list[Inventory]:
        with self._guard:
            return [record for record in self._section.records.values() if record.project == project]

    def save_record(self, record: Inventory) -> None:
        with self._guard:
            self.store.check_unchanged(self._cluster, self._section)
            records, key = self._section.records, (record.project, record.key)
            old = records.pop(key, None)
            if record.is_stored:
                records[key] = record
            if self._is_changed or records.get(key) != old:
                self._save()

    @contextmanager
    def batch(self) -> Iterator[None]:
        """A repair changes objects, and may leave every record as it was."""
        with self.store.batch():
            yield
            if self._is_changed:
                self._save()

    def _save(self) -> None:
        with self._guard:
            self.store.check_unchanged(self._cluster, self._section)
            self._is_changed = False
            self.store.save()

    def load_notes(self, project: str, role: str) -> list[bytes]:
        if role == OVERRIDES:
            return [note for key, note in self._overrides.load().items() if key == f"{project}/{self._cluster}"]
        with self._guard:
            return [note for key, note in self.store.state.notes.items() if key.startswith(self._folder(project, role))]

    def _folder(self, project: str, role: str) -> str:
        return f"{project}/{role}{self._cluster and f'@{self._cluster}'}/"

    def revise_note(self, project: str, role: str, name: str, edit: Edit) -> None:
        if role == OVERRIDES:
            self._overrides.revise(f"{project}/{self._cluster}", edit)
            return
        with self._guard:
            self.store.hold()
            try:
                notes, key = self.store.state.notes, self._folder(project, role) + name
                if (new := edit(notes.get(key))) != notes.get(key):
                    notes.pop(key, None)
                    notes |= {} if new is None else {key: new}
                    self.store.save()
            finally:
                self.store.let_go()


class _Share:
    """All the clusters in a file share its one lock."""

    def __init__(self, target: StateTarget) -> None:
        self._target, self._is_ours = target, False

    def is_held(self) -> bool:
        return self._target.store.is_held_by_another

    def acquire(self, stop: threading.Event | None = None) -> bool:
        self._target.store.hold()
        self._is_ours = True
        if is_stale := self._target.is_stale:
            self._target.reload()
        return is_stale

    def check(self) -> None:
        """Nobody can take a file lock from a live process."""

    def release(self) -> None:
        if self._is_ours:
            self._is_ours = False
            self._target.store.let_go()
