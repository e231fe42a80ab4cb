import os

import pytest

from tests.support import objects as o
from tests.support.objects import config_map
from tests.support.workspace import Folder, run


def names(*arguments):
    return sorted(manifest["metadata"]["name"] for manifest in run("render", *arguments, "-o", "json", code=0).json)


@pytest.fixture(params=["loose folder", "working tree", "commit"])
def reading(request, folder):
    """Gives the arguments that read the folder in each of the ways that must agree."""

    def arguments():
        commit = request.param != "loose folder" and folder.commit()
        return [folder.path, *(["--ref", commit] if request.param == "commit" else [])]

    return arguments


def test_which_files_are_read(folder, reading):
    for name in ("a.yaml", "b.YML", "sub/deep/c.Yaml", "é d.yml", ".hidden/x.yaml", ".x.yaml", "x.txt", "x.yaml.bak"):
        folder.write(name, config_map(name.rpartition("/")[2].split(".")[0][-1:] or "x"))
    folder.write("e.json", '{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "e"}}')
    folder.write("empty.yaml", "# nothing yet\n")
    assert names(*reading()) == ["a", "b", "c", "d", "e"]


def test_ignored_and_excluded_files_are_left_out(folder, reading):
    folder.write(".gitignore", "build/\n*.local.yaml\n")
    folder.write("sub/.gitignore", "!b.local.yaml\n")
    folder.configure(exclude=["docs/**", "./old.yaml", "charts"])
    folder.write("a.yaml", config_map("a"))
    folder.write("sub/b.local.yaml", config_map("b"))
    for name in ("build/x.yaml", "sub/x.local.yaml", "docs/x.yaml", "old.yaml", "charts/web/Chart.yaml"):
        folder.write(name, "broken: [")
    assert names(*reading()) == ["a", "b"]


def test_files_that_are_not_manifests_are_counted(folder):
    folder.set(config_map("a"))
    folder.write("values.yaml", "replicas: 2\n")
    folder.write("tsconfig.json", '// comment\n{"a": 1,}')
    ran = run("diff", folder.path, "-o", "json", code=1)
    assert "Skipped 2 files" in ran.err and ran.json["skippedFiles"] == ["tsconfig.json", "values.yaml"]


def test_links_inside_the_source_are_followed_once(folder, reading):
    folder.write(".shared/a.yaml", config_map("a"))
    folder.write("b.yaml", config_map("b"))
    os.symlink(".shared", folder.path / "linked")
    os.symlink("b.yaml", folder.path / "again.yaml")
    os.symlink("/nowhere/README.md", folder.path / "README.md")
    assert names(*reading()) == ["a", "b"]


@pytest.mark.parametrize(
    ("link", "target", "cause"),
    [
        ("x.yaml", "../outside.yaml", "outside the source"),
        ("up", "..", "outside the source"),
        ("x.yaml", "x.yaml", "loop"),
        ("here", ".", "loop"),
        ("x.yaml", "missing.yaml", "leads to nothing"),
    ],
)
def test_bad_links_are_errors(folder, reading, link, target, cause):
    Folder(folder.path.parent).write("outside.yaml", config_map("outside"))
    os.symlink(target, folder.path / link)
    assert f"{link}: the link" in (error := run("render", *reading(), code=2).err) and cause in error


@pytest.mark.parametrize("marker", ["Chart.yaml", "kustomization.yaml"])
def test_the_files_of_a_chart_or_kustomization_are_never_applied_as_they_are(folder, marker):
    folder.write(f"web/{marker}", "name: web\n")
    folder.write("web/patch.yaml", config_map("a"))
    assert f"web/{marker}:1" in run("apply", folder.path, code=2).err


def test_a_commit_is_read_from_blobs_and_not_from_disk(folder, tmp_path):
    folder.write("apps/web/a.yaml", config_map("old"))
    folder.write("other.yaml", config_map("other"))
    folder.commit()
    folder.git("tag", "-a", "v1", "-m", "v1")
    folder.git("rm", "-rq", "apps")
    folder.git("clone", "-q", "--bare", ".", tmp_path / "bare.git")
    assert names(folder.path / "apps/web", "--ref", "v1") == ["old"]
    assert names(folder.path, "--path", "apps/web", "--ref", "main") == ["old"]
    assert names(folder.path / "apps/web/a.yaml", "--ref", "HEAD") == ["old"]
    assert names(tmp_path / "bare.git") == ["old", "other"]
    assert names(folder.path) == ["other"]


def test_a_source_that_is_not_there_is_an_error(folder):
    assert "no such file or folder" in run("diff", folder.path / "typo", code=2).err
    assert "not in a Git repository" in run("diff", folder.path, "--ref", "main", code=2).err
    folder.commit()
    assert "no commit, branch or tag named --all" in run("diff", folder.path, "--ref=--all", code=2).err
    assert "no such file or folder" in run("diff", folder.path / "typo", "--ref", "main", code=2).err


def test_a_single_file_is_read_whatever_its_name(folder):
    folder.write("other.yaml", config_map("other"))
    assert names(folder.write("install.txt", config_map("a"))) == ["a"]


def test_a_folder_that_git_ignores_is_read_when_it_is_named(folder):
    folder.write(".gitignore", "build\n")
    folder.write("build/out/a.yaml", config_map("a"))
    folder.commit()
    assert names(folder.path / "build/out") == ["a"]


def test_a_sparse_checkout_is_not_taken_for_deleted_files(folder):
    folder.write("web/a.yaml", config_map("a"))
    folder.write("db/b.yaml", config_map("b"))
    folder.commit()
    folder.git("sparse-checkout", "set", "web")
    assert "db: its content is not here" in run("diff", folder.path, code=2).err
    assert names(folder.path / "web") == ["a"]


def test_a_submodule_that_is_not_checked_out_is_not_taken_for_an_empty_folder(folder):
    folder.git("update-index", "--add", "--cacheinfo", f"160000,{folder.commit()},vendor")
    (folder.path / "vendor").mkdir()
    assert "vendor: its content is not here" in run("diff", folder.path, code=2).err


def test_the_variables_that_git_gives_its_hooks_do_not_redirect_a_run(folder, tmp_path, monkeypatch):
    folder.set(config_map("a"))
    commit = folder.commit()
    Folder(tmp_path / "other").commit()
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "other/.git"))
    assert names(folder.path, "--ref", "HEAD") == ["a"]
    assert commit[:7] in run("render", folder.path).err


def test_files_whose_names_are_shown_alike_are_both_read(state):
    for letter, name in ((b"\xe9", "one"), (b"\xe8", "two")):
        state.write(os.fsdecode(letter + b".yaml"), o.config_map(name))
    assert set(state.diff().actions) == {state.id("ConfigMap", "one"), state.id("ConfigMap", "two")}
