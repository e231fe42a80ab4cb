"""Formats field values, manifests, their diffs and their drift. A printed value parses back to the same value."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from gitops.core.clock import SYSTEM
from gitops.reconcile.diff.managed_fields import Writer
from gitops.sources.yaml_reader import read_plain
from gitops.sources.yaml_writer import as_yaml

_BARE = re.compile(r"[^\s\"'\[{](?:[^\n]*\S)?")
_MAX_INLINE = 80
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


def inline(value: Any) -> str:
    """A string that could be mistaken for another type is quoted, so that `"1"` and `1` differ."""
    if isinstance(value, str) and _BARE.fullmatch(value) and read_plain(value) == value:
        return value
    return json.dumps(value, ensure_ascii=False)


def is_multiline(value: Any) -> bool:
    if isinstance(value, dict | list):
        return len(inline(value)) > _MAX_INLINE
    return isinstance(value, str) and "\n" in value.rstrip("\n")


def line_diff(*values: Any) -> Iterator[str]:
    """Diffs the old and the new value. Lines start with `+`, `-` or a space, and an empty line stands for a gap."""
    from difflib import unified_diff

    old, new = ("" if value is None else value if isinstance(value, str) else as_yaml(value) for value in values)
    if old.endswith("\n") != new.endswith("\n") and old and new:
        old, new = (text if text.endswith("\n") else f"{text} (no newline at the end)" for text in (old, new))
    before, after = (text.removesuffix("\n").split("\n") if text else [] for text in (old, new))
    for index, line in enumerate(unified_diff(before, after, n=2, lineterm="")):
        if index > 2:
            yield "" if line[0] == "@" else f"{line[0]} {line[1:]}"


def drift_note(writer: Writer) -> str:
    note = f"drift: {writer.manager}" if writer.manager else "drift"
    return f"{note}, {_age(writer.time)}" if writer.time else note


def _age(time: str) -> str:
    seconds = (SYSTEM.now() - datetime.fromisoformat(time)).total_seconds()
    for unit, length in _UNITS:
        if (count := int(seconds // length)) > 0:
            return f"{count} {unit}{'s' if count > 1 else ''} ago"
    return "just now"
