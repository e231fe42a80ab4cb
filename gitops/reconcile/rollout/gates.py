"""Decides whether an instance may get the content that Git now has for it, and says why not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from gitops.core.enums import PlainStrEnum
from gitops.core.wording import listed, utc
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.rollout.progress import Approval, Failure, Progress, State, Version, salted
from gitops.reconcile.rollout.windows import next_opening, opening

_MOST_LEFT_SHOWN = 5


class Gate(Struct, frozen=True):
    """What keeps new content from an instance. The guards turn each part into a hold."""

    digest: str  # Of the content that waits. Empty if that is what is deployed already.
    rolled_back: str = ""  # The commit that failed with this content.
    is_rolling_back: bool = False
    failed_elsewhere: Failure | None = None
    needs_approval: bool = False
    is_outside_window: bool = False
    opens_at: datetime | None = None


def digest_of(instance: Instance, inventory: Inventory) -> str:
    return salted(instance.content, inventory.salt)


def is_tracked(instance: Instance) -> bool:
    """A watcher enforces what a failed App last rendered, so that content is gated too."""
    return instance.controls.is_on and (instance.state == "rendered" or bool(instance.resources))


def approval_of(instance: Instance, approvals: Iterable[Approval]) -> Approval | None:
    ours = (approval for approval in approvals if (approval.app, approval.cluster) == instance.key)
    return next((approval for approval in ours if approval.digest == salted(instance.content, approval.salt)), None)


def failure_elsewhere(version: Version, approval: Approval | None, failures: Iterable[Failure]) -> Failure | None:
    """An approval that is newer than the failure is a request to try again."""
    same = (failure for failure in failures if version.commit and failure.version == version.identity)
    return next((failure for failure in same if not approval or approval.at < failure.at), None)


def gate_of(
    instance: Instance,
    inventory: Inventory,
    newest: Version,
    approvals: Iterable[Approval],
    failures: Iterable[Failure],
    now: datetime | None,
) -> Gate | None:
    """`failures` are those of the same App on other clusters. With no `now`, windows are ignored."""
    controls, progress, digest = instance.controls, inventory.progress, newest.digest
    is_new, approval = not progress or progress.current.digest != digest, approval_of(instance, approvals)
    seen = progress.version_with(digest) if progress else None
    is_rejected = is_new and progress is not None and seen is not None and seen is progress.rejected
    # A commit that began inside the window may finish outside it. Half a deploy is worse than a late one.
    is_finishing = not is_new and progress is not None and progress.state == State.APPLYING
    opens_at = next_opening(controls.windows, now) if now and controls.windows and not is_finishing else now
    is_closed = now is not None and (opens_at is None or opens_at > now)
    gate = Gate(
        digest if is_new else "",
        rolled_back=(seen.commit or "this") if seen and is_rejected and controls.rolls_back and not approval else "",
        is_rolling_back=is_rejected and progress is not None and progress.state == State.ROLLING_BACK,
        failed_elsewhere=failure_elsewhere(seen or newest, approval, failures) if is_new else None,
        needs_approval=is_new and controls.needs_approval and not approval,
        is_outside_window=is_closed,
        opens_at=opens_at if is_closed else None,
    )
    return None if gate == Gate(gate.digest) else gate


class RolloutState(PlainStrEnum):
    """What users are shown. Each is also the reason of the App's Ready condition, or of a warning."""

    ROLLED_BACK = "RolledBack"
    FAILED = "RolloutFailed"
    APPROVAL = "Approval"
    WINDOW = "Window"
    SOAKING = "Soaking"
    PROGRESSING = "Progressing"


class RolloutNote(NamedTuple):
    state: RolloutState
    message: str
    until: datetime | None = None


def rollout_notes(
    instance: Instance, inventory: Inventory, gate: Gate | None, is_waiting: bool, now: datetime
) -> Sequence[RolloutNote]:
    """`is_waiting` says whether any change is held. A closed gate with nothing behind it is not worth a mention."""
    if not is_tracked(instance):
        return ()
    notes = list(_progress_notes(instance, inventory.progress, now)) if inventory.progress else []
    if gate and is_waiting and not gate.rolled_back:
        if gate.needs_approval:
            message = f"its changes wait for approval. To deploy them, run: {approve_command(inventory)}"
            notes.append(RolloutNote(RolloutState.APPROVAL, message))
        if gate.is_outside_window:
            notes.append(
                RolloutNote(RolloutState.WINDOW, f"its changes wait, and {opening(gate.opens_at)}", gate.opens_at)
            )
    return notes


def approve_command(inventory: Inventory) -> str:
    return f"gitops approve {str(inventory.key) or inventory.project}"


def _progress_notes(instance: Instance, progress: Progress, now: datetime) -> Iterator[RolloutNote]:
    controls, state, failure = instance.controls, progress.state, progress.failure
    commit = progress.current.commit[:7] or "its content"
    if failure and progress.is_rolled_back:
        yield RolloutNote(RolloutState.ROLLED_BACK, rollback_message(progress, instance.key.cluster))
    elif not controls.awaits_health:
        return
    elif failure:
        ending = " There is no healthy commit to return to, so it has stopped." if controls.rolls_back else ""
        yield RolloutNote(RolloutState.FAILED, f"{commit} failed: {failure.message.rstrip('.')}.{ending}")
    elif state == State.SOAKING and now < (end := progress.soak_ends(controls.soak)):
        yield RolloutNote(RolloutState.SOAKING, f"{commit} is healthy, and soaks until {utc(end)}", end)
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
    return f"{what}: {failure.message.rstrip('.')}.{left}"
