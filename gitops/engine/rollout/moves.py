"""Remembers where an App's objects came from, so that a rename or a move can be rolled back."""

from __future__ import annotations

from collections.abc import Iterator

from gitops.core.structs import replace
from gitops.model import InstanceKey, ObjectId
from gitops.reconcile.desired import Desired, Inventories
from gitops.reconcile.instance import Instance
from gitops.rollout.progress import Progress, State, Taken


def donors_of(instance: Instance, desired: Desired, inventories: Inventories) -> dict[InstanceKey, list[ObjectId]]:
    """The Apps that still have objects of this one, with those objects. A removed App with its folder counts too."""
    donors: dict[InstanceKey, list[ObjectId]] = {}
    for id, _, _ in instance.resources:
        if (holder := inventories.holder_of(id)) is not None and holder != instance.key:
            donors.setdefault(holder, []).append(id)
    if instance.path is not None and not inventories.by_instance[instance.key].entries:
        for other in desired.instances:
            if other.is_removed and other.path == instance.path:
                donors.setdefault(other.key, [])
    return donors


def with_taken(progress: Progress, instance: Instance, desired: Desired, inventories: Inventories) -> Progress:
    """Adds the objects that are moving in to each version that the instance may return to."""
    for taken in _taken(instance, desired, inventories):
        if progress.previous:
            progress = replace(progress, previous=progress.previous.taking(taken))
        if progress.next and (progress.current.commit or progress.state == State.UNVERIFIED):
            progress = replace(progress, current=progress.current.taking(taken))
    return progress


def _taken(instance: Instance, desired: Desired, inventories: Inventories) -> Iterator[Taken]:
    for key, moved in donors_of(instance, desired, inventories).items():
        inventory = inventories.by_instance[key]
        version = inventory.progress.last_healthy if inventory.progress else inventory.deployed
        if version is None or not version.commit:
            continue
        # What has left Git with the move goes back with it.
        needs = {name for id in moved for name in inventories.entry(id).needs}
        is_whole = key in desired.by_key and desired.by_key[key].is_removed
        dropped = (entry.id for entry in inventory.entries if entry.id not in desired.graph.resources)
        yield Taken(*key, version, (*moved, *(id for id in dropped if is_whole or str(id) in needs)))
