import pytest
import yaml

from gitops.readers.argocd.application_sets import render_template
from gitops.sources.build_context import Memo
from tests.support import compat as f
from tests.support import objects as o
from tests.support.workspace import call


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


def test_a_chart_of_applications_is_rendered(folder):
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
    assert "plugin" in f.not_expanded(ran)["plugged"] and "scmProvider generator" in f.not_expanded(ran)["set"]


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


def test_parameters_give_what_helm_gives_with_set(folder):
    chart = folder.chart("web", {"all.yaml": f.SHOWN + "  big: {{ quote .Values.big }}\n"})
    values = folder.write("web/prod.yaml", {"hosts": [{"name": "a", "port": 1}, {"name": "b"}]})
    note = folder.write("web/note.txt", "a,b\n")
    given = {"hosts[0].name": "c", "quoted": '"x"', "list": "{1,two}", "big": "10000000", r"a\.b": "true", "csv": "a,b"}
    helm = {
        "valueFiles": ["prod.yaml"],
        "parameters": [{"name": name, "value": value} for name, value in given.items()],
        "fileParameters": [{"name": "note", "path": "note.txt"}],
    }
    folder.write("app.yaml", f.application("web", {"path": "web", "helm": helm}))
    flags = [f"--set={name}={value}" for name, value in (given | {"csv": r"a\,b"}).items()]
    theirs = yaml.safe_load(call("helm", "template", "web", chart, "-f", values, *flags, f"--set-file=note={note}"))
    assert f.rendered(folder)["ConfigMap/shop/web"]["data"] == theirs["data"]


def test_the_name_of_a_file_parameter_cannot_name_another_file(folder, tmp_path):
    (tmp_path / "private").write_text("hunter2")
    folder.chart("web", {"all.yaml": f.SHOWN})
    helm = {"fileParameters": [{"name": f"a={tmp_path}/private,b", "path": "values.yaml"}]}
    folder.write("app.yaml", f.application("web", {"path": "web", "helm": helm}))
    assert "hunter2" not in str(made := f.rendered(folder)) and list(made) == ["ConfigMap/shop/web"]


def test_globs_of_value_files_are_sorted_and_a_named_file_keeps_its_place(folder):
    folder.chart("web", {"all.yaml": f.SHOWN})
    for name in ("a", "b", "z", "deep/c"):
        folder.write(f"web/envs/{name}.yaml", {"last": name, name: 1})
    folder.write(
        "app.yaml", f.application("web", {"path": "web", "helm": {"valueFiles": ["envs/**/*.yaml", "envs/b.yaml"]}})
    )
    assert f.values_of(f.rendered(folder)["ConfigMap/shop/web"]) == {"last": "b", "a": 1, "b": 1, "z": 1, "deep/c": 1}


@pytest.mark.parametrize("revision", ["1.0.0", "1.x"])
def test_an_oci_source_that_is_a_chart_is_rendered_as_one(folder, registry, revision):
    layers = [("application/vnd.cncf.helm.chart.content.v1.tar+gzip", f.packaged("web", "1.0.0"), None)]
    registry.push("argo/web", "1.0.0", layers, "application/vnd.cncf.helm.config.v1+json")
    source = {"repoURL": f"oci://{registry.host}/argo/web", "path": ".", "targetRevision": revision}
    folder.write("app.yaml", f.application("shop", source | {"helm": {"valuesObject": {"a": 1}}}))
    assert f.values_of(f.rendered(folder)["ConfigMap/shop/shop"]) == {"a": 1}


def test_an_umbrella_chart_gets_its_local_and_remote_dependencies(folder, web):
    f.serve(web, ("db", "1.0.0", f.SHOWN.replace(".Release.Name", ".Chart.Name")))
    dependencies = [
        {"name": "db", "version": "1.x", "repository": web.url},
        {"name": "lib", "version": "1.0.0", "repository": "file://../lib"},
    ]
    folder.chart("umbrella", {}, dependencies=dependencies)
    folder.chart("lib", {"a.yaml": o.numbered(1)})
    folder.write("app.yaml", f.application("shop", {"path": "umbrella"}))
    f.propose(folder)
    folder.write("lib/templates/a.yaml", o.numbered(2))
    folder.write("umbrella/values.yaml", {"db": {"size": 2}})
    assert f.review(folder).actions == {"ConfigMap/shop/a": "update", "ConfigMap/shop/db": "update"}


def cluster_secret(name, **labels):
    secret = o.secret(name, {"name": name, "server": f"https://{name}.example.com"}, namespace="argocd")
    secret["metadata"]["labels"] = {"argocd.argoproj.io/secret-type": "cluster", **labels}
    return secret


def test_clusters_come_from_git_and_from_gitops_yaml_and_can_be_merged(folder):
    folder.configure(
        argocd={"clusters": [{"name": "us", "server": "https://us.example.com", "labels": {"tier": "prod"}}]}
    )
    clusters = {
        "clusters": {"selector": {"matchLabels": {"tier": "prod"}}, "values": {"team": "{{.metadata.labels.tier}}"}}
    }
    exceptions = {"list": {"elements": [{"name": "us", "values": {"team": "special"}}, {"name": "absent"}]}}
    destination = {"server": "{{.server}}", "namespace": "{{.values.team}}"}
    template = f.application("a-{{.name}}", {"path": "files"}, destination=destination)
    generators = [{"merge": {"mergeKeys": ["name"], "generators": [clusters, exceptions]}}]
    folder.write("all.yaml", f.application_set(generators, template, goTemplate=True))
    folder.write("clusters.yaml", cluster_secret("eu", tier="prod"), cluster_secret("lab", tier="test"))
    folder.write("files/a.yaml", o.numbered(1))
    assert {id for id in f.rendered(folder) if "ConfigMap" in id} == {"eu/ConfigMap/prod/a", "us/ConfigMap/special/a"}


def test_with_no_known_cluster_the_clusters_generator_says_what_to_add(folder):
    def review(generator):
        folder.write(
            "set.yaml", f.application_set([{"clusters": generator}], f.application("{{name}}", {"path": "files"}))
        )
        return f.review(folder)

    folder.write("files/a.yaml", o.numbered(1))
    f.propose(folder)
    assert "argocd.clusters" in review({}).warnings("AssumedClusters")[0]["message"]
    assert "argocd.clusters" in f.not_expanded(review({"selector": {"matchLabels": {"a": "b"}}}))["set"]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ .name | normalize }}", "feature-big-new.thing"),
        ("{{ .name | slugify }}", "feature-big-new-thing"),
        ("{{ .name | slugify 13 }}", "feature-big"),
        ("{{ slugify 13 false .name | upper }}", "FEATURE-BIG-N"),
        ('{{- printf "%s|}}" (slugify 3 .name) -}}', "fea|}}"),
    ],
)
def test_argo_cds_own_template_functions(template, expected):
    assert render_template(template, [{"name": "Feature/Big_new.thing"}], True, Memo()) == [expected]


@pytest.mark.parametrize("is_configured", [True, False])
def test_a_plugin_over_a_kustomization_is_rendered_as_that(folder, is_configured):
    folder.configure(argocd={"plugins": {"build": "kustomize"} if is_configured else {}})
    folder.write("app.yaml", f.application("a", {"path": "files", "plugin": {"name": "build"}}))
    folder.kustomization("files", resources=["a.yaml"])
    folder.write("files/a.yaml", o.numbered(1))
    f.propose(folder)
    folder.write("files/a.yaml", o.numbered(2))
    ran = f.review(folder)
    assert ran.actions == {"ConfigMap/shop/a": "update"} and bool(ran.warnings("PluginNotRun")) != is_configured


def test_a_jsonnet_library_is_an_input_of_its_application(folder):
    jsonnet = {"tlas": [{"name": "name", "value": "$ARGOCD_APP_NAME"}], "libs": ["vendor"]}
    folder.write("app.yaml", f.application("a", {"path": "files", "directory": {"jsonnet": jsonnet}}))
    program = (
        "function(name) {apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: name}, data: import 'data.libsonnet'}"
    )
    folder.write("files/main.jsonnet", program)
    folder.write("vendor/data.libsonnet", "{n: '1'}")
    f.propose(folder)
    folder.write("vendor/data.libsonnet", "{n: '2'}")
    ran = f.review(folder)
    assert ran.fields("ConfigMap/shop/a") == {"data.n": ("1", "2")} and not ran.json["warnings"]


@pytest.mark.parametrize(("helm", "name"), [({"releaseName": "chart"}, "chart"), ({}, "a")])
def test_a_folder_with_a_chart_and_a_kustomization_is_a_chart_only_if_the_application_says_so(folder, helm, name):
    folder.chart("web", {"all.yaml": f.SHOWN})
    folder.kustomization("web", configMapGenerator=[{"name": "a", "options": {"disableNameSuffixHash": True}}])
    folder.write("app.yaml", f.application("web", {"path": "web", "helm": helm}))
    assert list(f.rendered(folder)) == [f"ConfigMap/shop/{name}"]


@pytest.mark.parametrize("login", ["deploy:{}", "{}", "{}:x-oauth-basic"])
@pytest.mark.parametrize("output", ["text", "markdown", "json"])
def test_a_login_in_a_repository_address_is_not_shown(folder, login, output):
    def declare(token):
        source = {"repoURL": f"https://{login.format(token)}@git.example.com/team/other.git", "path": "web"}
        folder.write("clusters/prod/all.yaml", f.application("web", source))

    f.bootstrap(folder)
    declare(old := "the-first-token-0123456789")
    f.propose(folder)
    declare(new := "the-second-token-0123456789")
    ran = f.review(folder, "--offline", output=output)
    assert "repoURL" in ran.out and old not in ran.out + ran.err and new not in ran.out + ran.err
