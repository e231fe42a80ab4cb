"""Judges a rollout from its stored progress, its writes, its health and the time."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from gitops.core.hidden_names import hide_names
from gitops.core.reasons import OutcomeReason
from gitops.model import ObjectId
from gitops.rollout.progress import Failure, Progress, State

_LONGEST_CAUSE = 300
_UNHEALTHY = (OutcomeReason.UNHEALTHY, OutcomeReason.TIMEOUT)
# The server will answer a retry in the same way.
_REJECTED = ("Invalid", "BadRequest", "Forbidden", "RequestEntityTooLarge")


class FailedWrite(NamedTuple):
    id: ObjectId
    reason: str
    message: str


class Writes(NamedTuple):
    """How far the writes of the deployed version have come."""

    are_done: bool
    failed: Sequence[FailedWrite] = ()
    are_interrupted: bool = False


class Unhealthy(NamedTuple):
    message: str
    is_final: bool = False  # Waiting will not help.
    is_known: bool = True  # False if an object cannot be read, which says nothing about the commit.


class Verdict(NamedTuple):
    progress: Progress
    is_failing: bool = False  # The timeout runs for as long as this stays true.


class Case(Struct, frozen=True, kw_only=True):
    """One rollout at one moment. Ask `by_writes`, and only if that cannot tell, read the health for `by_health`."""

    progress: Progress
    cluster: str
    writes: Writes
    now: datetime
    failing_for: float  # Seconds.
    timeout: float
    soak: float
    rolls_back: bool
    is_watched: bool  # The run stays to see it become healthy.
    will_retry: bool  # A failed write is tried again until the timeout.
    last_seen: datetime | None = None  # When this process last found it healthy.

    def by_writes(self) -> Verdict | None:
        progress, writes = self.progress, self.writes
        # What was deployed before the setting was turned on is judged only when it is replaced.
        if progress.state == State.HEALTHY or progress.is_rolled_back or not progress.current.digest:
            return Verdict(progress)
        if self._is_on_trial:
            for write in writes.failed:
                if self._is_fatal(write):
                    return self._failed(write.reason, f"{write.id}: {write.message}")
        if self._is_applied:
            return None
        if not self._is_on_trial:
            return Verdict(progress)
        if writes.failed:
            return Verdict(progress, is_failing=True)
        # The run's own waits have their timeouts.
        return Verdict(progress) if writes.are_interrupted else None

    def by_health(self, unhealthy: Unhealthy | None) -> Verdict:
        progress = self.progress
        if unhealthy is None:
            return Verdict(progress.seen_healthy(self.soak, self.now, self.last_seen) if self._is_applied else progress)
        if not unhealthy.is_known or not self._is_on_trial:
            return Verdict(progress)
        if unhealthy.is_final:
            return self._failed(OutcomeReason.UNHEALTHY, unhealthy.message)
        if self.is_watched and self.failing_for >= self.timeout:
            return self._failed(OutcomeReason.TIMEOUT, f"not healthy after {self.timeout:g}s: {unhealthy.message}")
        if self._is_applied:
            progress = progress.moved_to(State.PROGRESSING if self.is_watched else State.UNVERIFIED, self.now)
        return Verdict(progress, is_failing=self.is_watched)

    @property
    def _is_applied(self) -> bool:
        return self.writes.are_done or self.progress.state not in (State.APPLYING, State.FAILED)

    @property
    def _is_on_trial(self) -> bool:
        """A failure that starts long after the deploy is not the commit's fault."""
        if self.progress.state == State.UNVERIFIED:
            return self.is_watched and (self.now - self.progress.since).total_seconds() < self.timeout
        return self.progress.state in (State.APPLYING, State.PROGRESSING, State.SOAKING)

    def _is_fatal(self, write: FailedWrite) -> bool:
        if write.reason in _UNHEALTHY:
            return True
        if self._is_applied:
            return False
        return write.reason in _REJECTED or not self.will_retry or self.failing_for >= self.timeout

    def _failed(self, reason: str, message: str) -> Verdict:
        version, cause = self.progress.current, hide_names(message)[:_LONGEST_CAUSE]
        failure = Failure(version.commit, self.cluster, reason, cause, self.now, version.identity)
        return Verdict(self.progress.failed(failure, self.rolls_back))
