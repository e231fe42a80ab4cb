"""Access control for the page: the Host header, and a token unless the server listens only on loopback."""

from __future__ import annotations

import hmac
import ipaddress
import secrets
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from importlib.resources import files
from urllib.parse import urlsplit

from gitops.watch.endpoints import Request, Response

TOKEN_VARIABLE, HOSTS_VARIABLE = "GITOPS_PAGE_TOKEN", "GITOPS_PAGE_HOSTS"
_CHALLENGE = {"WWW-Authenticate": "Bearer"}
# The form is served before sign-in, so it loads no other file. It contains no text from a request or a manifest.
_FORM_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'"
)


class PageAccess:
    def __init__(self, environment: Mapping[str, str], project: str = "") -> None:
        self._token, self._project = environment.get(TOKEN_VARIABLE, "").strip().encode(), project
        self._hosts = {"localhost", *environment.get(HOSTS_VARIABLE, "").lower().replace(",", " ").split()}
        self._ended = set[str]()  # The sessions that have signed out.

    @property
    def has_sign_in(self) -> bool:
        return bool(self._token)

    def check(self, request: Request) -> Response | None:
        """Returns None if the request may proceed, and otherwise an error, the form or the redirect that signs in."""
        if not self._is_allowed_host(request.headers.get("Host", "")):
            return Response(403, f"This host is not known. Add it to {HOSTS_VARIABLE}.\n".encode())
        if not self._token and not request.is_on_loopback:
            return Response(403, f"The page needs {TOKEN_VARIABLE} unless it listens only on loopback.\n".encode())
        if not self._token:
            return None
        if request.form is not None and "sign-out" in request.form:
            return self._sign_out(request)
        given = (request.form or request.query).get("token", "")
        # A `+` that is pasted into a URL arrives as a space.
        if any(hmac.compare_digest(text.encode(), self._token) for text in (given.strip(), given.replace(" ", "+"))):
            return self._redirect(request, self._signed(secrets.token_hex(16)))
        # No page answers a POST, so Back has nothing to send again.
        if request.form is not None:
            return Response(303, b"", headers={"Location": "./?wrong=1"})
        if self._session_of(request) or self._has_bearer_token(request):
            return None
        if request.path != "/":
            return Response(401, b"Sign in at /, or send the token as a bearer token.\n", headers=_CHALLENGE)
        form = files(__package__).joinpath("static", "sign-in.html").read_bytes()
        if given or "wrong" in request.query:
            form = form.replace(b'role="alert" hidden', b'role="alert"')
        return Response(401, form, "text/html; charset=utf-8", {**_CHALLENGE, "Content-Security-Policy": _FORM_POLICY})

    def _sign_out(self, request: Request) -> Response:
        if session := self._session_of(request):
            self._ended.add(session)
            return self._redirect(request, "")
        return Response(303, b"", headers={"Location": "./"})

    def _redirect(self, request: Request, session: str) -> Response:
        cookie = f"{self._cookie_name(request)}={session}; HttpOnly; SameSite=Lax"
        if request.headers.get("X-Forwarded-Proto") == "https":
            cookie += "; Secure"
        return Response(
            303, b"", headers={"Location": "./", "Set-Cookie": cookie if session else f"{cookie}; Max-Age=0"}
        )

    def _signed(self, nonce: str) -> str:
        """The cookie holds an HMAC, so the browser never stores the token, and every replica accepts it."""
        return f"{nonce}.{hmac.new(self._token, nonce.encode(), 'sha256').hexdigest()}"

    def _cookie_name(self, request: Request) -> str:
        """A browser sends a host's cookies to all of its ports, so each watcher needs a name of its own."""
        place = f"{self._project} {request.headers.get('Host', '')}"
        return f"gitops-page-{sha256(place.encode()).hexdigest()[:12]}"

    def _session_of(self, request: Request) -> str:
        # The header is split by hand, because `http.cookies` rejects all of it for one odd cookie of another site.
        for text in request.headers.get("Cookie", "").split(";"):
            name, _, session = text.strip().partition("=")
            is_signed = hmac.compare_digest(session.encode(), self._signed(session.partition(".")[0]).encode())
            if name == self._cookie_name(request) and is_signed and session not in self._ended:
                return session
        return ""

    def _has_bearer_token(self, request: Request) -> bool:
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        return hmac.compare_digest(bearer.encode("latin-1"), self._token)

    def _is_allowed_host(self, header: str) -> bool:
        """Prevents DNS rebinding, where another site points its own name at us. An IP address cannot be rebound."""
        with suppress(ValueError):
            host = urlsplit(f"//{header}").hostname or ""
            return "@" not in header and (host in self._hosts or bool(ipaddress.ip_address(host)))
        return False
