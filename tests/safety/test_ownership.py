"""Objects and fields that someone else made, manages or looks after."""

import json

import pytest

from tests.support import objects as o
from tests.support.workspace import Workspace

CM, DEPLOYMENT = "ConfigMap", "Deployment.apps"


def tagged(manifest, labels=None, notes=None):
    return manifest | {"metadata": manifest["metadata"] | {"labels": labels or {}, "annotations": notes or {}}}


@pytest.mark.parametrize("how", [["apply"], ["apply", "--server-side"], ["create"]])
def test_what_kubectl_made_is_adopted_and_keys_that_leave_git_go(cluster, how):
    id, made = cluster.id(CM, "a"), o.config_map("a", {"x": "1", "z": "1", "old": "1"}, namespace=cluster.name)
    cluster.kube.kubectl(*how, "-f", "-", stdin=json.dumps(made))
    uid = cluster.kube.patch(id, {"data": {"theirs": "1"}})["metadata"]["uid"]
    cluster.set(o.config_map("a", {"x": "1", "z": "1"}))
    assert "adopted" in cluster.diff(output="text").out
    assert cluster.apply().fields(id) == {"data.old": ("1", None)}
    cluster.set(o.config_map("a", {"x": "1"}))
    cluster.apply()
    live = cluster.get(id)
    assert live["data"] == {"x": "1", "theirs": "1"} and live["metadata"]["uid"] == uid
    assert list(live["metadata"]["annotations"]) == ["gitops/owner"]
    cluster.assert_in_sync()


def test_a_key_that_the_objects_maker_shares_with_git_goes_when_it_leaves_git(cluster):
    cluster.kube.create(o.config_map("a", {"x": "1", "z": "1"}, namespace=cluster.name))
    for data in ({"x": "1", "z": "1"}, {"x": "1"}):
        cluster.set(o.config_map("a", data))
        cluster.apply()
    assert cluster.live(CM, "a")["data"] == {"x": "1"}


def test_adoption_restarts_nothing(cluster):
    cluster.kube.kubectl("apply", "-n", cluster.name, "-f", "-", stdin=json.dumps(o.deployment("web")))
    spec = cluster.live(DEPLOYMENT, "web")["spec"]
    cluster.set(o.deployment("web"))
    assert cluster.apply().fields(cluster.id(DEPLOYMENT, "web")) == {}
    assert cluster.live(DEPLOYMENT, "web")["spec"] == spec


def test_another_projects_object_needs_adopt_and_then_is_no_longer_theirs_to_prune(both):
    other, id = both.beside("other"), both.id(CM, "a")
    other.set(o.config_map("a", {"theirs": "1"}, namespace=both.name))
    other.apply()
    both.set(o.config_map("a"), o.config_map("b"))
    assert both.apply(code=1).holds == {id: "OwnedByOtherProject"} and both.get(id)["data"] == {"theirs": "1"}
    both.apply("--adopt")
    assert other.run("destroy", code=0).warnings("NotOurs") and both.get(id)["data"] == {"key": "value"}


def test_a_refused_object_is_never_recorded(both):
    other = both.beside("other")
    other.set(o.config_map("a", namespace=both.name))
    other.apply()
    both.set(o.config_map("a"), o.config_map("b"))
    both.apply(code=1)
    assert list(both.run("destroy", "--adopt", "--allow-delete", code=0).actions) == [both.id(CM, "b")]


FLUX = {"kustomize.toolkit.fluxcd.io/name": "apps", "kustomize.toolkit.fluxcd.io/namespace": "default"}
TOOLS = {
    "Helm": ("helm", None, {"meta.helm.sh/release-name": "web"}),
    "kapp": ("kapp", {"kapp.k14s.io/app": "1"}, None),
    "Flux": ("kustomize-controller", FLUX, None),
    "Argo CD": ("argocd-controller", None, {"argocd.argoproj.io/tracking-id": "web:/ConfigMap:x/a"}),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_another_tools_object_needs_adopt(cluster, tool):
    manager, labels, notes = TOOLS[tool]
    cluster.kube.create(tagged(o.config_map("a", {"old": "1"}, namespace=cluster.name), labels, notes), manager)
    cluster.set(o.config_map("a"))
    held = cluster.apply(code=1).change(cluster.id(CM, "a"))["held"]
    assert held["reason"] == "ManagedByOtherTool" and tool in held["message"] and "--adopt" in held["remedy"]
    cluster.apply("--adopt")
    assert cluster.live(CM, "a")["data"] == {"key": "value"}
    cluster.assert_in_sync()


def test_a_live_flux_or_argo_object_refuses_even_adopt_until_it_is_suspended(fresh_kube, tmp_path):
    cluster = Workspace(tmp_path / "repo", "default", fresh_kube)
    approved = {"api-approved.kubernetes.io": "unapproved"}
    owners = {
        "Flux": ("kustomize.toolkit.fluxcd.io", "Kustomization", "apps", {}, {"suspend": True}),
        "Argo CD": ("argoproj.io", "Application", "web", {"syncPolicy": {"automated": {}}}, {"syncPolicy": None}),
    }
    for tool, (group, kind, name, running, suspended) in owners.items():
        fresh_kube.create(o.crd(group, kind, notes=approved))
        fresh_kube.create(o.manifest(f"{group}/v1", kind, name, namespace="default", spec=running))
        manager, labels, notes = TOOLS[tool]
        fresh_kube.create(tagged(o.config_map("a", namespace="default"), labels, notes), manager)
        cluster.set(o.config_map("a"))
        held = cluster.apply("--adopt", code=1).change("ConfigMap/default/a")["held"]
        assert held["reason"] == "ManagedByActiveController" and f"{kind}.{group}/default/{name}" in held["remedy"]
        fresh_kube.patch(f"{kind}.{group}/default/{name}", {"spec": suspended})
        cluster.apply("--adopt")
        cluster.run("destroy", code=0)


def test_what_another_tool_has_taken_from_us_is_orphaned_and_not_pruned(cluster):
    cluster.set(o.config_map("a"), o.config_map("b"))
    cluster.apply()
    cluster.kube.patch(cluster.id(CM, "b"), {"metadata": {"labels": FLUX}}, "kustomize-controller")
    cluster.set(o.config_map("a"))
    assert cluster.apply().actions == {cluster.id(CM, "b"): "release"} and cluster.live(CM, "b")


def test_fields_that_a_controller_adds_are_left_to_it(cluster):
    id = cluster.id(DEPLOYMENT, "web")
    cluster.set(o.deployment("web"))
    cluster.apply()
    sidecar = {"template": {"spec": {"containers": [{"name": "mesh", "image": "mesh:1"}]}}}
    cluster.kube.apply(o.manifest("apps/v1", "Deployment", "web", namespace=cluster.name, spec=sidecar), "injector")
    cluster.assert_in_sync()
    cluster.set(o.deployment("web", container={"image": "app:2"}))
    cluster.apply()
    assert {container["image"] for container in cluster.get(id)["spec"]["template"]["spec"]["containers"]} == {
        "app:2",
        "mesh:1",
    }


def test_a_size_that_is_handed_to_an_autoscaler_never_dips(cluster):
    id = cluster.id(DEPLOYMENT, "web")
    cluster.set(o.deployment("web", {"replicas": 4}))
    cluster.apply()
    generation = cluster.get(id)["metadata"]["generation"]
    cluster.set(o.deployment("web", {"replicas": None}), o.autoscaler("web"))
    cluster.apply()
    assert cluster.get(id)["metadata"]["generation"] == generation
    cluster.set(o.deployment("web", {"replicas": None}, {"image": "app:2"}), o.autoscaler("web"))
    assert list(cluster.apply().fields(id)) == ["spec.template.spec.containers[app].image"]
    assert cluster.get(id)["spec"]["replicas"] == 4
    cluster.kube.patch(id, {"spec": {"replicas": 6}}, "kube-controller-manager", "scale")
    cluster.assert_in_sync()


def test_a_size_that_git_drops_with_no_autoscaler_goes_to_the_default(cluster):
    for replicas in (4, None):
        cluster.set(o.deployment("web", {"replicas": replicas}))
        ran = cluster.apply()
    assert ran.fields(cluster.id(DEPLOYMENT, "web")) == {"spec.replicas": (4, 1)}


def test_an_ignored_field_is_neither_shown_nor_overwritten_nor_dropped(both):
    image = "spec.template.spec.containers[app].image"
    both.configure(ignore=[{"id": "Deployment.apps/*", "paths": ["spec.replicas", image]}])
    both.set(o.deployment("web", {"replicas": 2}))
    both.apply()
    both.set(o.deployment("web", {"replicas": None}, {"image": "app:2"}))
    both.assert_in_sync()
    both.set(o.deployment("web", {"replicas": 5, "minReadySeconds": 3}, {"image": "app:2"}))
    assert list(both.apply().fields(both.id(DEPLOYMENT, "web"))) == ["spec.minReadySeconds"]
    spec = both.live(DEPLOYMENT, "web")["spec"]
    assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]) == (2, "app:1")
    both.remove("gitops.yaml")
    assert list(both.diff().fields(both.id(DEPLOYMENT, "web"))) == ["spec.replicas", image]


def test_an_ignored_field_may_be_edited_by_hand(cluster):
    cluster.configure(ignore=[{"id": "*", "paths": ["data.hand*"]}])
    cluster.set(o.config_map("a"))
    cluster.apply()
    cluster.kube.patch(cluster.id(CM, "a"), {"data": {"handmade": "1", "other": "1"}}, "kubectl-edit")
    assert cluster.apply().fields(cluster.id(CM, "a")) == {"data.other": ("1", None)}
    assert cluster.live(CM, "a")["data"] == {"key": "value", "handmade": "1"}


def test_a_finalizer_or_keep_annotation_that_someone_added_is_not_drift(cluster):
    protections = {"finalizers": ["example.com/protect"], "annotations": {"gitops/prune": "keep", "other": "1"}}
    cluster.set(o.config_map("a"))
    cluster.apply()
    cluster.kube.patch(cluster.id(CM, "a"), {"metadata": protections}, "kubectl-patch")
    assert list(cluster.apply().fields(cluster.id(CM, "a"))) == ["metadata.annotations.other"]
    meta = cluster.live(CM, "a")["metadata"]
    assert meta["finalizers"] and meta["annotations"]["gitops/prune"] == "keep"
    cluster.assert_in_sync()


def test_string_data_is_data_to_adoption_and_to_ignore_rules(cluster):
    made = o.secret("db", {"rotated": "live", "old": "1"}, namespace=cluster.name)
    cluster.kube.kubectl("apply", "--server-side", "-f", "-", stdin=json.dumps(made))
    cluster.configure(ignore=[{"id": "Secret/*", "paths": ["stringData.rotated"]}])
    cluster.set(o.secret("db", {"rotated": "git"}))
    cluster.apply()
    assert cluster.live("Secret", "db")["data"] == {"rotated": "bGl2ZQ=="}
