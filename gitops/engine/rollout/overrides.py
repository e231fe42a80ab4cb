"""Updates what users have stored by command, once a run has seen what it means for the revision."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.rollout.consents import is_for_content
from gitops.engine.rollout.wanted_pins import is_outdated
from gitops.inventory.overrides import Overrides
from gitops.model import InstanceKey
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.desired import Desired
from gitops.rollout.pins import VersionPin
from gitops.rollout.progress import Approval, Version

T = TypeVar("T")


def settle_overrides(cycle: Cycle, store: InventoryStore, desired: Desired) -> None:
    """Drops the approvals and rollbacks that have ended, and answers those who wait for a watcher."""
    stored, source = store.overrides, cycle.project.source
    if cycle.project.options.read_only or cycle.destroying:
        return
    approvals = [
        (each, None) for each in stored.approvals if cycle.is_gated and _has_ended(each, cycle, store, desired)
    ]
    rollbacks = [(old, new) for old, new in desired.rollbacks if old != new and old in stored.rollbacks]
    consents = []
    if cycle.run.holds_lock:
        for consent in stored.consents:
            if not consent.refusal and not is_for_content(consent, desired):
                refusal = f"it has other content for {consent.key.title}, at {source.commit[:7] or source.description}"
                consents.append((consent, replace(consent, refusal=refusal)))
    if not (approvals or rollbacks or consents):
        return

    def edit(now: Overrides) -> Overrides:
        now = replace(now, approvals=_replaced(now.approvals, approvals), consents=_replaced(now.consents, consents))
        return replace(now, rollbacks=_replaced(now.rollbacks, rollbacks))

    cycle.edit_overrides(edit)
    store.reload_overrides()
    for old, new in rollbacks:
        if new and new.over and not old.over:
            note = f"{new.by} rolled {', '.join(new.only)} back to {new.commit[:7]}"
            cycle.note_consent(store, note, VersionPin("rollback", Version(new.commit)))


def _has_ended(approval: Approval, cycle: Cycle, store: InventoryStore, desired: Desired) -> bool:
    instance = desired.by_key.get(key := InstanceKey(approval.app, approval.cluster))
    if instance is None or not cycle.policy.chooses(key.cluster, instance.lineage):
        return False
    inventory = store.inventories.by_instance[key]
    rollout = instance.rollout(inventory)
    is_deployed = rollout.approval_in([approval]) is not None and inventory.deployed.digest == rollout.digest
    return is_deployed or is_outdated(approval, cycle, instance.unpinned or instance, inventory)


def _replaced(items: tuple[T, ...], edits: Sequence[tuple[T, T | None]]) -> tuple[T, ...]:
    edited = (next((new for old, new in edits if old == item), item) for item in items)
    return tuple(item for item in edited if item is not None)
