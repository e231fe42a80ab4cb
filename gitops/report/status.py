"""`gitops status` and `gitops history`, as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gitops.assets.publication import Publication
from gitops.core.wording import listed
from gitops.inventory.overrides import Pause, Pin
from gitops.reconcile.inventory import HistoryEntry
from gitops.report.documents import Json, error_document
from gitops.report.table import table
from gitops.report.terminal import Line, Span
from gitops.report.text import PAST
from gitops.status.causes import Step
from gitops.status.fleet_view import FleetView
from gitops.status.overview import Row

COLOURS = {
    **dict.fromkeys(("Ready", "Synced", "Healthy", "converged"), "green"),
    **dict.fromkeys(("Error", "Degraded", "Missing", "failed"), "red"),
    **dict.fromkeys(("Processing", "Deleting", "OutOfSync", "Progressing", "Unknown", "held", "interrupted"), "yellow"),
    "Suspended": "cyan",
}
_CHANGES_SHOWN = 5

History = Sequence[tuple[HistoryEntry, list[str]]]


def coloured(word: str) -> Span:
    return word, COLOURS.get(word, "")


def status_lines(fleet_view: FleetView, rows: Sequence[Row], project: str) -> list[Line]:
    cells: list[list[str | Span]] = [
        [
            row.key.app or project,
            row.key.cluster or "(home)",
            coloured("Suspended" if row.is_suspended else row.phase),
            row.revision[:7] or "-",
            coloured(row.sync),
            coloured(row.health),
            str(row.objects),
        ]
        for row in rows
    ]
    heading = ["APP", "CLUSTER", "PHASE", "REVISION", "SYNC", "HEALTH", "OBJECTS"]
    if not any(row.key.cluster for row in rows):
        heading, cells = [heading[0], *heading[2:]], [[cell[0], *cell[2:]] for cell in cells]
    first, *rest = table(heading, cells)
    lines = [first, *(line for row, own in zip(rows, rest, strict=True) for line in (own, *_details(row)))]
    pinned = [[(f"{pin}.", "cyan")] for pin in _pins(fleet_view)]
    ailing = sum(not row.is_well for row in rows)
    verdict = f"{ailing} of {len(rows)} not in sync or not healthy" if ailing else "In sync and healthy"
    if not ailing and not any(row.objects or row.key.app for row in rows):
        verdict = "The source has no manifests, and nothing is applied"
    return [*lines, [], *pinned, [("Not everything could be looked at" if fleet_view.problems else verdict, "bold")]]


def status_document(fleet_view: FleetView, rows: Sequence[Row], project: str, with_files: bool = True) -> Json:
    clusters: dict[str, list[Row]] = {}
    for row in rows:
        clusters.setdefault(row.key.cluster, []).append(row)
    pin = next(_pins(fleet_view), None)
    return {
        "project": project,
        "ok": all(row.is_well for row in rows) and not fleet_view.problems,
        "apps": [_row(row, with_files) for row in rows],
        "clusters": [
            {
                "cluster": name or None,
                "apps": len(its),
                "ailing": sum(not row.is_well for row in its),
                "reachable": its[0].reason != "ClusterUnreachable",
            }
            for name, its in clusters.items()
        ],
        "pin": pin and {"commit": pin.commit, "by": pin.by, "since": pin.since.isoformat(timespec="seconds")},
        **error_document(fleet_view.problems),
    }


def cause_lines(steps: Sequence[Step], indent: str) -> Iterator[Line]:
    for depth, step in enumerate(steps):
        lead = f"Event {step.status} on {step.id}" if step.is_event else f"{step.id} is {step.status}"
        yield [
            (f"{indent}{'  ' * depth}{lead}", COLOURS.get(step.status, "yellow")),
            (f": {step.message}" if step.message else "", ""),
        ]


def cause_document(steps: Sequence[Step]) -> list[Json]:
    return [
        {"id": str(step.id), "event" if step.is_event else "health": step.status, "message": step.message}
        for step in steps
    ]


def pause_document(pause: Pause) -> Json:
    times = {"since": pause.since, "until": pause.until}
    about = {"id": pause.id and str(pause.id), "app": pause.app or None, "reason": pause.reason or None, "by": pause.by}
    return about | {key: time and time.isoformat(timespec="seconds") for key, time in times.items()}


def history_lines(history: History) -> list[Line]:
    rows: list[list[str | Span]] = [
        [
            f"{run.time:%Y-%m-%d %H:%M:%S}",
            run.commit[:7] or "-",
            run.trigger,
            coloured(run.result),
            _counts(run),
            listed(clusters, 3),
        ]
        for run, clusters in history
    ]
    heading = (
        "TIME (UTC)",
        "COMMIT",
        "BY",
        "RESULT",
        "CHANGES",
        "CLUSTERS" if any(names for _, names in history) else "",
    )
    return table(heading, rows) if rows else [[("No run has changed anything yet.", "")]]


def history_document(history: History) -> Json:
    return {
        "runs": [
            {
                "commit": run.commit or None,
                "time": run.time.isoformat(timespec="seconds"),
                "trigger": run.trigger,
                "result": run.result,
                "counts": {**dict.fromkeys(("create", "update", "replace", "delete"), 0), **run.counts},
                "clusters": clusters,
            }
            for run, clusters in history
        ]
    }


def _counts(run: HistoryEntry) -> str:
    return ", ".join(
        f"{run.counts[name]} {PAST.get(name, name)}"
        for name in (*PAST, "failed", "skipped", "held")
        if name in run.counts
    )


def _pins(fleet_view: FleetView) -> Iterator[Pin]:
    return (view.overrides.pin for view in fleet_view.views if view.overrides.pin)


def _details(row: Row) -> Iterator[Line]:
    if row.message:
        yield [
            (
                f"    {row.reason}: {' '.join(row.message.splitlines())}",
                COLOURS[row.phase] if row.phase != "Ready" else "",
            )
        ]
    for steps in row.causes:
        yield from cause_lines(steps, "    ")
    if row.ailing > len(row.causes):
        yield [(f"    and {row.ailing - len(row.causes)} more that are not healthy", "dim")]
    if changes := [f"{change.verb} {change.id}" for change in row.changes if change.verb != "create"]:
        yield [(f"    to do: {listed(changes, _CHANGES_SHOWN)}", "")]
    for pause in row.pauses:
        yield [(f"    {pause.title} is {pause}", "cyan")]
    if row.publication:
        yield [(f"    {len(row.publication.files)} files at {row.publication.bucket.base_url}", "dim")]


def _row(row: Row, with_files: bool) -> Json:
    package = row.package
    return {
        "app": row.key.app or None,
        "cluster": row.key.cluster or None,
        "groups": list(row.groups),
        "ok": row.is_well,
        "phase": row.phase,
        "reason": row.reason or None,
        "message": row.message or None,
        "revision": row.revision or None,
        "sync": row.sync,
        "health": row.health,
        "suspended": row.is_suspended,
        "objects": row.objects,
        "unhealthy": row.ailing,
        "changes": len(row.changes),
        "causes": list(map(cause_document, row.causes)),
        "pauses": list(map(pause_document, row.pauses)),
        "package": package
        and {"catalog": package.catalog, "name": package.name, "version": package.version, "digest": package.digest},
        "asset": row.publication and _asset(row.publication, with_files),
    }


def _asset(publication: Publication, with_files: bool) -> Json:
    files = publication.files.items() if with_files else ()
    return {
        "baseUrl": publication.bucket.base_url,
        "files": [{"path": name, "size": file.size, "metadata": file.metadata} for name, file in files],
    }
