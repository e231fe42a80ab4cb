import gzip
import ssl

import pytest
import trustme
from urllib3.exceptions import ProtocolError, SSLError

from gitops.targets.cluster.raw_pool import RawPool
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
