import pytest

from tests.support import objects as o
from tests.support.proxy import Proxy
from tests.support.watching import Watching

PREFIX = "/k8s/clusters/c-m-abc123"


@pytest.mark.parametrize("ending", ["", "/"])
def test_an_api_server_behind_a_path_prefix_as_rancher_serves_it(cluster, ending):
    many = [o.config_map(f"map-{number}") for number in range(120)]
    kept = [o.crd(cluster.group), o.widget(cluster.group, "a"), o.deployment("web"), *many]
    with Proxy(cluster.kube.plane, PREFIX + ending) as proxy:
        cluster.kubeconfig = proxy.kubeconfig
        cluster.committed(*kept, o.numbered(1), o.config_map("old"))
        cluster.apply()
        cluster.assert_in_sync()
        commit = cluster.committed(*kept, o.numbered(2))
        with Watching(cluster) as watch:
            watch.applies(commit)
            cluster.kube.delete(cluster.id("ConfigMap", "a"))
            assert watch.hears("drift")["repaired"]
        assert not cluster.live("ConfigMap", "old") and cluster.run("status").json["clusters"][0]["reachable"]
    assert {request.path[: len(PREFIX) + 1] for request in proxy.requests} == {f"{PREFIX}/"}
    assert not [request for request in proxy.requests if "//" in request.path]
