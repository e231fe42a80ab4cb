"""Quantities in the spelling that the API server stores: `2000m` as `2`, `2048Mi` as `2Gi`."""

from __future__ import annotations

import re
from decimal import ROUND_UP, Context, Decimal
from functools import lru_cache

_QUANTITY = re.compile(r"([-+]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40}))(?:[eE]([-+]?\d{1,2})|([KMGTPE]i|[numkMGTPE])?)")
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_SUFFIXES = {exponent: suffix for suffix, exponent in _DECIMAL.items()}
_BINARY = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_EXACT = Context(prec=250)


def parse_quantity(text: str) -> Decimal | None:
    if not (match := _QUANTITY.fullmatch(text.strip())):
        return None
    number, exponent, suffix = match[1], match[2], match[3] or ""
    if suffix.endswith("i"):
        return _EXACT.multiply(Decimal(number), 1024 ** _BINARY.index(suffix))
    return Decimal(number).scaleb(int(exponent) if exponent else _DECIMAL[suffix], _EXACT)


@lru_cache(maxsize=4096)
def canonical_quantity(text: str) -> str:
    """Text that is no quantity comes back as it is, for validation to reject."""
    if (value := parse_quantity(text)) is None:
        return text
    nanos = int(value.scaleb(9, _EXACT).to_integral_value(ROUND_UP))
    if nanos == 0:
        return "0"
    whole, fraction = divmod(nanos, 10**9)
    if text.endswith("i") and not fraction and abs(whole) >= 1024:
        power = max(power for power in range(len(_BINARY)) if whole % 1024**power == 0)
        return f"{whole // 1024**power}{_BINARY[power]}"
    is_scientific = re.search(r"[eE][-+]?\d", text)
    exponent = -9
    while nanos % 1000 == 0 and (is_scientific or exponent < 18):
        nanos, exponent = nanos // 1000, exponent + 3
    return f"{nanos}e{exponent}" if is_scientific and exponent else f"{nanos}{_SUFFIXES[exponent]}"
