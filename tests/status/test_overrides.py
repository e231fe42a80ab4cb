import json
import socket

from tests.support import objects as o
from tests.support.servers import Hooks
from tests.support.watching import Watching

CM = "ConfigMap"


def value(space):
    return space.live(CM, "a")["data"]["v"]


def hotfix(space, text):
    if space.kube:
        space.kube.patch(space.id(CM, "a"), {"data": {"v": text}}, "kubectl-edit")
    else:
        (edited := space.state.with_name("edited")).write_text(
            space.state.read_text().replace(f'"v":"{value(space)}"', f'"v":"{text}"')
        )
        edited.replace(space.state)


def test_a_pause_keeps_a_hotfix_under_a_watcher_and_shows_everywhere(both):
    first = both.committed(o.numbered(1), o.numbered(1, "other"))
    with Watching(both, "--interval", "1h") as watch:
        watch.applies(first)
        both.about("pause", "cm/a", "--reason", "an outage")
        assert "an outage" in both.diff(code=0).warnings("Paused")[0]["message"]
        hotfix(both, "fix")
        watch.hears("change", reason="Paused")
        watch.pushes(o.numbered(2), o.numbered(2, "other"))
        assert value(both) == "fix" and both.live(CM, "other")["data"] == {"v": "2"}
        assert both.diff().holds == {both.id(CM, "a"): "Paused"}
        assert both.run("status", code=1).json["apps"][0]["pauses"][0]["reason"] == "an outage"
        both.about("resume", "cm/a")
        watch.until(lambda: value(both) == "2")
        assert "is not paused" in both.about("resume", "cm/a", code=2).err

        both.about("pause", "a", "--for", "2s")
        hotfix(both, "again")
        watch.until(lambda: value(both) == "2")


def test_a_paused_app_or_object_loses_nothing_that_it_uses(state):
    state.set(o.app("web"))
    state.write("apps/web/a.yaml", o.config_map("old"), o.deployment("web", container=o.reads("old")))
    state.apply()
    state.write("apps/web/a.yaml", o.config_map("new"), o.deployment("web", container=o.reads("new")))
    state.about("pause", "web")
    assert set(state.apply(code=1).holds.values()) == {"Paused"}
    state.about("resume", "web")
    state.about("pause", "deploy/web")
    assert state.apply(code=1).holds[state.id(CM, "old")] == "Blocked" and state.names(CM) == {"old", "new"}
    assert "Did you mean web?" in state.about("pause", "wbe", code=2).err


def test_a_rollback_has_the_usual_guards(both):
    both.committed(o.numbered(1))
    both.apply()
    both.committed(o.numbered(2), o.claim("data"))
    both.apply()
    assert set(both.about("rollback", "HEAD~1", code=1).holds.values()) == {"GuardedKind"} and value(both) == "1"
    assert both.run("history").json["runs"][0]["trigger"] == "rollback"
    assert "no commit, branch or tag" in both.about("rollback", "nosuch", code=2).err
    assert both.apply(code=1).warnings("Pinned") and value(both) == "1"
    both.about("rollback", "HEAD")
    assert not both.apply().warnings("Pinned") and value(both) == "2"


def test_under_a_watcher_a_rollback_is_pinned_until_a_commit_changes_the_app(both):
    first = both.committed(o.numbered(1))
    second = both.committed(o.numbered(2), o.claim("data"))
    with Watching(both, "--interval", "0.1s") as watch:
        watch.applies(second)
        assert set(both.about("rollback", first, "--allow-delete").results.values()) == {"done"}
        assert (
            value(both) == "1"
            and both.run("status").json["pin"]["commit"] == first
            and both.diff(code=0).warnings("Pinned")
        )
    with Watching(both) as watch:
        watch.applies(first)
        assert value(both) == "1"
        both.write("README.md", "Notes on the incident.")
        watch.hears("status", attempted=both.commit(), applied=first)
        assert value(both) == "1"
        watch.pushes(o.numbered(3))
        assert value(both) == "3" and both.run("status").json["pin"] is None


def test_each_transition_is_notified_once_and_a_silent_receiver_delays_nothing(cluster, monkeypatch):
    with Hooks() as hooks, socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("CHAT_URL", f"{hooks.url}/slack")
        urls = [f"http://127.0.0.1:{silent.getsockname()[1]}/s3cret", f"{hooks.url}/json", "${UNSET}"]
        cluster.configure(notify=[*({"url": url} for url in urls), {"url": "${CHAT_URL}", "format": "slack"}])

        def posted(path):
            return [body for name, body in hooks.calls if name == path]

        first = cluster.committed(o.numbered(1))
        with Watching(cluster, "--interval", "0.1s") as watch:
            watch.applies(first)
            hotfix(cluster, "fix")
            watch.hears("drift")
            for name in ("<!channel>", "Other"):
                watch.hears("status", attempted=cluster.committed(o.manifest("v1", name, "a")))
            watch.pushes(o.numbered(1))
            watch.applies(cluster.commit())
            last = watch.pushes(o.numbered(2))
            watch.until(lambda: len(posted("json")) == len(posted("slack")) == 5)
    assert [event["event"] for event in posted("json")] == ["sync", "drift", "failure", "recovery", "sync"]
    assert posted("json")[-1]["commit"] == last and "<" not in json.dumps(posted("slack"))
    assert "UNSET is not set" in str(watch.events) and "s3cret" not in str(watch.events)


def test_a_rollback_takes_no_consent_from_the_past_and_survives_broken_settings(state):
    state.configure(allowDelete=["PersistentVolumeClaim/*"])
    state.committed(o.numbered(1))
    state.configure(exclude=["docs"])
    state.committed(o.numbered(2), o.claim("data"))
    state.apply()
    state.configure(bogus=1)
    state.commit()
    assert "Going by the gitops.yaml of" in state.run("status", code=0).err
    assert set(state.about("rollback", "HEAD~2", code=1).holds.values()) == {"GuardedKind"} and value(state) == "1"


def test_a_pinned_watcher_has_todays_settings_and_status_goes_by_the_pin(state):
    with Hooks() as hooks:
        hooks.files["/hook"] = b""
        state.configure(allowDelete=["PersistentVolumeClaim/*"])
        first = state.committed(o.numbered(1))
        state.set(o.numbered(1), o.app("web"))
        state.write("apps/web/a.yaml", "kind: [\napiVersion: v1")
        broken = state.commit()
        state.remove("apps/web/a.yaml")
        state.configure(notify=[{"url": f"{hooks.url}/hook"}])
        tip = state.committed(o.numbered(2), o.claim("data"))
        with Watching(state, "--interval", "0.1s") as watch:
            watch.applies(tip)
            state.about("rollback", broken, code=2)
            assert not state.diff(code=0).warnings("Pinned")
            assert set(state.about("rollback", first, code=1).holds.values()) == {"GuardedKind"}
            watch.until(lambda: len(hooks.requests) >= 2)
            assert "is rolled back to" in (why := state.about("why", "cm/a")).err and why.json["sync"] == "Synced"


def test_a_rollback_to_head_undoes_edits_that_a_watcher_took_from_disk(state):
    state.committed(o.numbered(1))
    state.set(o.numbered(2))
    with Watching(state, "--worktree", "--interval", "0.1s") as watch:
        watch.until(lambda: state.names(CM))
        state.about("rollback", "HEAD")
        assert value(state) == "1"


def test_the_objects_of_a_paused_app_stay_paused_when_it_is_renamed(state):
    state.write("apps/web/a.yaml", o.numbered(1))
    state.set(o.app("web"))
    state.apply()
    state.about("pause", "web")
    hotfix(state, "fix")
    state.set(o.app("shop", {"path": "apps/web"}))
    for _ in range(2):
        assert set(state.apply(code=1).holds.values()) == {"Paused"} and value(state) == "fix"
    assert state.run("status", code=1).json["apps"][0]["pauses"]
    state.about("resume", "web")
    state.apply()
    assert value(state) == "1"


def test_a_running_apply_leaves_what_is_paused_while_it_waits(cluster):
    cluster.set(o.numbered(1))
    cluster.apply()
    late = o.config_map("a", {"v": "2"}, notes={"gitops/depends-on": "Deployment.apps/web"})
    cluster.set(late, o.deployment("web", {"replicas": 1}))
    with cluster.spawn("apply") as running:
        next(line for line in running.stderr if "Deployment.apps" in line and "aiting" in line)
        cluster.about("pause", "cm/a")
        cluster.kube.patch(cluster.id("Deployment.apps", "web"), {"spec": {"replicas": 0}}, "kubectl-edit")
        assert "gitops resume" in running.communicate()[0] and running.returncode == 1
    assert value(cluster) == "1"


def test_a_workload_rolls_when_its_paused_configuration_is_applied_and_not_before(state):
    web = o.deployment("web", container=o.reads("a"), notes={"gitops/restart-on-change": "true"})
    state.set(o.numbered(1), web)
    state.apply()
    state.about("pause", "cm/a")
    state.set(o.numbered(2), web)
    assert list(state.apply(code=1).actions) == [state.id(CM, "a")]
    state.about("resume", "cm/a")
    assert state.apply().actions[state.id("Deployment.apps", "web")] == "update"


def test_a_namespace_that_holds_something_paused_says_to_resume_it(state):
    state.set(o.namespace("old"), o.config_map("a", namespace="old"), o.config_map("stays"))
    state.apply()
    state.about("pause", "cm/a")
    state.set(o.config_map("stays"))
    assert "gitops resume" in str(state.apply("--allow-delete", code=1).change("Namespace/old")["held"])


def test_the_projects_name_pauses_all_of_it_and_not_a_namespace_of_that_name(state):
    state.set(o.namespace(state.name), o.numbered(1), o.app("web"))
    state.write("apps/web/b.yaml", o.numbered(1, "b"))
    state.apply()
    assert "The whole project is paused" in state.about("pause", state.name, output="text").out
    state.set(o.namespace(state.name), o.numbered(2), o.app("web"))
    state.write("apps/web/b.yaml", o.numbered(2, "b"))
    ran = state.apply(code=1)
    assert ran.holds == {state.id(CM, "a"): "Paused", state.id(CM, "b"): "Paused"}
    assert ran.change(state.id(CM, "a"))["held"]["remedy"].endswith(f"gitops resume {state.name}")
    state.about("resume", state.name)
    assert len(state.apply().actions) == 2
