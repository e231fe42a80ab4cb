"""The kinds of `gitops/v1`, with every key of their specs. See docs/apps.md, docs/fleets.md and docs/assets.md."""

# ruff: noqa: RUF012 (msgspec copies mutable defaults)
from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from msgspec import field
from msgspec.structs import asdict

from gitops.apps import schema, source_spec
from gitops.apps.policy_spec import (
    AllowSpec,
    AppHealth,
    IgnoreSpec,
    read_account,
    read_kept_glob,
    read_object_id,
    read_prune,
)
from gitops.apps.rollout_spec import ApprovalMode, OnFailure, WindowSpec
from gitops.apps.schema import Checked, DnsLabel, Duration, Internal, Labels, Spec, Text, TextOrNull, convert, or_else
from gitops.apps.source_spec import AppSource, DataRef, SecretRef, ValuesRef, read_object_ref
from gitops.assets.payload import Bucket, Webhook
from gitops.core.fieldpath import Steps, show
from gitops.core.structs import replace
from gitops.model import OUR_API_VERSION, Document, InstanceKey, Location, ObjectId
from gitops.reconcile.sync_policy import OnRemove, Prune
from gitops.reconcile.tenancy import Allow
from gitops.render.kustomization import Edits, read_edits
from gitops.sources import settings
from gitops.sources.cache import key_of
from gitops.sources.remote.address import Remote
from gitops.sources.settings import FieldError

PLACEHOLDER = "${cluster."
# The keys under which Flux, Cluster API and kubectl keep a kubeconfig.
KUBECONFIG_KEYS = ("kubeconfig", "value", "value.yaml", "config")
# Stands in for a source that cannot be read until its placeholders are filled.
_UNFILLED_SOURCE = AppSource(remote=Remote("http", ""))
_KEYS_OF_A_SOURCE = (
    *("source", "releaseName", "values", "valuesFrom", "substitute", "kustomize", "postBuild", "postRenderers"),
    *("directory", "skipCrds", "helm", "apiVersions", "kubeVersion"),
)


class _Requirement(Spec, frozen=True):
    key: Text
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: Checked[tuple[str, ...], or_else(tuple[Text, ...], [])] = ()

    def __post_init__(self) -> None:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise FieldError((), f"{self.operator} {'takes no' if self.values else 'needs'} values")

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class Selector(Spec, frozen=True):
    # A null `matchLabels:` is rejected. It is more likely an unfinished edit than a wish for every cluster.
    match_labels: Labels = {}
    match_expressions: tuple[_Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        has_labels = self.match_labels.items() <= labels.items()
        return has_labels and all(requirement.matches(labels) for requirement in self.match_expressions)


def read_selector(value: Any, steps: Steps) -> Selector:
    selector: Selector = convert(Selector, value, steps)
    return selector


class Rollout(Spec, frozen=True):
    steps: tuple[Selector, ...] = ()
    soak: Duration = 0


class PostBuild(Spec, frozen=True):
    substitute: Labels = {}
    substitute_from: tuple[ValuesRef, ...] = ()
    substitute_strategy: Literal["WithVariables", "Always"] = "WithVariables"
    keeps_unknown: Internal[bool] = False  # Some sources could not be read, so unknown variables stay as written.

    def __post_init__(self) -> None:
        if not all(ref.is_object for ref in self.substitute_from):
            raise FieldError(("substituteFrom",), "substituteFrom takes secretRef and configMapRef")


class _JsonnetVariable(Spec, frozen=True):
    name: Text
    value: schema.TextOrEmpty = ""
    code: bool = False


class JsonnetOptions(Spec, frozen=True):
    ext_vars: tuple[_JsonnetVariable, ...] = ()
    tlas: tuple[_JsonnetVariable, ...] = ()
    libs: tuple[schema.RelativePath, ...] = ()


class Directory(Spec, frozen=True):
    recurse: bool = False
    include: Text = ""
    exclude: Text = ""
    jsonnet: Checked[JsonnetOptions | None, partial(convert, JsonnetOptions)] = None  # Optional, but never null.


class HelmParameter(Spec, frozen=True):
    name: Text
    value: schema.TextOrEmpty = ""
    force_string: bool = False
    literal: bool = False


class HelmOptions(Spec, frozen=True):
    parameters: tuple[HelmParameter, ...] = ()
    default_values: tuple[ValuesRef, ...] = ()
    namespace: DnsLabel = ""
    skip_schema_validation: bool = False
    skip_hooks: bool = False
    post_render_hooks: bool = False
    flux_values: bool = False
    skip_hooks_on: tuple[Literal["install", "upgrade", "delete"], ...] = ()
    release: bool = True
    storage_namespace: DnsLabel = ""
    crds: Literal["update", "create"] = "update"
    upgrade_on: Literal["edit", "version"] = "edit"
    revision_in_version: bool = False
    ignores_repository: Internal[bool] = False  # As in Flux, a move to another repository is no reinstall.


class Decryption(Spec, frozen=True):
    secret: SecretRef = field(name="secretRef", default=None)


class ExtraPackages(Spec, frozen=True):
    config_map_ref: Checked[DataRef, partial(read_object_ref, "ConfigMap")]
    catalog: DnsLabel = ""  # Empty for any.


class _BucketSpec(Spec, frozen=True):
    name: Text
    endpoint: TextOrNull = ""
    prefix: TextOrNull = ""
    region: TextOrNull = ""
    create: bool = False
    secret_ref: TextOrNull = ""


class _WebhookSpec(Webhook, frozen=True, forbid_unknown_fields=True):
    url: Checked[str, _read_url]
    parameters: Checked[dict[str, Any], or_else(dict[str, Any], {})] = {}
    timeout: Duration = 30


_CONTENT_FIELDS = (
    *("source", "sources", "namespace", "release_name", "channel", "values", "values_from", "substitute", "post_build"),
    *("kustomize", "post_renderers", "directory", "common_metadata", "omit", "skip_crds", "helm", "bucket", "include"),
)


class _Declaration(Spec, frozen=True):
    name: Internal[str]
    location: Internal[Location]

    def __eq__(self, other: object) -> bool:
        """Ignores the location, so that moving a spec to another file is not a change."""
        fields = (name for name in self.__struct_fields__ if name != "location")
        return type(other) is type(self) and all(getattr(self, name) == getattr(other, name) for name in fields)

    def __ne__(self, other: object) -> bool:
        return not self == other


class Cluster(_Declaration, frozen=True):
    labels: Internal[dict[str, str]] = {}
    context: Text = ""
    secret: SecretRef = field(name="secretRef", default=None)
    is_home: bool = field(name="home", default=False)
    values: dict[str, Any] = {}


class Deployable(_Declaration, frozen=True):
    """An App, a Catalog or an Asset: each is placed on clusters, and reconciled there as an instance."""

    source: Checked[AppSource, source_spec.read_source] = _UNFILLED_SOURCE
    interval: Duration = 300
    depends_on: tuple[Text, ...] = ()
    suspend: bool = False
    namespace: Internal[str | None] = None
    create_namespace: Internal[bool] = True
    poll_interval: Internal[float | None] = None  # See `Instance.poll_interval`.
    unfilled: Internal[dict[str, Any]] = {}  # The keys that hold placeholders, as written.

    @property
    def folders(self) -> list[str]:
        """The folders of this repository that it claims."""
        return [] if self.source.folder is None else [self.source.folder]

    @property
    def objects_read(self) -> list[DataRef]:
        """The Secrets and ConfigMaps that its values come from."""
        return []

    @property
    def digest(self) -> str:
        """Of the settings that decide what it renders."""
        return key_of(repr([getattr(self, name, None) for name in _CONTENT_FIELDS]))

    def key_on(self, cluster: str) -> InstanceKey:
        return InstanceKey(self.name if isinstance(self, App) else f"{type(self).__name__}/{self.name}", cluster)


class App(Deployable, frozen=True):
    namespace: DnsLabel | None = None
    create_namespace: bool = False
    release_name: Text = ""
    values: dict[str, Any] = {}
    values_from: tuple[ValuesRef, ...] = ()
    substitute: bool = False
    clusters: Checked[Selector | None, read_selector] = None
    channel: Text = ""
    rollout: Checked[Rollout, _read_rollout] = Rollout()
    service_account: Checked[str, read_account] = ""
    allow: Checked[Allow | None, partial(convert, AllowSpec)] = None
    on_failure: OnFailure | None = None
    approval: ApprovalMode | None = None
    windows: tuple[WindowSpec, ...] = ()
    prune: Checked[Prune | None, read_prune] = None
    on_remove: OnRemove | None = None
    self_heal: bool | None = None
    replace: Literal["allow", "hold"] | None = None
    wait: bool | None = None
    timeout: Duration | None = None
    ignore: tuple[IgnoreSpec, ...] = ()
    keep: tuple[Checked[str, read_kept_glob], ...] = ()
    health_checks: tuple[Checked[ObjectId, read_object_id], ...] | None = None
    readiness: Literal["health", "kstatus"] = "health"
    health: AppHealth = field(default_factory=AppHealth)
    extra_packages_from: Checked[ExtraPackages | None, _read_extra_packages] = None
    kustomize: Checked[Edits | None, read_edits] = None
    post_build: PostBuild | None = None
    post_renderers: tuple[Checked[Edits, read_edits], ...] = ()
    directory: Directory | None = None
    common_metadata: dict[Literal["labels", "annotations"], Labels] = {}
    namespace_metadata: dict[Literal["labels", "annotations"], Labels] = {}
    decryption: Decryption = field(default_factory=Decryption)
    sources: Checked[tuple[dict[str, Any], ...], _read_sources] = ()  # For each, the fields that it overrides.
    omit: tuple[Text, ...] = ()
    skip_crds: bool = False
    helm: HelmOptions = field(default_factory=HelmOptions)
    api_versions: tuple[Text, ...] = ()
    kube_version: Text = ""
    double: Internal[App | None] = None  # A copy with stand-ins for secrets, if it was made from an object with some.

    @property
    def parts(self) -> list[App]:
        """An App for each of its sources."""
        if not self.sources:
            return [self]
        doubles = self.double.parts if self.double else [None] * len(self.sources)
        pairs = zip(self.sources, doubles, strict=True)
        return [replace(self, sources=(), double=double, **fields) for fields, double in pairs]

    @property
    def folders(self) -> list[str]:
        return sorted({part.source.folder for part in self.parts if part.source.folder is not None})

    @property
    def objects_read(self) -> list[DataRef]:
        refs = [ref for part in self.parts for ref in part.values_from]
        refs += (ref for part in self.parts if part.post_build for ref in part.post_build.substitute_from)
        return [ref for ref in refs if ref.is_object]


class Catalog(Deployable, frozen=True):
    source: Checked[AppSource, source_spec.read_catalog_source]
    publish_to: Selector | None = None
    depends_on: Internal[tuple[str, ...]] = ()
    suspend: Internal[bool] = False


class Asset(Deployable, frozen=True):
    source: Checked[AppSource, source_spec.read_asset_source] = _UNFILLED_SOURCE
    bucket: Checked[Bucket, _read_bucket] = Bucket("")
    include: tuple[schema.Glob, ...] = ()
    webhooks: tuple[_WebhookSpec, ...] = ()


Declared = Cluster | Deployable


def is_ours(document: Document) -> bool:
    """Whether it is a `gitops/v1` object, which is never sent to a cluster."""
    return bool(document.manifest["apiVersion"] == OUR_API_VERSION)


def _read_sources(value: Any, steps: Steps) -> Any:
    """An item is a source, or has one under `source` together with the keys that say how it is rendered."""

    def read_item(item: Any, at: Steps) -> dict[str, Any]:
        if "source" not in settings.mapping(item, at):
            return {"source": source_spec.read_source(item, at)}
        values, errors = schema.convert_keys(App, settings.mapping(item, at, _KEYS_OF_A_SOURCE), at, ["source"])
        if errors:
            raise errors[0]
        return values

    if not (items := settings.list_of(read_item)(value, steps)):
        raise FieldError(steps, "sources needs at least one source")
    if any(item["source"].placeholder_secret for item in items):
        raise FieldError(steps, "placeholderSecret is for an App with one source")
    return items


def _read_rollout(value: Any, steps: Steps) -> Any:
    if not isinstance(value, dict):
        return Rollout(convert(tuple[Selector, ...], value, steps))
    rollout = convert(Rollout, {"steps": None, **value}, steps)
    if rollout.soak and not rollout.steps:
        raise FieldError((*steps, "soak"), "soak needs at least one step")
    return rollout


def _read_extra_packages(value: Any, steps: Steps) -> Any:
    if isinstance(value, dict):
        return convert(ExtraPackages, value, steps)
    return ExtraPackages(read_object_ref("ConfigMap", value, steps))


def _read_bucket(value: Any, steps: Steps) -> Bucket:
    bucket = Bucket(**asdict(convert(_BucketSpec, value, steps)))
    prefix = bucket.prefix.strip("/")
    if not re.fullmatch(r"[\w.-]{1,255}", bucket.name, re.ASCII):
        raise FieldError((*steps, "name"), f"{bucket.name} is not the name of a bucket")
    if prefix and not {"", ".", ".."}.isdisjoint(prefix.split("/")):
        raise FieldError((*steps, "prefix"), "a prefix may hold no //, . or ..")
    if bucket.endpoint and "@" in _read_url(bucket.endpoint, (*steps, "endpoint")):
        raise FieldError((*steps, "endpoint"), "an endpoint holds no credentials. Name a Secret in secretRef")
    if not re.fullmatch(r"([^/]+/)?[^/]+|", bucket.secret_ref):
        raise FieldError((*steps, "secretRef"), "secretRef must be NAMESPACE/NAME")
    return replace(bucket, endpoint=bucket.endpoint.rstrip("/"), prefix=prefix and f"{prefix}/")


def _read_url(value: Any, steps: Steps) -> str:
    if not re.fullmatch(r"https?://[^\s/]+\S*", settings.text(value, steps)):
        raise FieldError(steps, f"{show(steps)} must be an http or https URL")
    return str(value)
