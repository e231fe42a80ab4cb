import pytest

from tests.support import compat as f
from tests.support import objects as o


def test_a_directory_is_read_by_its_options(folder):
    for name in ("top", "deep/kept", "deep/skipped"):
        folder.write(f"files/{name}.yaml", o.config_map(name.rpartition("/")[2]))
    deep = {"path": "files", "directory": {"recurse": True, "exclude": "{*/skipped.yaml,none}"}}
    folder.write(
        "apps.yaml", f.application("a", {"path": "files"}, namespace="a"), f.application("b", deep, namespace="b")
    )
    assert {id for id in f.rendered(folder) if "/default/" not in id} == {
        "ConfigMap/a/top",
        "ConfigMap/b/top",
        "ConfigMap/b/kept",
    }


def test_helm_values_take_argos_order(folder):
    folder.chart("charts/web", {"all.yaml": f.SHOWN}, {"a": 0, "b": 0, "c": 0, "d": 0})
    folder.write("charts/web/prod.yaml", {"b": 1, "c": 1, "d": 1})
    parameters = [
        {"name": "d", "value": "3"},
        {"name": "text", "value": "3", "forceString": True},
        {"name": "list[0].app", "value": "$ARGOCD_APP_NAME"},
    ]
    helm = {"valueFiles": ["prod.yaml", "absent.yaml"], "ignoreMissingValueFiles": True, "parameters": parameters}
    folder.write("app.yaml", f.application("shop", {"path": "charts/web", "helm": helm | {"values": "{c: 2, d: 2}"}}))
    assert f.values_of(f.rendered(folder)["ConfigMap/shop/shop"]) == {
        "a": 0,
        "b": 1,
        "c": 2,
        "d": 3,
        "text": "3",
        "list": [{"app": "shop"}],
    }


def test_kustomize_options_are_applied(folder):
    folder.write("web/web.yaml", o.deployment("web"))
    folder.kustomization("web", resources=["web.yaml"])
    edits = {"namePrefix": "x-", "images": ["app=mirror:5000/app:2"], "replicas": [{"name": "web", "count": 4}]}
    folder.write("app.yaml", f.application("web", {"path": "web", "kustomize": edits}))
    ((id, made),) = f.rendered(folder).items()
    assert (id, made["spec"]["replicas"]) == ("Deployment/shop/x-web", 4)
    assert made["spec"]["template"]["spec"]["containers"][0]["image"] == "mirror:5000/app:2"


def test_a_values_file_reaches_a_chart_through_an_app_of_apps(folder, web):
    f.serve(web, ("web", "1.0.0"), ("db", "1.0.0"))
    folder.write("root.yaml", f.application("root", {"path": "apps"}, namespace="argocd"))
    for name in ("web", "db"):
        helm = {"valueFiles": [f"$values/values/{name}.yaml"]}
        chart = {"repoURL": web.url, "chart": name, "targetRevision": "1.*", "helm": helm}
        folder.write(f"apps/{name}.yaml", f.application(name, chart, {"ref": "values"}))
        folder.write(f"values/{name}.yaml", {"size": 1})
    f.propose(folder)
    folder.write("values/web.yaml", {"size": 2})
    assert f.review(folder).actions == {"ConfigMap/shop/web": "update"}
    assert not any("db" in path for path, _ in web.requests)


def test_a_chart_of_applications_is_followed(folder):
    folder.chart("apps", {"a.yaml": f.application("{{ .Values.name }}", {"path": "files"})}, {"name": "a"})
    folder.write("files/a.yaml", o.numbered(1))
    f.propose(folder)
    folder.write("files/a.yaml", o.numbered(2))
    assert f.review(folder).actions == {"ConfigMap/shop/a": "update"}


def test_each_destination_is_a_cluster(folder):
    folder.write("files/a.yaml", o.config_map("a"))
    apps = (f.application(n, {"path": "files"}, destination={"name": n, "namespace": "shop"}) for n in ("eu", "us"))
    folder.write("apps.yaml", *apps)
    assert set(f.rendered(folder)) == {"eu/ConfigMap/shop/a", "us/ConfigMap/shop/a"}


FOLDERS = {"git": {"repoURL": f.HERE, "directories": [{"path": "apps/*"}, {"path": "apps/old", "exclude": True}]}}
FILES = {"git": {"repoURL": f.HERE, "files": [{"path": "apps/**/config.json"}]}}
LIST = {"list": {"elements": [{"env": "dev"}, {"env": "prod"}]}}


@pytest.mark.parametrize(
    ("generator", "is_go", "namespace", "path", "expected"),
    [
        (LIST, False, "{{env}}", "apps/a", {"dev/a", "prod/a"}),
        (LIST | {"selector": {"matchLabels": {"env": "dev"}}}, True, "{{.env}}", "apps/a", {"dev/a"}),
        (FOLDERS, False, "{{path[0]}}-{{path.basename}}", "{{path}}", {"apps-a/a", "apps-b/b"}),
        (FOLDERS, True, "{{index .path.segments 1}}", "{{.path.path}}", {"a/a", "b/b"}),
        (FILES, False, "{{team.name}}", "{{path}}", {"big/a"}),
        (
            FILES,
            True,
            '{{ .team.name | normalize }}{{ if .more }}-x{{ else }}-{{ "Y" | lower }}{{ end }}',
            "apps/b",
            {"big-team-y/b"},
        ),
        (
            {"matrix": {"generators": [FOLDERS, LIST]}},
            True,
            "{{.env}}-{{.path.basename}}",
            "{{.path.path}}",
            {"dev-a/a", "dev-b/b", "prod-a/a", "prod-b/b"},
        ),
    ],
)
def test_generators(folder, generator, is_go, namespace, path, expected):
    for name in ("a", "b", "old"):
        folder.write(f"apps/{name}/all.yaml", o.config_map(name))
    folder.write("apps/a/config.json", '{"team": {"name": "%s"}}' % ("Big_Team" if is_go else "big"))
    template = f.application(namespace, {"path": path, "directory": {"include": "*.yaml"}}, namespace=namespace)
    folder.write("set.yaml", f.application_set([generator], template, goTemplate=is_go))
    made = {id.removeprefix("ConfigMap/") for id in f.rendered(folder) if "/default/" not in id}
    assert made == expected


def test_a_new_folder_shows_as_its_application_and_its_objects(folder):
    folder.write("apps/a/all.yaml", o.config_map("a"))
    folder.write("set.yaml", f.application_set([FOLDERS], f.application("{{path.basename}}", {"path": "{{path}}"})))
    f.propose(folder)
    folder.write("apps/b/all.yaml", o.config_map("b"))
    assert f.review(folder).actions == {"Application.argoproj.io/argocd/b": "create", "ConfigMap/shop/b": "create"}


def test_a_plugin_and_another_generator_are_named(folder):
    def write(n):
        plugin = f.application("plugged", {"path": "files", "plugin": {"name": f"p{n}"}})
        many = f.application_set([{"scmProvider": {}}], f.application(f"{{{{name}}}}{n}", {"path": "files"}))
        folder.write("apps.yaml", plugin, many, f.application("plain", {"path": "plain"}))
        folder.write("plain/a.yaml", o.numbered(n))

    folder.write("files/a.jsonnet", "{}")
    write(1)
    f.propose(folder)
    write(2)
    ran = f.review(folder)
    assert len(ran.actions) == 3 and ran.actions["ConfigMap/shop/a"] == "update"
    assert "plugin" in f.unfollowed(ran)["plugged"] and "scmProvider generator" in f.unfollowed(ran)["set"]


def test_another_branch_of_this_repository_does_not_move_with_the_change(folder):
    apps = (f.application(n, {"path": "files", "targetRevision": n}, namespace=n) for n in ("main", "production"))
    folder.write("apps.yaml", *apps)
    folder.write("files/a.yaml", o.numbered(1))
    f.propose(folder)
    folder.write("files/a.yaml", o.numbered(2))
    assert f.review(folder, "--offline").actions == {"ConfigMap/main/a": "update"}


def test_a_chart_is_told_the_api_versions_that_the_application_names(folder):
    gated = '{{ if .Capabilities.APIVersions.Has "x.example.com/v1" }}\n' + f.SHOWN + "{{ end }}"
    folder.chart("web", {"all.yaml": gated})
    folder.write("app.yaml", f.application("web", {"path": "web", "helm": {"apiVersions": ["x.example.com/v1"]}}))
    assert list(f.rendered(folder)) == ["ConfigMap/shop/web"]


def test_a_folder_that_is_no_longer_pointed_at_is_not_deployed_by_itself(folder):
    for n in (1, 2):
        folder.write(f"v{n}/a.yaml", o.numbered(n))
    folder.write("app.yaml", f.application("a", {"path": "v1"}))
    f.propose(folder)
    folder.write("app.yaml", f.application("a", {"path": "v2"}))
    assert f.review(folder).actions.keys() == {"Application.argoproj.io/argocd/a", "ConfigMap/shop/a"}


@pytest.mark.parametrize("finalizers", [[], ["resources-finalizer.argocd.argoproj.io"]])
def test_an_application_takes_its_objects_with_it_only_by_its_finalizer(folder, finalizers):
    going = f.application("a", {"path": "a"})
    going["metadata"]["finalizers"] = finalizers
    folder.write("a/a.yaml", o.claim("data", namespace="shop"))
    folder.write("b/b.yaml", o.config_map("b"))
    folder.write("apps.yaml", going, staying := f.application("b", {"path": "b"}))
    f.propose(folder)
    folder.write("apps.yaml", staying)
    assert f.review(folder).actions["PersistentVolumeClaim/shop/data"] == ("delete" if finalizers else "release")


def test_the_settings_of_another_tool_do_not_fail_a_render(folder):
    folder.write("talos/host.yaml", {"apiVersion": "v1alpha1", "kind": "HostnameConfig", "auto": "stable"})
    folder.write("files/a.yaml", o.numbered(1))
    folder.write("app.yaml", f.application("a", {"path": "files"}))
    assert list(f.rendered(folder)) == ["ConfigMap/shop/a"]


def test_a_template_patch_is_filled_for_each_application(folder):
    folder.write("apps/a/all.yaml", o.config_map("a"))
    generator = {"list": {"elements": [{"name": "one", "moves": True}, {"name": "two", "moves": False}]}}
    patch = "{{ if .moves }}spec: {destination: {namespace: moved}}{{ end }}"
    template = f.application("{{.name}}", {"path": "apps/a"}, namespace="{{.name}}")
    folder.write("set.yaml", f.application_set([generator], template, goTemplate=True, templatePatch=patch))
    assert set(f.rendered(folder)) == {"ConfigMap/moved/a", "ConfigMap/two/a"}
