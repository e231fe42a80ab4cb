"""A read-only file tree. Paths are POSIX and relative to its top, and the top itself is the empty path."""

from __future__ import annotations

import hashlib
import io
import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import Enum, auto
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from gitops.errors import SourceError
from gitops.sources import limits
from gitops.sources.lfs_pointer import MAX_POINTER_BYTES, Pointer, missing_content, pointer_in

T = TypeVar("T")

_LINK_OUTSIDE = "the link leads outside the source"
_MAX_LINKS = 40


class OutsideError(SourceError):
    """A path uses `..` to go above the top of the tree."""


_LARGEST_KEPT = 8192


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

    find_lfs_object: Callable[[str, Pointer], Path] | None = None
    trusted_base: Tree | None = None  # For a pull request: fetches the LFS content that the change leaves as it is.

    @cached_property
    def known(self) -> dict[Hashable, Any]:
        """What has been worked out from this tree, which never changes: resolved paths, and the inputs of builds."""
        return {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Calls `make` only if `known` lacks the key."""
        if key not in self.known:
            self.known[key] = make()
        result: T = self.known[key]
        return result

    @abstractmethod
    def entries(self, folder: str) -> Mapping[str, Entry]: ...

    @abstractmethod
    def read_stored(self, file: str) -> bytes:
        """The file as it is stored, which may be a Git LFS pointer."""

    def stream_stored(self, file: str) -> AbstractContextManager[Stream]:
        data = self.read_stored(file)
        return nullcontext(Stream(len(data), io.BytesIO(data).read))

    def read(self, file: str) -> bytes:
        """The file's content. It is never a Git LFS pointer."""
        if (pointer := pointer_in(data := self.read_stored(file))) is None:
            return data
        if pointer.size > limits.MAX_FILE_BYTES:
            raise missing_content(file, pointer, limits.TOO_LARGE)
        with self._stream_lfs(file, pointer) as (size, read):
            return read(size)

    def read_once(self, file: str) -> bytes:
        """Like `read`, for the small files that several stages look at. They are kept as long as the tree."""
        data: bytes | None = self.known.get(("content", file))
        if data is None:
            self.keep(file, data := self.read(file))
        return data

    def keep(self, file: str, data: bytes) -> None:
        if len(data) <= _LARGEST_KEPT:
            self.known["content", file] = data

    def stream(self, file: str) -> AbstractContextManager[Stream]:
        """Opens a file that may be too large for `read`."""
        return self._stream_lfs(file, pointer) if (pointer := self.pointer(file)) else self.stream_stored(file)

    def pointer(self, file: str) -> Pointer | None:
        with self.stream_stored(file) as (size, read):
            return pointer_in(read(size)) if size < MAX_POINTER_BYTES else None

    def lfs_object(self, file: str, pointer: Pointer) -> Path:
        """Returns where the content of a pointer is on disk, and fetches it if need be."""
        base = self.trusted_base
        if base and follow(base, file) == (file, Entry.FILE) and base.pointer(file) == pointer:
            return base.lfs_object(file, pointer)
        if self.find_lfs_object is None:
            raise SourceError("its source is not a Git repository. Run git lfs pull before you copy or package it")
        return self.find_lfs_object(file, pointer)

    @contextmanager
    def _stream_lfs(self, file: str, pointer: Pointer) -> Iterator[Stream]:
        try:
            opened = self.lfs_object(file, pointer).open("rb")
        except SourceError as error:
            raise missing_content(file, pointer, error) from None
        except OSError as error:
            raise missing_content(file, pointer, error.strerror) from None
        with opened:
            yield Stream(pointer.size, opened.read)

    def digest(self, file: str) -> str | None:
        """Identifies the file's content, if that is possible without reading it."""
        return None

    def object_id(self, path: str) -> str | None:
        """Git's ID for a file or folder, or "" if there is none. None if unknown, or if the folder has a link in it."""
        return None

    def link_target(self, link: str) -> str:
        return os.fsdecode(self.read_stored(link))

    def is_ignored(self, path: str, entry: Entry) -> bool:
        return False


def follow(tree: Tree, path: str) -> tuple[str, Entry | None]:
    """Resolves symlinks, and returns the real path and its type. A link may not leave the tree."""
    if (found := tree.known.get(path)) is None:
        found = tree.known[path] = _follow(tree, path)
    result: tuple[str, Entry | None] = found
    return result


def _follow(tree: Tree, path: str) -> tuple[str, Entry | None]:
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
            real = real.rpartition("/")[0]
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
            real = f"{real}/{name}" if real else name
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


@lru_cache(16384)
def relative(path: str, folder: str) -> str:
    """Both are paths in a tree. The leading slashes keep `relpath` from looking up the working directory."""
    if path and not folder and posixpath.normpath(path) == path and not path.startswith((".", "/")):
        return path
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

    def read_stored(self, file: str) -> bytes:
        origins, data = self.files[file]
        return origins[0].tree.read_stored(origins[0].path) if data is None else data

    def lfs_object(self, file: str, pointer: Pointer) -> Path:
        origin = self.files[file].origins[0]
        return origin.tree.lfs_object(origin.path, pointer)

    def digest(self, file: str) -> str | None:
        origins, data = self.files[file]
        return origins[0].tree.digest(origins[0].path) if data is None else None
