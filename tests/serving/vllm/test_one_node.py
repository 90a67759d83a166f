import asyncio
import os
import signal
import sys

import pytest

from contextpilot.errors import UserError
from contextpilot.serving.vllm import server
from contextpilot.serving.vllm.process import running
from tests.support.commands import ROOT, start
from tests.support.serving import KEY, opened, request_for


async def test_it_serves_on_loopback_and_leaves_nothing(stand_in, renderer, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the judge's")
    monkeypatch.setenv("VLLM_HOST_IP", "left over")
    async with opened(stand_in.settings(data_parallel=2), renderer) as policy:
        sessions = [str(number) for number in range(8)] * 2
        turns = await asyncio.gather(*(policy.complete(request_for(renderer, session=each)) for each in sessions))
        assert len(await stand_in.alive()) == 3
    replicas = [turn.token_ids[0] for turn in turns]
    assert replicas[:8] == replicas[8:], "a session keeps its replica"
    assert set(replicas) == {0, 1}
    assert await stand_in.alive() == []

    record = await stand_in.record()
    argv, environment = record["argv"], record["environment"]
    assert argv[argv.index("--host") + 1] == environment["VLLM_HOST_IP"] == "127.0.0.1"
    assert (environment["VLLM_NO_USAGE_STATS"], environment["VLLM_API_KEY"]) == ("1", KEY)
    assert "OPENAI_API_KEY" not in environment
    assert KEY not in str(argv)


async def test_a_death_before_it_is_ready_shows_the_cause_and_the_end_of_this_runs_log(stand_in, renderer, monkeypatch):
    monkeypatch.setenv("STAND_IN", "dies")
    (stand_in.folder / "logs").mkdir()
    (stand_in.folder / "logs" / "vllm.log").write_text("OldError: of an earlier run\n")
    with pytest.raises(UserError, match=r"(?s)status 3.*vllm\.log.*the real cause, \*\*\*.*the last line") as caught:
        async with opened(stand_in.settings(), renderer):
            pytest.fail("It cannot be ready.")
    assert "OldError" not in str(caught.value)
    assert await stand_in.alive() == []


async def test_it_is_stopped_if_it_is_not_ready_in_time(stand_in, renderer, monkeypatch):
    async def time_it_once_it_runs(*arguments):
        assert len(await stand_in.alive()) == 3
        await until_ready(*arguments)

    until_ready = server._until_ready
    monkeypatch.setattr(server, "_until_ready", time_it_once_it_runs)
    monkeypatch.setenv("STAND_IN", "stalls")
    with pytest.raises(UserError, match=r"not ready .* within 0\.1 s \(contextpilot\.serve\.ready_timeout\)"):
        async with opened(stand_in.settings(ready_timeout=0.1), renderer):
            pytest.fail("It cannot be ready.")
    assert await stand_in.alive() == []


async def test_a_death_in_the_midst_of_a_run_stops_it_without_retries(stand_in, renderer):
    with pytest.raises(UserError, match="vLLM exited with status 137"):
        async with opened(stand_in.settings(), renderer) as policy:
            os.kill((await stand_in.record())["pids"][1], signal.SIGKILL)
            await policy.complete(request_for(renderer))
    assert await stand_in.alive() == []


@pytest.mark.full
async def test_one_that_ignores_sigterm_is_killed_after_an_error(stand_in, renderer, monkeypatch):
    monkeypatch.setenv("STAND_IN", "deaf")
    with pytest.raises(ZeroDivisionError):
        async with opened(stand_in.settings(), renderer):
            raise ZeroDivisionError
    assert await stand_in.alive() == []


async def test_nothing_outlives_a_sigkill_of_our_whole_group(stand_in):
    code = (
        "import os, sys, time; from contextpilot.serving.vllm.process import running\n"
        "with running(sys.argv[2:], os.environ, sys.argv[1]): time.sleep(600)"
    )
    with start(sys.executable, "-c", code, stand_in.folder / "log", stand_in.folder / "python", cwd=ROOT) as run:
        assert len(await stand_in.alive()) == 3
        os.killpg(run.process.pid, signal.SIGKILL)
    async with asyncio.timeout(60):
        while await stand_in.alive():
            await asyncio.sleep(0.05)


def test_a_log_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(UserError, match=r"serve\.log_file"), running(["true"], os.environ, str(tmp_path)):
        pytest.fail("Nothing may start.")
