"""What `helm repo add` remembers is used as Helm uses it."""

import base64

import pytest
import trustme

from tests.support import objects as o
from tests.support import servers
from tests.support.archives import manifest, tar
from tests.support.workspace import call, run

CHART = tar({"web/Chart.yaml": b"{apiVersion: v2, name: web, version: 1.0.0}", "web/templates/a.yaml": manifest("a")})


def index(archive):
    return f"apiVersion: v1\nentries: {{web: [{{name: web, version: 1.0.0, urls: ['{archive}']}}]}}".encode()


def render(folder, repository, code=0, **source):
    folder.set(o.app("web", {"helm": {"repo": repository, "chart": "web", "version": "^1"}, **source}))
    return run("render", folder.path, "-o", "json", code=code)


def test_a_query_is_kept_for_the_index_and_the_archive_and_never_shown(folder, web):
    web.files = {"/charts/index.yaml": index("web.tgz"), "/charts/web.tgz": CHART}
    ran = render(folder, f"{web.url}/charts?sig=signed-token")
    assert [path for path, _ in web.requests] == [f"{path}?sig=signed-token" for path in web.files]
    assert len(ran.json) == 1 and "signed-token" not in ran.err


def test_a_catalog_keeps_the_query_too(folder, web):
    web.files = {"/index.yaml": index("web.tgz"), "/web.tgz": CHART}
    catalog = {"apiVersion": "gitops/v1", "kind": "Catalog", "metadata": {"name": "all"}}
    catalog["spec"] = {"source": {"helm": {"repo": f"{web.url}?sig=a"}}}
    folder.set(catalog, o.app("web", {"package": {"name": "web", "catalog": "all"}}))
    run("render", folder.path, code=0)
    assert {path for path, _ in web.requests} == {"/index.yaml?sig=a", "/web.tgz?sig=a"}


@pytest.mark.parametrize("passes", [True, False])
def test_a_login_reaches_another_server_only_with_pass_credentials(folder, web, passes):
    with servers.Web() as archives:
        web.files, archives.files = {"/index.yaml": index(f"{archives.url}/web.tgz")}, {"/web.tgz": CHART}
        flags = ["--username=me", "--password=right", f"--pass-credentials={passes}"]
        call("helm", "repo", "add", "shop", web.url, *flags)
        render(folder, web.url)
        assert archives.authorizations == ({servers.basic("me:right")} if passes else set())


def test_a_ca_and_a_client_certificate_come_from_helm_or_from_a_secret(folder, tmp_path):
    authority = trustme.CA()
    client = authority.issue_cert("me")
    pems = {"ca.crt": authority.cert_pem, "tls.crt": client.cert_chain_pems[0], "tls.key": client.private_key_pem}
    with servers.Web(authority, needs_certificate=True) as web:
        web.files = {"/index.yaml": index("web.tgz"), "/web.tgz": CHART}
        assert "cannot be fetched" in render(folder, web.url, code=2).out
        data = {name: base64.b64encode(pem.bytes()).decode() for name, pem in pems.items()}
        folder.write("login.yaml", {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}, "data": data})
        render(folder, web.url, secretRef="tls")

        for name, pem in pems.items():
            pem.write_to_path(tmp_path / name)
        flags = ["--ca-file=ca.crt", "--cert-file=tls.crt", "--key-file=tls.key"]
        call("helm", "repo", "add", "shop", web.url, *(flag.replace("=", f"={tmp_path}/") for flag in flags))
        render(folder, web.url)
        (tmp_path / "tls.key").unlink()
        assert "the keyFile of the Helm repository shop" in render(folder, web.url, code=2).out
