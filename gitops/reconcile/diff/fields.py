"""The differences between two versions of an object, field by field, with Secrets masked.

List items are paired first, by key where they have one, and equal parts are removed. DeepDiff compares the rest.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from gitops.core import metadata
from gitops.core.embedded_secrets import embedded_secret_values, with_embedded_secrets
from gitops.core.fieldpath import Item, Pattern, Steps, show, value_at, with_leaves
from gitops.core.masking import SALTED, is_secret, masked, secret_keys, with_keys_renamed
from gitops.core.secret_text import MASK
from gitops.core.structs import replace
from gitops.model import Manifest, encode, same
from gitops.reconcile.diff.managed_fields import Writer
from gitops.reconcile.schema.kinds import Schema

_SERVER_METADATA = frozenset({"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"})
_ABSENT = object()


class FieldChange(Struct, frozen=True):
    """`old` is None for a field that is added, and `new` for one that is removed."""

    path: str
    old: Any
    new: Any
    steps: Steps = ()  # The path in the old version, as far as it exists there.
    sensitive: bool = False
    reordered: bool = False  # `old` and `new` are the keys of a list's items.
    drift: Writer | None = None  # Who changed the live value. Its manager is empty if that is unknown.
    file: str = ""  # The file of an Asset that differs. `old` and `new` are then digests.


class _Step(NamedTuple):
    shown: str | Item
    at: str | int
    is_order: bool = False


def comparable(manifest: Manifest) -> Manifest:
    """The manifest without its status, and without the metadata that servers and tools maintain."""
    meta = {key: value for key, value in manifest["metadata"].items() if key not in _SERVER_METADATA}
    annotations = meta.pop("annotations", None) or {}
    annotations = {key: text for key, text in annotations.items() if key not in metadata.BOOKKEEPING}
    result = {**manifest, "metadata": {**meta, "annotations": annotations} if annotations else meta}
    result.pop("status", None)
    return result


def field_changes(before: Manifest, after: Manifest, schema: Schema) -> tuple[FieldChange, ...]:
    hidden = {path for side in (before, after) for path in metadata.paths_in(side, metadata.HIDDEN)}
    before, after = comparable(before), comparable(after)
    if hidden or embedded_secret_values(before) or embedded_secret_values(after):
        return tuple(_with_hidden_fields(before, after, schema, hidden))
    return _compare(before, after, schema)


def _compare(before: Manifest, after: Manifest, schema: Schema) -> tuple[FieldChange, ...]:
    if same(before, after):
        return ()
    steps: list[_Step] = []
    old, new = _aligned(before, after, schema, steps)
    changes = [
        _change([steps[number] for number in numbers], _unwrapped(left), _unwrapped(right))
        for numbers, left, right in _leaves(msgspec.msgpack.encode((old, new)))
    ]
    return tuple(_hide(changes, before, after) if is_secret(after) else changes)


@lru_cache(64)  # A new chart version makes the same change to many objects.
def _leaves(trees: bytes) -> list[tuple[list[int], str | None, str | None]]:
    old, new = msgspec.msgpack.decode(trees)
    if leaf := _only_leaf(old, new):
        return [leaf]
    from deepdiff import DeepDiff

    tree = DeepDiff(old, new, view="tree", threshold_to_diff_deeper=0, zip_ordered_iterables=True)
    levels = ((level.path(output_format="list"), level.t1, level.t2) for found in tree.values() for level in found)
    return sorted(levels, key=lambda level: level[0])


def _only_leaf(old: Any, new: Any) -> tuple[list[int], str | None, str | None] | None:
    """Most pull requests change one field of an object. Importing DeepDiff would be a tenth of such a review."""
    path: list[int] = []
    while isinstance(old, dict) and len(old) == 1:
        path += old
        old, new = old[path[-1]], new[path[-1]]
    return None if isinstance(old, dict) or old == new else (path, old, new)


def _with_hidden_fields(
    before: Manifest, after: Manifest, schema: Schema, paths: set[Pattern]
) -> Iterator[FieldChange]:
    """Swaps the secret values for tokens before comparing, so that not even a list item's key can reveal one."""
    tokens: dict[bytes, str] = {}
    prefix = os.urandom(8).hex()

    def token(value: Any) -> str:
        return tokens.setdefault(encode(value), f"{prefix}{len(tokens)}.")

    def mask(value: Any) -> Any:
        return msgspec.json.decode(
            re.sub(rf"{prefix}\d+\.|{SALTED}[0-9a-f]{{32}}", MASK, msgspec.json.encode(value).decode())
        )

    for path in paths:
        before, after = with_leaves(before, path, token), with_leaves(after, path, token)
    if keys := secret_keys(paths):
        before, after = with_keys_renamed(before, keys, token), with_keys_renamed(after, keys, token)
    before, after = with_embedded_secrets(before, token), with_embedded_secrets(after, token)
    for field in _compare(before, after, schema):
        old, new = mask(field.old), mask(field.new)
        yield replace(field, path=mask(field.path), old=old, new=new, sensitive=field.sensitive or MASK in (old, new))


def item_labels(old: list[Any], new: list[Any], schema: Schema) -> tuple[list[str], list[str]] | None:
    """A label for each item on both sides, or None if the items have no unique keys."""
    if not all(isinstance(item, dict) for item in (*old, *new)):
        return None
    for names in (("name",), schema.keys):
        defaults = {name: schema.item.field(name).raw.get("default") for name in names}
        keys = [[item.get(name) or default for name, default in defaults.items()] for item in (*old, *new)]
        if names and all(map(all, keys)):
            labels = ["/".join(map(str, key)) for key in keys]
            old_labels, new_labels = labels[: len(old)], labels[len(old) :]
            if len(set(old_labels)) == len(old) and len(set(new_labels)) == len(new):
                return old_labels, new_labels
    return None


def _aligned(old: Any, new: Any, schema: Schema, steps: list[_Step]) -> tuple[Any, Any]:
    """Two trees of dicts that hold only what differs. Each key is an index into `steps`, and each leaf is JSON text."""
    if old is _ABSENT or new is _ABSENT:
        present = new if old is _ABSENT else old
        # An added or removed mapping is shown field by field, so that a Secret's keys are named. So is a keyed list.
        if (isinstance(present, dict) and present) or (isinstance(present, list) and schema.keys):
            empty: Any = {} if isinstance(present, dict) else []
            old, new = (empty, new) if old is _ABSENT else (old, empty)
    if isinstance(old, dict) and isinstance(new, dict):
        names = [*old, *(name for name in new if name not in old)]
        pairs = [(_Step(name, name), old.get(name, _ABSENT), new.get(name, _ABSENT)) for name in names]
    elif isinstance(old, list) and isinstance(new, list):
        pairs = list(_paired_items(old, new, schema))
    else:
        return _wrapped(old), _wrapped(new)
    old_tree, new_tree = {}, {}
    for step, left, right in pairs:
        if same(left, right):
            continue
        number = len(steps)
        steps.append(step)
        if step.is_order or (isinstance(step.shown, Item) and (left is _ABSENT or right is _ABSENT)):
            old_tree[number], new_tree[number] = _wrapped(left), _wrapped(right)
        else:
            below = schema.item if isinstance(step.shown, Item) else schema.field(step.shown)
            old_tree[number], new_tree[number] = _aligned(left, right, below, steps)
    return old_tree, new_tree


def _paired_items(old: list[Any], new: list[Any], schema: Schema) -> Iterator[tuple[_Step, Any, Any]]:
    if labels := item_labels(old, new, schema):
        was, now = ({label: index for index, label in enumerate(side)} for side in labels)
        if [label for label in was if label in now] != [label for label in now if label in was]:
            yield _Step("", "", is_order=True), labels[0], labels[1]
        for label, index in was.items():
            yield _Step(Item(label), index), old[index], new[now[label]] if label in now else _ABSENT
        yield from ((_Step(Item(label), len(old)), _ABSENT, new[at]) for label, at in now.items() if label not in was)
        return
    from difflib import SequenceMatcher

    matcher = SequenceMatcher(None, [encode(item) for item in old], [encode(item) for item in new])
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        for offset in range(0 if tag == "equal" else max(old_end - old_start, new_end - new_start)):
            left, right = old_start + offset, new_start + offset
            yield (
                _Step(Item(str(right if right < new_end else left)), left if left < old_end else len(old)),
                old[left] if left < old_end else _ABSENT,
                new[right] if right < new_end else _ABSENT,
            )


def _wrapped(value: Any) -> str | None:
    return None if value is _ABSENT else encode(value).decode()


def _unwrapped(leaf: str | None) -> Any:
    return None if leaf is None else msgspec.json.decode(leaf)


def _change(path: list[_Step], old: Any, new: Any) -> FieldChange:
    real = [step for step in path if not step.is_order]
    shown = show(step.shown for step in real)
    return FieldChange(shown, old, new, tuple(step.at for step in real), reordered=path[-1].is_order)


def _hide(changes: list[FieldChange], before: Manifest, after: Manifest) -> Iterator[FieldChange]:
    safe = (masked(before, other=after), masked(after, other=before))
    for change in changes:
        if change.steps[0] == "data" or any(value_at(side, change.steps) == MASK for side in safe):
            old, new = (None if value is None else MASK for value in (change.old, change.new))
            change = FieldChange(change.path, old, new, change.steps, sensitive=True)
        yield change
