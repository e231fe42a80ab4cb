"""Finds the files that differ between the base and the head."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from gitops.errors import SourceError
from gitops.readers.paths import entry_at
from gitops.sources.lfs_pointer import pointer_in
from gitops.sources.repository import CommitTree
from gitops.sources.source import Source
from gitops.sources.tree import Entry, Tree, blob_digest, follow, is_within

_LARGEST_SHARED, _SHARED_BYTES = 2**19, 16 * 2**20


class ChangedFiles:
    def __init__(self, base: CommitTree, source: Source) -> None:
        self.base, self.head, self._source = base, source.tree, source
        self._trees: list[Tree] = [self.base, self.head]
        self._known: dict[str, bool] = {}
        self._start = follow(self.head, source.start)[0]
        self._room = _SHARED_BYTES
        self._ids: dict[str, str | None] = {}

    @cached_property
    def paths(self) -> list[str]:
        """Within the source, and including symbolic links."""
        candidates = [path for path in self._candidates(posixpath.dirname(self._start)) if not self._is_same_blob(path)]
        self.base.repository.prefetch(filter(None, map(self.base.object_id, candidates)))
        paths = (path for path in candidates if path in self)
        outside = {path for path in paths if not any(is_within(path, top) for top in self.submodules)}
        return sorted(outside | self.submodules)

    @cached_property
    def submodules(self) -> set[str]:
        """Those that point to another commit, and whose files are not available to compare."""
        if not any(".gitmodules" in _entries(tree, "") for tree in self._trees):
            return set()
        old, new = self.base.submodules, self._committed.submodules
        moved = (path for path in {*old, *new} if old.get(path) != new.get(path) and is_within(path, self._start))
        return {path for path in moved if not all(_entries(tree, path) for tree in self._trees)}

    def id_on_disk(self, path: str) -> str | None:
        """A file or folder on disk has the object ID of the base's, if it is the same."""
        if path not in self._ids:
            id = self.base.object_id(path)
            self._ids[path] = id if id is not None and self._is_same_on_disk(path) else None
        return self._ids[path]

    def _is_same_on_disk(self, path: str) -> bool:
        if (entry := _entry(self.base, path)) is not _entry(self.head, path):
            return False
        if entry is not Entry.FOLDER:
            return path not in self
        names = _entries(self.base, path)
        return names == _entries(self.head, path) and all(self.id_on_disk(f"{path}/{name}") for name in names)

    def __contains__(self, path: str) -> bool:
        """Whether a path has changed. It may be outside the source."""
        if path not in self._known:
            self._known[path] = not self._is_same_blob(path) and self._differs(path)
        return self._known[path]

    def contents(self, path: str) -> list[bytes]:
        """The content of the file at the base and at the head, where it exists."""
        return [data for tree in self._trees if (data := _content(tree, path)) is not None]

    @cached_property
    def only_edits(self) -> bool:
        """Whether the whole repository is known to have the same files at both commits."""
        return not self._start and all(_entry(tree, path) is Entry.FILE for path in self.paths for tree in self._trees)

    def names_in(self, folder: str) -> set[str]:
        """At either commit."""
        return {name for tree in self._trees for name in _entries(tree, folder)}

    @cached_property
    def _committed(self) -> CommitTree:
        source = self._source
        return self.head if isinstance(self.head, CommitTree) else CommitTree(source.repository, source.commit)

    def _candidates(self, folder: str) -> Iterator[str]:
        old, new = _entries(self.base, folder), _entries(self.head, folder)
        for name in {*old, *new} - {".git"}:
            path, kinds = f"{folder}/{name}" if folder else name, {old.get(name), new.get(name)}
            is_ignored = name not in old and self.head.is_ignored(path, new[name])
            is_in_scope = is_within(path, self._start) or is_within(self._start, path)
            if is_ignored or Entry.ABSENT in kinds or not is_in_scope:
                continue
            if Entry.FOLDER in kinds and not (len(kinds) == 1 and self._is_same_folder(path)):
                yield from self._candidates(path)
            if kinds & {Entry.FILE, Entry.LINK}:
                yield path

    def _is_same_folder(self, path: str) -> bool:
        with suppress(SourceError, KeyError):
            return isinstance(self.head, CommitTree) and self.base.digest(path) == self.head.digest(path)
        return False

    def _is_same_blob(self, path: str) -> bool:
        """The quick test for an unchanged file. The base then need not read its own copy."""
        if path in self._known:
            return not self._known[path]
        if _entry(self.base, path) is not Entry.FILE or _entry(self.head, path) is not Entry.FILE:
            return False
        digest = self.head.digest(path)
        data = b"" if digest else _content(self.head, path) or b""
        if (digest or blob_digest(data)) != (at_base := self.base.digest(path)):
            return False
        if at_base and not digest and len(data) < min(self._room, _LARGEST_SHARED) and not pointer_in(data):
            self._room -= len(data)
            self.base.repository.remember(at_base, data)
            self.head.keep(path, data)
        self._known[path] = False
        return True

    def _differs(self, path: str) -> bool:
        old, new = _entry(self.base, path), _entry(self.head, path)
        # A file on disk may be absent because of a sparse checkout, or a submodule that is not checked out.
        if new is None and not isinstance(self.head, CommitTree) and entry_at(self.head, path) is Entry.ABSENT:
            return False
        if old is not Entry.FILE or new is not Entry.FILE:
            return _content(self.base, path) != _content(self.head, path)
        if self.head.digest(path):
            return True
        data = _content(self.head, path) or b""
        with suppress(SourceError):
            if (pointer := self.base.pointer(path)) and not self.head.pointer(path):
                with self.head.stream_stored(path) as content:  # git-lfs has checked the file out.
                    return not pointer.matches(*content)
        if data.replace(b"\r\n", b"\n") != _content(self.base, path):
            return True
        # Only the line endings differ. That is a change if it was committed, and not if Git did it on checkout.
        return _content(self._committed, path) == data


def _entries(tree: Tree, folder: str) -> Mapping[str, Entry]:
    try:
        return tree.entries(folder)
    except SourceError:
        return {}


def _entry(tree: Tree, path: str) -> Entry | None:
    folder, _, name = path.rpartition("/")
    return _entries(tree, folder).get(name)


def _content(tree: Tree, path: str) -> bytes | None:
    if (entry := _entry(tree, path)) not in (Entry.FILE, Entry.LINK):
        return None
    with suppress(SourceError):
        return tree.read_stored(path) if entry is Entry.FILE else os.fsencode(tree.link_target(path))
    return b""
