"""Finds the delete hooks of what is being removed. A record holds no manifests, so they come from Git."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from gitops.apps.values import Lookup
from gitops.core import hooks
from gitops.core.structs import replace
from gitops.errors import InputError, SourceError
from gitops.model import InstanceKey, Resource
from gitops.project.cluster_ref import ClusterRef
from gitops.project.config import read_config
from gitops.project.instances import desired_of
from gitops.project.project import Project
from gitops.reconcile.desired import Desired
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.target import Target
from gitops.sources.build_context import Memo
from gitops.sources.source import at_commit


def with_delete_hooks(
    desired: Desired,
    project: Project,
    records: Mapping[InstanceKey, Inventory],
    cluster: Target | None,
    destroying: bool,
    home: Lookup | None,
) -> Desired:
    def found(instance: Instance) -> tuple[Resource, ...]:
        record = records.get(instance.key)
        if not (instance.is_removed and record and any(entry.is_delete_hook for entry in record.entries)):
            return ()
        for commit in dict.fromkeys(
            [*([None] if destroying else []), *filter(None, (record.applied, record.attempted))]
        ):
            with suppress(InputError, SourceError):
                source = project.source if commit is None else at_commit(project.source, commit, project.build)
                if source:
                    build = replace(project.build, pins=record.fetched, memo=Memo(project.build.memo))
                    then = replace(project, source=source, config=read_config(source), build=build)
                    cluster_ref = ClusterRef(home is None, names=tuple(filter(None, [instance.key.cluster])))
                    expansion = then.expansion(desired.kinds, cluster, cluster_ref=cluster_ref, home=home)
                    earlier = desired_of(expansion, desired.kinds, instance.origin, cluster_ref=cluster_ref)[0]
                    if its_hooks := delete_hooks(earlier, instance.key):
                        return its_hooks
        return ()

    instances = [
        replace(other, delete_hooks=its_hooks) if (its_hooks := found(other)) else other for other in desired.instances
    ]
    return replace(desired, instances=instances)


def delete_hooks(desired: Desired, key: InstanceKey) -> tuple[Resource, ...]:
    resources = (resource for instance in desired.instances if instance.key == key for resource in instance.resources)
    return tuple(
        resource for resource in resources if (hook := hooks.hook_of(resource.manifest)) and hook.when("delete")
    )
