"""Says that a watcher's copy of a remote source is no longer current."""

from __future__ import annotations

import time
from datetime import UTC, datetime

from gitops.core.wording import utc


def with_last_fetch(failure: str, fetched_at: float | None) -> str:
    """The age is coarse, since each change of the message is logged and stored."""
    if fetched_at is None:
        return failure
    minutes = int(time.time() - fetched_at) // 60
    count, unit = (minutes, "minute") if minutes < 60 else (minutes // 60, "hour")
    age = f"{count} {unit}{'s' if count > 1 else ''}" if count > 0 else "less than a minute"
    return (
        f"{failure.rstrip('. ')}. The last good fetch was {age} ago, at {utc(datetime.fromtimestamp(fetched_at, UTC))}."
    )


def no_answer(place: str) -> str:
    return f"{place} cannot be fetched: it has not answered in time"
