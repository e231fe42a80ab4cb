"""The folders that Apps, Catalogs and Assets name as their source."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from gitops.apps.spec import PLACEHOLDER

T = TypeVar("T")


class Claims(Generic[T]):
    def __init__(self, claims: Iterable[tuple[str | None, T]]) -> None:
        """`overlays/${cluster.name}` claims all that it could become, so a Cluster can leave before its folder."""
        self._exact: dict[str, list[T]] = {}
        self._patterns: list[tuple[re.Pattern[str], T]] = []
        for folder, claimer in claims:
            if folder is not None and PLACEHOLDER in folder:
                parts = re.split(r"\$\{cluster\.[^{}]+\}", folder)
                self._patterns.append((re.compile("[^/]+".join(map(re.escape, parts))), claimer))
            elif folder is not None:
                self._exact.setdefault(folder, []).append(claimer)

    def holding(self, name: str) -> Iterator[tuple[str, T]]:
        """Each claimed folder that a file is in, with its claimer, the innermost first."""
        while self._exact or self._patterns:
            yield from ((name, claimer) for claimer in self._exact.get(name, ()))
            yield from ((name, claimer) for pattern, claimer in self._patterns if pattern.fullmatch(name))
            if (above := posixpath.dirname(name)) == name:
                return
            name = above

    def innermost(self, name: str) -> str | None:
        return next((folder for folder, _ in self.holding(name)), None)
