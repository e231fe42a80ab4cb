"""`gitops status` for a terminal: a table for one cluster, and for a fleet a grid of Apps by clusters."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from gitops.core.wording import listed, utc
from gitops.reconcile.changes import Verb
from gitops.reconcile.health.app_status import CHILD, Phase
from gitops.report.lists import grouped
from gitops.report.status import MAX_CHANGES, cause_lines, coloured, shared_diff, verdict_on, waiting_changes
from gitops.report.terminal import Line, Span, table
from gitops.status.commands import command_for
from gitops.status.fleet_view import FleetView
from gitops.status.history import UNNAMED_HOME
from gitops.status.row import Row, State, cluster_order, drift_sentence, hold_sentence

_MAX_DIFF_LINES = 200
_GENERAL_HINT = re.compile(r"\.? To (deploy them|go on), run: .*")  # It lacks the flags.

_Command = Callable[[Sequence[Row], Sequence[Row]], str]


def status_lines(fleet_view: FleetView, rows: Sequence[Row], project: str, width: int) -> list[Line]:
    command = partial(command_for, project=project, flags=fleet_view.flags)
    is_fleet = any(row.key.cluster for row in rows)
    lines = list(_fleet(rows, project, width, command) if is_fleet else _one_cluster(rows, project, command))
    lines.append([])
    if any(row.sync == "OutOfSync" for row in rows) and any(
        view.cycle.project.source.has_edits for view in fleet_view.views
    ):
        lines.append([("The working tree has uncommitted edits. To leave them out, pass --ref HEAD.", "yellow")])
    if fleet_view.pin:
        lines.append([(f"{fleet_view.pin}.", "cyan")])
    return [*lines, [("Not everything could be read" if fleet_view.problems else verdict_on(rows)[0], "bold")]]


def _one_cluster(rows: Sequence[Row], project: str, command: _Command) -> Iterator[Line]:
    cells: list[list[str | Span]] = [["APP", "STATE", "REVISION", "PHASE", "SYNC", "HEALTH", "OBJECTS"]]
    for row in rows:
        parts = coloured(row.phase), coloured(row.sync), coloured(row.health)
        cells.append([row.key.app or project, (row.state, row.state.colour), _commit(row), *parts, str(row.objects)])
    heading, *body = table(cells)
    yield heading
    for row, summary in zip(rows, body, strict=True):
        yield summary
        yield from _indented(
            [*_details(row), *_hint(command([row], [row])), *shared_diff([row], waiting_changes, _MAX_DIFF_LINES)]
        )


def _fleet(rows: Sequence[Row], project: str, width: int, command: _Command) -> Iterator[Line]:
    by_app = grouped(rows, lambda row: row.key.app or project)
    by_cluster = grouped(sorted(rows, key=lambda row: cluster_order(row.key.cluster)), lambda row: row.key.cluster)
    columns = {}
    for cluster, its in by_cluster.items():
        cells = {row.key.app or project: (f"{row.state} {_commit(row)}", row.state.colour) for row in its}
        columns[cluster or UNNAMED_HOME] = tuple(cells.get(app, ("", "")) for app in by_app)
    names = [("APP", "bold"), *((app, "") for app in by_app)]
    room = width - _width_of(names)
    blocks = _side_by_side([[(cluster, "bold"), *cells] for cluster, cells in columns.items()], room)
    if blocks[1:]:
        # Where not all clusters fit, those that are alike share a column.
        alike = grouped(columns, columns.__getitem__)
        blocks = _side_by_side([[(listed(clusters, 2), "bold"), *cells] for cells, clusters in alike.items()], room)
    for number, block in enumerate(blocks):
        yield from [[]] if number else []
        yield from table([line for line in zip(names, *block, strict=True) if any(text for text, _ in line[1:])])
    for name, its in by_app.items():
        yield from _app_details(name, its, command)


def _hint(command: str) -> list[Line]:
    return [[(f"To go on, run: {command}", "cyan")]] if command else []


def _side_by_side(columns: Sequence[list[Span]], width: int) -> list[list[list[Span]]]:
    """The columns in as many blocks as the terminal's width needs."""
    blocks: list[list[list[Span]]] = [[]]
    for column in columns:
        if blocks[-1] and sum(map(_width_of, (*blocks[-1], column))) > width:
            blocks.append([])
        blocks[-1].append(column)
    return blocks


def _width_of(column: Sequence[Span]) -> int:
    return max(len(text) for text, _ in column) + 2


def _app_details(name: str, rows: Sequence[Row], command: _Command) -> Iterator[Line]:
    """Clusters that differ only in their names share one explanation."""
    details = {row.key: list(_details(row)) for row in rows}

    def likeness(row: Row) -> str:
        return f"{row.state} {details[row.key]}".replace(f"@{row.key.cluster}", "")

    for first, *others in grouped((row for row in rows if details[row.key]), likeness).values():
        also = f", and likewise on {listed([row.key.cluster for row in others], MAX_CHANGES)}" if others else ""
        yield []
        yield [(f"{name} on {first.key.cluster or UNNAMED_HOME}: {first.state}", first.state.colour), (also, "")]
        yield from _indented([*details[first.key], *_hint(command([first, *others], rows))])
    if diff := shared_diff(rows, waiting_changes, _MAX_DIFF_LINES):
        yield from ([], [(f"What waits for {name}:", "bold")], *_indented(diff))


def _commit(row: Row) -> str:
    if row.lag is None:
        return row.short_commit or "-"
    return f"{row.short_commit or '-'} ({row.lag.commits or '?'} behind)"


def _indented(lines: Sequence[Line]) -> list[Line]:
    return [[("    ", ""), *line] for line in lines]


def _details(row: Row) -> Iterator[Line]:
    yield from _reasons(row)
    if row.lag:
        since = f" Behind since {utc(row.lag.since)}." if row.lag.since else ""
        subject = f' "{row.lag.subject}"' if row.lag.subject else ""
        yield [(f"{row.lag.waiting[:7]}{subject} {row.lag_phrase}.{since}", "dim")]
    if row.upgrade and row.package:
        yield [(f"{row.package.name} {row.package.version} is installed, and Git asks for {row.upgrade}", "cyan")]
    if row.approval and (row.lag or not row.key.cluster):
        yield [(f"{row.approval.by} approved it at {utc(row.approval.at)}", "dim")]
    explained = row.causes[: row.unhealthy - row.unapplied] if waiting_changes(row) else row.causes
    for steps in explained:
        yield from cause_lines(steps, "")
    if explained and row.unhealthy > len(explained):
        yield [(f"and {row.unhealthy - len(explained)} more that are not healthy", "dim")]
    yield from _changes(row)
    for notice in row.additions:
        yield [(f"{notice.id}: {notice.message}", "yellow")]
    for pause in row.pauses:
        yield [(f"{pause.title} is {pause}", "cyan")]
    if row.publication:
        yield [(f"{len(row.publication.files)} files at {row.publication.bucket.base_url}", "dim")]


def _reasons(row: Row) -> Iterator[Line]:
    is_hold = any(change.hold and change.hold.reason == row.reason for change in row.held)
    if row.reason == CHILD and row.worst_child:
        yield [(_one_line(row.worst_child[1]), "")]
    elif row.message and not (is_hold and row.phase == Phase.ERROR):
        yield [(f"{row.reason}: {_one_line(row.message)}", coloured(row.phase)[1] if row.phase != Phase.READY else "")]
    for note in row.rollout:
        if note.state != row.reason:
            yield [(f"{note.state}: {_one_line(note.message)}", "cyan")]
    for state, cause in row.findings:
        if state in (State.SUSPENDED, State.PINNED) and (state, cause) != row.worst_child:
            yield [(f"{state}: {cause}", "cyan")]


def _changes(row: Row) -> Iterator[Line]:
    held = row.held if row.phase != Phase.ELSEWHERE else []
    for change in held[:MAX_CHANGES]:
        assert change.hold is not None
        yield [(_one_line(f"{change.hold.reason}: {hold_sentence(change)}. {change.hold.remedy}"), "red")]
    if held[MAX_CHANGES:]:
        yield [(f"and {len(held) - MAX_CHANGES} more that are held", "dim")]
    drifted = [change for change in row.changes if change.id in row.drifted and change.verb != Verb.CREATE]
    yield from ([(drift_sentence(change), "yellow")] for change in drifted[:MAX_CHANGES])
    shown = {change.id for change in (*held, *drifted[:MAX_CHANGES], *waiting_changes(row))}
    if rest := [f"{each.verb} {each.id}" for each in row.changes if each.verb != Verb.CREATE and each.id not in shown]:
        lead = "Git asks to" if row.state in (State.ROLLED_BACK, State.ROLLING_BACK) else "to do:"
        yield [(f"{lead} {listed(rest, MAX_CHANGES)}", "")]


def _one_line(text: str) -> str:
    return _GENERAL_HINT.sub("", " ".join(text.splitlines()).rstrip())
