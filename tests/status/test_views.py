import subprocess

import pytest

from tests.support import objects as o
from tests.support.kube import eventually
from tests.support.programs import GRAPHVIZ, folder
from tests.support.watching import Watching

CM, DEPLOYMENT = "ConfigMap", "Deployment.apps"


def shop(space, replicas=0):
    space.write(
        "apps/web/web.yaml", o.config_map("settings"), o.deployment("web", {"replicas": replicas}, o.reads("settings"))
    )
    space.write("apps/db/db.yaml", o.secret("db", {"password": "hunter2"}))
    return space.committed(o.app("web"), o.app("db"))


def rows(ran):
    return {row["app"]: row for row in ran.json["apps"]}


def crashing(cluster):
    pod = eventually(lambda: cluster.kube.list("Pod", cluster.name))[0]["metadata"]
    waiting = {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 5m0s restarting"}}
    state = {"name": "app", "image": "app:1", "imageID": "", "ready": False, "restartCount": 5, "state": waiting}
    cluster.kube.patch(cluster.id("Pod", pod["name"]), {"status": {"containerStatuses": [state]}}, subresource="status")
    about = {"kind": "Pod", "namespace": cluster.name, "name": pod["name"], "uid": pod["uid"]}
    event = {"involvedObject": about, "type": "Warning", "reason": "BackOff", "message": "it exits with 1"}
    cluster.kube.create(o.manifest("v1", "Event", "crash", namespace=cluster.name, **event))
    return cluster.id("Pod", pod["name"])


def test_status_follows_sync_and_a_broken_source_leaves_no_one_blind(both):
    commit = shop(both)
    assert rows(both.run("status", code=1))["web"]["health"] == "Missing"
    both.apply("--wait")
    web = rows(both.run("status", code=0))["web"]
    assert (web["phase"], web["revision"], web["sync"], web["health"]) == ("Ready", commit, "Synced", "Healthy")
    both.write("apps/web/more.yaml", "a: [")
    ran = both.run("status", code=1)
    assert list(rows(ran)) == ["web", "db"] and "apps/web/more.yaml:1" in rows(ran)["web"]["message"]
    both.set("a: [")
    ran = both.run("status", code=2)
    assert rows(ran)["db"]["health"] == "Healthy" and ran.json["errors"][0]["source"] == "app.yaml:1"
    assert "does not load" in both.about("why", "secret/db", output="text").out


def test_the_cause_goes_down_to_the_pod_and_its_event(cluster):
    shop(cluster, replicas=1)
    cluster.apply()
    pod = crashing(cluster)
    ran = cluster.run("status", code=1)
    first, *_, last, event = rows(ran)["web"]["causes"][0]
    assert list(rows(ran)) == ["web", "db"] and first["id"] == cluster.id(DEPLOYMENT, "web")
    assert (last["id"], last["health"], event["event"]) == (pod, "Degraded", "BackOff")
    assert "it exits with 1" in cluster.run("status", output="text").out

    graph = cluster.run("graph", "--id", "deploy/web", code=0).json
    assert [node["id"].partition("/")[0] for node in graph["nodes"]].count("ReplicaSet.apps") == 1
    assert {edge["to"] for edge in graph["edges"]} >= {pod, cluster.id(CM, "settings")}
    assert cluster.id("Secret", "db") not in str(graph)
    assert f"└── {pod}  Degraded" in cluster.run("graph", output="tree").out
    assert cluster.about("why", pod).json["ownedBy"][0]["id"].startswith("ReplicaSet.apps/")


def test_why_names_the_source_the_owner_and_the_field_behind_each_edge(both):
    commit = shop(both)
    both.apply()
    later = both.commit()
    web = both.about("why", "deploy/web").json
    assert (web["source"], web["commit"], web["changedIn"]) == ("apps/web/web.yaml:8", later, commit)
    assert (web["owner"]["project"], web["owner"]["app"]) == (both.name, "web")
    field = "spec.template.spec.containers[0].envFrom[0].configMapRef"
    assert web["needs"] == [{"id": both.id(CM, "settings"), "why": "reference", "field": field}]
    assert both.about("why", "cm/settings").json["neededBy"][0]["field"] == field
    assert "hunter2" not in both.about("why", "db", output="text").out


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("deployments.apps/web", "Needs"),
        ("Deployment/web", "Needs"),
        ("deploy/wbe", "Did you mean Deployment.apps/"),
        ("setings", "Did you mean ConfigMap/"),
        ("web", "could mean ConfigMap/"),
    ],
)
def test_short_forms_and_near_misses(state, name, words):
    shop(state)
    state.write("own.yaml", o.config_map("web"))
    ran = state.about("why", name, code=None, output="text")
    assert words in ran.out + ran.err and ran.code == (0 if words == "Needs" else 2)


def test_why_says_what_is_awaited_held_or_not_ours(cluster):
    cluster.set(o.claim("data"), o.config_map("own"))
    cluster.apply()
    cluster.set(
        o.job("migrate"), o.config_map("own"), o.config_map("late", notes={"gitops/depends-on": "Job.batch/migrate"})
    )
    cluster.apply("--timeout", "0.2s", code=1)
    (awaited,) = cluster.about("why", "late").json["waitingFor"]
    assert awaited["id"] == cluster.id("Job.batch", "migrate") and "to be healthy" in awaited["until"]
    assert "GuardedKind" in cluster.about("why", "pvc/data", output="text").out
    assert "--no-prune" in cluster.about("why", "pvc/data", "--no-prune", output="text").out
    cluster.kube.create(o.config_map("theirs", namespace=cluster.name))
    assert cluster.about("why", cluster.id(CM, "theirs")).json["notes"][0]["reason"] == "NotOurs"


def test_a_name_stays_text_in_dot_and_mermaid(state):
    role = o.manifest("rbac.authorization.k8s.io/v1", "ClusterRole", 'a"] -> <b>\\', rules=[])
    state.set(role, o.config_map("child", owner=role))
    drawn = subprocess.run(
        [folder(GRAPHVIZ) / "dot", "-Tplain"],
        input=state.run("graph", output="dot").out,
        capture_output=True,
        text=True,
    )
    assert [line.split()[0] for line in drawn.stdout.splitlines()] == ["graph", "node", "node", "edge", "stop"]
    mermaid = state.run("graph", output="mermaid").out
    assert "a#34;#93;#32;-#62;#32;#60;b#62;#92;" in mermaid and mermaid.count("-->|owns|") == 1


def test_history_keeps_the_last_fifty_runs_that_changed_something(both):
    for number in range(52 if both.state else 2):
        commit = both.committed(o.numbered(number), o.claim("data"))
        both.apply()
    both.apply()
    both.set(o.numbered(-1))
    both.apply(code=1)
    both.set("a: [")
    held, last, *earlier = both.run("history", code=0).json["runs"]
    assert (held["result"], held["counts"]["held"]) == ("held", 1)
    assert (last["commit"], last["result"], last["counts"]["update"]) == (commit, "converged", 1)
    assert len(earlier) == (48 if both.state else 1) and "1 updated" in both.run("history", output="text").out


def test_history_has_a_run_that_only_failed_and_has_it_once(state):
    state.write("apps/web/a.yaml", o.numbered(1))
    state.committed(o.app("web"))
    with Watching(state, "--interval", "1") as watch:
        watch.hears("status", app="web", phase="Ready")
        state.write("apps/web/a.yaml", "a: [")
        state.commit("Break web")
        watch.until(lambda: len(state.run("history").json["runs"]) > 1)
    with Watching(state) as watch:
        watch.hears("status", app="web", phase="Error")
    failed, first = state.run("history").json["runs"]
    assert (failed["result"], failed["subject"], failed["home"]) == ("failed", "Break web", "(home)")
    assert "apps/web/a.yaml:1" in failed["message"] and "Break web" in state.run("history", output="text").out
    assert first["changes"] == [{"id": state.id(CM, "a"), "action": "create", "result": "done"}]


def test_a_fleet_and_an_asset(state):
    state.write("docs/a.md", "a")
    state.write("platform/web.yaml", o.app("web", clusters={}))
    state.write("apps/web/a.yaml", o.numbered(1))
    state.set(
        o.cluster("a"),
        o.cluster("b"),
        o.app("platform", {"path": "platform"}),
        o.asset("docs", {"name": "site", "prefix": "v1"}),
    )
    state.apply()
    assert rows(state.run("status", code=0))["Asset/docs"]["asset"] == {
        "baseUrl": "https://site.s3.amazonaws.com/v1/",
        "files": [{"path": "a.md", "size": 1, "metadata": {}}],
    }
    (run,) = state.run("history").json["runs"]
    assert (run["clusters"], run["counts"]["create"]) == (["a", "b"], 3)
    assert "could mean" in state.about("why", "cm/a", code=2).err
    assert state.about("why", "cm/a@b").json["owner"]["groups"] == ["platform"]
    state.write("apps/web/a.yaml", o.numbered(2))
    assert rows(state.run("status", code=1))["platform"]["message"] == "App web@a is OutOfSync"
    state.about("pause", "web@b")
    assert state.apply(code=1).holds == {f"{state.id(CM, 'a')}@b": "Paused"}
