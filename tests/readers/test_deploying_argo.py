"""An Argo CD repository, deployed from its entry point."""

import base64
import json

import pytest

from tests.support import compat as f
from tests.support import objects as o
from tests.support import releases
from tests.support.deploying import AUTOMATED, CM
from tests.support.fleet import kubeconfig
from tests.support.watching import Watching

WAVE = "argocd.argoproj.io/sync-wave"
EVERYTHING = {
    "sourceRepos": ["*"],
    "destinations": [{"server": "*", "namespace": "*"}],
    "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
}


def project(name, **spec):
    return o.manifest("argoproj.io/v1alpha1", "AppProject", name, namespace="argocd", spec=EVERYTHING | spec)


def with_options(*options):
    return AUTOMATED | {"syncOptions": list(options)}


@pytest.mark.parametrize(
    ("settings", "after_prune", "after_removal"),
    [
        ({}, {"a"}, set()),
        ({"cascades": False}, {"a"}, {"a"}),
        ({"syncPolicy": {"automated": {}}}, {"a", "old"}, set()),
        ({"syncPolicy": with_options("Prune=confirm", "Delete=confirm")}, {"a", "old"}, {"a", "old"}),
    ],
)
def test_prune_and_the_finalizer(local, settings, after_prune, after_removal):
    local.declare(local.application("a", **settings), other := local.application("b"))
    local.maps("a", "a", "old")
    local.maps("b", "b")
    local.apply()
    local.maps("a", "a")
    local.apply(code=None)
    assert local.names(CM) - {"b"} == after_prune
    local.declare(other)
    local.apply(code=None)
    assert local.names(CM) - {"b"} == after_removal


def test_a_crd_is_never_deleted(local):
    local.declare(local.application("a"))
    local.write("a/all.yaml", o.config_map("a"), o.crd(local.group))
    local.apply()
    local.maps("a", "a")
    assert list(local.apply("--allow-delete").actions.values()) == ["release"]


def test_a_parent_that_renders_nothing_deletes_no_child(local):
    local.declare(local.application("parent"))
    local.write("parent/all.yaml", local.application("a"))
    local.maps("a", "a")
    local.apply()
    local.write("parent/all.yaml", "")
    assert local.apply(code=1).holds == {local.id(CM, "a"): "EmptySource"}


def test_manual_sync_waits_for_approval(local):
    local.declare(local.application("example.a", {"path": "a"}, syncPolicy={}))
    local.maps("a", "a")
    local.commit()
    assert local.diff().holds == {local.id(CM, "a"): "Approval"}
    local.about("approve", "example.a")
    local.apply()
    assert local.names(CM) == {"a"}


def test_a_manual_parent_gates_its_childrens_specs_but_not_their_folders(local):
    local.declare(local.application("parent", syncPolicy={}))
    local.write("parent/all.yaml", local.application("a"))
    local.maps("a", "a")
    local.maps("b", "b")
    local.commit()
    assert local.diff().holds == {local.id(CM, "a"): "Approval"}
    local.about("approve", "parent")
    local.apply()
    local.maps("a", "a", "new")
    local.commit()
    assert local.apply().results == {local.id(CM, "new"): "done"}
    local.write("parent/all.yaml", local.application("a", {"path": "b"}))
    local.commit()
    for _ in range(2):
        assert set(local.apply(code=None).holds.values()) == {"Approval"}
    assert local.names(CM) == {"a", "new"}


def test_waves_order_applications_and_their_parents_objects(live):
    live.declare(live.application("parent"))
    own = [o.config_map(name, notes={WAVE: wave}) for name, wave in (("early", "-1"), ("late", "1"))]
    live.write("parent/all.yaml", *own, live.application("db"), live.application("web", notes={WAVE: "2"}))
    live.write("db/all.yaml", o.deployment("db", {"replicas": 1}))
    live.maps("web", "web")
    live.apply("--timeout", "2s", code=1)
    assert live.names(CM) == {"early"} and live.live("Deployment.apps", "db")
    live.write("db/all.yaml", o.deployment("db"))
    live.apply()
    assert live.names(CM) == {"early", "late", "web"}


def test_sync_windows_come_from_the_project(local):
    closed = {"kind": "deny", "schedule": "* * ? * *", "duration": "1h", "applications": ["{a,c}"]}
    local.declare(project("p", syncWindows=[closed]), *(local.application(name, project="p") for name in "ab"))
    local.maps("a", "a")
    local.maps("b", "b")
    assert local.diff().holds == {local.id(CM, "a"): "Window"}


@pytest.mark.parametrize(
    "rule",
    [
        {"jsonPointers": ["/spec/template/spec/containers/0/image"]},
        {"jqPathExpressions": ['.spec.template.spec.containers[] | select(.name == "app") | .image']},
        {"jqPathExpressions": [".spec.template.spec.containers[]?.image"], "name": "web"},
        {"managedFieldsManagers": ["updater"], "group": "*", "kind": "*"},
    ],
)
@pytest.mark.parametrize("is_respected", [True, False])
def test_ignored_differences(live, rule, is_respected):
    def image():
        return live.live("Deployment.apps", "web")["spec"]["template"]["spec"]["containers"][0]["image"]

    sync = with_options(f"RespectIgnoreDifferences={str(is_respected).lower()}")
    rules = [{"group": "apps", "kind": "Deployment", **rule}, {"kind": "Deployment", "jsonPointers": ["/spec"]}]
    live.declare(live.application("a", ignoreDifferences=rules, syncPolicy=sync))
    live.write("a/all.yaml", o.deployment("web"))
    live.apply()
    patch = {"spec": {"template": o.template("web", {"image": "app:2"})}}
    live.kube.patch(live.id("Deployment.apps", "web"), patch, "updater")
    live.assert_in_sync()
    live.write("a/all.yaml", o.deployment("web", {"minReadySeconds": 1}))
    live.apply()
    assert image() == ("app:2" if is_respected else "app:1")


def test_namespace_metadata_is_set_and_the_namespace_stays(live):
    sync = with_options("CreateNamespace=true") | {"managedNamespaceMetadata": {"labels": {"team": "a"}}}
    live.declare(live.application("a", namespace=f"{live.name}-a", syncPolicy=sync), other := live.application("b"))
    live.maps("a", "a")
    live.maps("b", "b")
    live.apply()
    live.declare(other)
    live.apply("--allow-delete")
    meta = live.get(f"Namespace/{live.name}-a")["metadata"]
    assert meta["labels"]["team"] == "a" and "deletionTimestamp" not in meta


def test_a_chart_has_no_release_no_lookup_and_hooks_on_every_sync(live):
    seen = (
        '  seen: {{ lookup "v1" "Namespace" "" "default" | len | quote }}\n  upgrade: {{ quote .Release.IsUpgrade }}\n'
    )
    hook = o.config_map("hook", {"key": "v{{ .Values.v }}"}, notes={"helm.sh/hook": "pre-install"})
    login = releases.secret("login", password="randAlphaNum 16")
    live.chart("a", {"all.yaml": f.SHOWN + seen, "hook.yaml": json.dumps(hook), "login.yaml": login})
    passwords = set()
    for version in (1, 2):
        live.declare(live.application("a", {"path": "a", "helm": {"valuesObject": {"v": version}}}))
        live.apply()
        passwords.add(releases.secret_data(live, "login")["password"])
        assert live.data("hook") == {"key": f"v{version}"}
    assert (live.data("a")["seen"], live.data("a")["upgrade"]) == ("0", "false")
    assert len(passwords) == 1 and not releases.release_secrets(live)
    live.assert_in_sync()


def test_several_sources_are_one_app_whatever_their_order(local, web):
    f.serve(web, ("web", "1.0.0"))
    chart = {"repoURL": web.url, "chart": "web", "targetRevision": "1.0.0"}
    local.write("a/all.yaml", o.config_map("a", {"version": "ours"}), o.config_map("extra"))
    local.declare(local.application("a", chart, {"path": "a"}))
    ran = local.apply()
    assert {change["app"] for change in ran.json["changes"]} == {"Application/argocd/a"}
    assert local.data("a") == {"version": "ours"} and ran.warnings("RepeatedObject")
    local.declare(local.application("a", {"path": "a"}, chart))
    assert local.apply().actions == {local.id(CM, "a"): "update"}


def test_the_build_environment_is_filled_in(local):
    local.chart("a", {"all.yaml": f.SHOWN})
    parameters = [{"name": "v", "value": "$ARGOCD_APP_REVISION_SHORT-$unknown-$$kept"}]
    local.declare(local.application("a", {"path": "a", "helm": {"parameters": parameters}}))
    commit = local.commit()
    local.apply()
    assert f.values_of(local.live(CM, "a")) == {"v": f"{commit[:7]}--$kept"}


def test_a_directory_builds_no_nested_kustomization(local):
    local.declare(local.application("a", {"path": "a", "directory": {"recurse": True}}))
    local.maps("a/nested", "a")
    local.space.kustomization("a/nested", resources=["all.yaml"], namePrefix="x-")
    local.apply()
    assert local.names(CM) == {"a"}


def test_a_repository_secret_logs_in(local, web):
    f.serve(web, ("web", "1.0.0"))
    web.login = "ops:s3cret"
    login = o.secret("login", {"url": web.url, "username": "ops", "password": "s3cret"}, namespace="argocd")
    login["metadata"]["labels"] = {"argocd.argoproj.io/secret-type": "repo-creds"}
    local.declare(local.application("a", {"repoURL": web.url, "chart": "web", "targetRevision": "1.0.0"}), login)
    local.apply()
    assert local.names(CM) == {"a"}


@pytest.mark.parametrize(
    ("settings", "others", "words"),
    [
        ({"project": "p"}, [], "AppProject that is not in Git"),
        ({"syncPolicy": with_options("Novelty=true")}, [], "Novelty=true"),
        ({"destination": {"name": "far", "namespace": "a"}}, [], "argocd.clusters"),
        ({"ignoreDifferences": [{"kind": "Secret", "jqPathExpressions": [".. | .a?"]}]}, [], "jq expression"),
        ({"source": {"repoURL": f.HERE, "path": "a", "plugin": {"name": "kasane"}}}, [], "argocd.plugins"),
    ],
)
def test_what_cannot_be_honoured_fails_that_app_alone(local, settings, others, words):
    refused = local.application("a")
    refused["spec"] |= settings
    local.declare(refused, local.application("b"), *others)
    local.maps("a", "a")
    local.maps("b", "b")
    ran = local.apply(code=1)
    assert words in local.errors(ran) and list(ran.actions) == [local.id(CM, "b")]


def test_a_url_that_only_seems_to_be_this_repository_is_refused(local):
    local.git("remote", "remove", "origin")
    local.declare(local.application("a"))
    local.maps("a", "a")
    assert f"git remote add upstream {f.HERE}" in local.errors(local.apply(code=1))


def test_main_is_another_branch_if_this_one_is_named_too(local):
    local.declare(*(local.application(name, {"path": name, "targetRevision": name}) for name in ("main", "staging")))
    local.maps("main", "old")
    local.maps("staging", "staging")
    local.commit()
    local.git("checkout", "-qb", "staging")
    local.maps("main", "new")
    local.commit()
    local.apply("--mirror", f"{f.HERE}={local.path.as_uri()}")
    assert local.names(CM) == {"old", "staging"}


def test_an_entry_point_that_includes_a_deployed_folder_is_refused(local):
    local.declare(local.application("a"))
    local.maps("a", "a")
    assert "which it also deploys" in local.apply("--entry-point", ".", code=2).err


def test_health_scripts_in_argo_cds_settings_count(live):
    script = 'return {status = "Degraded", message = "says the script"}'
    settings = o.config_map("argocd-cm", {f"resource.customizations.health.{live.group}_Widget": script})
    live.declare(live.application("a"))
    live.write("a/all.yaml", settings, o.crd(live.group), o.widget(live.group, "w"))
    assert "says the script" in live.apply("--wait", "--timeout", "1s", code=1).out


def test_other_clusters_are_reached_through_the_secrets_of_both_tools(live, members):
    far, plane = members["a"], members["a"].plane
    far.create(o.namespace(live.name))
    tls = {"caData": base64.b64encode(plane.ca_file.read_bytes()).decode()}
    config = json.dumps({"bearerToken": plane.token, "tlsClientConfig": tls})
    secret = o.secret("far", {"name": "far", "server": plane.server, "config": config}, namespace=live.name)
    secret["metadata"]["labels"] = {"argocd.argoproj.io/secret-type": "cluster"}
    live.kube.create(secret)
    live.kube.create(o.secret("access", {"value": json.dumps(kubeconfig({"far": plane}))}, namespace=live.name))
    live.kube.create(o.config_map("values", {"values.yaml": "from: home"}, namespace=live.name))
    application = live.application("a", destination={"server": plane.server, "namespace": live.name})
    application["metadata"]["namespace"] = live.name
    live.chart("charts/web", {"all.yaml": f.SHOWN})
    remote = {"kubeConfig": {"secretRef": {"name": "access"}}, "valuesFrom": [{"kind": CM, "name": "values"}]}
    live.declare(application, live.release("web", **remote), here := live.application("b"))
    live.maps("a", "a")
    live.maps("b", "b")
    live.apply()
    assert {each["metadata"]["name"] for each in far.list(CM, live.name)} == {"a", "web"}
    assert f.values_of(far.get(live.id(CM, "web"))) == {"from": "home"} and live.names(CM) == {"b", "values"}
    live.assert_in_sync()
    live.declare(here)
    live.apply()
    assert far.list(CM, live.name) == [] and far.list("Secret", live.name) == []


SKIP = "argocd.argoproj.io/skip-reconcile"


def in_waves(local, **destinations):
    """An app of apps, with one child for each keyword, in that order."""
    clusters = [{"name": name, "server": f"https://{name}.invalid", "context": name} for name in ("east", "west")]
    local.configure(entryPoint="clusters/prod", argocd={"clusters": clusters})
    children = []
    for wave, (name, cluster) in enumerate(destinations.items()):
        place = {"destination": {"name": cluster, "namespace": local.name}} if cluster else {}
        children.append(local.application(name, notes={"argocd.argoproj.io/sync-wave": str(wave)}, **place))
        local.maps(name, name)
    local.write("root/children.yaml", *children)
    local.declare(local.application("root"))


def test_waves_are_kept_across_clusters(local):
    in_waves(local, first="east", second="", third="west", fourth="east")
    ran = local.apply()
    created = [line.split("/")[-1].split("@")[0] for line in ran.err.splitlines() if "created" in line]
    assert created == ["first", "second", "third", "fourth"]
    local.assert_in_sync()
    ran = local.run("destroy", "--yes", code=0)
    assert [line.split("/")[-1].split("@")[0] for line in ran.err.splitlines() if "deleted" in line] == created[::-1]


def test_a_suspended_wave_on_another_cluster_blocks_nothing(local):
    in_waves(local, first="east", second="")
    local.apply()
    children = (local.path / "root/children.yaml").read_text()
    local.write("root/children.yaml", children.replace("annotations:", f"annotations:\n    {SKIP}: 'true'", 1))
    local.maps("second", "second", "more")
    local.apply()
    assert local.names(CM) == {"second", "more"}


def test_a_later_wave_on_another_cluster_waits_while_an_earlier_one_is_broken(local):
    in_waves(local, first="east", second="", third="west")
    local.write("first/broken.yaml", "kind: [")
    ran = local.apply(code=1)
    assert set(ran.holds.values()) == {"Rollout"} and len(ran.holds) == 2 and local.names(CM) == set()
    assert "it comes after Application argocd/first@east" in ran.change(local.id(CM, "second"))["held"]["message"]


def test_a_wave_waits_for_an_application_whose_cluster_is_unknown(local):
    in_waves(local, first="north", second="")
    assert local.apply(code=1).holds == {local.id(CM, "second"): "Blocked"}


def test_a_child_on_another_cluster_cannot_come_between_its_parents_objects(local):
    in_waves(local, first="east")
    waves = {"before": "-1", "after": "1"}
    own = (o.config_map(name, notes={"argocd.argoproj.io/sync-wave": wave}) for name, wave in waves.items())
    local.write("root/own.yaml", *own)
    assert "wait for each other in a cycle" in local.errors(local.apply(code=1))


def test_nothing_is_deleted_from_a_cluster_that_a_destination_no_longer_names(local):
    def declare(destination):
        local.declare(local.application("a", destination={"name": destination, "namespace": local.name}))

    clusters = [{"name": name, "server": f"https://{name}.example.com"} for name in ("east", "west")]
    local.configure(entryPoint="clusters/prod", argocd={"clusters": clusters})
    local.maps("a", "a")
    declare("east")
    local.apply()
    declare("typo")
    assert local.apply("--allow-delete", code=1).actions == {}
    declare("west")
    assert sorted(local.apply().actions.values()) == ["create", "release"]


def root_of(local, *children, name="root", **spec):
    local.declare(local.application(name, {"path": "apps"}, **spec), local.application("other"))
    local.write("apps/all.yaml", *children, local.application("stays"))
    for folder in ("a", "other", "stays"):
        local.maps(folder, folder)


def test_a_broken_parent_does_not_lift_its_childrens_settings(live):
    root_of(live, live.application("a", syncPolicy={}))
    live.commit()
    live.apply(code=1)
    live.about("approve", "a")
    live.apply()
    live.edit("a")
    live.maps("a", "a", "unapproved")
    live.commit()
    with Watching(live.space) as watcher:
        watcher.until(lambda: watcher.said("rollout", state="Approval"))
        live.write("apps/bad.yaml", "a: [")
        live.maps("other", "other", "first")
        live.commit()
        watcher.until(lambda: "first" in live.names(CM))
        live.kube.delete(live.id(CM, "stays"))
        watcher.until(lambda: "stays" in live.names(CM))
    assert "unapproved" not in live.names(CM) and live.data("a") == {"key": "hotfix"}


@pytest.mark.parametrize(
    ("option", "action"), [("Delete=false", "release"), ("Delete=confirm", "hold"), ("Prune=confirm", "hold")]
)
def test_sync_options_on_a_child_protect_its_objects(local, option, action):
    root_of(local, local.application("a", notes={"argocd.argoproj.io/sync-options": option}))
    local.apply()
    local.declare(local.application("other"))
    assert local.diff().actions == {local.id(CM, "a"): action, local.id(CM, "stays"): "delete"}


def test_a_parent_that_confirms_its_prunes_holds_a_childs_removal(local):
    policy = AUTOMATED | {"syncOptions": ["Prune=confirm"]}
    root_of(local, local.application("a"), syncPolicy=policy)
    local.apply()
    root_of(local, syncPolicy=policy)
    assert local.diff().holds == {local.id(CM, "a"): "NeedsConfirmation"}


def test_renaming_a_parent_deletes_no_child_that_it_kept(local):
    root_of(local, local.application("a"), syncPolicy={"automated": {}})
    local.apply()
    root_of(local, name="renamed", syncPolicy={"automated": {}})
    assert local.apply().actions == {local.id(CM, "a"): "release"}


def test_a_root_that_syncs_the_entry_point_governs_it(local):
    root = local.application("root", {"path": "clusters/prod"}, syncPolicy={"automated": {}})
    local.declare(root, local.application("a"))
    local.maps("a", "a")
    local.apply()
    local.declare(root)
    ran = local.apply("--allow-delete")
    assert ran.warnings("NotPruned") and local.names(CM) == {"a"}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"destination": {"Name": "edge", "namespace": "a"}}, "Did you mean name?"),
        ({"destination": {"namespace": "a"}}, "either a name or a server"),
        ({"syncPolicy": {"automated": {"prune": "false"}}}, "must be true or false"),
        ({"syncPolicy": {"syncOptions": "Prune=false"}}, "must be a list"),
        ({"source": {"repoURL": f.HERE, "path": "a/all.yaml"}}, "must be a folder"),
        ({"source": {"repoURL": f.HERE, "path": "a", "kustomize": {"namePrefix": "x"}}}, "has no kustomization"),
    ],
)
def test_a_malformed_application_fails_alone(local, spec, words):
    application = local.application("a")
    application["spec"] |= spec
    local.declare(application, local.application("b"))
    local.maps("a", "a")
    local.maps("b", "b")
    assert words in local.errors(local.apply(code=1)) and local.names(CM) == {"b"}


def test_a_misspelt_generator_deletes_nothing(local):
    template = local.application("{{name}}")
    first, second = ({"list": {"elements": [{"name": name}]}} for name in "ab")
    local.declare(f.application_set([first, second], template))
    local.maps("a", "a")
    local.maps("b", "b")
    local.apply()
    local.declare(f.application_set([first, {"list": {"element": [{"name": "b"}]}}], template))
    ran = local.apply("--allow-delete", code=1)
    assert "Did you mean elements?" in local.errors(ran) and ran.actions == {}


def test_argo_cds_own_settings_count(live):
    data = {
        "resource.customizations.ignoreDifferences.ConfigMap": "jsonPointers: [/data/key]",
        "resource.exclusions": "[{apiGroups: [''], kinds: [Secret]}]",
    }
    settings = o.config_map("argocd-cm", data, namespace="argocd")
    settings["metadata"]["labels"] = {"app.kubernetes.io/part-of": "argocd"}
    live.declare(settings, live.application("a"))
    live.write("a/all.yaml", o.config_map("a"), o.secret("excluded", {"a": "b"}))
    live.apply()
    live.edit("a")
    live.assert_in_sync()
    assert live.names("Secret") == set()
