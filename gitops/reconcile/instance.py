"""An instance: one App on one cluster."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from gitops.core.hooks import HookRules
from gitops.core.structs import replace
from gitops.errors import Problem
from gitops.model import InstanceKey, Location, Manifest, ObjectId, Origin, Resource
from gitops.reconcile.inventory import Installation, Inventory, Package
from gitops.reconcile.releases import ChartRelease
from gitops.reconcile.sync_policy import SyncPolicy
from gitops.reconcile.tenancy import Tenancy
from gitops.rollout.controls import Controls
from gitops.rollout.pins import VersionPin
from gitops.rollout.progress import State
from gitops.rollout.rollout import Rollout

InstanceState = Literal["rendered", "failed", "suspended"]


class Offered(NamedTuple):
    versions: tuple[str, ...]
    channels: Mapping[str, str]


class RenderMetadata(Struct, kw_only=True):
    """What rendering finds out besides the manifests. A `RenderedApp` collects it, and hands it to its `Instance`."""

    skipped_files: frozenset[str] = frozenset()
    fetched: dict[str, str] = {}  # By remote source, the digest that it resolved to.
    bases: tuple[str, ...] = ()  # The kustomizations and charts outside its folder that it builds on.
    absorbed: Collection[str] = ()  # The files and build roots that are rendered only as inputs of another build root.
    installation: Installation | None = None
    releases: tuple[ChartRelease, ...] = ()
    package: Package | None = None
    hook_rules: HookRules = HookRules()
    left_out: frozenset[ObjectId] = frozenset()  # In Git, but part of Flux or Argo CD, and so never applied or deleted.
    implied_namespaces: frozenset[str] = frozenset()  # Flux's or Argo CD's own, which are created if they are needed.
    definition: str = ""  # For an object of Flux or Argo CD, a digest of its spec and of the objects that it reads.
    failed_inputs: str = ""  # If it failed, a digest of all that it would deploy from. Empty if that is unknown.
    suspended_files: frozenset[str] = frozenset()  # The paths that it would read, if it were not suspended.
    offers: Mapping[str, Offered] = {}  # The packages of a Catalog.
    payload: Any = None  # What the target needs besides the manifest: the files of an Asset.

    def render_metadata(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in RenderMetadata.__struct_fields__}


class Instance(RenderMetadata, frozen=True):  # type: ignore[misc]
    """Only a rendered instance can be pruned. What a failed or suspended one wants is unknown."""

    key: InstanceKey
    origin: Origin
    resources: tuple[Resource, ...]
    state: InstanceState = "rendered"
    problems: tuple[Problem, ...] = ()  # Why it failed.
    path: str | None = None  # Its folder, if that is in the repository.
    spec_digest: str = ""  # Of the settings that decide what it renders.
    build_root_of: Mapping[ObjectId, str] = {}  # The kustomization or chart that renders each object.
    groups: tuple[str, ...] = ()  # The Apps that own it, the outermost first.
    takes_moves: bool = True  # Whether an object that another instance has dropped could have moved here.
    suspended_ids: frozenset[ObjectId] = frozenset()  # What it would render, if it were not suspended.
    hands_off_ids: frozenset[ObjectId] = frozenset()  # In Git, but marked so that Flux would not apply them.
    shared_with: Mapping[ObjectId, tuple[str, ...]] = {}  # The other Apps that have an identical copy of an object.
    # Its objects that such an App applies. True unless that App depends on this one, which then cannot wait for it.
    held_by_others: Mapping[ObjectId, bool] = {}
    poll_interval: float | None = None  # For a target that cannot be watched. 0 means `--interval`.
    has_fleet: bool = False  # It is the source itself, and some of its Apps are on other clusters.
    removal_hold: str = ""  # Why it may only seem to have been removed.
    failed_group: str = ""  # It only counts as suspended, because this group failed and may still define it.
    unmatched: str = ""  # It is removed because this App, itself or its group, no longer matches any Cluster.
    location: Location | None = None  # Where its App is declared.
    depends_on: tuple[str, ...] = ()
    health_checks: tuple[ObjectId, ...] | None = None  # Its dependents wait for these, and not for all its objects.
    child_waves: Mapping[str, int] = {}  # The sync wave of each Application that it deploys.
    creates_namespace: bool = False
    is_empty: bool = False  # Its source renders nothing, which is usually a mistake.
    is_removed: bool = False  # It has left Git, or is being destroyed.
    delete_hooks: tuple[Resource, ...] = ()  # Only if it is removed.
    policy: SyncPolicy = SyncPolicy()
    tenancy: Tenancy | None = None  # Only while it is in Git. `policy` has what outlasts that.
    controls: Controls = Controls()
    content: bytes = b""  # With a rollout setting, a digest of its manifests as they were rendered.
    as_rendered: tuple[Resource, ...] = ()  # Only if planning has added to its manifests.
    pin: VersionPin | None = None  # Why it is rendered from another commit.
    unpinned: Instance | None = None  # If so, what the newest commit has for it.

    @property
    def lineage(self) -> tuple[str, ...]:
        return (*self.groups, self.key.app)

    @property
    def step_givers(self) -> tuple[str, ...]:
        """The Apps whose steps it follows. Only a native App follows those of its groups."""
        return (self.key.app,) if self.key.is_deployer else self.lineage

    @property
    def is_tracked(self) -> bool:
        """Whether its rollouts are followed. A watcher enforces what a failed App last rendered, and gates that too."""
        return self.controls.is_on and (self.state == "rendered" or bool(self.resources))

    def rollout(self, inventory: Inventory) -> Rollout:
        progress = inventory.progress
        return Rollout(inventory.project, self.key, self.controls, self.content, inventory.salt, progress, self.pin)

    @property
    def is_rolled_back_by_hand(self) -> bool:
        return self.pin is not None and self.pin.reason == "rollback"

    def is_gone(self, inventory: Inventory) -> bool:
        """Whether it has left Git, and nothing of it is left."""
        return self.is_removed and not inventory.is_stored

    def soaks_removal(self, inventory: Inventory) -> bool:
        """Whether it has left Git, and later steps have yet to wait for that to soak."""
        if not (self.is_removed and self.controls.soak):
            return False
        progress = inventory.progress
        return not (
            progress and progress.state == State.HEALTHY and progress.current.digest == self.rollout(inventory).digest
        )

    @property
    def outside_checks(self) -> list[ObjectId]:
        """The objects in `health_checks` that it does not deploy."""
        own = {resource.id for resource in self.resources} if self.health_checks else ()
        return [id for id in self.health_checks or () if id not in own]

    def apps_of(self, id: ObjectId) -> tuple[str, ...]:
        """Its lineage, and the other Apps that have the object."""
        return (*self.lineage, *self.shared_with.get(id, ()))

    def is_redefined(self, inventory: Inventory | None) -> bool:
        """Whether Flux or Argo CD would need its group to sync before it got this spec."""
        return bool(self.definition) and not (inventory and inventory.definition == inventory.salted(self.definition))

    def stable_content(self) -> list[tuple[ObjectId, Manifest | str]]:
        """Its manifests by ID. Where two renders of a chart can differ, a digest of its inputs stands for them."""
        varying = [release for release in self.releases if release.content]
        covered = {id for release in varying for id in release.objects}
        content: list[tuple[ObjectId, Manifest | str]] = [
            (id, manifest) for id, manifest, _ in self.as_rendered or self.resources if id not in covered
        ]
        content += [(release.id._replace(name="").secret(0), release.content) for release in varying]
        return sorted(content, key=lambda pair: pair[0])


def removed_instance(inventory: Inventory, origin: Origin) -> Instance:
    """For an inventory whose App is not in the source."""
    return Instance(inventory.key, origin, (), is_removed=True, path=inventory.path, groups=inventory.groups)


def suspended_instance(inventory: Inventory, origin: Origin) -> Instance:
    """For an inventory whose App may or may not still be wanted."""
    return replace(removed_instance(inventory, origin), state="suspended", is_removed=False)


def with_source_of(inventory: Inventory, instance: Instance) -> Inventory:
    """Records in the inventory what the instance was rendered from."""
    return replace(
        inventory,
        path=instance.path,
        bases=instance.bases,
        fetched=dict(instance.fetched),
        groups=instance.groups,
        installation=instance.installation,
        package=instance.package,
    )
