"""A plan under construction, with its inputs. Every planning step and every guard works on this."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from msgspec import Struct, field

from gitops.core import metadata
from gitops.core.reasons import WarningReason
from gitops.model import SECRET, InstanceKey, Location, Manifest, Notice, ObjectId, Origin
from gitops.reconcile.changes import Change, Hold, Policy, Verb, VolumeGrowth
from gitops.reconcile.desired import Desired, Inventories, Reinstalls, WantedRelease, reinstalls_of
from gitops.reconcile.diff.fields import FieldChange
from gitops.reconcile.diff.moved_secrets import SecretValues
from gitops.reconcile.health.expiring_jobs import failure_in
from gitops.reconcile.instance import Instance
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.releases import History, ReleaseId
from gitops.reconcile.target import CascadeScan, Preview, Unreadable


class Succession(NamedTuple):
    """Editing a ConfigMap or Secret with a hash in its name creates a new one. The old one stays while pods use it."""

    successor: ObjectId
    fields: tuple[FieldChange, ...]
    in_use: str  # What still uses the old object, if anything.
    is_edit: bool  # A generator is known to have made both, so the delete and the create count as one edit.


class Contested(NamedTuple):
    """Something that only one object can have. An object that has left Git holds it, and another one needs it."""

    holder: ObjectId
    successor: ObjectId
    what: str


class LiveDeployer(NamedTuple):
    id: ObjectId
    how_to_stop: str  # Empty if it is stopped.


class Observed(Struct):
    """What was read from the target. Planning knows nothing else about it."""

    live: dict[ObjectId, ObjectMeta | Unreadable | None] = {}
    # A live object with no preview is unchanged since the last apply, or is create-only.
    previews: dict[ObjectId, Preview] = {}
    objects: dict[ObjectId, Manifest] = {}  # The live side of each preview.
    active_controllers: dict[ObjectId, str] = {}  # For each active Flux or Argo CD object, how to suspend it.
    deployers: dict[InstanceKey, LiveDeployer] = {}  # Those that still stand for an App, or would create it.
    cascade_scan: CascadeScan = field(default_factory=lambda: CascadeScan([], {}))  # What deletes could cascade to.
    successions: dict[ObjectId, Succession] = {}  # By the object that was removed from Git.
    claims: dict[ObjectId, list[ObjectId] | Unreadable] = {}  # For a Secret that loses a password, its volumes.
    regenerated: set[ObjectId] = set()  # Secrets that someone deleted with their release, as `helm uninstall` does.
    releases: dict[ReleaseId, History | Unreadable] = {}
    growths: dict[ObjectId, VolumeGrowth] = {}  # By StatefulSet.
    endings: dict[ObjectId, str] = {}  # Of the applied Jobs that have a TTL.
    contested: list[Contested] = []
    # For each binding or ServiceAccount that has left Git, its users and groups. Our own are left out.
    subjects: dict[ObjectId, set[str]] = {}
    earlier_hooks: dict[ObjectId, Manifest] = {}  # In a review, each as the base has it.

    def present(self, id: ObjectId) -> ObjectMeta | None:
        return live if isinstance(live := self.live.get(id), ObjectMeta) else None

    def is_absent(self, id: ObjectId) -> bool:
        return id in self.live and self.live[id] is None

    def failure_of_expired(self, id: ObjectId) -> str:
        """The message for a Job that failed and was then removed by its TTL, or ""."""
        return failure_in(self.endings.get(id, "")) if self.is_absent(id) else ""

    def history(self, id: ReleaseId) -> History:
        """Empty also if it cannot be read."""
        history = self.releases.get(id, ())
        return () if isinstance(history, Unreadable) else history

    def dropped_passwords(self, id: ObjectId) -> list[str]:
        """The keys of a Secret that hold a chart's random values, and whose values its update would remove."""
        live, preview = self.present(id), self.previews.get(id)
        if not (live and live.is_generated and preview and preview.before):
            return []
        before, after = (side.get("data") or {} for side in (preview.before, preview.after))
        keys = (str(path[-1]) for path in metadata.paths_in(self.objects.get(id), metadata.GENERATED))
        return [key for key in keys if key in before and key not in after and before[key] not in after.values()]


class DraftPlan(Struct, dict=True):
    desired: Desired
    inventories: Inventories
    observed: Observed
    policy: Policy
    # The planning steps fill in the rest. `Plan` describes the fields of the same name.
    changes: dict[ObjectId, Change] = {}
    cascades: dict[ObjectId, list[ObjectMeta]] = {}  # For each delete or replace, what would be deleted with it.
    warnings: list[Notice] = []
    forgotten: set[ObjectId] = set()
    in_the_way: set[ObjectId] = set()  # They have to be deleted before a write can work.
    trying: set[InstanceKey] = set()  # Of those on trial, the ones with more than deletes since they were healthy.
    lingering: set[ObjectId] = set()
    unpruned: set[ObjectId] = set()  # They have left Git, and stay because of `prune: false`.
    on_failure: list[Change] = []
    deleted_first: dict[ObjectId, list[ObjectId]] = {}  # For a write, the objects that hold what it needs.
    occasions: dict[ReleaseId, str] = {}  # For each release that is not deployed yet, which hooks it runs.
    held_releases: set[ReleaseId] = set()
    elsewhere: dict[InstanceKey, str] = {}  # With what manages each.
    _secrets: dict[str, SecretValues] = {}

    def put(self, change: Change) -> None:
        """Adds a change, or replaces the one for the same object."""
        self.changes[change.id] = change

    def warn(
        self,
        reason: WarningReason,
        message: str,
        id: ObjectId | None,
        cause: ObjectId | None = None,
        location: Location | None = None,
    ) -> None:
        self.warnings.append(Notice(reason, message, id, location, cause=cause))

    def secrets_in(self, namespace: str) -> SecretValues:
        """The values of the Secrets that Git has there."""
        if namespace not in self._secrets:
            resources = self.desired.graph.resources
            self._secrets[namespace] = SecretValues(
                resources[id].manifest for id in self._secret_ids.get(namespace, ())
            )
        return self._secrets[namespace]

    @cached_property
    def _secret_ids(self) -> dict[str, list[ObjectId]]:
        found: dict[str, list[ObjectId]] = {}
        for id in self.desired.graph.resources:
            if id.group_kind == SECRET:
                found.setdefault(id.namespace, []).append(id)
        return found

    def with_verb(self, *verbs: Verb) -> list[Change]:
        return [change for change in self.changes.values() if change.verb in verbs]

    def instance(self, change: Change) -> Instance:
        return self.desired.by_key[change.instance]

    def removal_hold(self, id: ObjectId) -> Hold | None:
        """The hold on deleting or orphaning the object, if there is one so far."""
        change = self.changes.get(id)
        return change.hold if change and change.verb in (Verb.DELETE, Verb.ORPHAN) else None

    @cached_property
    def unsettled(self) -> dict[ReleaseId, WantedRelease]:
        """The releases whose wanted revision is not the deployed one."""
        wanted = self.desired.releases.items()
        return {id: each for id, each in wanted if not each.revision.is_deployed_in(self.observed.history(id))}

    @cached_property
    def unsettled_by_secret(self) -> dict[ObjectId, WantedRelease]:
        return {id: wanted for wanted in self.unsettled.values() for id in wanted.release.secrets}

    @cached_property
    def missing_delete_hooks(self) -> dict[InstanceKey, set[ObjectId]]:
        """The delete hooks that are due and cannot be run: those of a removed App, or of a chart that left its App."""
        missing: dict[InstanceKey, set[ObjectId]] = {}
        removed_units = {
            (instance.key, release.unit) for instance, release in self.inventories.unwanted_releases(self.desired)
        }
        for instance in self.desired.instances:
            if not instance.is_removed and all(key != instance.key for key, _ in removed_units):
                continue
            for entry in self.inventories.by_instance[instance.key].entries:
                if not entry.is_delete_hook or entry.id in self.desired.instance_of:
                    continue
                if instance.is_removed:
                    is_missing = all(hook.id != entry.id for hook in instance.delete_hooks)
                else:
                    is_missing = (instance.key, entry.unit) in removed_units and instance.key not in self.reinstalls
                if is_missing:
                    missing.setdefault(instance.key, set()).add(entry.id)
        return missing

    @cached_property
    def reinstalls(self) -> Reinstalls:
        return reinstalls_of(self.desired, self.inventories)

    @cached_property
    def unrendered(self) -> list[Instance]:
        """The failed and suspended Apps that an object could have moved to."""
        return [other for other in self.desired.instances if other.state != "rendered" and other.takes_moves]

    @cached_property
    def other_origins(self) -> dict[ObjectId, Origin]:
        """For each unwanted object that was never applied from this run's origin: where it was last applied from."""
        found = {}
        for id in self.inventories.unwanted_ids(self.desired):
            inventory, entry = self.inventories.entries[id]
            origins = [inventory.origins[index] for index in entry.origins]
            if not any(origin.matches(self.desired.by_key[inventory.key].origin) for origin in origins):
                found[id] = origins[-1]
        return found

    @cached_property
    def delete_counts(self) -> tuple[int, int]:
        """How many objects are deleted for good, and how many the project has. Valid once all deletes are added."""
        reinstalled = set(self.reinstalls.values())
        deletes = (change for change in self.with_verb(Verb.DELETE) if change.instance not in reinstalled)
        total = sum(not self.observed.is_absent(id) for id in self.inventories.entries)
        return sum(1 for change in deletes if change.live and not change.counterpart), total
