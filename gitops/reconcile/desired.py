"""Everything that the repository wants of one cluster, beside everything that is recorded there."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from gitops.core.hooks import Hook, hook_of
from gitops.core.structs import replace
from gitops.model import InstanceKey, Manifest, Notice, ObjectId, Resource
from gitops.reconcile.graph.builder import Graph
from gitops.reconcile.instance import Instance
from gitops.reconcile.inventory import Inventory, InventoryEntry
from gitops.reconcile.schema.kinds import Kinds


class Desired(Struct, frozen=True, dict=True):
    instances: Sequence[Instance]
    graph: Graph
    kinds: Kinds  # With those that the repository defines.
    warnings: Sequence[Notice] = ()
    inputs: frozenset[ObjectId] = frozenset()  # The Secrets and ConfigMaps that rendering read, or looked for.
    # The objects that this cycle looks at, with all that they need. The rest stay as recorded. None is all of them.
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
        """Those in scope."""
        return {id: hook for id, manifest, _ in self.in_scope if (hook := hook_of(manifest))}

    def with_manifests(self, manifests: Mapping[ObjectId, Manifest]) -> Desired:
        """For amendments that change no object's identity or references."""
        old = self.graph.resources
        resources = {**old, **{id: old[id]._replace(manifest=manifest) for id, manifest in manifests.items()}}
        instances = [
            replace(instance, resources=tuple(resources[r.id] for r in instance.resources))
            for instance in self.instances
        ]
        return replace(self, instances=instances, graph=replace(self.graph, resources=resources))


class Inventories(Struct, frozen=True, dict=True):
    """Has a record for every instance: an empty one where nothing is stored yet."""

    by_instance: Mapping[InstanceKey, Inventory]

    @cached_property
    def entries(self) -> dict[ObjectId, tuple[Inventory, InventoryEntry]]:
        return {entry.id: (record, entry) for record in self.by_instance.values() for entry in record.entries}

    def is_as_recorded(self, resource: Resource) -> bool:
        record, entry = self.entries.get(resource.id, (None, None))
        return record is not None and entry is not None and entry.digest == record.digest(resource.manifest)

    def unwanted(self, desired: Desired) -> Iterator[tuple[Instance, Inventory, InventoryEntry]]:
        """An instance that failed or is suspended says nothing of what it wants, so none of its entries is here."""
        rendered = {instance.key: instance for instance in desired.instances if instance.state == "rendered"}
        wanted, scope = desired.graph.resources, desired.scope
        for id in self.entries if scope is None else sorted(scope):
            if id not in wanted and id in self.entries:
                record, entry = self.entries[id]
                if record.key in rendered:
                    yield rendered[record.key], record, entry
