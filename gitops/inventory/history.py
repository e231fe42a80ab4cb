"""The last runs that changed something, or that failed or were held."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

from gitops.core.hidden_names import hide_names
from gitops.core.reasons import HoldReason
from gitops.core.structs import replace
from gitops.errors import Problem, SourceError
from gitops.reconcile.changes import Result, ResultName
from gitops.reconcile.health.app_status import INTERRUPTED, KNOCK_ON, WAITING
from gitops.reconcile.inventory import HistoryEntry
from gitops.sources.source import Source

KEPT = 50
_CHANGES_KEPT, _LONGEST_TEXT, _LONGEST_NOTE = 10, 300, 600
_UNFINISHED = ("failed", "skipped", "held")
_WORST_FIRST = ("failed", "interrupted", "held", "converged")


def history_entry(result: Result, token: str, trigger: str, source: Source, time: datetime) -> HistoryEntry | None:
    """None if the run did nothing, and nothing went wrong."""
    passing = {*INTERRUPTED, *WAITING} - {HoldReason.APPROVAL, HoldReason.WINDOW}
    outcomes = [(change, result.outcomes[change.id]) for change in result.plan.changes]
    outcomes = [
        (change, outcome) for change, outcome in outcomes if outcome.reason not in passing and not outcome.elsewhere
    ]
    # A rollback has its own entry.
    outcomes = [(change, outcome) for change, outcome in outcomes if outcome.reason != HoldReason.ROLLED_BACK]
    outcomes.sort(key=lambda pair: (pair[1].result == ResultName.DONE, pair[1].reason in KNOCK_ON))
    counts = Counter[str](change.verb if each.result == ResultName.DONE else each.result for change, each in outcomes)
    errors = [error for error in (*result.errors, *result.plan.failures) if error.reason not in passing]
    if errors:
        verdict = "interrupted" if {error.reason for error in errors} == {"Interrupted"} else "failed"
    else:
        verdict = "held" if counts["held"] else "converged"
    if counts.keys() <= set(_UNFINISHED) and verdict not in ("failed", "held"):
        return None
    held = (f"{change.id}: {each.message}" for change, each in outcomes if each.result == ResultName.HELD)
    message = hide_names(str(errors[0]) if errors else next(held, ""))[:_LONGEST_TEXT]
    changes = tuple(
        (hide_names(str(change.id._replace(cluster=change.instance.cluster))), str(change.verb), str(outcome.result))
        for change, outcome in outcomes[:_CHANGES_KEPT]
    )
    return HistoryEntry(token, trigger, source.commit, time, dict(counts), verdict, _subject(source), message, changes)


def load_failure(source: Source, problems: Sequence[Problem], time: datetime) -> HistoryEntry | None:
    """A watcher's entry for a commit that does not load. Files that are being edited get none."""
    if source.is_on_disk or not problems:
        return None
    message = hide_names(f"The commit did not load: {problems[0]}")[:_LONGEST_TEXT]
    return HistoryEntry(
        f"{source.commit[:12]}.load", "watch", source.commit, time, {}, "failed", _subject(source), message
    )


def with_note(
    history: Sequence[HistoryEntry], note: str, result: str, token: str, trigger: str, source: Source, time: datetime
) -> tuple[HistoryEntry, ...]:
    """Adds the note to the latest entry if that is of the same run, and otherwise starts one."""
    if not history or history[0].token != token:
        history = HistoryEntry(token, trigger, source.commit, time, {}, result, _subject(source)), *history[: KEPT - 1]
    notes = tuple(dict.fromkeys([*history[0].notes, hide_names(note)[:_LONGEST_NOTE]]))[-_CHANGES_KEPT:]
    return replace(history[0], notes=notes, result=min(result, history[0].result, key=_WORST_FIRST.index)), *history[1:]


def with_entry(history: Sequence[HistoryEntry], run: HistoryEntry) -> tuple[HistoryEntry, ...]:
    """A later pass of the same run adds to the counts of finished changes, and replaces the other counts."""
    if _is_repeat(history, run):
        return tuple(history)
    if not history or history[0].token != run.token:
        return run, *history[: KEPT - 1]
    done = Counter({verb: count for verb, count in history[0].counts.items() if verb not in _UNFINISHED})
    changes = _first_changes([*run.changes, *(change for change in history[0].changes if change[2] == ResultName.DONE)])
    return replace(run, counts=dict(done + Counter(run.counts)), changes=changes, notes=history[0].notes), *history[1:]


def joined_histories(runs: Iterable[tuple[str, HistoryEntry]]) -> list[tuple[HistoryEntry, list[str]]]:
    """Takes each entry with its cluster. Returns each run once, with its clusters, newest first."""
    by_run: dict[tuple[str, int], list[tuple[str, HistoryEntry]]] = {}
    repeats = Counter[tuple[str, str]]()
    for cluster, run in runs:
        by_run.setdefault((run.token, repeats[cluster, run.token]), []).append((cluster, run))
        repeats[cluster, run.token] += 1

    def merged(entries: list[HistoryEntry]) -> HistoryEntry:
        counts = sum((Counter(run.counts) for run in entries), Counter[str]())
        entries = sorted(entries, key=lambda run: _WORST_FIRST.index(run.result))
        changes = _first_changes(change for run in entries for change in run.changes)
        notes, time = tuple(note for run in entries for note in run.notes), max(run.time for run in entries)
        return replace(entries[0], time=time, counts=dict(counts), changes=changes, notes=notes[:_CHANGES_KEPT])

    joined = ((merged([run for _, run in entries]), [name for name, _ in entries]) for entries in by_run.values())
    return sorted(joined, key=lambda pair: pair[0].time, reverse=True)[:KEPT]


def _is_repeat(history: Sequence[HistoryEntry], run: HistoryEntry) -> bool:
    """Whether it is a retry that got no further. Recording each would fill the history, and write at every cycle."""
    if not run.counts.keys() <= set(_UNFINISHED):
        return False
    alike = (
        old for old in history if old.commit == run.commit and (old.trigger == "repair") == (run.trigger == "repair")
    )
    if (old := next(alike, None)) and old.token == run.token:
        return _WORST_FIRST.index(old.result) <= _WORST_FIRST.index(run.result)
    return old is not None and (old.result, old.message) == (run.result, run.message)


def _first_changes(changes: Iterable[tuple[str, str, str]]) -> tuple[tuple[str, str, str], ...]:
    by_id: dict[str, tuple[str, str, str]] = {}
    for change in changes:
        by_id.setdefault(change[0], change)
    return tuple(by_id.values())[:_CHANGES_KEPT]


def _subject(source: Source) -> str:
    with suppress(SourceError):
        if source.commit:
            return source.repository.output("log", "-1", "--no-show-signature", "--format=%s", source.commit, "--")[
                :_LONGEST_TEXT
            ]
    return ""
