"""The last runs that changed something."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime

from gitops.core.structs import replace
from gitops.reconcile.changes import Result
from gitops.reconcile.health.app_status import LATER, UNFINISHED
from gitops.reconcile.inventory import HistoryEntry

KEPT = 50
_UNDONE = ("failed", "skipped", "held")
_WORST_FIRST = ("failed", "interrupted", "held", "converged")


def run_of(result: Result, token: str, trigger: str, commit: str, time: datetime) -> HistoryEntry | None:
    outcomes = ((change.verb, result.outcomes[change.id]) for change in result.plan.changes)
    counts = Counter[str](
        verb if outcome.result == "done" else outcome.result
        for verb, outcome in outcomes
        if outcome.reason not in (*UNFINISHED, *LATER)
    )
    if counts.keys() <= set(_UNDONE):
        return None
    reasons = {error.reason for error in (*result.errors, *result.plan.failures)}
    if reasons:
        verdict = "interrupted" if reasons == {"Interrupted"} else "failed"
    else:
        verdict = "held" if counts["held"] else "converged"
    return HistoryEntry(token, trigger, commit, time, dict(counts), verdict)


def with_run(history: Sequence[HistoryEntry], run: HistoryEntry) -> tuple[HistoryEntry, ...]:
    """A later pass of the same run adds to what was done, and has the last word on what was not."""
    if not history or history[0].token != run.token:
        return run, *history[: KEPT - 1]
    done = Counter({verb: count for verb, count in history[0].counts.items() if verb not in _UNDONE})
    return replace(run, counts=dict(done + Counter(run.counts))), *history[1:]


def joined_histories(runs: Iterable[tuple[str, HistoryEntry]]) -> list[tuple[HistoryEntry, list[str]]]:
    """Given each with its cluster. Gives each run once, with its clusters, the newest first."""
    alike: dict[tuple[str, int], list[tuple[str, HistoryEntry]]] = {}
    seen = Counter[tuple[str, str]]()
    for cluster, run in runs:
        alike.setdefault((run.token, seen[cluster, run.token]), []).append((cluster, run))
        seen[cluster, run.token] += 1

    def whole(parts: list[HistoryEntry]) -> HistoryEntry:
        counts = sum((Counter(run.counts) for run in parts), Counter[str]())
        result = min((run.result for run in parts), key=_WORST_FIRST.index)
        return replace(max(parts, key=lambda run: run.time), counts=dict(counts), result=result)

    joined = ((whole([run for _, run in parts]), [name for name, _ in parts if name]) for parts in alike.values())
    return sorted(joined, key=lambda pair: pair[0].time, reverse=True)[:KEPT]
