"""Identifies one cluster of a fleet, and the constraints that the other clusters place on it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from msgspec import Struct

from gitops.inventory.cluster_records import Address, AppRef
from gitops.model import InstanceKey, ObjectId
from gitops.reconcile.health.app_status import AppStatus
from gitops.rollout.progress import Failure


class ClusterRef(Struct, frozen=True):
    """Any number of Cluster objects in Git may point to one cluster, or none if they have all been removed."""

    is_home: bool = True
    identity: str = ""  # Empty until it has been reached.
    names: tuple[str, ...] = ()  # The Clusters in Git that point here.
    former: tuple[str, ...] = ()  # The Clusters that used to point here, and still have Apps here.
    address: Address | None = None
    unreached: frozenset[str] = frozenset()  # The Clusters that have not been reached, and so may point here too.
    removal_hold: str = ""  # Set if a former Cluster may only have been renamed. It is the message of the hold.

    @property
    def key(self) -> str:
        return "" if self.is_home else self.identity or f"?{self.name}"

    @property
    def name(self) -> str:
        """The `@CLUSTER` for objects whose instance names no cluster."""
        return "" if self.is_home else next(iter((*self.names, *self.former)), self.identity)

    @property
    def places(self) -> tuple[str, ...]:
        """What the key of an instance here may have as its cluster."""
        return (*(("",) if self.is_home else ()), *self.names, *self.former)

    def leaves_alone(self, key: InstanceKey) -> bool:
        """True for an unreached Cluster's instances, and for what was applied to this cluster as a home cluster."""
        return key.cluster in self.unreached and key.cluster not in self.names if key.cluster else not self.is_home


class FleetConstraints(Struct, frozen=True):
    """`Policy` explains the first three fields, and `moving`."""

    waiting: Mapping[InstanceKey, str] = {}
    still_needed: Mapping[ObjectId | str, str] = {}
    elsewhere: tuple[int, int] = (0, 0)
    statuses: Sequence[AppStatus] = ()  # The children that this cluster's groups have on other clusters.
    failures: Mapping[str, Sequence[Failure]] = {}  # By App, its failed rollouts on any cluster.
    moving: Collection[ObjectId | str] = ()
    recorded: Callable[[], Iterable[AppRef]] = tuple  # The instances on every cluster.


HOME = ClusterRef()
