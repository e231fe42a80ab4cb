"""The credentials for one source: from a Secret, from the user's own config files, or deliberately none."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from gitops.core.structs import Confidential, replace
from gitops.errors import SourceError
from gitops.model import dig, mappings
from gitops.sources.parse import load_first
from gitops.sources.programs import run_program

_DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")


class Login(Confidential, frozen=True):
    secret: Mapping[str, bytes] = {}
    authority: bytes = b""  # A private CA, in PEM.
    is_withheld: bool = False  # The URL is not trusted, so no credentials are sent at all.
    home: str = ""  # The URL that the Secret is for. Empty for a local chart, where it is for all dependencies.

    def within(self, url: str) -> Login:
        """The login for another URL that the source refers to. The Secret is dropped if the host differs."""
        is_same_host = not self.home or _host(url) == _host(self.home)
        return self if is_same_host else replace(self, secret={})

    def value(self, *keys: str) -> str:
        found = (self.secret[key] for key in keys if key in self.secret and not self.is_withheld)
        return next(found, b"").decode(errors="replace").strip()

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
        parts = urlsplit(url)
        if self.is_withheld:
            return ""
        if parts.username and not self.secret_header:
            return basic_auth(unquote(parts.username), unquote(parts.password or ""))
        return self.secret_header or _from_helm(url) or _from_netrc(parts.hostname or "")

    def for_registry(self, host: str) -> tuple[str, str] | None:
        if self.is_withheld:
            return None
        if self.value("password"):
            return self.value("username"), self.value("password")
        names = _DOCKER_HUB if host in _DOCKER_HUB else (host,)
        user_configs = list(_docker_configs())
        for config in (_parse_docker_json(self.value(".dockerconfigjson")), *user_configs):
            for address, entry in (dig(config, "auths") or {}).items():
                if address.split("://")[-1].partition("/")[0] in names and (pair := _auth_entry(entry)):
                    return pair
        helpers = (dig(config, "credHelpers", host) or dig(config, "credsStore") for config in user_configs)
        address = "https://index.docker.io/v1/" if host in _DOCKER_HUB else host
        return next((pair for helper in helpers if helper and (pair := _ask_helper(helper, address))), None)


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


def _from_helm(url: str) -> str:
    for repository in helm_repositories():
        if url.startswith(f"{str(repository.get('url')).rstrip('/')}/") and repository.get("password"):
            return basic_auth(str(repository.get("username")), str(repository["password"]))
    return ""


def _from_netrc(host: str) -> str:
    from netrc import NetrcParseError, netrc

    with suppress(OSError, NetrcParseError, UnicodeError):
        # The `default` entry is not used, since it would be sent to every host that a manifest names.
        if entry := netrc(os.environ.get("NETRC")).hosts.get(host):
            return basic_auth(entry[0], entry[2] or "")
    return ""


def _docker_configs() -> Iterator[Any]:
    docker = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    for path in (docker, Path(os.environ.get("HELM_REGISTRY_CONFIG") or _helm_home() / "registry/config.json")):
        with suppress(OSError):
            yield _parse_docker_json(path.read_text(errors="replace"))


def _parse_docker_json(text: str) -> Any:
    with suppress(ValueError):
        config = json.loads(text)
        return config if isinstance(dig(config, "auths") or {}, dict) else None
    return None


def _auth_entry(entry: Any) -> tuple[str, str] | None:
    if dig(entry, "password"):
        return str(entry.get("username")), str(entry["password"])
    with suppress(ValueError, TypeError):
        user, _, password = base64.b64decode(dig(entry, "auth")).decode().partition(":")
        return (user, password) if password else None
    return None


def _ask_helper(helper: str, address: str) -> tuple[str, str] | None:
    with suppress(SourceError):
        output = run_program(f"docker-credential-{helper}", "get", folder=Path("/"), stdin=address.encode())
        answer = _parse_docker_json(output.decode())
        return (str(answer.get("Username")), str(answer["Secret"])) if dig(answer, "Secret") else None
    return None
