"""The grid, its filters, and one App's page, for a fleet that the state file stands in for."""

import re

from selenium.webdriver import Keys

from tests.support import objects as o
from tests.support.agreement import assert_all_agree
from tests.support.watching import Watching

CANARY = {"steps": [{"matchLabels": {"ring": "canary"}}]}
CLUSTERS = [o.cluster("canary", {"ring": "canary"}), *(o.cluster(f"prod-{n}", {"ring": "prod"}) for n in (1, 2, 10))]
CLOSED = [{"kind": "allow", "schedule": "0 0 29 2 *", "duration": "1m"}]


def declare(space, message, *more, **web):
    space.set(*CLUSTERS, o.app("web", clusters={}, **web), *more)
    return space.commit(message)


def test_the_grid_says_who_is_behind_and_its_counts_are_filters(state, browser, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    fillers = [o.app(f"zz-{n:02}", {"path": "apps/filler"}, namespace=f"n{n}") for n in range(30)]
    others = [o.app("platform", {"path": "platform"}), *fillers]
    state.write("apps/filler/a.yaml", o.numbered(1))
    state.write("platform/db.yaml", o.app("db", clusters={"matchLabels": {"ring": "prod"}}))
    state.write("apps/db/a.yaml", o.numbered(1, "db"))
    state.write("apps/web/a.yaml", o.numbered(1))
    first = declare(state, "First", *others)
    with Watching(state, "--listen", "0") as watch:
        browser.get(watch.url)
        watch.until(lambda: "In sync and healthy" in browser.text("#summary"))
        assert browser.all("thead th") == ["App", "(home)", "canary", "prod-1", "prod-2", "prod-10"]
        state.write("apps/web/a.yaml", o.numbered(2))
        declare(state, "Second", *others, approval="manual")
        watch.until(lambda: "4 of 38 need attention" in browser.text("#summary"))
        state.commit("Third")
        watch.until(lambda: f"Approval, {first[:7]}, 2 behind" in browser.cell("web@prod-1"))
        assert browser.text(".why").startswith("Approval on canary, prod-1, prod-2, and 1 more: its changes wait")
        assert_all_agree(state, watch)
        assert re.search(
            rf"\nweb +(Approval {first[:7]} \(2 behind\) *){{4}}\n", state.run("status", output="text").out
        )
        browser.shoot("grid")

        browser.follow("verdict")
        watch.until(lambda: len(browser.all(".cell")) == 4)
        browser.follow("label:ring=prod")
        watch.until(lambda: len(browser.all(".cell")) == 3)
        browser.refresh()
        watch.until(lambda: browser.all("[aria-current=true]") == ["Needs attention 3", "ring=prod 3"])
        browser.follow("state:attention")
        watch.until(lambda: len(browser.all(".cell")) == 6)
        browser.follow("group:platform")
        watch.until(lambda: len(browser.all(".cell")) == 3)
        browser.follow("cluster:prod-2")
        watch.until(lambda: browser.all("tbody th") == ["db"] and browser.all("thead th") == ["App", "prod-2"])

        for query, found in (
            ("platf", "Groupplatform"),
            ("prod-10", "Clusterprod-10"),
            ("approv", "StateApproval"),
            ("web prod-2", "Appweb@prod-2"),
        ):
            browser.get(f"{watch.url}/#view=search&q={query}")
            watch.until(lambda found=found: browser.text(".results li").startswith(found))
        browser.get(f"{watch.url}/#view=app&app=platform")
        watch.until(lambda: browser.all("tbody th") == ["db"] and len(browser.all(".grid .cell")) == 3)

        browser.get(watch.url)
        watch.until(lambda: len(browser.all(".cell")) == 38)
        browser.execute_script("document.querySelector('.cell').focus()")
        browser.press(Keys.ARROW_RIGHT, Keys.ARROW_DOWN)
        assert browser.focused() == "db@prod-1"
        browser.follow("zz-29@(home)")
        watch.until(lambda: browser.text("main h2") == "zz-29")
        browser.back()
        watch.until(lambda: browser.focused() == "zz-29@(home)" and browser.execute_script("return main.scrollTop"))

        declare(state, "Remove one", *others[:-1], approval="manual")
        browser.forward()
        watch.until(lambda: "App zz-29 is no longer there" in browser.text("main"))

        browser.become_phone()
        for place in ("", "view=app&app=web", "view=app&app=platform"):
            browser.get(f"{watch.url}/#{place}")
            watch.until(lambda place=place: browser.text("main h2") == (place.rpartition("=")[2] or "Apps"))
            browser.shoot(f"phone-{browser.text('main h2')}")
            assert not browser.overflows() and "prod-10" in browser.find_element("id", "main").text


def test_a_rollout_is_a_timeline_with_the_diff_once(state, browser):
    state.write("apps/web/a.yaml", o.numbered(1))
    first = declare(state, "First", rollout=CANARY)
    with Watching(state, "--listen", "0") as watch:
        browser.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Tokyo"})
        browser.get(f"{watch.url}/#view=app&app=web")
        watch.until(lambda: "In sync and healthy" in browser.text("#summary"))
        state.write(
            "apps/web/a.yaml",
            o.numbered(2),
            o.config_map("new", {"greeting": "hello"}),
            o.secret("key", {"a": "hunter2"}),
        )
        settings = {"rollout": CANARY | {"soak": "1h"}, "approval": "manual"}
        second = declare(state, "Say hello", **settings, windows=CLOSED)
        watch.until(lambda: "gitops approve web@prod-1 --" in browser.text(".timeline li:last-child .command"))
        assert browser.all(".timeline h4") == ["Step 1", "Step 2"]
        assert re.search(
            rf"{second[:7]} “Say hello” is not deployed. Behind since [-\d: ]+ UTC \(\d+ s ago\)", browser.text(".part")
        )
        diff = browser.text(".diff")
        assert (
            diff.count("data.v: ") == 1 and diff.count("greeting: hello") == 1 and "hunter2" not in browser.page_source
        )
        browser.shoot("timeline")

        state.about("approve", "web")
        watch.until(lambda: set(browser.all(".cell b")) == {"Window"} and "Approved by" in browser.text(".part"))
        assert browser.text(".diff") == diff and "greeting: hello" in state.run("status", output="text").out
        assert re.search(r"The window opens at \d+-02-29 00:00:00 UTC \(in ", browser.text(".part"))

        declare(state, "Open the window", **settings)
        watch.until(lambda: browser.all(".cell b") == ["Soaking", "Waiting", "Waiting", "Waiting"])
        assert re.search(r"Soaks until [-\d: ]+ UTC \(in (59|60) min\)", browser.text(".part"))
        assert browser.text("#summary span") == "3 waiting, 1 soaking" and browser.title.startswith(state.name)
        assert first[:7] in browser.cell("web@prod-1") and "greeting: hello" in browser.text(".diff")
        assert not any(row["attention"] for row in assert_all_agree(state, watch).values())
        browser.shoot("soaking")

        browser.find_element("link text", "History").click()
        watch.until(lambda: browser.text("main h2") == "History")
        stored = state.run("history").json["runs"][-1]["time"]
        assert browser.all("td:first-child")[-1] == f"{stored[:19].replace('T', ' ')} UTC"


def test_the_verdict_is_never_older_than_the_view_below_it(state, browser):
    delay_the_verdict = """const ask = fetch;
        window.fetch = async (url, options) => {
            const answer = await ask(url, options);
            if (url.startsWith('api/fleet')) await new Promise((done) => setTimeout(done, 2000));
            return answer;
        }"""
    state.write("apps/web/a.yaml", o.numbered(1))
    state.committed(o.app("web"))
    with Watching(state, "--listen", "0") as watch:
        browser.get(f"{watch.url}/#view=app&app=web")
        watch.until(lambda: "In sync and healthy" in browser.text("#summary") and browser.text(".facts"))
        browser.execute_script(delay_the_verdict)
        state.write("apps/web/a.yaml", o.numbered(2))
        state.committed(o.app("web", approval="manual"))
        watch.until(lambda: "gitops approve web" in browser.text(".command"))
        assert "needs attention" in browser.text("#summary")


def test_a_catalog_lists_its_packages_and_an_upgrade_shows_both_versions(state, browser):
    def offer(stable, **spec):
        versions = {version: {"source": {"path": version}} for version in ("1.0.0", "2.0.0")}
        state.write(
            "catalog/catalog.yaml", {"packages": {"dns": {"channels": {"stable": stable}, "versions": versions}}}
        )
        for version in versions:
            state.write(f"catalog/{version}/a.yaml", o.numbered(version))
        state.committed(o.catalog(), o.app("resolver", {"package": {"catalog": "main", "name": "dns"}}, **spec))

    offer("1.0.0")
    with Watching(state, "--listen", "0") as watch:
        browser.get(watch.url)
        watch.until(lambda: "In sync and healthy" in browser.text("#summary"))
        offer("2.0.0", approval="manual")
        watch.until(lambda: "1.0.0 → 2.0.0" in browser.text(".cell"))
        assert "dns 1.0.0 is installed, and Git asks for 2.0.0" in state.run("status", output="text").out
        browser.follow("app:Catalog/main")
        watch.until(lambda: browser.all("td") == ["dns", "1.0.0, 2.0.0", "stable 2.0.0", "resolver"])
