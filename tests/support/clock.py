"""A clock that moves only when a test, or a wait, moves it."""

from datetime import UTC, datetime, timedelta

from gitops.core.clock import Clock


class FakeClock(Clock):
    def __init__(self, start=datetime(2030, 1, 7, 12, tzinfo=UTC)):
        self.start, self.elapsed = start, 0.0
        self.on_wait = lambda: None

    def now(self):
        return self.start + timedelta(seconds=self.elapsed)

    def monotonic(self):
        return self.elapsed

    def wait(self, event, seconds):
        self.elapsed += max(0, seconds)
        self.on_wait()
        return event.is_set()
