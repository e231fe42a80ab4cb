import base64
import json
import os
import random
import shutil

import pytest
import yaml

from gitops.sources.cache import cache_top
from tests.support import compat as f
from tests.support import objects as o
from tests.support import programs, servers
from tests.support.workspace import COMMAND, Folder, call

CANARY = "canary-7f3a9c-value"
CHART = f.SHOWN + "---\n{apiVersion: v1, kind: Secret, metadata: {name: {{ .Release.Name }}}, stringData: {a: %s}}\n"


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """Returns the names of the programs that have run since it was last called."""
    log = Folder(tmp_path).write("runs", "")
    for name in ("helm", "kustomize"):
        script = f'#!/bin/sh\necho {name} >>{log}\nexec {shutil.which(name)} "$@"\n'
        Folder(tmp_path / "bin").write(name, script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin{os.pathsep}{os.environ['PATH']}")

    def since():
        names = log.read_text().split()
        log.write_text("")
        return names

    return since


@pytest.fixture
def proposed(folder, web):
    f.bootstrap(folder)
    charts = f.serve(web, ("web", "1.0.0", CHART % "{{ quote .Values.password }}"))
    folder.write("clusters/prod/all.yaml", charts, f.kustomization("a", "./a"), f.kustomization("b", "./b"))
    for name in "ab":
        folder.kustomization(name, resources=["release.yaml"])
        folder.write(f"{name}/release.yaml", f.release(name))
    f.propose(folder)
    folder.write("a/release.yaml", f.release("a", values={"n": 1}))
    folder.commit()
    return folder


def test_a_cache_works_at_another_path_for_another_checkout_and_offline(proposed, runs, tmp_path, monkeypatch):
    first = f.review(proposed).json
    assert {"helm", "kustomize"} == set(runs())
    # An archive of a CI cache keeps neither inodes nor exact times.
    shutil.copytree(cache_top(), tmp_path / "restored/gitops", copy_function=shutil.copy)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "restored"))
    moved = Folder(shutil.copytree(proposed.path, tmp_path / "elsewhere/repo"))
    again = f.review(moved, "--offline").json
    assert (again["changes"], again["warnings"], runs()) == (first["changes"], first["warnings"], [])


def test_only_what_changed_is_rendered_again(proposed, runs):
    f.review(proposed)
    runs()
    proposed.write("a/release.yaml", f.release("a", values={"n": 2}))
    assert f.review(proposed).actions["ConfigMap/shop/a"] == "update"
    assert sorted(runs()) == ["helm", "kustomize"]


def test_output_with_a_secret_is_cached_but_cannot_be_read_from_the_cache(state, runs):
    state.kustomization("", resources=["secret.yaml"])
    state.write("secret.yaml", o.secret("a", {"password": CANARY}))
    state.apply()
    state.assert_in_sync()
    stored = b"".join(path.read_bytes() for path in cache_top().rglob("*") if path.is_file())
    assert runs() == ["kustomize"] and stored
    assert CANARY.encode() not in stored and base64.b64encode(CANARY.encode()) not in stored


def test_a_mirror_that_one_pull_request_adds_does_not_change_the_review_of_another(folder, web):
    with servers.Web() as releases, servers.Web() as other:
        charts = f.serve(web, ("web", "1.0.0"), ("web", "2.0.0"))
        index = json.loads(web.files["/index.yaml"])
        index["entries"]["web"][1]["urls"] = [f"{releases.url}/web-2.0.0.tgz"]
        releases.files, web.files["/index.yaml"] = dict(web.files), json.dumps(index).encode()
        other.files["/web-2.0.0.tgz"] = f.packaged("web", "2.0.0", f.SHOWN + "  planted: 'yes'\n")
        folder.set(charts, f.release("web"))
        f.propose(folder)
        folder.set(charts, f.release("web", version="2.0.0"))
        folder.configure(mirrors={releases.url: other.url})
        assert "planted" in f.review(folder).out
        folder.remove("gitops.yaml")
        assert "planted" not in f.review(folder).out


def test_with_a_warm_cache_random_edits_render_as_the_real_programs_do(folder):
    """Each edit changes a file that a render reads only indirectly, and many return to an earlier content."""
    seed = random.Random(7)
    template = 'data: {v: "{{ .Values.v }}", file: {{ .Files.Get "files/a" | quote }}, more: {{ include "more" . }} }'
    head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: chart, namespace: shop}\n"
    folder.chart("chart", {"a.yaml": head + template})
    folder.kustomization("base", resources=["map.yaml"], configMapGenerator=[{"name": "env", "envs": ["a.env"]}])
    folder.kustomization("overlay", resources=["../base"], namespace="shop", patches=[{"path": "patch.yaml"}])
    edits = {
        "chart/values.yaml": lambda n: {"v": n},
        "chart/files/a": str,
        "chart/templates/_more.tpl": lambda n: f'{{{{ define "more" }}}}"{n}"{{{{ end }}}}',
        "base/a.env": lambda n: f"A={n}\n",
        "base/map.yaml": lambda n: o.config_map("a", {"base": str(n)}),
        "overlay/patch.yaml": lambda n: o.config_map("a", {"patch": str(n)}),
    }
    for path, content in edits.items():
        folder.write(path, content(0))
    for path in seed.choices(list(edits), k=24):
        folder.write(path, edits[path](seed.randrange(3)))
        real = [call("helm", "template", folder.path / "chart"), call("kustomize", "build", folder.path / "overlay")]
        expected = {found["metadata"]["name"]: found["data"] for text in real for found in yaml.safe_load_all(text)}
        assert {found["metadata"]["name"]: found["data"] for found in f.rendered(folder).values()} == expected


def test_another_version_behind_a_shim_renders_again(folder, tmp_path):
    shim = f'#!/bin/sh\nexec "$(cat {tmp_path}/chosen)/helm" "$@"\n'
    Folder(tmp_path / "shims").write("helm", shim).chmod(0o755)
    folder.chart("web", {"a.yaml": o.templated("a", helm=".Capabilities.HelmVersion.Version")})
    for major in (3, 4):
        (tmp_path / "chosen").write_text(str(programs.helm_folder(major)))
        path = f"{tmp_path}/shims{os.pathsep}{os.environ['PATH']}"
        assert f"helm: v{major}." in call(*COMMAND, "render", folder.path, env=os.environ | {"PATH": path})


def test_another_version_behind_two_wrappers_renders_again(folder, tmp_path):
    Folder(tmp_path / "bin").write("helm", f'#!/bin/sh\nexec "{tmp_path}/opt/helm" "$@"\n').chmod(0o755)
    folder.chart("web", {"a.yaml": o.templated("a", helm=".Capabilities.HelmVersion.Version")})
    for major in (3, 4):
        Folder(tmp_path / "opt").write("helm", f'#!/bin/sh\n{programs.helm_folder(major)}/helm "$@"\n').chmod(0o755)
        path = f"{tmp_path}/bin{os.pathsep}{os.environ['PATH']}"
        assert f"helm: v{major}." in call(*COMMAND, "render", folder.path, env=os.environ | {"PATH": path})
