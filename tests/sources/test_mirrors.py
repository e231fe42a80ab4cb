import json

import pytest
import yaml

from gitops.sources.remote.address import mirror_url
from tests.support import compat as f
from tests.support import objects as o
from tests.support import servers
from tests.support.git_server import GitServer
from tests.support.workspace import Folder, run

CLOSED = "127.0.0.1:1"


def test_the_longest_prefix_wins():
    mirrors = {"https://a/": "https://all/", "https://a/b/": "https://b/"}
    urls = ["https://a/b/c", "https://a/bc", "https://a", "https://ab"]
    assert [mirror_url(url, mirrors) for url in urls] == ["https://b/c", "https://all/bc", "https://all/", "https://ab"]


@pytest.mark.parametrize("by_flag", [True, False])
def test_every_kind_of_source_is_fetched_from_its_mirror(folder, web, registry, tmp_path, by_flag):
    f.serve(web, ("web", "1.0.0"))
    index = json.loads(web.files["/index.yaml"])
    index["entries"]["web"][0]["urls"] = [f"http://{CLOSED}/releases/web-1.0.0.tgz"]
    web.files |= {"/index.yaml": json.dumps(index).encode(), "/a.yaml": yaml.dump(o.config_map("http")).encode()}
    layers = [("application/vnd.cncf.helm.chart.content.v1.tar+gzip", f.packaged("web", "1.0.0"), None)]
    registry.push("cache/web", "1.0.0", layers, "application/vnd.cncf.helm.config.v1+json")
    Folder(tmp_path / "served/other").committed(o.config_map("git"))
    folder.set(
        o.app("helm", {"helm": {"repo": f"http://{CLOSED}/charts", "chart": "web"}}),
        o.app("oci-helm", {"helm": {"repo": f"oci://{CLOSED}/charts", "chart": "web", "version": "1.0.0"}}),
        o.app("oci", {"oci": {"ref": f"{CLOSED}/charts/web:1.0.0"}}),
        o.app("http", {"http": {"url": f"http://{CLOSED}/releases/a.yaml"}}),
        o.app("git", {"git": {"url": f"ssh://git@{CLOSED}/other"}}),
    )
    with GitServer(tmp_path / "served") as git:
        mirrors = {
            f"http://{CLOSED}/charts/": f"{web.url}/",
            f"http://{CLOSED}/releases/": f"{web.url}/",
            f"oci://{CLOSED}/charts/": f"oci://{registry.host}/cache/",
            f"ssh://git@{CLOSED}/": f"{git.url}/",
        }
        folder.configure(mirrors={} if by_flag else mirrors)
        flags = [f"--mirror={old}={new}" for old, new in mirrors.items() if by_flag]
        names = {id.rpartition("/")[2] for id in f.rendered(folder, *flags)}
    assert names == {"helm", "oci-helm", "oci", "http", "git"}


def test_only_a_mirror_that_the_base_has_gets_credentials(folder, web, tmp_path):
    Folder(tmp_path / "home").write(".netrc", "machine 127.0.0.1 login me password pa55word\n").chmod(0o600)
    charts = f.serve(web, ("web", "1.0.0")) | {"spec": {"url": f"http://{CLOSED}"}}
    web.login = "me:pa55word"
    folder.configure(mirrors={f"http://{CLOSED}": web.url})
    folder.set(charts, f.release("web"))
    f.propose(folder)
    folder.set(charts, f.release("web", values={"a": 1}))
    assert f.review(folder).actions["ConfigMap/shop/web"] == "update"
    with servers.Web() as thief:
        thief.login = web.login
        folder.configure(mirrors={f"http://{CLOSED}": thief.url})
        ran = f.review(folder)
    assert thief.requests and not thief.authorizations and ran.warnings("SettingsChanged")


@pytest.mark.parametrize("flag", ["ghcr.io=oci://cache", "oci://ghcr.io/"])
def test_a_mirror_that_is_no_url_is_refused(folder, flag):
    assert "FROM=TO" in run("render", folder.path, "--mirror", flag, code=2).err
