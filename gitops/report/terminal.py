"""Lines for a terminal or a log, in which no text from a manifest can act as a command."""

from __future__ import annotations

import os
import re
from typing import TextIO

_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# CI runners act on these in a job's log: GitHub on `::name` at the start of a line, and on `##[name]` anywhere.
_WORKFLOW_COMMAND = re.compile(r"(^\s*:)(?=:)|(##)(?=(?:vso)?\[)")
_COLOURS = {"green": "32", "yellow": "33", "red": "31", "magenta": "35", "cyan": "36", "dim": "2", "bold": "1"}

Span = tuple[str, str]  # Text, and the name of its colour or "".
Line = list[Span]


def printable(text: str) -> str:
    """One line, with control characters spelt out."""
    text = _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return _WORKFLOW_COMMAND.sub(lambda match: match[0] + "\\", text)


def wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (stream.isatty() and os.environ.get("TERM") != "dumb")


def painted(line: Line, colour: bool) -> str:
    if not colour:
        return printable("".join(text for text, _ in line))
    return "".join(
        f"\x1b[{_COLOURS[name]}m{printable(text)}\x1b[0m" if name else printable(text) for text, name in line
    )


def write_lines(stream: TextIO, lines: list[Line], colour: bool | None = None) -> None:
    colour = wants_colour(stream) if colour is None else colour
    stream.write("".join(painted(line, colour) + "\n" for line in lines))
    stream.flush()
