"""`serviceAccount` and `allow`, with real RBAC."""

import json
import shutil

import pytest

from tests.support import compat as f
from tests.support import objects as o
from tests.support import releases
from tests.support.kube import eventually
from tests.support.tenants import RBAC, Teams, rights
from tests.support.watching import Watching
from tests.support.workspace import run

CM = "ConfigMap"


def users_of(teams, name):
    """Who the audit log says has touched the objects of this name."""
    events = map(json.loads, (teams.kube.plane.folder / "audit.log").read_text().splitlines())
    ours = (event for event in events if event.get("userAgent", "").startswith("gitops/"))
    about = (e for e in ours if e.get("objectRef", {}).get("namespace") == teams.name and name in e["requestURI"])
    return {(event["verb"], event.get("impersonatedUser", {}).get("username")) for event in about}


@pytest.mark.audited
def test_one_apply_grants_the_rights_and_uses_them_for_everything(teams):
    teams.chart(
        "team/chart",
        {"a.yaml": releases.kept_by_lookup("chart-secret") + releases.secret("chart-secret", password="$password")},
    )
    with teams.kube.audit():
        teams.apply()
        teams.write("team/own.yaml", o.config_map("own", {"key": "new"}))
        teams.diff()
        teams.apply()
        teams.assert_in_sync()
        teams.run("status", code=0)
        teams.remove("team/own.yaml")
        teams.apply()
    user = f"system:serviceaccount:{teams.name}:deployer"
    assert users_of(teams, "configmaps/own") == {(verb, user) for verb in ("get", "patch", "delete")}
    assert {who for _, who in users_of(teams, "chart-secret") | users_of(teams, "sh.helm.release")} == {user}


def test_a_missing_verb_is_named_with_the_object_and_its_line(teams):
    teams.write(
        "rights.yaml", *rights(teams.name, [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}])
    )
    (error,) = teams.apply(code=1).json["errors"]
    assert "cannot patch resource" in error["message"] and "App team" in error["message"]
    assert (error["id"], error["source"]) == (teams.id(CM, "own"), "team/own.yaml:1")
    assert teams.theirs() and "cannot patch" in teams.diff(code=2).out


def test_a_tenant_cannot_write_elsewhere_or_make_itself_admin(limited):
    subjects = [{"kind": "ServiceAccount", "name": "deployer", "namespace": limited.name}]
    admin = {"roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "cluster-admin"}, "subjects": subjects}
    binding = o.manifest(f"{RBAC}/v1", "ClusterRoleBinding", limited.name, **admin)
    limited.write("team/bad.yaml", o.config_map("planted", namespace=limited.other), binding)
    limited.refused()
    assert not limited.theirs(name="planted") and not limited.get(f"ClusterRoleBinding.{RBAC}/{limited.name}")


def test_a_review_checks_the_limits_with_no_cluster(state):
    teams = Teams(state)
    teams.declare(**teams.allow)
    f.propose(teams)
    teams.write("team/bad.yaml", o.config_map("a"), o.config_map("planted", namespace=teams.other))
    (warning,) = teams.review("--fail-on", "NotAllowed", code=2).warnings("NotAllowed")
    assert warning["id"] == f"{CM}/{teams.other}/planted" and warning["source"].startswith("team/bad.yaml:")
    assert "App team" in warning["message"] and "allow.namespaces" in warning["message"]


def test_a_review_names_a_change_to_the_limits(state):
    teams = Teams(state)
    f.propose(teams)
    teams.declare()
    assert "serviceAccount" in teams.review(code=0).warnings("SettingsChanged")[0]["message"]


def test_sources_are_checked_before_they_are_fetched(teams, web):
    web.files |= {f"/{team}/a.yaml": json.dumps(o.config_map(team)).encode() for team in ("ours", "theirs")}
    teams.declare(allow={"sources": [f"{web.url}/ours/*"]})
    paths = {"ours": "ours/a.yaml", "theirs": "theirs/a.yaml", "sly": "ours/../theirs/a.yaml"}
    teams.write(
        "team/apps.yaml", *(o.app(name, {"http": {"url": f"{web.url}/{path}"}}) for name, path in paths.items())
    )
    assert "allow.sources" in teams.refused()
    assert teams.names(CM) == {"own", "ours"} and [path for path, _ in web.requests] == ["/ours/a.yaml"]


def test_a_shared_base_can_be_allowed(teams):
    teams.configure(exclude=["bases"])
    teams.write("bases/web/a.yaml", o.config_map("base"))
    teams.space.kustomization("bases/web", resources=["a.yaml"])
    teams.space.kustomization("team", resources=["../bases/web"])
    teams.declare(allow={"sources": ["./bases/*"]})
    teams.apply()
    assert teams.names(CM) == {"base"}


@pytest.mark.audited
def test_an_app_and_its_account_leave_in_one_commit(teams):
    teams.apply()
    for name in ("rights.yaml", "team/own.yaml"):
        teams.remove(name)
    teams.write("apps.yaml", o.app("other", {"path": "other"}, namespace=teams.other))
    with teams.kube.audit():
        teams.apply()
    assert teams.names(CM) == set() and teams.names(f"RoleBinding.{RBAC}") == set()
    assert ("delete", None) not in users_of(teams, "configmaps/own")


@pytest.mark.parametrize("command", [["apply", "--allow-delete"], ["destroy"]])
def test_a_delete_never_falls_back_to_our_own_rights(teams, command):
    teams.apply()
    teams.kube.delete(teams.id(f"RoleBinding.{RBAC}", "deployer"))
    for name in ("rights.yaml", "team/own.yaml"):
        teams.remove(name)
    teams.write("apps.yaml", o.app("other", {"path": "other"}, namespace=teams.other))
    assert "cannot get resource" in teams.run(*command, code=1).out
    assert teams.names(CM) == {"own"}


@pytest.mark.audited
def test_a_watcher_acts_as_the_account_and_removes_it_last(teams):
    teams.commit()
    with Watching(teams.space, "--interval", "1s") as watcher:
        watcher.until(lambda: teams.names(CM) == {"own"})
        teams.kube.delete(teams.id(CM, "own"))
        watcher.until(lambda: teams.names(CM) == {"own"})
        for name in ("rights.yaml", "team/own.yaml"):
            teams.remove(name)
        teams.write("apps.yaml", o.app("other", {"path": "other"}, namespace=teams.other))
        teams.commit()
        watcher.until(lambda: not teams.names(CM) and not teams.names(f"RoleBinding.{RBAC}"))
    assert {who for verb, who in users_of(teams, "configmaps/own") if verb in ("patch", "delete")} != {None}


@pytest.mark.parametrize("delay", ["none", "rollback", "pause"])
def test_a_watcher_removes_rights_as_soon_as_a_tenants_object_has_gone(teams, delay):
    teams.declare(**teams.account, **({"onFailure": "rollback"} if delay == "rollback" else {}))
    teams.write("team/old.yaml", o.config_map("old"))
    teams.write("spare.yaml", o.manifest(f"{RBAC}/v1", "Role", "spare", rules=[]))
    with Watching(teams.space) as watcher:
        watcher.applies(teams.commit())
        if delay == "pause":
            teams.about("pause", "team", "--reason", "a test")
        teams.remove("team/old.yaml")
        teams.remove("spare.yaml")
        teams.write("team/own.yaml", o.config_map("own", {"key": "new"}))
        commit = teams.commit()
        if delay == "pause":
            watcher.hears("status", reason="StillNeeded")
            teams.about("resume", "team")
        watcher.until(lambda: teams.names(f"Role.{RBAC}") == {"deployer"})
    assert teams.names(CM) == {"own"} and not watcher.said("status", phase="Error", attempted=commit)


def test_a_read_only_watcher_reports_a_binding_that_has_left_git(teams):
    teams.write("more.yaml", *rights(teams.name, name="spare"))
    teams.apply()
    teams.remove("more.yaml")
    commit = teams.commit()
    with Watching(teams.space, "--read-only") as watcher:
        watcher.hears("status", reason="ReadOnly", attempted=commit)
    assert not watcher.said("error") and "spare" in teams.names(f"RoleBinding.{RBAC}")


def test_the_account_of_a_tenants_delete_hook_stays_until_the_hook_has_run(teams):
    hook = releases.hook_job("cleanup", "pre-delete")
    hook["spec"]["template"]["spec"]["serviceAccountName"] = "cleaner"
    teams.remove("team/own.yaml")
    teams.chart("team", {"hook.yaml": json.dumps(hook), "own.yaml": json.dumps(o.config_map("own"))})
    teams.write("cleaner.yaml", *rights(teams.name, name="cleaner"))
    teams.apply()
    teams.remove("cleaner.yaml")
    shutil.rmtree(teams.path / "team")
    teams.write("apps.yaml", o.app("other", {"path": "other"}, namespace=teams.other))
    teams.apply("--timeout", "1s", code=1)
    assert teams.names("Job.batch") == {"cleanup"}
    assert "cleaner" in teams.names("ServiceAccount") & teams.names(f"RoleBinding.{RBAC}")
    with releases.jobs_ending(teams.kube, teams.name):
        teams.apply()
    assert "cleaner" not in teams.names("ServiceAccount") | teams.names(f"RoleBinding.{RBAC}")


def test_a_tenants_held_delete_keeps_only_the_rights_that_it_may_need(teams):
    subjects = {
        "alice": {"kind": "User", "name": "alice"},
        "robot": {"kind": "ServiceAccount", "name": "robot"},
        "account": {"kind": "ServiceAccount", "name": "deployer"},
        "as-user": {"kind": "User", "name": f"system:serviceaccount:{teams.name}:deployer"},
        "as-group": {"kind": "Group", "name": f"system:serviceaccounts:{teams.name}"},
        "ourselves": {"kind": "Group", "name": "system:masters"},
    }
    role = {"apiGroup": RBAC, "kind": "Role", "name": "deployer"}
    bindings = [
        o.manifest(f"{RBAC}/v1", "RoleBinding", name, roleRef=role, subjects=[subject])
        for name, subject in subjects.items()
    ]
    teams.write("more.yaml", o.manifest("v1", "ServiceAccount", "robot"), *bindings)
    teams.write("team/claim.yaml", o.claim("data"))
    teams.configure(allowDelete=[f"RoleBinding.{RBAC}/*", "ServiceAccount/*"])
    teams.apply()
    teams.remove("more.yaml")
    teams.remove("team/claim.yaml")
    teams.apply(code=1)
    assert teams.names(f"RoleBinding.{RBAC}") == {"deployer", "account", "as-user", "as-group", "ourselves"}
    assert "robot" not in teams.names("ServiceAccount")


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"serviceAccount": None}, "must be a string"),
        ({"serviceAccount": "deployer"}, "NAMESPACE/NAME"),
        ({"allow": None}, "allow"),
        ({"allow": {"namespace": ["a"]}}, "Did you mean namespaces?"),
        ({"allow": {"clusterKinds": ["*", "!ClusterRole"]}}, "ClusterRole.rbac.authorization.k8s.io"),
    ],
)
def test_a_mistake_in_the_limits_never_lifts_them(state, spec, words):
    Teams(state).declare(**spec)
    assert words in state.apply(code=2).err


def reads_outside_secret(teams):
    teams.kube.create(o.secret("outside", {"key": "value"}, namespace=teams.name))
    container = {"envFrom": [{"secretRef": {"name": "outside"}}]}
    teams.write("team/web.yaml", o.deployment("web", container=container, notes={"gitops/restart-on-change": "true"}))


def test_what_was_planned_before_the_account_had_rights_is_planned_again(teams):
    reads_outside_secret(teams)
    teams.apply()
    teams.assert_in_sync()


@pytest.mark.audited
def test_health_references_and_the_page_are_read_as_the_account(teams):
    teams.apply()
    reads_outside_secret(teams)
    teams.declare(**teams.account, onFailure="rollback")
    teams.commit()
    with teams.kube.audit():
        teams.apply("--wait")
        teams.run("status", code=0)
        with Watching(teams.space, "--listen", "0") as watcher:
            watcher.until(lambda: b"gitops_ok 1" in watcher.call("/metrics").data)
    readers = {who for _, who in users_of(teams, "deployments/web") | users_of(teams, "secrets/outside")}
    assert readers == {f"system:serviceaccount:{teams.name}:deployer"}


def test_the_page_does_not_tell_a_tenant_which_of_another_teams_objects_exist(teams):
    teams.apply()
    teams.kube.create(o.config_map("there", namespace=teams.other))
    for name in ("a-first", "there", "absent"):  # The App's condition names only its first error.
        teams.write(f"team/{name}.yaml", o.config_map(name, namespace=teams.other))
    teams.commit()
    with Watching(teams.space, "--listen", "0") as watcher:

        def shown(name):
            return watcher.call(f"/api/object?id={CM}/{teams.other}/{name}").data.decode().replace(name, "NAME")

        watcher.until(lambda: "Unreadable" in shown("there"))
        for turn in range(3):  # Later passes are answered from the informer.
            teams.write("other/turn.yaml", o.config_map(f"turn-{turn}"))
            teams.commit()
            watcher.until(lambda turn=turn: "Synced" in shown(f"turn-{turn}"))
        assert shown("there") == shown("absent")


def app_of(name):
    return o.app(name, namespace=name, serviceAccount=f"{name}/deployer")


def test_each_of_many_tenants_reads_as_itself(cluster):
    names = [f"{cluster.name}-{number}" for number in range(10)]
    for name in names:
        cluster.write(f"{name}.yaml", o.namespace(name), *rights(name), app_of(name))
        cluster.write(f"apps/{name}/a.yaml", o.config_map("a"))
    cluster.apply()
    cluster.diff(code=0)
    cluster.write(f"{names[2]}.yaml", o.namespace(names[2]), *rights(names[2], []), app_of(names[2]))
    cluster.apply(code=None)
    assert eventually(lambda: cluster.diff(code=None).holds) == {f"{CM}/{names[2]}/a": "Unreadable"}
    cluster.write(f"{names[2]}.yaml", o.namespace(names[2]), *rights(names[2]), app_of(names[2]))
    eventually(lambda: cluster.apply(code=None).code == 0)
    cluster.kube.create(o.config_map("loose", namespace=names[0]))
    cluster.write(f"apps/{names[1]}/b.yaml", o.config_map("loose", namespace=names[0]))
    assert cluster.apply(code=1).holds == {f"{CM}/{names[0]}/loose": "Unreadable"}


def test_a_review_needs_no_keys_to_check_the_limits(state):
    teams = Teams(state)
    teams.declare(**teams.allow, decryption={"secretRef": "keys"})
    f.propose(teams)
    teams.write("team/bad.yaml", o.namespace("mine"))
    assert teams.review(code=2).warnings("NotAllowed")


def test_a_move_to_another_namespace_prunes_as_the_old_account(teams):
    teams.apply()
    teams.write("new-rights.yaml", *rights(teams.other))
    team = o.app("team", {"path": "team"}, namespace=teams.other, serviceAccount=f"{teams.other}/deployer")
    teams.write("apps.yaml", team, o.app("other", {"path": "other"}, namespace=teams.other))
    teams.remove("rights.yaml")
    teams.apply()
    assert teams.theirs(name="own") and teams.names(CM) == set() and teams.names(f"RoleBinding.{RBAC}") == set()


def test_objects_that_the_account_cannot_delete_may_be_deleted_by_hand(teams):
    teams.apply()
    teams.kube.delete(teams.id(f"RoleBinding.{RBAC}", "deployer"))
    teams.kube.delete(teams.id(CM, "own"))
    teams.run("destroy", "--only", "team", code=0)


def test_a_saved_plan_adds_a_tenant(teams, tmp_path, monkeypatch):
    assert teams.diff("--out", tmp_path / "plan.json").actions[teams.id(CM, "own")] == "create"
    monkeypatch.setenv("KUBECONFIG", str(teams.kubeconfig))
    run("apply", "--plan", tmp_path / "plan.json", code=0)
    assert teams.names(CM) == {"own"}


def test_a_watcher_is_not_green_once_an_account_has_lost_its_rights(teams):
    teams.commit()
    with Watching(teams.space, "--listen", "0", "--interval", "1s") as watcher:
        watcher.until(lambda: b"gitops_ok 1" in watcher.call("/metrics").data)
        teams.write("rights.yaml", *rights(teams.name, [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]))
        teams.commit()
        watcher.hears("status", app="team", phase="Error")
        watcher.until(lambda: b"gitops_ok 0" in watcher.call("/metrics").data)
