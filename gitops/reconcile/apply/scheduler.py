"""Runs tasks as soon as what they follow is done, with no barriers between layers.

One coordinator owns the queue, and a bounded pool makes the calls. A task that has to wait hands its worker back, and
all the waits share one poll.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from msgspec import Struct

from gitops.errors import ObjectError, TargetError
from gitops.events import Listener, Waiting
from gitops.model import CRD, Manifest, ObjectId
from gitops.reconcile.changes import Hold, Outcome
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.target import Target, Unreadable

_FIRST_POLL, _SLOWEST_POLL = 0.02, 1.0
_ANNOUNCED_AFTER = 2.0
_STOP_CHECK = 0.05
# While the workers have this many tasks each, the coordinator wakes once for many outcomes, and not for every one.
_PLENTY, _GATHER_FOR = 8, 0.02


class ApplyOptions(Struct, frozen=True):
    jobs: int
    timeout: float  # For each wait.
    wait: bool  # Until every desired object is healthy.
    stop: threading.Event  # Once set, no call is begun.
    urgent: threading.Event | None = None  # Once set, waits give way.
    waiting_since: dict[ObjectId, float] = {}  # So that giving way restarts no timeout.
    held: Callable[[ObjectId], Hold | None] = lambda _: None  # Asked before each write.


class Wait(Struct, frozen=True):
    id: ObjectId
    api_version: str
    # Given the live object or None, says what is still awaited, or nothing. It may raise ObjectError.
    pending: Callable[[Manifest | None], str]

    @property
    def patience(self) -> float:
        """A wait this young does not give way. Until a new CRD is served, its objects cannot even be planned."""
        return 10 if self.id.group_kind == CRD else 0.25


Steps = Generator[Wait, None, ObjectMeta | None]


class Task(Struct, frozen=True):
    id: ObjectId
    after: Sequence[Hashable]
    run: Callable[[], Steps] | None = None  # None passes order along, and does nothing else.
    writes: bool = False


class _Waiter(Struct):
    steps: Steps
    wait: Wait
    since: float
    announced: str = ""


class Scheduler:
    def __init__(self, target: Target, apply_options: ApplyOptions, listener: Listener) -> None:
        self._target, self._apply_options, self._listener = target, apply_options, listener
        self._workers, self._poller = ThreadPoolExecutor(apply_options.jobs), ThreadPoolExecutor(1)
        self._waiters: dict[Hashable, _Waiter] = {}
        self._is_polling, self._next_poll, self._interval = False, 0.0, _FIRST_POLL
        self.failure: TargetError | None = None
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._has_written = False  # Then a watcher has something to report, and takes its waits up again afterwards.
        self._handed_out = 0  # Tasks that the workers have, or have yet to begin.
        self._outcomes: dict[Hashable, Outcome] = {}
        self._settled: list[tuple[Hashable, Outcome]] = []

    def run(self, tasks: Mapping[Hashable, Task], finished: Callable[[Hashable, Outcome], None]) -> None:
        """Calls `finished` once for every task."""
        unmet = {key: len(task.after) for key, task in tasks.items()}
        followers: dict[Hashable, list[Hashable]] = {}
        for key, task in tasks.items():
            for earlier in task.after:
                followers.setdefault(earlier, []).append(key)
        try:
            for key in [key for key, count in unmet.items() if not count]:
                self._start(key, tasks[key])
            while len(self._outcomes) < len(tasks):
                if not self._settled:
                    self._await_news()
                    continue
                key, outcome = self._settled.pop()
                if key in self._outcomes:
                    continue
                self._outcomes[key] = outcome
                self._has_written |= tasks[key].writes and outcome.result == "done"
                finished(key, outcome)
                for follower in followers.get(key, ()):
                    unmet[follower] -= 1
                    if outcome.result != "done":
                        self._settled.append((follower, _skipped_after(tasks[key], outcome)))
                    elif not unmet[follower] and follower not in self._outcomes and self._all_done(tasks[follower]):
                        self._start(follower, tasks[follower])
        finally:
            self._workers.shutdown(cancel_futures=True)
            self._poller.shutdown(cancel_futures=True)

    def _all_done(self, task: Task) -> bool:
        return all(self._outcomes[key].result == "done" for key in task.after)

    def _start(self, key: Hashable, task: Task) -> None:
        if task.run is None:
            self._settled.append((key, Outcome("done")))
        else:
            self._hand_out(key, task.run(), True, task.id if task.writes else None)

    def _hand_out(self, key: Hashable, steps: Steps, is_new: bool, writes: ObjectId | None = None) -> None:
        self._handed_out += 1
        self._workers.submit(self._advance, key, steps, is_new, writes)

    def _advance(self, key: Hashable, steps: Steps, is_new: bool, writes: ObjectId | None) -> None:
        """On a worker: runs the task to its next wait, or to its end."""
        try:
            if cause := self._halt():
                outcome = Outcome("skipped" if is_new else "failed", cause, "Stopped")
            elif writes and (hold := self._apply_options.held(writes)):
                outcome = Outcome("held", str(hold), hold.reason)
            else:
                waiter = _Waiter(steps, next(steps), time.monotonic())
                return self._inbox.put(lambda: self._add_waiter(key, waiter))
        except StopIteration as end:
            outcome = Outcome("done", live=end.value)
        except ObjectError as error:
            outcome = Outcome("failed", str(error), error.reason)
        except TargetError as error:
            self.failure = self.failure or error
            outcome = Outcome("failed", "the run stopped before this was confirmed", "Stopped")
        except BaseException as error:
            return self._inbox.put(partial(_reraise, error))
        return self._inbox.put(lambda: self._add_outcome(key, outcome))

    def _halt(self) -> str:
        return (
            "the run stopped"
            if self.failure
            else "the run was interrupted"
            if self._apply_options.stop.is_set()
            else ""
        )

    def _add_outcome(self, key: Hashable, outcome: Outcome) -> None:
        self._handed_out -= 1
        self._settled.append((key, outcome))

    def _add_waiter(self, key: Hashable, waiter: _Waiter) -> None:
        self._handed_out -= 1
        soon = time.monotonic() + _FIRST_POLL
        waiter.since = self._apply_options.waiting_since.pop(waiter.wait.id, waiter.since)
        self._next_poll = min(self._next_poll, soon) if self._waiters else soon
        self._waiters[key], self._interval = waiter, _FIRST_POLL

    def _await_news(self) -> None:
        now, pause = time.monotonic(), _STOP_CHECK
        if self._waiters and not self._is_polling:
            if cause := self._halt():
                self._settled += [
                    (key, Outcome("failed", f"{cause} while waiting", "Stopped")) for key in self._waiters
                ]
                self._waiters.clear()
                return
            if self._apply_options.urgent and (self._apply_options.urgent.is_set() or self._has_written):
                for key in [key for key, waiter in self._waiters.items() if now - waiter.since >= waiter.wait.patience]:
                    waiter = self._waiters.pop(key)
                    self._apply_options.waiting_since.setdefault(waiter.wait.id, waiter.since)
                    self._settled.append((key, Outcome("skipped", "its wait gave way to other work", "Preempted")))
                if self._settled:
                    return
            if now >= self._next_poll:
                self._is_polling = True
                self._poller.submit(self._poll, dict(self._waiters))
            else:
                pause = min(pause, self._next_poll - now)
        if self._inbox.empty() and self._handed_out > _PLENTY * self._apply_options.jobs:
            time.sleep(_GATHER_FOR)
        try:
            handle = self._inbox.get(timeout=pause)
        except Empty:
            return
        handle()

    def _poll(self, waiters: dict[Hashable, _Waiter]) -> None:
        began = time.monotonic()
        found: dict[ObjectId, Any] = {}
        try:
            found = self._target.read({waiter.wait.id: waiter.wait.api_version for waiter in waiters.values()})
        except TargetError as error:
            self.failure = self.failure or error
        except BaseException as error:
            return self._inbox.put(partial(_reraise, error))
        return self._inbox.put(lambda: self._review(waiters, found, time.monotonic() - began))

    def _review(self, waiters: dict[Hashable, _Waiter], found: dict[ObjectId, Any], cost: float) -> None:
        now = time.monotonic()
        # Waiting for thousands of objects must not keep the server busy with listing them.
        self._is_polling, self._next_poll = False, now + max(self._interval, 2 * cost)
        self._interval = min(self._interval * 1.5, _SLOWEST_POLL)
        for key, waiter in waiters.items() if found else ():
            live = found[waiter.wait.id]
            try:
                pending = live.message if isinstance(live, Unreadable) else waiter.wait.pending(live)
                if pending and now - waiter.since >= self._apply_options.timeout:
                    raise ObjectError(f"timed out after {self._apply_options.timeout:g}s: {pending}", "Timeout")
            except ObjectError as error:
                del self._waiters[key]
                self._settled.append((key, Outcome("failed", str(error), error.reason)))
                continue
            if not pending:
                del self._waiters[key]
                self._hand_out(key, waiter.steps, False)
            elif pending != waiter.announced and now - waiter.since >= _ANNOUNCED_AFTER:
                waiter.announced = pending
                self._listener(Waiting(waiter.wait.id, pending))


def _skipped_after(task: Task, outcome: Outcome) -> Outcome:
    """A skip names the failure at the root of it."""
    if outcome.result == "skipped" or outcome.reason == "Stopped":
        return Outcome("skipped", outcome.message, outcome.reason)
    what = {"Timeout": "did not get there in time", "Paused": "is paused"}.get(outcome.reason, "failed")
    return Outcome("skipped", f"it has to follow {task.id}, which {what}", "Skipped")


def _reraise(error: BaseException) -> None:
    raise error
