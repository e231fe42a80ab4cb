"""The credentials for one source: from a Secret, from the user's own config files, or deliberately none."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from gitops.core.network import is_same_origin, without_credentials
from gitops.core.structs import Confidential, replace
from gitops.core.text import decode
from gitops.errors import SourceError
from gitops.model import dig, mappings
from gitops.sources.parse import load_first
from gitops.sources.remote.docker_config import RegistryLogin, login_in_file, login_in_secret


class Tls(NamedTuple):
    authority: bytes = b""  # In PEM, as is the next.
    client: bytes = b""  # A certificate and its key.
    skips_verification: bool = False


class Login(Confidential, frozen=True):
    secret: Mapping[str, bytes] = {}
    authority: bytes = b""  # A private CA, in PEM.
    is_withheld: bool = False  # The URL is not trusted, so no credentials are sent at all.
    home: str = ""  # The URL that the Secret is for. Empty for a local chart, where it is for all dependencies.
    repository: str = ""  # For a chart's archive, the Helm repository that lists it.

    def within(self, url: str) -> Login:
        """The login for another URL that the source refers to. The Secret is dropped if the server differs."""
        are_http = all(address.lower().startswith(("http://", "https://")) for address in (url, self.home))
        is_same_server = is_same_origin(url, self.home) if are_http else _host(url) == _host(self.home)
        return self if is_same_server or not self.home else replace(self, secret={})

    def value(self, *keys: str) -> str:
        key = next((key for key in keys if key in self.secret and not self.is_withheld), None)
        return decode(self.secret[key], f"the key {key} of the login's Secret").strip() if key else ""

    @property
    def certificates(self) -> bytes:
        return self.authority or self.value("ca.crt", "caFile").encode()

    @property
    def secret_header(self) -> str:
        """The Authorization header that the Secret provides, if any."""
        if token := self.value("bearerToken", "token"):
            return "Bearer " + "".join(token.split())
        return basic_auth(self.value("username") or "git", self.value("password")) if self.value("password") else ""

    def for_url(self, url: str) -> str:
        """The Authorization header, from the Secret, the URL, Helm's repositories or .netrc, in that order."""
        if self.is_withheld:
            return ""
        home = self.repository if is_same_origin(url, self.repository) else ""
        if given := self.secret_header or _from_url(url) or _from_url(home):
            return given
        entry = self._helm_entry(url)
        if entry.get("password") and _may_log_in(entry, url):
            return basic_auth(str(entry.get("username")), str(entry["password"]))
        return _from_netrc(urlsplit(url).hostname or "")

    def tls_for(self, url: str) -> Tls:
        """The Secret's certificates, or else those of the Helm repository that the URL belongs to."""
        entry = self._helm_entry(url)
        certificate = self.value("tls.crt", "certFile", "tlsClientCertData")
        client = f"{certificate}\n{self.value('tls.key', 'keyFile', 'tlsClientCertKey')}".strip().encode()
        if not client and entry.get("certFile") and not self.is_withheld and _may_log_in(entry, url):
            client = _helm_file(entry, "certFile") + b"\n" + _helm_file(entry, "keyFile")
        authority = self.certificates or _helm_file(entry, "caFile")
        return Tls(authority, client, entry.get("insecure_skip_tls_verify") is True)

    def _helm_entry(self, url: str) -> dict[str, Any]:
        """From Helm's repositories: the one that lists this archive, or else the innermost that the URL is in."""
        entries = sorted(helm_repositories(), key=lambda entry: -len(_folder_of(str(entry.get("url")))))
        for address in (_folder_of(self.repository), without_credentials(url)):
            for entry in entries:
                if address.startswith(_folder_of(str(entry.get("url")))):
                    return entry
        return {}

    def for_registry(self, host: str, is_for_chart: bool = False) -> RegistryLogin | None:
        if self.is_withheld:
            return None
        if self.value("password"):
            return RegistryLogin(self.value("username"), self.value("password"))
        users = (login_in_file(path, host) for path in _registry_configs(is_for_chart))
        return login_in_secret(self.value(".dockerconfigjson"), host) or next(filter(None, users), None)


def basic_auth(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def helm_repositories() -> list[dict[str, Any]]:
    with suppress(OSError):
        path = os.environ.get("HELM_REPOSITORY_CONFIG") or _helm_home() / "repositories.yaml"
        return mappings(dig(load_first(Path(path).read_bytes()), "repositories"))
    return []


def _host(url: str) -> str:
    return re.sub(r"^([a-z+]+://)?([^/]*@)?([^/]*).*", r"\3", url)


def _helm_home() -> Path:
    mac = Path.home() / "Library/Preferences/helm"
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "helm")
    return Path(os.environ.get("HELM_CONFIG_HOME") or (mac if mac.is_dir() else usual))


def _from_url(url: str) -> str:
    parts = urlsplit(url)
    return basic_auth(unquote(parts.username), unquote(parts.password or "")) if parts.username else ""


def _folder_of(url: str) -> str:
    return f"{without_credentials(url).rstrip('/')}/"


def _may_log_in(entry: dict[str, Any], url: str) -> bool:
    """As in Helm, a login goes to another server only if the repository was added with --pass-credentials."""
    return is_same_origin(url, str(entry.get("url"))) or entry.get("pass_credentials_all") is True


def _helm_file(entry: dict[str, Any], key: str) -> bytes:
    try:
        return Path(str(entry[key])).read_bytes() if entry.get(key) else b""
    except OSError as error:
        cause = f"{entry[key]} cannot be read: {error.strerror}"
        raise SourceError(f"the {key} of the Helm repository {entry.get('name')}: {cause}") from None


def _from_netrc(host: str) -> str:
    from netrc import NetrcParseError, netrc

    with suppress(OSError, NetrcParseError, UnicodeError):
        # The `default` entry is not used, since it would be sent to every host that a manifest names.
        if entry := netrc(os.environ.get("NETRC")).hosts.get(host):
            return basic_auth(entry[0], entry[2] or "")
    return ""


def _registry_configs(is_for_chart: bool) -> list[Path]:
    """Helm prefers its own logins to Docker's."""
    docker = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    helm = Path(os.environ.get("HELM_REGISTRY_CONFIG") or _helm_home() / "registry/config.json")
    return [helm, docker] if is_for_chart else [docker, helm]
