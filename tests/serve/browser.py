"""A page in Debian's Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def page_at(url, key):
    """Afterwards, the page must have asked no other address, and have had no error."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    asked, errors = [], []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(http_credentials={"username": "manager", "password": key})
        page.set_default_timeout(120_000)
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.goto(url)
        yield page
    assert [one for one in asked if not one.startswith(url)] == errors == []
