import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import pytest
from playwright.sync_api import expect

from benchmarks.browser import READY, open_browser
from tests.batch.conftest import byte_tokenizer_folder, rig  # noqa: F401 - fixtures
from tests.report.runs import write_run


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    with ThreadPoolExecutor(1) as pool:  # Playwright's loop may be running in this thread.
        pool.submit(asyncio.run, write_run(folder)).result()
    return folder


@pytest.fixture
def monitor(finished_run, tmp_path):
    """A copy to change."""
    return shutil.copytree(finished_run / "monitor", tmp_path / "run" / "monitor")


@pytest.fixture(scope="module")
def opened():
    """Opens a report in the module's one tab. Fails on a console message, an error, a request or injected markup.

    The browser keeps an event loop running, so a module that uses it can start no other in its thread.
    """
    problems, requests, visits = [], [], count()

    @contextmanager
    def open_report(report, address="", width=1400):
        problems.clear()
        requests.clear()
        page.set_viewport_size({"width": width, "height": 800})
        url = f"{report.file.as_uri()}?{next(visits)}"  # A new query loads the file again, whatever was open.
        page.goto(url + address)
        expect(page.locator(READY), str(problems)).to_be_attached()
        yield page
        assert page.locator("img, marquee").count() == 0
        assert page.locator("script").count() == len(report.parts) + 1
        assert (problems, set(requests)) == ([], {url})

    expect.set_options(timeout=30_000)
    with open_browser() as browser, browser.new_page() as page:
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("request", lambda request: requests.append(request.url.partition("#")[0]))
        yield open_report
