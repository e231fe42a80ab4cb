"""Runs renders side by side. Each mostly waits for Helm or kustomize."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    if len(items := list(items)) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(min((os.cpu_count() or 1) + 1, 8)) as pool:
        return list(pool.map(work, items))
