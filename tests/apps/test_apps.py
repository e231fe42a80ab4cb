import pytest

from tests.support import objects as o
from tests.support.watching import Watching
from tests.support.workspace import run

CM = "ConfigMap"


def test_an_app_has_its_folder_its_namespace_and_its_inventory(both):
    space = f"{both.name}-web"
    both.set(o.app("web", namespace=space, createNamespace=True), o.config_map("own"))
    both.write("apps/web/a.yaml", o.config_map("a"), o.config_map("b"))
    apps = {change["id"]: change["app"] for change in both.apply().json["changes"]}
    assert apps[f"ConfigMap/{space}/a"] == "web" and apps[both.id(CM, "own")] is None and both.names(CM) == {"own"}
    both.assert_in_sync()
    both.write("apps/web/a.yaml", o.config_map("a"))
    assert both.apply().actions == {f"ConfigMap/{space}/b": "delete"}

    both.set(o.config_map("own"))
    assert both.apply(code=2).json["errors"][0]["reason"] == "AbandonedFolder"
    both.remove("apps/web/a.yaml")
    assert both.apply().actions == {f"ConfigMap/{space}/a": "delete"}
    assert not both.kube or both.get(f"ConfigMap/gitops-system/gitops.{both.name}.app-web") is None


def test_a_rename_or_a_move_between_apps_deletes_nothing(both):
    both.set(o.app("one"), o.app("two"))
    both.write("apps/one/a.yaml", o.config_map("a"), o.config_map("moves"))
    both.write("apps/two/b.yaml", o.config_map("b"))
    both.apply()
    both.write("apps/two/b.yaml", o.config_map("b"), o.config_map("moves"))
    assert both.apply().actions == {}
    both.write("apps/one/a.yaml", o.config_map("a"))
    both.set(o.app("renamed", {"path": "apps/one"}), o.app("two"))
    assert both.apply().actions == {}
    both.write("apps/two/b.yaml", o.config_map("b"))
    assert [(change["id"], change["app"]) for change in both.apply().json["changes"]] == [(both.id(CM, "moves"), "two")]
    assert len(both.run("destroy", code=0).actions) == 2


def test_a_failed_app_keeps_its_objects_holds_possible_moves_and_blocks_only_its_dependents(either):
    apps = [o.app("db"), o.app("web", dependsOn=["db"])]
    either.set(*apps, o.config_map("old"))
    either.write("apps/db/a.yaml", o.config_map("db"))
    either.write("apps/web/a.yaml", o.config_map("web"))
    assert [id.rpartition("/")[2] for id in either.apply().actions][-2:] in (["db", "web"], ["old", "web"])
    either.set(*apps, o.config_map("new"))
    either.write("apps/db/a.yaml", "a: [")
    either.write("apps/web/a.yaml", o.config_map("web", {"new": "1"}))
    ran = either.apply(code=1)
    assert ran.holds == {either.id(CM, "old"): "MayHaveMoved", either.id(CM, "web"): "Blocked"}
    assert ran.json["errors"][0]["source"] == "apps/db/a.yaml:1" and either.names(CM) == {"db", "web", "old", "new"}


def test_depends_on_waits_for_health(cluster):
    cluster.set(o.app("db"), o.app("web", dependsOn=["db"]))
    cluster.write("apps/db/a.yaml", o.job("never"))
    cluster.write("apps/web/a.yaml", o.config_map("web"))
    assert cluster.apply("--timeout", "0.3s", code=1).results[cluster.id(CM, "web")] == "skipped"


def test_a_suspended_app_is_frozen(state):
    state.set(o.app("web"))
    state.write("apps/web/a.yaml", o.config_map("a"))
    state.apply()
    state.set(o.app("web", suspend=True))
    state.write("apps/web/a.yaml", o.config_map("b"))
    assert state.apply().actions == {} and state.names(CM) == {"a"}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"namspace": "x"}, "Did you mean namespace?"),
        ({"source": {"path": "a", "git": {"url": "x"}}}, "exactly one of"),
        ({"source": {"helm": {"repo": "x", "chart": "c", "version": 1.2}}}, "Put it in quotes"),
        ({"source": {"path": "a", "verify": {"cosignKey": "k"}}}, "cannot check"),
        ({"source": {"git": {"url": "x"}, "verify": {"cosignKey": "k"}}}, "allowedSigners"),
        ({"source": {"git": {"url": "x"}, "verify": None}}, "verify"),
        ({"source": {"oci": {"ref": "not a ref"}}}, "not a reference"),
        ({"dependsOn": ["nobody"]}, "no other App or Asset"),
        ({"clusters": {"tier": "prod"}}, "matchLabels"),
        ({"interval": "soon"}, "not a duration"),
        ({"clusters": None}, "spec.clusters must be a mapping"),
        ({"directory": {"jsonnet": None}}, "spec.directory.jsonnet must be a mapping"),
        ({"helm": {"parameters": [{"name": "a", "literal": "x"}]}}, "parameters[0].literal must be true or false"),
        ({"commonMetadata": {"labels": {"size": 3}}}, "spec.commonMetadata.labels.size must be a string"),
        ({"rollout": [{"matchExpressions": [{"key": "a", "operator": "In"}]}]}, "In needs values"),
        ({"postBuild": {"keepsUnknown": True}}, "the key keepsUnknown is unknown"),
        ({"unfilled": {}}, "the key unfilled is unknown"),
    ],
)
def test_a_mistake_in_an_app_is_named_with_its_line(state, spec, words):
    state.set(o.manifest("gitops/v1", "App", "web", spec={"source": {"path": "a"}, **spec}))
    (error,) = state.apply(code=2).json["errors"]
    assert words in error["message"] and int(error["source"].removeprefix("app.yaml:")) > 5


def test_every_wrong_key_of_an_app_is_reported(state):
    state.set(o.app("web", suspend="maybe", dependOn=["db"], omit="all"))
    errors = state.apply(code=2).json["errors"]
    assert len({error["source"] for error in errors}) == 3 and {error["reason"] for error in errors} == {"InvalidApp"}


def test_substitution_keeps_types_and_cannot_change_structure(state):
    values = {"name": "web", "size": 3, "deep": {"text": "a: b\n---"}}
    state.set(o.app("web", substitute=True, values=values))
    state.write("apps/web/a.yaml", o.deployment("${values.name}", {"replicas": "${values.size}"}, app="x"))
    state.write(
        "apps/web/b.yaml",
        o.config_map("a", {"size": "${values.size}", "text": "<${values.deep.text}> $${values.x} ${HOME}"}),
    )
    state.apply()
    assert state.live("Deployment.apps", "web")["spec"]["replicas"] == 3
    assert state.live(CM, "a")["data"] == {"size": "3", "text": "<a: b\n---> ${values.x} ${HOME}"}
    state.write("apps/web/b.yaml", o.config_map("a", {"x": "${values.sise}"}))
    assert "apps/web/b.yaml:1: App web: there is no value sise. Did you mean size?" in state.apply(code=1).err


def test_values_from_a_secret_reach_the_cluster_and_nothing_else(cluster, tmp_path):
    id = cluster.id(CM, "web")
    template = o.templated(
        "web", url='printf "db://%s@db" .Values.password', sum="sha256sum .Values.password", plain=".Values.plain"
    )
    cluster.chart("apps/web", {"a.yaml": template}, {"password": "", "plain": "chart"})
    cluster.write("values.yaml", {"plain": "file"})
    cluster.set(o.app("web", valuesFrom=[{"file": "values.yaml"}, {"secretRef": f"{cluster.name}/values"}]))
    assert "is in neither Git nor the cluster" in cluster.diff(code=2).err
    assert (
        "unchecked"
        in run("diff", cluster.path, "--state", tmp_path / "s.json", "-o", "json", code=1).warnings("NotExpanded")[0][
            "message"
        ]
    )

    cluster.kube.create(o.secret("values", {"values.yaml": "password: first-s3cret"}, namespace=cluster.name))
    shown = [cluster.diff(output="markdown"), cluster.run("render"), cluster.apply()]
    assert cluster.get(id)["data"]["url"] == "db://first-s3cret@db"
    first = cluster.commit()
    with Watching(cluster, "--interval", "1h") as watch:
        watch.applies(first)
        cluster.kube.patch(cluster.id("Secret", "values"), {"stringData": {"values.yaml": "password: second-s3cret"}})
        watch.until(lambda: "second" in cluster.get(id)["data"]["url"])
    checksum = cluster.get(id)["data"]["sum"]
    cluster.set(o.app("web", values={"password": "public", "plain": "inline"}))
    shown += [last := cluster.diff("--out", tmp_path / "plan"), watch.events, (tmp_path / "plan").read_text()]
    assert last.fields(id)["data.plain"] == ("file", "inline") and last.fields(id)["data.url"] == (
        "(hidden)",
        "(hidden)",
    )
    cached = b"".join(path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file())
    assert "s3cret" not in str(shown) and checksum not in str(shown) and b"s3cret" not in cached


def test_watch_follows_apps_and_enforces_one_that_has_broken(cluster):
    cluster.write("apps/web/a.yaml", o.numbered(1))
    cluster.committed(o.app("web"))
    with Watching(cluster) as watch:
        watch.hears("status", app="web", phase="Ready")
        cluster.write("apps/web/a.yaml", "a: [")
        cluster.commit()
        watch.hears("status", app="web", phase="Error")
        cluster.kube.delete(cluster.id(CM, "a"))
        watch.hears("drift", repaired=True)
        cluster.remove("apps/web/a.yaml")
        cluster.committed(o.config_map("own"))
        watch.until(lambda: cluster.names(CM) == {"own"})
        watch.until(lambda: not cluster.get(f"ConfigMap/gitops-system/gitops.{cluster.name}.app-web"))


def test_under_watch_a_move_between_apps_deletes_nothing(state):
    state.write("apps/one/a.yaml", o.config_map("a"), o.config_map("moves"))
    state.write("apps/two/b.yaml", o.config_map("b"))
    state.committed(o.app("one"), o.app("two"))
    with Watching(state) as watch:
        watch.hears("status", app="two", phase="Ready")
        state.write("apps/one/a.yaml", o.config_map("a"))
        state.write("apps/two/b.yaml", o.config_map("b"), o.config_map("moves"))
        watch.applies(state.commit())
        assert not watch.said("change", action="delete")
    state.write("apps/two/b.yaml", o.config_map("b"))
    assert [change["app"] for change in state.diff().json["changes"]] == ["two"]


@pytest.mark.parametrize("name", ["a", "renamed"])
def test_what_moves_into_an_app_stays_until_that_app_has_made_its_successor(cluster, name):
    cluster.write("apps/web/a.yaml", o.config_map("a"))
    cluster.set(o.app("other"))
    cluster.write("apps/other/a.yaml", o.config_map("kept"), o.config_map("unrelated"))
    cluster.apply()
    cluster.write("apps/web/a.yaml", o.config_map(name))
    cluster.write("apps/other/a.yaml", o.config_map("kept"))
    cluster.set(o.app("other"), o.app("web", namespace=(space := f"{cluster.name}-new")))
    ran = cluster.apply(code=1)
    assert ran.results[cluster.id(CM, "a")] == "skipped" and "createNamespace: true" in ran.err
    assert cluster.names(CM) == {"a", "kept"}
    cluster.set(o.app("other"), o.app("web", namespace=space, createNamespace=True))
    cluster.apply()
    assert cluster.names(CM) == {"kept"} and cluster.get(f"ConfigMap/{space}/{name}")


def test_what_moves_into_an_app_stays_while_its_successor_is_held(state):
    state.set(o.app("one"), o.app("two", namespace="elsewhere"))
    state.write("apps/one/a.yaml", o.config_map("stays"), o.config_map("moves"))
    state.write("apps/two/b.yaml", o.config_map("b"))
    state.apply()
    state.about("pause", "two")
    state.write("apps/one/a.yaml", o.config_map("stays"))
    state.write("apps/two/b.yaml", o.config_map("b"), o.config_map("moves"))
    assert state.apply(code=1).holds == {state.id(CM, "moves"): "Blocked", "ConfigMap/elsewhere/moves": "Paused"}


def test_a_workload_stays_while_another_app_fails_to_create_one(cluster):
    cluster.set(o.deployment("web"), o.config_map("own"))
    cluster.apply()
    cluster.set(o.app("shop"), o.config_map("own"))
    cluster.write("apps/shop/a.yaml", o.deployment("shop-web", {"replcas": 1}))
    assert cluster.apply(code=1).results[cluster.id("Deployment.apps", "web")] == "skipped"
    assert cluster.apply("--allow-delete", code=1).results[cluster.id("Deployment.apps", "web")] == "done"
