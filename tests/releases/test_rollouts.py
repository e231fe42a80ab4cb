"""Releases together with rollbacks, approvals and pauses."""

import json
from functools import partial

from tests.support import objects as o
from tests.support import releases as r
from tests.support.kubelet import Kubelet
from tests.support.watching import Watching

CM = "ConfigMap"


def write_chart(space):
    web = o.deployment("web", {"replicas": "REPLICAS"}, {"image": "{{ .Values.image }}"})
    templates = {
        "web.yaml": json.dumps(web).replace('"REPLICAS"', "{{ .Values.replicas | default 0 }} "),
        "login.yaml": r.secret("login", **{"{{ .Values.key }}": "randAlphaNum 20"}),
        "about.yaml": o.templated("about", image=".Values.image", id="uuidv4", at="now"),
    }
    space.chart("apps/web", templates, {"key": "password"})


def image(space):
    return space.live(CM, "about")["data"]["image"]


def test_an_automatic_rollback_returns_to_the_stored_revision(cluster):
    write_chart(cluster)
    with Kubelet(cluster.kube, cluster.name):
        cluster.committed(o.app("web", onFailure="rollback", values={"image": "good", "replicas": 1}))
        cluster.apply("--wait")
        before = r.secret_data(cluster, "login"), cluster.live(CM, "about")["data"]
        cluster.committed(o.app("web", onFailure="rollback", values={"image": "broken", "replicas": 1, "key": "new"}))
        cluster.apply("--wait", "--timeout", "2s", code=1)
    assert (r.secret_data(cluster, "login"), cluster.live(CM, "about")["data"]) == before
    assert r.history(cluster, "web") == [(1, "superseded"), (2, "failed"), (3, "deployed")]
    assert "RolledBack" in cluster.apply(code=1).holds.values() and len(r.history(cluster, "web")) == 3


def test_an_approval_covers_a_chart_with_random_values_and_drift_is_repaired_meanwhile(cluster):
    write_chart(cluster)
    first = cluster.committed(o.app("web", values={"image": "one"}))
    with Watching(cluster) as watch:
        watch.applies(first)
        password = r.secret_data(cluster, "login")
        second = cluster.committed(o.app("web", approval="manual", values={"image": "two"}))
        watch.hears("status", reason="Approval")
        cluster.kube.delete(cluster.id(CM, "about"))
        watch.until(lambda: cluster.live(CM, "about"))
        assert image(cluster) == "one" and r.history(cluster, "web") == [(1, "deployed")]
        cluster.about("approve", "web")
        watch.applies(second)
        watch.until(lambda: r.history(cluster, "web")[-1] == (2, "deployed"))
    assert image(cluster) == "two" and r.secret_data(cluster, "login") == password


def test_a_pause_leaves_a_helm_upgrade_alone(cluster):
    write_chart(cluster)
    cluster.set(o.app("web", values={"image": "one"}))
    cluster.apply()
    cluster.about("pause", "web")
    r.helm(cluster, "upgrade", "web", cluster.path / "apps/web", "--set", "image=hotfix")
    assert set(cluster.apply(code=1).holds.values()) == {"Paused"}
    assert image(cluster) == "hotfix" and len(r.history(cluster, "web")) == 2
    cluster.about("resume", "web")
    cluster.apply()
    assert image(cluster) == "one" and r.history(cluster, "web")[-1] == (3, "deployed")


def test_a_revision_that_changes_only_a_delete_hook_waits_for_approval(cluster):
    cluster.chart("apps/web", {"a.yaml": o.config_map("a"), "hook.yaml": r.hook_job("backup", "pre-delete")})
    cluster.committed(o.app("web", approval="manual"))
    cluster.about("approve", "web")
    cluster.apply()
    cluster.write("apps/web/templates/hook.yaml", r.hook_job("backup", "post-delete"))
    cluster.commit()
    for _ in range(2):
        assert cluster.apply(code=1).holds == {cluster.id("Secret", "sh.helm.release.v1.web.v2"): "Approval"}
    cluster.about("approve", "web")
    cluster.apply()
    assert r.history(cluster, "web")[-1] == (2, "deployed")


def test_a_watcher_retries_a_failed_hook_with_a_backoff(cluster):
    an_hour = {"gitops.engine.enforcement.work_queue.backoff": partial(max, 3600)}
    cluster.chart("apps/web", {"a.yaml": o.config_map("a"), "hook.yaml": r.hook_job("fails", "pre-install")})
    cluster.committed(o.app("web"), o.config_map("other"))
    with (
        r.jobs_ending(cluster.kube, cluster.name, succeeds=lambda _: False) as ended,
        Watching(cluster, replacing=an_hour) as watch,
    ):
        watch.until(lambda: ended and r.history(cluster, "web") == [(1, "failed")])
        for _ in range(3):
            cluster.kube.delete(cluster.id(CM, "other"))
            watch.until(lambda: cluster.live(CM, "other"))
    assert len(ended) <= 2
