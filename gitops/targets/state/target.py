"""One cluster's section of the state file as a target.

Changes stay in memory until an inventory is saved, so objects and inventories always reach the disk together.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from gitops.core import threads
from gitops.model import ObjectId
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.schema.kinds import builtin_table
from gitops.reconcile.target import OVERRIDES, Edit, EventHandler, Informer, Lock, Target
from gitops.targets.memory import MemoryTarget
from gitops.targets.state.file import Stamp, edit_overrides_file, read_overrides, stamp_of
from gitops.targets.state.store import StateStore

_POLL_INTERVAL = 0.2


class StateTarget(MemoryTarget, Target):
    def __init__(self, store: StateStore, cluster: str = "") -> None:
        self.store, self._cluster, self._section = store, cluster, store.section(cluster)
        self.description = f"state file {store.name}"
        super().__init__(self._section.objects, store.state.salt)
        self._mutex = store.mutex
        self.overrides_file = Path(f"{store.path}.steering")

    def is_stale(self) -> bool:
        return self.store.is_stale() or self._section is not self.store.section(self._cluster)

    def projects(self) -> set[str]:
        state = self.store.state
        stored = {project for section in state.sections.values() for project, _ in section.inventories}
        return stored | {key.partition("/")[0] for key in state.notes}

    def identities(self) -> Mapping[str, str]:
        return {}

    def version(self) -> str:
        return f"v{builtin_table()['kubernetes']}.0"

    def follow(self, handler: EventHandler) -> Informer:
        return _FilePoller(self, handler)

    def reload(self) -> None:
        self.store.refresh()
        self._section = self.store.section(self._cluster)
        self._reset(self._section.objects, self.store.state.salt)

    def lock(self, project: str, is_watcher: bool = False) -> Lock:
        self.store.is_watcher |= is_watcher
        return _SharedLock(self)

    def load_inventories(self, project: str, for_update: bool = True) -> list[Inventory]:
        with self._mutex:
            return [inventory for inventory in self._section.inventories.values() if inventory.project == project]

    def save_inventory(self, inventory: Inventory) -> None:
        with self._mutex:
            self.store.check_unchanged(self._cluster, self._section)
            inventories, key = self._section.inventories, (inventory.project, inventory.key)
            old = inventories.pop(key, None)
            if inventory.is_stored:
                inventories[key] = inventory
            if self._is_changed or inventories.get(key) != old:
                self._save()

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Also saves after a drift repair, which may change objects but no inventory."""
        with self.store.batch():
            yield
            if self._is_changed:
                self._save()

    def load_notes(self, project: str, role: str) -> list[bytes]:
        if role == OVERRIDES:
            note = read_overrides(self.overrides_file).get(f"{project}/{self._cluster}")
            return [note] if note else []
        with self._mutex:
            return [note for key, note in self.store.state.notes.items() if key.startswith(self._prefix(project, role))]

    def update_note(self, project: str, role: str, name: str, edit: Edit) -> None:
        if role == OVERRIDES:
            edit_overrides_file(self.overrides_file, f"{project}/{self._cluster}", edit)
            return
        with self._mutex:
            self.store.acquire()
            try:
                notes, key = self.store.state.notes, self._prefix(project, role) + name
                if (new := edit(notes.get(key))) != notes.get(key):
                    notes.pop(key, None)
                    notes |= {} if new is None else {key: new}
                    self.store.save()
            finally:
                self.store.release()

    def _save(self) -> None:
        with self._mutex:
            self.store.check_unchanged(self._cluster, self._section)
            self._is_changed = False
            self.store.save()

    def _prefix(self, project: str, role: str) -> str:
        return f"{project}/{role}@{self._cluster}/" if self._cluster else f"{project}/{role}/"


class _SharedLock:
    """One cluster's hold on the lock that all clusters in the file share."""

    def __init__(self, target: StateTarget) -> None:
        self._target, self._is_acquired = target, False

    def is_held(self) -> bool:
        return self._target.store.is_locked_by_another()

    def is_held_by_watcher(self) -> bool:
        return self._target.store.is_locked_by_watcher()

    def acquire(self, stop: threading.Event | None = None) -> bool:
        self._target.store.acquire()
        self._is_acquired = True
        if is_stale := self._target.is_stale():
            self._target.reload()
        return is_stale

    def check(self) -> None:
        """A live process cannot lose a file lock."""

    def release(self) -> None:
        if self._is_acquired:
            self._is_acquired = False
            self._target.store.release()


class _FilePoller:
    """Notices edits of the state file or the overrides. `stat` is cheaper than a file watch, and works everywhere."""

    def __init__(self, target: StateTarget, handler: EventHandler) -> None:
        self._closed = threading.Event()
        arguments = target, handler, stamp_of(target.overrides_file)
        threads.start("state file", self._run, *arguments)

    def follow(self, ids: Collection[ObjectId]) -> None:
        """All objects are in the same file, so there is nothing to select."""

    def close(self) -> None:
        self._closed.set()

    def _run(self, target: StateTarget, handler: EventHandler, stamp: Stamp) -> None:
        while not self._closed.wait(_POLL_INTERVAL):
            previous, stamp = stamp, stamp_of(target.overrides_file)
            if target.is_stale() or stamp != previous:
                handler.on_resync()
