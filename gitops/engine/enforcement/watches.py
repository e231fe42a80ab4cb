"""Says which objects are watched, and remembers how each was left, so that our own writes cause no pass."""

from __future__ import annotations

from collections.abc import Collection

from gitops.engine.enforcement.inbox import Inbox
from gitops.inventory.updates import PlanContext
from gitops.model import ObjectId
from gitops.reconcile.changes import Result
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.target import Informer


class Watches:
    def __init__(self, informer: Informer, inbox: Inbox, signals: Collection[ObjectId] = ()) -> None:
        """`signals` are always watched, and are never due for a pass."""
        self._informer, self.signals = informer, signals
        self.fingerprints = inbox.fingerprints = dict[ObjectId, str]()
        self.ids: frozenset[ObjectId] = frozenset()
        self._inputs: object = None  # `ids` is rebuilt only when these change.

    def follow(self, desired: frozenset[ObjectId], others: set[ObjectId]) -> None:
        if (desired, others) != self._inputs:
            self._inputs, self.ids = (desired, others), desired.union(others, self.signals)
        self._informer.follow(self.ids)

    def note_reads(self, context: PlanContext, result: Result) -> list[ObjectId]:
        """Returns the objects that the pass has compared."""
        desired, compared = context.desired, []
        for id, live in context.observed.live.items():
            is_ours = id in desired.graph.resources or id in result.outcomes
            if is_ours and (desired.scope is None or id in desired.scope):
                self.fingerprints[id] = live.fingerprint if isinstance(live, ObjectMeta) else ""
                compared.append(id)
        return compared

    def note_writes(self, result: Result) -> None:
        self.fingerprints |= {id: outcome.live.fingerprint for id, outcome in result.outcomes.items() if outcome.live}
        if len(self.fingerprints) > len(self.ids):
            for id in self.fingerprints.keys() - self.ids:
                del self.fingerprints[id]
