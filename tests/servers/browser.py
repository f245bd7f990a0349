"""The system's Chromium, driven by Playwright. Its pages reach files and loopback, and nothing else."""

import shutil
from contextlib import contextmanager

from tests.servers.programs import required

_LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"


@contextmanager
def browser_page(width=1100, height=800, **options):
    """A blank page; `options` go to Playwright's `new_page`."""
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    chromium = required(found, "Chromium is not installed: put chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[_LOOPBACK_ONLY, "--no-proxy-server"])
        try:
            yield browser.new_page(viewport={"width": width, "height": height}, **options)
        finally:
            browser.close()
