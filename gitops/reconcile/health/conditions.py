"""What the conditions of an unfamiliar kind say about its health."""

from __future__ import annotations

from gitops.model import Manifest, mappings
from gitops.reconcile.health.verdict import UNOBSERVED, Health, is_outdated, why
from gitops.reconcile.health.vocabulary import (
    FINISHED,
    any_of,
    is_about_now,
    is_failure,
    meaning_of,
    meaning_of_state,
    mentions,
    words_of,
)

SUMMARIES = ("Ready", "Available", "Healthy", "Succeeded")  # The first that an object has describes all of it.
# These count whatever their status, even if the summary is true.
_ESSENTIAL = any_of("Synced Healthy Installed Progressing Reconciled ReconcileSuccess Applied Accepted Valid")
_ROLLED_OUT = any_of("available ready")
_OPTIONAL = any_of("disabled enabled skipped unused required needed applicable detected limited changed")


def conditions_in(holder: Manifest) -> list[Manifest]:
    """Some controllers store them as a map by type. Others keep a history, where the latest of each type counts."""
    given = holder.get("conditions") or holder.get("condition")
    if isinstance(given, dict) and "type" in given:
        given = [given]
    elif isinstance(given, dict):
        given = [{"type": name, **fields} for name, fields in given.items() if isinstance(fields, dict)]
    latest: dict[str, Manifest] = {}
    for condition in mappings(given):
        name = condition.get("type")
        if isinstance(name, str) and _time_of(condition) >= _time_of(latest.get(name, {})):
            latest[name] = condition
    return list(latest.values())


def _time_of(condition: Manifest) -> str:
    return str(condition.get("lastTransitionTime") or condition.get("lastUpdateTime") or "")


def is_true(condition: Manifest) -> bool:
    return _status_of(condition) == "true"


def _status_of(condition: Manifest) -> str:
    return str(condition.get("status", "true")).lower()


def beside(summary: Manifest, conditions: list[Manifest]) -> list[Manifest]:
    """Those that still count when there is a summary. Many others are false only because a feature is off."""
    others = [each for each in conditions if each is not summary]
    if not is_true(summary):
        return [each for each in others if _status_of(each) != "false"]
    return [each for each in others if is_true(each) or _ESSENTIAL.fullmatch(each["type"]) or _has_failed(each)]


def _has_failed(condition: Manifest) -> bool:
    return is_about_now(condition["type"]) and is_failure(condition.get("reason"))


def by_condition(condition: Manifest, manifest: Manifest) -> Health | None:
    name, reason = condition["type"], str(condition.get("reason") or "")
    meaning = meaning_of(name)
    if meaning and is_outdated(condition, manifest) and (meaning == "Healthy" or is_true(condition)):
        return UNOBSERVED
    if _status_of(condition) not in ("true", "false", "unknown"):
        stated = meaning_of_state(str(condition["status"]))  # Such as `status: Failed`.
        if stated:
            return Health(stated, why(condition))
    if name == "Progressing":
        return _by_progressing(condition, reason)
    if is_true(condition):
        is_neutral = meaning is None and "warning" not in words_of(name)
        if (is_neutral or mentions(name, FINISHED)) and _has_failed(condition):
            return Health("Degraded", why(condition))
        if meaning is None or (meaning == "Progressing" and _is_milestone(name)):
            return None
        return Health(meaning, why(condition))
    if meaning == "Healthy":
        is_off = name not in SUMMARIES and mentions(reason, _OPTIONAL) and not is_failure(reason)
        return None if is_off else by_summary(condition, manifest)
    if _status_of(condition) != "false":
        return None
    if (meaning is None and meaning_of(reason) == "Degraded") or (meaning == "Progressing" and is_failure(reason)):
        return Health("Degraded", why(condition))
    return None


def by_summary(condition: Manifest, manifest: Manifest) -> Health:
    """For a condition that should be true."""
    if is_outdated(condition, manifest):
        return UNOBSERVED
    stated = meaning_of_state(_status_of(condition))
    if stated == "Healthy":
        return Health("Healthy", why(condition))
    reason = meaning_of(str(condition.get("reason") or ""))
    if reason in ("Progressing", "Suspended"):
        return Health(reason, why(condition))
    is_failed = stated == "Degraded" or _status_of(condition) == "false" or is_failure(condition.get("reason"))
    return Health("Degraded" if is_failed else "Progressing", why(condition))


def _by_progressing(condition: Manifest, reason: str) -> Health | None:
    """As on a Deployment, it may stay true after a rollout, and turn false when one fails."""
    if meaning_of(reason) == "Degraded":
        return Health("Degraded", why(condition))
    if _status_of(condition) == "false" or mentions(reason, FINISHED) or mentions(reason, _ROLLED_OUT):
        return None
    return Health("Progressing", why(condition))


def is_good_news(condition: Manifest) -> bool:
    """A milestone is reached, or a failure is denied."""
    if is_true(condition):
        return _is_milestone(condition["type"]) or meaning_of(str(condition.get("reason"))) == "Healthy"
    return _status_of(condition) == "false" and meaning_of(condition["type"]) == "Degraded"


def is_unmet(condition: Manifest) -> bool:
    """Whether a condition of an unknown type looks like a step that has yet to be taken."""
    name, reason = condition["type"], str(condition.get("reason") or "")
    if is_true(condition) or meaning_of(name) or mentions(name, _OPTIONAL) or mentions(reason, _OPTIONAL):
        return False
    return meaning_of(reason) == "Progressing"


def should_be_true(name: str) -> bool:
    meaning = meaning_of(name)
    return meaning == "Healthy" or (meaning is None and _is_milestone(name) and not mentions(name, _OPTIONAL))


def _is_milestone(name: str) -> bool:
    """A type such as Scheduled or Enforced reports something that is done."""
    return name.endswith(("ed", "ant", "able", "Sync", "UpToDate")) and "not" not in words_of(name)
