"""What a commit, a save or a push sets off."""

import hashlib
import hmac
import os
import shutil
import subprocess
import time

import pytest

from tests.support import objects as o
from tests.support.git_server import GitServer
from tests.support.objects import numbered
from tests.support.watching import Watching
from tests.support.workspace import Folder

CM = "ConfigMap"


def test_each_commit_lands_and_a_broken_one_is_reported_once(both):
    first = both.committed(numbered(1), o.config_map("old"))
    with Watching(both, "--interval", "0.1s") as watch:
        watch.applies(first)
        good = watch.pushes(numbered(2), o.config_map("new"))
        assert both.names(CM) == {"a", "new"} and both.live(CM, "a")["data"] == {"v": "2"}
        both.set("a: [")
        broken = both.commit()
        assert watch.hears("status", phase="Error").items() >= {"attempted": broken, "applied": good}.items()
        time.sleep(0.5)
        watch.pushes(numbered(3))
    assert [(event["source"], event["commit"]) for event in watch.said("error")] == [("app.yaml:1", broken)]
    assert [event["phase"] for event in watch.said("status")] == ["Processing", "Ready"] * 2 + [
        "Error",
        "Processing",
        "Ready",
    ]
    assert "".join(watch.errors).count("Uncommitted edits are not applied") == 1
    both.assert_in_sync()


def test_the_last_good_commit_is_enforced_even_after_a_restart(cluster):
    cluster.committed(numbered(1))
    cluster.apply()
    cluster.committed("a: [")
    with Watching(cluster) as watch:
        watch.hears("status", phase="Error")
        cluster.kube.delete(cluster.id(CM, "a"))
        watch.hears("drift", repaired=True)
        assert cluster.live(CM, "a") and len(watch.said("status")) == len(watch.said("error")) == 1


def test_edits_other_branches_and_a_rebase_deploy_nothing(state):
    first = state.committed(numbered(1))
    with Watching(state, "--interval", "0.05s") as watch:
        watch.applies(first)
        state.git("checkout", "-qb", "topic")
        state.committed(numbered("topic"))
        state.git("checkout", "-q", "main")
        second = watch.pushes(numbered(2))
        assert subprocess.run(["git", "-C", state.path, "rebase", "topic"], capture_output=True).returncode == 1
        time.sleep(0.5)
        state.git("rebase", "--abort")
        third = watch.pushes(numbered(3))
    assert [event["commit"] for event in watch.said("revision")] == [first, second, third]


@pytest.mark.parametrize("layout", ["packed", "worktree", "bare", "polled"])
def test_a_commit_is_seen_in_any_layout_without_waiting_for_the_interval(state, tmp_path, layout):
    first, source, editor = state.committed(numbered(1)), state.path, state
    if layout == "worktree":
        state.git("worktree", "add", "-qb", "release/eu", source := tmp_path / "worktree")
        editor = Folder(source)
    elif layout == "bare":
        state.git("clone", "-q", "--bare", ".", source := tmp_path / "bare.git")
    state.git("pack-refs", "--all")
    with Watching(state, "--interval", "1h", *(["--poll"] if layout == "polled" else []), source=source) as watch:
        watch.applies(first)
        for n in (2, 3):
            commit = editor.committed(numbered(n))
            state.git(*(["push", "-q", source, "main"] if layout == "bare" else ["pack-refs", "--all"]))
            watch.applies(commit)


def test_a_force_push_whose_old_commit_is_collected_converges_and_prunes(both):
    first = both.committed(numbered(1), o.config_map("old"))
    with Watching(both) as watch:
        watch.applies(first)
        both.set(numbered(2))
        both.git("commit", "-qam", "Rewritten", "--amend")
        both.git("reflog", "expire", "--expire=now", "--all")
        both.git("gc", "-q", "--prune=now")
        watch.applies(both.git("rev-parse", "HEAD"))
        watch.pushes(numbered(3))
        assert both.names(CM) == {"a"}


def test_a_commit_pre_empts_a_wait_and_drift_does_not_queue_behind_one(cluster):
    needy = o.config_map("needy", notes={"gitops/depends-on": "Job.batch/never"})
    cluster.committed(numbered(1), o.job("never"), needy)
    with Watching(cluster, "--timeout", "1h") as watch:
        watch.hears("waiting")
        watch.until(
            lambda: cluster.get(f"ConfigMap/gitops-system/gitops.{cluster.name}")["data"]["phase"] == "Processing"
        )
        cluster.kube.delete(cluster.id(CM, "a"))
        watch.hears("drift")
        watch.pushes(numbered(2), o.config_map("needy"))
        assert cluster.names(CM) == {"a", "needy"} and not cluster.live("Job.batch", "never")


def test_a_failure_is_retried_and_what_it_held_up_follows(cluster):
    space = f"{cluster.name}-late"
    first = cluster.committed(o.config_map("old"))
    with Watching(cluster) as watch:
        watch.applies(first)
        commit = cluster.committed(
            o.config_map("a", namespace=space), o.deployment("web", container=o.reads("a"), namespace=space)
        )
        watch.hears("status", phase="Error")
        assert cluster.names(CM) == {"old"}
        cluster.kube.create(o.namespace(space))
        watch.applies(commit)
        assert cluster.names(CM) == set() and len(watch.said("change", result="failed")) == 1


def test_a_held_delete_stays_held_until_git_consents(both):
    first = both.committed(numbered(1), o.claim("data"))
    with Watching(both, "--interval", "0.05s") as watch:
        watch.applies(first)
        both.committed(numbered(2))
        watch.hears("status", phase="Error", reason="GuardedKind")
        both.configure(allowDelete=["PersistentVolumeClaim/*"])
        watch.applies(both.commit())
        assert both.names("PersistentVolumeClaim") == set() and len(watch.said("change", result="held")) == 1


@pytest.mark.parametrize("how", [[], ["--poll"], ["--worktree"]])
def test_saves_land_and_a_moment_of_absence_prunes_nothing(state, how):
    state.set(numbered(1), o.config_map("second"))
    other = state.write("b.yaml", o.config_map("b"))
    if "--worktree" in how:
        state.commit()
    with Watching(state, "--interval", "1h", *how) as watch:
        watch.until(lambda: len(state.names(CM)) == 3)
        state.write("new/deep/c.yaml", o.config_map("c"))
        os.replace(state.write(".app.yaml.swp", numbered(2), o.config_map("second")), state.path / "app.yaml")
        watch.until(lambda: state.live(CM, "c") and state.live(CM, "a")["data"] == {"v": "2"})

        # One file is gone and another cut short. Then the tree is broken, for longer than it has to be still.
        other.unlink()
        state.set(numbered(3))
        watch.until(lambda: state.live(CM, "a")["data"] == {"v": "3"})
        state.set("a: [")
        time.sleep(2.5)
        state.write("b.yaml", o.config_map("b"))
        state.set(numbered(4), o.config_map("second"))
        state.remove("new/deep/c.yaml")
        watch.until(lambda: state.names(CM) == {"a", "b", "second"})
    assert [event["id"] for event in watch.said("change", action="delete")] == [state.id(CM, "c")]


def test_a_remote_is_polled_with_the_users_credentials_and_may_die(state, tmp_path, monkeypatch):
    first = state.committed(numbered(1))
    with GitServer(tmp_path, "me:pa55word") as server:
        (tmp_path / "credentials").write_text(server.url.replace("//", "//me:pa55word@"))
        (tmp_path / "config").write_text(f"[credential]\nhelper = store --file {tmp_path}/credentials\n")
        monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
        with Watching(state, "--interval", "0.1s", source=f"{server.url}/{state.name}") as watch:
            watch.applies(first)
            server.is_down = True
            watch.hears("status", phase="Error")
            server.is_down = False
            watch.pushes(numbered(2))
    assert len(watch.said("error")) == 1 and state.live(CM, "a")["data"] == {"v": "2"}


def test_a_push_webhook_is_checked_against_the_secret(state, monkeypatch):
    monkeypatch.setenv("GITOPS_WEBHOOK_SECRET", "shared")
    body, first = b'{"ref": "refs/heads/main"}', state.committed(numbered(0))
    github = {"X-Hub-Signature-256": "sha256=" + hmac.new(b"shared", body, hashlib.sha256).hexdigest()}
    with Watching(state, "--interval", "1h", "--listen", "0", source=f"file://{state.path}") as watch:
        watch.applies(first)
        for n, (headers, wrong) in enumerate([(github, "sha256=00"), ({"X-Gitlab-Token": "shared"}, "guess")], 1):
            commit = state.committed(numbered(n))
            for bad in ({}, dict.fromkeys(headers, wrong)):
                assert watch.call("/webhook", "POST", body=body, headers=bad).status == 401
            assert not watch.said("revision", commit=commit)
            assert watch.call("/webhook", "POST", body=body, headers=headers).status == 202
            watch.applies(commit)


def test_an_object_that_leaves_git_while_it_waits_is_forgotten(cluster):
    cluster.committed(o.job("never"), o.config_map("needy", notes={"gitops/depends-on": "Job.batch/never"}))
    with Watching(cluster) as watch:
        watch.hears("waiting")
        watch.pushes(o.job("never"))
        assert cluster.names(CM) == set()


@pytest.mark.parametrize(("program", "verb"), [("kustomize", "build"), ("git", "fetch")])
def test_a_program_that_a_stopping_watcher_kills_is_not_a_failure(state, tmp_path, monkeypatch, program, verb):
    hangs, is_hanging, slow = tmp_path / "hangs", tmp_path / "is-hanging", tmp_path / "bin" / program
    slow.parent.mkdir()
    slow.write_text(
        f'#!/bin/sh\ncase " $* " in *" {verb} "*) [ -e {hangs} ] && touch {is_hanging} && exec sleep 600;; esac\n'
        f'exec {shutil.which(program)} "$@"\n'
    )
    slow.chmod(0o755)
    monkeypatch.setenv("PATH", f"{slow.parent}{os.pathsep}{os.environ['PATH']}")
    state.kustomization("", resources=["a.yaml"])
    state.write("a.yaml", numbered(1))
    first = state.commit()
    with (
        GitServer(tmp_path) as server,
        Watching(state, "--interval", "0.1s", source=f"{server.url}/{state.name}") as watch,
    ):
        watch.applies(first)
        hangs.touch()
        state.write("a.yaml", numbered(2))
        state.commit()
        watch.until(is_hanging.exists)
    assert not [line for line in watch.said("error") if "interrupted" in line["message"]]
    assert [run["result"] for run in state.run("history").json["runs"]] == ["converged"]
