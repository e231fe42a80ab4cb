"""Reads from a cluster whether an instance there lets those that come after it go on."""

from __future__ import annotations

from collections.abc import Sequence

from gitops.apps.expansion import is_extra
from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.pipeline import Mode, reconcile
from gitops.engine.rollout.pins import render_pinned
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey, ObjectId
from gitops.reconcile.health.app_status import WAITING
from gitops.reconcile.instance import Instance
from gitops.reconcile.target import Unreadable
from gitops.rollout.notes import RolloutState
from gitops.rollout.progress import State
from gitops.rollout.steps import Obstacle


def find_obstacle(cycle: Cycle, key: InstanceKey) -> Obstacle | None:
    """None if it runs this revision and is healthy. A native App counts with its children."""
    store, policy = cycle.load_store(), replace(cycle.policy, only=(key,), waiting={}, refresh=False)
    context = reconcile(cycle, store, render_pinned(cycle, store), Mode.PLAN, policy=policy).context
    if key.is_deployer or not key.app:
        instances = [instance for instance in context.chosen if instance.key == key]
    else:
        # Extras are added by a cluster's owners, who must not be able to stop the whole fleet.
        instances = [instance for instance in context.chosen if not is_extra(instance.lineage)]
    if key.is_deployer:
        # As on one cluster, a suspended object of Flux keeps its last status.
        inventory = context.inventories.by_instance.get(key)
        if inventory and inventory.is_stored and any(each.state == "suspended" for each in instances):
            return None
    for check in (_unrendered, _in_rollout, _outdated, _unsoaked):
        for instance in instances:
            if obstacle := check(cycle, context, instance):
                return obstacle
    return _unhealthy(cycle, context, instances)


def _unrendered(cycle: Cycle, context: PlanContext, instance: Instance) -> Obstacle | None:
    if instance.is_rolled_back_by_hand:
        return Obstacle(str(instance.pin), is_permanent=True)
    if instance.state == "rendered":
        return None
    state = "has failed" if instance.state == "failed" else "is suspended"
    return Obstacle(f"{instance.key.title} {state}", is_permanent=True)


def _in_rollout(cycle: Cycle, context: PlanContext, instance: Instance) -> Obstacle | None:
    if not (notes := context.rollout_notes(instance, cycle.clock.now())):
        return None
    state, message, until = notes[0]
    is_permanent = state not in (RolloutState.SOAKING, RolloutState.PROGRESSING)
    return Obstacle(f"{instance.key.app}: {message}", is_permanent, state in WAITING, until)


def _outdated(cycle: Cycle, context: PlanContext, instance: Instance) -> Obstacle | None:
    for change in context.changes_of.get(instance.key, ()):
        if change.write or not change.hold:
            state = "is not at this revision" if change.write else "is not deleted yet"
            return Obstacle(f"{change.id} {state}", is_permanent=True)
    return None


def _unsoaked(cycle: Cycle, context: PlanContext, instance: Instance) -> Obstacle | None:
    if not instance.controls.soak:
        return None
    rollout = instance.rollout(context.inventories.by_instance[instance.key])
    progress = rollout.progress
    if progress and progress.current.digest == rollout.digest and progress.state == State.HEALTHY:
        return None
    return Obstacle(f"{instance.key.app} has not begun its soak time", is_expected=True)


def _unhealthy(cycle: Cycle, context: PlanContext, instances: Sequence[Instance]) -> Obstacle | None:
    wanted: dict[ObjectId, str] = {}
    for instance in instances:
        if instance.key.is_deployer and instance.health_checks is not None:
            wanted |= dict.fromkeys(instance.health_checks, "")
        elif not instance.key.is_asset:
            own = (each for each in instance.resources if each.id not in context.desired.hooks)
            wanted |= {id: manifest["apiVersion"] for id, manifest, _ in own}
    target, obstacles = cycle.as_accounts(context.desired, context.inventories), []
    for id, live in target.read(wanted).items():
        if isinstance(live, Unreadable):
            obstacles.append(Obstacle(f"{id} cannot be read: {live.why}"))
        elif live is None and any(id in each.outside_checks for each in instances):
            obstacles.append(Obstacle(f"{id} does not exist"))
        elif id in context.desired.instance_of and not (
            live and context.desired.instance_of[id].policy.waits_for(live)
        ):
            continue
        elif live and (health := target.health(live)).status not in ("Healthy", "Suspended"):
            obstacles.append(Obstacle(f"{id} is {health.status}: {health.message}", health.final))
    return max(obstacles, key=lambda obstacle: obstacle.is_permanent, default=None)
