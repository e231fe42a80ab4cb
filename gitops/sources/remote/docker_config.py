"""Finds a registry's login in the config file that Docker and Helm use, or in the credential helper that it names."""

from __future__ import annotations

import base64
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from gitops.core.structs import Confidential
from gitops.errors import SourceError
from gitops.model import dig
from gitops.sources.programs import run_program

_HUB_HOSTS = ("docker.io", "index.docker.io", "registry-1.docker.io")
_HUB_ADDRESS = "https://index.docker.io/v1/"
_TOKEN_USER = "<token>"  # A helper gives this user name when its secret is an identity token.


class RegistryLogin(Confidential, frozen=True):
    username: str = ""
    password: str = ""
    identity_token: str = ""  # An OAuth refresh token, which the registry's token server trades for an access token.
    registry_token: str = ""  # An access token.

    def as_config(self, host: str) -> bytes:
        """A config file with only this login."""
        auth = base64.b64encode(f"{self.username}:{self.password}".encode()).decode() if self.password else ""
        entry = {"auth": auth, "identitytoken": self.identity_token, "registrytoken": self.registry_token}
        return json.dumps({"auths": {host: entry}}).encode()


def login_in_secret(text: str, host: str) -> RegistryLogin | None:
    """Ignores helpers, because the author of a Secret must not be able to run a program here."""
    return _stored(_parse(text), host)


def login_in_file(path: Path, host: str) -> RegistryLogin | None:
    """Asks the host's own helper or else the default one, and reads `auths` only if that has no login."""
    try:
        config = _parse(path.read_bytes())
    except OSError:
        return None
    helper = next(iter(_for_host(dig(config, "credHelpers"), host)), dig(config, "credsStore"))
    from_helper = _ask_helper(str(helper), _HUB_ADDRESS if host in _HUB_HOSTS else host) if helper else None
    return from_helper or _stored(config, host)


def _parse(text: str | bytes) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    return None


def _for_host(table: Any, host: str) -> list[Any]:
    """The values whose key is the host, and then those whose key is a URL on it."""
    names = _HUB_HOSTS if host in _HUB_HOSTS else (host,)
    keys = sorted(table, key=lambda key: key != host) if isinstance(table, dict) else []
    return [table[key] for key in keys if key.split("://")[-1].partition("/")[0] in names]


def _stored(config: Any, host: str) -> RegistryLogin | None:
    for entry in _for_host(dig(config, "auths"), host):
        user, password, identity_token, registry_token = (
            str(dig(entry, key) or "") for key in ("username", "password", "identitytoken", "registrytoken")
        )
        if not password:
            with suppress(ValueError, TypeError):
                user, _, password = base64.b64decode(dig(entry, "auth")).decode().partition(":")
        if password or identity_token or registry_token:
            return RegistryLogin(user, password, identity_token, registry_token)
    return None


def _ask_helper(helper: str, address: str) -> RegistryLogin | None:
    with suppress(SourceError):
        answer = _parse(run_program(f"docker-credential-{helper}", "get", folder=Path("/"), stdin=address.encode()))
        if secret := str(dig(answer, "Secret") or ""):
            user = str(answer.get("Username") or "")
            return RegistryLogin(identity_token=secret) if user == _TOKEN_USER else RegistryLogin(user, secret)
    return None
