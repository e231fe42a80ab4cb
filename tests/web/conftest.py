import os

import pytest
from selenium.webdriver import ActionChains

from tests.support.browser import chromium

PHONE = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True}


@pytest.fixture(scope="session")
def open_browser():
    """With SCREENSHOTS set to a folder, the tests save what they see there."""
    with chromium() as browser:
        run, folder = browser.execute_script, os.environ.get("SCREENSHOTS")

        def keyed(key):
            return f"document.querySelector('[data-key=\"{key}\"]')"

        browser.text = lambda selector: run("return document.querySelector(arguments[0])?.textContent ?? ''", selector)
        browser.all = lambda selector: run(
            "return [...document.querySelectorAll(arguments[0])].map((each) => each.textContent)", selector
        )
        browser.cell = lambda key: run(f"return {keyed(key)}?.ariaLabel ?? ''")
        browser.follow = lambda key: run(f"{keyed(key)}.focus(); {keyed(key)}.click()")
        browser.focused = lambda: run("return document.activeElement.dataset.key")
        browser.press = lambda *keys: ActionChains(browser).send_keys(*keys).perform()
        browser.shoot = lambda name: folder and browser.save_screenshot(f"{folder}/{name}.png")
        browser.become_phone = lambda: browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", PHONE)
        browser.overflows = lambda: run(
            "return [document.documentElement, main, panel].some((each) => each.scrollWidth > each.clientWidth)"
        )
        yield browser


@pytest.fixture
def browser(open_browser):
    """Each test gets a new tab, no cookies and an empty log."""
    first = open_browser.current_window_handle
    open_browser.switch_to.new_window("tab")
    open_browser.execute_cdp_cmd("Network.clearBrowserCookies", {})
    open_browser.get_log("browser")  # Discards what the last test's page logged while its tab was closing.
    yield open_browser
    errors = [entry["message"] for entry in open_browser.get_log("browser") if entry["source"] == "javascript"]
    open_browser.close()
    open_browser.switch_to.window(first)
    assert not errors[:1]
