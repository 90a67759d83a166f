"""An agent worker: it runs whole queries and hands their rows to verl's TransferQueue."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transfer_queue as tq
from verl.utils.tensordict_utils import list_of_dict_to_tensordict

from contextpilot.agent.agent import Agent
from contextpilot.clients.keys import Keys
from contextpilot.clients.retry import Retrier
from contextpilot.packing.prefixes import Order
from contextpilot.packing.turns import close_turns
from contextpilot.policy.policy import SERVICE, Policy
from contextpilot.rendering.loading import load_renderer
from contextpilot.rollout.metrics import QuerySummary, summarize
from contextpilot.rollout.query import QueryRunner
from contextpilot.rollout.rows import Row, build_rows
from contextpilot.rollout.services import Services
from contextpilot.rollout.tree import Segment, Tree
from contextpilot.settings import Sampling, Settings
from contextpilot.tasks.task import Task
from contextpilot.training.servers.policy import ServerPolicy

PARTITION = "train"


@dataclass(frozen=True)
class Query:
    task: Task
    step: int
    index: int
    """Its position in the batch."""
    tree_file: Path | None
    had_signal: bool = False
    """The task's rewards differed when it was last tried."""
    replaceable: bool = False
    """If it has no signal, another query takes its place in the batch."""


class AgentWorker:
    def __init__(self, settings: Settings, keys: Keys, model: Path, client: Any) -> None:
        agent = Agent(settings.agent)
        renderer = load_renderer(model, agent.tool_schemas, settings.template)
        self._services = Services(settings, keys)
        self._runner = QueryRunner(settings, agent, renderer, self._services)
        self.renderer = renderer
        self._retrier = Retrier(SERVICE, settings.retry, self._services.usage)
        self._client = client
        self._sampling = settings.sampling
        self._timeout = settings.training.generate_timeout
        tq.init()

    def policy_for(self, query: Query, sampling: Sampling) -> Policy:
        return ServerPolicy(self._client, sampling, self._retrier, self._timeout)

    async def train(self, query: Query, uid: str) -> QuerySummary:
        policy = self.policy_for(query, self._sampling)
        tree = await self._runner.train(query.task, policy, query.step, had_signal=query.had_signal)
        if query.replaceable and not tree.has_signal:
            return await _finish(query, tree)
        if tree.segments:
            await _put_rows(tree, query, uid, self.renderer.stop_ids)
        await tq.async_kv_put(key=uid, partition_id=PARTITION, tag={"status": "finished"})
        return await _finish(query, tree)

    async def evaluate(self, query: Query, sampling: Sampling, episodes: int) -> QuerySummary:
        tree = await self._runner.evaluate(query.task, self.policy_for(query, sampling), episodes, query.step)
        return await _finish(query, tree)

    async def drain_usage(self) -> dict[str, float]:
        return self._services.usage.drain()

    async def close(self) -> None:
        await self._services.aclose()


async def _put_rows(tree: Tree, query: Query, uid: str, end_ids: Collection[int]) -> None:
    fields, tags = await asyncio.to_thread(_rows, tree, query, uid, end_ids)
    # verl takes the middle part for a session, and gives all rows of a session one reward.
    keys = [f"{uid}_{number}_0" for number in range(len(tags))]
    await tq.async_kv_batch_put(keys=keys, fields=fields, tags=tags, partition_id=PARTITION)


def _rows(tree: Tree, query: Query, uid: str, end_ids: Collection[int]) -> tuple[Any, list[dict[str, Any]]]:
    """Return the rows and their tags in prefix-tree order, in which the trainer can group them by tags alone."""
    built = zip(build_rows(tree), tree.segments, strict=True)
    rows, completions = zip(*(row_fields(row, segment, uid, end_ids) for row, segment in built), strict=True)
    order = Order.of([row["input_ids"] for row in rows])
    tags = [
        _row_tag(rows[number], query)
        | {
            "order": (query.index, position),
            "shared": shared,
            "advantage": tree.segments[number].advantage,
            "turn_advantages": tree.segments[number].turn_advantages,
            "has_signal": tree.segments[number].has_signal,
            "completions": completions[number],
        }
        for position, (number, shared) in enumerate(zip(order.rows, order.shared, strict=True))
    ]
    return list_of_dict_to_tensordict([rows[number] for number in order.rows]), tags


def row_fields(
    row: Row, segment: Segment, uid: str, end_ids: Collection[int]
) -> tuple[dict[str, Any], list[tuple[int, bool]]]:
    """Return the tensors that verl reads of a row, and each turn's length and whether it was cut off."""
    trained, completions = close_turns(row.response, row.mask, end_ids)
    # NumPy reads a list several times faster than torch does.
    token_ids, mask = (torch.from_numpy(np.array(ids, np.int64)) for ids in (row.prompt + row.response, trained))
    scores = torch.zeros(len(row.response))
    scores[-1] = segment.reward
    fields = {
        "uid": uid,
        "prompts": token_ids[: len(row.prompt)],
        "responses": token_ids[len(row.prompt) :],
        "input_ids": token_ids,
        "position_ids": torch.arange(len(token_ids)),
        "response_mask": mask,
        "loss_mask": mask,
        "rollout_log_probs": torch.tensor(row.logprobs),
        "rm_scores": scores,
        "num_turns": row.turns,
    }
    return fields, [(completion.length, completion.cut_off) for completion in completions]


def _row_tag(row: dict[str, Any], query: Query) -> dict[str, Any]:
    return {
        "status": "success",
        "prompt_len": len(row["prompts"]),
        "response_len": len(row["responses"]),
        "seq_len": len(row["input_ids"]),
        "global_steps": query.step,
        # Training is synchronous: a step samples from the weights of the step before.
        "min_global_steps": query.step - 1,
        "max_global_steps": query.step - 1,
    }


async def _finish(query: Query, tree: Tree) -> QuerySummary:
    if query.tree_file:
        await asyncio.to_thread(tree.save, query.tree_file)
    return summarize(tree)
