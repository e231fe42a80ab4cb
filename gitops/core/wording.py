"""Phrases that many messages share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def listed(things: Sequence[object], most: int) -> str:
    more = f", and {len(things) - most} more" if len(things) > most else ""
    return ", ".join(map(str, things[:most])) + more


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches

    by_lower = {choice.lower(): choice for choice in choices}
    return next((by_lower[found] for found in get_close_matches(word.lower(), by_lower, 1, cutoff)), None)


def suggestion(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that suggests the closest choice, with a leading space. Empty if no choice is close."""
    return f" Did you mean {found}?" if (found := nearest(word, choices, cutoff)) else ""
