"""Which files differ between the base and the head."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress

from msgspec import Struct

from gitops.errors import SourceError
from gitops.sources.repository import CommitTree
from gitops.sources.tree import Entry, Tree, blob_digest, follow, is_within


class ChangedFiles(Struct):
    base: Tree
    head: Tree
    start: str  # The source's folder, or its one file.
    paths: list[str] = []  # Those in the source, links included.
    _known: dict[str, bool] = {}

    def __post_init__(self) -> None:
        start = self.start
        with suppress(SourceError):
            start = follow(self.head, start)[0]
        self.start = start
        self.paths = sorted(path for path in self._candidates(posixpath.dirname(start)) if path in self)

    def __contains__(self, path: str) -> bool:
        """For any path, also outside the source."""
        if path not in self._known:
            self._known[path] = self._differs(path)
        return self._known[path]

    def contents(self, path: str) -> list[bytes]:
        """At each commit that has it."""
        return [data for tree in (self.base, self.head) if (data := _content(tree, path)) is not None]

    def is_in_chart(self, path: str) -> bool:
        folders = ("/".join(path.split("/")[:depth]) for depth in range(path.count("/") + 1))
        return any("Chart.yaml" in _entries(tree, folder) for folder in folders for tree in (self.base, self.head))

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
        if kinds != [Entry.FILE, Entry.FILE]:
            return _content(self.base, path) != _content(self.head, path)
        if digest := self.head.digest(path):
            return digest != self.base.digest(path)
        if blob_digest(data := _content(self.head, path) or b"") == self.base.digest(path):
            return False
        # Git may have converted the line ends on checkout.
        return data.replace(b"\r\n", b"\n") != _content(self.base, path)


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
