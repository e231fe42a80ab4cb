"""Files as they are on disk."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gitops.errors import SourceError
from gitops.sources import limits
from gitops.sources.checkout import Checkout
from gitops.sources.tree import Entry, Stream


class FolderTree:
    def __init__(self, top: Path, checkout: Checkout | None = None) -> None:
        self._top = top
        self._checkout = checkout
        self._entries: dict[str, dict[str, Entry]] = {}
        self._ignore_files: dict[str, Any] = {}

    def entries(self, folder: str) -> Mapping[str, Entry]:
        if folder not in self._entries:
            try:
                with os.scandir(self._top / folder) as listing:
                    found = {item.name: entry for item in listing if (entry := _entry_of(item))}
            except OSError as error:
                raise SourceError(f"cannot list the folder: {error.strerror}") from None
            absent = self._checkout.absent.get(folder, ()) if self._checkout else ()
            self._entries[folder] = found | dict.fromkeys(absent, Entry.ABSENT)
        return self._entries[folder]

    def read(self, file: str) -> bytes:
        try:
            # Most are small, and `open` would make twice as many system calls.
            descriptor = os.open(f"{self._top}/{file}", os.O_RDONLY)
            try:
                if (size := os.fstat(descriptor).st_size) > limits.MAX_FILE_BYTES:
                    raise SourceError(limits.TOO_LARGE)
                data = os.read(descriptor, size + 1)
                while len(data) != size and (more := os.read(descriptor, 2**20)):
                    data += more
                return data
            finally:
                os.close(descriptor)
        except OSError as error:
            raise SourceError(f"cannot read the file: {error.strerror}") from None

    @contextmanager
    def stream(self, file: str) -> Iterator[Stream]:
        try:
            opened = open(f"{self._top}/{file}", "rb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise SourceError(f"cannot read the file: {error.strerror}") from None
        with opened:
            yield Stream(os.fstat(opened.fileno()).st_size, opened.read)

    def digest(self, file: str) -> str | None:
        return None

    def link_target(self, link: str) -> str:
        path = self._top / link
        try:
            target = os.readlink(path)
        except OSError as error:
            raise SourceError(f"cannot read the link: {error.strerror}") from None
        if os.path.isabs(target) and Path(target).is_relative_to(self._top):
            target = os.path.relpath(target, path.parent)
        return target.replace(os.sep, "/")

    def is_ignored(self, path: str, entry: Entry) -> bool:
        if self._checkout:
            return path in self._checkout.ignored
        # Outside a repository there is no Git to ask. The nearest .gitignore with an opinion decides.
        folder = path
        while folder:
            folder = posixpath.dirname(folder)
            if self.entries(folder).get(".gitignore") is Entry.FILE:
                below = path[len(folder) :].lstrip("/") + ("/" if entry is Entry.FOLDER else "")
                if (ignored := self._ignore_file(folder).check_file(below).include) is not None:
                    return bool(ignored)
        return False

    def _ignore_file(self, folder: str) -> Any:
        from pathspec import GitIgnoreSpec

        if folder not in self._ignore_files:
            lines = self.read(posixpath.join(folder, ".gitignore")).decode("utf-8-sig", "replace").splitlines()
            try:
                self._ignore_files[folder] = GitIgnoreSpec.from_lines(lines)
            except ValueError as error:
                raise SourceError(f"the .gitignore above it is invalid: {error}") from None
        return self._ignore_files[folder]


def _entry_of(item: os.DirEntry[str]) -> Entry | None:
    if item.is_symlink():
        return Entry.LINK
    return Entry.FOLDER if item.is_dir() else Entry.FILE if item.is_file() else None
