"""How a Job with a TTL ended. The inventory stores that, because the Job and then its Events disappear."""

from __future__ import annotations

from gitops.model import Manifest, ObjectId, dig
from gitops.reconcile.health.verdict import Health
from gitops.reconcile.inventory import InventoryEntry
from gitops.reconcile.target import TargetReader, Unreadable

COMPLETED, UNKNOWN_ENDING, UNFINISHED, _FAILED = "completed", "unknown", "unfinished", "failed: "
UNSEEN = "it is gone, and nothing saw how it ended. To run it again, change its manifest"
_EVENT_BURST = 25  # After this many Events for one object, a controller drops some.
_FAILURE_EVENTS = ("BackoffLimitExceeded", "DeadlineExceeded", "PodFailurePolicy", "FailedIndexes")
_LONGEST_CAUSE = 200


def expires(manifest: Manifest) -> bool:
    return manifest["kind"] == "Job" and dig(manifest, "spec", "ttlSecondsAfterFinished") is not None


def failure_in(ending: str) -> str:
    """The message for a Job that is gone, or "" unless it failed."""
    if ending == UNFINISHED:
        return "it was deleted before it finished"
    return f"it failed, and its TTL removed it: {ending.removeprefix(_FAILED)}" if ending.startswith(_FAILED) else ""


def ending_of(health: Health) -> str:
    if health.final:
        return _FAILED + health.message[:_LONGEST_CAUSE]
    return COMPLETED if health.status == "Healthy" else UNKNOWN_ENDING


def ending_in_events(target: TargetReader, id: ObjectId, uid: str) -> str:
    """For a Job that is gone. Its last Event expires last, so if only earlier ones are left, it never ended."""
    found = target.find(("", "Event"), id.namespace)
    events = [] if isinstance(found, Unreadable) else [e for e in found if dig(e, "involvedObject", "uid") == uid]
    for event in events:
        if event.get("reason") == "Completed":
            return COMPLETED
        if event.get("reason") in _FAILURE_EVENTS:
            return _FAILED + str(event.get("message"))[:_LONGEST_CAUSE]
    has_started = any(event.get("reason") == "SuccessfulCreate" for event in events)
    is_complete = sum(event.get("count") or 1 for event in events) < _EVENT_BURST
    return UNFINISHED if has_started and is_complete else UNKNOWN_ENDING


def ending_after_expiry(target: TargetReader, entry: InventoryEntry) -> str:
    """An entry without an ending is from a release that stored none, and took every such Job for completed."""
    if entry.ending not in ("", UNKNOWN_ENDING, UNFINISHED):
        return entry.ending
    ending = ending_in_events(target, entry.id, entry.uid)
    return (entry.ending or COMPLETED) if ending == UNKNOWN_ENDING else ending
