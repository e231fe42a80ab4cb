"""What fetching and rendering may do in one run, and what they remember for the next."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct, field

from gitops.errors import SourceError

T = TypeVar("T")


class Capabilities(NamedTuple):
    version: str
    api_versions: tuple[str, ...]
    is_assumed: bool


class Memo:
    """Keeps only what the last revision or this one has used, so that a watcher's memory stays flat."""

    def __init__(self, earlier: Memo | None = None) -> None:
        self._old = earlier._new if earlier else {}
        self._new: dict[Hashable, Any] = {}
        self._failures: dict[Hashable, SourceError] = {}
        self._making: dict[Hashable, threading.Lock] = {}

    def get(self, key: Hashable, make: Callable[[], T], is_fresh: Callable[[T], bool] = lambda _: True) -> T:
        """However many clusters ask at once, it is made once, or fails once."""
        with self._making.setdefault(key, threading.Lock()):
            if key in self._failures:
                raise self._failures[key].with_traceback(None)
            if key not in self._new:
                try:
                    self._new[key] = self._old[key] if key in self._old and is_fresh(self._old[key]) else make()
                except SourceError as error:
                    self._failures[key] = error
                    raise
        result: T = self._new[key]
        return result

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """For what holds only in this revision."""
        return self.get(key, make, lambda _: False)


class BuildContext(Struct):
    offline: bool = False
    say: Callable[[str], None] = lambda _: None
    capabilities: Callable[[], Capabilities] = lambda: Capabilities("", (), True)
    memo: Memo = field(default_factory=Memo)
    # For a pull request's code. No plaintext reaches a renderer: each value is swapped for a hash with this salt.
    disguise: bytes | None = None
    # The places that may be sent credentials. None is all.
    trusted: Collection[str] | None = None
    pins: Mapping[str, str] = {}  # By place, the digest that it has to resolve to.
    interval: float = 300  # For how long a resolved remote is taken not to have moved.

    # What has been used. Each App has its own.
    fetched: dict[str, str] = {}  # By place, the digest that it resolved to.
    files: set[str] = set()  # Paths in the user's own tree.
    own_tree: object = None

    def note(self, tree: object, paths: Collection[str]) -> None:
        if tree is self.own_tree:
            self.files.update(paths)
