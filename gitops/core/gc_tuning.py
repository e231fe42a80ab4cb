"""Garbage collector settings. Manifests hold no reference cycles, yet by default the collector scans them all
repeatedly as they accumulate. docs/performance.md has the gain.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def for_one_run() -> None:
    gc.set_threshold(10_000_000, 100, 100)


def for_watcher() -> None:
    """A watcher has to free memory, but a full collection would delay whichever commit is being applied."""
    gc.freeze()  # Modules stay for good, and need no scanning.
    gc.set_threshold(50_000, 20, 100)


@contextmanager
def paused() -> Iterator[None]:
    """For parsing, which allocates most. This also helps programs that use the Python API."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
