"""The page, the metrics and `status` while things go wrong. None of them may say that all is well."""

import pytest

from tests.support import objects as o
from tests.support.agreement import assert_all_agree
from tests.support.control_plane import ControlPlane
from tests.support.fleet import PROD, Fleet
from tests.support.kube import Kube
from tests.support.kubelet import Kubelet
from tests.support.watching import Watching
from tests.support.workspace import Workspace

GREEN = "In sync and healthy"


@pytest.mark.audited
def test_a_rollout_fails_and_recovers_and_so_does_a_broken_commit(cluster, browser):
    def push(image):
        web = o.deployment("web", {"replicas": 1}, {"image": image, **o.reads("settings")})
        cluster.write("apps/web/a.yaml", o.config_map("settings"), web)
        cluster.set(o.app("web"))
        return cluster.commit(f"Deploy <b>{image}</b>")

    push("web:1")
    with Kubelet(cluster.kube, cluster.name), Watching(cluster, "--listen", "0") as watch:
        browser.get(watch.url)
        watch.until(lambda: GREEN in browser.text("#summary"))
        push("web:broken")
        watch.until(lambda: "Back-off pulling image" in browser.text(".why"))
        assert "needs attention" in browser.text("#summary")
        assert_all_agree(cluster, watch)
        good = push("web:2")
        watch.until(lambda: browser.text("#summary") == f"{good[:7]}{GREEN}")

        cluster.write("typo.yaml", "a: [")
        bad = cluster.commit("Add a typo")
        watch.until(lambda: f"Commit {bad[:7]} does not load, so deploys have stopped" in browser.text("#notices"))
        assert "Needs attention" in browser.text("#summary") and "typo.yaml" in browser.cell("web@(home)")
        assert_all_agree(cluster, watch)
        browser.shoot("broken")
        browser.find_element("link text", "History").click()
        watch.until(lambda: "Add a typo" in browser.text("table") and "did not load" in browser.text("table"))
        assert "Deploy <b>web:2</b>" in browser.text("table") and "(home)" in browser.text("table")
        assert browser.text("table a") == cluster.id("Deployment.apps", "web")
        browser.shoot("history")
        cluster.remove("typo.yaml")
        cluster.commit()
        watch.until(lambda: GREEN in browser.text("#summary") and not browser.text("#notices"))
        watch.until(lambda: browser.text("table .badge") == "converged")

        def is_served_without_reads():
            with cluster.kube.audit() as requests:
                for _ in range(5):
                    cluster.kube.patch(cluster.id("Deployment.apps", "web"), {}, subresource="status")
                    watch.call("/api/status")
            return not [uri for _, uri in requests if "/leases/" not in uri]

        watch.until(is_served_without_reads)


@pytest.fixture
def pair(tmp_path):
    with (
        ControlPlane(tmp_path / "home-plane", controllers=False, audit=False) as home,
        ControlPlane(tmp_path / "edge-plane", controllers=False, audit=False) as edge,
    ):
        (kube := Kube(home)).create(o.namespace("shop"))
        yield Fleet(Workspace(tmp_path / "shop", "shop", kube), {"edge": Kube(edge)})


def test_a_hung_cluster_a_hung_watcher_and_a_home_outage(pair, browser):
    def says(notice):
        watch.until(lambda: notice in browser.text("#notices") and "The data is" in browser.text("#notices"))
        assert GREEN not in browser.text("#summary")

    def recovers():
        watch.until(lambda: GREEN in browser.text("#summary") and not browser.text("#notices"))

    pair.write("apps/web/a.yaml", o.numbered(1))
    pair.write("apps/db/a.yaml", o.numbered(1))
    pair.committed(o.cluster("edge"), o.app("web", clusters=PROD), o.app("db"))
    with Watching(pair, "--listen", "0") as watch:
        browser.get(watch.url)
        recovers()
        assert_all_agree(pair, watch)
        runs = watch.call("/api/history").json()["runs"]
        assert {name for run in runs for name in (run["home"], *run["clusters"]) if name} == {"(home)", "edge"}

        with pair.kubes["edge"].plane.hung():
            says("Cluster edge cannot be reached")
            assert ": Unreachable" in browser.cell("web@edge") and ": Healthy" in browser.cell("db@(home)")
            assert b'gitops_cluster_reachable{cluster="edge"} 0.0' in watch.call("/metrics").data
            browser.shoot("hung")
            for name in ("a", "never-seen"):
                browser.get(f"{watch.url}/#id=ConfigMap/shop/{name}@edge")
                watch.until(
                    lambda name=name: f"shop/{name}@" in (text := browser.text("#panel")) and "be reached" in text
                )
            browser.find_element("link text", "Overview").click()
        recovers()

        with watch.hung():
            says("The watcher does not answer")
            assert set(browser.all(".cell b")) == {"Unknown"} and browser.title.startswith("(?)")
        recovers()

        pair.kube.plane.stop("kube-apiserver")
        says("The home cluster cannot be reached. Deploys have stopped.")
        assert "Needs attention" in browser.text("#summary") and ": Unreachable" in browser.cell("db@(home)")
        assert b'gitops_phase{app="db",cluster="",phase="Error"} 1.0' in watch.call("/metrics").data
        pair.kube.plane.start_api_server()
        recovers()


def test_a_cluster_that_was_never_reached_and_a_standby_are_not_ok(cluster):
    fleet = Fleet(cluster, {})
    fleet.write("apps/web/a.yaml", o.numbered(1))
    fleet.committed(o.cluster("dead"), o.app("web", clusters=PROD))
    with Watching(fleet, "--listen", "0") as watch:
        watch.until(lambda: (page := watch.call("/api/status").json())["ok"] or page["errors"])
        assert_all_agree(fleet, watch)
        assert "cannot be reached" in watch.call(f"/api/object?id={fleet.id('ConfigMap', 'a')}@dead").json()["error"]
        with Watching(fleet, "--listen", "0") as standby:
            standby.hears("leader", leader=False)
            page = standby.call("/api/status").json()
            assert (page["ok"], page["state"]) == (False, "idle")


def test_a_held_delete_and_drift_are_explained_and_marked_in_the_graph(cluster, browser):
    cluster.write("apps/web/a.yaml", o.numbered(1))
    cluster.write("apps/db/a.yaml", o.claim("data"), o.config_map("db"), o.deployment("db"))
    cluster.committed(o.app("web"), o.app("db"))
    claim = cluster.id("PersistentVolumeClaim", "data")
    with Watching(cluster, "--listen", "0", "--no-self-heal") as watch:
        watch.hears("status", app="db", phase="Ready")
        cluster.write("apps/db/a.yaml", o.config_map("db"))
        commit = cluster.commit("Drop the claim")
        browser.get(f"{watch.url}/#view=app&app=db&id={claim}")
        watch.until(lambda: f"{claim} is kept" in browser.text(".facts") and "Deployment" not in browser.text("main"))
        assert "allowDelete" in browser.text(".facts") and "delete held" in browser.cell(claim)
        watch.until(lambda: "GuardedKind" in browser.text("#panel"))
        for text in (browser.text("body"), cluster.run("status", output="text").out):
            assert f"{claim} is kept" in text and "othing was deleted" not in text and "attempt failed" not in text
        browser.shoot("held")

        cluster.kube.patch(id := cluster.id("ConfigMap", "a"), {"data": {"v": "edited"}})
        browser.get(watch.url)
        watch.until(lambda: f"Drifted, {commit[:7]}, {id} has drifted" in browser.cell("web@(home)"))
        browser.follow("web@(home)")
        watch.until(lambda: browser.text(".node.marked .sign") == "≠" and "drifted" in browser.text(".node .kind"))
        assert f"{id}  Healthy, drifted" in cluster.run("graph", output="tree").out
        assert [found["id"] for found in watch.call("/api/search?q=OutOfSync+cm/a").json()["found"]] == [id]
        assert_all_agree(cluster, watch)
        held, _ = watch.until(lambda: len(runs := cluster.run("history").json["runs"]) == 2 and runs)
        assert (held["result"], held["subject"], held["trigger"]) == ("held", "Drop the claim", "watch")


def test_a_new_app_is_shown_while_it_is_being_applied(cluster):
    cluster.committed(o.numbered(1))
    with Watching(cluster, "--listen", "0") as watch:
        watch.until(lambda: watch.call("/api/status").json()["ok"])
        cluster.write("apps/big/a.yaml", *(o.config_map(f"c{n}") for n in range(300)))
        commit = cluster.committed(o.numbered(1), o.app("big"))

        def is_done():
            page = watch.call("/api/status").json()
            assert not page["errors"]
            return page["ok"] and page["commit"] == commit and page

        assert sum(app["objects"] for app in watch.until(is_done)["apps"]) == 301
