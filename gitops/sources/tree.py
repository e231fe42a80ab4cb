"""A read-only file tree. Paths are POSIX and relative to its top, and the top itself is the empty path."""

from __future__ import annotations

import hashlib
import io
import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto
from typing import NamedTuple

from gitops.errors import SourceError

_LINK_OUTSIDE = "the link leads outside the source"
_MAX_LINKS = 40


class OutsideError(SourceError):
    """A path uses `..` to go above the top of the tree."""


class Entry(Enum):
    FILE = auto()
    FOLDER = auto()
    LINK = auto()
    ABSENT = auto()  # Tracked by Git but not on disk: an empty submodule, or outside a sparse checkout.


class Stream(NamedTuple):
    size: int
    read: Callable[[int], bytes]


class Tree(ABC):
    """Methods raise SourceError. The message does not name the path, so the caller must."""

    @abstractmethod
    def entries(self, folder: str) -> Mapping[str, Entry]: ...

    @abstractmethod
    def read(self, file: str) -> bytes: ...

    def stream(self, file: str) -> AbstractContextManager[Stream]:
        """Opens a file that may be too large for `read`."""
        data = self.read(file)
        return nullcontext(Stream(len(data), io.BytesIO(data).read))

    def digest(self, file: str) -> str | None:
        """Identifies the file's content, if that is possible without reading it."""
        return None

    def link_target(self, link: str) -> str:
        return os.fsdecode(self.read(link))

    def is_ignored(self, path: str, entry: Entry) -> bool:
        return False


def follow(tree: Tree, path: str) -> tuple[str, Entry | None]:
    """Resolves symlinks, and returns the real path and its type. A link may not leave the tree."""
    pending, real, links = path.split("/")[::-1], "", 0
    entry: Entry | None = Entry.FOLDER
    while pending:
        name = pending.pop()
        if name in ("", "."):
            continue
        if entry is not Entry.FOLDER:
            return real, entry if entry is Entry.ABSENT else None
        if name == "..":
            if not real:
                raise (
                    SourceError(_LINK_OUTSIDE) if links else OutsideError("it leads outside the source, above its top")
                )
            real = posixpath.dirname(real)
            continue
        entry = tree.entries(real).get(name)
        if entry is Entry.LINK:
            target, links = tree.link_target(posixpath.join(real, name)), links + 1
            if posixpath.isabs(target):
                raise SourceError(_LINK_OUTSIDE)
            if links > _MAX_LINKS:
                raise SourceError("the link leads in a loop")
            pending += target.split("/")[::-1]
            entry = Entry.FOLDER
        else:
            real = posixpath.join(real, name)
    return real, entry


def blob_digest(data: bytes) -> str:
    """Git's blob ID for this content, so that a file on disk can be matched with one in a commit."""
    hasher = blob_hasher(len(data))
    hasher.update(data)
    return hasher.hexdigest()


def blob_hasher(size: int) -> hashlib._Hash:
    return hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)


def files_below(
    tree: Tree, top: str, is_excluded: Callable[[str], bool] = lambda _: False, with_hidden: bool = False
) -> Iterator[tuple[str, str]]:
    """Yields each file's name below `top` and its real path. Skips ignored files and, by default, hidden folders."""
    pending: list[tuple[str, str, tuple[str, ...]]] = [("", top, (top,))]
    while pending:
        name, folder, above = pending.pop()
        for child, listed in sorted(tree.entries(folder).items()):
            below, path = posixpath.join(name, child), posixpath.join(folder, child)
            is_hidden = child == ".git" or (child.startswith(".") and not with_hidden and listed is not Entry.FILE)
            if tree.is_ignored(path, listed) or is_hidden or is_excluded(with_slash(below, listed)):
                continue
            try:
                path, entry = follow(tree, path) if listed is Entry.LINK else (path, listed)
                if entry is Entry.ABSENT or path in above:
                    raise SourceError("the link leads in a loop" if path in above else "its content is not checked out")
            except SourceError as error:
                raise SourceError(f"{below}: {error}") from None
            if entry is Entry.FILE:
                yield below, path
            elif entry is Entry.FOLDER:
                pending.append((below, path, (*above, path)))


def with_slash(path: str, entry: Entry | None) -> str:
    """Ends a folder's path with a slash, as .gitignore patterns expect."""
    return f"{path}/" if entry is Entry.FOLDER else path


def relative(path: str, folder: str) -> str:
    """Both are paths in a tree. The leading slashes keep `relpath` from looking up the working directory."""
    return posixpath.relpath(f"/{path}", f"/{folder}")


def is_within(path: str, folder: str) -> bool:
    return not folder or f"{path}/".startswith(f"{folder}/")


class FileOrigin(NamedTuple):
    tree: Tree
    path: str


class ComposedFile(NamedTuple):
    origins: Sequence[FileOrigin]
    data: bytes | None = None  # None if the file is a copy of its only origin.


class ComposedTree(Tree):
    """Files taken from other trees, such as a Flux source without its ignored files. It has no links."""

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

    def digest(self, file: str) -> str | None:
        origins, data = self.files[file]
        return origins[0].tree.digest(origins[0].path) if data is None else None
