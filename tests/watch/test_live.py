"""What happens on the target while a watcher runs."""

import json
import signal
import time

import pytest

from tests.support import objects as o
from tests.support.kube import writes
from tests.support.objects import numbered
from tests.support.proxy import Fault
from tests.support.watching import LEASE_DURATION, Watching
from tests.support.workspace import ROOT, Workspace, run

CM, DEPLOYMENT = "ConfigMap", "Deployment.apps"
ROLL = {"gitops/restart-on-change": "true"}


@pytest.mark.audited
def test_an_edit_and_a_delete_are_undone_and_at_rest_only_the_lease_is_written(cluster):
    id, record = cluster.id(CM, "a"), f"ConfigMap/gitops-system/gitops.{cluster.name}"
    first = cluster.committed(numbered(1), o.deployment("web", {"replicas": 1}), o.service("web"))
    with Watching(cluster, "--interval", "0.05s", "--listen", "0") as watch:
        watch.applies(first)
        cluster.kube.patch(id, {"data": {"v": "edited"}}, "an-editor")
        assert watch.hears("drift").items() >= {"id": id, "manager": "an-editor", "fields": ["data.v"]}.items()
        cluster.kube.delete(id)
        watch.until(lambda: len(watch.said("drift")) == 2)
        assert cluster.get(id)["data"] == {"v": "1"}

        def events():
            found = cluster.kube.list("Event", "gitops-system")
            return [event for event in found if event["involvedObject"]["name"] == f"gitops.{cluster.name}"]

        watch.until(lambda: any("was deleted" in event["message"] for event in events()))
        assert {event["reason"] for event in events()} == {"Ready", "Drift"}
        assert cluster.get(record)["data"].items() >= {"phase": "Ready", "applied": first}.items()
        with cluster.kube.audit() as requests:
            time.sleep(3)
        assert any("dryRun" in uri for _, uri in requests)
        assert {uri.split("/")[-2] for _, uri in writes(requests)} == {"leases"}
        assert [watch.call(path).status for path in ("/healthz", "/readyz", "/other")] == [200, 200, 404]
        samples = [line for line in watch.call("/metrics").data.decode().splitlines() if not line.startswith("#")]
        assert all(line.startswith("gitops_") for line in samples)
        assert {'gitops_drifts_total{repaired="true"} 2.0', 'gitops_phase{app="",cluster="",phase="Ready"} 1.0'} <= set(
            samples
        )
        assert "127.0.0.1" in "".join(line for line in watch.errors if "Listening" in line)
    assert cluster.get(f"Lease.coordination.k8s.io/gitops-system/gitops.{cluster.name}") is None


def test_an_edit_to_the_state_file_is_undone(state):
    first = state.committed(numbered(1))
    with Watching(state) as watch:
        watch.applies(first)
        (edited := state.state.with_name("edited")).write_text(state.state.read_text().replace('"v":"1"', '"v":"9"'))
        edited.replace(state.state)
        watch.hears("drift")
        watch.until(lambda: state.live(CM, "a")["data"] == {"v": "1"})


def test_no_self_heal_reports_once_and_still_applies_commits(cluster):
    first = cluster.committed(numbered(1), o.deployment("web", container=o.reads("a")))
    with Watching(cluster, "--no-self-heal", "--interval", "0.05s") as watch:
        watch.applies(first)
        cluster.kube.patch(cluster.id(CM, "a"), {"data": {"v": "hotfix"}}, "an-editor")
        watch.hears("drift", repaired=False, manager="an-editor")
        watch.pushes(numbered(1), o.deployment("web", container={"image": "app:2", **o.reads("a")}))
        time.sleep(1.2)
    assert cluster.live(CM, "a")["data"] == {"v": "hotfix"} and len(watch.said("drift")) == 1
    assert list(cluster.diff().actions) == [cluster.id(CM, "a")]


def test_restart_on_change_rolls_in_apply_and_hides_the_value(both):
    def version(used, unused):
        reader = {"env": [{"name": "X", "valueFrom": {"secretKeyRef": {"name": "db", "key": "used"}}}]}
        both.set(
            o.secret("db", {"used": used, "unused": unused}), o.deployment("web", {"replicas": 1}, reader, notes=ROLL)
        )

    version("one", "one")
    both.commit()
    both.apply()
    both.assert_in_sync()
    version("one", "two")
    assert list(both.apply().actions) == [both.id("Secret", "db")]
    version("two", "two")
    for ran in (both.diff(), run("diff", both.path, "--base", "main", "-o", "json")):
        assert ran.warnings("WillRestart") and not ran.warnings("WillNotRestart")
    assert list(both.apply().actions) == [both.id("Secret", "db"), both.id(DEPLOYMENT, "web")]
    both.assert_in_sync()


@pytest.mark.audited
def test_an_unmanaged_secret_reconciles_just_its_users_until_the_reference_leaves_git(cluster):
    secret, other = cluster.id("Secret", "outside"), o.deployment("other", notes=ROLL)
    cluster.kube.create(o.secret("outside", {"key": "one"}, namespace=cluster.name))
    user = o.deployment("user", container={"envFrom": [{"secretRef": {"name": "outside"}}]}, notes=ROLL)
    first = cluster.committed(user, other)
    with Watching(cluster) as watch:
        watch.applies(first)
        time.sleep(0.5)
        with cluster.kube.audit() as requests:
            cluster.kube.patch(secret, {"stringData": {"key": "two"}})
            watch.hears("change", action="update", id=cluster.id(DEPLOYMENT, "user"))
        assert not [uri for _, uri in requests if "deployments" in uri and "/user" not in uri]
        watch.pushes(o.deployment("user"), other)
        time.sleep(0.5)
        with cluster.kube.audit() as requests:
            cluster.kube.patch(secret, {"stringData": {"key": "three"}})
            time.sleep(0.5)
        assert not [uri for verb, uri in requests if verb != "watch" and ("deployments" in uri or "secrets" in uri)]


@pytest.mark.audited
def test_a_controller_that_fights_back_is_named_and_the_rate_stays_bounded(cluster):
    first = cluster.committed(numbered(1), numbered(1, "b"))
    with Watching(cluster) as watch:
        watch.applies(first)
        with cluster.kube.audit() as requests:
            while len(watch.said("conflict")) < 3:
                cluster.kube.patch(cluster.id(CM, "a"), {"data": {"v": "mine"}}, "a-rival")
                time.sleep(0.02)
        pauses = [event["seconds"] for event in watch.said("conflict", manager="a-rival")]
        assert pauses == sorted(pauses) and len([uri for _, uri in writes(requests) if "/configmaps/a?" in uri]) <= 10
        cluster.kube.delete(cluster.id(CM, "b"))
        watch.hears("drift", id=cluster.id(CM, "b"))


def test_with_no_watches_a_resync_finds_the_drift(cluster, proxy):
    proxy.rule = lambda request: (
        Fault(410) if "watch=true" in request.path or "configmaps?limit=1000" in request.path else None
    )
    first = cluster.committed(numbered(1))
    with Watching(cluster, "--interval", "0.05s") as watch:
        watch.applies(first)
        cluster.kube.delete(cluster.id(CM, "a"))
        assert watch.hears("drift")["repaired"]


def test_it_outlives_a_restart_an_expired_watch_and_a_rotated_token_with_the_shipped_rights(fresh_kube, tmp_path):
    kube, cluster = fresh_kube, Workspace(tmp_path / "repo", "shop", fresh_kube)
    deployed = Workspace(tmp_path / "unused", "gitops", kube)
    assert {warning["reason"] for warning in deployed.diff(source=ROOT / "deploy").json["warnings"]} == {"RightsGained"}
    deployed.apply(source=ROOT / "deploy")

    def issue_token(bound_to):
        kube.create(o.secret(bound_to, {}, namespace="gitops-system"))
        spec = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": bound_to}}}
        token = kube.call("POST", "/api/v1/namespaces/gitops-system/serviceaccounts/gitops/token", spec)
        (tmp_path / "token").write_text(token["status"]["token"])

    issue_token("first")
    cluster.kubeconfig = kube.plane.write_kubeconfig("watcher", {"tokenFile": str(tmp_path / "token")})
    role = o.manifest(
        "rbac.authorization.k8s.io/v1", "ClusterRole", "all", rules=[{"nonResourceURLs": ["*"], "verbs": ["get"]}]
    )
    base = [o.namespace("shop"), o.crd(cluster.group), o.widget(cluster.group, "a"), role]
    first = cluster.committed(*base, numbered(1), o.deployment("old"))
    with Watching(cluster, "--wait") as watch:
        watch.applies(first)
        assert not watch.said("status", phase="Error")
        issue_token("second")
        kube.delete("Secret/gitops-system/first")
        kube.patch(cluster.id(CM, "a"), {"data": {"v": "edited"}})
        watch.until(lambda: cluster.live(CM, "a")["data"] == {"v": "1"})
        # A new server has no history, so every watch expires, and it has not cached the old token.
        kube.plane.stop("kube-apiserver")
        second = cluster.committed(*base, numbered(2))
        kube.plane.start_api_server()
        watch.applies(second)
        kube.delete(widget := cluster.id(f"Widget.{cluster.group}", "a"))
        watch.hears("drift", id=widget)
        assert not cluster.live(DEPLOYMENT, "old")
        watch.until(lambda: any(event["reason"] == "Drift" for event in kube.list("Event", "gitops-system")))


QUICK_LEASE = {LEASE_DURATION: 4}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGSTOP])
def test_a_standby_takes_over_and_the_old_leader_writes_no_more(cluster, number):
    first = cluster.committed(numbered(1))
    with Watching(cluster, replacing=QUICK_LEASE) as leader:
        leader.applies(first)
        with Watching(cluster, "--listen", "0", replacing=QUICK_LEASE) as standby:
            assert f"pid {leader.process.pid}" in standby.hears("leader", leader=False)["message"]
            assert standby.call("/readyz").status == 200
            leader.process.send_signal(number)
            standby.pushes(numbered(2))
            leader.process.send_signal(signal.SIGCONT)
            if number == signal.SIGSTOP:
                leader.hears("leader", leader=False)
            else:
                assert leader.process.wait() == 0
            standby.pushes(numbered(3))
            assert len(leader.said("change")) == 1


def test_a_mistake_at_the_start_ends_it(state):
    state.committed(numbered(1))
    state.git("checkout", "-q", "--detach")
    assert "--ref" in json.loads(state.run("watch", code=2).out)["message"]
    assert "--listen" in state.run("watch", "--ref", "main", "--listen", "nowhere", code=2).err


def test_a_hold_ends_when_someone_deletes_the_object_and_a_doubled_signal_is_one(cluster):
    first = cluster.committed(numbered(1), o.claim("data"))
    with Watching(cluster) as watch:
        watch.applies(first)
        second = cluster.committed(numbered(1))
        watch.hears("status", phase="Error")
        cluster.kube.delete(cluster.id("PersistentVolumeClaim", "data"))
        watch.applies(second)
        for _ in range(20):
            watch.process.send_signal(signal.SIGTERM)
        assert watch.process.wait() == 0


def test_a_watch_that_expires_inside_its_stream_lists_again(cluster, proxy):
    def is_watch(request):
        return "watch=true" in request.path and f"{cluster.name}/configmaps" in request.path

    expired = proxy.spoil(is_watch, Fault(200, body={"type": "ERROR", "object": {"code": 410}}), 3)
    first = cluster.committed(numbered(1))
    with Watching(cluster) as watch:
        watch.applies(first)
        watch.until(lambda: sum(map(is_watch, proxy.requests)) > len(expired) == 3)
        cluster.kube.delete(cluster.id(CM, "a"))
        watch.hears("drift")
    assert sum(request.path.endswith(f"{cluster.name}/configmaps?limit=1000") for request in proxy.requests) >= 4
