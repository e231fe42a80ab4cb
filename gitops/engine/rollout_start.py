"""Records that a rollout begins. That is stored before the first write, so that a crash cannot hide a bad commit."""

from __future__ import annotations

from collections.abc import Collection

from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.instance_health import health_of
from gitops.inventory.history import with_note
from gitops.inventory.overrides import edit_overrides, now
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.instance import Instance
from gitops.reconcile.rollout.gates import approval_of, is_tracked
from gitops.reconcile.rollout.progress import Progress, State, Version
from gitops.reconcile.rollout.windows import next_opening
from gitops.targets.holder import user_name


def start_rollouts(cycle: Cycle, store: InventoryStore, context: PlanContext) -> list[InstanceKey]:
    """Notes each instance's newest content, and begins its rollout if the plan writes it. Returns those that began."""
    begun = []
    for instance in context.chosen if cycle.restoring is None else ():
        if not is_tracked(instance):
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
    progress = inventory.progress or Progress(State.UNVERIFIED, now(), deployed)
    newest = cycle.version_of(instance, inventory)
    version = progress.version_with(newest.digest) or newest
    waiting = None if version is progress.current else version
    # A pin to the healthy commit is no revert: Git still has the one that failed.
    if not waiting and progress.state == State.ROLLED_BACK and cycle.is_gated:
        progress = progress.reverted(now())
    progress = replace(progress, next=waiting, needs_approval=instance.controls.needs_approval)
    store.set_progress(instance.key, progress)
    return progress


def begin(cycle: Cycle, store: InventoryStore, instance: Instance, created: Collection[ObjectId]) -> None:
    key, controls = instance.key, instance.controls
    progress = (inventory := store.inventories.by_instance[key]).progress
    assert progress is not None and progress.next is not None
    # Nobody may have watched the deployed version. If it is healthy now, it is the one to return to.
    is_unproven = progress.state in (State.UNVERIFIED, State.PROGRESSING) and progress.current.commit
    is_healthy = is_unproven and controls.rolls_back and health_of(cycle, inventory, instance.policy) is None
    approval = approval_of(instance, store.overrides.approvals)
    before = progress.seen_healthy(0, now()) if is_healthy else progress
    store.set_progress(key, before.begun(progress.next, created, approval, now()))
    if approval:
        add_note(cycle, store, f"{approval.by} approved {key.title}")
    if cycle.project.options.ignore_windows and controls.windows:
        opens_at = next_opening(controls.windows, time := now())
        if opens_at is None or opens_at > time:
            add_note(cycle, store, f"{user_name()} deployed {key.title} outside its window, with --ignore-windows")


def spend_approvals(cycle: Cycle, store: InventoryStore, begun: Collection[InstanceKey]) -> None:
    """An approval is good for one rollout. Call this once the inventories that record it are saved."""
    if spent := [approval for approval in store.overrides.approvals if (approval.app, approval.cluster) in begun]:
        edit_overrides(
            cycle.target,
            cycle.project_name,
            lambda old: replace(old, approvals=tuple(other for other in old.approvals if other not in spent)),
        )
        store.reload_overrides()


def history_token(cycle: Cycle, trigger: str) -> str:
    """Identifies the run across its clusters and passes."""
    return f"{cycle.project.token}.{trigger}" + (f".{cycle.restoring.commit[:12]}" if cycle.restoring else "")


def add_note(cycle: Cycle, store: InventoryStore, note: str, result: str = "converged") -> None:
    source, token = cycle.restoring or cycle.project.source, history_token(cycle, cycle.trigger)
    history = with_note(store.root.history, note, result, token, cycle.trigger, source, now())
    store.put([replace(store.root, history=history)])
