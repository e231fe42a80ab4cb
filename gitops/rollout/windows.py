"""Deploy windows: cron schedules during which new commits may, or may not, be deployed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from gitops.core.wording import utc

# Windows that overlap each other without end would otherwise be followed for ever. This covers three days of
# windows that start each minute.
_MOST_WINDOWS_FOLLOWED = 4500


class Window(Struct, frozen=True, rename="camel"):
    kind: Literal["allow", "deny"]
    schedule: str
    duration: float  # Elapsed seconds, whatever the local clock does in the meantime.
    time_zone: str = "UTC"

    def starts(self, time: datetime, backwards: bool = False) -> Iterator[datetime]:
        """The starts after `time`, or before it, in UTC."""
        from zoneinfo import ZoneInfo

        from cronsim import CronSim

        local = time.astimezone(ZoneInfo(self.time_zone))
        found = (start.astimezone(UTC) for start in CronSim(self.schedule, local, reverse=backwards))
        # In the hour that repeats when summer time ends, the library also yields a start from the other side.
        return (start for start in found if (start < time if backwards else start > time))

    def active_until(self, time: datetime) -> datetime | None:
        """None if the window is not active at `time`, which must be a whole second."""
        length = timedelta(seconds=self.duration)
        first = next(self.starts(time - length), None)
        if first is None or first > time:
            return None
        latest = next(self.starts(time + timedelta(seconds=1), backwards=True), first)
        return (latest if first < latest <= time else first) + length


def next_opening(windows: tuple[Window, ...], now: datetime) -> datetime | None:
    """A time that is not after `now` if a commit may be deployed now. None if no opening can be found."""
    minute, second = now.replace(second=0, microsecond=0), now.replace(microsecond=0)
    # A watcher asks every second, and nothing can open before the opening that was found at the start of the minute.
    opening = _opening(windows, minute)
    return opening if opening is None or opening > second else _opening(windows, second)


@lru_cache(maxsize=256)
def _opening(windows: Sequence[Window], time: datetime) -> datetime | None:
    allowed, denied = ([window for window in windows if window.kind == kind] for kind in ("allow", "deny"))
    for _ in range(_MOST_WINDOWS_FOLLOWED):
        if ends := [end for window in denied if (end := window.active_until(time))]:
            time = max(ends)
        elif not allowed or any(window.active_until(time) for window in allowed):
            return time
        elif starts := [start for window in allowed if (start := next(window.starts(time), None))]:
            time = min(starts)
        else:
            break
    return None


def opening(time: datetime | None) -> str:
    return f"its window opens at {utc(time)}" if time else "its windows leave no opening"
