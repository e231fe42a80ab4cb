"""Version ranges as Helm, Flux and Argo CD read them, with the Go library Masterminds/semver.

They differ from npm's: `!=` exists, and a range that names any prerelease matches all prereleases within it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from gitops.errors import SourceError

if TYPE_CHECKING:
    from semantic_version import Version

_RANGE = re.compile(r"^\s*[<>=~^*!]|\|\||\s|(^|\.)[xX*](\.|$)")
_TERM = re.compile(
    r"[\s,]*(!=|>=|=>|<=|=<|~>|[=<>~^]?)\s*v?((?:\d+|[xX*])(?:\.(?:\d+|[xX*])){0,2})(-[\w.-]+)?(?:\+[\w.-]+)?\s*"
)
_SYNONYMS = {"": "=", "=>": ">=", "=<": "<=", "~>": "~"}


class _Constraint(NamedTuple):
    operator: str
    numbers: tuple[int, ...]  # The version numbers before the first wildcard.
    lowest: Version

    def matches(self, version: Version) -> bool:
        numbers, given = (version.major, version.minor, version.patch), len(self.numbers)
        if self.operator in (">=", "<"):
            return bool(version >= self.lowest) == (self.operator == ">=")
        if self.operator in (">", "<="):
            is_above = numbers[:given] > self.numbers if 0 < given < 3 else version > self.lowest
            return bool(is_above) == (self.operator == ">")
        if self.operator in ("=", "!=") and given == 3:
            return bool(version == self.lowest) == (self.operator == "=")
        if self.operator == "!=":
            return numbers[:given] != self.numbers
        if self.operator == "^":
            fixed = next((index + 1 for index, number in enumerate(self.numbers) if number), given)
        else:
            fixed = 0 if self.numbers == (0, 0, 0) else min(given, 2)
        return bool(version >= self.lowest) and numbers[:fixed] == self.numbers[:fixed]


def is_range(text: str) -> bool:
    return bool(_RANGE.search(text))


def newest(wanted: str, names: Iterable[str]) -> str | None:
    """Returns the highest of `names` that is in the range `wanted`."""
    from semantic_version import Version

    try:
        alternatives = [_parse_constraints(text) for text in (wanted.strip() or "*").split("||")]
    except ValueError:
        raise SourceError(f"{wanted} is not a version range such as ^1.2 or >=1.0 <2.0") from None
    versions = {}
    for name in names:
        if re.fullmatch(r"v?\d+\.\d+(\.\d+([-+][\w.+-]+)?)?", name):
            with suppress(ValueError):
                versions[Version.coerce(name.removeprefix("v"))] = name
    matching = [version for version in versions if any(_matches_all(terms, version) for terms in alternatives)]
    return versions[max(matching)] if matching else None


def _matches_all(terms: list[_Constraint], version: Version) -> bool:
    if version.prerelease and not any(term.lowest.prerelease for term in terms):
        return False
    return all(term.matches(version.truncate("prerelease")) for term in terms)


def _parse_constraints(text: str) -> list[_Constraint]:
    from semantic_version import Version

    text = re.sub(r"(\S+)\s+-\s+(\S+)", r">=\1 <=\2", text)
    if not text.strip() or _TERM.sub("", text):
        raise ValueError(text)
    terms = []
    for operator, dotted, prerelease in _TERM.findall(text):
        numbers = tuple(map(int, re.findall(r"\d+", re.split(r"[xX*]", dotted)[0])))
        lowest = Version(".".join(map(str, (*numbers, 0, 0, 0)[:3])) + prerelease)
        terms.append(_Constraint(_SYNONYMS.get(operator, operator), numbers, lowest))
    return terms


def is_exact(version: str) -> bool:
    return version.startswith("sha256:") or bool(re.fullmatch(r"v?\d+\.\d+\.\d+([-+][\w.+-]+)?", version))
