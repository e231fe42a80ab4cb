"""Finds the delete hooks of removed Apps. They come from a stored release, or else are rendered from Git."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from gitops.core.hooks import hook_of
from gitops.core.structs import replace
from gitops.engine.earlier import Earlier
from gitops.errors import SourceError
from gitops.model import InstanceKey, Resource
from gitops.reconcile.desired import Desired
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.rollout.progress import Version


def with_delete_hooks(desired: Desired, earlier: Earlier, destroying: bool) -> Desired:
    instances, earlier = [], replace(earlier, kinds=desired.kinds)
    for instance in desired.instances:
        inventory = earlier.deployed.inventories.get(instance.key)
        is_orphaned = earlier.project.options.orphan or instance.policy.on_remove == "orphan"
        if instance.is_removed and inventory and not is_orphaned:
            instance = replace(instance, delete_hooks=_hooks_of(instance, inventory, earlier, destroying))
        instances.append(instance)
    return replace(desired, instances=instances)


def _hooks_of(instance: Instance, inventory: Inventory, earlier: Earlier, destroying: bool) -> tuple[Resource, ...]:
    if not (due := {entry.id for entry in inventory.entries if entry.is_delete_hook}):
        return ()
    stored = _delete_hooks(earlier.stored_resources(inventory))
    if not (due := due - {hook.id for hook in stored}):
        return stored
    commits = dict.fromkeys(filter(None, (inventory.applied, inventory.attempted)))
    # `destroy` first tries the source as it is now.
    for commit in [None, *commits] if destroying else commits:
        with suppress(SourceError):
            if commit is None:
                old = earlier.render_from(earlier.project.source, instance, inventory.fetched)
            else:
                old = earlier.render(instance, Version(commit, fetched=inventory.fetched))[1]
            if old and (found := [hook for hook in _delete_hooks(old.resources) if hook.id in due]):
                return (*stored, *found)
    return stored


def delete_hooks(desired: Desired, key: InstanceKey) -> tuple[Resource, ...]:
    return _delete_hooks(desired.by_key[key].resources if key in desired.by_key else ())


def _delete_hooks(resources: Iterable[Resource]) -> tuple[Resource, ...]:
    return tuple(resource for resource in resources if (hook := hook_of(resource.manifest)) and hook.runs_on("delete"))
