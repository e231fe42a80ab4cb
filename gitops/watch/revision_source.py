"""Where a control loop gets its revisions. The home cluster's loop watches the source, and passes them on."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Protocol

from gitops.engine import Cycle
from gitops.errors import GitopsError, Problem
from gitops.model import ObjectId
from gitops.project.inventory_store import InventoryStore
from gitops.reconcile.desired import Desired
from gitops.watch.reconciler import Reconciler


class RevisionSource(Protocol):
    @property
    def problems(self) -> Sequence[Problem]:
        """Why the latest revision is not the one that is enforced."""

    @property
    def attempted(self) -> str: ...

    @property
    def inputs(self) -> Collection[ObjectId]:
        """The Secrets and ConfigMaps whose change calls for expanding the same revision again."""

    @property
    def expires_at(self) -> float:
        """When that is due anyway, for what it fetches."""

    def take_expiry(self) -> bool:
        """True once for each time that it has come."""

    def load(self, store: InventoryStore, even_if_same: bool) -> tuple[Cycle, Desired] | None:
        """None if there is nothing new that loads."""

    def attend(self, reconciler: Reconciler) -> None:
        """Called after every turn."""

    def explain(self, error: GitopsError) -> Sequence[Problem]:
        """Called when the target fails."""
