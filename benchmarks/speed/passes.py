"""A step's passes through verl's engine, in this process and with no Ray."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from contextpilot.packing.passes import PassPlan
from contextpilot.rollout.rows import Row
from contextpilot.settings import ScoringSettings
from contextpilot.settings.loading.compose import read_settings
from contextpilot.training.cluster.process import prepare_process
from contextpilot.training.config import compose_train
from contextpilot.training.ranks.packing import PACKED, choose_savings


@dataclass(frozen=True)
class Setup:
    """Without `packed`, every call takes verl's own path, on every row and with verl's own loss."""

    packed: bool
    fused: bool
    update_tokens: int
    device: str = "cpu"

    @property
    def forward_tokens(self) -> int:
        """The budget of a pass with no gradient. verl gets the larger one too."""
        return ScoringSettings().forward_multiple * self.update_tokens

    def overrides(self) -> list[str]:
        return [
            f"device={self.device}",
            f"contextpilot.scoring.packed={self.packed}",
            "actor_rollout_ref.model.enable_gradient_checkpointing=true",
            f"actor_rollout_ref.model.use_fused_kernels={self.fused}",
            f"actor_rollout_ref.actor.ppo_max_token_len_per_gpu={self.update_tokens}",
            f"actor_rollout_ref.rollout.log_prob_max_token_len_per_gpu={self.forward_tokens}",
            f"actor_rollout_ref.ref.log_prob_max_token_len_per_gpu={self.forward_tokens}",
        ]


def load_verl(device: str = "cpu") -> None:
    prepare_process(device, Path(tempfile.gettempdir()), local=True)


@contextmanager
def one_rank(backend: str = "gloo") -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
        torch.distributed.init_process_group(backend, init_method=f"file://{folder}/group", rank=0, world_size=1)
        yield
        torch.distributed.destroy_process_group()


class Passes:
    def __init__(self, model: Path, setup: Setup, overrides: Sequence[str] = ()) -> None:
        from verl.utils.config import omega_conf_to_dataclass
        from verl.workers.engine import EngineRegistry

        from contextpilot.training.ranks.rank import prepare_rank

        prepare_rank()
        config = compose_train([f"actor_rollout_ref.model.path={model}", *setup.overrides(), *overrides])
        actor = omega_conf_to_dataclass(config.actor_rollout_ref.actor)
        actor.engine.use_remove_padding, actor.engine.use_fused_kernels = True, setup.fused
        self.engine = EngineRegistry.new(
            "language_model",
            "fsdp2",
            model_config=omega_conf_to_dataclass(config.actor_rollout_ref.model),
            engine_config=actor.engine,
            optimizer_config=actor.optim,
            checkpoint_config=actor.checkpoint,
        )
        self.engine.initialize()
        settings = read_settings(config)
        self.setup, self.savings = setup, choose_savings(config, settings.scoring)
        self._actor, self._settings = actor, settings

    def all_three(self, rows: Sequence[Row]) -> tuple[torch.Tensor, dict[str, Any]]:
        """Take one optimizer step in which no row is left out. Returns the old log-probs and the update's output.

        The model is its own reference.
        """
        data = as_batch(rows, [1.0] * len(rows))
        data["old_log_probs"] = self.logprobs(data, entropy=True)
        data["ref_log_prob"] = self.logprobs(data, entropy=False)
        plan = PassPlan([True] * len(rows), [sum(row.mask) for row in rows], 1, self.savings)
        return data["old_log_probs"], self.update(data.update(plan.loss_fields(plan.update)), rows=len(rows))

    def logprobs(self, data: Any, *, entropy: bool) -> torch.Tensor:
        from verl.workers.utils.padding import response_from_nested

        data = self._with_options(data, max_token_len_per_gpu=self.setup.forward_tokens, calculate_entropy=entropy)
        with self.engine.eval_mode():
            output = self.engine.infer_batch(data)
        return response_from_nested(output["model_output"]["log_probs"], data["response_mask"])

    def update(self, data: Any, rows: float, loss: Any = None) -> dict[str, Any]:
        """Take an optimizer step. `rows` is the loss's denominator."""
        from verl.workers.utils.losses import ppo_loss

        from contextpilot.training.loss import policy_loss

        loss = loss or partial(policy_loss if self.setup.packed else ppo_loss, config=self._actor)
        options = {"max_token_len_per_gpu": self.setup.update_tokens, "global_batch_size": rows, "tokens_per_step": 1}
        options["calculate_entropy"] = self.setup.packed  # Our trainer logs it from the update.
        with self.engine.train_mode():
            return self.engine.train_batch(self._with_options(data, **options), loss)

    def _with_options(self, data: Any, **options: Any) -> Any:
        from verl.utils.tensordict_utils import assign_non_tensor

        options |= {"temperature": self._settings.sampling.temperature, "use_fused_kernels": self.setup.fused}
        if self.setup.packed:
            options[PACKED] = self._settings.scoring.logit_tokens
        return assign_non_tensor(data.clone(recurse=False), **options)


def as_batch(rows: Sequence[Row], advantages: Sequence[float]) -> Any:
    from tensordict import TensorDict

    columns: dict[str, list[Any]] = {
        "prompts": [row.prompt for row in rows],
        "responses": [row.response for row in rows],
        "input_ids": [row.prompt + row.response for row in rows],
        "position_ids": [range(len(row.prompt) + len(row.response)) for row in rows],
        "response_mask": [row.mask for row in rows],
        "loss_mask": [row.mask for row in rows],
        "rollout_log_probs": [[0.0] * len(row.mask) for row in rows],
        "advantages": [[float(value)] * len(row.mask) for row, value in zip(rows, advantages, strict=True)],
    }
    nested = partial(torch.nested.as_nested_tensor, layout=torch.jagged)
    return TensorDict({name: nested(list(map(torch.tensor, lists))) for name, lists in columns.items()}, len(rows))
