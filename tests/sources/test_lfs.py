import os
import shutil

import pytest

from gitops.render.chart_usage import may_be_read
from gitops.sources.lfs_pointer import pointer_in
from tests.support import compat, programs
from tests.support import objects as o
from tests.support.archives import manifest, tar
from tests.support.git_server import GitServer
from tests.support.workspace import Folder, run

LOGIN = "me:pa55word"
READS = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {v: '{{ %s }}'}}"
MAP = b"{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {v: real}}"


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{programs.folder(programs.GIT_LFS)}{os.pathsep}{os.environ['PATH']}")
    with GitServer(tmp_path) as server:
        yield server


@pytest.fixture
def repo(folder, server):
    folder.commit()
    folder.git("remote", "add", "origin", f"{server.url}/repo")
    return folder


def as_manifest(repo, store):
    return repo.write("map.yaml", store(MAP))


def as_generator_input(repo, store):
    repo.kustomization("", configMapGenerator=[{"name": "a", "files": ["v=geo.bin"]}])
    return repo.write("geo.bin", store(b"real"))


def as_chart_file(repo, store):
    repo.chart("web", {"a.yaml": READS % '.Files.Get "files/geo.bin"'})
    return repo.write("web/files/geo.bin", store(b"real"))


def as_dependency(repo, store):
    repo.chart("web", {})
    files = {"db/Chart.yaml": b"{apiVersion: v2, name: db, version: 1.0.0}", "db/templates/a.yaml": MAP}
    return repo.write("web/charts/db-1.0.0.tgz", store(tar(files)))


def as_values(repo, store):
    repo.chart("web", {"a.yaml": READS % ".Values.v"})
    repo.set(o.app("web", {"path": "web"}, valuesFrom=[{"file": "web/values-prod.yaml"}]))
    return repo.write("web/values-prod.yaml", store(b"v: real"))


@pytest.mark.parametrize("use", [as_manifest, as_generator_input, as_chart_file, as_dependency, as_values])
def test_a_pointer_is_replaced_by_its_content_or_fails_by_name(repo, server, use):
    name = use(repo, server.store).name
    repo.commit()
    refused = run("render", repo.path, "--ref", "main", "--offline", code=2)
    assert f"{name} is a Git LFS pointer" in refused.err and "git-lfs.github.com" not in refused.out
    assert "v: real" in run("render", repo.path, "--ref", "main", code=0).out
    assert "v: real" in run("render", repo.path, "--offline", code=0).out
    assert not (repo.path / ".git/hooks/pre-push").exists()


def test_a_flux_source_with_ignore_rules(repo, server):
    repo.write("clusters/prod/web.yaml", compat.kustomization("web", "./web"))
    repo.write(".sourceignore", "*.md")
    repo.write("web/map.yaml", server.store(MAP))
    assert "web/map.yaml is a Git LFS pointer" in run("render", repo.path, "--offline").err
    assert "v: real" in run("render", repo.path, code=0).out


def test_each_cause_is_named(repo, server, tmp_path, monkeypatch):
    as_manifest(repo, server.store)
    (oid,) = server.lfs_objects
    server.lfs_objects[oid] = MAP.upper()
    assert "git-lfs could not fetch it" in run("render", repo.path, code=2).err
    server.lfs_objects.clear()
    assert "no such object" in run("render", repo.path, code=2).err
    as_manifest(plain := Folder(tmp_path / "plain"), server.store)
    assert "not a Git repository" in run("render", plain.path, code=2).err
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert "git-lfs is not on PATH" in run("render", repo.path, code=2).err
    repo.write(f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}", MAP)
    assert "v: real" in run("render", repo.path, code=0).out


def test_an_unused_pointer_is_not_fetched(repo, server):
    repo.chart("web", {"a.yaml": READS % '.Files.Get "files/v"'})
    repo.write("web/files/v", "real")
    for name in ("web/icon.png", "video.mp4"):
        repo.write(name, server.store(b"large"))
    assert "v: real" in run("render", repo.path, code=0).out and not server.authorizations


@pytest.mark.parametrize(
    ("template", "is_read"),
    [
        ('.Files.Get "files/other"', False),
        ('(.Files.Glob "files/*.{bin,dat}").AsConfig', True),
        ('(.Files.Glob "**/geo.bin").AsConfig', True),
        ('.Files.Get (printf "files/%s" .Values.name)', True),
        ('range $path, $_ := .Files.Glob "rules/*" }}{{ $.Files.Get $path', False),
        (".Files.Get .Values.name", True),
        ("range $path, $_ := .Files }}", True),
    ],
)
def test_which_files_a_template_may_read(template, is_read):
    assert may_be_read("files/geo.bin", {"templates/a.yaml": template.encode()}) == is_read


def test_only_a_whole_pointer_counts(server):
    text = server.store(b"x").encode()
    assert pointer_in(text.replace(b"\n", b"\r\n")) == pointer_in(text) is not None
    assert pointer_in(text + b"is what a pointer looks like") is None


def test_a_pointer_in_an_archive_fails(folder, server, web):
    web.files["/a.tgz"] = tar({"map.yaml": server.store(MAP).encode()})
    folder.set(o.app("web", {"http": {"url": f"{web.url}/a.tgz"}}))
    assert "map.yaml is a Git LFS pointer" in run("render", folder.path, code=2).err


def test_a_remote_source_sends_its_secret_only_to_its_own_server(state, repo, server, tmp_path):
    as_manifest(repo, server.store)
    repo.commit()
    assert "v: real" in run("render", f"{server.url}/repo", code=0).out
    server.login = LOGIN
    app = o.app("web", {"git": {"url": f"{server.url}/repo"}, "secretRef": "login"})
    state.set(o.secret("login", {"username": "me", "password": "pa55word"}), app)
    with GitServer(tmp_path) as other:
        other.lfs_objects, server.lfs_downloads = server.lfs_objects, other.url
        repo.write("b.yaml", server.store(manifest("b")))
        repo.commit()
        state.apply()
        repo.write(".lfsconfig", f"[lfs]\nurl = {other.url}/store\n")
        repo.write("c.yaml", server.store(manifest("c")))
        repo.commit()
        state.apply()
        repo.write("d.yaml", server.store(b"lost"))
        repo.commit()
        server.lfs_objects.clear()
        assert "d.yaml is a Git LFS pointer" in state.apply(code=1).err
    assert state.names("ConfigMap") == {"a", "b", "c"} and set(other.authorizations) == {None}
    assert not any(b"Basic " in path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file())


def test_an_asset_has_the_digest_of_the_content(state, server):
    state.set(o.asset("docs", {"name": "site", "endpoint": server.url}))
    state.write("docs/logo.png", b"real")
    state.apply()
    state.write(".lfsconfig", f"[lfs]\nurl = {server.url}/store\n")
    state.write("docs/logo.png", server.store(b"real"))
    state.commit()
    assert "logo.png is a Git LFS pointer" in state.run("apply", "--ref", "main", "--offline", code=1).err
    state.assert_in_sync("--ref", "main")
    state.assert_in_sync()


@pytest.mark.parametrize("flags", [(), ("--ref", "HEAD")])
def test_a_pull_request_gets_only_what_the_base_names(repo, server, web, flags):
    as_manifest(repo, server.store)
    repo.commit()
    repo.git("checkout", "-qb", "change")
    repo.write(".lfsconfig", f"[lfs]\nurl = {web.url}/store\n")
    repo.write("b.yaml", o.config_map("b"))
    repo.commit()
    review = ("diff", repo.path, "--base", "main", "-o", "json", *flags)
    assert run(*review, code=1).actions == {"ConfigMap/default/b": "create"}
    repo.write("b.yaml", server.store(manifest("b")))
    repo.commit()
    assert "b.yaml is a Git LFS pointer" in run(*review, code=2).err and not web.requests


@pytest.mark.parametrize("use", [as_manifest, as_generator_input, as_chart_file, as_dependency])
def test_a_review_fails_only_if_it_needs_a_missing_object(repo, server, use):
    file = use(repo, server.store)
    repo.commit()
    review = ("diff", repo.path, "--base", "main", "--offline")
    repo.write("README.md", "Unrelated")
    run(*review, code=0)
    file.write_text(server.store(b"other"))
    assert f"{file.name} is a Git LFS pointer" in str(run(*review, code=2))


def test_a_pull_request_cannot_choose_the_server_of_a_trusted_remote(state, repo, server, web):
    repo.committed(o.config_map("a"))
    repo.git("checkout", "-qb", "theirs")
    repo.write(".lfsconfig", f"[lfs]\nurl = {web.url}/store\n")
    repo.committed(server.store(MAP))
    state.committed(o.app("web", {"git": {"url": f"{server.url}/repo", "ref": "main"}}))
    state.set(o.app("web", {"git": {"url": f"{server.url}/repo", "ref": "theirs"}}))
    assert "real" in state.review().out and not web.requests


def test_a_clone_of_a_repository_that_git_lfs_wrote(folder, server, tmp_path):
    folder.commit()
    folder.git("lfs", "install", "--local")
    folder.git("lfs", "track", "*.yaml")
    folder.committed(MAP)
    folder.git("clone", "-q", ".", tmp_path / "clone")
    for source in (f"file://{folder.path}", tmp_path / "clone"):
        assert "v: real" in run("render", source, code=0).out


def test_a_checked_out_file_is_no_change(repo, server):
    as_manifest(repo, server.store)
    repo.commit()
    repo.write("map.yaml", MAP)
    ran = run("diff", repo.path, "--base", "main", "-o", "json", code=0)
    assert "map.yaml" not in ran.out


def test_a_diff_in_a_pull_requests_job_fetches_nothing(state, server, monkeypatch):
    state.write(".lfsconfig", f"[lfs]\nurl = {server.url}/store\n")
    as_manifest(state, server.store)
    state.commit()
    monkeypatch.setenv("GITHUB_EVENT_NAME", "pull_request")
    assert "untrusted change" in state.diff(code=2).err and not server.authorizations
