"""A tree of files, on disk or in a commit. Paths are POSIX, relative to its top, and "" is the top itself."""

from __future__ import annotations

import hashlib
import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from enum import Enum, auto
from typing import NamedTuple, Protocol

from gitops.errors import SourceError

OUTSIDE = "leads outside the source, above its top"
_MAX_LINKS = 40


class Entry(Enum):
    FILE = auto()
    FOLDER = auto()
    LINK = auto()
    ABSENT = auto()  # Git knows of it, but its content is not here: a submodule, or outside a sparse checkout.


class Stream(NamedTuple):
    size: int
    read: Callable[[int], bytes]


class Tree(Protocol):
    """Methods raise SourceError, with a message that leaves the path for the caller to name."""

    def entries(self, folder: str) -> Mapping[str, Entry]: ...

    def read(self, file: str) -> bytes: ...

    def stream(self, file: str) -> AbstractContextManager[Stream]:
        """For a file of any size."""

    def digest(self, file: str) -> str | None:
        """What stands for the file's content, where that is known without reading it."""

    def link_target(self, link: str) -> str: ...

    def is_ignored(self, path: str, entry: Entry) -> bool: ...


def follow(tree: Tree, path: str) -> tuple[str, Entry | None]:
    """The real path and what is there, by the same rules for every tree. No link may lead out of it."""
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
                raise SourceError("the link leads outside the source" if links else f"it {OUTSIDE}")
            real = posixpath.dirname(real)
            continue
        entry = tree.entries(real).get(name)
        if entry is Entry.LINK:
            target, links = tree.link_target(posixpath.join(real, name)), links + 1
            if posixpath.isabs(target):
                raise SourceError("the link leads outside the source")
            if links > _MAX_LINKS:
                raise SourceError("the link leads in a loop")
            pending += target.split("/")[::-1]
            entry = Entry.FOLDER
        else:
            real = posixpath.join(real, name)
    return real, entry


def blob_digest(data: bytes) -> str:
    """The name that Git gives this content, so that a file on disk can be matched with one in a commit."""
    (hasher := blob_hasher(len(data))).update(data)
    return hasher.hexdigest()


def blob_hasher(size: int) -> hashlib._Hash:
    return hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)


def files_below(
    tree: Tree, top: str, is_left_out: Callable[[str], bool] = lambda _: False, with_hidden: bool = False
) -> Iterator[tuple[str, str]]:
    """Each file's name below `top`, and its real path. What Git ignores is left out, and by default hidden folders."""
    pending: list[tuple[str, str, tuple[str, ...]]] = [("", top, (top,))]
    while pending:
        name, folder, above = pending.pop()
        for child, listed in sorted(tree.entries(folder).items()):
            below, path = posixpath.join(name, child), posixpath.join(folder, child)
            if tree.is_ignored(path, listed) or (
                child.startswith(".") and (child == ".git" or not (with_hidden or listed is Entry.FILE))
            ):
                continue
            if is_left_out(f"{below}/" if listed is Entry.FOLDER else below):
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


def all_files(tree: Tree, start: str, with_links: bool = False) -> Iterator[str]:
    """The real path of every file that can be read, hidden ones too."""
    pending: list[tuple[str, Entry | None]] = [(start, Entry.LINK)]
    seen: set[str] = set()
    while pending:
        path, entry = pending.pop()
        with suppress(SourceError):
            path, entry = follow(tree, path) if entry is Entry.LINK and (with_links or not seen) else (path, entry)
            if entry is Entry.FILE:
                yield path
            elif entry is Entry.FOLDER and path not in seen:
                seen.add(path)
                children = ((posixpath.join(path, name), found) for name, found in tree.entries(path).items())
                pending += [
                    child for child in children if not child[0].endswith(".git") and not tree.is_ignored(*child)
                ]


def relative(path: str, folder: str) -> str:
    """Both are from the top of a tree. With no slash before them, `relpath` would ask for the working directory."""
    return posixpath.relpath(f"/{path}", f"/{folder}")


def is_within(path: str, folder: str) -> bool:
    return not folder or f"{path}/".startswith(f"{folder}/")
