from selenium.webdriver import Keys

from tests.support import objects as o
from tests.support.kubelet import Kubelet
from tests.support.watching import Watching

MARKUP = "<img src=x onerror=document.title='broken'>"


def test_the_page_shows_it_all_live_and_by_keyboard(cluster, browser):
    def push(version):
        secret, web = (
            o.secret("db", {"password": f"hunter{version}"}),
            o.deployment("web", {"replicas": 1}, o.reads("settings")),
        )
        cluster.write("apps/web/a.yaml", o.config_map("settings", {"text": f"{version}{MARKUP}"}), secret, web)
        return cluster.committed(o.app("web"))

    push(1)
    with Watching(cluster, "--listen", "0") as watch:
        browser.get(watch.url)
        watch.until(lambda: "Pod/" in browser.text(".why"))
        while browser.focused() != "web@(home)":
            browser.press(Keys.TAB)
        browser.press(Keys.ENTER)
        watch.until(lambda: "ReplicaSet" in browser.text("svg") and browser.text(".node.Healthy"))
        browser.execute_script("document.querySelector('.node[data-key^=Deployment]').focus()")
        browser.press(Keys.ARROW_RIGHT)
        assert not browser.switch_to.active_element.get_attribute("data-key").startswith("Deployment")

        browser.press("/", "settings")
        watch.until(lambda: "1 found" in browser.text("main"))
        browser.press(Keys.ENTER, Keys.ENTER)
        watch.until(lambda: "apps/web/a.yaml:1" in browser.text("#panel") and "envFrom" in browser.text("#panel"))
        commit = push(2)
        watch.until(lambda: f"2{MARKUP}" in browser.text("#panel pre") and commit[:7] in browser.text("#summary"))
        browser.press(Keys.ESCAPE)
        watch.until(lambda: browser.execute_script("return document.getElementById('panel').hidden"))
        watch.until(lambda: browser.focused() == cluster.id("ConfigMap", "settings"))
        assert browser.find_element("id", "search").get_property("value") == ""

        browser.get(f"{watch.url}/#id={cluster.id('Secret', 'db')}")
        watch.until(lambda: "data.password: changed" in browser.text("#panel"))
        assert "hunter" not in browser.page_source and "aHVudGVy" not in browser.page_source
        browser.find_element("link text", "History").click()
        watch.until(lambda: commit[:7] in browser.text("table"))

        background = "return getComputedStyle(document.body).backgroundColor"
        light = browser.execute_script(background)
        browser.find_element("id", "theme").click()
        assert browser.execute_script(background) != light and "broken" not in browser.title
        loaded = browser.execute_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
        assert all(url.startswith(watch.url) for url in loaded) and not browser.get_log("browser")


def test_a_large_graph_comes_a_page_at_a_time(state):
    state.committed(*(o.config_map(f"c{n}") for n in range(450)), o.deployment("web", container=o.reads("c449")))
    with Watching(state, "--listen", "0") as watch:
        watch.until(lambda: watch.call("/api/status").json()["ok"])
        pages = [watch.call(f"/api/graph?page={page}").json() for page in range(3)]
    assert [len(page["nodes"]) for page in pages] == [200, 200, 51] and len(pages[0]["edges"]) == 1


def test_a_failure_stands_out_among_many_and_search_pages_on_any_screen(cluster, browser):
    pod = o.template("job", o.reads("settings"), {"restartPolicy": "Never"})
    spec = {"schedule": "0 0 29 2 *", "jobTemplate": {"spec": {"template": pod}}}
    jobs = [o.manifest("batch/v1", "CronJob", f"job-{n:03}", spec=spec) for n in range(210)]
    web = o.deployment("web", {"replicas": 1}, {"image": "web:broken", **o.reads("settings")})
    cluster.committed(o.config_map("settings"), *jobs, web)
    run, last = browser.execute_script, cluster.id("CronJob.batch", "job-209")
    is_in_view = """const box = document.querySelector('.chosen')?.getBoundingClientRect();
        return box && box.top >= 0 && box.bottom <= document.querySelector('main').getBoundingClientRect().bottom"""
    with Kubelet(cluster.kube, cluster.name), Watching(cluster, "--listen", "0") as watch:
        browser.get(f"{watch.url}/#view=graph")
        watch.until(lambda: "210 healthy" in browser.text(".fold") and "Pod" in browser.text(".node.Degraded"))
        assert watch.call("/api/graph").json()["nodes"][0]["health"] == "Degraded"
        browser.shoot("graph")
        browser.execute_script(
            "document.querySelector('.fold').dispatchEvent(new MouseEvent('click', {bubbles: true}))"
        )
        watch.until(lambda: "Page 1 of 2" in browser.text("main") and browser.text(".node.Degraded"))
        browser.get(f"{browser.current_url}&id={last.replace('209', '150')}")
        watch.until(lambda: run(is_in_view) and run("return main.scrollTop"))

        browser.press("/", "deploy/web")
        watch.until(lambda: "1 found" in browser.text("main"))
        assert browser.switch_to.active_element.get_attribute("id") == "search" and not run("return main.scrollTop")
        browser.get(f"{watch.url}/#view=search&q=job&page=3")
        watch.until(lambda: "Page 4 of 5" in browser.text("main"))
        browser.find_element("link text", "Next").click()
        watch.until(lambda: last in browser.text("main") and not run("return main.scrollTop"))

        browser.become_phone()
        places = {"": ".cell", "view=history": "td a", "view=search&q=web": ".results li", "view=graph": ".tree"}
        for number, (place, selector) in enumerate((places | {f"view=graph&id={last}": ".chosen"}).items()):
            browser.get(f"{watch.url}/#{place}")
            watch.until(lambda selector=selector: browser.text(selector))
            browser.shoot(f"phone-{number}")
            assert not browser.overflows()
            heights = run("return [...document.querySelectorAll('a, button, input')].map((e) => e.offsetHeight)")
            assert min(filter(None, heights)) >= 44


def test_no_label_overflows_its_box(state, browser):
    names = ("W" * 60, "漢" * 30, "m" * 23, "short")
    state.committed(*(o.manifest("rbac.authorization.k8s.io/v1", "ClusterRole", name, rules=[]) for name in names))
    overflows = """return [...document.querySelectorAll('.node')].flatMap((node) => [...node.querySelectorAll('text')]
        .filter((text) => text.getBoundingClientRect().right > node.querySelector('rect').getBoundingClientRect().right)
        .map((text) => text.textContent))"""
    with Watching(state, "--listen", "0") as watch:
        browser.get(f"{watch.url}/#view=app")
        watch.until(lambda: len(browser.all(".node")) == len(names))
        assert not browser.execute_script(overflows) and "short" in browser.all(".node text")
