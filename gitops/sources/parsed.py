"""What the YAML and JSON readers give back."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from gitops.core.fieldpath import Steps


class Parsed(Struct):
    value: Any = None
    line: int = 1
    # Where the items of a list document begin, and with `every_line` where each field does.
    lines: dict[Steps, int] = {}
    duplicates: list[tuple[int, str]] = []
    # Valid YAML that JSON cannot hold. It matters only if the document turns out to be a manifest.
    faults: list[tuple[int, str]] = []


class ParseError(Exception):
    """Its message never quotes the file, which may hold a Secret."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line
