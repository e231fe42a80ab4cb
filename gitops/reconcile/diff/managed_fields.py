"""Reads `metadata.managedFields`, which says who owns each field.

A field set is a tree. Its keys are `f:NAME` for a field, `k:{JSON}` for a keyed list item, `v:JSON` for a member of a
set, and `.` for the parent itself. An empty tree is a leaf.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple

from gitops.core import metadata
from gitops.core.fieldpath import Steps, value_at
from gitops.model import Manifest, dig, mappings
from gitops.reconcile.schema.kinds import Schema

FieldSet = dict[str, Any]

# The server gives this manager every field of an object that had no `managedFields`. It is no client.
RESTORED = "before-first-apply"


class Writer(NamedTuple):
    manager: str
    time: str


def entries_of(live: Manifest) -> list[Manifest]:
    return mappings(live["metadata"].get("managedFields"))


def is_ours(entry: Manifest) -> bool:
    return entry.get("manager") == metadata.FIELD_MANAGER and entry.get("operation") == "Apply"


def is_restored(entry: Manifest) -> bool:
    """Only gitops sets the owner annotation. Any other manager that has it got its fields by copying the object."""
    if entry.get("manager") == metadata.FIELD_MANAGER or entry.get("subresource"):
        return False
    annotations = dig(entry, "fieldsV1", "f:metadata", "f:annotations") or ()
    return entry.get("manager") == RESTORED or f"f:{metadata.OWNER}" in annotations


def owned_by(entry: Manifest) -> FieldSet:
    return entry.get("fieldsV1") or {}


def fields_of(entries: Iterable[Manifest]) -> FieldSet:
    return reduce(union, map(owned_by, entries), {})


def union(a: FieldSet, b: FieldSet) -> FieldSet:
    result = dict(a)
    for key, below in b.items():
        if key not in a:
            result[key] = below
        elif a[key] or below:
            result[key] = union(a[key] or {".": {}}, below or {".": {}})
    return result


def difference(a: FieldSet, b: FieldSet) -> FieldSet:
    """A leaf of `b` removes everything that `a` has below it."""
    result = {}
    for key, below in a.items():
        if key not in b:
            result[key] = below
        elif b[key] and (rest := difference(below or {".": {}}, b[key])):
            result[key] = {} if rest == {".": {}} else rest
    return result


def element_key(item: Any, owned: FieldSet) -> str | None:
    """The key under which a field set holds this list item."""
    for key in owned:
        if key.startswith("k:") and isinstance(item, dict):
            if all(item.get(name) == value for name, value in _decoded(key).items()):
                return key
        elif key.startswith("v:") and _decoded(key) == item:
            return key
    return None


def key_names(owned: FieldSet) -> tuple[str, ...]:
    return next((tuple(_decoded(key)) for key in owned if key.startswith("k:")), ())


def owns(owned: FieldSet, live: Any, steps: Steps) -> bool:
    """Whether the set holds the field, something below it, or an atomic value above it."""
    return _depth(owned, live, steps) is not None


def _depth(owned: FieldSet, live: Any, steps: Steps) -> int | None:
    """How many of the steps the set has, or None if it does not hold the field."""
    for depth, step in enumerate(steps, 1):
        try:
            live = live[step]
        except (LookupError, TypeError):
            live = None
        key = f"f:{step}" if isinstance(step, str) else element_key(live, owned)
        if key not in owned:
            return None
        owned = owned[key]
        if not owned:
            return depth
    return len(steps)


def fits(owned: FieldSet, value: Any) -> bool:
    """Whether the value has every field in the set. It may not if the set is from another API version."""
    if isinstance(value, list):
        keys = ((element_key(item, owned), item) for item in value)
        return all(fits(owned[key], item) for key, item in keys if key)
    fields = ((key[2:], below) for key, below in owned.items() if key.startswith("f:"))
    return all(isinstance(value, dict) and name in value and fits(below, value[name]) for name, below in fields)


def writers_of(live: Manifest, steps: Steps) -> list[Writer]:
    """The clients that set a field, latest first. Owning a map around it does not count if another owns the field."""
    depths = [(_depth(owned_by(entry), live, steps), entry) for entry in entries_of(live) if not is_restored(entry)]
    deepest = max((depth for depth, _ in depths if depth is not None), default=0)
    entries = (entry for depth, entry in depths if depth == deepest)
    writers = (Writer(str(entry.get("manager")), str(entry.get("time", ""))) for entry in entries)
    return sorted(writers, key=lambda writer: writer.time, reverse=True)


def field_set(paths: Sequence[Steps], live: Manifest, schema: Schema) -> FieldSet:
    """The set of exactly these fields of a live object. A field inside an atomic list is left out."""
    result: FieldSet = {}
    for steps in paths:
        if value_at(live, steps) is None:
            continue
        value: Any = live
        keys, at = [], schema
        for step in steps:
            if isinstance(step, str):
                value, at = value[step], at.field(step)
                keys.append(f"f:{step}")
            elif at.keys:
                value = value[step]
                keys.append(_item_key(value, at))
                at = at.item
            else:
                break
        else:
            branch: FieldSet = {}
            for name in reversed(keys):
                branch = {name: branch}
            result = union(result, branch)
    return result


def every_field(value: Any, schema: Schema) -> FieldSet:
    """The set that a client which created this value would own."""
    children: FieldSet = {}
    if isinstance(value, dict) and not schema.is_atomic_map:
        children = {f"f:{name}": every_field(child, schema.field(name)) for name, child in value.items()}
    elif isinstance(value, list) and schema.keys:
        children = {_item_key(item, schema): every_field(item, schema.item) for item in mappings(value)}
    elif isinstance(value, list) and schema.list_type == "set":
        children = {f"v:{_compact(item)}": {} for item in value}
    return {".": {}, **children} if children else {}


def outline(owned: FieldSet) -> Any:
    """A value that has exactly the fields of the set. Its list items have their keys, and every other leaf is True."""
    if any(key.startswith("k:") for key in owned):
        items = ((_decoded(key), outline(below)) for key, below in owned.items() if key.startswith("k:"))
        return [{**fields, **key} if isinstance(fields, dict) else dict(key) for key, fields in items]
    return {key[2:]: outline(below) for key, below in owned.items() if key.startswith("f:")} or True


def _item_key(item: Manifest, schema: Schema) -> str:
    return "k:" + _compact({name: item[name] for name in sorted(schema.keys) if name in item})


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


@lru_cache(maxsize=4096)
def _decoded(key: str) -> Any:
    return json.loads(key[2:])
