"""`--listen`: the page, probes, metrics, and push webhooks from GitHub and GitLab."""

from __future__ import annotations

import hmac
import re
import socket
from collections.abc import Callable, Mapping
from email.message import Message
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl

from msgspec import Struct

from gitops.core import threads
from gitops.core.network import is_loopback
from gitops.engine.loop.state import WatchState
from gitops.errors import UsageError
from gitops.watch.metrics import Metrics

SECRET_VARIABLE = "GITOPS_WEBHOOK_SECRET"
_LARGEST_PAYLOAD = 25 * 2**20  # GitHub sends no more.
_LARGEST_FORM = 2**14
_PLAIN = "text/plain; version=0.0.4; charset=utf-8"


class Request(Struct, frozen=True):
    path: str
    query: Mapping[str, str]
    headers: Message
    is_on_loopback: bool  # The server listens on loopback only.
    form: Mapping[str, str] | None = None  # The fields of a POST.


class Response(Struct, frozen=True):
    status: int
    body: bytes
    content_type: str = _PLAIN
    headers: Mapping[str, str] = {}


class Endpoints(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(
        self, address: str, state: WatchState, metrics: Metrics, secret: str, page: Callable[[Request], Response | None]
    ) -> None:
        match = re.fullmatch(r"(?:(?:\[(.*)\]|([^:]*)):)?(\d{1,5})", address)
        if not match or int(match[3]) > 65535:
            raise UsageError("--listen takes a port, or HOST:PORT, such as 8080 or 0.0.0.0:8080.")
        self.state, self.metrics, self.secret, self.page = state, metrics, secret.encode(), page
        self.address_family = socket.AF_INET6 if match[1] else socket.AF_INET
        try:
            super().__init__((match[1] or match[2] or "127.0.0.1", int(match[3])), _Handler)
        except OSError as error:
            raise UsageError(f"Cannot listen on {address}: {error.strerror}.") from None
        host = f"[{match[1]}]" if match[1] else str(self.server_address[0])
        self.url = f"http://{host}:{self.server_address[1]}"
        threads.start("listen", self.serve_forever)

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that disconnects is not worth logging."""


class _Handler(BaseHTTPRequestHandler):
    server: Endpoints
    timeout = 10

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        state = self.server.state
        match path:
            case "/healthz":
                self._answer(503 if state.dead_thread else 200, f"{state.dead_thread or 'ok'}\n".encode())
            case "/readyz":
                self._answer(*((200, b"ok\n") if state.is_ready and not state.outage else (503, b"not ready\n")))
            case "/metrics":
                self._answer(200, self.server.metrics.text())
            case _:
                request = Request(path, dict(parse_qsl(query)), self.headers, is_loopback(self.server.url))
                self._send(self.server.page(request) or Response(404, b"not found\n"))

    do_HEAD = do_GET

    def do_POST(self) -> None:
        """The payload is only checked. What to apply comes from the fetch that follows."""
        length, secret = self.headers.get("Content-Length", "0"), self.server.secret
        if (path := self.path.partition("?")[0]) == "/" and length.isdecimal() and int(length) <= _LARGEST_FORM:
            form = dict(parse_qsl(self.rfile.read(int(length)).decode(errors="replace")))
            request = Request(path, {}, self.headers, is_loopback(self.server.url), form)
            return self._send(self.server.page(request) or Response(404, b"not found\n"))
        if path != "/webhook":
            return self._answer(404, b"not found\n")
        if not length.isdecimal() or int(length) > _LARGEST_PAYLOAD:
            return self._answer(413, b"too large\n")
        signature, left = hmac.new(secret, digestmod="sha256"), int(length)
        while left and (chunk := self.rfile.read(min(left, 2**16))):
            signature.update(chunk)
            left -= len(chunk)
        if not secret:
            return self._answer(403, f"{SECRET_VARIABLE} is not set\n".encode())
        proofs = {"X-Hub-Signature-256": f"sha256={signature.hexdigest()}".encode(), "X-Gitlab-Token": secret}
        sent = {name: self.headers.get(name, "").encode("latin-1") for name in proofs}
        if not any(hmac.compare_digest(sent[name], proof) for name, proof in proofs.items()):
            return self._answer(401, b"the signature or token is wrong\n")
        self.server.state.on_push()
        return self._answer(202, b"accepted\n")

    def log_message(self, format: str, *arguments: Any) -> None:
        """Requests are not logged, because probes would fill the log."""

    def _answer(self, status: int, body: bytes) -> None:
        self._send(Response(status, body))

    def _send(self, answer: Response) -> None:
        self.send_response(answer.status)
        headers = {"Content-Type": answer.content_type, "Content-Length": str(len(answer.body)), **answer.headers}
        for name, text in headers.items():
            self.send_header(name, text)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer.body)
