"""Flux's accounts and lockdown flags, and Argo CD's AppProjects."""

import pytest
import yaml

from tests.support import compat as f
from tests.support import objects as o
from tests.support.deploying import CM
from tests.support.tenants import rights
from tests.support.workspace import run

LOCKDOWN = ["--default-service-account=deployer", "--no-cross-namespace-refs=true"]


def controller(*flags):
    made = o.deployment("kustomize-controller", container={"args": list(flags)}, namespace="flux-system")
    made["metadata"]["labels"] = {"app.kubernetes.io/part-of": "flux"}
    return made


def in_namespace(manifest, namespace):
    return manifest | {"metadata": manifest["metadata"] | {"namespace": namespace}}


def flux_tenant(space, *flags, **spec):
    own = [f.source("GitRepository", "flux-system", f.HERE), space.kustomization("team", targetNamespace=None, **spec)]
    space.declare(controller(*flags), *rights(space.name), *(in_namespace(each, space.name) for each in own))
    space.write("team/all.yaml", o.config_map("own", namespace=space.name))


@pytest.mark.parametrize(("flags", "spec"), [([], {"serviceAccountName": "deployer"}), (LOCKDOWN, {})])
def test_a_flux_tenant_acts_as_its_account(live, flags, spec):
    flux_tenant(live, *flags, **spec)
    live.write("team/bad.yaml", o.config_map(live.name, namespace="default"))
    assert live.apply(code=1).holds == {f"{CM}/default/{live.name}": "Unreadable"}
    assert live.names(CM) == {"own"}


@pytest.mark.parametrize(
    ("namespace", "spec", "words"),
    [
        ("flux-system", {"serviceAccountName": "kustomize-controller"}, "may not deploy from another namespace"),
        (
            None,
            {"sourceRef": {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}},
            "cross-name",
        ),
        (None, {"kubeConfig": {"secretRef": {"name": "admin"}}}, "another cluster"),
    ],
)
def test_a_flux_tenants_child_stays_with_it(local, namespace, spec, words):
    flux_tenant(local, *LOCKDOWN)
    local.write("team/child.yaml", in_namespace(local.kustomization("child", **spec), namespace or local.name))
    local.maps("child", "child")
    assert words in local.errors(local.apply(code=1)) and local.names(CM) == {"own"}


@pytest.mark.parametrize("flag", ["--no-remote-bases=true", "--no-remote-bases=false"])
def test_a_flux_tenant_gets_a_remote_base_only_if_flux_allows_it(local, web, flag):
    flux_tenant(local, flag, serviceAccountName="deployer")
    web.files["/base.yaml"] = local.write("base.txt", o.config_map("remote", namespace=local.name)).read_bytes()
    local.write("team/kustomization.yaml", {"resources": ["all.yaml", f"{web.url}/base.yaml"]})
    if flag.endswith("true"):
        assert "--no-remote-bases" in local.errors(local.apply(code=1)) and local.names(CM) == set()
    else:
        local.apply()
        assert local.names(CM) == {"own", "remote"}


def test_a_flux_tenant_does_not_get_our_sops_keys(local, seal):
    flux_tenant(local, serviceAccountName="deployer", decryption={"provider": "sops"})
    local.write("team/sealed.yaml", o.secret("sealed", {"a": "b"}, namespace=local.name))
    seal(local.path / "team/sealed.yaml", "--encrypted-regex", "^(data|stringData)$")
    assert "A tenant has only" in local.errors(local.apply(code=1))


def project(space, name="team", **spec):
    limits = {
        "sourceRepos": [f.HERE],
        "destinations": [{"server": "https://kubernetes.default.svc", "namespace": space.name}],
    }
    return o.manifest("argoproj.io/v1alpha1", "AppProject", name, namespace="argocd", spec=limits | spec)


@pytest.mark.parametrize(
    ("limits", "manifest", "words"),
    [
        ({}, o.config_map("a", namespace="default"), "the AppProject team does not allow the namespace default"),
        ({}, o.namespace("a"), "the cluster-scoped kind Namespace"),
        ({"namespaceResourceBlacklist": [{"group": "", "kind": "Secret"}]}, o.secret("a", {}), "the kind Secret"),
        ({"namespaceResourceWhitelist": [{"group": "apps", "kind": "*"}]}, o.config_map("a"), "the kind ConfigMap"),
        ({"sourceRepos": ["https://git.example.com/other/*"]}, o.config_map("a"), "in sourceRepos"),
        ({"sourceRepos": ["*", f"!{f.HERE}"]}, o.config_map("a"), "in sourceRepos"),
        ({"destinations": [{"name": "edge", "namespace": "*"}]}, o.config_map("a"), "does not allow its destination"),
        ({}, f.application("free", {"path": "b"}), "Application.argoproj.io/argocd/free"),
    ],
)
def test_an_app_project_limits_its_applications(local, limits, manifest, words):
    local.declare(project(local, **limits), local.application("a", project="team"), local.application("b"))
    local.write("a/all.yaml", manifest)
    local.maps("b", "b")
    ran = local.apply(code=1)
    assert words in local.errors(ran) and ran.json["errors"][0]["reason"] == "NotAllowed"
    assert list(ran.actions) == [local.id(CM, "b")]


def test_a_parent_that_may_write_to_argo_cds_namespace_chooses_its_childrens_projects(local):
    parents = project(local, "parents", destinations=[{"name": "in-cluster", "namespace": "argocd"}])
    local.declare(parents, project(local), local.application("parent", project="parents", namespace="argocd"))
    local.write("parent/all.yaml", local.application("a", project="team"))
    local.maps("a", "a")
    local.apply()
    assert local.names(CM) == {"a"}


def test_a_tenant_cannot_plant_settings_for_argo_cd(local):
    local.declare(project(local), local.application("a", project="team"), local.application("b"))
    settings = o.config_map("argocd-cm", {"resource.exclusions": "[{kinds: [ConfigMap]}]"})
    settings["metadata"]["labels"] = {"app.kubernetes.io/part-of": "argocd"}
    local.write("a/all.yaml", settings, in_namespace(project(local, "default", sourceRepos=[]), local.name))
    local.maps("b", "b")
    local.apply()
    assert "b" in local.names(CM)


def test_argo_cds_impersonation_uses_the_projects_account(live):
    settings = o.config_map("argocd-cm", {"application.sync.impersonation.enabled": "true"}, namespace="argocd")
    settings["metadata"]["labels"] = {"app.kubernetes.io/part-of": "argocd"}
    accounts = [{"server": "*", "namespace": "*", "defaultServiceAccount": "nobody"}]
    live.declare(settings, project(live, destinationServiceAccounts=accounts), live.application("a", project="team"))
    live.maps("a", "a")
    assert f"{live.name}:nobody" in live.errors(live.apply(code=1))


@pytest.mark.parametrize("tool", ["flux", "argocd"])
def test_a_conversion_keeps_the_limits(local, tool):
    if tool == "flux":
        flux_tenant(local, *LOCKDOWN)
    else:
        local.declare(project(local), local.application("team", project="team"))
        local.maps("team", "own")
    local.remove("gitops.yaml")
    run("init", local.path, "--from", tool, "--entry-point", "clusters/prod", code=0)
    (team,) = (
        app["spec"]
        for app in yaml.safe_load_all((local.path / "gitops-apps.yaml").read_text())
        if app["metadata"]["name"] == "team"
    )
    if tool == "flux":
        assert team["serviceAccount"] == f"{local.name}/deployer"
    else:
        assert team["allow"]["namespaces"] == [local.name]
    assert local.id(CM, "own") in local.apply().actions
