"""The history of a project on all of its clusters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gitops.inventory.history import joined_histories
from gitops.project.cluster_ref import ClusterRef
from gitops.reconcile.inventory import HistoryEntry, Inventory

UNNAMED_HOME = "(home)"


class Run(NamedTuple):
    entry: HistoryEntry
    clusters: list[str]  # The other clusters that it reached.
    home: str  # The home cluster's name, if the run reached it. That is `(home)` unless a Cluster points there.


def history_of(roots: Sequence[tuple[ClusterRef, Inventory]]) -> list[Run]:
    home = next((name for ref, _ in roots if ref.is_home for name in (*ref.names, *ref.former)), UNNAMED_HOME)
    joined = joined_histories((cluster.name, run) for cluster, root in roots for run in root.history)
    return [Run(entry, [name for name in names if name], home if "" in names else "") for entry, names in joined]
