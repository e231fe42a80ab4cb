import pytest

from gitops.render.kustomization import parse_remote
from tests.support import compat
from tests.support import objects as o
from tests.support.git_server import GitServer
from tests.support.workspace import Folder, run

PULL = "refs/pull/7/head"


@pytest.fixture
def upstream(tmp_path):
    folder = Folder(tmp_path / "served/org/project/_git/shop")
    folder.kustomization("deploy", resources=["map.yaml"])
    folder.write("deploy/map.yaml", o.numbered("merged"))
    folder.commit()
    folder.git("checkout", "-q", "--detach")
    folder.write("deploy/map.yaml", o.numbered("proposed"))
    folder.git("update-ref", PULL, folder.commit())
    folder.git("checkout", "-q", "main")
    with GitServer(tmp_path / "served") as folder.server:
        folder.url = f"{folder.server.url}/org/project/_git/shop"
        yield folder


def test_any_full_ref(folder, upstream):
    for source in (upstream.url, upstream.path):
        assert "v: proposed" in run("render", source, "--ref", PULL, code=0).out
    assert "has no ref refs/pull/8/head" in run("render", upstream.url, "--ref", "refs/pull/8/head", code=2).err
    folder.commit()
    folder.git("remote", "add", "origin", f"{upstream.server.url}/own")
    for documents in (
        [o.app("web", {"git": {"url": upstream.url, "ref": PULL}})],
        [compat.application("web", {"repoURL": upstream.url, "targetRevision": PULL, "path": "deploy"})],
        [
            compat.source("GitRepository", "shop", upstream.url, ref={"name": PULL}),
            compat.kustomization("web", "./deploy", "shop"),
        ],
    ):
        folder.write("clusters/prod/web.yaml", *documents)
        assert "v: proposed" in run("render", folder.path, code=0).out


@pytest.mark.parametrize(("query", "wanted"), [("", "merged"), ("?ref=pull/7/head", "proposed")])
def test_an_azure_devops_base(folder, upstream, query, wanted):
    folder.kustomization("", resources=[f"{upstream.url}/deploy{query}"])
    assert f"v: {wanted}" in run("render", folder.path, code=0).out


@pytest.mark.parametrize(
    "url", ["https://org@dev.azure.com/org/p/_git/shop", "https://org.visualstudio.com/p/_git/a.b"]
)
@pytest.mark.parametrize(("rest", "path"), [("", ""), ("/a/b?ref=v1", "a/b"), ("//a.git/b", "a.git/b")])
def test_where_an_azure_devops_repository_ends(url, rest, path):
    remote, found = parse_remote(url + rest)
    assert (remote.kind, remote.url, found) == ("git", url, path)


def test_a_secret_follows_a_redirect_on_the_same_server_only(folder, upstream, tmp_path):
    server = upstream.server
    server.login, server.moved["old"] = "me:pa55word", "org/project/_git/shop"
    for ref in ("main", upstream.git("rev-parse", PULL)):
        app = o.app("web", {"git": {"url": f"{server.url}/old", "ref": ref}, "secretRef": "login"})
        folder.set(o.secret("login", {"username": "me", "password": "pa55word"}), app)
        assert "kind: ConfigMap" in run("render", folder.path, code=0).out
    with GitServer(tmp_path / "served") as other:
        server.redirect_to = other.url
        folder.set(
            o.secret("login", {"username": "me", "password": "pa55word"}),
            o.app("web", {"git": {"url": upstream.url}, "secretRef": "login"}),
        )
        assert "not sent to another server" in run("render", folder.path, code=2).err
    assert not any(other.authorizations)
