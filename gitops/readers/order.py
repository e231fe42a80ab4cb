"""Works out which deployers each one waits for: `dependsOn`, sync waves, and whatever its parent waits for."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from gitops.core.hooks import weight_of
from gitops.model import InstanceKey, ObjectId
from gitops.readers.deploy_tree import TOP, DeployTree
from gitops.readers.installation import split_tool_objects
from gitops.readers.objects import APPLICATION, APPLICATION_SET, app_name_of
from gitops.reconcile.graph.waves import is_staged


class Order:
    def __init__(self, tree: DeployTree) -> None:
        self._tree = tree
        self.children: dict[InstanceKey, list[InstanceKey]] = {}
        for key, parent in tree.parents.items():
            self.children.setdefault(parent, []).append(key)
        self.waves = {parent: self._waves_of(parent) for parent in self.children}
        self.faults: dict[InstanceKey, str] = {}  # Why a deployer could never start.
        self.needs: dict[InstanceKey, list[InstanceKey]] = {}
        for key in tree.nodes:
            self.needs[key] = self._direct_needs(key)
        self._order_parents()
        self._break_cycles()

    def needs_of(self, key: InstanceKey) -> list[InstanceKey]:
        """Each cluster orders only its own objects. So if clusters wait for each other, indirect needs are listed."""
        return self._all_needs(key) if self._spans_clusters else self.needs[key]

    @cached_property
    def _spans_clusters(self) -> bool:
        return any(other.cluster != key.cluster for key, needs in self.needs.items() for other in needs)

    def _all_needs(self, key: InstanceKey) -> list[InstanceKey]:
        found, pending = dict[InstanceKey, None](), list(self.needs[key])
        while pending:
            if (other := pending.pop()) not in found:
                found[other] = None
                pending += self.needs[other]
        return list(found)

    def _waves_of(self, parent: InstanceKey) -> dict[InstanceKey, int]:
        """Empty unless Argo CD would sync the children, and waves are in use."""
        nodes = self._tree.nodes
        if nodes[parent].kind not in (APPLICATION, None):
            return {}
        children = (key for key in self.children.get(parent, ()) if nodes[key].kind in (APPLICATION, APPLICATION_SET))
        waves = {key: weight_of(nodes[key].document.manifest) for key in children}
        return waves if waves and any(is_staged(manifest) for manifest, _ in nodes[parent].documents) else {}

    def _direct_needs(self, key: InstanceKey) -> list[InstanceKey]:
        """A child exists only once its parent has been applied, so it inherits the parent's needs."""
        if key == TOP:
            return []
        node, parent = self._tree.nodes[key], self._tree.parents[key]
        needs = list(self.needs[parent])
        for id in node.translation.depends_on:
            found = self._by_id.get(id)
            if found is None:
                self.faults[key] = f"it depends on {app_name_of(id)}, which this entry point does not deploy"
            else:
                is_ancestor = any(each.key == found for each in self._tree.lineage(key))
                needs += [found] if is_ancestor else self._members(found, set())
        needs += self._previous_wave(key, parent)
        return [other for other in dict.fromkeys(needs) if other != key]

    def _previous_wave(self, key: InstanceKey, parent: InstanceKey) -> Iterator[InstanceKey]:
        waves = self.waves[parent]
        lower = {other: wave for other, wave in waves.items() if key in waves and wave < waves[key]}
        nearest = max(lower.values(), default=None)
        for other, wave in lower.items():
            if wave == nearest:
                yield from self._members(other, set())

    def _order_parents(self) -> None:
        """A parent's own objects have waves too. A child on another cluster comes after all of them, or before all."""
        for parent, waves in self.waves.items():
            remote = {child: wave for child, wave in waves.items() if child.cluster != parent.cluster}
            own = split_tool_objects(self._tree.nodes[parent].documents)[0] if remote else []
            weights = [weight_of(manifest) for manifest, _ in own]
            for child, wave in remote.items():
                if any(weight < wave for weight in weights):
                    for member in self._members(child, set()):
                        self.needs[member].append(parent)
                if any(weight > wave for weight in weights):
                    self.needs[parent] += self._members(child, set())

    def _members(self, key: InstanceKey, seen: set[InstanceKey]) -> list[InstanceKey]:
        """The deployers that must be ready for this one to be."""
        if key in seen:
            return []
        seen.add(key)
        translation = self._tree.nodes[key].translation
        others = self.children.get(key, []) if translation.awaits_children else []
        for id in translation.awaited:
            if id in self._by_id:
                others = [*others, self._by_id[id]]
            elif not self._tree.nodes[key].problem:
                self.faults[key] = f"its health check names {app_name_of(id)}, which this entry point does not deploy"
        return [key, *(member for other in others for member in self._members(other, seen))]

    def _break_cycles(self) -> None:
        while True:
            try:
                return TopologicalSorter(self.needs).prepare()
            except CycleError as error:
                cycle = error.args[1]
                names = " -> ".join(key.app for key in reversed(cycle))
                for key in cycle:
                    self.faults[key], self.needs[key] = f"these wait for each other in a cycle: {names}", []

    @cached_property
    def _by_id(self) -> dict[ObjectId, InstanceKey]:
        return {node.id: key for key, node in self._tree.nodes.items() if node.id}
