"""Requests to the API server, with retries. Every request that is sent through this client must be idempotent."""

from __future__ import annotations

import random
import re
import threading
import time
from collections.abc import Callable, Mapping
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import msgspec
import urllib3
from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError, NewConnectionError, ReadTimeoutError, SSLError

from gitops.core import metadata
from gitops.core.network import cause_of, is_loopback
from gitops.errors import ObjectError, TargetError, UsageError
from gitops.model import Manifest, dig, mappings
from gitops.targets.cluster.connection import CONNECT_TIMEOUT, forget_tls_errors, open_pool
from gitops.targets.cluster.credentials import Credential, Credentials
from gitops.targets.cluster.kubeconfig import Access
from gitops.targets.cluster.raw_pool import RawPool, RawReply, open_raw_pool, read_whole
from gitops.targets.cluster.replies import is_answer_to
from gitops.version import __version__

JSON = "application/json"

# How long to keep retrying, in seconds. `_OUTAGE` is long enough for the API server to restart.
_FIRST_CONTACT, _SERVER_ERROR, _OUTAGE, _THROTTLED, _WARM_UP = 2.0, 8.0, 45.0, 180.0, 10.0
# Server-side apply answers 500 for a manifest that does not fit its schema. A retry cannot help.
_UNCONVERTIBLE = re.compile(r"failed to convert \w+ object|failed to prune fields|request to convert CR")
_PERMANENT = re.compile(rf"failed to create typed patch object|request is too large|{_UNCONVERTIBLE.pattern}")
_RBAC_DENIAL = re.compile(r'cannot \w+ (resource|path) "')
_FOREIGN_REPLY = {"message": "the response is not what a Kubernetes API server would send"}
_QUERY = {"fieldManager": metadata.FIELD_MANAGER}

_encode_query = lru_cache(16)(urlencode)


class ApiError(ObjectError):
    def __init__(self, status: int, body: Any) -> None:
        message = str(dig(body, "message") or f"the server answered with status {status}")
        reason = dig(body, "reason") or ("Invalid" if _PERMANENT.search(message) else "ServerError")
        super().__init__(message, str(reason))
        self.status = status
        self.causes = mappings(dig(body, "details", "causes"))
        self.is_conflict = status == 409
        # A 404 without an object name means that the URL is unknown. The object may still exist.
        self.is_not_found = status == 404 and bool(dig(body, "details", "name"))
        # An entry of `managedFields` has an API version to which the object cannot be converted.
        self.is_unconvertible = status == 500 and bool(_UNCONVERTIBLE.search(message))
        # A webhook or a quota can also answer 403.
        self.is_rbac_denial = status == 403 and bool(_RBAC_DENIAL.search(message))


class Reply(NamedTuple):
    body: Manifest
    warnings: tuple[str, ...]


class Client:
    def __init__(self, access: Access, connections: int, timeout: float, stop: threading.Event) -> None:
        try:
            self.server = str(urllib3.util.parse_url(access.server)._replace(auth=None))
        except HTTPError:
            raise UsageError(f"The server of {access.name} is not a URL.") from None
        self.check_lock: Callable[[], None] = lambda: None
        self.is_read_only = False
        self._access, self._connections, self._timeout, self._stop = access, connections, timeout, stop
        self._credentials = Credentials(access)
        self._pools: dict[bytes, tuple[urllib3.PoolManager, RawPool | None]] = {}  # By client certificate.
        self._pool_lock = threading.Lock()
        self._headers = _common_headers(access)
        self._has_answered = False
        self._throttled_until = 0.0
        self._last_outage = -_WARM_UP

    def impersonating(self, user: str) -> Client:
        """Returns a client that acts as `user`, and shares this one's connections."""
        other = copy(self)
        other._headers = [header for header in self._headers if not header[0].startswith("Impersonate-")]
        other._headers.append(("Impersonate-User", user))
        other.check_lock = lambda: self.check_lock()
        return other

    def get(self, path: str, query: Mapping[str, Any] | None = None, accept: str = JSON) -> Manifest:
        return self.request("GET", path, query, accept=accept).body

    def get_or_none(self, path: str, **options: Any) -> Manifest | None:
        try:
            return self.request("GET", path, **options).body
        except ApiError as error:
            if error.is_not_found:
                return None
            raise

    def delete(
        self, path: str, preconditions: Manifest | None = None, propagation: str = "Background", **options: Any
    ) -> Manifest:
        # Without a propagation policy, a Job's Pods would be orphaned.
        body = {"propagationPolicy": propagation} | ({"preconditions": preconditions} if preconditions else {})
        return self.request("DELETE", path, body=body, **options).body

    def save(self, collection: str, manifest: Manifest, locked: bool = False, within: float | None = None) -> Manifest:
        """Creates the object. If the manifest has a resourceVersion, updates it by compare-and-swap instead."""
        path = f"{collection}/{manifest['metadata']['name']}"
        method, url = ("PUT", path) if "resourceVersion" in manifest["metadata"] else ("POST", collection)
        try:
            return self.request(method, url, _QUERY, manifest, locked=locked, within=within).body
        except ApiError as error:
            # The conflict may be with our own first attempt, whose response was lost.
            live = self.get_or_none(path, within=within) if error.is_conflict else None
            if live is None or any((live.get(key) or {}) != manifest[key] for key in manifest.keys() - {"metadata"}):
                raise
            return live

    def create_namespace(self, name: str) -> None:
        body = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        try:
            self.request("POST", "/api/v1/namespaces", _QUERY, body)
        except ApiError as error:
            if not error.is_conflict:
                raise

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        body: Any = None,
        *,
        content_type: str = JSON,
        accept: str = JSON,
        locked: bool = False,
        within: float | None = None,
    ) -> Reply:
        """`locked` calls `check_lock` before each attempt. `within` allows only one attempt, of that many seconds."""
        if self.is_read_only and method != "GET":
            raise ObjectError("this run only reads", "ReadOnly")
        url = f"{path}?{_encode_query(tuple(query.items()))}" if query else path
        data = None if body is None else msgspec.json.encode(body)
        headers = {"Accept": accept, "Content-Type": content_type} if data else {"Accept": accept}
        began, attempt, rejected = 0.0, 0, None
        while True:
            if within is None and (delay := self._throttled_until - time.monotonic()) > 0:
                self._stop.wait(delay * random.uniform(1, 1.2))
            if locked:
                self.check_lock()
            credential = self._credentials.current(rejected)
            try:
                response = self._send(credential, method, url, headers, within or self._timeout, data)
                if response.status == 401 and rejected is None:
                    rejected = credential
                    continue
                if response.status >= 300:
                    error, retry_for, delay = self._classify_response(response)
                elif is_answer_to(method, path, body, (reply := _decode_reply(response)).body):
                    return reply
                else:
                    error, retry_for, delay = ApiError(502, _FOREIGN_REPLY), _FIRST_CONTACT, 0.0
            except (HTTPError, OSError, msgspec.DecodeError) as fault:
                forget_tls_errors()
                error, retry_for, delay = *self._classify_fault(fault, within or self._timeout), 0.0
            began, attempt = began or time.monotonic(), attempt + 1
            delay = delay or min(0.05 * 2 ** min(attempt, 10), 2.0) * random.uniform(0.5, 1)
            if within is not None or time.monotonic() + delay - began > retry_for or self._stop.wait(delay):
                raise error

    def open_stream(self, path: str, query: Mapping[str, Any], accept: str, timeout: float) -> BaseHTTPResponse:
        """Retries only once, after a 401. The caller reads the response and closes it."""
        url, headers = f"{path}?{urlencode(query)}", {"Accept": accept, "Accept-Encoding": "identity"}
        credential = None
        for _ in range(2):
            credential = self._credentials.current(rejected=credential)
            response = self._open(credential, "GET", url, headers, timeout)
            if response.status < 300:
                return response
            refusal = read_whole(response, time.monotonic() + timeout)
            if refusal.status != 401:
                break
        raise self._classify_response(refusal)[0]

    def close(self) -> None:
        for pool, raw_pool in self._pools.values():
            pool.clear()
            if raw_pool:
                raw_pool.close()

    def _send(
        self, credential: Credential, method: str, url: str, headers: dict[str, str], timeout: float, body: bytes | None
    ) -> RawReply:
        raw_pool, deadline = self._pools_for(credential.certificate)[1], time.monotonic() + timeout
        if raw_pool is None:
            return read_whole(self._open(credential, method, url, headers, timeout, body), deadline)
        reply = raw_pool.send(method, url, self._all_headers(credential, headers), body or b"", timeout)
        self._has_answered = True
        return reply

    def _open(
        self,
        credential: Credential,
        method: str,
        url: str,
        headers: dict[str, str],
        timeout: float,
        body: bytes | None = None,
    ) -> BaseHTTPResponse:
        response = self._pools_for(credential.certificate)[0].urlopen(
            method,
            self.server + url,
            redirect=False,  # A redirect would send the credential to another host.
            body=body,
            headers=urllib3.HTTPHeaderDict(self._all_headers(credential, headers)),
            timeout=urllib3.Timeout(connect=min(timeout, CONNECT_TIMEOUT), read=timeout),
            preload_content=False,
        )
        self._has_answered = True
        return response

    def _all_headers(self, credential: Credential, headers: dict[str, str]) -> list[tuple[str, str]]:
        own = {"Authorization": credential.authorization, **headers} if credential.authorization else headers
        return [*(header for header in self._headers if header[0] not in own), *own.items()]

    def _pools_for(self, certificate: bytes) -> tuple[urllib3.PoolManager, RawPool | None]:
        with self._pool_lock:
            if certificate not in self._pools:
                pool = open_pool(self._access, certificate, self._connections)
                self._pools.clear()
                self._pools[certificate] = pool, open_raw_pool(pool, self.server)
            return self._pools[certificate]

    def _classify_response(self, response: RawReply) -> tuple[Exception, float, float]:
        """Raises a permanent error. Returns any other, with how long to retry and the server's Retry-After."""
        if response.status == 401:
            raise TargetError(
                f"{self.server} refused the credentials of {self._access.name} (401 Unauthorized). Log in again."
            )
        try:
            error = ApiError(response.status, msgspec.json.decode(response.data))
        except (msgspec.DecodeError, UnicodeError):
            error = ApiError(response.status, None)
        retry_after = response.headers.get("Retry-After", "")
        delay = float(retry_after) if retry_after.isdecimal() else 0.0
        if response.status == 429:
            # All threads back off, not just this one.
            self._throttled_until = max(self._throttled_until, time.monotonic() + min(delay, _THROTTLED))
            return TargetError(f"{self.server} keeps throttling requests (429): {error}"), _THROTTLED, delay
        if response.status >= 500 and error.reason != "Invalid":
            return error, _OUTAGE if delay else _SERVER_ERROR, delay
        # A server that has just restarted answers before it has loaded its RBAC roles and CRDs.
        may_be_starting = error.is_rbac_denial or (response.status == 404 and not error.is_not_found)
        if may_be_starting and time.monotonic() - self._last_outage < _WARM_UP:
            return error, _WARM_UP, delay
        raise error

    def _classify_fault(self, fault: Exception, timeout: float) -> tuple[Exception, float]:
        """Returns the error for a request that got no usable response, and how long to retry."""
        cause, retry_for = cause_of(fault), _OUTAGE if self._has_answered else _FIRST_CONTACT
        if isinstance(fault, ReadTimeoutError | TimeoutError):
            cause = f"no answer in {timeout:g} s"
        elif isinstance(fault, msgspec.DecodeError):
            cause, retry_for = "the response is not from a Kubernetes API server", _FIRST_CONTACT
        elif isinstance(fault, NewConnectionError) and self._has_answered:
            self._last_outage = time.monotonic()
        elif isinstance(fault, SSLError) and "CERTIFICATE" in cause:
            retry_for = 0
        return TargetError(f"Cannot reach {self.server} ({self._access.name}): {cause}"), retry_for


def _decode_reply(response: RawReply) -> Reply:
    warnings = (re.sub(r'^299 \S+ "|"$', "", text).replace('\\"', '"') for text in response.headers.getlist("Warning"))
    return Reply(msgspec.json.decode(response.data, type=Manifest), tuple(warnings))


def _common_headers(access: Access) -> list[tuple[str, str]]:
    headers = [("User-Agent", f"gitops/{__version__}")]
    if not access.cluster.get("disable-compression") and not is_loopback(access.server):
        headers.append(("Accept-Encoding", "gzip"))
    for key, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        if access.user.get(key):
            headers.append((header, str(access.user[key])))
    headers += [("Impersonate-Group", str(group)) for group in access.user.get("as-groups") or ()]
    for key, values in (access.user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(str(key), safe='')}", str(value)) for value in values or ()]
    return headers
