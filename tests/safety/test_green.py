"""Whatever fails or hangs, `status`, the page, the metrics and the log agree, and none of them is green."""

import json
import random
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest

from tests.support import effort
from tests.support import objects as o
from tests.support.archives import manifest, tar
from tests.support.git_server import GitServer
from tests.support.kube import eventually
from tests.support.proxy import Fault
from tests.support.watching import Watching
from tests.support.workspace import Folder


class Relay:
    """Passes TCP connections on, or resets them, or accepts them and then says nothing."""

    def __init__(self, upstream):
        self._upstream, self._server, self._held = upstream, socket.create_server(("127.0.0.1", 0)), []
        self.port, self.fault = self._server.getsockname()[1], ""
        threading.Thread(target=self._accept, daemon=True).start()

    def mend(self):
        self.fault = ""
        while self._held:
            self._held.pop().close()

    def close(self):
        self.mend()
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept(self):
        with suppress(OSError):
            while client := self._server.accept()[0]:
                if self.fault == "hang":
                    self._held.append(client)
                elif self.fault == "reset":
                    client.close()
                else:
                    self._upstream(client)


def to_port(port):
    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def connect(client):
        server = socket.create_connection(("127.0.0.1", port))
        for pair in ((client, server), (server, client)):
            threading.Thread(target=copy, args=pair, daemon=True).start()

    return connect


def to_program(*command):
    def connect(client):
        threading.Thread(target=subprocess.Popen(command, stdin=client, stdout=client).wait, daemon=True).start()
        client.close()

    return connect


@pytest.fixture
def relay():
    relays = []
    yield lambda upstream: relays.append(Relay(upstream)) or relays[-1]
    for each in relays:
        each.close()


def verdicts(watch):
    """Whether the metrics, the page and the log say that all is well."""
    phases = {line["app"]: line["phase"] for line in watch.said("status")}
    return (
        b"\ngitops_ok 1" in watch.call("/metrics").data,
        json.loads(watch.call("/api/status").data)["ok"],
        set(phases.values()) == {"Ready"},
    )


@contextmanager
def green_watcher(space, source=None):
    with Watching(space, "--listen", "127.0.0.1:0", "--interval", "1s", source=source) as watch:
        watch.until(lambda: all(verdicts(watch)))
        yield watch


def assert_says_it_cannot_fetch(watch):
    watch.until(lambda: not any(verdicts(watch)))
    watch.until(lambda: b"The last good fetch was less than a minute ago" in watch.call("/api/status").data)
    assert "cannot be fetched" in watch.said("error")[-1]["message"]


@pytest.mark.parametrize("scheme", ["git", "https", "ssh"])
def test_a_git_server_that_hangs_is_not_green_before_or_after_a_restart(cluster, relay, tmp_path, monkeypatch, scheme):
    cluster.committed(o.config_map("a"))
    with GitServer(tmp_path) as server:
        if scheme == "https":
            authority, context = cluster.kube.plane.authority, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            authority.cert_pem.write_to_path(tmp_path / "ca.pem")
            monkeypatch.setenv("GIT_SSL_CAINFO", str(tmp_path / "ca.pem"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
            link = relay(to_port(server.server_port))
        elif scheme == "git":
            link = relay(to_program("git", "daemon", "--inetd", "--export-all", f"--base-path={tmp_path}"))
        else:
            # In place of an SSH client, which would carry the same bytes between Git and the server.
            link = relay(to_program("git", "upload-pack", cluster.path))
            pipe = f"exec 3<>/dev/tcp/127.0.0.1/{link.port}; cat <&0 >&3 2>/dev/null & cat <&3; kill $! 2>/dev/null; :"
            monkeypatch.setenv("GIT_SSH_COMMAND", f"bash -c '{pipe}'")
            monkeypatch.setenv("GIT_SSH_VARIANT", "ssh")
        url = f"{scheme}://127.0.0.1:{link.port}/{cluster.name}"
        with green_watcher(cluster, url) as watch:
            link.fault = "hang"
            assert_says_it_cannot_fetch(watch)
        with Watching(cluster, "--listen", "127.0.0.1:0", "--interval", "1s", source=url) as watch:
            assert_says_it_cannot_fetch(watch)
            cluster.kube.delete(cluster.id("ConfigMap", "a"))
            watch.hears("drift", repaired=True)
            link.mend()
            watch.until(lambda: all(verdicts(watch)))


def test_a_cached_commit_that_is_older_than_the_applied_one_is_not_enforced(cluster, relay, tmp_path):
    link = relay(to_program("git", "daemon", "--inetd", "--export-all", f"--base-path={tmp_path}"))
    url = f"git://127.0.0.1:{link.port}/{cluster.name}"
    cluster.committed(o.config_map("a"))
    cluster.apply(source=url)
    cluster.committed(o.config_map("a"), o.config_map("b"))
    cluster.apply()
    link.fault = "reset"
    with Watching(cluster, source=url) as watch:
        watch.hears("status", phase="Error")
    assert cluster.names("ConfigMap") == {"a", "b"}


FAULTS = [(part, fault) for part in ("registry", "charts", "base") for fault in ("hang", "reset")]
FAULTS += [("api", "500"), ("rule", "slow")]


@pytest.mark.parametrize("seed", range(effort.times(1)))
def test_green_means_checked(cluster, proxy, relay, registry, web, tmp_path, seed):
    files = {
        "web/Chart.yaml": "{apiVersion: v2, name: web, version: 1.0.0}",
        "web/templates/a.yaml": o.templated("chart", a="1"),
    }
    entry = {"name": "web", "version": "1.0.0", "urls": ["web.tgz"]}
    web.files |= {
        "/web.tgz": tar({name: text.encode() for name, text in files.items()}),
        "/index.yaml": json.dumps({"entries": {"web": [entry]}}).encode(),
    }
    layer = "application/vnd.oci.image.layer.v1.tar+gzip", tar({"a.yaml": manifest("artifact")}), None
    registry.push(cluster.name, "v1", [layer])
    base = Folder(tmp_path / "base")
    base.kustomization("", resources=["app.yaml"])
    base.committed(o.config_map("base"))
    with GitServer(tmp_path) as server:
        ports = {"registry": int(registry.host.split(":")[1]), "charts": web.server_port, "base": server.server_port}
        links = {part: relay(to_port(port)) for part, port in ports.items()}
        hosts = {part: f"127.0.0.1:{link.port}" for part, link in links.items()}
        items = list(range(100))
        slow = f"!has(metadata.labels) || {items}.all(a, {items}.all(b, {items}.all(c, {items}.all(d, a + d >= 0))))"
        cluster.configure(health={"rules": [{"apiVersion": "v1", "kind": "Service", "current": slow}]})
        cluster.kustomization("apps/base", resources=[f"http://{hosts['base']}/base//?ref=main"])
        cluster.committed(
            o.service("judged"),
            o.app("artifact", {"oci": {"ref": f"{hosts['registry']}/{cluster.name}:v1"}}, interval="1s"),
            o.app(
                "chart", {"helm": {"repo": f"http://{hosts['charts']}", "chart": "web", "version": "^1"}}, interval="1s"
            ),
            o.app("base", interval="1s"),
        )
        with green_watcher(cluster) as watch:
            for part, fault in random.Random(seed).sample(FAULTS, len(FAULTS)):
                if part in links:
                    links[part].fault = fault
                    assert_says_it_cannot_fetch(watch)
                    if fault == "reset":
                        assert cluster.run("status").code != 0
                    links[part].mend()
                elif part == "api":
                    errors, proxy.rule = len(watch.said("error")), lambda _: Fault(500)
                    watch.until(lambda: verdicts(watch)[:2] == (False, False) and watch.said("error")[errors:])  # noqa: B023
                    proxy.rule = lambda _: None
                else:
                    cluster.kube.patch(cluster.id("Service", "judged"), {"metadata": {"labels": {"a": "b"}}})
                    watch.until(lambda: verdicts(watch)[:2] == (False, False))
                    assert "gitops.yaml:" in (shown := cluster.run("status", code=1).out) and "one second" in shown
                    assert watch.call("/healthz").status == 200
                    cluster.kube.patch(cluster.id("Service", "judged"), {"metadata": {"labels": None}})
                watch.until(lambda: all(verdicts(watch)))


def end_job(space, phase):
    (pod,) = eventually(lambda: space.names("Pod"))
    space.kube.patch(space.id("Pod", pod), {"status": {"phase": phase}}, "kubelet", "status")
    eventually(lambda: not space.names("Job.batch"))


def test_a_watcher_that_restarts_while_a_chart_repository_hangs_says_so_and_repairs(cluster, relay, web):
    files = {
        "web/Chart.yaml": "{apiVersion: v2, name: web, version: 1.0.0}",
        "web/templates/a.yaml": o.templated("chart", a="1"),
    }
    web.files |= {
        "/web.tgz": tar({name: text.encode() for name, text in files.items()}),
        "/index.yaml": json.dumps({"entries": {"web": [{"version": "1.0.0", "urls": ["web.tgz"]}]}}).encode(),
    }
    link = relay(to_port(web.server_port))
    source = {"helm": {"repo": f"http://127.0.0.1:{link.port}", "chart": "web", "version": "^1"}}
    cluster.committed(o.app("chart", source, interval="1s"))
    cluster.apply()
    link.fault = "hang"
    with Watching(cluster) as watch:
        assert "cannot be fetched" in watch.hears("error")["message"]
        cluster.kube.delete(cluster.id("ConfigMap", "chart"))
        eventually(lambda: cluster.names("ConfigMap"))


def drop_events(space):
    space.kube.call("DELETE", f"/api/v1/namespaces/{space.name}/events")


@pytest.mark.parametrize(("phase", "health", "code"), [("Failed", "Degraded", 1), ("Succeeded", "Healthy", 0)])
def test_how_a_job_ended_outlasts_its_ttl_and_its_events(cluster, phase, health, code):
    cluster.committed(o.job("migrate", {"ttlSecondsAfterFinished": 0, "backoffLimit": 0}))
    cluster.apply()
    end_job(cluster, phase)
    eventually(lambda: f'"{health}"' in cluster.run("status").out)
    assert cluster.apply().actions == {}
    drop_events(cluster)
    assert f'"{health}"' in cluster.run("status", code=code).out
    cluster.apply("--wait", code=code)


def test_a_job_whose_end_nothing_saw_is_not_called_healthy(cluster):
    cluster.committed(o.job("migrate", {"ttlSecondsAfterFinished": 100}))
    cluster.apply()
    eventually(lambda: cluster.kube.list("Event", cluster.name))
    cluster.kube.delete(cluster.id("Job.batch", "migrate"))
    assert "deleted before it finished" in cluster.run("status", code=1).out
    drop_events(cluster)
    assert "nothing saw how it ended" in cluster.run("status", code=1).out
    for _ in range(2):
        assert [error["reason"] for error in cluster.apply("--wait", code=1).json["errors"]] == ["UnknownEnding"]
    assert not cluster.names("Job.batch")


def test_a_watcher_does_not_run_a_failed_job_again(cluster):
    cluster.committed(o.job("migrate", {"ttlSecondsAfterFinished": 0, "backoffLimit": 0}))
    with Watching(cluster, "--wait") as watch:
        end_job(cluster, "Failed")
        watch.hears("status", phase="Error")
    assert cluster.diff(code=0).actions == {} and not cluster.names("Job.batch")


def test_a_watcher_that_is_stopped_in_a_wait_does_not_record_ready(cluster):
    cluster.committed(o.deployment("web", {"replicas": 1}))
    with Watching(cluster, "--wait") as watch:
        watch.hears("waiting")
    assert '"Ready"' not in cluster.run("status", code=1).out


def test_a_rule_for_a_kind_without_a_status_counts_in_status(cluster):
    rule = {"apiVersion": "v1", "kind": "ConfigMap", "failed": "true", "current": "false"}
    cluster.write("gitops.yaml", {"health": {"rules": [rule]}})
    cluster.set(o.config_map("a"))
    cluster.apply()
    assert "failed is true" in cluster.run("status", code=1).out


@pytest.mark.parametrize("default", [None, {"observedGeneration": -1}])
def test_an_object_whose_crd_declares_conditions_waits_for_its_controller(cluster, default):
    crd, free = o.crd(cluster.group), {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    fields = {"conditions": {"type": "array", "items": free}, "observedGeneration": {"type": "integer"}}
    status = {"type": "object", "properties": fields} | ({"default": default} if default else {})
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] = status
    cluster.set(crd, o.widget(cluster.group, "main"))
    cluster.apply()
    assert "no controller has reported" in cluster.apply("--wait", "--timeout", "1s", code=1).out
    ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    cluster.kube.patch(cluster.id(f"Widget.{cluster.group}", "main"), ready, subresource="status")
    cluster.apply("--wait")
