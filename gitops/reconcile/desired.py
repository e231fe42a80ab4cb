"""Everything that the repository wants, beside everything that the targets have recorded."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from gitops.model import Instance, InstanceKey, ObjectId
from gitops.reconcile.graph import Graph
from gitops.reconcile.kinds import Kinds
from gitops.reconcile.record import Entry, Record


@dataclass(frozen=True)
class Desired:
    instances: Sequence[Instance]
    graph: Graph
    kinds: Kinds  # With those that the repository defines.

    @cached_property
    def instance_of(self) -> dict[ObjectId, Instance]:
        return {resource.id: instance for instance in self.instances for resource in instance.resources}


@dataclass(frozen=True)
class Records:
    """Has a record for every instance: an empty one where nothing is stored yet."""

    by_instance: Mapping[InstanceKey, Record]

    @cached_property
    def entries(self) -> dict[ObjectId, tuple[Record, Entry]]:
        return {entry.id: (record, entry) for record in self.by_instance.values() for entry in record.entries}

    def unwanted(self, desired: Desired) -> Iterator[tuple[Instance, Record, Entry]]:
        """An instance that failed or is suspended says nothing of what it wants, so none of its entries is here."""
        for instance in desired.instances:
            if instance.state == "rendered":
                record = self.by_instance[instance.key]
                yield from ((instance, record, e) for e in record.entries if e.id not in desired.graph.resources)
