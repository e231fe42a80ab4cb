import json

import pytest

from tests.support import compat as f
from tests.support import objects as o
from tests.support.workspace import run

HOOK = o.job("migrate", notes={"helm.sh/hook": "pre-upgrade"})


def rendered(folder, *more, chart=None, **spec):
    f.bootstrap(folder)
    ref = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
    release = f.release("web") | {
        "spec": {"chart": {"spec": {"chart": "web", "sourceRef": ref, **(chart or {})}}, **spec}
    }
    folder.write("clusters/prod/web.yaml", release, *more)
    return f.rendered(folder)


@pytest.mark.parametrize(
    ("path", "text", "more", "expected"),
    [
        ("db.port", "5", {}, {"db": {"port": 5, "host": "inline"}, "top": "inline"}),
        ("top", "5", {}, {"db": {"port": 1, "host": "inline"}, "top": "inline"}),
        ("db.port", "'5'", {}, {"db": {"port": "5", "host": "inline"}, "top": "inline"}),
        ("db.port", "{a,b}", {}, {"db": {"port": ["a", "b"], "host": "inline"}, "top": "inline"}),
        ("db.port", "a,b", {"literal": True}, {"db": {"port": "a,b", "host": "inline"}, "top": "inline"}),
    ],
)
def test_a_target_path_is_set_as_flux_sets_it(folder, path, text, more, expected):
    folder.chart("web", {"all.yaml": f.SHOWN})
    made = rendered(
        folder,
        o.config_map("v", {"key": text}, namespace="shop"),
        valuesFrom=[{"kind": "ConfigMap", "name": "v", "valuesKey": "key", "targetPath": path, **more}],
        values={"db": {"port": 1, "host": "inline"}, "top": "inline"},
    )
    assert f.values_of(made["ConfigMap/shop/web"]) == expected


def test_values_files_replace_the_charts_own_values(folder):
    folder.chart("web", {"all.yaml": f.SHOWN}, {"default": 1})
    folder.write("web/values-a.yaml", {"a": 1, "b": 1})
    folder.write("settings/b.yaml", {"b": 2})
    chart = {"valuesFiles": ["web/values-a.yaml", "settings/b.yaml", "absent.yaml"], "ignoreMissingValuesFiles": True}
    assert f.values_of(rendered(folder, chart=chart)["ConfigMap/shop/web"]) == {"a": 1, "b": 2}


@pytest.mark.parametrize(("strategy", "is_patched"), [(None, True), ("separate", True), ("nohooks", False)])
def test_post_renderers_see_hooks_unless_told_not_to(folder, strategy, is_patched):
    folder.chart("web", {"all.yaml": f.SHOWN, "hook.yaml": HOOK})
    patch = {"target": {"kind": "Job"}, "patch": json.dumps([{"op": "add", "path": "/spec/backoffLimit", "value": 9}])}
    made = rendered(folder, postRenderers=[{"kustomize": {"patches": [patch]}}], postRenderStrategy=strategy)
    assert (made["Job/shop/migrate"]["spec"].get("backoffLimit") == 9) == is_patched


def test_hooks_and_the_schema_can_be_turned_off(folder):
    folder.chart("web", {"all.yaml": f.SHOWN, "hook.yaml": HOOK})
    folder.write("web/values.schema.json", json.dumps({"required": ["absent"]}))
    off = {"disableHooks": True, "disableSchemaValidation": True}
    assert list(rendered(folder, install=off, upgrade=off)) == ["ConfigMap/shop/web"]


def test_a_stale_digest_in_an_index_is_accepted_for_flux_and_refused_for_an_app(folder, web):
    charts = f.serve(web, ("web", "1.0.0"))
    web.files["/web-1.0.0.tgz"] = f.packaged("web", "1.0.0", f.SHOWN + "  again: 'yes'\n")
    folder.set(charts, f.release("web"))
    assert f.rendered(folder)["ConfigMap/shop/web"]["data"]["again"] == "yes"
    folder.set(o.app("web", {"helm": {"repo": web.url, "chart": "web", "version": "1.0.0"}}))
    assert "has the digest" in run("render", folder.path).err


def test_releases_that_share_a_config_map_depend_only_on_their_own_key(folder, web):
    def write(first):
        values = o.config_map("values", {"a": f"n: {first}", "b": "n: 1"}, namespace="shop")
        releases = (f.release(n, n, valuesFrom=[{"kind": "ConfigMap", "name": "values", "valuesKey": n}]) for n in "ab")
        folder.write("clusters/prod/all.yaml", f.serve(web, ("a", "1.0.0"), ("b", "1.0.0")), values, *releases)

    write(1)
    f.propose(folder)
    write(2)
    assert f.not_expanded(f.review(folder, "--offline")).keys() == {"a"}
