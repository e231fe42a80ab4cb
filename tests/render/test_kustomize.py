import shutil

import pytest
import yaml

from gitops.sources.programs import NO_NETWORK, ProgramError, run_program
from tests.support import objects as o
from tests.support.git_server import GitServer
from tests.support.kube import eventually
from tests.support.workspace import Folder, call, run

CM = "ConfigMap"


def overlays(folder):
    folder.write("base/web.yaml", o.deployment("web"))
    folder.kustomization("base", resources=["web.yaml"])
    folder.kustomization(
        "parts/labelled", apiVersion="kustomize.config.k8s.io/v1alpha1", kind="Component", commonAnnotations={"a": "b"}
    )
    folder.write("shared/size.yaml", o.manifest("apps/v1", "Deployment", "web", spec={"replicas": 5}))
    folder.kustomization(
        "envs/prod",
        resources=["../../base"],
        components=["../../parts/labelled"],
        patches=[{"path": "../../shared/size.yaml"}],
    )
    folder.kustomization("envs/dev", resources=["../../base"])
    return folder.commit()


def base_diff(folder, code=1):
    return run("diff", folder.path, "--base", "main", "-o", "json", code=code)


@pytest.mark.parametrize("how", [[], ["--ref", "main"]])
def test_bases_components_and_patches_may_be_anywhere_in_the_repository(state, how):
    overlays(state)
    (web,) = state.run("render", "--path", "envs/prod", *how, code=0).json
    assert (web["spec"]["replicas"], web["metadata"]["annotations"]) == (5, {"a": "b"})
    assert state.apply("--path", "envs/prod", *how).json["changes"][0]["source"] == "../../base/web.yaml:1"


def test_at_the_root_each_affected_overlay_is_compared_by_itself(folder):
    overlays(folder)
    folder.kustomization("envs/broken", resources=["absent.yaml"])
    folder.commit()
    folder.write("README.md", "Words")
    assert base_diff(folder, 0).actions == {}
    folder.write("shared/size.yaml", o.manifest("apps/v1", "Deployment", "web", spec={"replicas": 6}))
    assert [change["app"] for change in base_diff(folder).json["changes"]] == ["envs/prod"]
    folder.write("base/web.yaml", o.deployment("web", container={"image": "app:2"}))
    assert [change["app"] for change in base_diff(folder).json["changes"]] == ["envs/dev", "envs/prod"]
    assert "[envs/dev] base/web.yaml:1" in run("diff", folder.path, "--base", "main").out
    folder.commit()
    folder.git("mv", "envs/dev", "envs/staging")
    assert base_diff(folder, 0).actions == {}


def test_a_write_asks_which_overlay_and_init_offers_an_app_for_each(state):
    overlays(state)
    assert "envs/dev, envs/prod define the same objects" in state.apply(code=2).err
    run("init", state.path, code=0)
    assert state.apply().actions == {}
    offer = (state.path / "apps.yaml").read_text()
    state.write("apps.yaml", offer.removesuffix("  suspend: true\n"))
    assert state.apply().json["changes"][0]["app"] == "envs-prod"
    assert state.live("Deployment.apps", "web")["spec"]["replicas"] == 5


def test_a_kustomization_may_list_apps(state):
    state.write("root/apps.yaml", o.app("web"))
    state.kustomization("root", resources=["apps.yaml"])
    state.write("apps/web/a.yaml", o.config_map("a"))
    assert [change["app"] for change in state.apply().json["changes"]] == ["web"]


def test_remote_bases_are_fetched_by_us(state, web, tmp_path):
    upstream = Folder(tmp_path / "served/org/repo.git")
    overlays(upstream)
    web.files["/extra.yaml"] = state.write("scratch.txt", o.config_map("extra")).read_bytes()
    with GitServer(tmp_path / "served") as server:
        state.kustomization(
            "", resources=[f"{server.url}/org/repo.git//envs/prod?ref=main", f"{web.url}/extra.yaml"], namePrefix="our-"
        )
        assert {id.rpartition("/")[2] for id in state.apply().actions} == {"our-web", "our-extra"}
    state.diff("--offline", code=0)


@pytest.mark.parametrize("kind", ["absolute", "above", "link", "builtin plugin", "exec plugin", "helm"])
def test_it_reads_nothing_outside_and_runs_no_plugin(folder, tmp_path, kind):
    (private := tmp_path / "private.txt").write_text("the-s3cret")
    folder.commit()
    (folder.path / "link.txt").symlink_to(private)
    folder.write("run.sh", f"#!/bin/sh\ntouch {tmp_path}/ran\n").chmod(0o755)
    folder.write("builtin.yaml", o.manifest("builtin", "ConfigMapGenerator", "x", files=[str(private)]))
    folder.write(
        "exec.yaml",
        o.manifest("example.com/v1", "Run", "x", {"config.kubernetes.io/function": "exec: {path: ./run.sh}"}),
    )
    files = {"absolute": str(private), "above": "../private.txt", "link": "link.txt"}
    settings = {
        "builtin plugin": {"generators": ["builtin.yaml"]},
        "exec plugin": {"generators": ["exec.yaml"]},
        "helm": {"helmCharts": [{"name": "x"}]},
    }
    folder.kustomization("", **settings.get(kind) or {"configMapGenerator": [{"name": "x", "files": [files[kind]]}]})
    assert "s3cret" not in str(base_diff(folder, 2)) and not (tmp_path / "ran").exists()


def test_a_hashed_config_map_is_one_edit_and_stays_while_a_pod_uses_it(cluster):
    def version(level):
        cluster.write("web.yaml", o.deployment("web", {"replicas": 1}, o.reads("settings")))
        cluster.kustomization(
            "", resources=["web.yaml"], configMapGenerator=[{"name": "settings", "literals": [f"LEVEL={level}"]}]
        )

    version("info")
    cluster.commit()
    cluster.apply()
    (old,) = cluster.names(CM)
    eventually(lambda: cluster.names("Pod"))
    version("debug")
    text = run("diff", cluster.path, "--base", "main", "--fail-on", "delete", code=0).out
    assert "data.LEVEL: info -> debug" in text and f"edit of {old}" in text and "\n- " not in text
    ran = cluster.apply()
    assert ran.warnings("StillInUse") and len(cluster.names(CM)) == 2 and "delete" not in ran.actions.values()
    cluster.diff(code=0)
    for replicas in eventually(lambda: len(found := cluster.kube.list("ReplicaSet.apps", cluster.name)) == 2 and found):
        if old in str(replicas["spec"]):
            cluster.kube.delete(cluster.id("ReplicaSet.apps", replicas["metadata"]["name"]))
    eventually(lambda: old not in str(cluster.kube.list("Pod", cluster.name)))
    assert cluster.apply().actions == {cluster.id(CM, old): "delete"}


def test_a_broken_or_removed_overlay_never_lets_its_bare_base_out(state):
    state.write("base/a.yaml", o.numbered("base"))
    state.kustomization("base", resources=["a.yaml"])
    state.write("apps/prod/patch.yaml", o.numbered("prod"))
    state.set(o.app("prod"), o.secret("own", {}))
    for base, code in (("base", 0), ("bsae", 1)):
        state.kustomization(
            "apps/prod", resources=[f"../../{base}"], patches=[{"path": "patch.yaml"}], nameSuffix="-prod"
        )
        state.apply(code=code)
        assert state.names(CM) == {"a-prod"}
    shutil.rmtree(state.path / "apps")
    state.set(o.secret("own", {}))
    assert "base was a source of App prod" in state.apply(code=2).err


@pytest.mark.parametrize("used", ["../prod", "../plain.yaml"])
def test_what_becomes_a_base_is_not_deleted_for_it(state, used):
    state.write("plain.yaml", o.config_map("plain"))
    state.write("prod/a.yaml", o.config_map("a"))
    state.kustomization("prod", resources=["a.yaml"])
    state.commit()
    state.apply()
    state.kustomization("staging", resources=[used], nameSuffix="-staging")
    assert "delete" not in base_diff(state).actions.values()
    for _ in range(2):
        assert list(state.apply(code=1).holds.values()) == ["Absorbed"]


def test_it_renders_what_kustomize_itself_does(state, web):
    web.files["/a/b/install"] = state.write("scratch.txt", o.config_map("remote")).read_bytes()
    state.write("shift/t.yaml", o.manifest("builtin", "PatchTransformer", "t", path="patch.yaml"))
    state.kustomization("shift", resources=["t.yaml"])
    state.write("app/patch.yaml", o.numbered(2))
    state.write("app/a.yaml", o.numbered(1))
    resources = ["a.yaml", f"{web.url}/a/b/install"]
    state.kustomization(
        "app", Resources=resources, transformers=["../shift"], labels=[{"pairs": {"a": "b"}}], namespace="x"
    )
    theirs = list(yaml.safe_load_all(call("kustomize", "build", state.path / "app")))
    assert state.run("render", source=state.path / "app", code=0).json == theirs


def test_kustomize_cannot_fetch_with_git_by_itself(tmp_path):
    base = Folder(tmp_path / "base")
    base.kustomization("", resources=["app.yaml"])
    base.committed(o.config_map("a"))
    (overlay := Folder(tmp_path / "overlay")).kustomization("", resources=[f"file://{base.path}"])
    assert b"ConfigMap" in run_program("kustomize", "build", folder=overlay.path)
    with pytest.raises(ProgramError, match="not allowed"):
        run_program("kustomize", "build", folder=overlay.path, environment=NO_NETWORK)
