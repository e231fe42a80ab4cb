"""The home cluster keeps a record of every other, to find it again after it has left Git. See docs/formats.md."""

from __future__ import annotations

from msgspec import Struct, field

from gitops.core.structs import replace
from gitops.inventory.notes import Notes
from gitops.model import InstanceKey, ObjectId, Origin
from gitops.reconcile.health.app_status import Phase, phase_of
from gitops.reconcile.inventory import Inventory
from gitops.rollout.progress import Failure, State, Version

FORMAT = 1


class Address(Struct, frozen=True):
    context: str = ""
    secret: str = ""  # `NAMESPACE/NAME` of the Secret that holds a kubeconfig.

    @property
    def secret_id(self) -> ObjectId | None:
        return ObjectId.parse(f"Secret/{self.secret}") if self.secret else None


class AppRef(Struct, frozen=True, array_like=True):
    """An instance whose inventory is on that cluster, or is about to be saved there."""

    app: str
    cluster: str
    groups: tuple[str, ...]
    path: str | None
    bases: tuple[str, ...]
    objects: int
    has_arrived: bool = True  # It has been Ready there.
    failure: Failure | None = None  # Its rollout failed there. The other clusters that got that commit roll back.
    steps: dict[str, int] = {}  # Its cluster's step, by the App or group that has the rollout.
    passed: Version | None = None  # With steps, the newest version that has ended its soak there.
    has_moved_on: bool = False  # That is not the newest version in Git.

    @property
    def key(self) -> InstanceKey:
        return InstanceKey(self.app, self.cluster)

    @property
    def lineage(self) -> tuple[str, ...]:
        return (*self.groups, self.app)


class ClusterRecord(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    identity: str
    addresses: dict[str, Address]  # By the name of the Cluster.
    origin: Origin
    app_refs: tuple[AppRef, ...] = field(name="tenants")
    # The Clusters that were unreachable while this one was still in Git. None of them is this one under a new name.
    distinct_from: tuple[str, ...] = field(name="beside", default=())


CLUSTER_RECORDS = Notes("cluster", ClusterRecord, FORMAT, "The record of a Cluster")


def app_ref_of(inventory: Inventory, had_arrived: bool = False) -> AppRef:
    has_arrived, objects = had_arrived or phase_of(inventory) == Phase.READY, len(inventory.entries)
    app = AppRef(*inventory.key, inventory.groups, inventory.path, inventory.bases, objects, has_arrived)
    app = replace(app, steps={name: each.step for name, each in inventory.controls.items() if each.step is not None})
    if (progress := inventory.progress) is None:
        return app
    if progress.failure and progress.failure.cluster == inventory.cluster:
        app = replace(app, failure=progress.failure)
    if app.steps and (passed := progress.newest_passed):
        has_moved_on = progress.state != State.HEALTHY or progress.next is not None or progress.is_behind
        app = replace(app, passed=replace(passed, digest="", taken=()), has_moved_on=has_moved_on)
    return app
