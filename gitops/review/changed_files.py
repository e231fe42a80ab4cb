"""Which files differ between the base and the head."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial

from gitops.errors import SourceError
from gitops.sources.repository import CommitTree
from gitops.sources.source import Source
from gitops.sources.tree import Entry, Tree, blob_digest, follow, is_within


class ChangedFiles:
    def __init__(self, base: CommitTree, source: Source) -> None:
        self.base, self.head, self._source = base, source.tree, source
        self._known: dict[str, bool] = {}
        self.start = follow(self.head, source.start)[0]
        paths = {path for path in self._candidates(posixpath.dirname(self.start)) if path in self}
        # The submodules that point to another commit, and whose files cannot be compared.
        self.submodules = {
            path
            for path in self._moved_submodules()
            if not all(map(partial(_entries, folder=path), (self.base, self.head)))
        }
        # The changed paths within the source, symbolic links included.
        self.paths = sorted(
            {path for path in paths if not any(is_within(path, top) for top in self.submodules)} | self.submodules
        )

    def __contains__(self, path: str) -> bool:
        """Whether a path has changed. It may be outside the source."""
        if path not in self._known:
            self._known[path] = self._differs(path)
        return self._known[path]

    def contents(self, path: str) -> list[bytes]:
        """The content of the file at the base and at the head, where it exists."""
        return [data for tree in (self.base, self.head) if (data := _content(tree, path)) is not None]

    def is_in_chart(self, path: str) -> bool:
        folders = ("/".join(path.split("/")[:depth]) for depth in range(path.count("/") + 1))
        return any("Chart.yaml" in _entries(tree, folder) for folder in folders for tree in (self.base, self.head))

    @cached_property
    def _committed(self) -> CommitTree:
        return (
            self.head if isinstance(self.head, CommitTree) else CommitTree(self._source.repository, self._source.commit)
        )

    def _moved_submodules(self) -> list[str]:
        if not any(".gitmodules" in _entries(tree, "") for tree in (self.base, self.head)):
            return []
        old, new = self.base.submodules, self._committed.submodules
        return [path for path in {*old, *new} if old.get(path) != new.get(path) and is_within(path, self.start)]

    def _candidates(self, folder: str) -> Iterator[str]:
        old, new = _entries(self.base, folder), _entries(self.head, folder)
        for name in {*old, *new} - {".git"}:
            path, kinds = posixpath.join(folder, name), {old.get(name), new.get(name)}
            is_ignored = name not in old and self.head.is_ignored(path, new[name])
            if is_ignored or Entry.ABSENT in kinds or not (is_within(path, self.start) or is_within(self.start, path)):
                continue
            if Entry.FOLDER in kinds and not self._is_same_folder(path, kinds):
                yield from self._candidates(path)
            if kinds & {Entry.FILE, Entry.LINK}:
                yield path

    def _is_same_folder(self, path: str, kinds: set[Entry | None]) -> bool:
        with suppress(SourceError, KeyError):
            return (
                len(kinds) == 1
                and isinstance(self.head, CommitTree)
                and self.base.digest(path) == self.head.digest(path)
            )
        return False

    def _differs(self, path: str) -> bool:
        kinds = [
            _entries(tree, posixpath.dirname(path)).get(posixpath.basename(path)) for tree in (self.base, self.head)
        ]
        if kinds[1] is None and not isinstance(self.head, CommitTree) and _is_absent(self.head, path):
            return False
        if kinds != [Entry.FILE, Entry.FILE]:
            return _content(self.base, path) != _content(self.head, path)
        if digest := self.head.digest(path):
            return digest != self.base.digest(path)
        if blob_digest(data := _content(self.head, path) or b"") == self.base.digest(path):
            return False
        if data.replace(b"\r\n", b"\n") != _content(self.base, path):
            return True
        # Git may have converted the line ends on checkout, or the change itself may have.
        return _content(self._committed, path) == data


def _is_absent(tree: Tree, path: str) -> bool:
    """Whether it is in a submodule that is not checked out, or outside a sparse checkout."""
    with suppress(SourceError):
        return follow(tree, path)[1] is Entry.ABSENT
    return False


def _entries(tree: Tree, folder: str) -> Mapping[str, Entry]:
    with suppress(SourceError):
        return tree.entries(folder)
    return {}


def _content(tree: Tree, path: str) -> bytes | None:
    kind = _entries(tree, posixpath.dirname(path)).get(posixpath.basename(path))
    try:
        return (
            tree.read(path)
            if kind is Entry.FILE
            else os.fsencode(tree.link_target(path))
            if kind is Entry.LINK
            else None
        )
    except SourceError:
        return b""
