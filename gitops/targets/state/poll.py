"""Notices that someone else has changed the state file. One `stat` is cheaper than any watch, and works everywhere."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection

from gitops.model import ObjectId
from gitops.reconcile.target import EventHandler

_EVERY = 0.2


class StatePoll:
    def __init__(self, is_stale: Callable[[], bool], handler: EventHandler) -> None:
        self._closed = threading.Event()
        threading.Thread(target=self._run, args=(is_stale, handler), name="state file", daemon=True).start()

    def follow(self, ids: Collection[ObjectId]) -> None:
        """They are all in the one file."""

    def close(self) -> None:
        self._closed.set()

    def _run(self, is_stale: Callable[[], bool], handler: EventHandler) -> None:
        while not self._closed.wait(_EVERY):
            if is_stale():
                handler.target_changed()
