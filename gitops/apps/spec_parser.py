"""Reads a `gitops/v1` document, and fills in what it names of a Cluster."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from gitops.apps.build_options import read_common_metadata, read_directory, read_post_build
from gitops.apps.helm_options import read_helm_options
from gitops.apps.placeholders import Filler
from gitops.apps.selector import read_labels, read_rollout, read_selector
from gitops.apps.source_spec import AppSource, named, read_source, values_source
from gitops.apps.spec import PLACEHOLDER, App, Asset, Catalog, Cluster, Declared, Extras
from gitops.assets.spec import read_bucket, read_webhook
from gitops.core.fieldpath import Steps, leaves
from gitops.core.structs import replace
from gitops.core.wording import suggestion
from gitops.errors import Problem, SourceError
from gitops.model import OUR_API_VERSION, Document, Location
from gitops.render.edits import read_edits
from gitops.sources import settings
from gitops.sources.settings import Fault

Fillable = TypeVar("Fillable", App, Asset)
_Keys = Mapping[str, tuple[str, Callable[[Any, Steps], Any]]]


def read_declared(document: Document, may_be_unfilled: bool = True) -> Declared | list[Problem]:
    manifest, location = document
    kind, values = manifest["kind"], dict[str, Any]()
    try:
        if kind not in _KINDS:
            raise Fault(("kind",), f"{OUR_API_VERSION} has no kind {kind}.{suggestion(kind, _KINDS)}")
        settings.mapping(manifest, (), ("apiVersion", "kind", "metadata", "spec"))
        name = settings.label(manifest["metadata"]["name"], ("metadata", "name"))
        spec = dict(settings.mapping(manifest.get("spec", {}), ("spec",)))
        if "placeholderSecret" in spec and isinstance(spec.get("source"), dict):
            spec["source"] = {**spec["source"], "placeholderSecret": spec.pop("placeholderSecret")}
        make, keys = _KINDS[kind]
        faults = _read_keys(dict.fromkeys(keys.keys() & _REQUIRED) | spec, keys, values)
        if make is Cluster:
            values["labels"] = read_labels(manifest["metadata"].get("labels", {}), ("metadata", "labels"))
            if values.get("is_home") and values.keys() & {"context", "secret"}:
                raise Fault(("spec", "home"), "the home cluster takes no context and no secretRef")
        elif make is not Catalog and may_be_unfilled:
            unfilled = values["unfilled"] = {
                key: part for key, part in spec.items() if key in keys.keys() - _FIXED and _is_unfilled(part)
            }
            faults = [fault for fault in faults if fault.steps[1] not in unfilled]
        if make is Asset:
            values["has_interval"] = "interval" in values
    except Fault as fault:
        faults = [fault]
    return _problems(faults, kind if kind in _KINDS else "App", location) or make(name, location, **values)


def filled(thing: Fillable, cluster: Cluster | None) -> Fillable | list[Problem]:
    """With the cluster's name, labels and values in its spec."""
    if not thing.unfilled:
        return thing

    def look_up(name: str) -> Any:
        if cluster is None:
            raise SourceError(
                f"it names cluster.{name}, and is on no Cluster. Give it clusters, or write $${{cluster.{name}}}"
            )
        return cluster.value(name)

    filler, kind = Filler("cluster", look_up), type(thing).__name__
    faults, values = [], dict[str, Any]()
    for key, part in thing.unfilled.items():
        try:
            faults += _read_keys({key: filler.fill(part, keeps_type=key not in _TEXTS)}, _KINDS[kind][1], values)
        except SourceError as error:
            return [Problem("UndefinedValue", str(error), thing.location, None, ("spec", key))]
    return _problems(faults, kind, thing.location) or replace(thing, **values)


def _read_keys(spec: Mapping[str, Any], keys: _Keys, values: dict[str, Any]) -> list[Fault]:
    faults = []
    for key, value in spec.items():
        try:
            settings.known(key, keys, ("spec",))
            # Half an edit of `clusters` must not move an App to the home cluster.
            if value is not None or key in (*_REQUIRED, "clusters"):
                values[keys[key][0]] = keys[key][1](value, ("spec", key))
        except Fault as fault:
            faults.append(fault)
    return faults


def _problems(faults: list[Fault], kind: str, location: Location) -> list[Problem]:
    return [Problem(f"Invalid{kind}", str(fault), location, None, fault.steps) for fault in faults]


def _is_unfilled(value: Any) -> bool:
    return any(isinstance(leaf, str) and PLACEHOLDER in leaf for leaf in leaves(value))


def _extras(value: Any, steps: Steps) -> Extras:
    if not isinstance(value, dict):
        return Extras(named("ConfigMap", value, steps))
    given = settings.mapping(value, steps, ("configMapRef", "catalog"))
    catalog = settings.label(given["catalog"], (*steps, "catalog")) if "catalog" in given else ""
    return Extras(named("ConfigMap", given.get("configMapRef"), (*steps, "configMapRef")), catalog)


def _own_source(value: Any, steps: Steps) -> AppSource:
    source = read_source(value, steps)
    if source.package or source.placeholder:
        raise Fault(steps, "only an App can take a package, or have a placeholderSecret")
    if source.folder == "":
        raise Fault(steps, "its path must be a folder of its own")
    return source


def _asset_source(value: Any, steps: Steps) -> AppSource:
    source = _own_source(value, steps)
    return replace(source, remote=replace(source.remote, keeps_name=True)) if source.remote else source


def _catalog_source(value: Any, steps: Steps) -> AppSource:
    """A Helm repository is its index."""
    if isinstance(value, dict) and "helm" in value and "http" not in value:
        helm = dict(settings.mapping(value["helm"], (*steps, "helm"), ("repo", "secretRef", "caFile", "verify")))
        url = settings.text(helm.pop("repo", None), (*steps, "helm", "repo"))
        if url.startswith("oci://"):
            raise Fault((*steps, "helm", "repo"), "a registry has no index. List its charts in a catalog.yaml")
        value = {key: part for key, part in value.items() if key != "helm"} | helm
        value["http"] = {"url": f"{url.rstrip('/')}/index.yaml"}
    return _own_source(value, steps)


_REQUIRED = ("source", "bucket")
_TEXTS = frozenset({"source", "namespace", "releaseName", "channel", "bucket"})
_FIXED = frozenset({"clusters", "rollout"})
_APP: _Keys = {
    "source": ("source", read_source),
    "namespace": ("namespace", settings.label),
    "createNamespace": ("create_namespace", settings.switch),
    "releaseName": ("release_name", settings.text),
    "values": ("values", settings.mapping),
    "valuesFrom": ("values_from", settings.list_of(values_source)),
    "substitute": ("substitute", settings.switch),
    "dependsOn": ("depends_on", settings.list_of(settings.text)),
    "suspend": ("suspend", settings.switch),
    "interval": ("interval", settings.duration),
    "clusters": ("clusters", read_selector),
    "channel": ("channel", settings.text),
    "rollout": ("rollout", read_rollout),
    "kustomize": ("kustomize", read_edits),
    "postBuild": ("post_build", read_post_build),
    "postRenderers": ("post_renderers", settings.list_of(read_edits)),
    "directory": ("directory", read_directory),
    "commonMetadata": ("common_metadata", read_common_metadata),
    "omit": ("omit", settings.list_of(settings.text)),
    "apiVersions": ("api_versions", settings.list_of(settings.text)),
    "kubeVersion": ("kube_version", settings.text),
    "skipCrds": ("skip_crds", settings.switch),
    "helm": ("helm", read_helm_options),
    "extraPackagesFrom": ("extras", _extras),
}
_CLUSTER: _Keys = {
    "context": ("context", settings.text),
    "secretRef": ("secret", partial(named, "Secret")),
    "home": ("is_home", settings.switch),
    "values": ("values", settings.mapping),
}
_CATALOG: _Keys = {
    "source": ("source", _catalog_source),
    "publishTo": ("publish_to", read_selector),
    "interval": ("interval", settings.duration),
}
_ASSET: _Keys = {
    "source": ("source", _asset_source),
    "bucket": ("bucket", read_bucket),
    "include": ("include", settings.list_of(settings.glob)),
    "webhooks": ("webhooks", settings.list_of(read_webhook)),
    **{key: _APP[key] for key in ("dependsOn", "suspend", "interval")},
}
_KINDS: dict[str, tuple[Callable[..., Declared], _Keys]] = {
    "App": (App, _APP),
    "Cluster": (Cluster, _CLUSTER),
    "Catalog": (Catalog, _CATALOG),
    "Asset": (Asset, _ASSET),
}
