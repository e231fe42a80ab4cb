"""A plan as a pull-request comment: the summary, deletes and risks, images, and then each change."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from gitops.core.masking import masked
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.errors import Problem
from gitops.model import Notice, ObjectId
from gitops.reconcile.changes import Change, Plan, Result
from gitops.reconcile.diff.fields import FieldChange, comparable
from gitops.reconcile.reasons import ROUTINE, WARNINGS
from gitops.report.alike import folded, only_relabels, relabel_sentence, with_entry_points_joined
from gitops.report.files import file_lists
from gitops.report.images import image_changes
from gitops.report.markup import code, fenced, html_code, prose
from gitops.report.text import method_sentence, remarks, summary_sentence
from gitops.report.values import as_yaml, drift_note, inline, line_diff, needs_lines

# GitHub takes 65,536 characters. This counts bytes, and leaves room for the marker of `gitops comment`.
LIMIT = 65_000
_CLOSING, _LIST_ROOM = 300, 4_000
_LONGEST_MESSAGE, _LONGEST_LINE = 600, 400
_LINES_KEPT = (2000, 200, 40, 10)
_NAMED_IN_A_GROUP = 50


def plan_markdown(plan: Plan, result: Result | None = None) -> str:
    errors = result.errors if result else plan.refusals
    text = _summary(plan, result) + _bullets("Errors", [_remark(error) for error in errors], 8_000)
    counts = [
        _warning_counts(title, warnings) for title, warnings in zip(("Warnings", "Notes"), _ranked(plan), strict=True)
    ]
    lists = _images(plan) + _files(plan)
    relabelled = list(filter(only_relabels, plan.changes))
    labels = f"{prose(relabel_sentence(relabelled))}.\n\n" if relabelled else ""
    plan, reserved = with_entry_points_joined(plan), _size("".join([*counts, lists, labels]))
    text += _deletes(plan, LIMIT - _size(text) - reserved - 3 * _CLOSING)
    plan, others = folded(plan, {})
    groups = _groups([change for change in plan.changes if not only_relabels(change)], others)
    room = (LIMIT - _size(text) - reserved - _CLOSING) // (2 if groups else 1)
    risks, notes = (list(_warning_lines(warnings)) for warnings in _ranked(plan))
    shown = _bullets("", risks, room)
    text += counts[0] + shown + lists + counts[1] + _bullets("", notes, room - _size(shown))
    return text + _details(groups, labels, LIMIT - _size(text))


def error_markdown(problems: Iterable[Problem]) -> str:
    heading = "### gitops: failed\n\nNothing was compared or changed.\n\n"
    return heading + _bullets("Errors", [_remark(problem) for problem in problems], LIMIT - _CLOSING)


def _summary(plan: Plan, result: Result | None) -> str:
    summary = plan.summary
    names = [name for name in summary if summary[name] or name in ("create", "update", "delete", "unchanged")]
    rows = ([name.capitalize() for name in names], ["---:"] * len(names), [str(summary[name]) for name in names])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    title = "diff" if result is None else "apply: converged" if result.converged else "apply: not converged"
    verdict = "" if plan.changes else f"{summary_sentence(plan)}. "
    return f"### gitops {title}\n\n{table}\n{verdict}{prose(method_sentence(plan))}\n\n"


def _deletes(plan: Plan, room: int) -> str:
    """Every delete is named. Only where the bare names alone would not fit are they counted instead."""
    deletes = [change for change in plan.changes if change.verb in ("delete", "replace", "release")]
    if not deletes:
        return ""
    heading = f"#### Deletes ({len(deletes)})\n\n"
    states = [(change.id, f"{change.verb} held" if change.hold else change.verb) for change in deletes]
    full = "".join(
        f"- {code(str(c.id))}: {state}, from {code(_place(c))}{', renamed by its hash' if c.counterpart else ''}\n"
        for c, (_, state) in zip(deletes, states, strict=True)
    )
    if _size(full) <= room // 2:
        return f"{heading}{full}\n"
    places: dict[str, list[str]] = {}
    for id, state in states:
        places.setdefault(f"{state} {id._replace(name='')}", []).append(id.name)
    counted = [f"{place} ({len(names)})" for place, names in places.items()]
    by_kind = Counter(f"{state} {ObjectId(id.group, id.kind, '', '')}" for id, state in states)
    forms = (
        [f"{line}: {' '.join(names)}" for line, names in zip(counted, places.values(), strict=True)],
        counted,
        [f"{kind} ({count})" for kind, count in by_kind.items()],
        [f"{state} ({count})" for state, count in Counter(state for _, state in states).items()],
    )
    return heading + next((text for form in forms if _size(text := fenced(form)) <= room), fenced(forms[-1])) + "\n"


def _images(plan: Plan) -> str:
    lines = [
        f"{_image(old, new)} to {_image(new, old)} in {listed([code(str(id)) for id in ids], 3)}"
        for old, new, ids in image_changes(plan)
    ]
    return _bullets("Images", lines, _LIST_ROOM)


def _image(image: str, other: str) -> str:
    """A digest is shown only if nothing else differs."""
    name = image.partition("@")[0]
    return code(_cut(name if name != other.partition("@")[0] else image, _LONGEST_LINE))


def _files(plan: Plan) -> str:
    lists = file_lists(plan)
    return "".join(
        _bullets(title, [code(_cut(path, _LONGEST_LINE)) for path in paths], _LIST_ROOM) for title, paths in lists
    )


def _ranked(plan: Plan) -> tuple[list[Notice], list[Notice]]:
    """The risks and the routine notes, each with the gravest first."""
    ranked = sorted(plan.warnings, key=lambda notice: WARNINGS.index(notice.reason) if notice.reason in WARNINGS else 0)
    return [notice for notice in ranked if notice.reason not in ROUTINE], [
        notice for notice in ranked if notice.reason in ROUTINE
    ]


def _warning_counts(title: str, warnings: Sequence[Notice]) -> str:
    counts = Counter(notice.reason for notice in warnings).most_common()
    line = ", ".join(f"{count} {reason}" for reason, count in counts)
    return f"#### {title} ({len(warnings)})\n\n{line}\n\n" if warnings else ""


def _warning_lines(warnings: Sequence[Notice]) -> Iterator[str]:
    alike: dict[tuple[str, str], list[Notice]] = {}
    for warning in warnings:
        alike.setdefault((warning.reason, warning.message), []).append(warning)
    for first, *others in alike.values():
        subjects = dict.fromkeys(str(warning.id or warning.location) for warning in (first, *others))
        also = listed(list(map(code, subjects))[1:], 10) or f"in {len(others)} more places"
        yield _remark(first) + (f" (likewise {also})" if others else "")


def _remark(remark: Notice | Problem) -> str:
    subject = " ".join(
        code(_cut(str(part), _LONGEST_LINE))
        for part in (getattr(remark, "app", ""), remark.id, remark.location)
        if part
    )
    lead = f"**{prose(remark.reason)}** {subject}".rstrip()
    return f"{lead}: {prose(_cut(remark.message, _LONGEST_MESSAGE))}"


def _bullets(title: str, lines: Sequence[str], room: int) -> str:
    text = f"#### {title} ({len(lines)})\n\n" if title and lines else ""
    used = _size(text)
    for count, line in enumerate(lines):
        if (used := used + _size(line) + 3) > room - _CLOSING:
            return f"{text}- and {len(lines) - count} more\n\n"
        text += f"- {line}\n"
    return f"{text}\n" if lines else ""


def _groups(changes: Sequence[Change], others: Mapping[ObjectId, list[str]]) -> list[list[Change]]:
    """Creates come last, as a change to what runs matters more and they are the longest."""
    groups: dict[object, list[Change]] = {}
    for change in sorted(changes, key=lambda change: change.verb == "create"):
        alike = [
            change,
            *(replace(change, id=change.id._replace(cluster=cluster)) for cluster in others.get(change.id, ())),
        ]
        if change.verb in ("create", "run"):
            groups[change.instance, change.id] = alike
        elif change.verb not in ("delete", "release") or change.fields:
            fields = repr([replace(field, steps=()) for field in change.fields])
            groups.setdefault((change.verb, change.id.kind, fields, change.hold, *remarks(change)), []).extend(alike)
    return list(groups.values())


def _details(groups: list[list[Change]], lead: str, room: int) -> str:
    heading = f"#### Changes\n\n{lead}" if groups or lead else ""
    bodies: dict[int, list[str]] = {}
    for lines in _LINES_KEPT:
        blocks, left = [], room - _size(heading) - _CLOSING
        for index, group in enumerate(groups):
            if index not in bodies:
                bodies[index] = list(_body(group[0]))
            block = _block(group, bodies[index], lines)
            if (left := left - _size(block)) < 0:
                break
            blocks.append(block)
        else:
            return heading + "".join(blocks)
    omitted = sum(map(len, groups[len(blocks) :]))
    return f"{heading}{''.join(blocks)}{omitted} more changes do not fit here. Run `gitops diff` to see them.\n"


def _block(group: list[Change], body: list[str], most: int) -> str:
    first = group[0]
    what = f"{len(group)} objects alike" if group[1:] else html_code(str(first.id))
    if group[1:] and len({change.id.local for change in group}) == 1 and first.id.cluster:
        what = f"{html_code(first.id.local)} on {len(group)} clusters"
    where = f" {html_code(_place(first))}" if first.location and not group[1:] else ""
    members = [f"{code(str(change.id))} {code(_place(change))}" for change in group[:_NAMED_IN_A_GROUP]]
    more = [f"and {len(group) - _NAMED_IN_A_GROUP} more"] if group[_NAMED_IN_A_GROUP:] else []
    said = [*remarks(first), *([f"held: {first.hold}"] if first.hold else [])]
    notes = [*(members + more if group[1:] else ()), *(prose(f"Note: {_cut(note, _LONGEST_MESSAGE)}") for note in said)]
    lines = [_cut(line, _LONGEST_LINE if most < _LINES_KEPT[0] else 20 * _LONGEST_LINE) for line in body[:most]]
    lines += [f"@@ {len(body) - most} more lines @@"] if body[most:] else []
    parts = ("".join(f"- {note}\n" for note in notes), fenced(lines, "diff") if lines else "")
    content = "\n".join(filter(None, parts))
    verb = f"{first.verb}, held" if first.hold else first.verb
    return f"<details><summary>{verb} {what}{where}</summary>\n\n{content}\n</details>\n\n"


def _body(change: Change) -> Iterator[str]:
    if change.verb in ("create", "run") and change.write and not (change.counterpart or change.instance.is_asset):
        yield from (f"+ {line}" for line in as_yaml(comparable(masked(change.write.manifest))).split("\n")[:-1])
    for field in change.fields:
        note = f" ({drift_note(field.drift)})" if field.drift else ""
        if field.file:
            yield f"{'+' if field.old is None else '-' if field.new is None else '!'} {field.file}{note}"
        else:
            yield from (f"@@ {field.path}{note} @@", *_field(field))


def _field(field: FieldChange) -> Iterator[str]:
    old, new = field.old, field.new
    if field.sensitive:
        yield "+ (added)" if old is None else "- (removed)" if new is None else "! (changed)"
    elif needs_lines(old) or needs_lines(new):
        yield from ("  ..." if sign == "@" else f"{sign} {text}" for sign, text in line_diff(old, new))
    else:
        yield from (f"{sign} {inline(side)}" for sign, side in (("-", old), ("+", new)) if side is not None)


def _place(change: Change) -> str:
    whose = ": ".join(filter(None, (change.entry, change.instance.app)))
    return f"[{whose}] {change.location}" if whose else str(change.location)


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
