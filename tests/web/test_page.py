import pytest
from selenium.webdriver import ActionChains, Keys

from gitops.watch.endpoints import Request
from gitops.web.access import PageAccess
from tests.support import objects as o
from tests.support.browser import chromium
from tests.support.watching import Watching

MARKUP = "<img src=x onerror=document.title='broken'>"


@pytest.fixture
def browser():
    with chromium() as browser:
        browser.text = lambda selector: browser.execute_script(
            "return document.querySelector(arguments[0])?.textContent ?? ''", selector
        )
        browser.press = lambda *keys: ActionChains(browser).send_keys(*keys).perform()
        yield browser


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
        watch.until(lambda: "Pod/" in browser.text(".card.Progressing"))
        browser.press(Keys.TAB * 5, Keys.ENTER)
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
        watch.until(lambda: watch.call("/api/status").json()["apps"])
        pages = [watch.call(f"/api/graph?page={page}").json() for page in range(3)]
    assert [len(page["nodes"]) for page in pages] == [200, 200, 51] and len(pages[0]["edges"]) == 1


def test_the_host_is_checked_and_a_token_is_asked_for_where_one_is_set(state, monkeypatch):
    monkeypatch.setenv("GITOPS_PAGE_TOKEN", "t0ken")
    state.committed(o.config_map("a"))
    with Watching(state, "--listen", "0") as watch:
        bearer = {"Authorization": "Bearer t0ken"}
        assert [watch.call(path).status for path in ("/", "/api/status", "/?token=wrong", "/healthz")] == [
            401,
            401,
            401,
            200,
        ]
        assert watch.call("/", headers=bearer).status == 200
        assert watch.call("/", headers=bearer | {"Host": "rebound.example.com"}).status == 403
        cookie = watch.call("/?token=t0ken").headers["Set-Cookie"].partition(";")[0]
        assert "t0ken" not in cookie and watch.call("/api/history", headers={"Cookie": cookie}).status == 200


def test_off_loopback_there_is_no_page_without_a_token():
    request = Request("/", {}, {"Host": "gitops.example.com", "Authorization": "Bearer t0ken"}, is_on_loopback=False)
    hosts = {"GITOPS_PAGE_HOSTS": "gitops.example.com"}
    assert b"needs GITOPS_PAGE_TOKEN" in PageAccess(hosts).check(request).body
    assert PageAccess(hosts | {"GITOPS_PAGE_TOKEN": "t0ken"}).check(request) is None
