"""Reads whether all the objects of one instance are healthy."""

from __future__ import annotations

from collections.abc import Container

from gitops.engine.cycle import Cycle
from gitops.model import ASSET, CONFIG_MAP, SECRET, ObjectId
from gitops.reconcile.graph.references import ACCOUNT, BINDINGS, ROLES
from gitops.reconcile.health.expiring_jobs import ending_after_expiry, failure_in
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.sync_policy import SyncPolicy
from gitops.reconcile.target import Unreadable
from gitops.rollout.verdicts import Unhealthy

WITHOUT_STATUS = frozenset({CONFIG_MAP, SECRET, ACCOUNT, ASSET, *ROLES, *BINDINGS})


def has_health(id: ObjectId, cycle: Cycle) -> bool:
    """Whether there is more to know than that the object exists."""
    return id.group_kind not in WITHOUT_STATUS or (id.group_kind != ASSET and cycle.target.has_health_rule(id))


def health_of(
    cycle: Cycle, inventory: Inventory, policy: SyncPolicy, wanted: Container[ObjectId] | None = None
) -> Unhealthy | None:
    """The worst of the objects that were applied, or None if all are healthy. `wanted` narrows them down."""
    applied = (entry for entry in inventory.entries if entry.uid and not entry.owed)
    judged = {
        entry.id: entry.api_version
        for entry in applied
        if has_health(entry.id, cycle) and (wanted is None or entry.id in wanted)
        if policy.health_checks is None or entry.id in policy.health_checks
    }
    found = []
    for id, live in cycle.target.as_account(policy.account or "").read(judged).items():
        if isinstance(live, Unreadable):
            found.append(Unhealthy(f"{id} cannot be read: {live.why}", is_known=False))
        elif live is None and id.kind == "Job":  # Its TTL removes a Job.
            entry = next(entry for entry in inventory.entries if entry.id == id)
            if failure := failure_in(ending_after_expiry(cycle.target, entry)):
                found.append(Unhealthy(f"{id} is Degraded: {failure}", is_final=True))
        elif live is None:
            found.append(Unhealthy(f"{id} does not exist"))
        elif policy.waits_for(live) and (health := cycle.target.health(live)).status not in ("Healthy", "Suspended"):
            found.append(Unhealthy(f"{id} is {health.status}: {health.message}", health.final))
    return max(found, key=lambda unhealthy: (unhealthy.is_final, unhealthy.is_known), default=None)
