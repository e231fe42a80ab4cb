"""Which kinds the cluster serves, and at which URLs."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from urllib.parse import quote

from gitops.core.structs import replace
from gitops.errors import ObjectError, TargetError
from gitops.model import GroupKind, Manifest, ObjectId, dig, group_of, mappings
from gitops.reconcile.schema.kinds import Kind, Kinds, kind_defined_by, unknown_shape
from gitops.reconcile.schema.shape import Schema, builtin_shape, custom_shape
from gitops.targets.cluster.client import ApiError, Client

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"

# A group, a version, and the kinds that it serves, or None if it does not answer.
_Served = tuple[str, str, list[Kind] | None]


class Discovery:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._kinds: Kinds | None = None
        self._schemas: dict[str, Manifest] = {}
        self._shapes: dict[tuple[str, str], Schema] = {}

    def kinds(self) -> Kinds:
        with self._lock:
            if self._kinds is None:
                self._kinds = self._discover()
            return self._kinds

    def forget(self) -> None:
        with self._lock:
            self._kinds, self._schemas, self._shapes = None, {}, {}

    def learn(self, crd: Manifest) -> None:
        """Discovery lags behind a new CRD, which says all that is needed."""
        if kind := kind_defined_by(crd):
            kinds = self.kinds()
            with self._lock:
                known = (self._kinds or kinds).known
                self._kinds = replace(kinds, known={**known, (kind.group, kind.name): replace(kind, schemas={})})

    def object_path(self, id: ObjectId, api_version: str = "") -> str:
        kind = self.kinds().known.get(id.group_kind)
        if kind is None or not kind.versions:
            raise ObjectError(f"the cluster does not serve {id.kind} in {api_version or id.group}", "UnknownKind")
        return f"{list_path(kind, api_version or served_version(kind, ''), id.namespace)}/{quote(id.name, safe='')}"

    def shape(self, api_version: str, name: str) -> Schema:
        """From OpenAPI, which anyone may read, and not from the CRD, which needs rights."""
        if shape := builtin_shape(api_version, name) or self._shapes.get((api_version, name)):
            return shape
        if api_version not in self._schemas:
            try:
                self._schemas[api_version] = (
                    dig(self._client.get(f"/openapi/v3{_root(api_version)}"), "components", "schemas") or {}
                )
            except ApiError:
                self._schemas[api_version] = {}
        schemas = self._schemas[api_version]
        wanted = {"group": group_of(api_version), "version": api_version.rpartition("/")[2], "kind": name}
        found = (raw for raw in schemas.values() if wanted in raw.get("x-kubernetes-group-version-kind", ()))
        shape = next((custom_shape(raw, schemas) for raw in found), unknown_shape())
        return self._shapes.setdefault((api_version, name), shape)

    def _discover(self) -> Kinds:
        known: dict[GroupKind, Kind] = {}
        failed = set()
        for path in ("/api", "/apis"):
            try:
                answer = self._client.get(path, accept=_AGGREGATED)
            except ApiError as error:
                raise TargetError(f"{self._client.server} does not list its APIs: {error}") from None
            for group, version, kinds in _aggregated(answer) if "items" in answer else self._one_by_one(answer):
                if kinds is None:
                    failed.add(group)
                for kind in kinds or ():
                    earlier = known.get((group, kind.name), kind)
                    known[group, kind.name] = replace(earlier, versions=(*earlier.versions, version))
        if ("", "ConfigMap") not in known:
            raise TargetError(f"{self._client.server} does not answer as a Kubernetes API server does.")
        return Kinds(known, complete=True, failed_groups=frozenset(failed))

    def _one_by_one(self, answer: Manifest) -> Iterator[_Served]:
        """Servers before 1.30 answer in the old format."""
        api_versions = [*answer.get("versions", ())]
        api_versions += [version["groupVersion"] for group in answer.get("groups", ()) for version in group["versions"]]
        for api_version in api_versions:
            group, _, version = api_version.rpartition("/")
            try:
                rows = self._client.request("GET", _root(api_version), within=10).body.get("resources")
            except (ApiError, TargetError):
                yield group, version, None
                continue
            yield (
                group,
                version,
                [
                    Kind(group, row["kind"], row["name"], row["namespaced"], (), "list" in (row.get("verbs") or ()))
                    for row in mappings(rows)
                    if "/" not in row["name"]
                ],
            )


def served_version(kind: Kind, wanted: str) -> str:
    return wanted if wanted.rpartition("/")[2] in kind.versions else kind.api_version(kind.versions[0])


def list_path(kind: Kind, api_version: str, namespace: str) -> str:
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and kind.namespaced else ""
    return f"{_root(api_version)}{scope}/{kind.plural}"


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _aggregated(answer: Manifest) -> Iterator[_Served]:
    for item in mappings(answer["items"]):
        group = dig(item, "metadata", "name") or ""
        for served in mappings(item.get("versions")):
            kinds = [
                Kind(group, name, row["resource"], row["scope"] == "Namespaced", (), "list" in (row.get("verbs") or ()))
                for row in mappings(served.get("resources"))
                if (name := dig(row, "responseKind", "kind"))
            ]
            yield group, served["version"], None if served.get("freshness") == "Stale" else kinds
