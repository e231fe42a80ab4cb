"""The kinds that a target serves, or that the repository defines."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache

from msgspec import Struct

from gitops.core.structs import replace
from gitops.model import CRD, GroupKind, Manifest, ObjectId, dig, group_of, mappings
from gitops.reconcile.schema.removed import REMOVED
from gitops.reconcile.schema.shape import Schema, builtin_shape, builtin_table, custom_shape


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
    complete: bool = False  # A cluster knows all that it serves. Nothing else does.
    failed_groups: frozenset[str] = frozenset()

    def with_crds(self, manifests: Iterable[Manifest]) -> Kinds:
        defined = {(kind.group, kind.name): kind for manifest in manifests if (kind := kind_defined_by(manifest))}
        return replace(self, known={**self.known, **defined})

    def has_removed(self, manifest: Manifest) -> bool:
        """Whether this is a cluster that no longer serves the manifest's API version."""
        if not self.complete or (manifest["apiVersion"], manifest["kind"]) not in REMOVED:
            return False
        group, _, version = manifest["apiVersion"].rpartition("/")
        kind = self.known.get((group, manifest["kind"]))
        return kind is None or version not in kind.versions

    def shape(self, api_version: str, name: str) -> Schema | None:
        kind = self.known.get((group_of(api_version), name))
        return builtin_shape(api_version, name) or (kind.schemas.get(api_version.rpartition("/")[2]) if kind else None)


@cache
def builtin_kinds() -> Kinds:
    known = {}
    for key, row in builtin_table()["kinds"].items():
        group, _, name = key.partition("/")
        versions = tuple(sorted(row["versions"], reverse=True))
        known[group, name] = Kind(group, name, row["plural"], row["namespaced"], versions)
    return Kinds(known)


@cache
def unknown_shape() -> Schema:
    return custom_shape({"x-kubernetes-preserve-unknown-fields": True})


def kind_defined_by(manifest: Manifest) -> Kind | None:
    if manifest["kind"] != CRD[1] or group_of(manifest["apiVersion"]) != CRD[0]:
        return None
    spec = manifest.get("spec")
    group = dig(spec, "group")
    name = dig(spec, "names", "kind")
    plural = dig(spec, "names", "plural")
    if not (isinstance(group, str) and isinstance(name, str) and isinstance(plural, str)):
        return None
    schemas = {
        str(version.get("name")): custom_shape(schema) if schema else unknown_shape()
        for version in mappings(dig(spec, "versions"))
        if version.get("served")
        for schema in (dig(version, "schema", "openAPIV3Schema"),)
    }
    return Kind(group, name, plural, dig(spec, "scope") != "Cluster", tuple(schemas), schemas=schemas)
