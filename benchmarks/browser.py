"""Headless Chromium, kept off the network, for the report's tests and its benchmark."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
)
READY = "body[data-ready]"
"""Matches once a report has drawn its first view."""


@contextmanager
def open_browser() -> Iterator[Browser]:
    names = [os.environ["CHROMIUM"]] if os.environ.get("CHROMIUM") else _PROGRAMS
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        raise FileNotFoundError("There is no Chromium: run `bash sh/install_browser.sh`, or set CHROMIUM.")
    with sync_playwright() as driver, driver.chromium.launch(executable_path=program, args=_FLAGS) as browser:
        yield browser
