"""File events through watchdog, with polling where the system gives none."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver
from watchdog.observers.polling import PollingObserver

# Reading a file is an event too, and our own reads must not wake us.
_CHANGES: list[type[events.FileSystemEvent]] = [
    *(events.FileCreatedEvent, events.FileModifiedEvent, events.FileMovedEvent, events.FileDeletedEvent),
    *(events.DirCreatedEvent, events.DirMovedEvent, events.DirDeletedEvent),
]
_POLL = 0.5


class FileEvents(events.FileSystemEventHandler):
    def __init__(self, changed: Callable[[str, bool], None], warn: Callable[[str], None], poll: bool) -> None:
        """`changed` is given a path, and whether it is a folder."""
        self._changed, self._warn, self._poll = changed, warn, poll
        self._observer: BaseObserver | None = None
        self._folders: Mapping[Path, bool] = {}

    def follow(self, folders: Mapping[Path, bool]) -> None:
        """Each folder maps to whether its subfolders are watched too."""
        folders = {folder: is_deep for folder, is_deep in folders.items() if folder.is_dir()}
        if folders == self._folders and self._observer and all(each.is_alive() for each in self._observer.emitters):
            return
        previous, self._folders = self._observer, folders
        try:
            self._start(PollingObserver(timeout=_POLL) if self._poll else Observer())
        except OSError as error:
            self._warn(f"File events do not work here ({error.strerror}), so files are polled.")
            self._poll = True
            self._start(PollingObserver(timeout=_POLL))
        if previous:
            previous.stop()

    def close(self) -> None:
        if self._observer:
            self._observer.stop()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        for path in filter(None, (event.src_path, event.dest_path)):
            self._changed(os.fsdecode(path), event.is_directory)

    def _start(self, observer: BaseObserver) -> None:
        try:
            for folder, is_deep in self._folders.items():
                observer.schedule(self, str(folder), recursive=is_deep, event_filter=_CHANGES)
            observer.start()
        except OSError:
            with suppress(RuntimeError):
                observer.stop()
            raise
        self._observer = observer
