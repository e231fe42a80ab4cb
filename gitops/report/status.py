"""`gitops status` as JSON, and the words and lines that its text and the page share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from gitops.assets.publication import Publication
from gitops.core.masking import masked
from gitops.core.reasons import DELAYS
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.inventory.overrides import Pause
from gitops.reconcile.changes import Change, Verb
from gitops.reconcile.health.app_status import KNOCK_ON
from gitops.report.documents import Json, change_document, error_document
from gitops.report.lists import grouped
from gitops.report.terminal import Line, Span
from gitops.report.text import change_lines
from gitops.rollout.notes import RolloutNote
from gitops.rollout.progress import Approval
from gitops.sources.yaml_writer import as_yaml
from gitops.status.causes import Step
from gitops.status.fleet_view import FleetView
from gitops.status.history import UNNAMED_HOME
from gitops.status.overview import cluster_labels
from gitops.status.row import UNREACHABLE, Lag, Row, State

_COLOURS = {
    **dict.fromkeys(("Ready", "Synced", "Healthy", "converged"), "green"),
    **dict.fromkeys(("Error", "Degraded", "Missing", "failed"), "red"),
    **dict.fromkeys(
        ("Processing", "Deleting", "OutOfSync", "Progressing", "Unknown", "held", "waiting", "interrupted"), "yellow"
    ),
    **dict.fromkeys(("Suspended", "ManagedElsewhere"), "cyan"),
}
MAX_CHANGES = 5
_COUNTED_AS = {State.WINDOW: "waiting for a window", State.ELSEWHERE: "managed elsewhere"}


def coloured(word: str) -> Span:
    return word, _COLOURS.get(word, "")


def verdict_on(rows: Sequence[Row]) -> Span:
    if ailing := sum(row.state.needs_attention for row in rows):
        return f"{ailing} of {len(rows)} need{'s' if ailing == 1 else ''} attention", "yellow"
    if not any(row.objects or row.key.app for row in rows):
        return "The source has no manifests, and nothing is applied", "dim"
    counts = Counter[str]()
    for row in rows:
        if row.state != State.HEALTHY:
            word = _COUNTED_AS.get(row.state, row.state.lower())
            counts[f"{word} and behind" if row.state == State.SUSPENDED and row.lag else word] += 1
    others = ", ".join(f"{count} {word}" for word, count in counts.items())
    if all(row.is_healthy for row in rows):
        return "In sync and healthy" + (f", with {others}" if others else ""), "green"
    return others, "cyan"


def status_document(fleet_view: FleetView, rows: Sequence[Row], project: str, with_files: bool = True) -> Json:
    pin, labels = fleet_view.pin, cluster_labels(fleet_view.views)
    return {
        "project": project,
        "ok": all(row.is_healthy for row in rows) and not fleet_view.problems,
        "apps": [row_document(row, with_files) for row in rows],
        "clusters": [
            {
                "cluster": name or None,
                "apps": len(apps),
                "labels": dict(labels.get(name, {})),
                "ailing": sum(not row.is_healthy for row in apps),
                "reachable": apps[0].reason != UNREACHABLE,
            }
            for name, apps in grouped(rows, lambda row: row.key.cluster).items()
        ],
        "pin": pin and {"commit": pin.commit, "by": pin.by, "since": pin.since.isoformat(timespec="seconds")},
        **error_document(fleet_view.problems),
    }


def cause_lines(steps: Sequence[Step], indent: str) -> Iterator[Line]:
    for depth, step in enumerate(steps):
        subject = f"Event {step.status} on {step.id}" if step.is_event else f"{step.id} is {step.status}"
        colour = _COLOURS.get(step.status, "yellow")
        yield [(f"{indent}{'  ' * depth}{subject}", colour), (f": {step.message}" if step.message else "", "")]


def cause_document(steps: Sequence[Step]) -> list[Json]:
    return [
        {"id": str(step.id), "event" if step.is_event else "health": step.status, "message": step.message}
        for step in steps
    ]


def pause_document(pause: Pause) -> Json:
    times = {"since": pause.since, "until": pause.until}
    about = {"id": pause.id and str(pause.id), "app": pause.app or None, "reason": pause.reason or None, "by": pause.by}
    return about | {key: time and time.isoformat(timespec="seconds") for key, time in times.items()}


def waiting_changes(row: Row) -> list[Change]:
    """What a commit that waits for its turn will deploy. An approval is often not the last thing that it waits for."""
    is_waiting = not {row.reason, *(note.state for note in row.rollout)}.isdisjoint(DELAYS)
    is_approved = row.approval is not None and row.progress is not None and row.progress.next is not None
    return [change for change in row.changes if change.id not in row.drifted] if is_waiting or is_approved else []


def diff_lines(change: Change) -> list[Line]:
    """A new object is shown in full."""
    lines = list(change_lines(replace(change, hold=None)))
    if change.verb == Verb.CREATE and change.write and not (change.fields or change.instance.is_asset):
        lines += ([(f"    + {text}", "green")] for text in as_yaml(masked(change.write.manifest)).splitlines())
    return lines


def shared_diff(rows: Sequence[Row], changes_of: Callable[[Row], Sequence[Change]], most: int) -> list[Line]:
    """Each change of one App once, with its clusters unless all of them get it."""
    clusters: dict[tuple[tuple[Span, ...], ...], list[str]] = {}
    for row in rows:
        for change in changes_of(row):
            clusters.setdefault(tuple(map(tuple, diff_lines(change))), []).append(row.key.cluster or UNNAMED_HOME)
    changed, lines = {name for names in clusters.values() for name in names}, list[Line]()
    for (heading, *rest), names in clusters.items():
        lines.append(list(heading))
        if len(names) < len(changed):
            lines.append([(f"    only on {listed(names, MAX_CHANGES)}", "cyan")])
        lines += map(list, rest)
    if len(lines) > most:
        return [*lines[:most], [(f"and {len(lines) - most} more lines. To see them all, run: gitops diff", "dim")]]
    return lines


def rollout_document(notes: Sequence[RolloutNote]) -> list[Json]:
    return [
        {"state": state, "message": message, "until": until and until.isoformat(timespec="seconds")}
        for state, message, until in notes
    ]


def approval_document(approval: Approval) -> Json:
    about = {"app": approval.app or None, "cluster": approval.cluster or None, "commit": approval.commit or None}
    return {**about, "by": approval.by, "at": approval.at.isoformat(timespec="seconds")}


def row_document(row: Row, with_files: bool) -> Json:
    return {
        "app": row.key.app or None,
        "cluster": row.key.cluster or None,
        "groups": list(row.groups),
        "ok": row.is_healthy,
        "state": row.state,
        "cause": row.cause or None,
        "attention": row.state.needs_attention,
        "phase": row.phase,
        "reason": row.reason or None,
        "message": row.message or None,
        "revision": row.commit or None,
        "uncommitted": row.has_edits,
        "behind": row.lag and _lag_document(row.lag),
        "step": None if row.step is None else row.step + 1,
        "sync": row.sync,
        "health": row.health,
        "suspended": row.is_suspended,
        "objects": row.objects,
        "unhealthy": row.unhealthy,
        "changes": len(row.changes),
        "held": sum(change.hold is not None for change in row.changes),
        "pending": [_pending_document(row, change) for change in _pending(row)],
        "causes": list(map(cause_document, row.causes)),
        "additions": [{"id": str(notice.id), "message": notice.message} for notice in row.additions],
        "pauses": list(map(pause_document, row.pauses)),
        "rollout": rollout_document(row.rollout),
        "pin": row.pin and {"reason": row.pin.reason, "commit": row.pin.version.commit, "by": row.pin.by or None},
        "approved": row.approval and approval_document(row.approval),
        "pendingDiff": (with_files and [change_document(change, None) for change in waiting_changes(row)]) or None,
        "package": row.package and {key: getattr(row.package, key) for key in ("catalog", "name", "version", "digest")},
        "upgrade": row.upgrade or None,
        "asset": row.publication and _asset_document(row.publication, with_files),
    }


def _lag_document(lag: Lag) -> Json:
    since = lag.since and lag.since.isoformat(timespec="seconds")
    return {"commits": lag.commits, "waiting": lag.waiting, "subject": lag.subject or None, "since": since}


def _pending(row: Row) -> list[Change]:
    """The first few changes: those that a guard holds, then drift, then the rest."""

    def rank(change: Change) -> tuple[bool, bool]:
        return change.hold is None or change.hold.reason in KNOCK_ON, change.id not in row.drifted

    return sorted(row.changes, key=rank)[:MAX_CHANGES]


def _pending_document(row: Row, change: Change) -> Json:
    hold = change.hold
    return {
        "id": str(change.id._replace(cluster=row.key.cluster)),
        "action": change.verb,
        "drift": change.id in row.drifted,
        "held": hold and {"reason": hold.reason, "message": hold.message, "remedy": hold.remedy or None},
    }


def _asset_document(publication: Publication, with_files: bool) -> Json:
    files = publication.files.items() if with_files else ()
    return {
        "baseUrl": publication.bucket.base_url,
        "files": [{"path": name, "size": file.size, "metadata": file.metadata} for name, file in files],
    }
