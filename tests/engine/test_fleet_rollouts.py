"""Rollouts over three real clusters, with a fake kubelet on each."""

import time
from contextlib import ExitStack
from datetime import datetime

import pytest

from tests.support import objects as o
from tests.support.fleet import Fleet
from tests.support.forge import Forge
from tests.support.kube import eventually, shared_kube
from tests.support.kubelet import Kubelet
from tests.support.watching import Watching
from tests.support.workspace import Folder

pytestmark = pytest.mark.xdist_group("three clusters")
CLUSTERS = ("a", "b", "c")  # In rollout order. The last is the home cluster.
FLAGS = ("--timeout", "6s", "--interval", "1s")


@pytest.fixture(scope="module")
def planes(tmp_path_factory):
    with shared_kube(tmp_path_factory.mktemp("a")) as a, shared_kube(tmp_path_factory.mktemp("b")) as b:
        yield {"a": a, "b": b}


@pytest.fixture
def three(cluster, planes):
    fleet = Fleet(cluster, planes)
    fleet.kubes = {**planes, "c": cluster.kube}
    with ExitStack() as stack:
        for kube in fleet.kubes.values():
            stack.enter_context(Kubelet(kube, cluster.name))
        yield fleet


@pytest.fixture
def forge(tmp_path, monkeypatch):
    with Forge("github", tmp_path) as forge:
        for name, value in forge.environment.items():
            monkeypatch.setenv(name, value)
        yield forge


def commit(fleet, image, soak="1s"):
    """`image` may use `${cluster.name}`."""
    fleet.configure(commitStatus=True)
    fleet.write("apps/web/web.yaml", o.deployment("web", {"replicas": 1}, {"image": "${values.image}"}))
    rollout = {"steps": [{"matchLabels": {"ring": name}} for name in "ab"], "soak": soak}
    app = o.app("web", clusters={}, rollout=rollout, onFailure="rollback", substitute=True, values={"image": image})
    clusters = [
        o.cluster(
            name,
            {"ring": name},
            values={"image": "broken:2" if name == "b" else "app:2"},
            **({"home": True} if name == "c" else {}),
        )
        for name in CLUSTERS
    ]
    return fleet.committed(app, *clusters)


def live(fleet):
    """Each cluster's image, and how many times its Deployment has been written."""
    found = (fleet.on(name, "Deployment.apps").get("web") for name in CLUSTERS)
    return [
        web and (web["spec"]["template"]["spec"]["containers"][0]["image"], web["metadata"]["generation"])
        for web in found
    ]


def states(forge, fleet, commit):
    return [next(iter(forge.states(commit, f"gitops/{fleet.name}/{name}")[-1:]), None) for name in CLUSTERS]


def test_a_bad_image_stops_at_the_canary_and_the_next_commit_rolls_through(three, forge):
    good = commit(three, "app:1")
    with Watching(three.space, *FLAGS, "--listen", "0") as watcher:
        watcher.until(lambda: states(forge, three, good) == ["success"] * 3)
        bad = commit(three, "broken:2")
        assert good[:7] in watcher.hears("rollout", state="RolledBack", cluster="a")["message"]
        watcher.until(lambda: states(forge, three, bad) == ["failure", "pending", "pending"])
        assert forge.states(bad, f"gitops/{three.name}/a") == ["pending", "failure"]
        watcher.until(lambda: "rolled back" in forge.about(bad, f"gitops/{three.name}/a")[-1]["description"])
        assert live(three) == [("app:1", 3), ("app:1", 1), ("app:1", 1)]
        watcher.until(
            lambda: b'gitops_rollout{app="web",cluster="a",state="RolledBack"} 1.0' in watcher.call("/metrics").data
        )
        assert b'gitops_rollbacks_total{app="web",cluster="a"} 1.0' in watcher.call("/metrics").data

        three.kubes["a"].patch(three.id("Deployment.apps", "web"), {"spec": {"replicas": 2}})
        watcher.until(lambda: live(three)[0] == ("app:1", 5))
        fixed = commit(three, "app:3")
        watcher.until(lambda: states(forge, three, fixed) == ["success"] * 3)
        assert live(three) == [("app:3", 6), ("app:3", 2), ("app:3", 2)]


def test_the_watcher_is_killed_at_each_stage(three, forge):
    def until_killed(check):
        with Watching(three.space, *FLAGS) as watcher:
            found = watcher.until(lambda: check(watcher))
            watcher.process.kill()
            watcher.process.wait()
        # This stands in for the seconds that a new leader waits for the Lease to expire.
        for kube in three.kubes.values():
            if kube.get(lease := f"Lease.coordination.k8s.io/gitops-system/gitops.{three.name}"):
                kube.delete(lease)
        return found

    commit(three, "app:1")
    three.apply("--wait")
    bad = commit(three, "broken:2")
    until_killed(lambda _: live(three)[0][0] == "broken:2")
    until_killed(lambda watcher: watcher.said("rollout", state="Progressing", cluster="a"))
    until_killed(lambda _: live(three)[0][0] == "app:1")
    until_killed(
        lambda watcher: watcher.said("rollout", state="RolledBack") and states(forge, three, bad)[0] == "failure"
    )
    assert live(three) == [("app:1", 3), ("app:1", 1), ("app:1", 1)]

    fixed = commit(three, "app:3", soak="8s")

    def soaks(watcher):
        return watcher.said("rollout", state="Soaking", cluster="a")

    ends = until_killed(soaks)[0]["until"]
    time.sleep(1)
    later = until_killed(soaks)[-1]["until"]
    assert later > ends and live(three)[1] == ("app:1", 1)
    until_killed(lambda _: live(three)[1][0] == "app:3")
    assert time.time() >= datetime.fromisoformat(later).timestamp()
    until_killed(lambda _: states(forge, three, fixed) == ["success"] * 3)
    assert live(three) == [("app:3", 4), ("app:3", 2), ("app:3", 2)]


@pytest.mark.parametrize("command", ["apply", "watch"])
def test_a_later_step_that_fails_rolls_back_the_earlier_ones(three, command):
    commit(three, "app:1")
    three.apply("--wait")
    commit(three, "${cluster.values.image}")
    expected = [("app:1", 3), ("app:1", 3), ("app:1", 1)]
    if command == "apply":
        assert "failed on b, so it is rolled back" in three.apply("--wait", "--timeout", "6s", code=1).err
    else:
        with Watching(three.space, *FLAGS) as watcher:
            assert "failed on b" in watcher.hears("rollout", state="RolledBack", cluster="a")["message"]
            eventually(lambda: live(three) == expected)
    three.apply("--wait", code=1)
    assert live(three) == expected
    rows = {row["cluster"]: row["reason"] for row in three.run("status", code=1).json["apps"]}
    assert rows == {"a": "RolledBack", "b": "RolledBack", "c": "Rollout"}


@pytest.mark.parametrize("where", ["remote", "disk"])
def test_a_failure_with_no_new_commit_rolls_back_only_the_clusters_that_got_it(three, tmp_path, where):
    remote = Folder(tmp_path / "remote")

    def publish(image):
        web = o.deployment("web", {"replicas": 1}, {"image": image})
        return remote.committed(web) if where == "remote" else three.write("apps/web/web.yaml", web)

    publish("app:1")
    source = {"git": {"url": f"file://{remote.path}", "ref": "main"}} if where == "remote" else None
    rollout = {"steps": [{"matchLabels": {"ring": name}} for name in "ab"]}
    clusters = [o.cluster(name, {"ring": name}, **({"home": True} if name == "c" else {})) for name in CLUSTERS]
    three.committed(o.app("web", source, clusters={}, rollout=rollout, onFailure="rollback"), *clusters)
    for image, code in (("app:1", 0), ("app:2", 0), ("broken:3", 1)):
        publish(image)
        three.apply("--wait", "--timeout", "6s", code=code)
    assert live(three)[1:] == [("app:2", 2)] * 2
    # An uncommitted edit cannot be returned to.
    assert live(three)[0][0] == ("app:2" if where == "remote" else "broken:3")
    publish("app:4")
    three.apply("--wait", "--timeout", "6s")
    assert [image for image, _ in live(three)] == ["app:4"] * 3


def test_dev_staging_and_production_run_three_versions(three):
    def push(image):
        three.write("apps/web/web.yaml", o.deployment("web", {"replicas": 1}, {"image": image}))
        approvals = zip(CLUSTERS, ("automatic", "manual", "manual"), strict=True)
        clusters = [
            o.cluster(name, values={"approval": approval}, **({"home": True} if name == "c" else {}))
            for name, approval in approvals
        ]
        app = o.app("web", clusters={}, approval="${cluster.values.approval}", onFailure="rollback")
        return three.committed(app, *clusters)

    def runs(*images):
        watcher.until(lambda: [found and found[0] for found in live(three)] == list(images))

    def promote(source, target, code=0):
        return three.about("promote", "web", "--from", source, "--to", target, code=code)

    def promoted(source, target):
        return watcher.until(lambda: promote(source, target, code=None).json.get("approved"))[0]["commit"]

    first = push("app:1")
    with Watching(three.space, *FLAGS) as watcher:
        runs("app:1", None, None)
        assert "no commit of it is deployed there" in promote("b", "c", code=2).err
        assert promoted("a", "b") == promoted("b", "c") == first
        runs("app:1", "app:1", "app:1")
        second = push("app:2")
        runs("app:2", "app:1", "app:1")
        assert promoted("a", "b") == second
        third = push("app:3")
        runs("app:3", "app:2", "app:1")
        rows = three.run("status", code=1).json["apps"]
        assert {row["cluster"]: row["revision"] for row in rows} == {"a": third, "b": second, "c": first}
        watcher.hears("status", cluster="a", phase="Ready", applied=third)  # Only then will a rollback return to it.
        push("broken:4")
        runs("broken:4", "app:2", "app:1")
        assert "cannot be promoted" in promote("a", "b", code=2).err
        assert promoted("b", "c") == second
        watcher.hears("rollout", state="RolledBack", cluster="a")
        runs("app:3", "app:2", "app:2")
    assert f"admin approved App web@c at {second[:7]}" in three.run("history", output="text").out
