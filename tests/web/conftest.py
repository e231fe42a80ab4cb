import os

import pytest
from selenium.webdriver import ActionChains

from tests.support.browser import chromium

PHONE = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True}


@pytest.fixture
def browser():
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
        assert not [entry["message"] for entry in browser.get_log("browser") if entry["source"] == "javascript"][:1]
