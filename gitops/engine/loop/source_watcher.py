"""What the control loop needs of the place that new revisions come from."""

from __future__ import annotations

from collections.abc import Collection
from typing import Protocol

from gitops.sources.source import Source


class SourceWatcher(Protocol):
    description: str  # Shown once, at start-up.
    last_event: float = 0.0  # When a file on disk was last touched.

    @property
    def failure(self) -> str:
        """Why what `read` returns may not be the newest revision, or ""."""
        return ""

    @property
    def fetched_at(self) -> float | None:
        """The time of the last good fetch, if the source is remote."""
        return None

    def read(self, known: Source | None) -> Source | None:
        """None if the source is known not to have changed since `known`."""

    def follow(self, source: Source, files: Collection[str]) -> None:
        """Called with the paths that a render read."""

    def on_push(self) -> None:
        """Called when a webhook reports a push."""

    def close(self) -> None: ...
