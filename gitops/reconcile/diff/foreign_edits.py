"""Finds what other clients have added to an object, or put in the place of what Git sets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from gitops.core.fieldpath import Item, Pattern, Steps, show, value_at
from gitops.model import Manifest, mappings, same
from gitops.reconcile.diff.applied_fields import recorded_among
from gitops.reconcile.diff.fields import FieldChange
from gitops.reconcile.diff.ignore_fields import with_live_values
from gitops.reconcile.diff.managed_fields import (
    FieldSet,
    entries_of,
    field_set,
    is_ours,
    outline,
    owned_by,
    owns,
)
from gitops.reconcile.schema.canonical import canonical
from gitops.reconcile.schema.cleanup import item_key
from gitops.reconcile.schema.kinds import Schema

_NOT_COMPARED = (("metadata",), ("status",))
_RESTART_MARK = "restartedAt"


def foreign_additions(live: Manifest, manifest: Manifest, schema: Schema) -> list[Steps]:
    """The outermost live fields and list items that Git does not have, and that another client may have set."""
    entries = entries_of(live)
    theirs = [owned_by(entry) for entry in entries if not is_ours(entry) and not entry.get("subresource")]
    is_tracked = any(map(is_ours, entries))
    if is_tracked and not theirs:
        return []
    added = _additions(live, manifest, schema, ())
    return [steps for steps in added if not is_tracked or any(owns(fields, live, steps) for fields in theirs)]


def edited_items(live: Manifest, manifest: Manifest, schema: Schema, record: str) -> Iterator[Steps]:
    """List items of ours whose key someone has changed, such as a port's number. An apply would add ours beside it."""
    added = [steps for steps in foreign_additions(live, manifest, schema) if isinstance(steps[-1], int)]
    if not added:
        return
    wanted = canonical(manifest, schema, defaults=True)
    for missing in _additions(wanted, live, schema, ()):
        if isinstance(missing[-1], int) and recorded_among(field_set([missing], wanted, schema), record):
            place = _labelled(wanted, missing[:-1], schema)
            rivals = [steps for steps in added if _labelled(live, steps[:-1], schema) == place]
            yield from _same_item(value_at(wanted, missing), rivals, live, _schema_at(schema, missing[:-1]))


def added_paths(fields: FieldSet, manifest: Manifest, schema: Schema, ignored: Sequence[Pattern]) -> list[str]:
    """The paths in another client's field set that the manifest does not have. Restarting pods adds nothing."""
    theirs = outline(fields)
    manifest = with_live_values(manifest, theirs, ignored, schema)
    paths = []
    for steps in _additions(theirs, manifest, schema, ()):
        value = value_at(theirs, steps)
        for inner in (
            [(*steps, name) for name in value] if steps[-1] == "annotations" and value is not True else [steps]
        ):
            if not str(inner[-1]).endswith(_RESTART_MARK):
                paths.append(show(_labelled(theirs, inner, schema)))
    return paths


def is_empty_value(field: FieldChange, schema: Schema) -> bool:
    """Whether an operator has only left out an empty value, or written one, in a custom resource.

    An empty struct or selector means something, and no operator drops one. Whatever kubectl did was meant.
    """
    if schema.builtin or any(value not in (None, {}, []) for value in (field.old, field.new)):
        return False
    if field.drift and field.drift.manager.startswith("kubectl"):
        return False
    if field.new != {}:
        return True
    raw = _schema_at(schema, field.steps).raw
    is_map = "additionalProperties" in raw or raw.get("x-kubernetes-preserve-unknown-fields")
    if raw:
        return bool(is_map)
    return not str(field.steps[-1]).lower().endswith("selector") or field.steps[-1] == "nodeSelector"


def _additions(value: Any, other: Any, schema: Schema, steps: Steps) -> Iterator[Steps]:
    if isinstance(value, dict) and isinstance(other, dict) and not schema.is_atomic_map:
        for name, child in value.items():
            if (*steps, name) in _NOT_COMPARED:
                continue
            if other.get(name) is None:
                yield (*steps, name)
            else:
                yield from _additions(child, other[name], schema.field(name), (*steps, name))
    elif isinstance(value, list) and isinstance(other, list) and schema.keys:
        others = {item_key(item, schema.keys, schema): item for item in other}
        for index, item in enumerate(value):
            if (twin := others.get(item_key(item, schema.keys, schema))) is None:
                yield (*steps, index)
            else:
                yield from _additions(item, twin, schema.item, (*steps, index))


def _same_item(ours: Manifest, rivals: list[Steps], live: Manifest, schema: Schema) -> list[Steps]:
    """The rival that equals our item apart from its key, or else the only one with its name.

    Two variables may well have one value, so an item whose key is its name is recognised only by an image.
    """
    if "name" in schema.keys and "image" not in ours:
        return []
    rest = {name: value for name, value in ours.items() if name not in schema.keys}
    alike, named = [], []
    for steps in rivals:
        theirs = value_at(live, steps)
        if rest and all(same(value, theirs.get(name)) for name, value in rest.items()):
            alike.append(steps)
        if "name" not in schema.keys and theirs.get("name") == ours.get("name"):
            named.append(steps)
    found = alike or named
    return found if len(found) == 1 else []


def _schema_at(schema: Schema, steps: Steps) -> Schema:
    for step in steps:
        schema = schema.item if isinstance(step, int) else schema.field(step)
    return schema


def _labelled(value: Any, steps: Steps, schema: Schema) -> Pattern:
    """The path with each list item's key in place of its position."""
    path: list[str | Item] = []
    for step in steps:
        if isinstance(step, int):
            value = mappings(value)[step]
            path.append(Item("/".join(str(value[name]) for name in schema.keys if name in value)))
            schema = schema.item
        else:
            path.append(step)
            value, schema = value[step], schema.field(step)
    return tuple(path)
