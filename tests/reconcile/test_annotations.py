"""Repositories that were written for Argo CD, Flux, kapp or Helm."""

import re
import threading
from contextlib import contextmanager, nullcontext

import pytest

from tests.support import objects as o
from tests.support.kube import eventually, writes
from tests.support.releases import history
from tests.support.tenants import rights
from tests.support.watching import Watching
from tests.support.workspace import run

CM, JOB = "ConfigMap", "Job.batch"
ARGO, HELM, WAVE = "argocd.argoproj.io/hook", "helm.sh/hook", "argocd.argoproj.io/sync-wave"
GROUP, RULE = "kapp.k14s.io/change-group", "kapp.k14s.io/change-rule"


def done(ran):
    """The names, in the order in which they finished."""
    return re.findall(r"^\[\d+/\d+\] \w+ \S+/(\S+)$", ran.err, re.MULTILINE)


def noted(name, notes):
    return o.config_map(name, notes=notes)


def runs(ran):
    return [id.rpartition("/")[2] for id, action in ran.actions.items() if action == "run"]


@contextmanager
def jobs_ending(cluster, failing=()):
    """Stands in for a kubelet: ends the pod of each Job."""
    stop = threading.Event()

    def kubelet():
        while not stop.wait(0.05):
            for pod in cluster.kube.list("Pod", cluster.name):
                if pod["status"]["phase"] == "Pending":
                    phase = "Failed" if pod["metadata"]["labels"]["app"] in failing else "Succeeded"
                    path = f"{cluster.kube.path(cluster.id('Pod', pod['metadata']['name']))}/status"
                    cluster.kube.call("PATCH", path, {"status": {"phase": phase}}, "application/merge-patch+json", True)

    (thread := threading.Thread(target=kubelet)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


ORDERS = {
    "waves": [noted("c", {WAVE: "2"}), noted("b", {"other": "x"}), noted("a", {WAVE: "-1"})],
    "kpt": [
        noted("c", {"config.kubernetes.io/depends-on": "/namespaces/NS/ConfigMap/b, /Namespace/default"}),
        noted("b", {"config.kubernetes.io/depends-on": "/namespaces/NS/ConfigMap/a"}),
        o.config_map("a"),
    ],
    "kapp": [
        noted("c", {RULE: "upsert after upserting example.com/middle"}),
        noted("b", {f"{GROUP}.x": "example.com/middle"}),
        noted(
            "a",
            {
                f"{RULE}.one": "upsert before upserting example.com/middle",
                f"{RULE}.two": "delete after deleting example.com/middle",
            },
        ),
    ],
}


@pytest.mark.parametrize("case", ORDERS)
def test_order_is_kept_on_the_way_in_and_reversed_on_the_way_out(both, case):
    path = both.set(*ORDERS[case])
    path.write_text(path.read_text().replace("/NS/", f"/{both.name}/"))
    assert done(both.apply()) == ["a", "b", "c"]
    both.assert_in_sync()
    assert done(both.run("destroy", code=0)) == ["c", "b", "a"]


def test_a_wave_waits_for_health_but_not_before_its_own_namespace(cluster):
    space = f"{cluster.name}-x"
    cluster.set(o.namespace(space), o.job("never", notes={WAVE: "-1"}, namespace=space), o.config_map("later"))
    assert list(cluster.apply("--timeout", "0.3s", code=1).results.values()) == ["done", "done", "skipped"]


@pytest.mark.parametrize("side", ["old", "new"])
def test_a_kapp_rule_can_put_a_delete_before_a_write(both, side):
    both.set(noted("old", {GROUP: "old"} if side == "new" else {RULE: "delete before upserting new"}))
    both.apply()
    both.set(noted("new", {RULE: "upsert after deleting old"} if side == "new" else {GROUP: "new"}))
    assert done(both.apply()) == ["old", "new"]


def test_what_kapp_deployed_is_adopted_with_its_selector(cluster):
    made, label = o.deployment("web", namespace=cluster.name), {"kapp.k14s.io/app": "1"}
    for labels in (
        made["spec"]["selector"]["matchLabels"],
        made["spec"]["template"]["metadata"]["labels"],
        made["metadata"].setdefault("labels", {}),
    ):
        labels.update(label)
    spec = cluster.kube.create(made, "kapp")["spec"]
    cluster.set(o.deployment("web"))
    cluster.apply("--adopt")
    assert cluster.live("Deployment.apps", "web")["spec"] == spec
    cluster.assert_in_sync()


OPTIONS = "argocd.argoproj.io/sync-options"
POLICIES = {
    "release": [
        {OPTIONS: "Validate=false, Prune=false"},
        {"kustomize.toolkit.fluxcd.io/prune": "Disabled"},
        {"helm.sh/resource-policy": "keep"},
        {"kapp.k14s.io/delete-strategy": "orphan"},
        {"cli-utils.sigs.k8s.io/on-remove": "keep"},
    ],
    "replace": [
        {OPTIONS: "Force=true,Replace=true"},
        {"kustomize.toolkit.fluxcd.io/force": "enabled"},
        {"kapp.k14s.io/update-strategy": "fallback-on-replace"},
    ],
    None: [{"kustomize.toolkit.fluxcd.io/ssa": "IfNotPresent"}, {"kapp.k14s.io/update-strategy": "skip"}],
}


@pytest.mark.parametrize(("action", "notes"), [(action, notes) for action in POLICIES for notes in POLICIES[action]])
def test_keep_replace_and_create_only(state, action, notes):
    state.set(o.config_map("other"), o.config_map("a", immutable=True, notes=notes))
    state.apply()
    state.set(
        o.config_map("other"),
        *([] if action == "release" else [o.config_map("a", {"new": "1"}, immutable=True, notes=notes)]),
    )
    assert state.apply().actions.get(state.id(CM, "a")) == action


HOOKS = [
    noted("post", {ARGO: "PostSync"}),
    noted("upgrade", {HELM: "pre-upgrade"}),
    noted("install-2", {HELM: "pre-install", "helm.sh/hook-weight": "5"}),
    noted(
        "install-1", {HELM: "pre-install", "helm.sh/hook-weight": "-5", "helm.sh/hook-delete-policy": "hook-succeeded"}
    ),
    noted("skipped", {ARGO: "Skip"}),
]


def test_hooks_run_when_their_app_changes_and_not_otherwise(both):
    both.committed(o.numbered(1), *HOOKS)
    assert both.diff().json["summary"]["run"] == 3
    assert done(both.apply()) == ["install-1", "install-2", "a", "post"] and both.names(CM) == {
        "install-2",
        "a",
        "post",
    }
    both.assert_in_sync()
    assert both.apply().actions == {}
    uid = both.uid(CM, "post")
    both.set(o.numbered(2), *HOOKS)
    assert runs(run("diff", both.path, "--base", "main", "-o", "json")) == ["upgrade", "post"]
    assert done(both.apply()) == ["upgrade", "a", "post"] and both.uid(CM, "post") != uid
    both.set(o.numbered(2), o.config_map("post", {"edited": "1"}, notes={ARGO: "PostSync"}), *HOOKS[1:])
    assert done(both.apply()) == ["upgrade", "post"]
    if both.kube:
        both.kube.delete(both.id(CM, "a"))
        assert done(both.apply()) == ["a"]
    both.set(o.config_map("renamed"), *HOOKS)
    assert runs(both.apply()) == ["upgrade", "post"]
    both.run("destroy", code=0)
    assert both.names(CM) == set()


def test_a_failed_pre_hook_stops_its_app_runs_the_failure_hook_and_is_tried_again(cluster):
    migrate = o.job("migrate", {"backoffLimit": 0}, notes={ARGO: "PreSync", f"{ARGO}-delete-policy": "HookFailed"})
    migrate["metadata"]["generateName"] = migrate["metadata"].pop("name") + "-"
    cluster.set(
        o.app("other"),
        migrate,
        o.numbered(1),
        noted("alarm", {ARGO: "SyncFail"}),
        noted("post", {HELM: "post-install"}),
    )
    cluster.write("apps/other/a.yaml", o.config_map("other"))
    with jobs_ending(cluster, failing=["migrate"]):
        assert "Degraded" in cluster.apply(code=1).err
    assert cluster.names(CM) == {"alarm", "other"} and not cluster.names(JOB)
    with jobs_ending(cluster):
        assert done(cluster.apply())[1:] == ["a", "post"]
    cluster.assert_in_sync()


@pytest.mark.audited
@pytest.mark.parametrize("ending", ["fails", "hangs"])
@pytest.mark.parametrize("notes", [{ARGO: "PreSync"}, {HELM: "pre-install"}], ids=["plain", "chart"])
def test_a_second_pass_of_one_apply_repeats_no_hook(cluster, notes, ending):
    migrate = o.job("migrate", {"backoffLimit": 0}, notes=notes)
    if HELM in notes:
        cluster.chart("apps/web", {"hook.yaml": migrate, "a.yaml": o.numbered(1)})
    else:
        cluster.write("apps/web/a.yaml", migrate, o.numbered(1), noted("alarm", {ARGO: "SyncFail"}))
    # The tenant's new rights make the run plan again.
    cluster.write("apps/team/a.yaml", o.config_map("team"))
    cluster.set(o.app("web"), o.app("team", serviceAccount=f"{cluster.name}/deployer"), *rights(cluster.name))
    with cluster.kube.audit() as requests, jobs_ending(cluster, ["migrate"]) if ending == "fails" else nullcontext():
        ran = cluster.apply("--timeout", "30s" if ending == "fails" else "1s", code=1)
    written = [uri.partition("?")[0].rpartition("/")[2] for _, uri in writes(requests)]
    assert (written.count("migrate"), written.count("alarm")) == (1, int(ARGO in notes))
    assert ran.results[cluster.id(JOB, "migrate")] == "failed" and cluster.names(CM) - {"alarm"} == {"team"}
    uid = cluster.uid(JOB, "migrate")
    with jobs_ending(cluster):
        cluster.apply()
    assert cluster.live(CM, "a") and (cluster.uid(JOB, "migrate") == uid) == (ending == "hangs")
    assert ARGO in notes or history(cluster, "web") == [(1, "deployed")]


def test_a_hook_that_is_under_way_is_waited_for_and_not_started_again(cluster):
    commit = cluster.committed(o.job("migrate", notes={HELM: "post-install"}), o.numbered(1))
    cluster.apply("--timeout", "0.3s", code=1)
    uid = cluster.uid(JOB, "migrate")
    with Watching(cluster) as watch:
        watch.hears("waiting")
        cluster.kube.delete(cluster.id(CM, "a"))
        watch.hears("drift")
        with jobs_ending(cluster):
            watch.applies(commit)
    assert cluster.uid(JOB, "migrate") == uid


@pytest.mark.parametrize("how", ["destroy", "leaves Git"])
def test_delete_hooks_run_around_the_deletes_and_leave_nothing(both, how):
    both.write(
        "apps/web/a.yaml", o.numbered(1), noted("after", {ARGO: "PostDelete"}), noted("before", {HELM: "pre-delete"})
    )
    both.committed(o.app("web"), o.secret("stays", {}, notes={"gitops/prune": "keep"}))
    assert runs(both.apply()) == []
    if how != "destroy":
        both.remove("apps/web/a.yaml")
        both.committed(o.secret("stays", {}, notes={"gitops/prune": "keep"}))
        assert runs(run("diff", both.path, "--base", "HEAD~1", "-o", "json")) == ["before", "after"]
    ran = both.run("destroy" if how == "destroy" else "apply", code=0)
    assert [name for name in done(ran) if name != "stays"] == ["before", "a", "after"]
    assert (
        eventually(lambda: both.names(CM) == set())
        and both.run("destroy" if how == "destroy" else "apply", code=0).actions == {}
    )


def test_a_hook_never_deletes_data_or_what_is_not_ours(cluster):
    cluster.kube.create(o.config_map("theirs", namespace=cluster.name))
    cluster.set(noted("theirs", {ARGO: "PreSync"}))
    assert list(cluster.apply(code=1).holds.values()) == ["ManagedByOtherTool"]
    uids = set()
    for n in range(2):
        cluster.set(o.numbered(n), o.claim("data", notes={ARGO: "PreSync", f"{ARGO}-delete-policy": "HookSucceeded"}))
        cluster.apply()
        uids.add(cluster.uid("PersistentVolumeClaim", "data"))
    assert len(uids) == 1 and cluster.live(CM, "theirs")


@pytest.mark.parametrize(
    "notes", [{ARGO: "PreSnyc"}, {WAVE: "first"}, {RULE: "upsert whenever"}, {"config.kubernetes.io/depends-on": "a"}]
)
def test_a_misspelt_annotation_is_an_error_at_its_line(state, notes):
    state.set(noted("a", notes))
    assert state.apply(code=2).json["errors"][0]["source"] == "app.yaml:6"
