"""Semantic version ranges, in the spelling of Helm and Flux: `^1.2`, `~1.2.3`, `1.x`, `>=1.0 <2.0`, `1 || 2`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from gitops.errors import SourceError

_RANGE = re.compile(r"^\s*[<>=~^*]|\|\||\s|(^|\.)[xX*](\.|$)")


def is_range(text: str) -> bool:
    return bool(_RANGE.search(text))


def newest(wanted: str, names: Iterable[str]) -> str | None:
    """The name of the highest version in the range. A prerelease counts only if the range names one."""
    from semantic_version import NpmSpec, Version

    text = re.sub(r"(?<=[<>=~^])\s+|(?<![\w.-])v(?=\d)", "", wanted.replace(",", " "))
    try:
        spec = NpmSpec(" ".join(text.split()) or "*")
    except (ValueError, AttributeError):
        raise SourceError(f"{wanted} is not a version range such as ^1.2 or >=1.0 <2.0") from None
    versions = {}
    for name in names:
        if re.fullmatch(r"v?\d+\.\d+(\.\d+([-+][\w.+-]+)?)?", name):
            try:
                versions[Version.coerce(name.removeprefix("v"))] = name
            except ValueError:
                continue
    best = spec.select(versions)
    return versions[best] if best else None
