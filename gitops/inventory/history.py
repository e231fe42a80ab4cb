"""The last runs that changed something."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime

from gitops.core.structs import replace
from gitops.reconcile.changes import Result, ResultName
from gitops.reconcile.health.app_status import INTERRUPTED, WAITING
from gitops.reconcile.inventory import HistoryEntry

KEPT = 50
_UNFINISHED = ("failed", "skipped", "held")
_WORST_FIRST = ("failed", "interrupted", "held", "converged")


def history_entry(result: Result, token: str, trigger: str, commit: str, time: datetime) -> HistoryEntry | None:
    outcomes = ((change.verb, result.outcomes[change.id]) for change in result.plan.changes)
    counts = Counter[str](
        verb if outcome.result == ResultName.DONE else outcome.result
        for verb, outcome in outcomes
        if outcome.reason not in (*INTERRUPTED, *WAITING)
    )
    if counts.keys() <= set(_UNFINISHED):
        return None
    reasons = {error.reason for error in (*result.errors, *result.plan.failures)}
    if reasons:
        verdict = "interrupted" if reasons == {"Interrupted"} else "failed"
    else:
        verdict = "held" if counts["held"] else "converged"
    return HistoryEntry(token, trigger, commit, time, dict(counts), verdict)


def with_entry(history: Sequence[HistoryEntry], run: HistoryEntry) -> tuple[HistoryEntry, ...]:
    """A later pass of the same run adds to the counts of finished changes, and replaces the other counts."""
    if not history or history[0].token != run.token:
        return run, *history[: KEPT - 1]
    done = Counter({verb: count for verb, count in history[0].counts.items() if verb not in _UNFINISHED})
    return replace(run, counts=dict(done + Counter(run.counts))), *history[1:]


def joined_histories(runs: Iterable[tuple[str, HistoryEntry]]) -> list[tuple[HistoryEntry, list[str]]]:
    """Takes each entry with its cluster. Returns each run once, with its clusters, newest first."""
    by_run: dict[tuple[str, int], list[tuple[str, HistoryEntry]]] = {}
    repeats = Counter[tuple[str, str]]()
    for cluster, run in runs:
        by_run.setdefault((run.token, repeats[cluster, run.token]), []).append((cluster, run))
        repeats[cluster, run.token] += 1

    def merged(entries: list[HistoryEntry]) -> HistoryEntry:
        counts = sum((Counter(run.counts) for run in entries), Counter[str]())
        result = min((run.result for run in entries), key=_WORST_FIRST.index)
        return replace(max(entries, key=lambda run: run.time), counts=dict(counts), result=result)

    joined = (
        (merged([run for _, run in entries]), [name for name, _ in entries if name]) for entries in by_run.values()
    )
    return sorted(joined, key=lambda pair: pair[0].time, reverse=True)[:KEPT]
