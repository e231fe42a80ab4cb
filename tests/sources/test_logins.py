import json
import os
from urllib.parse import parse_qsl, urlsplit

import pytest

from gitops.sources.remote.login import Login
from tests.support import objects as o
from tests.support import servers
from tests.support.archives import manifest, tar
from tests.support.workspace import Folder, run

LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
CHART = tar({"web/Chart.yaml": b"{apiVersion: v2, name: web, version: 1.0.0}", "web/templates/a.yaml": manifest("a")})


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path / 'home'}{os.pathsep}{os.environ['PATH']}")
    return Folder(tmp_path / "home")


def add_helper(home, name, user, secret):
    answer = json.dumps({"Username": user, "Secret": secret})
    home.write(f"docker-credential-{name}", f"#!/bin/sh\necho '{answer}'\n").chmod(0o700)


def stored(password):
    return {"auths": {"r.test": {"username": "me", "password": password}}}


@pytest.mark.parametrize(
    ("config", "password"),
    [
        ({"credHelpers": {"r.test": "own"}, "credsStore": "default"}, "own"),
        ({"credHelpers": {"other.test": "own"}, "credsStore": "default"}, "default"),
        ({"credHelpers": {"r.test": ""}, "credsStore": "default"}, "stored"),
        ({"credsStore": "missing"}, "stored"),
        ({"credHelpers": []}, "stored"),
    ],
)
def test_a_helper_comes_before_auths(home, config, password):
    for name in ("own", "default"):
        add_helper(home, name, "me", name)
    home.write(".docker/config.json", json.dumps(stored("stored") | config))
    assert Login().for_registry("r.test").password == password


def test_helms_login_comes_first_for_a_chart_and_a_secret_runs_no_helper(home):
    home.write(".docker/config.json", json.dumps(stored("docker")))
    home.write(".config/helm/registry/config.json", json.dumps(stored("helm")))
    assert [Login().for_registry("r.test", is_chart).password for is_chart in (True, False)] == ["helm", "docker"]
    add_helper(home, "own", "me", "own")
    secret = {".dockerconfigjson": json.dumps(stored("secret") | {"credsStore": "own"}).encode()}
    assert Login(secret).for_registry("r.test").password == "secret"


@pytest.mark.parametrize("where", ["file", "helper", "secret"])
def test_an_identity_token_is_traded_and_follows_no_redirect(folder, home, web, registry, where):
    registry.push("identity", "1", [(LAYER, tar({"a.yaml": manifest("a")}), None)])
    registry.guard(web, "nobody:nothing")

    def trade(request):
        form = dict(parse_qsl(request.body.decode()))
        assert (form["grant_type"], form["scope"]) == ("refresh_token", "repository:identity:pull")
        return (200, {}, b'{"access_token": "issued"}') if form["refresh_token"] == "t0ken" else (401, {}, b"")

    config, source = {"auths": {web.host: {"identitytoken": "t0ken"}}}, {"oci": {"ref": f"{web.host}/identity:1"}}
    if where == "secret":
        secret = o.secret("login", {".dockerconfigjson": json.dumps(config)})
        folder.set(secret, o.app("web", source | {"secretRef": "login"}))
    else:
        add_helper(home, "own", "<token>", "t0ken")
        home.write(".docker/config.json", json.dumps(config if where == "file" else {"credsStore": "own"}))
        folder.set(o.app("web", source))
    web.files["/token"] = trade
    assert "name: a" in run("render", folder.path, code=0).out
    with servers.Web() as other:
        web.files["/token"] = lambda _: (307, {"Location": f"{other.url}/token"}, b"")
        assert "redirects to another host" in run("render", folder.path, code=2).err and not other.requests


@pytest.mark.parametrize("where", ["helm", "url"])
def test_a_repositorys_login_is_for_its_whole_server_and_no_other(folder, home, web, where):
    web.login, web.files["/files/web.tgz"] = "me:pa55word", CHART
    if where == "helm":
        logins = [("wrong", web.url), ("pa55word", f"{web.url}/api")]
        rows = [{"url": url, "username": "me", "password": password} for password, url in logins]
        home.write(".config/helm/repositories.yaml", {"repositories": rows})
    repo = f"{web.url}/api" if where == "helm" else f"http://{web.login}@{web.host}/api"
    with servers.Web() as other:
        other.files["/files/web.tgz"] = CHART
        rows = [{"version": version, "urls": [f"{at.url}/files/web.tgz"]} for version, at in (("1", web), ("2", other))]
        web.files["/api/index.yaml"] = json.dumps({"entries": {"web": rows}}).encode()
        for version in "12":
            folder.set(o.app("web", {"helm": {"repo": repo, "chart": "web", "version": version}}))
            assert "name: a" in run("render", folder.path, code=0).out
    assert other.requests and not other.authorizations


@pytest.mark.parametrize(
    ("url", "is_kept"),
    [("https://R.test:443/b", True), ("http://r.test/b", False), ("https://r.test:8443/b", False)],
)
def test_a_secret_needs_the_same_scheme_host_and_port(url, is_kept):
    assert bool(Login({"password": b"x"}, home="https://r.test/a").within(url).secret) == is_kept


@pytest.mark.parametrize(
    ("kind", "encoded", "password"),
    [("http", "p%40%2F%C3%A9", "p@/é"), ("oci", "p%40%25", "p@%"), ("s3", "p%40%2F", "p@/"), ("git", "p%40", "p@")],
)
def test_a_proxys_password_is_decoded(folder, web, monkeypatch, kind, encoded, password):
    """The proxy answers by itself, and forwards nothing."""
    seen = []

    def answer(request):
        seen.append((urlsplit(request.path).netloc, given := request.headers["Proxy-Authorization"]))
        return (404, {}, b"") if given else (407, {"Proxy-Authenticate": 'Basic realm="test"'}, b"")

    web.fallback = answer
    monkeypatch.setenv("http_proxy", f"http://me:{encoded}@{web.host}")
    with servers.Web() as origin:
        settings = {
            "oci": {"ref": f"{origin.host}/a:1", "insecure": True},
            "s3": {"endpoint": origin.url, "bucket": "shop"},
        }
        folder.set(o.app("web", {kind: settings.get(kind, {"url": f"{origin.url}/a"})}))
        assert encoded not in run("render", folder.path, code=2).err
    assert seen[-1] == (origin.host, servers.basic(f"me:{password}"))


def test_a_proxys_password_that_is_not_encoded_is_not_shown(folder, web, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://me:pa55/word@{web.host}")
    folder.set(o.app("web", {"http": {"url": f"{web.url}/a.yaml"}}))
    error = run("render", folder.path, code=2).err
    assert "Percent-encode" in error and "pa55" not in error
