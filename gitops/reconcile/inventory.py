"""What an instance has applied. It is stored on the target, and holds no manifests. See docs/formats.md."""

from __future__ import annotations

from datetime import datetime
from hashlib import blake2b
from typing import TypeVar

import msgspec
from msgspec import Struct

from gitops.core import marks
from gitops.errors import StorageError
from gitops.model import InstanceKey, Manifest, ObjectId, Origin, encode

FORMAT = 1

T = TypeVar("T")


class InventoryEntry(Struct, frozen=True, array_like=True, gc=False):
    """Stored as an array, so a new field goes last and has a default."""

    id: ObjectId
    api_version: str
    file: str
    origins: tuple[int, ...]  # Into the record's: the one that made it, and the one that it has since moved to.
    needs: tuple[str, ...] = ()  # A deleted file cannot say in which order its objects go.
    uid: str = ""  # Empty while a create may or may not have happened.
    digest: str = ""
    fingerprint: str = ""
    kept: bool = False  # For a create-only object, which an annotation added later never reaches.
    mass_held: bool = False  # The objects that the same commit added must not make the next run judge it smaller.
    ran: str = ""  # For a hook, the round in which it last succeeded.
    owed: str = ""  # The round in which it is yet to. `uid` is then that of the attempt that is under way.
    is_delete_hook: bool = False
    unit: str = ""  # The kustomization or chart that rendered it.


class Revision(Struct, frozen=True):
    commit: str = ""
    # Abbreviated, newest first. A clone that has never fetched `commit` can still find itself here.
    ancestors: tuple[str, ...] = ()


class Condition(Struct, frozen=True):
    type: str
    status: bool
    reason: str
    message: str = ""


class Installation(Struct, frozen=True):
    """What makes a Helm release that release. A change to any of it is a reinstall."""

    chart: str
    repository: str
    name: str
    namespace: str


class Package(Struct, frozen=True):
    catalog: str
    name: str
    version: str
    channel: str  # Empty if it was chosen by version.
    digest: str


class HistoryEntry(Struct, frozen=True):
    """One that changed something."""

    token: str  # The same on every cluster that it reached, and for each of its passes.
    trigger: str  # apply, watch, repair, rollback or destroy.
    commit: str
    time: datetime
    counts: dict[str, int]  # Of what was done, by verb, and of what was not, by result.
    result: str  # converged, held, interrupted or failed.


class Inventory(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    project: str
    app: str = ""
    cluster: str = ""
    identities: dict[str, str] = {}
    salt: str
    revision: Revision = Revision()
    conditions: tuple[Condition, ...] = ()
    attempted: str = ""  # The commit that was tried last, which may be broken.
    applied: str = ""  # The last commit that converged.
    path: str | None = None  # The App's folder.
    bases: tuple[str, ...] = ()
    fetched: dict[str, str] = {}  # By place, the digest that it resolved to.
    groups: tuple[str, ...] = ()  # Those that own it, the outermost first.
    installation: Installation | None = None
    package: Package | None = None
    stays: bool = False  # Even with no entries: it is in Git, or something that it owns is left.
    history: tuple[HistoryEntry, ...] = ()  # Only in the source's own record. The newest is first.
    origins: tuple[Origin, ...] = ()
    entries: tuple[InventoryEntry, ...] = ()

    @property
    def key(self) -> InstanceKey:
        return InstanceKey(self.app, self.cluster)

    @property
    def is_stored(self) -> bool:
        return bool(self.entries) or self.stays

    def digest(self, manifest: Manifest) -> str:
        return blake2b(
            encode(marks.without_generated(manifest)), digest_size=10, key=self.salt.encode()[:64]
        ).hexdigest()


class _Header(Struct):
    format: int


def check_format(data: bytes | msgspec.Raw, newest: int, name: str) -> None:
    """Raises msgspec.DecodeError where the data has no format at all."""
    found = msgspec.json.decode(data, type=_Header).format
    if found > newest:
        raise StorageError(f"{name} has format {found}, and this gitops reads up to format {newest}. Upgrade gitops.")


def decode_stored(data: bytes | msgspec.Raw, form: type[T], newest: int, name: str) -> T:
    try:
        check_format(data, newest, name)
        return msgspec.json.decode(data, type=form)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise damaged(name, str(error)) from None


def decode_record(data: bytes | msgspec.Raw, name: str) -> Inventory:
    record = decode_stored(data, Inventory, FORMAT, name)
    if not all(
        entry.origins and 0 <= min(entry.origins) <= max(entry.origins) < len(record.origins)
        for entry in record.entries
    ):
        raise damaged(name, "an entry names an unknown origin")
    return record


def damaged(name: str, cause: str) -> StorageError:
    return StorageError(
        f"{name} is damaged: {cause}. Nothing was changed.\n"
        "Restore it, or remove it and apply again. Objects that have left Git since the last apply then stay."
    )
