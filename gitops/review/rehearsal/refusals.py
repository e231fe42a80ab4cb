"""Reads the server's refusals: their separate causes, and which of them say nothing about a real cluster."""

from __future__ import annotations

import re
from collections import Counter
from contextlib import suppress

from gitops.core import fieldpath
from gitops.core.fieldpath import Item, Steps
from gitops.core.secret_text import MASK

_CAUSE = re.compile(
    r"(?<![^\s\[])([\w<][\w.\[\]/<>-]*): (?=Invalid value|Required value|Not found|Forbidden|Unsupported value"
    r"|Duplicate value|Too long|Too many|Too short)"
)
_POD_SECURITY = re.compile(r'violates PodSecurity "[^"]*": (.*)', re.DOTALL)
# Values and positions, which an edit may change without mending anything.
_PARTICULARS = re.compile(r'"(?:[^"\\]|\\.)*"|\d+|\{.*\}|[\[\],\s]')
_CLUSTER_SETTINGS = re.compile(
    r"not in the valid range\. The range of valid IPs|provided network does not match|does not match the current range"
    r"|not configured (on this cluster|for dual-stack)|no params found for policy binding"
)
_SECRET = re.compile(rf"{re.escape(MASK)}|seal[0-9a-f]{{20}}")
_NOT_READY = re.compile(r"not yet synced to use for admission|failed to find resource referenced by paramKind")


def is_new(refusal: str, at_base: str) -> bool:
    """Whether the refusal has a cause that the base lacks."""
    return bool(_causes(refusal) - _causes(at_base))


def depends_on_cluster(refusal: str) -> bool:
    return bool(_CLUSTER_SETTINGS.search(refusal))


def is_premature(refusal: str) -> bool:
    """A policy has yet to load its parameters."""
    return bool(_NOT_READY.search(refusal))


def has_cause_besides_secrets(refusal: str) -> bool:
    """Whether some cause names a field whose value is no stand-in. The refusal must have been redacted."""
    _, *pieces = _CAUSE.split(refusal)
    return bool(_POD_SECURITY.search(refusal)) or any(not _SECRET.search(text) for text in pieces[1::2])


def field_of(refusal: str) -> Steps:
    with suppress(ValueError):
        if found := _CAUSE.search(refusal):
            labels = (step.label if isinstance(step, Item) else step for step in fieldpath.parse(found[1]))
            return tuple(int(label) if label.isdecimal() else label for label in labels)
    return ()


def _causes(refusal: str) -> Counter[str]:
    if violations := _POD_SECURITY.search(refusal):
        return Counter(re.findall(r"(?:^|\), )([^(]+) \(", violations[1]))
    _, *pieces = _CAUSE.split(refusal)
    causes = [_PARTICULARS.sub("", field + text) for field, text in zip(pieces[::2], pieces[1::2], strict=True)]
    return Counter(causes or filter(None, [refusal]))
