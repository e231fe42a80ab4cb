"""The `source` of an App, a Catalog or an Asset, and references to Secrets, ConfigMaps and files. See docs/apps.md."""

# ruff: noqa: RUF012 (msgspec copies mutable defaults)
from __future__ import annotations

import re
from typing import Any

from msgspec import field
from msgspec.structs import asdict

from gitops.apps.schema import Checked, Internal, RelativePath, Spec, Text, TextOrNull, convert, keys_of, relative_path
from gitops.core.fieldpath import Steps, show
from gitops.core.network import helm_index_url
from gitops.core.structs import replace
from gitops.errors import SourceError
from gitops.model import ObjectId
from gitops.sources import settings
from gitops.sources.remote.address import Remote, split_reference
from gitops.sources.settings import FieldError

_OBJECT_KINDS = {"secretRef": "Secret", "configMapRef": "ConfigMap"}
_VALUES_KEYS = (*_OBJECT_KINDS, "file", "sourceFile", "values")


class DataRef(Spec, frozen=True):
    """An item of `valuesFrom` or `substituteFrom`, or a `secretRef`."""

    kind: Internal[str] = ""  # Secret, ConfigMap, file, sourceFile or values.
    namespace: Internal[str] = ""  # Empty for the App's namespace.
    name: Internal[str] = ""
    values: Internal[Any] = None
    key: Text = ""
    is_optional: bool = field(name="optional", default=False)
    target_path: Text = ""  # Where in the values the text of `key` goes.
    is_literal: bool = field(name="literal", default=False)  # That text is a string, whatever it looks like.

    @property
    def is_object(self) -> bool:
        return self.kind in _OBJECT_KINDS.values()

    def id(self, namespace: str) -> ObjectId:
        return ObjectId("", self.kind, self.namespace or namespace, self.name)


def read_object_ref(kind: str, value: Any, steps: Steps) -> DataRef:
    namespace, _, name = settings.text(value, steps).rpartition("/")
    if not name or "/" in namespace:
        raise FieldError(steps, f"{show(steps)} must be NAMESPACE/NAME")
    return DataRef(kind, namespace, name)


def _read_values_ref(value: Any, steps: Steps) -> DataRef:
    given = dict(settings.mapping(value, steps, (*_VALUES_KEYS, *keys_of(DataRef))))
    if len(keys := [key for key in _VALUES_KEYS if key in given]) != 1:
        raise FieldError(steps, f"give exactly one of {', '.join(_VALUES_KEYS)}")
    key, target = keys[0], given.pop(keys[0])
    if key == "values":
        return DataRef(key, values=settings.mapping(target, (*steps, key)))
    options: DataRef = convert(DataRef, given, steps)
    if key not in _OBJECT_KINDS:
        return replace(options, kind=key, name=relative_path(target, (*steps, key)))
    ref = read_object_ref(_OBJECT_KINDS[key], target, (*steps, key))
    return replace(options, kind=ref.kind, namespace=ref.namespace, name=ref.name)


class _OptionalRef(Spec, frozen=True):
    name: Text
    optional: bool = False


def _read_secret_ref(value: Any, steps: Steps) -> DataRef:
    if not isinstance(value, dict):
        return read_object_ref("Secret", value, steps)
    given: _OptionalRef = convert(_OptionalRef, value, steps)
    return replace(read_object_ref("Secret", given.name, (*steps, "name")), is_optional=given.optional)


SecretRef = Checked[DataRef | None, _read_secret_ref]
ValuesRef = Checked[DataRef, _read_values_ref]
_Subpath = Checked[str, lambda value, steps: relative_path(value or ".", steps)]


# The kinds of remote source. Each field but `path` has the name of the field of `Remote` that it sets.
class _GitSource(Spec, frozen=True):
    url: Text
    version: TextOrNull = field(name="ref", default="")
    path: _Subpath = ""


class _HttpSource(Spec, frozen=True):
    url: Text
    version: TextOrNull = field(name="sha256", default="")
    path: _Subpath = ""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"((sha256:)?[0-9a-fA-F]{64})?", self.version):
            raise FieldError(("sha256",), "sha256 must be 64 hexadecimal digits")


class _OciSource(Spec, frozen=True):
    url: Text = field(name="ref")
    path: _Subpath = ""
    insecure: bool = False
    version: TextOrNull = field(name="semver", default="")
    tag_filter: TextOrNull = field(name="semverFilter", default="")

    def __post_init__(self) -> None:
        try:
            split_reference(self.url)
        except SourceError as error:
            raise FieldError((), str(error)) from None


class _S3Source(Spec, frozen=True):
    name: Text = field(name="bucket")
    url: TextOrNull = field(name="endpoint", default="")
    version: TextOrNull = field(name="prefix", default="")
    region: TextOrNull = ""


class _HelmSource(Spec, frozen=True):
    url: Text = field(name="repo")
    name: Text = field(name="chart")
    version: TextOrNull = ""
    insecure: bool = False


class PackageRef(Spec, frozen=True):
    name: Text
    catalog: Text
    version: Text = ""  # Or a range.
    channel: Text = ""


class _Identity(Spec, frozen=True):
    issuer: Text
    subject: Text


class AppSource(Spec, frozen=True):
    path: RelativePath = ""  # Relative to the root, or to the top of what is fetched.
    remote: Internal[Remote | None] = None
    package: PackageRef | None = None
    secret: SecretRef = field(name="secretRef", default=None)
    cert_secret: SecretRef = field(name="certSecretRef", default=None)
    ca_file: RelativePath = ""
    verify: dict[str, RelativePath] = {}
    identities: Internal[tuple[tuple[str, str], ...]] = ()
    placeholder_secret: bool = False

    @property
    def folder(self) -> str | None:
        """The folder of this repository that it claims, and that its parent's scan leaves out."""
        return None if self.remote or self.package else self.path


_REMOTES = {"git": _GitSource, "http": _HttpSource, "oci": _OciSource, "s3": _S3Source, "helm": _HelmSource}
_KINDS = ("path", *_REMOTES, "package")
# Written beside a remote's key, or inside it.
_ACCESS_KEYS = ("secretRef", "certSecretRef", "caFile", "verify", "placeholderSecret")
_VERIFY_KEYS = {"git": ("allowedSigners", "gpgKeys"), **dict.fromkeys(("http", "oci", "helm"), ("cosignKey",))}


def read_source(value: Any, steps: Steps) -> AppSource:
    # A null `verify` is an error, so that an unfinished edit does not turn verification off.
    given = {key: item for key, item in settings.mapping(value, steps).items() if item is not None or key == "verify"}
    settings.mapping(given, steps, (*_KINDS, *_ACCESS_KEYS))
    if len(kinds := [key for key in _KINDS if key in given]) != 1:
        raise FieldError(steps, f"a source is exactly one of {', '.join(_KINDS)}")
    kind: Any = kinds[0]
    remote, at = None, (*steps, kind)
    if kind in _REMOTES:
        inner = dict(settings.mapping(given.pop(kind), at, (*keys_of(_REMOTES[kind]), *_ACCESS_KEYS)))
        given |= {key: inner.pop(key) for key in _ACCESS_KEYS if key in inner}
        fields = asdict(convert(_REMOTES[kind], inner, at))
        given["path"] = fields.pop("path", "") or "."
        remote = Remote(kind, **fields)
    identities = _read_identities(given, kind, steps)
    if "verify" in given:
        _check_verify(given["verify"], kind, (*steps, "verify"))
    source: AppSource = convert(AppSource, given, steps)
    if source.package and source.package.version and source.package.channel:
        raise FieldError(at, "give version or channel, not both")
    is_registry = remote and (kind == "oci" or remote.url.startswith("oci://"))
    if source.placeholder_secret and (source.secret or not is_registry):
        message = "placeholderSecret is for a registry source that has no secretRef"
        raise FieldError((*steps, "placeholderSecret"), message)
    return replace(source, remote=remote, identities=identities)


def _read_identities(given: dict[str, Any], kind: str, steps: Steps) -> tuple[tuple[str, str], ...]:
    """Takes `verify` out of `given` if it is keyless, since its other keys name files."""
    if not (isinstance(given.get("verify"), dict) and "identities" in given["verify"]):
        return ()
    verify, at = given.pop("verify"), (*steps, "verify", "identities")
    found: tuple[_Identity, ...] = convert(tuple[_Identity, ...], verify["identities"], at)
    if kind != "oci" or len(verify) > 1 or not found:
        raise FieldError(at, "identities is for an oci source, needs at least one item, and takes the place of a key")
    return tuple((identity.issuer, identity.subject) for identity in found)


def _check_verify(value: Any, kind: str, steps: Steps) -> None:
    given = settings.mapping(value, steps, _VERIFY_KEYS.get(kind))
    if kind not in _VERIFY_KEYS:
        raise FieldError(steps, f"verify cannot check a source of the kind {kind}")
    if not given:
        raise FieldError(steps, f"verify needs {' or '.join(_VERIFY_KEYS[kind])}")


def _read_files_source(value: Any, steps: Steps) -> AppSource:
    source = read_source(value, steps)
    if source.package or source.placeholder_secret:
        raise FieldError(steps, "only an App can take a package, or have a placeholderSecret")
    if source.folder == "":
        raise FieldError(steps, "its path must be a folder of its own")
    return source


def read_asset_source(value: Any, steps: Steps) -> AppSource:
    source = _read_files_source(value, steps)
    return replace(source, remote=source.remote and replace(source.remote, keeps_name=True))


def read_catalog_source(value: Any, steps: Steps) -> AppSource:
    """A `helm` source is read as the URL of the repository's index.yaml."""
    if isinstance(value, dict) and "helm" in value and "http" not in value:
        helm = dict(settings.mapping(value["helm"], (*steps, "helm"), ("repo", "secretRef", "caFile", "verify")))
        url = settings.text(helm.pop("repo", None), (*steps, "helm", "repo"))
        if url.startswith("oci://"):
            raise FieldError((*steps, "helm", "repo"), "a registry has no index. List its charts in a catalog.yaml")
        value = {key: item for key, item in value.items() if key != "helm"} | helm
        value["http"] = {"url": helm_index_url(url)}
    return _read_files_source(value, steps)
