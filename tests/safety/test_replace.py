"""Changes that a live object cannot take."""

import pytest

from tests.support import objects as o
from tests.support.kube import eventually

ALLOW = {"gitops/replace": "allow"}
RBAC = "rbac.authorization.k8s.io"
CLAIMS = {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": o.claim("data")["spec"]}]}


def binding(role, **rest):
    return o.manifest(
        f"{RBAC}/v1", "RoleBinding", "x", roleRef={"apiGroup": RBAC, "kind": "Role", "name": role}, **rest
    )


CASES = {
    "spec.selector": ("Deployment.apps", lambda n, **rest: o.deployment("x", app=f"a{n}", **rest)),
    "spec.template": ("Job.batch", lambda n, **rest: o.job("x", container={"image": f"app:{n}"}, **rest)),
    "roleRef": (f"RoleBinding.{RBAC}", lambda n, **rest: binding(f"r{n}", **rest)),
    "data": ("ConfigMap", lambda n, **rest: o.config_map("x", {"v": str(n)}, immutable=True, **rest)),
    "type": ("Secret", lambda n, **rest: o.secret("x", {}, type=f"example.com/t{n}", **rest)),
    "spec.clusterIP": ("Service", lambda n, **rest: o.service("x", {"clusterIP": "None"} if n else {}, **rest)),
    "spec.serviceName": ("StatefulSet.apps", lambda n, **rest: o.stateful_set("x", {"serviceName": f"s{n}"}, **rest)),
}


@pytest.mark.parametrize("field", CASES)
def test_an_immutable_change_is_named_and_needs_consent(both, field):
    kind, version = CASES[field]
    id = both.id(kind, "x")
    both.set(version(0))
    both.apply()
    uid = both.uid(kind, "x")
    both.set(version(1))
    planned = both.diff().change(id)
    assert (planned["action"], planned["immutable"]) == ("replace", [field])
    assert both.apply("--allow-delete", code=1).holds == {id: "ReplaceNotAllowed"} and both.uid(kind, "x") == uid
    both.set(version(1, notes=ALLOW))
    assert both.apply().actions == {id: "replace"} and both.uid(kind, "x") != uid
    both.assert_in_sync()


def test_a_field_that_a_crd_fixes_by_a_rule_is_replaced(cluster):
    fixed = {"type": "integer", "x-kubernetes-validations": [{"rule": "self == oldSelf"}]}
    crd = o.crd(cluster.group, spec={"type": "object", "properties": {"size": fixed}})
    cluster.set(crd, o.widget(cluster.group, "a"))
    cluster.apply()
    cluster.set(crd, o.widget(cluster.group, "a", {"size": 2}, notes=ALLOW))
    assert cluster.apply().change(cluster.id(f"Widget.{cluster.group}", "a"))["immutable"] == ["spec.size"]


@pytest.mark.parametrize("also_immutable", [False, True])
def test_an_invalid_commit_never_costs_the_object(cluster, also_immutable):
    cluster.set(o.service("web", notes=ALLOW))
    cluster.apply()
    before = cluster.live("Service", "web")
    spec = {"ports": [{"port": 70000}]} | ({"clusterIP": "None"} if also_immutable else {})
    cluster.set(o.service("web", spec, notes=ALLOW))
    assert "70000" in cluster.diff(code=2).err and "70000" in cluster.apply("--allow-delete", code=1).err
    assert cluster.live("Service", "web") == before


def test_a_replacement_that_only_a_create_refuses_never_costs_the_object(cluster):
    cluster.set(o.stateful_set("db", notes=ALLOW))
    cluster.apply()
    uid = cluster.uid("StatefulSet.apps", "db")
    cluster.set(o.stateful_set("db", {"podManagementPolicy": "Parrallel"}, notes=ALLOW))
    assert "Parrallel" in cluster.apply(code=1).err and cluster.uid("StatefulSet.apps", "db") == uid


def test_a_port_that_the_old_service_holds_does_not_block_its_replacement(cluster):
    def version(address):
        spec = {"type": "NodePort", "clusterIP": address, "ports": [{"port": 80, "nodePort": 30007}]}
        return o.service("web", spec, notes=ALLOW)

    cluster.set(version("127.96.0.71"))
    cluster.apply()
    cluster.set(version("127.96.0.72"))
    assert list(cluster.apply().actions.values()) == ["replace"]
    assert cluster.live("Service", "web")["spec"]["clusterIP"] == "127.96.0.72"


def test_a_replaced_stateful_set_leaves_its_volumes(cluster):
    cluster.set(o.stateful_set("db", {"replicas": 1, **CLAIMS}))
    cluster.apply()
    uid = eventually(lambda: cluster.live("PersistentVolumeClaim", "data-db-0"))["metadata"]["uid"]
    cluster.set(o.stateful_set("db", {"replicas": 1, **CLAIMS}, app="other"))
    assert "spec.selector cannot change" in cluster.diff(output="text").out
    cluster.set(o.stateful_set("db", {"replicas": 1, **CLAIMS}, app="other", notes=ALLOW))
    cluster.apply()
    assert cluster.uid("PersistentVolumeClaim", "data-db-0") == uid


def test_a_stateful_set_that_owns_its_volumes_is_not_replaced_on_the_annotation_alone(cluster):
    spec = {"replicas": 1, "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}, **CLAIMS}
    cluster.set(o.stateful_set("db", spec))
    cluster.apply()
    eventually(
        lambda: any(
            "ownerReferences" in manifest["metadata"] for manifest in cluster.kube.list("PersistentVolumeClaim")
        )
    )
    cluster.set(o.stateful_set("db", spec, app="other", notes=ALLOW))
    assert list(cluster.apply(code=1).holds.values()) == ["CascadeToGuarded"]


def test_replacing_a_volume_claim_needs_consent_to_delete_too(both):
    both.set(o.claim("data"))
    both.apply()
    # The server's refusal ends with a diff, which this makes long.
    selector = {"matchLabels": {f"label-{number}": "a" * 40 for number in range(20)}}
    both.set(o.claim("data", {"accessModes": ["ReadWriteMany"], "selector": selector}, notes=ALLOW))
    assert list(both.apply(code=1).holds.values()) == ["GuardedKind"]
    assert list(both.apply("--allow-delete").actions.values()) == ["replace"]


def test_replacing_the_owner_of_a_wanted_object_is_held(both):
    owner = o.deployment("web")
    both.set(owner, o.config_map("child", owner=owner))
    both.apply()
    both.set(o.deployment("web", app="other", notes=ALLOW), o.config_map("child", owner=owner))
    assert both.apply(code=1).holds[both.id("Deployment.apps", "web")] == "CascadeToWanted"


IN_PLACE = {
    "recreate strategy": (o.deployment("x"), o.deployment("x", {"strategy": {"type": "Recreate"}})),
    "on delete": (o.stateful_set("x"), o.stateful_set("x", {"updateStrategy": {"type": "OnDelete"}})),
    "node port to cluster": (o.service("x", {"type": "NodePort"}), o.service("x")),
    "balancer to cluster": (o.service("x", {"type": "LoadBalancer"}), o.service("x")),
    "to external name": (o.service("x"), o.service("x", {"type": "ExternalName", "externalName": "db.example.com"})),
    "no affinity": (o.service("x", {"sessionAffinity": "ClientIP"}), o.service("x")),
    "no account": (o.deployment("x", pod={"serviceAccountName": "a"}), o.deployment("x")),
    "volume source": (
        o.deployment("x", pod={"volumes": [{"name": "v"}]}),
        o.deployment("x", pod={"volumes": [{"name": "v", "configMap": {"name": "c"}}]}),
    ),
    "probe handler": (
        o.deployment("x", container={"livenessProbe": {"httpGet": {"port": 80}}}),
        o.deployment("x", container={"livenessProbe": {"tcpSocket": {"port": 80}}}),
    ),
}


@pytest.mark.parametrize("case", IN_PLACE)
def test_a_change_that_needs_a_server_default_dropped_just_works(cluster, case):
    before, after = IN_PLACE[case]
    cluster.set(before)
    (id,) = cluster.apply().actions
    uid = cluster.get(id)["metadata"]["uid"]
    cluster.set(after)
    assert cluster.apply().actions == {id: "update"}
    live = cluster.get(id)
    assert live["metadata"]["uid"] == uid and "serviceAccount" not in str(live["spec"])
    cluster.assert_in_sync()


def test_an_address_that_another_service_has_never_costs_the_object(cluster):
    other = o.service("other", {"clusterIP": "127.96.0.81"})
    cluster.set(o.service("web", notes=ALLOW), other)
    cluster.apply()
    uid = cluster.uid("Service", "web")
    for address, words in (("127.96.0.81", "/other has 127.96.0.81"), ("10.9.9.9", "not in the valid range")):
        cluster.set(o.service("web", {"clusterIP": address}, notes=ALLOW), other)
        assert words in cluster.apply(code=1).err and cluster.uid("Service", "web") == uid


def test_a_headless_service_that_asks_for_an_address_is_replaced(both):
    for spec in ({"clusterIP": "None"}, {}):
        both.set(o.service("web", spec, notes=ALLOW))
        ran = both.apply()
    assert list(ran.actions.values()) == ["replace"] and both.live("Service", "web")["spec"].get("clusterIP") != "None"


def test_a_null_node_port_is_no_drift(cluster):
    ports = [{"name": "a", "port": 53, "protocol": "UDP", "nodePort": None}, {"name": "b", "port": 53}]
    cluster.set(o.service("dns", {"type": "NodePort", "ports": ports}))
    cluster.apply()
    cluster.assert_in_sync()
