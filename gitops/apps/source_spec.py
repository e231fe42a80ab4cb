"""The `source` of an App, a Catalog or an Asset, and the objects and files that they name. See docs/apps.md."""

from __future__ import annotations

import posixpath
import re
from typing import Any, NamedTuple

from msgspec import Struct

from gitops.core.fieldpath import Steps, show
from gitops.errors import SourceError
from gitops.model import ObjectId
from gitops.sources import settings
from gitops.sources.remote.address import Remote, split_reference
from gitops.sources.settings import Fault

# Each kind's keys. The first of them, and for some the second, must be given.
_REMOTES = {
    "git": ("url", "ref", "path"),
    "http": ("url", "sha256", "path"),
    "oci": ("ref", "path", "insecure", "semver", "semverFilter"),
    "s3": ("bucket", "endpoint", "prefix", "region"),
    "helm": ("repo", "chart", "version", "insecure"),
}
_ACCESS = ("secretRef", "caFile", "verify", "placeholderSecret")
_VERIFIED_BY = {"git": ("allowedSigners", "gpgKeys"), **dict.fromkeys(("http", "oci", "helm"), ("cosignKey",))}
_VALUES = {
    "secretRef": "Secret",
    "configMapRef": "ConfigMap",
    **{name: name for name in ("file", "sourceFile", "values")},
}
_KINDS = ("path", *_REMOTES, "package")


class Named(NamedTuple):
    kind: str  # Secret, ConfigMap, file, sourceFile or values.
    namespace: str  # Empty for the App's.
    name: str
    key: str = ""
    is_optional: bool = False
    target_path: str = ""  # Where in the values its key's text goes.
    values: Any = None
    is_literal: bool = False  # The text at `target_path` is a string, whatever it looks like.

    @property
    def is_object(self) -> bool:
        return self.kind in ("Secret", "ConfigMap")

    def id(self, namespace: str) -> ObjectId:
        return ObjectId("", self.kind, self.namespace or namespace, self.name)


class WantedPackage(NamedTuple):
    catalog: str
    name: str
    version: str = ""  # Or a range.
    channel: str = ""


class AppSource(Struct, frozen=True):
    path: str = ""  # From the root, or within what is fetched.
    remote: Remote | None = None
    secret: Named | None = None
    ca_file: str = ""
    verify: dict[str, str] = {}
    placeholder: bool = False
    package: WantedPackage | None = None

    @property
    def folder(self) -> str | None:
        """What it takes out of its parent's scan."""
        return None if self.remote or self.package else self.path


def read_source(value: Any, steps: Steps) -> AppSource:
    given = {key: part for key, part in settings.mapping(value, steps).items() if part is not None or key == "verify"}
    for key in given:
        settings.known(key, (*_KINDS, *_ACCESS), steps)
    kinds = [key for key in _KINDS if key in given]
    if len(kinds) != 1:
        raise Fault(steps, f"a source is exactly one of {', '.join(_KINDS)}")
    kind, at, package = kinds[0], (*steps, kinds[0]), None
    if kind == "path":
        path, remote = relative_path(given["path"], at), None
    elif kind == "package":
        path, remote, package = "", None, _wanted(given["package"], at)
    else:
        inner = settings.mapping(given[kind], at, (*_REMOTES[kind], *_ACCESS))
        given |= {key: inner[key] for key in _ACCESS if key in inner}
        path = relative_path(inner.get("path") or ".", (*at, "path"))
        remote = _remote(kind, inner, at)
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
        named("Secret", given["secretRef"], (*steps, "secretRef")) if "secretRef" in given else None,
        relative_path(given["caFile"], (*steps, "caFile")) if "caFile" in given else "",
        {key: relative_path(file, (*steps, "verify", key)) for key, file in verify.items()},
        placeholder,
        package,
    )


def _wanted(value: Any, steps: Steps) -> WantedPackage:
    given = settings.mapping(value, steps, WantedPackage._fields)
    if "version" in given and "channel" in given:
        raise Fault(steps, "give version or channel, not both")
    keys = ("catalog", "name", *(key for key in ("version", "channel") if key in given))
    return WantedPackage(**{key: settings.text(given.get(key), (*steps, key)) for key in keys})


def _remote(kind: Any, given: dict[str, Any], steps: Steps) -> Remote:
    def part(key: str, is_required: bool = False) -> str:
        return settings.text(given.get(key), (*steps, key)) if is_required or given.get(key) not in (None, "") else ""

    insecure = settings.switch(given.get("insecure", False), (*steps, "insecure"))
    if kind == "s3":
        return Remote("s3", part("endpoint"), part("prefix"), part("bucket", True), part("region"))
    if kind == "helm":
        remote = Remote("helm", part("repo", True), part("version"), part("chart", True), insecure=insecure)
    else:
        version = {"git": "ref", "http": "sha256", "oci": "semver"}[kind]
        url = part(_REMOTES[kind][0], True)
        remote = Remote(kind, url, part(version), insecure=insecure, tag_filter=part("semverFilter"))
    if kind == "http" and not re.fullmatch(r"((sha256:)?[0-9a-fA-F]{64})?", remote.version):
        raise Fault((*steps, "sha256"), "sha256 must be 64 hexadecimal digits")
    try:
        if kind == "oci":
            split_reference(remote.url)
    except SourceError as error:
        raise Fault(steps, str(error)) from None
    return remote


def relative_path(value: Any, steps: Steps) -> str:
    path = posixpath.normpath(settings.text(value, steps))
    if posixpath.isabs(path):
        raise Fault(steps, f"{show(steps)} must be relative")
    return "" if path == "." else path


def named(kind: str, value: Any, steps: Steps, key: str = "") -> Named:
    namespace, _, name = settings.text(value, steps).rpartition("/")
    if not name or "/" in namespace:
        raise Fault(steps, f"{show(steps)} must be NAMESPACE/NAME")
    return Named(kind, namespace, name, key)


def values_source(value: Any, steps: Steps) -> Named:
    given = settings.mapping(value, steps, (*_VALUES, "key", "optional", "targetPath", "literal"))
    if len(fields := [key for key in _VALUES if key in given]) != 1:
        raise Fault(steps, f"give exactly one of {', '.join(_VALUES)}")
    kind, at = _VALUES[fields[0]], (*steps, fields[0])
    if kind == "values":
        return Named(kind, "", "", values=settings.mapping(given["values"], at))
    key, target_path = (
        settings.text(given[name], (*steps, name)) if name in given else "" for name in ("key", "targetPath")
    )
    found = (
        named(kind, given[fields[0]], at, key) if kind != fields[0] else Named(kind, "", relative_path(given[kind], at))
    )
    is_optional, is_literal = (
        settings.switch(given.get(name, False), (*steps, name)) for name in ("optional", "literal")
    )
    return found._replace(is_optional=is_optional, target_path=target_path, is_literal=is_literal)
