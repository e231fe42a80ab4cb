"""The credentials for one source: a Secret's, or the user's own, or deliberately none."""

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
from gitops.sources.parse import parse
from gitops.sources.programs import run_program

_DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")


class Login(Confidential, frozen=True):
    secret: Mapping[str, bytes] = {}
    authority: bytes = b""  # A private CA, in PEM.
    is_withheld: bool = False
    home: str = ""  # The URL that the Secret is for. Empty if that is whatever a local chart depends on.

    def within(self, url: str) -> Login:
        """For something else that the source names."""
        is_same_host = not self.home or _host(url) == _host(self.home)
        return self if is_same_host else replace(self, secret={})

    def value(self, *keys: str) -> str:
        found = (self.secret[key] for key in keys if key in self.secret and not self.is_withheld)
        return next(found, b"").decode(errors="replace").strip()

    @property
    def certificates(self) -> bytes:
        return self.authority or self.value("ca.crt", "caFile").encode()

    @property
    def from_secret(self) -> str:
        """An Authorization header, or nothing."""
        if token := self.value("bearerToken", "token"):
            return "Bearer " + "".join(token.split())
        return basic(self.value("username") or "git", self.value("password")) if self.value("password") else ""

    def for_url(self, url: str) -> str:
        parts = urlsplit(url)
        if self.is_withheld:
            return ""
        if parts.username and not self.from_secret:
            return basic(unquote(parts.username), unquote(parts.password or ""))
        return self.from_secret or _from_helm(url) or _from_netrc(parts.hostname or "")

    def for_registry(self, host: str) -> tuple[str, str] | None:
        if self.is_withheld:
            return None
        if self.value("password"):
            return self.value("username"), self.value("password")
        names = _DOCKER_HUB if host in _DOCKER_HUB else (host,)
        for config in (_json(self.value(".dockerconfigjson")), *_docker_configs()):
            for address, entry in (dig(config, "auths") or {}).items():
                if address.split("://")[-1].partition("/")[0] in names and (pair := _pair_in(entry)):
                    return pair
        helpers = (
            dig(docker_config, "credHelpers", host) or dig(docker_config, "credsStore")
            for docker_config in _docker_configs()
        )
        address = "https://index.docker.io/v1/" if host in _DOCKER_HUB else host
        return next((pair for helper in helpers if helper and (pair := _ask_helper(helper, address))), None)


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def helm_repositories() -> list[dict[str, Any]]:
    with suppress(OSError, IndexError):
        path = os.environ.get("HELM_REPOSITORY_CONFIG") or _helm_home() / "repositories.yaml"
        return mappings(dig(parse(Path(path).read_bytes())[0][0].value, "repositories"))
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
            return basic(str(repository.get("username")), str(repository["password"]))
    return ""


def _from_netrc(host: str) -> str:
    from netrc import NetrcParseError, netrc

    with suppress(OSError, NetrcParseError, UnicodeError):
        # Its `default` entry would go to every host that a manifest names.
        if entry := netrc(os.environ.get("NETRC")).hosts.get(host):
            return basic(entry[0], entry[2] or "")
    return ""


def _docker_configs() -> Iterator[Any]:
    docker = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    for path in (docker, Path(os.environ.get("HELM_REGISTRY_CONFIG") or _helm_home() / "registry/config.json")):
        with suppress(OSError):
            yield _json(path.read_text(errors="replace"))


def _json(text: str) -> Any:
    with suppress(ValueError):
        config = json.loads(text)
        return config if isinstance(dig(config, "auths") or {}, dict) else None
    return None


def _pair_in(entry: Any) -> tuple[str, str] | None:
    if dig(entry, "password"):
        return str(entry.get("username")), str(entry["password"])
    with suppress(ValueError, TypeError):
        user, _, password = base64.b64decode(dig(entry, "auth")).decode().partition(":")
        return (user, password) if password else None
    return None


def _ask_helper(helper: str, address: str) -> tuple[str, str] | None:
    with suppress(SourceError):
        answer = _json(
            run_program(f"docker-credential-{helper}", "get", folder=Path("/"), given=address.encode()).decode()
        )
        return (str(answer.get("Username")), str(answer["Secret"])) if dig(answer, "Secret") else None
    return None
