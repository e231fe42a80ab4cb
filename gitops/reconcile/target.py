"""What the planner and the executor ask of a state file or a cluster."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from typing import Protocol

from msgspec import Struct

from gitops.core.fieldpath import Pattern, Steps
from gitops.model import GroupKind, InstanceKey, Manifest, ObjectId
from gitops.reconcile.health.rules import Health
from gitops.reconcile.inventory import Inventory
from gitops.reconcile.object_meta import ObjectMeta
from gitops.reconcile.schema.kinds import Kinds
from gitops.reconcile.schema.shape import Schema

# The objects to look at, each with the API version to read it in. Where that is not served, any will do.
Wanted = Mapping[ObjectId, str]


class Unreadable(Struct, frozen=True):
    """Neither present nor absent. Nothing may be concluded from it."""

    why: str

    @property
    def message(self) -> str:
        return f"it cannot be read: {self.why}"


class Write(Struct, frozen=True):
    """One apply. The target works out the details afresh from the live object, which may move on after the plan."""

    id: ObjectId
    manifest: Manifest
    shape: Schema
    carried: tuple[Pattern, ...] = ()  # Fields whose live values are sent in place of the manifest's.
    claimed: tuple[Steps, ...] = ()  # Server defaults that have to go.
    takes_over: bool = False
    adopting: bool = False
    creating: bool = False  # It fails if someone else has made the object since the plan.
    create_only: bool = False  # Then it leaves that object alone, and succeeds.


class Preview(Struct, frozen=True):
    """What a write would do. `before` and `after` are in the same form, fit to be compared."""

    write: Write
    before: Manifest | None
    after: Manifest
    checked: bool  # By the server.
    exact: bool = True  # False where a carried value differs from the manifest's.
    immutable: tuple[str, ...] = ()
    refusal: str = ""
    warnings: tuple[str, ...] = ()
    read_only: bool = False  # It is a prediction, for want of the right to a dry run.


class CascadeScan(Struct, frozen=True):
    objects: list[ObjectMeta]
    unread: dict[GroupKind, str]


OVERRIDES = "steering"  # The role of the one note that is written while someone else holds the lock.
# Given a stored note, gives the one to store. None is no note.
Edit = Callable[[bytes | None], bytes | None]


class EventHandler(Protocol):
    """Is told what changes on a target, on other threads."""

    def sighted(self, id: ObjectId, fingerprint: str) -> None:
        """The fingerprint is empty if the object is gone."""

    def target_changed(self) -> None:
        """Anything may have."""

    def complain(self, message: str) -> None: ...


class Informer(Protocol):
    def follow(self, ids: Collection[ObjectId]) -> None:
        """From now on, changes to just these are reported."""

    def close(self) -> None: ...


class Lock(Protocol):
    def is_held(self) -> bool:
        """Whether a writer has it, or died with it. Writes nothing."""

    def acquire(self, stop: threading.Event | None = None) -> bool:
        """Waits out a dead holder, and raises LockedError for a live one. True if earlier reads may be outdated."""

    def check(self) -> None:
        """Raises LockedError if it has been lost."""

    def release(self) -> None: ...


class Target(Protocol):
    """Methods raise ObjectError for one object and TargetError for all. Absent is None, and is never a guess."""

    @property
    def description(self) -> str: ...

    def identities(self) -> Mapping[str, str]:
        """The UIDs by which the cluster is known, by namespace, as far as they can be read."""

    def version(self) -> str:
        """Of Kubernetes, such as `v1.34.3`."""

    def kinds(self, afresh: bool = False) -> Kinds: ...

    def shape(self, api_version: str, kind: str) -> Schema: ...

    def summaries(self, wanted: Wanted) -> dict[ObjectId, ObjectMeta | Unreadable | None]: ...

    def read(self, wanted: Wanted) -> dict[ObjectId, Manifest | Unreadable | None]: ...

    def find(self, kind: GroupKind, namespace: str) -> list[Manifest] | Unreadable:
        """Every object of a kind, in one namespace or with "" in all."""

    def survey(self, namespaces: Collection[str] | None, only: GroupKind | None = None) -> CascadeScan:
        """Everything in these namespaces, or with None on the whole target."""

    def health(self, live: Manifest) -> Health: ...

    def preview(self, write: Write, live: Manifest | None, ask_server: bool) -> Preview: ...

    def apply(self, write: Write) -> Manifest: ...

    def delete(self, seen: ObjectMeta) -> bool:
        """Deletes that very object, if its mark is as seen. True if it is gone, and False if it is going."""

    def release(self, seen: ObjectMeta) -> None:
        """Removes our mark."""

    def summarise(self, live: Manifest, id: ObjectId) -> ObjectMeta: ...

    def follow(self, handler: EventHandler) -> Informer: ...

    def reload(self) -> None:
        """Forgets whatever it remembers of the objects."""

    def announce(self, project: str, key: InstanceKey, reason: str, message: str, is_warning: bool) -> None:
        """Leaves a Kubernetes Event on the instance's record, if it can."""

    def lock(self, project: str) -> Lock: ...

    def load_records(self, project: str, to_save: bool = True) -> list[Inventory]:
        """Without `to_save` it is only a look, which another thread may take while a run is under way."""

    def save_record(self, record: Inventory) -> None:
        """Fails if it has changed since this target loaded or saved it. One that is not `is_stored` is removed."""

    def batch(self) -> AbstractContextManager[None]:
        """What is saved within it need not be stored until it ends."""

    def load_notes(self, project: str, role: str) -> list[bytes]:
        """Notes are what a project stores besides its records. They need no lock."""

    def revise_note(self, project: str, role: str, name: str, edit: Edit) -> None:
        """By compare-and-swap, so `edit` may be called more than once."""

    def close(self) -> None: ...
