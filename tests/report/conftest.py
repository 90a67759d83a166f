import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.browser import open_browser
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
def browser():
    """It keeps an event loop running, so a module that uses it can start no other in its thread."""
    with open_browser() as opened:
        yield opened
