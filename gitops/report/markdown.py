"""A plan as a pull-request comment: the verdict, deletes and risks, images, and then each change by its risk.

All text from a manifest passes through `_code`, `_prose`, `_html_code` or `_fenced`, so it can never act as markup.
"""

from __future__ import annotations

import html
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

from gitops.core.masking import masked
from gitops.core.reasons import ROUTINE, WARNINGS
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.errors import Problem
from gitops.model import Notice, ObjectId
from gitops.reconcile.changes import Change, Plan, Result, Verb
from gitops.reconcile.diff.fields import comparable
from gitops.reconcile.diff.version_marks import is_chart_label
from gitops.reconcile.graph.references import BINDINGS, POD_TEMPLATES, ROLES
from gitops.reconcile.impact.images import image_changes
from gitops.report.folding import (
    fold_clusters,
    fold_entry_points,
    only_relabels,
    relabel_sentence,
    rerun_sentence,
)
from gitops.report.lists import grouped, truncated
from gitops.report.terminal import printable
from gitops.report.text import (
    ALWAYS_COUNTED,
    VERDICTS,
    chart_bumps,
    crd_summaries,
    file_lists,
    is_shown_apart,
    method_sentence,
    remarks,
    summary_sentence,
)
from gitops.report.values import drift_note, inline, is_multiline, line_diff
from gitops.sources.yaml_writer import as_yaml

# GitHub accepts 65,536 characters. This limit is in bytes, and leaves room for the marker of `gitops comment`.
_LIMIT = 65_000
_FOOTER_ROOM, _LIST_ROOM = 300, 4_000
_MAX_MESSAGE, _MAX_LINE, _MAX_GROUP_MEMBERS = 600, 400, 50
_DIFF_LINE_LIMITS = (2000, 200, 40, 10)  # Tried in turn, until all changes fit.
_REACHABLE = ("Service", "Ingress", "Gateway", "HTTPRoute", "GRPCRoute", "NetworkPolicy")
# GitHub and GitLab never turn a plain word into a link, mention, emoji or command.
_PLAIN_WORD = re.compile(r"(?:[A-Za-z]+(?:'s)?|\d{1,6})")


def plan_markdown(plan: Plan, result: Result | None = None) -> str:
    text = _summary(plan, result) + _errors(result.errors if result else plan.refusals, 8_000)
    risks, notes = _by_severity(plan)
    risk_counts, note_counts = _warning_counts("Warnings", risks), _warning_counts("Notes", notes)
    lists = _images_and_files(plan)
    sentences = relabel_sentence(plan.changes), rerun_sentence(plan.changes)
    labels = "".join(f"{_prose(sentence)}.\n\n" for sentence in sentences if sentence)
    summaries = (f"{_code(id.partition('/')[2])}: {_prose(_cut(summary))}" for id, summary in crd_summaries(plan))
    crds = _bullets("CRDs", list(summaries), _LIST_ROOM)
    reserved = _size(risk_counts + note_counts + lists + labels + crds)

    plan = fold_entry_points(plan)
    text += _deletes(plan, _LIMIT - _size(text) - reserved - 3 * _FOOTER_ROOM)
    plan, other_clusters = fold_clusters(plan, {})
    shown = [change for change in plan.changes if not (only_relabels(change) or is_shown_apart(change, plan))]
    groups = _group_changes(list(map(_without_chart_labels, shown)), other_clusters)
    room = (_LIMIT - _size(text) - reserved - _FOOTER_ROOM) // (2 if groups else 1)
    risks, notes = _by_severity(plan)
    risk_list = _warning_list(risks, room)
    text += risk_counts + risk_list + lists + note_counts + _warning_list(notes, room - _size(risk_list))
    return text + _changes(groups, labels, _LIMIT - _size(text + crds)) + crds


def error_markdown(problems: Iterable[Problem]) -> str:
    return "### gitops: failed\n\nNothing was compared or changed.\n\n" + _errors(problems, _LIMIT - _FOOTER_ROOM)


def _summary(plan: Plan, result: Result | None) -> str:
    summary = plan.summary
    names = [name for name in summary if summary[name] or name in (*ALWAYS_COUNTED, "unchanged")]
    rows = ([name.capitalize() for name in names], ["---:"] * len(names), [str(summary[name]) for name in names])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    title = "diff" if result is None else "apply: converged" if result.converged else "apply: not converged"
    lead = "" if plan.changes else f"{summary_sentence(plan)}. "
    return f"### gitops {title}\n\n{_verdict(plan)}{table}\n{lead}{_prose(method_sentence(plan))}\n\n"


def _verdict(plan: Plan) -> str:
    if plan.verdict is None:
        return ""
    charts = []
    for bump, apps in chart_bumps(plan):
        mark = f" (**{bump.bump}**)" if bump.bump in ("major", "downgrade") else ""
        name, old, new = (_code(_cut(text, 100)) for text in (bump.chart, bump.old, bump.new))
        charts.append(f"Chart {name} {old} to {new}{mark} in {listed([_code(_cut(app)) for app in apps], 3)}")
    line = f"**{VERDICTS[plan.verdict]}:** {_prose(_cut(plan.verdict_reason, _MAX_MESSAGE))}.\n\n"
    return line + _bullets("", charts, _LIST_ROOM)


def _errors(problems: Iterable[Problem], room: int) -> str:
    return _bullets("Errors", [_finding(problem) for problem in problems], room)


def _deletes(plan: Plan, room: int) -> str:
    """Names every delete. They are counted instead only if even the bare names do not fit."""
    deletes = [change for change in plan.changes if change.verb in (Verb.DELETE, Verb.REPLACE, Verb.ORPHAN)]
    if not deletes:
        return ""

    def action(change: Change) -> str:
        return f"{change.verb} held" if change.hold else change.verb

    heading, full = f"#### Deletes ({len(deletes)})\n\n", ""
    for change in deletes:
        renamed = ", renamed by its hash" if change.counterpart else ""
        full += f"- {_code(change.id)}: {action(change)}, from {_code(_source(change))}{renamed}\n"
    if _size(full) <= room // 2:
        return f"{heading}{full}\n"
    by_namespace = grouped(deletes, lambda change: f"{action(change)} {change.id._replace(name='')}")
    by_kind = grouped(deletes, lambda change: f"{action(change)} {ObjectId(*change.id.group_kind, '', '')}")
    names = {title: " ".join(change.id.name for change in group) for title, group in by_namespace.items()}
    block = _fenced(f"{title} ({len(group)}): {names[title]}" for title, group in by_namespace.items())
    for groups in (by_namespace, by_kind, grouped(deletes, action)):
        if _size(block) > room:
            block = _fenced(f"{title} ({len(group)})" for title, group in groups.items())
    return f"{heading}{block}\n"


def _images_and_files(plan: Plan) -> str:
    images = []
    for old, new, ids in image_changes(plan):
        # Digests are shown only if nothing else differs.
        if old.partition("@")[0] != new.partition("@")[0]:
            old, new = old.partition("@")[0], new.partition("@")[0]
        images.append(f"{_code(_cut(old))} to {_code(_cut(new))} in {listed(list(map(_code, ids)), 3)}")
    files = [(title, [_code(_cut(path)) for path in paths]) for title, paths in file_lists(plan)]
    return "".join(_bullets(title, lines, _LIST_ROOM) for title, lines in [("Images", images), *files])


def _by_severity(plan: Plan) -> tuple[list[Notice], list[Notice]]:
    """The risks and the routine notes, each with the most severe first."""
    ranked = sorted(plan.warnings, key=lambda notice: WARNINGS.index(notice.reason) if notice.reason in WARNINGS else 0)
    risks = [notice for notice in ranked if notice.reason not in ROUTINE]
    return risks, [notice for notice in ranked if notice.reason in ROUTINE]


def _warning_counts(title: str, warnings: Sequence[Notice]) -> str:
    counts = Counter(notice.reason for notice in warnings).most_common()
    line = ", ".join(f"{count} {reason}" for reason, count in counts)
    return f"#### {title} ({len(warnings)})\n\n{line}\n\n" if warnings else ""


def _warning_list(warnings: Sequence[Notice], room: int) -> str:
    lines = []
    for first, *others in grouped(warnings, lambda warning: (warning.reason, warning.message)).values():
        subjects = dict.fromkeys(str(warning.id or warning.location) for warning in (first, *others))
        also = listed(list(map(_code, subjects))[1:], 10) or f"in {len(others)} more places"
        lines.append(_finding(first) + (f" (likewise {also})" if others else ""))
    return _bullets("", lines, room)


def _finding(finding: Notice | Problem) -> str:
    names = (getattr(finding, "app", ""), finding.id, finding.location)
    subject = "".join(f" {_code(_cut(str(name)))}" for name in names if name)
    return f"**{_prose(finding.reason)}**{subject}: {_prose(_cut(finding.message, _MAX_MESSAGE))}"


def _bullets(title: str, lines: Sequence[str], room: int) -> str:
    text = f"#### {title} ({len(lines)})\n\n" if title else ""
    used = _size(text)
    for count, line in enumerate(lines):
        if (used := used + _size(line) + 3) > room - _FOOTER_ROOM:
            return f"{text}- and {len(lines) - count} more\n\n"
        text += f"- {line}\n"
    return f"{text}\n" if lines else ""


def _without_chart_labels(change: Change) -> Change:
    return replace(change, fields=tuple(field for field in change.fields if not is_chart_label(field)) or change.fields)


def _risk(change: Change) -> tuple[bool, int]:
    """Creates come last: they are the longest, and changes to running objects matter more."""
    kind = change.id.group_kind
    groups = kind in POD_TEMPLATES, change.id.kind in _REACHABLE, kind in BINDINGS | ROLES, True
    return change.verb in (Verb.CREATE, Verb.RUN) and not change.is_rerun, groups.index(True)


def _group_changes(changes: Sequence[Change], other_clusters: Mapping[ObjectId, list[str]]) -> list[list[Change]]:
    groups: dict[object, list[Change]] = {}
    for change in sorted(changes, key=_risk):
        copies = [replace(change, id=change.id._replace(cluster=name)) for name in other_clusters.get(change.id, ())]
        if change.verb in (Verb.CREATE, Verb.RUN) and not change.is_rerun:
            groups[change.instance, change.id] = [change, *copies]
        elif change.verb not in (Verb.DELETE, Verb.ORPHAN) or change.fields:
            fields = repr([replace(field, steps=()) for field in change.fields])
            key = change.verb, change.id.kind, fields, change.hold, *remarks(change)
            groups.setdefault(key, []).extend([change, *copies])
    return list(groups.values())


def _changes(groups: list[list[Change]], intro: str, room: int) -> str:
    heading = f"#### Changes\n\n{intro}" if groups or intro else ""
    diff_of = cache(lambda index: list(_diff(groups[index][0])))
    for limit in _DIFF_LINE_LIMITS:
        blocks, left = [], room - _size(heading) - _FOOTER_ROOM
        for index, group in enumerate(groups):
            block = _details_block(group, diff_of(index), limit)
            if (left := left - _size(block)) < 0:
                break
            blocks.append(block)
        else:
            return heading + "".join(blocks)
    omitted = sum(map(len, groups[len(blocks) :]))
    return f"{heading}{''.join(blocks)}{omitted} more changes do not fit here. Run `gitops diff` to see them.\n"


def _details_block(group: list[Change], diff: list[str], limit: int) -> str:
    first, *others = group
    if not others:
        subject = _html_code(str(first.id)) + (f" {_html_code(_source(first))}" if first.location else "")
    elif first.id.cluster and all(change.id.local == first.id.local for change in others):
        subject = f"{_html_code(first.id.local)} on {len(group)} clusters"
    else:
        subject = f"{len(group)} objects alike"
    members = truncated(group, _MAX_GROUP_MEMBERS, lambda change: f"{_code(change.id)} {_code(_source(change))}")
    notes = [*remarks(first), *([f"held: {first.hold}"] if first.hold else [])]
    bullets = (members if others else []) + [_prose(f"Note: {_cut(note, _MAX_MESSAGE)}") for note in notes]
    lines = [_cut(line, _MAX_LINE if limit < _DIFF_LINE_LIMITS[0] else 20 * _MAX_LINE) for line in diff[:limit]]
    lines += [f"@@ {len(diff) - limit} more lines @@"] if diff[limit:] else []
    sections = ("".join(f"- {bullet}\n" for bullet in bullets), _fenced(lines, "diff") if lines else "")
    content = "\n".join(filter(None, sections))
    verb = f"{first.verb}, held" if first.hold else first.verb
    return f"<details><summary>{verb} {subject}</summary>\n\n{content}\n</details>\n\n"


def _diff(change: Change) -> Iterator[str]:
    is_new = change.verb in (Verb.CREATE, Verb.RUN) and not (change.counterpart or change.is_rerun)
    if is_new and change.write and not change.instance.is_asset:
        yield from (f"+ {line}" for line in as_yaml(comparable(masked(change.write.manifest))).split("\n")[:-1])
    for field in change.fields:
        old, new = field.old, field.new
        sign, verb = ("+", "added") if old is None else ("-", "removed") if new is None else ("!", "changed")
        note = f" ({drift_note(field.drift)})" if field.drift else ""
        if field.file:
            yield f"{sign} {field.file}{note}"
            continue
        yield f"@@ {field.path}{note} @@"
        if field.sensitive:
            yield f"{sign} ({verb})"
        elif is_multiline(old) or is_multiline(new):
            yield from (line or "  ..." for line in line_diff(old, new))
        else:
            yield from (f"{sign} {inline(side)}" for sign, side in (("-", old), ("+", new)) if side is not None)


def _source(change: Change) -> str:
    app = ": ".join(filter(None, (change.entry, change.instance.app)))
    return f"[{app}] {change.location}" if app else str(change.location)


def _cut(text: str, limit: int = _MAX_LINE) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _code(value: str | ObjectId) -> str:
    text = printable(str(value))
    ticks = _delimiter(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text or text != text.strip() or not text else f"`{text}`"


def _prose(text: str) -> str:
    """For our own messages, which quote names from manifests. Anything but a plain word goes into a code span."""
    words = []
    for word in text.split():
        stem = word.rstrip(".,;:?") or word
        words.append((stem if _PLAIN_WORD.fullmatch(stem) else _code(stem)) + printable(word[len(stem) :]))
    return " ".join(words)


def _html_code(text: str) -> str:
    """For a `<summary>`, where Markdown is not rendered."""
    escaped = html.escape(printable(text), quote=False)
    return "<code>" + re.sub(r"[`@#*_\[\]\\$~|]", lambda match: f"&#{ord(match[0])};", escaped) + "</code>"


def _fenced(lines: Iterable[str], language: str = "") -> str:
    body = "".join(f"{printable(line)}\n" for line in lines)
    fence = _delimiter(body, 3)
    return f"{fence}{language}\n{body}{fence}\n"


def _delimiter(text: str, shortest: int) -> str:
    """A run of backticks that is longer than any in `text`."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
