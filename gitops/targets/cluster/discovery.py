"""Which kinds the cluster serves, and at which URLs."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import quote

from gitops.core.structs import replace
from gitops.errors import ObjectError, TargetError
from gitops.model import GroupKind, Manifest, ObjectId, dig, group_of, mappings
from gitops.reconcile.schema.kinds import (
    Kind,
    Kinds,
    Schema,
    builtin_schema,
    custom_schema,
    kind_defined_by,
    unknown_schema,
)
from gitops.targets.cluster.client import ApiError, Client

# Kubernetes 1.29 serves the same document as v2beta1.
_AGGREGATED = (
    "".join(
        f"application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList," for version in ("v2", "v2beta1")
    )
    + "application/json"
)

# A group, a version, and its kinds. They are None if that API does not answer.
_Served = tuple[str, str, list[Kind] | None]


class Discovery:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._kinds: Kinds | None = None
        self._openapi: dict[str, Manifest] = {}  # By API version.
        self._schemas: dict[tuple[str, str], Schema] = {}

    def kinds(self, refresh: bool = False) -> Kinds:
        with self._lock:
            if refresh:
                self._kinds, self._openapi, self._schemas = None, {}, {}
            if self._kinds is None:
                self._kinds = self.discover()
            return self._kinds

    def served(self, group_kind: GroupKind) -> Kind | None:
        kind = self.kinds().known.get(group_kind)
        return kind if kind and kind.versions else None

    def add_crd(self, crd: Manifest) -> None:
        """The server's discovery lags behind a new CRD, so take the kind from the CRD itself."""
        if kind := kind_defined_by(crd):
            kinds = self.kinds()
            with self._lock:
                known = (self._kinds or kinds).known
                self._kinds = replace(kinds, known={**known, (kind.group, kind.name): replace(kind, schemas={})})
                self._schemas |= {
                    (kind.api_version(version), kind.name): schema for version, schema in kind.schemas.items()
                }

    def object_path(self, id: ObjectId, api_version: str = "") -> str:
        if (kind := self.served(id.group_kind)) is None:
            raise ObjectError(f"the cluster does not serve {id.kind} in {api_version or id.group}", "UnknownKind")
        return f"{list_path(kind, api_version or served_version(kind), id.namespace)}/{quote(id.name, safe='')}"

    def schema(self, api_version: str, name: str) -> Schema:
        """Comes from OpenAPI, which every user may read. Reading the CRD would need RBAC permissions."""
        if schema := builtin_schema(api_version, name) or self._schemas.get((api_version, name)):
            return schema
        if api_version not in self._openapi:
            try:
                document = self._client.get(f"/openapi/v3{_root(api_version)}")
            except ApiError:
                document = {}
            self._openapi[api_version] = dig(document, "components", "schemas") or {}
        definitions = self._openapi[api_version]
        wanted = {"group": group_of(api_version), "version": api_version.rpartition("/")[2], "kind": name}
        found = (raw for raw in definitions.values() if wanted in raw.get("x-kubernetes-group-version-kind", ()))
        schema = next((custom_schema(raw, definitions) for raw in found), None) or self._from_crd(api_version, name)
        return self._schemas.setdefault((api_version, name), schema)

    def _from_crd(self, api_version: str, name: str) -> Schema:
        """OpenAPI lags behind a new CRD."""
        served = self.served((group_of(api_version), name))
        with suppress(ApiError):
            if served and (kind := kind_defined_by(self._client.get(self.object_path(served.crd_id())))):
                return kind.schemas.get(api_version.rpartition("/")[2]) or unknown_schema()
        return unknown_schema()

    def discover(self) -> Kinds:
        """Asks the server, and leaves the cached kinds as they are."""
        known: dict[GroupKind, Kind] = {}
        failed = set()
        for path in ("/api", "/apis"):
            try:
                document = self._client.get(path, accept=_AGGREGATED)
            except ApiError as error:
                raise TargetError(f"Cannot list the APIs of {self._client.server}: {error}") from None
            for group, version, kinds in _aggregated(document) if "items" in document else self._legacy(document):
                if kinds is None:
                    failed.add(group)
                for kind in kinds or ():
                    earlier = known.get((group, kind.name), kind)
                    known[group, kind.name] = replace(earlier, versions=(*earlier.versions, version))
        if ("", "ConfigMap") not in known:
            raise TargetError(f"{self._client.server} is not a Kubernetes API server.")
        return Kinds(known, complete=True, failed_groups=frozenset(failed))

    def _legacy(self, document: Manifest) -> Iterator[_Served]:
        """Where aggregated discovery is turned off, or a proxy hides it, each API version takes a request."""
        api_versions = [*document.get("versions", ())]
        api_versions += [
            version["groupVersion"] for group in document.get("groups", ()) for version in group["versions"]
        ]
        for api_version in api_versions:
            group, _, version = api_version.rpartition("/")
            try:
                # A dead extension gets one try. Nothing works without the core group, so that is retried.
                rows = self._client.request("GET", _root(api_version), within=10 if group else None).body.get(
                    "resources"
                )
            except (ApiError, TargetError):
                yield group, version, None
                continue
            kinds = [
                Kind(group, row["kind"], row["name"], row["namespaced"], (), "list" in (row.get("verbs") or ()))
                for row in mappings(rows)
                if "/" not in row["name"]
            ]
            yield group, version, kinds


def served_version(kind: Kind, wanted: str = "") -> str:
    return wanted if wanted.rpartition("/")[2] in kind.versions else kind.api_version(kind.versions[0])


def list_path(kind: Kind, api_version: str, namespace: str) -> str:
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and kind.namespaced else ""
    return f"{_root(api_version)}{scope}/{kind.plural}"


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _aggregated(document: Manifest) -> Iterator[_Served]:
    for item in mappings(document["items"]):
        group = dig(item, "metadata", "name") or ""
        for served in mappings(item.get("versions")):
            kinds = [
                Kind(group, name, row["resource"], row["scope"] == "Namespaced", (), "list" in (row.get("verbs") or ()))
                for row in mappings(served.get("resources"))
                if (name := dig(row, "responseKind", "kind"))
            ]
            yield group, served["version"], None if served.get("freshness") == "Stale" else kinds
