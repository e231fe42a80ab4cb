"""A damaged cache, a slow remote, an outage or a signal needs no help from anyone."""

import os
import shutil
import signal
import subprocess
import threading
from types import SimpleNamespace

import pytest

from gitops.errors import StorageError
from gitops.inventory.notes import Notes
from gitops.watch.liveness import report_dead_threads
from tests.support import objects as o
from tests.support.faults import CACHE_FAULTS, Stall
from tests.support.kube import eventually
from tests.support.proxy import Fault
from tests.support.watching import Watching
from tests.support.workspace import COMMAND, Folder, run

CM = "ConfigMap"


@pytest.fixture
def remote(tmp_path):
    remote = Folder(tmp_path / "remote")
    remote.committed(o.numbered(1, "theirs"))
    return remote


def value(space, name="a"):
    return (space.live(CM, name) or {"data": {"v": None}})["data"]["v"]


@pytest.mark.parametrize("fault", CACHE_FAULTS)
def test_every_cache_is_rebuilt(state, remote, web, tmp_path, fault):
    web.files["/a.yaml"] = b"{apiVersion: v1, kind: ConfigMap, metadata: {name: fetched}, data: {v: '1'}}"
    state.chart("apps/chart", {"a.yaml": o.templated("rendered", v=".Values.v")}, {"v": "1"})
    git, http = {"git": {"url": remote.path.as_uri()}}, {"http": {"url": f"{web.url}/a.yaml"}}
    apps = [o.app("git", git), o.app("http", http), o.app("chart")]
    state.committed(o.numbered(1), *apps)
    state.apply(source=state.path.as_uri())
    CACHE_FAULTS[fault](tmp_path / "cache")
    assert state.apply(source=state.path.as_uri()).actions == {}
    CACHE_FAULTS[fault](tmp_path / "cache")
    state.committed(o.numbered(2), *apps)
    remote.committed(o.numbered(2, "theirs"))
    assert state.apply(source=state.path.as_uri()).actions == {state.id(CM, name): "update" for name in ("a", "theirs")}


@pytest.mark.parametrize("name", ["fix\u2028login", "a\x85b", "caf\udce9", "-dash", "1.x", "with'quote", "a\xa0b"])
def test_any_legal_ref_name_can_be_fetched(state, name):
    state.git("update-ref", f"refs/heads/{name}", state.committed(o.numbered(1)))
    state.committed(o.numbered(2))
    state.apply(f"--ref={name}", source=state.path.as_uri())
    assert value(state) == "1"
    state.apply(source=state.path.as_uri())
    assert value(state) == "2"


@pytest.mark.parametrize("broken", ["app.yaml", "gitops.yaml"])
def test_a_new_pod_enforces_the_last_good_commit(cluster, tmp_path, broken):
    cluster.configure(exclude=["docs"])
    cluster.committed(o.numbered(1))
    cluster.apply(source=cluster.path.as_uri())
    for text in ("kind: [", "kind: [["):
        cluster.write(broken, text)
        cluster.commit()
    shutil.rmtree(tmp_path / "cache")
    cluster.kube.delete(cluster.id(CM, "a"))
    with Watching(cluster, source=cluster.path.as_uri()) as watch:
        watch.hears("status", phase="Error")
        watch.until(lambda: value(cluster) == "1")


def test_a_slow_app_delays_neither_drift_repair_nor_other_commits(cluster, remote, tmp_path, monkeypatch):
    app, stall = o.app("slow", {"git": {"url": remote.path.as_uri()}}), Stall(tmp_path, monkeypatch)
    cluster.committed(o.numbered(1))
    with Watching(cluster) as watch:
        watch.hears("status", phase="Ready")
        with stall:
            cluster.committed(o.numbered(2), app)
            watch.hears("status", app="slow", phase="Processing", reason="Pending")
            watch.until(lambda: value(cluster) == "2")
            cluster.kube.delete(cluster.id(CM, "a"))
            watch.hears("drift", repaired=True)
        watch.hears("status", app="slow", phase="Ready")
        assert value(cluster, "theirs") == "1" and not watch.said("error")


def test_drift_is_repaired_while_the_source_itself_is_slow_to_render(cluster, remote, tmp_path, monkeypatch):
    remote.kustomization("", resources=["app.yaml"])
    remote.commit()
    stall = Stall(tmp_path, monkeypatch)
    cluster.committed(o.numbered(1))
    with Watching(cluster) as watch:
        watch.hears("status", phase="Ready")
        with stall:
            cluster.kustomization("overlay", resources=[f"{remote.path.as_uri()}//?ref=main"])
            commit = cluster.commit()
            watch.until(stall.is_reached)
            cluster.kube.delete(cluster.id(CM, "a"))
            watch.hears("drift", repaired=True)
        watch.applies(commit)
        assert cluster.names(CM) == {"a", "theirs"}


@pytest.mark.parametrize(("command", "code"), [("apply", 2), ("watch", 0)])
@pytest.mark.parametrize("slow", ["source", "app"])
def test_sigterm_ends_a_fetch(state, remote, tmp_path, monkeypatch, command, code, slow):
    state.committed(o.app("slow", {"git": {"url": remote.path.as_uri()}}))
    source = state.path.as_uri() if slow == "source" else state.path
    with (
        Stall(tmp_path, monkeypatch) as stall,
        subprocess.Popen([*COMMAND, command, source, *state.flags], stderr=subprocess.PIPE, text=True) as running,
    ):
        eventually(stall.is_reached)
        running.terminate()
        assert running.wait(20) == code and "Traceback" not in running.stderr.read()


def test_a_poll_that_cannot_even_start_git_is_retried(state, tmp_path, monkeypatch):
    first = state.committed(o.numbered(1))
    (link := tmp_path / "bin/git").parent.mkdir()
    link.symlink_to(shutil.which("git"))
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(link.parent))
        watch = Watching(state, "--interval", "0.2s", source=state.path.as_uri())
    with watch:
        watch.applies(first)
        link.rename(tmp_path / "git")
        watch.hears("error")
        (tmp_path / "git").rename(link)
        watch.pushes(o.numbered(2))


def test_an_outage_is_logged_and_fails_readiness_though_nothing_is_due(cluster, proxy):
    cluster.committed(o.numbered(1))
    with Watching(cluster, "--listen", "127.0.0.1:0", "--interval", "1h") as watch:
        watch.until(lambda: watch.call("/readyz").status == 200)
        proxy.rule = lambda request: Fault()
        watch.hears("error", reason="TargetUnavailable")
        assert (watch.call("/readyz").status, watch.call("/healthz").status) == (503, 200)
        proxy.rule = lambda request: None
        watch.until(lambda: watch.call("/readyz").status == 200)


def test_a_thread_that_dies_is_reported(monkeypatch):
    monkeypatch.setattr(threading, "excepthook", threading.excepthook)
    logged = []
    recorder = SimpleNamespace(problems=lambda topic, problems: logged.extend(problems))
    state = SimpleNamespace(inbox=SimpleNamespace(stop=threading.Event()), recorder=recorder, dead_thread="")
    report_dead_threads(state)
    (thread := threading.Thread(target=lambda: {}["s3cret"], name="fetch")).start()
    thread.join()
    assert "fetch died of KeyError" in state.dead_thread == logged[0].message and "s3cret" not in state.dead_thread


def test_a_webhook_that_reaches_a_standby_wakes_the_leader(cluster, monkeypatch):
    monkeypatch.setenv("GITOPS_WEBHOOK_SECRET", "shared")
    first, url = cluster.committed(o.numbered(1)), cluster.path.as_uri()
    with Watching(cluster, "--interval", "1h", source=url) as leader:
        leader.applies(first)
        with Watching(cluster, "--interval", "1h", "--listen", "127.0.0.1:0", source=url) as standby:
            standby.hears("leader", leader=False)
            commit = cluster.committed(o.numbered(2))
            assert standby.call("/webhook", "POST", headers={"X-Gitlab-Token": "shared"}).status == 202
            leader.applies(commit)
    assert not cluster.get(f"{CM}/gitops-system/gitops.{cluster.name}.push")


def test_a_note_is_not_saved_over_a_change_that_its_writer_has_not_read():
    stored = {}
    target = SimpleNamespace(
        update_note=lambda project, role, name, edit: stored.update({name: edit(stored.get(name))})
    )
    notes, first, second = Notes("role", dict, 1, "A note"), {"format": 1, "by": "a"}, {"format": 1, "by": "b"}
    notes.save(target, "shop", "name", None, first)
    with pytest.raises(StorageError, match="another writer"):
        notes.save(target, "shop", "name", None, second)
    notes.save(target, "shop", "name", first, second)
    assert notes.decode(stored["name"]) == second


def test_forget_is_refused_while_an_apply_holds_the_lock(cluster):
    cluster.set(o.job("never"))
    with cluster.spawn("apply", "--wait") as running:
        try:
            next(line for line in running.stderr if "aiting" in line)
            assert cluster.forget("edge", code=2).json["errors"][0]["reason"] == "Locked"
        finally:
            running.send_signal(signal.SIGTERM)


def aliases(levels):
    rows = ["a0: &a0 [x, x, x, x, x, x, x, x, x]"]
    rows += [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, levels)]
    return "apiVersion: example.com/v1\nkind: Thing\nmetadata: {name: a}\nspec:\n" + "".join(
        f"  {row}\n" for row in rows
    )


@pytest.mark.parametrize("levels", [7, 10])
@pytest.mark.parametrize("place", ["resource", "patch", "values"])
def test_an_alias_bomb_never_reaches_a_renderer(folder, tmp_path, monkeypatch, place, levels):
    for name in ("helm", "kustomize"):
        (tmp_path / name).write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    if place == "values":
        folder.chart("web", {})
        folder.write("web/values.yaml", aliases(levels))
    elif place == "patch":
        folder.kustomization("web", patches=[{"patch": aliases(levels)}])
    else:
        folder.kustomization("web", resources=["thing.yaml"])
        folder.write("web/thing.yaml", aliases(levels))
    assert "limit" in run("diff", folder.path, code=2).err and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("files", [1, 100])
def test_the_alias_limit_covers_a_whole_source(folder, files):
    documents = [aliases(5).replace("name: a", f"name: a{number}") for number in range(100)]
    for number in range(files):
        folder.write(f"{number}.yaml", *documents[number::files])
    assert "aliases expand this source" in run("diff", folder.path, code=2).err


@pytest.mark.parametrize("settings", [{}, {"onFailure": "rollback"}])
def test_a_new_watcher_enforces_what_a_broken_app_last_deployed(cluster, settings):
    cluster.write("apps/web/a.yaml", o.numbered(1))
    cluster.committed(o.app("web", **settings))
    cluster.apply("--ref", "HEAD")
    cluster.write("apps/web/a.yaml", "a: [")
    cluster.commit()
    with Watching(cluster) as watch:
        watch.hears("status", app="web", phase="Error")
        cluster.kube.delete(cluster.id("ConfigMap", "a"))
        assert watch.hears("drift")["repaired"]
    assert cluster.live("ConfigMap", "a")["data"] == {"v": "1"}
