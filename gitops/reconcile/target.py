"""What the pipeline needs from a cluster or a state file. Code takes the narrowest protocol that it can."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol, Self

from msgspec import Struct

from gitops.core.fieldpath import Pattern, Steps
from gitops.model import GroupKind, InstanceKey, Manifest, ObjectId, Resource
from gitops.reconcile.health.verdict import Health, UserRule
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.releases import History, ReleaseId, StoredRevision
from gitops.reconcile.schema.kinds import Kinds, Schema

# The objects to read, each with its API version. If that version is not served, the preferred one is used.
Wanted = Mapping[ObjectId, str]
# Takes a stored note and returns the note to store. None means that there is no note.
Edit = Callable[[bytes | None], bytes | None]

OVERRIDES = "steering"  # The role of the only note that is written while another process holds the lock.


class Unreadable(Struct, frozen=True):
    """A failed read. The object may or may not exist, so it must never be treated as absent."""

    why: str
    is_forbidden: bool = False  # RBAC denies the read, so trying again will not help.
    is_pending: bool = False  # A watcher is still reading or writing it in the background.

    @property
    def message(self) -> str:
        return f"it cannot be read: {self.why}"


class Write(Struct, frozen=True):
    """One apply. The live object may change after the plan, so the target builds the request when it sends it."""

    id: ObjectId
    manifest: Manifest
    schema: Schema
    ignored: tuple[Pattern, ...] = ()  # Ignored fields: their live values are sent instead of the manifest's.
    # Live fields that stand in the way of Git's, and so are removed: stale defaults, and other clients' edits.
    displaced: tuple[Steps, ...] = ()
    applied_fields: str = ""  # The inventory's record of the fields that the last apply set.
    disowned: tuple[Steps, ...] = ()  # Fields that a create sets, but that we do not go on to manage.
    has_repeated_keys: bool = False  # Server-side apply would reject it, so the target merges it itself.
    takes_over: bool = False
    adopting: bool = False
    creating: bool = False  # Fail if someone else has created the object since the plan.
    create_only: bool = False  # In that case, leave the object alone and succeed.


class Preview(Struct, frozen=True):
    """What a write would do. `before` and `after` are normalised in the same way, so they can be compared."""

    write: Write
    before: Manifest | None
    after: Manifest
    checked: bool  # By the server.
    exact: bool = True  # False if an ignored field's live value differs from the manifest's.
    immutable: tuple[str, ...] = ()
    refusal: str = ""
    warnings: tuple[str, ...] = ()
    read_only: bool = False  # Predicted locally, because RBAC forbids the dry run.
    may_pass_later: bool = False  # The refusal is a fault of the server or of a webhook.


class CascadeScan(Struct, frozen=True):
    objects: list[ObjectMeta]
    unread: dict[GroupKind, Unreadable]  # The kind is empty for a whole API group that does not answer.


class EventHandler(Protocol):
    """Receives a target's changes. It is called from other threads."""

    def on_object(self, id: ObjectId, fingerprint: str) -> None:
        """The fingerprint is empty if the object is gone."""

    def on_resync(self) -> None:
        """Any object may have changed."""

    def on_warning(self, message: str) -> None: ...


class Informer(Protocol):
    def follow(self, ids: Collection[ObjectId]) -> None:
        """Replaces the set of objects whose changes are reported."""

    def close(self) -> None: ...


class Lock(Protocol):
    def is_held(self) -> bool:
        """Whether another writer holds the lock, or died holding it. Writes nothing."""

    def is_held_by_watcher(self) -> bool: ...

    def acquire(self, stop: threading.Event | None = None) -> bool:
        """Waits for a dead holder to expire, and raises LockedError for a live one. True if earlier reads are stale."""

    def check(self) -> None:
        """Raises LockedError if the lock has been lost."""

    def release(self) -> None: ...


class ReleaseStore(Protocol):
    """The Secrets in which a cluster keeps Helm releases."""

    def histories(self, ids: Collection[ReleaseId]) -> dict[ReleaseId, History | Unreadable]: ...

    def load(self, id: ReleaseId, number: int) -> bytes: ...

    def missing_right(self, id: ReleaseId) -> str:
        """Why the release could not be written, or "" if it could. It writes nothing."""

    def save(self, id: ReleaseId, revision: StoredRevision, body: bytes) -> StoredRevision:
        """Fails if the Secret has changed since `revision.version`."""

    def delete(self, id: ReleaseId, revision: StoredRevision) -> None: ...


class Caller(Struct, frozen=True):
    user: str
    groups: tuple[str, ...]


class TargetReader(Protocol):
    """What the planner reads. None means that an object is known to be absent.

    In all of these protocols, ObjectError means that one object failed, and TargetError that the target is unusable.
    """

    releases: ReleaseStore | None = None  # Only a cluster stores releases.

    def as_account(self, account: str) -> Self:
        """The same target, with the rights of a service account. An empty name means the run's own."""
        return self

    def caller(self) -> Caller | None:
        """The user and groups that the target authenticates this client as. None if that is unknown."""
        return None

    def kinds(self, refresh: bool = False) -> Kinds: ...

    def schema(self, api_version: str, kind: str) -> Schema: ...

    def read_metadata(self, wanted: Wanted) -> dict[ObjectId, ObjectMeta | Unreadable | None]: ...

    def read(self, wanted: Wanted) -> dict[ObjectId, Manifest | Unreadable | None]: ...

    def find(self, kind: GroupKind, namespace: str, api_version: str = "") -> list[Manifest] | Unreadable:
        """Lists a kind in one namespace, or in all namespaces if `namespace` is empty."""

    def scan(self, namespaces: Collection[str] | None, only: GroupKind | None = None) -> CascadeScan:
        """Lists every object in these namespaces, or on the whole target if `namespaces` is None."""

    def metadata_of(self, live: Manifest, id: ObjectId) -> ObjectMeta: ...

    def health(self, live: Manifest) -> Health: ...

    def preview(self, write: Write, live: Manifest | None, ask_server: bool) -> Preview: ...


class TargetWriter(TargetReader, Protocol):
    """What the applier writes."""

    def apply(self, write: Write) -> Manifest: ...

    def delete(self, planned: ObjectMeta) -> bool:
        """Deletes the object with this UID, unless its owner has changed. True if it is gone, False if terminating."""

    def delete_without_dependents(self, planned: ObjectMeta) -> bool:
        """Like `delete`, but what the object owns stays."""

    def resize_claim(self, id: ObjectId, size: str, owner: ObjectId) -> None:
        """`owner` is the StatefulSet."""

    def orphan(self, planned: ObjectMeta) -> None:
        """Orphans the object by removing our owner annotation."""

    def hand_over(self, planned: ObjectMeta, manager: str) -> None:
        """Orphans the object, and makes another tool the manager of the fields that were ours."""
        self.orphan(planned)


class ProjectStore(Protocol):
    """What a project stores on a target besides its objects: the lock, inventories, notes and Events."""

    def lock(self, project: str, is_watcher: bool = False) -> Lock: ...

    def load_inventories(self, project: str, for_update: bool = True) -> list[Inventory]:
        """With `for_update` false, later saves are unaffected, so another thread may call this during a run."""

    def save_inventory(self, inventory: Inventory) -> None:
        """Fails if the stored copy has changed since this target loaded or saved it. Removes it unless `is_stored`."""

    def batch(self) -> AbstractContextManager[None]:
        """Lets the target delay saves until the block ends."""
        return nullcontext()

    def load_notes(self, project: str, role: str) -> list[bytes]:
        """Notes are a project's stored documents other than inventories. They need no lock."""

    def update_note(self, project: str, role: str, name: str, edit: Edit) -> None:
        """Saves by compare-and-swap, so `edit` may be called more than once."""

    def record_event(self, project: str, key: InstanceKey, reason: str, message: str, is_warning: bool) -> None:
        """Records a Kubernetes Event on the instance's inventory, best effort. Only a cluster has Events."""
        return


class Target(TargetWriter, ProjectStore, Protocol):
    description: str

    def identities(self) -> Mapping[str, str]:
        """The namespace UIDs that identify the cluster, by namespace. Unreadable ones are left out."""

    def version(self) -> str:
        """The Kubernetes version, such as `v1.34.3`."""

    def hide_secrets_of(self, resources: Mapping[ObjectId, Resource]) -> None:
        """From now on, their secret values are hidden in all text that the target returns."""
        return

    def use_health_rules(self, rules: Sequence[UserRule]) -> None:
        return

    def has_health_rule(self, id: ObjectId) -> bool:
        return False

    def probe(self, project: str, timeout: float) -> None:
        """Makes one cheap request. Raises TargetError if the target does not answer it."""
        return

    def follow(self, handler: EventHandler) -> Informer: ...

    def reload(self) -> None:
        """Drops any cached objects."""
        return

    def close(self) -> None:
        return
