import pytest

from tests.support.episodes import make_task


@pytest.fixture(scope="session")
def task(tmp_path_factory):
    """Its answer is B."""
    return make_task(tmp_path_factory.mktemp("task"))
