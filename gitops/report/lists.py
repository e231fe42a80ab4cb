"""Grouping and shortening, for every output format."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
K = TypeVar("K")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def truncated(items: Sequence[T], limit: int, show: Callable[[T], str] = str) -> list[str]:
    lines = [show(item) for item in items[:limit]]
    return [*lines, f"and {len(items) - limit} more"] if len(items) > limit else lines
