"""Windows, approvals and automatic rollback, under `apply`."""

import json

import pytest

from tests.support import objects as o
from tests.support.kubelet import Kubelet
from tests.support.watching import Watching
from tests.support.workspace import run

FREEZE = [{"kind": "deny", "schedule": "0 0 * * *", "duration": "25h"}]
NEW_YEAR = [{"kind": "allow", "schedule": "0 0 1 1 *", "duration": "1s"}]
WAIT = ("--wait", "--timeout", "3s")


def web(image, **rest):
    return o.deployment("web", {"replicas": 1}, {"image": image}, **rest)


def image(space):
    return space.live("Deployment.apps", "web")["spec"]["template"]["spec"]["containers"][0]["image"]


def value(space, name="a"):
    return space.live("ConfigMap", name)["data"]["v"]


def row(space, app=None, code=1):
    return next(row for row in space.run("status", code=code).json["apps"] if row["app"] == app)


def notes(space):
    return [note for run in space.run("history").json["runs"] for note in run["notes"]]


def two_apps(space, shop, other=1, **settings):
    space.write("apps/shop/a.yaml", *shop)
    space.write("apps/other/b.yaml", o.numbered(other, "b"))
    return space.committed(o.app("shop", **settings), o.app("other"))


@pytest.fixture
def running(cluster):
    with Kubelet(cluster.kube, cluster.name):
        yield cluster


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"onFailure": "undo"}, "onFailure must be rollback or stop"),
        ({"approval": True}, "approval must be manual or automatic"),
        ({"windows": [{**FREEZE[0], "schedule": "0 25 * * *"}]}, "bad hour"),
        ({"windows": [{**FREEZE[0], "schedule": "0 0 30 2 *"}]}, "bad day-of-month"),
        ({"windows": [{**FREEZE[0], "schedule": "Fridays"}]}, "five fields"),
        ({"windows": [{**FREEZE[0], "timeZone": "Europe/Olso"}]}, "Did you mean Europe/Oslo?"),
        ({"windows": [{**FREEZE[0], "timeZone": "../x"}]}, "not a time zone"),
        ({"windows": [{**FREEZE[0], "duration": "soon"}]}, "not a duration"),
        ({"windows": [{**FREEZE[0], "timezone": "UTC"}]}, "Did you mean timeZone?"),
        ({"windows": [{"kind": "deny", "schedule": "@daily"}]}, "duration"),
    ],
)
def test_a_bad_setting_is_an_error_with_its_line(state, settings, words):
    state.write("apps/shop/a.yaml", o.numbered(1))
    state.set(o.app("shop", **settings))
    (error,) = state.diff(code=2).json["errors"]
    assert words in error["message"] and error["source"].startswith("app.yaml:")
    state.configure(**settings)
    (error,) = state.diff(code=2).json["errors"]
    assert words in error["message"] and error["source"].startswith("gitops.yaml:")


def test_a_soak_time_needs_a_step(state):
    state.set(o.app("shop", rollout={"steps": [], "soak": "1m"}))
    assert "soak needs at least one step" in state.diff(code=2).err


def test_outside_its_window_an_app_gets_no_commit_and_the_others_do(both):
    first = two_apps(both, [o.numbered(1), o.numbered(1, "old")])
    both.apply()
    two_apps(both, [o.numbered(2)], 2, windows=NEW_YEAR)
    held = {both.id("ConfigMap", "a"): "Window", both.id("ConfigMap", "old"): "Window"}
    diff = both.diff()
    assert diff.holds == held and "-01-01 00:00:00 UTC" in diff.warnings("Window")[0]["message"]
    assert both.apply(code=1).holds == held
    assert (value(both), value(both, "old"), value(both, "b")) == ("1", "1", "2")
    shop = row(both, "shop")
    assert (shop["phase"], shop["reason"], shop["revision"]) == ("Processing", "Window", first)
    assert shop["rollout"][0]["until"].endswith("-01-01T00:00:00+00:00")
    assert "its window opens at" in both.about("why", "cm/a", output="text").out

    both.apply("--ignore-windows")
    assert value(both) == "2" and "App shop outside its window, with --ignore-windows" in notes(both)[0]
    both.about("rollback", first)
    assert (value(both), value(both, "old")) == ("1", "1")


def test_a_freeze_is_inherited_and_a_commit_lifts_it(state):
    two_apps(state, [o.numbered(1)])
    state.apply()
    state.configure(windows=FREEZE)
    two_apps(state, [o.numbered(2)], 2, windows=[{"kind": "allow", "schedule": "* * * * *", "duration": "1h"}])
    assert set(state.apply(code=1).holds.values()) == {"Window"} and (value(state), value(state, "b")) == ("1", "1")
    state.configure(windows=[])
    state.commit()
    state.apply()
    assert (value(state), value(state, "b")) == ("2", "2")


def test_drift_is_repaired_to_the_deployed_commit_while_a_newer_one_waits(cluster):
    reader = o.deployment("web", container=o.reads("a"))
    cluster.committed(o.numbered(1), o.numbered(1, "old"), reader)
    cluster.apply()
    cluster.configure(windows=FREEZE)
    cluster.committed(o.numbered(2), reader)
    cluster.kube.patch(cluster.id("ConfigMap", "a"), {"data": {"v": "by hand"}})
    cluster.kube.delete(cluster.id("ConfigMap", "old"))
    cluster.kube.patch(cluster.id("Deployment.apps", "web"), {"spec": {"replicas": 3}})
    cluster.apply(code=1)
    assert (value(cluster), value(cluster, "old")) == ("1", "1")
    assert cluster.live("Deployment.apps", "web")["spec"]["replicas"] == 0
    cluster.apply("--ignore-windows")
    assert cluster.names("ConfigMap") == {"a"} and value(cluster) == "2"


def test_an_approval_is_for_exactly_one_content(both):
    two_apps(both, [o.numbered(1)], approval="manual")
    assert both.apply(code=1).holds == {both.id("ConfigMap", "a"): "Approval"}
    assert both.names("ConfigMap") == {"b"}
    (approved,) = both.about("approve", "shop").json["approved"]
    both.apply()
    assert value(both) == "1" and notes(both) == [f"{approved['by']} approved App shop"]
    assert row(both, "shop", code=0)["approved"] == approved
    assert "Nothing of shop waits" in both.about("approve", "shop", code=2).err
    assert "Did you mean shop?" in both.about("approve", "shpo", code=2).err

    two_apps(both, [o.numbered(2)], approval="manual")
    assert "data.v: 1 -> 2" in both.run("status", output="text", code=1).out.replace('"', "")
    assert row(both, "shop")["pendingDiff"][0]["fields"] == [{"path": "data.v", "old": "1", "new": "2"}]
    both.about("approve", "shop")
    two_apps(both, [o.numbered(3)], approval="manual")
    both.apply(code=1)
    assert value(both) == "1"
    both.about("approve", "shop")
    two_apps(both, [o.numbered(3)], 2, approval="manual")
    both.apply()
    # Going back to content that was once approved is a change like any other.
    two_apps(both, [o.numbered(1)], 2, approval="manual")
    both.apply(code=1)
    assert value(both) == "3"


def test_removing_an_app_does_not_remove_its_need_for_approval(state):
    two_apps(state, [o.numbered(1)], approval="manual")
    state.about("approve", state.name)
    state.apply()
    state.remove("apps/shop/a.yaml")
    state.committed(o.app("other"))
    assert state.apply(code=1).holds == {state.id("ConfigMap", "a"): "Approval"}
    state.about("approve", "shop")
    state.apply()
    assert state.names("ConfigMap") == {"b"}


def test_approve_needs_no_source_and_refuses_a_stale_one(both, tmp_path):
    both.configure(approval="manual")
    first = both.committed(o.secret("db", {"password": "first-canary"}))
    second = both.committed(o.secret("db", {"password": "second-canary"}))
    both.apply(code=1)
    both.git("checkout", "-q", first)
    assert f"pass --ref {second[:7]}" in both.about("approve", both.name, code=2).err
    both.git("checkout", "-q", "main")
    (empty := tmp_path / "empty").mkdir()
    assert run("approve", both.name, empty, *both.flags, "-o", "json", code=0).json["approved"][0]["commit"] == second
    assert "canary" not in both.run("status", code=1).out + both.run("status", output="text", code=1).out
    both.apply()
    assert both.names("Secret") == {"db"}


def test_a_review_says_what_will_wait(state):
    two_apps(state, [o.numbered(1)], approval="manual", windows=NEW_YEAR)
    state.write("apps/other/b.yaml", o.numbered(2, "b"))
    assert state.review().json["warnings"] == []
    state.write("apps/shop/a.yaml", o.numbered(2))
    review = state.review()
    assert set(review.actions.values()) == {"update"}
    assert [warning["reason"] for warning in review.json["warnings"]] == ["Approval", "Window"]


def test_an_unhealthy_commit_is_rolled_back_once_and_says_what_it_left(running):
    space, hook = running, {"helm.sh/hook": "pre-install,pre-upgrade"}
    wider = {"type": "object", "properties": {"size": {"type": "integer"}}}
    old = [o.numbered(1, "gone"), o.crd(space.group), o.config_map("hook", {"v": "1"}, notes=hook)]
    good = two_apps(space, [web("app:1"), o.numbered(1), *old], onFailure="rollback")
    space.apply(*WAIT, "--timeout", "60s")
    new = [
        o.numbered(1, "new"),
        o.claim("data"),
        o.crd(space.group, spec=wider),
        o.config_map("hook", {"v": "2"}, notes=hook),
    ]
    bad = two_apps(space, [web("broken:2"), o.numbered(2), *new], 2, onFailure="rollback")
    errors = {
        error["reason"]: error["message"] for error in space.apply(*WAIT, "--allow-delete", code=1).json["errors"]
    }

    assert f"{bad[:7]} failed, so it is rolled back to {good[:7]}" in errors["RolledBack"]
    assert all(word in errors["RolledBack"] for word in ("PersistentVolumeClaim", "CustomResourceDefinition", "hooks"))
    values = {name: value(space, name) for name in space.names("ConfigMap")}
    assert image(space) == "app:1" and values == {"a": "1", "gone": "1", "hook": "2", "b": "2"}
    assert space.names("PersistentVolumeClaim") == {"data"}
    definition = space.get(f"CustomResourceDefinition.apiextensions.k8s.io/widgets.{space.group}")
    assert "size" in json.dumps(definition["spec"])
    shop = row(space, "shop")
    assert (shop["phase"], shop["reason"], shop["revision"]) == ("Error", "RolledBack", good)
    assert [(run["trigger"], run["commit"], run["result"]) for run in space.run("history").json["runs"]][:2] == [
        ("rollback", good, "held"),
        ("apply", bad, "failed"),
    ]

    generation = space.live("Deployment.apps", "web")["metadata"]["generation"]
    two_apps(space, [web("broken:2"), o.numbered(2), *new], 3, onFailure="rollback")
    space.kube.patch(space.id("ConfigMap", "a"), {"data": {"v": "by hand"}})
    assert set(space.apply(code=1).holds.values()) == {"RolledBack"}
    assert (value(space), value(space, "b")) == ("1", "3")
    assert space.live("Deployment.apps", "web")["metadata"]["generation"] == generation

    two_apps(space, [web("app:3"), o.numbered(2), *new], 3, onFailure="rollback")
    space.apply()
    assert (image(space), value(space), value(space, "new")) == ("app:3", "2", "1")


def test_a_rejected_commit_is_rolled_back_even_if_it_turns_the_setting_on(cluster):
    cluster.committed(o.numbered(1), o.service("web"))
    cluster.apply()
    cluster.configure(onFailure="rollback")
    cluster.committed(o.numbered(2), o.service("web", {"type": "Nonsense"}))
    assert "RolledBack" in {error["reason"] for error in cluster.apply("--wait", code=1).json["errors"]}
    assert value(cluster) == "1"
    cluster.about("approve", cluster.name)
    assert cluster.apply("--wait", code=1).results[cluster.id("ConfigMap", "a")] == "done"
    assert value(cluster) == "1"
    cluster.git("revert", "--no-edit", "HEAD")
    cluster.apply("--wait")
    assert row(cluster, code=0)["rollout"] == []


def test_a_rollback_restores_what_moved_in_from_another_app(cluster):
    cluster.write("apps/other/moved.yaml", o.numbered(1, "moved"))
    two_apps(cluster, [o.numbered(1)], onFailure="rollback")
    cluster.apply("--wait")
    cluster.remove("apps/other/moved.yaml")
    two_apps(
        cluster, [o.numbered(2), o.numbered(2, "moved"), o.service("web", {"type": "Nonsense"})], onFailure="rollback"
    )
    assert "Left as it is" not in cluster.apply("--wait", code=1).err
    assert (value(cluster), value(cluster, "moved")) == ("1", "1")


def test_with_no_healthy_commit_it_stops_and_says_so(running):
    running.configure(onFailure="rollback")
    for tag in (1, 2):
        running.committed(web(f"broken:{tag}"))
        assert "There is no healthy commit to return to" in running.apply("--wait", "--timeout", "1s", code=1).err
        assert image(running) == f"broken:{tag}"
    assert row(running)["reason"] == "RolloutFailed"


def test_edits_that_were_never_committed_cannot_be_returned_to(cluster):
    cluster.configure(onFailure="rollback")
    cluster.committed(o.numbered(1))
    cluster.set(o.numbered(2))
    cluster.apply("--wait")
    cluster.committed(o.numbered(3), o.service("web", {"type": "Nonsense"}))
    assert "had edits that are not in" in cluster.apply("--wait", code=1).err
    assert value(cluster) == "3"


@pytest.mark.parametrize("command", ["apply", "watch"])
def test_a_revert_ends_a_rollback(running, command):
    running.configure(onFailure="rollback")
    running.committed(web("app:1"))
    running.apply(*WAIT)
    running.committed(web("broken:2"))
    running.apply(*WAIT, code=1)
    assert row(running)["reason"] == "RolledBack"
    reverted = running.committed(web("app:1"))
    if command == "watch":
        with Watching(running) as watcher:
            watcher.hears("status", phase="Ready", applied=reverted)
    else:
        running.apply(*WAIT)
    assert row(running, code=0)["rollout"] == []


def test_drift_that_changed_values_keep_from_being_repaired_is_reported(cluster):
    def commit(name):
        cluster.write("apps/shop/a.yaml", o.config_map("a", {"v": "${values.x}"}), o.numbered(name, "b"))
        values = [{"configMapRef": f"{cluster.name}/values"}]
        cluster.committed(o.app("shop", approval="manual", substitute=True, valuesFrom=values))

    cluster.kube.create(o.config_map("values", {"values.yaml": "x: one"}, namespace=cluster.name))
    commit(1)
    cluster.about("approve", "shop")
    cluster.apply()
    commit(2)
    cluster.kube.patch(cluster.id("ConfigMap", "values"), {"data": {"values.yaml": "x: two"}})
    cluster.kube.delete(cluster.id("ConfigMap", "a"))
    assert "is not repaired" in cluster.apply(code=1).warnings("Unchecked")[0]["message"]
    assert not cluster.live("ConfigMap", "a")
