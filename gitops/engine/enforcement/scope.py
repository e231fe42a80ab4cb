"""Extends the objects that are due to a set that can be planned alone, with the same result as a full plan."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from gitops.model import ObjectId
from gitops.reconcile.changes import Outcome
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph.builder import Graph
from gitops.reconcile.graph.ordering import is_gate
from gitops.reconcile.plan.config_hash import configuration_of


class Relations:
    def __init__(self, desired: Desired) -> None:
        graph = desired.graph
        # For each object, those that mount it, that it owns, or that wait for it while it is outside Git.
        self.affected_by: dict[ObjectId, list[ObjectId]] = {}
        for id, references in graph.references.items():
            if references:
                for reference in configuration_of(references):
                    self.affected_by.setdefault(reference.target, []).append(id)
        for id, edges in graph.needs.items():
            for edge in edges:
                if edge.why == "owner" or edge.target not in graph.needs:
                    self.affected_by.setdefault(edge.target, []).append(id)
        self.watched = frozenset(graph.resources).union(self.affected_by, desired.inputs)
        # Whether a hook runs depends on every object of its App.
        hooked = {desired.instance_of[id].key for id in desired.hooks}
        self.inseparable = [
            {resource.id for resource in instance.resources} for instance in desired.instances if instance.key in hooked
        ]
        # So does the status of a revision that is being deployed.
        unsettled = (wanted.release for wanted in desired.releases.values() if not wanted.revision.is_deployed)
        self.inseparable += ({*release.objects, *release.secrets} for release in unsettled)
        self.release_secrets = {id for wanted in desired.releases.values() for id in wanted.release.secrets}


def scope_of(
    due: Iterable[ObjectId],
    graph: Graph,
    relations: Relations,
    unfinished: Mapping[ObjectId, Outcome],
    unwanted: Collection[ObjectId],
) -> frozenset[ObjectId]:
    scope = set(due)
    pending = list(scope)
    while pending:
        users = [id for id in relations.affected_by.get(pending.pop(), ()) if id not in scope]
        scope.update(users)
        pending += users
    # The guards judge all deletes together, and deletes wait for every write.
    if not scope.isdisjoint(unwanted):
        scope.update(unwanted, unfinished)
    for ids in relations.inseparable:
        if not (scope.isdisjoint(ids) and scope.isdisjoint(unwanted)):
            scope |= ids
    if unfinished:
        for id in graph.needs:
            if (id in unfinished or is_gate(id)) and any(edge.target in scope for edge in graph.needs[id]):
                scope.add(id)
    pending = list(scope)
    while pending:
        needed = {edge.target for edge in graph.needs.get(pending.pop(), ()) if edge.target in graph.needs} - scope
        scope |= needed
        pending += needed
    known = graph.resources, unwanted, unfinished, relations.release_secrets
    return frozenset(id for id in scope if any(id in ids for ids in known))
