"""The commands that inspect a running project, and `pause`, `resume`, `approve`, `promote`, `rollback` and `forget`."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gitops.cli.commands import finish
from gitops.cli.run import NOT_CONVERGED, REFUSED, running
from gitops.core.structs import replace
from gitops.engine.fleet import Fleet, open_fleet
from gitops.errors import Problem, UsageError
from gitops.model import InstanceKey
from gitops.options import Options
from gitops.project.loader import open_project
from gitops.report import graphs
from gitops.report.documents import Json, as_json, change_document, error_document
from gitops.report.history import history_document, history_lines
from gitops.report.packages import packages_document, packages_lines
from gitops.report.status import approval_document, pause_document, status_document
from gitops.report.status_text import status_lines
from gitops.report.terminal import Line, write_lines
from gitops.report.text import change_lines, problem_lines
from gitops.report.why import why_document, why_lines
from gitops.status import pauses
from gitops.status.approvals import Approved, find_approvals, store_approvals
from gitops.status.fleet_view import open_as_enforced, view_fleet
from gitops.status.forget import forget as forget_instances
from gitops.status.history import history_of
from gitops.status.network import around, network_of
from gitops.status.overview import overview, rows_in, with_load_error
from gitops.status.packages import packages_of
from gitops.status.promotion import find_promotions
from gitops.status.rollback import rollback as roll_back
from gitops.status.why import locate
from gitops.status.why import why as explain


def status(source: str, output: str, **given: Any) -> None:
    with _fleet(source, output, given) as fleet:
        fleet_view = view_fleet(fleet, with_all_children=False)
        project = fleet.home.project_name
        rows = overview((row for view in fleet_view.views for row in rows_in(view)), fleet_view.unreached)
        if any(view.cycle.destroying for view in fleet_view.views):
            rows = with_load_error(rows, fleet_view.problems[0])
        lines = status_lines(fleet_view, rows, project, shutil.get_terminal_size((160, 24)).columns)
        _print(output, status_document(fleet_view, rows, project), lines, fleet_view.problems)
    # An unreachable cluster exits with 1, and a source that does not load with 2.
    is_broken = any(view.cycle.destroying for view in fleet_view.views)
    is_fine = all(row.sync == "Synced" or row.is_suspended if given["as_adopted"] else row.is_healthy for row in rows)
    sys.exit(REFUSED if is_broken else int(bool(fleet_view.problems) or not is_fine))


def graph(source: str, output: str, id: str | None, **given: Any) -> None:
    with _fleet(source, output, given) as fleet:
        fleet_view = view_fleet(fleet, with_all_children=True)
        if id is None:
            network = network_of((view, view.nodes) for view in fleet_view.views)
        else:
            view, node = locate(fleet_view, id)
            network = network_of([(view, around(view, node.id))])
        if output in ("dot", "mermaid"):
            sys.stdout.write(graphs.dot_text(network) if output == "dot" else graphs.mermaid_text(network))
        tree = graphs.tree_lines(network, fleet.home.project_name) if output == "tree" else ()
        _print(output, graphs.graph_document(network), tree, fleet_view.problems)
    sys.exit(NOT_CONVERGED if fleet_view.problems else 0)


def why(id: str, source: str, output: str, **given: Any) -> None:
    with _fleet(source, output, given, id=id) as fleet:
        fleet_view = view_fleet(fleet, with_all_children=True)
        answer = explain(*locate(fleet_view, id))
        _print(output, why_document(answer), why_lines(answer), fleet_view.problems)


def history(source: str, output: str, **given: Any) -> None:
    # The history is in the inventories. As for a destroy, the manifests are not read.
    with _fleet(source, output, given, destroying=True) as fleet:
        stores, problems = fleet.visit(lambda cycle: cycle.load_store())
        runs = history_of([(cycle.cluster_ref, store.inventories) for cycle, store in stores])
        problems = [problem for problem in problems if problem.reason != "StillDeleting"]
        _print(output, history_document(runs), history_lines(runs), problems)
    sys.exit(NOT_CONVERGED if problems else 0)


def rollback(revision: str, source: str, output: str, **given: Any) -> None:
    with running(output) as run:
        finish(run, roll_back(revision, source, Options(**given), run, run.stop), output)


def pause(id: str, source: str, output: str, reason: str, seconds: float | None, **given: Any) -> None:
    with _fleet(source, output, given, id=id) as fleet:
        code = _print_pauses(output, "paused", *pauses.pause(fleet, id, reason, seconds))
    sys.exit(code)


def resume(id: str, source: str, output: str, **given: Any) -> None:
    with _fleet(source, output, given, id=id) as fleet:
        code = _print_pauses(output, "resumed", *pauses.resume(fleet, id))
    sys.exit(code)


def approve(app: str, source: str, output: str, **given: Any) -> None:
    with _newest(source, output, given) as fleet:
        approved, problems = find_approvals(fleet, app)
        _approve(fleet, approved, output, problems)
    sys.exit(NOT_CONVERGED if any(problem.location is None for problem in problems) else 0)


def promote(app: str, source: str, output: str, from_cluster: str, to_cluster: str, **given: Any) -> None:
    with _newest(source, output, given) as fleet:
        _approve(fleet, find_promotions(fleet, app, from_cluster, to_cluster), output, ())


def _approve(fleet: Fleet, approved: Sequence[Approved], output: str, problems: Sequence[Problem]) -> None:
    """Prints the diff before it stores anything."""
    changes = [
        replace(change, id=change.id._replace(cluster=each.approval.cluster), hold=None)
        for each in approved
        for change in each.changes
    ]
    if output != "json":
        write_lines(sys.stdout, [line for change in changes for line in change_lines(change)])
    store_approvals(fleet, approved)
    lines: list[Line] = []
    for _, approval, _ in approved:
        at = f" at {approval.commit[:7]}" if approval.commit else ""
        lines.append([(f"{approval.by} approved {InstanceKey(approval.app, approval.cluster).title}{at}", "bold")])
    document = {
        "approved": [approval_document(each.approval) for each in approved],
        "changes": [change_document(change, None) for change in changes],
    }
    _print(output, document, lines, problems)


def forget(name: str, source: str, output: str, **given: Any) -> None:
    with _fleet(source, output, given) as fleet:
        keys = forget_instances(fleet, name)
        message = "Forgot {}. Its objects stay, unless the project applies there again."
        lines = [[(message.format(key.title), "")] for key in keys]
        _print(output, {"forgotten": [{"app": key.app, "cluster": key.cluster or None} for key in keys]}, lines, ())


def packages(source: str, output: str, **given: Any) -> None:
    with _fleet(source, output, given) as fleet:
        found, problems = packages_of(fleet)
        _print(output, packages_document(found), packages_lines(found), problems)
    sys.exit(NOT_CONVERGED if problems else 0)


def _print_pauses(output: str, done: str, found: pauses.ClusterPauses, problems: Sequence[Problem]) -> int:
    """Returns the exit code. An error in the source does not fail the command, but an unreachable cluster does."""
    documents = [{**pause_document(pause), "cluster": cluster or None} for cluster, pause in found]
    lines = [
        [(f"{pause.title}{cluster and f'@{cluster}'} is {pause if done == 'paused' else done}", "")]
        for cluster, pause in found
    ]
    _print(output, {done: documents}, lines, problems)
    return NOT_CONVERGED if any(problem.location is None for problem in problems) else 0


@contextmanager
def _fleet(source: str, output: str, given: dict[str, Any], destroying: bool = False, id: str = "") -> Iterator[Fleet]:
    with running(output) as run:
        if id.isalpha() and re.fullmatch(r"[\w-]+", source) and not os.path.exists(source):
            raise UsageError(f"{source}: no such file or folder. Did you mean the one ID {id}/{source}?")
        with open_as_enforced(source, Options(**given), run, run.stop, destroying) as fleet:
            yield fleet


@contextmanager
def _newest(source: str, output: str, given: dict[str, Any]) -> Iterator[Fleet]:
    """Unlike `_fleet`, it does not follow a rollback."""
    with running(output) as run:
        project = open_project(source, Options(**given), run, tolerate_bad_config=True)
        with open_fleet(project, run, run.stop) as fleet:
            yield fleet


def _print(output: str, document: Json, lines: Iterable[Line], problems: Sequence[Problem]) -> None:
    if output == "json":
        sys.stdout.write(as_json({**document, **error_document(problems)}))
    else:
        write_lines(sys.stdout, list(lines))
    write_lines(sys.stderr, problem_lines(problems))
