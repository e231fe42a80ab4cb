"""A Flux repository, deployed from its entry point."""

import json
import shutil

import pytest

from gitops import api
from tests.support import compat as f
from tests.support import objects as o
from tests.support import releases
from tests.support.deploying import CM
from tests.support.kube import eventually
from tests.support.watching import Watching
from tests.support.workspace import call, run

STUCK = o.deployment("stuck", {"replicas": 1})
WEB = {"all.yaml": f.SHOWN}


def test_objects_get_their_kustomizations_settings_and_no_flux_object_is_applied(live):
    f.bootstrap(live)
    live.declare(live.kustomization("a", namePrefix="x-", postBuild={"substitute": {"V": "1"}}))
    live.write("a/all.yaml", o.config_map("a", {"key": "v${V}"}))
    ran = live.apply()
    assert ran.actions == {live.id(CM, "x-a"): "create"} and live.data("x-a") == {"key": "v1"}
    assert ran.json["changes"][0]["app"] == "Kustomization/flux-system/a"
    live.assert_in_sync()


@pytest.mark.parametrize("given", ["prod", "./clusters/prod/", "clusters/prod/all.yaml"])
def test_the_entry_point_is_a_name_a_folder_or_a_file(local, given):
    local.declare(local.kustomization("a"))
    local.maps("a", "a")
    local.apply("--entry-point", given)
    assert local.names(CM) == {"a"}
    assert "These are: clusters/prod" in local.apply("--entry-point", "stage", code=2).err


def test_a_project_is_not_emptied_by_a_run_with_no_entry_point_or_another(local):
    local.declare(local.kustomization("a"))
    local.write("clusters/test/all.yaml", local.kustomization("b"))
    local.maps("a", "a")
    local.maps("b", "b")
    local.apply()
    assert local.diff("--entry-point", "clusters/test").holds == {local.id(CM, "a"): "OtherSource"}
    local.configure()
    assert "--entry-point clusters/prod" in local.apply(code=2).err


def test_init_remembers_the_entry_point(folder):
    folder.write("clusters/prod/a.yaml", f.kustomization("a", "./a", targetNamespace="shop"))
    folder.write("a/a.yaml", o.config_map("a"))
    assert "--entry-point clusters/prod" in run("apply", folder.path, code=2).err
    run("init", folder.path, "--entry-point", "clusters/prod", code=0)
    assert run("apply", folder.path, "-o", "json", code=0).actions == {"ConfigMap/shop/a": "create"}


@pytest.mark.parametrize(
    ("spec", "after_prune", "after_removal"),
    [
        ({}, {"a"}, set()),
        ({"prune": False}, {"a", "old"}, {"a", "old"}),
        ({"deletionPolicy": "Orphan"}, {"a"}, {"a"}),
        ({"prune": False, "deletionPolicy": "Delete"}, {"a", "old"}, set()),
    ],
)
def test_prune_and_deletion_policy(local, spec, after_prune, after_removal):
    local.declare(local.kustomization("a", **spec), other := local.kustomization("b"))
    local.maps("a", "a", "old")
    local.maps("b", "b")
    local.apply()
    local.maps("a", "a")
    local.apply()
    assert local.names(CM) - {"b"} == after_prune
    local.declare(other)
    local.apply()
    assert local.names(CM) - {"b"} == after_removal


@pytest.mark.parametrize("spec", [{"prune": False}, {"deletionPolicy": "Orphan"}, {"suspend": True}])
def test_a_child_outlives_a_parent_that_would_not_delete_it(local, spec):
    local.declare(local.kustomization("parent", targetNamespace=None), other := local.kustomization("b"))
    local.write("parent/all.yaml", local.kustomization("a"))
    local.maps("a", "a")
    local.maps("b", "b")
    local.apply()
    local.declare(local.kustomization("parent", targetNamespace=None, **spec), other)
    local.apply()
    local.declare(other)
    local.apply()
    assert local.names(CM) == {"a", "b"}


def test_a_child_that_leaves_a_parent_without_pruning_stays(local):
    local.declare(local.kustomization("parent", targetNamespace=None, prune=False))
    local.write("parent/all.yaml", local.kustomization("a"), local.kustomization("b"))
    local.maps("a", "a")
    local.maps("b", "b")
    local.apply()
    local.write("parent/all.yaml", local.kustomization("b"))
    assert "flux-system/a has left Git" in local.apply().warnings("NotPruned")[0]["message"]
    local.declare(local.kustomization("parent", targetNamespace=None))
    assert local.apply().actions == {local.id(CM, "a"): "delete"}


def test_a_suspended_parent_freezes_its_childrens_specs_but_not_their_folders(local):
    local.declare(local.kustomization("parent", targetNamespace=None))
    local.write("parent/all.yaml", local.kustomization("a"), local.kustomization("b"))
    local.maps("a", "a")
    local.maps("b", "b")
    local.apply()
    local.declare(local.kustomization("parent", targetNamespace=None, suspend=True))
    local.write("parent/all.yaml", local.kustomization("a"), local.kustomization("b", namePrefix="x-"))
    local.maps("a", "a", "new")
    ran = local.apply()
    assert ran.actions == {local.id(CM, "new"): "create"} and "flux-system/b" in ran.warnings("Suspended")[0]["message"]
    local.declare(local.kustomization("parent", targetNamespace=None))
    local.apply()
    assert local.names(CM) == {"a", "new", "x-b"}


@pytest.mark.parametrize("text", ["kind: [", "404: Not Found"])
def test_a_broken_parent_prunes_no_child(local, text):
    local.declare(local.kustomization("parent", targetNamespace=None))
    local.write("parent/all.yaml", local.kustomization("a"))
    local.maps("a", "a")
    local.apply()
    local.write("parent/all.yaml", text)
    assert local.apply("--allow-delete", code=1).actions == {} and local.names(CM) == {"a"}


@pytest.mark.parametrize(
    ("spec", "waits"),
    [
        ({}, False),
        ({"wait": True}, True),
        ({"healthChecks": [{"kind": "Deployment", "name": "stuck"}]}, True),
        ({"healthChecks": [{"kind": "Deployment", "name": "made-by-an-operator"}]}, True),
        ({"healthChecks": [{"kind": "Deployment", "name": "fine"}]}, False),
    ],
)
def test_depends_on_waits_only_for_what_flux_would_check(live, spec, waits):
    spec = json.loads(json.dumps(spec).replace('"name"', f'"namespace": "{live.name}", "name"'))
    infra = live.kustomization("infra", timeout="2s", **spec)
    live.declare(live.kustomization("a", dependsOn=[{"name": "infra"}], timeout="2s"), infra)
    live.write("infra/all.yaml", STUCK, o.deployment("fine"))
    live.maps("a", "a")
    live.apply("--timeout", "2s", code=int(waits))
    assert live.names(CM) == (set() if waits else {"a"})


def test_a_kustomization_that_waits_is_ready_only_with_its_releases(live):
    live.chart("charts/web", {"all.yaml": json.dumps(STUCK)})
    live.write("infra/all.yaml", live.release("web", timeout="1s"))
    live.declare(live.kustomization("infra", wait=True), live.kustomization("a", dependsOn=[{"name": "infra"}]))
    live.maps("a", "a")
    assert live.apply(code=1).results[live.id(CM, "a")] == "skipped"


def test_a_missing_dependency_and_a_cycle_fail_only_those_apps(local):
    needs = {"a": "gone", "b": "c", "c": "b"}
    waiting = (local.kustomization(name, dependsOn=[{"name": other}]) for name, other in needs.items())
    local.declare(*waiting, local.kustomization("d"))
    for name in "abcd":
        local.maps(name, name)
    errors = local.errors(local.apply(code=1))
    assert local.names(CM) == {"d"} and "flux-system/gone" in errors and "cycle" in errors


def test_force_replaces_and_drift_rules_are_obeyed(live):
    ignore = [{"paths": ["/data/free"], "target": {"kind": "ConfigMap", "name": "a|b"}}]
    live.declare(live.kustomization("a", force=True, ignore=ignore))
    live.write("a/all.yaml", o.deployment("web"), o.config_map("a", {"free": "1", "key": "1"}))
    live.apply()
    live.edit("a", free="2", key="2")
    live.write("a/all.yaml", o.deployment("web", app="other"), o.config_map("a", {"free": "1", "key": "1"}))
    assert live.apply().actions[live.id("Deployment.apps", "web")] == "replace"
    assert live.data("a") == {"free": "2", "key": "1"}
    live.write("a/all.yaml", o.deployment("web", app="other"), o.config_map("a", {"free": "3", "key": "1"}))
    live.apply()
    assert live.data("a")["free"] == "3"


def test_variables_and_values_come_from_the_cluster_and_stay_secret(live):
    live.kube.create(o.secret("vars", {"TOKEN": "hunter2-hunter2"}, namespace=live.name))
    variables = {
        "substituteFrom": [{"kind": "Secret", "name": "vars"}, {"kind": "Secret", "name": "no", "optional": True}]
    }
    parent = live.kustomization("a", postBuild=variables) | {"metadata": {"name": "a", "namespace": live.name}}
    parent["spec"]["sourceRef"]["namespace"] = "flux-system"
    live.declare(parent)
    live.chart("charts/web", WEB)
    values = {
        "values": {"a": "${TOKEN}"},
        "valuesFrom": [{"kind": "Secret", "name": "vars", "valuesKey": "TOKEN", "targetPath": "b"}],
    }
    live.write("a/all.yaml", live.release("web", **values), o.config_map("plain", {"key": "${TOKEN}"}))
    outputs = [live.diff(output="text"), live.apply(), live.run("render", code=0), live.run("status", code=0)]
    assert f.values_of(live.live(CM, "web")) == {"a": "hunter2-hunter2", "b": "hunter2-hunter2"}
    assert not any("hunter2" in ran.out + ran.err for ran in outputs)
    live.kube.delete(live.id("Secret", "vars"))
    assert "neither Git nor the cluster" in live.errors(live.apply(code=1))
    assert live.data("plain") == {"key": "hunter2-hunter2"}


def test_a_kustomization_may_deploy_its_own_variables(local):
    variables = {"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]}
    local.declare(local.kustomization("a", targetNamespace=None, postBuild=variables))
    given = o.config_map("vars", {"V": "x"}, namespace="flux-system")
    local.write("a/all.yaml", given, o.config_map("a", {"key": "${V}"}, namespace=local.name))
    local.apply()
    assert local.data("a") == {"key": "x"}


def test_chained_values_work_in_any_order(local):
    template = o.config_map("{{ .Release.Name }}", {"values.yaml": "count: {{ add1 .Values.count }}"})
    local.chart("charts/web", {"all.yaml": json.dumps(template)}, {"count": 0})
    chain = [local.release(a, valuesFrom=[{"kind": CM, "name": b}]) for a, b in ("ab", "bc", "cd")]
    local.declare(*chain, local.release("d"))
    local.apply()
    assert local.data("a") == {"values.yaml": "count: 4"}


def test_a_decryption_secret_has_the_key(live, seal, tmp_path):
    decryption = {"provider": "sops", "secretRef": {"name": "keys"}}
    parent = live.kustomization("a", decryption=decryption) | {"metadata": {"name": "a", "namespace": live.name}}
    live.declare(parent)
    seal(live.write("a/all.yaml", o.secret("a", {"key": "open"})), "--encrypted-regex", "^stringData$")
    seal.lose_key()
    assert "no key here" in live.errors(live.apply(code=1))
    live.kube.create(o.secret("keys", {"one.agekey": (tmp_path / "age.key").read_text()}, namespace=live.name))
    live.apply()
    assert releases.secret_data(live, "a") == {"key": "open"}


def test_a_decryption_secret_may_have_a_pgp_key(local, gpg, monkeypatch, tmp_path):
    fingerprint = gpg("ops")
    file = local.write("a/all.yaml", o.secret("a", {"key": "open"}))
    call("sops", "encrypt", "--in-place", "--pgp", fingerprint, "--encrypted-regex", "^stringData$", file)
    keys = o.secret("keys", {"ops.asc": call("gpg", "--export-secret-keys", "--armor")}, namespace="flux-system")
    monkeypatch.setenv("GNUPGHOME", str(tmp_path / "none"))
    local.declare(keys, local.kustomization("a", decryption={"provider": "sops", "secretRef": {"name": "keys"}}))
    (secret,) = (each for each in api.load(local.path) if each.id.name == "a")
    assert secret.manifest["data"] == {"key": "b3Blbg=="}


def test_a_source_secret_logs_in(live, web):
    source = f.serve(web, ("web", "1.0.0")) | {"metadata": {"name": "charts", "namespace": live.name}}
    source["spec"]["secretRef"], web.login = {"name": "login"}, "ops:s3cret"
    release = live.release("web", path=None)
    del release["spec"]["chart"]["spec"]["sourceRef"]["namespace"]
    live.declare(source, release)
    assert "401" in live.errors(live.apply(code=1))
    live.kube.create(o.secret("login", {"username": "ops", "password": "s3cret"}, namespace=live.name))
    live.apply()
    assert live.data("web")["version"] == "1.0.0"


def test_a_release_is_stored_where_flux_stores_it_and_is_continued(live):
    live.kube.create(o.namespace(target := f"{live.name}-target"))
    chart, name = live.chart("charts/web", WEB), f"{target}-web"
    releases.helm(live, "install", name, chart, namespace=target)
    stored = live.kube.get(f"Secret/{target}/sh.helm.release.v1.{name}.v1")
    live.kube.create(
        stored | {"metadata": {key: stored["metadata"][key] for key in ("name", "labels")} | {"namespace": live.name}}
    )
    live.kube.delete(f"Secret/{target}/sh.helm.release.v1.{name}.v1")
    live.declare(live.release("web", targetNamespace=target))
    live.apply("--adopt")
    live.declare(live.release("web", targetNamespace=target, values={"a": 1}))
    live.apply()
    assert releases.history(live, name) == [(1, "superseded"), (2, "deployed")]
    meta = live.get(f"ConfigMap/{target}/{name}")["metadata"]
    assert meta["annotations"]["meta.helm.sh/release-namespace"] == target
    assert json.loads(releases.helm(live, "status", name, "-o", "json"))["namespace"] == target
    live.assert_in_sync()


def test_a_move_to_another_repository_is_no_reinstall_but_another_name_is(live):
    for folder in ("charts/web", "other/web"):
        live.chart(folder, {**WEB, "claim.yaml": json.dumps(o.claim("data"))})
    never_waits = {"install": {"disableWait": True}, "upgrade": {"disableWait": True}}
    live.declare(live.release("web", **never_waits))
    live.apply()
    live.declare(live.release("web", "other/web", values={"a": 1}, **never_waits))
    live.apply()
    assert releases.history(live, "web")[-1] == (2, "deployed")
    live.declare(live.release("web", "other/web", releaseName="new", **never_waits))
    assert live.diff().warnings("Reinstall")


def test_a_chart_in_git_needs_a_new_version_unless_it_follows_revisions(live):
    def write(text, version="1.0.0"):
        live.chart("charts/web", {"all.yaml": f"{f.SHOWN}  text: {text}\n"}, version=version)
        return live.commit()

    follower = live.release("follower")
    follower["spec"]["chart"]["spec"]["reconcileStrategy"] = "Revision"
    live.declare(live.release("web"), follower)
    write("old")
    live.apply()
    commit = write("new")
    live.apply()
    assert live.data("web")["text"] == "old"
    assert (live.data("follower")["text"], live.data("follower")["version"]) == ("new", f"1.0.0+{commit[:12]}")
    write("new", "1.0.1")
    live.apply()
    assert live.data("web")["text"] == "new"


def test_drift_in_a_release_is_repaired_only_with_drift_detection(live):
    live.chart("charts/web", WEB)
    live.declare(live.release("plain"), live.release("enabled", driftDetection={"mode": "enabled"}))
    live.apply()
    for name in ("plain", "enabled"):
        live.edit(name, version="0")
    live.apply()
    assert [live.data(name)["version"] for name in ("plain", "enabled")] == ["0", "1.0.0"]


def test_skipped_crd_upgrades_and_hooks(live):
    def write(version, kind_of_spec):
        live.chart("charts/web", {**WEB, "hook.yaml": json.dumps(hook)}, version=version)
        live.write("charts/web/crds/widget.yaml", o.crd(live.group, spec={"type": kind_of_spec}))

    hook = o.config_map("hook", {"key": "{{ .Chart.Version }}"}, notes={"helm.sh/hook": "Pre-Install,pre-upgrade"})
    live.declare(live.release("web", upgrade={"crds": "Skip", "disableHooks": True}))
    write("1.0.0", "string")
    live.apply()
    write("1.0.1", "integer")
    live.apply()
    assert "integer" not in str(live.get(f"CustomResourceDefinition.apiextensions.k8s.io/widgets.{live.group}")["spec"])
    assert (live.data("web")["version"], live.data("hook")["key"]) == ("1.0.1", "1.0.0")
    live.assert_in_sync()


def test_a_failed_upgrade_is_rolled_back_under_remediation(live):
    live.chart(
        "charts/web", {"all.yaml": json.dumps(STUCK).replace('"replicas": 1', '"replicas": {{ .Values.count }}')}
    )
    for count, code in ((0, 0), (1, 1)):
        live.declare(
            live.release("web", values={"count": count}, timeout="3s", upgrade={"remediation": {"retries": 1}})
        )
        live.commit()
        live.apply(code=code)
    assert live.live("Deployment.apps", "stuck")["spec"]["replicas"] == 0


def test_a_chart_sees_the_crds_of_another_on_the_first_apply(live):
    live.chart("charts/operator", {"crd.yaml": json.dumps(o.crd(live.group))})
    widget = (
        f'{{{{ if .Capabilities.APIVersions.Has "{live.group}/v1" }}}}{json.dumps(o.config_map("seen"))}{{{{ end }}}}'
    )
    live.chart("charts/web", {**WEB, "widget.yaml": widget})
    live.declare(live.release("web"), live.release("operator", "charts/operator"))
    live.apply()
    assert live.names(CM) == {"web", "seen"}
    live.assert_in_sync()


def test_a_chart_may_render_more_deployers(live):
    live.chart("charts/web", {**WEB, "more.yaml": json.dumps(live.kustomization("a"))})
    live.maps("a", "a")
    live.declare(live.release("web"))
    live.apply()
    assert live.names(CM) == {"a", "web"}
    live.assert_in_sync()


def test_flux_itself_is_left_out(local):
    labels = {"labels": {"app.kubernetes.io/part-of": "flux"}, "namespace": "flux-system"}
    controller = o.deployment("source-controller")
    controller["metadata"] |= labels
    alert = o.manifest("notification.toolkit.fluxcd.io/v1beta3", "Alert", "on-call", namespace="flux-system")
    operator = f.release("operator", chartRef={"kind": "OCIRepository", "name": "operator"})
    chart = f.source("OCIRepository", "operator", "oci://127.0.0.1:1/charts/flux-operator", "shop")
    crd = o.crd("source.toolkit.fluxcd.io", "Bucket")
    local.declare(o.namespace("flux-system"), controller, alert, operator, chart, crd, local.kustomization("a"))
    local.maps("a", "a")
    ran = local.apply()
    assert set(ran.actions) == {"Namespace/flux-system", local.id(CM, "a")} and "Alert" in str(
        ran.warnings("NotApplied")
    )


def test_deployers_in_an_older_inventory_are_orphaned(local):
    local.configure()
    local.declare(local.kustomization("a"), local.kustomization("gone"))
    local.apply()
    local.configure(entryPoint="clusters/prod")
    local.declare(local.kustomization("a"))
    local.maps("a", "a")
    actions = local.apply("--allow-delete").actions
    assert sorted(actions.values()) == ["create", "release", "release"]


@pytest.mark.parametrize(
    ("spec", "field", "words"),
    [
        ({"novelty": True}, "novelty", "Remove it"),
        ({"dependsOn": [{"name": "b", "readyExpr": "true"}]}, "readyExpr", "Remove it"),
        ({"sourceRef": {"kind": "GitRepository", "name": "elsewhere"}}, "sourceRef", "a guess"),
        ({"ignore": [{"paths": ["/a"], "target": {"labelSelector": "a=b"}}]}, "target:", "ignore rule"),
    ],
)
def test_what_is_not_read_fails_that_app_alone_with_its_line(local, spec, field, words):
    local.declare(local.kustomization("b"), local.kustomization("a", **spec))
    local.maps("a", "a")
    local.maps("b", "b")
    (error,) = local.apply(code=1).json["errors"]
    file, line = error["source"].split(":")
    assert field in (local.path / file).read_text().splitlines()[int(line) - 1]
    assert words in error["message"] and error["reason"] == "Unsupported" and local.names(CM) == {"b"}


def test_a_refused_app_holds_deletes_only_if_it_has_changed(local):
    local.declare(local.kustomization("a", novelty=True), local.kustomization("b"))
    local.maps("a", "a")
    local.maps("b", "b", "old", "moved")
    local.apply(code=1)
    local.maps("b", "b", "moved")
    assert local.apply(code=1).results == {local.id(CM, "old"): "done"}
    local.maps("a", "a", "moved")
    local.maps("b", "b")
    for _ in range(2):
        assert local.apply(code=1).holds == {local.id(CM, "moved"): "MayHaveMoved"}


@pytest.mark.parametrize(
    ("manifest", "spec", "words"),
    [
        (o.config_map("a"), {"targetNamespace": None}, "has no namespace"),
        (o.config_map("a", {"key": "x${TYPO}"}), {"postBuild": {"substitute": {"V": "1"}}}, "TYPO has no value"),
        (o.config_map("a"), {"postBuild": {"substituteFrom": [{"kind": CM, "name": "vars"}]}}, "not in Git"),
    ],
)
def test_what_flux_would_reject_is_not_applied(local, manifest, spec, words):
    local.declare(local.kustomization("a", **spec))
    local.write("a/all.yaml", manifest)
    ran = local.apply(code=1)
    assert words in local.errors(ran) and ran.actions == {}


def test_a_lockdown_of_flux_is_not_bypassed(local):
    instance = o.manifest("fluxcd.controlplane.io/v1", "FluxInstance", "flux", namespace="flux-system")
    local.chart("charts/web", WEB)
    local.declare(instance | {"spec": {"cluster": {"multitenant": True}}}, local.release("web"))
    assert "--no-cross-namespace-refs" in local.errors(local.apply(code=1))


def test_apps_are_named_shortly_unless_that_is_ambiguous(local):
    local.chart("charts/web", WEB)
    local.declare(local.kustomization("a"), local.kustomization("web"), local.release("web"))
    local.maps("a", "a")
    local.maps("web", "other")
    assert local.apply("--only", "a").actions == {local.id(CM, "a"): "create"}
    assert "Name one in full" in local.apply("--only", "web", code=2).err
    local.about("pause", f"HelmRelease/{local.name}/web")
    assert local.diff().holds == {local.id(CM, "web"): "Paused"}


def test_a_review_with_an_entry_point_shows_our_guards(local):
    local.declare(local.kustomization("a"))
    local.write("a/all.yaml", o.config_map("a"), o.claim("data"))
    f.propose(local)
    local.maps("a", "a")
    ran = local.review()
    assert ran.holds == {local.id("PersistentVolumeClaim", "data"): "GuardedKind"}
    assert f.statuses(ran) == {"a/all.yaml": "rendered"}


def test_a_watcher_deploys_repairs_and_removes(live):
    f.bootstrap(live)
    live.chart("charts/web", WEB)
    live.declare(live.kustomization("a"), live.kustomization("parent", targetNamespace=None))
    live.write("parent/all.yaml", live.release("web", driftDetection={"mode": "enabled"}))
    live.maps("a", "a")
    live.commit()
    with Watching(live.space, "--interval", "1s") as watcher:
        watcher.until(lambda: live.names(CM) == {"a", "web"})
        live.write("parent/all.yaml", live.release("web", driftDetection={"mode": "enabled"}, values={"a": 1}))
        live.commit()
        watcher.until(lambda: f.values_of(live.live(CM, "web")) == {"a": 1})
        live.write("parent/all.yaml", "kind: [")
        live.commit()
        watcher.until(lambda: watcher.said("error", reason="RenderFailed"))
        live.edit("web", version="0")
        watcher.until(lambda: live.data("web")["version"] == "1.0.0")
        shutil.rmtree(live.path / "parent")
        live.declare(live.kustomization("a"))
        live.commit()
        eventually(lambda: live.names(CM) == {"a"} and not releases.release_secrets(live))


@pytest.mark.parametrize(
    ("ready", "rules", "waits"), [(None, False, False), ("False", False, True), (None, True, True)]
)
def test_a_wait_covers_only_what_flux_judges(live, ready, rules, waits):
    checks = [{"apiVersion": f"{live.group}/v1", "kind": "Widget", "current": "has(status.done)"}] * rules
    objects = [o.crd(live.group), o.widget(live.group, "w"), o.service("open", {"type": "LoadBalancer"})]
    live.write("infra/all.yaml", *objects)
    live.declare(live.kustomization("infra"))
    live.apply()
    status = {"phase": "Pending", "conditions": [{"type": "Ready", "status": ready}] if ready else []}
    live.kube.patch(live.id(f"Widget.{live.group}", "w"), {"status": status}, subresource="status")
    infra = live.kustomization("infra", wait=True, timeout="1s", healthCheckExprs=checks)
    live.declare(infra, live.kustomization("a", dependsOn=[{"name": "infra"}]))
    live.maps("a", "a")
    live.apply(code=int(waits))
    assert live.names(CM) == (set() if waits else {"a"})


def test_a_saved_plan_remembers_the_entry_point(local, tmp_path):
    local.declare(local.kustomization("a"))
    local.maps("a", "a")
    local.configure()
    local.diff("--entry-point", "clusters/prod", "--out", tmp_path / "plan.json")
    assert run("apply", "--plan", tmp_path / "plan.json", "-o", "json", code=0).actions == {local.id(CM, "a"): "create"}


def test_an_unchanged_app_with_an_unknown_kind_holds_no_deletes(live):
    live.declare(live.kustomization("a"), live.kustomization("b"))
    live.write("a/all.yaml", o.widget("absent.example.com", "a"))
    live.maps("b", "b", "old")
    live.apply(code=1)
    live.maps("b", "b")
    live.apply(code=1)
    assert live.names(CM) == {"b"}


def parent_of_a(local, **spec):
    local.declare(local.kustomization("parent", targetNamespace=None, **spec), local.kustomization("b"))
    local.write("parent/all.yaml", local.kustomization("a"), o.config_map("own", namespace=local.name))
    local.maps("a", "a")
    local.maps("b", "b")


@pytest.mark.parametrize(
    "typo",
    [
        {"kind": "Kustomisation"},
        {"apiVersion": "kustomise.toolkit.fluxcd.io/v1"},
        {"apiVersion": "kustomize.toolkit.fluxcd.oi/v1"},
    ],
)
def test_a_misspelt_deployer_deletes_nothing(local, typo):
    parent_of_a(local)
    local.apply()
    local.write("parent/all.yaml", local.kustomization("a") | typo, o.config_map("own", namespace=local.name))
    ran = local.apply("--allow-delete", code=1)
    assert "has no kind" in local.errors(ran) and ran.actions == {}


def test_lost_variables_delete_no_child(live):
    parent_of_a(live, postBuild={"substituteFrom": [{"kind": CM, "name": "absent"}]})
    live.declare(live.kustomization("parent", targetNamespace=None))
    live.apply()
    parent_of_a(live, postBuild={"substituteFrom": [{"kind": CM, "name": "absent"}]})
    live.apply("--allow-delete", code=1)
    assert live.names(CM) == {"own", "a", "b"}
    rows = {row["app"]: row for row in live.run("status", code=1).json["apps"]}
    assert (
        not rows["Kustomization/flux-system/a"]["suspended"]
        and "parent failed" in rows["Kustomization/flux-system/a"]["message"]
    )


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"prune": "false"}, "spec.prune must be true or false"),
        ({"prune": None}, "spec.prune is required"),
        ({"deletionPolicy": "orphan"}, "must be one of"),
        ({"kubeConfig": {"secretRef": "edge"}}, "kubeConfig"),
        ({"kubeConfig": {"secretRef": {"nmae": "edge"}}}, "Did you mean name?"),
        ({"dependsOn": ["b"]}, "spec.dependsOn[0] must be a mapping"),
        ({"postBuild": {"substituteFrom": {"kind": CM, "name": "x"}}}, "must be a list"),
    ],
)
def test_a_malformed_field_fails_that_app_alone(local, spec, words):
    local.declare(local.kustomization("a", **spec), local.kustomization("b"))
    local.maps("a", "a")
    local.maps("b", "b")
    assert words in local.errors(local.apply(code=1)) and local.names(CM) == {"b"}


def test_a_live_secret_stays_out_of_a_childs_errors_and_addresses(live):
    secret = o.secret("vars", {"PW": "hunter2SECRET"}, namespace=live.name)
    live.kube.create(secret)
    parent = live.kustomization(
        "parent", targetNamespace=None, postBuild={"substituteFrom": [{"kind": "Secret", "name": "vars"}]}
    )
    parent["metadata"]["namespace"] = live.name
    parent["spec"]["sourceRef"]["namespace"] = "flux-system"
    live.declare(parent)
    patch = {"target": {"kind": CM}, "patch": "[{op: nonsense, path: /data/z, value: ${PW}}]"}
    children = live.kustomization("a", patches=[patch]), live.kustomization("b", path="./${PW}")
    charts = f.source("HelmRepository", "charts", "http://127.0.0.1:1/${PW}")
    live.write("parent/all.yaml", *children, charts, live.release("web", path=None))
    live.maps("a", "a")
    ran = live.apply(code=1)
    assert len(ran.json["errors"]) == 3 and "a secret value in the url" in live.errors(ran)
    stored = json.dumps(live.kube.list(CM, "gitops-system"))
    assert "hunter2" not in ran.out + ran.err + stored + live.run("history").out


def test_a_health_check_on_another_object_counts(live):
    check = {"kind": "Deployment", "name": "absent", "namespace": live.name}
    live.declare(live.kustomization("a", healthChecks=[check], timeout="1s"))
    live.maps("a", "a")
    assert "timed out after 1s" in live.errors(live.apply(code=1))
    assert live.run("status", code=1).json["apps"][0]["health"] == "Missing"


def test_a_deleted_object_that_is_not_repaired_fails_at_once(live):
    live.chart("charts/web", WEB)
    live.declare(live.release("web"))
    live.apply()
    live.kube.delete(live.id(CM, "web"))
    assert "--self-heal" in live.errors(live.apply(code=1))


def test_a_dependency_that_is_suspended_blocks_until_it_has_been_applied(local):
    waiting = local.kustomization("b", dependsOn=[{"name": "a"}])
    local.maps("a", "a")
    local.maps("b", "b")
    local.declare(local.kustomization("a", suspend=True), waiting)
    assert local.apply(code=1).holds == {local.id(CM, "b"): "Blocked"}
    local.declare(local.kustomization("a"), waiting)
    local.apply()
    local.declare(local.kustomization("a", suspend=True), waiting)
    local.maps("b", "b", "more")
    local.apply()


def test_a_suspended_app_with_a_deleted_object_is_not_healthy(live):
    live.declare(live.kustomization("a"))
    live.maps("a", "a")
    live.apply()
    live.declare(live.kustomization("a", suspend=True))
    live.run("status", code=0)
    live.kube.delete(live.id(CM, "a"))
    assert live.run("status", code=1).json["apps"][0]["health"] == "Missing"


def test_no_pruning_in_the_settings_keeps_removed_deployers(local):
    local.configure(entryPoint="clusters/prod", prune=False)
    parent_of_a(local)
    local.apply()
    local.declare(local.kustomization("b"))
    assert local.apply().actions == {}


def test_a_release_that_is_renamed_and_suspended_at_once_is_kept(live):
    live.chart("charts/web", WEB)
    live.declare(live.release("web"))
    live.apply()
    live.declare(live.release("other", releaseName="web", suspend=True))
    assert live.diff().holds == {live.id(CM, "web"): "MayHaveMoved"}


def test_a_child_with_variables_of_the_cluster_is_not_converted(folder):
    variables = {"substituteFrom": [{"kind": CM, "name": "vars"}]}
    folder.write("clusters/prod/a.yaml", f.kustomization("parent", "./parent", postBuild=variables))
    folder.write("parent/a.yaml", f.kustomization("a", "./a", targetNamespace="${NAMESPACE:=test}"))
    folder.write("a/a.yaml", o.config_map("a"))
    assert "flux-system/a: not converted" in run("init", folder.path, "--from", "flux", code=0).out
    assert "test" not in (folder.path / "gitops-apps.yaml").read_text()
