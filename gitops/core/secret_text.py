"""Finds secret values in text that another program wrote, such as a status message, and hides them.

The text is decoded in each way that it may have been encoded, and is then searched for each value and for its parts.
"""

from __future__ import annotations

import base64
import html
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote

MASK = "(hidden)"

_SHORTEST_PART, _SHORT, _DISTINCTIVE = 4, 6, 8
_ESCAPE = re.compile(r"(?:%[0-9a-fA-F]{2})+|(?:\\x[0-9a-fA-F]{2})+|(?:\\u[0-9a-fA-F]{4})+|\\.|&#?\w{2,8};|''")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}
_BASE64_RUN = re.compile(r"[A-Za-z0-9+/_-]{6,}={0,2}")
_HEX_RUN = re.compile(r"[0-9a-fA-F]{8,}")
_BYTE_LIST = re.compile(r"\[\d{1,3}(?: \d{1,3}){3,}\]")  # How Go prints bytes.
_ASSIGNMENT = re.compile(r"""([\w.-]{1,64})["']?[ \t]*[=:][ \t]*(?=(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"'][^\s;&,"']*)))""")
_LOGIN = re.compile(r"://(?:[^\s:/@]*:)?([^\s/]+)@|:([^\s:/@]+)@")
_WORD = re.compile(r"""[^\s"'=:,;@/&?()\[\]{}<>]+""")
SENSITIVE_NAME = re.compile(r"pass|pwd|secret|token|key|auth|cred|sig", re.IGNORECASE)

_Span = tuple[int, int]


def hide_values(text: str, values: Iterable[str]) -> str:
    parts = {part for value in values for part in parts_of(value)}
    if not (parts and text):
        return text
    spans: list[_Span] = []
    for view, places in _views(text):
        for start, end in (*_plain_spans(view, parts), *_encoded_spans(view, parts)):
            spans.append((places[start], places[end]))
    pieces, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            pieces += [text[position:start], MASK]
        position = max(position, end)
    return "".join([*pieces, text[position:]])


@lru_cache(20_000)
def parts_of(value: str) -> frozenset[str]:
    """The value, and whatever may be a secret inside it: the password of a URL, or a setting of a configuration."""
    found = {value, value.strip(), value.replace(" ", "+")}
    if len(value) < _SHORT:
        found.add(base64.b64encode(value.encode(errors="surrogateescape")).decode())
    inner = {unquote(login[1] or login[2]) for login in _LOGIN.finditer(value)}
    for name, *quoted in _ASSIGNMENT.findall(value):
        setting = "".join(quoted)
        if SENSITIVE_NAME.search(name) or (len(setting) >= _DISTINCTIVE and not setting.startswith("//")):
            inner.add(setting)
    inner.update(word for word in _WORD.findall(value) if _is_random(word))
    inner.update(line.strip() for line in value.splitlines() if len(line.strip()) >= 2 * _DISTINCTIVE)
    found.update(
        part for part in inner if len(part) >= _SHORTEST_PART and part.lower() not in ("true", "false", "null")
    )
    return frozenset(found - {""})


def _is_random(word: str) -> bool:
    if len(word) < _DISTINCTIVE or not _WORD.fullmatch(word):
        return False
    return any(map(str.isdigit, word)) or len(word) >= 3 * _DISTINCTIVE


def _views(text: str) -> Iterator[tuple[str, list[int]]]:
    """The text, and the same with one and two levels of escapes undone. Each has its positions in the text."""
    places = list(range(len(text) + 1))
    yield text, places
    for _ in range(2):
        pieces, new_places, position = [], [], 0
        for escape in _ESCAPE.finditer(text):
            decoded = _unescaped(escape[0])
            pieces += [text[position : escape.start()], decoded]
            new_places += places[position : escape.start()] + [places[escape.start()]] * len(decoded)
            position = escape.end()
        if not pieces:
            return
        text, places = "".join([*pieces, text[position:]]), new_places + places[position:]
        yield text, places


def _unescaped(escape: str) -> str:
    if escape.startswith("%") or (escape.startswith("\\x") and len(escape) > 2):
        return unquote(escape.replace("\\x", "%"))
    if escape.startswith("\\u") and len(escape) > 2:
        return bytes.fromhex(escape.replace("\\u", "")).decode("utf-16-be", "replace")
    return html.unescape(escape) if escape.startswith("&") else _CONTROLS.get(escape[1], escape[1])


def _plain_spans(text: str, parts: Collection[str]) -> Iterator[_Span]:
    lower = text.lower()
    for part in parts:
        if len(part) < _SHORT:
            # A short value such as "1" is hidden only as a whole word, or the message would become unreadable.
            pattern = rf"(?<![\w.-]){re.escape(part)}(?![\w-])" if part in text else ""
        elif len(part) < _DISTINCTIVE:
            pattern = re.escape(part) if part in text else ""
        elif (part[:_DISTINCTIVE].lower() in lower or part[-_DISTINCTIVE:].lower() in lower) and _is_random(part):
            # A program may have cut it short, at either end.
            start, end = re.escape(part[:_DISTINCTIVE]), re.escape(part[-_DISTINCTIVE:])
            pattern = rf"(?i){re.escape(part)}|{start}[\w+-]*|[\w+-]*{end}"
        else:
            pattern = f"(?i){re.escape(part)}" if part.lower() in lower else ""
        if pattern:
            yield from (found.span() for found in re.finditer(pattern, text))


def _encoded_spans(text: str, parts: Collection[str]) -> Iterator[_Span]:
    runs: list[tuple[_Span, bytes]] = []
    for run in _BASE64_RUN.finditer(text):
        digits = run[0].rstrip("=").replace("-", "+").replace("_", "/")
        # The value may start anywhere in the run, as a password does in a Basic header.
        runs.append((run.span(), b"\0".join(_from_base64(digits[offset:]) for offset in range(4))))
    for run in _HEX_RUN.finditer(text):
        runs.append((run.span(), bytes.fromhex(run[0][: len(run[0]) // 2 * 2])))
    for run in _BYTE_LIST.finditer(text):
        runs.append((run.span(), bytes(int(number) % 256 for number in run[0][1:-1].split())))
    everything = b"\0".join(data for _, data in runs)
    encoded = (part.encode(errors="surrogateescape") for part in parts if runs and len(part) >= _SHORTEST_PART)
    present = [part for part in encoded if part in everything]
    return (span for span, data in runs if any(part in data for part in present))


def _from_base64(digits: str) -> bytes:
    with suppress(ValueError):
        return base64.b64decode(digits + "A" * (-len(digits) % 4))
    return b""
