"""The health of a kind that no rule knows, from the object alone and with its CRD."""

import itertools

import pytest
import yaml

import gitops
from gitops.reconcile.health.crd_hints import hints_from
from gitops.reconcile.health.rules import judge
from gitops.reconcile.schema.kinds import custom_schema
from tests.support import objects as o
from tests.support.kube import eventually

FREE = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def live(status, kind="Widget", spec=None):
    """`status` is YAML, in which a condition is written `Type Status Reason`."""
    status = yaml.safe_load(status)
    if isinstance(status, dict) and "if" in status:
        keys = ("type", "status", "reason")
        status["conditions"] = [dict(zip(keys, text.split(), strict=False)) for text in status.pop("if")]
    return o.manifest("example.com/v1", kind, "a", spec=spec or {}) | {"status": status}


def crd(group="example.com", columns=None, **fields):
    made = o.crd(group)
    version = made["spec"]["versions"][0]
    version["schema"]["openAPIV3Schema"]["properties"]["status"] = FREE | {"properties": fields}
    version["additionalPrinterColumns"] = [
        {"name": name, "type": "string", "jsonPath": path} for name, path in (columns or {}).items()
    ]
    return made


STATUSES = {
    "Progressing": [
        "phase: Quorum",
        "widgetState: Quorum",
        "backendStatus: compacting",
        "phase: notready",
        "phase: RunningHooks",
        "Pending",
        "observedGeneration: 1",
        "conditions: []",
        "if: [Initialized True, Quota False Waiting]",
        "if: [Ready True, ReplacingDisks True]",
        "conditions: [{status: Ready}, {status: Updating}]",
        "{phase: Ready, isRollingUpdate: true}",
        "registered: false",
        "message: Waiting for the leader",
        "{readyWorkers: 1, desiredWorkers: 2}",
        "desiredNodes: 2",
        "members: 1/3",
        "zones: {a: {members: 3, readyMembers: 1}}",
        "{currentVersion: '1', targetVersion: '2'}",
        "{if: [Ready True ReconcileSuccess], shards: [{phase: Pending}]}",
    ],
    "Degraded": [
        "state: WARNING",
        "{state: attached, robustness: faulted}",
        "if: [Available True, Configured False Error]",
        "if: [Completed True Failed]",
        "if: [Ready Failed]",
        "lastOperation: {state: Failed}",
        "{phase: Running, components: {db: {state: Failed}}}",
        "nodes: [{errors: [{message: no disk}]}]",
        "failedHosts: [a]",
        "exitCode: 1",
        "message: Decryption error",
    ],
    "Suspended": ["state: Cordoned", "{if: [Ready True], hibernated: true}"],
    "Healthy": [
        "phase: Enforced",
        "phase: Enabled",
        "phase: Serving",
        "{phase: Quorum, if: [Ready True]}",
        "stage: production",
        "url: a.example.com",
        "if: [Ready True, FailoverEnabled True]",
        "if: [Synced True, BackupReady False Disabled]",
        "if: [Degraded True, Degraded False, Ready True]",
        "if: [Ready True, LastBackupSucceeded False BackupFailed]",
        "{phase: Ready, lastError: no disk, restore: {state: NotStarted}, backups: [{phase: Failed}]}",
        "{errorCount: 0, error: '', failureDomains: [a], sharding: true}",
        "{readyWorkers: 2, desiredWorkers: 2, readyMasters: 1, desiredMasters: 1, minAvailable: 0}",
        "message: Created a new user",
        "links: [{state: down}]",
    ],
}


@pytest.mark.parametrize(("expected", "status"), [(key, text) for key, texts in STATUSES.items() for text in texts])
def test_a_status_is_read_by_convention(status, expected):
    assert gitops.health(live(status)).status == expected


@pytest.mark.parametrize(
    ("kind", "spec", "status", "expected"),
    [
        ("TrainingJob", {}, "state: RUNNING", "Progressing"),
        ("TrainingJob", {}, "if: [Created True]", "Progressing"),
        ("TrainingJob", {}, "startTime: now", "Progressing"),
        ("TrainingJob", {}, "{if: [Running False, Complete True], failed: 1, steps: [{state: Failed}]}", "Healthy"),
        ("Backup", {"schedule": "@daily"}, "state: Active", "Healthy"),
        ("Widget", {"stopped": True}, "phase: Ready", "Suspended"),
        ("Widget", {"size": 3}, "size: 2", "Progressing"),
    ],
)
def test_the_kind_and_the_spec_say_what_is_wanted(kind, spec, status, expected):
    assert gitops.health(live(status, kind, spec)).status == expected


def test_a_status_of_any_shape_gets_a_verdict():
    keys = ("conditions", "condition", "phase", "health", "error", "message", "ready", "replicas", "desiredNodes", "")
    values = (None, "", "-", "no", "no error", 1, 1.5, True, [], [[]], [None], [{}], {"type": ""}, {1: {"state": 2}})
    for key, value in itertools.product(keys, values):
        for status in (value, {key: value}, {"a": [{key: value}]}, {"conditions": [{"type": "Ready", key: value}]}):
            assert gitops.health(live("{}") | {"spec": value, "status": status}).status in STATUSES


PRINTED = {"Sealed": '.status.conditions[?(@.type=="Sealed")].status'}


@pytest.mark.parametrize(
    ("definition", "status", "alone", "expected"),
    [
        (crd(columns=PRINTED), "if: [Accepted True, Sealed False]", "Healthy", "Degraded"),
        (crd(columns=PRINTED), "if: [Accepted True]", "Healthy", "Progressing"),
        (crd(columns=PRINTED), "if: [Sealed True, Published False]", "Degraded", "Healthy"),
        (crd(columns={"Status": ".status.mode"}), "mode: Broken", "Healthy", "Degraded"),
        (crd(columns={"Status": ".status.mode"}), "id: a", "Healthy", "Progressing"),
        (crd(phase={"enum": ["Created", "Ready"]}), "phase: Created", "Healthy", "Progressing"),
        (crd(phase={"enum": ["Quorum", "Failed"]}), "phase: Quorum", "Progressing", "Healthy"),
        (crd(phase={"enum": ["Running", "Done"]}, endTime={}), "phase: Running", "Healthy", "Progressing"),
        (crd(readyReplicas={"type": "integer"}), "replicas: 2", "Healthy", "Progressing"),
        (crd(observedGeneration={"type": "integer"}), "observedGeneration: 1", "Progressing", "Healthy"),
    ],
)
def test_a_crd_corrects_a_guess(definition, status, alone, expected):
    schema = custom_schema(definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"])
    hints = hints_from(schema.field("status"), definition, "v1")
    assert [gitops.health(live(status)).status, judge(live(status), hints=hints).status] == [alone, expected]


@pytest.mark.audited
def test_a_printer_column_names_the_status_and_its_crd_is_read_once(cluster):
    secret = o.manifest("v1", "Secret", "login", stringData={"password": "hunter2-hunter2"})
    widgets = [o.widget(cluster.group, name) for name in "ab"]
    definition = crd(cluster.group, {"Status": ".status.mode"}, mode={"type": "string"})
    cluster.set(definition, secret, *widgets)
    cluster.apply()
    assert "no controller has reported" in cluster.run("status", code=1).out

    def status_after(reported, code):
        for name in "ab":
            cluster.kube.patch(cluster.id(f"Widget.{cluster.group}", name), {"status": reported}, subresource="status")
        with cluster.kube.audit() as requests:
            out = cluster.run("status", code=code).out
        return out, sum(path.endswith(f"/widgets.{cluster.group}") for _, path in requests)

    broken, ready = {"mode": "Broken by hunter2-hunter2"}, {"conditions": [{"type": "Ready", "status": "True"}]}
    out, _ = status_after(broken, code=1)
    assert "mode is Broken by" in out and "hunter2" not in out
    # Until the server has published the kind's schema, that is read from the CRD too.
    eventually(
        lambda: status_after(broken | {"conditions": None}, 1)[1] == status_after(ready | {"mode": "Up"}, 0)[1] + 1
    )


def test_the_schema_still_counts_if_the_crd_cannot_be_read(cluster):
    definition = crd(cluster.group, {"Phase": ".status.phase"}, phase={"type": "string", "enum": ["Created", "Ready"]})
    owner = cluster.beside("crd")
    owner.set(definition)
    owner.apply("--wait")
    openapi = f"/openapi/v3/apis/{cluster.group}/v1"
    eventually(lambda: cluster.kube.call("GET", openapi, absent_ok=True))
    rules = [{"apiGroups": ["*"], "resources": ["widgets", "configmaps", "leases"], "verbs": ["*"]}]
    token = cluster.kube.account(cluster.name, "deployer", rules)
    cluster.kubeconfig = cluster.kube.plane.write_kubeconfig(cluster.name, {"token": token})
    here = ("--record-namespace", cluster.name)
    cluster.set(o.widget(cluster.group, "a"))
    cluster.apply(*here)
    id = cluster.id(f"Widget.{cluster.group}", "a")
    cluster.kube.patch(id, {"status": {"phase": "Created"}}, subresource="status")
    assert "phase is Created" in cluster.run("status", *here, code=1).out
