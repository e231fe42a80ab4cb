"""The health of a kind that has no rule of its own, from the conventions that most controllers follow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gitops.model import Manifest, dig, mappings
from gitops.reconcile.health.verdict import (
    HEALTHY,
    NO_STATUS_YET,
    NO_VERDICT_YET,
    UNOBSERVED,
    Health,
    Status,
    condition_of,
    is_outdated,
    why,
)
from gitops.reconcile.health.vocabulary import meaning_of, words_of

_WORST_FIRST: tuple[Status, ...] = ("Degraded", "Suspended", "Progressing", "Healthy")
_SUMMARIES = ("Ready", "Available", "Healthy", "Succeeded")  # The first that an object has describes all of it.
_ALWAYS_COUNT = ("Synced", "Healthy", "Installed", "Progressing")  # Whatever their status, even if the summary is true.
_FINISHED = frozenset({"available", "complete", "completed", "succeeded", "successful", "success", "done", "ready"})
_RUNS_TO_COMPLETION = frozenset({"run", "job", "workflow", "backup", "restore", "build", "task", "migration"})
_PAUSE_KEYS = ("paused", "pause", "suspend", "suspended")
_PHASE_WORDS = frozenset({"phase", "state", "status", "health", "result"})
_READY_FLAGS = ("ready", "readyToUse", "available", "healthy", "isReady")
_ERROR_KEYS = ("error", "errors", "errorMessage", "failureMessage", "failureReason")
_READY_COUNTS = frozenset({"ready", "available", "updated", "healthy"})
_PAST = frozenset({"last", "previous", "prev", "history", "desired", "target"})
_MAX_DEPTH = 3


def standard_health(manifest: Manifest) -> Health | None:
    """What holds for any custom kind: it is paused, its status is out of date, or it has kstatus's `Stalled`."""
    if pause := _pause(manifest):
        return pause
    if any(is_outdated(report, manifest) for report in (manifest.get("status"), condition_of(manifest, "Ready"))):
        return UNOBSERVED
    stalled = None if condition_of(manifest, "Reconciling", "True") else condition_of(manifest, "Stalled", "True")
    return Health("Degraded", why(stalled), final=True) if stalled and not is_outdated(stalled, manifest) else None


def general_health(manifest: Manifest) -> Health:
    """For an object on which `standard_health` has no verdict."""
    status = manifest.get("status")
    if not isinstance(status, dict) or not any(value not in (None, "", [], {}) for value in status.values()):
        return NO_STATUS_YET
    conditions = _conditions(status)
    reconciling = condition_of(manifest, "Reconciling", "True")
    if reconciling and meaning_of(str(reconciling.get("reason"))) != "Healthy":
        return Health("Progressing", why(reconciling))
    summary = next((condition for name in _SUMMARIES for condition in conditions if condition["type"] == name), None)
    if summary is None:
        # A controller may leave an entry behind that no longer applies, so the current ones win.
        nested = list(_nested_conditions(status, 1))
        conditions += [each for each in nested if not is_outdated(each, manifest)] or nested
    elif _is(summary, "true"):
        conditions = [each for each in conditions if _is(each, "true") or each["type"] in _ALWAYS_COUNT]
    else:
        conditions = [summary, *(each for each in conditions if not _is(each, "false"))]
    found = [health for condition in conditions if (health := _by_condition(condition, manifest))]
    phases = list(_phases(status, ""))
    # The details inside a status count only if nothing describes the whole object.
    for key, value in () if found or phases else status.items():
        for child in [value] if isinstance(value, dict) else mappings(value):
            phases += _phases(child, f"{key}.") if _PAST.isdisjoint(words_of(key)) else ()
    if not _RUNS_TO_COMPLETION.isdisjoint(words_of(manifest.get("kind"))[-1:]):
        phases = [
            Health("Progressing", each.message) if each.message.endswith(" is Running") else each for each in phases
        ]
    found += [*phases, *_counts(status, manifest), *(() if summary else _flags(status))]
    worst = min(found, key=lambda health: _WORST_FIRST.index(health.status), default=None)
    if worst is None and "conditions" in status and not any(map(_is_good_news, conditions)):
        return NO_VERDICT_YET
    if worst is None:
        return Health("Healthy", "a guess: its status reports no problem")
    if summary and (overall := _by_condition(summary, manifest)) and overall.status == worst.status:
        return HEALTHY if overall.status == "Healthy" else overall
    return Health(worst.status, f"a guess: {worst.message}")


def _pause(manifest: Manifest) -> Health | None:
    if key := next((key for key in _PAUSE_KEYS if dig(manifest, "spec", key) is True), None):
        return Health("Suspended", f"spec.{key} is set")
    annotations = dig(manifest, "metadata", "annotations")
    for key, value in annotations.items() if isinstance(annotations, dict) else ():
        if str(value).lower() == "true" and meaning_of(str(key).rpartition("/")[2]) == "Suspended":
            return Health("Suspended", f"it has the annotation {key}")
    return None


def _conditions(holder: Manifest) -> list[Manifest]:
    """Some controllers store them as a map by type."""
    given = holder.get("conditions")
    if isinstance(given, dict):
        given = [{"type": name, **fields} for name, fields in given.items() if isinstance(fields, dict)]
    return [condition for condition in mappings(given) if isinstance(condition.get("type"), str)]


def _nested_conditions(value: Any, depth: int) -> Iterator[Manifest]:
    """Such as those of each parent of a route in the Gateway API."""
    for key, child in value.items() if depth < _MAX_DEPTH else ():
        is_current = key != "conditions" and _PAST.isdisjoint(words_of(key))
        for holder in () if not is_current else [child] if isinstance(child, dict) else mappings(child):
            yield from _conditions(holder)
            yield from _nested_conditions(holder, depth + 1)


def _is(condition: Manifest, status: str) -> bool:
    return str(condition.get("status", "true")).lower() == status


def _is_good_news(condition: Manifest) -> bool:
    return _is_milestone(condition) if _is(condition, "true") else meaning_of(condition["type"]) == "Degraded"


def _is_milestone(condition: Manifest) -> bool:
    """A type such as Scheduled or Enforced reports something that is done."""
    return str(condition["type"]).endswith(("ed", "ant", "able", "Sync", "UpToDate"))


def _by_condition(condition: Manifest, manifest: Manifest) -> Health | None:
    meaning, reason = meaning_of(condition["type"]), meaning_of(str(condition.get("reason") or ""))
    if meaning and is_outdated(condition, manifest) and (meaning == "Healthy" or _is(condition, "true")):
        return UNOBSERVED
    if meaning == "Healthy" and not _is(condition, "true"):
        is_explained = reason in ("Progressing", "Suspended")
        is_failure = reason == "Degraded" or (_is(condition, "false") and not is_explained)
        return Health(
            "Degraded" if is_failure else reason if reason and is_explained else "Progressing", why(condition)
        )
    if condition["type"] == "Progressing":
        # As on a Deployment, it may stay true after a rollout, and turn false when one fails.
        is_over = _is(condition, "false") or not _FINISHED.isdisjoint(words_of(condition.get("reason")))
        return (
            Health("Degraded", why(condition))
            if reason == "Degraded"
            else None
            if is_over
            else Health("Progressing", why(condition))
        )
    if meaning == "Progressing" and _is_milestone(condition):
        return None
    if meaning is None and reason == "Degraded" and _is(condition, "false"):
        return Health("Degraded", why(condition))
    return Health(meaning, why(condition)) if meaning and _is(condition, "true") else None


def _phases(holder: Manifest, prefix: str) -> Iterator[Health]:
    for key, value in holder.items():
        words = words_of(key)
        if words and words[-1] in _PHASE_WORDS and _PAST.isdisjoint(words):
            text = (
                (value.get("status") or value.get("state") or value.get("phase")) if isinstance(value, dict) else value
            )
            if isinstance(text, str) and (meaning := meaning_of(text)):
                detail = holder.get("message") or holder.get("reason")
                yield Health(
                    meaning, f"{prefix}{key} is {text}" + (f": {detail}" if isinstance(detail, str) and detail else "")
                )


def _flags(status: Manifest) -> Iterator[Health]:
    for key in _ERROR_KEYS:
        if error := status.get(key):
            yield Health("Degraded", str(dig(error, "message") or error))
    for key in _READY_FLAGS:
        if str(status.get(key)).lower() in ("true", "false"):
            yield Health("Healthy" if str(status[key]).lower() == "true" else "Progressing", f"{key} is {status[key]}")


def _counts(status: Manifest, manifest: Manifest) -> Iterator[Health]:
    """Compares each count of what is ready with the number that is wanted."""
    counts = {key: value for key, value in status.items() if type(value) is int}
    stated = (count for key, count in counts.items() if key.startswith(("desired", "expected")))
    wanted = dig(manifest, "spec", "replicas")
    wanted = wanted if isinstance(wanted, int) else next(stated, counts.get("replicas"))
    for key, count in counts.items():
        if (
            wanted is not None
            and not _READY_COUNTS.isdisjoint(words_of(key))
            and not key.startswith(("desired", "expected", "not"))
        ):
            yield Health("Progressing" if count < wanted else "Healthy", f"{key} is {count} of {wanted}")
