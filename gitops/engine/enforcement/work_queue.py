"""The objects that need a cycle, and when each is due. The caller passes in the time."""

from __future__ import annotations

import random
from collections.abc import Iterable

from msgspec import Struct

from gitops.model import ObjectId

LONGEST_BACKOFF = 300.0
# An object that drifts again within `_SOON` seconds of a repair scores points, and more if the drift is the same.
# Above `_CONFLICT` points, another controller is taken to be undoing our repairs, and they back off.
_SOON, _SAME_DRIFT, _OTHER_DRIFT, _CONFLICT = 10.0, 4, 1, 20


def backoff(failures: int, longest: float = LONGEST_BACKOFF) -> float:
    return min(2.0 ** min(failures - 1, 20), longest) * random.uniform(0.7, 1)


class _Repairs(Struct):
    drift: object = None
    score: int = 0
    rounds: int = 0  # Repairs since the conflict was detected.
    backoff_until: float = 0


class WorkQueue(Struct):
    _due: dict[ObjectId, float] = {}
    _failures: dict[ObjectId, int] = {}
    _repairs: dict[ObjectId, _Repairs] = {}

    @property
    def next_due(self) -> float:
        return min(self._due.values(), default=float("inf"))

    def add(self, ids: Iterable[ObjectId], at: float) -> None:
        for id in ids:
            self._due[id] = min(self._due.get(id, at), at)

    def take(self, now: float) -> set[ObjectId]:
        due = {id for id, at in self._due.items() if at <= now}
        self._due = {id: at for id, at in self._due.items() if at > now}
        return due

    def changed(self, id: ObjectId, now: float) -> None:
        self.add([id], max(now, self._repairs[id].backoff_until) if id in self._repairs else now)

    def is_backing_off(self, id: ObjectId, now: float) -> bool:
        return id in self._repairs and now < self._repairs[id].backoff_until

    def failed(self, id: ObjectId, now: float) -> None:
        self._failures[id] = self._failures.get(id, 0) + 1
        self._due[id] = now + backoff(self._failures[id])

    def succeeded(self, id: ObjectId) -> None:
        self._failures.pop(id, None)

    def repaired(self, id: ObjectId, drift: object, now: float) -> float:
        """Returns the seconds until the object may be repaired again. That is 0 unless there is a conflict."""
        repairs = self._repairs.get(id)
        if repairs is None or now > repairs.backoff_until + _SOON * (1 + repairs.rounds):
            repairs = self._repairs[id] = _Repairs()
        repairs.score += _SAME_DRIFT if drift == repairs.drift else _OTHER_DRIFT
        repairs.drift, repairs.rounds = drift, repairs.rounds + (repairs.score > _CONFLICT)
        seconds = backoff(repairs.rounds) if repairs.rounds else 0
        repairs.backoff_until = now + seconds
        return seconds

    def reset_backoff(self, changed: Iterable[ObjectId]) -> None:
        """A new commit may fix any failure. It also ends the conflicts over the objects that it changes."""
        self._failures.clear()
        for id in changed:
            self._repairs.pop(id, None)
