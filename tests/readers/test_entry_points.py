import json

import pytest

from gitops.readers.own_repository import normalize_url
from tests.support import compat as f
from tests.support import objects as o

A = "ConfigMap/shop/a"


def patch(name, path, value):
    operation = [{"op": "add", "path": path, "value": value}]
    return {"target": {"kind": "Kustomization", "name": name}, "patch": json.dumps(operation)}


@pytest.fixture
def slots(folder):
    """Two clusters on one base. Each patches the root Kustomization with its own variables."""
    root = f.kustomization("flux-system", "./clusters/live/${SLOT}")
    child = f.kustomization("a", "./apps/a", targetNamespace="shop", postBuild={"substitute": {"WHERE": "${SLOT}"}})
    folder.write("clusters/live/base/all.yaml", f.source("GitRepository", "flux-system", f.HERE), root, child)
    folder.kustomization("clusters/live/base", resources=["all.yaml"])
    for slot in ("one", "two"):
        patches = [patch("flux-system", "/spec/postBuild", {"substitute": {"SLOT": slot}})]
        folder.kustomization(f"clusters/live/{slot}", resources=["../base"], patches=patches)
    folder.write("apps/a/a.yaml", o.config_map("a", {"at": "old-${WHERE}"}), o.claim("data"))
    f.propose(folder)
    return folder


def test_clusters_that_share_a_base_each_get_their_root_variables(slots):
    slots.write("apps/a/a.yaml", o.config_map("a", {"at": "new-${WHERE}"}), o.claim("data"))
    shown = {change["cluster"]: change["fields"][0]["new"] for change in f.review(slots).json["changes"]}
    assert shown == {"clusters/live/one": "new-one", "clusters/live/two": "new-two"}


def test_a_delete_on_one_of_two_like_clusters_is_shown_there(slots):
    gone = {"target": {"name": "a"}, "patch": json.dumps({**f.kustomization("a", ""), "spec": {}, "$patch": "delete"})}
    patches = [patch("flux-system", "/spec/postBuild", {"substitute": {"SLOT": "two"}}), gone]
    slots.kustomization("clusters/live/two", resources=["../base"], patches=patches)
    changes = f.by_cluster(f.review(slots, "--fail-on", "Unguarded"))
    assert changes["clusters/live/two", "PersistentVolumeClaim/shop/data"] == "delete"
    assert {cluster for cluster, _ in changes} == {"clusters/live/two"}


@pytest.mark.parametrize("name", ["two", "clusters/live/two", "@two"])
def test_only_chooses_an_entry_point(slots, name):
    slots.write("apps/a/a.yaml", o.config_map("a"), o.claim("data"))
    assert f.by_cluster(f.review(slots, "--only", name)) == {("clusters/live/two", A): "update"}


def test_only_names_the_choices_for_an_unknown_name(slots):
    assert "clusters/live/one, clusters/live/two" in f.review(slots, "--only", "three", code=2).err


def test_only_chooses_a_destination(folder):
    folder.write("files/a.yaml", o.numbered(1))
    apps = (f.application(n, {"path": "files"}, destination={"name": n, "namespace": "shop"}) for n in ("eu", "us"))
    folder.write("apps.yaml", *apps)
    f.propose(folder)
    folder.write("files/a.yaml", o.numbered(2))
    assert f.by_cluster(f.review(folder, "--only", "us")) == {("us", A): "update"}


def test_the_same_change_on_two_clusters_is_shown_once(slots):
    slots.write("apps/a/a.yaml", o.config_map("a", {"at": "old-${WHERE}", "more": "1"}), o.claim("data"))
    for output in ("text", "markdown"):
        shown = f.review(slots, output=output).out
        assert shown.count("data.more") == 1 and "clusters/live/one, clusters/live/two" in shown


def test_a_renamed_cluster_folder_deletes_nothing(folder):
    f.bootstrap(folder, "old")
    folder.write("clusters/old/data.yaml", o.claim("data", namespace="shop"))
    f.propose(folder)
    folder.git("mv", "clusters/old", "clusters/new")
    f.bootstrap(folder, "new")
    assert set(f.review(folder).actions.values()) == {"update"}


def test_a_flux_instance_patches_the_kustomization_that_it_makes(folder):
    patches = [{**patch("", "/spec/postBuild", {"substitute": {"N": "seven"}}), "target": {"kind": "Kustomization"}}]
    spec = {"sync": {"url": f.HERE, "path": "live"}, "kustomize": {"patches": patches}}
    folder.write("setup/flux.yaml", o.manifest("fluxcd.controlplane.io/v1", "FluxInstance", "flux", spec=spec))
    folder.write("live/all.yaml", o.config_map("a", {"n": "${N}"}, namespace="shop"), f.kustomization("b", "./b"))
    folder.write("b/b.yaml", o.config_map("b"))
    assert f.rendered(folder)[A]["data"] == {"n": "seven"}


def sites(folder, values_files):
    source = {"path": "web", "helm": {"valueFiles": ["values-{{ .Values.site }}.yaml"]}}
    folder.chart("root", {"web.yaml": f.application("web", source)}, {"site": ""})
    folder.chart("web", {"all.yaml": f.SHOWN})
    for site, file in values_files.items():
        folder.write(file, {"site": site})
        folder.write(f"web/values-{site}.yaml", {"size": 1})


@pytest.mark.parametrize("layout", ["values-%s.yaml", "values.%s.yaml", "values/%s.yaml", "envs/%s/values.yaml"])
def test_a_root_chart_is_rendered_once_for_each_site(folder, layout):
    sites(folder, {site: f"root/{layout % site}" for site in ("north", "south")})
    f.propose(folder)
    folder.write("web/values-north.yaml", {"size": 2})
    assert f.by_cluster(f.review(folder)) == {("root/north", "ConfigMap/shop/web"): "update"}
    folder.write("web/values.yaml", {"all": 2})
    ran = f.review(folder, "--fail-on", "NotExpanded", code=0)
    assert {cluster for cluster, _ in f.by_cluster(ran)} == {"root/north", "root/south"}


def test_entry_points_in_gitops_yaml_replace_detection(folder):
    sites(folder, {"north": "settings/n.yaml", "south": "root/values-south.yaml"})
    folder.configure(entryPoints=[{"name": "prod", "path": "root", "values": ["settings/n.yaml"]}])
    f.propose(folder)
    folder.write("web/values.yaml", {"all": 2})
    assert f.by_cluster(f.review(folder)) == {("prod", "ConfigMap/shop/web"): "update"}


def test_a_change_cannot_hide_itself_by_replacing_the_entry_points(folder):
    f.bootstrap(folder)
    folder.write("clusters/prod/data.yaml", o.claim("data", namespace="shop"))
    folder.write("decoy/a.yaml", o.numbered(1))
    f.propose(folder)
    folder.remove("clusters/prod/data.yaml")
    folder.configure(entryPoints=[{"name": "prod", "path": "decoy"}])
    assert f.review(folder).actions == {"PersistentVolumeClaim/shop/data": "delete"}


def test_two_files_that_define_one_application_are_both_rendered(folder):
    for name in ("prod", "staging"):
        folder.write(f"argo/{name}.yaml", f.application("a", {"path": name}))
        folder.write(f"{name}/a.yaml", o.numbered(1))
    f.propose(folder)
    folder.write("staging/a.yaml", o.numbered(2))
    assert f.by_cluster(f.review(folder)) == {("argo/staging.yaml", A): "update"}


def test_what_no_cluster_reaches_is_compared_by_itself_with_a_note(folder):
    f.bootstrap(folder)
    folder.write("spare/a.yaml", o.config_map("a", {"n": "1"}, namespace="shop"))
    folder.kustomization("spare", resources=["a.yaml"])
    f.propose(folder)
    folder.write("spare/a.yaml", o.config_map("a", {"n": "2"}, namespace="shop"))
    ran = f.review(folder)
    assert ran.actions == {A: "update"} and [note["source"] for note in ran.warnings("Unreferenced")] == ["spare"]


def test_variables_come_from_a_kustomization_that_the_change_does_not_touch(folder):
    f.bootstrap(folder)
    post = {"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]}
    settings = f.kustomization("vars", "./vars", targetNamespace="flux-system")
    folder.write("clusters/prod/all.yaml", f.kustomization("apps", "./apps", postBuild=post), settings)
    folder.write("vars/vars.yaml", o.config_map("vars", {"STAGE": "live"}))
    folder.write("apps/a.yaml", f.kustomization("a", "./stages/${STAGE}", targetNamespace="shop"))
    folder.write("stages/live/a.yaml", o.numbered(1))
    f.propose(folder)
    folder.write("stages/live/a.yaml", o.numbered(2))
    assert f.by_cluster(f.review(folder)) == {("clusters/prod", A): "update"}


def test_a_root_that_loses_its_kustomization_deletes_nothing(folder):
    folder.write("argo/a.yaml", f.application("a", {"path": "files"}))
    folder.kustomization("argo", resources=["a.yaml"])
    folder.write("files/data.yaml", o.claim("data"))
    f.propose(folder)
    folder.remove("argo/kustomization.yaml")
    assert f.review(folder, code=0).actions == {}


def test_a_move_between_applications_that_share_a_namespace_deletes_nothing(folder):
    folder.write("apps.yaml", *(f.application(name, {"path": name}) for name in "ab"))
    for name in "ab":
        folder.write(f"{name}/namespace.yaml", o.namespace("shop", notes={"owner": name}))
    folder.write("a/data.yaml", o.claim("data"))
    f.propose(folder)
    folder.git("mv", "a/data.yaml", "b/data.yaml")
    folder.write("b/namespace.yaml", o.namespace("shop", notes={"owner": "c"}))
    assert f.review(folder).actions == {"Namespace/shop": "update"}


@pytest.mark.parametrize(
    "url",
    [
        "git@git.example.com:shop/fleet",
        "ssh://git@git.example.com:2222/shop/fleet.git",
        "https://git.example.com/scm/shop/fleet/",
    ],
)
def test_a_repository_is_known_by_any_of_its_addresses(url):
    assert normalize_url(url) == normalize_url(f.HERE) != normalize_url("https://git.example.com:8443/shop/fleet")
