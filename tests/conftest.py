import gc
import os

import pytest

from tests.support.commands import USERS_VARIABLES


def pytest_collection_finish():
    # Else each collection of garbage walks all of torch, Ray and verl.
    gc.freeze()


@pytest.fixture(autouse=True)
def private_environment():
    """No test sees the developer's settings, or leaves its own behind."""
    before = dict(os.environ)
    for name in USERS_VARIABLES:
        os.environ.pop(name, None)
    os.environ.update(ENV_FILE=os.devnull, WANDB_MODE="offline")
    yield
    os.environ.clear()
    os.environ.update(before)
