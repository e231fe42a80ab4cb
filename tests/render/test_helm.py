import os
import shutil

import pytest

from tests.support import objects as o
from tests.support import releases as r
from tests.support.workspace import COMMAND, Folder, call, run

CM = "ConfigMap"
BASIC = {"a.yaml": o.templated("{{ .Release.Name }}", text=".Values.text", version=".Chart.Version")}


def packaged(tmp_path, *versions, name="shop"):
    folder = Folder(tmp_path / "packages")
    for version in versions:
        call(
            "helm",
            "package",
            folder.chart(f"source/{name}", BASIC, {"text": "packaged"}, version=version),
            "-d",
            folder.path,
        )
    return folder.path


def publish(web, packages):
    call("helm", "repo", "index", packages)
    web.files |= {f"/charts/{path.name}": path.read_bytes() for path in packages.iterdir() if path.is_file()}
    return f"{web.url}/charts"


def test_a_bare_chart_with_crds_values_and_a_test_hook(both, helm, tmp_path):
    test = o.job("test", notes={"helm.sh/hook": "test"})
    chart = both.chart(
        "shop",
        {**BASIC, "w.yaml": o.widget(both.group, "a"), "test.yaml": test, "NOTES.txt": "Hello"},
        {"text": "default"},
    )
    both.write("shop/crds/crd.yaml", o.crd(both.group))
    ran = both.apply(source=chart)
    assert len(ran.actions) == 3 and ran.change(both.id(CM, "shop"))["source"] == "templates/a.yaml:1"
    both.diff(source=chart, code=0)
    (tmp_path / "values.yaml").write_text("text: given")
    both.apply("--values", tmp_path / "values.yaml", "--release-name", "named", source=chart)
    assert both.names(CM) == {"named"} and both.live(CM, "named")["data"]["text"] == "given"


def test_a_chart_sees_the_clusters_real_version_and_apis(cluster, state, helm):
    has = '.Capabilities.APIVersions.Has "{}"'.format
    data = {
        "kube": ".Capabilities.KubeVersion.GitVersion",
        "widgets": has(f"{cluster.group}/v1/Widget"),
        "old": '.Capabilities.APIVersions.Has (print "policy/" "v1beta1")',
        "new": has("policy/v1"),
    }
    cluster.chart("shop", {"a.yaml": o.templated("a", **data)}, kubeVersion=">=1.29.0-0")
    cluster.kube.create(o.crd(cluster.group))
    cluster.kube.path(cluster.id(f"Widget.{cluster.group}", "a"))
    assert not cluster.apply().warnings("AssumedCapabilities")
    version = cluster.kube.call("GET", "/version")["gitVersion"]
    assert cluster.live(CM, "a")["data"] == {"kube": version, "widgets": "true", "old": "false", "new": "true"}
    assert "v1.34.0" in state.apply(source=cluster.path).warnings("AssumedCapabilities")[0]["message"]
    assert state.live(CM, "a")["data"]["widgets"] == "false"


def test_a_random_password_is_kept_with_no_warning(both, tmp_path):
    def version(*keys):
        lines = "".join(f"  {key}: {{{{ randAlphaNum 20 }}}}x\n" for key in keys)
        both.chart("db", {"a.yaml": f"apiVersion: v1\nkind: Secret\nmetadata: {{name: db}}\nstringData:\n{lines}"})

    version("password")
    both.commit()
    both.apply()
    first = both.live("Secret", "db")["data"]["password"]
    both.assert_in_sync()
    assert both.diff(code=0).json["warnings"] == []
    version("password", "token")
    for ran in (run("diff", both.path, "--base", "main", "-o", "json"), both.diff("--out", tmp_path / "plan")):
        assert [field["path"] for field in ran.json["changes"][0]["fields"]] == ["data.token"]
    both.apply("--plan", tmp_path / "plan")
    assert both.live("Secret", "db")["data"]["password"] == first and both.live("Secret", "db")["data"]["token"]


@pytest.mark.parametrize("kind", ["http", "oci"])
def test_a_remote_chart_by_range_is_recorded_and_works_offline(state, web, registry, tmp_path, kind):
    packages = packaged(tmp_path, "1.0.0", "1.10.0", "1.11.0-rc.1", "2.0.0")
    repository = publish(web, packages) if kind == "http" else f"oci://{registry.host}/{state.name}"
    for path in packages.glob("*.tgz") if kind == "oci" else ():
        call("helm", "push", "--plain-http", path, repository)

    def wants(version):
        state.set(
            o.app("web", {"helm": {"repo": repository, "chart": "shop", "version": version}}, values={"text": "ours"})
        )

    wants("^1.0")
    assert "--offline" in state.diff("--offline", code=2).err
    state.apply()
    assert state.live(CM, "web")["data"] == {"text": "ours", "version": "1.10.0"}
    assert f'"{repository}/shop":"sha256:' in state.state.read_text()
    state.commit()
    state.diff("--offline", code=0)
    wants("2.0.0")
    assert run("diff", state.path, "--base", "main", "-o", "json").fields("ConfigMap/default/web") == {
        "data.version": ("1.10.0", "2.0.0")
    }
    wants(">=3")
    assert "The newest is 2.0.0" in state.apply(code=1).err and state.live(CM, "web")


def test_dependencies_come_from_beside_it_from_a_repository_and_from_an_archive(state, web, tmp_path, helm):
    repository = publish(web, packages := packaged(tmp_path, "1.0.0", "1.1.0"))
    state.chart("lib/common", {"_name.tpl": '{{ define "greeting" }}hello{{ end }}'}, type="library")
    dependencies = [
        {"name": "common", "version": "*", "repository": "file://../../lib/common"},
        {"name": "shop", "version": "^1", "repository": repository},
    ]
    chart = state.chart(
        "apps/top", {"a.yaml": o.templated("own", text='include "greeting" .')}, dependencies=dependencies
    )
    state.apply()
    assert (state.live(CM, "own")["data"]["text"], state.live(CM, "top")["data"]["version"]) == ("hello", "1.1.0")
    state.write(
        "apps/top/Chart.lock", {"dependencies": [{"name": "shop", "version": "1.0.0", "repository": repository}]}
    )
    assert state.diff().fields(state.id(CM, "top")) == {"data.version": ("1.1.0", "1.0.0")}
    (chart / "charts").mkdir()
    shutil.copy(packages / "shop-1.0.0.tgz", chart / "charts")
    web.requests.clear()
    assert state.diff().fields(state.id(CM, "top")) == {"data.version": ("1.1.0", "1.0.0")} and not web.requests


def test_a_render_is_cached_by_its_inputs(state, tmp_path, monkeypatch):
    spy = Folder(tmp_path / "bin").write(
        "helm", f'#!/bin/sh\necho >>{tmp_path}/runs\nexec {shutil.which("helm")} "$@"\n'
    )
    spy.chmod(0o755)
    monkeypatch.setenv("PATH", f"{spy.parent}{os.pathsep}{os.environ['PATH']}")
    for text in ("one", "one", "two"):
        state.chart("shop", BASIC, {"text": text})
        state.apply()
    assert (tmp_path / "runs").read_text() == "\n\n" and state.live(CM, "shop")["data"]["text"] == "two"


def test_what_cannot_be_rendered_is_an_error_that_says_so(state, monkeypatch):
    state.chart("shop", {"a.yaml": '{{ required "give a host" .Values.host }}'})
    assert "shop/Chart.yaml:1: helm failed" in (error := state.apply(code=2).err) and "give a host" in error
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert "gitops tools install" in state.apply(code=2).err
    state.kustomization("shop")
    state.write("main.jsonnet", "{}")
    assert "both a chart and a kustomization" in (error := state.apply(code=2).err) and "cannot render Jsonnet" in error


def test_a_hooks_password_a_flag_and_a_time_are_kept_and_the_flag_beside_them_lands(cluster):
    def version(level):
        hook = o.secret("db", {"password": "{{ randAlphaNum 9 }}"}, notes={"helm.sh/hook": "pre-install,pre-upgrade"})
        container = {"args": ["--id={{ randAlphaNum 9 }}", f"--level={level}"]}
        web = o.deployment("web", container=container, notes={"at": "t{{ now | unixEpoch }}"})
        cluster.chart("shop", {"hook.yaml": hook, "web.yaml": web})
        cluster.apply()
        arguments = cluster.live("Deployment.apps", "web")["spec"]["template"]["spec"]["containers"][0]["args"]
        return cluster.live("Secret", "db")["data"], arguments

    password, (flag, _) = version("info")
    cluster.diff(code=0)
    assert version("debug") == (password, [flag, "--level=debug"])


def test_a_values_file_that_nothing_uses_is_not_called_unchanged(folder):
    folder.chart("shop", BASIC)
    folder.write("shop/values-prod.yaml", {"text": "one"})
    folder.commit()
    folder.write("shop/values-prod.yaml", {"text": "two"})
    flags = ["diff", folder.path, "--base", "main", "-o", "json"]
    assert run(*flags, code=1).warnings("NotExpanded")[0]["source"] == "shop/values-prod.yaml"
    given = run(*flags, "--values", folder.path / "shop/values-prod.yaml", code=1)
    assert given.fields("ConfigMap/default/shop") == {"data.text": ("one", "two")} and not given.warnings("NotExpanded")


def test_a_misspelt_value_is_warned_of(state):
    templates = {"a.yaml": o.config_map("a", {"a": "{{ .Values.web.enabled }} {{ .Values.web.enables }}"})}
    state.chart("apps/web", templates, {"web": {"enabled": False}, "labels": {}})
    state.set(o.app("web", values={"web": {"enabeld": True, "enables": 1, "other": 1}, "labels": {"label": "a"}}))
    [warning] = state.diff().warnings("UnusedValues")
    assert warning["message"] == "the chart has no value named web.enabeld. Did you mean enabled?"


def test_text_is_the_same_in_an_ascii_locale(cluster):
    cluster.chart("web", {"a.yaml": "# Zoë\n" + r.secret("a", user=".Values.name", key="randAlpha 9")}, {"name": "Zoë"})
    ascii = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    call(*COMMAND, "apply", cluster.path, *cluster.flags, env=os.environ | ascii)
    assert r.secret_data(cluster, "a")["user"] == "Zoë"
    cluster.assert_in_sync()
