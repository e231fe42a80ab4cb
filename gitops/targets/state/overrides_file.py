"""Pauses and pins, in a file beside the state file, since a watcher holds that one's lock."""

from __future__ import annotations

import os
from pathlib import Path

import msgspec

from gitops.errors import StorageError
from gitops.reconcile.inventory import damaged
from gitops.reconcile.target import Edit
from gitops.targets.state.file import Stamp, make_folder, stamp_of


class OverridesFile:
    def __init__(self, state_file: Path) -> None:
        self._path = state_file.with_name(f"{state_file.name}.steering")

    @property
    def stamp(self) -> Stamp:
        return stamp_of(self._path)

    def load(self) -> dict[str, bytes]:
        try:
            notes = msgspec.json.decode(self._path.read_bytes(), type=dict[str, msgspec.Raw])
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise StorageError(f"{self._path} cannot be read: {error.strerror}.") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise damaged(str(self._path), str(error)) from None
        return {key: bytes(note) for key, note in notes.items()}

    def revise(self, key: str, edit: Edit) -> None:
        from filelock import FileLock

        try:
            make_folder(self._path)
            with FileLock(f"{self._path}.lock", timeout=10, mode=0o600):
                notes = self.load()
                edited = {**notes, key: edit(notes.get(key))}
                temporary = self._path.with_name(f"{self._path.name}.tmp")
                with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as stream:
                    stream.write(
                        msgspec.json.encode({name: msgspec.Raw(note) for name, note in edited.items() if note})
                    )
                    stream.flush()
                    os.fsync(stream.fileno())
                os.replace(temporary, self._path)
        except OSError as error:
            raise StorageError(f"{self._path} cannot be saved: {error.strerror or error}.") from None
