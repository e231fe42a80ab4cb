"""The general rule, the operators' table, and users' rules in CEL and Lua."""

import json
from datetime import UTC, datetime

import pytest
import yaml

import gitops
from tests.support import objects as o
from tests.support.workspace import public_data, run

RULE = {"apiVersion": "example.com/v1beta1", "kind": "Widget"}


def widget(status, spec=None, **meta):
    return o.widget("example.com", "a", spec) | {"metadata": {"generation": 2, **meta}, "status": status}


def conditions(*texts, **more):
    rows = (dict(zip(("type", "status", "reason"), text.split(), strict=False)) | more for text in texts)
    return {"conditions": list(rows)}


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (conditions("Ready False Provisioning"), "Progressing"),
        (conditions("Ready False ProvisioningFailed"), "Degraded"),
        (conditions("Ready True", "InvalidSpec True"), "Degraded"),
        (conditions("Ready True", "BackupEnabled False", "Degraded False"), "Healthy"),
        (conditions("Available True", "Progressing True NewReplicaSetAvailable"), "Healthy"),
        (conditions("Available True", "Progressing True ReplicaSetUpdated"), "Progressing"),
        (conditions("Ready True", observedGeneration=1), "Progressing"),
        (conditions("NoErrors True"), "Healthy"),
        (conditions("Other True"), "Progressing"),
        ({"parents": [conditions("Accepted True"), conditions("ResolvedRefs False BackendNotFound")]}, "Degraded"),
        ({"parents": [conditions("Accepted False", observedGeneration=1), conditions("Accepted True")]}, "Healthy"),
        ({"phase": "CREATE_IN_PROGRESS"}, "Progressing"),
        ({"state": "running", "health": "red"}, "Degraded"),
        ({"state": "Hibernated"}, "Suspended"),
        ({"phase": "Ready", "lastBackup": {"state": "Failed"}}, "Healthy"),
        ({"replicas": 3, "readyReplicas": 2}, "Progressing"),
        ({"conditions": [None, {"type": 1}], "phase": [], "replicas": "x", "a": [[]]}, "Progressing"),
    ],
)
def test_the_general_rule(status, expected):
    assert gitops.health(widget(status)).status == expected


def test_a_guess_says_so_and_a_pause_wins():
    assert gitops.health(widget({"phase": "Failed"})).message == "a guess: phase is Failed"
    assert gitops.health(widget(conditions("Ready False", message="no disk"))).message == "no disk"
    assert gitops.health(widget({"phase": "Failed"}, {"suspend": True})).status == "Suspended"


def test_only_a_new_object_waits_for_its_first_status():
    times = (datetime.now(UTC).isoformat(), "2020-01-01T00:00:00Z")
    assert [gitops.health(widget(None, creationTimestamp=time)).status for time in times] == ["Progressing", "Healthy"]


def test_the_rules_agree_with_argo_cd_on_popular_operators():
    cases = [json.loads(line) for line in (public_data("custom-health") / "cases.jsonl").read_text().splitlines()]
    wrong = [found for case in cases if (found := gitops.health(case["object"]).status) != case["expected"]]
    assert len(wrong) <= 16 and wrong.count("Healthy") <= 2


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ({"phase": "Up", "busy": True}, "Progressing"),
        ({"phase": "Lost"}, "Degraded"),
        ({"phase": "Up"}, "Healthy"),
        ({"phase": "Up", "observedGeneration": 1}, "Progressing"),
        ({"phase": "Other"}, "Progressing"),
        ({}, "Progressing"),
    ],
)
def test_cel_expressions_are_tried_in_fluxs_order(status, expected):
    rule = {"inProgress": "has(status.busy)", "failed": "status.phase == 'Lost'", "current": "status.phase == 'Up'"}
    assert gitops.health(widget(status), rules=[RULE | rule]).status == expected


@pytest.mark.parametrize(
    "current",
    [
        "status.?conditions.orValue([]).exists(e, e.type.lowerAscii() == 'ready' && e.?reason.orValue('') == '')",
        "status.?a.b.c.orValue('.?') == '.?' && !status.conditions[?3].type.hasValue()",
        "metadata.?labels[?'a.b/c'].orValue('') == 'd'",
    ],
)
def test_cel_has_the_optional_fields_that_flux_rules_use(current):
    live = widget(conditions("Ready True"), labels={"a.b/c": "d"})
    assert gitops.health(live, rules=[RULE | {"current": current}]).status == "Healthy"


@pytest.mark.parametrize("current", ["status.phase", "nothing(1)", "status.phase + 1 == 2"])
def test_a_cel_rule_that_fails_is_never_healthy(current):
    assert gitops.health(widget({"phase": "Up"}), rules=[RULE | {"current": current}]).status == "Degraded"


def lua(folder, script, kind="example.com/Widget"):
    folder.write(f"{kind}/health.lua", script)
    return gitops.health(widget({"phase": "Up"}), lua=folder.path)


def test_the_most_specific_script_decides(folder):
    assert lua(folder, 'return {status = "Suspended", message = obj.status.phase}', "_.com/_") == gitops.Health(
        "Suspended", "Up"
    )
    escapes = r"""return {status = "Healthy", message = "2\.\"" .. '\\.' .. [[\.]]} -- it's "\."""
    assert lua(folder, escapes).message == r'2."\.\.'
    assert lua(folder, 'local os = require("os")\nreturn {status = os.time() > 0 and "Healthy"}').status == "Healthy"


@pytest.mark.parametrize("script", ["return nil", "return {}"])
def test_a_script_with_no_opinion_leaves_the_verdict_to_the_other_rules(folder, script):
    assert lua(folder, script) == gitops.health(widget({"phase": "Up"}))


def test_a_script_has_what_argo_cds_lua_has(folder):
    script = 'return {status = "Healthy", message = table.maxn({[3] = 1}) .. " " .. os.date("!%F", 0)}'
    assert lua(folder, script).message == "3 1970-01-01"


@pytest.mark.parametrize(
    "script",
    [
        "io.open('a')",
        "os.execute('true')",
        "os.getenv('HOME')",
        "require('io')",
        "dofile('a')",
        "load('return 1')",
        "python.eval('1')",
        "debug.sethook()",
        "local text = 'a' while true do text = text .. text end",
        "while true do pcall(function() while true do end end) end",
        "string.find(string.rep('a', 9999), '.-.-.-.-b')",
        "do return {status = 'Fine'} end",
    ],
)
def test_a_script_is_confined_and_one_that_fails_is_never_healthy(folder, script):
    found = lua(folder, f"{script}\nreturn {{status = 'Healthy'}}")
    assert found.status == "Degraded" and "example.com/Widget/health.lua:1: " in found.message


def test_a_rule_that_does_not_compile_is_an_error_at_its_line(state):
    state.set(o.numbered(1))
    state.write("gitops.yaml", "health:\n  rules:\n  - apiVersion: a.b/v1\n    kind: C\n    current: status.(\n")
    assert "gitops.yaml:5: " in state.apply(code=2).err
    state.configure(health={"lua": "checks"})
    assert "gitops.yaml:2: the Lua folder checks: there is no such folder" in state.apply(code=2).err
    state.write("checks/a.b/C/health.lua", "local a = 1\nif a then\nelse else end")
    assert "checks/a.b/C/health.lua:3: " in state.apply(code=2).err
    state.write("checks/a.b/C/health.lua", "return {}")
    state.write("checks/a.b/C/testdata/sample.yaml", o.config_map("sample"))
    assert list(state.apply().actions) == [state.id("ConfigMap", "a")]


def test_a_wait_and_status_go_by_the_users_rule(cluster):
    rule = {"apiVersion": "v1", "kind": "Service", "failed": "spec.selector.v == '1'", "current": "true"}
    cluster.configure(health={"rules": [rule]})
    cluster.set(o.service("a", {"selector": {"v": "1"}}))
    assert cluster.apply("--wait", code=1).json["errors"][0]["reason"] == "Unhealthy"
    assert "its rule's failed is true" in cluster.run("status", code=1).out
    cluster.set(o.service("a", {"selector": {"v": "2"}}))
    cluster.apply("--wait")


def test_an_object_with_no_status_is_not_healthy_at_once_and_fails_no_wait(cluster, monkeypatch):
    monkeypatch.setattr("gitops.targets.cluster.target.STATUS_DELAY", 3600)
    cluster.set(o.crd(cluster.group), o.widget(cluster.group, "a"))
    cluster.apply()
    assert "it has no status yet" in cluster.run("status", code=1).out
    cluster.apply("--wait", "--timeout", "0.2s")
    monkeypatch.setattr("gitops.targets.cluster.target.STATUS_DELAY", 0)
    cluster.run("status", code=0)


def test_init_carries_the_rules_of_flux_and_argo_cd_over(folder):
    rule, script = RULE | {"current": "status.ready"}, "return {status = 'Healthy'}\n"
    source = {"kind": "GitRepository", "name": "flux-system"}
    spec = {"path": "./apps", "sourceRef": source, "healthCheckExprs": [rule]}
    folder.write(
        "clusters/prod/apps.yaml",
        o.manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "apps", namespace="flux-system", spec=spec),
    )
    many = yaml.safe_dump({"*.example.com/*": {"health.lua": script}, "../../a": {"health.lua": script}})
    data = {"resource.customizations.health.a.b_C": script, "resource.customizations": many}
    folder.write("apps/argocd.yaml", o.config_map("argocd-cm", data, namespace="argocd"))
    folder.write("apps/a.yaml", o.config_map("a", namespace="shop"))
    folder.commit()
    run("init", folder.path, "--from", "flux", code=0)
    assert yaml.safe_load((folder.path / "gitops.yaml").read_text())["health"] == {"lua": "health"}
    assert yaml.safe_load((folder.path / "gitops-apps.yaml").read_text())["spec"]["health"] == {"rules": [rule]}
    written = {str(path.parent.relative_to(folder.path)) for path in folder.path.parent.rglob("health.lua")}
    assert written == {"health/a.b/C", "health/_.example.com/_"}
    run("diff", folder.path, code=1)
