"""The time by which windows, soak times, pauses and retries are decided. It is passed in, so that a test can set it.

The timeout of a request or a child process measures real work, and so uses the system's time. So does the age of a
token, a cached file or a live object, since its timestamp comes from another program's clock.
"""

from __future__ import annotations

import threading
import time
from datetime import UTC, datetime

NEVER = float("inf")


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        return time.monotonic()

    def wait(self, event: threading.Event, seconds: float) -> bool:
        """Returns early, and with True, if the event is set."""
        return event.wait(max(0, seconds))


SYSTEM = Clock()
