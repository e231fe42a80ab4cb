"""One view of an OpenAPI schema, whether it is built in, from a CRD or from a server."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec

from gitops.model import Manifest, dig, group_of, mappings


class Schema:
    """The schema of one value. Those of its parts are worked out when first asked for."""

    __slots__ = ("_fields", "_item", "_types", "builtin", "keys", "list_type", "name", "raw")

    def __init__(self, raw: Any, types: Mapping[str, Any], builtin: bool = False) -> None:
        raw = raw if isinstance(raw, dict) else {}
        reference = raw.get("$ref") or next((part.get("$ref") for part in mappings(raw.get("allOf"))), "")
        self.name: str = reference.rpartition("/")[2] if isinstance(reference, str) else ""
        self.raw: Manifest = {**types.get(self.name, {}), **raw} if self.name else raw
        self.builtin = builtin
        self.list_type: str = self.raw.get("x-kubernetes-list-type", "atomic")
        keys = self.raw.get("x-kubernetes-list-map-keys")
        self.keys: tuple[str, ...] = tuple(map(str, keys)) if isinstance(keys, list) else ()
        self._types = types
        self._fields: dict[str | None, Schema] = {}
        self._item: Schema | None = None

    @property
    def properties(self) -> Manifest:
        properties = self.raw.get("properties")
        return properties if isinstance(properties, dict) else {}

    @property
    def is_atomic_map(self) -> bool:
        return self.raw.get("x-kubernetes-map-type") == "atomic"

    @property
    def item(self) -> Schema:
        if self._item is None:
            self._item = self._child(self.raw.get("items"))
        return self._item

    def field(self, name: str) -> Schema:
        if (shape := self._fields.get(name)) is not None:
            return shape
        key = name if name in self.properties else None
        if key not in self._fields:
            self._fields[key] = self._child(self.properties[key] if key else self.raw.get("additionalProperties"))
        return self._fields[key]

    def _child(self, raw: Any) -> Schema:
        return Schema(raw, self._types, self.builtin) if raw else ANY


ANY = Schema({}, {})


@cache
def builtin_table() -> Manifest:
    with open(os.path.join(os.path.dirname(__file__), "builtin.json"), "rb") as stream:
        return msgspec.json.decode(stream.read(), type=Manifest)


@cache
def builtin_shape(api_version: str, kind: str) -> Schema | None:
    table = builtin_table()
    name = dig(table, "kinds", f"{group_of(api_version)}/{kind}", "versions", api_version.rpartition("/")[2])
    return Schema({"$ref": name}, table["types"], builtin=True) if name else None


def custom_shape(raw: Any, types: Mapping[str, Any] | None = None) -> Schema:
    """Whatever a custom kind's schema says, its metadata is like every other's."""
    shape = Schema(raw, types or {})
    shape._fields["metadata"] = Schema({"$ref": "meta.v1.ObjectMeta", "default": {}}, builtin_table()["types"], True)
    return shape
