"""Applies the gates to a cluster's instances, and says what each waits for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gitops.core.reasons import GATED
from gitops.engine.cycle import Cycle
from gitops.model import InstanceKey, ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.changes import Outcome
from gitops.reconcile.desired import Desired
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.rollout.gates import Gate, gate_of
from gitops.rollout.notes import RolloutNote, rollout_notes
from gitops.rollout.progress import Failure, Version

Unfinished = Mapping[InstanceKey, Mapping[ObjectId, Outcome]]


def gates_of(cycle: Cycle, store: InventoryStore, desired: Desired) -> dict[InstanceKey, Gate]:
    tracked = [instance for instance in desired.instances if instance.is_tracked]
    if not (tracked and cycle.is_gated):
        return {}
    now = None if cycle.project.options.ignore_windows else cycle.clock.now()
    failures, gates = cycle.constraints().failures, {}
    for instance in tracked:
        inventory = store.inventories.by_instance[instance.key]
        newest, shared = version_of(cycle, instance, inventory), failures_for(instance, failures)
        if gate := gate_of(instance.rollout(inventory), newest, store.overrides.approvals, shared, now):
            gates[instance.key] = gate
    return gates


def version_of(cycle: Cycle, instance: Instance, inventory: Inventory) -> Version:
    source, digest = cycle.project.source, instance.rollout(inventory).digest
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
    notes: dict[InstanceKey, Sequence[RolloutNote]] = {}
    for key, instance in desired.by_key.items():
        if instance.is_tracked:
            is_waiting = any(each.reason in GATED and not each.elsewhere for each in unfinished.get(key, {}).values())
            rollout = instance.rollout(store.inventories.by_instance[key])
            notes[key] = rollout_notes(rollout, gates.get(key), is_waiting, now)
        elif instance.controls.is_on:
            notes[key] = ()
    return notes
