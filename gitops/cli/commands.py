"""`diff`, `apply`, `destroy`, `render` and `comment`: each calls the engine, prints and chooses the exit code."""

from __future__ import annotations

import os
import sys
from typing import IO, Any

import click
from click.core import ParameterSource

from gitops.cli.run import NOT_CONVERGED, REFUSED, Run, running
from gitops.core import metadata
from gitops.core.hidden_names import without_names
from gitops.core.masking import masked, register_names
from gitops.core.network import GIT_URL
from gitops.core.reasons import Verdict, WarningReason
from gitops.core.text import decode
from gitops.engine.fleet import open_fleet
from gitops.errors import UsageError
from gitops.events import Remark
from gitops.options import Options
from gitops.project.loader import open_project
from gitops.reconcile.changes import Plan, Result
from gitops.report import documents, text
from gitops.report.terminal import printable, write_lines
from gitops.sources.yaml_writer import as_yaml

CHANGES = 1


def diff(
    source: str, output: str, exit_zero: bool, fail_on: set[str], out: str | None, staged: bool, **given: Any
) -> None:
    with running(output) as run:
        if staged:
            from gitops.sources.staged import staged_commits

            if given["ref"]:
                raise UsageError("--staged reads the index, and so takes no --ref.")
            base, given["ref"] = staged_commits(source)
            given["base"] = given["base"] or base
        if given["base"] is None and not fail_on.isdisjoint(Verdict):
            raise UsageError("Only a review has a verdict to fail on. Pass --base.")
        project = open_project(source, Options(**given), run)
        if project.options.as_adopted and (out is not None or project.options.base is not None):
            raise UsageError("--as-adopted only answers a question about a target. It takes neither --out nor --base.")
        if project.options.base is None:
            with open_fleet(project, run, run.stop) as fleet:
                plan, planned = fleet.diff()
                if out is not None and not plan.refusals:
                    from gitops.review.saved import save_plan

                    save_plan(out, fleet.home, planned, source, documents.plan_document(plan))
        elif out is not None:
            raise UsageError("--out saves a plan for a target, and --base has none.")
        else:
            from gitops.review.base import compare

            if WarningReason.REFUSED in fail_on and not project.options.rehearse:
                run(Remark("Only --rehearse can find a Refused warning, and it was not given."))
            with run.progress.while_working("Rehearsing" if project.options.rehearse else "Reviewing"):
                plan = compare(project, run)
        _print(output, plan)
        write_lines(sys.stderr, text.problem_lines(plan.refusals))
        verbs = {change.verb for change in plan.changes if not change.counterpart}
        reasons = {notice.reason for notice in plan.warnings}
        met = fail_on & {*verbs, *reasons, *(plan.verdict.gates if plan.verdict else ())}
        # What no longer renders passes no gate.
        if met := met | (reasons & {WarningReason.RENDER_FAILED}):
            write_lines(sys.stderr, [[(f"Failing on: {', '.join(sorted(met))}", "red")]])
    is_refused = any(notice.reason == WarningReason.REFUSED for notice in plan.warnings)
    differs = (plan.changes or is_refused or not plan.is_complete) and not exit_zero and not fail_on
    sys.exit(REFUSED if plan.refusals else CHANGES if met or differs else 0)


def apply(source: str, output: str, plan: str | None, **given: Any) -> None:
    from gitops.review.saved import apply_plan, load_plan
    from gitops.status.consent import apply_with_consent
    from gitops.status.through_watcher import has_watcher

    with running(output) as run:
        saved, options = None if plan is None else load_plan(plan), Options(**given)
        if saved:
            is_default = click.get_current_context().get_parameter_source("source") is ParameterSource.DEFAULT
            if is_default and (os.path.exists(saved.source) or GIT_URL.match(saved.source)):
                source = saved.source
            options = saved.completed(options)
        with open_fleet(open_project(source or ".", options, run), run, run.stop) as fleet:
            if saved:
                result = apply_plan(saved, fleet)
            elif (options.ignore_windows or options.allow_delete) and has_watcher(fleet):
                run(Remark("A watcher holds the lock. It gets your consent for these changes."))
                result = apply_with_consent(fleet, lambda shown: write_lines(sys.stderr, text.plan_lines(shown)))
            else:
                result = fleet.apply()
        finish(run, result, output)


def comment(file: IO[bytes], key: str) -> None:
    from gitops.report.comments import find_thread

    with running("text"):
        if not (body := decode(file.read(), "The comment")).strip():
            raise UsageError("The comment is empty.")
        thread = find_thread(os.environ)
        outcome = thread.upsert_comment(body, key) if thread else "This job is not for a pull request."
        write_lines(sys.stderr, [[(outcome, "")]])


def destroy(source: str, output: str, yes: bool, **given: Any) -> None:
    with running(output) as run:
        with open_fleet(open_project(source, Options(**given), run), run, run.stop, destroying=True) as fleet:
            is_attended = not yes and sys.stdin.isatty() and sys.stderr.isatty()
            if is_attended and fleet.home.destination.state_file is None and (plan := fleet.diff()[0]).changes:
                write_lines(sys.stderr, text.plan_lines(plan))
                verb = "Stop managing" if given["orphan"] else "Destroy"
                if not click.confirm(printable(f"{verb} project {fleet.home.project_name}?"), err=True):
                    raise UsageError("Nothing was deleted.")
            result = fleet.apply()
        finish(run, result, output)


def render(source: str, output: str, **given: Any) -> None:
    from gitops.review import rendering

    with running(output) as run:
        resources, warnings = rendering.render(open_project(source, Options(**given), run), run)
        for resource in resources:
            register_names(resource.manifest)
        manifests = [
            metadata.with_annotation(masked(manifest), metadata.CLUSTER, id.cluster) if id.cluster else masked(manifest)
            for id, manifest, _ in resources
        ]
        write_lines(sys.stderr, text.warning_lines(warnings))
        sys.stdout.write(
            documents.as_json(manifests) if output == "json" else "---\n".join(map(as_yaml, without_names(manifests)))
        )


def finish(run: Run, result: Result, output: str) -> None:
    run.progress.stop()
    _print(output, result.plan, result)
    write_lines(sys.stderr, text.problem_lines(result.errors))
    sys.exit(0 if result.converged else NOT_CONVERGED)


def _print(output: str, plan: Plan, result: Result | None = None) -> None:
    if output == "json":
        sys.stdout.write(
            documents.as_json(documents.result_document(result) if result else documents.plan_document(plan))
        )
    elif output == "markdown":
        from gitops.report.markdown import plan_markdown

        sys.stdout.write(plan_markdown(plan, result))
    else:
        write_lines(sys.stdout, text.result_lines(result) if result else text.plan_lines(plan))
