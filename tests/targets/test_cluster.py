import base64
import gzip
import shutil

import pytest

from gitops.targets.cluster import storage
from tests.support import objects as o
from tests.support.kube import writes
from tests.support.workspace import ROOT, Workspace, public_data, run


@pytest.mark.audited
def test_kube_prometheus_installs_in_one_pass_and_then_needs_nothing(fresh_kube, tmp_path):
    source = public_data("kube-prometheus/manifests")
    cluster = Workspace(tmp_path / "unused", "monitoring", fresh_kube)
    with fresh_kube.audit() as first_diff:
        assert cluster.diff(source=source).json["summary"]["create"] == 131
    assert list(cluster.apply(source=source).results.values()) == ["done"] * 131
    with fresh_kube.audit() as again:
        assert cluster.diff(source=source, code=0).json["summary"]["unchanged"] == 131
        assert cluster.apply(source=source).actions == {}
    assert cluster.diff("--refresh", source=source, code=0).actions == {}
    assert writes(first_diff) == [] and again and {verb for verb, _ in again} <= {"get", "list"}


def test_the_example_runs_on_a_cluster(kube, tmp_path):
    shutil.copytree(ROOT / "examples/repo", tmp_path / "repo", ignore=shutil.ignore_patterns(".gitops"))
    flags = [tmp_path / "repo", "--kubeconfig", kube.plane.kubeconfig, "--cluster"]
    run("apply", *flags, code=0)
    run("diff", *flags, "--refresh", code=0)
    owner = kube.get("ConfigMap/shop/tax-rates")["metadata"]["ownerReferences"][0]
    assert owner["uid"] == kube.get("PriceList.shop.example.com/shop/europe")["metadata"]["uid"]
    run("destroy", *flags, "--allow-delete", code=0)
    assert kube.get("Namespace/shop") is None


@pytest.mark.audited
def test_a_diff_with_no_changes_lists_by_pages_and_asks_for_no_object(cluster):
    cluster.set(*(o.config_map(f"c{n}") for n in range(60)), *(o.deployment(f"d{n}") for n in range(20)))
    cluster.apply()
    with cluster.kube.audit() as requests:
        cluster.diff(code=0)
    assert len(requests) <= 10 and not [uri for _, uri in requests if "/configmaps/" in uri or "/deployments/" in uri]


def test_drift_is_found_and_undone(cluster):
    web, settings = cluster.id("Deployment.apps", "web"), cluster.id("ConfigMap", "a")
    cluster.set(o.deployment("web"), o.config_map("a", {"x": "1", "z": "1"}), o.config_map("b"))
    cluster.apply()
    cluster.kube.kubectl("-n", cluster.name, "scale", "deployment/web", "--replicas=2")
    cluster.kube.patch(settings, {"data": {"x": "2", "z": None}}, "an-editor")
    cluster.kube.delete(cluster.id("ConfigMap", "b"))
    ran = cluster.diff()
    assert ran.fields(web) == {"spec.replicas": (2, 0)} and ran.actions[cluster.id("ConfigMap", "b")] == "create"
    assert {f["path"]: f["drift"]["manager"] for f in ran.change(settings)["fields"]} == {
        "data.x": "an-editor",
        "data.z": None,
    }
    cluster.apply()
    cluster.assert_in_sync()


def test_a_misspelt_field_is_the_servers_error_with_our_file_and_line(cluster):
    cluster.set(o.deployment("web", {"replcas": 2}))
    for ran in (cluster.diff(code=2), cluster.apply(code=1)):
        (error,) = ran.json["errors"]
        assert error["source"].startswith("app.yaml:") and "replcas" in error["message"]


def test_a_missing_namespace_is_named_or_created_and_never_pruned(cluster):
    space = f"{cluster.name}-new"
    cluster.set(o.config_map("a", namespace=space))
    assert "--create-namespace" in cluster.diff(code=2).err
    assert "--create-namespace" in cluster.apply(code=1).err
    assert list(cluster.apply("--create-namespace").actions) == [f"Namespace/{space}", f"ConfigMap/{space}/a"]
    cluster.assert_in_sync()
    assert list(cluster.run("destroy", "--allow-delete", code=0).actions) == [f"ConfigMap/{space}/a"]


def test_rights_in_one_namespace_are_enough(cluster):
    rules = [
        {
            "apiGroups": ["", "apps", "coordination.k8s.io"],
            "resources": ["configmaps", "deployments", "leases"],
            "verbs": ["*"],
        }
    ]
    token = cluster.kube.account(cluster.name, "deployer", rules)
    cluster.kubeconfig = cluster.kube.plane.write_kubeconfig(cluster.name, {"token": token})
    cluster.set(*(o.config_map(f"c{n}") for n in range(5)), o.deployment("web"))
    assert "--record-namespace" in cluster.apply(code=2).err
    here = ("--record-namespace", cluster.name)
    cluster.apply(*here, "--wait")
    cluster.assert_in_sync(*here)
    cluster.set(o.config_map("c0", {"new": "1"}))
    assert cluster.apply(*here).json["summary"]["delete"] == 5
    cluster.run("destroy", *here, code=0)
    assert cluster.names("ConfigMap") == set()


def test_the_inventory_may_live_in_a_namespace_that_the_project_makes(cluster):
    space = f"{cluster.name}-own"
    here = ("--record-namespace", space)
    cluster.set(o.namespace(space), o.config_map("a"))
    cluster.apply(*here)
    cluster.assert_in_sync(*here)
    cluster.set(o.config_map("a"))
    assert cluster.apply(*here, "--allow-delete", code=1).holds == {f"Namespace/{space}": "HoldsRecord"}
    cluster.run("destroy", *here, "--allow-delete", code=0)
    assert cluster.get(f"Namespace/{space}") is None and cluster.names("ConfigMap") == set()


def test_a_large_inventory_is_split_and_holds_no_manifest(cluster, monkeypatch):
    def stored():
        everything = cluster.kube.list("ConfigMap", "gitops-system")
        return {
            manifest["metadata"]["name"]: manifest
            for manifest in everything
            if manifest["metadata"].get("labels", {}).get("gitops/project") == cluster.name
        }

    monkeypatch.setattr(storage, "PART_BYTES", 400)
    cluster.set(*(o.config_map(f"c{n}", {"key": "a-telltale-value"}) for n in range(40)))
    cluster.apply()
    head = stored()[f"gitops.{cluster.name}"]
    parts = [head, *(stored()[name] for name in head["data"]["parts"].split())]
    assert len(parts) == len(stored()) > 2
    text = gzip.decompress(b"".join(base64.b64decode(part["binaryData"]["record.json.gz"]) for part in parts))
    assert b"c39" in text and b"a-telltale-value" not in text
    cluster.assert_in_sync()
    cluster.run("destroy", code=0)
    assert stored() == {}


def test_discovery_in_the_old_format(cluster, proxy):
    proxy.rewrite = lambda headers: (
        headers | ({"Accept": "application/json"} if "apidiscovery" in headers["Accept"] else {})
    )
    cluster.set(o.deployment("web"))
    cluster.apply()
    assert cluster.live("Deployment.apps", "web") and any(request.path == "/apis/apps/v1" for request in proxy.requests)


def test_a_large_diff_lists_once_and_still_sees_drift_and_what_is_new(cluster, proxy):
    cluster.set(*(many := [o.numbered(1, f"n{n}") for n in range(200)]))
    cluster.apply()
    proxy.requests.clear()
    cluster.diff(code=0)
    assert sum(f"{cluster.name}/configmaps" in request.path for request in proxy.requests) == 1
    cluster.kube.delete(cluster.id("ConfigMap", "n1"))
    cluster.kube.patch(cluster.id("ConfigMap", "n2"), {"data": {"v": "edited"}})
    cluster.set(*many[1:], o.numbered(1, "new"))
    actions = {id.rpartition("/")[2]: action for id, action in cluster.diff().actions.items()}
    assert actions == {"n0": "delete", "n1": "create", "n2": "update", "new": "create"}


def test_node_ports_are_handed_from_one_service_to_the_next_in_one_run(cluster):
    def services(first):
        ports = ({"type": "NodePort", "ports": [{"port": 80, "nodePort": first + n}]} for n in range(3))
        return [o.service(name, spec) for name, spec in zip("abc", ports, strict=True)]

    cluster.set(*services(30051))
    cluster.apply()
    cluster.set(*services(30052))
    assert set(cluster.apply("--jobs", "1").results.values()) == {"done"}
    cluster.assert_in_sync()
