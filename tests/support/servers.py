"""Real servers for remote sources, on loopback."""

import base64
import hashlib
import json
import os
import ssl
import subprocess
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

import pytest
import urllib3

from tests.support.control_plane import free_ports
from tests.support.kube import eventually
from tests.support.loopback import LoopbackServer
from tests.support.programs import program, registry_program


class Web(LoopbackServer):
    """Serves `files`, where a function gives a status, headers and a body. `fallback` answers for all else."""

    def __init__(self, authority=None, needs_certificate=False):
        super().__init__(_Handler)
        self.files, self.login, self.requests, self.fallback = {}, None, [], lambda request: (404, {}, b"")
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http{'s' if authority else ''}://{self.host}"
        if authority:
            authority.issue_cert("127.0.0.1").configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            if needs_certificate:
                authority.configure_trust(context)
                context.verify_mode = ssl.CERT_REQUIRED
            self.socket = context.wrap_socket(self.socket, server_side=True)

    @property
    def authorizations(self):
        return {authorization for _, authorization in self.requests} - {None}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        web, given = self.server, self.headers.get("Authorization")
        web.requests.append((self.path, given))
        found = web.files.get(self.path.partition("?")[0], web.fallback)
        status, headers, body = found(self) if callable(found) else (200, {}, found)
        if web.login and given != basic(web.login):
            status, headers, body = 401, {"WWW-Authenticate": 'Basic realm="test"'}, b""
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def handle(self):
        if not isinstance(self.connection, ssl.SSLSocket) and self.rfile.peek(1)[:1] == b"\x16":
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def log_message(self, *_):
        pass


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


@contextmanager
def running(command, health, log, **environment):
    with (
        log.open("wb") as stream,
        subprocess.Popen(command, stdout=stream, stderr=stream, env=os.environ | environment) as process,
    ):

        def is_up():
            assert process.poll() is None, log.read_text()
            with suppress(urllib3.exceptions.HTTPError):
                return urllib3.request("GET", health, retries=False).status == 200

        try:
            eventually(is_up)
            yield
        finally:
            process.kill()


class Hooks(Web):
    """A receiver of JSON. `answers` has, by path, a function from what was posted to a status and an answer."""

    def __init__(self):
        super().__init__()
        self.answers, self.calls, self.fallback = {}, [], self._answer

    def _answer(self, request):
        self.calls.append((name := request.path.strip("/"), posted := json.loads(request.body)))
        status, answer = self.answers.get(name, lambda _: (200, {}))(posted)
        return status, {}, answer if isinstance(answer, bytes) else json.dumps(answer).encode()


class Registry:
    def __init__(self, host):
        self.host = host

    def push(self, name, tag, layers, config_type="application/vnd.oci.image.config.v1+json"):
        """Each layer is its media type, its content, and a title or None. Gives the manifest's digest."""
        manifest = {
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": self._blob(name, config_type, b"{}", None),
            "layers": [self._blob(name, *layer) for layer in layers],
        }
        url, headers = f"http://{self.host}/v2/{name}/manifests/{tag}", {"Content-Type": manifest["mediaType"]}
        return urllib3.request("PUT", url, body=json.dumps(manifest), headers=headers).headers["Docker-Content-Digest"]

    def guard(self, web, login):
        """Makes `web` a front that hands out tokens, as public registries do."""

        def token(request):
            return (
                (200, {}, b'{"token": "issued"}')
                if request.headers.get("Authorization") == basic(login)
                else (401, {}, b"")
            )

        def relay(request):
            if request.headers.get("Authorization") != "Bearer issued":
                return 401, {"WWW-Authenticate": f'Bearer realm="{web.url}/token",service="test"'}, b""
            answer = urllib3.request(
                "GET", f"http://{self.host}{request.path}", headers={"Accept": request.headers["Accept"] or "*/*"}
            )
            return answer.status, {}, answer.data

        web.files["/token"], web.fallback = token, relay

    def _blob(self, name, media_type, data, title):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        upload = urllib3.request("POST", f"http://{self.host}/v2/{name}/blobs/uploads/").headers["Location"]
        assert urllib3.request("PUT", f"{upload}&digest={digest}", body=data).status == 201
        annotations = {"annotations": {"org.opencontainers.image.title": title}} if title else {}
        return {"mediaType": media_type, "digest": digest, "size": len(data), **annotations}


@contextmanager
def registry(folder):
    if registry_program() is None:
        pytest.skip("docker-registry is not installed, and there is no apt to fetch it")
    host = f"127.0.0.1:{free_ports(1)[0]}"
    config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(folder)}}, "http": {"addr": host}}
    (folder / "config.yml").write_text(json.dumps(config))
    with running([registry_program(), "serve", folder / "config.yml"], f"http://{host}/v2/", folder / "log"):
        yield Registry(host)


@contextmanager
def minio(folder, user, password):
    host = f"127.0.0.1:{free_ports(1)[0]}"
    command = [
        program("minio"),
        "server",
        "--quiet",
        "--address",
        host,
        "--certs-dir",
        folder / "certs",
        folder / "data",
    ]
    settings = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with running(command, f"http://{host}/minio/health/cluster", folder / "log", **settings):
        yield f"http://{host}"
