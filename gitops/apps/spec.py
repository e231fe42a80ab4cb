"""The `App` kind. See docs/apps.md."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gitops.errors import Problem, SourceError, suggestion
from gitops.fieldpath import Steps, show
from gitops.model import Document, Location
from gitops.sources import settings
from gitops.sources.remote.address import Remote, split_reference
from gitops.sources.settings import Fault

API_VERSION = "gitops/v1"

# Each kind's keys. The first of them, and for some the second, must be given.
_REMOTES = {
    "git": ("url", "ref", "path"),
    "http": ("url", "sha256", "path"),
    "oci": ("ref", "path", "insecure"),
    "s3": ("bucket", "endpoint", "prefix", "region"),
    "helm": ("repo", "chart", "version", "insecure"),
}
_ACCESS = ("secretRef", "caFile", "verify", "placeholderSecret")
_VERIFIED_BY = {"git": ("allowedSigners", "gpgKeys"), **dict.fromkeys(("http", "oci", "helm"), ("cosignKey",))}
_FLEETS = ("clusters", "channel", "rollout", "package", "extraPackagesFrom")


class Named(NamedTuple):
    kind: str  # Secret, ConfigMap or file.
    namespace: str  # Empty for the App's.
    name: str
    key: str = ""


@dataclass(frozen=True, slots=True)
class AppSource:
    path: str = ""  # From the root, or within what is fetched.
    remote: Remote | None = None
    secret: Named | None = None
    ca_file: str = ""
    verify: dict[str, str] = field(default_factory=dict)
    placeholder: bool = False


@dataclass(frozen=True, slots=True)
class App:
    name: str
    location: Location = field(compare=False)
    source: AppSource
    namespace: str | None = None
    create_namespace: bool = False
    release_name: str | None = None
    values: dict[str, Any] = field(default_factory=dict)
    values_from: tuple[Named, ...] = ()
    substitute: bool = False
    depends_on: tuple[str, ...] = ()
    suspend: bool = False
    interval: float = 300

    @property
    def folder(self) -> str | None:
        """What it takes out of its parent's scan."""
        return None if self.source.remote else self.source.path


def is_ours(document: Document) -> bool:
    return bool(document.manifest["apiVersion"] == API_VERSION)


def read_app(document: Document) -> App | list[Problem]:
    manifest, location = document
    faults, values = [], {}
    try:
        if manifest["kind"] != "App":
            is_planned = manifest["kind"] in ("Cluster", "Catalog", "Asset")
            hint = "" if is_planned else suggestion(manifest["kind"], ["App"])
            raise Fault(("kind",), f"this version of gitops has no kind {manifest['kind']}.{hint}")
        settings.mapping(manifest, (), ("apiVersion", "kind", "metadata", "spec"))
        name = settings.label(manifest["metadata"]["name"], ("metadata", "name"))
        spec = dict(settings.mapping(manifest.get("spec"), ("spec",)))
        if "placeholderSecret" in spec and isinstance(spec.get("source"), dict):
            spec["source"] = {**spec["source"], "placeholderSecret": spec.pop("placeholderSecret")}
        for key, value in ({"source": None} | spec).items():
            try:
                _known(key, _KEYS, ("spec",))
                if value is not None or key == "source":
                    values[_KEYS[key][0]] = _KEYS[key][1](value, ("spec", key))
            except Fault as fault:
                faults.append(fault)
    except Fault as fault:
        faults.append(fault)
    problems = [Problem("InvalidApp", str(fault), location, None, fault.steps) for fault in faults]
    return problems or App(name, location, **values)


def _known(key: str, keys: Any, steps: Steps) -> None:
    if key in _FLEETS:
        raise Fault((*steps, key), f"this version of gitops has no fleets or catalogs, and so no {key}")
    settings.known(key, keys, steps)


def _source(value: Any, steps: Steps) -> AppSource:
    given = {key: part for key, part in settings.mapping(value, steps).items() if part is not None or key == "verify"}
    for key in given:
        _known(key, ("path", *_REMOTES, *_ACCESS), steps)
    kinds = [key for key in ("path", *_REMOTES) if key in given]
    if len(kinds) != 1:
        raise Fault(steps, f"a source is exactly one of path, {', '.join(_REMOTES)}")
    kind, at = kinds[0], (*steps, kinds[0])
    if kind == "path":
        path, remote = _path(given["path"], at), None
    else:
        inner = settings.mapping(given[kind], at, (*_REMOTES[kind], *_ACCESS))
        given |= {key: inner[key] for key in _ACCESS if key in inner}
        path, remote = _path(inner.get("path") or ".", (*at, "path")), _remote(kind, inner, at)
    verify = settings.mapping(given["verify"], (*steps, "verify"), _VERIFIED_BY.get(kind)) if "verify" in given else {}
    if "verify" in given and not (verify and kind in _VERIFIED_BY):
        how = (
            f"needs {' or '.join(_VERIFIED_BY[kind])}"
            if kind in _VERIFIED_BY
            else f"cannot check a source of the kind {kind}"
        )
        raise Fault((*steps, "verify"), f"verify {how}")
    placeholder = settings.switch(given.get("placeholderSecret", False), (*steps, "placeholderSecret"))
    if placeholder and ("secretRef" in given or not (remote and (kind == "oci" or remote.url.startswith("oci://")))):
        raise Fault((*steps, "placeholderSecret"), "placeholderSecret is for a registry source that has no secretRef")
    return AppSource(
        path,
        remote,
        _named("Secret", given["secretRef"], (*steps, "secretRef")) if "secretRef" in given else None,
        _path(given["caFile"], (*steps, "caFile")) if "caFile" in given else "",
        {key: _path(file, (*steps, "verify", key)) for key, file in verify.items()},
        placeholder,
    )


def _remote(kind: Any, given: dict[str, Any], steps: Steps) -> Remote:
    def part(key: str, is_required: bool = False) -> str:
        return settings.text(given.get(key), (*steps, key)) if is_required or given.get(key) not in (None, "") else ""

    insecure = settings.switch(given.get("insecure", False), (*steps, "insecure"))
    if kind == "s3":
        return Remote("s3", part("endpoint"), part("prefix"), part("bucket", True), part("region"))
    if kind == "helm":
        remote = Remote("helm", part("repo", True), part("version"), part("chart", True), insecure=insecure)
    else:
        version = {"git": "ref", "http": "sha256"}.get(kind)
        remote = Remote(kind, part(_REMOTES[kind][0], True), part(version) if version else "", insecure=insecure)
    if kind == "http" and not re.fullmatch(r"((sha256:)?[0-9a-fA-F]{64})?", remote.version):
        raise Fault((*steps, "sha256"), "sha256 must be 64 hexadecimal digits")
    try:
        if kind == "oci":
            split_reference(remote.url)
    except SourceError as error:
        raise Fault(steps, str(error)) from None
    return remote


def _path(value: Any, steps: Steps) -> str:
    path = posixpath.normpath(settings.text(value, steps))
    if posixpath.isabs(path):
        raise Fault(steps, f"{show(steps)} must be relative")
    return "" if path == "." else path


def _named(kind: str, value: Any, steps: Steps, key: str = "") -> Named:
    namespace, _, name = settings.text(value, steps).rpartition("/")
    if not name or "/" in namespace:
        raise Fault(steps, f"{show(steps)} must be NAMESPACE/NAME")
    return Named(kind, namespace, name, key)


def _values_source(value: Any, steps: Steps) -> Named:
    given = settings.mapping(value, steps, ("secretRef", "configMapRef", "file", "key"))
    if len(given.keys() - {"key"}) != 1:
        raise Fault(steps, "give exactly one of secretRef, configMapRef and file")
    if "file" in given:
        return Named("file", "", _path(given["file"], (*steps, "file")))
    field, kind = ("secretRef", "Secret") if "secretRef" in given else ("configMapRef", "ConfigMap")
    return _named(
        kind, given[field], (*steps, field), settings.text(given["key"], (*steps, "key")) if "key" in given else ""
    )


_KEYS: dict[str, tuple[str, Callable[[Any, Steps], Any]]] = {
    "source": ("source", _source),
    "namespace": ("namespace", settings.label),
    "createNamespace": ("create_namespace", settings.switch),
    "releaseName": ("release_name", settings.text),
    "values": ("values", settings.mapping),
    "valuesFrom": ("values_from", settings.list_of(_values_source)),
    "substitute": ("substitute", settings.switch),
    "dependsOn": ("depends_on", settings.list_of(settings.label)),
    "suspend": ("suspend", settings.switch),
    "interval": ("interval", settings.duration),
}
