"""What fetching and rendering may do in one run, and what they remember for the next."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Hashable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct, field

from gitops.errors import Problem, SourceError
from gitops.sources.composed import ComposedTree
from gitops.sources.mirrors import Mirrors

T = TypeVar("T")


class Capabilities(NamedTuple):
    version: str
    api_versions: tuple[str, ...]
    is_assumed: bool


class Omit(Enum):
    """Which remote parts a kustomization may be rendered without. Only a review asks for a partial render."""

    NOTHING = auto()
    UNAVAILABLE = auto()
    CHARTS = auto()  # Its remote charts, and whatever else is unavailable.
    REMOTES = auto()


class Omission(Struct, frozen=True):
    """A remote resource or chart that a kustomization was rendered without."""

    problem: Problem | None  # None if it was not tried.
    files: frozenset[str]  # The files that decide what it would have rendered.
    digest: str  # Equal at two commits if it would have rendered the same.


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
    mirrors: Mirrors = {}
    trusted_mirrors: Mirrors = {}  # A mirror that a pull request adds is sent no credentials either.
    omit: Omit = Omit.NOTHING
    allows_stale_index: bool = False  # A chart need not have the digest that its repository's index gives.
    pins: Mapping[str, str] = {}  # By place, the digest that it has to resolve to.
    interval: float = 300  # For how long a resolved remote is taken not to have moved.

    # What has been used. Each App has its own.
    fetched: dict[str, str] = {}  # By place, the digest that it resolved to.
    files: set[str] = set()  # Paths in the user's own tree.
    omitted: list[Omission] = []
    own_tree: object = None

    def note(self, tree: object, paths: Collection[str]) -> None:
        self.files.update(self.own_paths(tree, paths))

    def own_paths(self, tree: object, paths: Collection[str]) -> Collection[str]:
        """The files of the user's own tree that these paths of `tree` come from."""
        if isinstance(tree, ComposedTree):
            origins = (origin for path in paths for origin in tree.origins(path))
            return {own for origin in origins for own in self.own_paths(origin.tree, [origin.path])}
        return paths if tree is self.own_tree else ()

    def is_trusted(self, place: str, mirror: Callable[[Mirrors], object]) -> bool:
        """`mirror` gives where the place is fetched from, under a set of mirrors."""
        return self.trusted is None or (place in self.trusted and mirror(self.mirrors) == mirror(self.trusted_mirrors))
