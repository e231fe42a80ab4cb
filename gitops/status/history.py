"""The history of a project on all of its clusters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gitops.core.structs import replace
from gitops.inventory.history import joined_histories
from gitops.model import InstanceKey
from gitops.project.cluster_ref import ClusterRef
from gitops.reconcile.desired import Inventories
from gitops.reconcile.health.app_status import is_underway
from gitops.reconcile.inventory import HistoryEntry

UNNAMED_HOME = "(home)"


class Run(NamedTuple):
    entry: HistoryEntry
    clusters: list[str]  # The other clusters that it reached.
    home: str  # The home cluster's name, if the run reached it. That is `(home)` unless a Cluster points there.


def history_of(clusters: Sequence[tuple[ClusterRef, Inventories]]) -> list[Run]:
    home = next((name for ref, _ in clusters if ref.is_home for name in (*ref.names, *ref.former)), UNNAMED_HOME)
    joined = joined_histories((ref.name, run) for ref, inventories in clusters for run in _runs_in(inventories))
    return [Run(entry, [name for name in names if name], home if "" in names else "") for entry, names in joined]


def _runs_in(inventories: Inventories) -> Sequence[HistoryEntry]:
    """A watcher records a run once it has written. The run has not converged while an App has yet to become healthy."""
    runs = inventories.by_instance[InstanceKey()].history
    if not runs or (runs[0].trigger, runs[0].result) != ("watch", "converged"):
        return runs
    for inventory in inventories.by_instance.values():
        if inventory.attempted == runs[0].commit and is_underway(inventory):
            message = f"{inventory.key.title} is not healthy yet."
            return replace(runs[0], result="waiting", message=message), *runs[1:]
    return runs
