"""Reads and atomically writes the state file, and the overrides file beside it. See docs/formats.md."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from gitops.errors import StorageError
from gitops.model import InstanceKey, Manifest, ObjectId
from gitops.reconcile.inventory import Inventory, check_format, damaged, decode_inventory
from gitops.reconcile.target import Edit

FORMAT = 1
DEFAULT_FOLDER = ".gitops"

Stamp = tuple[int, int, int] | None  # A file's inode, modification time and size. None if there is no file.


class Section(Struct):
    """What one cluster would hold."""

    inventories: dict[tuple[str, InstanceKey], Inventory] = {}  # By project and instance.
    objects: dict[ObjectId, Manifest] = {}


class State(Struct):
    salt: str = field(default_factory=lambda: os.urandom(16).hex())
    sections: dict[str, Section] = field(default_factory=lambda: {"": Section()})  # The home cluster's key is "".
    notes: dict[str, bytes] = {}  # By `project/role/name`.
    stamp: Stamp = None  # Of the file when it was last read or written.


class _StoredSection(Struct):
    records: list[msgspec.Raw]
    objects: list[Manifest]


class _StoredState(_StoredSection):
    salt: str
    clusters: dict[str, _StoredSection] = {}
    notes: dict[str, msgspec.Raw] = {}


class _StoredOwner(Struct):
    kind: str
    name: str
    uid: str


class _StoredMetadata(Struct):
    name: str
    uid: str
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    ownerReferences: list[_StoredOwner] = []


class _StoredObject(Struct):
    apiVersion: str
    kind: str
    metadata: _StoredMetadata


def stamp_of(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def read_state(path: Path) -> State:
    name, stamp = f"The state file {path}", stamp_of(path)
    with _read_errors(name), suppress(FileNotFoundError):
        data = path.read_bytes()
        check_format(data, FORMAT, name)
        stored = msgspec.json.decode(data, type=_StoredState)
        clusters = {**stored.clusters, "": stored}
        msgspec.convert([section.objects for section in clusters.values()], list[list[_StoredObject]])
        sections = {cluster: _decode_section(section, name) for cluster, section in clusters.items()}
        return State(stored.salt, sections, {key: bytes(note) for key, note in stored.notes.items()}, stamp)
    return State()


def write_state(path: Path, state: State) -> None:
    try:
        state.stamp = _write_atomically(path, _encode_state(state))
    except OSError as error:
        raise StorageError(f"The state file {path} cannot be saved: {error.strerror}. It is unchanged.") from None


def read_overrides(path: Path) -> dict[str, bytes]:
    with _read_errors(str(path)), suppress(FileNotFoundError, NotADirectoryError):
        notes = msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw])
        return {key: bytes(note) for key, note in notes.items()}
    return {}


def edit_overrides_file(path: Path, key: str, edit: Edit) -> None:
    """Pauses and pins have their own file and lock, because a running watcher holds the state file's lock."""
    from filelock import FileLock

    try:
        make_folder(path)
        with FileLock(f"{path}.lock", timeout=10, mode=0o600):
            notes = read_overrides(path)
            edited = {**notes, key: edit(notes.get(key))}
            kept = {name: msgspec.Raw(note) for name, note in edited.items() if note}
            _write_atomically(path, [msgspec.json.encode(kept)])
    except OSError as error:
        raise StorageError(f"{path} cannot be saved: {error.strerror or error}.") from None


def make_folder(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.parent.name == DEFAULT_FOLDER and not (ignore := path.parent / ".gitignore").exists():
        ignore.write_text("*\n")


@contextmanager
def _read_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"{name} cannot be read: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise damaged(name, str(error)) from None


def _write_atomically(path: Path, chunks: Iterable[bytes]) -> Stamp:
    """The caller holds the file's lock, so no other process uses the temporary name."""
    temporary = path.with_name(f"{path.name}.tmp")
    try:
        temporary.unlink(missing_ok=True)
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
            stream.writelines(chunks)
            stream.flush()
            os.fsync(stream.fileno())
        stamp = stamp_of(temporary)  # Taken before the rename, so that an edit straight after it is noticed.
        os.replace(temporary, path)
    except OSError:
        with suppress(OSError):
            temporary.unlink()
        raise
    # Not every system can sync a folder, and the rename is atomic without it.
    with suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    return stamp


def _decode_section(stored: _StoredSection, name: str) -> Section:
    inventories = (decode_inventory(data, name) for data in stored.records)
    return Section(
        {(inventory.project, inventory.key): inventory for inventory in inventories},
        {ObjectId.of(manifest): manifest for manifest in stored.objects},
    )


def _encode_state(state: State) -> Iterator[bytes]:
    """Writes one inventory, object or note per line."""
    encode = msgspec.json.encode
    yield b'{"format":%d,"salt":%s,\n' % (FORMAT, encode(state.salt))
    notes = [b"%s:%s" % (encode(key), note) for key, note in sorted(state.notes.items())]
    clusters = [
        b"%s:{%s}" % (encode(name), _encode_section(section))
        for name, section in sorted(state.sections.items())
        if name and (section.inventories or section.objects)
    ]
    for key, lines in ((b"notes", notes), (b"clusters", clusters)):
        if lines:
            yield b'"%s":{\n%s\n},\n' % (key, b",\n".join(lines))
    yield b"%s}\n" % _encode_section(state.sections[""])


def _encode_section(section: Section) -> bytes:
    inventories = b",\n".join(msgspec.json.encode(section.inventories[key]) for key in sorted(section.inventories))
    objects = b",\n".join(msgspec.json.encode(section.objects[id]) for id in sorted(section.objects))
    return b'"records":[\n%s\n],\n"objects":[\n%s\n]' % (inventories, objects)
