"""A manifest as the server would store it, so that two spellings of one thing compare equal."""

from __future__ import annotations

from typing import Any

from gitops.reconcile.schema.defaults import with_defaults
from gitops.reconcile.schema.quantity import canonical_quantity
from gitops.reconcile.schema.shape import ANY, Schema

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


def canonical(value: Any, shape: Schema, defaults: bool = False) -> Any:
    if shape is ANY:
        return value
    if isinstance(value, dict):
        return _mapping(value, shape, defaults)
    if isinstance(value, list):
        item = shape.item
        return [canonical(element, item, defaults) for element in value]
    if shape.name == QUANTITY and type(value) in (str, int, float):
        return canonical_quantity(str(value))
    return value


def _mapping(value: dict[str, Any], shape: Schema, defaults: bool) -> dict[str, Any]:
    properties = shape.properties
    if defaults:
        value = with_defaults(shape.name, value) if shape.builtin else value
        value = value | {
            key: field["default"]
            for key, field in properties.items()
            if isinstance(field, dict) and "default" in field
            if value.get(key) is None or (shape.builtin and value[key] == "")
            if key not in value or not field.get("nullable")
        }
    result: dict[str, Any] = {}
    for key, given in value.items():
        field = shape.field(key)
        if given is None:
            if field.raw.get("nullable") or (field is ANY and not shape.builtin):
                result[key] = None
            elif shape.builtin and not properties and field.raw.get("type") == "string":
                result[key] = ""
            continue
        stored = canonical(given, field, defaults)
        if stored or not (shape.builtin and key in properties and _is_dropped(key, stored, field, defaults)):
            result[key] = stored
    if shape.name == "core.v1.PersistentVolumeClaim":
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
