"""What users are told of a rollout."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from gitops.core.enums import PlainStrEnum
from gitops.core.wording import listed, utc
from gitops.rollout.controls import Controls
from gitops.rollout.gates import Gate
from gitops.rollout.progress import Progress, State
from gitops.rollout.rollout import Rollout, approve_command
from gitops.rollout.windows import opening

_MOST_LEFT_SHOWN = 5


class RolloutState(PlainStrEnum):
    """What users are shown. Each is also the reason of the App's Ready condition, or of a warning."""

    ROLLED_BACK = "RolledBack"
    ROLLING_BACK = "RollingBack"
    FAILED = "RolloutFailed"
    APPROVAL = "Approval"
    WINDOW = "Window"
    STEP = "Rollout"
    SOAKING = "Soaking"
    PROGRESSING = "Progressing"


FAILURES = (RolloutState.ROLLED_BACK, RolloutState.ROLLING_BACK, RolloutState.FAILED)


class RolloutNote(NamedTuple):
    state: RolloutState
    message: str
    until: datetime | None = None


def rollout_notes(rollout: Rollout, gate: Gate | None, is_waiting: bool, now: datetime) -> Sequence[RolloutNote]:
    """`is_waiting` says whether any change is held. A closed gate with nothing behind it is not worth a mention."""
    notes: list[RolloutNote] = []
    if rollout.progress:
        notes += _progress_notes(rollout.progress, rollout.controls, rollout.key.cluster, now)
    if (pin := rollout.pin) and pin.reason != "rollback":
        notes.append(RolloutNote(RolloutState.APPROVAL if pin.reason == "approval" else RolloutState.STEP, str(pin)))
    if not gate or not is_waiting or gate.rolled_back:
        return notes
    if gate.needs_approval:
        message = f"its changes wait for approval. To deploy them, run: {approve_command(rollout.project, rollout.key)}"
        notes.append(RolloutNote(RolloutState.APPROVAL, message))
    if gate.is_outside_window:
        notes.append(RolloutNote(RolloutState.WINDOW, f"its changes wait, and {opening(gate.opens_at)}", gate.opens_at))
    return notes


def _progress_notes(progress: Progress, controls: Controls, cluster: str, now: datetime) -> Iterator[RolloutNote]:
    state, failure = progress.state, progress.failure
    commit = progress.current.commit[:7] or "its content"
    if failure and progress.is_rolled_back:
        shown = RolloutState.ROLLED_BACK if state == State.ROLLED_BACK else RolloutState.ROLLING_BACK
        yield RolloutNote(shown, rollback_message(progress, cluster))
    elif not controls.awaits_health:
        return
    elif failure:
        ending = " There is no healthy commit to return to, so it has stopped." if controls.rolls_back else ""
        yield RolloutNote(RolloutState.FAILED, f"{commit} failed: {failure.message.rstrip('.')}.{ending}")
    elif state == State.SOAKING and now < (end := progress.soak_ends(controls.soak)):
        yield RolloutNote(RolloutState.SOAKING, f"{commit} is healthy, and soaks until {utc(end)}", end)
    elif state == State.SOAKING and controls.soak:
        yield RolloutNote(RolloutState.SOAKING, f"{commit} has not been seen to be healthy for its whole soak time")
    elif state == State.PROGRESSING:
        yield RolloutNote(RolloutState.PROGRESSING, f"{commit} is applied, and is not healthy yet")


def rollback_message(progress: Progress, cluster: str) -> str:
    failure = progress.failure
    assert failure is not None
    place = f" on {failure.cluster}" if failure.cluster != cluster else ""
    verb = "is being" if progress.state == State.ROLLING_BACK else "is"
    bad, good = failure.commit[:7], progress.current.commit[:7]
    if bad == good:
        bad, good = "a new version of its source", f"the one before, at {good}"
    what = f"{bad} failed{place}, so it {verb} rolled back to {good}"
    left = f" Left as it is: {listed(progress.left, _MOST_LEFT_SHOWN)}." if progress.left else ""
    obstacle = f" That has not finished: {progress.obstacle.rstrip('.')}." if progress.obstacle else ""
    return f"{what}: {failure.message.rstrip('.')}.{obstacle}{left}"
