import pytest

from tests.support import objects as o
from tests.support.archives import manifest, tar
from tests.support.workspace import run

COMMON = {"Chart.yaml": b"{apiVersion: v2, name: common, version: 1.0.0}", "templates/a.yaml": manifest("vendored")}


def chart_with(folder, repository):
    folder.chart("web", {}, dependencies=[{"name": "common", "version": "1.0.0", "repository": repository}])
    return folder.write("web/charts/common-1.0.0.tgz", tar({f"common/{name}": data for name, data in COMMON.items()}))


@pytest.mark.parametrize("repository", ["file://../common", "file://../../lib/common", "file:///build/common"])
def test_the_copy_is_rendered_if_its_folder_is_missing(folder, web, state, repository):
    copy = chart_with(folder, repository)
    assert "name: vendored" in run("render", folder.path, code=0).out
    files = {str(path.relative_to(folder.path)): path.read_bytes() for path in folder.path.rglob("*.*")}
    web.files |= {"/web.tgz": tar(files), "/index.yaml": b"entries: {web: [{version: 1.0.0, urls: [web.tgz]}]}"}
    state.set(o.app("web", {"helm": {"repo": web.url, "chart": "web"}}))
    assert "name: vendored" in run("render", state.path, code=0).out
    copy.unlink()
    run("render", folder.path, code=2)


def test_in_a_repository_the_folder_wins_over_the_copy(folder):
    chart_with(folder, "file://../common")
    folder.chart("common", {"a.yaml": o.config_map("current")})
    assert [found["metadata"]["name"] for found in run("render", folder.path, "-o", "json", code=0).json] == ["current"]
