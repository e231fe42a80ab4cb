"""`--mirror` and `mirrors`: URLs that are fetched from another place, such as a pull-through cache."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from gitops.core.fieldpath import Steps, show
from gitops.errors import UsageError
from gitops.sources import settings

Mirrors = Mapping[str, str]  # From the start of a URL to what replaces it.


def mirrored(url: str, mirrors: Mirrors) -> str:
    """The longest prefix wins. `https://host/` also matches the URL `https://host`."""
    prefix = max((prefix for prefix in mirrors if f"{url}/".startswith(prefix)), key=len, default=None)
    return url if prefix is None else mirrors[prefix] + url[len(prefix) :]


def read_mirrors(value: Any, steps: Steps) -> dict[str, str]:
    mirrors = settings.mapping(value, steps)
    for prefix, replacement in mirrors.items():
        if fault := _fault(prefix, settings.text(replacement, (*steps, prefix))):
            raise settings.Fault((*steps, prefix), f"{show(steps)}: {fault}")
    return mirrors


def mirrors_from_flags(flags: tuple[str, ...]) -> dict[str, str]:
    mirrors = dict(flag.partition("=")[::2] for flag in flags)
    for prefix, replacement in mirrors.items():
        if fault := _fault(prefix, replacement):
            raise UsageError(f"--mirror takes FROM=TO: {fault}.")
    return mirrors


def _fault(prefix: str, replacement: str) -> str:
    if not re.match(r"[a-z+]+://|[\w.-]+@[\w.-]+:", prefix) or not replacement:
        return "each side is the start of a URL, such as oci://ghcr.io/ and oci://cache.example.com/ghcr/"
    return ""
