import pytest

import gitops
from gitops.reconcile.sync_policy import SyncPolicy
from tests.support import objects as o

LOOP = {"name": "migrate", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
KILLED = {
    "name": "app",
    "state": {"running": {}},
    "lastState": {"terminated": {"reason": "OOMKilled", "exitCode": 137}},
}
FINISHED = {"name": "migrate", "state": {"terminated": {"exitCode": 0}}, "lastState": {"terminated": {"exitCode": 1}}}


def conditions(*rows):
    return {"conditions": [dict(zip(("type", "status", "reason"), row.split(), strict=True)) for row in rows]}


@pytest.mark.parametrize(
    ("kind", "status", "expected", "words"),
    [
        ("Pod", {"phase": "Pending", "initContainerStatuses": [LOOP]}, "Degraded", "init container migrate: CrashLoop"),
        ("Pod", {"phase": "Pending", "initContainerStatuses": [FINISHED]}, "Progressing", "it is Pending"),
        ("Pod", {"phase": "Running", "containerStatuses": [KILLED]}, "Degraded", "exit code 137 (OOMKilled)"),
        ("Pod", {"phase": "Running", "containerStatuses": [KILLED], **conditions("Ready True -")}, "Healthy", ""),
        ("Pod", {"phase": "Pending", **conditions("PodScheduled False Unschedulable")}, "Progressing", "Unschedulable"),
        ("Node", conditions("Ready True KubeletReady"), "Healthy", ""),
        ("Node", conditions("Ready False KubeletNotReady"), "Degraded", "KubeletNotReady"),
        ("Node", conditions("Ready Unknown NodeStatusUnknown"), "Degraded", "not Ready"),
        ("Node", {}, "Progressing", "has not reported"),
        ("PersistentVolume", {"phase": "Failed"}, "Degraded", "reclaimed"),
    ],
)
def test_the_verdict_names_what_is_wrong(kind, status, expected, words):
    health = gitops.health(o.manifest("v1", kind, "a", status=status))
    assert health.status == expected and words in health.message


@pytest.mark.parametrize(
    ("reason", "expected", "is_awaited"),
    [
        ("FailedGetPodsMetric", "Degraded", False),
        ("FailedGetResourceMetric", "Degraded", False),
        ("InvalidSelector", "Degraded", True),
        ("ScalingDisabled", "Healthy", True),
    ],
)
def test_an_autoscaler_without_its_metric_is_degraded_and_holds_up_no_wait(reason, expected, is_awaited):
    live = o.autoscaler("web", status=conditions("AbleToScale True SucceededGetScale", f"ScalingActive False {reason}"))
    assert (gitops.health(live).status, SyncPolicy().waits_for(live)) == (expected, is_awaited)
