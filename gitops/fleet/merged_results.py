"""Makes one plan, or one result, of those of several clusters. Only here do IDs get their `@CLUSTER`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gitops.core.structs import replace
from gitops.errors import Problem
from gitops.events import Event, Finished, Waiting
from gitops.model import ObjectId
from gitops.project.cluster_ref import ClusterRef
from gitops.reconcile.changes import Change, Plan, Result
from gitops.reconcile.desired import Desired

Tag = Callable[[ObjectId], ObjectId]


def tag_for(cluster_ref: ClusterRef, desired: Desired, plan: Plan) -> Tag:
    clusters = {change.id: change.instance.cluster for change in plan.changes}

    def tag(id: ObjectId) -> ObjectId:
        known = desired.instance_of[id].key.cluster if id in desired.instance_of else clusters.get(id)
        return id._replace(cluster=known or cluster_ref.name)

    return tag


def tagged_plan(plan: Plan, cluster_ref: ClusterRef, tag: Tag) -> Plan:
    def change_of(change: Change) -> Change:
        id = tag(change.id)
        hold = change.hold and replace(
            change.hold, remedy=change.hold.remedy.replace(f"add {change.id} to", f"add {id} to")
        )
        cascade = tuple(other._replace(cluster=id.cluster) for other in change.cascade)
        return replace(
            change, id=id, hold=hold, cascade=cascade, counterpart=change.counterpart and tag(change.counterpart)
        )

    return replace(
        plan,
        changes=list(map(change_of, plan.changes)),
        unchanged=list(map(tag, plan.unchanged)),
        warnings=[
            replace(
                notice,
                id=notice.id and tag(notice.id),
                cause=notice.cause and tag(notice.cause),
                cluster=tag(notice.id).cluster if notice.id else cluster_ref.name,
            )
            for notice in plan.warnings
        ],
        on_failure=list(map(change_of, plan.on_failure)),
        failures=tagged_problems(plan.failures, tag),
    )


def tagged_result(result: Result, cluster_ref: ClusterRef, tag: Tag) -> Result:
    outcomes = {tag(id): outcome for id, outcome in result.outcomes.items()}
    return Result(tagged_plan(result.plan, cluster_ref, tag), outcomes, tagged_problems(result.errors, tag))


def tagged_problems(problems: Sequence[Problem], tag: Tag) -> list[Problem]:
    return [replace(problem, id=tag(problem.id)) if problem.id else problem for problem in problems]


def tagged_event(event: Event, cluster_ref: ClusterRef) -> Event:
    return (
        replace(event, id=event.id._replace(cluster=cluster_ref.name))
        if isinstance(event, Finished | Waiting)
        else event
    )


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
        failures=[*(problem for plan in plans for problem in plan.failures), *failures],
    )


def joined_results(results: Sequence[Result], failures: Sequence[Problem]) -> Result:
    outcomes = {id: outcome for result in results for id, outcome in result.outcomes.items()}
    errors = dict.fromkeys([*(error for result in results for error in result.errors), *failures])
    return Result(joined_plans([result.plan for result in results]), outcomes, list(errors))


def followed_by(first: Result | None, second: Result) -> Result:
    """Two passes over one cluster. The second has tried again all that the first left undone."""
    if first is None:
        return second
    done = [
        change
        for change in first.plan.changes
        if first.outcomes[change.id].result == "done" and change.id not in second.outcomes
    ]
    outcomes = {**{change.id: first.outcomes[change.id] for change in done}, **second.outcomes}
    plan = replace(
        second.plan,
        changes=[*done, *second.plan.changes],
        unchanged=[id for id in second.plan.unchanged if id not in outcomes],
        warnings=list(dict.fromkeys([*first.plan.warnings, *second.plan.warnings])),
    )
    return Result(plan, outcomes, second.errors)
