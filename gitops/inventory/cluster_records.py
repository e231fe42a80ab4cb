"""What the home cluster notes of each other cluster, so that it is found after it has left Git. See docs/formats.md."""

from __future__ import annotations

from msgspec import Struct, field

from gitops.model import InstanceKey, ObjectId, Origin
from gitops.reconcile.health.app_status import phase_of
from gitops.reconcile.inventory import Inventory, decode_stored

FORMAT = 1
ROLE = "cluster"


class Address(Struct, frozen=True):
    context: str = ""
    secret: str = ""  # `NAMESPACE/NAME` of the Secret that holds a kubeconfig.

    @property
    def secret_id(self) -> ObjectId | None:
        return ObjectId.parse(f"Secret/{self.secret}") if self.secret else None


class AppRef(Struct, frozen=True, array_like=True):
    """An instance whose record is on that cluster, or is about to be."""

    app: str
    cluster: str
    groups: tuple[str, ...]
    path: str | None
    bases: tuple[str, ...]
    objects: int
    has_arrived: bool = True  # It has been Ready there.

    @property
    def key(self) -> InstanceKey:
        return InstanceKey(self.app, self.cluster)


class ClusterRecord(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    identity: str
    addresses: dict[str, Address]  # By the name of the Cluster.
    origin: Origin
    app_refs: tuple[AppRef, ...] = field(name="tenants")
    beside: tuple[str, ...] = ()  # Clusters that could not be reached while this one was in Git, and so are others.


def app_ref_of(record: Inventory, had_arrived: bool = False) -> AppRef:
    has_arrived = had_arrived or phase_of(record) == "Ready"
    return AppRef(
        record.app, record.cluster, record.groups, record.path, record.bases, len(record.entries), has_arrived
    )


def decode_cluster_record(data: bytes) -> ClusterRecord:
    return decode_stored(data, ClusterRecord, FORMAT, "The record of a Cluster")
