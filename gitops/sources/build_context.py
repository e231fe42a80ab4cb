"""The settings that fetching and rendering share in one run, and their in-memory cache."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Hashable, Mapping
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct, field

from gitops.core.background import Background
from gitops.errors import PendingError, Problem, SourceError
from gitops.sources.remote.address import Mirrors, Remote
from gitops.sources.tree import ComposedTree

T = TypeVar("T")


def is_pull_request_job() -> bool:
    return os.environ.get("GITHUB_EVENT_NAME", "").startswith("pull_request") or "CI_MERGE_REQUEST_IID" in os.environ


class Capabilities(NamedTuple):
    version: str
    api_versions: tuple[str, ...]
    is_assumed: bool


class Omit(Enum):
    """Which remote inputs a kustomization may be rendered without. Only `diff --base` renders partially."""

    NOTHING = auto()
    UNAVAILABLE = auto()
    CHARTS = auto()  # All remote charts, and anything else that is unavailable.
    REMOTES = auto()


class Omission(Struct, frozen=True):
    """A remote resource or chart that a kustomization was rendered without."""

    problem: Problem | None  # None if no fetch was attempted.
    files: frozenset[str]  # The files that decide what it would have rendered.
    digest: str  # Equal at two commits if it would have rendered the same.


class Memo:
    """An in-memory cache. It keeps only what this revision and the last one used, so `watch` does not grow."""

    def __init__(self, earlier: Memo | None = None) -> None:
        self._old = earlier._new if earlier else {}
        self._new: dict[Hashable, Any] = {}
        self._failures: dict[Hashable, SourceError] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get(self, key: Hashable, make: Callable[[], T], is_fresh: Callable[[T], bool] = lambda _: True) -> T:
        """Calls `make` once per key, even if several threads ask at the same time. Its error is cached too."""
        with self._locks.setdefault(key, threading.Lock()):
            if key in self._failures:
                raise self._failures[key].with_traceback(None)
            if key not in self._new:
                try:
                    self._new[key] = self._old[key] if key in self._old and is_fresh(self._old[key]) else make()
                except SourceError as error:
                    if not (isinstance(error, PendingError) and key in self._old):
                        self._failures[key] = error
                        raise
                    self._new[key] = self._old[key]  # The old value is used until its refresh has finished.
        result: T = self._new[key]
        return result

    def had(self, key: Hashable) -> bool:
        """Whether the last revision had a value."""
        return key in self._old

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Like `get`, but never reuses a value from the last revision."""
        return self.get(key, make, lambda _: False)


class BuildContext(Struct):
    offline: bool = False
    log: Callable[[str], None] = lambda _: None
    capabilities: Callable[[], Capabilities] = lambda: Capabilities("", (), True)
    memo: Memo = field(default_factory=Memo)
    # Set for untrusted code, such as a pull request. Renderers get a hash with this salt in place of each secret value.
    stand_in_salt: bytes | None = None
    trusted: Collection[str] | None = None  # The URLs that may be sent credentials. None means all.
    mirrors: Mirrors = {}
    trusted_mirrors: Mirrors = {}  # Any other mirror, such as one that a pull request adds, gets no credentials.
    omit: Omit = Omit.NOTHING
    allows_stale_index: bool = False  # Accept a chart whose digest differs from the one in its repository's index.
    pins: Mapping[str, str] = {}  # By URL, the digest that a remote must resolve to.
    interval: float = 300  # Seconds until a remote is resolved again.
    background: Background | None = None  # Under `watch`, for an App's slow fetches, renders and uploads.
    is_for_app: bool = False
    sops_keys: Mapping[str, bytes] = {}  # The data of the App's decryption Secret.
    has_own_keys: bool = True  # The SOPS keys of whoever runs gitops are tried too.
    check_remote: Callable[[Remote], None] = lambda _: None  # Raises if the App may not fetch it.
    no_remote_bases: bool = False

    # What the build has read. Each App has its own set of these.
    fetched: dict[str, str] = {}  # By URL, the digest that a remote resolved to.
    files: set[str] = set()  # Paths in the user's own tree.
    omitted: list[Omission] = []
    charts: list[Any] = []  # Each `Chart`, but only with stand-ins, since a review may want to render it again.
    own_tree: object = None

    def get_slow(
        self, key: Hashable, make: Callable[[], T], description: str, is_fresh: Callable[[T], bool] = lambda _: True
    ) -> T:
        """Like `memo.get`. Under `watch`, a slow App raises PendingError, so that it does not delay the others."""
        if self.background and self.is_for_app:
            return self.memo.get(key, partial(self.background.run, key, make, description), is_fresh)
        return self.memo.get(key, make, is_fresh)

    def run_slow(self, key: Hashable, make: Callable[[], T], description: str) -> T:
        """Like `get_slow`, for a result that the caller keeps."""
        return self.background.run(key, make, description) if self.background and self.is_for_app else make()

    def record_reads(self, tree: object, paths: Collection[str]) -> None:
        self.files.update(self.own_paths(tree, paths))

    def own_paths(self, tree: object, paths: Collection[str]) -> Collection[str]:
        """Maps paths in `tree` to the files in the user's own tree that they come from."""
        if isinstance(tree, ComposedTree):
            origins = (origin for path in paths for origin in tree.origins(path))
            return {own for origin in origins for own in self.own_paths(origin.tree, [origin.path])}
        return paths if tree is self.own_tree else ()

    def is_trusted(self, url: str, mirror: Callable[[Mirrors], object]) -> bool:
        """Whether `url` may be sent credentials. `mirror` returns where a given set of mirrors redirects it to."""
        return self.trusted is None or (url in self.trusted and mirror(self.mirrors) == mirror(self.trusted_mirrors))
