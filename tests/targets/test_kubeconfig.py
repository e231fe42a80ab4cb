import base64
import json
import os
import select
import socket
import socketserver
import struct
import sys
import threading
from contextlib import contextmanager

import pytest

from gitops.targets.cluster import kubeconfig
from gitops.targets.cluster.connection import proxy_from_environment
from tests.support import objects as o
from tests.support.control_plane import free_ports
from tests.support.workspace import run


@pytest.fixture
def plane(cluster):
    cluster.set(o.config_map("a"))
    return cluster.kube.plane


def diff(cluster, *flags, code=1):
    return run("diff", cluster.path, "--project", cluster.name, *flags, code=code)


def as_user(cluster, user, code=1, **settings):
    path = cluster.kube.plane.write_kubeconfig(cluster.name, user, **settings)
    return diff(cluster, "--kubeconfig", path, "--context", "test", code=code)


def admin_certificate(plane):
    issued = plane.authority.issue_cert("admin.test", common_name="admin", organization_name="system:masters")
    return issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes()


def plugin(tmp_path, source):
    (path := tmp_path / "plugin.py").write_text(f"import json, os, sys\n{source}\n")
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": [str(path)]}}


def test_files_merge_with_the_first_winning_and_paths_relative_to_each(cluster, plane, tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/token").write_text(plane.token + "\n")
    (tmp_path / "empty").touch()
    files = {
        "first": {
            "current-context": "mine",
            "contexts": [{"name": "mine", "context": {"cluster": "test", "user": "u"}}],
        },
        "sub/second": {"current-context": "other", "users": [{"name": "u", "user": {"tokenFile": "token"}}]},
        "third": {"users": [{"name": "u", "user": {"token": "wrong"}}]},
    }
    for name, config in files.items():
        (tmp_path / name).write_text(json.dumps(config))
    paths = [tmp_path / "missing", tmp_path / "empty", *(tmp_path / name for name in files), plane.kubeconfig]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
    assert "context mine" in diff(cluster, "--cluster").err


def test_the_contexts_namespace_is_not_the_default(cluster, plane, tmp_path):
    config = json.loads(plane.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = "kube-system"
    (tmp_path / "config").write_text(json.dumps(config))
    assert "ConfigMap/default/a" in diff(cluster, "--kubeconfig", tmp_path / "config", "--cluster").out


def test_client_certificates_as_data_and_as_files(cluster, plane, tmp_path):
    pair = dict(zip(("client-certificate", "client-key"), admin_certificate(plane), strict=True))
    as_user(cluster, {f"{key}-data": base64.b64encode(pem).decode() for key, pem in pair.items()})
    for key, pem in pair.items():
        (tmp_path / key).write_bytes(pem)
    assert "1 to create" in as_user(cluster, {key: str(tmp_path / key) for key in pair}).out


def test_an_exec_plugin_gets_its_input_and_runs_once(cluster, plane, tmp_path):
    user = plugin(
        tmp_path,
        f"open({str(tmp_path / 'calls')!r}, 'a').write(os.environ['KUBERNETES_EXEC_INFO'] + '\\n')\n"
        "print(json.dumps({'status': {'token': os.environ['TOKEN']}}))",
    )
    user["exec"] |= {"env": [{"name": "TOKEN", "value": plane.token}], "provideClusterInfo": True}
    as_user(cluster, user)
    (call,) = (tmp_path / "calls").read_text().splitlines()
    assert json.loads(call)["spec"]["cluster"]["server"] == plane.server


def test_an_exec_plugin_runs_again_when_its_token_is_refused(cluster, plane, tmp_path):
    marker = str(tmp_path / "ran")
    source = f"print(json.dumps({{'status': {{'token': {plane.token!r} if os.path.exists({marker!r}) else 'stale'}}}}))"
    assert "1 to create" in as_user(cluster, plugin(tmp_path, f"{source}\nopen({marker!r}, 'w')")).out


def test_an_exec_plugin_may_give_a_certificate(cluster, plane, tmp_path):
    chain, key = (pem.decode() for pem in admin_certificate(plane))
    status = {"clientCertificateData": chain, "clientKeyData": key, "expirationTimestamp": "2999-01-01T00:00:00Z"}
    assert "1 to create" in as_user(cluster, plugin(tmp_path, f"print(json.dumps({{'status': {status!r}}}))")).out


def test_a_failing_exec_plugin_is_an_error(cluster, plane, tmp_path):
    assert "exit code 1. Log in first" in as_user(cluster, plugin(tmp_path, "sys.exit('Log in first')"), code=2).err
    missing = {"exec": {"command": "no-such-plugin", "installHint": "Install it."}}
    assert "Install it." in as_user(cluster, missing, code=2).err


@pytest.mark.audited
def test_impersonation(cluster, plane):
    assert 'User "nobody"' in as_user(cluster, {"token": plane.token, "as": "nobody"}, code=2).err
    user = {"token": plane.token, "as": "me", "as-groups": ["system:masters"], "as-user-extra": {"a.io/ticket": ["7"]}}
    with cluster.kube.audit():
        as_user(cluster, user)
    assert '"extra":{"a.io/ticket":["7"]}' in (plane.folder / "audit.log").read_text()


def test_the_servers_certificate_is_checked(cluster, plane):
    user = {"token": plane.token}
    assert "CERTIFICATE_VERIFY_FAILED" in as_user(cluster, user, code=2, **{"certificate-authority": ""}).err
    assert "CERTIFICATE_VERIFY_FAILED" in as_user(cluster, user, code=2, **{"tls-server-name": "other.test"}).err
    as_user(cluster, user, **{"tls-server-name": "api.test"})
    as_user(cluster, user, **{"certificate-authority": "", "insecure-skip-tls-verify": True})


@contextmanager
def tunnel(port, greet):
    """A proxy that leads to the test's API server, whatever it is asked for. Gives what it was asked for."""
    asked = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            asked.append(greet(self.request))
            with socket.create_connection(("127.0.0.1", port)) as upstream:
                other = {self.request: upstream, upstream: self.request}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server.server_address[1], asked
        server.shutdown()


def greet_http(connection):
    request = b""
    while not request.endswith(b"\r\n\r\n"):
        request += connection.recv(4096)
    connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
    return request.decode()


def greet_socks(connection):
    connection.recv(64)
    connection.sendall(b"\x05\x00")
    request = connection.recv(300)
    connection.sendall(b"\x05\x00\x00\x01\x7f\x00\x00\x01\x00\x00")
    return struct.unpack("!H", request[-2:])[0]


def test_an_http_proxy_with_a_login(cluster, plane):
    with tunnel(plane.port, greet_http) as (port, asked):
        as_user(cluster, {"token": plane.token}, **{"proxy-url": f"http://me:p%40ss%2F%C3%A9@127.0.0.1:{port}"})
    assert (
        asked[0].startswith(f"CONNECT 127.0.0.1:{plane.port}")
        and base64.b64encode("me:p@ss/é".encode()).decode() in asked[0]
    )


def test_a_socks_proxy(cluster, plane):
    with tunnel(plane.port, greet_socks) as (port, asked):
        as_user(cluster, {"token": plane.token}, **{"proxy-url": f"socks5://127.0.0.1:{port}"})
    assert asked[0] == plane.port


@pytest.mark.parametrize(
    ("server", "exceptions", "is_proxied"),
    [
        ("https://api.example.com", "", True),
        ("https://127.0.0.1:6443", "", False),
        ("https://api.example.com", "other.com, .example.com", False),
        ("https://api.notexample.com", "example.com", True),
        ("https://api.example.com:6443", "api.example.com:443", True),
        ("https://192.0.2.7", "192.0.2.0/24", False),
        ("https://api.example.com", "*", False),
    ],
)
def test_which_servers_the_environments_proxy_is_for(monkeypatch, server, exceptions, is_proxied):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", exceptions)
    assert bool(proxy_from_environment(server)) == is_proxied


@pytest.fixture
def in_pod(plane, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(plane.token)
    (tmp_path / "ca.crt").write_bytes(plane.ca_file.read_bytes())
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))


def test_a_pod_uses_its_service_account(cluster, in_pod):
    assert "the pod's service account" in diff(cluster, "--cluster").err


@pytest.mark.audited
@pytest.mark.parametrize("context", ["tset", ""])
def test_an_unknown_context_falls_back_to_nothing(cluster, plane, in_pod, context):
    with cluster.kube.audit() as requests:
        ran = diff(cluster, "--kubeconfig", plane.kubeconfig, "--context", context, code=2)
    assert f"There is no context {context}" in ran.err and requests == []


@pytest.mark.audited
def test_no_cluster_is_touched_unless_one_is_asked_for(cluster, plane, in_pod, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    with cluster.kube.audit() as requests:
        assert "No cluster was changed" in run("apply", cluster.path, code=0).err.splitlines()[-1]
    assert requests == []


def test_clear_errors_for_a_dead_server_a_bad_token_and_a_broken_file(cluster, plane, tmp_path):
    dead = f"https://127.0.0.1:{free_ports(1)[0]}"
    assert f"Cannot reach {dead}" in as_user(cluster, {"token": "x"}, code=2, server=dead).err
    assert "401 Unauthorized" in as_user(cluster, {"token": "wrong"}, code=2).err
    (tmp_path / "broken").write_text("users:\n- user: {token: hunter2\n")
    error = diff(cluster, "--kubeconfig", tmp_path / "broken", "--cluster", code=2).err
    assert "broken:3" in error and "hunter2" not in error
    assert "no current context" in diff(cluster, "--cluster", code=2).err
    assert "--project" in run("diff", cluster.path, "--cluster", code=2).err
