"""Merges the plans or results of several clusters into one. Only here do object IDs get their `@CLUSTER`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gitops.core.structs import replace
from gitops.errors import Problem
from gitops.model import Notice, ObjectId
from gitops.project.cluster_ref import ClusterRef
from gitops.reconcile.changes import Change, Plan, Result, ResultName
from gitops.reconcile.desired import Desired

_Tag = Callable[[ObjectId], ObjectId]


def tagged_plan(plan: Plan, cluster: ClusterRef, desired: Desired) -> Plan:
    tag = _tagger(plan, cluster, desired)

    def tagged_change(change: Change) -> Change:
        id = tag(change.id)
        cascade = tuple(other._replace(cluster=id.cluster) for other in change.cascade)
        counterpart = change.counterpart and tag(change.counterpart)
        return replace(change, id=id, cascade=cascade, counterpart=counterpart)

    def tagged_notice(notice: Notice) -> Notice:
        id, cause = notice.id and tag(notice.id), notice.cause and tag(notice.cause)
        return replace(notice, id=id, cause=cause, cluster=id.cluster if id else cluster.name)

    return replace(
        plan,
        changes=list(map(tagged_change, plan.changes)),
        unchanged=list(map(tag, plan.unchanged)),
        warnings=list(map(tagged_notice, plan.warnings)),
        on_failure=list(map(tagged_change, plan.on_failure)),
        failures=_tagged_problems(plan.failures, tag),
    )


def tagged_result(result: Result, cluster: ClusterRef, desired: Desired) -> Result:
    tag = _tagger(result.plan, cluster, desired)
    outcomes = {tag(id): outcome for id, outcome in result.outcomes.items()}
    return Result(tagged_plan(result.plan, cluster, desired), outcomes, _tagged_problems(result.errors, tag))


def _tagger(plan: Plan, cluster: ClusterRef, desired: Desired) -> _Tag:
    names = {change.id: change.instance.cluster for change in plan.changes}

    def tag(id: ObjectId) -> ObjectId:
        name = desired.instance_of[id].key.cluster if id in desired.instance_of else names.get(id)
        return id._replace(cluster=name or cluster.name)

    return tag


def _tagged_problems(problems: Sequence[Problem], tag: _Tag) -> list[Problem]:
    return [replace(problem, id=tag(problem.id)) if problem.id else problem for problem in problems]


def joined_plans(plans: Sequence[Plan], failures: Sequence[Problem] = ()) -> Plan:
    methods = {plan.method for plan in plans}
    return Plan(
        [change for plan in plans for change in plan.changes],
        [id for plan in plans for id in plan.unchanged],
        [warning for plan in plans for warning in plan.warnings],
        frozenset(),
        {},
        "predicted" if "predicted" in methods else next(iter(methods), "server"),
        sorted({name for plan in plans for name in plan.skipped_files}),
        on_failure=[hook for plan in plans for hook in plan.on_failure],
        release_saves=[save for plan in plans for save in plan.release_saves],
        release_removals=[removal for plan in plans for removal in plan.release_removals],
        failures=[*(problem for plan in plans for problem in plan.failures), *failures],
    )


def joined_results(results: Sequence[Result], failures: Sequence[Problem]) -> Result:
    outcomes = {id: outcome for result in results for id, outcome in result.outcomes.items()}
    errors = dict.fromkeys([*(error for result in results for error in result.errors), *failures])
    return Result(joined_plans([result.plan for result in results]), outcomes, list(errors))


def followed_by(first: Result | None, second: Result) -> Result:
    """Merges two passes over one cluster. The second has retried everything that the first did not finish."""
    if first is None:
        return second
    done_outcomes = {id: outcome for id, outcome in first.outcomes.items() if outcome.result == ResultName.DONE}
    done = [change for change in first.plan.changes if change.id in done_outcomes and change.id not in second.outcomes]
    outcomes = {**done_outcomes, **second.outcomes}
    plan = replace(
        second.plan,
        changes=[*done, *second.plan.changes],
        unchanged=[id for id in second.plan.unchanged if id not in outcomes],
        warnings=list(dict.fromkeys([*first.plan.warnings, *second.plan.warnings])),
    )
    return Result(plan, outcomes, second.errors)
