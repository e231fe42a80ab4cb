"""Expands a revision for a watcher, and knows when that has to be done again."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from gitops.apps.expansion import Expansion
from gitops.apps.rendered_app import RenderedApp
from gitops.engine import Cycle
from gitops.errors import InputError
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.desired import Desired
from gitops.watch.work_queue import pause_after

NEVER = float("inf")


def expanded(
    cycle: Cycle, store: InventoryStore, earlier: Desired | None, read: Callable[[Expansion], None]
) -> Desired:
    """The cluster may have come to serve a kind since it was last asked."""
    try:
        return cycle.expand(store, earlier=earlier, read=read)
    except InputError as error:
        if all(problem.reason != "UnknownKind" for problem in error.problems):
            raise
    cycle.target.kinds(afresh=True)
    return cycle.expand(store, earlier=earlier, read=read)


class Expiry:
    def __init__(self) -> None:
        self.at, self._failures = NEVER, 0

    def set_by(self, parts: Sequence[RenderedApp]) -> None:
        """A remote may move, and what has failed may work."""
        self._failures = self._failures + 1 if any(part.placement and part.state == "failed" for part in parts) else 0
        retries = [pause_after(self._failures + 1)] if self._failures else []
        self.at = time.monotonic() + min([*(part.interval for part in parts if part.fetched), *retries], default=NEVER)

    def take(self) -> bool:
        if is_due := time.monotonic() >= self.at:
            self.at = NEVER
        return is_due
