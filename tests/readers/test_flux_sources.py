import pytest

from gitops.readers.flux.sources import copied_files, kept_files
from gitops.readers.paths import files_of
from gitops.sources.tree import ComposedFile, ComposedTree
from tests.support import compat as f
from tests.support import objects as o
from tests.support.workspace import run

NAMES = ["apps/base/a.yaml", "apps/base/deep/b.yaml", "apps/prod/a.yaml", "apps/README.md", "top.yaml"]


def tree_of(files):
    return ComposedTree({name: ComposedFile([], text.encode()) for name, text in files.items()})


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        ({"from": "@r/apps/base/**", "to": "@artifact/x/"}, {"x/a.yaml", "x/deep/b.yaml"}),
        ({"from": "@r/apps/base", "to": "@artifact/x/"}, {"x/base/a.yaml", "x/base/deep/b.yaml"}),
        ({"from": "@r/apps/*/a.yaml", "to": "@artifact/"}, {"apps/base/a.yaml", "apps/prod/a.yaml"}),
        ({"from": "@r/top.yaml", "to": "@artifact/x/"}, {"x/top.yaml"}),
        ({"from": "@r/top.yaml", "to": "@artifact/x/new.yaml"}, {"x/new.yaml"}),
        ({"from": "@r/apps/**", "to": "@artifact/", "exclude": ["*.md", "base/**"]}, {"prod/a.yaml"}),
    ],
)
def test_an_artifact_is_copied_by_the_rules_of_cp(operation, expected):
    assert copied_files([operation], lambda _: tree_of(dict.fromkeys(NAMES, ""))).keys() == expected


@pytest.mark.parametrize(
    ("ignore_files", "ignore", "expected"),
    [
        ({}, "/*\n!/apps/prod/", {"apps/prod/a.yaml"}),
        ({".sourceignore": "*.yaml"}, "!top.yaml", {"apps/README.md", "top.yaml"}),
        ({"apps/base/.sourceignore": "a.yaml\n/b.yaml"}, "*.md", set(NAMES) - {"apps/base/a.yaml", "apps/README.md"}),
    ],
)
def test_the_last_ignore_rule_that_matches_wins(ignore_files, ignore, expected):
    tree = tree_of(dict.fromkeys(NAMES, "") | ignore_files)
    assert kept_files(tree, files_of(tree), ignore, []).keys() - ignore_files.keys() == expected


def generator(*artifacts, **spec):
    spec |= {"sources": [{"alias": "r", "kind": "GitRepository", "name": "flux-system"}], "artifacts": list(artifacts)}
    version = "source.extensions.fluxcd.io/v1beta1"
    return o.manifest(version, "ArtifactGenerator", "parts", namespace="flux-system", spec=spec)


@pytest.fixture
def artifact(folder):
    f.bootstrap(folder)
    parts = generator(
        {"name": "{app}", "copy": [{"from": "@r/apps/{app}/**", "to": "@artifact/"}]}, pathPattern="@r/apps/{app}"
    )
    reader = f.kustomization("a", "./", sourceRef={"kind": "ExternalArtifact", "name": "shop"}, targetNamespace="shop")
    folder.write("clusters/prod/all.yaml", parts, reader)
    folder.write("apps/shop/a.yaml", o.numbered(1))
    return folder


def test_an_object_of_an_artifact_is_shown_at_its_file_in_the_repository(artifact):
    f.propose(artifact)
    artifact.write("apps/shop/a.yaml", o.numbered(2))
    ran = f.review(artifact)
    assert ran.change("ConfigMap/shop/a")["source"] == "apps/shop/a.yaml:1"
    assert f.statuses(ran) == {"apps/shop/a.yaml": "rendered"} and not ran.json["warnings"]


def test_init_replaces_an_artifact_by_its_folder(artifact):
    before = f.rendered(artifact)
    run("init", artifact.path, "--from", "flux", code=0)
    assert f.rendered(artifact) == before and "path: apps/shop" in (artifact.path / "gitops-apps.yaml").read_text()


def test_values_are_merged_into_a_chart_of_an_artifact(folder):
    f.bootstrap(folder)
    merge = {"from": "@r/prod.yaml", "to": "@artifact/values.yaml", "strategy": "Merge"}
    parts = generator({"name": "web", "copy": [{"from": "@r/web/**", "to": "@artifact/"}, merge]})
    ref = {"kind": "ExternalArtifact", "name": "web", "namespace": "flux-system"}
    folder.write("clusters/prod/all.yaml", parts, f.release("web", chartRef=ref))
    folder.chart("web", {"all.yaml": f.SHOWN}, {"a": 1, "b": 1})
    folder.write("prod.yaml", {"b": 2})
    f.propose(folder)
    folder.write("prod.yaml", {"b": 3})
    assert f.review(folder).fields("ConfigMap/shop/web") == {"data.values": ('{"a":1,"b":2}', '{"a":1,"b":3}')}


def test_a_new_ignore_rule_shows_the_delete_that_it_causes(folder):
    def write(**spec):
        reader = f.kustomization("a", "./apps", "own", targetNamespace="shop")
        folder.write("clusters/prod/all.yaml", f.source("GitRepository", "own", f.HERE, **spec), reader)

    f.bootstrap(folder)
    folder.write("apps/a.yaml", o.numbered(1))
    folder.write("apps/data/claim.yaml", o.claim("data"))
    write()
    f.propose(folder)
    write(ignore="data/")
    assert f.review(folder).actions["PersistentVolumeClaim/shop/data"] == "delete"
    write()
    folder.write("apps/data/.sourceignore", "claim.yaml")
    ran = f.review(folder)
    assert ran.actions == {"PersistentVolumeClaim/shop/data": "delete"} and set(f.statuses(ran).values()) == {
        "rendered"
    }


def test_a_semver_filter_narrows_the_tags(folder, registry):
    for version in ("1.0.0-rc.1", "1.1.0"):
        layers = [("application/vnd.cncf.helm.chart.content.v1.tar+gzip", f.packaged("web", version), None)]
        registry.push("filtered/web", version, layers, "application/vnd.cncf.helm.config.v1+json")
    ref = {"semver": ">=0.0.0-0", "semverFilter": ".*-rc.*"}
    source = f.source("OCIRepository", "web", f"oci://{registry.host}/filtered/web", "shop", ref=ref, insecure=True)
    folder.write("clusters/prod/web.yaml", source, f.release("web", chartRef={"kind": "OCIRepository", "name": "web"}))
    assert f.rendered(folder)["ConfigMap/shop/web"]["data"]["version"].startswith("1.0.0-rc.1+")
