"""An App's policy: what is pruned, repaired, replaced, ignored and waited for."""

import pytest

from tests.support import objects as o
from tests.support.kube import eventually
from tests.support.watching import Watching

CM, DEPLOYMENT = "ConfigMap", "Deployment.apps"


def deploy(space, *apps, **manifests):
    space.set(*apps)
    for name, documents in manifests.items():
        space.write(f"apps/{name}/all.yaml", *documents)


def maps(*names):
    return list(map(o.config_map, names))


def edit(cluster, name):
    cluster.kube.patch(cluster.id(CM, name), {"data": {"key": "hotfix"}}, "kubectl-edit")


def test_without_pruning_only_that_apps_objects_stay(both):
    apps = o.app("a", prune=False), o.app("b")
    deploy(both, *apps, a=maps("a", "a-old"), b=maps("b", "b-old"))
    both.apply()
    deploy(both, *apps, a=maps("a"), b=maps("b"))
    assert [warning["id"] for warning in both.apply().warnings("NotPruned")] == [both.id(CM, "a-old")]
    assert both.names(CM) == {"a", "a-old", "b"}
    deploy(both, o.app("a"), o.app("b"))
    assert both.apply().actions == {both.id(CM, "a-old"): "delete"}


def test_a_rename_does_not_delete_what_was_left_unpruned(state):
    deploy(state, o.app("a", prune=False), a=maps("a", "old"))
    state.apply()
    deploy(state, o.app("a", prune=False), a=maps("a"))
    state.apply()
    deploy(state, o.app("b", {"path": "apps/a"}, prune=False))
    state.apply()
    assert state.names(CM) == {"a", "old"}


@pytest.mark.parametrize("spec", [{}, {"suspend": True}])
def test_on_remove_is_stored_even_if_no_object_changes(either, spec):
    deploy(either, o.app("a"), o.app("b"), a=maps("a"), b=maps("b"))
    either.apply()
    deploy(either, o.app("a", onRemove="orphan", **spec), o.app("b"))
    either.apply()
    either.remove("apps/a/all.yaml")
    deploy(either, o.app("b"))
    assert either.apply().actions == {either.id(CM, "a"): "release"}
    assert either.names(CM) == {"a", "b"}
    either.assert_in_sync()


def test_the_innermost_setting_wins_also_after_the_app_has_left(state):
    state.configure(onRemove="orphan")
    children = [o.app("kept"), o.app("gone", onRemove="delete")]
    deploy(state, o.app("group"), o.config_map("own"), group=children, kept=maps("kept"), gone=maps("gone"))
    state.apply()
    for name in ("group", "kept", "gone"):
        state.remove(f"apps/{name}/all.yaml")
    state.configure()
    deploy(state, o.config_map("own"))
    state.apply()
    assert state.names(CM) == {"own", "kept"}


def test_an_orphaned_chart_runs_no_delete_hook_and_goes_to_helm(cluster):
    hook = "{apiVersion: v1, kind: ConfigMap, metadata: {name: hook, annotations: {helm.sh/hook: pre-delete}}}"
    cluster.chart(".charts/web", {"a.yaml": o.templated("web", a="1"), "hook.yaml": hook})
    cluster.set(o.app("web", {"path": ".charts/web"}, onRemove="orphan"), o.config_map("own"))
    cluster.apply()
    cluster.set(o.config_map("own"))
    assert cluster.apply().actions == {cluster.id(CM, "web"): "release"}
    assert cluster.names(CM) == {"own", "web"} and cluster.names("Secret") == {"sh.helm.release.v1.web.v1"}
    assert "helm" in {entry["manager"] for entry in cluster.live(CM, "web")["metadata"]["managedFields"]}


def test_without_self_healing_apply_reports_drift(cluster):
    deploy(cluster, o.app("a", selfHeal=False), o.app("b"), a=maps("a"), b=maps("b"))
    cluster.apply()
    edit(cluster, "a"), edit(cluster, "b")
    applied = cluster.apply()
    assert applied.actions == {cluster.id(CM, "b"): "update"}
    assert [warning["id"] for warning in applied.warnings("Drift")] == [cluster.id(CM, "a")]
    assert cluster.diff().actions == {cluster.id(CM, "a"): "update"}
    assert cluster.apply("--self-heal").actions == {cluster.id(CM, "a"): "update"}


def test_without_self_healing_a_watcher_reports_drift_until_a_commit_turns_it_on(cluster):
    deploy(cluster, o.app("a", selfHeal=False), a=maps("a"))
    cluster.commit()
    with Watching(cluster) as watch:
        watch.hears("status", app="a", phase="Ready")
        edit(cluster, "a")
        watch.hears("drift", repaired=False)
        assert cluster.live(CM, "a")["data"] == {"key": "hotfix"}
        cluster.committed(o.app("a"))
        eventually(lambda: cluster.live(CM, "a")["data"] == {"key": "value"})


def test_only_an_app_that_allows_it_is_replaced(either):
    apps = o.app("a", replace="allow"), o.app("b")
    for value in "12":
        deploy(either, *apps, **{name: [o.config_map(name, {"v": value}, immutable=True)] for name in "ab"})
        applied = either.run("apply")
    assert applied.holds == {either.id(CM, "b"): "ReplaceNotAllowed"} and either.live(CM, "a")["data"] == {"v": "2"}


def test_a_run_waits_only_for_the_apps_that_ask_for_it(cluster):
    workloads = {name: [o.deployment(name, {"replicas": 1})] for name in "ab"}
    deploy(cluster, o.app("a", wait=True, timeout="1s"), o.app("b"), **workloads)
    (error,) = cluster.apply(code=1).json["errors"]
    assert error["id"] == cluster.id(DEPLOYMENT, "a") and "timed out after 1s" in error["message"]
    assert "timed out after 0.5s" in cluster.apply("--timeout", "500ms", code=1).out


def test_an_ignore_rule_covers_only_its_app(cluster):
    rule = {"id": "ConfigMap/*", "paths": ["data.key"]}
    deploy(cluster, o.app("a", ignore=[rule]), o.app("b"), a=maps("a"), b=maps("b"))
    cluster.apply()
    edit(cluster, "a"), edit(cluster, "b")
    assert cluster.apply().actions == {cluster.id(CM, "b"): "update"}


def test_a_health_rule_covers_only_its_app(cluster):
    health = {"rules": [{"apiVersion": "v1", "kind": CM, "failed": "true", "current": "false"}]}
    deploy(cluster, o.app("a", health=health), o.app("b"), a=maps("a"), b=maps("b"))
    assert [error["id"] for error in cluster.apply("--wait", code=1).json["errors"]] == [cluster.id(CM, "a")]
    cluster.run("status", "--only", "a", code=1)
    cluster.run("status", "--only", "b", code=0)


def test_a_review_goes_by_the_policy_and_names_changes_to_it(state):
    deploy(state, o.app("a"), o.app("b", onRemove="orphan"), a=maps("a", "old"), b=maps("b"))
    state.commit()
    rule = {"id": "ConfigMap/*", "paths": ["data.key"]}
    deploy(state, o.app("a", prune=False, ignore=[rule]), a=[o.config_map("a", {"key": "new"})])
    state.remove("apps/b/all.yaml")
    review = state.review()
    assert review.actions == {state.id(CM, "a"): "update", state.id(CM, "b"): "release"}
    assert "prune changes from (none) to false" in review.warnings("SettingsChanged")[0]["message"]
    assert [warning["id"] for warning in review.warnings("NotPruned")] == [state.id(CM, "old")]


@pytest.mark.parametrize("spec", [{"onRemove": "keep"}, {"prune": "no way"}, {"replace": True}, {"timeout": "soon"}])
def test_a_wrong_value_is_refused_by_its_key(state, spec):
    deploy(state, o.app("a", **spec), a=maps("a"))
    assert f"spec.{next(iter(spec))}" in state.diff(code=2).out


def test_kept_objects_are_released_also_after_the_app_has_left(state):
    keep = ["ConfigMap/*/a-*"]
    deploy(state, o.app("a", keep=keep), o.app("b"), a=maps("a", "a-1", "a-2"), b=maps("b"))
    state.apply()
    deploy(state, o.app("a", keep=keep), o.app("b"), a=maps("a", "a-2"))
    assert state.apply().actions == {state.id(CM, "a-1"): "release"}
    state.remove("apps/a/all.yaml")
    deploy(state, o.app("b"))
    assert state.apply().actions == {state.id(CM, "a"): "delete", state.id(CM, "a-2"): "release"}


def test_confirm_holds_a_prune_and_a_removal_until_it_is_allowed(state):
    deploy(state, o.app("a", prune="confirm"), o.app("b", onRemove="confirm"), a=maps("a", "old"), b=maps("b"))
    state.apply()
    state.remove("apps/b/all.yaml")
    deploy(state, o.app("a", prune="confirm"), a=maps("a"))
    assert state.apply(code=1).holds == {state.id(CM, name): "NeedsConfirmation" for name in ("old", "b")}
    state.apply("--allow-delete")
    assert state.names(CM) == {"a"}


def test_health_checks_narrow_a_wait(cluster):
    stuck, settings = o.deployment("stuck", {"replicas": 1}), {"wait": True, "timeout": "1s"}
    deploy(cluster, o.app("a", healthChecks=[cluster.id(CM, "a")], **settings), a=[stuck, *maps("a")])
    cluster.apply()
    deploy(cluster, o.app("a", healthChecks=[cluster.id(DEPLOYMENT, "stuck")], **settings))
    assert "stuck" in cluster.apply(code=1).out


def test_the_later_of_several_sources_counts(state):
    state.chart("charts/web", {"a.yaml": o.templated("a", key=".Values.key"), "b.yaml": o.config_map("b")})
    state.write("extras/all.yaml", o.config_map("b", {"key": "extra"}))
    sources = [{"source": {"path": "charts/web"}, "values": {"key": "given"}}, {"path": "extras"}]
    state.set(o.app("a") | {"spec": {"sources": sources}})
    state.apply()
    assert [state.live(CM, name)["data"]["key"] for name in "ab"] == ["given", "extra"]


@pytest.mark.parametrize("names", ["abc", "cba", "bca"])
def test_chained_values_work_in_any_order(state, names):
    for name in "abc":
        state.chart(f"apps/{name}", {"a.yaml": o.templated(name, key=f'printf "%s{name}" .Values.key')}, {"key": ""})
    reads = {"a": [], "b": [{"configMapRef": "a"}], "c": [{"configMapRef": "b"}]}
    state.set(*(o.app(name, valuesFrom=reads[name]) for name in names))
    state.apply()
    assert state.live(CM, "c")["data"] == {"key": "abc"}


@pytest.mark.parametrize("entry", ["data", "ConfigMap/data"])
def test_an_entry_of_keep_that_can_match_nothing_is_refused(state, entry):
    deploy(state, o.app("a", keep=[entry]), a=maps("data"))
    assert "matches no object" in state.apply(code=2).err
