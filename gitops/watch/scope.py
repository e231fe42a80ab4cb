"""Widens the objects that are due into a set that can be planned by itself, with the result that a whole plan has."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from gitops.model import ObjectId
from gitops.reconcile.changes import Outcome
from gitops.reconcile.graph import Graph
from gitops.reconcile.rollouts import configuration_of


class Relations:
    def __init__(self, graph: Graph) -> None:
        # Who reads each ConfigMap and Secret, whether or not Git has it, and whom each object owns or keeps waiting.
        self.affected_by: dict[ObjectId, list[ObjectId]] = {}
        for id, references in graph.references.items():
            for reference in configuration_of(references) if references else ():
                self.affected_by.setdefault(reference.target, []).append(id)
        for id, edges in graph.needs.items():
            for edge in edges:
                if edge.why == "owner" or edge.target not in graph.resources:
                    self.affected_by.setdefault(edge.target, []).append(id)
        self.followed = frozenset(graph.resources).union(self.affected_by)


def scope_of(
    due: Iterable[ObjectId],
    graph: Graph,
    relations: Relations,
    undone: Mapping[ObjectId, Outcome],
    unwanted: Collection[ObjectId],
) -> frozenset[ObjectId]:
    scope = set(due)
    pending = list(scope)
    while pending:
        users = [id for id in relations.affected_by.get(pending.pop(), ()) if id not in scope]
        scope.update(users)
        pending += users
    # Deletes are judged together, and wait for every write.
    if not scope.isdisjoint(unwanted):
        scope.update(unwanted, undone)
    for id in graph.resources if undone else ():
        if id in undone and any(edge.target in scope for edge in graph.needs[id]):
            scope.add(id)
    pending = list(scope)
    while pending:
        needed = {edge.target for edge in graph.needs.get(pending.pop(), ()) if edge.target in graph.resources} - scope
        scope |= needed
        pending += needed
    return frozenset(id for id in scope if id in graph.resources or id in unwanted)
