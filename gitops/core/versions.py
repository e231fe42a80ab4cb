"""How far apart two versions of a chart or an image are."""

from __future__ import annotations

import re

_NUMBERS = re.compile(r"(\D*)(\d+(?:\.\d+)*)(.*)")
_PRE_RELEASE = re.compile(r"[-._]?(alpha|beta|rc|pre|dev|snapshot|nightly)", re.IGNORECASE)


def bump_between(old: str, new: str) -> str:
    """major, minor, patch, downgrade, or other if the two cannot be compared, as with a commit ID or a pre-release."""
    before, after = _NUMBERS.fullmatch(old), _NUMBERS.fullmatch(new)
    if not (before and after) or before[1].rstrip("v") != after[1].rstrip("v"):
        return "other"
    if before[3][:1].isalpha() or after[3][:1].isalpha():
        return "other"
    was, now = ([int(number) for number in side[2].split(".")] for side in (before, after))
    if now < was:
        return "downgrade"
    if now[0] != was[0]:
        return "major"
    if _PRE_RELEASE.match(after[3]):
        return "other"
    return "minor" if now[1:2] != was[1:2] else "patch"
