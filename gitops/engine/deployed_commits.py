"""Works out, after a step, which commit each instance of a cluster has."""

from __future__ import annotations

from collections.abc import Collection

from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.rollout.gating import Unfinished
from gitops.model import InstanceKey
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.desired import Desired
from gitops.reconcile.inventory import DeployedCommit


def deployed_commits(
    cycle: Cycle, store: InventoryStore, desired: Desired, unfinished: Unfinished, applying: Collection[InstanceKey]
) -> dict[str, DeployedCommit]:
    """`applying` has the instances that are about to be written to. Nothing is known yet of the others then."""
    policy, root, now, found = cycle.policy, store.root, cycle.clock.now(), {}
    for instance in desired.instances:
        key, inventory = instance.key, store.inventories.by_instance[instance.key]
        if instance.is_gone(inventory):
            continue
        old = new = root.deployed_commit(inventory)
        is_tried = key in applying if applying else policy.chooses(key.cluster, instance.lineage)
        if is_tried and instance.state != "suspended":
            is_written = not applying and all(outcome.is_written for outcome in unfinished.get(key, {}).values())
            new = replace(old, behind_since=old.behind_since or now)
            is_written &= instance.state == "rendered"
            if is_written and instance.pin:
                new = replace(new, commit=instance.pin.version.commit, has_edits=False)
            elif inventory.progress and inventory.progress.is_rolled_back:
                new = replace(new, commit=inventory.progress.current.commit)
            elif is_written:
                source = cycle.project.source
                new = DeployedCommit(source.commit, root.salted(instance.spec_digest), has_edits=source.has_edits)
        found[str(key)] = new
    return found
