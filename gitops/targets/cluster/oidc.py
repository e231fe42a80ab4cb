"""Refreshes the ID token of a kubeconfig's `oidc` auth-provider."""

from __future__ import annotations

import base64
import json
import math
import re
import threading
import time
from contextlib import suppress
from typing import Any
from urllib.parse import quote_plus, urlencode

import urllib3

from gitops.core.network import cause_of, without_credentials
from gitops.errors import TargetError
from gitops.model import Manifest, dig
from gitops.targets.cluster.connection import CONNECT_TIMEOUT, open_pool
from gitops.targets.cluster.kubeconfig import Access
from gitops.targets.cluster.saved_tokens import Tokens, load_tokens, save_tokens

_CLOCK_SKEW_SECONDS = 10
_TIMEOUT = urllib3.Timeout(connect=CONNECT_TIMEOUT, read=30)
_ONLY_REDIRECTS = urllib3.Retry(total=None, connect=False, read=False, other=0, redirect=5)

# Several clusters may share a user, and an issuer may accept each refresh token only once.
_refreshing = threading.Lock()


def can_refresh(user: Manifest) -> bool:
    return dig(user, "auth-provider", "name") == "oidc" and bool(dig(user, "auth-provider", "config", "refresh-token"))


def id_token(access: Access, rejected: str) -> str:
    """Returns a token that has not expired, and is not the one that the API server `rejected`."""
    with _refreshing:
        config = access.user["auth-provider"]["config"] | load_tokens(access)
        token = str(config.get("id-token") or "").strip()
        if token and token != rejected and refresh_time(token) > time.time():
            return token
        try:
            tokens = _refresh(config, access)
        except TargetError as error:
            raise TargetError(f"The OIDC token of {access.name} cannot be refreshed: {error}") from None
        save_tokens(access, tokens)
        return tokens["id-token"]


def refresh_time(token: str) -> float:
    """A token whose expiry cannot be read is used until the API server rejects it."""
    with suppress(ValueError, LookupError, TypeError):
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return float(claims["exp"]) - _CLOCK_SKEW_SECONDS
    return math.inf


def _refresh(config: Manifest, access: Access) -> Tokens:
    for key in ("idp-issuer-url", "client-id"):
        if not config.get(key):
            raise TargetError(f"its auth-provider has no {key}.")
    endpoint = _token_endpoint(config, access)
    grant = {"grant_type": "refresh_token", "refresh_token": str(config["refresh-token"])}
    client, secret = str(config["client-id"]), str(config.get("client-secret") or "")
    login = base64.b64encode(f"{quote_plus(client)}:{quote_plus(secret)}".encode()).decode()
    # Some issuers want the client's login in a header, and others in the form.
    status, answer = _request(endpoint, config, access, grant, f"Basic {login}")
    if status != 200:
        form = grant | {"client_id": client} | ({"client_secret": secret} if secret else {})
        status, answer = _request(endpoint, config, access, form)
    if status != 200:
        # The rest of the answer may quote the refresh token.
        code = re.fullmatch(r"[a-z]+(_[a-z]+)+", str(dig(answer, "error")))
        cause = f"status {status} ({code[0]})" if code else f"status {status}"
        raise TargetError(f"{without_credentials(endpoint)} answered with {cause}. Log in again.")
    if not dig(answer, "id_token"):
        raise TargetError(f"{without_credentials(endpoint)} returned no id_token. Log in again, with the scope openid.")
    refresh_token = answer.get("refresh_token") or config["refresh-token"]
    return {"id-token": str(answer["id_token"]), "refresh-token": str(refresh_token)}


def _token_endpoint(config: Manifest, access: Access) -> str:
    url = f"{str(config['idp-issuer-url']).rstrip('/')}/.well-known/openid-configuration"
    status, answer = _request(url, config, access)
    endpoint = dig(answer, "token_endpoint")
    if status != 200 or not isinstance(endpoint, str):
        raise TargetError(f"{without_credentials(url)} answered with status {status}, and no token_endpoint.")
    if url.startswith("https://") and not endpoint.startswith("https://"):
        raise TargetError(f"{without_credentials(url)} asks for the refresh token to be sent without TLS.")
    return endpoint


def _request(
    url: str, config: Manifest, access: Access, form: dict[str, str] | None = None, authorization: str = ""
) -> tuple[int, Any]:
    """Posts `form`, if there is one. It holds credentials, so it follows no redirect."""
    authority = {key: config.get(f"idp-{key}") for key in ("certificate-authority", "certificate-authority-data")}
    headers = {"Accept": "application/json"} | ({"Authorization": authorization} if authorization else {})
    headers |= {"Content-Type": "application/x-www-form-urlencoded"} if form else {}
    try:
        with open_pool(Access(access.context, {"server": url, **authority}, {}), b"", 1) as pool:
            if form:
                response = pool.request("POST", url, urlencode(form), headers=headers, timeout=_TIMEOUT, redirect=False)
            else:
                response = pool.request("GET", url, headers=headers, timeout=_TIMEOUT, retries=_ONLY_REDIRECTS)
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        raise TargetError(f"{without_credentials(url)} cannot be reached: {cause_of(error)}") from None
    with suppress(ValueError):
        return response.status, response.json()
    return response.status, None
