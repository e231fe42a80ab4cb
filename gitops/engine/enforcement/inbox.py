"""Other threads leave updates here for the control loop."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping

from msgspec import Struct

from gitops.model import ObjectId


class Updates(Struct):
    source: bool = False  # The source may have changed.
    render: bool = False  # A slow fetch or render has finished.
    target: bool = False  # Anything on the target may have changed.
    objects: dict[ObjectId, str] = {}  # New fingerprints. A deleted object has an empty one.
    warnings: set[str] = set()


class Inbox:
    def __init__(self) -> None:
        # Set while an update needs action. It interrupts health waits and retries.
        self.urgent = threading.Event()
        self.stop = threading.Event()
        self.fingerprints: Mapping[ObjectId, str] = {}  # As the last cycle left each object.
        self.being_written: Collection[ObjectId] = ()  # By the running cycle.
        self.triggers: dict[ObjectId, Callable[[], None]] = {}  # Called whenever that object appears.
        self._mutex = threading.Lock()
        self._updates = Updates()

    def source_changed(self) -> None:
        with self._mutex:
            self._updates.source = True
            self.urgent.set()

    def on_late_finish(self) -> None:
        with self._mutex:
            self._updates.render = True
            self.urgent.set()

    def on_warning(self, message: str) -> None:
        with self._mutex:
            self._updates.warnings.add(message)

    def on_object(self, id: ObjectId, fingerprint: str) -> None:
        if id in self.triggers:
            if fingerprint:
                self.triggers[id]()
            return
        with self._mutex:
            self._updates.objects[id] = fingerprint
            if self.fingerprints.get(id) != fingerprint and id not in self.being_written:
                self.urgent.set()

    def on_resync(self) -> None:
        with self._mutex:
            self._updates.target = True
            self.urgent.set()

    def halt(self) -> None:
        with self._mutex:
            self.stop.set()
            self.urgent.set()

    def take(self, timeout: float) -> Updates:
        """Leaves out the object events that change nothing, such as the echoes of our own writes."""
        if not self._updates.objects:
            self.urgent.wait(timeout)
        with self._mutex:
            updates, self._updates = self._updates, Updates()
            if not self.stop.is_set():
                self.urgent.clear()
        updates.objects = {id: new for id, new in updates.objects.items() if self.fingerprints.get(id) != new}
        return updates
