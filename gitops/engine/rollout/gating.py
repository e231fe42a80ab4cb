"""Applies the gates to a cluster's instances, and says what each waits for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gitops.core.reasons import GATED
from gitops.engine.cycle import Cycle
from gitops.engine.rollout.consents import consents_in_force
from gitops.engine.rollout.moves import donors_of
from gitops.engine.rollout.wanted_pins import is_outdated
from gitops.model import InstanceKey, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Outcome
from gitops.reconcile.desired import Desired
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.rollout.gates import Gate, gate_of, is_on_trial
from gitops.rollout.notes import RolloutNote, rollout_notes
from gitops.rollout.progress import Failure, Version

Unfinished = Mapping[InstanceKey, Mapping[ObjectId, Outcome]]


def gates_of(cycle: Cycle, store: InventoryStore, desired: Desired) -> dict[InstanceKey, Gate]:
    tracked = [instance for instance in desired.instances if instance.is_tracked and cycle.gates(instance)]
    if not tracked:
        return {}
    failures, consents, gates = cycle.constraints().failures, consents_in_force(cycle, store, desired), {}
    for instance in tracked:
        consent = consents.get(instance.key)
        is_let_through = cycle.project.options.ignore_windows or (consent and consent.ignores_windows)
        now = None if is_let_through else cycle.clock.now()
        inventory = store.inventories.by_instance[instance.key]
        newest, shared = version_of(cycle, instance, inventory), failures_for(instance, failures)
        own = (each for each in store.overrides.approvals if (each.app, each.cluster) == instance.key)
        approvals = [each for each in own if not is_outdated(each, cycle, instance.unpinned or instance, inventory)]
        if gate := gate_of(instance.rollout(inventory), newest, approvals, shared, now):
            gates[instance.key] = gate
    return gates


def on_trial(cycle: Cycle, store: InventoryStore, desired: Desired) -> frozenset[InstanceKey]:
    """See `Policy.on_trial`."""
    found, inventories = set[InstanceKey](), store.inventories
    for instance in desired.instances:
        may_roll_back = instance.controls.rolls_back and instance.is_tracked and not instance.is_removed
        if not (may_roll_back and cycle.gates(instance) and cycle.watches(instance)):
            continue
        inventory = inventories.by_instance[instance.key]
        donors = set(donors_of(instance, desired, inventories))
        if (progress := inventory.progress) and (healthy := progress.last_healthy):
            donors.update(taken.key for taken in healthy.taken if taken.key in desired.by_key)
        if is_on_trial(instance.rollout(inventory), bool(inventory.entries or donors)):
            found |= {instance.key, *donors}
    return frozenset(found)


def version_of(cycle: Cycle, instance: Instance, inventory: Inventory) -> Version:
    source, digest = cycle.project.source, instance.rollout(inventory).digest
    if instance.pin:
        return Version(instance.pin.version.commit, digest, dict(instance.fetched))
    run = cycle.project.token if source.is_on_disk else ""
    return Version(source.commit, digest, dict(instance.fetched), source.is_on_disk, run)


def failures_for(instance: Instance, failures: Mapping[str, Sequence[Failure]]) -> list[Failure]:
    """The failures on other clusters that this instance shares. Without steps, each cluster is on its own."""
    if not (instance.controls.has_steps and instance.controls.rolls_back):
        return []
    return [failure for failure in failures.get(instance.key.app, ()) if failure.cluster != instance.key.cluster]


def notes_by_instance(
    cycle: Cycle, store: InventoryStore, desired: Desired, unfinished: Unfinished
) -> dict[InstanceKey, Sequence[RolloutNote]]:
    """For each instance that has a rollout setting."""
    gates, now = gates_of(cycle, store, desired), cycle.clock.now()
    held = (id for outcomes in unfinished.values() for id, each in outcomes.items() if each.reason in GATED)
    holders = set(map(store.inventories.holder_of, held))
    notes: dict[InstanceKey, Sequence[RolloutNote]] = {}
    for key, instance in desired.by_key.items():
        if instance.is_tracked:
            is_waiting = any(each.reason in GATED and not each.elsewhere for each in unfinished.get(key, {}).values())
            is_waiting |= key in holders and any(
                desired.instance_of.get(entry.id, instance) is not instance
                for entry in store.inventories.by_instance[key].entries
            )
            rollout = instance.rollout(store.inventories.by_instance[key])
            notes[key] = rollout_notes(rollout, gates.get(key), is_waiting, now)
        elif instance.controls.is_on:
            notes[key] = ()
    return notes
