"""Windows, approvals, automatic rollback and commit statuses, under `watch`."""

import time

import pytest

from gitops.errors import UsageError
from gitops.report.commit_status import find_forge
from tests.support import objects as o
from tests.support.forge import Forge
from tests.support.kubelet import Kubelet
from tests.support.watching import Watching


def value(space, name="a"):
    return (space.live("ConfigMap", name) or {"data": {}})["data"].get("v")


def test_it_plans_waits_repairs_drift_and_deploys_once_approved(cluster):
    cluster.committed(o.numbered(1), o.numbered(1, "old"))
    with Watching(cluster, "--listen", "0") as watcher:
        watcher.hears("status", phase="Ready")
        cluster.configure(approval="manual")
        second = cluster.committed(o.numbered(2))
        watcher.hears("rollout", state="Approval", attempted=second)
        page = watcher.until(lambda: (page := watcher.call("/api/app").json()).get("diff") and page)
        assert page["instance"]["reason"] == "Approval" and "data.v" in str(page["diff"])
        for _ in range(2):
            cluster.kube.patch(cluster.id("ConfigMap", "a"), {"data": {"v": "by hand"}})
            cluster.kube.delete(cluster.id("ConfigMap", "old"))
            watcher.until(lambda: (value(cluster), value(cluster, "old")) == ("1", "1"))
        cluster.about("approve", cluster.name)
        watcher.applies(second)
        assert (value(cluster), value(cluster, "old")) == ("2", None) and watcher.said("rollout", state="Approved")
        third = cluster.committed(o.numbered(3))
        watcher.hears("rollout", state="Approval", attempted=third)
        assert value(cluster) == "2"
    assert [run["result"] for run in cluster.run("history").json["runs"]][:2] == ["held", "converged"]


def test_a_commit_is_deployed_when_its_window_opens(state):
    state.committed(o.numbered(1))
    with Watching(state) as watcher:
        watcher.hears("status", phase="Ready")
        started = time.gmtime(now := time.time())
        freeze = {
            "kind": "deny",
            "schedule": f"{started.tm_min} {started.tm_hour} * * *",
            "duration": f"{started.tm_sec + 6}s",
        }
        state.configure(windows=[freeze])
        commit = state.committed(o.numbered(2))
        assert watcher.hears("rollout", state="Window")["until"]
        watcher.applies(commit)
        assert time.time() >= int(now) + 6 and value(state) == "2"


def test_a_failure_after_a_healthy_rollout_is_no_reason_to_roll_back(cluster):
    def web(image):
        return o.deployment("web", {"replicas": 1}, {"image": image})

    cluster.configure(onFailure="rollback")
    first = cluster.committed(web("app:1"))
    with Watching(cluster, "--timeout", "5s") as watcher:
        with Kubelet(cluster.kube, cluster.name):
            watcher.applies(first)
            watcher.pushes(web("app:2"))
        for pod in cluster.kube.list("Pod", cluster.name):
            cluster.kube.call("DELETE", cluster.kube.path(cluster.id("Pod", pod["metadata"]["name"])), absent_ok=True)
        watcher.until(lambda: not cluster.live("Deployment.apps", "web")["status"].get("readyReplicas"))
        time.sleep(6)
        assert not watcher.said("rollout", state="RolledBack")
        assert cluster.live("Deployment.apps", "web")["metadata"]["generation"] == 2


@pytest.mark.parametrize("name", ["github", "gitlab"])
def test_commit_statuses_survive_a_hung_and_a_rate_limiting_forge(state, name, tmp_path, monkeypatch):
    with Forge(name, tmp_path) as forge:
        for key in forge.environment.keys() - {"GITHUB_REPOSITORY", "CI_MERGE_REQUEST_IID"}:
            monkeypatch.setenv(key, forge.environment[key])
        state.configure(commitStatus=True)
        first, context = state.committed(o.numbered(1)), f"gitops/{state.name}"
        state.git("remote", "add", "origin", "git@git.example.com:shop/infra.git")
        forge.is_up.clear()
        with Watching(state) as watcher:
            watcher.applies(first)
            second = watcher.pushes(o.numbered(2))
            assert forge.statuses == []
            forge.refusals += [(403, {"message": "secondary rate limit"}, {"Retry-After": 1}), (502, {})]
            forge.is_up.set()
            watcher.until(lambda: all(forge.states(commit, context)[-1:] == ["success"] for commit in (first, second)))
            assert len(watcher.said("warning", reason="CommitStatusFailed")) == 2
            broken = state.committed("a: [\n" + "x" * 300)
            (status,) = watcher.until(lambda: forge.about(broken, context))
            assert status["state"] == {"github": "failure", "gitlab": "failed"}[name]
            assert "app.yaml:" in status["description"]


@pytest.mark.parametrize(
    ("remote", "tokens", "url"),
    [
        ("https://github.com/shop/infra.git", "GITHUB GITLAB", "https://api.github.com/repos/shop/infra/statuses/"),
        ("git@github.com:shop/infra", "GITHUB", "https://api.github.com/repos/shop/infra/statuses/"),
        ("ssh://git@ssh.github.com:443/shop/infra.git", "GITHUB", "https://api.github.com/repos/shop/infra/statuses/"),
        ("https://me:pw@gitlab.com/a/b/c/", "GITLAB", "https://gitlab.com/api/v4/projects/a%2Fb%2Fc/statuses/"),
        ("git@bitbucket.org:shop/infra.git", "GITHUB", "so it is sent no token"),
        ("https://github.com.example.com/shop/infra.git", "GITHUB", "so it is sent no token"),
        ("https://gitlab.example.com/shop/infra.git", "GITHUB GITLAB", "so it is sent no token"),
        ("https://gitlab.com/shop/infra.git", "GITHUB", "set GITLAB_TOKEN"),
        ("https://github.com/shop/infra.git", "GITLAB", "set GITHUB_TOKEN"),
        ("/srv/git/infra.git", "GITHUB", "Set GITHUB_REPOSITORY"),
    ],
)
def test_the_forge_follows_from_the_remote_and_the_token(remote, tokens, url):
    environment = {f"{name}_TOKEN": "t" for name in tokens.split()}
    if url.startswith("https"):
        assert find_forge(remote, environment).url == url
    else:
        with pytest.raises(UsageError, match=url):
            find_forge(remote, environment)


def test_a_token_with_a_line_break_is_refused_by_its_variable():
    with pytest.raises(UsageError, match="GITHUB_TOKEN holds a line break"):
        find_forge("https://github.com/shop/infra.git", {"GITHUB_TOKEN": "a\nb"})
