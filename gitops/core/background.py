"""Runs slow calls on their own threads, so that a watcher can go on with other work."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from gitops.core.threads import Job
from gitops.errors import PendingError

T = TypeVar("T")

PATIENCE = 3.0
_KEPT_FOR = 600.0  # How long a result waits for someone to ask for it.


class Background:
    def __init__(self, on_late_finish: Callable[[], None]) -> None:
        self._on_late_finish, self._mutex = on_late_finish, threading.Lock()
        self.jobs: dict[Hashable, Job[Any]] = {}
        self.succeeded_at: dict[Hashable, float] = {}  # For a fetch, on the monotonic clock.
        self.first_tried_at: dict[Hashable, float] = {}

    def run(self, key: Hashable, call: Callable[[], T], description: str) -> T:
        """Raises PendingError if `call` is slow. It then continues, and a later `run` with this key gets its result."""
        with self._mutex:
            for old in [old for old, job in self.jobs.items() if job.finished_at + _KEPT_FOR < time.monotonic()]:
                del self.jobs[old]
            job: Job[T] = self.jobs.get(key) or self.jobs.setdefault(key, Job("background", call, self._on_late_finish))
        if not job.wait(job.started + PATIENCE - time.monotonic()):
            raise PendingError(description)
        with self._mutex:
            self.jobs.pop(key, None)
        return job.result()
