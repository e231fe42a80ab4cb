"""The desired state of one cluster, its inventories, and what follows from comparing the two."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from gitops.core.hooks import Hook, hook_of
from gitops.core.structs import replace
from gitops.model import InstanceKey, Manifest, Notice, ObjectId, Resource
from gitops.reconcile.graph.builder import Graph
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Installation, Inventory, InventoryEntry, InventoryRelease
from gitops.reconcile.releases import ChartRelease, ReleaseId, Revision
from gitops.reconcile.schema.kinds import Kinds
from gitops.rollout.pins import Rollback

# Maps an instance that must be reinstalled to the one whose objects are deleted first.
# The two differ if the App or its Cluster was also renamed.
Reinstalls = Mapping[InstanceKey, InstanceKey]


class WantedRelease(NamedTuple):
    instance: Instance
    release: ChartRelease
    revision: Revision


class Desired(Struct, frozen=True, dict=True):
    instances: Sequence[Instance]
    graph: Graph
    kinds: Kinds  # Includes the kinds that CRDs in the repository define.
    warnings: Sequence[Notice] = ()
    inputs: frozenset[ObjectId] = frozenset()  # The objects that rendering read, or looked for.
    # The objects to plan, with their dependencies. Others keep their inventory entries. None means every object.
    scope: frozenset[ObjectId] | None = None
    spared: frozenset[ObjectId] = frozenset()  # Git has moved them to an App that is pinned to an earlier commit.
    rollbacks: Sequence[tuple[Rollback, Rollback | None]] = ()  # Each that is stored, with what is left of it.

    @cached_property
    def in_scope(self) -> Sequence[Resource]:
        """In apply order."""
        resources, scope = self.graph.resources, self.scope
        return list(resources.values()) if scope is None else [resources[id] for id in resources if id in scope]

    @cached_property
    def by_key(self) -> dict[InstanceKey, Instance]:
        return {instance.key: instance for instance in self.instances}

    @cached_property
    def instance_of(self) -> dict[ObjectId, Instance]:
        return {resource.id: instance for instance in self.instances for resource in instance.resources}

    @cached_property
    def hands_off_ids(self) -> set[ObjectId]:
        return {id for instance in self.instances for id in instance.hands_off_ids}

    @cached_property
    def left_out(self) -> set[ObjectId]:
        return {id for instance in self.instances for id in instance.left_out}

    @cached_property
    def hooks(self) -> dict[ObjectId, Hook]:
        """The hooks that are in scope."""
        found = ((id, manifest) for id, manifest, _ in self.in_scope if hook_of(manifest))
        return {id: hook for id, manifest in found if (hook := self.instance_of[id].hook_rules.hook_of(manifest))}

    @cached_property
    def releases(self) -> dict[ReleaseId, WantedRelease]:
        """The releases to store, of the instances that have rendered. One with an object out of scope is left out."""
        found = {}
        for instance in self.instances:
            if instance.state == "rendered":
                for release in instance.releases:
                    if release.revision and self._is_in_scope(release):
                        found[release.id] = WantedRelease(instance, release, release.revision)
        return found

    def _is_in_scope(self, release: ChartRelease) -> bool:
        if self.scope is None:
            return True
        resources = self.graph.resources
        missing = (id for id in release.objects - self.scope if id in resources and not hook_of(resources[id].manifest))
        return not self.scope.isdisjoint((*release.objects, *release.secrets)) and not any(missing)

    def holder_of(self, id: ObjectId) -> Instance | None:
        """The instance that a desired object, or a Secret of a release, belongs to."""
        return self.instance_of.get(id) or self._release_holders.get(id)

    @cached_property
    def _release_holders(self) -> dict[ObjectId, Instance]:
        return {id: each for each in self.instances for release in each.releases for id in release.secrets}

    @cached_property
    def earlier_hooks(self) -> set[tuple[InstanceKey, str, str]]:
        revisions = ((each.key, release.revision) for each in self.instances for release in each.releases)
        return {(key, *hook) for key, revision in revisions if revision for hook in revision.earlier_hooks}

    @cached_property
    def unserved(self) -> list[ObjectId]:
        """The objects whose kind a controller has yet to define."""
        lacking = set(filter(self.kinds.lacks, {id[:2] for id in self.graph.resources}))
        ids = [id for id in self.graph.resources if id[:2] in lacking] if lacking else []
        return [id for id in ids if not self.kinds.has_removed(self.graph.resources[id].manifest)]

    def with_manifests(self, manifests: Mapping[ObjectId, Manifest]) -> Desired:
        """Replaces manifests without rebuilding the graph, so their IDs and references must not change."""
        old = self.graph.resources
        resources = {**old, **{id: old[id]._replace(manifest=manifest) for id, manifest in manifests.items()}}
        instances = []
        for instance in self.instances:
            if any(id in manifests for id, _, _ in instance.resources):
                own = tuple(resources[id] for id, _, _ in instance.resources)
                instance = replace(instance, resources=own, as_rendered=instance.as_rendered or instance.resources)
            instances.append(instance)
        return replace(self, instances=instances, graph=replace(self.graph, resources=resources))


class Inventories(Struct, frozen=True, dict=True):
    """Has an inventory for every instance. It is empty if nothing is stored yet."""

    by_instance: Mapping[InstanceKey, Inventory]

    @cached_property
    def entries(self) -> dict[ObjectId, tuple[Inventory, InventoryEntry]]:
        return {entry.id: (inventory, entry) for inventory in self.by_instance.values() for entry in inventory.entries}

    @cached_property
    def has_accounts(self) -> bool:
        return any(entry.account for _, entry in self.entries.values())

    def account_of(self, id: ObjectId, instance: Instance) -> str:
        """An object that has left its App is removed by the account that applied it."""
        return (self.entry(id).account if id in self.entries else "") or instance.policy.account or ""

    def holder_of(self, id: ObjectId) -> InstanceKey | None:
        return self.entries[id][0].key if id in self.entries else None

    def entry(self, id: ObjectId) -> InventoryEntry:
        return self.entries[id][1]

    def is_as_recorded(self, resource: Resource) -> bool:
        """Whether the manifest is the one that was last applied."""
        inventory, entry = self.entries.get(resource.id, (None, None))
        return inventory is not None and entry is not None and entry.digest == inventory.digest(resource.manifest)

    def unwanted_ids(self, desired: Desired) -> list[ObjectId]:
        """The objects that were removed from Git. That is unknown for a failed or suspended App, so it has none."""
        rendered = {instance.key for instance in desired.instances if instance.state == "rendered"}
        ids = self.entries if desired.scope is None else sorted(desired.scope & self.entries.keys())
        resources, spared = desired.graph.resources, desired.spared
        gone = ((self.entries[id][0].key, id) for id in ids if id not in resources and id not in spared)
        return [id for key, id in gone if key in rendered and (key, id.kind, id.name) not in desired.earlier_hooks]

    def unwanted_releases(self, desired: Desired) -> list[tuple[Instance, InventoryRelease]]:
        recorded = [
            (instance, release)
            for instance in desired.instances
            if instance.state == "rendered" and instance.key in self.by_instance
            for release in self.by_instance[instance.key].releases
        ]
        wanted = {release.id for instance in desired.instances for release in instance.releases} if recorded else ()
        return [(instance, release) for instance, release in recorded if release.id not in wanted]


def reinstalls_of(desired: Desired, inventories: Inventories) -> Reinstalls:
    """A different chart, repository, release name or namespace is a different Helm release, and needs a reinstall."""
    recorded = {
        key: inventory.installation for key, inventory in inventories.by_instance.items() if inventory.installation
    }
    installed = {instance.installation for instance in desired.instances}
    removed = (instance.key for instance in desired.instances if instance.is_removed)
    gone = {key: recorded[key] for key in removed if key in recorded and recorded[key] not in installed}
    found = {}
    for instance in desired.instances:
        key, new = instance.key, instance.installation
        if new is None or instance.state != "rendered" or recorded.get(key) == new:
            continue
        if key in recorded:
            found[key] = key
        elif earlier := next((other for other, old in gone.items() if _is_successor(key, new, other, old)), None):
            found[key] = earlier
            del gone[earlier]
    return found


def _is_successor(key: InstanceKey, new: Installation, other: InstanceKey, old: Installation) -> bool:
    is_same_chart = (old.chart, old.repository, old.namespace) == (new.chart, new.repository, new.namespace)
    return key.app == other.app or (is_same_chart and (old.name == other.app or new.name == key.app))
