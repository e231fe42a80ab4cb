"""Coloured lines and tables. Text from a manifest is escaped, so it cannot control a terminal or a CI runner."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import TextIO

from gitops.core.hidden_names import hide_names

_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# CI runners act on these in a job's log: GitHub on `::name` at the start of a line, and on `##[name]` anywhere.
_WORKFLOW_COMMAND = re.compile(r"(^\s*:)(?=:)|(##)(?=(?:vso)?\[)")
_COLOURS = {"green": "32", "yellow": "33", "red": "31", "magenta": "35", "cyan": "36", "dim": "2", "bold": "1"}

Span = tuple[str, str]  # Text, and the name of its colour or "".
Line = list[Span]


def printable(text: str) -> str:
    """Escapes control characters, including line breaks, and CI workflow commands. Hides secret names."""
    text = _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), hide_names(text))
    return _WORKFLOW_COMMAND.sub(lambda match: match[0] + "\\", text)


def wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (stream.isatty() and os.environ.get("TERM") != "dumb")


def write_lines(stream: TextIO, lines: list[Line], colour: bool | None = None) -> None:
    colour = wants_colour(stream) if colour is None else colour
    stream.write("".join(_render(line, colour) + "\n" for line in lines))
    stream.flush()


def table(rows: Sequence[Sequence[str | Span]]) -> list[Line]:
    """Aligns the columns. The first row is the heading."""
    lines = [
        [(cell, "" if number else "bold") if isinstance(cell, str) else cell for cell in row]
        for number, row in enumerate(rows)
    ]
    widths = [max(len(text) for text, _ in column) + 2 for column in zip(*lines, strict=True)]
    for line in lines:
        while not line[-1][0] and line[1:]:
            line.pop()
        line[:-1] = [(text.ljust(width), colour) for (text, colour), width in zip(line[:-1], widths, strict=False)]
    return lines


def _render(line: Line, colour: bool) -> str:
    if not colour:
        return printable("".join(text for text, _ in line))
    spans = (f"\x1b[{_COLOURS[name]}m{printable(text)}\x1b[0m" if name else printable(text) for text, name in line)
    return "".join(spans)
