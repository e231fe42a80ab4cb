"""A plan, a result or an error as lines for a person."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gitops.errors import Problem
from gitops.model import Notice, ObjectId
from gitops.reconcile.changes import Change, Outcome, Plan, Result
from gitops.reconcile.diff import FieldChange
from gitops.report.terminal import Line
from gitops.report.values import as_yaml, drift_note, inline, is_multiline, line_diff

SIGNS = {
    "create": ("+", "green"),
    "update": ("~", "yellow"),
    "replace": ("-/+", "magenta"),
    "delete": ("-", "red"),
    "release": ("<", "cyan"),
    "hold": ("!", "magenta"),
}
PAST = {"create": "created", "update": "updated", "replace": "replaced", "delete": "deleted", "release": "released"}
_LINE_COLOURS = {"+": "green", "-": "red"}
_NOTE_COLUMN = 62
_LONGEST_INLINE = 80
_CASCADE_SHOWN = 10


def plan_lines(plan: Plan) -> list[Line]:
    lines = list(_changes(plan, None))
    return [*lines, *([[]] if lines else []), [(summary_sentence(plan), "bold")]]


def result_lines(result: Result) -> list[Line]:
    plan = result.plan
    done: Counter[str] = Counter(change.verb for change in plan.changes if result.outcomes[change.id].result == "done")
    others = Counter(outcome.result for outcome in result.outcomes.values() if outcome.result != "done")
    counts = [
        f"{done[verb]} {past}" for verb, past in PAST.items() if done[verb] or verb in ("create", "update", "delete")
    ]
    counts += [*(f"{count} {name}" for name, count in sorted(others.items())), f"{len(plan.unchanged)} unchanged"]
    lines = list(_changes(plan, result))
    return [*lines, *([[]] if lines else []), [(", ".join(counts), "bold")]]


def summary_sentence(plan: Plan) -> str:
    summary = plan.summary
    if not plan.changes:
        return f"No changes, {summary['unchanged']} unchanged"
    counts = [
        f"{summary[verb]} to {verb}" for verb in PAST if summary.get(verb) or verb in ("create", "update", "delete")
    ]
    held = [f"{summary['hold']} held"] if summary["hold"] else []
    return ", ".join([*counts, *held, f"{summary['unchanged']} unchanged"])


def problem_lines(problems: Iterable[Problem]) -> list[Line]:
    return [line for problem in problems for line in _paragraph(str(problem), "", "red")]


def warning_lines(warnings: Iterable[Notice]) -> list[Line]:
    return [line for warning in warnings for line in _paragraph(_warning(warning), "warning: ", "yellow")]


def field_lines(field: FieldChange) -> Iterator[Line]:
    old, new = field.old, field.new
    note = drift_note(field.drift) if field.drift else ""
    if field.sensitive:
        yield _noted(
            [(f"    {field.path}: {'added' if old is None else 'removed' if new is None else 'changed'}", "")], note
        )
    elif field.reordered:
        yield _noted([(f"    {field.path}: reordered, {', '.join(old)} -> {', '.join(new)}", "")], note)
    elif any(
        is_multiline(side) or (isinstance(side, dict | list) and len(inline(side)) > _LONGEST_INLINE)
        for side in (old, new)
    ):
        yield _noted([(f"    {field.path}:", "")], note)
        texts = ("" if side is None else side if isinstance(side, str) else as_yaml(side) for side in (old, new))
        for sign, text in line_diff(*texts):
            yield [("      ..." if sign == "@" else f"      {sign} {text}", _LINE_COLOURS.get(sign, "dim"))]
    else:
        was, now = ("(none)" if side is None else inline(side) for side in (old, new))
        yield _noted([(f"    {field.path}: ", ""), (was, "red"), (" -> ", ""), (now, "green")], note)


def remarks(change: Change) -> Iterator[str]:
    if change.adopted:
        yield "it exists already, and is adopted" if not change.hold else "it exists already"
    if change.verb == "release":
        yield "it has left Git, and is released: it stays alive, and is no longer managed"
    if change.immutable and not (change.hold and change.hold.reason == "ReplaceNotAllowed"):
        yield f"{', '.join(change.immutable)} cannot change, so it is deleted and created anew"
    if change.cascade:
        yield f"it takes with it: {_some(change.cascade)}"


def _changes(plan: Plan, result: Result | None) -> Iterator[Line]:
    about: dict[ObjectId | None, list[Notice]] = {}
    changed = {change.id for change in plan.changes}
    for warning in plan.warnings:
        about.setdefault(warning.id if warning.id in changed else None, []).append(warning)
    for change in plan.changes:
        outcome = result.outcomes[change.id] if result else None
        yield from _change(change, outcome, shows_checks=result is None and plan.method == "server")
        for warning in about.get(change.id, ()):
            yield from _paragraph(warning.message, "    ! ", "yellow")
    yield from warning_lines(about.get(None, ()))


def _change(change: Change, outcome: Outcome | None, shows_checks: bool) -> Iterator[Line]:
    sign, colour = SIGNS[change.action]
    is_unchecked = shows_checks and change.write is not None and not change.checked
    notes = [str(change.location or ""), "(unchecked by the server)" if is_unchecked else ""]
    yield _noted([(f"{sign} {change.id}", colour)], " ".join(filter(None, notes)))
    for field in change.fields:
        yield from field_lines(field)
    for remark in remarks(change):
        yield [(f"    {remark}", "dim")]
    if change.hold:
        yield from _paragraph(str(change.hold), f"    {change.verb} held: ", "magenta", "    ")
    elif outcome and outcome.result != "done":
        yield from _paragraph(outcome.message, f"    {outcome.result}: ", "red", "    ")


def _warning(warning: Notice) -> str:
    return (
        "".join(f"{part}: " for part in (warning.location, warning.id) if part)
        + f"{warning.message} ({warning.reason})"
    )


def _paragraph(text: str, lead: str, colour: str, indent: str | None = None) -> Iterator[Line]:
    for index, line in enumerate(text.split("\n")):
        yield [((lead if index == 0 else " " * len(lead) if indent is None else indent) + line, colour)]


def _noted(line: Line, note: str) -> Line:
    width = sum(len(text) for text, _ in line)
    return [*line, (" " * max(_NOTE_COLUMN - width, 2), ""), (note, "dim")] if note else line


def _some(ids: Sequence[ObjectId]) -> str:
    more = f", and {len(ids) - _CASCADE_SHOWN} more" if len(ids) > _CASCADE_SHOWN else ""
    return ", ".join(map(str, ids[:_CASCADE_SHOWN])) + more
