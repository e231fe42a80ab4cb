import base64
import json
import sys
import time
from urllib.parse import parse_qsl

import pytest
import trustme
import yaml

from gitops.errors import TargetError
from gitops.targets.cluster import exec_plugin
from gitops.targets.cluster.credentials import Credentials
from gitops.targets.cluster.kubeconfig import Access, find_access
from tests.support import servers


def jwt(seconds, number=0):
    claims = json.dumps({"exp": time.time() + seconds, "n": number}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.signature"


@pytest.fixture
def issuer(tmp_path):
    """Accepts each refresh token once."""

    def trade(request):
        form = dict(parse_qsl(request.body.decode()))
        in_header = request.headers["Authorization"] == servers.basic("cli:s%2Fcret")
        is_client = form.get("client_secret") == "s/cret" if web.wants_form else in_header
        if not is_client or form["refresh_token"] != f"refresh-{len(web.issued)}":
            return 400, {}, json.dumps({"error": "invalid_grant", "error_description": form["refresh_token"]}).encode()
        web.issued.append(token := jwt(3600, len(web.issued)))
        return 200, {}, json.dumps({"id_token": token, "refresh_token": f"refresh-{len(web.issued)}"}).encode()

    def kubeconfig(token, dump=yaml.safe_dump):
        config = {"idp-issuer-url": web.url, "client-id": "cli", "client-secret": "s/cret", "id-token": token}
        config["idp-certificate-authority-data"] = base64.b64encode(authority.cert_pem.bytes()).decode()
        provider = {"name": "oidc", "config": config | {"refresh-token": "refresh-0"}}
        document = {
            "clusters": [{"name": "test", "cluster": {"server": web.url}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "me"}}],
            "users": [{"name": "no", "user": {"token": "007"}}, {"name": "me", "user": {"auth-provider": provider}}],
        }
        (path := tmp_path / "config").write_text(dump(document))
        path.chmod(0o600)
        return path

    with servers.Web(authority := trustme.CA()) as web:
        web.issued, web.wants_form, web.kubeconfig, web.files["/token"] = [], False, kubeconfig, trade
        web.files["/.well-known/openid-configuration"] = json.dumps({"token_endpoint": f"{web.url}/token"}).encode()
        yield web


def credentials(path):
    return Credentials(find_access("test", str(path)))


@pytest.mark.parametrize(("dump", "load", "wants_form"), [(yaml.dump, yaml.safe_load, 0), (json.dumps, json.loads, 1)])
def test_an_expired_token_is_refreshed_once_and_saved(issuer, dump, load, wants_form):
    path, issuer.wants_form = issuer.kubeconfig(jwt(-1), dump), wants_form
    expected, first, second = load(path.read_text()), credentials(path), credentials(path)
    assert first.current().authorization == second.current().authorization == f"Bearer {issuer.issued[0]}"
    expected["users"][1]["user"]["auth-provider"]["config"] |= {
        "id-token": issuer.issued[0],
        "refresh-token": "refresh-1",
    }
    assert load(path.read_text()) == expected and path.stat().st_mode & 0o777 == 0o600


def test_a_valid_token_is_used_until_it_is_rejected(issuer):
    user = credentials(issuer.kubeconfig(token := jwt(3600)))
    assert user.current().authorization == f"Bearer {token}" and not issuer.requests
    assert user.current(rejected=user.current()).authorization == f"Bearer {issuer.issued[0]}"


def test_tokens_that_cannot_be_saved_are_kept_in_memory(issuer, monkeypatch):
    monkeypatch.setattr("gitops.targets.cluster.saved_tokens._LOCK_PAUSE", 0)
    path = issuer.kubeconfig("")
    path.with_name("config.lock").touch()
    user = credentials(path)
    assert user.current(rejected=user.current()).authorization == f"Bearer {issuer.issued[1]}"
    assert "refresh-0" in path.read_text()


def test_a_failed_refresh_shows_no_token_and_follows_no_redirect(issuer, web):
    path = issuer.kubeconfig(jwt(-1))
    issuer.issued.append("used")
    with pytest.raises(TargetError, match=r"invalid_grant\)\. Log in again") as raised:
        credentials(path).current()
    assert "refresh-0" not in str(raised.value)
    issuer.files["/token"] = lambda _: (307, {"Location": web.url}, b"")
    with pytest.raises(TargetError, match="status 307"):
        credentials(path).current()
    issuer.files["/.well-known/openid-configuration"] = json.dumps({"token_endpoint": web.url}).encode()
    with pytest.raises(TargetError, match="without TLS"):
        credentials(path).current()
    assert not web.requests


def with_plugin(source):
    return Credentials(Access("test", {}, {"exec": {"command": sys.executable, "args": ["-Sc", source]}}))


def test_a_plugins_prompt_is_shown_while_it_waits(capfd, monkeypatch):
    monkeypatch.setattr(exec_plugin, "_SILENT_SECONDS", 0.5)
    source = """import os, time; os.write(2, b'Enter WXYZ: '); time.sleep(0.8); print('{"status": {"token": "t0k"}}')"""
    assert with_plugin(source).current().authorization == "Bearer t0k"
    assert tuple(capfd.readouterr()) == ("", "Enter WXYZ: ")
    with pytest.raises(TargetError, match="timed out"):
        with_plugin("import time; time.sleep(60)").current()
