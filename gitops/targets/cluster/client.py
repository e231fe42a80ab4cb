"""One request to the API server, with retries. Every request that is sent through it is safe to send twice."""

from __future__ import annotations

import random
import re
import threading
import time
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode

import msgspec
import urllib3
from msgspec import Struct
from urllib3.exceptions import HTTPError, ReadTimeoutError, SSLError

from gitops.core.network import cause_of, is_loopback
from gitops.errors import ObjectError, TargetError, UsageError
from gitops.model import Manifest, dig, mappings
from gitops.targets.cluster.connection import open_pool, write_pool_beside
from gitops.targets.cluster.credentials import Credential, Credentials
from gitops.targets.cluster.kubeconfig import Access
from gitops.targets.cluster.write_pool import RawReply, WritePool
from gitops.version import __version__

JSON = "application/json"

# How long to go on trying, in seconds. A restart of the API server has to fit into an outage.
_FIRST_CONTACT, _SERVER_ERROR, _OUTAGE, _THROTTLED = 2.0, 8.0, 45.0, 180.0
_CONNECT_TIMEOUT = 10.0
_WARM_UP = 10.0
# Server-side apply answers a manifest that does not fit its schema with a 500.
_PERMANENT = re.compile(r"failed to create typed patch object|failed to convert new object|request is too large")
_LACKS_RIGHTS = re.compile(r'cannot \w+ (resource|path) "')


class ApiError(ObjectError):
    def __init__(self, status: int, body: Any) -> None:
        message = dig(body, "message") or f"the server answered with status {status}"
        reason = dig(body, "reason") or ("Invalid" if _PERMANENT.search(message) else "ServerError")
        super().__init__(str(message), str(reason))
        self.status = status
        self.causes = mappings(dig(body, "details", "causes"))
        # A 404 that names nothing is about the URL, and says nothing of the object.
        self.is_absence = status == 404 and bool(dig(body, "details", "name"))
        # A webhook or a quota can answer 403 too.
        self.lacks_rights = status == 403 and bool(_LACKS_RIGHTS.search(message))


class Reply(Struct, frozen=True):
    body: Manifest
    warnings: tuple[str, ...]


class _Request(Struct, frozen=True):
    method: str
    target: str
    body: bytes | None
    headers: dict[str, str]
    timeout: float


class Client:
    def __init__(self, access: Access, connections: int, timeout: float, stop: threading.Event) -> None:
        try:
            self.server = str(urllib3.util.parse_url(access.server)._replace(auth=None))
        except HTTPError:
            raise UsageError(f"The server of {access.name} is not a URL.") from None
        self._access = access
        self._connections = connections
        self._timeout = timeout
        self._stop = stop
        self._credentials = Credentials(access)
        self._pools: dict[bytes, tuple[urllib3.PoolManager, WritePool | None]] = {}
        self._pool_lock = threading.Lock()
        self._headers = list(_common_headers(access).items())
        self._has_answered = False
        self._quiet_until = 0.0
        self._last_outage = -_WARM_UP

    def get(self, path: str, query: Mapping[str, Any] | None = None, accept: str = JSON) -> Manifest:
        return self.request("GET", path, query, accept=accept).body

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        body: Any = None,
        *,
        content_type: str = JSON,
        accept: str = JSON,
        before: Callable[[], None] | None = None,
        within: float | None = None,
    ) -> Reply:
        """`before` runs ahead of every attempt. `within` asks for one attempt alone, of at most that many seconds."""
        target = f"{path}?{_query_text(tuple(query.items()))}" if query else path
        data = None if body is None else msgspec.json.encode(body)
        headers = {"Accept": accept, "Content-Type": content_type} if data else {"Accept": accept}
        request = _Request(method, target, data, headers, within or self._timeout)
        began, attempt, refused = 0.0, 0, None
        while True:
            if within is None and (quiet := self._quiet_until - time.monotonic()) > 0:
                self._stop.wait(quiet * random.uniform(1, 1.2))
            if before:
                before()
            credential = self._credentials.current(refused)
            try:
                response = self._send(request, credential)
                if response.status < 300:
                    return _reply(response)
                if response.status == 401 and refused is None:
                    refused = credential
                    continue
                error, patience, pause = self._judge_answer(response)
            except (HTTPError, OSError, msgspec.DecodeError) as fault:
                error, patience, pause = *self._judge_fault(fault), 0.0
            began, attempt = began or time.monotonic(), attempt + 1
            pause = pause or min(0.05 * 2 ** min(attempt, 10), 2.0) * random.uniform(0.5, 1)
            if within is not None or time.monotonic() + pause - began > patience or self._stop.wait(pause):
                raise error

    def open_stream(self, path: str, query: Mapping[str, Any], accept: str, timeout: float) -> urllib3.BaseHTTPResponse:
        """One attempt, but for a second with a new credential. The caller reads the answer and closes it."""
        headers = {"Accept": accept, "Accept-Encoding": "identity"}
        request = _Request("GET", f"{path}?{urlencode(query)}", None, headers, timeout)
        response = self._open(request, first := self._credentials.current(None), is_stream=True)
        if response.status == 401:
            response.drain_conn()
            response = self._open(request, self._credentials.current(first), is_stream=True)
        if response.status >= 300:
            raise self._judge_answer(RawReply(response.status, response.headers, response.data))[0]
        return response

    def close(self) -> None:
        for pool, write_pool in self._pools.values():
            pool.clear()
            if write_pool:
                write_pool.close()

    def _send(self, request: _Request, credential: Credential) -> RawReply:
        if request.body is None or (write_pool := self._pools_for(credential)[1]) is None:
            response = self._open(request, credential, is_stream=False)
            return RawReply(response.status, response.headers, response.data)
        headers = self._headers_for(credential, request.headers)
        answer = write_pool.send(request.method, request.target, headers, request.body, request.timeout)
        self._has_answered = True
        return answer

    def _open(self, request: _Request, credential: Credential, is_stream: bool) -> urllib3.BaseHTTPResponse:
        # A redirect would take the credential to another host.
        response = self._pools_for(credential)[0].urlopen(
            request.method,
            self.server + request.target,
            redirect=False,
            body=request.body,
            headers=urllib3.HTTPHeaderDict(self._headers_for(credential, request.headers)),
            timeout=urllib3.Timeout(connect=min(request.timeout, _CONNECT_TIMEOUT), read=request.timeout),
            preload_content=not is_stream,
        )
        self._has_answered = True
        return response

    def _pools_for(self, credential: Credential) -> tuple[urllib3.PoolManager, WritePool | None]:
        with self._pool_lock:
            if credential.certificate not in self._pools:
                pool = open_pool(self._access, credential.certificate, self._connections)
                self._pools = {credential.certificate: (pool, write_pool_beside(pool, self.server, _CONNECT_TIMEOUT))}
            return self._pools[credential.certificate]

    def _headers_for(self, credential: Credential, given: dict[str, str]) -> list[tuple[str, str]]:
        own = {"Authorization": credential.authorization, **given} if credential.authorization else given
        return [*(header for header in self._headers if header[0] not in own), *own.items()]

    def _judge_answer(self, response: RawReply) -> tuple[Exception, float, float]:
        """The error to raise in the end, for how long to try again, and the pause that the server asks for."""
        if response.status == 401:
            raise TargetError(
                f"{self.server} refused the credentials of {self._access.name} (401 Unauthorized). Log in again."
            )
        try:
            error = ApiError(response.status, msgspec.json.decode(response.data))
        except (msgspec.DecodeError, UnicodeError):
            error = ApiError(response.status, None)
        asked = response.headers.get("Retry-After", "")
        pause = float(asked) if asked.isdecimal() else 0.0
        if response.status == 429:
            # The server is busy for every thread, and not just for this one.
            self._quiet_until = max(self._quiet_until, time.monotonic() + min(pause, _THROTTLED))
            return TargetError(f"{self.server} keeps asking for fewer requests (429): {error}"), _THROTTLED, pause
        if response.status >= 500 and error.reason != "Invalid":
            return error, _OUTAGE if pause else _SERVER_ERROR, pause
        # A server that has just restarted answers before it has loaded its roles and its CRDs.
        is_cold = error.lacks_rights or (response.status == 404 and not error.is_absence)
        if is_cold and time.monotonic() - self._last_outage < _WARM_UP:
            return error, _WARM_UP, pause
        raise error

    def _judge_fault(self, fault: Exception) -> tuple[Exception, float]:
        cause = cause_of(fault)
        if isinstance(fault, ReadTimeoutError | TimeoutError):
            cause = f"no answer in {self._timeout:g} s"
        elif isinstance(fault, msgspec.DecodeError):
            cause = "its answer is not that of a Kubernetes API server"
        elif isinstance(fault, urllib3.exceptions.NewConnectionError) and self._has_answered:
            self._last_outage = time.monotonic()
        error = TargetError(f"Cannot reach {self.server} ({self._access.name}): {cause}")
        if isinstance(fault, SSLError) and "CERTIFICATE" in cause:
            return error, 0
        return error, _OUTAGE if self._has_answered and not isinstance(fault, msgspec.DecodeError) else _FIRST_CONTACT


@lru_cache(16)
def _query_text(query: tuple[tuple[str, Any], ...]) -> str:
    return urlencode(query)


def _reply(response: RawReply) -> Reply:
    warnings = (re.sub(r'^299 \S+ "|"$', "", text).replace('\\"', '"') for text in response.headers.getlist("Warning"))
    return Reply(msgspec.json.decode(response.data, type=Manifest), tuple(warnings))


def _common_headers(access: Access) -> urllib3.HTTPHeaderDict:
    headers = urllib3.HTTPHeaderDict({"User-Agent": f"gitops/{__version__}"})
    if not access.cluster.get("disable-compression") and not is_loopback(access.server):
        headers["Accept-Encoding"] = "gzip"
    for key, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        if access.user.get(key):
            headers[header] = str(access.user[key])
    for group in access.user.get("as-groups") or ():
        headers.add("Impersonate-Group", str(group))
    return headers
