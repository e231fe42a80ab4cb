"""Folds a plan: a change that is identical on several clusters is shown once, and so are new chart labels."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence

from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.model import Notice, ObjectId, encode
from gitops.reconcile.changes import Change, Outcome, Plan

_NAMED_AT_MOST, _ENTRY_POINTS_NAMED = 12, 6
_CHART_LABEL = re.compile(r'metadata\.labels(\.chart|\["(helm\.sh/chart|app\.kubernetes\.io/version)"\])$')


def folded(plan: Plan, outcomes: Mapping[ObjectId, Outcome]) -> tuple[Plan, Mapping[ObjectId, list[str]]]:
    """Gives the first of each kind of change, and for each the other clusters that have it."""
    if not any(change.id.cluster for change in plan.changes) and not any(notice.cluster for notice in plan.warnings):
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
    others = {first.id: [change.id.cluster for change in rest] for first, *rest in changes.values()}
    warnings: dict[Hashable, list[Notice]] = {}
    for warning in plan.warnings:
        subject = _subject(warning, changed)
        if subject is None or subject in others:
            warnings.setdefault((subject, _essence(warning)), []).append(warning)
    said = [_with_clusters(alike) for alike in warnings.values()]
    return replace(plan, changes=[first for first, *_ in changes.values()], warnings=said), others


def with_entry_points_joined(plan: Plan) -> Plan:
    """A change or a warning that several entry points have is shown once, under all of their names."""
    if len(entries := {change.entry for change in plan.changes} - {""}) < 2:
        return plan
    changed = {(change.entry, change.id) for change in plan.changes}
    about: dict[tuple[str, ObjectId], list[Notice]] = {}
    rest: dict[Hashable, list[Notice]] = {}
    for warning in plan.warnings:
        keys = ((warning.app, id) for id in (warning.cause, warning.id) if id and warning.app in entries)
        if key := next((key for key in keys if key in changed), None):
            about.setdefault(key, []).append(warning)
        else:
            rest.setdefault(replace(warning, app="") if warning.app in entries else warning, []).append(warning)
    alike: dict[Hashable, list[Change]] = {}
    for change in plan.changes:
        said = tuple(replace(warning, app="") for warning in about.get((change.entry, change.id), ()))
        alike.setdefault((_signature(change), said) if change.entry else id(change), []).append(change)
    by_name: dict[str, list[Change]] = {}
    warnings = [replace(same[0], app=_joined(warning.app for warning in same)) for same in rest.values()]
    for first, *others in alike.values():
        name = _joined(change.entry for change in (first, *others))
        by_name.setdefault(name, []).append(
            replace(first, instance=first.instance._replace(cluster=name)) if name else first
        )
        warnings += (replace(warning, app=name) for warning in about.get((first.entry, first.id), ()))
    return replace(plan, changes=[change for changes in by_name.values() for change in changes], warnings=warnings)


def only_relabels(change: Change) -> bool:
    """Whether all that changes is the labels that carry a chart's version."""
    is_plain_update = change.verb == "update" and not change.hold and not change.adopted and bool(change.fields)
    return is_plain_update and all(_CHART_LABEL.search(field.path) and not field.drift for field in change.fields)


def relabel_sentence(changes: Sequence[Change]) -> str:
    kinds = Counter(change.id.kind for change in changes).most_common()
    subject = "1 object changes only its" if len(changes) == 1 else f"{len(changes)} objects change only their"
    return f"{subject} chart version labels: {listed([f'{count} {kind}' for kind, count in kinds], 8)}"


def _joined(names: Iterable[str]) -> str:
    return listed(list(dict.fromkeys(names)), _ENTRY_POINTS_NAMED)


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
    first, clusters = alike[0], list(dict.fromkeys(notice.cluster for notice in alike if notice.cluster))
    if first.id is None and clusters:
        return replace(first, message=f"{first.message} (on {listed(clusters, _NAMED_AT_MOST)})")
    return replace(first, message=f"{first.message} ({also_on(clusters[1:])})") if clusters[1:] else first
