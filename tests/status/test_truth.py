"""Incidents in which the status, the log or the history could say something that is no longer, or never was, true."""

import re
import shlex

import pytest

from tests.support import objects as o
from tests.support.agreement import assert_all_agree
from tests.support.git_server import GitServer
from tests.support.kube import eventually
from tests.support.watching import Watching
from tests.support.workspace import run


def rows(space, code=None):
    return {row["app"]: row for row in space.run("status", code=code).json["apps"]}


def history(space):
    return [(run["subject"], run["result"]) for run in space.run("history").json["runs"]]


def two_apps(space, version=1, message="Change", **web):
    space.write("apps/web/a.yaml", o.numbered(version, "web"))
    space.write("apps/db/a.yaml", o.numbered(1, "db"))
    space.set(o.app("web", **web), o.app("db"))
    return space.commit(message)


def test_the_log_does_not_call_the_project_ready_while_an_app_fails(state):
    state.write("apps/web/a.yaml", "kind: [")
    commit = state.committed(o.app("web"), o.numbered(1))
    with Watching(state) as watch:
        watch.hears("status", app="web", phase="Error")
        message = watch.hears("status", app=None, phase="Ready")["message"]
    assert message == f"{state.name}, not counting its Apps, is Ready at {commit[:7]}"


def test_a_removed_app_goes_with_its_objects(state):
    two_apps(state)
    with Watching(state, "--listen", "0") as watch:
        watch.hears("status", app="web", phase="Ready")
        state.remove("apps/web/a.yaml")
        state.committed(o.app("db"))
        watch.hears("removed", app="web")
        assert [(name, row["ok"]) for name, row in assert_all_agree(state, watch).items()] == [("db", True)]


@pytest.mark.parametrize("edit", ["files", "spec", "nothing"])
def test_a_suspended_app_is_behind_once_a_commit_changes_it(state, edit):
    def commit(suspend, version=1, **spec):
        state.write("apps/web/a.yaml", o.numbered(version))
        state.write("apps/web/kustomization.yaml", {"resources": ["a.yaml"]})
        state.write("apps/db/a.yaml", o.numbered(version + len(spec) + 1, "db"))
        web = o.app("web", clusters={}, suspend=suspend, kustomize={"namePrefix": "p-"}, **spec)
        return state.committed(o.cluster("a"), web, o.app("db"))

    first = commit(False)
    state.apply()
    commit(True)
    assert "In sync and healthy, with 1 suspended" in state.run("status", code=0, output="text").out
    commit(True, **{"files": {"version": 2}, "spec": {"namespace": "other"}, "nothing": {"timeout": "1m"}}[edit])
    state.apply()
    web = rows(state, code=int(edit != "nothing"))["web"]
    assert (web["state"], web["revision"], web["attention"]) == ("Suspended", first, False)
    assert (web["behind"] and web["behind"]["commits"]) == (None if edit == "nothing" else 2)
    assert ("1 suspended and behind" in state.run("status", output="text").out) == (edit != "nothing")


def test_a_broken_file_of_apps_gives_only_its_own_error(state):
    two_apps(state)
    state.write("apps/db/a.yaml", o.numbered(1, "web"))
    state.set(o.app("web"), o.app("db", namespace="db"))
    state.apply()
    state.set("{apiVersion: gitops/v1, kind: App, metadata: {name: web, spec: {source: {path: apps/web}}}\n")
    for command in ("status", "apply", "diff"):
        assert [error["source"][:9] for error in state.run(command, code=2).json["errors"]] == ["app.yaml:"]


def test_the_commit_of_an_app_never_goes_back_and_a_group_has_that_of_its_child(state):
    def commit(version, **spec):
        state.write("apps/web/a.yaml", o.numbered(version))
        state.write("platform/web.yaml", o.app("web", clusters={}, **spec))
        return state.committed(o.cluster("a"), o.app("platform", {"path": "platform"}))

    commit(1)
    with Watching(state, "--listen", "0") as watch:
        watch.hears("status", app="web", phase="Ready")
        state.write("README.md", "Hello")
        readme = state.commit()
        watch.until(lambda: {row["revision"] for row in assert_all_agree(state, watch).values()} == {readme})
        held = commit(2, approval="manual")
        watch.hears("rollout", state="Approval")
        for row in assert_all_agree(state, watch).values():
            assert (row["state"], row["revision"], row["behind"]["waiting"]) == ("Approval", readme, held)


def test_without_a_watcher_the_commit_is_the_one_that_was_applied(state):
    first = two_apps(state)
    state.apply()
    state.write("README.md", "Hello")
    state.commit()
    state.apply()
    assert rows(state, code=0)["web"]["revision"] == first
    second = two_apps(state, 2)
    assert (rows(state)["web"]["revision"], rows(state)["web"]["behind"]["commits"]) == (first, 2)
    state.apply()
    assert {(row["revision"], row["behind"]) for row in rows(state).values()} == {(second, None)}


def test_a_held_app_is_never_logged_as_ready_and_the_history_keeps_the_hold(state):
    first = two_apps(state, message="First", approval="manual")
    with Watching(state) as watch:
        watch.hears("status", app="db", phase="Ready")
        watch.hears("rollout", state="Approval")
        assert not watch.said("status", app="web", phase="Ready")
        watch.until(lambda: history(state) == [("First", "held")])
        state.about("approve", "web")
        watch.hears("status", app="web", phase="Ready", applied=first)
        watch.until(lambda: history(state) == [("First", "converged"), ("First", "held")])


@pytest.mark.parametrize("setting", [{"onFailure": "rollback"}, {"wait": True}], ids=["rollback", "wait"])
def test_a_watchers_run_has_not_converged_until_its_workload_is_healthy(cluster, setting):
    cluster.write("apps/web/a.yaml", o.deployment("web", {"replicas": 1}))
    cluster.write("apps.yaml", o.app("web", namespace=cluster.name, **setting))
    cluster.commit()
    with Watching(cluster) as watch:
        watch.until(lambda: cluster.names("Deployment.apps"))
    assert [result for _, result in history(cluster)] in (["waiting"], ["interrupted"])


def test_drift_in_a_paused_object_does_not_rewrite_the_run_that_deployed_it(cluster):
    first = two_apps(cluster, message="First")
    with Watching(cluster) as watch:
        watch.applies(first)
        cluster.about("pause", "web", "--reason", "a test")
        cluster.kube.patch(cluster.id("ConfigMap", "web"), {"data": {"v": "by hand"}})
        watch.until(lambda: ("First", "held") in history(cluster))
    runs = cluster.run("history").json["runs"]
    assert [(run["trigger"], run["result"]) for run in runs] == [("repair", "held"), ("watch", "converged")]


@pytest.mark.parametrize(("version", "left"), [(1, {"a"}), (2, {"a", "old"})], ids=["drift", "drift and a commit"])
def test_deletes_wait_for_a_paused_object_only_if_git_has_changed_it(cluster, version, left):
    cluster.set(o.numbered(1), o.config_map("old"))
    cluster.apply()
    cluster.about("pause", cluster.id("ConfigMap", "a"), "--reason", "a test")
    cluster.kube.patch(cluster.id("ConfigMap", "a"), {"data": {"v": "by hand"}})
    cluster.set(o.numbered(version))
    cluster.apply(code=1)
    assert cluster.names("ConfigMap") == left


def test_an_app_that_helm_has_is_an_error_once_it_differs(cluster):
    cluster.kube.create(
        o.numbered(1, "web")
        | {"metadata": {"name": "web", "namespace": cluster.name, "annotations": {"meta.helm.sh/release-name": "web"}}}
    )
    two_apps(cluster)
    with Watching(cluster) as watch:
        watch.hears("status", app="web", phase="ManagedElsewhere")
        two_apps(cluster, 2)
        watch.hears("status", app="web", phase="Error", reason="ManagedByOtherTool")
        assert not watch.said("status", app="web", phase="Ready")


def test_the_history_has_a_commit_that_an_earlier_step_holds(state):
    state.write("apps/web/a.yaml", o.numbered(1))
    rollout = {"steps": [{"matchLabels": {"ring": "0"}}], "soak": "1h"}
    state.committed(o.cluster("a", {"ring": "0"}), o.cluster("b"), o.app("web", clusters={}, rollout=rollout))
    with Watching(state) as watch:
        (run,) = watch.until(
            lambda: [run for run in state.run("history").json["runs"] if run["clusters"] == ["a", "b"]]
        )
        assert (run["result"], run["counts"]["held"]) == ("held", 1)


def test_a_revert_ends_a_failure_with_nothing_to_write(state):
    two_apps(state, message="First")
    state.apply()
    state.write("apps/web/a.yaml", "a: [")
    state.write("apps/db/b.yaml", o.config_map("more"))
    state.commit("Break")
    state.apply(code=None)
    two_apps(state, message="Revert")
    for _ in range(2):
        state.apply()
        assert history(state) == [("Revert", "converged"), ("Break", "failed"), ("First", "converged")]


@pytest.mark.parametrize("whose", ["project", "app"])
def test_the_error_of_a_git_server_is_the_current_one(state, workspaces, tmp_path, whose):
    (remote := workspaces("state")).committed(o.config_map("a"))
    with GitServer(tmp_path) as server:
        url = f"{server.url}/{remote.name}"
        state.committed(o.app("web", {"git": {"url": url}}, interval="1s"))
        with Watching(state, "--listen", "0", "--interval", "1s", source=url if whose == "project" else None) as watch:
            watch.until(lambda: watch.call("/api/status").json()["ok"])
            for code in (503, 403):
                server.is_down = code
                watch.until(
                    lambda: (
                        set(re.findall(r"error: (\d+)", watch.call("/api/status").data.decode()))
                        == {str(server.is_down)}
                    )
                )
                assert f"error: {code}" in watch.hears("status", phase="Error")["message"]
            server.is_down = False
            watch.until(lambda: watch.call("/api/status").json()["ok"])


def test_a_watcher_of_a_url_counts_the_commits_between_two_polls(state, tmp_path):
    two_apps(state)
    state.git("branch", "live")
    with GitServer(tmp_path) as server:
        source = f"{server.url}/{state.name}"
        with Watching(state, "--listen", "0", "--interval", "1s", "--ref", "live", source=source) as watch:
            watch.hears("status", app="web", phase="Ready")
            for version in (2, 3, 4):
                two_apps(state, version, approval="manual")
            state.git("branch", "-f", "live")
            watch.until(lambda: b'gitops_commits_behind{app="web",cluster=""} 3.0' in watch.call("/metrics").data)


def test_a_delete_that_waits_on_a_finalizer_stays_with_its_commit(cluster):
    def runs():
        return [
            (run["subject"], run["result"], {k: v for k, v in run["counts"].items() if v})
            for run in cluster.run("history").json["runs"][:2]
        ]

    cluster.committed(o.numbered(1), o.claim("data"))
    with Watching(cluster, "--allow-delete") as watch:
        watch.hears("status", phase="Ready")
        claim = cluster.id("PersistentVolumeClaim", "data")
        cluster.kube.patch(claim, {"metadata": {"finalizers": ["example.com/backup"]}})
        cluster.set(o.numbered(1))
        cluster.commit("Drop the claim")
        watch.until(lambda: runs()[:1] == [("Drop the claim", "waiting", {"waiting": 1})])
        assert "the finalizer example.com/backup" in rows(cluster)[None]["cause"]
        cluster.set(o.numbered(2))
        cluster.commit("Edit")
        watch.until(lambda: runs()[0][0] == "Edit")
        cluster.kube.patch(claim, {"metadata": {"finalizers": None}})
        watch.until(
            lambda: runs() == [("Edit", "converged", {"update": 1}), ("Drop the claim", "converged", {"delete": 1})]
        )


def crash(cluster):
    pod = eventually(lambda: cluster.kube.list("Pod", cluster.name))[0]["metadata"]
    container = {"name": "app", "image": "app:1", "imageID": "", "ready": False, "restartCount": 5}
    container["state"] = {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 5m0s restarting"}}
    container["lastState"] = {"terminated": {"reason": "OOMKilled", "exitCode": 137}}
    cluster.kube.patch(
        cluster.id("Pod", pod["name"]), {"status": {"containerStatuses": [container]}}, subresource="status"
    )
    return pod


def test_the_cause_is_the_worst_current_one_and_a_wait_names_it_too(cluster):
    cluster.set(o.deployment("web", {"replicas": 1}), o.service("a-balancer", {"type": "LoadBalancer"}))
    cluster.apply()
    pod = crash(cluster)
    about = {"kind": "Pod", "namespace": cluster.name, "name": pod["name"], "uid": pod["uid"]}
    event = {
        "type": "Warning",
        "reason": "FailedScheduling",
        "message": "no nodes",
        "lastTimestamp": "2020-01-01T00:00:00Z",
    }
    cluster.kube.create(o.manifest("v1", "Event", "old", namespace=cluster.name, involvedObject=about, **event))
    row = rows(cluster)[None]
    cause = "container app keeps crashing, last with exit code 137 (OOMKilled): back-off 5m0s restarting"
    assert (row["state"], row["cause"]) == ("Failing", f"{cluster.id('Pod', pod['name'])}: {cause} (and 1 more)")
    assert "no nodes" not in str(row)
    errors = cluster.apply("--wait", "--timeout", "0.2s", code=1).json["errors"]
    assert sum(f"{pod['name']} is Degraded: {cause}" in error["message"] for error in errors) == 1


def test_the_command_that_status_offers_works_as_it_is_printed(state, monkeypatch):
    def commit(version):
        state.write("apps/web/a.yaml", o.numbered(version))
        return state.committed(o.cluster("a"), o.cluster("b"), o.app("web", clusters={}, approval="manual"))

    monkeypatch.chdir(state.path)
    first = commit(1)
    state.apply(code=None)
    (command,) = re.findall(r"run: gitops (.*)", state.run("status", output="text").out)
    assert shlex.split(command)[:2] == ["approve", "web"]
    run(*shlex.split(command), code=0)
    state.apply()
    assert {row["revision"] for row in state.run("status", code=0).json["apps"] if row["app"]} == {first}


def test_edits_that_were_not_committed_are_not_shown_as_the_commit(state):
    commit = two_apps(state, message="First")
    state.apply()
    state.write("apps/web/a.yaml", o.numbered(2, "web"))
    assert "The working tree has uncommitted edits" in state.run("status", code=1, output="text").out
    assert not any(row["uncommitted"] for row in rows(state).values())
    state.apply()
    assert re.search(rf"web +Healthy +{commit[:7]}\+edits", state.run("status", code=0, output="text").out)
    assert history(state)[0] == ("(with edits) First", "converged")
    state.git("checkout", ".")
    assert rows(state)["web"]["uncommitted"]
    state.apply()
    assert not any(row["uncommitted"] for row in rows(state).values())


def test_the_history_lists_a_deploy_under_the_commit_that_was_deployed(state):
    def commit(version):
        state.write("apps/web/a.yaml", o.numbered(version))
        return state.commit(f"v{version}")

    def newest():
        entry = state.run("history").json["runs"][0]
        return entry["subject"], entry["trigger"], entry["counts"]["update"], entry["clusters"], len(entry["notes"])

    state.set(o.cluster("a"), o.app("web", clusters={}, approval="manual"))
    first = commit(1)
    state.about("approve", "web")
    with Watching(state) as watch:
        watch.hears("status", app="web", phase="Ready")
        second = commit(2)
        commit(3)
        eventually(lambda: history(state)[0] == ("v3", "held"))
        state.about("approve", "web", "--ref", second)
        eventually(lambda: newest() == ("v2", "watch", 1, ["a"], 1))
        state.about("rollback", first, "--only", "web@a")
        eventually(lambda: newest() == ("v1", "rollback", 1, ["a"], 1))
    assert all(not run["counts"]["update"] for run in state.run("history").json["runs"] if run["subject"] == "v3")


def test_a_first_commit_that_does_not_load_is_an_error(state):
    state.committed(o.app("web", unknown="key"))
    assert rows(state, code=2)[None]["state"] == "Error"


def test_clusters_that_are_alike_share_a_column_where_not_all_fit(state, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    state.write("apps/web/a.yaml", o.numbered(1))
    commit = state.committed(*(o.cluster(f"prod-{number}") for number in range(12)), o.app("web", clusters={}))
    state.apply()
    lines = state.run("status", code=0, output="text").out.splitlines()
    assert [line.split() for line in lines if line.startswith("web")] == [["web", "Healthy", commit[:7]]]
