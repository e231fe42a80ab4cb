"""The whole move from Flux, Argo CD or Helm, and the way back, with each tool's marks and field managers."""

import json
import shlex

import pytest
import yaml

from tests.support import compat as f
from tests.support import objects as o
from tests.support import releases
from tests.support.deploying import CM, Deploying
from tests.support.kube import eventually, shared_kube
from tests.support.watching import Watching

pytestmark = pytest.mark.xdist_group("moving over")
DEPLOYMENT, KUSTOMIZATION = "Deployment.apps", "Kustomization.kustomize.toolkit.fluxcd.io"
APPS = ("infra", "web")
READS = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]


def objects_of(name):
    return [o.config_map(name), o.deployment(name, {"replicas": 0})]


class Tool:
    """Stands in for the controller: it applies as the real one does, and its own objects are on the cluster."""

    def __init__(self, space):
        self.space, self.kube = space, space.kube

    def define(self, group, kind, version):
        anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        self.kube.create(o.crd(group, kind, anything, (version,)))

    def sync(self, name, manifests=None):
        for manifest in manifests or objects_of(name):
            self.kube.apply(self.marked(manifest, name, self.space.name), self.manager)


class Flux(Tool):
    manager, command = "kustomize-controller", "flux suspend kustomization"

    def install(self):
        space = self.repo = Deploying(self.space)
        children = space.kustomization("infra", wait=True), space.kustomization("web", dependsOn=[{"name": "infra"}])
        space.declare(root := space.kustomization("root", targetNamespace=None))
        space.write("root/all.yaml", *children)
        eventually(lambda: self.kube.apply(root, "flux"))
        for child in children:
            self.kube.apply(self.marked(child, "root", "flux-system"), self.manager)
            space.write(f"{child['metadata']['name']}/all.yaml", *objects_of(child["metadata"]["name"]))
            self.sync(child["metadata"]["name"])

    def marked(self, manifest, name, namespace):
        labels = {"kustomize.toolkit.fluxcd.io/name": name, "kustomize.toolkit.fluxcd.io/namespace": "flux-system"}
        return manifest | {"metadata": manifest["metadata"] | {"labels": labels, "namespace": namespace}}

    def suspend(self, name):
        self.kube.patch(f"{KUSTOMIZATION}/flux-system/{name}", {"spec": {"suspend": True}}, "flux")

    def resume(self, name):
        self.kube.patch(f"{KUSTOMIZATION}/flux-system/{name}", {"spec": {"suspend": False}}, "flux")


class Argo(Tool):
    manager, command = "argocd-controller", "argocd app set"

    def install(self):
        space = self.repo = Deploying(self.space)
        wave = "argocd.argoproj.io/sync-wave"
        children = [space.application(name, notes={wave: str(number)}) for number, name in enumerate(APPS)]
        space.declare(root := space.application("root"))
        space.write("root/all.yaml", *children)
        eventually(lambda: self.kube.apply(root, "kubectl"))
        for name, child in zip(APPS, children, strict=True):
            hook = o.config_map(f"{name}-hook", notes={"argocd.argoproj.io/hook": "PreSync"})
            self.kube.apply(self.marked(child, "root", "argocd"), self.manager)
            space.write(f"{name}/all.yaml", *objects_of(name), hook)
            self.sync(name, [*objects_of(name), hook])

    def marked(self, manifest, name, namespace):
        meta, group = manifest["metadata"], manifest["apiVersion"].rpartition("/")[0]
        tracking = {"argocd.argoproj.io/tracking-id": f"{name}:{group}/{manifest['kind']}:{namespace}/{meta['name']}"}
        return manifest | {
            "metadata": meta | {"annotations": meta.get("annotations", {}) | tracking, "namespace": namespace}
        }

    def suspend(self, name):
        for each in (name, "root"):
            self.kube.patch(f"Application.argoproj.io/argocd/{each}", {"spec": {"syncPolicy": None}}, "argocd-server")

    def resume(self, name):
        self.kube.patch(f"Application.argoproj.io/argocd/{name}", {"spec": {"syncPolicy": {"automated": {}}}})


class Helm(Tool):
    command = None

    def install(self):
        self.space.set(o.app("infra"), o.app("web", dependsOn=["infra"]))
        for name in APPS:
            self.sync(name)

    def sync(self, name, manifests=None):
        self.space.chart(f"apps/{name}", {"all.yaml": "\n---\n".join(map(json.dumps, manifests or objects_of(name)))})
        releases.helm(self.space, "upgrade", "--install", name, self.space.path / "apps" / name)

    def suspend(self, name):
        pass


@pytest.fixture(scope="module")
def kube(tmp_path_factory):
    """The kinds of Flux and Argo CD would change what other tests see."""
    with shared_kube(tmp_path_factory.mktemp("plane")) as kube:
        anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        kube.create(o.crd("kustomize.toolkit.fluxcd.io", "Kustomization", anything, ("v1",)))
        kube.create(o.crd("argoproj.io", "Application", anything, ("v1alpha1",)))
        kube.create(o.namespace("flux-system"))
        kube.create(o.namespace("argocd"))
        yield kube


@pytest.fixture(params=[Flux, Argo, Helm])
def tool(request, cluster):
    tool = request.param(cluster)
    tool.install()
    tool.space.commit()
    yield tool
    for kind, namespace in ((KUSTOMIZATION, "flux-system"), ("Application.argoproj.io", "argocd")):
        for deployer in cluster.kube.list(kind, namespace):
            cluster.kube.patch(
                id := f"{kind}/{namespace}/{deployer['metadata']['name']}", {"metadata": {"finalizers": []}}
            )
            cluster.kube.delete(id)


def identities(space):
    lives = (live for kind in (CM, DEPLOYMENT) for live in space.kube.list(kind, space.name))
    return {
        live["metadata"]["uid"]: live.get("spec", {}).get("template")
        for live in lives
        if live["metadata"]["name"] != "kube-root-ca.crt"
    }


def phases(space, *flags, code=0):
    return {row["app"].rpartition("/")[2]: row["phase"] for row in space.run("status", *flags, code=code).json["apps"]}


def test_the_whole_move_and_the_way_back(tool):
    space = tool.space
    before = identities(space)
    assert space.diff().holds and space.diff("--as-adopted", code=0).actions == {}
    assert phases(space, code=1)["web"] == "ManagedElsewhere" and phases(space, "--as-adopted")["web"] == "Ready"

    if tool.command:
        remedy = space.apply("--adopt", "--only", "web", code=1).change(space.id(CM, "web"))["held"]["remedy"]
        assert remedy.index(f"{tool.command} root") < remedy.index(f"{tool.command} web")
    tool.suspend("web")
    assert set(space.apply("--adopt", "--only", "web").actions) == {space.id(kind, "web") for kind in (CM, DEPLOYMENT)}
    assert phases(space).items() >= {"web": "Ready", "infra": "ManagedElsewhere"}.items()

    with Watching(space) as watcher:
        watcher.hears("status", phase="ManagedElsewhere")
        space.kube.patch(space.id(CM, "web"), {"data": {"key": "edited"}}, "kubectl-edit")
        watcher.hears("drift", repaired=True)
    assert not [event for event in watcher.events if event["level"] == "error"]
    assert "gitops/owner" not in json.dumps(space.live(CM, "infra"))

    space.run("destroy", "--orphan", "--only", "web", code=0)
    assert identities(space) == before and "gitops" not in json.dumps(space.live(CM, "web"))
    tool.sync("web", [o.config_map("web", {"other": "value"}), objects_of("web")[1]])
    assert space.live(CM, "web")["data"] == {"other": "value"} and identities(space) == before


def test_nothing_is_added_to_an_app_that_is_managed_elsewhere(tool):
    space, folder = tool.space, "apps/infra/templates" if isinstance(tool, Helm) else "infra"
    space.write(f"{folder}/new.yaml", o.config_map("new"))
    assert space.apply(code=1).holds[space.id(CM, "new")].startswith("ManagedBy")
    assert space.diff("--as-adopted").actions[space.id(CM, "new")] == "create"


def test_an_unhealthy_dependency_is_waited_for(tool):
    space = tool.space
    space.kube.patch(space.id(DEPLOYMENT, "infra"), {"spec": {"replicas": 1}})
    tool.suspend("web")
    ran = space.apply("--adopt", "--only", "web", "--timeout", "1s", code=1)
    assert "timed out" in ran.out and "gitops/owner" not in json.dumps(space.live(CM, "web"))


def as_reader(space, tmp_path, rules):
    config = yaml.safe_load(space.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": space.kube.account(space.name, "reader", rules, cluster_wide=True)}
    space.kubeconfig = tmp_path / "reader.json"
    space.kubeconfig.write_text(json.dumps(config))


@pytest.mark.audited
def test_a_read_only_watcher_compares_and_writes_nothing(tool, tmp_path):
    space = tool.space
    as_reader(space, tmp_path, READS)
    with space.kube.audit() as requests, Watching(space, "--read-only", "--listen", "0", "--interval", "1s") as watcher:
        watcher.until(lambda: "gitops_ok 1" in watcher.call("/metrics").data.decode())
        space.kube.patch(space.id(CM, "web"), {"data": {"key": "edited"}}, "kubectl-edit")
        assert watcher.hears("drift", repaired=False)["fields"] == ["data.key"]
        watcher.until(lambda: "gitops_ok 0" in watcher.call("/metrics").data.decode())
        space.kube.patch(space.id(CM, "web"), {"data": {"key": "value"}}, "kubectl-edit")
        watcher.until(lambda: "gitops_ok 1" in watcher.call("/metrics").data.decode())
    assert requests and {verb for verb, _ in requests} <= {"get", "list", "watch"}


def test_a_read_only_watcher_names_the_apps_whose_secrets_it_cannot_read(cluster, tmp_path):
    cluster.set(o.app("plain"), o.app("secret"), o.app("chart"))
    cluster.write("apps/plain/a.yaml", o.config_map("plain"))
    cluster.write("apps/secret/a.yaml", o.secret("secret", {"a": "b"}))
    cluster.chart("apps/chart", {"a.yaml": releases.kept_by_lookup("chart")})
    cluster.apply()
    rules = [{"apiGroups": [""], "resources": ["configmaps", "namespaces"], "verbs": ["get", "list", "watch"]}]
    as_reader(cluster, tmp_path, rules)
    with Watching(cluster, "--read-only") as watcher:
        watcher.hears("status", app="plain", phase="Ready")
        assert "cannot be read" in watcher.hears("status", app="secret", phase="Error")["message"]
        assert "cannot list Secrets" in watcher.hears("status", app="chart", phase="Error")["message"]


@pytest.mark.parametrize("tool", [Flux, Argo], indirect=True)
def test_an_active_deployer_holds_all_of_its_app_even_without_marks(tool):
    space = tool.space
    space.write("web/new.yaml", o.config_map("new"))
    assert set(space.apply("--adopt", "--only", "web", code=1).results.values()) == {"held"}
    tool.suspend("web")
    space.apply("--adopt", "--only", "web")
    tool.resume("web")
    space.write("web/new.yaml", o.config_map("new", {"key": "changed"}))
    assert space.apply("--only", "web", code=1).holds[space.id(CM, "new")] == "ManagedByActiveController"


@pytest.mark.parametrize("tool", [Flux], indirect=True)
def test_commits_to_a_dependency_that_is_managed_elsewhere_block_nothing(tool):
    space = tool.space
    space.write("web/moved.yaml", o.config_map("moved"))
    tool.suspend("web")
    space.apply("--adopt", "--only", "web")
    space.remove("web/moved.yaml")
    space.write("infra/more.yaml", o.config_map("moved"), o.config_map("new"))
    for name in ("first", "second"):
        space.write(f"web/{name}.yaml", o.config_map(name))
        assert space.apply(code=1).results[space.id(CM, name)] == "done"
        tool.sync("infra", [o.config_map("moved")])
        assert phases(space, code=1)["infra"] == "ManagedElsewhere"


@pytest.mark.parametrize("tool", [Argo], indirect=True)
def test_an_application_set_is_stopped_for_one_child_and_keeps_its_new_ones(tool):
    space, repo = tool.space, tool.repo
    tool.define("argoproj.io", "ApplicationSet", "v1alpha1")
    theirs = {"name": "other", "jsonPointers": ["/spec/syncPolicy"]}
    template, names = repo.application("{{name}}"), [{"name": "web"}, {"name": "new"}]
    repo.declare(
        written := f.application_set([{"list": {"elements": names}}], template, ignoreApplicationDifferences=[theirs])
    )
    repo.maps("new", "new")
    uid = eventually(lambda: space.kube.apply(written, "kubectl"))["metadata"]["uid"]
    owner = {"apiVersion": written["apiVersion"], "kind": "ApplicationSet", "name": "set", "uid": uid}
    space.kube.patch("Application.argoproj.io/argocd/web", {"metadata": {"ownerReferences": [owner]}})
    tool.suspend("web")
    remedy = space.apply("--adopt", "--only", "web", code=1).change(space.id(CM, "web"))["held"]["remedy"]
    space.kube.kubectl(*shlex.split(remedy.partition(": kubectl ")[2]))
    assert space.get("ApplicationSet.argoproj.io/argocd/set")["spec"]["ignoreApplicationDifferences"][0] == theirs
    space.apply("--adopt", "--only", "web")
    assert space.apply(code=1).holds == {space.id(CM, "new"): "ManagedByOtherTool"}


@pytest.mark.parametrize("tool", [Argo], indirect=True)
def test_a_manual_application_waits_for_no_approval_to_move(tool):
    space, repo = tool.space, tool.repo
    space.write("root/all.yaml", *(repo.application(name, syncPolicy={}) for name in APPS))
    tool.suspend("web")
    space.apply("--adopt", "--only", "web")
    assert phases(space).items() >= {"web": "Ready", "infra": "ManagedElsewhere"}.items()


@pytest.mark.parametrize("tool", [Argo], indirect=True)
def test_a_chart_and_a_job_with_argo_cds_tracking_label_are_no_change(tool):
    space = tool.space
    checksum = "{{ include (print $.Template.BasePath `/secret.yaml`) . | sha256sum }}"
    deployment = o.deployment("db", {"replicas": 0})
    deployment["spec"]["template"]["metadata"]["annotations"] = {"checksum/secret": checksum}
    deployment["metadata"]["labels"] = {"app.kubernetes.io/instance": "release"}
    templates = {"secret.yaml": releases.secret("db", password="randAlphaNum 20"), "job.yaml": o.job("seed")}
    space.chart("db", templates | {"db.yaml": json.dumps(deployment)})
    space.write("root/db.yaml", tool.repo.application("db"))
    for manifest in yaml.safe_load_all(releases.helm(space, "template", "db", space.path / "db")):
        manifest["metadata"] |= {"namespace": space.name, "labels": {"app.kubernetes.io/instance": "db"}}
        space.kube.apply(manifest, tool.manager)
    before = identities(space)
    assert space.diff("--as-adopted", code=0).actions == {}
    space.apply("--adopt", "--only", "db")
    space.assert_in_sync("--only", "db")
    assert identities(space) == before
    space.run("status", "--as-adopted", code=0)
