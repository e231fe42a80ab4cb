"""The kinds of `gitops/v1`. See docs/apps.md, docs/fleets.md and docs/assets.md."""

from __future__ import annotations

from typing import Any, NamedTuple

from msgspec import Struct, field

from gitops.apps.build_options import Directory, PostBuild
from gitops.apps.helm_options import HelmOptions
from gitops.apps.selector import Selector
from gitops.apps.source_spec import AppSource, Named
from gitops.assets.spec import Bucket, Webhook
from gitops.core.wording import suggestion
from gitops.errors import SourceError
from gitops.model import OUR_API_VERSION, Document, Location, dig
from gitops.render.edits import Edits
from gitops.sources.remote.address import Remote

PLACEHOLDER = "${cluster."


def _unfilled_source() -> AppSource:
    """Stands in for one that cannot be read until it is filled in."""
    return AppSource(remote=Remote("http", ""))


class Extras(NamedTuple):
    config_map: Named
    catalog: str = ""  # Empty for any.


class _Declaration(Struct, frozen=True):
    name: str
    location: Location

    def __eq__(self, other: object) -> bool:
        """Moving one within the repository does not change it."""
        fields = (name for name in self.__struct_fields__ if name != "location")
        return type(other) is type(self) and all(getattr(self, name) == getattr(other, name) for name in fields)

    def __ne__(self, other: object) -> bool:
        return not self == other


class App(_Declaration, frozen=True):
    source: AppSource = field(default_factory=_unfilled_source)
    namespace: str | None = None
    create_namespace: bool = False
    release_name: str | None = None
    values: dict[str, Any] = {}
    values_from: tuple[Named, ...] = ()
    substitute: bool = False
    depends_on: tuple[str, ...] = ()
    suspend: bool = False
    interval: float = 300
    clusters: Selector | None = None
    channel: str = ""
    rollout: tuple[Selector, ...] = ()
    extras: Extras | None = None
    kustomize: Edits | None = None
    post_build: PostBuild | None = None
    post_renderers: tuple[Edits, ...] = ()
    directory: Directory | None = None
    common_metadata: dict[str, dict[str, str]] = {}
    omit: tuple[str, ...] = ()
    skip_crds: bool = False
    helm: HelmOptions = field(default_factory=HelmOptions)
    api_versions: tuple[str, ...] = ()
    kube_version: str = ""
    double: App | None = None  # The same with stand-ins, if it was made from an object that holds secrets.
    unfilled: dict[str, Any] = {}  # The keys that name something of the cluster.

    @property
    def objects_read(self) -> list[Named]:
        return [
            named
            for named in (*self.values_from, *(self.post_build.substitute_from if self.post_build else ()))
            if named.is_object
        ]


class Cluster(_Declaration, frozen=True):
    labels: dict[str, str] = {}
    context: str = ""
    secret: Named | None = None
    is_home: bool = False
    values: dict[str, Any] = {}

    def value(self, name: str) -> Any:
        section, _, rest = name.partition(".")
        found = {
            "name": None if rest else self.name,
            "labels": self.labels.get(rest),
            "values": dig(self.values, *rest.split(".")),
        }
        if (value := self.values if name == "values" else found.get(section)) is None:
            known = ("name", *(f"labels.{key}" for key in self.labels), *(f"values.{key}" for key in self.values))
            raise SourceError(f"the Cluster {self.name} has no {name}.{suggestion(name, known, 0.8)}")
        return value


class Catalog(_Declaration, frozen=True):
    source: AppSource
    publish_to: Selector | None = None
    interval: float = 300


class Asset(_Declaration, frozen=True):
    source: AppSource = field(default_factory=_unfilled_source)
    bucket: Bucket = field(default_factory=lambda: Bucket(""))
    include: tuple[str, ...] = ()
    webhooks: tuple[Webhook, ...] = ()
    depends_on: tuple[str, ...] = ()
    suspend: bool = False
    interval: float = 300
    has_interval: bool = False
    unfilled: dict[str, Any] = {}


Declared = App | Cluster | Catalog | Asset


def is_ours(document: Document) -> bool:
    return bool(document.manifest["apiVersion"] == OUR_API_VERSION)
