"""A faster HTTP path: urllib3 opens each connection, and llhttp parses each response.

`http.client` spends more time on a request than all of our own code. docs/performance.md has the gain. Watches, and
requests through a proxy or over plain HTTP, use urllib3 alone.
"""

from __future__ import annotations

import gzip
import select
import ssl
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httptools
from urllib3 import BaseHTTPResponse, HTTPHeaderDict, PoolManager
from urllib3.connection import HTTPSConnection
from urllib3.exceptions import ProtocolError, SSLError

from gitops.targets.cluster.connection import CONNECT_TIMEOUT

_CHUNK = 2**16
_HEADERS_READ = frozenset({b"content-encoding", b"content-length", b"transfer-encoding", b"retry-after", b"warning"})


class RawReply(NamedTuple):
    status: int
    headers: HTTPHeaderDict
    data: bytes


def read_whole(response: BaseHTTPResponse, deadline: float) -> RawReply:
    """Reads the body of a response from urllib3, and raises `TimeoutError` once `deadline` has passed."""
    chunks = []
    try:
        while chunk := response.read1(_CHUNK, decode_content=True):
            chunks.append(chunk)
            _raise_if_past(deadline)
    except BaseException:
        response.close()
        raise
    finally:
        response.release_conn()
    return RawReply(response.status, response.headers, b"".join(chunks))


def _raise_if_past(deadline: float) -> None:
    """A socket's timeout starts again with each byte, and so never ends a body that trickles in."""
    if time.monotonic() > deadline:
        raise TimeoutError


def open_raw_pool(pool: PoolManager, server: str) -> RawPool | None:
    """Returns a raw pool with the TLS settings of `pool`, unless that uses a proxy or plain HTTP."""
    if type(pool) is not PoolManager or not server.startswith("https://"):
        return None
    tls = {key: value for key, value in pool.connection_pool_kw.items() if key not in ("maxsize", "retries")}
    return RawPool(server, tls)


class RawPool:
    def __init__(self, server: str, tls: dict[str, Any]) -> None:
        self._address, self._tls = urlsplit(server), tls
        self._idle: list[ssl.SSLSocket] = []

    def send(self, method: str, url: str, headers: Iterable[tuple[str, str]], body: bytes, timeout: float) -> RawReply:
        headers = [("Host", self._address.netloc), *headers]
        if method != "GET":
            headers.append(("Content-Length", str(len(body))))
        lines = [f"{method} {self._address.path}{url} HTTP/1.1", *map(": ".join, headers)]
        head = "\r\n".join(lines)
        if not head.count("\r") == head.count("\n") == len(lines) - 1:
            raise ProtocolError("a header holds a line break")
        connection, exchange = self._connection(timeout), _Exchange()
        try:
            if connection.gettimeout() != timeout:
                connection.settimeout(timeout)
            reply = exchange.run(connection, f"{head}\r\n\r\n".encode() + body, time.monotonic() + timeout)
        except BaseException:
            connection.close()
            raise
        if exchange.is_reusable:
            self._idle.append(connection)
        else:
            connection.close()
        return reply

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def _connection(self, timeout: float) -> ssl.SSLSocket:
        with suppress(IndexError):
            while idle := self._idle.pop():
                # An idle connection is readable only if the server has closed it.
                poll = select.poll()
                poll.register(idle, select.POLLIN)
                if not poll.poll(0):
                    return idle
                idle.close()
        host, limit = self._address.hostname or "", min(timeout, CONNECT_TIMEOUT)
        opener = HTTPSConnection(host, self._address.port or 443, timeout=limit, **self._tls)
        try:
            opener.connect()
        except ssl.SSLError as error:
            raise SSLError(error) from None
        assert isinstance(opener.sock, ssl.SSLSocket)
        return opener.sock


class _Exchange:
    """One request and its response. The parser calls the `on_` methods."""

    def __init__(self) -> None:
        self._headers, self._chunks, self._is_complete = HTTPHeaderDict(), list[bytes](), False
        self.is_reusable = self._has_headers = False

    def run(self, connection: ssl.SSLSocket, request: bytes, deadline: float) -> RawReply:
        self._parser = httptools.HttpResponseParser(self)
        try:
            # A server that rejects a large body responds and closes the connection without reading the body.
            with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                connection.sendall(request)
            while not self._is_complete and (data := connection.recv(_CHUNK)):
                self._parser.feed_data(data)
                if not self._is_complete:
                    _raise_if_past(deadline)
            has_length = "Content-Length" in self._headers or "Transfer-Encoding" in self._headers
            if not self._is_complete and (has_length or not self._has_headers):
                raise ProtocolError("the connection was closed before the answer was complete")
            data = b"".join(self._chunks)
            if self._headers.get("Content-Encoding", "").lower() == "gzip":
                data = gzip.decompress(data)
            return RawReply(self._parser.get_status_code(), self._headers, data)
        except (
            httptools.HttpParserError,
            httptools.HttpParserUpgrade,
            zlib.error,
            gzip.BadGzipFile,
            EOFError,
        ) as error:
            raise ProtocolError(f"the response cannot be parsed: {error}") from None
        finally:
            del self._parser

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() in _HEADERS_READ:
            self._headers.add(name.decode("latin-1"), value.decode(errors="replace"))

    def on_headers_complete(self) -> None:
        self._has_headers = self._parser.get_status_code() >= 200

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self._is_complete, self.is_reusable = self._parser.get_status_code() >= 200, self._parser.should_keep_alive()
