"""The values that every stage shares. Manifests are plain dicts that nobody changes in place."""

from __future__ import annotations

from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from gitops.core.fieldpath import Steps

Manifest = dict[str, Any]
GroupKind = tuple[str, str]

OUR_API_VERSION = "gitops/v1"

NAMESPACE: GroupKind = ("", "Namespace")
CONFIG_MAP: GroupKind = ("", "ConfigMap")
SECRET: GroupKind = ("", "Secret")
SERVICE: GroupKind = ("", "Service")
PV: GroupKind = ("", "PersistentVolume")
PVC: GroupKind = ("", "PersistentVolumeClaim")
STATEFUL_SET: GroupKind = ("apps", "StatefulSet")
STORAGE_CLASS: GroupKind = ("storage.k8s.io", "StorageClass")
ASSET: GroupKind = ("gitops", "Asset")  # A node of the graph. It is never sent to a cluster.
CRD: GroupKind = ("apiextensions.k8s.io", "CustomResourceDefinition")


class ObjectId(NamedTuple):
    """Holds no API version, file or App, so that a change to any of them keeps the object."""

    group: str
    kind: str
    namespace: str
    name: str
    cluster: str = ""  # Each cluster is planned by itself, so only what is reported has one.

    @property
    def group_kind(self) -> GroupKind:
        return self[:2]

    @property
    def local(self) -> str:
        """The ID within its own cluster."""
        kind = f"{self.kind}.{self.group}" if self.group else self.kind
        return f"{kind}/{self.namespace}/{self.name}" if self.namespace else f"{kind}/{self.name}"

    def __str__(self) -> str:
        return f"{self.local}@{self.cluster}" if self.cluster else self.local

    @classmethod
    def parse(cls, text: str) -> ObjectId:
        parts = text.split("/")
        if len(parts) not in (2, 3) or not all(parts):
            raise ValueError(f"{text!r} is not an ID such as Deployment.apps/shop/web or Namespace/shop")
        kind, _, group = parts[0].partition(".")
        return cls(group, kind, parts[1] if len(parts) == 3 else "", parts[-1])

    @classmethod
    def of(cls, manifest: Manifest) -> ObjectId:
        meta = manifest["metadata"]
        return cls(group_of(manifest["apiVersion"]), manifest["kind"], meta.get("namespace", ""), meta["name"])


class Location(NamedTuple):
    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Document(NamedTuple):
    """A manifest as read. It has no identity until the scope of its kind is known."""

    manifest: Manifest
    location: Location


class Resource(NamedTuple):
    id: ObjectId
    manifest: Manifest
    location: Location


class AppResource(Resource):
    """A Resource for the Python API. It unpacks to the same three items."""

    app: str = ""  # Empty outside any App.


class Notice(Struct, frozen=True):
    """A warning. Scripts may rely on `reason`."""

    reason: str
    message: str
    id: ObjectId | None = None
    location: Location | None = None
    field: Steps = ()  # Lets the source narrow `location` from the document to the line.
    cause: ObjectId | None = None  # The changed object that causes it, if that is not `id`.
    app: str = ""  # The overlay or chart that it is about, where several define the same object.
    cluster: str = ""


class Origin(Struct, frozen=True):
    """The source that a run read. A run from a different source may not prune this one's objects."""

    place: str
    namespace: str
    path: str | None = None  # Within the Git repository, so that every clone is the same origin.
    root_commit: str = ""  # Empty where it is unknown, as in a shallow clone.
    entry_point: str = ""  # Its path, if the source is deployed as Flux or Argo CD would.

    def reads_same_files(self, other: Origin) -> bool:
        if self.entry_point != other.entry_point:
            return False
        if self.place == other.place:
            return True
        unrelated = self.root_commit and other.root_commit and self.root_commit != other.root_commit
        # Shallow mirrors know no root commit, so two remotes are told apart by their URLs alone.
        unrelated = unrelated or ("//" in self.place and "//" in other.place)
        return self.path is not None and self.path == other.path and not unrelated

    def matches(self, other: Origin) -> bool:
        return self.namespace == other.namespace and self.reads_same_files(other)


class InstanceKey(NamedTuple):
    app: str = ""  # An App's name, or `Kind/name` for an Asset or another kind that is reconciled like an App.
    cluster: str = ""

    def __str__(self) -> str:
        return f"{self.app}@{self.cluster}" if self.cluster else self.app

    @property
    def is_app(self) -> bool:
        return bool(self.app) and "/" not in self.app

    @property
    def is_asset(self) -> bool:
        return self.app.startswith("Asset/")

    @property
    def is_deployer(self) -> bool:
        """It is an object of Flux or Argo CD, named `Kind/namespace/name`."""
        return self.app.count("/") == 2

    @property
    def title(self) -> str:
        return f"App {self}" if self.is_app else str(self).replace("/", " ", 1) or "the source itself"


def is_named(app: str, name: str) -> bool:
    """An Asset, and an object of Flux or Argo CD, may also be called by its last part."""
    has_short_name = app.startswith("Asset/") or InstanceKey(app).is_deployer
    return app == name or (has_short_name and app.rpartition("/")[2] == name)


def is_tool_kind(kind: GroupKind) -> bool:
    """Whether only Flux or Argo CD gives the kind a meaning."""
    group, name = kind
    if group == "argoproj.io":
        return name in ("Application", "ApplicationSet", "AppProject")
    return group.endswith((".toolkit.fluxcd.io", ".extensions.fluxcd.io")) or group == "fluxcd.controlplane.io"


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def dig(value: Any, *keys: str) -> Any:
    """The value under `keys`, or None where a manifest has some other shape."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def mappings(value: Any) -> list[Manifest]:
    """The mappings in what should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


encode = msgspec.json.Encoder(order="sorted").encode


def same(a: Any, b: Any) -> bool:
    """JSON equality. Python alone takes `true` for 1."""
    return a is b or (a == b and encode(a) == encode(b))
