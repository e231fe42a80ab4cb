"""Delays valid changes: for `--only`, a pause, a rollout step, or because another cluster still needs the object."""

from __future__ import annotations

from gitops.core.structs import replace
from gitops.model import ASSET
from gitops.reconcile.changes import Change, Plan, Policy
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.guards.rules import Proposal
from gitops.reconcile.guards.table import Stage, hold_for
from gitops.reconcile.plan.observed import Observed


def with_deferrals(
    changes: list[Change], desired: Desired, records: Inventories, observed: Observed, policy: Policy
) -> list[Change]:
    # An Asset whose change is held may yet need the keys of its bucket.
    stuck = (
        change.id
        for change in changes
        if change.hold and change.id.group_kind == ASSET and change.id in records.entries
    )
    keys = {
        name: f"{id} may still need it."
        for id in stuck
        for name in records.entries[id][1].needs
        if name.startswith("Secret/")
    }
    if not (policy.only or policy.waiting or policy.pinned or policy.paused or keys):
        return changes
    proposals = (Proposal(change, desired, records, observed, policy, needed_secrets=keys) for change in changes)
    return [
        replace(proposal.change, hold=hold_for(proposal, Stage.DEFERRAL) or proposal.change.hold)
        for proposal in proposals
    ]


def narrowed(plan: Plan, desired: Desired, records: Inventories, policy: Policy) -> Plan:
    """Drops what --only leaves out. Every App was planned first, so that a move is not mistaken for a delete."""
    if not policy.only:
        return plan
    others = {
        instance.key for instance in desired.instances if not policy.chooses(instance.key.cluster, instance.lineage)
    }
    ids = {resource.id for key in others for resource in desired.by_key[key].resources}
    ids |= {id for id, (record, _) in records.entries.items() if record.key in others and id not in desired.instance_of}
    faults = {problem for key in others for problem in desired.by_key[key].problems}
    return replace(
        plan.without(ids | {change.id for change in plan.changes if change.instance in others}),
        unchanged=[id for id in plan.unchanged if id not in ids],
        warnings=[notice for notice in plan.warnings if notice.id not in ids],
        forgotten=plan.forgotten - ids,
        on_failure=[hook for hook in plan.on_failure if hook.instance not in others],
        failures=[problem for problem in plan.failures if problem not in faults],
    )
