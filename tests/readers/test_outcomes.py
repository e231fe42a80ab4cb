"""What Flux and Argo CD will really do with a change, and what happens when gitops is pointed at their repository."""

import pytest
import yaml

from gitops.errors import SourceError
from gitops.readers.argocd.application_sets import render_template
from gitops.sources.build_context import Memo
from tests.support import compat as f
from tests.support import objects as o
from tests.support.workspace import Folder, run

CLAIM = "PersistentVolumeClaim/shop/data"
OWN_SOURCE = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}


@pytest.fixture
def repo(folder):
    f.bootstrap(folder)
    return folder


def release(repo, strategy=None, **spec):
    chart = {"chart": "charts/db", "sourceRef": OWN_SOURCE} | ({"reconcileStrategy": strategy} if strategy else {})
    manifest = f.release("db")
    repo.write("clusters/prod/db.yaml", manifest | {"spec": {"chart": {"spec": chart}, **spec}})


def chart(repo, name="db", version="1.0.0", mode="one"):
    repo.write("charts/db/Chart.yaml", {"apiVersion": "v2", "name": name, "version": version})
    repo.write("charts/db/templates/all.yaml", o.claim("data"), o.config_map("db", {"mode": mode}))


@pytest.mark.parametrize(
    ("spec", "name"), [({"storageNamespace": "other"}, "db"), ({"releaseName": "other"}, "db"), ({}, "other")]
)
def test_a_release_that_flux_reinstalls_loses_its_claim(repo, spec, name):
    chart(repo), release(repo)
    f.propose(repo)
    chart(repo, name), release(repo, **spec)
    review = f.review(repo, "--fail-on", "Unguarded")
    assert review.actions[CLAIM] == "replace" and "other" in review.warnings("Reinstall")[0]["message"]
    assert all(CLAIM in f.review(repo, output=output).out for output in ("text", "markdown"))


@pytest.mark.parametrize(
    ("version", "strategy", "is_ignored"), [("1.0.0", None, True), ("1.0.1", None, False), ("1.0.0", "Revision", False)]
)
def test_flux_ignores_a_chart_that_keeps_its_version(repo, version, strategy, is_ignored):
    chart(repo), release(repo, strategy)
    f.propose(repo)
    chart(repo, version=version, mode="two")
    assert bool(f.review(repo).warnings("NotApplied")) == is_ignored


def test_a_crd_that_an_upgrade_skips_is_held(repo):
    chart(repo), release(repo, upgrade={"crds": "Skip"})
    repo.write("charts/db/crds/a.yaml", o.crd("example.com"))
    f.propose(repo)
    chart(repo, version="2.0.0")
    repo.write("charts/db/crds/a.yaml", o.crd("example.com", versions=("v1", "v2")))
    assert list(f.review(repo).holds.values()) == ["HandsOff"]


@pytest.mark.parametrize("is_set", [False, True])
def test_flux_refuses_an_object_without_a_namespace_and_a_secret_without_decryption(repo, seal, is_set):
    spec = {"targetNamespace": "shop", "decryption": {"provider": "sops"}} if is_set else {}
    repo.write("clusters/prod/web.yaml", f.kustomization("web", "./web", **spec))
    repo.write("web/a.yaml", o.config_map("a", namespace="shop"))
    f.propose(repo)
    repo.write("web/b.yaml", o.config_map("b"), o.namespace("other"))
    seal(repo.write("web/s.yaml", o.secret("s", {"a": "b"}, namespace="shop")), "--encrypted-regex", "^stringData$")
    messages = " ".join(warning["message"] for warning in f.review(repo).warnings("NotApplied"))
    assert ("ConfigMap/b has no namespace" in messages, "Secret/shop/s is encrypted" in messages) == (not is_set,) * 2


def test_flux_applies_hidden_files_but_not_those_of_ci(repo):
    repo.write("clusters/prod/web.yaml", f.kustomization("web", "./web", targetNamespace="shop"))
    for name, path in {"a": "a.yaml", "b": ".more/b.yaml", "ci": ".github/c.yaml"}.items():
        repo.write(f"web/{path}", o.config_map(name))
    assert f.rendered(repo).keys() == {"ConfigMap/shop/a", "ConfigMap/shop/b"}


def test_an_exact_semver_finds_a_tag_with_a_v(repo, tmp_path):
    other = Folder(tmp_path / "other")
    other.write("web/a.yaml", o.config_map("tagged", namespace="shop"))
    other.commit()
    other.git("tag", "v1.2.3")
    source = f.source("GitRepository", "other", f"file://{other.path}", ref={"semver": "1.2.3"})
    repo.write("clusters/prod/web.yaml", source, f.kustomization("web", "./web", "other"))
    assert f.rendered(repo).keys() == {"ConfigMap/shop/tagged"}


def test_argo_cd_prunes_a_skipped_file_keeps_a_crd_and_forces_only_by_annotation(folder):
    folder.write("argocd/web.yaml", f.application("web", {"path": "web"}, syncPolicy={"syncOptions": ["Force=true"]}))
    claim = folder.write("web/claim.yaml", o.claim("data"))
    folder.write("web/all.yaml", o.crd("example.com"), o.config_map("a", {"v": "1"}, immutable=True))
    f.propose(folder)
    claim.write_text(f"# +argocd:skip-file-rendering\n{claim.read_text()}")
    folder.write("web/all.yaml", o.config_map("a", {"v": "2"}, immutable=True))
    review = f.review(folder)
    assert review.actions[CLAIM] == "delete" and review.holds == {"ConfigMap/shop/a": "ReplaceNotAllowed"}
    assert review.actions["CustomResourceDefinition.apiextensions.k8s.io/widgets.example.com"] == "release"


def test_an_empty_list_of_finalizers_does_not_keep_a_generated_applications_objects(folder):
    def generate(*elements):
        manifest = f.application_set([{"list": {"elements": list(elements)}}], f.application("web", {"path": "web"}))
        manifest["spec"]["template"]["metadata"]["finalizers"] = []
        folder.write("argocd/set.yaml", manifest)

    folder.write("web/claim.yaml", o.claim("data"))
    generate({"name": "web"})
    f.propose(folder)
    generate()
    assert f.review(folder).actions[CLAIM] == "delete"


def test_missingkey_error_fails_only_on_a_missing_key():
    sets = [{"a": {"b": "x.y", "list": [{"c": 1.5}]}}]
    text = '{{ .a.b | replace ".y" "" }} {{ range $i := .a.list }}{{ .c }} {{ $i.c }} {{ $.a.b | normalize }}{{ end }}'
    assert render_template(text, sets, True, Memo(), is_strict=True) == ["x 1.5 1.5 x.y"]
    assert render_template('{{ .a.z | default "d" }}', sets, True, Memo()) == ["d"]
    with pytest.raises(SourceError, match="no entry for key z"):
        render_template('{{ .a.z | default "d" }}', sets, True, Memo(), is_strict=True)


def converted(folder, tool):
    run("init", folder.path, "--from", tool, code=0)
    specs = yaml.safe_load_all((folder.path / "gitops-apps.yaml").read_text())
    keys = "prune", "onRemove", "selfHeal", "replace", "wait", "timeout", "dependsOn"
    return {app["metadata"]["name"]: {key: app["spec"][key] for key in keys if key in app["spec"]} for app in specs}


def test_conversion_keeps_the_policy_of_flux(repo):
    specs = {"a": {"deletionPolicy": "Orphan", "force": True}, "b": {"prune": False, "wait": True, "timeout": "2m0s"}}
    for name, spec in specs.items():
        repo.write(f"clusters/prod/{name}.yaml", f.kustomization(name, f"./{name}", **spec))
        repo.write(f"{name}/all.yaml", o.config_map(name, namespace="shop"))
    chart(repo), release(repo)
    assert converted(repo, "flux") == {
        "a": {"onRemove": "orphan", "replace": "allow"},
        "b": {"prune": False, "onRemove": "orphan", "wait": True, "timeout": "2m0s"},
        "db": {"selfHeal": False, "wait": True},
    }


def test_conversion_keeps_the_policy_and_the_waves_of_argo_cd(folder):
    for name, wave, automated in (("a", "-1", {}), ("b", "1", {"prune": True, "selfHeal": True})):
        manifest = f.application(name, {"path": name}, syncPolicy={"automated": automated})
        manifest["metadata"]["annotations"] = {"argocd.argoproj.io/sync-wave": wave}
        manifest["metadata"]["finalizers"] = ["resources-finalizer.argocd.argoproj.io"] if automated else []
        folder.write(f"root/{name}.yaml", manifest)
        folder.write(f"{name}/all.yaml", o.config_map(name))
    assert converted(folder, "argocd") == {
        "a": {"prune": False, "selfHeal": False, "onRemove": "orphan"},
        "b": {"dependsOn": ["a"]},
    }


@pytest.mark.parametrize(
    "deployer",
    [
        f.kustomization("web", "./apps/web", targetNamespace="shop"),
        f.application("web", {"path": "apps/web"}),
        f.application_set(
            [{"git": {"repoURL": f.HERE, "directories": [{"path": "apps/*"}]}}],
            f.application("{{path.basename}}", {"path": "{{path}}"}),
        ),
    ],
)
def test_a_folder_that_a_deployer_deploys_is_not_applied_as_it_is(state, deployer):
    f.bootstrap(state)
    state.write("clusters/prod/web.yaml", deployer)
    state.write("clusters/prod/flux-system/components.yaml", o.deployment("controller", namespace="flux-system"))
    state.write("apps/web/all.yaml", o.config_map("web"))
    (error,) = state.apply(code=2).json["errors"]
    assert (error["reason"], error["source"]) == ("DeployedFolder", "clusters/prod/web.yaml:1")
    assert not state.state.exists()
    assert "Deployment.apps/flux-system/controller" in state.apply("--path", "clusters/prod").actions


def test_a_folder_of_the_same_name_in_another_repository_is_no_obstacle(state):
    state.git("init", "-q")
    state.git("remote", "add", "origin", "https://git.example.com/shop/own.git")
    state.set(f.application("self", {"path": "none", "repoURL": "https://git.example.com/shop/own.git"}))
    state.write("other.yaml", f.application("web", {"path": "web"}))
    state.write("web/all.yaml", o.config_map("web"))
    assert state.id("ConfigMap", "web") in state.apply().actions
