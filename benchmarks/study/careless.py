"""A warm start that often fails to manage its context.

`contextpilot sft` learns from solved episodes alone, so this one has a training loop of its own.
"""

import asyncio
import random
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from benchmarks.study.design import CARELESS_SHARE, CURRICULUM, MANAGING
from benchmarks.study.playing import agent_of, study_settings
from contextpilot.agent.agent import Agent
from contextpilot.clients.keys import Keys
from contextpilot.messages import Message, ToolCall
from contextpilot.policy.policy import Completion, Request
from contextpilot.rendering.renderer import Renderer
from contextpilot.rollout.query import QueryRunner
from contextpilot.rollout.rows import Row
from contextpilot.rollout.services import Services
from contextpilot.tasks.reader import stream_tasks
from contextpilot.tasks.synth.generate import write_synthetic_tasks
from contextpilot.tasks.task import Task
from contextpilot.warmstart.demonstrations import episode_rows
from contextpilot.warmstart.scratch import create_model
from contextpilot.warmstart.teacher import next_call

_BATCH_ROWS = 8
_LEARNING_RATE = 2e-3


class CarelessTeacher:
    """Where the scripted teacher would take a note, this one may go on as if it had no notes and no deletions."""

    def __init__(self, renderer: Renderer, tool_names: Collection[str], share: float, chance: random.Random) -> None:
        self._renderer, self._tools, self._share, self._chance = renderer, tool_names, share, chance

    async def complete(self, request: Request) -> Completion:
        call = next_call(request.messages, self._tools)
        if call.name == "note" and self._chance.random() < self._share:
            call = next_call(request.messages, [name for name in self._tools if name not in MANAGING])
        if call.arguments == {"answer": "unknown"}:
            # The tokenizer never met this call, and would spell all of it in bytes; a name is a piece of its own.
            call = ToolCall(call.name, {"answer": "Unknown"})
        token_ids = self._renderer.encode_turn(Message("assistant", calls=(call,)))
        if len(token_ids) > request.max_tokens:
            raise ValueError(f"{call} takes {len(token_ids)} tokens, and the student has {request.max_tokens} a turn")
        return Completion(token_ids, [0.0] * len(token_ids), entropy=0.0)


def make_warm_start(model: Path, seed: int, curriculum: Sequence[tuple[int, int]] = CURRICULUM) -> None:
    """The chunks grow stage by stage: on long ones alone, so small a model often never finds how to copy a word."""
    work, chance = model.parent, random.Random(seed)
    work.mkdir(parents=True, exist_ok=True)
    stages = [(chunk_tokens, _tasks(work, chunk_tokens, count)) for chunk_tokens, count in curriculum]
    settings = study_settings(f"contextpilot.rollout.seed={seed}")
    initial = create_model(work / "initial", stages[-1][1], Agent(settings.agent), settings)
    _, agent, renderer = agent_of(initial)
    rows = []
    for chunk_tokens, tasks in stages:
        teacher = CarelessTeacher(renderer, agent.tool_names, CARELESS_SHARE, chance)
        staged = study_settings(f"contextpilot.documents.chunk_tokens={chunk_tokens}")
        runner = QueryRunner(staged, agent, renderer, Services(staged, Keys()))
        with asyncio.Runner() as loop:
            found = [row for task in tasks for row in episode_rows(loop.run(runner.evaluate(task, teacher)))]
        rows += chance.sample(found, len(found))
    network = AutoModelForCausalLM.from_pretrained(initial)
    _imitate(network, rows)
    network.save_pretrained(unfinished := work / "unfinished")
    renderer.tokenizer.save_pretrained(unfinished)
    unfinished.rename(model)


def _tasks(work: Path, chunk_tokens: int, count: int) -> list[Task]:
    """Documents shrink with their chunks, which keeps the chunks' numbers in one range."""
    settings = study_settings()
    scale = 20 * chunk_tokens / settings.documents.chunk_tokens
    wanted = {"kinds": ("chain", "gather"), "document_scale": scale, "train_tasks": count, "val_tasks": 1}
    synth = settings.synth.model_copy(update=wanted | {"seed": 1000 + chunk_tokens})
    folder = work / f"chunks-{chunk_tokens}"
    write_synthetic_tasks(folder, synth, settings.limits.cleanup_tokens)
    return list(stream_tasks(folder / "train.parquet", folder / "documents"))


def _imitate(network: Any, rows: Sequence[Row]) -> None:
    batches = [rows[start : start + _BATCH_ROWS] for start in range(0, len(rows), _BATCH_ROWS)]
    optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, betas=(0.9, 0.95), foreach=True)
    total = 0.0
    for step, batch in enumerate(batches):
        done = (step + 1) / len(batches)
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(done / 0.05, 1, (1 - done) / 0.5)
        trained = sum(sum(row.mask) for row in batch)
        for row in batch:
            token_ids = torch.tensor(row.prompt + row.response)
            places = torch.tensor(row.mask).nonzero()[:, 0] + len(row.prompt)
            logits = network(token_ids[None], logits_to_keep=places - 1, use_cache=False).logits[0]
            loss = torch.nn.functional.cross_entropy(logits, token_ids[places], reduction="sum") / trained
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step % 100 == 99:
            print(f"Warm start, step {step} of {len(batches)}: loss {total / 100:.3f}", flush=True)
            total = 0.0
