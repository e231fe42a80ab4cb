"""Finds which App, Catalog or Asset a file belongs to."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from gitops.apps.spec import PLACEHOLDER

T = TypeVar("T")


class Claims(Generic[T]):
    """The folders that Apps, Catalogs and Assets name as their source, each with its claimant."""

    def __init__(self, claims: Iterable[tuple[str | None, T]]) -> None:
        self._exact: dict[str, list[T]] = {}
        self._patterns: list[tuple[re.Pattern[str], T]] = []
        for folder, claimant in claims:
            if folder is not None and PLACEHOLDER in folder:
                # `overlays/${cluster.name}` claims every match, so a Cluster can be removed before its folder is.
                literals = re.split(r"\$\{cluster\.[^{}]+\}", folder)
                self._patterns.append((re.compile("[^/]+".join(map(re.escape, literals))), claimant))
            elif folder is not None:
                self._exact.setdefault(folder, []).append(claimant)

    def enclosing(self, name: str) -> Iterator[tuple[str, T]]:
        """Each claimed folder that contains the file, with its claimant, the innermost first."""
        while self._exact or self._patterns:
            yield from ((name, claimant) for claimant in self._exact.get(name, ()))
            yield from ((name, claimant) for pattern, claimant in self._patterns if pattern.fullmatch(name))
            if (parent := posixpath.dirname(name)) == name:
                return
            name = parent

    def innermost(self, name: str) -> str | None:
        return next((folder for folder, _ in self.enclosing(name)), None)
