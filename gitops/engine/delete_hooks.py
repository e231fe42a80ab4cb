"""Finds the delete hooks of removed Apps. They come from a stored release, or else are rendered from Git."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from gitops.apps.values import Lookup
from gitops.core.hooks import hook_of
from gitops.core.structs import replace
from gitops.engine.earlier import desired_at, stored_resources
from gitops.errors import InputError, SourceError, UsageError
from gitops.model import InstanceKey, Resource
from gitops.project.charts import Deployed
from gitops.project.project import Project
from gitops.reconcile.desired import Desired
from gitops.reconcile.instance import Instance
from gitops.reconcile.target import Target
from gitops.sources.source import at_commit


def with_delete_hooks(
    desired: Desired,
    project: Project,
    deployed: Deployed,
    cluster: Target | None,
    destroying: bool,
    home: Lookup | None,
) -> Desired:
    def with_hooks(instance: Instance) -> Instance:
        inventory = deployed.inventories.get(instance.key)
        if not (instance.is_removed and inventory) or project.options.orphan or instance.policy.on_remove == "orphan":
            return instance
        if not (due := {entry.id for entry in inventory.entries if entry.is_delete_hook}):
            return instance
        stored = _delete_hooks(stored_resources(inventory, desired.kinds, cluster))
        instance = replace(instance, delete_hooks=stored)
        if not (due := due - {hook.id for hook in stored}):
            return instance
        commits = dict.fromkeys(filter(None, (inventory.applied, inventory.attempted)))
        # `destroy` first tries the source as it is now.
        for commit in [None, *commits] if destroying else commits:
            with suppress(InputError, SourceError, UsageError):
                source = project.source if commit is None else at_commit(project.source, commit, project.build)
                if source:
                    kinds = desired.kinds
                    earlier = desired_at(source, inventory.fetched, instance, project, kinds, cluster, home, deployed)
                    if found := [hook for hook in delete_hooks(earlier, instance.key) if hook.id in due]:
                        return replace(instance, delete_hooks=(*stored, *found))
        return instance

    return replace(desired, instances=list(map(with_hooks, desired.instances)))


def delete_hooks(desired: Desired, key: InstanceKey) -> tuple[Resource, ...]:
    return _delete_hooks(desired.by_key[key].resources if key in desired.by_key else ())


def _delete_hooks(resources: Iterable[Resource]) -> tuple[Resource, ...]:
    return tuple(resource for resource in resources if (hook := hook_of(resource.manifest)) and hook.runs_on("delete"))
