"""How an Asset differs: in its settings, and file by file."""

from __future__ import annotations

from gitops.core.fieldpath import show
from gitops.model import Manifest
from gitops.reconcile.diff.fields import FieldChange, field_changes
from gitops.reconcile.schema.kinds import unknown_shape

ALTERED = "altered in the bucket"


def asset_changes(before: Manifest | None, after: Manifest | None) -> tuple[FieldChange, ...]:
    old, new = (dict(side["spec"]) if side else {} for side in (before, after))
    had, has = old.pop("files", {}), new.pop("files", {})
    sides = ({"metadata": {}, "spec": side} for side in (old, new))
    settings = field_changes(next(sides), next(sides), unknown_shape()) if before and after else ()
    names = (name for name in sorted(had.keys() | has.keys()) if had.get(name) != has.get(name))
    return *settings, *(FieldChange(show(("files", name)), had.get(name), has.get(name), file=name) for name in names)
