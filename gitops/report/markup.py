"""Markdown in which no text from a manifest is anything but text."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable

from gitops.report.terminal import printable

# GitHub and GitLab make nothing of a plain word: no link, mention, emoji or command.
_PLAIN_WORD = re.compile(r"(?:[A-Za-z]+(?:'s)?|\d{1,6})")
_BACKTICKS = re.compile("`+")


def code(text: str) -> str:
    text = printable(text)
    ticks = "`" * (_longest_run(text) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text or text != text.strip() or not text else f"`{text}`"


def prose(text: str) -> str:
    """A message of ours with names from manifests in it. All that is not a plain word goes into a code span."""
    words = []
    for word in text.split():
        core = word.rstrip(".,;:?") or word
        words.append((core if _PLAIN_WORD.fullmatch(core) else code(core)) + printable(word[len(core) :]))
    return " ".join(words)


def html_code(text: str) -> str:
    """For a `<summary>`, where Markdown is not read."""
    return "<code>" + re.sub(r"[`@#*_\[\]\\$~|]", lambda match: f"&#{ord(match[0])};", _escaped(text)) + "</code>"


def fenced(lines: Iterable[str], language: str = "") -> str:
    body = "".join(f"{printable(line)}\n" for line in lines)
    fence = "`" * max(3, _longest_run(body) + 1)
    return f"{fence}{language}\n{body}{fence}\n"


def _escaped(text: str) -> str:
    return html.escape(printable(text), quote=False)


def _longest_run(text: str) -> int:
    return max(map(len, _BACKTICKS.findall(text)), default=0)
