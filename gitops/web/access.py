"""Who may see the page."""

from __future__ import annotations

import hmac
import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from http.cookies import CookieError, SimpleCookie
from urllib.parse import urlsplit

from gitops.watch.endpoints import Request, Response

TOKEN_VARIABLE, HOSTS_VARIABLE = "GITOPS_PAGE_TOKEN", "GITOPS_PAGE_HOSTS"
_COOKIE = "gitops-page"


class PageAccess:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._token = environment.get(TOKEN_VARIABLE, "").strip().encode()
        self._hosts = {"localhost", *environment.get(HOSTS_VARIABLE, "").lower().replace(",", " ").split()}
        # What the browser keeps is not the token itself.
        self._pass = hmac.new(self._token, b"page", "sha256").hexdigest()

    def refusal(self, request: Request) -> Response | None:
        if not self._knows(request.headers.get("Host", "")):
            return Response(403, f"This host is not known. Add it to {HOSTS_VARIABLE}.\n".encode())
        if not self._token:
            return (
                None
                if request.is_on_loopback
                else Response(403, f"Off loopback, the page needs {TOKEN_VARIABLE}.\n".encode())
            )
        if hmac.compare_digest(request.query.get("token", "").encode(), self._token):
            cookie = f"{_COOKIE}={self._pass}; HttpOnly; SameSite=Lax"
            return Response(303, b"", headers={"Location": "./", "Set-Cookie": cookie})
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        with suppress(CookieError):
            kept = SimpleCookie(request.headers.get("Cookie", "")).get(_COOKIE)
            if hmac.compare_digest(bearer.encode("latin-1"), self._token) or (
                kept and hmac.compare_digest(kept.value.encode(), self._pass.encode())
            ):
                return None
        return Response(
            401, b"Open /?token=TOKEN, or send it as a bearer token.\n", headers={"WWW-Authenticate": "Bearer"}
        )

    def _knows(self, header: str) -> bool:
        """Another site can point a name of its own at this address, and so read it. It cannot do that with a number."""
        with suppress(ValueError):
            host = urlsplit(f"//{header}").hostname or ""
            return "@" not in header and (host in self._hosts or bool(ipaddress.ip_address(host)))
        return False
