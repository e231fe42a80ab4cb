import json
import socket

import pytest

from tests.support import objects as o
from tests.support.fleet import PROD, kubeconfig
from tests.support.kube import eventually, writes

CM = "ConfigMap"
A, B = o.cluster("a", values={"size": 1}), o.cluster("b", values={"size": 2})


def web(space, *clusters, **spec):
    space.write("clusters.yaml", *(clusters or (A, B)))
    space.set(o.app("web", clusters=PROD, **spec))
    space.write("apps/web/a.yaml", o.config_map("web"))


def test_a_selector_gives_an_instance_on_each_cluster_with_its_values(fleet):
    values = {"size": "${cluster.values.size}", "where": "${cluster.name}/${cluster.labels.tier}"}
    web(fleet, A, B, o.cluster("dead", {"tier": "test"}), substitute=True, values=values)
    fleet.write(
        "apps/web/b.yaml",
        o.deployment("web", {"replicas": "${values.size}"}),
        o.config_map("at", {"at": "${values.where}"}),
    )
    assert fleet.diff().change(f"{fleet.id(CM, 'at')}@b")["cluster"] == "b"
    assert len(fleet.apply().actions) == 6
    assert fleet.on("b", "Deployment.apps")["web"]["spec"]["replicas"] == 2
    assert fleet.on("a")["at"]["data"] == {"at": "a/prod"} and not fleet.names(CM)
    fleet.assert_in_sync()

    fleet.write("clusters.yaml", o.cluster("a", values={"size": 3}), o.cluster("b"))
    ran = fleet.apply(code=1)
    assert list(ran.actions) == [f"{fleet.id('Deployment.apps', 'web')}@a"]
    assert "App web@b: the Cluster b has no values.size" in ran.err and len(fleet.on("b")) == 2
    assert len(fleet.run("destroy", code=0).actions) == 6 and not fleet.on("a") and not fleet.on("b")


def test_a_cluster_that_stops_matching_or_leaves_git_loses_its_instance(fleet):
    web(fleet)
    fleet.write("apps/web/many.yaml", *(o.config_map(f"m{n}") for n in range(12)))
    fleet.apply()
    web(fleet, o.cluster("a", {"tier": "test"}), o.cluster("b", {"tier": "test"}))
    assert set(fleet.apply(code=1).holds.values()) == {"NoCluster"}
    web(fleet)
    fleet.apply()
    web(fleet, o.cluster("a", {"tier": "test"}), B)
    assert set(fleet.apply().actions.values()) == {"delete"} and not fleet.on("a") and fleet.on("b")
    web(fleet, A)
    fleet.apply("--allow-delete")
    assert fleet.on("a") and not fleet.on("b")
    assert not fleet.kube or not fleet.record("b", "app-web.on-b")


def test_renaming_a_cluster_deletes_nothing(fleet):
    web(fleet)
    fleet.commit()
    fleet.apply()
    uid = fleet.on("a")["web"]["metadata"]["uid"]
    web(fleet, o.cluster("renamed", context="a"), B)
    assert fleet.review(code=0).actions == {} and fleet.apply().actions == {}
    fleet.write("apps/web/a.yaml", o.config_map("web", {"new": "1"}))
    assert f"{fleet.id(CM, 'web')}@renamed" in fleet.apply().actions
    assert fleet.on("a")["web"]["metadata"]["uid"] == uid


def test_a_cluster_is_known_by_its_uid_and_a_rename_that_cannot_be_checked_is_held(real):
    web(real)
    real.apply()
    web(real, o.cluster("dead"), B)
    assert real.apply(code=1).holds == {f"{real.id(CM, 'web')}@a": "MayHaveMoved"}
    real.point(dead=real.kubes["a"].plane)
    assert real.apply().actions == {} and real.record("a", "app-web.on-dead")["phase"] == "Ready"
    real.point(dead=real.kubes["b"].plane, b=real.kubes["a"].plane)
    assert "now points to the Cluster" in real.apply(code=1).err


def test_a_cluster_may_be_the_home(fleet):
    web(fleet, A, o.cluster("here", context="test") if fleet.kube else o.cluster("here", home=True))
    fleet.write("own.yaml", o.config_map("own"))
    assert f"{fleet.id(CM, 'web')}@here" in fleet.apply().actions and fleet.names(CM) == {"own", "web"}
    fleet.assert_in_sync()
    web(fleet, A)
    assert fleet.apply().actions == {f"{fleet.id(CM, 'web')}@here": "delete"}


def test_an_unreachable_cluster_stays_deleting_until_it_is_forgotten(real):
    web(real)
    real.apply()
    assert "still wanted" in real.forget("b", code=2).err
    real.point(b="https://127.0.0.1:1")
    web(real, A)
    assert "web@b stays Deleting" in real.diff(code=2).err
    assert "gitops forget b" in real.apply(code=1).err
    assert real.forget("b").json["forgotten"] == [{"app": "web", "cluster": "b"}]
    assert real.apply().actions == {} and real.on("b")


def test_a_rebuilt_cluster_is_filled_and_the_old_one_can_be_forgotten(real):
    web(real, A)
    real.apply()
    real.point(a=real.kubes["b"].plane)
    assert "gitops forget a" in real.apply(code=1).err and real.on("b") and real.on("a")
    real.forget("a")
    real.assert_in_sync()


def test_a_silent_cluster_delays_no_other(real):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        real.point(dead=f"http://127.0.0.1:{silent.getsockname()[1]}")
        web(real, A, o.cluster("dead"))
        with real.spawn("apply", "--request-timeout", "1h") as process:
            try:
                eventually(lambda: (real.record("a", "app-web.on-a") or {}).get("phase") == "Ready")
                assert process.returncode is None
            finally:
                process.kill()


@pytest.mark.audited
def test_only_what_changed_does_any_work(real):
    web(real, substitute=True, values={"size": "${cluster.values.size}"})
    real.write("apps/web/a.yaml", o.config_map("web", {"size": "${values.size}"}))
    real.write("other.yaml", o.app("other", clusters=PROD))
    real.write("apps/other/a.yaml", o.config_map("other"))
    real.commit()
    real.apply()
    real.write("clusters.yaml", o.cluster("a", values={"size": 5}), B)
    real.commit()
    with real.kubes["a"].audit() as on_a, real.kubes["b"].audit() as on_b, real.kube.audit() as at_home:
        real.apply()
    assert not writes(on_b) and not writes(at_home) and not [uri for _, uri in writes(on_a) if "other" in uri]
    with real.kubes["b"].audit() as on_b:
        real.diff("--only", "web@a", code=0)
    assert not on_b


def test_the_secret_that_leads_to_a_cluster_and_its_group_go_last(real):
    access = o.secret("access", {"kubeconfig": json.dumps(kubeconfig({"x": real.kubes["a"].plane}))})
    real.write("clusters.yaml", o.cluster("a", secretRef=f"{real.name}/access"), access)
    real.write("own.yaml", o.config_map("own"))
    real.set(o.app("platform", {"path": "platform"}))
    real.write("platform/apps.yaml", o.app("web", clusters=PROD), o.config_map("shared"))
    real.write("apps/web/a.yaml", o.config_map("web"))
    ran = real.apply()
    assert real.on("a")["web"]["metadata"]["labels"] == {"gitops/group": "platform"}
    assert real.kubes["a"].plane.token not in ran.out + ran.err and real.record("", "app-platform")["phase"] == "Ready"

    real.kubes["a"].patch(real.id(CM, "web"), {"metadata": {"finalizers": ["example.com/slow"]}})
    for name in ("clusters.yaml", "app.yaml", "platform/apps.yaml", "apps/web/a.yaml"):
        real.remove(name)
    assert set(real.diff().actions.values()) == {"delete"}
    assert real.apply("--timeout", "0.3s", code=1).holds == {
        real.id("Secret", "access"): "StillNeeded",
        real.id(CM, "shared"): "StillNeeded",
    }
    real.kubes["a"].patch(real.id(CM, "web"), {"metadata": {"finalizers": None}})
    real.apply()
    assert real.names(CM) == {"own"} and not real.names("Secret") and not real.record("", "app-platform")


@pytest.mark.parametrize("user", [{"exec": {"command": "true"}}, {"tokenFile": "token"}])
def test_a_kubeconfig_in_a_secret_names_no_program_and_no_file(real, user):
    config = kubeconfig({"x": real.kubes["a"].plane})
    config["users"][0]["user"] = user
    web(real, o.cluster("a", secretRef="access"), o.secret("access", {"value": json.dumps(config)}))
    assert "may name no program and no file" in real.diff(code=2).err


def test_a_group_hands_down_its_cluster_and_may_have_a_folder_for_each(fleet):
    fleet.write("clusters.yaml", A, B)
    fleet.set(o.app("site", {"path": "sites/${cluster.name}"}, clusters={}))
    fleet.write(
        "sites/a/apps.yaml", o.app("web"), o.app("never", {"path": "apps/web"}, clusters={"matchLabels": {"x": "z"}})
    )
    fleet.write("sites/b/own.yaml", o.config_map("own"))
    fleet.write("sites/gone/own.yaml", o.config_map("gone"))
    fleet.write("apps/web/a.yaml", o.config_map("web"))
    assert set(fleet.apply().actions) == {f"{fleet.id(CM, 'web')}@a", f"{fleet.id(CM, 'own')}@b"}


def test_a_rollout_goes_step_by_step_and_stops_at_an_unhealthy_one(real):
    web(real, o.cluster("a", {"tier": "prod", "ring": "canary"}), B, rollout=[{"matchLabels": {"ring": "canary"}}])
    assert "only once it is healthy on a" in real.diff().warnings("Rollout")[0]["message"]
    ran = real.apply()
    assert ran.err.index("web@a") < ran.err.index(f"created {real.id(CM, 'web')}@b")

    real.write("apps/web/a.yaml", o.config_map("web", {"new": "1"}), o.job("check"))
    real.write("other.yaml", o.app("other", clusters=PROD))
    real.write("apps/other/a.yaml", o.config_map("other"))
    held = real.apply("--timeout", "0.5s", code=1).change(f"{real.id(CM, 'web')}@b")["held"]
    assert held["reason"] == "Rollout" and "stopped at a: Job.batch" in held["message"]
    assert "other" in real.on("b") and "new" not in real.on("b")["web"]["data"]
    assert real.apply("--only", "web@b", "--timeout", "0.5s", code=1).holds
    real.write("apps/web/a.yaml", o.config_map("web", {"new": "2"}))
    real.apply()
    assert real.on("b")["web"]["data"] == {"new": "2"}


def test_rollouts_in_opposite_orders_do_not_wait_for_each_other(stood_in):
    stood_in.write("clusters.yaml", *(o.cluster(name, {"name": name}) for name in "abc"))
    orders = {"up": "ab", "down": "cb"}
    stood_in.set(
        *(
            o.app(app, clusters={}, rollout={"steps": [{"matchLabels": {"name": name}} for name in order]})
            for app, order in orders.items()
        )
    )
    for app in orders:
        stood_in.write(f"apps/{app}/a.yaml", o.config_map(app))
    err = stood_in.apply().err
    for app, order in {"up": "abc", "down": "cba"}.items():
        places = [err.index(f"created {stood_in.id(CM, app)}@{name}") for name in order]
        assert places == sorted(places)


def test_the_diff_says_once_what_is_the_same_on_several_clusters(stood_in):
    clusters = [o.cluster(name, values={"size": 9 if name == "c" else 1}) for name in "abc"]
    web(stood_in, *clusters, substitute=True, values={"size": 0})
    stood_in.write("apps/web/a.yaml", o.config_map("web", {"size": "${values.size}"}))
    stood_in.commit()
    stood_in.apply()
    stood_in.set(o.app("web", clusters=PROD, substitute=True, values={"size": "${cluster.values.size}"}))
    for text in (stood_in.diff(output="text").out, stood_in.review(output="text").out):
        assert text.count("data.size") == 2 and "the same on b\n" in text and "3 to update" in text
    assert "on 2 clusters" in stood_in.review(output="markdown").out
    assert list(stood_in.review("--only", "@c").actions) == [f"{stood_in.id(CM, 'web')}@c"]
    assert [manifest["metadata"]["annotations"]["gitops/cluster"] for manifest in stood_in.run("render").json] == [
        "a",
        "b",
        "c",
    ]


def test_consent_can_name_a_cluster(stood_in):
    web(stood_in)
    stood_in.write("apps/web/data.yaml", o.claim("data"))
    stood_in.apply()
    stood_in.remove("apps/web/data.yaml")
    stood_in.configure(allowDelete=["PersistentVolumeClaim/*@a"])
    ran, id = stood_in.apply(code=1), f"{stood_in.id('PersistentVolumeClaim', 'data')}@b"
    assert list(ran.holds) == [id] and f"add {id} to allowDelete" in ran.change(id)["held"]["remedy"]


def test_a_saved_plan_covers_every_cluster(fleet, tmp_path):
    web(fleet, rollout=[{"matchExpressions": [{"key": "tier", "operator": "Exists"}]}])
    fleet.diff("--out", plan := tmp_path / "plan")
    fleet.write("apps/web/a.yaml", o.config_map("other"))
    assert "The source has changed" in fleet.apply("--plan", plan, code=2).err
    web(fleet)
    assert len(fleet.apply("--plan", plan).actions) == 2


def test_a_broken_group_at_home_holds_deletes_on_every_cluster(stood_in):
    stood_in.write("clusters.yaml", A, B)
    stood_in.write("platform/web/a.yaml", o.config_map("web"))
    stood_in.set(o.app("web", {"path": "platform/web"}, clusters=PROD))
    stood_in.apply()
    stood_in.set(o.app("platform", {"path": "platform"}))
    stood_in.write("platform/web.yaml", o.app("web", clustres=PROD))
    ran = stood_in.apply(code=1)
    assert set(ran.holds.values()) == {"MayHaveMoved"} and stood_in.on("a") and not stood_in.names(CM)


def test_a_renamed_apps_deletes_wait_for_its_rollout(real):
    steps = [{"matchLabels": {"ring": "canary"}}]
    web(real, o.cluster("a", {"tier": "prod", "ring": "canary"}), B, rollout=steps)
    real.apply()
    real.set(o.app("renamed", {"path": "apps/web"}, clusters=PROD, rollout=steps))
    real.write("apps/web/a.yaml", o.config_map("new"), o.job("never"))
    real.apply("--timeout", "0.3s", code=1)
    assert set(real.on("a")) == {"new"} and set(real.on("b")) == {"web"}


def test_a_dependency_on_another_cluster_is_an_error(stood_in):
    stood_in.set(A, o.app("db"), o.app("platform", {"path": "platform"}, dependsOn=["db"]))
    stood_in.write("platform/web.yaml", o.app("web", clusters=PROD))
    for name in ("db", "web"):
        stood_in.write(f"apps/{name}/a.yaml", o.config_map(name))
    assert "depends on db, which is not on the cluster a" in stood_in.apply(code=1).err and not stood_in.on("a")


def test_a_cluster_and_its_secret_are_renamed_in_one_run(real):
    for name in ("old", "new"):
        web(
            real,
            o.cluster(name, secretRef=name),
            o.secret(name, {"value": json.dumps(kubeconfig({"x": real.kubes["a"].plane}))}),
        )
        ran = real.apply()
    assert ran.actions == {real.id("Secret", "new"): "create", real.id("Secret", "old"): "delete"}


def two_tiers(space, tier):
    space.write("clusters.yaml", o.cluster("a", {"tier": "old"}), o.cluster("b", {"tier": "new"}))
    space.set(o.app("web", clusters={"matchLabels": {"tier": tier}}, substitute=True))


def test_an_app_that_moves_stays_until_it_has_arrived(fleet):
    web, values = fleet.id(CM, "web"), {"size": "${cluster.values.size}"}
    fleet.write("apps/web/a.yaml", o.config_map("web"))
    two_tiers(fleet, "old")
    fleet.apply()
    fleet.set(o.app("web", clusters={"matchLabels": {"tier": "new"}}, substitute=True, values=values))
    for _ in range(2):
        assert fleet.apply(code=1).holds == {f"{web}@a": "StillNeeded"} and fleet.on("a")
    two_tiers(fleet, "new")
    assert fleet.diff().actions == {f"{web}@a": "delete", f"{web}@b": "create"}
    ran = fleet.apply()
    assert ran.err.index("created") < ran.err.index("deleted") and fleet.on("b") and not fleet.on("a")
    fleet.assert_in_sync()


def test_an_app_that_leaves_home_stays_until_a_cluster_has_it(fleet):
    fleet.write("apps/web/a.yaml", o.config_map("web"))
    fleet.set(o.app("web"))
    fleet.apply()
    two_tiers(fleet, "new")
    fleet.set(o.app("web", clusters={"matchLabels": {"tier": "new"}}, values={"size": "${cluster.values.size}"}))
    assert fleet.apply(code=1).holds == {fleet.id(CM, "web"): "StillNeeded"}
    two_tiers(fleet, "new")
    fleet.apply()
    assert fleet.on("b") and not fleet.names(CM)


def test_a_selector_that_matches_nothing_any_more_is_warned_of(stood_in):
    stood_in.write("apps/web/a.yaml", o.config_map("web"))
    two_tiers(stood_in, "old")
    stood_in.apply()
    stood_in.commit()
    two_tiers(stood_in, "odl")
    for ran in (stood_in.review(), stood_in.diff(), stood_in.apply(code=1)):
        assert "App web is still in Git" in ran.warnings("NoCluster")[0]["message"]


def test_each_cluster_gets_a_release_and_a_password_of_its_own(real):
    real.chart("apps/db", {"a.yaml": o.secret("db", {"password": "x{{ randAlphaNum 20 }}"})})
    real.set(o.cluster("a"), o.cluster("b"), o.app("db", clusters={}))
    real.apply()
    first, second = (real.on(name, "Secret") for name in "ab")
    assert first.keys() == second.keys() == {"db", "sh.helm.release.v1.db.v1"}
    assert first["db"]["data"] != second["db"]["data"]
    real.assert_in_sync()
