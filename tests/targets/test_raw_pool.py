import gzip
import ssl
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler

import pytest
import trustme
from urllib3.exceptions import ProtocolError, SSLError

from gitops.errors import TargetError
from gitops.targets.cluster.client import ApiError, Client
from gitops.targets.cluster.kubeconfig import Access
from gitops.targets.cluster.raw_pool import RawPool
from tests.support.loopback import LoopbackServer
from tests.support.proxy import Fault
from tests.support.servers import Web


@pytest.fixture
def web_and_pool():
    with Web(authority := trustme.CA()) as web:
        authority.configure_trust(context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        yield web, (pool := RawPool(f"{web.url}/behind", {"ssl_context": context}))
        pool.close()


def test_a_compressed_answer_is_read_and_a_closed_connection_is_not_used_again(web_and_pool):
    web, pool = web_and_pool
    web.files["/behind/a"] = lambda request: (201, {"Content-Encoding": "gzip"}, gzip.compress(request.body))
    for body in (b"small", bytes(range(256)) * 4000):
        answer = pool.send("POST", "/a?b=c", [("Authorization", "Bearer x")], body, 5)
        assert (answer.status, answer.data) == (201, body)
    assert web.requests == [("/behind/a?b=c", "Bearer x")] * 2


def test_half_an_answer_a_broken_header_and_a_strange_certificate_are_errors(web_and_pool):
    web, pool = web_and_pool
    web.files["/behind/a"] = lambda _: (200, {"Content-Length": 100}, b"{}")
    with pytest.raises(ProtocolError, match="before the answer was complete"):
        pool.send("POST", "/a", [], b"{}", 5)
    with pytest.raises(ProtocolError, match="line break"):
        pool.send("POST", "/a", [("Impersonate-User", "a\nb")], b"{}", 5)
    with pytest.raises(SSLError, match="CERTIFICATE"):
        RawPool(web.url, {"ssl_context": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}).send("POST", "/a", [], b"", 5)


@pytest.mark.parametrize("is_raw", [True, False])
def test_a_body_that_trickles_in_times_out(is_raw):
    class Trickle(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n")
            with suppress(OSError):
                while self.wfile.write(b" "):
                    time.sleep(0.02)

    with LoopbackServer(Trickle) as server:
        if is_raw:
            trustme.CA().issue_cert("127.0.0.1").configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            server.finish_request = lambda given, address: Trickle(tls.wrap_socket(given, True), address, server)
        url = f"{'https' if is_raw else 'http'}://127.0.0.1:{server.server_port}"
        client = Client(Access("test", {"server": url, "insecure-skip-tls-verify": True}, {}), 1, 1, threading.Event())
        with pytest.raises(TargetError, match="no answer in"):
            client.request("GET", "/api", within=0.5)


def test_gzip_may_be_spelt_in_capitals_and_come_in_parts(web_and_pool):
    web, pool = web_and_pool
    web.files["/behind/a"] = lambda _: (200, {"Content-Encoding": "GZIP"}, gzip.compress(b"a") + gzip.compress(b"b"))
    assert pool.send("GET", "/a", [], b"", 5).data == b"ab"


def test_a_reset_does_not_spoil_the_threads_later_requests(proxy):
    """Only OpenSSL 3.4 and later can fail this, as under `scripts/test-versions`."""
    access = Access("test", {"server": proxy.url, "insecure-skip-tls-verify": True}, {})
    proxy.rule = lambda request: time.sleep(0.01) or Fault(0 if request.path == "/reset" else 404)
    with closing(Client(access, 1, 5, threading.Event())) as bystander:
        # Whether a reset shows as a broken pipe depends on timing.
        for _ in range(20):
            with pytest.raises(ApiError):
                bystander.request("GET", "/absent", within=5)
            with pytest.raises(TargetError):
                Client(access, 1, 5, threading.Event()).request("GET", "/reset", within=5)
