"""A chart on a cluster is a release that Helm can read, take over and give back."""

import base64
import json
import os
import shutil

import pytest
import yaml

from gitops.reconcile import release_format
from tests.support import objects as o
from tests.support import releases as r
from tests.support.kube import writes
from tests.support.watching import Watching
from tests.support.workspace import Folder, run

CM = "ConfigMap"
FLAGS = o.templated("flags", install=".Release.IsInstall", upgrade=".Release.IsUpgrade", revision=".Release.Revision")
TEXT = o.templated("text", text=".Values.text")
LOGIN = r.secret("login", password="randAlphaNum 20")
CHECKSUM = '{{ include (print .Template.BasePath "/login.yaml") . | sha256sum }}'


def web(**annotations):
    deployment = o.deployment("web")
    deployment["spec"]["template"]["metadata"]["annotations"] = dict.fromkeys(annotations, "NOTE")
    text = json.dumps(deployment, indent=1)
    for action in annotations.values():
        text = text.replace("NOTE", action, 1)
    return text


def deploy(space, code=0, *flags, **values):
    space.set(o.app("web", values=values))
    return space.apply(*flags, code=code)


@pytest.fixture
def helm_runs(tmp_path, monkeypatch):
    log = Folder(tmp_path).write("helm-runs", "")
    spy = Folder(tmp_path / "spy").write("helm", f'#!/bin/sh\necho >>{log}\nexec {shutil.which("helm")} "$@"\n')
    spy.chmod(0o755)
    monkeypatch.setenv("PATH", f"{spy.parent}{os.pathsep}{os.environ['PATH']}")
    return lambda: len(log.read_text())


@pytest.mark.audited
def test_helm_reads_the_release_and_each_revision_is_told_what_it_is(cluster, helm):
    test = o.config_map("test", notes={"helm.sh/hook": "test"})
    templates = {"flags.yaml": FLAGS, "text.yaml": TEXT, "login.yaml": LOGIN, "test.yaml": test}
    cluster.chart("apps/web", {**templates, "NOTES.txt": "Revision {{ .Release.Revision }}"})
    deploy(cluster, text="a")
    assert cluster.live(CM, "flags")["data"] == {"install": "true", "upgrade": "false", "revision": "1"}
    deploy(cluster, text="b")
    assert cluster.live(CM, "flags")["data"] == {"install": "false", "upgrade": "true", "revision": "2"}
    assert r.history(cluster, "web") == [(1, "superseded"), (2, "deployed")]
    assert [row["chart"] for row in json.loads(r.helm(cluster, "list", "-o", "json"))] == ["web-1.0.0"]
    assert json.loads(r.helm(cluster, "get", "values", "web", "-o", "json")) == {"text": "b"}
    assert "Revision 2" in r.helm(cluster, "status", "web") and "gitops" not in r.helm(cluster, "get", "all", "web")
    assert "Succeeded" in r.helm(cluster, "test", "web")
    with cluster.kube.audit() as requests:
        cluster.assert_in_sync()
        cluster.apply()
    assert writes(requests) == []


def test_an_unchanged_release_needs_no_helm_and_its_drift_is_repaired_from_what_is_stored(
    cluster, helm_runs, tmp_path, monkeypatch
):
    login = r.kept_by_lookup("login") + r.secret("login", password="$password")
    cluster.chart("apps/web", {"login.yaml": login, "web.yaml": web(sum=CHECKSUM, at="{{ now }}")})
    deploy(cluster, unused=1)
    before, runs = r.secret_data(cluster, "login"), helm_runs()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    cluster.write("app.yaml", "# A comment\n", o.app("web", values={"unused": 1}))
    cluster.write("apps/web/README.md", "Nothing reads this.")
    cluster.assert_in_sync()
    cluster.kube.patch(cluster.id("Secret", "login"), {"data": {"password": "ZWRpdGVk"}}, "kubectl-edit")
    assert cluster.apply().change(cluster.id("Secret", "login"))["fields"][0]["drift"]
    cluster.kube.delete(cluster.id("Secret", "login"))
    cluster.apply()
    assert (r.secret_data(cluster, "login"), helm_runs()) == (before, runs)
    cluster.kube.delete(cluster.id("Secret", "login"))
    deploy(cluster, unused=2)
    assert r.secret_data(cluster, "login") == before and len(r.release_secrets(cluster)) == 2


def test_the_history_is_bounded_and_follows_its_app(cluster):
    cluster.chart("apps/web", {"text.yaml": TEXT})
    for number in range(12):
        deploy(cluster, text=str(number))
    kept = r.history(cluster, "web")
    assert [revision for revision, _ in kept] == list(range(3, 13))
    cluster.set(o.app("shop", {"path": "apps/web"}, releaseName="web", values={"text": "11"}))
    assert cluster.apply().actions == {} and r.history(cluster, "web") == kept
    shutil.rmtree(cluster.path / "apps")
    cluster.set(o.config_map("other"))
    cluster.apply()
    assert r.release_secrets(cluster) == set() and cluster.names(CM) == {"other"}


def test_a_delete_hook_runs_from_the_stored_release_with_no_git(cluster):
    cluster.chart("apps/web", {"text.yaml": TEXT, "backup.yaml": r.hook_job("backup", "pre-delete,post-delete")})
    deploy(cluster, text="a")
    shutil.rmtree(cluster.path / "apps")
    cluster.set(o.config_map("other"))
    cluster.apply("--no-prune")
    cluster.apply("--timeout", "0.3s", code=1)
    assert cluster.live(CM, "text") and r.release_secrets(cluster)
    with r.jobs_ending(cluster.kube, cluster.name) as ended:
        cluster.apply()
    assert [name for _, name in ended] == ["backup", "backup"]
    assert not cluster.live(CM, "text") and not r.release_secrets(cluster) and not cluster.names("Job.batch")


def test_a_delete_waits_for_a_delete_hook_that_cannot_be_found(cluster):
    cluster.write("apps/web/all.yaml", o.config_map("data"), r.hook_job("backup", "pre-delete"))
    deploy(cluster)
    shutil.rmtree(cluster.path / "apps")
    cluster.set(o.config_map("other"))
    for _ in range(2):
        assert cluster.apply(code=1).holds == {cluster.id(CM, "data"): "HookNotRun"}
    cluster.apply("--allow-delete")
    cluster.assert_in_sync()


def test_hooks_run_by_occasion_in_every_phase_and_by_weight_and_name(cluster):
    hooks = {
        "b": r.hook_job("b", "pre-install,post-install"),
        "a": r.hook_job("a", "post-install,pre-upgrade"),
        "z": r.hook_job("z", "pre-install,post-upgrade", weight=-1),
        "c": r.hook_job("c", "pre-upgrade,post-upgrade"),
    }
    cluster.chart("apps/web", {"text.yaml": TEXT, **{f"{name}.yaml": job for name, job in hooks.items()}})
    seen = []

    def note(job):
        text = cluster.live(CM, "text")
        seen.append((job["metadata"]["name"], text and text["data"]["text"]))
        return True

    with r.jobs_ending(cluster.kube, cluster.name, succeeds=note):
        deploy(cluster, text="one")
        assert seen == [("z", None), ("b", None), ("a", "one"), ("b", "one")]
        deploy(cluster, text="two")
        assert seen[4:] == [("a", "one"), ("c", "one"), ("z", "two"), ("c", "two")]
    cluster.assert_in_sync()


def test_a_failed_install_is_finished_as_an_install(cluster):
    hooks = {"seed.yaml": r.hook_job("seed", "pre-install,post-install"), "up.yaml": r.hook_job("up", "pre-upgrade")}
    cluster.chart("apps/web", {"flags.yaml": FLAGS, "login.yaml": LOGIN, **hooks})
    with r.jobs_ending(cluster.kube, cluster.name, succeeds=lambda _: not cluster.live(CM, "flags")):
        deploy(cluster, 1)
    assert r.history(cluster, "web") == [(1, "failed")]
    password, failed = r.secret_data(cluster, "login"), cluster.uid("Job.batch", "seed")
    with r.jobs_ending(cluster.kube, cluster.name, succeeds=lambda job: job["metadata"]["uid"] != failed) as ended:
        assert cluster.apply().change(cluster.id("Job.batch", "seed"))["hook"] == "post-install"
    assert {name for _, name in ended} == {"seed"} and r.secret_data(cluster, "login") == password
    assert r.history(cluster, "web") == [(1, "deployed")]


def test_a_hook_that_only_an_install_renders_stays(cluster):
    hook = LOGIN.replace("\ndata:", "\n  annotations: {helm.sh/hook: pre-install}\ndata:")
    cluster.chart(
        "apps/web", {"text.yaml": TEXT, "login.yaml": f"{{{{ if .Release.IsInstall }}}}\n{hook}{{{{ end }}}}"}
    )
    for text in "abc":
        deploy(cluster, text=text)
        assert cluster.live("Secret", "login")
    cluster.assert_in_sync()
    cluster.run("destroy", code=0)
    assert cluster.names("Secret") == set()


@pytest.mark.parametrize("upgrades", [0, 1])
def test_adopting_a_release_changes_nothing_and_its_history_goes_on(cluster, helm, upgrades):
    notes = {"sum": CHECKSUM, "roll": "{{ randAlphaNum 5 }}", "revision": "{{ .Release.Revision }}", "at": "{{ now }}"}
    notes["key"] = '{{ genPrivateKey "ecdsa" | sha256sum | trunc 8 }}'
    kept = r.kept_by_lookup("kept") + r.secret("kept", password="$password")
    extra = f"{{{{ if .Values.extra }}}}{json.dumps(o.config_map('extra'))}{{{{ end }}}}"
    templates = {"login.yaml": LOGIN, "kept.yaml": kept, "web.yaml": web(**notes), "extra.yaml": extra}
    chart = cluster.chart(
        "apps/web", {**templates, "up.yaml": o.config_map("up", notes={"helm.sh/hook": "pre-upgrade"})}
    )
    for _ in range(upgrades + 1):
        r.helm(cluster, "upgrade", "--install", "web", chart, "--set", "extra=true")
    before = (
        cluster.live("Deployment.apps", "web")["spec"],
        r.secret_data(cluster, "login"),
        r.secret_data(cluster, "kept"),
    )
    revisions = r.history(cluster, "web")
    assert deploy(cluster, 1, extra=True).holds[cluster.id("Secret", "login")] == "ManagedByOtherTool"
    assert "run" not in deploy(cluster, 0, "--adopt", extra=True).actions.values()
    assert cluster.live("Deployment.apps", "web")["spec"] == before[0] and r.history(cluster, "web") == revisions
    cluster.assert_in_sync()
    deploy(cluster, extra=False)
    assert (r.secret_data(cluster, "login"), r.secret_data(cluster, "kept")) == before[1:]
    assert r.history(cluster, "web")[-1] == (upgrades + 2, "deployed") and not cluster.live(CM, "extra")


def test_an_api_group_that_the_chart_spells_in_parts_is_served(cluster, helm):
    rules = o.manifest('{{ printf "net%s.k8s.io/v1" "working" }}', "NetworkPolicy", "a", spec={"podSelector": {}})
    cluster.chart("apps/web", {"a.yaml": yaml.dump(rules, width=200)})
    deploy(cluster)
    assert cluster.live("NetworkPolicy.networking.k8s.io", "a")


def test_adopting_with_other_values_is_an_upgrade_that_prunes(cluster):
    extra = f"{{{{ if .Values.extra }}}}{json.dumps(o.config_map('extra'))}{{{{ end }}}}"
    chart = cluster.chart("apps/web", {"login.yaml": LOGIN, "extra.yaml": extra, "flags.yaml": FLAGS})
    r.helm(cluster, "install", "web", chart, "--set", "extra=true")
    password = r.secret_data(cluster, "login")
    deploy(cluster, 1)
    assert r.history(cluster, "web") == [(1, "deployed")] and cluster.live(CM, "extra")
    assert deploy(cluster, 0, "--adopt").actions[cluster.id(CM, "extra")] == "delete"
    assert r.secret_data(cluster, "login") == password and cluster.live(CM, "flags")["data"]["revision"] == "2"
    cluster.assert_in_sync()


@pytest.mark.parametrize("text", ["hotfix", "a"])
def test_a_helm_upgrade_is_drift_and_orphaning_hands_the_release_back(cluster, helm, text):
    chart = cluster.chart("apps/web", {"text.yaml": TEXT, "web.yaml": web(text="{{ .Values.text }}")})
    deploy(cluster, text="a")
    r.helm(cluster, "upgrade", "web", chart, "--set", f"text={text}")
    assert any("revision 2 of the Helm release" in drift["message"] for drift in cluster.diff().warnings("Drift"))
    cluster.run("status", code=1)
    cluster.apply()
    assert cluster.live(CM, "text")["data"]["text"] == "a" and r.history(cluster, "web")[-1] == (3, "deployed")
    cluster.assert_in_sync()

    uid = cluster.uid(CM, "text")
    assert set(cluster.run("destroy", "--orphan", "--only", "web", code=0).actions.values()) == {"release"}
    server_side = ["--server-side=true"] if r.helm(cluster, "version", "--short").startswith("v4") else []
    for number, flags in enumerate([server_side, []]):
        r.helm(cluster, "upgrade", "web", chart, "--set", f"text=theirs-{number}", *flags)
    live = cluster.live(CM, "text")
    assert (live["metadata"]["uid"], live["data"]["text"]) == (uid, "theirs-1") and "gitops" not in str(
        live["metadata"]["annotations"]
    )
    assert cluster.apply(code=1).holds[cluster.id(CM, "text")] == "ManagedByOtherTool"


@pytest.mark.audited
@pytest.mark.parametrize("verbs", [[], ["get", "list"]])
def test_an_account_without_rights_on_secrets_is_refused_before_any_write(cluster, verbs):
    chart = cluster.chart("web", {"text.yaml": TEXT}, {"text": "a"})
    r.limit_rights(cluster, verbs)
    with cluster.kube.audit() as requests:
        error = cluster.apply(source=chart, code=2).json["errors"][0]["message"]
    assert "get, list, create, patch and delete Secrets" in error and writes(requests) == []


def test_a_diff_that_cannot_read_secrets_compares_the_charts_that_it_can(cluster):
    cluster.chart("apps/plain", {"text.yaml": TEXT}, {"text": "a"})
    cluster.chart("apps/flags", {"flags.yaml": FLAGS})
    cluster.set(o.app("plain"), o.app("flags"))
    cluster.apply()
    r.limit_rights(cluster, [])
    ran = cluster.diff()
    assert ran.actions == {} and [w["message"][:9] for w in ran.warnings("NotExpanded")] == ["App flags"]
    cluster.write("apps/plain/values.yaml", {"text": "b"})
    assert cluster.diff().fields(cluster.id(CM, "text")) == {"data.text": ("a", "b")}


def test_a_release_that_is_too_large_is_refused_by_name(cluster):
    chart = cluster.chart("web", {"text.yaml": TEXT}, {"text": "a"})
    cluster.write("web/files/noise", os.urandom(2**20))
    assert f"the Helm release {cluster.name}/web is too large" in cluster.apply(source=chart, code=2).out
    assert cluster.names(CM) == set()


def test_a_release_holds_what_its_app_does_to_the_chart(cluster, helm):
    argo = {"apiVersion": "v1", "kind": "ConfigMap"}
    argo["metadata"] = {"generateName": "sync-", "annotations": {"argocd.argoproj.io/hook": "PreSync"}}
    cluster.chart("apps/web", {"text.yaml": TEXT, "gone.yaml": o.config_map("gone"), "argo.yaml": argo}, {"text": "a"})
    for name in ("on", "off"):
        cluster.chart(f"apps/web/charts/{name}", {})
        cluster.write(f"apps/web/charts/{name}/crds/crd.yaml", o.crd(f"{name}.{cluster.group}"))
    cluster.chart(
        "apps/web",
        {},
        {"text": "a", "off": {"enabled": False}},
        dependencies=[{"name": "off", "version": "1.0.0", "condition": "off.enabled"}],
    )
    patch = {"patch": json.dumps(o.config_map("text", {"patched": "yes"}))}
    settings = {"commonMetadata": {"labels": {"team": "a"}}, "omit": ["ConfigMap/*/gone"]}
    cluster.set(o.app("web", postRenderers=[{"patches": [patch]}], **settings))
    crds = [id for id in cluster.apply().actions if id.startswith("Custom")]
    assert crds == [f"CustomResourceDefinition.apiextensions.k8s.io/widgets.on.{cluster.group}"]
    manifest = r.helm(cluster, "get", "manifest", "web")
    assert "patched" in manifest and "team: a" in manifest and "gone" not in manifest and "widgets" not in manifest
    cluster.assert_in_sync()


def test_two_apps_cannot_share_a_release_but_one_apps_charts_can_share_a_name(cluster):
    for name in "ab":
        cluster.chart(f"apps/web/{name}", {"a.yaml": o.templated(name, release=".Release.Name")})
    deploy(cluster)
    assert [cluster.live(CM, name)["data"]["release"] for name in "ab"] == ["web", "web"]
    assert len(r.release_secrets(cluster)) == 2
    cluster.set(*(o.app(name, {"path": f"apps/web/{name}"}, releaseName="web") for name in "ab"))
    assert "Give one another releaseName" in cluster.apply(code=1).out


def test_a_saved_plan_applies_although_a_job_has_a_random_name(cluster, tmp_path):
    cluster.chart("web", {"job.yaml": r.plain_job("run-{{ randAlpha 6 | lower }}"), "login.yaml": LOGIN})
    cluster.diff("--out", tmp_path / "plan")
    cluster.apply("--plan", tmp_path / "plan")
    assert len(cluster.names("Job.batch")) == 1
    cluster.assert_in_sync()


def test_a_watcher_follows_lookups_and_undoes_a_helm_upgrade_without_looping(cluster):
    cluster.kube.create(o.config_map("upstream", {"host": "one"}, namespace=cluster.name))
    host = '(lookup "v1" "ConfigMap" .Release.Namespace "upstream").data.host'
    login = r.kept_by_lookup("login") + r.secret("login", password="$password")
    hook = r.hook_job("both", "pre-install,post-install")
    chart = cluster.chart("apps/web", {"a.yaml": o.templated("a", host=host), "login.yaml": login, "both.yaml": hook})
    commit = cluster.committed(o.app("web"))
    with r.jobs_ending(cluster.kube, cluster.name) as ended, Watching(cluster) as watch:

        def is_at(number):
            return len(r.release_secrets(cluster)) == number and r.history(cluster, "web")[-1] == (number, "deployed")

        watch.applies(commit)
        watch.until(lambda: is_at(1))
        password = r.secret_data(cluster, "login")
        cluster.kube.patch(cluster.id(CM, "upstream"), {"data": {"unread": "x"}})
        cluster.kube.patch(cluster.id(CM, "upstream"), {"data": {"host": "two"}})
        watch.until(lambda: is_at(2) and cluster.live(CM, "a")["data"]["host"] == "two")
        r.helm(cluster, "upgrade", "web", chart, "--set", "x=1")
        watch.until(lambda: is_at(4))
        watch.pushes(o.app("web", values={"unused": 1}))
        watch.until(lambda: is_at(5))
        watch.pushes(o.app("web", values={"unused": 1}), o.config_map("other"))
        assert is_at(5) and r.secret_data(cluster, "login") == password and len(ended) == 2


@pytest.mark.audited
def test_a_review_and_render_write_no_release_and_reach_no_cluster(cluster):
    cluster.chart("web", {"a.yaml": o.templated("a", names='lookup "v1" "Namespace" "" "" | toJson')})
    cluster.commit()
    cluster.write("web/templates/b.yaml", o.config_map("b"))
    with cluster.kube.audit() as requests:
        ran = run("diff", cluster.path, "--base", "main", "-o", "json", code=1)
    assert requests == [] and "Namespace/*" in ran.warnings("Unchecked")[0]["message"]


def test_an_empty_map_survives_the_adoption_of_what_the_server_filled_into_it(cluster):
    spec = {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {}}}
    cluster.kube.create(o.stateful_set("db", spec, namespace=cluster.name), "helm")
    cluster.set(o.stateful_set("db", spec))
    cluster.apply("--adopt")
    assert cluster.live("StatefulSet.apps", "db")["spec"]["updateStrategy"]["rollingUpdate"]["partition"] == 0
    cluster.assert_in_sync()


def test_what_helm_adds_by_hand_is_removed_even_in_a_rollback_to_its_own_revision(cluster, helm):
    chart = cluster.chart("apps/web", {"a.yaml": o.templated("a", a="1") + "{{ if .Values.debug }}  b: x{{ end }}"})
    r.helm(cluster, "install", "web", chart, "--set", "debug=1")
    deploy(cluster, 0, "--adopt")
    for command in (["upgrade", "web", chart, "--set", "debug=1"], ["rollback", "web", "1"]):
        r.helm(cluster, *command)
        assert any("made outside Git" in drift["message"] for drift in cluster.diff().warnings("Drift"))
        cluster.apply()
        assert cluster.live(CM, "a")["data"] == {"a": "1"}


def test_a_helm_upgrade_that_is_still_running_is_left_alone(cluster):
    chart = cluster.chart("apps/web", {"text.yaml": TEXT})
    deploy(cluster, text="a")
    r.helm(cluster, "upgrade", "web", chart, "--set", "text=b")
    pending = {"metadata": {"labels": {"status": "pending-upgrade"}}}
    cluster.kube.patch(cluster.id("Secret", "sh.helm.release.v1.web.v2"), pending)
    assert set(cluster.apply(code=1).holds.values()) == {"ReleaseChanged"}
    cluster.apply("--adopt")
    assert cluster.live(CM, "text")["data"] == {"text": "a"}


def test_adopting_keeps_a_dropped_secret_while_its_claim_stays(cluster):
    database = f"{{{{ if .Values.db }}}}{LOGIN}---\n{json.dumps(o.claim('data'))}{{{{ end }}}}"
    r.helm(cluster, "install", "web", cluster.chart("apps/web", {"a.yaml": TEXT, "db.yaml": database}), "--set", "db=1")
    assert deploy(cluster, 1, "--adopt", text="a").holds[cluster.id("Secret", "login")] == "GuardedKind"
    cluster.apply(code=None)
    assert cluster.live("Secret", "login")


def test_a_rename_that_changes_only_the_release_name_is_held(cluster):
    cluster.chart("apps/web", {"a.yaml": o.config_map("a")})
    deploy(cluster)
    cluster.set(o.app("shop", {"path": "apps/web"}))
    assert cluster.apply(code=1).holds == {cluster.id(CM, "a"): "ReleaseRenamed"}
    assert r.release_secrets(cluster) == {"sh.helm.release.v1.web.v1"}
    cluster.apply("--allow-delete")
    assert r.release_secrets(cluster) == {"sh.helm.release.v1.shop.v1"}


def test_a_call_with_too_many_arguments_is_refused_as_helm_refuses_it(cluster):
    cluster.chart("web", {"a.yaml": o.templated("a", key="randAlpha 5 6")})
    assert "wrong number of args for randAlpha" in cluster.diff(code=2).err


def test_a_chart_that_leaves_the_source_does_not_skip_its_delete_hook_unasked(cluster):
    cluster.chart("web", {"a.yaml": o.config_map("a"), "backup.yaml": r.hook_job("backup", "pre-delete")})
    cluster.set(o.config_map("other"), o.config_map("gone"))
    cluster.apply()
    shutil.rmtree(cluster.path / "web")
    cluster.set(o.config_map("other"))
    for _ in range(2):
        assert cluster.apply(code=1).holds == {cluster.id(CM, "a"): "HookNotRun"}
    cluster.apply("--allow-delete")
    cluster.assert_in_sync()
    assert cluster.names(CM) == {"other"} and not r.release_secrets(cluster)


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_crds_of_a_library_are_applied_if_it_is_enabled(cluster, helm, is_enabled):
    dependency = {"name": "lib", "version": "1.0.0", "condition": "lib.enabled"}
    cluster.chart("web", {"a.yaml": o.config_map("a")}, {"lib": {"enabled": is_enabled}}, dependencies=[dependency])
    cluster.chart("web/charts/lib", {}, type="library")
    cluster.write("web/charts/lib/crds/widget.yaml", o.crd(cluster.group))
    assert any(id.startswith("CustomResourceDefinition") for id in cluster.apply().actions) == is_enabled


@pytest.mark.parametrize("use", ["len .Values.text", ".Values.text"])
def test_a_chart_never_sees_a_rewritten_value(cluster, use):
    chart = {"a.yaml": o.templated("a", run="tpl .Values.text .", text=use)}
    cluster.chart("web", chart, {"text": "{{ randAlpha 9 }}"})
    assert "cannot be kept" in cluster.apply(code=2).err
    cluster.chart("web", chart, {"text": "{{ now }}"})
    cluster.apply()
    assert cluster.live(CM, "a")["data"]["text"] == ("9" if use.startswith("len") else "{{ now }}")


def test_a_release_in_the_form_that_flux_stores_is_adopted_as_it_is(cluster):
    """Flux adds a digest to the chart's version and its own labels to each object."""
    labels = {"helm.toolkit.fluxcd.io/name": "web", "helm.toolkit.fluxcd.io/namespace": cluster.name}
    chart = cluster.chart("apps/web", {"login.yaml": LOGIN, "web.yaml": web(sum=CHECKSUM)}, version="1.0.0+0a1b2c3d")
    r.helm(cluster, "install", "web", chart)
    for kind, name in (("Secret", "login"), ("Deployment.apps", "web")):
        cluster.kube.patch(cluster.id(kind, name), {"metadata": {"labels": labels}})
    stored = cluster.live("Secret", "sh.helm.release.v1.web.v1")
    release = release_format.unpack(base64.b64decode(stored["data"]["release"]), dict)
    manifests = [each for each in yaml.safe_load_all(release["manifest"]) if each]
    for manifest in manifests:
        manifest["metadata"].setdefault("labels", {}).update(labels)
    body = release_format.pack(release | {"manifest": yaml.safe_dump_all(manifests)})
    cluster.kube.patch(cluster.id("Secret", "sh.helm.release.v1.web.v1"), {"stringData": {"release": body.decode()}})
    before = r.secret_data(cluster, "login"), cluster.live("Deployment.apps", "web")["spec"]
    cluster.chart("apps/web", {})
    deploy(cluster, 0, "--adopt")
    assert (r.secret_data(cluster, "login"), cluster.live("Deployment.apps", "web")["spec"]) == before
    assert r.history(cluster, "web") == [(1, "deployed")]
    cluster.assert_in_sync()
