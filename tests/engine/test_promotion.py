"""Apps at different versions, and the controls that no removal or move gets round."""

import json
import time
from hashlib import sha256

import pytest

from tests.support import objects as o
from tests.support.archives import tar
from tests.support.fleet import Fleet
from tests.support.forge import Forge
from tests.support.watching import Watching
from tests.support.workspace import Folder

FREEZE = [{"kind": "deny", "schedule": "0 0 * * *", "duration": "25h"}]
STAGES = [o.cluster("staging", values={"approval": "automatic"}), o.cluster("prod", values={"approval": "manual"})]
STAGED = {"clusters": {}, "approval": "${cluster.values.approval}"}
RINGS = [o.cluster("canary", {"ring": "canary"}), o.cluster("prod")]
PROMOTE = ("--from", "staging", "--to", "prod")


@pytest.fixture
def fleet(state):
    return Fleet(state, {})


def value(space, name="a"):
    return (space.live("ConfigMap", name) or {"data": {}})["data"].get("v")


def values(fleet, *clusters):
    return [fleet.on(name).get("a", {"data": {}})["data"].get("v") for name in clusters]


def push(space, n, *others, **settings):
    space.write("apps/web/a.yaml", o.numbered(n))
    return space.committed(o.app("web", **settings), *others)


def in_rings(soak):
    return {"clusters": {}, "rollout": {"steps": [{"matchLabels": {"ring": "canary"}}], "soak": soak}}


def test_an_approved_commit_is_deployed_though_a_newer_one_waits(state):
    first, second, _ = (push(state, n, approval="manual") for n in (1, 2, 3))
    state.apply(code=1)
    assert "+ ConfigMap" in state.about("approve", "web", "--ref", second, output="text").out
    assert "a newer commit waits" in state.apply().warnings("Approval")[0]["message"] and value(state) == "2"
    assert set(state.apply(code=1).holds.values()) == {"Approval"}
    assert state.run("status", code=1).json["apps"][0]["revision"] == second
    state.about("approve", "web", "--ref", first)
    state.apply()
    assert value(state) == "1"


def test_a_commit_of_another_branch_is_not_deployed(state):
    push(state, 1, approval="manual")
    state.git("checkout", "-qb", "unreviewed")
    other = push(state, 2, approval="manual")
    state.git("checkout", "-q", "main")
    assert "not a commit of the branch" in state.about("approve", "web", "--ref", other, code=2).err
    state.git("checkout", "-q", "unreviewed")
    state.about("approve", "web", "--ref", other)
    state.git("checkout", "-q", "main")
    assert state.apply(code=1).holds and value(state) is None


@pytest.mark.parametrize("is_seen", [False, True])
@pytest.mark.parametrize("names_commit", [False, True])
def test_an_unused_approval_does_not_outlive_a_revert(state, names_commit, is_seen):
    push(state, 1, approval="manual")
    state.about("approve", "web")
    state.apply()
    second = push(state, 2, approval="manual")
    state.about("approve", "web", *(["--ref", second] if names_commit else []))
    push(state, 1, approval="manual")
    if is_seen:
        state.apply()
    push(state, 2, approval="manual")
    assert state.apply(code=1).holds and value(state) == "1"
    state.about("approve", "web")
    state.apply()


def test_promote_takes_what_staging_runs_and_says_when_it_cannot(fleet):
    push(fleet, 1, *STAGES, **STAGED)
    assert "no commit of it is deployed" in fleet.about("promote", "web", *PROMOTE, code=2).err
    fleet.apply(code=1)
    push(fleet, 2, *STAGES, **STAGED)
    fleet.about("promote", "web", *PROMOTE)
    fleet.apply()
    assert values(fleet, "staging", "prod") == ["2", "1"]
    text = fleet.about("promote", "web", *PROMOTE, output="text").out
    assert text.replace('"', "").index("data.v: 1 -> 2") < text.index("approved App web@prod")
    fleet.apply()
    assert "Nothing to promote" in fleet.about("promote", "web", *PROMOTE, code=2).err
    assert "approval: manual" in fleet.about("promote", "web", "--from", "prod", "--to", "staging", code=2).err
    assert "Did you mean prod?" in fleet.about("promote", "web", "--from", "staging", "--to", "prd", code=2).err
    fleet.write("apps/web/a.yaml", o.numbered("never committed"))
    fleet.apply(code=1)
    assert "no commit renders" in fleet.about("promote", "web", *PROMOTE, code=2).err


@pytest.mark.parametrize("kind", ["git", "helm"])
def test_a_remote_source_is_promoted_by_digest(fleet, web, tmp_path, kind):
    remote, rows = Folder(tmp_path / "remote"), []

    def publish(n):
        remote.committed(o.numbered(n))
        chart = {"apiVersion": "v2", "name": "web", "version": f"1.{n}.0"}
        files = {"web/Chart.yaml": chart, "web/templates/a.yaml": o.numbered(n)}
        archive = tar({name: json.dumps(content).encode() for name, content in files.items()})
        web.files[f"/{n}.tgz"] = archive
        rows.append({**chart, "urls": [f"{n}.tgz"], "digest": sha256(archive).hexdigest()})
        web.files["/index.yaml"] = json.dumps({"entries": {"web": rows}}).encode()

    sources = {
        "git": {"git": {"url": f"file://{remote.path}", "ref": "main"}},
        "helm": {"helm": {"repo": web.url, "chart": "web", "version": "1.x"}},
    }
    publish(1)
    fleet.committed(o.app("web", sources[kind], **STAGED), *STAGES)
    fleet.apply(code=1)
    publish(2)
    fleet.about("promote", "web", *PROMOTE)
    publish(3)
    fleet.apply()
    assert values(fleet, "staging", "prod") == ["3", "1"]


def test_a_remote_version_that_staging_does_not_run_is_not_promoted(fleet, tmp_path):
    remote = Folder(tmp_path / "remote")
    for n, branch in enumerate(("staging", "prod")):
        remote.git("branch", branch, remote.committed(o.numbered(n)))
    source = {"git": {"url": f"file://{remote.path}", "ref": "${cluster.name}"}}
    fleet.committed(o.app("web", source, **STAGED), *STAGES)
    fleet.apply(code=1)
    assert "that staging does not run" in fleet.about("promote", "web", *PROMOTE, code=2).err


def test_commits_that_come_faster_than_the_soak_do_not_starve_production(fleet):
    push(fleet, 0, *RINGS, **in_rings("2s"))
    first_seen = {}

    def note():
        for pair in zip(("canary", "prod"), values(fleet, "canary", "prod"), strict=True):
            first_seen.setdefault(pair, time.monotonic())
        return [version for cluster, version in first_seen if cluster == "prod" and version]

    with Watching(fleet.space) as watcher:
        for n in range(1, 200):
            push(fleet, n, *RINGS, **in_rings("2s"))
            time.sleep(0.4)
            if len(reached := note()) >= 3:
                break
        assert len(reached) >= 3 and reached == sorted(reached, key=int)
        # Each has run on the canary before.
        assert all(first_seen["canary", version] < first_seen["prod", version] for version in reached)
        watcher.until(lambda: values(fleet, "canary", "prod") == [str(n)] * 2)


def test_one_app_is_rolled_back_under_a_watcher_until_a_commit_changes_it(both):
    def commit(web, other):
        both.write("apps/other/b.yaml", o.numbered(other, "b"))
        return push(both, web, o.app("other"))

    good = commit(1, 1)
    both.write("apps/web/claim.yaml", o.claim("data"))
    with Watching(both, "--interval", "0.2s") as watcher:
        commit(2, 2)
        watcher.until(lambda: (value(both), value(both, "b")) == ("2", "2"))
        assert set(both.about("rollback", good, "--only", "web", "--allow-delete").results.values()) == {"done"}
        assert (value(both), value(both, "b")) == ("1", "2") and not both.names("PersistentVolumeClaim")
        commit(2, 3)
        watcher.until(lambda: value(both, "b") == "3")
        row = next(row for row in both.run("status", code=0).json["apps"] if row["app"] == "web")
        assert (value(both), row["revision"], row["pin"]["reason"]) == ("1", good, "rollback")
        commit(4, 3)
        watcher.until(lambda: value(both) == "4")
        commit(2, 3)
        watcher.until(lambda: value(both) == "2")


def test_a_rollback_brings_back_a_removed_app_and_undoes_a_rename(state):
    state.write("apps/other/b.yaml", o.numbered(1, "b"))
    good = push(state, 1, o.app("other"))
    state.apply()
    state.remove("apps/other/b.yaml")
    state.write("apps/web/a.yaml", o.numbered(2))
    state.committed(o.app("site", {"path": "apps/web"}))
    state.apply()
    state.about("rollback", good)
    state.write("README.md", "Notes.")
    state.commit()
    assert state.apply().actions == {} and (value(state), value(state, "b")) == ("1", "1")


def test_a_rollback_follows_its_app_through_a_rename(state):
    good = push(state, 1)
    push(state, "bad")
    state.apply()
    state.about("rollback", good, "--only", "web")
    state.committed(o.app("site", {"path": "apps/web"}))
    for _ in range(2):
        assert state.apply().warnings("Pinned") and value(state) == "1"
    state.write("apps/web/a.yaml", o.numbered(3))
    state.commit()
    assert not state.apply().warnings("Pinned") and value(state) == "3"

    assert "Add --only web" in state.about("rollback", good, "--only", "site", code=2).err
    state.about("rollback", good, "--only", "site", "--only", "web")
    assert state.apply().actions == {} and value(state) == "1" and state.run("status", code=0)
    state.write("apps/web/a.yaml", o.numbered(4))
    state.commit()
    assert not state.apply().warnings("Pinned") and value(state) == "4"


def test_a_promotion_ends_a_rollback(fleet):
    commits = []
    for n in (1, 2, 3):
        commits.append(push(fleet, n, *STAGES, **STAGED))
        fleet.apply(code=1)
    fleet.about("rollback", commits[0], "--only", "web@prod")
    assert values(fleet, "prod") == ["1"]
    fleet.about("promote", "web", *PROMOTE)
    for _ in range(2):
        assert not fleet.apply().warnings("Pinned") and values(fleet, "prod") == ["3"]


def test_an_object_that_has_moved_to_a_pinned_app_is_not_deleted(state):
    state.write("apps/other/b.yaml", o.numbered(1, "b"), o.numbered(1, "stays"))
    push(state, 1, o.app("other"), approval="manual")
    state.about("approve", "web")
    state.apply()
    second = push(state, 2, o.app("other"), approval="manual")
    state.write("apps/other/b.yaml", o.numbered(1, "stays"))
    state.write("apps/web/b.yaml", o.numbered(2, "b"))
    state.commit()
    state.about("approve", "web", "--ref", second)
    state.apply()
    assert (value(state), value(state, "b")) == ("2", "1")


@pytest.mark.parametrize(
    ("settings", "reason"), [({"approval": "manual"}, "Approval"), ({"windows": FREEZE}, "Window")]
)
def test_an_object_that_moves_obeys_the_app_that_has_it(state, settings, reason):
    state.write("apps/other/b.yaml", o.numbered(1, "b"))
    state.write("apps/web/stays.yaml", o.numbered(1, "stays"))
    push(state, 1, o.app("other"))
    state.apply()
    state.remove("apps/web/a.yaml")
    state.write("apps/other/a.yaml", o.numbered(2))
    state.committed(o.app("web", **settings), o.app("other"))
    state.apply("--only", "web", code=None)
    for _ in range(2):
        assert state.apply(code=1).holds == {state.id("ConfigMap", "a"): reason}
    if reason == "Approval":
        state.about("approve", "web")
    state.apply("--ignore-windows")
    assert value(state) == "2"


def test_a_removed_app_keeps_its_own_window_and_not_that_of_the_project(state):
    state.configure(windows=FREEZE)
    state.write("apps/other/b.yaml", o.numbered(1, "b"))
    push(state, 1, o.app("other"), o.config_map("stays"), windows=FREEZE)
    state.apply("--ignore-windows")
    state.configure(windows=[])
    state.git("rm", "-rq", "apps")
    state.committed(o.config_map("stays"))
    for _ in range(2):
        assert state.apply(code=1).holds == {state.id("ConfigMap", "a"): "Window"}
    assert state.names("ConfigMap") == {"a", "stays"}


@pytest.mark.parametrize("command", ["apply", "watch"])
def test_a_removed_app_goes_in_the_order_of_its_steps(fleet, command):
    push(fleet, 1, *RINGS, **in_rings("2s"))
    fleet.apply()
    fleet.git("rm", "-rq", "apps")
    fleet.committed(*RINGS)
    assert "deleted here only after canary" in fleet.diff().warnings("Rollout")[0]["message"]
    if command == "apply":
        assert set(fleet.apply("--only", "@prod", code=1).holds.values()) == {"Rollout"}
        assert "soaks until" in fleet.apply().err
    else:
        with Watching(fleet.space) as watcher:
            watcher.hears("rollout", state="Soaking")
            assert values(fleet, "prod") == ["1"]
            watcher.until(lambda: values(fleet, "prod") == [None])
    assert values(fleet, "canary", "prod") == [None, None]
    fleet.diff(code=0)


def test_a_running_watcher_takes_consent_for_one_change(cluster):
    cluster.committed(o.numbered(1), o.claim("first"), o.claim("second"))
    with Watching(cluster) as watcher:
        watcher.hears("status", phase="Ready")
        cluster.configure(windows=FREEZE)
        watcher.hears("rollout", state="Window", attempted=cluster.committed(o.numbered(2), o.claim("second")))
        assert (
            set(cluster.apply("--ignore-windows", code=1).holds.values()) == {"GuardedKind"} and value(cluster) == "2"
        )
        cluster.set(o.numbered("not pushed"), o.claim("second"))
        assert "other content" in cluster.apply("--ignore-windows", "--allow-delete", code=1).err
        cluster.git("checkout", ".")
        assert "- PersistentVolumeClaim" in cluster.apply("--ignore-windows", "--allow-delete").err
        watcher.hears("rollout", state="Window", attempted=cluster.committed(o.numbered(3)))
        assert (value(cluster), cluster.names("PersistentVolumeClaim")) == ("2", {"second"})
    history = cluster.run("history", output="text").out
    assert "admin deployed the source itself outside its window" in history and "admin consented" in history


@pytest.mark.parametrize(("name", "ending"), [("github", "error"), ("gitlab", "canceled")])
def test_a_commit_that_is_superseded_gets_a_finished_status(state, tmp_path, monkeypatch, name, ending):
    with Forge(name, tmp_path) as forge:
        for key, text in {**forge.environment, "CI_PROJECT_ID": "shop/infra"}.items():
            monkeypatch.setenv(key, text)
        state.configure(commitStatus=True, approval="manual")
        first, context = state.committed(o.numbered(1)), f"gitops/{state.name}"
        with Watching(state) as watcher:
            watcher.until(lambda: forge.states(first, context))
            second = state.committed(o.numbered(2))
            watcher.until(lambda: forge.states(first, context)[-1] == ending)
            assert forge.about(first, context)[-1]["description"] == f"Superseded by {second[:7]}"
