"""The token or client certificate of a kubeconfig user, fetched again when it expires or is refused."""

from __future__ import annotations

import base64
import json
import math
import os
import subprocess
import sys
import threading
import time
from datetime import datetime

from gitops.core.structs import Confidential
from gitops.errors import TargetError
from gitops.model import Manifest, dig, mappings
from gitops.targets.cluster.kubeconfig import Access, file_or_data

_TOKEN_FILE_SECONDS = 60
_PLUGIN_SECONDS = 120
_PLUGIN_CLUSTER_KEYS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")


class Credential(Confidential, frozen=True):
    authorization: str = ""
    certificate: bytes = b""  # The chain and its key, in PEM.
    expires: float = math.inf


class Credentials:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._lock = threading.Lock()
        self._current: Credential | None = None

    def current(self, refused: Credential | None = None) -> Credential:
        """However many threads report the same one as `refused`, it is fetched again only once."""
        with self._lock:
            if self._current is None or self._current is refused or self._current.expires <= time.time():
                self._current = self._fetch()
            return self._current

    def _fetch(self) -> Credential:
        user = self._access.user
        chain, key = file_or_data(user, "client-certificate"), file_or_data(user, "client-key")
        certificate = chain + b"\n" + (key or b"") if chain else b""
        if user.get("tokenFile"):
            token = (file_or_data(user, "tokenFile") or b"").decode(errors="replace")
            return Credential(_bearer(token), certificate, time.time() + _TOKEN_FILE_SECONDS)
        if token := user.get("token") or dig(user, "auth-provider", "config", "id-token"):
            return Credential(_bearer(str(token)), certificate)
        if user.get("username"):
            pair = f"{user['username']}:{user.get('password', '')}".encode()
            return Credential(f"Basic {base64.b64encode(pair).decode()}", certificate)
        if isinstance(user.get("exec"), dict) and not certificate:
            return self._run_plugin(user["exec"])
        if user.get("auth-provider") and not certificate:
            raise TargetError("The kubeconfig's auth-provider has no id-token. Use the provider's exec plugin.")
        return Credential(certificate=certificate)

    def _run_plugin(self, plugin: Manifest) -> Credential:
        command = [str(plugin.get("command")), *map(str, plugin.get("args") or ())]
        name = f"The credential plugin {command[0]}"
        interactive = plugin.get("interactiveMode") != "Never" and sys.stdin is not None and sys.stdin.isatty()
        spec: Manifest = {"interactive": interactive}
        if plugin.get("provideClusterInfo"):
            spec["cluster"] = self._cluster_info()
        request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
        variables = {str(item.get("name")): str(item.get("value", "")) for item in mappings(plugin.get("env"))}
        try:
            answer = subprocess.run(
                command,
                env=os.environ | variables | {"KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=None if interactive else subprocess.PIPE,
                timeout=None if interactive else _PLUGIN_SECONDS,
                check=False,
            )
        except OSError as error:
            raise TargetError(
                f"{name} cannot be run: {error.strerror}. {plugin.get('installHint') or ''}".strip()
            ) from None
        except subprocess.TimeoutExpired:
            raise TargetError(f"{name} gave no answer in {_PLUGIN_SECONDS} s.") from None
        if answer.returncode:
            said = (answer.stderr or b"").decode(errors="replace").strip()
            raise TargetError(f"{name} failed with exit code {answer.returncode}. {said}".strip())
        try:
            return _from_status(json.loads(answer.stdout)["status"])
        except (ValueError, LookupError, TypeError, AttributeError):
            raise TargetError(f"{name} did not print an ExecCredential with a token or a certificate.") from None

    def _cluster_info(self) -> Manifest:
        cluster = self._access.cluster
        info = {key: cluster[key] for key in _PLUGIN_CLUSTER_KEYS if key in cluster}
        if authority := file_or_data(cluster, "certificate-authority"):
            info["certificate-authority-data"] = base64.b64encode(authority).decode()
        for extension in mappings(cluster.get("extensions")):
            if extension.get("name") == "client.authentication.k8s.io/exec":
                info["config"] = extension.get("extension")
        return info


def _from_status(status: Manifest) -> Credential:
    expiry = status.get("expirationTimestamp")
    expires = datetime.fromisoformat(expiry).timestamp() if expiry else math.inf
    if not status.get("clientCertificateData"):
        return Credential(_bearer(status["token"]), expires=expires)
    certificate = f"{status['clientCertificateData']}\n{status['clientKeyData']}".encode()
    return Credential(_bearer(status["token"]) if status.get("token") else "", certificate, expires)


def _bearer(token: str) -> str:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise TargetError("The token holds characters that no token has.")
    return f"Bearer {token}"
