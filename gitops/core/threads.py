"""The one place that starts threads. None of them keeps the process alive, and none dies unnoticed in a watcher."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Generic, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Executor

T = TypeVar("T")
U = TypeVar("U")

_IDLE_CHECK = 0.005  # Seconds.
_this_thread = threading.local()


def start(name: str, run: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=run, args=arguments, name=name, daemon=True)
    thread.start()
    return thread


def report_deaths(report: Callable[[str, str], None]) -> None:
    """From now on, `report` gets the name of each thread that an exception ends, and the name of the exception.

    The exception's text is left out, since it could quote a manifest.
    """

    def on_death(death: threading.ExceptHookArgs) -> None:
        report(death.thread.name if death.thread else "unknown", death.exc_type.__name__)

    threading.excepthook = on_death


@contextmanager
def pool(size: int) -> Iterator[Executor]:
    """When the block ends, the calls that have not begun are cancelled, and the rest are awaited."""
    from concurrent.futures import ThreadPoolExecutor

    executor = ThreadPoolExecutor(size)
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)


def parallel_map(call: Callable[[T], U], items: Iterable[T], at_once: int = 8, is_flat: bool = False) -> list[U]:
    """With `is_flat`, once there are items for every thread, a `parallel_map` inside `call` starts no more."""
    items = list(items)
    if len(items) < 2 or getattr(_this_thread, "is_last_level", False):
        return [call(item) for item in items]

    def run(item: T) -> U:
        _this_thread.is_last_level = is_flat and len(items) >= at_once
        return call(item)

    with pool(at_once) as executor:
        return list(executor.map(run, items))


def map_while_waiting(call: Callable[[T], U], items: Sequence[T], helpers: int) -> list[U]:
    """Other threads help only once the process is idle. While no call waits, they would only fight over the GIL."""
    pending, results, done = deque(enumerate(items)), dict[int, U](), threading.Event()

    def work(_: object = None) -> None:
        try:
            while found := _take(pending):
                results[found[0]] = call(found[1])
        finally:
            pending.clear()

    def help_when_idle() -> None:
        busy = time.process_time()
        while not done.wait(_IDLE_CHECK):
            earlier, busy = busy, time.process_time()
            if busy - earlier < _IDLE_CHECK / 2:
                parallel_map(work, range(helpers), helpers)
                return

    helper = Job("helper", help_when_idle) if len(items) > 1 else None
    try:
        work()
    finally:
        done.set()
        if helper:
            helper.result()
    return [results[number] for number in range(len(items))]


def _take(pending: deque[T]) -> T | None:
    with suppress(IndexError):
        return pending.popleft()
    return None


class Job(Generic[T]):
    """One call on a thread of its own."""

    def __init__(self, name: str, call: Callable[[], T], on_late_finish: Callable[[], None] = lambda: None) -> None:
        """`on_late_finish` is called only if a `wait` has timed out."""
        self.started, self.finished_at = time.monotonic(), float("inf")
        self._call, self._on_late_finish, self._is_late = call, on_late_finish, False
        self._done = threading.Event()
        self._error: BaseException | None = None
        start(name, self._run)

    @property
    def is_done(self) -> bool:
        return self._done.is_set()

    def wait(self, seconds: float) -> bool:
        self._is_late |= not self._done.wait(max(0, seconds))
        return self.is_done

    def result(self) -> T:
        """Waits for the call, and raises what it raised."""
        self._done.wait()
        if self._error:
            raise self._error
        return self._result

    def _run(self) -> None:
        try:
            self._result = self._call()
        except BaseException as error:
            self._error = error
        self.finished_at = time.monotonic()
        self._done.set()
        if self._is_late:
            self._on_late_finish()
