import hashlib

import pytest
import yaml

from tests.support import objects as o
from tests.support.fleet import PROD
from tests.support.watching import Watching
from tests.support.workspace import Folder, call

CM = "ConfigMap"
VERSIONS = ("1.0.0", "1.1.0", "1.10", "2.0.0")


def offer(folder, stable="1.0.0", at="catalog", **more):
    versions = {version: {"source": {"path": f"dns/{version}"}} for version in VERSIONS} | more
    folder.write(
        f"{at}/catalog.yaml",
        {"packages": {"dns": {"channels": {"stable": stable, "fast": "2.0.0"}, "versions": versions}}},
    )
    for version in VERSIONS:
        folder.write(f"{at}/dns/{version}/a.yaml", o.config_map("dns", {"version": version}))


def dns(spec=None, **wanted):
    return o.app("dns", {"package": {"catalog": "main", "name": "dns", **wanted}}, **(spec or {}))


def helm_repository(folder, *versions):
    for version in versions:
        chart = folder.chart("source/dns", {"a.yaml": o.templated("dns", version=".Chart.Version")}, version=version)
        call("helm", "package", chart, "-d", folder.path / "served")
    call("helm", "repo", "index", folder.path / "served")
    return {f"/{path.name}": path.read_bytes() for path in (folder.path / "served").iterdir()}


def test_an_app_follows_its_channel_and_the_version_is_recorded(both):
    offer(both)
    both.committed(o.catalog(), dns())
    both.apply()
    offer(both, "1.1.0")
    (listed,) = both.run("packages", code=0).json["packages"]
    (use,) = listed["installed"]
    assert (use["version"], use["channel"], use["upgrade"]) == ("1.0.0", "stable", "1.1.0") and use["digest"]
    assert "1.1.0 at the next apply" in both.run("packages", output="text").out
    review = both.review()
    assert "1.0.0 to 1.1.0" in review.warnings("PackageChanged")[0]["message"] and not review.warnings("NotExpanded")
    assert both.apply().fields(both.id(CM, "dns")) == {"data.version": ("1.0.0", "1.1.0")}
    assert both.run("packages").json["packages"][0]["installed"][0]["upgrade"] == "2.0.0"


@pytest.mark.parametrize(
    ("wanted", "version"), [({"version": "^1"}, "1.10"), ({"version": "1.0.0"}, "1.0.0"), ({}, "2.0.0")]
)
def test_a_range_wins_over_the_channel_inherited_from_a_group(state, wanted, version):
    offer(state)
    state.set(o.app("platform", {"path": "platform"}, channel="fast"))
    state.write("platform/apps.yaml", o.catalog(), dns(**wanted))
    state.apply()
    assert state.live(CM, "dns")["data"]["version"] == version


@pytest.mark.parametrize(
    ("wanted", "words"),
    [
        ({"name": "dsn"}, "Its packages: dns"),
        ({"channel": "beta"}, "Its channels: fast, stable"),
        ({"version": "^3"}, "Its versions: 1.0.0, "),
        ({"catalog": "mian"}, "Did you mean main?"),
    ],
)
def test_an_unknown_name_is_answered_with_the_known_ones(state, wanted, words):
    offer(state)
    state.set(o.catalog(), dns(**wanted))
    assert words in state.apply(code=1).err.replace("stable, fast", "fast, stable")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"path": "../apps"}, "inside the catalog's folder"),
        ({"git": {"url": "x"}, "secretRef": "a/b"}, "takes no"),
        ({"pth": "x"}, "Did you mean path?"),
    ],
)
def test_a_mistake_in_a_catalog_has_its_line_and_deletes_nothing(state, source, words):
    offer(state)
    state.set(o.catalog(), dns())
    state.apply()
    offer(state, **{"3.0.0": {"source": source}})
    ran = state.apply(code=1)
    assert words in ran.err and "catalog/catalog.yaml:2" in ran.err and not ran.actions


def test_a_helm_index_is_a_catalog_and_a_watcher_sees_it_move(state, folder, web):
    web.files = helm_repository(folder, "1.0.0")
    state.write("repositories/all.yaml", o.catalog(source={"helm": {"repo": web.url}}, interval="0.2s"))
    state.committed(
        o.app("repositories", {"path": "repositories"}), o.app("dns", {"helm": {"repo": "@main", "chart": "dns"}})
    )
    with Watching(state) as watch:
        watch.hears("status", app="dns", phase="Ready")
        web.files = helm_repository(folder, "1.1.0")
        watch.hears("change", action="update", fields=["data.version"])
    digest = hashlib.sha256(web.files["/dns-1.1.0.tgz"]).hexdigest()
    assert state.run("packages").json["packages"][0]["installed"][0]["digest"] == f"sha256:{digest}"


def test_a_helm_repository_may_be_kept_in_git(state, folder):
    for name, data in helm_repository(folder, "1.0.0").items():
        state.write(f"catalog{name}", data)
    state.set(o.catalog(), dns())
    assert state.apply().actions == {state.id(CM, "dns"): "create"}


def test_a_catalogs_signature_covers_what_it_pins(state, web, tmp_path):
    call("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key := tmp_path / "key")
    state.write("signers", f"* {key.with_suffix('.pub').read_text()}")
    web.files["/dns.yaml"] = yaml.safe_dump(o.config_map("dns")).encode()
    loose = {"url": f"{web.url}/dns.yaml"}
    pinned = loose | {"sha256": hashlib.sha256(web.files["/dns.yaml"]).hexdigest()}
    offer(
        remote := Folder(tmp_path / "remote"),
        at="top",
        **{"3.0.0": {"source": {"http": loose}}, "4.0.0": {"source": {"http": pinned}}},
    )
    remote.commit()
    source = {"git": {"url": str(remote.path), "path": "top"}, "verify": {"allowedSigners": "signers"}}
    state.set(o.catalog(source=source), dns())
    assert "no signature by a trusted key" in state.apply(code=1).err
    remote.git("-c", "gpg.format=ssh", "-c", f"user.signingKey={key}", "commit", "-qS", "-m", "Sign", "--allow-empty")
    state.apply()
    state.set(o.catalog(source=source), dns(version="3.0.0"))
    assert "does not pin dns 3.0.0" in state.apply(code=1).err
    state.set(o.catalog(source=source), dns(version="4.0.0"))
    state.apply()


def test_a_listing_is_published_to_the_selected_clusters_alone(fleet):
    offer(fleet)
    name, id = fleet.name, f"ConfigMap/gitops-system/gitops-catalog-{fleet.name}"
    fleet.set(o.catalog(name, publishTo=PROD), o.cluster("a"), o.cluster("b"))
    assert fleet.apply().actions == {f"{id}@a": "create", f"{id}@b": "create"}
    listing = fleet.run("render").json[0]["data"]["catalog.yaml"]
    assert yaml.safe_load(listing)["packages"]["dns"]["channels"]["fast"] == "2.0.0"
    fleet.set(o.catalog(name, publishTo=PROD), o.cluster("a"), o.cluster("b", {"tier": "test"}))
    assert fleet.apply().actions == {f"{id}@b": "delete"}


def test_a_broken_list_of_extras_loses_nothing_and_stops_no_rollout(stood_in):
    def declare(name, listed, version):
        stood_in.write("platform/own.yaml", o.config_map("extras", {"packages.yaml": listed}), o.numbered(version))
        group = o.app(name, {"path": "platform"}, clusters={}, extraPackagesFrom="extras", rollout=[PROD])
        stood_in.set(o.catalog(), o.cluster("a"), o.cluster("b", {"tier": "late"}), group)

    offer(stood_in)
    declare("platform", "[dns]", 1)
    stood_in.apply()
    declare("renamed", "{{{", 2)
    assert "delete" not in stood_in.apply(code=1).actions.values()
    assert stood_in.on("b")["a"]["data"] == {"v": "2"} and "dns" in stood_in.on("a")
