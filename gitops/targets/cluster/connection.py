"""A pool of connections to one API server, with its TLS settings and its proxy."""

from __future__ import annotations

import ipaddress
import os
import ssl
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import urllib3

from gitops.core.network import is_loopback
from gitops.core.proxies import ProxySettingError, proxy_pool
from gitops.errors import UsageError
from gitops.targets.cluster.kubeconfig import Access, file_or_data

CONNECT_TIMEOUT = 10.0


def forget_tls_errors() -> None:
    """Empties this thread's queue of OpenSSL errors, which Python does whenever it raises an SSLError.

    With OpenSSL 3.4 and later, Python leaves a broken pipe in that queue. The thread then reports it again on every
    connection that another thread has opened (python/cpython#148594).
    """
    with suppress(ssl.SSLError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("no such cipher")


def open_pool(access: Access, certificate: bytes, size: int) -> urllib3.PoolManager:
    settings: dict[str, Any] = {"maxsize": size, "retries": False}
    if access.server.startswith("https://"):
        settings["ssl_context"] = _tls_context(access, certificate)
        if name := access.cluster.get("tls-server-name"):
            settings["server_hostname"] = str(name)
        if access.cluster.get("insecure-skip-tls-verify"):
            settings["cert_reqs"] = "CERT_NONE"
            warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
    proxy = str(access.cluster.get("proxy-url") or "") or proxy_from_environment(access.server)
    if not proxy:
        return urllib3.PoolManager(**settings)
    try:
        return proxy_pool(proxy, **settings)
    except ProxySettingError as error:
        raise UsageError(str(error)) from None


def proxy_from_environment(server: str) -> str:
    """Follows Go's rules, as kubectl does: loopback is never proxied, and NO_PROXY may hold CIDR ranges."""
    parts = urlsplit(server)
    proxy, exceptions = (
        os.environ.get(name.upper()) or os.environ.get(name, "") for name in (f"{parts.scheme}_proxy", "no_proxy")
    )
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    rules = filter(None, (rule.strip().lower() for rule in exceptions.split(",")))
    return "" if is_loopback(server) or any(_matches_no_proxy(rule, host, port) for rule in rules) else proxy


def _matches_no_proxy(rule: str, host: str, port: int) -> bool:
    rule = rule.removesuffix(f":{port}")
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(rule.strip("[]"), strict=False)
    return rule in ("*", host) or host.endswith("." + rule.lstrip("*."))


def _tls_context(access: Access, certificate: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if access.cluster.get("insecure-skip-tls-verify"):
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif authority := file_or_data(access.cluster, "certificate-authority"):
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        else:
            context.load_default_certs()
        if certificate:
            # OpenSSL loads a key only from a file. This one is private, and is deleted at once.
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "client.pem").write_bytes(certificate)
                context.load_cert_chain(Path(folder, "client.pem"), password="")
    except (OSError, ValueError) as error:
        raise UsageError(f"The certificates of {access.name} cannot be loaded: {error}") from None
    return context
