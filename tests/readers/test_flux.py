import subprocess

import boto3
import pytest
import yaml

from gitops.errors import SourceError
from gitops.render.envsubst import envsubst
from tests.support import compat as f
from tests.support import objects as o
from tests.support import programs, servers
from tests.support.git_server import GitServer
from tests.support.workspace import Folder, call

PATCH = '[{"op": "replace", "path": "/spec/replicas", "value": 7}]'
WEB = "Deployment.apps/shop/web"


@pytest.fixture
def repo(folder):
    f.bootstrap(folder)
    return folder


def flux():
    return programs.folder(programs.FLUX) / "flux"


@pytest.mark.parametrize("has_kustomization", [True, False])
@pytest.mark.parametrize(
    "spec",
    [
        {"patches": [{"target": {"kind": "Deployment"}, "patch": PATCH}], "namePrefix": "x-"},
        {"components": ["../extra"], "images": [{"name": "app", "newName": "mirror/app", "newTag": "2"}]},
        {"images": [{"name": "app", "digest": "sha256:" + "1" * 64}]},
        {"commonMetadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}}, "nameSuffix": "-y"},
        {"postBuild": {"substitute": {"HOST": "shop.example.com", "COUNT": "3"}}},
    ],
)
def test_a_kustomization_renders_what_flux_builds(repo, spec, has_kustomization):
    data = {"host": "a${HOST}", "port": "p${PORT:=80}", "kept": "$${HOST} $HOST", "none": "x${NONE}"}
    off = o.config_map("raw", data, notes={"kustomize.toolkit.fluxcd.io/substitute": "disabled"})
    repo.write("apps/web/web.yaml", o.deployment("web"), o.config_map("filled", data), off)
    repo.write("apps/web/deep/er/service.yml", o.service("web"))
    repo.write("apps/web/own/listed.yaml", o.config_map("listed"))
    repo.write("apps/web/own/unlisted.yaml", o.config_map("unlisted"))
    repo.kustomization("apps/web/own", resources=["listed.yaml"])
    repo.write("apps/extra/more.yaml", o.config_map("more"))
    component = {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "resources": ["more.yaml"]}
    repo.kustomization("apps/extra", **component)
    if has_kustomization:
        repo.kustomization("apps/web", resources=["web.yaml"], images=[{"name": "app", "newTag": "9"}])
    file = repo.write("clusters/prod/web.yaml", f.kustomization("web", "./apps/web", targetNamespace="shop", **spec))
    ours = f.rendered(repo)

    build = "build", "kustomization", "web", "--dry-run", "--path", repo.path / "apps/web", "--kustomization-file", file
    theirs = {}
    for manifest in filter(None, yaml.safe_load_all(call(flux(), *build))):
        meta = manifest["metadata"]
        meta["labels"] = {key: text for key, text in meta["labels"].items() if "fluxcd" not in key}
        manifest["metadata"] = {key: value for key, value in meta.items() if value}
        theirs[f"{manifest['kind']}/shop/{meta['name']}"] = manifest
    assert ours == theirs and len(ours) >= 3


@pytest.mark.parametrize(
    "form",
    [
        "A",
        "A:=d",
        "N:=d",
        "N:-d",
        "E:-d",
        "N=d",
        "N:=${A}",
        "A:2",
        "A:2:3",
        "#A",
        "A^",
        "A^^",
        "B,",
        "B,,",
        "A/l/L",
        "A//l/L",
        "A/#he/x",
        "A/%ld/x",
        "A#*l",
        "A##*l",
        "A%l*",
        "A%%l*",
    ],
)
def test_a_variable_is_filled_as_flux_fills_it(form):
    variables, text = {"A": "hello.world", "B": "LOUD", "E": ""}, f"<${{{form}}}> $A $${{A}} }}\n"
    theirs = subprocess.run([flux(), "envsubst"], input=text, env=variables, capture_output=True, text=True, check=True)
    assert envsubst(text, variables) == theirs.stdout


def test_a_variable_that_is_not_closed_is_an_error():
    with pytest.raises(SourceError, match="not closed"):
        envsubst("${A", {})


def test_variables_come_from_git_and_secret_ones_stay_hidden(repo, seal):
    sources = [{"kind": "ConfigMap", "name": "vars"}, {"kind": "Secret", "name": "vars"}]
    repo.write("clusters/prod/a.yaml", f.kustomization("web", "./web", postBuild={"substituteFrom": sources}))
    repo.write("clusters/prod/b.yaml", f.kustomization("vars", "./vars", targetNamespace="flux-system"))
    repo.write("vars/plain.yaml", o.config_map("vars", {"COUNT": "2"}))
    seal(repo.write("vars/secret.yaml", o.secret("vars", {"KEY": "hunter2"})), "--encrypted-regex", "^stringData$")
    seal.lose_key()
    repo.write("web/web.yaml", o.deployment("web", {"replicas": "${COUNT}"}, namespace="shop"))
    f.propose(repo)
    repo.write("vars/plain.yaml", o.config_map("vars", {"COUNT": "5"}))
    repo.write("web/key.yaml", o.config_map("key", {"key": "is ${KEY}"}, namespace="shop"))
    ran = f.review(repo)
    assert ran.fields(WEB) == {"spec.replicas": (2, 5)} and ran.actions["ConfigMap/shop/key"] == "create"
    assert "ENC[" not in ran.out and not f.not_expanded(ran)


def test_a_variable_that_lives_in_the_cluster_is_named_and_the_rest_shows(repo):
    post = {"substituteFrom": [{"kind": "Secret", "name": "live"}]}
    repo.write("clusters/prod/a.yaml", f.kustomization("web", "./web", postBuild=post))
    repo.write("web/web.yaml", o.config_map("web", {"host": "a.${DOMAIN}"}, namespace="shop"))
    f.propose(repo)
    repo.write("web/web.yaml", o.config_map("web", {"host": "b.${DOMAIN}"}, namespace="shop"))
    ran = f.review(repo)
    assert ran.fields("ConfigMap/shop/web") == {"data.host": ("a.${DOMAIN}", "b.${DOMAIN}")}
    assert "Secret/flux-system/live" in f.not_expanded(ran)["web"]


def test_values_are_merged_in_order_and_post_renderers_run(repo, web):
    sources = [
        {"kind": "ConfigMap", "name": "v"},
        {"kind": "ConfigMap", "name": "v", "valuesKey": "port", "targetPath": "net.port"},
        {"kind": "Secret", "name": "absent", "optional": True},
    ]
    patch = {"target": {"kind": "ConfigMap"}, "patch": '[{"op": "add", "path": "/data/post", "value": "yes"}]'}
    release = f.release(
        "web",
        version="^1.0",
        targetNamespace="front",
        valuesFrom=sources,
        values={"b": "inline"},
        postRenderers=[{"kustomize": {"patches": [patch]}}],
    )
    values = o.config_map("v", {"values.yaml": "{a: 1, b: 2}", "port": "8080"}, namespace="shop")
    repo.write(
        "clusters/prod/web.yaml", f.serve(web, *(("web", v) for v in ("1.0.0", "1.2.0", "2.0.0"))), release, values
    )
    made = f.rendered(repo)["ConfigMap/front/front-web"]
    assert f.values_of(made) == {"a": 1, "b": "inline", "net": {"port": 8080}}
    assert (made["data"]["version"], made["data"]["post"]) == ("1.2.0", "yes")


def test_a_moved_tag_of_an_oci_repository_shows_in_the_objects(repo, registry):
    digests = {}
    for version in ("1.0.0", "1.1.0"):
        layers = [("application/vnd.cncf.helm.chart.content.v1.tar+gzip", f.packaged("web", version), None)]
        digests[version] = registry.push("flux/web", version, layers, "application/vnd.cncf.helm.config.v1+json")

    def write(**ref):
        source = f.source("OCIRepository", "web", f"oci://{registry.host}/flux/web", "shop", ref=ref, insecure=True)
        repo.write(
            "clusters/prod/web.yaml", source, f.release("web", chartRef={"kind": "OCIRepository", "name": "web"})
        )

    versions = tuple(f"{version}+{digest.removeprefix('sha256:')[:12]}" for version, digest in digests.items())
    write(tag="1.0.0")
    f.propose(repo)
    for ref in ({"tag": "1.1.0"}, {"semver": "1.x"}):
        write(**ref)
        assert f.review(repo).fields("ConfigMap/shop/web") == {"data.version": versions}


def test_a_chart_of_this_repository_is_read_at_each_commit(repo):
    ref = {"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}
    chart = {"spec": {"chart": "./charts/web", "sourceRef": ref, "valuesFiles": ["./charts/web/prod.yaml"]}}
    repo.write("clusters/prod/web.yaml", f.release("web") | {"spec": {"chart": chart}})
    repo.chart("charts/web", {"all.yaml": f.SHOWN})
    repo.write("charts/web/prod.yaml", {"size": 1})
    f.propose(repo)
    repo.write("charts/web/prod.yaml", {"size": 2})
    assert f.review(repo).actions == {"ConfigMap/shop/web": "update"}


def test_another_repository_is_fetched(repo, tmp_path):
    other = Folder(tmp_path / "other")
    for number in (1, 2):
        other.write("deploy/a.yaml", o.config_map("a", {"n": str(number)}, namespace="shop"))
        other.commit()
        other.git("tag", f"v{number}")
    with GitServer(tmp_path) as server:

        def write(tag):
            source = f.source("GitRepository", "other", f"{server.url}/other", ref={"tag": tag})
            repo.write("clusters/prod/a.yaml", source, f.kustomization("a", "./deploy", "other"))

        write("v1")
        f.propose(repo)
        write("v2")
        assert f.review(repo).fields("ConfigMap/shop/a") == {"data.n": ("1", "2")}


def test_only_what_the_change_can_affect_is_fetched_and_each_cluster_is_its_own(repo, web):
    f.bootstrap(repo, "staging")
    charts = f.serve(web, ("web", "1.0.0"), ("db", "1.0.0"))
    for cluster in ("prod", "staging"):
        repo.write(f"clusters/{cluster}/apps.yaml", charts, f.kustomization("apps", "./apps"))
    repo.write("apps/all.yaml", f.release("web"), f.release("db", "db"))
    f.propose(repo)
    repo.write("README.md", "Hello")
    assert not f.review(repo, code=0).actions and not web.requests
    repo.write("apps/all.yaml", f.release("web", values={"a": 1}), f.release("db", "db"))
    changes = [change for change in f.review(repo).json["changes"] if change["id"] == "ConfigMap/shop/web"]
    assert [(change["cluster"], change["app"]) for change in changes] == [
        (f"clusters/{name}", "HelmRelease/shop/web") for name in ("prod", "staging")
    ]
    assert not any("db" in path for path, _ in web.requests)
    assert "clusters/staging" in f.review(repo, output="markdown").out


def test_what_cannot_be_rendered_is_named_and_the_rest_shows(repo, web):
    def write(n):
        live = [{"kind": "Secret", "name": "live"}]
        repo.write(
            "clusters/prod/all.yaml",
            f.serve(web, ("web", "1.0.0"), ("broken", "1.0.0", '{{ fail "no luck" }}')),
            f.release("good", values={"n": n}),
            f.release("missing", "nothing", values={"n": n}),
            f.release("broken", "broken", values={"n": n}),
            f.release("live", valuesFrom=live, values={"n": n}),
            f.release("odd") | {"spec": {"chart": ["?"], "values": n}},
            f.kustomization("lost", f"./nowhere{n}"),
        )

    write(1)
    f.propose(repo)
    write(2)
    offline = f.review(repo, "--offline")
    assert "offline" in f.not_expanded(offline)["good"] and len(offline.actions) == 6
    ran = f.review(repo)
    reasons = f.not_expanded(ran)
    assert reasons.keys() == {"missing", "broken", "live", "odd", "lost"}
    assert "nothing" in reasons["missing"] and "no luck" in reasons["broken"] and "live" in reasons["live"]
    assert len(ran.actions) == 7 and set(ran.actions.values()) == {"update"}


def test_a_removed_secret_warns_of_the_chart_that_needs_it(repo, web):
    template = yaml.safe_dump(o.deployment("web", container={"envFrom": [{"secretRef": {"name": "login"}}]}))
    repo.write(
        "clusters/prod/web.yaml", f.serve(web, ("web", "1.0.0", template)), f.release("web", values={"s": "login"})
    )
    repo.write("clusters/prod/login.yaml", o.secret("login", {"a": "b"}, namespace="shop"))
    f.propose(repo)
    repo.remove("clusters/prod/login.yaml")
    assert [warning["id"] for warning in f.review(repo).warnings("DanglingReference")] == [WEB]


@pytest.mark.parametrize("prune", [True, False])
def test_a_move_deletes_nothing_and_a_removal_follows_prune(repo, prune):
    repo.write("clusters/prod/all.yaml", *(f.kustomization(n, n, prune=prune, targetNamespace="shop") for n in "ab"))
    repo.write("a/all.yaml", o.config_map("a"), o.config_map("moves"), o.claim("data"))
    repo.write("b/all.yaml", o.config_map("b"))
    f.propose(repo)
    repo.write("a/all.yaml", o.config_map("a"))
    repo.write("b/all.yaml", o.config_map("b"), o.config_map("moves"))
    ran = f.review(repo)
    assert ran.actions["PersistentVolumeClaim/shop/data"] == ("delete" if prune else "release")
    assert ran.actions.get("ConfigMap/shop/moves") not in ("delete", "release", "create")
    assert ["data" in warning["message"] for warning in ran.warnings("Unguarded")] == [True] * prune


def test_kustomizations_that_point_at_each_other_end(repo):
    repo.write("clusters/prod/a.yaml", f.kustomization("a", "./a"))
    repo.write("a/all.yaml", f.kustomization("b", "./b"), o.config_map("a", namespace="shop"))
    repo.write("b/all.yaml", f.kustomization("a", "./a"))
    assert list(f.rendered(repo)) == ["ConfigMap/shop/a"]


def test_apply_takes_them_as_plain_objects(state, web):
    state.set(o.crd("helm.toolkit.fluxcd.io", "HelmRelease", versions=("v2",)), f.release("web"))
    assert len(state.apply().actions) == 2 and not web.requests
    state.assert_in_sync()


def test_a_path_that_a_patch_file_sets_is_rendered(repo):
    repo.write("clusters/prod/a.yaml", f.kustomization("a", "./unused", targetNamespace="shop"))
    repo.write("clusters/prod/p.yaml", [{"op": "replace", "path": "/spec/path", "value": "real"}])
    patches = [{"path": "p.yaml", "target": {"name": "a"}}]
    repo.kustomization("clusters/prod", resources=["a.yaml", "flux-system/gotk-sync.yaml"], patches=patches)
    repo.write("real/a.yaml", o.numbered(1))
    f.propose(repo)
    repo.write("real/a.yaml", o.numbered(2))
    assert f.review(repo).actions == {"ConfigMap/shop/a": "update"}


def test_a_release_takes_its_chart_from_a_helm_chart_object(repo, web):
    def publish(version):
        spec = {"chart": "web", "version": version, "sourceRef": {"kind": "HelmRepository", "name": "charts"}}
        chart = o.manifest(f.SOURCES, "HelmChart", "web", namespace="flux-system", spec=spec)
        release = f.release("web", chartRef={"kind": "HelmChart", "name": "web", "namespace": "flux-system"})
        repo.write("clusters/prod/web.yaml", charts, chart, release)

    charts = f.serve(web, ("web", "1.0.0"), ("web", "2.0.0", yaml.dump(o.config_map("second"))))
    publish("1.0.0")
    f.propose(repo)
    publish("2.0.0")
    actions = f.review(repo).actions
    assert (actions["ConfigMap/shop/web"], actions["ConfigMap/shop/second"]) == ("delete", "create")


def test_a_bucket_is_read(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "the-user")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the-pa55word")
    with servers.minio(Folder(tmp_path / "minio").path, "the-user", "the-pa55word") as endpoint:
        client = boto3.client("s3", "us-east-1", endpoint_url=endpoint)
        client.create_bucket(Bucket="shop")
        for folder in ("prod", "dev"):
            client.put_object(Bucket="shop", Key=f"{folder}/a.yaml", Body=yaml.dump(o.config_map(folder)))
        spec = {"bucketName": "shop", "endpoint": endpoint.removeprefix("http://"), "insecure": True}
        bucket = o.manifest(f.SOURCES, "Bucket", "files", namespace="flux-system", spec=spec)
        reader = f.kustomization("web", "./prod", sourceRef={"kind": "Bucket", "name": "files"}, targetNamespace="web")
        repo.write("clusters/prod/web.yaml", bucket, reader)
        assert [id for id in f.rendered(repo) if "ConfigMap/web/" in id] == ["ConfigMap/web/prod"]


def test_an_image_keeps_the_fields_that_flux_does_not_set(repo):
    repo.write("apps/web/web.yaml", o.deployment("web", namespace="shop"))
    repo.kustomization("apps/web", resources=["web.yaml"], images=[{"name": "app", "newTag": "9"}])
    repo.write(
        "clusters/prod/web.yaml",
        f.kustomization("web", "./apps/web", images=[{"name": "app", "newName": "mirror/app"}]),
    )
    assert (
        f.rendered(repo)["Deployment/shop/web"]["spec"]["template"]["spec"]["containers"][0]["image"] == "mirror/app:9"
    )
