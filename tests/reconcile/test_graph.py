import pytest
from hypothesis import given
from hypothesis import strategies as st

from gitops.reconcile.graph.ordering import order_nodes
from tests.support import objects as o
from tests.support.workspace import run

RBAC = "rbac.authorization.k8s.io"


def order(folder, *manifests):
    folder.set(*manifests)
    return [
        f"{manifest['kind']}/{manifest['metadata']['name']}"
        for manifest in run("render", folder.path, "-o", "json", code=0).json
    ]


def after(*ids):
    return {"gitops/depends-on": ", ".join(ids)}


def ingress(spec):
    return o.manifest("networking.k8s.io/v1", "Ingress", "a", spec=spec)


BACKEND = {"service": {"name": "b", "port": {"number": 80}}}
HOOK = {"name": "a.example.com", "clientConfig": {"service": {"name": "b", "namespace": "default"}}}
BINDING = o.manifest(
    f"{RBAC}/v1",
    "RoleBinding",
    "a",
    roleRef={"kind": "Role", "name": "b"},
    subjects=[{"kind": "ServiceAccount", "name": "b"}],
)


@pytest.mark.parametrize(
    ("user", "used"),
    [
        (o.config_map("a", namespace="b"), o.namespace("b")),
        (o.widget("example.com", "a"), o.crd("example.com")),
        (o.deployment("a", container=o.reads("b")), o.config_map("b")),
        (
            o.job("a", container={"env": [{"name": "X", "valueFrom": {"secretKeyRef": {"name": "b", "key": "k"}}}]}),
            o.secret("b", {"k": ""}),
        ),
        (
            o.deployment("a", pod={"volumes": [{"name": "v", "projected": {"sources": [{"secret": {"name": "b"}}]}}]}),
            o.secret("b", {}),
        ),
        (
            o.deployment("a", pod={"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "b"}}]}),
            o.claim("b"),
        ),
        (o.deployment("a", pod={"serviceAccountName": "b"}), o.manifest("v1", "ServiceAccount", "b")),
        (
            o.deployment("a", pod={"priorityClassName": "b"}),
            o.manifest("scheduling.k8s.io/v1", "PriorityClass", "b", value=1),
        ),
        (
            o.claim("a", {"storageClassName": "b"}),
            o.manifest("storage.k8s.io/v1", "StorageClass", "b", provisioner="x"),
        ),
        (o.autoscaler("b"), o.deployment("b")),
        (ingress({"rules": [{"http": {"paths": [{"backend": BACKEND}]}}]}), o.service("b")),
        (ingress({"tls": [{"secretName": "b"}]}), o.secret("b", {})),
        (BINDING, o.manifest(f"{RBAC}/v1", "Role", "b")),
        (BINDING, o.manifest("v1", "ServiceAccount", "b")),
        (o.config_map("a", owner=o.config_map("b")), o.config_map("b")),
        (o.config_map("a", notes=after("ConfigMap/default/b")), o.config_map("b")),
        (o.config_map("a", notes=after("Deployment/b")), o.deployment("b")),
    ],
)
def test_an_object_follows_what_it_needs(folder, user, used):
    assert order(folder, user, used)[0] == f"{used['kind']}/{used['metadata']['name']}"


def test_a_webhook_follows_the_workload_that_serves_it(folder):
    webhook = o.manifest("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "a", webhooks=[HOOK])
    server = o.deployment("server", app="b", container=o.reads("c"))
    assert order(folder, webhook, o.service("b"), server, o.config_map("c"))[-2:] == [
        "Deployment/server",
        "ValidatingWebhookConfiguration/a",
    ]


def test_an_inferred_edge_is_dropped_in_a_cycle(folder):
    settings = o.config_map("web", notes=after("Deployment.apps/default/web"))
    assert order(folder, settings, o.deployment("web", container=o.reads("web"))) == ["Deployment/web", "ConfigMap/web"]


def test_a_declared_cycle_is_named_and_what_merely_needs_it_is_not(folder):
    for name, needed in ("da", "ab", "bc", "ca"):
        folder.write(f"{name}.yaml", o.config_map(name, notes=after(f"ConfigMap/default/{needed}")))
    (error,) = run("apply", folder.path, "-o", "json", code=2).json["errors"]
    assert error["reason"] == "Cycle"
    assert error["message"].endswith(
        "ConfigMap/default/a (a.yaml:1) -> ConfigMap/default/b (b.yaml:1) -> ConfigMap/default/c (c.yaml:1)"
        " -> ConfigMap/default/a"
    )


def test_a_dependency_or_owner_that_is_nowhere_is_an_error(both):
    child = o.config_map("child", owner=o.config_map("nobody"))
    both.set(o.config_map("a", notes=after("ConfigMap/setings")), o.config_map("settings"), child)
    first, second = both.apply(code=2).json["errors"]
    assert first["source"] == "app.yaml:6" and f"Did you mean {both.id('ConfigMap', 'settings')}?" in first["message"]
    assert "its owner" in second["message"]


def test_a_long_chain_needs_no_recursion(state):
    state.set(*(o.config_map(f"c{n}", notes=after(f"ConfigMap/c{n + 1}") if n < 1500 else None) for n in range(1501)))
    assert list(state.apply().actions)[:2] == [state.id("ConfigMap", "c1500"), state.id("ConfigMap", "c1499")]
    assert next(iter(state.run("destroy", code=0).actions)) == state.id("ConfigMap", "c0")


@given(st.dictionaries(st.tuples(st.integers(0, 7), st.integers(0, 7)), st.booleans()))
def test_every_edge_is_kept_unless_it_closed_a_cycle(edges):
    needs = {node: {b: firm for (a, b), firm in edges.items() if a == node} for node in range(8)}
    ordering = order_nodes(needs)
    assert sorted(ordering.order) == list(range(8))
    assert all(ordering.order.index(b) < ordering.order.index(a) for a, b in edges.keys() - ordering.dropped)
    assert sum(edges[edge] for edge in ordering.dropped) == len(ordering.cycles)
    for cycle in ordering.cycles:
        assert all(edges[edge] for edge in zip(cycle, [*cycle[1:], cycle[0]], strict=True))


def test_a_cycle_of_apps_says_where_each_is_declared(folder):
    for name, needed in ("ab", "ba"):
        folder.write(f"apps/{name}/all.yaml", o.config_map(name))
        folder.write(f"{name}.yaml", o.app(name, dependsOn=[needed]))
    (error,) = run("apply", folder.path, "-o", "json", code=2).json["errors"]
    assert error["message"].endswith("[App a] (a.yaml:1) -> [App b] (b.yaml:1) -> [App a]")
