"""How planning treats an Asset differently: it is diffed by file, and it keeps using its bucket's Secret."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gitops.core.fieldpath import show
from gitops.model import ASSET, Manifest, ObjectId
from gitops.reconcile.changes import Change
from gitops.reconcile.desired import Inventories
from gitops.reconcile.diff.fields import FieldChange, field_changes
from gitops.reconcile.schema.kinds import Schema, unknown_schema

ALTERED = "altered in the bucket"  # Stands in for the digest of a file that someone else has changed.


def is_asset(id: ObjectId) -> bool:
    return id.group_kind == ASSET


def diff_object(
    id: ObjectId, before: Manifest | None, after: Manifest | None, schema: Schema
) -> tuple[FieldChange, ...]:
    """The fields that differ. A create or a delete has none, except that an Asset always lists its files."""
    if not is_asset(id):
        return field_changes(before, after, schema) if before and after else ()
    old, new = (dict(side["spec"]) if side else {} for side in (before, after))
    had, has = old.pop("files", {}), new.pop("files", {})
    sides = ({"metadata": {}, "spec": side} for side in (old, new))
    settings = field_changes(next(sides), next(sides), unknown_schema()) if before and after else ()
    names = (name for name in sorted(had.keys() | has.keys()) if had.get(name) != has.get(name))
    return *settings, *(FieldChange(show(("files", name)), had.get(name), has.get(name), file=name) for name in names)


def bucket_secrets(changes: Iterable[Change], inventories: Inventories) -> Iterator[tuple[ObjectId, ObjectId]]:
    """Pairs each Asset in `changes` with the Secret that it was last published with, and needs in order to clean up."""
    for change in changes:
        if is_asset(change.id) and change.id in inventories.entries:
            needs = inventories.entry(change.id).needs
            yield from ((change.id, ObjectId.parse(name)) for name in needs if name.startswith("Secret/"))
