import asyncio
import socket
from types import SimpleNamespace

import psutil
import pytest

from contextpilot.errors import UserError
from contextpilot.serving.vllm.nodes import is_head
from contextpilot.serving.vllm.rendezvous import HeadNode, WorkerNode
from tests.support.serving import opened, request_for

HEAD = "127.0.0.1"


@pytest.mark.parametrize(("first", "fails"), [(0, False), (1, True)])
async def test_a_node_that_has_ended_serves_until_the_other_has_too(stand_in, renderer, caplog, first, fails):
    caplog.set_level("INFO")

    async def early():
        async with opened(stand_in.node(first, data_parallel=4), renderer):
            if fails:
                raise UserError("too many unscored")

    other = asyncio.create_task(early())
    async with opened(stand_in.node(1 - first, data_parallel=4), renderer) as policy:
        while "keeps its part of the engine up" not in caplog.text:
            assert not other.done()
            await asyncio.sleep(0.02)
        assert (await policy.complete(request_for(renderer))).token_ids[0] in range(4)
        assert len(await stand_in.alive(0)) == len(await stand_in.alive(2)) == 3
    (outcome,) = await asyncio.gather(other, return_exceptions=True)
    assert str(outcome) == ("too many unscored" if fails else "None")
    assert await stand_in.alive(0) == await stand_in.alive(2) == []
    assert "Not waiting any longer" not in caplog.text
    assert "--headless" in (await stand_in.record(2))["argv"]


@pytest.mark.parametrize("lost", [0, pytest.param(1, marks=pytest.mark.full)])
async def test_a_node_that_is_stopped_leaves_at_once_and_the_other_says_so(stand_in, renderer, lost):
    async def run_for_ever(rank):
        async with opened(stand_in.node(rank), renderer) as policy:
            await ready.wait()
            while True:
                await policy.complete(request_for(renderer))

    ready = asyncio.Barrier(3)
    runs = [asyncio.create_task(run_for_ever(rank)) for rank in range(2)]
    await asyncio.wait_for(ready.wait(), 120)
    await stand_in.record(1)
    runs[lost].cancel()
    with pytest.raises(UserError, match=f"rank {lost} has gone"):
        await asyncio.wait_for(runs[1 - lost], 120)
    assert await stand_in.alive(0) == await stand_in.alive(1) == []


@pytest.fixture
async def member(stand_in):
    made = []

    def member(kind, rank=None, terms=None, **serve):
        made.append(kind(stand_in.node(rank, nodes=4, **serve).serve, HEAD, terms or {"GEN_TP": 4}, lambda _: None))
        return made[-1]

    yield member
    for each in made:
        each.close()


async def test_the_others_get_distinct_ranks_and_may_come_before_the_head(member):
    workers = [member(WorkerNode) for _ in range(3)]
    await asyncio.gather(*(worker.join() for worker in workers), member(HeadNode).join())
    assert sorted(worker.rank for worker in workers) == [1, 2, 3]
    assert {worker.address for worker in workers} == {HEAD}
    with pytest.raises(UserError, match="all 4 nodes"):
        await member(WorkerNode).join()


async def test_a_node_with_other_settings_or_a_taken_rank_is_turned_away_and_the_rest_go_on(member):
    head = asyncio.create_task(member(HeadNode).join())
    with pytest.raises(UserError, match="its GEN_TP is 2, and the head's 4"):
        await member(WorkerNode, terms={"GEN_TP": 2}).join()
    twins = [asyncio.create_task(member(WorkerNode, 3).join()) for _ in range(2)]
    (refused,), (accepted,) = await asyncio.wait(twins, return_when=asyncio.FIRST_COMPLETED)
    assert "rank 3 (VLLM_NODE_RANK) is taken" in str(refused.exception())
    await asyncio.gather(head, accepted, member(WorkerNode).join(), member(WorkerNode).join())


@pytest.mark.parametrize(
    ("kind", "problem"), [(HeadNode, "Only 1 of 4 nodes"), (WorkerNode, "did not meet .* VLLM_HEAD_HOST")]
)
async def test_a_node_does_not_wait_for_ever(member, kind, problem):
    with pytest.raises(UserError, match=problem):
        await member(kind, ready_timeout=0.05).join()


@pytest.mark.parametrize("setting", ["port", "meeting_port"])
async def test_a_port_in_use_is_named(stand_in, renderer, setting):
    settings = stand_in.node(0)
    with (
        socket.create_server((HEAD, getattr(settings.serve, setting))),
        pytest.raises(UserError, match=f"serve.{setting}"),
    ):
        async with opened(settings, renderer):
            pytest.fail("It cannot be ready.")


def test_rank_0_is_the_node_whose_interface_has_the_address(stand_in, monkeypatch):
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: {"eth0": [SimpleNamespace(address="192.0.2.1")]})
    assert is_head(stand_in.settings(nodes=2, head_host="192.0.2.1").serve)
    assert not is_head(stand_in.settings(nodes=2, head_host="192.0.2.10").serve)
    assert not is_head(stand_in.settings(nodes=2, head_host="192.0.2.1", node_rank=1).serve)
