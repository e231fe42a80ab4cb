"""`gitops promote`: approves for one cluster the version that is deployed and healthy on another."""

from __future__ import annotations

from typing import NamedTuple

from gitops.core.structs import replace
from gitops.core.wording import suggestion
from gitops.engine.cycle import Cycle
from gitops.engine.fleet import Fleet
from gitops.engine.rollout.health import health_of
from gitops.engine.rollout.pins import Pinner
from gitops.errors import InputError, UsageError
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.desired import Desired
from gitops.reconcile.instance import Instance
from gitops.rollout.pins import VersionPin
from gitops.rollout.progress import State, Version
from gitops.status.approvals import Approved, app_named, approval_of, plan_without_approvals

_UNTESTED = {
    State.APPLYING: "it is still being applied",
    State.SOAKING: "its soak time has not ended",
    State.ROLLING_BACK: "it is being rolled back",
}


class _Cluster(NamedTuple):
    cycle: Cycle
    store: InventoryStore
    newest: Desired

    def plan(self, versions: dict[InstanceKey, Version]) -> PlanContext:
        pins = {key: VersionPin("approval", version) for key, version in versions.items()}
        desired = Pinner(self.cycle, self.store, self.newest).with_pins(pins)
        return plan_without_approvals(self.cycle, self.store, desired)


def find_promotions(fleet: Fleet, name: str, source: str, target: str) -> list[Approved]:
    """Raises UsageError unless every App that `name` covers can be promoted."""
    if source == target:
        raise UsageError("--from and --to name the same cluster.")
    tested, untested = _open(fleet, source), _open(fleet, target)
    app = app_named(name, (*tested.newest.instances, *untested.newest.instances), fleet, ())
    instances = [
        each for each in untested.newest.instances if each.key.cluster == target and (not app or app in each.lineage)
    ]
    if not instances:
        raise UsageError(f"{name} is not on the Cluster {target}.")
    if not (manual := [each.key for each in instances if each.controls.needs_approval]):
        raise UsageError(f"{name} gets each commit on {target} by itself. To promote to it, give it approval: manual.")
    versions = _healthy_versions(tested, [key._replace(cluster=source) for key in manual])
    context = untested.plan({key._replace(cluster=target): version for key, version in versions.items()})
    found = []
    for key, version in versions.items():
        instance = context.desired.by_key[key._replace(cluster=target)]
        _check_tested(instance, version, source)
        if approved := approval_of(untested.cycle, context, instance, version.commit, pins=True):
            found.append(approved)
    if not found:
        raise UsageError(f"Nothing to promote: {target} has the version of {name} that {source} has.")
    return found


def _open(fleet: Fleet, name: str) -> _Cluster:
    clusters = [] if fleet.is_alone else fleet.many.coordinator.clusters()
    names = {each for cluster in clusters for each in cluster.names}
    if name not in names:
        raise UsageError(f"There is no Cluster {name}.{suggestion(name, names)}")
    cycle = fleet.many.cycle_on(name).without_steps()
    store = cycle.load_store()
    newest = cycle.render(store, is_applying=False)
    store.ensure(newest.by_key)
    return _Cluster(cycle, store, newest)


def _healthy_versions(cluster: _Cluster, keys: list[InstanceKey]) -> dict[InstanceKey, Version]:
    """The newest commit counts if the App is as that renders it, since it may have changes for other clusters."""
    inventories, found = cluster.store.inventories.by_instance, dict[InstanceKey, Version]()
    for key in keys:
        _check_healthy(cluster, key)
    newest = {key: replace(inventories[key].deployed, commit=cluster.cycle.project.source.commit) for key in keys}
    for candidates in (newest, {key: inventories[key].deployed for key in keys}):
        versions = {
            key: Version(each.commit, fetched=each.fetched) for key, each in candidates.items() if key not in found
        }
        context = cluster.plan(versions) if versions else None
        for key, version in versions.items():
            if context and _is_deployed(context, context.desired.by_key[key]):
                found[key] = version
    for key in keys:
        if key not in found:
            raise UsageError(f"{key.title} cannot be promoted: no commit renders what is deployed there.")
    return found


def _check_healthy(cluster: _Cluster, key: InstanceKey) -> None:
    inventory, instance = cluster.store.inventories.by_instance.get(key), cluster.newest.by_key.get(key)
    if inventory is None or instance is None or not (inventory.is_stored and inventory.deployed.commit):
        raise UsageError(f"{key.title} cannot be promoted: no commit of it is deployed there.")
    why = _UNTESTED.get(inventory.progress.state, "") if inventory.progress else ""
    if not why and (unhealthy := health_of(cluster.cycle, inventory, instance.policy)):
        why = unhealthy.message
    if why:
        raise UsageError(f"{key.title} cannot be promoted: {why.rstrip('.')}.")


def _is_deployed(context: PlanContext, instance: Instance) -> bool:
    changes = context.changes_of.get(instance.key, ())
    return instance.state == "rendered" and not instance.is_removed and not changes


def _check_tested(instance: Instance, version: Version, source: str) -> None:
    if instance.problems:
        raise InputError(instance.problems)
    if instance.is_removed or instance.state != "rendered":
        raise UsageError(f"{version.commit[:7]}, which {source} has, does not deploy {instance.key.title}.")
    for place, digest in instance.fetched.items():
        if digest not in version.fetched.values():
            raise UsageError(f"{instance.key.title} reads a version of {place} that {source} does not run.")
