"""Gives each instance its policy and health rules. Flags win, then the App, its groups and `gitops.yaml`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import reduce

from gitops.apps.spec import App
from gitops.core.structs import replace
from gitops.model import InstanceKey
from gitops.project.config import Config
from gitops.project.health_rules import cel_rules
from gitops.project.project import Project
from gitops.reconcile.desired import Desired
from gitops.reconcile.diff.ignore_fields import on_cluster
from gitops.reconcile.health.rules import UserRule
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.sync_policy import SyncPolicy


def with_policies(
    desired: Desired, project: Project, inventories: Mapping[InstanceKey, Inventory], destroying: bool = False
) -> Desired:
    """`destroy` does not read the Apps in Git, and goes by what their inventories have."""
    options = project.options
    flags = SyncPolicy(self_heal=options.self_heal, wait=options.wait or None, timeout=options.timeout)
    defaults = _policy_in(project.config, "")

    def with_policy(instance: Instance) -> Instance:
        apps = [] if destroying else project.layout.apps_of(instance.lineage, instance.key.cluster)
        levels = [*(_policy_in(app, instance.key.cluster) for app in reversed(apps)), defaults]
        placement = None if destroying else project.layout.placements.get(instance.key)
        has_spec = (placement and not placement.problems) or not (instance.key.app or destroying)
        if not has_spec and (inventory := inventories.get(instance.key)):
            levels.insert(0, SyncPolicy(inventory.policy.prune, inventory.policy.on_remove))
        policy = reduce(SyncPolicy.over, levels, flags)
        if instance.is_removed and policy.prune is False and _is_renamed(instance.key, desired, inventories):
            policy = replace(policy, on_remove="orphan")
        return replace(instance, policy=policy)

    return replace(desired, instances=list(map(with_policy, desired.instances)))


def app_health_rules(desired: Desired, project: Project) -> Iterator[UserRule]:
    """Each covers only the objects of its App."""
    for instance in desired.instances:
        apps = project.layout.apps_of(instance.lineage, instance.key.cluster)
        for app in (app for app in reversed(apps) if app.health.rules):
            ids = frozenset(resource.id for resource in instance.resources)
            rules = cel_rules(app.health.rules, app.location.file, {}, app.location.line)
            yield from (rule._replace(ids=ids) for rule in rules)


def _policy_in(level: App | Config, cluster: str) -> SyncPolicy:
    """The ignore rules of `gitops.yaml` cover every App, and so are in the run's own `Policy`."""
    rules = level.ignore if isinstance(level, App) else ()
    ignore = tuple(replace(rule, id=on_cluster(rule.id, [cluster])) for rule in rules)
    return SyncPolicy(level.prune, level.on_remove, level.self_heal, level.replace, level.wait, level.timeout, ignore)


def _is_renamed(key: InstanceKey, desired: Desired, inventories: Mapping[InstanceKey, Inventory]) -> bool:
    """What `prune: false` has left behind must not be deleted because its App gets another name."""
    return key in inventories and any(entry.id in desired.graph.resources for entry in inventories[key].entries)
