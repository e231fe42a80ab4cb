"""Gives each instance the rollout settings of `gitops.yaml`, its groups and its own App. The innermost wins."""

from __future__ import annotations

from collections.abc import Mapping
from hashlib import blake2b

from gitops.apps.placement import Layout
from gitops.apps.spec import App
from gitops.core.structs import replace
from gitops.model import InstanceKey, encode
from gitops.project.config import Config
from gitops.project.project import Project
from gitops.reconcile.desired import Desired
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.rollout.controls import Controls


def with_controls(
    desired: Desired, project: Project, layout: Layout, inventories: Mapping[InstanceKey, Inventory]
) -> Desired:
    def controlled(instance: Instance) -> Instance:
        inventory = inventories.get(instance.key)
        controls = controls_of(instance, project, layout, inventory)
        # Removing an App also removes its settings, and its deletes are what most needs an approval.
        if instance.is_removed and inventory and inventory.progress and inventory.progress.needs_approval:
            controls = replace(controls, needs_approval=True)
        return replace(instance, controls=controls, content=content_of(instance)) if controls.is_on else instance

    return replace(desired, instances=list(map(controlled, desired.instances)))


def controls_of(instance: Instance, project: Project, layout: Layout, inventory: Inventory | None) -> Controls:
    """Deny windows add up. Allow windows replace the inherited ones, so that an App can have hours of its own.

    In Flux and Argo CD a group controls only its children's specs, so its settings count only if such a spec changes.
    """
    cluster, needs_group = instance.key.cluster, instance.is_removed or instance.is_redefined(inventory)
    apps = (layout.groups_of if needs_group else layout.apps_of)(instance.lineage, cluster)
    levels: list[App | Config] = [*reversed(apps), project.config]
    allowed = ([window for window in level.windows if window.kind == "allow"] for level in levels)
    denied = (window for level in levels for window in level.windows if window.kind == "deny")
    stepped = [(app, steps) for app in apps if cluster in (steps := layout.steps.get(app.name, {}))]
    return Controls(
        rolls_back=next(filter(None, (level.on_failure for level in levels)), None) == "rollback",
        needs_approval=next(filter(None, (level.approval for level in levels)), None) == "manual",
        windows=(*next(filter(None, allowed), ()), *denied),
        soak=max((app.rollout.soak for app, steps in stepped if steps[cluster] < max(steps.values())), default=0),
        reports_to_commit=project.config.commit_status,
        has_steps=bool(stepped),
    )


def content_of(instance: Instance) -> bytes:
    digest = blake2b()
    for pair in instance.stable_content():
        digest.update(encode(pair))
    return digest.digest()
