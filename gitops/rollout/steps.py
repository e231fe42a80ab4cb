"""Holds an instance until those that come before it, on other clusters, run this revision and are healthy.

They come before it because they are in an earlier step of its App, or because it depends on them. Their state is read
from their clusters, so it survives a restart and is the same for every shard.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from gitops.core import threads
from gitops.core.clock import NEVER, Clock
from gitops.core.wording import listed
from gitops.model import InstanceKey

_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.2, 10.0


class Obstacle(NamedTuple):
    """Why an instance does not let the later ones go on."""

    message: str
    is_permanent: bool = False  # A run that is to end does not wait for it to change.
    is_expected: bool = False  # Nothing is wrong.
    until: datetime | None = None  # When it is known to end.


class _Check(Struct):
    since: float
    obstacle: Obstacle | None = None
    has_passed: bool = False
    next_at: float = 0


class Steps:
    def __init__(
        self,
        numbers: Mapping[str, Mapping[str, int]],
        needs: Mapping[InstanceKey, Sequence[InstanceKey]],
        find_obstacle: Callable[[InstanceKey], Obstacle | None],
        clock: Clock,
    ) -> None:
        """`numbers` has each cluster's step, by App. `needs` has an instance's dependencies on other clusters."""
        self.numbers, self._needs, self._find_obstacle, self._clock = numbers, dict(needs), find_obstacle, clock
        # Whether this run has yet to apply an instance. Until it has, a check would find it out of date.
        self.is_pending: Callable[[InstanceKey], bool] = lambda _: False
        self._checks: dict[InstanceKey, _Check] = {}
        self._mutex = threading.Lock()

    def delete_after(self, key: InstanceKey, dependents: Sequence[InstanceKey]) -> None:
        """For an instance that has left Git. Only its own cluster knows what depended on it."""
        with self._mutex:
            self._needs = {**self._needs, key: dependents}

    def waiting(self, clusters: Collection[str]) -> dict[InstanceKey, str]:
        """The instances on these clusters that may not change yet, each with the reason."""
        keys = [InstanceKey(app, name) for app, steps in self.numbers.items() for name in clusters if name in steps]
        keys += (key for key in self._needs if key.cluster in clusters)
        return {key: self._reason(key, blockers) for key in keys if (blockers := self.blockers(key))}

    def blockers(self, key: InstanceKey) -> list[InstanceKey]:
        """Those that come before it, and are not yet known to be healthy. Of the steps, only the first counts."""
        if key in self._needs:
            return [other for other in self._needs[key] if not self._has_passed(other)]
        steps = self.numbers.get(key.app, {})
        earlier = (InstanceKey(key.app, name) for name, step in steps.items() if step < steps.get(key.cluster, 0))
        unproven = [other for other in earlier if not self._has_passed(other)]
        first = min((steps[other.cluster] for other in unproven), default=0)
        return [other for other in unproven if steps[other.cluster] == first]

    def has_stopped(self, key: InstanceKey, timeout: float) -> bool:
        if (obstacle := self._obstacle(key)) is None:
            return False
        is_overdue = not obstacle.until and self._clock.monotonic() - self._checks[key].since > timeout
        return obstacle.is_permanent or is_overdue

    def check(self, keys: Iterable[InstanceKey]) -> None:
        """Starts the checks that are due on other threads, so that a dead canary delays only its own App."""
        now = self._clock.monotonic()
        due = [key for key in keys if not self.is_pending(key)]
        with self._mutex:
            for key in due:
                check = self._checks.setdefault(key, _Check(now))
                if check.next_at <= now:
                    check.next_at = NEVER
                    threads.start("step check", self._run_check, key, check)

    def _has_passed(self, key: InstanceKey) -> bool:
        return key in self._checks and self._checks[key].has_passed

    def _obstacle(self, key: InstanceKey) -> Obstacle | None:
        return self._checks[key].obstacle if key in self._checks else None

    def _reason(self, key: InstanceKey, blockers: list[InstanceKey]) -> str:
        found = [(blocker, obstacle) for blocker in blockers if (obstacle := self._obstacle(blocker))]
        blocker, obstacle = max(found, key=lambda pair: pair[1].is_permanent, default=(blockers[0], None))
        if key in self._needs:
            return f"it comes after {blocker.title}" + (f": {obstacle.message}" if obstacle else ".")
        if obstacle is None:
            return f"the rollout of {key.app} reaches {listed([blocker.cluster for blocker in blockers], 3)} first."
        verb = "waits" if obstacle.is_expected else "has stopped"
        return f"the rollout of {key.app} {verb} at {blocker.cluster}: {obstacle.message}"

    def _run_check(self, key: InstanceKey, check: _Check) -> None:
        obstacle: Obstacle | None = Obstacle("it could not be checked", is_permanent=True)
        try:
            obstacle = self._find_obstacle(key)
        finally:
            now = self._clock.monotonic()
            pause = min(max((now - check.since) / 5, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)
            if obstacle and obstacle.until:
                pause = max(min(pause, (obstacle.until - self._clock.now()).total_seconds()), _SHORTEST_INTERVAL)
            check.obstacle, check.has_passed, check.next_at = obstacle, obstacle is None, now + pause
