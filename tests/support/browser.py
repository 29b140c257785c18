"""A headless Chromium from the PATH, kept off the network."""

import contextlib
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_OFF_THE_NETWORK = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@contextlib.contextmanager
def chromium():
    if not (program := next(filter(None, map(shutil.which, _NAMES)), None)):
        pytest.skip("there is no Chromium on the PATH")
    is_root = os.geteuid() == 0  # Chromium refuses to start its sandbox as root
    with sync_playwright() as playwright:
        options = {"args": [*_OFF_THE_NETWORK, "--disable-gpu"], "chromium_sandbox": not is_root}
        with playwright.chromium.launch(executable_path=program, **options) as browser:
            yield browser


@contextlib.contextmanager
def opened(browser, file, **screen):
    """Yields the page once its charts are drawn. It fails if the page logs an error, alerts or loads anything."""
    faults = []
    with browser.new_context(offline=True, **screen) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("dialog", lambda alert: (faults.append(f"alert: {alert.message}"), alert.dismiss()))
        page.on("request", lambda request: request.url != file.as_uri() and faults.append(f"loads {request.url}"))
        try:
            page.goto(file.as_uri())
            for chart in page.locator(".chart").all():
                chart.locator(".point").first.wait_for()
            yield page
        finally:
            assert not faults, "\n".join(faults)
