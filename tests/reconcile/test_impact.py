import pytest

from tests.support import objects as o
from tests.support.kube import eventually, needs_policies, writes
from tests.support.workspace import public_data

RBAC = "rbac.authorization.k8s.io"
RUNNING = {"replicas": 2}


def warnings(space, before, after, reason):
    space.set(o.config_map("anchor"), *before)
    space.apply()
    space.set(o.config_map("anchor"), *after)
    found = space.diff().warnings(reason)
    return [(warning["id"].rpartition("/")[2], warning["message"].replace(f"{space.name}/", "")) for warning in found]


def key_reader(name, key, **more):
    return {"env": [{"name": "X", "valueFrom": {"configMapKeyRef": {"name": name, "key": key, **more}}}]}


def ingress(port):
    backend = {"service": {"name": "web", "port": {"name": port}}}
    return o.manifest("networking.k8s.io/v1", "Ingress", "in", spec={"defaultBackend": backend})


WEB, USER, KEY_USER = (
    o.deployment("web"),
    o.deployment("web", container=o.reads("a")),
    o.deployment("web", container=key_reader("a", "key")),
)
NEEDY = o.config_map("b", notes={"gitops/depends-on": "ConfigMap/a"})
BY_NAME = o.service("web", {"ports": [{"port": 80, "targetPort": "http"}]})
DANGLING = {
    "an object goes": ([USER, o.config_map("a")], [USER], "web", "ConfigMap/a, which is removed"),
    "a key goes": (
        [KEY_USER, o.config_map("a")],
        [KEY_USER, o.config_map("a", {"x": "1"})],
        "web",
        "key key of ConfigMap/a",
    ),
    "a name is misspelt": ([], [o.deployment("web", container=o.reads("ancor"))], "web", "Did you mean anchor?"),
    "a key is misspelt": (
        [],
        [o.deployment("web", container=key_reader("anchor", "keys"))],
        "web",
        "Did you mean key?",
    ),
    "a port goes": (
        [WEB, o.service("web"), ingress("http")],
        [WEB, o.service("web", {"ports": [{"name": "www", "port": 80}]}), ingress("http")],
        "in",
        "port http",
    ),
    "a dependency goes": ([o.config_map("a"), NEEDY], [NEEDY], "b", "depends on ConfigMap/a"),
    "a workload goes": ([WEB, o.service("web")], [o.service("web")], "web", "selecting no workload"),
    "pods are relabelled": (
        [WEB, o.service("web")],
        [o.deployment("web", app="new"), o.service("web")],
        "web",
        "selecting no workload",
    ),
    "a selector narrows": (
        [WEB, o.service("web")],
        [WEB, o.service("web", {"selector": {"app": "web", "tier": "x"}})],
        "web",
        "selecting no",
    ),
    "a target port goes": (
        [o.deployment("web", container={"ports": [{"name": "http", "containerPort": 80}]}), BY_NAME],
        [WEB, BY_NAME],
        "web",
        "port http",
    ),
    "a selector is misspelt": ([WEB], [WEB, o.service("wbe")], "wbe", "selects no workload"),
}
SOUND = {
    "both go": ([USER, o.config_map("a")], []),
    "it is optional": ([], [o.deployment("web", container=key_reader("absent", "key", optional=True))]),
    "it is released": ([USER, o.config_map("a", notes={"gitops/prune": "keep"})], [USER]),
    "it dangled before": ([USER], [o.deployment("web", {"minReadySeconds": 1}, o.reads("a"))]),
    "it is always there": ([], [o.deployment("web", pod={"serviceAccountName": "default"})]),
    "another workload steps in": ([WEB, o.service("web")], [o.deployment("next", app="web"), o.service("web")]),
    "a controller sets the label": ([WEB], [WEB, o.service("leader", {"selector": {"app": "web", "role": "leader"}})]),
}


@pytest.mark.parametrize("case", DANGLING)
def test_what_is_left_dangling(both, case):
    before, after, name, words = DANGLING[case]
    ((found, message),) = warnings(both, before, after, "DanglingReference")
    assert found == name and words in message


@pytest.mark.parametrize("case", SOUND)
def test_what_gives_no_warning(either, case):
    assert warnings(either, *SOUND[case], "DanglingReference") == []


def test_a_secret_that_a_controller_will_create_gives_no_warning(state):
    user = o.deployment("web", container={"envFrom": [{"secretRef": {"name": name}} for name in ("tls", "sealed")]})
    certificate = o.manifest("cert-manager.io/v1", "Certificate", "web", spec={"secretName": "tls"})
    sealed = o.manifest("bitnami.com/v1alpha1", "SealedSecret", "sealed")
    assert warnings(state, [], [user, certificate, sealed], "DanglingReference") == []
    assert len(warnings(state, [], [user], "DanglingReference")) == 2


def test_the_cluster_says_what_exists_and_who_else_uses_it(cluster):
    cluster.kube.create(o.config_map("a", namespace=cluster.name))
    cluster.kube.create(o.deployment("stranger", container=o.reads("ours"), namespace=cluster.name))
    assert [name for name, _ in warnings(cluster, [o.config_map("ours")], [USER], "DanglingReference")] == ["stranger"]


def test_who_restarts_and_who_keeps_old_values(either):
    def version(n):
        mounted = {"volumes": [{"name": "v", "configMap": {"name": "a"}}]}
        return [
            o.config_map("a", {"changes": str(n), "stays": "1"}),
            o.deployment("rolls", RUNNING, {"image": f"app:{n}", **o.reads("a")}),
            o.deployment("stale", RUNNING, o.reads("a")),
            o.deployment("mounts", RUNNING, pod=mounted),
            o.deployment("other-key", RUNNING, key_reader("a", "stays")),
            o.deployment("scaled", {"replicas": n + 1}, {"terminationMessagePolicy": "File"} if n else {}),
            o.deployment("stopped", container={"image": f"app:{n}"}),
        ]

    assert warnings(either, version(0), version(1), "WillRestart") == [("rolls", "its 2 pods will restart")]
    stale = dict(warnings(either, version(0), version(1), "WillNotRestart"))
    assert stale.keys() == {"stale", "mounts"} and "old values" in stale["stale"] and "mounted files" in stale["mounts"]


def role(*verbs):
    return o.manifest(
        f"{RBAC}/v1", "Role", "r", rules=[{"apiGroups": [""], "resources": ["secrets"], "verbs": list(verbs)}]
    )


def binding(name, *users, to=("Role", "r")):
    subjects = [{"kind": "User", "name": user} for user in users]
    return o.manifest(
        f"{RBAC}/v1", "RoleBinding", name, roleRef={"kind": to[0], "name": to[1], "apiGroup": RBAC}, subjects=subjects
    )


@pytest.mark.parametrize(
    ("before", "after", "gain"),
    [
        (
            [role("get"), binding("b", "ci")],
            [role("get", "list"), binding("b", "ci")],
            ("User/ci gains", ": list on secrets"),
        ),
        (
            [role("get"), binding("b", "ci")],
            [role("get"), binding("b", "ci", "dev")],
            ("User/dev gains", ": get on secrets"),
        ),
        ([role("get")], [role("*")], ("whoever is bound", "* on secrets")),
        ([], [binding("b", "ci", to=("ClusterRole", "cluster-admin"))], ("User/ci gains", "")),
        ([role("*"), binding("b", "ci")], [role("get"), binding("b", "ci")], None),
        ([role("get"), binding("b", "ci")], [role("get"), binding("renamed", "ci")], None),
    ],
)
def test_rights_gained(either, before, after, gain):
    found = warnings(either, before, after, "RightsGained")
    assert [(m.startswith(gain[0]) and m.endswith(gain[1])) for _, m in found] == ([True] if gain else []), found


def test_cascades_replacements_and_holds_are_warnings_too(either):
    owner = o.config_map("owner")
    before = [owner, o.config_map("child", owner=owner), o.claim("data"), WEB]
    after = [o.deployment("web", app="new", notes={"gitops/replace": "allow"})]
    assert [name for name, _ in warnings(either, before, after, "DeleteHeld")] == ["data"]
    assert either.diff().warnings("NeedsReplace")[0]["id"] == either.id("Deployment.apps", "web")
    assert any("child" in warning["message"] for warning in either.diff().warnings("CascadingDelete"))


def test_an_api_version_that_is_no_longer_served(both):
    old = o.manifest("policy/v1beta1", "PodDisruptionBudget", "web", spec={"minAvailable": 1})
    ((_, message),) = warnings(both, [], [old], "ApiVersionRemoved")
    assert "1.25" in message and "policy/v1" in message
    assert not both.kube or list(both.apply(code=1).holds.values()) == ["ApiVersionRemoved"]


def test_misspelt_fields_and_wrong_types_are_caught_offline_at_their_line(state):
    schema = {
        "type": "object",
        "required": ["size"],
        "properties": {"size": {"type": "integer"}, "tier": {"type": "string", "enum": ["gold"]}},
    }
    container = {
        "imagePullPolcy": "Always",
        "resources": {"limits": {"memory": "1GB"}},
        "env": [{"name": "A", "value": 1}],
    }
    path = state.set(
        o.deployment("web", {"replicas": "2"}, container),
        o.crd(state.group, spec=schema),
        o.widget(state.group, "a", {"sise": 1, "tier": "tin"}),
        o.config_map("a", {"8080": True}),
    )
    lines = path.read_text().splitlines()
    found = {
        lines[int(warning["source"].split(":")[1]) - 1].strip(): warning["message"]
        for warning in state.diff().warnings("InvalidField")
    }
    assert {line: message.split(" must be ")[-1].split(". ")[-1] for line, message in found.items()} == {
        "imagePullPolcy: Always": "Did you mean imagePullPolicy?",
        "memory: 1GB": "a quantity, such as 500m or 128Mi.",
        "value: 1": "Put it in quotes.",
        "replicas: '2'": "a whole number.",
        "sise: 1": "Did you mean size?",
        "spec:": "spec.size is required.",
        "tier: tin": "one of gold.",
        "'8080': true": "Put it in quotes.",
    }


def test_kube_prometheus_raises_nothing_but_the_rights_and_host_access_that_it_does_grant(state):
    found = state.diff(source=public_data("kube-prometheus/manifests")).json["warnings"]
    assert {warning["reason"] for warning in found} == {"RightsGained", "Exposed"}
    assert [each["id"] for each in found if each["reason"] == "Exposed"] == ["DaemonSet.apps/monitoring/node-exporter"]


@pytest.mark.audited
def test_a_new_namespace_and_crd_show_as_unchecked_creates_and_nothing_is_written(cluster):
    space = f"{cluster.name}-new"
    cluster.set(
        o.namespace(space), o.crd(cluster.group), o.widget(cluster.group, "a"), o.config_map("a", namespace=space)
    )
    with cluster.kube.audit() as requests:
        ran = cluster.diff()
    assert set(ran.actions.values()) == {"create"} and writes(requests) == []
    assert [change["checked"] for change in ran.json["changes"]] == [True, True, False, False]
    assert cluster.diff(output="text").out.count("unchecked by the server") == 2


@pytest.mark.parametrize("is_read_only", [False, True])
def test_drift_is_distinguished_from_what_git_changed(cluster, is_read_only):
    id, admin = cluster.id("Deployment.apps", "web"), cluster.kubeconfig
    cluster.set(WEB)
    cluster.apply()
    cluster.kube.kubectl("-n", cluster.name, "set", "env", "deployment/web", "DEBUG=1")
    cluster.set(o.deployment("web", container={"image": "app:2"}))
    if is_read_only:
        token = cluster.kube.account(
            cluster.name, "reader", [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}], True
        )
        cluster.kubeconfig = cluster.kube.plane.write_kubeconfig(cluster.name, {"token": token})
    ran = cluster.diff()
    assert ran.json["method"] == ("predicted" if is_read_only else "server")
    assert ("local prediction" if is_read_only else "dry run") in cluster.diff(output="text").out
    drift = {field["path"].rpartition(".")[2]: field.get("drift") for field in ran.change(id)["fields"]}
    assert drift.keys() == {"image", "env[DEBUG]"} and drift["image"] is None
    assert (
        drift["env[DEBUG]"]["manager"] == "kubectl-set"
        and drift["env[DEBUG]"]["time"] in ran.warnings("Drift")[0]["message"]
    )
    cluster.kubeconfig = admin
    cluster.apply()
    assert "DEBUG" not in str(cluster.get(id)["spec"])


@needs_policies
def test_no_secret_value_comes_back_in_a_servers_message_or_a_parse_error(cluster):
    admission = "admissionregistration.k8s.io/v1"
    rules = [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["secrets"]}]
    selector = {"matchLabels": {"kubernetes.io/metadata.name": cluster.name}}
    echo = {"expression": "false", "messageExpression": "'refused ' + string(object.data.key)"}
    spec = {"matchConstraints": {"resourceRules": rules, "namespaceSelector": selector}, "validations": [echo]}
    cluster.kube.create(o.manifest(admission, "ValidatingAdmissionPolicy", cluster.name, spec=spec))
    spec = {"policyName": cluster.name, "validationActions": ["Deny"]}
    cluster.kube.create(o.manifest(admission, "ValidatingAdmissionPolicyBinding", cluster.name, spec=spec))
    cluster.set(o.secret("db", {"key": "the-s3cret"}))
    eventually(lambda: "refused (hidden)" in cluster.diff(code=None).err)
    shown = [cluster.diff(code=2, output=output) for output in ("text", "json", "markdown")] + [cluster.apply(code=1)]
    head = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData:"
    for slip in (
        ' {key: "the-s3cret}',
        " {key:the-s3cret}",
        "\n  key: *the-s3cret",
        "\n  key: !!int the-s3cret",
        "\n  key: a\nthe-s3cret: b",
    ):
        cluster.set(head + slip)
        shown.append(cluster.diff(code=2))
    assert not any(value in str(shown) for value in ("s3cret", "dGhlLXMzY3JldA"))
