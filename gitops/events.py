"""The events that the engine emits. A listener is called for one event at a time, and in a fleet on any thread."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from gitops.model import ObjectId


class Began(Struct, frozen=True):
    source: str
    target: str


class Remark(Struct, frozen=True):
    message: str
    closing: bool = False  # It is shown after the result.


class Executing(Struct, frozen=True):
    changes: int


class Waiting(Struct, frozen=True):
    id: ObjectId
    message: str


class Finished(Struct, frozen=True):
    id: ObjectId
    action: str
    result: str


class Happened(Struct, frozen=True):
    """A line of a watcher's log. docs/watch.md lists the names and their details."""

    name: str
    message: str
    level: str
    details: Mapping[str, Any]


Event = Happened | Began | Remark | Executing | Waiting | Finished
Listener = Callable[[Event], None]


def silent(event: Event) -> None:
    """A listener that ignores every event."""
