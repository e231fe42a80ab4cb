"""YAML scalars as kubectl reads them: go-yaml's dialect of YAML 1.1, then a trip through JSON."""

from __future__ import annotations

import base64
import math
import re
import struct
from decimal import Decimal
from typing import Any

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

# A plain scalar that begins with anything else is a string.
TYPED_STARTS = frozenset("+-.0123456789yYnNtTfFoO~") | {""}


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


def read_tagged(tag: str, text: str) -> Any:
    """Raises ValueError, whose message never holds the text: it may be a Secret's."""
    name = tag.removeprefix(_TAG) if tag.startswith(_TAG) else ""
    if name == "binary":
        try:
            return base64.b64decode(re.sub(r"[\r\n]", "", text), validate=True).decode(errors="replace")
        except ValueError:
            raise ValueError("this !!binary value is not base64") from None
    if name not in _TYPES:
        return text
    value = read_plain(text)
    if type(value) not in _TYPES[name]:
        raise ValueError(f"this value is not a !!{name}")
    return float(value) if name == "float" else value


def as_json(value: Any) -> Any:
    """JSON has one kind of number: whole ones that fit 64 bits come back as integers, the rest as floats."""
    if type(value) is float:
        if not math.isfinite(value):
            raise ValueError("JSON has no infinity or NaN. Put the value in quotes")
        if value.is_integer() and -(2**63) <= (whole := int(Decimal(repr(value)))) < 2**63:
            return whole
    elif type(value) is int and not -(2**63) <= value < 2**63:
        return float(value)
    return value


def as_key(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return _float_key(value)
    if isinstance(value, int) and value < 2**63:
        return str(value)
    raise ValueError("a key must be a string, a number or a boolean")


def _finite(digits: str, text: str) -> float | str:
    number = float(digits)
    return number if math.isfinite(number) else text


def _single(value: float) -> float:
    try:
        return float(struct.unpack("f", struct.pack("f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def _float_key(value: float) -> str:
    """Go's shortest spelling of the value as a 32-bit float."""
    single = _single(value)
    if not math.isfinite(single):
        return str(single).replace("inf", ".inf").replace("nan", ".nan")
    shortest = next(text for places in range(9) if _single(float(text := f"{single:.{places}e}")) == single)
    return format(Decimal(shortest), "f") if -4 <= int(shortest.partition("e")[2]) < 6 else shortest
