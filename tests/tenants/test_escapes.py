"""Each way in which a tenant's own files could get round its account or its limits."""

import re

import pytest

from tests.support import objects as o
from tests.support.tenants import RBAC, rights
from tests.support.workspace import call

CM = "ConfigMap"


def child(teams, source=None, **spec):
    teams.write(
        "team/child/a.yaml", o.config_map("child", {"key": "${values.password}" if "valuesFrom" in spec else "a"})
    )
    teams.write("team/apps.yaml", o.app("child", source or {"path": "team/child"}, **spec))


def test_a_child_inherits_the_limits(limited):
    child(limited, namespace=limited.other, allow={"namespaces": ["*"], "clusterKinds": ["*"]})
    limited.refused()
    assert not limited.theirs(name="child")
    child(limited)
    limited.apply()
    assert limited.live(CM, "child")


def test_a_child_cannot_take_another_account(limited):
    limited.write("other/rights.yaml", *rights(limited.other))
    child(limited, namespace=limited.other, serviceAccount=f"{limited.other}/deployer")
    assert "its serviceAccount is not allowed" in limited.refused()
    assert not limited.theirs(name="child")


def test_a_child_cannot_take_another_apps_name(limited):
    limited.write("team/child/a.yaml", o.config_map("child"))
    limited.write("team/apps.yaml", o.app("other", {"path": "team/child"}))
    assert "the name is also used at apps.yaml" in limited.refused("--allow-delete")


@pytest.mark.parametrize(
    "declared",
    [
        o.cluster("admin", context="test"),
        o.catalog(source={"path": "team/catalog"}),
        o.asset("files", {"name": "bucket"}, {"path": "team/files"}),
    ],
    ids=lambda declared: declared["kind"],
)
def test_a_tenant_declares_only_apps(teams, declared):
    teams.apply()
    teams.write("team/declared.yaml", declared)
    assert "a tenant may declare only Apps" in teams.refused()


def test_a_child_cannot_choose_clusters(teams):
    teams.write("clusters.yaml", o.cluster("self", home=True))
    teams.apply()
    child(teams, clusters={"matchLabels": {"tier": "prod"}})
    assert "its clusters is not allowed" in teams.refused() and not teams.live(CM, "child")


@pytest.mark.parametrize("way", ["valuesFrom", "namespace", "secretRef", "decryption"])
def test_another_teams_secret_cannot_be_named(limited, web, way):
    theirs = f"{limited.other}/theirs"
    spec = {
        "valuesFrom": {"valuesFrom": [{"secretRef": theirs}], "substitute": True},
        "namespace": {"valuesFrom": [{"secretRef": "theirs"}], "substitute": True, "namespace": limited.other},
        "secretRef": {"source": {"http": {"url": f"{web.url}/a.yaml"}, "secretRef": theirs}},
        "decryption": {"decryption": {"secretRef": theirs}},
    }[way]
    child(limited, **spec)
    if way == "secretRef":
        limited.remove("team/child/a.yaml")
    assert "outside the tenant's namespaces" in limited.refused()
    assert not limited.live(CM, "child") and not web.requests


def test_a_chart_cannot_look_up_another_teams_secret(limited):
    action = f'(lookup "v1" "Secret" "{limited.other}" "theirs").data.password'
    limited.chart("team/chart", {"a.yaml": o.templated("stolen", key=action)})
    assert "the chart looks up" in limited.refused() and not limited.live(CM, "stolen")


@pytest.mark.parametrize("path", ["other", ".", "team", "apps.yaml"])
def test_a_path_cannot_leave_the_folder(teams, path):
    teams.apply()
    child(teams, {"path": path})
    assert "is not below the tenant's folder" in teams.refused("--allow-delete")
    assert teams.names(CM) == {"own"}


def test_a_values_file_cannot_leave_the_folder(limited):
    limited.write("other/values.txt", "password: their-s3cret")
    child(limited, valuesFrom=[{"file": "other/values.txt"}], substitute=True)
    assert "other/values.txt is outside" in limited.refused() and not limited.live(CM, "child")


def test_a_link_cannot_leave_the_folder(teams):
    teams.apply()
    (teams.path / "team/link.yaml").symlink_to("../other/all.yaml")
    assert "it reads other/all.yaml" in teams.refused() and not teams.live("Secret", "theirs")


def test_an_overlay_cannot_absorb_the_platforms_files_or_patch_its_own_app(limited):
    free = "[{op: replace, path: /spec, value: {source: {path: team}}}]"
    patch = {"target": {"kind": "App", "name": "team"}, "patch": free}
    limited.space.kustomization("team", resources=["own.yaml", "../apps.yaml", "../namespace.yaml"], patches=[patch])
    limited.write("namespace.yaml", o.namespace(limited.other, notes={"edited": "yes"}))
    assert "outside the tenant's folder" in limited.refused("--allow-delete")
    assert limited.get(f"Namespace/{limited.other}")["metadata"]["annotations"]["edited"] == "yes"


def test_limits_that_the_tenant_could_edit_are_refused(teams):
    teams.remove("apps.yaml")
    teams.write("team/app.yaml", o.app("team", {"path": "team"}, **teams.account))
    assert "its tenant could lift the limits" in teams.apply(code=2).err


def test_a_copy_of_another_teams_sops_file_is_not_decrypted(limited, seal, tmp_path):
    limited.write("other/sealed.yaml", o.secret("sealed", {"password": "their-s3cret"}))
    seal(limited.path / "other/sealed.yaml")
    limited.write("team/sealed.yaml", (limited.path / "other/sealed.yaml").read_text())
    assert "A tenant has only" in limited.refused() and limited.theirs("Secret", "sealed")

    call("age-keygen", "-o", key := tmp_path / "team.key")
    limited.kube.create(o.secret("keys", {"a.agekey": key.read_text()}, namespace=limited.name))
    limited.declare(**limited.account, decryption={"secretRef": "keys"})
    assert "no key here decrypts it" in limited.refused() and not limited.live("Secret", "sealed")

    limited.write("team/sealed.yaml", o.secret("sealed", {"password": "ours"}))
    recipient = re.search(r"age1\w+", key.read_text())[0]
    call("sops", "encrypt", "--in-place", "--age", recipient, limited.path / "team/sealed.yaml", cwd=tmp_path)
    limited.apply()
    assert limited.live("Secret", "sealed")


def test_another_teams_object_cannot_be_claimed_or_adopted(limited):
    limited.kube.create(o.config_map("loose", namespace=limited.other))
    for name in ("theirs", "loose"):
        limited.write("team/bad.yaml", o.config_map(name, {"key": "mine"}, namespace=limited.other))
        limited.refused("--adopt")
        assert limited.theirs(name=name)["data"] == {"key": "value"}
    assert "annotations" not in limited.theirs(name="loose")["metadata"]


def test_values_cannot_be_planted_for_another_team(limited):
    limited.kube.create(o.config_map("values", {"key": "value"}, namespace=limited.other))
    limited.write("reader/a.yaml", o.config_map("read", {"key": "${values.key}"}))
    reads = {"valuesFrom": [{"configMapRef": "values"}], "substitute": True, "namespace": limited.other}
    limited.write("reader.yaml", o.app("reader", {"path": "reader"}, **reads))
    limited.write("team/bad.yaml", o.config_map("values", {"key": "planted"}, namespace=limited.other))
    limited.refused()
    assert limited.theirs(name="read")["data"] == {"key": "value"}


def test_a_delete_does_not_cascade_to_another_team(teams):
    role = o.manifest(f"{RBAC}/v1", "ClusterRole", teams.name, rules=[])
    teams.declare(allow={"namespaces": [teams.name], "clusterKinds": [f"ClusterRole.{RBAC}"]})
    teams.write("team/role.yaml", role)
    teams.apply()
    uid = teams.get(f"ClusterRole.{RBAC}/{teams.name}")["metadata"]["uid"]
    owned = o.config_map("owned", namespace=teams.other)
    owned["metadata"]["ownerReferences"] = [
        {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", "name": teams.name, "uid": uid}
    ]
    teams.kube.create(owned)
    teams.remove("team/role.yaml")
    assert teams.apply("--allow-delete", code=1).holds == {f"ClusterRole.{RBAC}/{teams.name}": "NotAllowed"}


def test_a_broken_tenant_holds_no_delete_of_another_team(limited):
    limited.write("team/apps.yaml", "apiVersion: gitops/v1\nkind: [")
    limited.write("other/all.yaml", o.config_map("theirs"))
    limited.write("new.yaml", o.config_map("new", namespace=limited.other))
    limited.refused()
    assert not limited.theirs("Secret") and limited.theirs(name="new")


@pytest.mark.parametrize(
    ("needed", "words"), [("Secret/typo", "in neither the source"), ("ConfigMap/{}/theirs", "may not depend on")]
)
def test_a_wrong_dependency_fails_only_its_tenant(limited, needed, words):
    limited.write("team/bad.yaml", o.config_map("bad", notes={"gitops/depends-on": needed.format(limited.other)}))
    assert words in limited.refused()


def test_an_abandoned_folder_fails_only_its_tenant(teams):
    child(teams)
    teams.apply()
    teams.remove("team/apps.yaml")
    assert "still holds manifests" in teams.refused()


def test_a_suspended_apps_object_cannot_be_taken(limited):
    limited.write("policy/a.yaml", o.config_map("policy"))
    for spec in ({}, {"suspend": True}):
        limited.write("policy.yaml", o.app("policy", {"path": "policy"}, **spec))
        limited.apply()
    limited.write("team/bad.yaml", o.config_map("policy", {"key": "mine"}))
    assert "App policy defines it too" in limited.refused()
    assert limited.live(CM, "policy")["data"] == {"key": "value"}


@pytest.mark.parametrize(
    "spec",
    [
        {"approval": "automatic"},
        {"windows": [{"kind": "allow", "schedule": "* * * * *", "duration": "1h"}]},
        {"helm": {"storageNamespace": "kube-system"}},
    ],
    ids=lambda spec: next(iter(spec)),
)
def test_a_child_cannot_loosen_other_settings(limited, spec):
    child(limited, **spec)
    assert f"its {next(iter(spec))} is not allowed" in limited.refused()


def test_a_name_that_two_tenants_share_fails_only_those_children(teams):
    other = o.app("other", {"path": "other"}, namespace=teams.other, allow={"namespaces": [teams.other]})
    teams.write("apps.yaml", o.app("team", {"path": "team"}, namespace=teams.name, **teams.account), other)
    teams.write("other/apps.yaml", o.app("child", {"path": "other/child"}))
    teams.write("other/child/a.yaml", o.config_map("first"))
    teams.apply()
    child(teams)
    assert "also defined at" in teams.refused()
    assert teams.theirs(name="first") and not teams.live(CM, "child")


def test_a_child_does_not_hide_the_project_from_a_pause(teams):
    teams.write("team/child/a.yaml", o.config_map("child"))
    teams.write("team/apps.yaml", o.app(teams.name, {"path": "team/child"}))
    teams.apply()
    teams.about("pause", teams.name)
    teams.write("other/more.yaml", o.config_map("more"))
    assert teams.apply(code=1).holds == {f"{CM}/{teams.other}/more": "Paused"}
