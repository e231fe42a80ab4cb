"""Whatever Helm or kubectl accepts reaches the same live state, and the next diff is empty."""

import threading

import pytest

from gitops.errors import TargetError
from gitops.targets.cluster.target import ClusterTarget
from tests.support import objects as o
from tests.support.kube import eventually
from tests.support.watching import Watching
from tests.support.workspace import call

CRD, SET, CLAIM = "CustomResourceDefinition.apiextensions.k8s.io", "StatefulSet.apps", "PersistentVolumeClaim"
WAVE, REPLACE = {"argocd.argoproj.io/sync-wave": "1"}, {"gitops/replace": "allow"}


def converge(space, *documents, flags=()):
    space.set(*documents)
    ran = space.apply(*flags)
    space.assert_in_sync()
    return ran


def install(cluster, crd):
    cluster.kube.apply(crd, "an-operator")
    plural, group = crd["spec"]["names"]["plural"], crd["spec"]["group"]
    for version in (version["name"] for version in crd["spec"]["versions"]):
        eventually(lambda v=version: cluster.kube.call("GET", f"/apis/{group}/{v}/{plural}", absent_ok=True))
        eventually(lambda v=version: f"apis/{group}/{v}" in cluster.kube.call("GET", "/openapi/v3")["paths"])


def typed(**fields):
    return {"type": "object", "properties": {name: {"type": "string", **rest} for name, rest in fields.items()}}


def storage_class(cluster, **fields):
    cluster.kube.create(
        o.manifest("storage.k8s.io/v1", "StorageClass", cluster.name, provisioner="a.invalid/b", **fields)
    )


def test_nulls_follow_the_schema_of_a_crd_that_is_not_in_git(cluster):
    install(cluster, o.crd(cluster.group, spec=typed(a={}, b={}, c={"nullable": True})))
    converge(cluster, o.widget(cluster.group, "w", {"a": "1", "b": None, "c": None}))
    converge(cluster, o.widget(cluster.group, "w", {"a": None, "b": "2", "c": None}))
    assert cluster.live(f"Widget.{cluster.group}", "w")["spec"] == {"b": "2", "c": None}


def test_ports_that_share_a_number_can_be_added_changed_and_removed(cluster):
    def step(names, **container):
        ports = [{"name": name, "containerPort": 80} for name in names]
        converge(cluster, o.deployment("web", container={"ports": ports, **container}))
        [live] = cluster.live("Deployment.apps", "web")["spec"]["template"]["spec"]["containers"]
        assert [port["name"] for port in live["ports"]] == names and live.get("args") == container.get("args")

    step(["a", "b"], args=["x"])
    cluster.kube.patch(cluster.id("Deployment.apps", "web"), {"metadata": {"labels": {"by": "controller"}}})
    step(["a", "c", "b"])
    step(["c"], args=["z"])
    step(["c", "d"])
    step(["d"])
    assert cluster.live("Deployment.apps", "web")["metadata"]["labels"] == {"by": "controller"}


def test_a_repeated_variable_is_warned_of(both):
    env = [{"name": "LEVEL", "value": value} for value in ("info", "debug")]
    [warning] = converge(both, o.deployment("web", container={"env": env})).warnings("DuplicateKey")
    assert "LEVEL" in warning["message"] and warning["source"].startswith("app.yaml:")


@pytest.mark.parametrize("is_dropped", [False, True])
def test_entries_of_an_old_version_neither_block_nor_keep_a_field(cluster, is_dropped):
    default = {} if is_dropped else {"mode": "on"}
    old, new = (
        o.crd(cluster.group, spec=typed(a={}, b={}, c={}, **more), versions=(version,))
        for version, more in (("v1", {}), ("v2", {key: {"default": "on"} for key in default}))
    )
    install(cluster, old)
    converge(cluster, o.widget(cluster.group, "w", {"a": "1", "b": "1"}))
    id = cluster.id(f"Widget.{cluster.group}", "w")
    cluster.kube.patch(id, {"spec": {"c": "theirs"}})
    old["spec"]["versions"] = [old["spec"]["versions"][0] | {"storage": False}, *new["spec"]["versions"]]
    install(cluster, old)
    path = f"/apis/{cluster.group}/v2/namespaces/{cluster.name}/widgets/w"
    if is_dropped:
        cluster.kube.call("PUT", path, cluster.kube.call("GET", path))
        cluster.kube.patch(
            f"{CRD}/widgets.{cluster.group}", {"status": {"storedVersions": ["v2"]}}, subresource="status"
        )
        install(cluster, new)
        eventually(lambda: not cluster.kube.call("GET", path.replace("v2", "v1"), absent_ok=True))
    converge(cluster, o.widget(cluster.group, "w", {"a": "2"}, version="v2"))
    assert cluster.kube.call("GET", path)["spec"] == {"a": "2", "c": "theirs", **default}


def test_a_field_that_has_another_path_in_the_new_version_is_removed(cluster):
    first = o.autoscaler("web", "v1")
    converge(cluster, first | {"spec": first["spec"] | {"targetCPUUtilizationPercentage": 55}})
    converge(cluster, o.autoscaler("web"))
    [metric] = cluster.live("HorizontalPodAutoscaler.autoscaling", "web")["spec"]["metrics"]
    assert metric["resource"]["target"]["averageUtilization"] == 80


def test_a_removed_block_goes_whole_and_a_removed_map_does_not(cluster):
    converge(cluster, o.deployment("web", pod={"securityContext": {"runAsUser": 1}}), o.config_map("a"))
    injected = {"securityContext": {"fsGroup": 2}}
    cluster.kube.patch(cluster.id("Deployment.apps", "web"), {"spec": {"template": {"spec": injected}}})
    cluster.kube.patch(cluster.id("ConfigMap", "a"), {"data": {"theirs": "b"}})
    converge(cluster, o.deployment("web"), o.manifest("v1", "ConfigMap", "a"))
    assert cluster.live("Deployment.apps", "web")["spec"]["template"]["spec"]["securityContext"] == {}
    assert cluster.live("ConfigMap", "a")["data"] == {"theirs": "b"}


def test_identical_copies_are_applied_once_and_different_ones_name_both_places(state):
    state.write("copy.yaml", o.numbered(1))
    assert list(converge(state, o.numbered(1)).actions.values()) == ["create"]
    state.set(o.numbered(2))
    assert all(name in state.apply(code=2).err for name in ("app.yaml:1", "copy.yaml:1"))


def test_a_crd_that_two_apps_ship_survives_the_removal_of_either(state):
    for name in "ab":
        state.write(f"apps/{name}/all.yaml", o.crd(state.group), o.config_map(name))
    converge(state, o.app("a"), o.app("b"))
    state.remove("apps/a/all.yaml")
    assert converge(state, o.app("b")).actions == {state.id("ConfigMap", "a"): "delete"}


def test_a_weight_that_is_no_whole_number_counts_as_zero(state):
    weights = {"a": "1", "b": "1.5", "c": "-1"}
    notes = {name: {"helm.sh/hook": "Pre-Install", "helm.sh/hook-weight": weight} for name, weight in weights.items()}
    ran = converge(state, *(o.config_map(name, notes=notes[name]) for name in notes))
    assert [id.rpartition("/")[2] for id in ran.actions] == ["c", "b", "a"]


def test_an_object_that_shares_a_hooks_name_is_there_for_the_later_hooks(state):
    def hook(weight):
        return {"helm.sh/hook": "pre-install", "helm.sh/hook-weight": weight}

    ran = converge(
        state, o.config_map("other"), o.numbered(1), o.job("j", notes=hook("2")), o.config_map("a", notes=hook("1"))
    )
    assert [id.rpartition("/")[2] for id in ran.actions] == ["a", "j", "other"]
    assert state.live("ConfigMap", "a")["data"] == {"v": "1"}


@pytest.mark.parametrize(
    "suffix", ["$.Release.Revision", 'now | date "2006-01-02"', "now | unixEpoch", "randAlpha 6 | lower"]
)
def test_a_job_named_for_each_release_runs_once_for_each_change(state, tmp_path, monkeypatch, suffix):
    job = """{{ $name := printf "migrate-%v" (SUFFIX) }}
apiVersion: batch/v1
kind: Job
metadata: {name: {{ $name }}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: "db:{{ .Values.tag }}"}]}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: waits}
data: {for: job/{{ $name }}, revision: "{{ .Release.Revision }}"}
""".replace("SUFFIX", suffix)
    for tag, action in (("1", "create"), ("2", "replace")):
        state.chart("db", {"job.yaml": job}, {"tag": tag})
        actions = state.apply().actions
        [name] = state.names("Job.batch")
        assert actions[state.id("Job.batch", name)] == action
        assert state.live("ConfigMap", "waits")["data"] == {"for": f"job/{name}", "revision": "1"}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cold"))
    state.diff(code=0)


def test_a_late_binding_claim_blocks_nothing_until_it_has_a_consumer(cluster):
    storage_class(cluster, volumeBindingMode="WaitForFirstConsumer")
    converge(
        cluster, o.claim("data", {"storageClassName": cluster.name}), o.config_map("a", notes=WAVE), flags=["--wait"]
    )
    selected = {"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "a"}}}
    cluster.kube.patch(cluster.id(CLAIM, "data"), selected)
    assert "it is not bound" in cluster.apply("--wait", "--timeout", "0.2s", code=1).out


def late(cluster, name, **rest):
    """Each test has its own kind, since another test's kind in a similar group would count as the right spelling."""
    return o.widget(cluster.group, name, **rest) | {"kind": f"Late{cluster.name}"}


def test_an_install_waits_for_a_kind_that_a_controller_defines(cluster):
    def controller():
        eventually(lambda: cluster.live("ConfigMap", "template"))
        cluster.kube.create(o.crd(cluster.group, f"Late{cluster.name}", scope="Cluster"))

    (thread := threading.Thread(target=controller)).start()
    hook = o.config_map("done", notes={"helm.sh/hook": "post-install"})
    ran = converge(cluster, o.config_map("template"), late(cluster, "w", notes=WAVE), hook)
    thread.join()
    assert ran.actions == {
        cluster.id("ConfigMap", "template"): "create",
        f"Late{cluster.name}.{cluster.group}/w": "create",
        cluster.id("ConfigMap", "done"): "run",
    }


def test_a_watcher_applies_an_object_once_its_kind_appears(cluster):
    commit = cluster.committed(o.config_map("template"), late(cluster, "w", notes=WAVE))
    with Watching(cluster) as watch:
        watch.hears("status", reason="UnknownKind")
        assert cluster.live("ConfigMap", "template")
        cluster.kube.create(o.crd(cluster.group, f"Late{cluster.name}"))
        watch.applies(commit)
    assert cluster.live(f"Late{cluster.name}.{cluster.group}", "w")


def test_a_kind_that_never_appears_deletes_nothing(cluster):
    converge(cluster, o.config_map("a"), o.config_map("b"))
    cluster.set(late(cluster, "a", notes=WAVE), o.config_map("c"))
    assert sorted(cluster.apply("--timeout", "0.2s", code=1).holds.values()) == [
        "Blocked",
        "UnknownKind",
        "UnknownKind",
    ]
    for mistake in (late(cluster, "a"), o.manifest("networking.k8s.io/v1", "Ingres", "a", notes=WAVE)):
        cluster.set(mistake, o.config_map("d"))
        assert cluster.apply(code=2).json["errors"][0]["reason"] == "UnknownKind"
    assert cluster.names("ConfigMap") == {"a", "b", "c"}


def database(cluster, size, notes=REPLACE):
    claim = o.claim("data", {"storageClassName": cluster.name, "resources": {"requests": {"storage": size}}})
    retention = {"whenDeleted": "Delete", "whenScaled": "Delete"}
    spec = {"replicas": None, "podManagementPolicy": "Parallel", "persistentVolumeClaimRetentionPolicy": retention}
    return o.stateful_set("db", spec | {"volumeClaimTemplates": [claim]}, notes=notes)


def running_database(cluster, can_expand):
    """Two pods, whose number Git does not set, each with a bound claim."""
    storage_class(cluster, allowVolumeExpansion=can_expand)
    for number in range(2):
        spec = {"storageClassName": cluster.name, "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"]}
        spec |= {"hostPath": {"path": "/a"}}
        cluster.kube.create(o.manifest("v1", "PersistentVolume", f"{cluster.name}-{number}", spec=spec))
    converge(cluster, database(cluster, "1Gi"))
    cluster.kube.patch(cluster.id(SET, "db"), {"spec": {"replicas": 2}}, subresource="scale")
    eventually(lambda: [claim["status"]["phase"] for claim in cluster.kube.list(CLAIM, cluster.name)] == ["Bound"] * 2)
    eventually(lambda: len(cluster.names("Pod")) == 2)
    return {(kind, name): cluster.uid(kind, name) for kind in ("Pod", CLAIM) for name in cluster.names(kind)}


@pytest.mark.parametrize("crash_after", [None, "resize_claim", "delete_without_dependents"])
def test_a_stateful_sets_volumes_grow_and_its_pods_stay(cluster, monkeypatch, crash_after):
    uids = running_database(cluster, can_expand=True)
    cluster.set(database(cluster, "2Gi", notes=None))
    assert list(cluster.apply(code=1).holds.values()) == ["ReplaceNotAllowed"]
    cluster.set(database(cluster, "2Gi"))
    ran = cluster.diff()
    assert "data-db-0 to 2Gi, data-db-1 to 2Gi" in ran.warnings("NeedsReplace")[0]["message"]
    assert not ran.warnings("WillRestart") and not ran.warnings("CascadingDelete")
    if crash_after:
        with monkeypatch.context() as patch:
            real = getattr(ClusterTarget, crash_after)

            def crash(*arguments):
                real(*arguments)
                raise TargetError("an injected failure")

            patch.setattr(ClusterTarget, crash_after, crash)
            cluster.apply(code=1)
    converge(cluster, database(cluster, "2Gi"))
    live = cluster.live(SET, "db")
    assert live["spec"]["replicas"] == 2
    eventually(
        lambda: (
            cluster.live("Pod", "db-1")["metadata"].get("ownerReferences", [{}])[0].get("uid")
            == live["metadata"]["uid"]
        )
    )
    assert {key: cluster.uid(*key) for key in uids} == uids
    assert {claim["spec"]["resources"]["requests"]["storage"] for claim in cluster.kube.list(CLAIM, cluster.name)} == {
        "2Gi"
    }


def test_the_diff_says_when_a_class_cannot_expand(cluster):
    running_database(cluster, can_expand=False)
    cluster.set(database(cluster, "2Gi"))
    ran = cluster.diff()
    assert "does not allow expansion" in ran.warnings("NeedsReplace")[0]["message"]
    assert list(ran.holds.values()) == ["CascadeToGuarded"]
    cluster.set(database(cluster, "500Mi"))
    assert "claims" not in cluster.diff().warnings("NeedsReplace")[0]["message"]


def test_helms_post_hooks_wait_for_health_only_under_wait(cluster):
    def write(number, **notes):
        cluster.set(o.deployment("web", {"replicas": 1}), o.config_map("hook", {"v": number}, notes=notes))

    write("1", **{"helm.sh/hook": "post-install,post-upgrade"})
    assert cluster.apply("--wait", "--timeout", "0.2s", code=1).results[cluster.id("ConfigMap", "hook")] == "skipped"
    assert cluster.apply().actions == {cluster.id("ConfigMap", "hook"): "run"}
    write("2", **{"argocd.argoproj.io/hook": "PostSync"})
    assert cluster.apply("--timeout", "0.2s", code=1).results[cluster.id("ConfigMap", "hook")] == "skipped"


JOB = """apiVersion: batch/v1
kind: Job
metadata: {name: "NAME"}
spec:
  template:
    metadata: {annotations: {note: "NOTE"}}
    spec: {restartPolicy: Never, containers: [{name: a, image: "db:{{ .Values.tag }}"}]}
---
"""


def test_every_way_to_name_a_job_by_the_revision_is_recognised(state):
    ways = ("with .Release }}{{ .Revision }}{{ end", "$r := .Release }}{{ $r.Revision", "tpl .Values.suffix .")
    jobs = "".join(JOB.replace("NAME", f"job{number}-{{{{ {way} }}}}") for number, way in enumerate(ways))
    upgraded = "{{ if gt .Release.Revision 1 }}\n{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}\n{{ end }}"
    for tag, action in (("1", "create"), ("2", "replace")):
        state.chart("db", {"jobs.yaml": jobs + upgraded}, {"tag": tag, "suffix": "{{ .Release.Revision }}"})
        assert list(state.apply().actions.values()) == [action] * 3


def test_a_dated_job_does_not_run_again_for_another_job_or_another_day(state, monkeypatch):
    today = "{{ now | date `2006-01-02` }}"
    jobs = "{{ range .Values.names }}{{ $name := . }}{{ with $ }}\n" + JOB + "{{ end }}{{ end }}"
    jobs = jobs.replace("NAME", "{{ $name }}-" + today).replace("NOTE", today)
    # The date always differs between these two zones.
    for zone, names in (("Etc/GMT+12", ["orders", "users"]), ("Etc/GMT-14", ["audit", "orders", "users"])):
        monkeypatch.setenv("TZ", zone)
        state.chart("db", {"jobs.yaml": jobs}, {"tag": "1", "names": names})
        actions = state.apply().actions
    assert [(id.rpartition("/")[2][:5], action) for id, action in actions.items()] == [("audit", "create")]


def test_a_restart_by_kubectl_is_not_undone(cluster):
    converge(cluster, o.deployment("web"))
    call("kubectl", "--kubeconfig", cluster.kubeconfig, "-n", cluster.name, "rollout", "restart", "deployment/web")
    cluster.assert_in_sync()
    converge(cluster, o.deployment("web", {"replicas": 0}))
    assert "restartedAt" in str(cluster.live("Deployment.apps", "web")["spec"]["template"])


def test_a_null_rule_allows_all_traffic_as_it_does_with_helm(cluster):
    spec = {"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [None]}
    converge(cluster, o.manifest("networking.k8s.io/v1", "NetworkPolicy", "open", spec=spec))
    assert cluster.live("NetworkPolicy.networking.k8s.io", "open")["spec"]["ingress"] == [{}]


def test_an_empty_field_that_a_controller_fills_in_is_left_to_it(cluster):
    install(cluster, o.crd(cluster.group, spec=typed(a={}, caBundle={"format": "byte"})))
    converge(cluster, o.widget(cluster.group, "w", {"a": "1", "caBundle": ""}), o.claim("data", {"volumeName": ""}))
    cluster.kube.patch(cluster.id(f"Widget.{cluster.group}", "w"), {"spec": {"caBundle": "YWJj"}}, "injector")
    cluster.kube.patch(cluster.id(CLAIM, "data"), {"spec": {"volumeName": "bound"}}, "binder")
    cluster.assert_in_sync()
