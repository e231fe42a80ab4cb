"""The inventory: the objects that an instance has applied. It holds no manifests. See docs/formats.md."""

from __future__ import annotations

from datetime import datetime
from hashlib import blake2b
from typing import TypeVar

import msgspec
from msgspec import Struct

from gitops.core import hidden_names
from gitops.errors import StorageError
from gitops.model import InstanceKey, Manifest, ObjectId, Origin, encode
from gitops.reconcile.releases import ReleaseId
from gitops.reconcile.sync_policy import RemovalPolicy
from gitops.rollout.controls import AppControls
from gitops.rollout.progress import Progress, Version

FORMAT = 1

T = TypeVar("T")


class InventoryEntry(Struct, frozen=True, array_like=True, gc=False):
    """Stored as an array, so a new field goes last and has a default."""

    id: ObjectId
    api_version: str
    file: str
    origins: tuple[int, ...]  # Indexes into `Inventory.origins`: where it was created, and where it has moved since.
    needs: tuple[str, ...] = ()  # Gives the delete order once the manifest is gone.
    uid: str = ""  # Empty until the create is confirmed.
    digest: str = ""
    fingerprint: str = ""
    kept: bool = False  # Set for a create-only object, whose live copy never gets a keep annotation added later.
    mass_held: bool = False  # Keeps a MassDelete hold in place when new objects make the project larger.
    ran: str = ""  # For a hook, the round in which it last succeeded.
    # For a hook, the round, occasion and phase in which it has yet to succeed. `uid` is then that of the attempt.
    owed: str = ""
    is_delete_hook: bool = False
    unit: str = ""  # The kustomization or chart that rendered it.
    # For a generated Secret that left Git: the claims that need it. Their link to it may go with their workload.
    claims: tuple[str, ...] = ()
    applied_fields: str = ""  # See `diff/applied_fields.py`.
    successors: tuple[ObjectId, ...] = ()  # For a workload that left Git: those that must be healthy before it goes.
    ending: str = ""  # For a Job with a TTL. See `health/expiring_jobs.py`.
    shared_with: tuple[str, ...] = ()  # The other Apps that define it too.
    shown_as: tuple[str, ...] = ()  # Its namespace and name as they are printed, if either holds a secret value.
    account: str = ""  # The service account of the App that last wanted it.


class Revision(Struct, frozen=True):
    commit: str = ""
    # Abbreviated, newest first. They let a stale clone that has never fetched `commit` see that it is behind.
    ancestors: tuple[str, ...] = ()


class Condition(Struct, frozen=True):
    type: str
    status: bool
    reason: str
    message: str = ""


class Installation(Struct, frozen=True):
    """The identity of a Helm release. Changing any field needs a reinstall."""

    chart: str
    repository: str
    name: str
    namespace: str
    storage_namespace: str = ""  # Empty if it is `namespace`.


class InventoryRelease(Struct, frozen=True):
    """A release whose Secrets this instance has written, or is about to write."""

    id: ReleaseId
    unit: str  # That of its objects' entries.


class Package(Struct, frozen=True):
    catalog: str
    name: str
    version: str
    channel: str  # Empty if it was chosen by version.
    digest: str


class HistoryEntry(Struct, frozen=True):
    """A run that changed something, or tried to."""

    token: str  # Identifies the run across its clusters and passes.
    trigger: str  # apply, watch, repair, rollback or destroy.
    commit: str
    time: datetime
    counts: dict[str, int]  # Finished changes by verb, and the others by result.
    result: str  # converged, held, interrupted or failed. With `terminating`, the first is shown as waiting.
    subject: str = ""  # Of the commit.
    message: str = ""  # Why it did not converge.
    changes: tuple[tuple[str, str, str], ...] = ()  # The first few, each as ID, verb and result.
    notes: tuple[str, ...] = ()  # Approvals, ignored windows, soak times and the cause of a rollback.
    holds: int = 0  # The changes that waited for a person or a window. Once they go on, that is a new entry.
    terminating: tuple[str, ...] = ()  # The objects that it deleted, and that are still there.


class DeployedCommit(Struct, frozen=True, omit_defaults=True):
    """The newest commit at which all of an instance's changes were written, whether or not it became healthy."""

    commit: str = ""
    spec: str = ""  # A salted digest of its spec at that commit.
    behind_since: datetime | None = None  # When a newer commit was first tried, and was not written in full.
    has_edits: bool = False  # It was applied from a working tree with uncommitted edits.


class Inventory(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    project: str
    app: str = ""
    cluster: str = ""
    identities: dict[str, str] = {}
    salt: str
    revision: Revision = Revision()
    conditions: tuple[Condition, ...] = ()
    attempted: str = ""  # The last commit that was tried, which may be broken.
    applied: str = ""  # The last commit that converged.
    path: str | None = None  # The App's folder.
    bases: tuple[str, ...] = ()
    fetched: dict[str, str] = {}  # For each remote source, the digest that it resolved to.
    groups: tuple[str, ...] = ()  # The groups that own the App, outermost first.
    installation: Installation | None = None
    releases: tuple[InventoryRelease, ...] = ()
    package: Package | None = None
    policy: RemovalPolicy = RemovalPolicy()
    controls: dict[str, AppControls] = {}  # By App: its own, and those of its groups.
    definition: str = ""  # See `Instance`. It is salted, as is the next.
    failed_inputs: str = ""  # As they were when the project last had nothing to delete.
    stays: bool = False  # Store it even with no entries, because the App is in Git or still has children.
    history: tuple[HistoryEntry, ...] = ()  # Newest first. Only the root inventory has it.
    # By instance. Only the root inventory has it, so that a commit costs one write and not one for each App.
    commits: dict[str, DeployedCommit] = {}
    progress: Progress | None = None  # Only with a rollout setting.
    origins: tuple[Origin, ...] = ()
    entries: tuple[InventoryEntry, ...] = ()

    @property
    def key(self) -> InstanceKey:
        return InstanceKey(self.app, self.cluster)

    @property
    def is_stored(self) -> bool:
        return bool(self.entries or self.releases) or self.stays

    @property
    def deployed(self) -> Version:
        return self.progress.current if self.progress else Version(self.applied, "", self.fetched)

    def deployed_commit(self, other: Inventory) -> DeployedCommit:
        """For the root inventory. A new instance is as at the last commit without it."""
        if found := self.commits.get(str(other.key)):
            return found
        return DeployedCommit(other.deployed.commit or self.commits.get("", DeployedCommit()).commit)

    def digest(self, manifest: Manifest) -> str:
        return blake2b(encode(manifest), digest_size=10, key=self.salt.encode()[:64]).hexdigest()

    def salted(self, digest: str) -> str:
        return digest and self.digest({"": digest})


class _Header(Struct):
    format: int


def check_format(data: bytes | msgspec.Raw, newest: int, name: str) -> None:
    """Raises StorageError for a newer format, and msgspec.DecodeError if the data has no format field."""
    found = msgspec.json.decode(data, type=_Header).format
    if found > newest:
        raise StorageError(f"{name} has format {found}, and this gitops reads up to format {newest}. Upgrade gitops.")


def decode_stored(data: bytes | msgspec.Raw, form: type[T], newest: int, name: str) -> T:
    try:
        check_format(data, newest, name)
        return msgspec.json.decode(data, type=form)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise damaged(name, str(error)) from None


def decode_inventory(data: bytes | msgspec.Raw, name: str) -> Inventory:
    inventory = decode_stored(data, Inventory, FORMAT, name)
    for entry in inventory.entries:
        if not entry.origins or min(entry.origins) < 0 or max(entry.origins) >= len(inventory.origins):
            raise damaged(name, "an entry names an unknown origin")
        if entry.shown_as:
            hidden_names.register(entry.id.namespace, entry.shown_as[0])
            hidden_names.register(entry.id.name, entry.shown_as[-1])
    return inventory


def damaged(name: str, cause: str) -> StorageError:
    return StorageError(
        f"{name} is damaged: {cause}. Nothing was changed.\n"
        "Restore it, or remove it and apply again. Objects that have left Git since the last apply then stay."
    )
