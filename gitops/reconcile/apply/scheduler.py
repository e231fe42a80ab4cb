"""Runs each task as soon as its dependencies are done, with no barriers between layers.

One coordinator owns the queue, and a bounded pool makes the calls. A task that has to wait gives up its worker, and
all waits share one poll.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from functools import partial
from queue import Empty, Queue
from typing import Any

from msgspec import Struct

from gitops.core import threads
from gitops.core.reasons import HoldReason, OutcomeReason
from gitops.errors import ObjectError, TargetError
from gitops.events import Listener, Waiting
from gitops.model import CRD, InstanceKey, Manifest, ObjectId
from gitops.reconcile.changes import Hold, Outcome, ResultName
from gitops.reconcile.target import TargetWriter, Unreadable

_FIRST_POLL, _SLOWEST_POLL = 0.02, 1.0
_ANNOUNCED_AFTER = 2.0
_STOP_CHECK = 0.05
# With a backlog of this many tasks per worker, the coordinator sleeps briefly and handles outcomes in batches.
_BACKLOG, _BATCH_DELAY = 8, 0.02

DONE = Outcome(ResultName.DONE)
_PREEMPTED = Outcome(ResultName.SKIPPED, "urgent work cut its wait short", OutcomeReason.PREEMPTED)


class ApplyOptions(Struct, frozen=True):
    jobs: int
    timeout: Callable[[ObjectId], float]  # For each wait for that object.
    waits: Container[InstanceKey]  # The run also waits until every object of these instances is healthy.
    stop: threading.Event  # Once this is set, no new call starts.
    urgent: threading.Event | None = None  # Once this is set, waits are preempted.
    waiting_since: dict[ObjectId, float] = {}  # Start times of preempted waits, so that their timeouts keep running.
    held: Callable[[ObjectId], Hold | None] = lambda _: None  # Checked before each write.
    preempt_at: float = float("inf")  # With `urgent`, waits are also preempted from this time on.
    awaits_successors: Container[InstanceKey] = ()  # Their workloads go only once their successors are healthy.
    failed_hooks: Mapping[ObjectId, Outcome] = {}  # Each fails in the same way again, without being run.


class Wait(Struct, frozen=True):
    id: ObjectId
    api_version: str
    # Takes the live object or None. Says what it is still waiting for, or "" when done. It may raise ObjectError.
    pending: Callable[[Manifest | None], str]
    may_lapse: Callable[[], bool] = lambda: False  # If this is true at the timeout, the wait succeeds.
    follows_write: bool = False  # If it takes long, a watcher preempts it once, to report the write.

    @property
    def grace_period(self) -> float:
        """A wait is not preempted this early. A CRD gets longer: its objects cannot be planned until it is served."""
        return 10 if self.id.group_kind == CRD else 0.25


TaskSteps = Iterator[Wait]  # A generator. A write returns the object's ObjectMeta.


class Task(Struct, frozen=True):
    id: ObjectId
    after: Sequence[Hashable]
    run: Callable[[], TaskSteps] | None = None  # None does nothing, and only links other tasks.
    writes: bool = False
    phase: str = ""  # Of a hook.


class _Waiter(Struct):
    steps: TaskSteps
    wait: Wait
    since: float
    announced: str = ""


class Scheduler:
    def __init__(self, target: TargetWriter, options: ApplyOptions, listener: Listener) -> None:
        self._target, self._options, self._listener = target, options, listener
        self._waiters: dict[Hashable, _Waiter] = {}
        self._is_polling, self._next_poll, self._interval = False, 0.0, _FIRST_POLL
        self.failure: TargetError | None = None
        self._inbox: Queue[Callable[[], None]] = Queue()  # Callbacks to run on the coordinator.
        self._has_written = False  # A watcher then preempts its waits, to report the write. It resumes them later.
        self._submitted = 0  # Tasks that are running on a worker, or queued for one.
        self._outcomes: dict[Hashable, Outcome] = {}
        self._settled: list[tuple[Hashable, Outcome]] = []

    def run(self, tasks: Mapping[Hashable, Task], finished: Callable[[Hashable, Outcome], None]) -> None:
        """Calls `finished` once for every task."""
        unmet = {key: len(task.after) for key, task in tasks.items()}
        followers: dict[Hashable, list[Hashable]] = {}
        for key, task in tasks.items():
            for earlier in task.after:
                followers.setdefault(earlier, []).append(key)
        with threads.pool(1) as self._poller, threads.pool(self._options.jobs) as self._workers:
            for key in [key for key, count in unmet.items() if not count]:
                self._start(key, tasks[key])
            while len(self._outcomes) < len(tasks):
                if not self._settled:
                    self._await_event()
                    continue
                key, outcome = self._settled.pop()
                if key in self._outcomes:
                    continue
                self._outcomes[key] = outcome
                is_done = outcome.result == ResultName.DONE
                self._has_written |= tasks[key].writes and is_done
                finished(key, outcome)
                for follower in followers.get(key, ()):
                    unmet[follower] -= 1
                    if not is_done:
                        self._settled.append((follower, _skipped_after(tasks[key], outcome)))
                    elif not unmet[follower] and follower not in self._outcomes and self._all_done(tasks[follower]):
                        self._start(follower, tasks[follower])

    def _all_done(self, task: Task) -> bool:
        return all(self._outcomes[key].result == ResultName.DONE for key in task.after)

    def _start(self, key: Hashable, task: Task) -> None:
        if task.run is None:
            self._settled.append((key, DONE))
        else:
            self._submit(key, task.run(), True, task.id if task.writes else None)

    def _submit(self, key: Hashable, steps: TaskSteps, is_new: bool, writes: ObjectId | None = None) -> None:
        self._submitted += 1
        self._workers.submit(self._advance, key, steps, is_new, writes)

    def _advance(self, key: Hashable, steps: TaskSteps, is_new: bool, writes: ObjectId | None) -> None:
        """On a worker: runs the task to its next wait, or to its end."""
        try:
            if cause := self._stop_cause():
                outcome = Outcome(ResultName.SKIPPED if is_new else ResultName.FAILED, cause, OutcomeReason.STOPPED)
            elif writes and (hold := self._options.held(writes)):
                outcome = Outcome(ResultName.HELD, str(hold), hold.reason)
            else:
                waiter = _Waiter(steps, next(steps), time.monotonic())
                return self._inbox.put(lambda: self._add_waiter(key, waiter))
        except StopIteration as end:
            outcome = Outcome(ResultName.DONE, live=end.value)
        except ObjectError as error:
            outcome = Outcome(ResultName.FAILED, str(error), error.reason)
        except TargetError as error:
            self.failure = self.failure or error
            outcome = Outcome(ResultName.FAILED, "the run stopped before this was confirmed", OutcomeReason.STOPPED)
        except BaseException as error:
            return self._inbox.put(partial(_reraise, error))
        return self._inbox.put(lambda: self._add_outcome(key, outcome))

    def _stop_cause(self) -> str:
        if self.failure:
            return "the run stopped"
        return "the run was interrupted" if self._options.stop.is_set() else ""

    def _add_outcome(self, key: Hashable, outcome: Outcome) -> None:
        self._submitted -= 1
        self._settled.append((key, outcome))

    def _add_waiter(self, key: Hashable, waiter: _Waiter) -> None:
        self._submitted -= 1
        soon = time.monotonic() + _FIRST_POLL
        waiter.since = self._options.waiting_since.pop(waiter.wait.id, waiter.since)
        self._next_poll = min(self._next_poll, soon) if self._waiters else soon
        self._waiters[key], self._interval = waiter, _FIRST_POLL

    def _await_event(self) -> None:
        now, pause = time.monotonic(), _STOP_CHECK
        if self._waiters and not self._is_polling:
            self._cut_waits_short(now)
            if self._settled:
                return
            if now >= self._next_poll:
                self._is_polling = True
                self._poller.submit(self._poll, dict(self._waiters))
            else:
                pause = min(pause, self._next_poll - now)
        if self._inbox.empty() and self._submitted > _BACKLOG * self._options.jobs:
            time.sleep(_BATCH_DELAY)
        try:
            handle = self._inbox.get(timeout=pause)
        except Empty:
            return
        handle()

    def _cut_waits_short(self, now: float) -> None:
        if cause := self._stop_cause():
            for key in list(self._waiters):
                self._end_wait(key, Outcome(ResultName.FAILED, f"{cause} while waiting", OutcomeReason.STOPPED))
        elif self._options.urgent and (
            self._options.urgent.is_set() or self._has_written or now >= self._options.preempt_at
        ):
            for key, waiter in list(self._waiters.items()):
                if now - waiter.since >= waiter.wait.grace_period:
                    self._options.waiting_since.setdefault(waiter.wait.id, waiter.since)
                    self._end_wait(key, _PREEMPTED)

    def _end_wait(self, key: Hashable, outcome: Outcome) -> None:
        del self._waiters[key]
        self._settled.append((key, outcome))

    def _poll(self, waiters: dict[Hashable, _Waiter]) -> None:
        began = time.monotonic()
        found: dict[ObjectId, Any] = {}
        try:
            found = self._target.read({waiter.wait.id: waiter.wait.api_version for waiter in waiters.values()})
        except TargetError as error:
            self.failure = self.failure or error
        except BaseException as error:
            return self._inbox.put(partial(_reraise, error))
        return self._inbox.put(lambda: self._check_waits(waiters, found, time.monotonic() - began))

    def _check_waits(self, waiters: dict[Hashable, _Waiter], found: dict[ObjectId, Any], cost: float) -> None:
        now = time.monotonic()
        # A slow poll delays the next one, so that waiting for thousands of objects does not keep the server busy.
        self._is_polling, self._next_poll = False, now + max(self._interval, 2 * cost)
        self._interval = min(self._interval * 1.5, _SLOWEST_POLL)
        if not found:
            return
        for key, waiter in waiters.items():
            live = found[waiter.wait.id]
            try:
                pending = live.message if isinstance(live, Unreadable) else waiter.wait.pending(live)
                if pending and now - waiter.since >= (timeout := self._options.timeout(waiter.wait.id)):
                    if isinstance(live, Unreadable) or not waiter.wait.may_lapse():
                        raise ObjectError(f"timed out after {timeout:g}s: {pending}", OutcomeReason.TIMEOUT)
                    pending = ""
            except ObjectError as error:
                self._end_wait(key, Outcome(ResultName.FAILED, str(error), error.reason))
                continue
            if not pending:
                del self._waiters[key]
                self._submit(key, waiter.steps, False)
            elif pending != waiter.announced and now - waiter.since >= _ANNOUNCED_AFTER:
                waiter.announced = pending
                self._has_written |= waiter.wait.follows_write
                self._listener(Waiting(waiter.wait.id, pending))


def _skipped_after(task: Task, outcome: Outcome) -> Outcome:
    """The outcome of a task whose dependency did not finish. It names the failure that started the chain."""
    if outcome.result == ResultName.SKIPPED or outcome.reason in (OutcomeReason.STOPPED, OutcomeReason.PREEMPTED):
        return Outcome(ResultName.SKIPPED, outcome.message, outcome.reason)
    causes: dict[str, str] = {OutcomeReason.TIMEOUT: "timed out", HoldReason.PAUSED: "is paused"}
    message = f"it has to follow {task.id}, which {causes.get(outcome.reason, 'failed')}"
    return Outcome(ResultName.SKIPPED, message, OutcomeReason.SKIPPED)


def _reraise(error: BaseException) -> None:
    raise error
