"""Pulls from an OCI registry: artifacts, images and Helm charts. Every byte is checked against its digest."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlencode

from gitops.core.network import is_loopback, shown
from gitops.errors import FetchError, SourceError, VerificationError
from gitops.model import dig, mappings
from gitops.sources.cache import cache_folder
from gitops.sources.remote import web
from gitops.sources.remote.login import Login, basic
from gitops.sources.remote.packs import PackedTree, Packer, is_archive, packed

T = TypeVar("T")

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_MANIFESTS = ", ".join(
    f"application/vnd.{name}+json"
    for name in (
        "oci.image.manifest.v1",
        "oci.image.index.v1",
        "docker.distribution.manifest.v2",
        "docker.distribution.manifest.list.v2",
    )
)
_MOST_PAGES = 1000


class Registry:
    def __init__(self, repository: str, login: Login, insecure: bool, say: Callable[[str], None]) -> None:
        self.name, self.login, self._say = repository, login, say
        self.host, _, self._path = repository.partition("/")
        self.is_plain = insecure
        self._authorization = ""

    def tags(self) -> list[str]:
        tags, query = list[str](), "?n=1000"
        for _ in range(_MOST_PAGES):
            page, answer = self._json(f"tags/list{query}")
            tags += map(str, dig(page, "tags") or ())
            if not (link := re.search(r'<[^>?]*(\?[^>]*)>;\s*rel="?next', answer.headers.get("Link", ""))):
                break
            query = link[1]
        return tags

    def resolve(self, version: str) -> str:
        return version if _DIGEST.fullmatch(version) else self._json(f"manifests/{version}")[1].digest

    def pull(self, digest: str) -> PackedTree:
        return packed(digest, lambda packer: self._unpack(digest, packer))

    def _unpack(self, digest: str, packer: Packer) -> None:
        manifest = self._manifest(digest)
        if choices := mappings(dig(manifest, "manifests")):
            # The same on every machine, so that two of them never render different things.
            usual = (choice for choice in choices if dig(choice, "platform", "architecture") == "amd64")
            manifest = self._manifest(str(next(usual, choices[0]).get("digest")))
        if not (layers := mappings(dig(manifest, "layers"))):
            raise SourceError(f"{self.name}@{digest} has no layers")
        for layer in layers:
            if "helm.chart.provenance" not in str(layer.get("mediaType")):
                self._add_layer(layer, packer)

    def _add_layer(self, layer: dict[str, Any], packer: Packer) -> None:
        digest = self._valid(str(layer.get("digest")))
        title = dig(layer, "annotations", "org.opencontainers.image.title")
        with tempfile.TemporaryFile(dir=cache_folder("packs")) as stream:
            answer = self._ask(
                f"blobs/{digest}", lambda url, sent: web.download(url, self.login, sent, stream, self._say)
            )
            self._check(digest, answer)
            if is_archive(stream) or not isinstance(title, str):
                packer.unpack(stream, is_layer=True)
            else:
                packer.add(title, stream)

    def _manifest(self, digest: str) -> Any:
        manifest, answer = self._json(f"manifests/{self._valid(digest)}")
        self._check(digest, answer)
        return manifest

    def _valid(self, digest: str) -> str:
        if not _DIGEST.fullmatch(digest):
            raise SourceError(f"{self.name} names a digest that is not SHA-256")
        return digest

    def _check(self, digest: str, answer: web.Download) -> None:
        if answer.digest != digest:
            raise VerificationError(f"{self.name} gave {answer.digest} when it was asked for {digest}")

    def _json(self, path: str) -> tuple[Any, web.Download]:
        body, answer = self._ask(path, lambda url, sent: web.read(url, self.login, {**sent, "Accept": _MANIFESTS}))
        try:
            return json.loads(body), answer
        except ValueError:
            raise FetchError(f"{self.host} does not answer as a registry does") from None

    def _ask(self, path: str, send: Callable[[str, dict[str, str]], T]) -> T:
        host = "registry-1.docker.io" if self.host == "docker.io" else self.host
        url = f"{'http' if self.is_plain else 'https'}://{host}/v2/{self._path}/{path}"
        try:
            return send(url, {"Authorization": self._authorization})
        except web.Refused as error:
            if error.status != 401:
                raise
            self._authorization = self._answer(error.challenge)
            return send(url, {"Authorization": self._authorization})
        except FetchError as error:
            # As for Docker, a registry on loopback may speak plain HTTP.
            if (
                self.is_plain
                or not is_loopback(f"//{self.host}")
                or "CERTIFICATE" in str(error)
                or "SSL" not in str(error)
            ):
                raise
            self.is_plain = True
            return self._ask(path, send)

    def _answer(self, challenge: str) -> str:
        pair = self.login.for_registry(self.host)
        credential = basic(*pair) if pair else self.login.from_secret
        terms = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer") or credential.startswith("Bearer"):
            return credential
        realm = terms.get("realm", "")
        if not realm.startswith("https://") and not self.is_plain:
            raise FetchError(f"{self.host} asks for credentials to be sent without TLS")
        query = urlencode({"service": terms.get("service", ""), "scope": f"repository:{self._path}:pull"})
        body = web.read(f"{realm}{'&' if '?' in realm else '?'}{query}", self.login, {"Authorization": credential})[0]
        with suppress(ValueError):
            if token := dig(issued := json.loads(body), "token") or dig(issued, "access_token"):
                return f"Bearer {token}"
        raise FetchError(f"{shown(realm)} gave no token")
