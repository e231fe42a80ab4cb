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
from gitops.rollout.controls import AppControls, Controls


def with_controls(
    desired: Desired, project: Project, layout: Layout, inventories: Mapping[InstanceKey, Inventory]
) -> Desired:
    def controlled(instance: Instance) -> Instance:
        inventory = inventories.get(instance.key)
        controls = controls_of(instance, project, layout, inventory)
        # Removing an App also removes its settings, and its deletes are what most needs an approval.
        if instance.is_removed and inventory and inventory.progress and inventory.progress.needs_approval:
            controls = replace(controls, needs_approval=True)
        if controls.is_on:
            return replace(instance, controls=controls, content=content_of(instance))
        return replace(instance, controls=controls) if controls.by_app else instance

    return replace(desired, instances=list(map(controlled, desired.instances)))


def controls_of(instance: Instance, project: Project, layout: Layout, inventory: Inventory | None) -> Controls:
    """Deny windows add up. Allow windows replace the inherited ones, so that an App can have hours of its own.

    In Flux and Argo CD a group controls only its children's specs, so its settings count only if such a spec changes.
    """
    cluster, needs_group = instance.key.cluster, instance.is_removed or instance.is_redefined(inventory)
    apps = (layout.groups_of if needs_group else layout.apps_of)(instance.lineage, cluster)
    levels: list[App | Config] = [*reversed(apps), project.config]
    by_app = _by_app(instance, layout, inventory)
    counted = [each for name, each in by_app.items() if needs_group or name in instance.step_givers]
    windows = [*(each.windows for each in counted), project.config.windows]
    allowed = ([window for window in level if window.kind == "allow"] for level in windows)
    denied = (window for level in windows for window in level if window.kind == "deny")
    later = (app for app in apps if layout.steps.get(app.name, {}).get(cluster))
    return Controls(
        rolls_back=next(filter(None, (level.on_failure for level in levels)), None) == "rollback",
        needs_approval=next(filter(None, (level.approval for level in levels)), None) == "manual",
        windows=(*next(filter(None, allowed), ()), *denied),
        soak=max((each.soak for each in counted), default=0),
        reports_to_commit=project.config.commit_status,
        has_steps=any(each.step is not None for each in counted),
        follows_soak=any(app.rollout.soak for app in later),
        by_app=by_app,
    )


def _by_app(instance: Instance, layout: Layout, inventory: Inventory | None) -> dict[str, AppControls]:
    """The innermost comes first. An App that has left Git still has what it last set."""
    cluster, found = instance.key.cluster, {}
    stored = inventory.controls if inventory and instance.is_removed else {}
    for name in reversed(instance.lineage):
        if apps := layout.groups_of([name], cluster):
            steps = layout.steps.get(name, {})
            step = steps.get(cluster)
            soak = apps[0].rollout.soak if step is not None and step < max(steps.values()) else 0
            dependents = layout.needed_elsewhere.get(InstanceKey(name, cluster), ()) if name == instance.key.app else ()
            found[name] = AppControls(tuple(apps[0].windows), step, soak, tuple((app, at) for app, at in dependents))
        elif name in stored:
            # Where the App only leaves some clusters, those that keep it do not wait for that.
            found[name] = AppControls(stored[name].windows) if layout.placed_as(name) else stored[name]
    return {name: each for name, each in found.items() if each != AppControls()}


def content_of(instance: Instance) -> bytes:
    digest = blake2b()
    for pair in instance.stable_content():
        digest.update(encode(pair))
    return digest.digest()
