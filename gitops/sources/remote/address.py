"""The address of a remote source, the mirrors that redirect it, and the keys that must have signed it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from gitops.core.fieldpath import Steps, show
from gitops.core.structs import replace
from gitops.errors import SourceError, UsageError
from gitops.sources import settings
from gitops.sources.repository import without_credentials

_REFERENCE = re.compile(
    r"(?:oci://)?(?P<name>[\w.:\[\]/-]+?)(?::(?P<tag>\w[\w.+-]*))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?"
)
_MIRROR_PREFIX = re.compile(r"[a-z+]+://|[\w.-]+@[\w.-]+:")
_MIRROR_RULE = "each side is the start of a URL, such as oci://ghcr.io/ and oci://cache.example.com/ghcr/"

Mirrors = Mapping[str, str]  # Maps a URL prefix to its replacement, such as a pull-through cache.


class Remote(Struct, frozen=True):
    kind: Literal["git", "http", "oci", "s3", "helm"]
    url: str  # For OCI the reference, and for S3 the endpoint.
    version: str = ""  # A Git ref, a chart's version, a range of OCI tags, a file's SHA-256, or a bucket's prefix.
    name: str = ""  # The name of the chart or the bucket.
    region: str = ""
    insecure: bool = False
    tag_filter: str = ""  # A regular expression for the tags that an OCI version range chooses from.
    keeps_name: bool = False  # If false, a single downloaded file is read as manifests whatever its name.

    @property
    def place(self) -> str:
        """The URL that pins and trust are keyed by. It has no version, so that an upgrade keeps the same key."""
        url = split_reference(self.url)[0] if self.kind == "oci" else without_credentials(self.url).partition("?")[0]
        return f"{url.rstrip('/') or 's3:/'}/{self.name}" if self.name else url

    @property
    def asked(self) -> str:
        """With the version as Git names it, so that a pin never stands for another version."""
        return f"{self.place}#{self.version or (split_reference(self.url)[1] if self.kind == 'oci' else '')}"

    def mirrored(self, mirrors: Mirrors) -> Remote:
        if not mirrors or self.kind == "s3":
            return self
        if self.kind == "helm" and self.url.startswith("oci://"):
            repository, _, name = mirror_url(f"{self.url.rstrip('/')}/{self.name}", mirrors).rpartition("/")
            is_unchanged = (repository, name) == (self.url.rstrip("/"), self.name)
            return self if is_unchanged else replace(self, url=repository, name=name)
        url = f"oci://{self.url.removeprefix('oci://')}" if self.kind == "oci" else self.url
        return self if (new := mirror_url(url, mirrors)) == url else replace(self, url=new)


class TrustedKeys(Struct, frozen=True):
    allowed_signers: bytes = b""
    gpg: bytes = b""
    cosign: bytes = b""
    identities: tuple[tuple[str, str], ...] = ()  # Of keyless signatures: patterns for an issuer and a subject.


def split_reference(reference: str) -> tuple[str, str]:
    """Splits an OCI reference into the repository, with its host, and the digest or tag."""
    if not (match := _REFERENCE.fullmatch(reference)):
        raise SourceError(f"{without_credentials(reference)} is not a reference such as registry.example.com/shop:1.2")
    host, slash, _ = (name := match["name"]).partition("/")
    if not slash or not re.search(r"[.:]|^localhost$", host):
        name = f"docker.io/{name}"
    return re.sub(r"^docker\.io/(?=[^/]+$)", "docker.io/library/", name), match["digest"] or match["tag"] or "latest"


def mirror_url(url: str, mirrors: Mirrors) -> str:
    """The longest prefix wins. `https://host/` also matches the URL `https://host`."""
    prefix = max((prefix for prefix in mirrors if f"{url}/".startswith(prefix)), key=len, default=None)
    return url if prefix is None else mirrors[prefix] + url[len(prefix) :]


def read_mirrors(value: Any, steps: Steps) -> dict[str, str]:
    mirrors = settings.mapping(value, steps)
    for prefix, replacement in mirrors.items():
        settings.text(replacement, (*steps, prefix))
        if not _MIRROR_PREFIX.match(prefix):
            raise settings.FieldError((*steps, prefix), f"{show(steps)}: {_MIRROR_RULE}")
    return mirrors


def mirrors_from_flags(flags: tuple[str, ...]) -> dict[str, str]:
    mirrors = dict(flag.partition("=")[::2] for flag in flags)
    if not all(_MIRROR_PREFIX.match(prefix) and replacement for prefix, replacement in mirrors.items()):
        raise UsageError(f"--mirror takes FROM=TO: {_MIRROR_RULE}.")
    return mirrors
