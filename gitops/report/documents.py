"""A plan, a result or an error as JSON. Scripts rely on these keys, so add keys but never rename or remove one."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from msgspec.structs import asdict

from gitops.core.hidden_names import without_names
from gitops.errors import Problem
from gitops.model import Notice
from gitops.reconcile.changes import Change, Outcome, Plan, Result
from gitops.reconcile.diff.fields import FieldChange
from gitops.reconcile.impact.images import image_changes

Json = dict[str, Any]


def as_json(document: Any) -> str:
    return safe_for_logs(json.dumps(without_names(document), indent=2)) + "\n"


def safe_for_logs(text: str) -> str:
    """Escapes CI workflow commands. `json.dumps` has already escaped everything that a terminal would act on."""
    return text.replace("##[", "##\\u005b").replace("##vso[", "##vso\\u005b")


def plan_document(plan: Plan) -> Json:
    document = _document(plan, [change_document(change, None) for change in plan.changes], plan.refusals)
    if rehearsed := plan.rehearsed:
        counts = {"checked": rehearsed.checked, "unchecked": rehearsed.unchecked, "runs": rehearsed.runs}
        document["rehearsal"] = {"kubeVersion": rehearsed.kube_version or None, **counts}
    if plan.base:
        document["verdict"], document["verdictReason"] = plan.verdict, plan.verdict_reason
        document["charts"] = [asdict(bump) for bump in plan.charts]
        document["files"] = [
            {"path": file.path, "status": file.status, **_if_set(message=file.message, tool=file.tool)}
            for file in plan.files
        ]
        document["images"] = [
            {"old": image.old, "new": image.new, "ids": list(map(str, image.ids))} for image in image_changes(plan)
        ]
    return document


def result_document(result: Result) -> Json:
    changes = [change_document(change, result.outcomes[change.id]) for change in result.plan.changes]
    return {**_document(result.plan, changes, result.errors), "converged": result.converged}


def error_document(problems: Iterable[Problem]) -> Json:
    """Has no `changes` key, so a script cannot mistake a failed run for one that found no changes."""
    return {"errors": [_finding(problem) for problem in problems]}


def _document(plan: Plan, changes: list[Json], errors: Iterable[Problem]) -> Json:
    return {
        "summary": plan.summary,
        "changes": changes,
        "warnings": [_finding(warning) for warning in plan.warnings],
        "errors": [_finding(problem) for problem in errors],
        "method": plan.method,
        "base": plan.base or None,
        "skippedFiles": list(plan.skipped_files),
    }


def change_document(change: Change, outcome: Outcome | None) -> Json:
    hold = change.hold
    return {
        "action": change.action,
        "id": str(change.id),
        "source": str(change.location) if change.location else None,
        "app": change.instance.app or None,
        "cluster": change.instance.cluster or None,
        "fields": [_field(field) for field in change.fields],
        "checked": change.checked,
    } | _if_set(
        held=hold and {"action": change.verb, "reason": hold.reason, "message": hold.message, "remedy": hold.remedy},
        adopted=change.adopted,
        hook=change.hook and f"{change.hook.when}-{change.hook.occasion}",
        counterpart=change.counterpart and str(change.counterpart),
        reinstall=change.reinstalls,
        vanished=change.vanished,
        immutable=list(change.immutable),
        cascade=[str(id) for id in change.cascade],
        result=outcome and outcome.result,
        message=outcome and outcome.message,
    )


def _field(field: FieldChange) -> Json:
    drift = field.drift and {"manager": field.drift.manager or None, "time": field.drift.time or None}
    optional = _if_set(file=field.file, sensitive=field.sensitive, reordered=field.reordered, drift=drift)
    return {"path": field.path, "old": field.old, "new": field.new, **optional}


def _finding(finding: Notice | Problem) -> Json:
    return {
        "reason": finding.reason,
        "id": str(finding.id) if finding.id else None,
        "message": finding.message,
        "source": str(finding.location) if finding.location else None,
    } | (_if_set(app=finding.app, cluster=finding.cluster) if isinstance(finding, Notice) else {})


def _if_set(**values: Any) -> Json:
    return {key: value for key, value in values.items() if value}
