"""Shortens a plan: identical changes on several clusters or entry points are shown once, and so are chart labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.model import Notice, ObjectId, encode
from gitops.reconcile.changes import Change, Outcome, Plan, Verb
from gitops.reconcile.diff.version_marks import is_chart_label
from gitops.report.lists import grouped

_MAX_CLUSTERS, _MAX_ENTRY_POINTS = 12, 6


def fold_clusters(plan: Plan, outcomes: Mapping[ObjectId, Outcome]) -> tuple[Plan, Mapping[ObjectId, list[str]]]:
    """Keeps the first of each set of identical changes. Also returns the other clusters that have each one."""
    if not any(change.id.cluster for change in plan.changes) and not any(notice.cluster for notice in plan.warnings):
        return plan, {}
    changed = {change.id for change in plan.changes}

    def subject(warning: Notice) -> ObjectId | None:
        return next((id for id in (warning.cause, warning.id) if id in changed), None)

    def change_key(change: Change) -> Hashable:
        outcome, warnings = outcomes.get(change.id), map(_warning_key, by_subject.get(change.id, ()))
        key = _change_key(change), outcome and (outcome.result, outcome.message), *warnings
        return key if change.id.cluster else id(change)

    by_subject = grouped(plan.warnings, subject)
    groups = grouped(plan.changes, change_key).values()
    others = {first.id: [change.id.cluster for change in rest] for first, *rest in groups}
    kept = (warning for warning in plan.warnings if subject(warning) is None or subject(warning) in others)
    warnings = grouped(kept, lambda warning: (subject(warning), _warning_key(warning))).values()
    return replace(plan, changes=[group[0] for group in groups], warnings=list(map(_with_clusters, warnings))), others


def fold_entry_points(plan: Plan) -> Plan:
    """A change or a warning that several entry points have is shown once, under all of their names."""
    if len(entries := {change.entry for change in plan.changes} - {""}) < 2:
        return plan
    by_change = warnings_by_change(
        plan.warnings, {(change.entry, change.id) for change in plan.changes if change.entry}
    )

    def change_key(change: Change) -> Hashable:
        warnings = (replace(warning, app="") for warning in by_change.get((change.entry, change.id), ()))
        return (_change_key(change), *warnings) if change.entry else id(change)

    rest = grouped(by_change.get(None, ()), lambda notice: replace(notice, app="") if notice.app in entries else notice)
    warnings = [replace(group[0], app=_join_names(warning.app for warning in group)) for group in rest.values()]
    by_name: dict[str, list[Change]] = {}
    for group in grouped(plan.changes, change_key).values():
        first, name = group[0], _join_names(change.entry for change in group)
        warnings += (replace(warning, app=name) for warning in by_change.get((first.entry, first.id), ()))
        instance = first.instance._replace(cluster=name) if name else first.instance
        by_name.setdefault(name, []).append(replace(first, instance=instance))
    return replace(plan, changes=[change for changes in by_name.values() for change in changes], warnings=warnings)


def warnings_by_change(
    warnings: Iterable[Notice], changed: Collection[tuple[str, ObjectId]]
) -> dict[tuple[str, ObjectId] | None, list[Notice]]:
    """Groups warnings by the App and ID of the change that they are about. The rest are under None."""

    def subject(warning: Notice) -> tuple[str, ObjectId] | None:
        keys = ((warning.app, id) for id in (warning.cause, warning.id) if id)
        return next((key for key in keys if key in changed), None)

    return grouped(warnings, subject)


def only_relabels(change: Change) -> bool:
    """Whether only the labels that carry a chart's version change."""
    is_plain_update = change.verb == Verb.UPDATE and not change.hold and not change.adopted and bool(change.fields)
    return is_plain_update and all(map(is_chart_label, change.fields))


def only_reruns(change: Change) -> bool:
    """Whether it is a hook that is as it was, but for those labels."""
    return change.is_rerun and not change.hold and all(map(is_chart_label, change.fields))


def rerun_sentence(changes: Sequence[Change]) -> str:
    names = list(dict.fromkeys(f"{change.id.kind}/{change.id.name}" for change in changes if only_reruns(change)))
    jobs = [name for name in names if name.startswith(("Job/", "Pod/"))]
    subject = "1 unchanged hook runs" if len(names) == 1 else f"{len(names)} unchanged hooks run"
    lead = ", among them" if jobs and jobs != names else ":"
    return f"{subject} again{lead} {listed(jobs or names, 4)}" if names else ""


def relabel_sentence(changes: Sequence[Change]) -> str:
    kinds = Counter(change.id.kind for change in changes if only_relabels(change))
    subject = "1 object changes only its" if kinds.total() == 1 else f"{kinds.total()} objects change only their"
    counts = [f"{count} {kind}" for kind, count in kinds.most_common()]
    return f"{subject} chart version labels: {listed(counts, 8)}" if kinds else ""


def also_on(clusters: list[str]) -> str:
    return f"the same on {listed(clusters, _MAX_CLUSTERS)}"


def _join_names(names: Iterable[str]) -> str:
    return listed(list(dict.fromkeys(names)), _MAX_ENTRY_POINTS)


def _warning_key(warning: Notice) -> Hashable:
    return warning.reason, warning.message, warning.id and warning.id.local, warning.location, warning.app


def _change_key(change: Change) -> Hashable:
    """Everything that a report shows of a change, except its cluster."""
    subject = change.verb, change.id.local, change.instance.app, change.location
    content = encode(change.write.manifest) if change.write and change.verb in (Verb.CREATE, Verb.RUN) else b""
    hold = change.hold and (change.hold.reason, change.hold.message)
    flags = change.adopted, change.vanished, change.checked, change.reinstalls, change.refusal
    return subject, repr(change.fields), content, hold, flags, tuple(id.local for id in change.cascade)


def _with_clusters(group: list[Notice]) -> Notice:
    first, clusters = group[0], list(dict.fromkeys(notice.cluster for notice in group if notice.cluster))
    if first.id is None and clusters:
        return replace(first, message=f"{first.message} (on {listed(clusters, _MAX_CLUSTERS)})")
    return replace(first, message=f"{first.message} ({also_on(clusters[1:])})") if clusters[1:] else first
