"""A fault stays where it is: in its App, its input or its child process."""

import os
import shutil
import signal
import subprocess

import pytest

from gitops.core import processes
from gitops.reconcile.health.evaluator import Evaluator, OverLimitError
from tests.support import objects as o
from tests.support.kube import eventually
from tests.support.watching import Watching
from tests.support.workspace import COMMAND, run

CM = "ConfigMap"


def apps(space, **manifests):
    space.set(*(o.app(name) for name in manifests))
    for name, documents in manifests.items():
        space.write(f"apps/{name}/all.yaml", *documents)


def test_two_apps_that_disagree_on_an_object_fail_and_keep_theirs(both):
    apps(both, a=[o.numbered(1, "a")], b=[o.numbered(1, "b")], c=[o.numbered(1, "c")])
    both.apply()
    apps(both, a=[o.numbered(2, "b")], b=[o.numbered(1, "b")], c=[o.numbered(2, "c")])
    assert [error["source"] for error in both.apply(code=1).json["errors"]] == [
        "apps/a/all.yaml:1",
        "apps/b/all.yaml:1",
    ]
    assert [both.live(CM, name)["data"]["v"] for name in "abc"] == ["1", "1", "2"]


def test_the_source_itself_may_be_one_side_of_a_conflict(state):
    state.write("own.yaml", o.numbered(1, "own"))
    apps(state, a=[o.numbered(1, "a")], c=[o.numbered(1, "c")])
    state.apply()
    apps(state, a=[o.numbered(2, "own")], c=[o.numbered(2, "c")])
    assert len(state.apply(code=1).json["errors"]) == 2
    assert [state.live(CM, name)["data"]["v"] for name in ("own", "a", "c")] == ["1", "1", "2"]


def test_a_cycle_fails_only_its_app(state):
    cycle = [o.config_map(name, notes={"gitops/depends-on": f"ConfigMap/{other}"}) for name, other in ("pq", "qp")]
    apps(state, a=cycle, c=[o.config_map("c")])
    assert [error["reason"] for error in state.apply(code=1).json["errors"]] == ["Cycle"]
    assert state.names(CM) == {"c"}


def test_an_identical_copy_lasts_as_long_as_either_app_wants_it(both):
    apps(both, a=[o.config_map("shared")], b=[o.config_map("shared"), o.config_map("b")])
    both.apply()
    uid = both.uid(CM, "shared")
    assert both.run("destroy", "--only", "a", code=1).holds == {both.id(CM, "shared"): "MayHaveMoved"}
    apps(both, a=[o.config_map("a")], b=[o.config_map("shared"), o.config_map("b")])
    both.apply()
    assert both.uid(CM, "shared") == uid
    both.assert_in_sync()


def test_a_watcher_contacts_no_cluster_that_only_leaves_out(cluster):
    cluster.write("apps/web/a.yaml", o.config_map("a"))
    cluster.committed(o.cluster("here", home=True), o.cluster("elsewhere"), o.app("web", clusters={}))
    with Watching(cluster, "--only", "@here") as watch:
        watch.hears("status", app="web", phase="Ready")
    assert "elsewhere" not in str(watch.events)


def test_an_account_that_cannot_read_kube_system_still_checks_the_cluster(cluster):
    resources = ["configmaps", "leases", "namespaces"]
    token = cluster.kube.account(cluster.name, "team", [{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}])
    narrow = "--kubeconfig", cluster.kube.plane.write_kubeconfig(f"{cluster.name}-team", {"token": token})
    cluster.set(o.config_map("a"))
    run("init", cluster.path, *cluster.flags, "--record-namespace", cluster.name, code=0)
    cluster.diff(*narrow)
    config = (cluster.path / "gitops.yaml").read_text()
    cluster.write("gitops.yaml", config.replace("namespaceId: ", "namespaceId: other-"))
    assert "points to another" in cluster.diff(*narrow, code=2).out
    cluster.write("gitops.yaml", config.replace("namespaceId: ", "# "))
    assert "add namespaceId: " in cluster.diff(*narrow, code=2).out
    cluster.apply()
    cluster.diff(*narrow, code=0)


def test_a_chart_that_fills_the_memory_is_refused_by_name(state, monkeypatch):
    monkeypatch.setattr("gitops.render.helm.program.TEMPLATES", processes.TEMPLATES._replace(gibibytes=1))
    state.chart("web", {"a.yaml": "{{ until 400000000 | len }}"})
    assert "web/Chart.yaml:1: helm needs more than its limit of 1 GiB" in state.diff(code=2, output="text").err


def test_a_chart_that_loops_is_refused_by_name(state, monkeypatch):
    monkeypatch.setattr("gitops.render.helm.program.TEMPLATES", processes.TEMPLATES._replace(processor_seconds=1))
    state.chart("web", {"a.yaml": "{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}"})
    assert "web/Chart.yaml:1: helm was killed: it used up its 1 s" in state.diff(code=2, output="text").err


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_renderer_and_its_children_end_with_gitops(folder, tmp_path, monkeypatch, number):
    script = folder.write(
        ".bin/kustomize", f'#!/bin/sh\n[ "$1" = build ] || exit 0\nsleep 600 &\necho $! >{tmp_path}/pid\nwait\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{script.parent}:{os.environ['PATH']}")
    folder.kustomization("", resources=[folder.set(o.config_map("a")).name])
    with subprocess.Popen([*COMMAND, "render", folder.path], stderr=subprocess.DEVNULL) as process:
        pid = eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text().strip())
        process.send_signal(number)
    eventually(lambda: subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True).stdout[:1] in (b"", b"Z"))


def test_a_shared_object_belongs_to_each_of_its_apps(cluster):
    shared = o.deployment("db", {"replicas": 1})
    apps(cluster, a=[shared], b=[shared, o.config_map("b")], c=[o.config_map("c")], d=[o.config_map("d")])
    cluster.set(o.app("a"), o.app("b"), o.app("c", dependsOn=["b"]), o.app("d"))
    cluster.apply("--only", "b")
    assert cluster.names("Deployment.apps") == {"db"}
    cluster.apply("--only", "d", "--wait", "--timeout", "1s", code=0)
    cluster.apply("--only", "a", code=0)
    cluster.apply("--timeout", "1s", code=1)
    assert cluster.names(CM) == {"b", "d"}
    cluster.run("status", "--only", "b", code=1)


def test_an_app_may_share_an_object_with_one_that_it_depends_on(state):
    apps(state, a=[o.config_map("shared"), o.config_map("a")], b=[o.config_map("shared"), o.config_map("b")])
    state.set(o.app("a", dependsOn=["b"]), o.app("b"))
    state.apply()
    assert state.names(CM) == {"a", "b", "shared"}


def test_a_shared_object_waits_for_the_approval_of_either_app(cluster):
    apps(cluster, a=[o.config_map("shared"), o.config_map("a")], b=[o.config_map("shared")])
    cluster.committed(o.app("a"), o.app("b", approval="manual"))
    assert cluster.run("apply").holds == {cluster.id(CM, "shared"): "Approval"}
    assert cluster.names(CM) == {"a"}


def test_two_charts_may_have_an_identical_object(cluster):
    for name in "ab":
        cluster.chart(name, {"shared.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: shared}}"})
    cluster.set(*(o.app(name, {"path": name}) for name in "ab"))
    cluster.apply()
    uid = cluster.uid(CM, "shared")
    cluster.assert_in_sync()
    cluster.diff("--only", "b", code=0)
    shutil.rmtree(cluster.path / "a")
    cluster.set(o.app("b", {"path": "b"}))
    cluster.apply()
    assert cluster.uid(CM, "shared") == uid
    assert cluster.live(CM, "shared")["metadata"]["annotations"]["meta.helm.sh/release-name"] == "b"
    cluster.assert_in_sync()


def test_a_rule_that_keeps_exceeding_its_limit_is_not_run_for_every_object():
    numbers, evaluator, finals = list(range(300)), Evaluator("cel_worker.py"), []
    rule = f"{numbers}.all(a, {numbers}.all(b, {numbers}.all(c, {numbers}.all(d, a + b + c + d >= 0))))"
    for uid in "abcde":
        with pytest.raises(OverLimitError) as caught:
            evaluator.call(rule, {"metadata": {"uid": uid, "resourceVersion": "1"}})
        finals.append(caught.value.is_final)
    assert finals == [True, True, True, False, False]
    assert evaluator.call("true", {"metadata": {}})["result"] is True
