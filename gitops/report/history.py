"""`gitops history`, as a table and as JSON."""

from __future__ import annotations

from collections.abc import Sequence

from gitops.core.wording import listed
from gitops.report.documents import Json
from gitops.report.status import coloured
from gitops.report.terminal import Line, Span, table
from gitops.report.text import PAST_TENSE
from gitops.status.history import UNNAMED_HOME, Run

_SUBJECT_WIDTH = 50


def history_lines(history: Sequence[Run]) -> list[Line]:
    is_fleet = any(run.clusters or run.home != UNNAMED_HOME for run in history)
    last_column = "CLUSTERS" if is_fleet else ""
    cells: list[list[str | Span]] = [["TIME (UTC)", "COMMIT", "BY", "RESULT", "CHANGES", "SUBJECT", last_column]]
    for run, clusters, home in history:
        names = (name for name in (*PAST_TENSE, "failed", "skipped", "held", "waiting") if name in run.counts)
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
