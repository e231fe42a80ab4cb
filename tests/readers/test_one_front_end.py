"""`render`, `apply` and a conversion agree on what a repository deploys."""

import pytest

from tests.support import compat as f
from tests.support import objects as o
from tests.support.workspace import run


def flux_folders(local, web):
    edits = {
        "namePrefix": "x-",
        "commonMetadata": {"labels": {"team": "a"}},
        "images": [{"name": "web", "newTag": "2"}],
    }
    variables = {"substitute": {"V": "1"}, "substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]}
    local.declare(
        o.config_map("vars", {"W": "two"}, namespace="flux-system"),
        local.kustomization("parent", targetNamespace=None),
        local.kustomization("b", dependsOn=[{"name": "a"}], **edits),
    )
    local.write("parent/all.yaml", local.kustomization("a", postBuild=variables))
    local.write("a/all.yaml", o.config_map("a", {"key": "v${V}-${W}"}))
    local.write("b/all.yaml", o.deployment("web", container={"image": "web:1"}))


def flux_charts(local, web):
    local.chart("charts/web", {"all.yaml": f.SHOWN})
    patch = {"target": {"kind": "ConfigMap"}, "patch": '[{"op": "add", "path": "/data/patched", "value": "yes"}]'}
    local.declare(
        f.serve(web, ("web", "1.0.0")),
        o.config_map("values", {"values.yaml": "a: 1"}, namespace=local.name),
        local.release("remote", path=None, valuesFrom=[{"kind": "ConfigMap", "name": "values"}], values={"b": 2}),
        local.release("own", releaseName="other", postRenderers=[{"kustomize": {"patches": [patch]}}]),
    )


def flux_resource_set(local, web):
    template = local.kustomization("<< inputs.name >>", path="./a", namePrefix="<< inputs.name >>-")
    spec = {"inputs": [{"name": "x"}, {"name": "z"}], "resources": [template]}
    local.declare(o.manifest("fluxcd.controlplane.io/v1", "ResourceSet", "set", namespace="flux-system", spec=spec))
    local.maps("a", "a")


def argo_sources(local, web):
    f.serve(web, ("web", "1.0.0"))
    chart = {"repoURL": web.url, "chart": "web", "targetRevision": "1.0.0"}
    chart["helm"] = {"valueFiles": ["$here/values/web.yaml"], "parameters": [{"name": "b", "value": "2"}]}
    local.declare(
        local.application("web", chart, {"ref": "here"}, {"path": "extras"}),
        local.application("built", {"path": "built", "kustomize": {"nameSuffix": "-x"}}),
    )
    local.write("values/web.yaml", {"a": 1})
    local.maps("extras", "extra")
    local.maps("built", "built")
    local.space.kustomization("built", resources=["all.yaml"])


def argo_set(local, web):
    generator = {"git": {"repoURL": f.HERE, "revision": "HEAD", "directories": [{"path": "apps/*"}]}}
    local.declare(f.application_set([generator], local.application("{{path.basename}}", {"path": "{{path}}"})))
    local.maps("apps/a", "a")
    local.maps("apps/b", "b")


@pytest.mark.parametrize("write", [flux_folders, flux_charts, flux_resource_set, argo_sources, argo_set])
def test_render_apply_and_conversion_give_the_same_objects(local, web, write):
    tool = "flux" if write.__name__.startswith("flux") else "argocd"
    if tool == "flux":
        f.bootstrap(local)
    write(local, web)
    local.commit()
    rendered = f.rendered(local)
    assert len(rendered) >= 2
    local.apply()
    assert f.stored(local.state) == rendered
    local.remove("gitops.yaml")
    assert f.rendered(local) == rendered
    run("init", local.path, "--from", tool, code=0)
    assert f.rendered(local) == rendered
