"""Access control for the page: the Host header, and a token unless the server listens only on loopback."""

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
        # The cookie holds an HMAC, so the browser never stores the token.
        self._session = hmac.new(self._token, b"page", "sha256").hexdigest()

    def check(self, request: Request) -> Response | None:
        """Returns None if the request may proceed, and otherwise an error or the redirect that logs in."""
        if not self._is_allowed_host(request.headers.get("Host", "")):
            return Response(403, f"This host is not known. Add it to {HOSTS_VARIABLE}.\n".encode())
        if not self._token and not request.is_on_loopback:
            return Response(403, f"The page needs {TOKEN_VARIABLE} unless it listens only on loopback.\n".encode())
        if self._token and hmac.compare_digest(request.query.get("token", "").encode(), self._token):
            cookie = f"{_COOKIE}={self._session}; HttpOnly; SameSite=Lax"
            return Response(303, b"", headers={"Location": "./", "Set-Cookie": cookie})
        if self._token and not self._is_authenticated(request):
            challenge = {"WWW-Authenticate": "Bearer"}
            return Response(401, b"Open /?token=TOKEN, or send it as a bearer token.\n", headers=challenge)
        return None

    def _is_authenticated(self, request: Request) -> bool:
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        with suppress(CookieError):
            cookie = SimpleCookie(request.headers.get("Cookie", "")).get(_COOKIE)
            has_session = cookie is not None and hmac.compare_digest(cookie.value.encode(), self._session.encode())
            return has_session or hmac.compare_digest(bearer.encode("latin-1"), self._token)
        return False

    def _is_allowed_host(self, header: str) -> bool:
        """Prevents DNS rebinding, where another site points its own name at us. An IP address cannot be rebound."""
        with suppress(ValueError):
            host = urlsplit(f"//{header}").hostname or ""
            return "@" not in header and (host in self._hosts or bool(ipaddress.ip_address(host)))
        return False
