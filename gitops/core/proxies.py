"""Connections through an HTTP or SOCKS proxy, for the cluster client and for every download."""

from __future__ import annotations

import base64
import warnings
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import urllib3

_NOT_A_URL = "The proxy's address is not a URL. Percent-encode the special characters in its password."


class ProxySettingError(ValueError):
    """The message never quotes the proxy's URL, which may hold a password."""


def proxy_pool(proxy: str, **settings: Any) -> urllib3.PoolManager:
    """The user and password in `proxy` are percent-encoded. `settings` are those of a `PoolManager`."""
    try:
        parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        host = parts.netloc.rpartition("@")[2]
        urllib3.util.parse_url(f"//{host}")
    except ValueError:
        raise ProxySettingError(_NOT_A_URL) from None
    if not host or "@" in parts.path + parts.query + parts.fragment:
        raise ProxySettingError(_NOT_A_URL)
    user, password = unquote_to_bytes(parts.username or ""), unquote_to_bytes(parts.password or "")
    if parts.scheme in ("socks5", "socks5h"):
        return _socks_pool(host, user, password, settings)
    if parts.scheme not in ("http", "https"):
        raise ProxySettingError(f"The proxy's scheme is {parts.scheme}, and must be http, https or socks5.")
    login = base64.b64encode(user + b":" + password).decode()
    headers = {"Proxy-Authorization": f"Basic {login}"} if user or password else None
    return urllib3.ProxyManager(f"{parts.scheme}://{host}", proxy_headers=headers, **settings)


def _socks_pool(host: str, user: bytes, password: bytes, settings: dict[str, Any]) -> urllib3.PoolManager:
    try:
        with warnings.catch_warnings(action="ignore"):
            from urllib3.contrib.socks import SOCKSProxyManager
    except ImportError:
        raise ProxySettingError("A SOCKS proxy needs PySocks. Install gitops-reconciler[socks].") from None
    name, secret = (part.decode(errors="replace") or None for part in (user, password))
    # As in Go, the proxy resolves the server's name.
    return SOCKSProxyManager(f"socks5h://{host}", name, secret, **settings)
