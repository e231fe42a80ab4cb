"""Pulls from an OCI registry: artifacts, images and Helm charts. Every byte is checked against its digest."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlencode

from gitops.core.network import is_loopback, without_credentials
from gitops.errors import FetchError, SourceError, VerificationError
from gitops.model import dig, mappings
from gitops.sources.cache import cache_folder
from gitops.sources.remote import web
from gitops.sources.remote.docker_config import RegistryLogin
from gitops.sources.remote.login import Login, basic_auth
from gitops.sources.remote.packs import PackedTree, Packer, build_pack, is_archive

T = TypeVar("T")

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_OCI_TYPES = ("oci.image.manifest.v1", "oci.image.index.v1")
_DOCKER_TYPES = ("docker.distribution.manifest.v2", "docker.distribution.manifest.list.v2")
_ACCEPT = ", ".join(f"application/vnd.{name}+json" for name in (*_OCI_TYPES, *_DOCKER_TYPES))
_MAX_PAGES = 1000


class Registry:
    def __init__(
        self, repository: str, login: Login, insecure: bool, log: Callable[[str], None], is_for_chart: bool = False
    ) -> None:
        self.name, self.login, self._log, self._is_for_chart = repository, login, log, is_for_chart
        self.host, _, self._path = repository.partition("/")
        self.is_plain_http = insecure
        self._authorization = ""

    def find_login(self) -> RegistryLogin | None:
        return self.login.for_registry(self.host, self._is_for_chart)

    def tags(self) -> list[str]:
        tags, query = list[str](), "?n=1000"
        for _ in range(_MAX_PAGES):
            page, download = self._json(f"tags/list{query}")
            tags += map(str, dig(page, "tags") or ())
            if not (link := re.search(r'<[^>?]*(\?[^>]*)>;\s*rel="?next', download.headers.get("Link", ""))):
                break
            query = link[1]
        return tags

    def resolve(self, version: str) -> str:
        return version if _DIGEST.fullmatch(version) else self._json(f"manifests/{version}")[1].digest

    def pull(self, digest: str) -> PackedTree:
        return build_pack(digest, lambda packer: self._unpack(digest, packer))

    def _unpack(self, digest: str, packer: Packer) -> None:
        manifest = self._manifest(digest)
        if choices := mappings(dig(manifest, "manifests")):
            # Prefer amd64 on every machine, so that all machines render the same files.
            usual = (choice for choice in choices if dig(choice, "platform", "architecture") == "amd64")
            manifest = self._manifest(str(next(usual, choices[0]).get("digest")))
        if not (layers := mappings(dig(manifest, "layers"))):
            raise SourceError(f"{self.name}@{digest} has no layers")
        for layer in layers:
            if "helm.chart.provenance" not in str(layer.get("mediaType")):
                self._add_layer(layer, packer)

    def _add_layer(self, layer: dict[str, Any], packer: Packer) -> None:
        digest = self._require_sha256(str(layer.get("digest")))
        title = dig(layer, "annotations", "org.opencontainers.image.title")
        with tempfile.TemporaryFile(dir=cache_folder("packs")) as stream:
            save = partial(web.download, login=self.login, into=stream, log=self._log)
            download = self._request(f"blobs/{digest}", lambda url, sent: save(url, headers=sent))
            self._verify(digest, download)
            if is_archive(stream) or not isinstance(title, str):
                packer.unpack(stream, is_layer=True)
            else:
                packer.add(title, stream)

    def _manifest(self, digest: str) -> Any:
        manifest, download = self._json(f"manifests/{self._require_sha256(digest)}")
        self._verify(digest, download)
        return manifest

    def _require_sha256(self, digest: str) -> str:
        if not _DIGEST.fullmatch(digest):
            raise SourceError(f"{self.name} names a digest that is not SHA-256")
        return digest

    def _verify(self, digest: str, download: web.Download) -> None:
        if download.digest != digest:
            raise VerificationError(
                f"{self.name} returned content with the digest {download.digest}, expected {digest}"
            )

    def _json(self, path: str) -> tuple[Any, web.Download]:
        body, download = self._request(path, lambda url, sent: web.read(url, self.login, {**sent, "Accept": _ACCEPT}))
        try:
            return json.loads(body), download
        except ValueError:
            raise FetchError(f"{self.host} did not return JSON, so it may not be an OCI registry") from None

    def _request(self, path: str, send: Callable[[str, dict[str, str]], T]) -> T:
        host = "registry-1.docker.io" if self.host == "docker.io" else self.host
        url = f"{'http' if self.is_plain_http else 'https'}://{host}/v2/{self._path}/{path}"
        try:
            return send(url, {"Authorization": self._authorization})
        except web.StatusError as error:
            if error.status != 401:
                raise
            self._authorization = self._authorize(error.challenge)
            return send(url, {"Authorization": self._authorization})
        except web.HandshakeError:
            # As in Docker, a registry on loopback may speak plain HTTP.
            if self.is_plain_http or not is_loopback(f"//{self.host}"):
                raise
            self.is_plain_http = True
            return self._request(path, send)

    def _authorize(self, challenge: str) -> str:
        """Answers a WWW-Authenticate challenge with an Authorization header."""
        user = self.find_login() or RegistryLogin()
        if user.registry_token:
            return "Bearer " + "".join(user.registry_token.split())
        credential = basic_auth(user.username, user.password) if user.password else self.login.secret_header
        terms = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        if not challenge.lower().startswith("bearer") or credential.startswith("Bearer"):
            return credential
        realm = terms.get("realm", "")
        if not realm.startswith("https://") and not self.is_plain_http:
            raise FetchError(f"{self.host} asks for credentials to be sent without TLS")
        wanted = {"service": terms.get("service", ""), "scope": f"repository:{self._path}:pull"}
        if user.identity_token:
            grant = {"grant_type": "refresh_token", "refresh_token": user.identity_token, "client_id": "gitops"}
            body = web.read(realm, self.login, {"Authorization": ""}, grant | wanted)[0]
        else:
            url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(wanted)}"
            body = web.read(url, self.login, {"Authorization": credential})[0]
        with suppress(ValueError):
            if token := dig(issued := json.loads(body), "token") or dig(issued, "access_token"):
                return f"Bearer {token}"
        raise FetchError(f"{without_credentials(realm)} returned no token")
