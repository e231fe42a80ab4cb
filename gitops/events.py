"""What the engine says while it works. A listener is called for one event at a time, and in a fleet on any thread."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gitops.model import ObjectId


@dataclass(frozen=True, slots=True)
class Began:
    source: str
    target: str


@dataclass(frozen=True, slots=True)
class Remark:
    message: str
    closing: bool = False  # It belongs after the result.


@dataclass(frozen=True, slots=True)
class Executing:
    changes: int


@dataclass(frozen=True, slots=True)
class Waiting:
    id: ObjectId
    message: str


@dataclass(frozen=True, slots=True)
class Finished:
    id: ObjectId
    action: str
    result: str


@dataclass(frozen=True, slots=True)
class Happened:
    """A line of a watcher's log. docs/watch.md lists the names and their details."""

    name: str
    message: str
    level: str
    details: Mapping[str, Any]


Event = Happened | Began | Remark | Executing | Waiting | Finished
Listener = Callable[[Event], None]


def silent(event: Event) -> None:
    """The listener of a caller that wants none."""
