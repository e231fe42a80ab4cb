"""Phrases that many messages share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import lru_cache


def listed(things: Sequence[object], most: int) -> str:
    more = f", and {len(things) - most} more" if len(things) > most else ""
    return ", ".join(map(str, things[:most])) + more


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    return _nearest(word, tuple(choices), cutoff)


@lru_cache(256)  # Every App that uses a custom kind asks whether it is a misspelt built-in one.
def _nearest(word: str, choices: Sequence[str], cutoff: float) -> str | None:
    from difflib import get_close_matches

    by_lower = {choice.lower(): choice for choice in choices}
    return next((by_lower[found] for found in get_close_matches(word.lower(), by_lower, 1, cutoff)), None)


def suggestion(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that suggests the closest choice, with a leading space. Empty if no choice is close."""
    return f" Did you mean {found}?" if (found := nearest(word, choices, cutoff)) else ""


def utc(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


def duration(seconds: float) -> str:
    """As users write it, such as 1h30m."""
    parts = ((seconds // 3600, "h"), (seconds % 3600 // 60, "m"), (seconds % 60, "s"))
    return "".join(f"{count:g}{unit}" for count, unit in parts if count) or "0s"
