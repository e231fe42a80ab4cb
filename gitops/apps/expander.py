"""The one loop that renders Apps, whoever declared them, and finds the Apps that those deploy in turn.

An App may read a Secret, a ConfigMap or a source that any other App renders. Each App's reads are tracked, and the walk
is repeated until every App has been rendered with the final answers. The order of declaration therefore never matters.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Generic, NamedTuple, Protocol, TypeVar

from msgspec import Struct

from gitops.errors import Problem
from gitops.model import CONFIG_MAP, SECRET, Document, GroupKind, InstanceKey, Manifest, ObjectId, group_of

# Selects one object. With an empty name it selects a whole kind, and `namespace` may hold a required label.
Query = ObjectId

_MAX_PASSES = 32


class Provided(NamedTuple):
    """An object that Apps may read, and the App that renders it."""

    id: ObjectId
    document: Document
    provider: InstanceKey


Answer = Mapping[ObjectId, Provided]


class Inputs(Struct):
    """Gives one App the objects that others render, and remembers each answer."""

    look_up: Callable[[Query], Answer]
    lookups: dict[Query, Answer]

    @property
    def objects_read(self) -> list[Provided]:
        return [provided for found in self.lookups.values() for provided in found.values()]

    @property
    def is_current(self) -> bool:
        return all(self.look_up(query) == found for query, found in self.lookups.items())

    def find(self, id: ObjectId) -> Manifest | None:
        found = self._answer(id).get(id) if id.name else None
        return found.document.manifest if found else None

    def find_all(self, kind: GroupKind, with_label: str = "") -> dict[ObjectId, Manifest]:
        found = self._answer(Query(*kind, with_label, ""))
        return {id: provided.document.manifest for id, provided in sorted(found.items())}

    def _answer(self, query: Query) -> Answer:
        if query not in self.lookups:
            self.lookups[query] = self.look_up(query)
        return self.lookups[query]


class Expandable(Protocol):
    key: InstanceKey

    @property
    def inputs(self) -> Inputs: ...

    @property
    def provided(self) -> tuple[Sequence[Document], str]:
        """What others may read of it, and the namespace for objects that name none."""


N = TypeVar("N", bound=Expandable)
_Objects = dict[tuple[str, GroupKind], dict[ObjectId, Provided]]  # By scope and kind.


class Expander(ABC, Generic[N]):
    def __init__(self) -> None:
        self.nodes: dict[InstanceKey, N] = {}  # A parent comes before its children.
        self.parents: dict[InstanceKey, InstanceKey] = {}
        self._previous: _Objects = {}  # From the last pass.
        self._objects: _Objects = {}

    @abstractmethod
    def first_level(self) -> list[N]:
        """Here and in `next_level`, a node whose inputs are not current must be replaced with a new one."""

    @abstractmethod
    def next_level(self, level: Sequence[N]) -> Iterable[tuple[N | None, N]]:
        """The nodes that follow these rendered ones, each after its parent."""

    @abstractmethod
    def render_level(self, level: Sequence[N]) -> None:
        """Renders those that are wanted, and have not been rendered yet."""

    @abstractmethod
    def fail(self, node: N, problem: Problem) -> None: ...

    def wants_more(self) -> bool:
        """Called after each pass. True if more nodes are now wanted."""
        return False

    def is_input(self, kind: GroupKind) -> bool:
        return kind in (CONFIG_MAP, SECRET)

    def scope_of(self, cluster: str) -> str:
        """A node sees only the objects of its own scope."""
        return ""

    def walk(self) -> None:
        for _ in range(_MAX_PASSES):
            self._previous, self._objects = self._objects, {}
            level = self.first_level()
            self.nodes, self.parents = {node.key: node for node in level}, {}
            while level:
                self.render_level(level)
                for node in level:
                    self.register(node.key, *node.provided)
                level = [node for parent, node in self.next_level(level) if self._add(parent, node)]
            self._previous = {}
            if not self.wants_more() and all(node.inputs.is_current for node in self.nodes.values()):
                return
        for node in self.nodes.values():
            if not node.inputs.is_current:
                self.fail(node, Problem("Cycle", "what it reads and what it renders keep changing each other"))

    def register(self, provider: InstanceKey, documents: Iterable[Document], namespace: str) -> None:
        scope = self.scope_of(provider.cluster)
        for document in documents:
            manifest = document.manifest
            if self.is_input(kind := (group_of(manifest["apiVersion"]), manifest["kind"])):
                id = ObjectId(*kind, manifest["metadata"].get("namespace") or namespace, manifest["metadata"]["name"])
                self._objects.setdefault((scope, kind), {}).setdefault(id, Provided(id, document, provider))

    def assume(self, provider: InstanceKey, documents: Iterable[Document], namespace: str) -> None:
        """Offers objects for the first pass only, as if an earlier one had rendered them."""
        if not self._previous:
            self.register(provider, documents, namespace)
            self._previous, self._objects = self._objects, {}

    def view_from(self, cluster: str) -> Callable[[Query], Answer]:
        return partial(self._look_up, self.scope_of(cluster))

    def _add(self, parent: N | None, node: N) -> bool:
        """Of two nodes with one key, the first counts."""
        if node.key in self.nodes:
            return False
        self.nodes[node.key] = node
        if parent:
            self.parents[node.key] = parent.key
        return True

    def _look_up(self, scope: str, query: Query) -> Answer:
        previous, current = (objects.get((scope, query.group_kind), {}) for objects in (self._previous, self._objects))
        if query.name:
            return {query: found} if (found := current.get(query) or previous.get(query)) else {}
        label = query.namespace
        return {
            id: found
            for id, found in (previous | current).items()
            if not label or label in found.document.manifest["metadata"].get("labels", {})
        }
