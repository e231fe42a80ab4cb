"""The state file on disk: its format, and writes that are whole or not at all. See docs/formats.md."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from gitops.errors import StorageError
from gitops.model import Manifest, ObjectId
from gitops.reconcile.record import Record, check_format, damaged, decode_record

FORMAT = 1
DEFAULT_FOLDER = ".gitops"

Stamp = tuple[int, int, int] | None


@dataclass(slots=True)
class State:
    salt: str = field(default_factory=lambda: os.urandom(16).hex())
    records: list[Record] = field(default_factory=list)
    objects: dict[ObjectId, Manifest] = field(default_factory=dict)
    stamp: Stamp = None  # Of the file that this was read from, or last written to.


class _Stored(msgspec.Struct):
    salt: str
    records: list[msgspec.Raw]
    objects: list[Manifest]


class _Owner(msgspec.Struct):
    kind: str
    name: str
    uid: str


class _Metadata(msgspec.Struct):
    name: str
    uid: str
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    ownerReferences: list[_Owner] = []


class _Object(msgspec.Struct):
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
        msgspec.convert(stored.objects, list[_Object])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise damaged(name, str(error)) from None
    records = [decode_record(record, name) for record in stored.records]
    return State(stored.salt, records, {ObjectId.of(manifest): manifest for manifest in stored.objects}, stamp)


def write_state(path: Path, state: State) -> None:
    """Takes the lock to be held, which makes the temporary name ours."""
    temporary = path.with_name(f"{path.name}.tmp")
    try:
        temporary.unlink(missing_ok=True)
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
            stream.write(b'{"format":%d,"salt":%s,\n' % (FORMAT, msgspec.json.encode(state.salt)))
            stream.write(b'"records":[\n%s\n],\n' % _lines(state.records))
            stream.write(b'"objects":[\n%s\n]}\n' % _lines(state.objects[id] for id in sorted(state.objects)))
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


def _lines(values: Iterable[object]) -> bytes:
    return b",\n".join(map(msgspec.json.encode, values))
