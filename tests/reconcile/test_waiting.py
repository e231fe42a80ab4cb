"""Order and health on a real cluster. With no nodes, a test plays the controller by patching `status`."""

from tests.support import objects as o
from tests.support.kube import eventually


def after(id):
    return {"gitops/depends-on": id}


def install_widgets(cluster):
    operator = cluster.beside("operator")
    operator.set(o.crd(cluster.group))
    operator.apply()
    return f"Widget.{cluster.group}"


def set_condition(cluster, id, name, status):
    condition = {"type": name, "status": status, "message": "the disk is full"}
    cluster.kube.patch(id, {"status": {"conditions": [condition]}}, subresource="status")


def test_a_dependent_waits_for_health_and_one_worker_goes_on_with_the_rest(cluster):
    volume = cluster.id("PersistentVolumeClaim", "data")
    chain = [o.config_map(f"c{n}", notes=after(f"ConfigMap/c{n - 1}") if n else None) for n in range(4)]
    cluster.set(o.claim("data"), o.config_map("waits", notes=after(volume)), *chain)
    process = cluster.spawn("apply", "--jobs", "1")
    eventually(lambda: cluster.live("ConfigMap", "c3"))
    assert cluster.live("ConfigMap", "waits") is None
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/data"}}
    spec["claimRef"] = {"namespace": cluster.name, "name": "data"}
    cluster.kube.create(o.manifest("v1", "PersistentVolume", cluster.name, spec=spec))
    process.communicate()
    assert process.returncode == 0 and cluster.live("ConfigMap", "waits")


def test_an_inferred_reference_does_not_wait_for_health(cluster):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    cluster.set(o.deployment("web", pod={"volumes": volumes}), o.claim("data"))
    assert set(cluster.apply().results.values()) == {"done"}


def test_wait_succeeds_when_all_is_healthy_or_suspended(cluster):
    cluster.set(o.deployment("web"), o.deployment("paused", {"paused": True, "replicas": 1}), o.service("web"))
    assert cluster.apply("--wait").json["converged"]


def test_wait_times_out_by_name_even_with_nothing_to_apply(cluster):
    cluster.set(o.deployment("web", {"replicas": 2}))
    cluster.apply()
    eventually(lambda: cluster.live("Deployment.apps", "web")["status"].get("updatedReplicas") == 2)
    (error,) = cluster.apply("--wait", "--timeout", "300ms", code=1).json["errors"]
    assert (error["reason"], error["id"]) == ("Timeout", cluster.id("Deployment.apps", "web"))
    assert "0 of 2 pods are available" in error["message"]


def test_a_dependency_that_is_unchanged_or_not_ours_is_awaited_too(cluster):
    widget = cluster.id(install_widgets(cluster), "db")
    cluster.kube.create(o.widget(cluster.group, "db", namespace=cluster.name))
    set_condition(cluster, widget, "Ready", "False")
    cluster.set(o.config_map("a", notes=after(widget)), o.config_map("b"))
    ran = cluster.apply("--timeout", "200ms", code=1)
    assert ran.results == {cluster.id("ConfigMap", "a"): "skipped", cluster.id("ConfigMap", "b"): "done"}
    set_condition(cluster, widget, "Ready", "True")
    assert list(cluster.apply().results) == [cluster.id("ConfigMap", "a")]


def test_what_cannot_recover_fails_without_waiting_for_the_timeout(cluster):
    widget = cluster.id(install_widgets(cluster), "db")
    cluster.set(o.widget(cluster.group, "db"))
    cluster.apply()
    set_condition(cluster, widget, "Stalled", "True")
    (error,) = cluster.apply("--wait", "--timeout", "1h", code=1).json["errors"]
    assert error["reason"] == "Unhealthy" and "the disk is full" in error["message"]


def test_a_crd_whose_names_are_refused_fails(cluster):
    install_widgets(cluster)
    rival = o.crd(cluster.group, "Gadget")
    rival["spec"]["names"]["singular"] = "widget"
    cluster.set(rival, o.manifest(f"{cluster.group}/v1", "Gadget", "a"))
    assert "names were refused" in cluster.apply(code=1).json["errors"][0]["message"]


def test_a_job_that_its_ttl_removed_is_done_until_it_changes(cluster):
    cluster.set(o.job("once", {"ttlSecondsAfterFinished": 0, "completions": 0}))
    cluster.apply("--wait")
    eventually(lambda: cluster.live("Job.batch", "once") is None)
    assert cluster.apply("--wait").actions == {}
    cluster.set(o.job("once", {"ttlSecondsAfterFinished": 0}, {"image": "app:2"}))
    assert cluster.diff().actions == {cluster.id("Job.batch", "once"): "create"}
