"""Records that a rollout begins. That is stored before the first write, so that a crash cannot hide a bad commit."""

from __future__ import annotations

from collections.abc import Collection

from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.rollout.gating import version_of
from gitops.engine.rollout.health import health_of
from gitops.inventory.overrides import edit_overrides
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.instance import Instance
from gitops.rollout.progress import Progress, State, Version
from gitops.rollout.windows import next_opening
from gitops.targets.holder import user_name


def start_rollouts(cycle: Cycle, store: InventoryStore, context: PlanContext) -> list[InstanceKey]:
    """Notes each instance's newest content, and begins its rollout if the plan writes it. Returns those that began."""
    begun = []
    for instance in context.chosen if cycle.restoring is None else ():
        if not instance.is_tracked:
            if instance.state == "rendered":
                store.set_progress(instance.key, None)
            continue
        progress = note_version(cycle, store, instance)
        changes = context.changes_of.get(instance.key, ())
        if progress.next and any(not (change.hold or context.is_drift(change)) for change in changes):
            absent = (id for id, _, _ in instance.resources if context.observed.is_absent(id))
            begin(cycle, store, instance, [id for id in absent if id not in context.inventories.entries])
            begun.append(instance.key)
    return begun


def note_version(cycle: Cycle, store: InventoryStore, instance: Instance) -> Progress:
    """Makes the instance's content `next`, unless it is deployed already."""
    inventory = store.inventories.by_instance[instance.key]
    # When a setting has just been turned on, the last commit that converged is the one to return to.
    deployed = Version(inventory.applied if inventory.entries else "", fetched=inventory.fetched)
    progress = inventory.progress or Progress(State.UNVERIFIED, cycle.clock.now(), deployed)
    newest = version_of(cycle, instance, inventory)
    version = progress.version_with(newest.digest) or newest
    waiting = None if version is progress.current else version
    # A pin to the healthy commit is no revert: Git still has the one that failed.
    if not waiting and progress.state == State.ROLLED_BACK and cycle.is_gated:
        progress = progress.reverted(cycle.clock.now())
    progress = replace(progress, next=waiting, needs_approval=instance.controls.needs_approval)
    store.set_progress(instance.key, progress)
    return progress


def begin(cycle: Cycle, store: InventoryStore, instance: Instance, created: Collection[ObjectId]) -> None:
    key, controls, now = instance.key, instance.controls, cycle.clock.now()
    progress = (inventory := store.inventories.by_instance[key]).progress
    assert progress is not None and progress.next is not None
    # Nobody may have watched the deployed version. If it is healthy now, it is the one to return to.
    is_unproven = progress.state in (State.UNVERIFIED, State.PROGRESSING) and progress.current.commit
    is_healthy = is_unproven and controls.rolls_back and health_of(cycle, inventory, instance.policy) is None
    approval = instance.rollout(inventory).approval_in(store.overrides.approvals)
    before = progress.seen_healthy(0, now) if is_healthy else progress
    store.set_progress(key, before.begun(progress.next, created, approval, now))
    if approval:
        cycle.add_note(store, f"{approval.by} approved {key.title}")
    if cycle.project.options.ignore_windows and controls.windows:
        opens_at = next_opening(controls.windows, now)
        if opens_at is None or opens_at > now:
            cycle.add_note(store, f"{user_name()} deployed {key.title} outside its window, with --ignore-windows")


def spend_approvals(cycle: Cycle, store: InventoryStore, begun: Collection[InstanceKey]) -> None:
    """An approval is good for one rollout. Call this once the inventories that record it are saved."""
    if spent := [approval for approval in store.overrides.approvals if (approval.app, approval.cluster) in begun]:
        edit_overrides(
            cycle.target,
            cycle.project_name,
            lambda old: replace(old, approvals=tuple(other for other in old.approvals if other not in spent)),
        )
        store.reload_overrides()
