from tests.support import objects as o
from tests.support.kubelet import Kubelet
from tests.support.watching import Watching


def test_the_page_shows_a_pending_diff_and_then_a_rollback(cluster, browser):
    def push(image, **spec):
        cluster.write("apps/web/a.yaml", o.deployment("web", {"replicas": 1}, {"image": image}))
        cluster.set(o.app("web", onFailure="rollback", **spec))
        return cluster.commit()

    good = push("web:1")
    with Kubelet(cluster.kube, cluster.name), Watching(cluster, "--listen", "0", "--timeout", "8s") as watch:
        browser.get(watch.url)
        watch.until(lambda: "In sync and healthy" in browser.text("#summary"))
        push("web:broken", approval="manual")
        watch.until(lambda: ": Approval" in browser.cell("web@(home)"))
        browser.follow("web@(home)")
        watch.until(lambda: "web:broken" in browser.text(".diff") and "gitops approve web" in browser.text(".command"))
        browser.shoot("approval")
        cluster.about("approve", "web")
        watch.until(lambda: "RolledBack" in browser.text(".facts") and good[:7] in browser.text(".facts p.dim"))
        browser.shoot("rolled-back")
        assert "needs attention" in browser.text("#summary")
