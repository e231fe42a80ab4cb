"""Decides whether an instance may get the content that Git now has for it, and says why not."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from gitops.rollout.progress import Approval, Failure, State, Version
from gitops.rollout.rollout import Rollout
from gitops.rollout.windows import next_opening


class Gate(Struct):
    """What keeps new content from an instance. The guards turn each part into a hold."""

    digest: str  # Of the content that waits. Empty if that is what is deployed already.
    rolled_back: str = ""  # The commit that failed with this content.
    is_rolling_back: bool = False
    failed_elsewhere: Failure | None = None
    needs_approval: bool = False
    is_outside_window: bool = False
    opens_at: datetime | None = None


def failure_elsewhere(version: Version, approval: Approval | None, failures: Iterable[Failure]) -> Failure | None:
    """An approval that is newer than the failure is a request to try again."""
    same = (failure for failure in failures if version.commit and failure.version == version.identity)
    return next((failure for failure in same if not approval or approval.at < failure.at), None)


def gate_of(
    rollout: Rollout, newest: Version, approvals: Iterable[Approval], failures: Iterable[Failure], now: datetime | None
) -> Gate | None:
    """`failures` are those of the same App on other clusters. With no `now`, windows are ignored."""
    controls, progress = rollout.controls, rollout.progress
    is_new = progress is None or progress.current.digest != newest.digest
    gate = Gate(newest.digest if is_new else "")
    if is_new:
        approval = rollout.approval_in(approvals)
        seen = progress.version_with(newest.digest) if progress else None
        gate.needs_approval = controls.needs_approval and not approval
        gate.failed_elsewhere = failure_elsewhere(seen or newest, approval, failures)
        if progress and seen and seen is progress.rejected:
            gate.is_rolling_back = progress.state == State.ROLLING_BACK
            if controls.rolls_back and not approval:
                gate.rolled_back = seen.commit or "this"
    # A commit that began inside the window may finish outside it. Half a deploy is worse than a late one.
    is_finishing = not is_new and progress is not None and progress.state == State.APPLYING
    if now and controls.windows and not is_finishing:
        opens_at = next_opening(controls.windows, now)
        if opens_at is None or opens_at > now:
            gate.is_outside_window, gate.opens_at = True, opens_at
    return None if gate == Gate(gate.digest) else gate


def is_on_trial(rollout: Rollout, has_objects: bool) -> bool:
    """Whether the content that Git has for it may yet be rolled back."""
    progress = rollout.progress
    if progress is None or progress.current.digest != rollout.digest:
        return has_objects
    is_unproven = progress.state in (State.APPLYING, State.PROGRESSING, State.SOAKING) and not progress.has_soaked
    return is_unproven and progress.can_roll_back
