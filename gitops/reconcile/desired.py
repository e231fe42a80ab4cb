"""The desired state of one cluster, its inventories, and what follows from comparing the two."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from gitops.core.hooks import Hook, hook_of
from gitops.core.structs import replace
from gitops.model import InstanceKey, Manifest, Notice, ObjectId, Resource
from gitops.reconcile.graph.builder import Graph
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Installation, Inventory, InventoryEntry
from gitops.reconcile.schema.kinds import Kinds

# Maps an instance that must be reinstalled to the one whose objects are deleted first.
# The two differ if the App or its Cluster was also renamed.
Reinstalls = Mapping[InstanceKey, InstanceKey]


class Desired(Struct, frozen=True, dict=True):
    instances: Sequence[Instance]
    graph: Graph
    kinds: Kinds  # Includes the kinds that CRDs in the repository define.
    warnings: Sequence[Notice] = ()
    inputs: frozenset[ObjectId] = frozenset()  # The Secrets and ConfigMaps that rendering read, or looked for.
    # The objects to plan, with their dependencies. Others keep their inventory entries. None means every object.
    scope: frozenset[ObjectId] | None = None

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
    def hooks(self) -> dict[ObjectId, Hook]:
        """The hooks that are in scope."""
        return {id: hook for id, manifest, _ in self.in_scope if (hook := hook_of(manifest))}

    @cached_property
    def unserved(self) -> list[ObjectId]:
        """The objects whose kind a controller has yet to define."""
        ids = (id for id in self.graph.resources if self.kinds.lacks(id.group_kind))
        return [id for id in ids if not self.kinds.has_removed(self.graph.resources[id].manifest)]

    def with_manifests(self, manifests: Mapping[ObjectId, Manifest]) -> Desired:
        """Replaces manifests without rebuilding the graph, so their IDs and references must not change."""
        old = self.graph.resources
        resources = {**old, **{id: old[id]._replace(manifest=manifest) for id, manifest in manifests.items()}}
        instances = [
            replace(instance, resources=tuple(resources[r.id] for r in instance.resources))
            for instance in self.instances
        ]
        return replace(self, instances=instances, graph=replace(self.graph, resources=resources))


class Inventories(Struct, frozen=True, dict=True):
    """Has an inventory for every instance. It is empty if nothing is stored yet."""

    by_instance: Mapping[InstanceKey, Inventory]

    @cached_property
    def entries(self) -> dict[ObjectId, tuple[Inventory, InventoryEntry]]:
        return {entry.id: (inventory, entry) for inventory in self.by_instance.values() for entry in inventory.entries}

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
        return [id for id in ids if id not in desired.graph.resources and self.entries[id][0].key in rendered]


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
