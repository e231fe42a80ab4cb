"""Real Chromium, which can reach nothing but loopback."""

import os
import shutil
import tempfile
from contextlib import contextmanager

import pytest
from selenium import webdriver

FLAGS = (
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1400,860",
)


@contextmanager
def chromium():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromium-driver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS:
        options.add_argument(flag)
    # Chromium does not remove its own temporary files.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        service = webdriver.ChromeService(shutil.which("chromedriver"), env=os.environ | {"TMPDIR": scratch})
        with webdriver.Chrome(options, service) as browser:
            yield browser
