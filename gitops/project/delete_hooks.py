"""Finds the delete hooks of removed Apps. An inventory holds no manifests, so the hooks are rendered from Git."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from gitops.apps.values import Lookup
from gitops.core.hooks import hook_of
from gitops.core.structs import replace
from gitops.errors import InputError, SourceError
from gitops.model import InstanceKey, Resource
from gitops.project.earlier import desired_at
from gitops.project.project import Project
from gitops.reconcile.desired import Desired
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.target import Target
from gitops.sources.source import at_commit


def with_delete_hooks(
    desired: Desired,
    project: Project,
    inventories: Mapping[InstanceKey, Inventory],
    cluster: Target | None,
    destroying: bool,
    home: Lookup | None,
) -> Desired:
    def with_hooks(instance: Instance) -> Instance:
        inventory = inventories.get(instance.key)
        if not (instance.is_removed and inventory and any(entry.is_delete_hook for entry in inventory.entries)):
            return instance
        commits = dict.fromkeys(filter(None, (inventory.applied, inventory.attempted)))
        # `destroy` first tries the source as it is now.
        for commit in [None, *commits] if destroying else commits:
            with suppress(InputError, SourceError):
                source = project.source if commit is None else at_commit(project.source, commit, project.build)
                if source:
                    earlier = desired_at(source, inventory.fetched, instance, project, desired.kinds, cluster, home)
                    if found := delete_hooks(earlier, instance.key):
                        return replace(instance, delete_hooks=found)
        return instance

    return replace(desired, instances=list(map(with_hooks, desired.instances)))


def delete_hooks(desired: Desired, key: InstanceKey) -> tuple[Resource, ...]:
    resources = desired.by_key[key].resources if key in desired.by_key else ()
    return tuple(resource for resource in resources if (hook := hook_of(resource.manifest)) and hook.when("delete"))
