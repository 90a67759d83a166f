"""An agent worker: it runs whole queries and hands their rows to verl's TransferQueue."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transfer_queue as tq
from verl.utils.tensordict_utils import list_of_dict_to_tensordict

from contextpilot.agent.agent import Agent
from contextpilot.policy.loading import load_renderer
from contextpilot.policy.policy import Policy
from contextpilot.remote.keys import Keys
from contextpilot.remote.retry import Retrier
from contextpilot.rollout.query import QueryRunner
from contextpilot.rollout.rows import build_row
from contextpilot.rollout.services import Services
from contextpilot.rollout.summary import QuerySummary, summarize
from contextpilot.rollout.tree import Segment, Tree
from contextpilot.settings import Sampling, Settings
from contextpilot.tasks.task import Task
from contextpilot.training.server_policy import SERVICE, ServerPolicy

PARTITION = "train"


@dataclass(frozen=True)
class Query:
    task: Task
    step: int
    place: int
    """Its place in the batch."""
    tree_file: Path | None


class AgentWorker:
    def __init__(self, settings: Settings, keys: Keys, model: Path, client: Any) -> None:
        agent = Agent(settings.agent)
        renderer = load_renderer(model, agent.tool_schemas, settings.template)
        self._services = Services(settings, keys)
        self._runner = QueryRunner(settings, agent, renderer, self._services)
        self._retrier = Retrier(SERVICE, settings.retry, self._services.usage)
        self._client = client
        self._sampling = settings.sampling
        tq.init()

    def policy_for(self, query: Query, sampling: Sampling) -> Policy:
        return ServerPolicy(self._client, sampling, self._retrier)

    async def train(self, query: Query, uid: str) -> QuerySummary:
        tree = await self._runner.train(query.task, self.policy_for(query, self._sampling), query.step)
        if tree.segments:
            await _put_rows(tree, query, uid)
        await tq.async_kv_put(key=uid, partition_id=PARTITION, tag={"status": "finished"})
        return await _finish(query, tree)

    async def evaluate(self, query: Query, sampling: Sampling, episodes: int) -> QuerySummary:
        tree = await self._runner.evaluate(query.task, self.policy_for(query, sampling), episodes, query.step)
        return await _finish(query, tree)

    async def drain_usage(self) -> dict[str, float]:
        return self._services.usage.drain()

    async def close(self) -> None:
        await self._services.aclose()


async def _put_rows(tree: Tree, query: Query, uid: str) -> None:
    rows = await asyncio.to_thread(lambda: [row_fields(tree, segment, uid) for segment in tree.segments])
    await tq.async_kv_batch_put(
        # verl takes the middle part for a session, and gives all rows of a session one reward.
        keys=[f"{uid}_{number}_0" for number in range(len(rows))],
        fields=list_of_dict_to_tensordict(rows),
        tags=[
            _row_tag(row, query) | {"place": (query.place, number), "advantage": tree.segments[number].advantage}
            for number, row in enumerate(rows)
        ],
        partition_id=PARTITION,
    )


def row_fields(tree: Tree, segment: Segment, uid: str) -> dict[str, Any]:
    row = build_row(tree, segment.first_node, segment.node)
    mask = torch.tensor(row.mask)
    scores = torch.zeros(len(row.response))
    scores[-1] = segment.reward
    return {
        "uid": uid,
        "prompts": torch.tensor(row.prompt),
        "responses": torch.tensor(row.response),
        "input_ids": torch.tensor(row.prompt + row.response),
        "position_ids": torch.arange(len(row.prompt) + len(row.response)),
        "response_mask": mask,
        "loss_mask": mask,
        "rollout_log_probs": torch.tensor(row.logprobs),
        "rm_scores": scores,
        "num_turns": row.turns,
    }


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
