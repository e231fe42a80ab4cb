"""Gives each instance its policy and health rules. Flags win, then the App, its groups and `gitops.yaml`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

from gitops.apps.placement import Layout
from gitops.apps.spec import App
from gitops.core.structs import replace
from gitops.model import InstanceKey, group_of
from gitops.project.config import Config
from gitops.project.health_rules import cel_rules
from gitops.project.project import Project
from gitops.reconcile.desired import Desired
from gitops.reconcile.diff.ignore_fields import on_cluster
from gitops.reconcile.health.verdict import UserRule
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.sync_policy import SyncPolicy


def with_policies(
    desired: Desired, project: Project, layout: Layout | None, inventories: Mapping[InstanceKey, Inventory]
) -> Desired:
    """`destroy` has no layout. It does not read the Apps in Git, and goes by what their inventories have."""
    options = project.options
    flags = SyncPolicy(self_heal=options.self_heal, wait=options.wait or None, timeout=options.timeout)
    defaults = _policy_in(project.config, "")

    def with_policy(instance: Instance) -> Instance:
        key, inventory = instance.key, inventories.get(instance.key)
        apps = layout.apps_of(instance.lineage, key.cluster) if layout else []
        levels = [*(_policy_in(app, key.cluster) for app in reversed(apps)), defaults]
        placement = layout.placements.get(key) if layout else None
        has_spec = (placement and not placement.problems) or (layout and not key.app)
        if inventory and not has_spec:
            stored = inventory.policy
            levels = [
                SyncPolicy(
                    stored.prune, stored.on_remove, keep=stored.keep, account=stored.account, tenant=stored.tenant
                ),
                *levels,
            ]
        if tenancy := instance.tenancy:
            levels.insert(0, SyncPolicy(account=tenancy.account or None, tenant=tenancy.name))
        policy = reduce(SyncPolicy.over, levels, flags)
        if not options.wait:
            policy = replace(policy, health_checks=instance.health_checks, ruled_kinds=_ruled_kinds(apps, project))
        # Neither Flux nor Argo CD cleans up the cluster that a destination used to name.
        has_moved = instance.is_removed and key.is_deployer and layout and layout.placed_as(key.app)
        if has_moved or (instance.is_removed and _outlives(instance, policy, desired, inventories)):
            policy = replace(policy, on_remove="orphan")
        elif (
            instance.is_removed
            and policy.on_remove != "orphan"
            and _is_confirmed_by_group(instance, layout, inventories)
        ):
            policy = replace(policy, on_remove="confirm")
        return replace(instance, policy=policy)

    return replace(desired, instances=list(map(with_policy, desired.instances)))


def with_earlier_settings(desired: Desired, earlier: Desired, layout: Layout) -> Desired:
    """A watcher enforces the last render of an App whose spec is broken or unknown, with that render's settings."""

    def as_before(instance: Instance) -> Instance:
        placement, old = layout.placements.get(instance.key), earlier.by_key.get(instance.key)
        has_spec = not instance.key.app or (placement and not placement.problems)
        if has_spec or not (old and instance.resources):
            return instance
        return replace(instance, policy=old.policy, controls=old.controls, content=old.content)

    return replace(desired, instances=list(map(as_before, desired.instances)))


def app_health_rules(desired: Desired, layout: Layout) -> Iterator[UserRule]:
    """Each covers only the objects of its App."""
    for instance in desired.instances:
        apps = layout.apps_of(instance.lineage, instance.key.cluster)
        for app in reversed(apps):
            if not app.health.rules:
                continue
            ids = frozenset((*(resource.id for resource in instance.resources), *(app.health_checks or ())))
            rules = cel_rules(app.health.rules, app.location.file, {}, app.location.line)
            yield from (rule._replace(ids=ids) for rule in rules)


def _policy_in(level: App | Config, cluster: str) -> SyncPolicy:
    """The ignore rules of `gitops.yaml` cover every App, and so are in the run's own `Policy`."""
    policy = SyncPolicy(level.prune, level.on_remove, level.self_heal, level.replace, level.wait, level.timeout)
    if isinstance(level, Config):
        return policy
    ignore = tuple(replace(rule, id=on_cluster(rule.id, [cluster])) for rule in level.ignore)
    return replace(policy, ignore=ignore, keep=level.keep)


def _ruled_kinds(apps: Sequence[App], project: Project) -> tuple[str, ...] | None:
    if not apps or apps[-1].readiness != "kstatus":
        return None
    own = (f"{group_of(rule.api_version)}/{rule.kind}" for app in apps for rule in app.health.rules)
    return (*own, *(rule.pattern for rule in project.health_rules))


def _outlives(
    instance: Instance, policy: SyncPolicy, desired: Desired, inventories: Mapping[InstanceKey, Inventory]
) -> bool:
    """Whether a removed App's objects stay, whatever its own `onRemove` says."""
    if policy.prune is False and _is_renamed(instance.key, desired, inventories):
        return True
    # Flux and Argo CD would not delete the objects of a group that is orphaned, and this App is one of them.
    for group in _groups_of(instance, inventories):
        if group.key in desired.by_key and desired.by_key[group.key].is_removed:
            is_left_behind = group.policy.prune is False and _is_renamed(group.key, desired, inventories)
            if group.policy.on_remove == "orphan" or is_left_behind:
                return True
    return False


def _is_confirmed_by_group(
    instance: Instance, layout: Layout | None, inventories: Mapping[InstanceKey, Inventory]
) -> bool:
    """To Argo CD a child is one of its parent's objects, whose deletes may need a confirmation."""
    for group in _groups_of(instance, inventories):
        is_in_git = layout is not None and bool(layout.placed_as(group.app))
        if (group.policy.prune if is_in_git else group.policy.on_remove) == "confirm":
            return True
        if is_in_git:
            break
    return False


def _groups_of(instance: Instance, inventories: Mapping[InstanceKey, Inventory]) -> Iterator[Inventory]:
    """For an object of Flux or Argo CD, the innermost first."""
    for name in reversed(instance.groups if instance.key.is_deployer else ()):
        keys = {InstanceKey(name), InstanceKey(name, instance.key.cluster)}
        yield from (inventories[key] for key in keys if key in inventories)


def _is_renamed(key: InstanceKey, desired: Desired, inventories: Mapping[InstanceKey, Inventory]) -> bool:
    """What `prune: false` has left behind must not be deleted because its App gets another name."""
    if key.is_deployer:
        for other in desired.instances:
            if not other.is_removed and other.key in inventories and key.app in inventories[other.key].groups:
                return True
    return key in inventories and any(entry.id in desired.graph.resources for entry in inventories[key].entries)
