"""A renamed workload stays until its successor is healthy, and a write waits for a webhook that is starting."""

import pytest

from tests.support import objects as o
from tests.support.kubelet import Kubelet
from tests.support.proxy import Fault
from tests.support.watching import Watching

DEPLOYMENT = "Deployment.apps"


def workload(name, image="app:1", **pod):
    return o.config_map(name), o.deployment(name, {"replicas": 1}, {"image": image, **o.reads(name)}, pod)


def test_a_renamed_workload_stays_over_several_runs_until_its_successor_is_healthy(cluster):
    with Kubelet(cluster.kube, cluster.name):
        cluster.set(*workload("web"))
        cluster.apply("--wait")
        cluster.set(*workload("site", "broken:1"))
        for _ in range(2):
            cluster.apply("--wait", "--timeout", "1s", "--allow-delete", code=1)
            assert cluster.names(DEPLOYMENT) == cluster.names("ConfigMap") == {"web", "site"}
        cluster.set(*workload("site"))
        cluster.apply("--wait")
    assert cluster.names(DEPLOYMENT) == cluster.names("ConfigMap") == {"site"}


def test_a_watcher_keeps_a_renamed_workload_across_a_restart(cluster):
    cluster.committed(*workload("web"))
    cluster.apply()
    cluster.committed(*workload("site"))
    for _ in range(2):
        with Watching(cluster) as watch:
            watch.hears("waiting", id=cluster.id(DEPLOYMENT, "site"))
        assert cluster.names(DEPLOYMENT) == {"web", "site"}
    with Watching(cluster) as watch, Kubelet(cluster.kube, cluster.name):
        watch.hears("status", phase="Ready")
    assert cluster.names(DEPLOYMENT) == {"site"}


def test_a_service_gets_its_predecessors_node_port_only_with_consent(cluster):
    def on_port(name, **spec):
        return o.service(name, {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30011}], **spec})

    cluster.set(on_port("web"))
    cluster.apply()
    cluster.set(on_port("site"))
    assert "pass --allow-delete" in cluster.apply(code=1).out
    cluster.set(on_port("site", sessionAffinity="Typo"))
    cluster.apply("--allow-delete", code=1)
    assert cluster.names("Service") == {"web"}
    cluster.set(on_port("site"))
    cluster.diff("--allow-delete")
    cluster.apply("--allow-delete")
    assert cluster.names("Service") == {"site"}
    cluster.run("destroy", code=0)


@pytest.mark.parametrize(("mode", "remaining"), [("ReadWriteOnce", {"site"}), ("ReadWriteMany", {"web", "site"})])
def test_with_consent_a_workload_makes_way_only_for_a_claim_that_cannot_be_shared(cluster, mode, remaining):
    claim, volumes = (
        o.claim("data", {"accessModes": [mode]}),
        [{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}],
    )
    cluster.set(claim, *workload("web", volumes=volumes))
    cluster.apply()
    cluster.set(claim, *workload("site", volumes=volumes))
    assert len(cluster.diff().warnings("StillInUse")) == (mode == "ReadWriteOnce")
    cluster.apply("--wait", "--timeout", "1s", "--allow-delete", code=1)
    assert cluster.names(DEPLOYMENT) == remaining


@pytest.mark.parametrize(("service", "code"), [("operator", 0), ("unrelated", 1)])
def test_a_write_waits_only_for_a_webhook_from_the_same_commit(cluster, proxy, service, code):
    namespace = cluster.name if code == 0 else "elsewhere"
    message = f'failed calling webhook "a.example.com": Post "https://{service}.{namespace}.svc:443/": no endpoints'
    fault = Fault(400, body={"kind": "Status", "code": 400, "message": message})
    proxy.spoil(lambda request: request.is_write and "checked" in request.path, fault, times=2)
    cluster.set(o.service("operator"), o.config_map("checked"))
    cluster.apply(code=code)
    assert cluster.names("ConfigMap") == ({"checked"} if code == 0 else set())


def test_consent_frees_a_claim_for_a_successor_that_an_earlier_run_created(cluster):
    claim, volumes = o.claim("data"), [{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}]
    cluster.set(claim, *workload("web", volumes=volumes))
    cluster.apply()
    cluster.set(claim, *workload("site", volumes=volumes))
    cluster.apply("--wait", "--timeout", "1s", code=1)
    assert cluster.names(DEPLOYMENT) == {"web", "site"} and cluster.diff().warnings("StillInUse")
    cluster.apply("--wait", "--timeout", "1s", "--allow-delete", code=1)
    assert cluster.names(DEPLOYMENT) == {"site"}


def test_an_adopted_workload_is_a_successor_too(cluster):
    cluster.set(o.deployment("web"))
    cluster.apply()
    cluster.kube.apply(o.deployment("site", {"replicas": 1}, namespace=cluster.name), "a-script")
    cluster.set(o.deployment("site", {"replicas": 1}))
    cluster.apply("--wait", "--timeout", "1s", code=1)
    assert cluster.names(DEPLOYMENT) == {"web", "site"}
