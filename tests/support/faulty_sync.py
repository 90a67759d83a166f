"""For `model.external_lib`: skips the sync after step SKIP_SYNC_AFTER, and breaks that after BREAK_SYNC_AFTER."""

import os

import torch
from verl.workers.rollout.vllm_rollout import ServerAdapter

_update_weights = ServerAdapter.update_weights


async def _update_or_not(self, weights, global_steps=None, **options):
    if str(global_steps) == os.environ.get("SKIP_SYNC_AFTER"):
        return
    if str(global_steps) == os.environ.get("BREAK_SYNC_AFTER"):
        weights = iter([("no.such.weight", torch.zeros(1))])
    await _update_weights(self, weights, global_steps, **options)


ServerAdapter.update_weights = _update_or_not
