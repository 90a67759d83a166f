"""One trainer that takes each step as stock verl, with `speed=exact` or with `speed=fast`.

The scripted policy chooses each turn, since a model this small cannot play the recipe's episodes. The engine still
reads the whole prompt and samples as many tokens, except for `exact`, of which only the passes are timed.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from verl.utils.config import omega_conf_to_dataclass

from benchmarks.speed.model import SCALE
from benchmarks.speed.step import queries_in, schedule
from benchmarks.speed.workload import WorkloadPolicy
from benchmarks.study.pacing import PartialManager
from contextpilot.packing.passes import Savings
from contextpilot.policy.policy import Completion, Policy, Request
from contextpilot.rollout.metrics import QuerySummary
from contextpilot.settings import Sampling
from contextpilot.settings.loading.compose import read_settings
from contextpilot.training.config import compose_train
from contextpilot.training.loss import policy_loss
from contextpilot.training.ranks.packing import PACKED, choose_savings
from contextpilot.training.trainer import Trainer
from contextpilot.training.worker import AgentWorker, Query


class Scripted:
    def __init__(self, script: Policy, engine: Policy) -> None:
        self._script, self._engine = script, engine

    async def complete(self, request: Request) -> Completion:
        turn = await self._script.complete(request)
        await self._engine.complete(replace(request, max_tokens=len(turn.token_ids), stop_token_ids=()))
        return turn


class Worker(AgentWorker):
    async def train(self, query: Query, uid: str) -> QuerySummary:
        repeat, side = schedule(query.step)
        self._is_timed = repeat > 0 and side != "exact"
        # The steps of a repeat get the same seeds, and so the same trees.
        return await super().train(replace(query, step=repeat), uid)

    def policy_for(self, query: Query, sampling: Sampling) -> Policy:
        script = WorkloadPolicy(self.renderer, SCALE)
        return Scripted(script, super().policy_for(query, sampling)) if self._is_timed else script


class Manager(PartialManager):
    def generate_sequences(self, batch: Any) -> None:
        self.play_first(batch, queries_in(batch["global_steps"]))


class SwitchingTrainer(Trainer):
    overrides: tuple[str, ...] = ()

    def on_init_end(self) -> None:
        super().on_init_end()
        self._speeds = {speed: compose_train([*self.overrides, f"speed={speed}"]) for speed in ("exact", "fast")}

    def step(self, *arguments: Any, **options: Any) -> Any:
        _, side = schedule(self.global_steps)
        config = self._speeds["fast" if side == "fast" else "exact"]
        self._packed = side != "stock"
        self._marks = {PACKED: self._settings.scoring.logit_tokens} if self._packed else {}
        self._savings = choose_savings(config, read_settings(config).scoring) if self._packed else Savings()
        actor = omega_conf_to_dataclass(config.actor_rollout_ref.actor)
        # As in the recipe, each query has an optimizer step.
        training = self._settings.training.model_copy(update={"optimizer_steps": queries_in(self.global_steps)})
        self._settings = self._settings.model_copy(update={"training": training})
        self.use_reference_policy = actor.use_kl_loss
        self.actor_rollout_wg.set_loss_fn(partial(policy_loss, config=actor))
        return super().step(*arguments, **options)
