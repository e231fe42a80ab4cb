"""Reads a `gitops/v1` document, and fills in its `${cluster.*}` placeholders."""

from __future__ import annotations

from functools import partial
from typing import Any, TypeVar

from gitops.apps.schema import Labels, convert, convert_keys, keys_of
from gitops.apps.spec import PLACEHOLDER, App, Asset, Catalog, Cluster, Declared, Deployable
from gitops.apps.values import Interpolator
from gitops.core.fieldpath import leaves
from gitops.core.structs import replace
from gitops.core.wording import suggestion
from gitops.errors import Problem, SourceError
from gitops.model import OUR_API_VERSION, Document, Location, dig
from gitops.sources import settings
from gitops.sources.settings import FieldError

D = TypeVar("D", bound=Deployable)

_KINDS: dict[str, type[Declared]] = {"App": App, "Cluster": Cluster, "Catalog": Catalog, "Asset": Asset}
_REQUIRED = ("source", "bucket")
_NOT_NULL = (*_REQUIRED, "clusters", "serviceAccount", "allow")  # An unfinished edit must not move an App, or free it.
_NEVER_FILLED = {"clusters", "rollout"}
_FILLED_AS_TEXT = {"source", "namespace", "releaseName", "channel", "bucket"}


def read_declared(document: Document, may_be_unfilled: bool = True) -> Declared | list[Problem]:
    manifest, location = document
    kind = manifest["kind"]
    try:
        if kind not in _KINDS:
            raise FieldError(("kind",), f"{OUR_API_VERSION} has no kind {kind}.{suggestion(kind, _KINDS)}")
        settings.mapping(manifest, (), ("apiVersion", "kind", "metadata", "spec"))
        name = settings.label(manifest["metadata"]["name"], ("metadata", "name"))
        keys = keys_of(_KINDS[kind]).keys()
        spec = {key: None for key in _REQUIRED if key in keys} | settings.mapping(manifest.get("spec", {}), ("spec",))
        if kind == "App" and spec.get("sources") is not None and spec.pop("source") is not None:
            raise FieldError(("spec", "sources"), "give source or sources, not both")
        values, errors = convert_keys(_KINDS[kind], spec, ("spec",), _NOT_NULL)
        if kind == "Cluster":
            values["labels"] = convert(Labels, manifest["metadata"].get("labels", {}), ("metadata", "labels"))
            if values.get("is_home") and values.keys() & {"context", "secret"}:
                raise FieldError(("spec", "home"), "the home cluster takes no context and no secretRef")
        elif kind != "Catalog" and may_be_unfilled:
            # These keys are checked once they are filled.
            fillable = keys - _NEVER_FILLED
            values["unfilled"] = {key: item for key, item in spec.items() if key in fillable and _has_placeholder(item)}
            if "serviceAccount" in values["unfilled"]:
                values["service_account"] = str(spec["serviceAccount"])  # It marks the App as a tenant's already.
            errors = [error for error in errors if error.steps[1] not in values["unfilled"]]
        if kind == "Asset":
            values["poll_interval"] = values.get("interval", 0)
    except FieldError as error:
        return _problems([error], kind if kind in _KINDS else "App", location)
    return _problems(errors, kind, location) or _KINDS[kind](name, location, **values)


def fill_placeholders(spec: D, cluster: Cluster | None) -> tuple[D, list[Problem]]:
    """Fills in the Cluster's name, labels and values. If there are problems, the spec is returned unfilled."""
    if not spec.unfilled:
        return spec, []
    interpolator, filled = Interpolator("cluster", partial(_cluster_value, cluster)), {}
    for key, value in spec.unfilled.items():
        try:
            filled[key] = interpolator.fill(value, keeps_type=key not in _FILLED_AS_TEXT)
        except SourceError as error:
            return spec, [Problem("UndefinedValue", str(error), spec.location, None, ("spec", key))]
    values, errors = convert_keys(type(spec), filled, ("spec",), _NOT_NULL)
    if isinstance(spec, Asset) and "interval" in values:
        values["poll_interval"] = values["interval"]
    return spec if errors else replace(spec, **values), _problems(errors, type(spec).__name__, spec.location)


def _cluster_value(cluster: Cluster | None, name: str) -> Any:
    if cluster is None:
        hint = f"Give it clusters, or write $${{cluster.{name}}}"
        raise SourceError(f"it names cluster.{name}, and is on no Cluster. {hint}")
    section, _, key = name.partition(".")
    found = {"name": None if key else cluster.name, "labels": cluster.labels.get(key)}
    value = dig(cluster.values, *name.split(".")[1:]) if section == "values" else found.get(section)
    if value is None:
        choices = ("name", *(f"labels.{key}" for key in cluster.labels), *(f"values.{key}" for key in cluster.values))
        raise SourceError(f"the Cluster {cluster.name} has no {name}.{suggestion(name, choices, 0.8)}")
    return value


def _problems(errors: list[FieldError], kind: str, location: Location) -> list[Problem]:
    return [Problem(f"Invalid{kind}", str(error), location, None, error.steps) for error in errors]


def _has_placeholder(value: Any) -> bool:
    return any(isinstance(leaf, str) and PLACEHOLDER in leaf for leaf in leaves(value))
