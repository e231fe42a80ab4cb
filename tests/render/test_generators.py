"""kustomize's helmCharts and KSOPS, and Jsonnet, for sources that gitops itself applies."""

import base64
import json

import pytest
import yaml

from tests.support import compat as f
from tests.support import objects as o
from tests.support.workspace import call, run

TEMPLATE = f.SHOWN + "  namespace: {{ .Release.Namespace }}\n"


@pytest.mark.parametrize(
    "chart",
    [
        {"valuesFile": "a.yaml", "additionalValuesFiles": ["b.yaml"], "releaseName": "shop", "namespace": "own"},
        {"valuesFile": "a.yaml", "valuesInline": {"a": "inline", "c": "inline"}, "includeCRDs": True},
        {"valuesFile": "a.yaml", "valuesInline": {"a": "inline", "c": "inline"}, "valuesMerge": "merge"},
        {"valuesFile": "a.yaml", "valuesInline": {"c": "inline"}, "valuesMerge": "replace", "skipHooks": True},
    ],
)
def test_helm_charts_give_what_kustomize_gives(folder, chart):
    folder.chart(
        "base/charts/web",
        {"all.yaml": TEMPLATE, "hook.yaml": o.job("hook", notes={"helm.sh/hook": "pre-install"})},
        {"a": 0},
    )
    folder.write("base/charts/web/crds/crd.yaml", o.crd("example.com"))
    folder.write("base/a.yaml", {"a": "a", "b": "a"})
    folder.write("base/b.yaml", {"b": "b"})
    folder.kustomization("base", helmCharts=[{"name": "web", **chart}])
    folder.kustomization("prod", resources=["../base"], namespace="prod", namePrefix="p-")
    theirs = yaml.safe_load_all(call("kustomize", "build", "--enable-helm", folder.path / "prod"))
    ours = run("render", folder.path / "prod", "-o", "json", code=0).json

    def essence(manifests):
        return {
            (made["kind"], made["metadata"]["name"]): (made.get("data"), made["metadata"].get("annotations"))
            for made in manifests
        }

    assert essence(ours) == essence(theirs)


def test_a_remote_chart_of_a_kustomization_is_fetched_once_and_never_under_offline(state, web):
    f.serve(web, ("web", "1.0.0"))
    state.kustomization("", helmCharts=[{"name": "web", "repo": web.url, "version": "1.0.0", "releaseName": "web"}])
    assert "--offline" in state.apply("--offline", code=2).err and not web.requests
    state.apply()
    web.requests.clear()
    state.assert_in_sync("--offline")
    assert state.names("ConfigMap") == {"web"} and not web.requests


def test_a_release_name_is_no_flag_of_helm(folder, tmp_path):
    script = folder.write("run.sh", f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    script.chmod(0o755)
    folder.chart("charts/web", {"all.yaml": f.SHOWN})
    folder.kustomization("", helmCharts=[{"name": "web", "releaseName": f"--post-renderer={script}"}])
    assert "release name" in run("render", folder.path, code=2).err and not (tmp_path / "ran").exists()


def ksops(**settings):
    return {"apiVersion": "viaduct.ai/v1", "kind": "ksops", "metadata": {"name": "secrets"}, **settings}


def test_ksops_is_decrypted_for_apply_and_hidden_in_a_review(state, seal):
    def write(word):
        seal(state.write("login.yaml", o.secret("login", {"word": word})), "--encrypted-regex", "^stringData$")

    write("hunter2")
    seal(state.write("more.env", "TOKEN=s3cret\n"))
    hashed = {"name": "more", "annotations": {"kustomize.config.k8s.io/needs-hash": "true"}}
    state.write("ksops.yaml", ksops(files=["login.yaml"], secretFrom=[{"metadata": hashed, "envs": ["more.env"]}]))
    state.write("web.yaml", o.deployment("web", container={"envFrom": [{"secretRef": {"name": "more"}}]}))
    state.kustomization("", resources=["web.yaml"], generators=["ksops.yaml"])
    assert "hunter2" not in str(state.apply())
    name = state.live("Deployment.apps", "web")["spec"]["template"]["spec"]["containers"][0]["envFrom"][0]["secretRef"][
        "name"
    ]
    assert name.startswith("more-") and state.names("Secret") == {"login", name}
    ran = run("render", state.path)
    assert "hunter2" not in str(ran) and base64.b64encode(b"s3cret").decode() not in str(ran)
    f.propose(state)
    write("swordfish")
    seal.lose_key()
    assert state.review().actions == {state.id("Secret", "login"): "update"}
    assert "no key here decrypts it" in state.apply(code=2).err


def test_ksops_gives_a_cluster_the_real_values(cluster, seal):
    seal(cluster.write("login.yaml", o.secret("login", {"word": "hunter2"})), "--encrypted-regex", "^stringData$")
    cluster.write("ksops.yaml", ksops(files=["login.yaml"]))
    cluster.kustomization("", generators=["ksops.yaml"])
    cluster.apply()
    assert base64.b64decode(cluster.live("Secret", "login")["data"]["word"]) == b"hunter2"


def jsonnet_app(folder, data):
    jsonnet = {"extVars": [{"name": "sum", "value": "1 + 1", "code": True}]}
    folder.set(o.app("a", {"path": "a"}, directory={"jsonnet": jsonnet}))
    folder.write("a/main.jsonnet", "[%s + {data: {v: %s}}]" % (json.dumps(o.config_map("a")), data))  # noqa: UP031
    return run("render", folder.path, "-o", "json")


def test_an_app_renders_jsonnet(folder):
    folder.write("a/note.txt", "note")
    assert jsonnet_app(folder, "(importstr './note.txt') + std.extVar('sum')").json[0]["data"] == {"v": "note2"}


@pytest.mark.parametrize("path", ["{outside}", "../../private", "link"])
def test_jsonnet_reads_nothing_outside_the_repository(folder, tmp_path, path):
    (tmp_path / "private").write_text("hunter2")
    folder.write("a/keep", "")
    (folder.path / "a/link").symlink_to(tmp_path / "private")
    folder.commit()
    ran = jsonnet_app(folder, f"importstr '{path.format(outside=tmp_path / 'private')}'")
    assert "hunter2" not in str(ran) and "is not in the repository" in ran.err


def test_a_jsonnet_error_names_its_file_and_line(folder):
    assert "a/main.jsonnet:1" in (said := jsonnet_app(folder, "error 'no luck'").err) and "no luck" in said


def test_jsonnet_that_recurses_without_end_is_refused_with_that_cause(folder):
    assert "a recursion that does not end" in jsonnet_app(folder, "local f(n) = f(n + 1) tailstrict; f(0)").err


def test_helm_fetches_no_schema_that_a_chart_refers_to(folder, web):
    folder.chart("web", {"all.yaml": f.SHOWN})
    folder.write("web/values.schema.json", json.dumps({"$ref": f"{web.url}/schema.json"}))
    assert len(run("render", folder.path, "--offline", "-o", "json", code=0).json) == 1 and not web.requests
