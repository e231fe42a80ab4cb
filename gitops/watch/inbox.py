"""Where other threads leave news for the one that runs the cycles."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping

from msgspec import Struct

from gitops.model import ObjectId


class News(Struct):
    source: bool = False  # It may have changed.
    target: bool = False  # Anything on it may have changed.
    sightings: dict[ObjectId, str] = {}  # Fingerprints. Empty for what is gone.
    complaints: set[str] = set()


class Inbox:
    def __init__(self) -> None:
        # Set while there is news worth acting on. Waits and retries give way to it.
        self.urgent = threading.Event()
        self.stop = threading.Event()
        self.known: Mapping[ObjectId, str] = {}  # The fingerprint of each object as the last cycle left it.
        self.busy: Collection[ObjectId] = ()  # What the running cycle may itself write.
        self._guard = threading.Lock()
        self._news = News()

    def source_changed(self) -> None:
        with self._guard:
            self._news.source = True
            self.urgent.set()

    def complain(self, message: str) -> None:
        with self._guard:
            self._news.complaints.add(message)

    def sighted(self, id: ObjectId, fingerprint: str) -> None:
        with self._guard:
            self._news.sightings[id] = fingerprint
            if self.known.get(id) != fingerprint and id not in self.busy:
                self.urgent.set()

    def target_changed(self) -> None:
        with self._guard:
            self._news.target = True
            self.urgent.set()

    def wake(self) -> None:
        self.urgent.set()

    def halt(self) -> None:
        with self._guard:
            self.stop.set()
            self.urgent.set()

    def take(self, timeout: float) -> News:
        """Leaves out the sightings that tell nothing new, such as the echoes of our own writes."""
        if not self._news.sightings:
            self.urgent.wait(timeout)
        with self._guard:
            news, self._news = self._news, News()
            if not self.stop.is_set():
                self.urgent.clear()
        news.sightings = {id: seen for id, seen in news.sightings.items() if self.known.get(id) != seen}
        return news
