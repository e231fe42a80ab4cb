"""Runs slow calls on their own threads, so that a watcher can go on with other work."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from gitops.errors import PendingError

T = TypeVar("T")

PATIENCE = 3.0
_KEPT_FOR = 600.0  # How long a result waits for someone to ask for it.


class Job(Generic[T]):
    def __init__(self, call: Callable[[], T], on_late_finish: Callable[[], None]) -> None:
        """`on_late_finish` is called only if a `wait` has timed out."""
        self.started, self.finished_at = time.monotonic(), float("inf")
        self._call, self._on_late_finish, self._is_late = call, on_late_finish, False
        self._done, self._error = threading.Event(), list[BaseException]()
        threading.Thread(target=self._run, name="background", daemon=True).start()

    @property
    def is_done(self) -> bool:
        return self._done.is_set()

    def wait(self, seconds: float) -> bool:
        self._is_late |= not self._done.wait(max(0, seconds))
        return self.is_done

    def result(self) -> T:
        if self._error:
            raise self._error[0]
        return self._result

    def _run(self) -> None:
        try:
            self._result = self._call()
        except BaseException as error:
            self._error.append(error)
        self.finished_at = time.monotonic()
        self._done.set()
        if self._is_late:
            self._on_late_finish()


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
            job: Job[T] = self.jobs.get(key) or self.jobs.setdefault(key, Job(call, self._on_late_finish))
        if not job.wait(job.started + PATIENCE - time.monotonic()):
            raise PendingError(description)
        with self._mutex:
            self.jobs.pop(key, None)
        return job.result()
