import pytest

from tests.agent.driver import Driver


@pytest.fixture
def fresh():
    return Driver()


@pytest.fixture
async def run():
    """An episode whose messages 2 and 3 built the index."""
    driver = Driver()
    await driver.ok("buildIndex")
    return driver
