"""The state file on disk: its format, and writes that are whole or not at all. See docs/formats.md."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from gitops.errors import StorageError
from gitops.model import InstanceKey, Manifest, ObjectId
from gitops.reconcile.inventory import Inventory, check_format, damaged, decode_record

FORMAT = 1
DEFAULT_FOLDER = ".gitops"

Stamp = tuple[int, int, int] | None


class Section(Struct):
    """What one cluster would hold."""

    records: dict[tuple[str, InstanceKey], Inventory] = {}  # By project, too.
    objects: dict[ObjectId, Manifest] = {}


class State(Struct):
    salt: str = field(default_factory=lambda: os.urandom(16).hex())
    sections: dict[str, Section] = field(default_factory=lambda: {"": Section()})  # The home cluster's has no name.
    notes: dict[str, bytes] = {}  # By `project/role/name`.
    stamp: Stamp = None  # Of the file that this was read from, or last written to.


class _StoredSection(Struct):
    records: list[msgspec.Raw]
    objects: list[Manifest]


class _Stored(_StoredSection):
    salt: str
    clusters: dict[str, _StoredSection] = {}
    notes: dict[str, msgspec.Raw] = {}


class _Owner(Struct):
    kind: str
    name: str
    uid: str


class _Metadata(Struct):
    name: str
    uid: str
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    ownerReferences: list[_Owner] = []


class _Object(Struct):
    apiVersion: str
    kind: str
    metadata: _Metadata


def stamp_of(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def read_state(path: Path) -> State:
    name, stamp = f"The state file {path}", stamp_of(path)
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return State()
    except OSError as error:
        raise StorageError(f"{name} cannot be read: {error.strerror}.") from None
    try:
        check_format(data, FORMAT, name)
        stored = msgspec.json.decode(data, type=_Stored)
        parts = {**stored.clusters, "": stored}
        msgspec.convert([part.objects for part in parts.values()], list[list[_Object]])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise damaged(name, str(error)) from None
    sections = {
        cluster: Section(
            {
                (inventory.project, inventory.key): inventory
                for inventory in (decode_record(record, name) for record in part.records)
            },
            {ObjectId.of(manifest): manifest for manifest in part.objects},
        )
        for cluster, part in parts.items()
    }
    return State(stored.salt, sections, {key: bytes(note) for key, note in stored.notes.items()}, stamp)


def write_state(path: Path, state: State) -> None:
    """Takes the lock to be held, which makes the temporary name ours."""
    temporary = path.with_name(f"{path.name}.tmp")
    try:
        temporary.unlink(missing_ok=True)
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
            stream.writelines(_encoded(state))
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(temporary, path)
    except OSError as error:
        with suppress(OSError):
            temporary.unlink()
        raise StorageError(f"The state file {path} cannot be saved: {error.strerror}. It is as it was.") from None
    # Not every system can sync a folder, and the rename is atomic without it.
    with suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    state.stamp = stamp_of(path)


def make_folder(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.parent.name == DEFAULT_FOLDER and not (ignore := path.parent / ".gitignore").exists():
        ignore.write_text("*\n")


def _encoded(state: State) -> Iterator[bytes]:
    encode = msgspec.json.encode
    yield b'{"format":%d,"salt":%s,\n' % (FORMAT, encode(state.salt))
    if state.notes:
        yield b'"notes":{\n%s\n},\n' % b",\n".join(b"%s:%s" % (encode(k), v) for k, v in sorted(state.notes.items()))
    if others := sorted(
        name for name, section in state.sections.items() if name and (section.records or section.objects)
    ):
        parts = (b"%s:{%s}" % (encode(name), _section(state.sections[name])) for name in others)
        yield b'"clusters":{\n%s\n},\n' % b",\n".join(parts)
    yield b"%s}\n" % _section(state.sections[""])


def _section(section: Section) -> bytes:
    records, objects = section.records, section.objects
    lines = _lines(records[key] for key in sorted(records)), _lines(objects[id] for id in sorted(objects))
    return b'"records":[\n%s\n],\n"objects":[\n%s\n]' % lines


def _lines(values: Iterable[object]) -> bytes:
    return b",\n".join(map(msgspec.json.encode, values))
