"""How a Job with a TTL ended. The inventory stores that, because the Job and then its Events disappear."""

from __future__ import annotations

from gitops.model import Manifest, ObjectId, dig
from gitops.reconcile.target import TargetReader, Unreadable

COMPLETED, UNKNOWN_ENDING, _FAILED = "completed", "unknown", "failed: "
_FAILURE_EVENTS = ("BackoffLimitExceeded", "DeadlineExceeded", "PodFailurePolicy", "FailedIndexes")
_LONGEST_CAUSE = 200


def expires(manifest: Manifest) -> bool:
    return manifest["kind"] == "Job" and dig(manifest, "spec", "ttlSecondsAfterFinished") is not None


def failure_in(ending: str) -> str:
    """The message for a Job that is gone, or "" unless it failed."""
    return f"it failed, and its TTL removed it: {ending.removeprefix(_FAILED)}" if ending.startswith(_FAILED) else ""


def ending_of(target: TargetReader, live: Manifest) -> str:
    health = target.health(live)
    if health.final:
        return _FAILED + health.message[:_LONGEST_CAUSE]
    return COMPLETED if health.status == "Healthy" else UNKNOWN_ENDING


def ending_in_events(target: TargetReader, id: ObjectId, uid: str) -> str:
    events = target.find(("", "Event"), id.namespace)
    for event in () if isinstance(events, Unreadable) else events:
        if dig(event, "involvedObject", "uid") != uid:
            continue
        if event.get("reason") == "Completed":
            return COMPLETED
        if event.get("reason") in _FAILURE_EVENTS:
            return _FAILED + str(event.get("message"))[:_LONGEST_CAUSE]
    return UNKNOWN_ENDING
