"""Which objects to look at, and when. Time is passed in."""

from __future__ import annotations

import random
from collections.abc import Iterable

from msgspec import Struct

from gitops.model import ObjectId

LONGEST_PAUSE = 300.0
# An object that drifts again so soon after a repair may be in a fight. The same drift again is the surer sign.
_QUICKLY, _SAME_DRIFT, _OTHER_DRIFT, _FIGHT = 10.0, 4, 1, 20


def pause_after(failures: int, longest: float = LONGEST_PAUSE) -> float:
    return min(2.0 ** min(failures - 1, 20), longest) * random.uniform(0.7, 1)


class _Repairs(Struct):
    drift: object = None
    score: int = 0
    rounds: int = 0  # Since it was taken for a fight.
    calm_until: float = 0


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

    def sighted(self, id: ObjectId, now: float) -> None:
        self.add([id], max(now, self._repairs[id].calm_until) if id in self._repairs else now)

    def is_backing_off(self, id: ObjectId, now: float) -> bool:
        return id in self._repairs and now < self._repairs[id].calm_until

    def failed(self, id: ObjectId, now: float) -> None:
        self._failures[id] = self._failures.get(id, 0) + 1
        self._due[id] = now + pause_after(self._failures[id])

    def succeeded(self, id: ObjectId) -> None:
        self._failures.pop(id, None)

    def repaired(self, id: ObjectId, drift: object, now: float) -> float:
        """Gives for how long the object is now left alone, which is not at all unless something fights back."""
        repairs = self._repairs.get(id)
        if repairs is None or now > repairs.calm_until + _QUICKLY * (1 + repairs.rounds):
            repairs = self._repairs[id] = _Repairs()
        repairs.score += _SAME_DRIFT if drift == repairs.drift else _OTHER_DRIFT
        repairs.drift, repairs.rounds = drift, repairs.rounds + (repairs.score > _FIGHT)
        pause = pause_after(repairs.rounds) if repairs.rounds else 0
        repairs.calm_until = now + pause
        return pause

    def start_afresh(self, changed: Iterable[ObjectId]) -> None:
        """A new commit may be the cure for any failure, and ends the fights over the objects that it changes."""
        self._failures.clear()
        for id in changed:
            self._repairs.pop(id, None)
