import json

import pytest

from tests.support import objects as o
from tests.support.kube import writes
from tests.support.workspace import run

CM = "ConfigMap"


@pytest.fixture
def plan(tmp_path):
    return tmp_path / "plan.json"


def prepare(space, plan):
    space.set(
        o.config_map("same"),
        o.config_map("old"),
        o.service("web"),
        o.secret("db", {"key": "first-s3cret"}),
        o.claim("data"),
    )
    space.apply()
    space.set(
        o.config_map("same"),
        o.config_map("new"),
        o.service("web", {"selector": {"a": "b"}}),
        o.secret("db", {"key": "second-s3cret"}),
    )
    return space.diff("--allow-delete", "--out", plan)


def test_a_saved_plan_does_what_was_reviewed_once_and_holds_no_secret(both, plan, monkeypatch):
    reviewed = prepare(both, plan)
    assert not any(value in plan.read_text() for value in ("s3cret", "Zmlyc3Qt", "c2Vjb25k"))
    monkeypatch.setenv("KUBECONFIG", str(both.kubeconfig))
    assert run("apply", "--plan", plan, "-o", "json", code=0).actions == reviewed.actions
    both.assert_in_sync()
    assert both.apply("--plan", plan, code=2).json["errors"][0]["reason"] == "StalePlan"


def test_a_changed_source_or_more_consent_is_refused(both, plan):
    prepare(both, plan)
    assert "--adopt" in both.apply("--plan", plan, "--adopt", code=2).err
    both.write("more.yaml", o.config_map("more"))
    assert "The source has changed" in both.apply("--plan", plan, code=2).err and both.names(CM) == {"same", "old"}


MEDDLING = {
    "an update's object is edited": lambda c: c.kube.patch(
        c.id("Service", "web"), {"metadata": {"labels": {"a": "b"}}}
    ),
    "a Secret is edited": lambda c: c.kube.patch(c.id("Secret", "db"), {"data": {"key": "eA=="}}),
    "a delete's object is edited": lambda c: c.kube.patch(c.id(CM, "old"), {"data": {"precious": "1"}}),
    "a delete's object is gone": lambda c: c.kube.delete(c.id(CM, "old")),
    "a create's object appears": lambda c: c.kube.create(o.config_map("new", namespace=c.name)),
    "a delete's object gets a child": lambda c: c.kube.create(
        {
            "apiVersion": "v1",
            "kind": CM,
            "metadata": {
                "name": "child",
                "namespace": c.name,
                "ownerReferences": [{"apiVersion": "v1", "kind": CM, "name": "old", "uid": c.uid(CM, "old")}],
            },
        }
    ),
}


@pytest.mark.audited
@pytest.mark.parametrize("case", MEDDLING)
def test_a_change_to_an_affected_object_is_refused_with_nothing_written(cluster, plan, case):
    prepare(cluster, plan)
    MEDDLING[case](cluster)
    with cluster.kube.audit() as requests:
        assert len(cluster.apply("--plan", plan, code=2).json["errors"]) == 2
    assert writes(requests) == []


def test_status_and_drift_elsewhere_neither_refuse_it_nor_join_it(cluster, plan):
    reviewed = prepare(cluster, plan)
    condition = {
        "type": "Seen",
        "status": "True",
        "reason": "Seen",
        "message": "",
        "lastTransitionTime": "2020-01-01T00:00:00Z",
    }
    cluster.kube.patch(cluster.id("Service", "web"), {"status": {"conditions": [condition]}}, subresource="status")
    cluster.kube.patch(cluster.id(CM, "same"), {"data": {"key": "hotfix"}})
    assert cluster.apply("--plan", plan).actions == reviewed.actions
    assert cluster.diff().actions == {cluster.id(CM, "same"): "update"}


def test_a_plan_for_another_target_or_of_another_format_is_refused(state, cluster, plan):
    state.set(o.config_map("a"))
    state.diff("--out", plan)
    assert "another target" in run("apply", "--plan", plan, "--kubeconfig", cluster.kubeconfig, "--cluster", code=2).err
    for text, message in ((json.dumps({"format": 99}), "Upgrade gitops"), ("{", "is not a plan")):
        plan.write_text(text)
        assert message in state.apply("--plan", plan, code=2).err
