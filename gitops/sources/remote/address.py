"""Where a remote source is, and who must have signed it."""

from __future__ import annotations

import re
from typing import Literal

from msgspec import Struct

from gitops.core.structs import replace
from gitops.errors import SourceError
from gitops.sources.mirrors import Mirrors, mirrored
from gitops.sources.repository import without_credentials

_REFERENCE = re.compile(
    r"(?:oci://)?(?P<name>[\w.:\[\]/-]+?)(?::(?P<tag>\w[\w.+-]*))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?"
)


class Remote(Struct, frozen=True):
    kind: Literal["git", "http", "oci", "s3", "helm"]
    url: str  # For OCI the reference, and for S3 the endpoint.
    version: str = ""  # A Git ref, a chart's version, a range of OCI tags, a file's SHA-256, or a bucket's prefix.
    name: str = ""  # Of the chart or the bucket.
    region: str = ""
    insecure: bool = False
    tag_filter: str = ""  # A regular expression for the tags that an OCI version range chooses from.
    keeps_name: bool = False  # Otherwise a lone file is taken for manifests, whatever it is called.

    @property
    def place(self) -> str:
        """What credentials are for. It leaves out the version, so that an upgrade is no change of place."""
        url = split_reference(self.url)[0] if self.kind == "oci" else without_credentials(self.url).partition("?")[0]
        return f"{url.rstrip('/') or 's3:/'}/{self.name}" if self.name else url

    def through(self, mirrors: Mirrors) -> Remote:
        if not mirrors or self.kind == "s3":
            return self
        if self.kind == "helm" and self.url.startswith("oci://"):
            repository, _, name = mirrored(f"{self.url.rstrip('/')}/{self.name}", mirrors).rpartition("/")
            return (
                replace(self, url=repository, name=name)
                if name != self.name or repository != self.url.rstrip("/")
                else self
            )
        url = f"oci://{self.url.removeprefix('oci://')}" if self.kind == "oci" else self.url
        return self if (new := mirrored(url, mirrors)) == url else replace(self, url=new)


class Keys(Struct, frozen=True):
    allowed_signers: bytes = b""
    gpg: bytes = b""
    cosign: bytes = b""


def split_reference(reference: str) -> tuple[str, str]:
    """The repository with its host, and the digest or tag."""
    if not (match := _REFERENCE.fullmatch(reference)):
        raise SourceError(f"{without_credentials(reference)} is not a reference such as registry.example.com/shop:1.2")
    host, slash, _ = (name := match["name"]).partition("/")
    if not slash or not re.search(r"[.:]|^localhost$", host):
        name = f"docker.io/{name}"
    return re.sub(r"^docker\.io/(?=[^/]+$)", "docker.io/library/", name), match["digest"] or match["tag"] or "latest"
