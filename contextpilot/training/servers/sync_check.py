"""Measures whether the rollout servers hold the trainer's weights: the metric `rollout/sync_gap`.

The rollouts' own log-probs cannot tell, since top-p and top-k renormalise them by more than stale weights would.
So in each step every server also samples a few tokens with no truncation, and the ranks score those.
"""

import logging
import uuid
from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from typing import Any

import torch
from tensordict import TensorDict
from verl.utils.tensordict_utils import assign_non_tensor
from verl.workers.utils.padding import response_from_nested

from contextpilot.training.servers.verdict import sync_tolerance
from contextpilot.training.servers.weight_sync import WeightSync
from contextpilot.training.step_rows import jagged

logger = logging.getLogger(__name__)

_PROMPT_TOKENS = 32
_SAMPLING = {
    "temperature": 1.0,
    "top_p": 1.0,
    "top_k": -1,
    "repetition_penalty": 1.0,
    "max_tokens": 16,
    "ignore_eos": True,
    "stop_token_ids": [],
    "logprobs": True,
}


class SyncCheck:
    def __init__(
        self, config: Any, ranks: Any, sync: WeightSync, text: Sequence[int], marks: Mapping[str, Any]
    ) -> None:
        """`config` is verl's `actor_rollout_ref`. The servers continue the token ids `text`.

        `marks` tell the ranks how to score the samples.
        """
        self._marks = marks
        self._ranks = ranks
        self._sync = sync
        self._prompt = list(text[:_PROMPT_TOKENS])
        self._tolerance = sync_tolerance(config)
        self._samples: list[Any] = []

    def sample(self, step: int) -> None:
        """Sample from the servers, while they are awake. Each rank needs a row, so a server may give several."""
        replicas = islice(cycle(self._sync.replicas), self._ranks.world_size)
        calls = [
            replica.server_handle.generate.remote(
                prompt_ids=self._prompt, sampling_params=_SAMPLING | {"seed": step}, request_id=uuid.uuid4().hex
            )
            for replica in replicas
        ]
        self._samples = self._sync.wait_for(calls, f"The check of the servers' weights in step {step}")

    def measure(self, step: int) -> float:
        """Score the samples on the ranks, before the update. Returns the worst server's mean gap in log-prob."""
        rows = self._rows()
        scored = response_from_nested(self._ranks.compute_log_prob(rows)["log_probs"], rows["response_mask"])
        pairs = zip(scored.unbind(), self._samples, strict=True)
        gaps = torch.stack([(ours - torch.tensor(sample.log_probs)).abs().mean() for ours, sample in pairs])
        gap = gaps.max().item()
        if not gap <= self._tolerance:  # Also for NaN.
            logger.warning(
                "Step %d: rollout server %d does not sample from the trainer's weights: rollout/sync_gap is %.3g, and "
                "should be under %g. The weight sync is failing, or the server's precision differs from the trainer's.",
                step,
                int(gaps.argmax()) % len(self._sync.replicas),
                gap,
                self._tolerance,
            )
        return gap

    def _rows(self) -> TensorDict:
        responses = [sample.token_ids for sample in self._samples]
        masks = [[1] * len(response) for response in responses]
        columns: dict[str, list[Any]] = {
            "prompts": [self._prompt for _ in responses],
            "responses": responses,
            "input_ids": [self._prompt + response for response in responses],
            "position_ids": [range(len(self._prompt) + len(response)) for response in responses],
            "response_mask": masks,
            "loss_mask": masks,
        }
        nested = {name: jagged([torch.tensor(row) for row in rows]) for name, rows in columns.items()}
        batch = TensorDict(nested, batch_size=len(responses))
        row_by_row = {"use_dynamic_bsz": False, "micro_batch_size_per_gpu": 1, **self._marks}
        return assign_non_tensor(batch, temperature=1.0, compute_loss=False, calculate_entropy=False, **row_by_row)
