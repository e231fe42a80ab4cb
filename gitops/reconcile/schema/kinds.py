"""The kinds that a target serves or that the repository defines, and their OpenAPI schemas."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct

from gitops.core.structs import replace
from gitops.model import CRD, GroupKind, Manifest, ObjectId, Resource, dig, group_of, mappings
from gitops.reconcile.schema.removed import REMOVED


class Schema:
    """The schema of one value: built in, from a CRD or from a server. Its children are resolved on first use."""

    __slots__ = ("_fields", "_item", "_types", "builtin", "keys", "list_type", "name", "raw")

    def __init__(self, raw: Any, types: Mapping[str, Any], builtin: bool = False) -> None:
        raw = raw if isinstance(raw, dict) else {}
        reference = raw.get("$ref") or next((item.get("$ref") for item in mappings(raw.get("allOf"))), "")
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
        if (schema := self._fields.get(name)) is not None:
            return schema
        key = name if name in self.properties else None
        if key not in self._fields:
            self._fields[key] = self._child(self.properties[key] if key else self.raw.get("additionalProperties"))
        return self._fields[key]

    def _child(self, raw: Any) -> Schema:
        return Schema(raw, self._types, self.builtin) if raw else ANY


ANY = Schema({}, {})


class Kind(Struct, frozen=True):
    group: str
    name: str
    plural: str
    namespaced: bool
    versions: tuple[str, ...]  # The preferred one first.
    listable: bool = True
    schemas: Mapping[str, Schema] = {}

    def crd_id(self) -> ObjectId:
        return ObjectId(*CRD, "", f"{self.plural}.{self.group}")

    def api_version(self, version: str) -> str:
        return f"{self.group}/{version}" if self.group else version


class Kinds(Struct, frozen=True):
    known: Mapping[GroupKind, Kind]
    complete: bool = False  # Only a cluster knows every kind that it serves.
    failed_groups: frozenset[str] = frozenset()

    def with_crds(self, manifests: Iterable[Manifest]) -> Kinds:
        defined = {(kind.group, kind.name): kind for manifest in manifests if (kind := kind_defined_by(manifest))}
        return replace(self, known={**self.known, **defined})

    def lacks(self, group_kind: GroupKind) -> bool:
        """Whether this is a cluster that is known not to serve this custom kind."""
        group = group_kind[0]
        return self.complete and group_kind not in self.known and "." in group and group not in self.failed_groups

    def has_removed(self, manifest: Manifest) -> bool:
        """Whether this is a cluster that no longer serves the manifest's API version."""
        if not self.complete or (manifest["apiVersion"], manifest["kind"]) not in REMOVED:
            return False
        group, _, version = manifest["apiVersion"].rpartition("/")
        kind = self.known.get((group, manifest["kind"]))
        return kind is None or version not in kind.versions

    def can_apply(self, resource: Resource) -> bool:
        id, manifest, _ = resource
        if (manifest["apiVersion"], id.kind) in REMOVED and self.has_removed(manifest):
            return False
        return id[:2] in self.known or not self.lacks(id.group_kind)

    def schema(self, api_version: str, name: str) -> Schema | None:
        kind = self.known.get((group_of(api_version), name))
        return builtin_schema(api_version, name) or (kind.schemas.get(api_version.rpartition("/")[2]) if kind else None)


@cache
def builtin_table() -> Manifest:
    with open(os.path.join(os.path.dirname(__file__), "builtin.json"), "rb") as stream:
        return msgspec.json.decode(stream.read(), type=Manifest)


@cache
def builtin_kinds() -> Kinds:
    known = {}
    for key, row in builtin_table()["kinds"].items():
        group, _, name = key.partition("/")
        versions = tuple(sorted(row["versions"], reverse=True))
        known[group, name] = Kind(group, name, row["plural"], row["namespaced"], versions)
    return Kinds(known)


@cache
def builtin_schema(api_version: str, kind: str) -> Schema | None:
    table = builtin_table()
    name = dig(table, "kinds", f"{group_of(api_version)}/{kind}", "versions", api_version.rpartition("/")[2])
    return Schema({"$ref": name}, table["types"], builtin=True) if name else None


def custom_schema(raw: Any, types: Mapping[str, Any] | None = None) -> Schema:
    """A custom kind's schema, with the standard schema for `metadata` whatever the CRD says."""
    schema = Schema(raw, types or {})
    schema._fields["metadata"] = Schema({"$ref": "meta.v1.ObjectMeta", "default": {}}, builtin_table()["types"], True)
    return schema


@cache
def unknown_schema() -> Schema:
    return custom_schema({"x-kubernetes-preserve-unknown-fields": True})


def kind_defined_by(manifest: Manifest) -> Kind | None:
    if manifest["kind"] != CRD[1] or group_of(manifest["apiVersion"]) != CRD[0]:
        return None
    spec = manifest.get("spec")
    group = dig(spec, "group")
    name = dig(spec, "names", "kind")
    plural = dig(spec, "names", "plural")
    if not (isinstance(group, str) and isinstance(name, str) and isinstance(plural, str)):
        return None
    schemas = {}
    for version in mappings(dig(spec, "versions")):
        if version.get("served"):
            raw = dig(version, "schema", "openAPIV3Schema")
            schemas[str(version.get("name"))] = custom_schema(raw) if raw else unknown_schema()
    return Kind(group, name, plural, dig(spec, "scope") != "Cluster", tuple(schemas), schemas=schemas)
