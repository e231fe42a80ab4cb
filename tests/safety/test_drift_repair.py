"""After any edits by other clients, and any restore, what Git sets is as in Git, and what a controller set survives."""

import copy
import json
import random

import pytest

from gitops.model import ObjectId
from tests.support import effort
from tests.support import objects as o

DEPLOYMENT = "Deployment.apps"
CLIENTS = ("dashboard", "kubectl-edit", "an-operator")
VERBS = ("put", "patch", "apply")
RESTORES = ("wipe", "velero", "kubectl-create")


def version(group, number):
    """Each version drops something that the one before it has."""
    container = {
        "env": [{"name": "MODE", "value": "live"}, *[{"name": "OLD", "value": "1"}] * (number == 0)],
        "ports": [{"containerPort": 8080}],
        "volumeMounts": [{"name": "conf", "mountPath": "/conf"}],
        "readinessProbe": {"httpGet": {"port": 8080}},
        **({"livenessProbe": {"tcpSocket": {"port": 8080}}} if number < 2 else {}),
    }
    pod = {"volumes": [{"name": "conf", "configMap": {"name": "conf"}}]}
    keys = {f"key{index}": "x" for index in range(number, 4)}
    return [
        o.config_map("conf", keys),
        o.secret("login", keys if number < 3 else {}),
        o.service("web"),
        o.service("bare", {"ports": [{"port": 80}]}),
        o.deployment("web", {"replicas": None, "paused": True}, container, pod),
        o.widget(group, "main", {"parts": [{"name": "a", "size": 2}], **{key: {"on": True} for key in keys}}),
    ]


def container(live):
    return live["spec"]["template"]["spec"]["containers"][0]


def swap(mapping, old, new, value):
    mapping.pop(old, None)
    mapping[new] = value


# Each changes something that Git sets.
EDITS = [
    ("ConfigMap", "conf", lambda live: live["data"].update(key3="edited")),
    ("ConfigMap", "conf", lambda live: live["data"].pop("key3", None)),
    ("Service", "web", lambda live: live["spec"]["ports"][0].update(port=8081)),
    ("Service", "web", lambda live: live["spec"]["ports"][0].update(protocol="UDP")),
    ("Service", "bare", lambda live: live["spec"]["ports"][0].update(port=81)),
    ("Service", "web", lambda live: live["spec"]["selector"].update(app="other")),
    (DEPLOYMENT, "web", lambda live: container(live).update(image="app:hotfix")),
    (DEPLOYMENT, "web", lambda live: container(live)["ports"][0].update(containerPort=9090)),
    (DEPLOYMENT, "web", lambda live: container(live)["volumeMounts"][0].update(mountPath="/elsewhere")),
    (DEPLOYMENT, "web", lambda live: container(live)["env"][0].update(value="live")),
    (DEPLOYMENT, "web", lambda live: swap(container(live)["readinessProbe"], "httpGet", "exec", {"command": ["true"]})),
    (
        DEPLOYMENT,
        "web",
        lambda live: swap(live["spec"]["template"]["spec"]["volumes"][0], "configMap", "secret", {"secretName": "a"}),
    ),
    ("Widget", "main", lambda live: live["spec"]["parts"][0].pop("size", None)),
]


def edit(space, kind, name, change, manager, verb):
    id = space.id(f"Widget.{space.group}" if kind == "Widget" else kind, name)
    live, kube = space.get(id), space.kube
    edited = copy.deepcopy(live)
    change(edited)
    del edited["metadata"]["resourceVersion"]
    path = f"{kube.path(id)}?fieldManager={manager}"
    if verb == "apply" and kind in ("ConfigMap", "Widget"):
        part = {"data": {"key3": "edited"}} if kind == "ConfigMap" else {"spec": {"parts": edited["spec"]["parts"]}}
        kube.apply(o.manifest(live["apiVersion"], kind, name, namespace=space.name, **part), manager)
    elif verb == "put" and kind != "Widget":
        kube.call("PUT", path, edited)
    else:
        key = "data" if "data" in live else "spec"
        kube.call(
            "PATCH", path, [{"op": "add", "path": f"/{key}", "value": edited[key]}], "application/json-patch+json"
        )


def restore(space, id, how):
    if how == "wipe":
        space.kube.patch(id, {"metadata": {"managedFields": [{}]}})
        return
    live = space.get(id)
    live["metadata"] = {key: live["metadata"][key] for key in ("name", "namespace", "annotations")}
    space.kube.delete(id)
    space.kube.create(live, how)


def content(space):
    """All that is live, apart from what the server allocates and what the controller of this test sets."""
    found = {}
    for manifest in version(space.group, 0):
        id = ObjectId.of(manifest)._replace(namespace=space.name)
        live = space.get(str(id))
        body = live.get("spec") or live.get("data") or {}
        found[id.kind, id.name] = {
            key: body[key] for key in body.keys() - {"clusterIP", "clusterIPs", "replicas", "token"}
        }
    return found


@pytest.mark.parametrize("seed", range(effort.times(2)))
def test_drift_repair_converges(workspaces, seed):
    space, untouched, rng = workspaces("cluster"), workspaces("cluster"), random.Random(seed)
    for each in (space, untouched):
        each.set(o.crd(each.group), *version(each.group, 0))
        each.apply()
    ids = [str(ObjectId.of(manifest)._replace(namespace=space.name)) for manifest in version(space.group, 0)]
    space.kube.patch(space.id("Secret", "login"), {"data": {"token": "aXNzdWVk"}})
    space.kube.patch(space.id(DEPLOYMENT, "web"), {"spec": {"replicas": 3}}, subresource="scale")
    for number in range(1, 4):
        for kind, name, change in rng.sample(EDITS, 4):
            edit(space, kind, name, change, rng.choice(CLIENTS), rng.choice(VERBS))
        for id in rng.sample(ids, 3):
            restore(space, id, rng.choice(RESTORES))
        for each in (space, untouched):
            each.set(o.crd(each.group), *version(each.group, number))
            each.apply()
        assert content(space) == content(untouched)
        assert space.live("Secret", "login")["data"]["token"] == "aXNzdWVk"
        assert space.live(DEPLOYMENT, "web")["spec"]["replicas"] == 3
        space.assert_in_sync()


def test_a_value_that_became_a_reference_is_repaired_and_an_added_port_stays(cluster):
    cluster.set(o.deployment("web", container={"env": [{"name": "A", "value": "1"}]}), o.service("web"))
    cluster.apply()
    reference = {"fieldRef": {"fieldPath": "metadata.name"}}
    edit(
        cluster,
        DEPLOYMENT,
        "web",
        lambda live: swap(container(live)["env"][0], "value", "valueFrom", reference),
        "ui",
        "put",
    )
    ports = [{"name": "http", "port": 8081}, {"name": "metrics", "port": 9090}]
    edit(cluster, "Service", "web", lambda live: live["spec"].update(ports=ports), "ui", "put")
    drift = cluster.diff().change(cluster.id("Service", "web"))["fields"]
    assert {field["drift"]["manager"] for field in drift if field["path"] == "spec.ports[http].port"} == {"ui"}
    cluster.apply()
    assert container(cluster.live(DEPLOYMENT, "web"))["env"] == [{"name": "A", "value": "1"}]
    assert {port["name"]: port["port"] for port in cluster.live("Service", "web")["spec"]["ports"]} == {
        "http": 80,
        "metrics": 9090,
    }


def test_what_a_client_adds_to_a_pod_template_is_reported_on_every_run_until_it_is_ignored(cluster):
    cluster.set(o.deployment("web"))
    cluster.apply()
    edit(cluster, DEPLOYMENT, "web", lambda live: container(live).update(command=["sleep"]), "dashboard", "put")
    cluster.kube.kubectl("rollout", "restart", "-n", cluster.name, "deployment/web")
    for ran in (cluster.diff(code=0), cluster.apply(), cluster.diff(code=0)):
        (warning,) = ran.warnings("Drift")
        assert warning["message"].startswith("dashboard added spec.template.spec.containers[app].command,")
    assert "dashboard added" in cluster.run("status", output="text", code=0).out
    cluster.configure(ignore=[{"id": "*", "paths": ["spec.template.spec.containers[*].command"]}])
    assert cluster.diff(code=0).warnings("Drift") == []


@pytest.mark.parametrize(
    ("dropped", "manager", "is_drift"),
    [
        ({"annotations": {}}, "an-operator", False),
        ({"args": []}, "an-operator", False),
        ({"annotations": {}}, "kubectl-edit", True),
        ({"podSelector": {}}, "an-operator", True),
        ({"size": 2}, "an-operator", True),
    ],
)
def test_only_an_empty_value_that_an_operator_drops_is_no_drift(cluster, dropped, manager, is_drift):
    cluster.set(o.crd(cluster.group), o.widget(cluster.group, "main", {"parts": [{"name": "a", **dropped}]}))
    cluster.apply()
    cluster.kube.patch(cluster.id(f"Widget.{cluster.group}", "main"), {"spec": {"parts": [{"name": "a"}]}}, manager)
    assert (manager in json.dumps(cluster.diff(code=int(is_drift)).json["changes"])) == is_drift


def test_what_a_client_adds_to_a_pod_template_stays_and_is_reported(cluster):
    id, ours, theirs = cluster.id(DEPLOYMENT, "web"), {"name": "A", "value": "1"}, {"name": "INJECTED", "value": "1"}
    cluster.set(o.deployment("web", container={"env": [ours]}))
    cluster.apply()
    edited = container(cluster.get(id)) | {"env": [theirs]}
    cluster.kube.patch(id, {"spec": {"template": {"spec": {"containers": [edited]}}}}, "injector")
    cluster.apply()
    assert sorted(each["name"] for each in container(cluster.get(id))["env"]) == ["A", "INJECTED"]
    assert "injector added" in cluster.diff(output="text", code=0).out
