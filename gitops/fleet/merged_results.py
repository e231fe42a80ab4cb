"""Makes one plan, or one result, of those of several clusters. Only here do IDs get their `@CLUSTER`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gitops.core.structs import replace
from gitops.errors import Problem
from gitops.events import Event, Finished, Waiting
from gitops.model import ObjectId
from gitops.project.cluster_ref import Site
from gitops.reconcile.changes import Change, Plan, Result
from gitops.reconcile.desired import Desired

Tag = Callable[[ObjectId], ObjectId]


def tag_for(site: Site, desired: Desired, plan: Plan) -> Tag:
    clusters = {change.id: change.instance.cluster for change in plan.changes}

    def tag(id: ObjectId) -> ObjectId:
        known = desired.instance_of[id].key.cluster if id in desired.instance_of else clusters.get(id)
        return id._replace(cluster=known or site.name)

    return tag


def tagged_plan(plan: Plan, site: Site, tag: Tag) -> Plan:
    def change_of(one: Change) -> Change:
        id = tag(one.id)
        hold = one.hold and replace(one.hold, remedy=one.hold.remedy.replace(f"add {one.id} to", f"add {id} to"))
        cascade = tuple(other._replace(cluster=id.cluster) for other in one.cascade)
        return replace(one, id=id, hold=hold, cascade=cascade, counterpart=one.counterpart and tag(one.counterpart))

    return replace(
        plan,
        changes=list(map(change_of, plan.changes)),
        unchanged=list(map(tag, plan.unchanged)),
        warnings=[
            replace(
                one,
                id=one.id and tag(one.id),
                cause=one.cause and tag(one.cause),
                cluster=tag(one.id).cluster if one.id else site.name,
            )
            for one in plan.warnings
        ],
        on_failure=list(map(change_of, plan.on_failure)),
        failures=tagged_problems(plan.failures, tag),
    )


def tagged_result(result: Result, site: Site, tag: Tag) -> Result:
    outcomes = {tag(id): outcome for id, outcome in result.outcomes.items()}
    return Result(tagged_plan(result.plan, site, tag), outcomes, tagged_problems(result.errors, tag))


def tagged_problems(problems: Sequence[Problem], tag: Tag) -> list[Problem]:
    return [replace(one, id=tag(one.id)) if one.id else one for one in problems]


def tagged_event(event: Event, site: Site) -> Event:
    return replace(event, id=event.id._replace(cluster=site.name)) if isinstance(event, Finished | Waiting) else event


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
        one for one in first.plan.changes if first.outcomes[one.id].result == "done" and one.id not in second.outcomes
    ]
    outcomes = {**{one.id: first.outcomes[one.id] for one in done}, **second.outcomes}
    plan = replace(
        second.plan,
        changes=[*done, *second.plan.changes],
        unchanged=[id for id in second.plan.unchanged if id not in outcomes],
        warnings=list(dict.fromkeys([*first.plan.warnings, *second.plan.warnings])),
    )
    return Result(plan, outcomes, second.errors)
