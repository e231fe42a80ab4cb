import json

import pytest

from tests.support import crashes
from tests.support import objects as o
from tests.support.watching import Watching

CM = "ConfigMap"


def platform(space, *more, **spec):
    space.set(o.app("platform", {"path": "groups/platform"}, **spec), o.config_map("own"))
    space.write("groups/platform/apps.yaml", o.app("db"), o.app("web"), o.config_map("shared"), *more)
    for name in ("db", "web"):
        space.write(f"apps/{name}/a.yaml", o.config_map(name))


def drop(space, *folders):
    for path in [path for folder in folders for path in (space.path / folder).rglob("*.yaml")]:
        path.unlink()


def stored_apps(space):
    if space.kube:
        names = (manifest["metadata"]["name"] for manifest in space.kube.list(CM, "gitops-system"))
        return {name.partition(".app-")[2] for name in names if name.startswith(f"gitops.{space.name}.app-")}
    return {record["app"] for record in json.loads(space.state.read_text())["records"]} - {""}


def test_a_group_owns_labels_and_removes_its_children(both):
    platform(both)
    assert {change["app"] for change in both.apply().json["changes"]} == {None, "platform", "db", "web"}
    assert both.live(CM, "db")["metadata"]["labels"] == {"gitops/group": "platform"}
    both.assert_in_sync()
    both.write("groups/platform/apps.yaml", o.app("db"), o.config_map("shared"))
    assert "apps/web was a source of App web" in both.apply(code=2).err
    drop(both, "apps/web")
    assert both.apply().actions == {both.id(CM, "web"): "delete"}

    both.set(o.config_map("own"))
    assert "groups/platform was a source of App platform" in both.apply(code=2).err
    drop(both, "apps", "groups")
    assert list(both.apply().actions) == [both.id(CM, "db"), both.id(CM, "shared")]
    assert stored_apps(both) == set() and both.names(CM) == {"own"}


def test_a_childs_folder_is_never_applied_by_its_group(state):
    state.set(o.app("platform", {"path": "platform"}))
    state.write("platform/apps.yaml", o.app("db", {"path": "platform/db"}, namespace="db"), o.config_map("shared"))
    state.write("platform/db/a.yaml", o.config_map("db"))
    assert "ConfigMap/db/db" in state.apply().actions
    state.write("platform/apps.yaml", o.config_map("shared"))
    assert state.apply(code=2).json["errors"][0]["reason"] == "AbandonedFolder"


def test_a_teardown_resumes_after_a_crash_at_any_call_and_the_groups_inventory_goes_last(workspaces):
    for at in range(1, 100):
        platform(space := workspaces("state"))
        space.apply()
        space.set(o.config_map("own"))
        drop(space, "apps", "groups")
        with crashes.failing(at, takes_effect=at % 2, is_fatal=True) as calls:
            space.apply(code=None)
        assert "platform" in stored_apps(space) or not stored_apps(space)
        space.apply()
        assert space.names(CM) == {"own"} and not stored_apps(space)
        if len(calls) < at:
            break
    assert 10 < at < 99


def test_a_stuck_teardown_reports_every_error_and_keeps_the_group(cluster):
    platform(cluster)
    cluster.apply()
    for name in ("db", "web"):
        cluster.kube.patch(cluster.id(CM, name), {"metadata": {"finalizers": ["example.com/slow"]}})
    cluster.set(o.config_map("own"))
    drop(cluster, "apps", "groups")
    ran = cluster.apply("--timeout", "0.3s", code=1)
    assert {error["id"] for error in ran.json["errors"]} == {cluster.id(CM, "db"), cluster.id(CM, "web")}
    assert "shared" in cluster.names(CM)
    assert cluster.get(f"ConfigMap/gitops-system/gitops.{cluster.name}.app-platform")["data"]["phase"] == "Deleting"
    for name in ("db", "web"):
        cluster.kube.patch(cluster.id(CM, name), {"metadata": {"finalizers": None}})
    cluster.apply()
    assert not stored_apps(cluster)


def test_a_parent_names_its_worst_child_until_that_is_fixed(both):
    platform(both)
    both.write("apps/web/a.yaml", "a: [")
    both.commit()
    with Watching(both) as watch:
        assert "App web is Error" in watch.hears("status", app="platform", phase="Error")["message"]
        both.write("apps/web/a.yaml", o.config_map("web"))
        both.commit()
        watch.hears("status", app="platform", phase="Ready")


@pytest.mark.parametrize("broken", ["apiVersion: gitops/v1\na: [", o.app("web", namspace="x")])
def test_the_children_of_a_broken_group_are_not_pruned(state, broken):
    platform(state)
    state.apply()
    state.write("groups/platform/apps.yaml", o.app("db"), o.config_map("shared"))
    state.write("groups/platform/web.yaml", broken)
    state.write("apps/db/a.yaml", o.config_map("db", {"new": "1"}))
    ran = state.apply(code=1)
    assert ran.actions == {state.id(CM, "db"): "update"} and "groups/platform/web.yaml" in ran.err


def test_suspend_freezes_the_subtree(state):
    platform(state)
    state.apply()
    platform(state, suspend=True)
    state.write("groups/platform/apps.yaml", o.app("db"))
    state.write("apps/db/a.yaml", o.config_map("other"))
    drop(state, "apps/web")
    assert state.apply().actions == {}


def test_depending_on_a_group_waits_for_its_children(cluster):
    platform(cluster)
    cluster.write("apps/db/a.yaml", o.job("never"))
    cluster.write("late.yaml", o.app("late", dependsOn=["platform"]))
    cluster.write("apps/late/a.yaml", o.config_map("late"))
    assert cluster.apply("--timeout", "0.3s", code=1).results[cluster.id(CM, "late")] == "skipped"


def test_groups_in_kustomizations_and_outside_the_scanned_folder(state):
    state.configure(project=state.name)
    state.write("entry/group.yaml", o.app("platform", {"path": "groups/platform"}))
    state.kustomization("groups/platform", resources=["db.yaml"])
    state.write("groups/platform/db.yaml", o.app("db"))
    state.write("apps/db/a.yaml", o.config_map("db"))
    assert state.apply(source=state.path / "entry").change(state.id(CM, "db"))["app"] == "db"


def test_apps_beside_their_own_files_do_not_own_each_other(state):
    state.write(
        "web/apps.yaml", *(o.app(name, {"path": "web"}, namespace=name) for name in ("one", "two")), o.config_map("a")
    )
    assert set(state.apply().actions) == {"ConfigMap/one/a", "ConfigMap/two/a"}


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a/x.yaml": o.app("b", {"path": "b"}), "b/x.yaml": o.app("a", {"path": "a"})}, "in a cycle: "),
        ({"x.yaml": o.app("a", {"path": "a"}), "a/x.yaml": o.app("b", {"path": "a"})}, "a -> b -> b"),
        ({f"g{n}/x.yaml": o.app(f"g{n + 1}", {"path": f"g{n + 1}"}) for n in range(13)}, "more than 10 deep"),
        ({"x.yaml": o.app("a", {"path": "a"}), "a/x.yaml": o.app("a", {"path": "b"})}, "a -> a"),
    ],
)
def test_cycles_and_runaway_nesting_are_refused(state, files, words):
    for name, document in files.items():
        state.write(name, document)
    assert words in state.apply(code=2).err


def test_only_narrows_a_run_and_prunes_nothing_outside_it(either):
    platform(either)
    either.write("apps/db/more.yaml", o.config_map("moves"), o.config_map("goes"))
    either.write("apps/web/more.yaml", o.config_map("stays"))
    either.apply()
    either.remove("apps/db/more.yaml")
    either.write("apps/web/more.yaml", o.config_map("moves", {"new": "1"}))
    assert either.apply("--only", "db").actions == {either.id(CM, "goes"): "delete"}
    assert [manifest["metadata"]["name"] for manifest in either.run("render", "--only", "db").json] == ["db"]
    assert "Did you mean web?" in either.apply("--only", "wbe", code=2).err
    assert either.apply("--only", "platform").actions == {
        either.id(CM, "moves"): "update",
        either.id(CM, "stays"): "delete",
    }
    assert either.run("destroy", "--only", "db", code=0).actions == {either.id(CM, "db"): "delete"}


def test_a_move_into_a_suspended_app_is_held(state):
    platform(state)
    state.write("apps/db/more.yaml", o.config_map("moves"), o.config_map("goes"))
    state.apply()
    state.write("groups/platform/apps.yaml", o.app("db"), o.app("web", suspend=True), o.config_map("shared"))
    state.remove("apps/db/more.yaml")
    state.write("apps/web/more.yaml", o.config_map("moves"))
    assert state.apply(code=1).holds == {state.id(CM, "moves"): "MayHaveMoved"} and "goes" not in state.names(CM)


def test_only_does_not_get_around_depends_on(state):
    for version in (1, 2):
        state.set(o.app("db"), o.app("web", dependsOn=["db"]))
        for name in ("db", "web"):
            state.write(f"apps/{name}/a.yaml", o.numbered(version, name))
        assert state.apply("--only", "web", code=1).holds == {state.id(CM, "web"): "Blocked"}
        state.apply()
