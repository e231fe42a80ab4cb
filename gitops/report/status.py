"""`gitops status`, `history` and `packages`, each as a table and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from gitops.assets.publication import Publication
from gitops.core.reasons import GATED
from gitops.core.structs import replace
from gitops.core.wording import listed, utc
from gitops.inventory.overrides import Pause, Pin
from gitops.reconcile.changes import Change, Verb
from gitops.reconcile.health.app_status import KNOCK_ON, Phase
from gitops.report.documents import Json, change_document, error_document
from gitops.report.lists import grouped
from gitops.report.terminal import Line, Span, table
from gitops.report.text import PAST_TENSE, change_lines
from gitops.rollout.notes import RolloutNote, RolloutState
from gitops.rollout.progress import Approval
from gitops.status.causes import Step
from gitops.status.fleet_view import FleetView
from gitops.status.history import UNNAMED_HOME, Run
from gitops.status.overview import UNREACHABLE, Row
from gitops.status.packages import Listed, Use

_COLOURS = {
    **dict.fromkeys(("Ready", "Synced", "Healthy", "converged"), "green"),
    **dict.fromkeys(("Error", "Degraded", "Missing", "failed"), "red"),
    **dict.fromkeys(("Processing", "Deleting", "OutOfSync", "Progressing", "Unknown", "held", "interrupted"), "yellow"),
    **dict.fromkeys(("Suspended", "ManagedElsewhere"), "cyan"),
}
_MAX_CHANGES, _SUBJECT_WIDTH, _MAX_DIFF_LINES = 5, 50, 200


def coloured(word: str) -> Span:
    return word, _COLOURS.get(word, "")


def status_lines(fleet_view: FleetView, rows: Sequence[Row], project: str) -> list[Line]:
    cells: list[list[str | Span]] = [["APP", "CLUSTER", "PHASE", "REVISION", "SYNC", "HEALTH", "OBJECTS"]]
    for row in rows:
        phase = "Suspended" if row.is_suspended else row.phase
        state = coloured(phase), row.revision[:7] or "-", coloured(row.sync), coloured(row.health)
        cells.append([row.key.app or project, row.key.cluster or UNNAMED_HOME, *state, str(row.objects)])
    if not any(row.key.cluster for row in rows):
        cells = [[app, *rest] for app, _, *rest in cells]
    heading, *body = table(cells)
    lines = [line for row, summary in zip(rows, body, strict=True) for line in (summary, *_row_details(row))]
    if fleet_view.problems:
        verdict = "Not everything could be read"
    elif unhealthy := sum(not row.is_healthy for row in rows):
        verdict = f"{unhealthy} of {len(rows)} not in sync or not healthy"
    elif any(row.objects or row.key.app for row in rows):
        elsewhere = sum(row.phase == Phase.ELSEWHERE for row in rows)
        verdict = "In sync and healthy" + (f", with {elsewhere} managed elsewhere" if elsewhere else "")
    else:
        verdict = "The source has no manifests, and nothing is applied"
    return [heading, *lines, [], *([(f"{pin}.", "cyan")] for pin in _pins(fleet_view)), [(verdict, "bold")]]


def status_document(fleet_view: FleetView, rows: Sequence[Row], project: str, with_files: bool = True) -> Json:
    pin = next(_pins(fleet_view), None)
    return {
        "project": project,
        "ok": all(row.is_healthy for row in rows) and not fleet_view.problems,
        "apps": [_row_document(row, with_files) for row in rows],
        "clusters": [
            {
                "cluster": name or None,
                "apps": len(apps),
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


def _pins(fleet_view: FleetView) -> Iterator[Pin]:
    return (view.overrides.pin for view in fleet_view.views if view.overrides.pin)


def pending_diff(row: Row) -> list[Line]:
    """What an approval would deploy."""
    if all(note.state != RolloutState.APPROVAL for note in row.rollout):
        return []
    lines = [line for change in row.changes for line in change_lines(replace(change, hold=None))]
    more = [(f"and {len(lines) - _MAX_DIFF_LINES} more lines. To see them all, run: gitops diff", "dim")]
    return [*lines[:_MAX_DIFF_LINES], more] if lines[_MAX_DIFF_LINES:] else lines


def rollout_document(notes: Sequence[RolloutNote]) -> list[Json]:
    return [
        {"state": state, "message": message, "until": until and until.isoformat(timespec="seconds")}
        for state, message, until in notes
    ]


def approval_document(approval: Approval) -> Json:
    about = {"app": approval.app or None, "cluster": approval.cluster or None, "commit": approval.commit or None}
    return {**about, "by": approval.by, "at": approval.at.isoformat(timespec="seconds")}


def _row_details(row: Row) -> Iterator[Line]:
    if row.message:
        colour = _COLOURS[row.phase] if row.phase != "Ready" else ""
        yield [(f"    {row.reason}: {' '.join(row.message.splitlines())}", colour)]
    for note in (note for note in row.rollout if note.state != row.reason):
        yield [(f"    {note.state}: {' '.join(note.message.splitlines())}", "cyan")]
    if row.pin and row.pin.reason == "rollback":
        yield [(f"    Pinned: {row.pin}", "cyan")]
    if approval := row.progress and not row.progress.next and row.progress.approval:
        yield [(f"    {approval.by} approved it at {utc(approval.at)}", "dim")]
    for steps in row.causes:
        yield from cause_lines(steps, "    ")
    if row.unhealthy > len(row.causes):
        yield [(f"    and {row.unhealthy - len(row.causes)} more that are not healthy", "dim")]
    if diff := pending_diff(row):
        yield from ([("    ", ""), *line] for line in diff)
    elif changes := [f"{change.verb} {change.id}" for change in row.changes if change.verb != Verb.CREATE]:
        yield [(f"    to do: {listed(changes, _MAX_CHANGES)}", "")]
    deletes = (change.hold for change in _pending(row) if change.hold and change.verb == Verb.DELETE)
    if held := next((hold for hold in deletes if not row.rollout or hold.reason not in GATED), None):
        yield [(f"    The delete is held, so nothing was deleted. {held.remedy}".rstrip(), "yellow")]
    for notice in row.additions:
        yield [(f"    {notice.id}: {notice.message}", "yellow")]
    for pause in row.pauses:
        yield [(f"    {pause.title} is {pause}", "cyan")]
    if row.publication:
        yield [(f"    {len(row.publication.files)} files at {row.publication.bucket.base_url}", "dim")]


def _row_document(row: Row, with_files: bool) -> Json:
    return {
        "app": row.key.app or None,
        "cluster": row.key.cluster or None,
        "groups": list(row.groups),
        "ok": row.is_healthy,
        "phase": row.phase,
        "reason": row.reason or None,
        "message": row.message or None,
        "revision": row.revision or None,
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
        "approved": row.progress and row.progress.approval and approval_document(row.progress.approval),
        "pendingDiff": [change_document(change, None) for change in row.changes]
        if with_files and pending_diff(row)
        else None,
        "package": row.package and {key: getattr(row.package, key) for key in ("catalog", "name", "version", "digest")},
        "asset": row.publication and _asset_document(row.publication, with_files),
    }


def _pending(row: Row) -> list[Change]:
    """The first few changes: those that a guard holds, then drift, then the rest."""

    def rank(change: Change) -> tuple[bool, bool]:
        return change.hold is None or change.hold.reason in KNOCK_ON, change.id not in row.drifted

    return sorted(row.changes, key=rank)[:_MAX_CHANGES]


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


def history_lines(history: Sequence[Run]) -> list[Line]:
    is_fleet = any(run.clusters or run.home != UNNAMED_HOME for run in history)
    last_column = "CLUSTERS" if is_fleet else ""
    cells: list[list[str | Span]] = [["TIME (UTC)", "COMMIT", "BY", "RESULT", "CHANGES", "SUBJECT", last_column]]
    for run, clusters, home in history:
        names = (name for name in (*PAST_TENSE, "failed", "skipped", "held") if name in run.counts)
        counts = ", ".join(f"{run.counts[name]} {PAST_TENSE.get(name, name)}" for name in names)
        time = f"{run.time:%Y-%m-%d %H:%M:%S}"
        about = (
            counts or "none",
            run.subject[:_SUBJECT_WIDTH],
            listed([*filter(None, [home]), *clusters], 3) if is_fleet else "",
        )
        cells.append([time, run.commit[:7] or "-", run.trigger, coloured(run.result), *about])
    heading, *body = table(cells)
    lines = [heading]
    for (run, *_), summary in zip(history, body, strict=True):
        lines += [
            summary,
            *([(f"    {' '.join(text.splitlines())}", "dim")] for text in (run.message, *run.notes) if text),
        ]
    return lines if history else [[("No run has changed anything yet.", "")]]


def history_document(history: Sequence[Run]) -> Json:
    runs = [
        {
            "commit": run.commit or None,
            "time": run.time.isoformat(timespec="seconds"),
            "trigger": run.trigger,
            "result": run.result,
            "counts": {**dict.fromkeys(("create", "update", "replace", "delete"), 0), **run.counts},
            "clusters": clusters,
            "home": home or None,
            "subject": run.subject or None,
            "message": run.message or None,
            "notes": list(run.notes),
            "changes": [{"id": id, "action": verb, "result": result} for id, verb, result in run.changes],
        }
        for run, clusters, home in history
    ]
    return {"runs": runs}


def packages_lines(packages: Sequence[Listed]) -> list[Line]:
    cells: list[list[str | Span]] = [["PACKAGE", "NEWEST", "CHANNELS", "INSTALLED", "UPGRADE", "APPS"]]
    for package in packages:
        channels = ", ".join(f"{name} {version}" for name, version in package.offer.channels.items())
        first_columns = [f"{package.catalog}/{package.name}", package.offer.newest or "", channels]
        by_version = grouped(package.uses, partial(_version_columns, package))
        for (installed, upgrade), uses in by_version.items() or [(("", ""), [])]:
            cells.append([*first_columns, installed, (upgrade, "yellow"), listed([use.key for use in uses], 5)])
            first_columns = ["", "", ""]
    return table(cells) if packages else [[("No Catalog offers a package.", "")]]


def packages_document(packages: Sequence[Listed]) -> Json:
    documents = [
        {
            "catalog": package.catalog,
            "name": package.name,
            "versions": list(package.offer.versions),
            "channels": dict(package.offer.channels),
            "newest": package.offer.newest,
            "installed": [_use_document(package, use) for use in package.uses],
        }
        for package in packages
    ]
    return {"packages": documents}


def _version_columns(package: Listed, use: Use) -> tuple[str, str]:
    upgrade = package.upgrade(use) or ""
    if upgrade and use.wanted and upgrade == use.wanted.version:
        upgrade += " at the next apply"
    return use.installed.version if use.installed else "not yet", upgrade


def _use_document(package: Listed, use: Use) -> Json:
    return {
        "app": use.key.app,
        "cluster": use.key.cluster or None,
        "version": use.installed and use.installed.version,
        "digest": use.installed and use.installed.digest,
        "channel": (use.installed and use.installed.channel) or None,
        "wanted": use.wanted and use.wanted.version,
        "upgrade": package.upgrade(use),
    }
