"""The credential of a kubeconfig's user, which is renewed when it expires or the server rejects it."""

from __future__ import annotations

import base64
import json
import math
import threading
import time
from datetime import datetime

from gitops.core.structs import Confidential
from gitops.errors import TargetError
from gitops.model import Manifest, dig
from gitops.targets.cluster import oidc
from gitops.targets.cluster.exec_plugin import plugin_name, run_plugin
from gitops.targets.cluster.kubeconfig import Access, file_or_data

_TOKEN_FILE_SECONDS = 60


class Credential(Confidential, frozen=True):
    authorization: str = ""
    certificate: bytes = b""  # The chain and its key, in PEM.
    expires: float = math.inf


class Credentials:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._lock = threading.Lock()
        self._current: Credential | None = None

    def current(self, rejected: Credential | None = None) -> Credential:
        """Refreshes a credential that has expired or was `rejected`, only once however many threads report it."""
        with self._lock:
            if self._current is None or self._current is rejected or self._current.expires <= time.time():
                self._current = self._fetch(rejected)
            return self._current

    def _fetch(self, rejected: Credential | None) -> Credential:
        user = self._access.user
        chain, key = file_or_data(user, "client-certificate"), file_or_data(user, "client-key")
        certificate = chain + b"\n" + (key or b"") if chain else b""
        if user.get("tokenFile"):
            token = (file_or_data(user, "tokenFile") or b"").decode(errors="replace")
            return Credential(_bearer(token), certificate, time.time() + _TOKEN_FILE_SECONDS)
        if not user.get("token") and oidc.can_refresh(user):
            token = oidc.id_token(self._access, rejected.authorization.removeprefix("Bearer ") if rejected else "")
            return Credential(_bearer(token), certificate, oidc.refresh_time(token))
        if token := user.get("token") or dig(user, "auth-provider", "config", "id-token"):
            return Credential(_bearer(str(token)), certificate)
        if user.get("username"):
            pair = f"{user['username']}:{user.get('password', '')}".encode()
            return Credential(f"Basic {base64.b64encode(pair).decode()}", certificate)
        if isinstance(user.get("exec"), dict) and not certificate:
            return _from_plugin(user["exec"], self._access.cluster)
        if user.get("auth-provider") and not certificate:
            raise TargetError("The kubeconfig's auth-provider has no id-token. Use the provider's exec plugin.")
        return Credential(certificate=certificate)


def _from_plugin(plugin: Manifest, cluster: Manifest) -> Credential:
    output = run_plugin(plugin, cluster)
    try:
        status = json.loads(output)["status"]
        expiry = status.get("expirationTimestamp")
        expires = datetime.fromisoformat(expiry).timestamp() if expiry else math.inf
        if not status.get("clientCertificateData"):
            return Credential(_bearer(status["token"]), expires=expires)
        certificate = f"{status['clientCertificateData']}\n{status['clientKeyData']}".encode()
        return Credential(_bearer(status["token"]) if status.get("token") else "", certificate, expires)
    except (ValueError, LookupError, TypeError, AttributeError):
        message = f"{plugin_name(plugin)} did not print an ExecCredential with a token or a certificate."
        raise TargetError(message) from None


def _bearer(token: str) -> str:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise TargetError("The token contains non-ASCII or control characters.")
    return f"Bearer {token}"
