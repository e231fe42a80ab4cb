"""The planning steps for automatic rollback: before one may be needed, and during one."""

from __future__ import annotations

from gitops.core.structs import replace
from gitops.reconcile.changes import Verb
from gitops.reconcile.guards.rules import is_repair
from gitops.reconcile.guards.table import Stage, hold_for
from gitops.reconcile.plan.delete_order import early_deletes
from gitops.reconcile.plan.draft import DraftPlan


def find_way_back(draft: DraftPlan) -> None:
    """Works out which deletes can wait for the verdict on a commit."""
    if not draft.policy.on_trial:
        return
    draft.in_the_way = {contested.holder for contested in draft.observed.contested}
    for ids in early_deletes(draft.with_verb(Verb.DELETE), draft).values():
        draft.in_the_way.update(ids)
    for key in draft.policy.on_trial:
        progress = draft.inventories.by_instance[key].progress
        if draft.desired.by_key[key].is_removed or (progress and progress.is_running and progress.can_roll_back):
            draft.trying.add(key)
    for change in draft.changes.values():
        if change.write and not is_repair(change, draft):
            draft.trying.update({change.instance, draft.inventories.holder_of(change.id) or change.instance})


def leave_what_cannot_go_back(draft: DraftPlan) -> None:
    if draft.policy.is_rollback:
        for change in list(draft.changes.values()):
            is_write = change.id in draft.desired.graph.resources
            if is_write and (hold := hold_for(change, draft, Stage.RESTORE)):
                draft.put(replace(change, hold=hold, refusal=""))
