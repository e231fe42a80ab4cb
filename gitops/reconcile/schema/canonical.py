"""Normalises a manifest as the server would store it, so that different spellings of a value compare equal."""

from __future__ import annotations

import re
from decimal import ROUND_UP, Context, Decimal
from functools import lru_cache
from typing import Any

from gitops.reconcile.schema.defaults import with_defaults
from gitops.reconcile.schema.kinds import ANY, Schema

# Go drops a zero value unless its field is a pointer, and OpenAPI does not say which fields are.
_ZERO_IS_DROPPED = frozenset(
    {
        "chapAuthDiscovery",
        "chapAuthSession",
        "globalDefault",
        "hostIPC",
        "hostNetwork",
        "hostPID",
        "hostPort",
        "initialDelaySeconds",
        "insecureSkipTLSVerify",
        "minReadySeconds",
        "nodePort",
        "paused",
        "preserveUnknownFields",
        "publishNotReadyAddresses",
        "readOnly",
        "stdin",
        "stdinOnce",
        "tty",
        "nullable",
        "exclusiveMaximum",
        "exclusiveMinimum",
        "uniqueItems",
        "x-kubernetes-embedded-resource",
        "x-kubernetes-int-or-string",
    }
)
_EMPTY_IS_KEPT = frozenset({"storageClassName", "volumeAttributesClassName", "ingressClassName", "runtimeClassName"})
QUANTITY = "api.resource.Quantity"

_QUANTITY_TEXT = re.compile(r"([-+]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40}))(?:[eE]([-+]?\d{1,2})|([KMGTPE]i|[numkMGTPE])?)")
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_SUFFIXES = {exponent: suffix for suffix, exponent in _DECIMAL.items()}
_BINARY = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_EXACT = Context(prec=250)


def canonical(value: Any, schema: Schema, defaults: bool = False) -> Any:
    if schema is ANY:
        return value
    if isinstance(value, dict):
        return _mapping(value, schema, defaults)
    if isinstance(value, list):
        item = schema.item
        return [canonical(element, item, defaults) for element in value]
    if schema.name == QUANTITY and type(value) in (str, int, float):
        return canonical_quantity(str(value))
    return value


def _mapping(value: dict[str, Any], schema: Schema, defaults: bool) -> dict[str, Any]:
    properties = schema.properties
    if defaults:
        value = with_defaults(schema.name, value) if schema.builtin else value
        value = value | {
            key: field["default"]
            for key, field in properties.items()
            if isinstance(field, dict) and "default" in field
            if value.get(key) is None or (schema.builtin and value[key] == "")
            if key not in value or not field.get("nullable")
        }
    result: dict[str, Any] = {}
    for key, given in value.items():
        field = schema.field(key)
        if given is None:
            if field.raw.get("nullable") or (field is ANY and not schema.builtin):
                result[key] = None
            elif schema.builtin and not properties and field.raw.get("type") == "string":
                result[key] = ""
            continue
        stored = canonical(given, field, defaults)
        if stored or not (schema.builtin and key in properties and _is_dropped(key, stored, field, defaults)):
            result[key] = stored
    if schema.name == "core.v1.PersistentVolumeClaim":
        result.pop("status", None)
    return result


def _is_dropped(key: str, empty: Any, field: Schema, defaults: bool) -> bool:
    if isinstance(empty, dict):
        # An empty `emptyDir` or `namespaceSelector` means something. An empty `labels` or `resources` does not.
        return "additionalProperties" in field.raw or (field.raw.get("default") == {} and not defaults)
    if isinstance(empty, list):
        return field.raw.get("type") == "array"
    if isinstance(empty, str):
        return field.raw.get("type") == "string" and key not in _EMPTY_IS_KEPT
    return key in _ZERO_IS_DROPPED


def parse_quantity(text: str) -> Decimal | None:
    if not (match := _QUANTITY_TEXT.fullmatch(text.strip())):
        return None
    number, exponent, suffix = match[1], match[2], match[3] or ""
    if suffix.endswith("i"):
        return _EXACT.multiply(Decimal(number), 1024 ** _BINARY.index(suffix))
    return Decimal(number).scaleb(int(exponent) if exponent else _DECIMAL[suffix], _EXACT)


@lru_cache(maxsize=4096)
def canonical_quantity(text: str) -> str:
    """`2000m` becomes `2`, and `2048Mi` becomes `2Gi`. Invalid text is returned as it is, for validation to reject."""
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
