"""Removes from a manifest what Helm and kubectl tolerate, and server-side apply would reject or take literally."""

from __future__ import annotations

from collections import Counter
from typing import Any

from msgspec import Struct

from gitops.core.fieldpath import Steps
from gitops.model import Manifest, encode
from gitops.reconcile.schema.kinds import ANY, Schema

# What stands for "a controller fills this in". Cg== is an encoded line break, which kubebuilder used to write.
_FILLED_IN = {"caBundle": ("", "Cg=="), "volumeName": ("",)}
_ABSENT = object()


class Cleaned(Struct):
    manifest: Manifest
    overridden: list[tuple[Steps, str]] = []  # The list and the name of each repeated environment variable.
    has_repeated_keys: bool = False  # Items of a keyed list share a key, so server-side apply would reject it.


def cleaned(manifest: Manifest, schema: Schema) -> Cleaned:
    """Drops the nulls that the schema does not allow, placeholders, and list items that a later one overrides."""
    result = Cleaned(manifest)
    result.manifest = _mapping(manifest, schema, (), result)
    return result


def may_need_cleaning(manifest: Manifest) -> bool:
    """For a custom object, whether it is worth the request for its schema."""
    text = encode(manifest)
    return b"null" in text or any(name.encode() in text for name in _FILLED_IN)


def item_key(item: Any, names: tuple[str, ...], schema: Schema) -> bytes:
    """What identifies an item of a keyed list, or of a set. `schema` is that of the list."""
    if not names or not isinstance(item, dict):
        return encode(item)
    return encode([item.get(name) or schema.item.field(name).raw.get("default") for name in names])


def _mapping(value: Manifest, schema: Schema, steps: Steps, result: Cleaned) -> Manifest:
    kept = {}
    for name, child in value.items():
        if isinstance(child, dict | list):
            child = _container(child, schema.field(name), (*steps, name), result)
        elif child is None:
            child = _null(schema.field(name), schema)
        elif name in _FILLED_IN and _is_placeholder(name, child, schema):
            continue
        if child is not _ABSENT:
            kept[name] = child
    return kept


def _is_placeholder(name: str, value: object, parent: Schema) -> bool:
    is_optional = name in parent.properties and (parent.builtin or name not in parent.raw.get("required", ()))
    return is_optional and value in _FILLED_IN[name]


def _container(value: Manifest | list[Any], schema: Schema, steps: Steps, result: Cleaned) -> Any:
    if schema is ANY:
        return value
    if isinstance(value, dict):
        return _mapping(value, schema, steps, result)
    items = []
    for index, item in enumerate(value):
        if isinstance(item, dict | list):
            items.append(_container(item, schema.item, (*steps, index), result))
        elif (item := _null(schema.item, schema) if item is None else item) is not _ABSENT:
            items.append(item)
    is_keyed = len(items) > 1 and (schema.keys or schema.list_type == "set")
    return _without_overridden(items, schema, steps, result) if is_keyed else items


def _null(schema: Schema, parent: Schema) -> Any:
    if schema is ANY:
        # Where any value is allowed, a null may mean something, as it does in the values of a HelmRelease.
        is_closed = parent.properties and not parent.raw.get("x-kubernetes-preserve-unknown-fields")
        return _ABSENT if is_closed else None
    if schema.raw.get("nullable"):
        return None
    # In a built-in map or list of strings, Go reads a null as an empty string.
    is_string = schema.builtin and not parent.properties and schema.raw.get("type") == "string" and not schema.name
    # In a built-in list with no keys it is an empty item, which may mean much: an empty NetworkPolicy rule allows all.
    is_item = schema.builtin and schema.properties and parent.raw.get("type") == "array" and not parent.keys
    return "" if is_string else {} if is_item else _ABSENT


def _without_overridden(items: list[Any], schema: Schema, steps: Steps, result: Cleaned) -> list[Any]:
    keys = [item_key(item, schema.keys, schema) for item in items]
    if len(set(keys)) == len(keys):
        return items
    last = {key: index for index, key in enumerate(keys)}
    is_env, kept = schema.item.name == "core.v1.EnvVar", []
    for index, (key, item) in enumerate(zip(keys, items, strict=True)):
        later = items[index + 1 : last[key] + 1]
        if later and is_env and isinstance(item, dict):
            name = str(item.get("name"))
            if item != later[-1]:
                result.overridden.append((steps, name))
            # A variable in between may be built from the earlier value.
            if f"$({name})" not in str(later):
                continue
        elif item in later:
            continue
        kept.append((key, item))
    result.has_repeated_keys |= max(Counter(key for key, _ in kept).values()) > 1
    return [item for _, item in kept]
