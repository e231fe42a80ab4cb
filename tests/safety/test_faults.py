"""A server, a network or a disk that misbehaves."""

import base64
import itertools
import json
import resource
import subprocess
import threading

import pytest

from gitops.core.structs import replace
from gitops.targets.cluster import reader
from tests.support import objects as o
from tests.support.kube import eventually
from tests.support.proxy import Fault, Proxy
from tests.support.workspace import COMMAND, Workspace

CM = "ConfigMap"


def many(count):
    return [o.config_map(f"c{n}") for n in range(count)]


def test_a_bad_object_blocks_its_dependents_and_the_deletes_and_nothing_else(cluster):
    cluster.set(o.config_map("old"))
    cluster.apply()
    bad = [o.config_map("bad", {"not a key": "1"}), o.service("worse", {"ports": [{"port": 0}]})]
    cluster.set(*bad, o.deployment("user", container=o.reads("bad")), o.config_map("fine"))
    ran = cluster.apply(code=1)
    results = {id.rpartition("/")[2]: result for id, result in ran.results.items()}
    assert results == {"bad": "failed", "worse": "failed", "user": "skipped", "fine": "done", "old": "skipped"}
    assert len(ran.json["errors"]) == 2 and cluster.names(CM) == {"old", "fine"}


FAULTS = {
    "500": Fault(500),
    "503 after it took effect": Fault(503, takes_effect=True),
    "429": Fault(429),
    "reset": Fault(),
    "reset after it took effect": Fault(takes_effect=True),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_run_in_which_every_request_fails_once_converges(cluster, proxy, fault):
    allow = {"gitops/replace": "allow"}
    kept = o.config_map("kept", notes={"gitops/prune": "keep"})
    cluster.set(*many(3), kept, o.config_map("fixed", immutable=True))
    cluster.apply()
    tries = {}

    def every_other(request):
        return (
            FAULTS[fault] if next(tries.setdefault((request.method, request.path), itertools.cycle((1, 0)))) else None
        )

    proxy.rule = every_other
    fixed = o.config_map("fixed", {"new": "1"}, immutable=True, notes=allow)
    cluster.set(o.config_map("c0", {"new": "1"}), o.config_map("c1"), o.config_map("added"), fixed)
    # In its own process, as Python can report a reset again on the thread's next connection (python/cpython#148594).
    output, errors = cluster.spawn("apply", "-o", "json").communicate()
    assert {change["result"] for change in json.loads(output)["changes"]} == {"done"}, errors
    proxy.rule = lambda _: None
    assert cluster.names(CM) == {"c0", "c1", "added", "kept", "fixed"}
    assert cluster.get(f"Lease.coordination.k8s.io/gitops-system/gitops.{cluster.name}") is None
    cluster.assert_in_sync()


def test_a_create_whose_answer_never_comes_is_recorded_and_later_pruned(cluster, proxy, impatient):
    cluster.set(*many(2))
    proxy.spoil(lambda request: request.is_write and "/c1" in request.path, Fault(takes_effect=True, stall=3), 99)
    assert "no answer in 1 s" in cluster.apply("--request-timeout", "1s", code=1).err and cluster.live(CM, "c1")
    proxy.rule = lambda _: None
    cluster.set(*many(1))
    cluster.apply()
    assert cluster.names(CM) == {"c0"}


def test_an_expired_list_starts_again_and_retry_after_is_honoured(cluster, proxy, monkeypatch):
    monkeypatch.setattr("gitops.targets.cluster.target.METADATA", replace(reader.METADATA, page=4))
    cluster.set(*many(10))
    cluster.apply()
    expired = proxy.spoil(lambda request: "continue=" in request.path, Fault(410), 2)
    assert cluster.diff(code=0).json["summary"]["unchanged"] == 10 and len(expired) == 2
    cluster.set(*many(11))
    throttled = proxy.spoil(lambda request: request.is_write and "/c10" in request.path, Fault(429, retry_after=1))
    cluster.apply()
    assert [request for request in proxy.requests if request.path == throttled[0].path][-1].time >= throttled[
        0
    ].time + 1


@pytest.mark.parametrize("status", [403, 404, 410, 500])
def test_an_object_that_cannot_be_read_is_neither_pruned_nor_forgotten(cluster, proxy, impatient, status):
    cluster.set(o.config_map("a"), o.secret("old", {}))
    cluster.apply()
    cluster.set(o.config_map("a", {"new": "1"}))
    proxy.spoil(lambda request: "/secrets" in request.path, Fault(status), 999)
    assert cluster.apply("--allow-delete", code=1).holds == {cluster.id("Secret", "old"): "Unreadable"}
    proxy.rule = lambda _: None
    assert cluster.apply().actions == {cluster.id("Secret", "old"): "delete"}


def test_a_dead_api_group_gives_one_warning_and_its_objects_are_left_alone(breakable):
    cluster, kube = breakable, breakable.kube
    kind, service = f"Widget.{cluster.group}", f"APIService.apiregistration.k8s.io/v1.{cluster.group}"
    kube.create(o.crd(cluster.group))
    kube.path(cluster.id(kind, "a"))
    cluster.set(o.widget(cluster.group, "a"), o.config_map("a"))
    cluster.apply()
    eventually(lambda: kube.get(service))
    nowhere = {"service": {"namespace": "default", "name": "absent"}, "insecureSkipTLSVerify": True}
    unmanaged = {"labels": {"kube-aggregator.kubernetes.io/automanaged": None}}
    kube.patch(service, {"metadata": unmanaged, "spec": nowhere})
    eventually(lambda: cluster.diff(code=None).warnings("ApiGroupUnavailable"))
    cluster.set(o.config_map("a", {"new": "1"}))
    ran = cluster.apply(code=1)
    assert len(ran.json["warnings"]) == 1 and ran.holds == {cluster.id(kind, "a"): "Unreadable"}
    assert cluster.live(CM, "a")["data"] == {"new": "1"}
    kube.delete(service)
    eventually(lambda: not cluster.diff(code=None).warnings("ApiGroupUnavailable"))
    assert cluster.apply().actions == {cluster.id(kind, "a"): "delete"}


def test_refused_credentials_are_named(cluster):
    cluster.set(*many(1))
    cluster.kubeconfig = cluster.kube.plane.write_kubeconfig(cluster.name, {"token": "not-the-token"})
    ran = cluster.apply(code=2)
    assert "401" in ran.err and "not-the-token" not in ran.err


def test_credentials_that_lapse_in_mid_run_lose_nothing(cluster, proxy):
    cluster.set(*many(6))
    proxy.rule = lambda _: (
        Fault(401)
        if sum("/c" in request.path[-60:] and request.method == "PATCH" for request in proxy.requests) > 2
        else None
    )
    assert "401" in cluster.apply("--jobs", "1", code=1).err and cluster.names(CM)
    proxy.rule = lambda _: None
    cluster.kube.delete(f"Lease.coordination.k8s.io/gitops-system/gitops.{cluster.name}")
    cluster.run("destroy", code=0)
    assert cluster.names(CM) == set()


def test_a_forbidden_kind_fails_alone(cluster):
    groups = ["", "coordination.k8s.io"]
    rules = [
        {"apiGroups": groups, "resources": ["configmaps", "leases"], "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list"]},
    ]
    token = cluster.kube.account(cluster.name, "deployer", rules)
    cluster.kubeconfig = cluster.kube.plane.write_kubeconfig(cluster.name, {"token": token})
    cluster.set(o.config_map("a"), o.secret("b", {}))
    (error,) = cluster.apply("--record-namespace", cluster.name, code=1).json["errors"]
    assert error["reason"] == "Forbidden" and "secrets" in error["message"] and cluster.live(CM, "a")


def test_a_run_outlives_a_restart_of_the_api_server(fresh_kube, tmp_path):
    cluster, plane = Workspace(tmp_path / "repo", "default", fresh_kube), fresh_kube.plane
    restart = threading.Thread(target=plane.start_api_server)

    def restart_once(request):
        if request.is_write and "/c5" in request.path and not restart.ident:
            plane.stop("kube-apiserver")
            restart.start()

    cluster.set(*many(20))
    with Proxy(plane) as proxy:
        cluster.kubeconfig, proxy.rule = proxy.kubeconfig, restart_once
        ran = cluster.apply(code=None)
        restart.join()
        assert ran.code == 0, ran.err
        cluster.assert_in_sync()


def test_a_full_disk_leaves_the_state_file_as_it_was(state):
    state.set(*many(2))
    state.apply()
    state.set(*many(2), o.config_map("large", {"text": "x" * 100_000}))
    done = subprocess.run(
        [*COMMAND, "apply", state.path, *state.flags],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    assert done.returncode == 1 and "cannot be saved" in done.stderr and "Traceback" not in done.stderr
    assert "0 created" in done.stdout and state.names(CM) == {"c0", "c1"}
    assert not list(state.state.parent.glob("*.tmp"))
    assert list(state.apply().actions) == [state.id(CM, "large")]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: json.dumps(json.loads(text) | {"objects": [1]}), "is damaged"),
        (lambda text: json.dumps({"format": 99}), "Upgrade gitops"),
        (lambda text: json.dumps(json.loads(text) | {"records": [{"format": 99}]}), "Upgrade gitops"),
    ],
)
def test_a_damaged_or_newer_state_file_stops_the_run_and_is_left_as_it_is(state, spoil, message):
    state.set(*many(2))
    state.apply()
    state.state.write_text(text := spoil(state.state.read_text()))
    for command in ("diff", "apply", "destroy"):
        ran = state.run(command, code=2)
        assert message in ran.err and state.state.name in ran.err and state.state.read_text() == text


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ({"binaryData": {"record.json.gz": base64.b64encode(b"\x1f\x8b\x08").decode()}}, "is damaged"),
        ({"binaryData": None}, "is damaged"),
        ({"data": {"parts": "gone"}}, "is damaged"),
        ({"data": {"format": "99"}}, "Upgrade gitops"),
    ],
)
def test_a_damaged_or_newer_inventory_stops_the_run_and_its_loss_deletes_nothing(cluster, patch, message):
    record = f"ConfigMap/gitops-system/gitops.{cluster.name}"
    cluster.set(*many(3))
    cluster.apply()
    cluster.kube.patch(record, patch)
    cluster.set(*many(2))
    assert message in cluster.apply(code=2).err
    cluster.kube.delete(record)
    assert cluster.apply().actions == {} and len(cluster.names(CM)) == 3
    cluster.set(*many(1))
    assert cluster.apply().actions == {cluster.id(CM, "c1"): "delete"}


def test_discovery_works_through_a_proxy_that_hides_the_aggregated_form(cluster, proxy):
    proxy.rewrite = lambda headers: {
        name: "application/json" if "apidiscovery" in value else value for name, value in headers.items()
    }
    spoilt = proxy.spoil(lambda request: request.path == "/api/v1", Fault(500))
    cluster.set(o.deployment("web"), o.config_map("a"))
    assert set(cluster.apply().results.values()) == {"done"} and spoilt


FOREIGN = {
    "an error": Fault(200, body={"error": "session expired"}),
    "a status": Fault(200, body={"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure"}),
    "another list": Fault(200, body={"kind": "AllowList"}),
    "another object": Fault(200, body={"apiVersion": "v1", "kind": "Page", "metadata": {"name": "login", "uid": "u"}}),
    "other items": Fault(200, body={"kind": "Menu", "items": ["log in"]}),
    "a nested message": Fault(403, body={"message": {"text": "no"}}),
}


@pytest.mark.parametrize("answer", FOREIGN)
def test_an_answer_from_a_gateway_is_never_taken_for_no_objects(cluster, gateway, impatient, answer):
    cluster.set(*many(2), o.service("web"))
    cluster.apply()
    claim = o.claim("data", namespace=cluster.name, owner=o.config_map("c1"))
    claim["metadata"]["ownerReferences"][0]["uid"] = cluster.uid(CM, "c1")
    cluster.kube.create(claim)
    cluster.set(*many(1), o.service("web"))
    for part in ("/persistentvolumeclaims", "/gitops-system/configmaps", "/services/web"):
        spoilt = gateway.spoil(lambda request, part=part: part in request.path, FOREIGN[answer], 999)
        assert cluster.apply(code=None).code != 0 and spoilt and cluster.live(CM, "c1"), part
    for matches in (
        lambda request: "/gitops-system/configmaps" in request.path,
        lambda request: request.path == "/apis",
    ):
        gateway.spoil(matches, FOREIGN[answer], 999)
        assert cluster.diff(code=None).code == 2 and cluster.run("status").code != 0


@pytest.mark.parametrize("method", ["PATCH", "DELETE"])
def test_an_answer_from_a_gateway_is_never_taken_for_a_write(cluster, proxy, impatient, method):
    cluster.set(o.numbered(1), o.config_map("old"))
    cluster.apply()
    cluster.set(o.numbered(2))
    proxy.spoil(lambda request: request.method == method and request.is_write, FOREIGN["another object"], 999)
    name = {"PATCH": "a", "DELETE": "old"}[method]
    assert cluster.apply(code=1).results[cluster.id(CM, name)] == "failed"
