import hashlib
import io
import json
import shutil
import tarfile
import threading
import zipfile

import boto3
import pytest
import trustme

from gitops.sources import limits
from tests.support import objects as o
from tests.support import servers
from tests.support.archives import manifest, tar
from tests.support.git_server import GitServer
from tests.support.watching import Watching
from tests.support.workspace import Folder, call, run

CM = "ConfigMap"
LOGIN = "me:pa55word"
CREDENTIALS = o.secret("login", {"username": "me", "password": "pa55word"})


@pytest.fixture
def upstream(tmp_path):
    folder = Folder(tmp_path / "served/upstream")
    with GitServer(tmp_path / "served") as folder.server:
        folder.url = f"{folder.server.url}/upstream"
        yield folder


def test_a_git_source_by_branch_tag_commit_and_range(state, upstream):
    commits = {}
    for tag in ("v1.0.0", "v1.2.0", "v2.0.0"):
        commits[tag] = upstream.committed(o.numbered(tag))
        upstream.git("tag", "-am", tag, tag)
    upstream.committed(o.numbered("tip"))
    upstream.git("branch", "v2.0.0")
    refs = {
        None: "tip",
        "main": "tip",
        "v1.0.0": "v1.0.0",
        commits["v1.2.0"]: "v1.2.0",
        commits["v1.0.0"][:8]: "v1.0.0",
    }
    for ref, wanted in (refs | {"refs/tags/v2.0.0": "v2.0.0", ">=1.0 <2": "v1.2.0"}).items():
        state.set(o.app("web", {"git": {"url": upstream.url, "ref": ref}}))
        state.apply()
        assert state.live(CM, "a")["data"] == {"v": wanted}
    assert f'"{upstream.url}":"{commits["v1.2.0"]}"' in state.state.read_text()
    assert state.run("render", "--ref", "v1.0.0", source=upstream.url, code=0).json[0]["data"] == {"v": "v1.0.0"}
    for ref, words in (("v2.0.0", "ambiguous"), ("nothing", "no branch or tag")):
        state.set(o.app("web", {"git": {"url": upstream.url, "ref": ref}}))
        assert words in state.apply("--allow-delete", code=1).err and state.live(CM, "a")


def test_submodules_equal_a_fresh_clone_and_one_that_cannot_be_fetched_is_an_error(state, upstream, tmp_path):
    upstream.committed(o.config_map("own"))
    for name in ("kept", "dropped"):
        Folder(tmp_path / "served" / name).committed(o.config_map(name))
        upstream.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", f"../{name}", f"vendor/{name}")
    upstream.commit()
    assert len(state.run("render", "--ref", "main", "--offline", source=upstream.path, code=0).json) == 3
    state.apply(source=upstream.url)
    upstream.git("rm", "-q", "vendor/dropped")
    upstream.commit()
    assert state.apply(source=upstream.url).actions == {state.id(CM, "dropped"): "delete"}
    for gone in ("served/kept", "cache"):
        shutil.rmtree(tmp_path / gone)
    assert (
        "vendor/kept: the submodule cannot be fetched" in state.apply("--allow-delete", source=upstream.url, code=2).err
    )


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "path"),
    [
        (manifest("a"), None),
        (
            tar({"top/shared/a.yaml": manifest("a"), "top/prod/a.yaml": "../shared/a.yaml", "b.yaml": manifest("b")}),
            "top/prod",
        ),
        (tar({"./a.yaml": manifest("a")}, "w:xz"), None),
        (zipped({"top/a.yaml": manifest("a")}), "top"),
    ],
    ids=["file", "tar", "xz", "zip"],
)
def test_a_file_or_archive_is_checked_against_its_digest(state, web, data, path):
    answers = iter([(503, {}, b""), (200, {"Content-Length": len(data) + 9}, data)])
    web.files["/download"] = lambda _: next(answers, (200, {}, data))
    source = {"url": f"{web.url}/download", "sha256": hashlib.sha256(data).hexdigest(), "path": path}
    state.set(o.app("web", {"http": source}))
    assert list(state.apply().actions) == [state.id(CM, "a")]
    state.diff(code=0)
    assert len(web.requests) == 3
    state.set(o.app("web", {"http": source | {"sha256": "0" * 64}}))
    assert state.apply(code=1).json["errors"][0]["reason"] == "VerificationFailed" and state.live(CM, "a")


def huge():
    (header := tarfile.TarInfo("a.yaml")).size = limits.MAX_ARCHIVE_BYTES + 1
    return header.tobuf()


WHOLE = tar({"a.yaml": manifest("a"), "b.yaml": manifest("b")}, "w")
BAD_ARCHIVES = {
    "above": (tar({"../a.yaml": manifest("a")}), "leads outside"),
    "absolute": (tar({"/a.yaml": manifest("a")}), "leads outside"),
    "zip above": (zipped({"../a.yaml": manifest("a")}), "leads outside"),
    "link out": (tar({"notes": "../../private"}), "leads outside"),
    "through a link": (tar({"x": "/tmp", "x/a.yaml": manifest("a")}), "both as a folder"),
    "loop": (tar({"a.yaml": "b.yaml", "b.yaml": "a.yaml"}), "loop"),
    "cut short": (WHOLE[:1024], "cut short"),
    "too large": (huge(), "2 GiB"),
    "too many": (tar({f"{n}.yaml": b"" for n in range(30)}), "200,000 files"),
}


@pytest.mark.parametrize("case", BAD_ARCHIVES)
def test_a_bad_archive_is_refused(state, web, monkeypatch, case):
    monkeypatch.setattr(limits, "MAX_ARCHIVE_FILES", 20)
    web.files["/a.tar"], words = BAD_ARCHIVES[case]
    state.set(o.app("web", {"http": {"url": f"{web.url}/a.tar"}}))
    assert words in state.apply(code=1).err and not state.names(CM)


LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
ARTIFACTS = {
    "flux": (
        [("application/vnd.cncf.flux.content.v1.tar+gzip", tar({"a.yaml": manifest("a")}), None)],
        "application/vnd.cncf.flux.config.v1+json",
    ),
    "imgpkg": ([(LAYER, tar({"config/a.yaml": manifest("a"), ".imgpkg/images.yml": b"kind: ImagesLock"}), None)],),
    "oras": ([("application/yaml", manifest("a"), "a.yaml")],),
    "image": (
        [
            (LAYER, tar({"a.yaml": manifest("stale"), "b.yaml": manifest("b")}), None),
            (LAYER, tar({"a.yaml": manifest("a"), ".wh.b.yaml": b""}), None),
        ],
    ),
}


@pytest.mark.parametrize("case", ARTIFACTS)
def test_an_oci_artifact_or_image(state, registry, case):
    digest = registry.push(case, "v1", *ARTIFACTS[case])
    for version in (":v1", f"@{digest}"):
        state.set(o.app("web", {"oci": {"ref": f"{registry.host}/{case}{version}"}}))
        state.apply()
        assert state.names(CM) == {"a"} and digest in state.state.read_text()


def test_an_s3_prefix(state, tmp_path, monkeypatch):
    with servers.minio(Folder(tmp_path / "minio").path, "the-user", "the-pa55word") as endpoint:
        client = boto3.client(
            "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id="the-user", aws_secret_access_key="the-pa55word"
        )
        client.create_bucket(Bucket="shop")
        for key, name in (("prod/a b+c.yaml", "a"), ("prod/deep/b.yaml", "b"), ("production/c.yaml", "c")):
            client.put_object(Bucket="shop", Key=key, Body=manifest(name))
        source = {"s3": {"endpoint": endpoint, "bucket": "shop", "prefix": "prod"}}
        state.set(
            o.app("web", source | {"secretRef": "keys"}),
            o.secret("keys", {"accesskey": "the-user", "secretkey": "the-pa55word"}),
        )
        state.apply()
        state.set(o.app("web", source))
        assert "AccessDenied" in state.apply(code=1).err and state.names(CM) == {"a", "b"}
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "the-user")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the-pa55word")
        client.delete_object(Bucket="shop", Key="prod/deep/b.yaml")
        state.apply()
        assert state.names(CM) == {"a"}


def test_credentials_are_not_shown_and_follow_no_redirect_to_another_host(state, web, upstream, tmp_path):
    upstream.committed(o.config_map("git"))
    with servers.Web() as other, GitServer(tmp_path / "served", LOGIN) as front:
        web.login, other.files["/a.yaml"] = LOGIN, manifest("a")
        web.files["/a.yaml"] = lambda _: (302, {"Location": f"{other.url}/a.yaml"}, b"")
        git = o.app("git", {"git": {"url": f"{front.url}/upstream"}, "secretRef": "login"})
        for source in (
            {"http": {"url": f"{web.url}/a.yaml"}, "secretRef": "login"},
            {"http": {"url": f"http://{LOGIN}@{web.host}/a.yaml"}},
        ):
            state.set(CREDENTIALS, o.app("web", source), git)
            assert "pa55word" not in str(state.apply()) + state.state.read_text() and state.names(CM) == {"a", "git"}
        front.redirect_to = upstream.server.url
        assert "pa55word" not in str(state.apply(code=1))
    assert not other.authorizations and not any(upstream.server.authorizations)
    assert not any(b"pa55word" in path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file())


@pytest.mark.parametrize("how", ["secretRef", "the user's"])
def test_no_credential_goes_to_a_url_that_a_pull_request_changed(folder, web, tmp_path, upstream, how):
    home = Folder(tmp_path / "home")
    home.write(".netrc", "machine 127.0.0.1 login me password pa55word\n").chmod(0o600)
    upstream.committed(o.config_map("git"))
    web.files["/a.yaml"], web.login, upstream.server.login = manifest("a"), LOGIN, LOGIN
    access = {"secretRef": "login"} if how == "secretRef" else {}

    def version(file_url, git_url):
        folder.set(
            CREDENTIALS,
            o.app("web", {"http": {"url": f"{file_url}/a.yaml"}, **access}),
            o.app("git", {"git": {"url": f"{git_url}/upstream"}, **access}),
        )

    version(web.url, upstream.server.url)
    folder.commit()
    assert run("diff", folder.path, "--base", "main", "-o", "json", code=0).json["summary"]["unchanged"] == 3
    with servers.Web() as thief, GitServer(tmp_path / "served", LOGIN) as git_thief:
        thief.login = LOGIN
        version(thief.url, git_thief.url)
        ran = run("diff", folder.path, "--base", "main", "-o", "json", code=1)
    assert (
        ran.actions == {}
        and ["No credentials were sent" in warning["message"] for warning in ran.warnings("NotExpanded")] == [True] * 2
    )
    assert (
        thief.requests and git_thief.authorizations and not thief.authorizations and not any(git_thief.authorizations)
    )


def test_a_private_ca_and_the_users_docker_login(state, registry, tmp_path):
    authority = trustme.CA()
    registry.push("private", "v1", *ARTIFACTS["oras"])
    with servers.Web(authority) as front:
        registry.guard(front, LOGIN)
        state.set(o.app("web", source := {"oci": {"ref": f"{front.host}/private:v1"}}))
        assert "caFile" in state.apply(code=1).err
        state.write("ca.pem", authority.cert_pem.bytes())
        state.set(o.app("web", source | {"caFile": "ca.pem"}))
        assert "credentials" in state.apply(code=1).err
        auths = {"auths": {front.host: {"auth": servers.basic(LOGIN).split()[1]}}}
        Folder(tmp_path / "home").write(".docker/config.json", json.dumps(auths))
        assert list(state.apply().actions) == [state.id(CM, "a")]


def test_a_placeholder_secret_is_made_left_alone_and_used_as_soon_as_it_is_filled(cluster, registry, web):
    registry.push("filled", "v1", *ARTIFACTS["oras"])
    registry.guard(web, LOGIN)
    cluster.committed(o.app("web", {"oci": {"ref": f"{web.host}/filled:v1"}, "placeholderSecret": True}))
    id = cluster.id("Secret", "web-fetch-0")
    assert cluster.apply(code=1).results == {id: "done"}
    made = cluster.get(id)
    assert (made["type"], made["data"]) == ("kubernetes.io/dockerconfigjson", {".dockerconfigjson": "eyJhdXRocyI6e319"})
    assert "secretgen.carvel.dev/image-pull-secret" in made["metadata"]["annotations"]
    with Watching(cluster, "--interval", "1h") as watch:
        watch.hears("status", app="web", phase="Error")
        filled = json.dumps({"auths": {web.host: {"username": "me", "password": "pa55word"}}})
        data = cluster.kube.patch(id, {"stringData": {".dockerconfigjson": filled}}, "secretgen")["data"]
        watch.hears("status", app="web", phase="Ready")
    assert cluster.live(CM, "a") and cluster.get(id)["data"] == data and "pa55word" not in str(watch.events)
    cluster.run("destroy", code=0)
    assert cluster.get(id) is None


def test_watch_fetches_an_app_again_at_its_interval(state, upstream):
    upstream.committed(o.numbered(1))
    state.committed(o.app("web", {"git": {"url": upstream.url}}, interval="0.2s"))
    with Watching(state, "--interval", "1h") as watch:
        watch.hears("status", app="web", phase="Ready")
        upstream.committed(o.numbered(2))
        watch.until(lambda: state.state.exists() and state.live(CM, "a")["data"] == {"v": "2"})
    assert (
        len(watch.said("revision")) == 1
        and call("git", "-C", upstream.path, "rev-parse", "HEAD").strip() in state.state.read_text()
    )


def test_a_pull_requests_diff_against_a_target_sends_credentials_only_where_the_record_has(state, web, monkeypatch):
    def wants(url):
        state.set(CREDENTIALS, o.app("web", {"http": {"url": f"{url}/a.yaml"}, "secretRef": "login"}))

    web.files["/a.yaml"], web.login = manifest("a"), LOGIN
    wants(web.url)
    state.apply()
    monkeypatch.setenv("GITHUB_EVENT_NAME", "pull_request")
    state.diff(code=0)
    with servers.Web() as thief:
        wants(thief.url)
        assert "No credentials were sent" in state.diff(code=2).err and thief.requests and not thief.authorizations


def test_a_delete_hook_is_the_one_that_was_applied(state, upstream):
    def hook(text):
        return o.config_map("bye", {"text": text}, notes={"argocd.argoproj.io/hook": "PreDelete"})

    upstream.committed(o.config_map("a"), hook("applied"))
    state.committed(o.app("web", {"git": {"url": upstream.url}}), o.config_map("own"))
    state.apply()
    upstream.committed(o.config_map("a"), hook("never applied"))
    state.committed(o.config_map("own"))
    assert "text: applied" in state.diff(output="markdown").out


def test_a_stalled_fetch_is_given_up_and_tried_again_with_progress(state, web, monkeypatch):
    monkeypatch.setattr("gitops.sources.remote.web._TIMEOUT", 1.0)
    monkeypatch.setattr("gitops.sources.remote.web._PROGRESS_EVERY", -1)
    resume, names = threading.Event(), iter(["stalled"])

    def answer(_):
        if name := next(names, None):
            resume.wait(60)
        return 200, {}, manifest(name or "a")

    web.files["/a.yaml"] = answer
    state.set(o.app("web", {"http": {"url": f"{web.url}/a.yaml"}}))
    ran = state.apply(code=None)
    resume.set()
    assert list(ran.actions) == [state.id(CM, "a")] and "MiB so far" in ran.err
