"""Delays valid changes: for `--only`, a pause, a rollout step, or because another cluster still needs the object."""

from __future__ import annotations

from gitops.core.structs import replace
from gitops.model import ASSET, InstanceKey
from gitops.reconcile.changes import Change, Hold, Plan, Policy
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.reasons import NOT_CHOSEN, ROLLOUT, STILL_NEEDED


def restrained(changes: list[Change], desired: Desired, records: Inventories, policy: Policy) -> list[Change]:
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

    def hold(change: Change) -> Hold | None:
        key, lineage = change.instance, desired.by_key[change.instance].lineage
        if not policy.chooses(key.cluster, lineage):
            return Hold(NOT_CHOSEN, "--only leaves it out.")
        if pause := policy.pause_of(change.id, lineage):
            return pause
        resource = desired.graph.resources.get(change.id)
        is_repair = resource is not None and change.hook is None and records.is_as_recorded(resource)
        waits = (policy.waiting.get(InstanceKey(name, key.cluster)) for name in lineage)
        if not is_repair and (why := next(filter(None, waits), None)):
            return Hold(ROLLOUT, why)
        if change.verb == "delete" and (why := policy.pinned.get(change.id) or keys.get(str(change.id))):
            return Hold(STILL_NEEDED, why)
        if resource is None and desired.by_key[key].is_removed and (why := policy.pinned.get(key.app)):
            return Hold(STILL_NEEDED, why)
        return None

    return [replace(change, hold=hold(change) or change.hold) for change in changes]


def narrowed(plan: Plan, desired: Desired, records: Inventories, policy: Policy) -> Plan:
    """All was planned, so that a move out of the chosen Apps is seen as one. Now the rest is taken out."""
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
