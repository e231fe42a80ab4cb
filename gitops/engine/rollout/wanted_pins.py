"""Decides which instances stay at another commit for an approval or for their steps. It renders nothing."""

from __future__ import annotations

from collections.abc import Mapping

from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.inventory.cluster_records import AppRef
from gitops.model import InstanceKey
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.desired import Desired
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.rollout.pins import VersionPin, oldest_of
from gitops.rollout.progress import Approval, State, Version, salted


def wanted_pins(cycle: Cycle, store: InventoryStore, desired: Desired) -> dict[InstanceKey, VersionPin]:
    """`desired` is the newest commit's."""
    controlled = [each for each in desired.instances if each.controls.is_on and each.state != "suspended"]
    if not (controlled and cycle.is_gated and cycle.project.source.commit):
        return {}
    approvals = {InstanceKey(each.app, each.cluster): each for each in store.overrides.approvals}
    recorded, pins = {app.key: app for app in cycle.constraints().recorded()}, {}
    for instance in controlled:
        if (inventory := store.inventories.by_instance.get(instance.key)) is None:
            continue
        pin = _approved(cycle, instance, inventory, approvals.get(instance.key), recorded)
        if cycle.run.paces_commits and not (cycle.project.source.is_on_disk or instance.is_removed):
            pin = pin or _soaking(instance, inventory) or _passed(cycle, instance, inventory, recorded)
        if pin:
            pins[instance.key] = pin
    return pins


def is_outdated(approval: Approval, cycle: Cycle, instance: Instance, inventory: Inventory) -> bool:
    """Whether an unused approval has ended: at any later change, or, if it names its commit, at a revert."""
    source = cycle.project.source
    if instance.state != "rendered" or not instance.is_tracked:
        return False
    if _is_for(approval, instance):
        # No run need have seen the revert.
        commits = inventory.deployed.commit, approval.commit, source.commit
        is_between = (
            len(set(commits)) == len(commits) and _precedes(cycle, *commits[:2]) and _precedes(cycle, *commits[1:])
        )
        return is_between and source.repository.was_undone_and_redone(*commits)
    # The approver may have a commit that this run has yet to see.
    if approval.commit != source.commit and not _precedes(cycle, approval.commit, source.commit):
        return False
    if not approval.pins:
        return approval.commit != source.commit or source.is_on_disk
    deployed = inventory.deployed
    return deployed.digest == instance.rollout(inventory).digest and _precedes(cycle, deployed.commit, approval.commit)


def _is_for(approval: Approval, instance: Instance) -> bool:
    return approval.digest == salted(instance.content, approval.salt)


def _precedes(cycle: Cycle, older: str, newer: str) -> bool:
    return cycle.project.source.in_git and cycle.project.source.repository.precedes(older, newer)


def _approved(
    cycle: Cycle,
    instance: Instance,
    inventory: Inventory,
    unused: Approval | None,
    recorded: Mapping[InstanceKey, AppRef],
) -> VersionPin | None:
    """Only a commit of the branch counts, since an approver needs no right to push."""
    progress = inventory.progress
    approval = unused or (progress.approval if progress and progress.is_running else None)
    if not (approval and approval.pins and instance.controls.needs_approval) or _is_for(approval, instance):
        return None
    if not _precedes(cycle, approval.commit, cycle.project.source.commit):
        return None
    if unused and is_outdated(unused, cycle, instance, inventory):
        return None
    earlier = _earlier_steps(cycle, instance, recorded)
    has_passed = all(app and app.passed and _precedes(cycle, approval.commit, app.passed.commit) for app in earlier)
    version = Version(approval.commit, fetched=approval.fetched)
    return VersionPin("approval", version, approval.by, skips_steps=has_passed or not unused)


def _soaking(instance: Instance, inventory: Inventory) -> VersionPin | None:
    """If each commit began the soak anew, none might ever pass. A revert does not wait."""
    progress = inventory.progress
    if not (progress and instance.controls.soak) or progress.current.on_disk:
        return None
    if progress.state != State.SOAKING and not (progress.state == State.HEALTHY and progress.keeps):
        return None
    known = (version.digest for version in (progress.current, progress.previous) if version)
    if instance.state != "rendered" or instance.rollout(inventory).digest in known:
        return None
    return VersionPin("soak", Version(progress.current.commit, fetched=progress.current.fetched))


def _passed(
    cycle: Cycle, instance: Instance, inventory: Inventory, recorded: Mapping[InstanceKey, AppRef]
) -> VersionPin | None:
    """The newest version that every earlier step has passed, while one of them is busy with a newer one."""
    deployed, progress = inventory.deployed, inventory.progress
    if not instance.controls.follows_soak or instance.controls.needs_approval:
        return None
    if instance.state != "rendered" or deployed.digest == instance.rollout(inventory).digest:
        return None
    earlier = _earlier_steps(cycle, instance, recorded)
    versions = [app.passed for app in earlier if app and app.passed and not app.passed.on_disk]
    if len(versions) < len(earlier) or not any(app and app.has_moved_on for app in earlier):
        return None
    if (version := oldest_of(versions, lambda older, newer: _precedes(cycle, older, newer))) is None:
        return None
    if deployed.commit and not _precedes(cycle, deployed.commit, version.commit):
        return None
    is_deployed = deployed.commit == version.commit and version.fetched.items() <= deployed.fetched.items()
    if is_deployed and not (progress and progress.is_running and progress.is_behind):
        return None
    return VersionPin("step", replace(version, run=""))


def _earlier_steps(cycle: Cycle, instance: Instance, recorded: Mapping[InstanceKey, AppRef]) -> list[AppRef | None]:
    """The same App on each cluster that comes first. None where it is not deployed yet."""
    found = []
    if cycle.steps:
        for name in instance.step_givers:
            steps = cycle.steps.numbers.get(name, {})
            for cluster, step in steps.items():
                if step < steps.get(instance.key.cluster, 0):
                    found.append(recorded.get(InstanceKey(instance.key.app, cluster)))
    return found
