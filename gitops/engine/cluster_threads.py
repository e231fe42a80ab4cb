"""A thread for each cluster, so that a dead or slow one delays no other."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, Queue
from typing import Generic, TypeVar

from gitops.core import threads
from gitops.engine.registry import Reassignment
from gitops.errors import GitopsError
from gitops.project.cluster_ref import ClusterRef

T = TypeVar("T")


class ClusterThreads(Generic[T]):
    """Only one thread may call it."""

    def __init__(self, on_end: Callable[[], None] = lambda: None) -> None:
        self.running: dict[str, ClusterRef] = {}  # By key, until `take_ended` has returned the outcome.
        self._threads: dict[str, threading.Thread] = {}
        self._ended = Queue[tuple[ClusterRef, T | BaseException]]()
        self._on_end = on_end

    def start(self, cluster: ClusterRef, work: Callable[[], T]) -> None:
        self.running[cluster.key] = cluster
        self._threads[cluster.key] = threads.start(f"cluster {cluster.name}", self._run, cluster, work)

    def take_ended(self, timeout: float = 0) -> list[tuple[ClusterRef, T | GitopsError | Reassignment]]:
        """Waits for the first. Any other exception that has ended a thread is raised here."""
        ended: list[tuple[ClusterRef, T | GitopsError | Reassignment]] = []
        with suppress(Empty):
            while True:
                cluster, outcome = self._ended.get(timeout=0 if ended else timeout)
                del self.running[cluster.key], self._threads[cluster.key]
                if not isinstance(outcome, BaseException) or isinstance(outcome, GitopsError | Reassignment):
                    ended.append((cluster, outcome))
                else:
                    raise outcome
        return ended

    def join(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for thread in self._threads.values():
            thread.join(max(0, deadline - time.monotonic()))

    def _run(self, cluster: ClusterRef, work: Callable[[], T]) -> None:
        try:
            self._ended.put((cluster, work()))
        except BaseException as error:
            self._ended.put((cluster, error))
        self._on_end()
