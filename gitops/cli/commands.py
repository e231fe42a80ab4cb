"""The work of each command: call the engine, print the result, choose the exit code."""

from __future__ import annotations

import sys
from typing import Any

import click

from gitops import engine
from gitops.cli.run import NOT_CONVERGED, REFUSED, Run, running
from gitops.errors import UsageError
from gitops.masking import masked
from gitops.options import Options
from gitops.project.project import open_project
from gitops.reconcile.changes import Result
from gitops.report import documents, text
from gitops.report.terminal import printable, write_lines
from gitops.report.values import as_yaml

CHANGES = 1


def diff(source: str, output: str, exit_zero: bool, **given: Any) -> None:
    with running(output) as run:
        with engine.open_cycle(open_project(source, Options(**given)), run, run.stop) as cycle:
            plan = cycle.diff()
        if output == "json":
            sys.stdout.write(documents.as_json(documents.plan_document(plan)))
        else:
            write_lines(sys.stdout, text.plan_lines(plan))
        write_lines(sys.stderr, text.problem_lines(plan.refusals))
    sys.exit(REFUSED if plan.refusals else CHANGES if plan.changes and not exit_zero else 0)


def apply(source: str, output: str, **given: Any) -> None:
    with running(output) as run:
        with engine.open_cycle(open_project(source, Options(**given)), run, run.stop) as cycle:
            result = cycle.apply()
        _finish(run, result, output)


def destroy(source: str, output: str, yes: bool, **given: Any) -> None:
    with running(output) as run:
        with engine.open_cycle(open_project(source, Options(**given)), run, run.stop, destroying=True) as cycle:
            is_attended = not yes and sys.stdin.isatty() and sys.stderr.isatty()
            if is_attended and cycle.destination.state_file is None and (plan := cycle.diff()).changes:
                write_lines(sys.stderr, text.plan_lines(plan))
                if not click.confirm(printable(f"Destroy project {cycle.destination.project_name}?"), err=True):
                    raise UsageError("Nothing was deleted.")
            result = cycle.apply()
        _finish(run, result, output)


def render(source: str, output: str, **given: Any) -> None:
    with running(output) as run:
        resources, warnings = engine.render(open_project(source, Options(**given)), run)
        manifests = [masked(resource.manifest) for resource in resources]
        write_lines(sys.stderr, text.warning_lines(warnings))
        sys.stdout.write(documents.as_json(manifests) if output == "json" else "---\n".join(map(as_yaml, manifests)))


def init(source: str, **given: Any) -> None:
    from gitops.project.scaffold import write_config

    with running("text"):
        path = write_config(source, Options(**given))
        write_lines(sys.stdout, [[(f"Wrote {path}. Next: gitops diff {path.parent}", "")]])


def _finish(run: Run, result: Result, output: str) -> None:
    run.progress.stop()
    if output == "json":
        sys.stdout.write(documents.as_json(documents.result_document(result)))
    else:
        write_lines(sys.stdout, text.result_lines(result))
    write_lines(sys.stderr, text.problem_lines(result.errors))
    sys.exit(0 if result.converged else NOT_CONVERGED)
