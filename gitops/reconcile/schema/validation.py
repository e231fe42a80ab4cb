"""Misspelt fields and wrong types, found without a server. No message quotes a value, which may be a Secret's."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from gitops.core.fieldpath import Steps, show
from gitops.core.wording import suggestion
from gitops.model import Manifest
from gitops.reconcile.schema.canonical import QUANTITY
from gitops.reconcile.schema.shape import ANY, Schema

_TYPES = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "object": "a mapping",
    "string": "a string",
}
_QUANTITY = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+|[KMGTPE]i|[numkMGTPE])?\s*$"


def schema_faults(manifest: Manifest, shape: Schema) -> Iterator[tuple[Steps, str]]:
    for error in _validator(shape).iter_errors(manifest):
        steps, at = _located(manifest, shape, error.instance_path)
        kind, path = error.kind, show(steps)
        match error.schema_path[-1]:
            case "additionalProperties":
                for name in kind.unexpected:
                    yield (*steps, name), f"there is no field {show((*steps, name))}.{suggestion(name, at.properties)}"
            case "type":
                wanted = " or ".join(_TYPES[name] for name in kind.types if name != "null")
                needs_quotes = wanted == "a string" and isinstance(error.instance, int | float)
                yield steps, f"{path} must be {wanted}.{' Put it in quotes.' if needs_quotes else ''}"
            case "required":
                yield steps, f"{show((*steps, kind.property))} is required."
            case "enum":
                yield (
                    steps,
                    f"{path} must be one of {', '.join(str(option) for option in kind.options if option is not None)}.",
                )
            case _:
                yield steps, f"{path} must be a quantity, such as 500m or 128Mi."


@lru_cache(maxsize=256)
def _validator(shape: Schema) -> Any:
    from jsonschema_rs import Draft7Validator

    definitions: dict[str, Any] = {}
    root = _schema(shape, definitions)
    if "properties" in root:
        root["properties"] |= {"apiVersion": {}, "kind": {}, "metadata": _part(shape.field("metadata"), definitions)}
    return Draft7Validator({**root, "definitions": definitions})


def _part(shape: Schema, definitions: dict[str, Any]) -> Manifest:
    if not (shape.builtin and shape.name):
        return _schema(shape, definitions)
    if shape.name not in definitions:
        definitions[shape.name] = {}  # Some types hold themselves.
        definitions[shape.name] = _schema(shape, definitions)
    return {"$ref": f"#/definitions/{shape.name}"}


def _schema(shape: Schema, definitions: dict[str, Any]) -> Manifest:
    """Only keywords that we pick reach the validator: a CRD's own `$ref` or `pattern` is a stranger's input."""
    raw = shape.raw
    if shape.name == QUANTITY:
        return {"type": ["string", "number", "null"], "pattern": _QUANTITY}
    if shape.name == "util.intstr.IntOrString" or raw.get("x-kubernetes-int-or-string"):
        return {"type": ["string", "integer", "null"]}
    if shape is ANY or not isinstance(raw.get("type"), str) or raw["type"] not in _TYPES:
        return {}
    schema: Manifest = {"type": [raw["type"], "null"]}
    if isinstance(raw.get("enum"), list):
        schema["enum"] = [*raw["enum"], None]
    if raw["type"] == "array":
        schema["items"] = _part(shape.item, definitions)
    elif "additionalProperties" in raw and not shape.properties:
        schema["additionalProperties"] = _part(shape.field(""), definitions)
    elif shape.properties:
        is_open = raw.get("x-kubernetes-preserve-unknown-fields") or raw.get("x-kubernetes-embedded-resource")
        fields = {name: _part(shape.field(name), definitions) for name in shape.properties}
        # The built-in table has no `status`, and templates often carry an empty one. A CRD says little of metadata.
        loose: Manifest = {"status": {}} if shape.builtin else {"metadata": {}} if "metadata" in fields else {}
        required = raw["required"] if isinstance(raw.get("required"), list) else ()
        schema["properties"] = fields | loose
        schema["additionalProperties"] = bool(is_open or raw.get("additionalProperties"))
        schema["required"] = [name for name in fields if name in required and "default" not in shape.field(name).raw]
    return schema


def _located(value: Any, shape: Schema, path: list[str | int]) -> tuple[Steps, Schema]:
    """The validator gives a key of digits as a number."""
    steps: list[str | int] = []
    for step in path:
        if isinstance(value, dict):
            steps.append(str(step))
            value, shape = value.get(str(step)), shape.field(str(step))
        elif isinstance(value, list):
            steps.append(int(step))
            value, shape = value[int(step)], shape.item
    return tuple(steps), shape
