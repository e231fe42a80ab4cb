"""A canary value in a Secret reaches no output, whoever quotes it."""

import base64
import os
import signal
import subprocess
from pathlib import Path

import pytest

from gitops.sources.temp_files import remove_abandoned_secrets, temp_folder
from tests.support import objects as o
from tests.support.kube import eventually
from tests.support.programs import program
from tests.support.proxy import Fault
from tests.support.servers import Hooks
from tests.support.watching import Watching
from tests.support.workspace import COMMAND

CANARY = "canary-4711"


def assert_hidden(*shown):
    text = str(shown)
    assert CANARY not in text and base64.b64encode(CANARY.encode()).decode() not in text


@pytest.mark.parametrize("secret_is_in_git", [True, False])
def test_a_value_that_an_operator_quotes_is_hidden_everywhere(cluster, secret_is_in_git):
    secret = o.secret("login", {"password": CANARY}, namespace=cluster.name)
    if not secret_is_in_git:
        cluster.kube.create(secret)
    id, quote = cluster.id(f"Widget.{cluster.group}", "main"), f"cannot reach postgres://app:{CANARY}@db"
    with Hooks() as hooks:
        cluster.configure(notify=[{"url": f"{hooks.url}/json"}])
        cluster.committed(o.crd(cluster.group), o.widget(cluster.group, "main"), *[secret] * secret_is_in_git)
        cluster.apply()
        condition = {"type": "Ready", "status": "False", "reason": "Refused", "message": quote}
        uid = cluster.kube.patch(id, {"status": {"conditions": [condition]}}, subresource="status")["metadata"]["uid"]
        about = {"kind": "Widget", "namespace": cluster.name, "name": "main", "uid": uid}
        event = {"involvedObject": about, "type": "Warning", "reason": "Refused", "message": f"still {quote}"}
        cluster.kube.create(o.manifest("v1", "Event", "refused", namespace=cluster.name, **event))
        shown = [cluster.apply("--wait", "--timeout", "0.3s", code=1), cluster.about("why", id)]
        shown += [cluster.run(command) for command in ("status", "graph")]
        assert all("postgres://app:(hidden)@db" in ran.out for ran in shown) and "still cannot" in shown[1].out
        with Watching(cluster, "--wait", "--timeout", "0.3s", "--listen", "127.0.0.1:0") as watch:
            watch.hears("status", phase="Error")
            watch.until(lambda: b"(hidden)@db" in watch.call("/api/status").data and hooks.calls)
            pages = [watch.call(path).data for path in ("/api/status", "/api/graph", f"/api/object?id={id}")]
    stored = [cluster.kube.list(kind, "gitops-system") for kind in ("ConfigMap", "Event")]
    assert_hidden(shown, cluster.run("history"), watch.events, watch.errors, pages, hooks.calls, stored)


@pytest.mark.parametrize("command", ["diff", "apply"])
def test_a_value_that_a_webhook_quotes_about_another_object_is_hidden(cluster, proxy, command):
    cluster.set(o.secret("login", {"password": CANARY}), o.config_map("refused"))
    denial = {"kind": "Status", "code": 400, "reason": "BadRequest", "message": f"denied: {CANARY} is weak"}
    proxy.spoil(lambda request: request.method == "PATCH" and "refused" in request.path, Fault(400, body=denial))
    ran = cluster.run(command)
    assert "denied: (hidden) is weak" in ran.out
    assert_hidden(ran)


def test_a_secret_inside_a_custom_resource_is_masked(both):
    def write(*secrets):
        both.set(o.crd(both.group), o.widget(both.group, "set", {"resources": [o.config_map("a"), *secrets]}))

    shown = []
    for secrets in ([f"{CANARY}-1"], [f"{CANARY}-2"], [], [f"{CANARY}-3"]):
        write(*(o.secret("login", {"password": value}) for value in secrets))
        shown += [both.diff(), both.diff(output="markdown"), both.run("render"), both.apply()]
    assert_hidden(shown, both.state and both.state.read_text())


def test_a_plain_secret_that_kustomize_quotes_is_hidden(state):
    state.kustomization("", secretGenerator=[{"name": "login", "literals": [f"k={CANARY}", f"k={CANARY}"]}])
    ran = state.diff(code=2)
    assert "kustomize failed" in ran.err
    assert_hidden(ran)


def test_values_for_helm_are_in_no_named_file_and_a_killed_run_is_cleaned_up(state, seal, tmp_path, monkeypatch):
    state.chart("db", {"a.yaml": o.templated("a", k=".Values.password")})
    seal(state.write("db-values.yaml", {"password": CANARY}))
    state.set(o.app("db", {"path": "db"}, valuesFrom=[{"file": "db-values.yaml"}]))
    (slow := tmp_path / "bin/helm").parent.mkdir()
    slow.write_text(f'#!/bin/sh\npwd >>{tmp_path}/rendering; sleep 60; exec {program("helm")} "$@"\n')
    slow.chmod(0o700)
    environment = os.environ | {"PATH": f"{slow.parent}:{os.environ['PATH']}"}
    command = [*COMMAND, "apply", state.path, *state.flags]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL, start_new_session=True) as running:
        try:
            log = tmp_path / "rendering"
            folders = eventually(lambda: log.exists() and len(found := log.read_text().split()) == 2 and found)
            files = [path.read_bytes() for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
        finally:
            os.killpg(running.pid, signal.SIGKILL)
    assert files
    assert_hidden(files)
    state.apply()
    assert not any(map(os.path.exists, folders))


def test_the_secret_folder_of_a_live_run_is_not_removed():
    with temp_folder({"key": b"value"}, is_secret=True) as folder:
        remove_abandoned_secrets()
        assert (folder / "key").exists()
    assert not folder.exists()


def test_a_value_that_go_has_quoted_and_this_run_rotates_is_hidden(cluster):
    def write(password):
        cluster.set(o.crd(cluster.group), o.widget(cluster.group, "main"), o.secret("login", {"password": password}))

    write(f"{CANARY}&more")
    cluster.apply()
    condition = {"type": "Ready", "status": "False", "reason": "Refused", "message": f'sent "{CANARY}\\u0026more"'}
    cluster.kube.patch(
        cluster.id(f"Widget.{cluster.group}", "main"), {"status": {"conditions": [condition]}}, subresource="status"
    )
    write("the new one")
    ran = cluster.apply("--wait", "--timeout", "0.3s", code=1)
    assert 'sent "(hidden)"' in ran.err
    assert_hidden(ran, cluster.kube.list("ConfigMap", "gitops-system"))


@pytest.mark.parametrize("source", [{"literals": [f"password:{CANARY}"]}, {"envs": ["a.env"]}])
def test_a_mistake_in_a_secret_generator_is_reported_without_its_value(state, source):
    state.kustomization("", secretGenerator=[{"name": "login", **source}])
    state.write("a.env", f"A={CANARY}".encode() + b"\xff\n")
    ran = state.diff(code=2)
    assert "kustomize failed" in ran.err and " ".join(map(str, CANARY.encode())) not in ran.err
    assert_hidden(ran)
