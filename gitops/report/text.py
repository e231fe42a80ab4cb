"""A plan, a result or an error as lines for a terminal, and the sentences that the Markdown report shares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from gitops.assets.payload import base_url_of
from gitops.core.reasons import HoldReason, Verdict
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.errors import Problem
from gitops.model import Notice, ObjectId
from gitops.reconcile.changes import Change, ChartBump, Outcome, Plan, Result, ResultName, Verb
from gitops.reconcile.diff.fields import FieldChange
from gitops.report import folding
from gitops.report.crds import crd_summary, is_summed_up
from gitops.report.lists import grouped
from gitops.report.terminal import Line
from gitops.report.values import drift_note, inline, is_multiline, line_diff

_SIGNS = {
    "create": ("+", "green"),
    "update": ("~", "yellow"),
    "replace": ("-/+", "magenta"),
    "delete": ("-", "red"),
    "release": ("<", "cyan"),
    "run": (">", "cyan"),
    "hold": ("!", "magenta"),
}
PAST_TENSE = {verb: f"{verb}d" for verb in ("create", "update", "replace", "delete", "release")} | {"run": "run"}
ALWAYS_COUNTED = ("create", "update", "delete")
VERDICTS = {
    Verdict.NONE: "Nothing to review",
    Verdict.ROUTINE: "Routine",
    Verdict.ATTENTION: "Needs attention",
    Verdict.INCOMPLETE: "Incomplete",
    Verdict.BROKEN: "Broken",
}
_LINE_COLOURS = {"+": "green", "-": "red"}
_NOTE_COLUMN = 62
# A change's own lines already say what these warnings say.
_REDUNDANT_WARNINGS = frozenset({"CascadingDelete", "DeleteHeld", "NeedsReplace"})
_MAX_CASCADE, _MAX_FILES = 10, 50
_WHY_UNCHECKED = "A dry run cannot check an object whose Namespace, CRD or owner does not exist yet."


def plan_lines(plan: Plan) -> list[Line]:
    lines: list[Line] = []
    if plan.verdict:
        lines.append([(f"{VERDICTS[plan.verdict]}: {plan.verdict_reason}.", "bold")])
        lines += ([(f"Chart {chart_step(bump)} in {listed(apps, 3)}", "")] for bump, apps in chart_bumps(plan))
        lines.append([])
    lines += _changes(folding.fold_entry_points(plan), None)
    if plan.base and (relabelled := folding.relabel_sentence(plan.changes)):
        lines.append([(f"~ {relabelled}", "yellow")])
    if reruns := folding.rerun_sentence(plan.changes):
        lines.append([(f"> {reruns}", "cyan")])
    lines += ([(f"~ {id}: {summary}", "yellow")] for id, summary in crd_summaries(plan))
    lines += ([(f"{title}: {listed(paths, _MAX_FILES)}", "yellow")] for title, paths in file_lists(plan))
    lines += [[]] if lines and lines[-1] else []
    lines.append([(method_sentence(plan), "dim")])
    if plan.method == "server" and any(map(_is_unchecked, plan.changes)):
        lines.append([(_WHY_UNCHECKED, "dim")])
    return [*lines, [(summary_sentence(plan), "bold")]]


def result_lines(result: Result) -> list[Line]:
    plan = result.plan
    done: Counter[str] = Counter(
        change.verb for change in plan.changes if result.outcomes[change.id].result == ResultName.DONE
    )
    others = Counter(outcome.result for outcome in result.outcomes.values() if outcome.result != ResultName.DONE)
    counts = [f"{done[verb]} {past}" for verb, past in PAST_TENSE.items() if done[verb] or verb in ALWAYS_COUNTED]
    counts += [*(f"{count} {name}" for name, count in sorted(others.items())), f"{len(plan.unchanged)} unchanged"]
    lines = list(_changes(plan, result.outcomes))
    return [*lines, *([[]] if lines else []), [(", ".join(counts), "bold")]]


def summary_sentence(plan: Plan) -> str:
    summary = plan.summary
    if plan.changes:
        counts = [f"{summary[verb]} to {verb}" for verb in PAST_TENSE if summary.get(verb) or verb in ALWAYS_COUNTED]
        counts += [f"{summary['hold']} held"] if summary["hold"] else []
    else:
        counts = ["No changes" if plan.is_complete else "Not everything was compared"]
    return ", ".join([*counts, f"{summary['unchanged']} unchanged"])


def method_sentence(plan: Plan) -> str:
    if rehearsed := plan.rehearsed:
        server = f"Kubernetes {rehearsed.kube_version}" if rehearsed.kube_version else "an API server"
        total = rehearsed.checked + rehearsed.unchecked
        counts = f"{rehearsed.checked} of {total} object{'s' * (total != 1)} checked"
        return f"Compared with the merge base, {plan.base[:7]}, and rehearsed on {server}: {counts}."
    if plan.method == "server" and not any(change.checked for change in plan.changes):
        return "Compared with the cluster. The server had no change to check by dry run."
    return {
        "base": f"Compared with the merge base, {plan.base[:7]}, and with no cluster.",
        "state": "Compared with the state file.",
        "server": "Compared with the cluster, by the server's dry run.",
        "predicted": "Compared with the cluster, by local prediction: the server did not check it.",
    }[plan.method]


def chart_bumps(plan: Plan) -> list[tuple[ChartBump, list[str]]]:
    """Each with the Apps that have it."""
    groups = grouped(plan.charts, lambda bump: replace(bump, app=""))
    return [(bump, [each.app for each in group]) for bump, group in groups.items()]


def chart_step(bump: ChartBump) -> str:
    return f"{bump.chart} {bump.old} to {bump.new}" + (f" ({bump.bump})" if bump.bump in ("major", "downgrade") else "")


def crd_summaries(plan: Plan) -> list[tuple[str, str]]:
    """Only in a review."""
    crds = filter(is_summed_up, plan.changes if plan.base else ())
    return list(dict.fromkeys((change.id.local, crd_summary(change)) for change in crds))


def is_shown_apart(change: Change, plan: Plan) -> bool:
    """Whether a line that sums up several changes, or a whole CRD, takes the place of its diff."""
    return bool(plan.base) and (folding.only_relabels(change) or folding.only_reruns(change) or is_summed_up(change))


def file_lists(plan: Plan) -> list[tuple[str, list[str]]]:
    """The changed files of a review that were not read. If no object changes, the other changed files too."""
    unread = grouped((file for file in plan.files if file.status == "not-read"), lambda file: file.tool)
    lists = [
        (f"Not read, and seemingly for {tool}" if tool else "Not read", [file.path for file in files])
        for tool, files in unread.items()
    ]
    if not (plan.changes or plan.failures):
        lists.append(("Read, and no object differs", [file.path for file in plan.files if file.status == "rendered"]))
        lists.append(("No effect", [file.path for file in plan.files if file.status == "no-effect" and file.message]))
    return [(title, paths) for title, paths in lists if paths]


def problem_lines(problems: Iterable[Problem]) -> list[Line]:
    return [line for problem in problems for line in _paragraph(str(problem), "", "red")]


def warning_lines(warnings: Iterable[Notice]) -> list[Line]:
    lines: list[Line] = []
    for warning in warnings:
        subject = "".join(f"{name}: " for name in (warning.app, warning.location, warning.id) if name)
        lines += _paragraph(f"{subject}{warning.message} ({warning.reason})", "warning: ", "yellow")
    return lines


def change_lines(change: Change, outcome: Outcome | None = None, flag_unchecked: bool = False) -> Iterator[Line]:
    sign, colour = _SIGNS["update" if change.action == "create" and change.counterpart else change.action]
    notes = [change.instance.app and f"[{change.instance.app}]", str(change.location or "")]
    notes += ["(unchecked by the server)"] if flag_unchecked and _is_unchecked(change) else []
    yield _with_note([(f"{sign} {change.id}", colour)], " ".join(filter(None, notes)))
    for field in change.fields:
        yield from field_lines(field)
    for remark in remarks(change):
        yield [(f"    {remark}", "dim")]
    if change.hold:
        yield from _paragraph(str(change.hold), f"    {change.verb} held: ", "magenta", indent=4)
    elif outcome and outcome.result != ResultName.DONE:
        yield from _paragraph(outcome.message, f"    {outcome.result}: ", "red", indent=4)


def field_lines(field: FieldChange) -> list[Line]:
    old, new = field.old, field.new
    diff: list[Line] = []
    if field.file:
        sign, colour = _SIGNS["create" if old is None else "delete" if new is None else "update"]
        line = [(f"    {sign} {field.file}", colour)]
    elif field.sensitive:
        line = [(f"    {field.path}: {'added' if old is None else 'removed' if new is None else 'changed'}", "")]
    elif field.reordered:
        line = [(f"    {field.path}: reordered, {', '.join(old)} -> {', '.join(new)}", "")]
    elif is_multiline(old) or is_multiline(new):
        line = [(f"    {field.path}:", "")]
        diff = [[(f"      {text or '...'}", _LINE_COLOURS.get(text[:1], "dim"))] for text in line_diff(old, new)]
    else:
        before, after = ("(none)" if side is None else inline(side) for side in (old, new))
        line = [(f"    {field.path}: ", ""), (before, "red"), (" -> ", ""), (after, "green")]
    return [_with_note(line, drift_note(field.drift) if field.drift else ""), *diff]


def remarks(change: Change) -> Iterator[str]:
    if change.adopted:
        yield "it exists already, and is adopted" if not change.hold else "it exists already"
    if change.hook:
        moments = ("Sync" if when == "with" else f"{when}-{change.hook.occasion}" for when in change.hook.phases)
        moment = " and ".join(moments)
        yield f"it runs as a {moment} hook" + (", and has started already" if change.hook.resumes else "")
    if change.counterpart and change.verb == Verb.CREATE:
        yield f"it is an edit of {change.counterpart.name}, which is deleted once no pod uses it"
    if change.reinstalls and change.verb != Verb.UPDATE:
        yield "it is deleted first, in a reinstall" if change.verb == Verb.DELETE else "it is part of a reinstall"
    is_new_place = change.verb == Verb.CREATE or any(field.path.startswith("spec.bucket") for field in change.fields)
    if change.instance.is_asset and change.write and is_new_place:
        yield f"it is published at {base_url_of(change.write.manifest)}"
    if change.vanished:
        yield "drift: it was deleted outside Git"
    if change.verb == Verb.ORPHAN:
        lead = "it has left Git, and is released" if change.has_left_git else "it is released"
        yield f"{lead}: it stays alive, and is no longer managed"
    if change.immutable and not (change.hold and change.hold.reason == HoldReason.REPLACE_NOT_ALLOWED):
        yield f"{', '.join(change.immutable)} cannot change, so it is deleted and recreated"
        yield from [str(change.growth)] if change.growth else []
    if change.cascade:
        yield f"it takes with it: {listed(change.cascade, _MAX_CASCADE)}"


def _changes(plan: Plan, outcomes: Mapping[ObjectId, Outcome] | None) -> Iterator[Line]:
    """Each change with its warnings, and then the other warnings. `outcomes` is None for a plan that has not run."""
    drift = {(change.id.local, change.drift) for change in plan.changes}
    plan, other_clusters = folding.fold_clusters(plan, outcomes or {})
    renamed = {(change.instance, change.counterpart) for change in plan.changes if change.verb == Verb.CREATE}

    def is_shown(change: Change) -> bool:
        """A hashed name's delete is shown as part of its successor's create, unless the delete needs attention."""
        needs_attention = change.hold or (outcomes and outcomes[change.id].result != ResultName.DONE)
        is_folded = (change.instance, change.id) in renamed and not needs_attention
        return not is_folded and not is_shown_apart(change, plan)

    shown = list(filter(is_shown, plan.changes))
    paused = {change.id for change in shown if change.hold and change.hold.reason == HoldReason.PAUSED}
    warnings = (
        warning
        for warning in plan.warnings
        if warning.reason not in _REDUNDANT_WARNINGS
        and not (warning.id and (warning.id.local, warning.message) in drift)
        and not (warning.reason == HoldReason.PAUSED and warning.id in paused)
    )
    changed = {(app, change.id) for change in shown for app in ("", change.entry or change.instance.app)}
    by_change = folding.warnings_by_change(warnings, changed)
    entry = ""
    for change in shown:
        if change.entry != entry:
            entry = change.entry
            yield from [] if change is shown[0] else [[]]
            yield [(f"{entry or 'The source'}:", "bold")]
        outcome = outcomes[change.id] if outcomes else None
        heading, *details = change_lines(change, outcome, flag_unchecked=outcomes is None and plan.method == "server")
        yield heading
        if clusters := other_clusters.get(change.id):
            yield [(f"    {folding.also_on(clusters)}", "cyan")]
        yield from details
        for app in ("", change.entry or change.instance.app):
            for warning in by_change.pop((app, change.id), ()):
                place = f" ({warning.location})" if warning.location not in (None, change.location) else ""
                subject = "" if warning.id == change.id else f"{warning.id}: "
                yield from _paragraph(f"{subject}{warning.message}{place}", "    ! ", "yellow")
    if outcomes is None and plan.changes:
        for hook in plan.on_failure:
            yield [(f"{hook.id} runs only if its App fails", "dim")]
    yield from warning_lines(by_change.get(None, ()))


def _is_unchecked(change: Change) -> bool:
    return change.write is not None and not (change.checked or change.hook or change.instance.is_asset)


def _paragraph(text: str, prefix: str, colour: str, indent: int = 0) -> list[Line]:
    """Later lines are aligned with the end of `prefix`, unless `indent` is given."""
    first, *rest = text.split("\n")
    return [[(prefix + first, colour)], *([(" " * (indent or len(prefix)) + line, colour)] for line in rest)]


def _with_note(line: Line, note: str) -> Line:
    width = sum(len(text) for text, _ in line)
    return [*line, (" " * max(_NOTE_COLUMN - width, 2), ""), (note, "dim")] if note else line
