"""Columns for a terminal."""

from __future__ import annotations

from collections.abc import Sequence

from gitops.report.terminal import Line, Span


def table(heading: Sequence[str], rows: Sequence[Sequence[str | Span]]) -> list[Line]:
    lines = [
        [(title, "bold") for title in heading],
        *([(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows),
    ]
    widths = [max(len(line[column][0]) for line in lines) + 2 for column in range(len(heading))]
    for line in lines:
        while not line[-1][0] and line[1:]:
            line.pop()
        line[:-1] = [(text.ljust(width), colour) for (text, colour), width in zip(line[:-1], widths, strict=False)]
    return lines
