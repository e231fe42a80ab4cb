"""`apply` on one cluster: one session after another, until no held change can go on.

Between two sessions it holds no lock, and waits for a kind to be defined or for another cluster to be healthy.
A later session tries a failed write again, but never a hook that has failed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from gitops.core.reasons import HoldReason
from gitops.core.structs import replace
from gitops.engine.controller import Controller, Pass
from gitops.engine.cycle import Cycle
from gitops.engine.merged_results import followed_by
from gitops.engine.pipeline import PlanFilter
from gitops.engine.session import Session
from gitops.errors import Problem
from gitops.events import Remark, Waiting
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Outcome, Result
from gitops.reconcile.desired import Desired

_POLL_INTERVAL = 0.05


class ApplyRun:
    def __init__(self) -> None:
        self.result: Result | None = None  # Of every session so far.
        self.desired: Desired | None = None
        self.pending: Collection[InstanceKey] | None = None  # What it may still apply. None means anything.

    def until_settled(
        self, cycle: Cycle, plan_filter: PlanFilter, on_saved: Callable[[InventoryStore], None] = lambda _: None
    ) -> Result:
        errors: list[Problem] = []
        failed_hooks: dict[ObjectId, Outcome] = {}

        def later_filter(context: PlanContext) -> PlanContext:
            context = _without_repeated_failure_hooks(context, errors)
            return plan_filter(replace(context, is_later_pass=True, failed_hooks=failed_hooks))

        session = Session(cycle, plan_filter)
        try:
            while True:
                self.result = result = followed_by(self.result, session.run())
                self.desired = session.done.context.desired
                on_saved(session.controller.store)
                if not (
                    _has_changed_rights(session.done) or _may_delete_now(session) or self._await_change(session, result)
                ):
                    self.result = _with_current_reasons(result, session.controller)
                    return self.result
                errors += result.errors
                failed_hooks |= _hooks_that_failed(result)
                session = Session(cycle, later_filter)
        finally:
            self.pending = ()

    def _await_change(self, session: Session, result: Result) -> bool:
        """True as soon as a held change may go on. False once none of them will."""
        controller, cycle = session.controller, session.controller.cycle
        kinds = [] if result.errors else controller.awaiting_kinds
        deadline = cycle.clock.monotonic() + _patience_for_kinds(session.done, controller)
        if kinds:
            cycle.listener(Waiting(kinds[0], f"the cluster does not serve {kinds[0].kind} yet"))
        reasons = session.done.context.policy.waiting
        held = controller.awaiting_clusters & reasons.keys()
        for key in sorted(held):
            cycle.listener(Remark(f"{key} waits, as {reasons[key]}"))
        without_kinds = [controller.lineage_of(key) for key in controller.held_for([HoldReason.UNKNOWN_KIND])]
        while kinds or held:
            self.pending = held.union(*without_kinds) if kinds else frozenset(held)
            if kinds and controller.take_new_kinds():
                return True
            if cycle.clock.monotonic() >= deadline:
                kinds = []
            controller.check_other_clusters()
            if cycle.clock.wait(cycle.stop, _POLL_INTERVAL):
                return False
            for key in list(held):
                assert cycle.steps is not None
                if not (blockers := cycle.steps.blockers(key)):
                    return True
                if any(cycle.steps.has_stopped(blocker, cycle.project.timeout_of(blocker)) for blocker in blockers):
                    held.remove(key)
        return False


def _hooks_that_failed(result: Result) -> dict[ObjectId, Outcome]:
    """A hook whose write was refused has not run, and may be tried again."""
    outcomes = {change.id: result.outcomes[change.id] for change in result.plan.changes if change.hook}
    return {id: outcome for id, outcome in outcomes.items() if outcome.is_failed_wait}


def _without_repeated_failure_hooks(context: PlanContext, errors: Sequence[Problem]) -> PlanContext:
    # A tenant that still lacked its rights could not run its failure hooks either.
    holders = (context.desired.holder_of(error.id) for error in errors if error.id and error.reason != "Forbidden")
    failed = {holder.key for holder in holders if holder}
    due = [run for run in context.plan.on_failure if run.instance not in failed]
    return replace(context, plan=replace(context.plan, on_failure=due))


def _patience_for_kinds(done: Pass, controller: Controller) -> float:
    """After a pass that wrote nothing, only --wait gives a reason to wait."""
    policies = (controller.desired.instance_of[id].policy for id in controller.awaiting_kinds)
    return max((policy.seconds_to_wait for policy in policies if done.context.has_writes or policy.wait), default=0)


def _may_delete_now(session: Session) -> bool:
    """Whether deletes have waited for a commit that is now healthy."""
    controller = session.controller
    if not controller.has_verdict or controller.cycle.stop.is_set():
        return False
    kept = (controller.store.inventories.by_instance[key] for key in controller.judged)
    return controller.tracker.has_soaked_removal or any(
        each.entries and not (each.progress and each.progress.failure) for each in kept
    )


def _has_changed_rights(done: Pass) -> bool:
    """Whether the pass was planned before a tenant had its rights, or has cleared the way to remove them."""
    if any(tenant.problems or tenant.key in done.context.changes_of for tenant in done.tenants_with_new_rights):
        return True
    return bool(done.rights_to_remove)


def _with_current_reasons(result: Result, controller: Controller) -> Result:
    """The messages of the changes that wait for another cluster were written before it was known why that stopped."""
    if not controller.awaiting_clusters:
        return result
    reasons = controller.cycle.constraints().waiting
    changes, outcomes = list(result.plan.changes), dict(result.outcomes)
    for index, change in enumerate(changes):
        if change.hold and change.hold.reason == HoldReason.ROLLOUT:
            known = (reasons[key] for key in reversed(controller.lineage_of(change.instance)) if key in reasons)
            message = next(known, change.hold.message)
            changes[index] = replace(change, hold=replace(change.hold, message=message))
            outcomes[change.id] = replace(outcomes[change.id], message=message)
    return replace(result, plan=replace(result.plan, changes=changes), outcomes=outcomes)
