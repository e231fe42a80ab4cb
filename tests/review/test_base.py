import json

import pytest

from gitops.sources.repository import Repository
from tests.support import objects as o
from tests.support.workspace import Folder, run


def diff(folder, *flags, base="main", code=1):
    return run("diff", folder.path, "--base", base, "-o", "json", *flags, code=code)


@pytest.fixture
def branch(folder):
    """On a branch that left main, which has since moved on."""
    folder.configure(context="no-such-context", project="shop")
    folder.set(o.config_map("a"), o.deployment("web"))
    folder.commit()
    folder.write("later.yaml", o.config_map("later"))
    folder.commit()
    folder.git("checkout", "-qb", "topic", "main~1")
    return folder


def test_the_head_is_compared_with_the_merge_base_and_no_cluster(branch):
    branch.set(o.config_map("a", {"key": "new"}), o.config_map("b"))
    on_disk = diff(branch)
    assert on_disk.actions == {
        "ConfigMap/default/a": "update",
        "ConfigMap/default/b": "create",
        "Deployment.apps/default/web": "delete",
    }
    assert (on_disk.json["method"], on_disk.json["base"]) == ("base", branch.git("rev-parse", "main~1"))
    branch.commit()
    branch.git("checkout", "-q", "main")
    assert diff(branch, "--ref", "topic").json == on_disk.json and not (branch.path / ".gitops").exists()


def test_a_move_a_reordering_or_another_format_is_no_change(branch):
    branch.remove("app.yaml")
    branch.write("web/web.json", json.dumps(o.deployment("web"), sort_keys=True))
    branch.write("a.yml", "# A comment\n", o.config_map("a"))
    assert diff(branch, code=0).json["summary"]["unchanged"] == 2


def test_a_folder_that_the_base_lacks_is_all_new(branch):
    branch.write("new/a.yaml", o.config_map("new"))
    assert diff(branch, "--path", "new").actions == {"ConfigMap/default/new": "create"}


def test_a_change_to_the_default_namespace_shows_the_deletes_that_will_be_held(branch):
    branch.configure(namespace="other")
    assert list(diff(branch).holds.values()) == ["OtherNamespace"] * 2


@pytest.mark.parametrize("file", ["b.yaml", "gitops.yaml"])
def test_a_broken_base_is_reported_and_does_not_block_its_fix(folder, file):
    folder.set(o.config_map("a"))
    folder.write(file, "a: [")
    folder.commit()
    diff(folder, code=2)
    folder.remove(file)
    (warning,) = diff(folder, "--exit-zero", code=0).warnings("BaseNotLoaded")
    assert f"{file}:1" in warning["message"]


@pytest.mark.parametrize("file", [".deploy/a.yaml", "a.yaml.j2", "main.jsonnet"])
def test_a_changed_manifest_that_no_render_read_is_never_no_changes(folder, file):
    folder.configure(exclude=["drafts"])
    folder.write(file, o.config_map("a"))
    folder.write(".github/workflows/ci.yaml", "on: push\n")
    folder.commit()
    folder.write(".github/workflows/ci.yaml", "on: pull_request\n")
    folder.write("drafts/a.yaml", o.config_map("draft"))
    diff(folder, code=0)
    folder.write(file, o.config_map("a", {"new": "1"}))
    assert [warning["source"] for warning in diff(folder).warnings("NotExpanded")] == [file]
    for output in ("text", "markdown"):
        assert "no changes" not in run("diff", folder.path, "--base", "main", "-o", output).out.lower()


@pytest.fixture
def shallow(branch, tmp_path):
    for n in range(40):
        branch.set(o.config_map("a", {"key": str(n)}), o.deployment("web"))
        branch.commit()
    branch.git("clone", "-q", "--depth=1", "--branch=topic", f"file://{branch.path}", tmp_path / "ci")
    return Folder(tmp_path / "ci")


@pytest.mark.parametrize("base", ["main", "origin/main", "a commit", "HEAD~40"])
def test_a_shallow_checkout_fetches_what_it_lacks(branch, shallow, base):
    ran = diff(shallow, base=branch.git("rev-parse", "main") if base == "a commit" else base)
    assert ran.actions == {"ConfigMap/default/a": "update"} and ran.fields("ConfigMap/default/a") == {
        "data.key": ("value", "39")
    }


def test_a_linked_worktree_of_a_shallow_clone_is_shallow_too(branch, shallow, tmp_path):
    for repository, is_shallow in ((branch, False), (shallow, True)):
        repository.git("worktree", "add", "-q", "--detach", linked := tmp_path / f"linked-{is_shallow}")
        assert Repository(linked).is_shallow() == Repository(repository.path).is_shallow() == is_shallow


def test_a_base_that_is_unavailable_is_an_error_and_never_empty(shallow):
    assert "The base main is not in" in diff(shallow, "--offline", code=2).err
    assert "The base nothing is not in" in diff(shallow, base="nothing", code=2).err
    shallow.git("fetch", "-q", "--depth=1", "origin", "main:main")
    shallow.git("remote", "set-url", "origin", "http://user:pa55word@127.0.0.1:1/gone")
    error = diff(shallow, code=2).err
    assert "missing from this shallow checkout" in error and "pa55word" not in error


def test_nothing_from_the_pull_request_runs(shallow, tmp_path):
    script = f"#!/bin/sh\ntouch {tmp_path}/ran\n"
    shallow.git("config", "core.hooksPath", ".husky")
    shallow.write(".husky/reference-transaction", script).chmod(0o755)
    # A committed folder that looks like a bare repository, with a command in its config.
    shallow.write("sub/HEAD", "ref: refs/heads/main\n")
    shallow.write("sub/config", f'[remote "origin"]\nurl = .\nuploadpack = touch {tmp_path}/ran\n')
    shallow.write("sub/objects/keep", "")
    shallow.write("sub/refs/heads/main", "1" * 40)
    shallow.write("sub/b.yaml", o.config_map("b"))
    shallow.git("add", "-A")
    assert diff(shallow, "--path", "sub").actions == {"ConfigMap/default/b": "create"}
    assert not (tmp_path / "ran").exists()


def test_no_file_outside_the_repository_is_read(branch, tmp_path):
    (tmp_path / "outside.yaml").write_text(json.dumps(o.config_map("private")))
    (branch.path / "link.yaml").symlink_to(tmp_path / "outside.yaml")
    ran = diff(branch, code=2)
    assert "leads outside" in ran.err and "private" not in ran.out


def test_fail_on_makes_a_gate(branch):
    branch.set(o.config_map("a", {"new": "1"}), o.deployment("web"))
    diff(branch, "--fail-on", "delete,replace,DanglingReference", code=0)
    branch.set(o.config_map("a"))
    assert "Failing on: delete" in diff(branch, "--exit-zero", "--fail-on", "replace,delete").err
    assert "Did you mean DanglingReference?" in diff(branch, "--fail-on", "Dangling", code=2).err


def test_a_change_to_the_settings_shows_and_cannot_hide_an_edit(branch):
    branch.configure(context="prod", project="shop", allowDelete=["*"], ignore=[{"id": "*", "paths": ["data"]}])
    branch.set(o.config_map("a", {"key": "new"}), o.deployment("web"))
    ran = diff(branch)
    (warning,) = ran.warnings("SettingsChanged")
    assert ran.actions and all(words in warning["message"] for words in ("to prod", "allowDelete", "* (data)"))
