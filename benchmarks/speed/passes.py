"""The three passes of a step through verl's engine, in this process and with no Ray: old, reference and update."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from contextpilot.rollout.rows import Row
from contextpilot.training.cluster.process import prepare_process
from contextpilot.training.config import compose_train
from contextpilot.training.ranks.packing import PACKED


@dataclass(frozen=True)
class Setup:
    """Without `packed`, the plugin's engine hands every call to verl's."""

    packed: bool
    fused: bool
    pass_tokens: int
    """Of a micro-batch of the two passes that need no gradient."""
    update_tokens: int

    def overrides(self) -> list[str]:
        return [
            f"contextpilot.scoring.packed={self.packed}",
            f"actor_rollout_ref.model.use_fused_kernels={self.fused}",
            f"actor_rollout_ref.actor.ppo_max_token_len_per_gpu={self.update_tokens}",
            f"actor_rollout_ref.rollout.log_prob_max_token_len_per_gpu={self.pass_tokens}",
            f"actor_rollout_ref.ref.log_prob_max_token_len_per_gpu={self.pass_tokens}",
        ]


def load_verl() -> None:
    prepare_process("cpu", Path(tempfile.gettempdir()), local=True)


@contextmanager
def one_rank() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
        torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/group", rank=0, world_size=1)
        yield
        torch.distributed.destroy_process_group()


class Passes:
    """One model serves as the reference too, which costs the same."""

    def __init__(self, model: Path, setup: Setup, overrides: Sequence[str] = ()) -> None:
        from verl.utils.config import omega_conf_to_dataclass
        from verl.workers.engine import EngineRegistry

        from contextpilot.training.loss import policy_loss
        from contextpilot.training.ranks.rank import prepare_rank

        prepare_rank()
        config = compose_train(["device=cpu", f"actor_rollout_ref.model.path={model}", *setup.overrides(), *overrides])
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
        self._setup, self._loss = setup, partial(policy_loss, config=actor)
        self._options = {"temperature": config.contextpilot.sampling.temperature, "use_fused_kernels": setup.fused}
        self._options |= {PACKED: config.contextpilot.scoring.logit_tokens} if setup.packed else {}

    def run(self, data: Any, setup: Setup | None = None) -> dict[str, Any]:
        """`setup` may change the token budgets."""
        setup = setup or self._setup
        data = data.clone(recurse=False)
        data["old_log_probs"] = self.logprobs(data, setup.pass_tokens, entropy=True)
        data["ref_log_prob"] = self.logprobs(data, setup.pass_tokens, entropy=False)
        return self.update(data, setup.update_tokens)

    def logprobs(self, data: Any, tokens: int, *, entropy: bool) -> torch.Tensor:
        from verl.workers.utils.padding import response_from_nested

        with self.engine.eval_mode():
            output = self.engine.infer_batch(self._with_options(data, tokens, entropy))
        return response_from_nested(output["model_output"]["log_probs"], data["response_mask"])

    def update(self, data: Any, tokens: int) -> dict[str, Any]:
        with self.engine.train_mode():
            return self.engine.train_batch(self._with_options(data, tokens, entropy=False), self._loss)

    def _with_options(self, data: Any, tokens: int, entropy: bool) -> Any:
        from verl.utils.tensordict_utils import assign_non_tensor

        rows = len(data) * torch.distributed.get_world_size()
        options = {"max_token_len_per_gpu": tokens, "calculate_entropy": entropy, "global_batch_size": rows}
        return assign_non_tensor(data.clone(recurse=False), **self._options, **options)


def as_batch(rows: Sequence[Row], advantages: Sequence[float]) -> Any:
    from tensordict import TensorDict

    columns: dict[str, list[Any]] = {
        "prompts": [row.prompt for row in rows],
        "responses": [row.response for row in rows],
        "input_ids": [row.prompt + row.response for row in rows],
        "position_ids": [range(len(row.prompt) + len(row.response)) for row in rows],
        "response_mask": [row.mask for row in rows],
        "loss_mask": [row.mask for row in rows],
        "advantages": [[float(value)] * len(row.mask) for row, value in zip(rows, advantages, strict=True)],
    }
    nested = partial(torch.nested.as_nested_tensor, layout=torch.jagged)
    return TensorDict({name: nested(list(map(torch.tensor, lists))) for name, lists in columns.items()}, len(rows))
