"""A plan, a result or an error as lines for a person."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from gitops.assets.spec import base_url_of
from gitops.core.wording import listed
from gitops.errors import Problem
from gitops.model import Notice, ObjectId
from gitops.reconcile.changes import Change, Outcome, Plan, Result
from gitops.reconcile.diff.fields import FieldChange
from gitops.reconcile.reasons import HoldReason
from gitops.report.alike import also_on, folded, only_relabels, relabel_sentence, with_entry_points_joined
from gitops.report.files import file_lists
from gitops.report.terminal import Line
from gitops.report.values import drift_note, inline, line_diff, needs_lines

SIGNS = {
    "create": ("+", "green"),
    "update": ("~", "yellow"),
    "replace": ("-/+", "magenta"),
    "delete": ("-", "red"),
    "release": ("<", "cyan"),
    "run": (">", "cyan"),
    "hold": ("!", "magenta"),
}
PAST = {
    "create": "created",
    "update": "updated",
    "replace": "replaced",
    "delete": "deleted",
    "release": "released",
    "run": "run",
}
_LINE_COLOURS = {"+": "green", "-": "red"}
_NOTE_COLUMN = 62
# The lines of the change itself say these already.
_SAID_IN_PLACE = frozenset({"CascadingDelete", "DeleteHeld", "Drift", "NeedsReplace"})
_CASCADE_SHOWN, _FILES_SHOWN = 10, 50
_WHY_UNCHECKED = "A dry run cannot check what needs a Namespace, CRD or owner that is still to come."


def plan_lines(plan: Plan) -> list[Line]:
    relabelled = list(filter(only_relabels, plan.changes)) if plan.method == "base" else []
    lines = list(_changes(with_entry_points_joined(plan), None))
    lines += [[(f"~ {relabel_sentence(relabelled)}", "yellow")]] if relabelled else []
    lines += ([(f"{title}: {listed(paths, _FILES_SHOWN)}", "yellow")] for title, paths in file_lists(plan))
    is_partial = plan.method == "server" and any(map(_is_unchecked, plan.changes))
    notes = [[(note, "dim")] for note in (method_sentence(plan), *([_WHY_UNCHECKED] if is_partial else []))]
    return [*lines, *([[]] if lines else []), *notes, [(summary_sentence(plan), "bold")]]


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
        verdict = "No changes" if plan.is_complete else "Not everything was compared"
        return f"{verdict}, {summary['unchanged']} unchanged"
    counts = [
        f"{summary[verb]} to {verb}" for verb in PAST if summary.get(verb) or verb in ("create", "update", "delete")
    ]
    held = [f"{summary['hold']} held"] if summary["hold"] else []
    return ", ".join([*counts, *held, f"{summary['unchanged']} unchanged"])


def method_sentence(plan: Plan) -> str:
    if plan.method == "server" and not any(change.checked for change in plan.changes):
        return "Compared with the cluster. The server had no change to check by dry run."
    return {
        "base": f"Compared with the merge base, {plan.base[:7]}, and with no cluster.",
        "state": "Compared with the state file.",
        "server": "Compared with the cluster, by the server's dry run.",
        "predicted": "Compared with the cluster, by local prediction: the server did not check it.",
    }[plan.method]


def problem_lines(problems: Iterable[Problem]) -> list[Line]:
    return [line for problem in problems for line in _paragraph(str(problem), "", "red")]


def warning_lines(warnings: Iterable[Notice]) -> list[Line]:
    return [line for warning in warnings for line in _paragraph(_warning(warning), "warning: ", "yellow")]


def field_lines(field: FieldChange) -> Iterator[Line]:
    old, new = field.old, field.new
    note = drift_note(field.drift) if field.drift else ""
    if field.file:
        sign, colour = SIGNS["create" if old is None else "delete" if new is None else "update"]
        yield _noted([(f"    {sign} {field.file}", colour)], note)
    elif field.sensitive:
        yield _noted(
            [(f"    {field.path}: {'added' if old is None else 'removed' if new is None else 'changed'}", "")], note
        )
    elif field.reordered:
        yield _noted([(f"    {field.path}: reordered, {', '.join(old)} -> {', '.join(new)}", "")], note)
    elif needs_lines(old) or needs_lines(new):
        yield _noted([(f"    {field.path}:", "")], note)
        for sign, text in line_diff(old, new):
            yield [("      ..." if sign == "@" else f"      {sign} {text}", _LINE_COLOURS.get(sign, "dim"))]
    else:
        was, now = ("(none)" if side is None else inline(side) for side in (old, new))
        yield _noted([(f"    {field.path}: ", ""), (was, "red"), (" -> ", ""), (now, "green")], note)


def remarks(change: Change) -> Iterator[str]:
    if change.adopted:
        yield "it exists already, and is adopted" if not change.hold else "it exists already"
    if change.hook:
        moment = "Sync" if change.hook.when == "with" else f"{change.hook.when}-{change.hook.occasion}"
        yield f"it runs as a {moment} hook" + (", and has started already" if change.hook.resumes else "")
    if change.counterpart and change.verb == "create":
        yield f"it is an edit of {change.counterpart.name}, which goes once no pod uses it"
    if change.reinstalls and change.verb != "update":
        yield "it goes first, in a reinstall" if change.verb == "delete" else "it is part of a reinstall"
    if (
        change.instance.is_asset
        and change.write
        and (change.verb == "create" or any(field.path.startswith("spec.bucket") for field in change.fields))
    ):
        yield f"it is published at {base_url_of(change.write.manifest)}"
    if change.vanished:
        yield "drift: it was deleted outside Git"
    if change.verb == "release":
        yield "it has left Git, and is released: it stays alive, and is no longer managed"
    if change.immutable and not (change.hold and change.hold.reason == HoldReason.REPLACE_NOT_ALLOWED):
        yield f"{', '.join(change.immutable)} cannot change, so it is deleted and created anew"
    if change.cascade:
        yield f"it takes with it: {listed(change.cascade, _CASCADE_SHOWN)}"


def _changes(plan: Plan, result: Result | None) -> Iterator[Line]:
    plan, others = folded(plan, result.outcomes if result else {})
    about: dict[tuple[str, ObjectId] | None, list[Notice]] = {}
    paired = {(change.instance, change.counterpart) for change in plan.changes if change.verb == "create"}
    shown = [
        change
        for change in plan.changes
        if (change.instance, change.id) not in paired
        or change.hold
        or (result and result.outcomes[change.id].result != "done")
    ]
    shown = [change for change in shown if not (plan.method == "base" and only_relabels(change))]
    changed = {(app, change.id) for change in shown for app in ("", change.entry or change.instance.app)}
    holds = {
        (HoldReason.PAUSED, change.id) for change in shown if change.hold and change.hold.reason == HoldReason.PAUSED
    }
    for warning in plan.warnings:
        if warning.reason not in _SAID_IN_PLACE and (warning.reason, warning.id) not in holds:
            keys = ((warning.app, id) for id in (warning.cause, warning.id) if id)
            about.setdefault(next((key for key in keys if key in changed), None), []).append(warning)
    entry = ""
    for change in shown:
        if change.entry != entry:
            yield from [
                *([[]] if change is not shown[0] else []),
                [(f"{(entry := change.entry) or 'The source'}:", "bold")],
            ]
        outcome = result.outcomes[change.id] if result else None
        first, *rest = change_lines(change, outcome, shows_checks=result is None and plan.method == "server")
        yield from [first, *([[(f"    {also_on(others[change.id])}", "cyan")]] if others.get(change.id) else []), *rest]
        for warning in [
            *about.pop(("", change.id), ()),
            *about.pop((change.entry or change.instance.app, change.id), ()),
        ]:
            place = f" ({warning.location})" if warning.location not in (None, change.location) else ""
            subject = "" if warning.id == change.id else f"{warning.id}: "
            yield from _paragraph(f"{subject}{warning.message}{place}", "    ! ", "yellow")
    for hook in plan.on_failure if result is None and plan.changes else ():
        yield [(f"{hook.id} runs only if its App fails", "dim")]
    yield from warning_lines(about.get(None, ()))


def change_lines(change: Change, outcome: Outcome | None = None, shows_checks: bool = False) -> Iterator[Line]:
    sign, colour = SIGNS["update" if change.action == "create" and change.counterpart else change.action]
    notes = [
        change.instance.app and f"[{change.instance.app}]",
        str(change.location or ""),
        "(unchecked by the server)" if shows_checks and _is_unchecked(change) else "",
    ]
    yield _noted([(f"{sign} {change.id}", colour)], " ".join(filter(None, notes)))
    for field in change.fields:
        yield from field_lines(field)
    for remark in remarks(change):
        yield [(f"    {remark}", "dim")]
    if change.hold:
        yield from _paragraph(str(change.hold), f"    {change.verb} held: ", "magenta", "    ")
    elif outcome and outcome.result != "done":
        yield from _paragraph(outcome.message, f"    {outcome.result}: ", "red", "    ")


def _is_unchecked(change: Change) -> bool:
    return change.write is not None and not (change.checked or change.hook or change.instance.is_asset)


def _warning(warning: Notice) -> str:
    return (
        "".join(f"{part}: " for part in (warning.app, warning.location, warning.id) if part)
        + f"{warning.message} ({warning.reason})"
    )


def _paragraph(text: str, lead: str, colour: str, indent: str | None = None) -> Iterator[Line]:
    for index, line in enumerate(text.split("\n")):
        yield [((lead if index == 0 else " " * len(lead) if indent is None else indent) + line, colour)]


def _noted(line: Line, note: str) -> Line:
    width = sum(len(text) for text, _ in line)
    return [*line, (" " * max(_NOTE_COLUMN - width, 2), ""), (note, "dim")] if note else line
