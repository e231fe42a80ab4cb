"""Reads YAML as kubectl does: go-yaml's dialect of YAML 1.1, converted to JSON.

Values are built from libyaml's events. PyYAML's own composer recurses in C, so deep nesting crashes it, and it rejects
a reused anchor name, which kubectl accepts. This reader also tracks lines and sizes, and is about twice as fast.
"""

from __future__ import annotations

import base64
import math
import re
import struct
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import yaml
from msgspec import Struct
from yaml.events import (
    AliasEvent,
    DocumentStartEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
)

from gitops.core.fieldpath import Steps
from gitops.sources import limits

_LIST_ITEM_DEPTH = 2  # The path to an item of a List is ("items", INDEX).
_NUMBERS = frozenset((int, float))
_TAG = "tag:yaml.org,2002:"
_WORDS: dict[str, Any] = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "~ null"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {
    "": None,
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
    **{sign + word: float(f"{sign}inf") for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")},
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]*)|[1-9][0-9]*)")
_SIGNED_BINARY = re.compile(r"0b[-+][01]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_FRACTION = re.compile(r"\.[0-9]+(_[0-9]+)*([eE][-+]?[0-9]+(_[0-9]+)*)?")
_TYPES: dict[str, tuple[type, ...]] = {"bool": (bool,), "int": (int,), "float": (int, float), "null": (type(None),)}

_STANDARD_TAGS = frozenset(_TAG + name for name in (*_TYPES, "str", "binary", "map", "seq", "set", "timestamp"))

NON_BREAKING_SPACES = "\u00a0\u2007\u202f"
NON_BREAKING_SPACE = "a non-breaking space (Unicode's no-break space). Replace it with a plain space"
UNQUOTED_TAG = "YAML reads an unquoted value that begins with ! as a tag, and not as text. Put the value in quotes"

# A plain scalar that begins with anything else is a string, and needs no closer look.
_SPECIAL_STARTS = frozenset(f"+-.0123456789yYnNtTfFoO~{NON_BREAKING_SPACES}") | {""}


class Parsed(Struct):
    value: Any = None
    line: int = 1
    # The line of each item of a List. With `every_line`, also the line of each field.
    lines: dict[Steps, int] = {}
    duplicates: list[tuple[int, str]] = []
    # Valid YAML that JSON cannot represent. These are errors only if the document is a manifest.
    json_errors: list[tuple[int, str]] = []
    # Valid YAML that its author cannot have meant. These are errors in a manifest, a patch or a values file.
    typos: list[tuple[int, str]] = []
    aliased: int = 0  # What its aliases add: a node counts as one, and so do 16 characters of text.


class ParseError(Exception):
    """The message never quotes the file, which may hold a Secret."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class LimitError(ParseError):
    pass


class TypoError(ParseError):
    """A syntax error whose cause is known, and that Helm or kustomize would not explain."""


def read_stream(text: str, first_line: int = 1, every_line: bool = False) -> Iterator[Parsed]:
    """Raises ParseError or yaml.YAMLError."""
    next_event: Callable[[], Any] = yaml.CSafeLoader(text).get_event
    while (event := next_event()) is not None:
        if type(event) is DocumentStartEvent:
            yield _DocumentReader(next_event, first_line, every_line).read()


class _DocumentReader:
    """Each method gets the first event of a node, and reads on to the node's end."""

    def __init__(self, next_event: Callable[[], Any], first_line: int, every_line: bool) -> None:
        self._next_event, self._first_line, self._every_line = next_event, first_line, every_line
        self._parsed = Parsed()
        self._nodes = 0  # So far, with aliases expanded.
        # Each anchor's value and its number of nodes. None until the value has ended.
        self._anchors: dict[str, tuple[Any, int] | None] = {}

    def read(self) -> Parsed:
        event, parsed = self._next_event(), self._parsed
        parsed.line = self._line(event)
        if type(event) is ScalarEvent:
            parsed.value = self._converted(self._scalar(event), as_json, event)
        else:
            parsed.value = self._collection(event, ())
        if parsed.aliased:
            parsed.aliased += check_limits(parsed.value, parsed.line) // 16
        return parsed

    def _collection(self, event: Any, path: Steps) -> Any:
        """A mapping or a sequence, or else an alias, which can stand for any value."""
        if type(event) is AliasEvent:
            return self._alias(event)
        if len(path) >= limits.MAX_DEPTH:
            raise LimitError(self._line(event), limits.TOO_DEEP)
        anchor, nodes_before = event.anchor, self._nodes
        self._nodes += 1
        if anchor is not None:
            self._anchors[anchor] = None
        value = self._mapping(path) if type(event) is MappingStartEvent else self._sequence(path)
        if anchor is not None and self._anchors[anchor] is None:
            self._anchors[anchor] = (value, self._nodes - nodes_before)
        if self._nodes > limits.MAX_NODES:
            raise LimitError(self._line(event), limits.TOO_MANY_NODES)
        return value

    def _mapping(self, path: Steps) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merged: frozenset[str] = frozenset()
        while type(event := self._next_event()) is not MappingEndEvent:
            key = self._scalar(event, True) if type(event) is ScalarEvent else self._collection(event, (*path, "?"))
            if type(key) is not str:
                key = self._converted(key, _as_key, event)
            if self._every_line:
                self._parsed.lines[(*path, key)] = self._line(event)
            if key == "<<" and _is_merge_key(event):
                merged |= _merge(mapping, self._value(self._next_event(), path, key), self._line(event))
                continue
            if key in mapping and key not in merged:
                self._parsed.duplicates.append((self._line(event), key))
            mapping[key] = self._value(self._next_event(), path, key)
        return mapping

    def _sequence(self, path: Steps) -> list[Any]:
        items: list[Any] = []
        wants_lines = self._every_line or len(path) < _LIST_ITEM_DEPTH
        while type(event := self._next_event()) is not SequenceEndEvent:
            if wants_lines and type(event) not in (ScalarEvent, AliasEvent):
                self._parsed.lines[(*path, len(items))] = self._line(event)
            items.append(self._value(event, path, len(items)))
        return items

    def _value(self, event: Any, parent: Steps, step: str | int) -> Any:
        value = self._scalar(event) if type(event) is ScalarEvent else self._collection(event, (*parent, step))
        if type(value) in _NUMBERS:
            return self._converted(value, as_json, event)
        return value

    def _scalar(self, event: Any, is_key: bool = False) -> Any:
        value = event.value
        if event.tag is not None:
            value = _tagged_scalar(event, self._parsed, self._line(event))
        elif value[:1] in _SPECIAL_STARTS and not event.style:
            if not value.isascii() and _is_misindented(value, is_key):
                self._parsed.typos.append((self._line(event), f"the indentation holds {NON_BREAKING_SPACE}"))
            value = read_plain(value)
        if event.anchor is not None:
            self._anchors[event.anchor] = (value, 1)
        self._nodes += 1
        if self._nodes > limits.MAX_NODES:
            raise LimitError(self._line(event), limits.TOO_MANY_NODES)
        return value

    def _alias(self, event: Any) -> Any:
        if (found := self._anchors.get(event.anchor)) is None:
            fault = "is inside its own anchor" if event.anchor in self._anchors else "has no anchor in this document"
            raise ParseError(self._line(event), f"the alias {fault}. A string that begins with * needs quotes")
        value, size = found
        self._nodes += size
        self._parsed.aliased += size
        if self._nodes > limits.MAX_NODES:
            raise LimitError(self._line(event), limits.TOO_MANY_NODES)
        return value

    def _converted(self, value: Any, convert: Callable[[Any], Any], event: Any) -> Any:
        try:
            return convert(value)
        except ValueError as error:
            self._parsed.json_errors.append((self._line(event), str(error)))
            return ""

    def _line(self, event: Any) -> int:
        return int(event.start_mark.line) + self._first_line


def _tagged_scalar(event: Any, parsed: Parsed, line: int) -> Any:
    if not event.value and not event.style and event.tag not in _STANDARD_TAGS:
        parsed.typos.append((line, UNQUOTED_TAG))
    try:
        return _read_tagged(event.tag, event.value)
    except ValueError as error:
        parsed.json_errors.append((line, str(error)))
        return ""


def check_limits(value: Any, line: int) -> int:
    """Checks the depth and size of a value with its aliases expanded, and returns the length of its text."""
    known: dict[int, tuple[int, int, int]] = {}

    def measure(node: Any, level: int) -> tuple[int, int, int]:
        if not isinstance(node, dict | list):
            return 0, 1, len(node) if isinstance(node, str) else 0
        if level >= limits.MAX_DEPTH:
            raise LimitError(line, limits.TOO_DEEP)
        if id(node) not in known:
            depth, nodes, text = 0, 1, 0
            for child in (*node, *node.values()) if isinstance(node, dict) else node:
                below = measure(child, level + 1)
                depth, nodes, text = max(depth, below[0]), nodes + below[1], text + below[2]
                if nodes > limits.MAX_NODES:
                    raise LimitError(line, limits.TOO_MANY_NODES)
            known[id(node)] = (depth + 1, nodes, text)
        return known[id(node)]

    depth, _, text = measure(value, 0)
    if depth > limits.MAX_DEPTH:
        raise LimitError(line, limits.TOO_DEEP)
    if text > limits.MAX_FILE_BYTES:
        raise LimitError(line, limits.TOO_MUCH_TEXT)
    return text


def _is_misindented(scalar: str, is_key: bool) -> bool:
    """To YAML a non-breaking space is text, so it becomes part of the key or the list item that it should indent."""
    is_structure = is_key or scalar.lstrip().startswith("- ")
    return is_structure and scalar[0] in NON_BREAKING_SPACES


def _is_merge_key(event: Any) -> bool:
    if type(event) is not ScalarEvent:
        return False
    return bool(event.tag == f"{_TAG}merge" or (event.tag is None and not event.style))


def _merge(parent: dict[str, Any], value: Any, line: int) -> set[str]:
    """As in kubectl, a merge overwrites the keys above it, and the first of several mappings wins."""
    keys: set[str] = set()
    for mapping in reversed(value) if isinstance(value, list) else (value,):
        if not isinstance(mapping, dict):
            raise ParseError(line, "<< takes a mapping or a list of mappings")
        parent.update(mapping)
        keys.update(mapping)
    return keys


def read_plain(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] == ".":
        return _finite(text, text) if _FRACTION.fullmatch(text) else text
    if text[0] not in "+-0123456789":
        return text
    digits = text.replace("_", "")
    if len(digits) < 400 and (match := _INTEGER.fullmatch(digits)):
        number = int(digits, 8 if match["octal"] else 0)
        if -(2**63) <= number < (2**63 if digits[0] == "+" else 2**64):
            return number
    if _FLOAT.fullmatch(digits):
        return _finite(digits, text)
    if _SIGNED_BINARY.fullmatch(digits) and -(2**63) <= int(digits[2:], 2) < 2**63:
        return int(digits[2:], 2)
    return text


def _read_tagged(tag: str, text: str) -> Any:
    """Raises ValueError. The message never quotes `text`, which may be a Secret's value."""
    name = tag.removeprefix(_TAG) if tag.startswith(_TAG) else ""
    if name == "binary":
        try:
            return base64.b64decode(re.sub(r"[\r\n]", "", text), validate=True).decode()
        except UnicodeDecodeError:
            raise ValueError(
                "this !!binary value is not UTF-8, and would be changed. Use base64 text instead"
            ) from None
        except ValueError:
            raise ValueError("this !!binary value is not base64") from None
    if name not in _TYPES:
        return text
    value = read_plain(text)
    if type(value) not in _TYPES[name]:
        raise ValueError(f"this value is not a !!{name}")
    return float(value) if name == "float" else value


def as_json(value: Any) -> Any:
    """JSON has one number type. Whole numbers that fit in 64 bits become integers, and the rest become floats."""
    if type(value) is float:
        if not math.isfinite(value):
            raise ValueError("JSON has no infinity or NaN. Put the value in quotes")
        if value.is_integer() and -(2**63) <= (whole := int(Decimal(repr(value)))) < 2**63:
            return whole
    elif type(value) is int and not -(2**63) <= value < 2**63:
        return float(value)
    return value


def _as_key(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return _float_key(value)
    if isinstance(value, int) and value < 2**63:
        return str(value)
    hint = ". A string that begins with {{ needs quotes" if isinstance(value, dict) else ""
    raise ValueError(f"a key must be a string, a number or a boolean{hint}")


def _finite(digits: str, text: str) -> float | str:
    number = float(digits)
    return number if math.isfinite(number) else text


def _float32(value: float) -> float:
    try:
        return float(struct.unpack("f", struct.pack("f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def _float_key(value: float) -> str:
    """Formats the value as Go formats a 32-bit float, with the fewest digits."""
    single = _float32(value)
    if not math.isfinite(single):
        return str(single).replace("inf", ".inf").replace("nan", ".nan")
    shortest = next(text for places in range(9) if _float32(float(text := f"{single:.{places}e}")) == single)
    return format(Decimal(shortest), "f") if -4 <= int(shortest.partition("e")[2]) < 6 else shortest
