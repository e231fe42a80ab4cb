"""Ctrl-C and SIGTERM: the first asks a run to wind down, and a later one ends it at once."""

from __future__ import annotations

import _thread
import os
import time
from collections.abc import Callable
from types import FrameType

# A supervisor often signals both a process and its group, which is still one request.
_SAME_REQUEST = 1.0


class Interruption:
    def __init__(self, stop: Callable[[], None], is_safe_to_raise: Callable[[], bool] = lambda: False) -> None:
        self._stop, self._is_safe_to_raise = stop, is_safe_to_raise
        self._first: float | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._first is None:
            self._first = time.monotonic()
            # A handler can interrupt the holder of any lock, and so must take none itself.
            _thread.start_new_thread(self._stop, ())
            if self._is_safe_to_raise():
                raise KeyboardInterrupt
        elif time.monotonic() - self._first > _SAME_REQUEST:
            os._exit(128 + number)
