"""Keeps what has been read from files and folders, under their Git object IDs. An unchanged folder is not read again.

All the commits in a process share the index. A review also loads it from the cache, and saves what it has used.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
from msgspec import Struct

from gitops.errors import SourceError
from gitops.sources.cache import cache_folder, code_version, key_of, read_entry, write_entry
from gitops.sources.tree import Tree

T = TypeVar("T")

_MOST_ENTRIES = 50_000
_WORTH_SAVING = 50  # New entries. Fewer are read again faster than the file is written.

_Ids = dict[str, str]  # By path.


class Reading(NamedTuple):
    value: Any
    # The other files and folders that it depends on. None if it cannot be kept.
    paths: Collection[str] | None = ()


class _Saved(Struct):
    version: str
    entries: dict[str, tuple[_Ids, msgspec.Raw]]


class TreeIndex:
    def __init__(self) -> None:
        self._entries: dict[str, tuple[_Ids, Any]] = {}
        self._loaded: dict[str, tuple[_Ids, msgspec.Raw]] = {}
        self._added = 0

    def get(self, tree: Tree, path: str, question: str, form: type[T], read: Callable[[], Reading]) -> T:
        """The answer to a question about a file or folder. `form` is its type."""
        if not (id := tree.object_id(path)):
            return cast(T, read().value)
        key = f"{id} {question}"
        if (found := self._entries.get(key) or self._from_file(key, form)) and _has_ids(tree, found[0]):
            return cast(T, found[1])
        value, others = read()
        ids = {other: tree.object_id(other) for other in others or ()}
        if others is not None and None not in ids.values():
            if len(self._entries) >= _MOST_ENTRIES:
                self._entries = {}
            self._entries[key] = {other: id or "" for other, id in ids.items()}, value
            self._added += 1
        return cast(T, value)

    def load(self, repository: str) -> None:
        with suppress(SourceError, OSError, msgspec.DecodeError):
            saved = msgspec.msgpack.decode(read_entry(cache_folder("parsed") / _name(repository)), type=_Saved)
            self._loaded = saved.entries if saved.version == code_version() else {}

    def save(self, repository: str) -> None:
        """Errors are ignored, since a run without the index is only slower."""
        added, self._added = self._added, 0
        if added >= _WORTH_SAVING:
            with suppress(SourceError, OSError, OverflowError):
                data = msgspec.msgpack.encode({"version": code_version(), "entries": dict(self._entries)})
                write_entry(cache_folder("parsed") / _name(repository), data)

    def _from_file(self, key: str, form: Any) -> tuple[_Ids, Any] | None:
        if found := self._loaded.pop(key, None):
            with suppress(msgspec.DecodeError):
                self._entries[key] = found[0], _decoder(form).decode(found[1])
        return self._entries.get(key)


def _has_ids(tree: Tree, ids: _Ids) -> bool:
    return not ids or list(map(tree.object_id, ids)) == list(ids.values())


def _name(repository: str) -> str:
    return key_of("index", repository)


@cache
def _decoder(form: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(form)


tree_index = TreeIndex()
