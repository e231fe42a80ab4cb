"""Reads from a cluster whether an instance there lets those that come after it go on."""

from __future__ import annotations

from collections.abc import Sequence

from gitops.apps.expansion import is_extra
from gitops.core.structs import replace
from gitops.engine.cycle import Cycle
from gitops.engine.pipeline import Mode, reconcile
from gitops.inventory.updates import PlanContext
from gitops.model import InstanceKey
from gitops.reconcile.health.app_status import WAITING
from gitops.reconcile.instance import Instance
from gitops.reconcile.target import Unreadable
from gitops.rollout.notes import RolloutState
from gitops.rollout.progress import State
from gitops.rollout.steps import Obstacle


def find_obstacle(cycle: Cycle, key: InstanceKey) -> Obstacle | None:
    """None if it runs this revision and is healthy. A native App counts with its children."""
    store, policy = cycle.load_store(), replace(cycle.policy, only=(key,), waiting={}, refresh=False)
    context = reconcile(cycle, store, cycle.render(store), Mode.PLAN, policy=policy).context
    if key.is_deployer or not key.app:
        instances = [instance for instance in context.chosen if instance.key == key]
    else:
        # Extras are added by a cluster's owners, who must not be able to stop the whole fleet.
        instances = [instance for instance in context.chosen if not is_extra(instance.lineage)]
    for check in (_unrendered, _in_rollout, _outdated, _unsoaked):
        for instance in instances:
            if obstacle := check(cycle, context, instance):
                return obstacle
    return _unhealthy(cycle, context, instances)


def _unrendered(cycle: Cycle, context: PlanContext, instance: Instance) -> Obstacle | None:
    if instance.state == "rendered":
        return None
    return Obstacle(f"{instance.key.title} is {instance.state}", is_permanent=True)


def _in_rollout(cycle: Cycle, context: PlanContext, instance: Instance) -> Obstacle | None:
    if not (notes := context.rollout_notes(instance, cycle.clock.now())):
        return None
    state, message, until = notes[0]
    is_permanent = state not in (RolloutState.SOAKING, RolloutState.PROGRESSING)
    return Obstacle(f"{instance.key.app}: {message}", is_permanent, state in WAITING, until)


def _outdated(cycle: Cycle, context: PlanContext, instance: Instance) -> Obstacle | None:
    for change in context.changes_of.get(instance.key, ()):
        if change.write or not change.hold:
            return Obstacle(f"{change.id} is not at this revision", is_permanent=True)
    return None


def _unsoaked(cycle: Cycle, context: PlanContext, instance: Instance) -> Obstacle | None:
    if not instance.controls.soak:
        return None
    rollout = instance.rollout(context.inventories.by_instance[instance.key])
    progress = rollout.progress
    if progress and progress.current.digest == rollout.digest and progress.state in (State.SOAKING, State.HEALTHY):
        return None
    return Obstacle(f"{instance.key.app} has not begun its soak time", is_expected=True)


def _unhealthy(cycle: Cycle, context: PlanContext, instances: Sequence[Instance]) -> Obstacle | None:
    resources = (resource for instance in instances if not instance.key.is_asset for resource in instance.resources)
    wanted = {id: manifest["apiVersion"] for id, manifest, _ in resources if id not in context.desired.hooks}
    target, obstacles = cycle.as_accounts(context.desired, context.inventories), []
    for id, live in target.read(wanted).items():
        if isinstance(live, Unreadable):
            obstacles.append(Obstacle(f"{id} cannot be read: {live.why}"))
        elif live and (health := target.health(live)).status not in ("Healthy", "Suspended"):
            obstacles.append(Obstacle(f"{id} is {health.status}: {health.message}", health.final))
    return max(obstacles, key=lambda obstacle: obstacle.is_permanent, default=None)
