import os

import pytest
from selenium.webdriver import ActionChains

from tests.support.browser import chromium


@pytest.fixture
def browser():
    """With SCREENSHOTS set to a folder, the tests save what they see there."""
    with chromium() as browser:
        run, folder = browser.execute_script, os.environ.get("SCREENSHOTS")
        browser.text = lambda selector: run("return document.querySelector(arguments[0])?.textContent ?? ''", selector)
        browser.focused = lambda: run("return document.activeElement.dataset.key")
        browser.press = lambda *keys: ActionChains(browser).send_keys(*keys).perform()
        browser.shoot = lambda name: folder and browser.save_screenshot(f"{folder}/{name}.png")
        yield browser
