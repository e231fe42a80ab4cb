"""Finds the fields in which two renders of one object differ."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from gitops.core.fieldpath import Item, Pattern
from gitops.model import Manifest, mappings, same

_IDENTITY = {("apiVersion",), ("kind",), *(("metadata", key) for key in ("name", "namespace", "ownerReferences"))}


def differences(value: Any, other: Any, path: Pattern, names: Mapping[str, str]) -> Iterator[Pattern]:
    """`names` has each object's name in the other render. A reference that only follows its object is no difference."""
    if same(value, other) or path in _IDENTITY or (isinstance(value, str) and other and names.get(value) == other):
        return
    children: list[tuple[Any, Any, Any]]
    if isinstance(value, dict):
        others = other if isinstance(other, dict) else {}
        children = [(key, child, others.get(key)) for key, child in value.items() if not key.startswith("gitops/")]
    elif (items := _items_by_name(value)) and (others := _items_by_name(other)) and items.keys() == others.keys():
        children = [(Item(name), item, others[name]) for name, item in items.items()]
    elif isinstance(value, list) and isinstance(other, list) and len(value) == len(other):
        # Unnamed items can change position in the live object, so the whole list is hidden.
        if any(next(differences(a, b, (*path, Item("")), names), None) for a, b in zip(value, other, strict=True)):
            yield path
        return
    else:
        yield path
        return
    for step, a, b in children:
        yield from differences(a, b, (*path, step), names)


def _items_by_name(value: Any) -> dict[str, Manifest]:
    """Empty unless `value` is a list whose items all have distinct names that can appear in a field path."""
    items = {item["name"]: item for item in mappings(value) if isinstance(item.get("name"), str)}
    is_keyed = items and len(items) == len(value) and all(name and not set(name) & set('[]"*?') for name in items)
    return items if is_keyed else {}
