"""The last runs that changed something, or that failed or were held."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from gitops.core.hidden_names import hide_names
from gitops.core.reasons import DELAYS, HoldReason
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.errors import Problem
from gitops.model import ObjectId
from gitops.reconcile.changes import Change, Outcome, Result, ResultName, Verb
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.health.app_status import INTERRUPTED, KNOCK_ON, WAITING
from gitops.reconcile.inventory import HistoryEntry
from gitops.rollout.pins import VersionPin
from gitops.sources.source import Source

KEPT = 50
_CHANGES_KEPT, _LONGEST_TEXT, _LONGEST_NOTE = 10, 300, 600
_UNFINISHED = ("failed", "skipped", "held")
_WORST_FIRST = ("failed", "interrupted", "held", "waiting", "converged")
# These leave no trace: the change goes on by itself, or a rollback has its own entry.
_PASSING = {*INTERRUPTED, *WAITING, HoldReason.ROLLED_BACK} - set(DELAYS)
# These are shown while they last. Any other hold stays in the history after it is lifted.
_SHORT_HOLDS = (HoldReason.ROLLOUT, HoldReason.UNKNOWN_KIND, HoldReason.BLOCKED, HoldReason.UNREADABLE)

History = tuple[HistoryEntry, ...]


class RunId(NamedTuple):
    token: str  # The same on each cluster, and in each pass.
    trigger: str
    source: Source
    time: datetime
    pinned_commit: str = ""

    def for_pin(self, pin: VersionPin | None) -> RunId:
        """What a run does for a pinned instance is listed under that instance's commit."""
        if pin is None or pin.version.commit in ("", self.source.commit):
            return self
        trigger = "rollback" if pin.reason == "rollback" and self.trigger != "repair" else self.trigger
        commit = pin.version.commit
        return self._replace(token=f"{self.token}.{commit[:12]}", trigger=trigger, pinned_commit=commit)

    def entry(self, result: str) -> HistoryEntry:
        source, commit = self.source, self.pinned_commit or self.source.commit
        subject = source.repository.subject(commit) if commit else ""
        subject = f"(with edits) {subject}" if source.has_edits and not self.pinned_commit else subject
        return HistoryEntry(self.token, self.trigger, commit, self.time, {}, result, subject[:_LONGEST_TEXT])


def with_result(history: History, result: Result, run: RunId, inventories: Inventories, desired: Desired) -> History:
    """A delete stays with the run that sent it, however many commits its object outlasts."""
    earlier = {name for entry in history for name in entry.terminating}
    known = {change.id for change in result.plan.changes if change.verb == Verb.DELETE and _name(change) in earlier}
    if earlier:
        unwanted = (pair for id, pair in inventories.entries.items() if id not in desired.graph.resources)
        remaining = {hide_names(str(entry.id._replace(cluster=inventory.cluster))) for inventory, entry in unwanted}
        history = tuple(
            replace(entry, terminating=tuple(filter(remaining.__contains__, entry.terminating))) for entry in history
        )
    pinned: dict[RunId, set[ObjectId]] = {}
    if any(instance.pin for instance in desired.instances):
        for change in result.plan.changes:
            instance = desired.by_key.get(change.instance)
            if (own := run.for_pin(instance.pin if instance else None)) is not run:
                pinned.setdefault(own, set()).add(change.id)
    history = with_entry(history, _entry_for(result, run, known.union(*pinned.values())))
    for own, ids in pinned.items():
        errors = [error for error in result.errors if error.id in ids]
        part = replace(result, errors=errors, plan=replace(result.plan, failures=[]))
        history = with_entry(history, _entry_for(part, own, known | (result.outcomes.keys() - ids)))
    return history


def with_convergence(history: History, run: RunId) -> History:
    """For when all is well again and nothing had to be written, as after a revert."""
    return (run.entry("converged"), *history[: KEPT - 1]) if ends_badly(history, run.source.commit) else history


def ends_badly(history: History, commit: str) -> bool:
    """With a failure, or with the rollback of a commit that failed, which `commit` has now replaced."""
    if len(history) > 1 and history[0].trigger == "rollback" and history[1].result == "failed":
        return history[0].result != "converged" or commit not in (history[0].commit, history[1].commit)
    return bool(history) and history[0].result != "converged"


def load_failure(source: Source, problems: Sequence[Problem], time: datetime) -> HistoryEntry | None:
    """A watcher's entry for a commit that does not load. Files that are being edited get none."""
    if source.is_on_disk or not problems:
        return None
    entry = RunId(f"{source.commit[:12]}.load", "watch", source, time).entry("failed")
    return replace(entry, message=hide_names(f"The commit did not load: {problems[0]}")[:_LONGEST_TEXT])


def with_note(history: History, note: str, result: str, run: RunId, lifts_hold: bool = False) -> History:
    """Adds the note to the latest entry if that is of the same run, and otherwise starts one."""
    if not history or history[0].token != run.token or (lifts_hold and history[0].holds):
        history = run.entry(result), *history[: KEPT - 1]
    notes = tuple(dict.fromkeys([*history[0].notes, hide_names(note)[:_LONGEST_NOTE]]))[-_CHANGES_KEPT:]
    return replace(history[0], notes=notes, result=min(result, history[0].result, key=_WORST_FIRST.index)), *history[1:]


def with_entry(history: History, run: HistoryEntry | None) -> History:
    """A later pass of the same run adds to the counts of finished changes, and replaces the other counts."""
    if run is None or _is_repeat(history, run):
        return history
    if not history or history[0].token != run.token or run.holds < history[0].holds:
        return run, *history[: KEPT - 1]
    old = history[0]
    done = Counter({verb: count for verb, count in old.counts.items() if verb not in _UNFINISHED})
    changes = _first_changes([*run.changes, *(change for change in old.changes if change[2] == ResultName.DONE)])
    merged = replace(run, counts=dict(done + Counter(run.counts)), changes=changes, notes=old.notes)
    return replace(merged, terminating=(*old.terminating, *run.terminating)), *history[1:]


def joined_histories(runs: Iterable[tuple[str, HistoryEntry]]) -> list[tuple[HistoryEntry, list[str]]]:
    """Takes each entry with its cluster. Returns each run once, with its clusters, newest first."""
    by_run: dict[tuple[str, int], list[tuple[str, HistoryEntry]]] = {}
    repeats = Counter[tuple[str, str]]()
    # A cluster has several entries for a run that was held there. The first belongs with the other clusters' first.
    for cluster, run in reversed(list(runs)):
        by_run.setdefault((run.token, repeats[cluster, run.token]), []).append((cluster, _as_shown(run)))
        repeats[cluster, run.token] += 1

    def merged(entries: list[HistoryEntry]) -> HistoryEntry:
        counts = sum((Counter(run.counts) for run in entries), Counter[str]())
        entries = sorted(entries, key=lambda run: _WORST_FIRST.index(run.result))
        changes = _first_changes(change for run in entries for change in run.changes)
        notes, time = tuple(note for run in entries for note in run.notes), max(run.time for run in entries)
        return replace(entries[0], time=time, counts=dict(counts), changes=changes, notes=notes[:_CHANGES_KEPT])

    in_order = (entries[::-1] for entries in reversed(by_run.values()))
    joined = ((merged([run for _, run in entries]), [name for name, _ in entries]) for entries in in_order)
    return sorted(joined, key=lambda pair: pair[0].time, reverse=True)[:KEPT]


def _entry_for(result: Result, run: RunId, left_out: Container[ObjectId]) -> HistoryEntry | None:
    """None if the run did nothing, and nothing went wrong."""
    outcomes, terminating = [], []
    for change in result.plan.changes:
        outcome = result.outcomes[change.id]
        if change.id in left_out or outcome.elsewhere:
            continue
        if change.verb == Verb.DELETE and change.id in result.terminating:
            terminating.append(_name(change))
            outcomes.append((change, Outcome(ResultName.DONE)))
        elif outcome.reason not in _PASSING:
            outcomes.append((change, outcome))
    outcomes.sort(key=lambda pair: (pair[1].result == ResultName.DONE, pair[1].reason in KNOCK_ON))
    counts = Counter[str](change.verb if each.result == ResultName.DONE else each.result for change, each in outcomes)
    held = [(change, outcome) for change, outcome in outcomes if outcome.result == ResultName.HELD]
    errors = [
        each
        for each in (*result.errors, *result.plan.failures)
        if each.reason not in _PASSING and each.id not in left_out
    ]
    if errors:
        verdict = "interrupted" if {error.reason for error in errors} == {"Interrupted"} else "failed"
        message = str(errors[0])
    elif held:
        verdict, message = "held", f"{held[0][0].id}: {held[0][1].message}"
    else:
        verdict, message = "converged", ""
    # A change that was stopped after it began, such as a hook that is still running, may have written.
    has_begun = verdict == "interrupted" and any(each.result == ResultName.FAILED for each in result.outcomes.values())
    if counts.keys() <= set(_UNFINISHED) and verdict not in ("failed", "held") and not has_begun:
        return None
    return replace(
        run.entry(verdict),
        counts=dict(counts),
        message=hide_names(message)[:_LONGEST_TEXT],
        changes=tuple((_name(change), str(change.verb), str(each.result)) for change, each in outcomes[:_CHANGES_KEPT]),
        holds=sum(outcome.reason not in _SHORT_HOLDS for _, outcome in held),
        terminating=tuple(terminating),
    )


def _as_shown(run: HistoryEntry) -> HistoryEntry:
    if not run.terminating:
        return run
    counts = Counter(run.counts) - Counter(delete=len(run.terminating)) + Counter(waiting=len(run.terminating))
    return replace(
        run,
        counts=dict(counts),
        result=min(run.result, "waiting", key=_WORST_FIRST.index),
        message=run.message or f"The delete of {listed(run.terminating, 3)} has been accepted, and has not finished.",
        changes=tuple(
            (name, verb, "waiting" if name in run.terminating else result) for name, verb, result in run.changes
        ),
    )


def _name(change: Change) -> str:
    return hide_names(str(change.id._replace(cluster=change.instance.cluster)))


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
