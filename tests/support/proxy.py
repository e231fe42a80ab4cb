"""Stands on loopback in front of the real API server, and spoils the requests that a test picks."""

import json
import socket
import ssl
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler

import urllib3

from tests.support.loopback import LoopbackServer


@dataclass
class Request:
    method: str
    path: str
    time: float

    @property
    def is_write(self):
        return self.method != "GET" and "dryRun" not in self.path


@dataclass
class Fault:
    """With a status, that is the answer. With none, the connection is reset, after `stall` seconds."""

    status: int = 0
    takes_effect: bool = False
    retry_after: int = 0
    stall: float = 0
    body: dict | None = None


class Proxy(LoopbackServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, plane, prefix=""):
        """With `prefix`, the API is served only below that path."""
        super().__init__(_Handler)
        self.prefix = prefix.rstrip("/")
        self.upstream = plane.pool(32)
        self.requests = []
        self.rule = lambda request: None  # Gives a Fault, or None to let the request through.
        self.rewrite = lambda headers: headers
        self._deciding = threading.Lock()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        plane.authority.issue_cert("127.0.0.1").configure_cert(self._tls)
        self.url = f"https://127.0.0.1:{self.server_port}{prefix}"
        self.kubeconfig = plane.write_kubeconfig(f"proxy-{self.server_port}", {"token": plane.token}, server=self.url)

    def __exit__(self, *_):
        super().__exit__()
        self.upstream.close()

    def get_request(self):
        connection, address = super().get_request()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False), address

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""

    def decide(self, request):
        with self._deciding:
            self.requests.append(request)
            return self.rule(request)

    def spoil(self, matches, fault, times=1):
        """Gives the list of the requests that it has spoilt so far."""
        spoilt = []

        def rule(request):
            if len(spoilt) < times and matches(request):
                spoilt.append(request)
                return fault
            return None

        self.rule = rule
        return spoilt


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.decide(Request(self.command, self.path, time.monotonic()))
        if not self.path.startswith(f"{self.server.prefix}/"):
            fault = Fault(404)
        self.path = self.path.removeprefix(self.server.prefix)
        if fault is None or fault.takes_effect:
            is_watch = "watch=true" in self.path
            headers = self.server.rewrite(dict(self.headers))
            answer = self.server.upstream.urlopen(
                self.command, self.path, body or None, headers, preload_content=not is_watch
            )
        if fault is None and is_watch and answer.status == 200:
            self.stream(answer)
        elif fault is None:
            self.answer(answer.status, answer.data, {"Content-Type": answer.headers.get("Content-Type", "")})
        elif fault.status:
            status = fault.body or {"kind": "Status", "code": fault.status, "message": "an injected fault"}
            self.answer(
                fault.status,
                json.dumps(status).encode(),
                {"Retry-After": fault.retry_after} if fault.retry_after else {},
            )
        else:
            time.sleep(fault.stall)
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def answer(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def stream(self, answer):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.close_connection = True
        with suppress(OSError, urllib3.exceptions.HTTPError):
            for chunk in answer.stream():
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")
        answer.close()

    def log_message(self, *_):
        pass
