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
    both.apply()
    assert value(both) == "2"


def test_under_a_watcher_a_rollback_is_pinned_until_the_next_commit(both):
    first = both.committed(o.numbered(1))
    second = both.committed(o.numbered(2), o.claim("data"))
    with Watching(both, "--interval", "0.1s") as watch:
        watch.applies(second)
        assert set(both.about("rollback", first, "--allow-delete").results.values()) == {"done"}
        assert (
            value(both) == "1" and both.run("status").json["pin"]["commit"] == first and both.diff().warnings("Pinned")
        )
    with Watching(both) as watch:
        watch.applies(first)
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
    assert [one["event"] for one in posted("json")] == ["sync", "drift", "failure", "recovery", "sync"]
    assert posted("json")[-1]["commit"] == last and "<" not in json.dumps(posted("slack"))
    assert "UNSET is not set" in str(watch.events) and "s3cret" not in str(watch.events)
