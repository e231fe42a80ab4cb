"""How far apart two versions of a chart or an image are."""

from __future__ import annotations

import re

SMALL_BUMPS = ("patch", "minor")

_NUMBERS = re.compile(r"(\D*)(\d+(?:\.\d+)*)(.*)")
_PRE_RELEASE = re.compile(r"[-._]?(alpha|beta|rc|pre|dev|snapshot|nightly)", re.IGNORECASE)
_COMMIT = re.compile(r"(?<![a-z\d])g?(?=[a-f]*\d)(?=\d*[a-f])[a-f\d]{7,40}(?![a-z\d])|\+.*")
_BUILD = re.compile(r"[-_.](?:r|rev|ls|b|build|p)?(\d+)$")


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
    (old_variant, old_build), (variant, build) = _suffix(before[3]), _suffix(after[3])
    if variant != old_variant and not _PRE_RELEASE.match(before[3]):
        return "other"
    if now == was and build < old_build and variant == old_variant:
        return "downgrade"
    return "minor" if now[1:2] != was[1:2] else "patch"


def _suffix(text: str) -> tuple[str, int]:
    """The variant, such as `-pg16` or `-alpine3`, without its own minor version, and the build number after it."""
    text = _COMMIT.sub("", text).rstrip("-_.")
    build = None if re.search(r"\d\.\d+$", text) else _BUILD.search(text)
    variant = text[: build.start()] if build else text
    return re.sub(r"(?<=\d)(\.\d+)+", "", variant), int(build[1]) if build else 0


def describe_step(bump: str, old: str, new: str) -> str:
    words = {"major": "takes a major step", "downgrade": "goes back"}.get(bump, "goes")
    return f"{words} from {old} to {new}"
