import shutil
import subprocess
import sys

import pytest

from tests.support import compat as f
from tests.support import objects as o
from tests.support.workspace import ROOT, Folder, run


@pytest.fixture
def charts():
    command = [sys.executable, ROOT / "examples/charts/serve.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield server.stdout.readline().strip()
        server.terminate()


@pytest.fixture(params=["flux", "argocd"])
def example(request, tmp_path, charts):
    folder = Folder(shutil.copytree(ROOT / "examples" / request.param, tmp_path / request.param))
    for file in folder.path.rglob("*.yaml"):
        file.write_text(file.read_text().replace("http://127.0.0.1:8879", charts))
    f.propose(folder)
    folder.git("remote", "add", "origin", "https://git.example.com/shop/deploy.git")
    return folder


def test_a_new_version_shows_what_will_break(example):
    file = example.path / {"flux": "apps/production/release.yaml", "argocd": "apps/web.yaml"}[example.path.name]
    file.write_text(file.read_text().replace("1.0.0", "2.0.0"))
    ran = f.review(example)
    id = f"Deployment.apps/{'shop' if example.path.name == 'flux' else 'production'}/web"
    assert ran.actions[id] == "replace" and id in {warning["id"] for warning in ran.warnings("NeedsReplace")}


def test_the_apps_that_init_writes_render_the_same_objects(example, tmp_path):
    before = f.rendered(example)
    entry_point = {"flux": "clusters/production", "argocd": "root.yaml"}[example.path.name]
    run("apply", example.path, "--entry-point", entry_point, "--state", tmp_path / "state.json", code=0)
    assert f.stored(tmp_path / "state.json") == f.rendered(example, "--entry-point", entry_point)
    run("init", example.path, "--from", example.path.name, code=0)
    assert f.rendered(example) == before and len(before) >= 5
    assert "fluxcd" not in (text := run("render", example.path).out) and "argoproj" not in text
    assert run("apply", example.path, "-o", "json", code=0).json["summary"]["create"] >= len(before)
    assert "exists already" in run("init", example.path, "--from", example.path.name, code=2).err


def test_init_converts_order_and_lists_what_it_cannot(folder, web):
    f.bootstrap(folder)
    folder.write(
        "clusters/prod/all.yaml",
        f.kustomization("infra", "./infra", novelty=True, wait=True),
        f.kustomization("apps", "./apps", dependsOn=[{"name": "infra"}], targetNamespace="shop"),
        f.release("odd", chartRef={"kind": "ExternalArtifact", "name": "x"}),
        o.namespace("shop"),
    )
    folder.write("infra/all.yaml", f.serve(web, ("web", "1.0.0")), f.release("db", values={"a": "${cluster.name}"}))
    folder.write("apps/all.yaml", o.config_map("a"))
    before = f.rendered(folder)
    output = run("init", folder.path, "--from", "flux", code=0).out
    assert "converted without novelty" in output and "shop/odd: not converted" in output
    assert f.rendered(folder) == before and len(before) == 3
    assert "dependsOn:\n  - db" in (folder.path / "gitops-apps.yaml").read_text()


def test_init_says_when_there_is_nothing_to_convert(folder):
    folder.set(o.config_map("a"))
    assert "no objects of Flux" in run("init", folder.path, "--from", "flux", code=2).err
    assert not (folder.path / "gitops.yaml").exists()
