import asyncio
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from contextpilot.clients.retry import Retrier, TryAgain, retry_after
from contextpilot.clients.usage import Usage
from contextpilot.errors import ServiceError, UserError
from contextpilot.settings.services import RetrySettings


@pytest.fixture
def waits(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    return waits


def failing(*errors):
    left = list(errors)

    async def request():
        if left:
            raise left.pop(0)
        return "done"

    return request


async def test_waits_double_up_to_a_limit_and_then_it_is_an_outage(waits):
    usage = Usage()
    with pytest.raises(ServiceError, match=r"The search failed: down \(try 8 of 8\)"):
        await Retrier("search", RetrySettings(), usage).run(failing(*[TryAgain("down")] * 8))
    assert [int(wait) for wait in waits] == [1, 2, 4, 8, 16, 30, 30]
    assert len({wait % 1 for wait in waits}) == 7
    sums = usage.drain()
    assert (sums["search/calls"], sums["search/failures"]) == (8, 8)
    assert usage.drain() == {}


async def test_the_servers_wait_is_obeyed_up_to_a_limit(waits):
    retrier = Retrier("judge", RetrySettings(), Usage())
    assert await retrier.run(failing(TryAgain("busy", 90), TryAgain("busy", 0.5))) == "done"
    with pytest.raises(ServiceError, match=r"asks for a wait of 301 s.*try 1 of 8"):
        await retrier.run(failing(TryAgain("busy", 301)))
    assert [int(wait) for wait in waits] == [90, 2]


@pytest.mark.parametrize("error", [UserError("key"), ServiceError("judge", "too long"), KeyError("bug")])
async def test_nothing_else_is_retried(waits, error):
    usage = Usage()
    with pytest.raises(type(error)):
        await Retrier("judge", RetrySettings(), usage).run(failing(error))
    assert not waits
    assert usage["judge/failures"] == isinstance(error, ServiceError)


@pytest.mark.parametrize("header", [None, "", "soon", "-3", "nan", "Sun, 06 Nov 1994 08:49:37 GMT", "6 Nov 99999 1:1"])
def test_a_past_or_unreadable_retry_after_asks_for_no_wait(header):
    assert retry_after(header) == 0


def test_retry_after_is_seconds_or_a_date():
    assert retry_after(" 1.5") == 1.5
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    for header in (format_datetime(tomorrow, usegmt=True), tomorrow.ctime()):
        assert retry_after(header) == pytest.approx(86400, abs=600)
