"""Trees that are made of other trees' files, such as a source less what it ignores, or an artifact built by copying."""

from __future__ import annotations

import io
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gitops.sources.tree import Entry, Stream, Tree


class FileOrigin(NamedTuple):
    tree: Tree
    path: str


class ComposedFile(NamedTuple):
    origins: Sequence[FileOrigin]
    data: bytes | None = None  # Without it, the file is a copy of its one origin.


class ComposedTree:
    def __init__(self, files: Mapping[str, ComposedFile]) -> None:
        self.files = files
        self._folders: dict[str, dict[str, Entry]] = {}
        for path in files:
            entry = Entry.FILE
            while path:
                path, name = posixpath.split(path)
                is_known = path in self._folders
                self._folders.setdefault(path, {})[name] = entry
                path, entry = "" if is_known else path, Entry.FOLDER

    def origins(self, file: str) -> Sequence[FileOrigin]:
        return self.files[file].origins if file in self.files else ()

    def entries(self, folder: str) -> Mapping[str, Entry]:
        return self._folders.get(folder, {})

    def read(self, file: str) -> bytes:
        origins, data = self.files[file]
        return origins[0].tree.read(origins[0].path) if data is None else data

    @contextmanager
    def stream(self, file: str) -> Iterator[Stream]:
        data = self.read(file)
        yield Stream(len(data), io.BytesIO(data).read)

    def digest(self, file: str) -> str | None:
        origins, data = self.files[file]
        return origins[0].tree.digest(origins[0].path) if data is None else None

    def link_target(self, link: str) -> str:
        raise AssertionError("links are resolved when the tree is composed")

    def is_ignored(self, path: str, entry: Entry) -> bool:
        return False
