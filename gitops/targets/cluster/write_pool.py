"""A short way for writes, on which the standard library's HTTP client would spend more time than all our own code.

urllib3 opens each connection, and llhttp reads each answer. See docs/architecture.md.
"""

from __future__ import annotations

import select
import ssl
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httptools
from urllib3 import HTTPHeaderDict
from urllib3.connection import HTTPSConnection
from urllib3.exceptions import ProtocolError, SSLError

_CHUNK = 2**16
_HEADERS_READ = frozenset({b"content-encoding", b"content-length", b"transfer-encoding", b"retry-after", b"warning"})


class RawReply(NamedTuple):
    status: int
    headers: HTTPHeaderDict
    data: bytes


class WritePool:
    """For a server that is reached over TLS, with no proxy."""

    def __init__(self, server: str, settings: dict[str, Any], connect_timeout: float) -> None:
        self._address = urlsplit(server)
        self._settings = settings
        self._connect_timeout = connect_timeout
        self._idle: list[ssl.SSLSocket] = []

    def send(
        self, method: str, target: str, headers: Iterable[tuple[str, str]], body: bytes, timeout: float
    ) -> RawReply:
        address = self._address
        lines = [
            f"{method} {address.path}{target} HTTP/1.1",
            f"Host: {address.netloc}",
            f"Content-Length: {len(body)}",
            *map(": ".join, headers),
        ]
        head = "\r\n".join(lines)
        if not head.count("\r") == head.count("\n") == len(lines) - 1:
            raise ProtocolError("a header holds a line break")
        connection, reading = self._connection(timeout), _Reading()
        try:
            if connection.gettimeout() != timeout:
                connection.settimeout(timeout)
            answer = reading.exchange(connection, f"{head}\r\n\r\n".encode() + body)
        except BaseException:
            connection.close()
            raise
        if reading.is_reusable:
            self._idle.append(connection)
        else:
            connection.close()
        return answer

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def _connection(self, timeout: float) -> ssl.SSLSocket:
        while True:
            try:
                idle = self._idle.pop()
            except IndexError:
                break
            # All that an idle connection can have to say is that it is closed.
            (poll := select.poll()).register(idle, select.POLLIN)
            if not poll.poll(0):
                return idle
            idle.close()
        host, limit = self._address.hostname or "", min(timeout, self._connect_timeout)
        opener = HTTPSConnection(host, self._address.port or 443, timeout=limit, **self._settings)
        try:
            opener.connect()
        except ssl.SSLError as error:
            raise SSLError(error) from None
        assert isinstance(opener.sock, ssl.SSLSocket)
        return opener.sock


class _Reading:
    """The parser calls the methods that begin with `on_`."""

    def __init__(self) -> None:
        self._headers, self._parts, self._is_complete = HTTPHeaderDict(), list[bytes](), False
        self.is_reusable = False

    def exchange(self, connection: ssl.SSLSocket, request: bytes) -> RawReply:
        self._parser = httptools.HttpResponseParser(self)
        try:
            # A server that refuses a large body answers, and closes, without reading it.
            with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                connection.sendall(request)
            while not self._is_complete and (data := connection.recv(_CHUNK)):
                self._parser.feed_data(data)
            has_length = "Content-Length" in self._headers or "Transfer-Encoding" in self._headers
            if not self._is_complete and (has_length or not self._parts):
                raise ProtocolError("the connection was closed before the answer was complete")
            data = b"".join(self._parts)
            if self._headers.get("Content-Encoding") == "gzip":
                data = zlib.decompress(data, zlib.MAX_WBITS | 16)
            return RawReply(self._parser.get_status_code(), self._headers, data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade, zlib.error) as error:
            raise ProtocolError(f"its answer cannot be read: {error}") from None
        finally:
            del self._parser

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() in _HEADERS_READ:
            self._headers.add(name.decode("latin-1"), value.decode(errors="replace"))

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        self._is_complete, self.is_reusable = self._parser.get_status_code() >= 200, self._parser.should_keep_alive()
