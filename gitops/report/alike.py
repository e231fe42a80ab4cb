"""Folds a fleet's plan, so that what is the same on several clusters is said once."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from gitops.model import Notice, ObjectId, encode
from gitops.reconcile.changes import Change, Outcome, Plan
from gitops.structs import replace
from gitops.wording import listed

_NAMED_AT_MOST = 12


def folded(plan: Plan, outcomes: Mapping[ObjectId, Outcome]) -> tuple[Plan, Mapping[ObjectId, list[str]]]:
    """Gives the first of each kind of change, and for each the other clusters that have it."""
    if not any(one.id.cluster for one in plan.changes) and not any(one.cluster for one in plan.warnings):
        return plan, {}
    about: dict[ObjectId, list[Hashable]] = {}
    changed = {change.id for change in plan.changes}
    for warning in plan.warnings:
        if subject := _subject(warning, changed):
            about.setdefault(subject, []).append(_essence(warning))
    changes: dict[Hashable, list[Change]] = {}
    for change in plan.changes:
        outcome = outcomes.get(change.id)
        signature = (_signature(change), outcome and (outcome.result, outcome.message), *about.get(change.id, ()))
        changes.setdefault(signature if change.id.cluster else id(change), []).append(change)
    others = {first.id: [one.id.cluster for one in rest] for first, *rest in changes.values()}
    warnings: dict[Hashable, list[Notice]] = {}
    for warning in plan.warnings:
        subject = _subject(warning, changed)
        if subject is None or subject in others:
            warnings.setdefault((subject, _essence(warning)), []).append(warning)
    said = [_with_clusters(alike) for alike in warnings.values()]
    return replace(plan, changes=[first for first, *_ in changes.values()], warnings=said), others


def also_on(clusters: list[str]) -> str:
    return f"the same on {listed(clusters, _NAMED_AT_MOST)}"


def _subject(warning: Notice, changed: set[ObjectId]) -> ObjectId | None:
    return next((id for id in (warning.cause, warning.id) if id and id in changed), None)


def _essence(warning: Notice) -> Hashable:
    return warning.reason, warning.message, warning.id and warning.id.local, warning.location, warning.app


def _signature(change: Change) -> Hashable:
    content = encode(change.write.manifest) if change.write and change.verb in ("create", "run") else b""
    hold = change.hold and (change.hold.reason, change.hold.message)
    flags = (change.adopted, change.vanished, change.checked, change.reinstalls, change.refusal)
    cascade = tuple(id.local for id in change.cascade)
    return (
        change.verb,
        change.id.local,
        change.instance.app,
        change.location,
        repr(change.fields),
        content,
        hold,
        flags,
        cascade,
    )


def _with_clusters(alike: list[Notice]) -> Notice:
    first, clusters = alike[0], list(dict.fromkeys(one.cluster for one in alike if one.cluster))
    if first.id is None and clusters:
        return replace(first, message=f"{first.message} (on {listed(clusters, _NAMED_AT_MOST)})")
    return replace(first, message=f"{first.message} ({also_on(clusters[1:])})") if clusters[1:] else first
