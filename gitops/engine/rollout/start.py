"""Records that a rollout begins. That is stored before the first write, so that a crash cannot hide a bad commit."""

from __future__ import annotations

from collections.abc import Collection

from gitops.core.reasons import HoldReason
from gitops.core.structs import replace
from gitops.core.wording import listed
from gitops.engine.cycle import Cycle
from gitops.engine.rollout.consents import consents_in_force
from gitops.engine.rollout.gating import version_of
from gitops.engine.rollout.health import health_of
from gitops.engine.rollout.moves import with_taken
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.desired import Desired
from gitops.reconcile.instance import Instance
from gitops.rollout.progress import Progress, State, Version
from gitops.rollout.windows import next_opening


def start_rollouts(cycle: Cycle, store: InventoryStore, context: PlanContext) -> list[InstanceKey]:
    """Notes each instance's newest content, and begins its rollout if the plan writes it. Returns those that began."""
    if cycle.restoring is not None:
        return []
    begun = []
    for instance in context.chosen:
        if not instance.is_tracked:
            if instance.state == "rendered":
                store.set_progress(instance.key, None)
            continue
        progress = note_version(cycle, store, instance)
        if instance.controls.rolls_back:
            progress = with_taken(progress, instance, context.desired, context.inventories)
        # The pass may wait for its health for long, and the soak must not go on as if nothing had been seen.
        inventory = context.inventories.by_instance[instance.key]
        if (
            progress.state == State.SOAKING
            and (found := health_of(cycle, inventory, instance.policy))
            and found.is_known
        ):
            progress = progress.moved_to(State.PROGRESSING, cycle.clock.now())
        store.set_progress(instance.key, progress)
        changes = context.changes_under(instance.key)
        if progress.next and any(not (change.hold or context.is_drift(change)) for change in changes):
            absent = (id for id, _, _ in instance.resources if context.observed.is_absent(id))
            new = [id for id in absent if id not in context.inventories.entries]
            begin(cycle, store, context.desired, instance, new)
            begun.append(instance.key)
        if any(change.hold and change.hold.reason == HoldReason.KEPT_FOR_ROLLBACK for change in changes):
            stored = store.inventories.by_instance[instance.key].progress
            store.set_progress(instance.key, stored and replace(stored, keeps=True))
    return begun


def note_consented_deletes(cycle: Cycle, store: InventoryStore, context: PlanContext) -> None:
    consented = context.policy.consented
    done = [change.id for change in context.plan.changes if change.id in consented and not change.hold]
    for by in sorted({consented[id] for id in done}):
        ids = [id for id in done if consented[id] == by]
        cycle.note_consent(store, f"{by} consented with --allow-delete to {listed(ids, 5)}")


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
    if not waiting and progress.state == State.ROLLED_BACK and cycle.gates(instance):
        progress = progress.reverted(cycle.clock.now())
    is_behind = instance.pin is not None
    progress = replace(progress, next=waiting, needs_approval=instance.controls.needs_approval, is_behind=is_behind)
    store.set_progress(instance.key, progress)
    return progress


def begin(
    cycle: Cycle, store: InventoryStore, desired: Desired, instance: Instance, created: Collection[ObjectId]
) -> None:
    key, controls, now = instance.key, instance.controls, cycle.clock.now()
    progress = (inventory := store.inventories.by_instance[key]).progress
    assert progress is not None and progress.next is not None
    # Nobody may have watched the deployed version. If it is healthy now, it is the one to return to.
    is_unproven = progress.state in (State.UNVERIFIED, State.PROGRESSING) and progress.current.commit
    is_healthy = is_unproven and controls.rolls_back and health_of(cycle, inventory, instance.policy) is None
    approval = instance.rollout(inventory).approval_in(store.overrides.approvals)
    before = progress.seen_healthy(0, now) if is_healthy else progress
    store.set_progress(key, replace(before.begun(progress.next, created, approval, now), passed=progress.newest_passed))
    if approval:
        at = f" at {approval.commit[:7]}" if approval.pins else ""
        cycle.note_consent(store, f"{approval.by} approved {key.title}{at}", instance.pin)
    opens_at = next_opening(controls.windows, now) if controls.windows and cycle.gates(instance) else now
    if opens_at is None or opens_at > now:
        consent = consents_in_force(cycle, store, desired).get(key)
        if (consent and consent.ignores_windows) or cycle.project.options.ignore_windows:
            by = consent.by if consent else cycle.user()
            cycle.note_consent(
                store, f"{by} deployed {key.title} outside its window, with --ignore-windows", instance.pin
            )


def spend_approvals(cycle: Cycle, store: InventoryStore, begun: Collection[InstanceKey]) -> None:
    """An approval is good for one rollout. Call this once the inventories that record it are saved."""
    if spent := [approval for approval in store.overrides.approvals if (approval.app, approval.cluster) in begun]:
        cycle.edit_overrides(
            lambda old: replace(old, approvals=tuple(other for other in old.approvals if other not in spent)),
        )
        store.reload_overrides()
