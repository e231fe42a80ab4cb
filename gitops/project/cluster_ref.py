"""One cluster of a fleet, as a cycle sees it, and what the other clusters have to say to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct

from gitops.inventory.cluster_records import Address
from gitops.model import InstanceKey, ObjectId
from gitops.reconcile.health.app_status import AppStatus


class ClusterRef(Struct, frozen=True):
    """A cluster is known by its identity. Any number of Clusters in Git may lead to it, or none any more."""

    is_home: bool = True
    identity: str = ""  # Empty until it has been reached.
    names: tuple[str, ...] = ()  # Of the Clusters in Git that lead here.
    former: tuple[str, ...] = ()  # Of those that did, and still have instances here.
    address: Address | None = None
    unsure: frozenset[str] = frozenset()  # The Clusters that have not been reached, and so may lead here too.
    doubt: str = ""  # Why a former Cluster may only have been renamed.

    @property
    def key(self) -> str:
        return "" if self.is_home else self.identity or f"?{self.name}"

    @property
    def name(self) -> str:
        """What its objects are shown with, where their instance does not say."""
        return "" if self.is_home else next(iter((*self.names, *self.former)), self.identity)

    def leaves_alone(self, key: InstanceKey) -> bool:
        """What was applied to a cluster as someone's home is not a fleet's to prune."""
        return key.cluster in self.unsure and key.cluster not in self.names if key.cluster else not self.is_home


class FleetConstraints(Struct, frozen=True):
    """The first three are those of `Policy`."""

    waiting: Mapping[InstanceKey, str] = {}
    pinned: Mapping[ObjectId | str, str] = {}
    elsewhere: tuple[int, int] = (0, 0)
    statuses: Sequence[AppStatus] = ()  # Of the children that this cluster's groups have on others.


HOME = ClusterRef()
