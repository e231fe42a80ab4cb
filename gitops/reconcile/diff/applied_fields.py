"""Remembers which fields gitops has set, since a restore from a backup loses the `managedFields` that say so.

The record is text: a seed, and then a checksum of each field's path, with eight hexadecimal digits for each. It holds
no path, because the key of a map may be a secret.
"""

from __future__ import annotations

from collections.abc import Container
from functools import lru_cache
from zlib import crc32

import msgspec

from gitops.core import metadata
from gitops.model import Manifest
from gitops.reconcile.diff.managed_fields import (
    RESTORED,
    FieldSet,
    difference,
    entries_of,
    every_field,
    fields_of,
    is_ours,
    is_restored,
    union,
)
from gitops.reconcile.schema.kinds import Schema

_DIGITS = 8
_NEVER_MANAGED = ("name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "selfLink")


@lru_cache(256)
def record_of(fields: bytes, salt: str) -> str:
    """`fields` is our field set, as JSON."""
    seed, checksums = crc32(salt.encode()), list[int]()
    _add_checksums(msgspec.json.decode(fields), seed, checksums)
    return "".join([f"{number:08x}" for number in (seed, *checksums)])


def recorded_among(fields: FieldSet, record: str, also: FieldSet | None = None) -> FieldSet:
    """The part of `fields` that is in the record, or in the set `also`."""
    seed, *checksums = [int(record[at : at + _DIGITS], 16) for at in range(0, len(record), _DIGITS)] or [0]
    _add_checksums(also or {}, seed, checksums)
    return _among(fields, seed, set(checksums))


def recovered_entries(live: Manifest, record: str, schema: Schema) -> list[Manifest]:
    """The object's `managedFields`, in which we have back the fields that we set before it was restored.

    The other restored fields go to `before-first-apply`. Nobody knows who set them, so they are never removed.
    """
    entries = entries_of(live)
    restored = list(filter(is_restored, entries))
    ours = next(filter(is_ours, entries), None)
    if restored:
        unclaimed = fields_of(restored)
    elif ours is None and record:
        unclaimed = difference(_manageable_fields(live, schema), fields_of(entries))
    else:
        return entries
    recovered = recorded_among(unclaimed, record, ours and ours.get("fieldsV1"))
    if not recovered and all(entry.get("manager") == RESTORED for entry in restored):
        return entries

    api_version = restored[0].get("apiVersion") if restored else live["apiVersion"]
    common = {"apiVersion": api_version, "fieldsType": "FieldsV1"}
    ours = ours or {**common, "manager": metadata.FIELD_MANAGER, "operation": "Apply", "fieldsV1": {}}
    result = [
        {**ours, "fieldsV1": union(ours["fieldsV1"], recovered)},
        {**common, "manager": RESTORED, "operation": "Update", "fieldsV1": difference(unclaimed, recovered)},
        *(entry for entry in entries if not is_ours(entry) and not is_restored(entry)),
    ]
    return [entry for entry in result if entry.get("fieldsV1")]


def _manageable_fields(live: Manifest, schema: Schema) -> FieldSet:
    body = {key: value for key, value in live.items() if key not in ("apiVersion", "kind", "status")}
    body["metadata"] = {key: value for key, value in live["metadata"].items() if key not in _NEVER_MANAGED}
    body["metadata"].pop("managedFields", None)
    fields = every_field(body, schema)
    fields.pop(".", None)
    fields["f:metadata"].pop(".", None)
    return fields


def _add_checksums(owned: FieldSet, parent: int, checksums: list[int]) -> None:
    for key, below in owned.items():
        if below:
            _add_checksums(below, crc32(key.encode(), parent), checksums)
        else:
            checksums.append(parent if key == "." else crc32(key.encode(), parent))


def _among(fields: FieldSet, parent: int, checksums: Container[int]) -> FieldSet:
    found: FieldSet = {}
    for key, below in fields.items():
        if key == ".":
            continue
        checksum = crc32(key.encode(), parent)
        if not below:
            if checksum in checksums:
                found[key] = {}
            continue
        children = _among(below, checksum, checksums)
        # A map or a list that holds nothing else exists because of our fields.
        has_only_ours = bool(children) and not difference(below, children).keys() - {"."}
        if "." in below and (checksum in checksums or has_only_ours):
            children["."] = {}
        if children:
            found[key] = children
    return found
