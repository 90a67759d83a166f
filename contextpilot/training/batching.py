"""Lays a batch out for a fixed number of optimizer steps, such that padding weighs nothing."""

import math
from collections.abc import Sequence
from typing import Any

from verl.utils.metric import AggregationType, Metric
from verl.workers.utils.losses import ppo_loss


def lay_out(lengths: Sequence[int], steps: int, ranks: int) -> list[int]:
    """Order the rows as verl deals them: a block for each rank, and in it a block for each optimizer step.

    Indices from `len(lengths)` up are padding. Which rows share a step does not depend on the number of ranks.
    """
    rows = len(lengths)
    slots = math.ceil(rows / (steps * ranks))
    padding = iter(range(rows, slots * steps * ranks))
    order: list[list[int]] = [[] for _ in range(ranks)]
    for step in range(steps):
        shares: list[list[int]] = [[] for _ in range(ranks)]
        for row in sorted(range(step * rows // steps, (step + 1) * rows // steps), key=lambda row: -lengths[row]):
            open_shares = (share for share in shares if len(share) < slots)
            min(open_shares, key=lambda share: sum(lengths[other] for other in share)).append(row)
        for rank, share in enumerate(shares):
            order[rank] += share + [next(padding) for _ in range(slots - len(share))]
    return [row for block in order for row in block]


def policy_loss(config: Any, model_output: Any, data: Any, dp_group: Any = None) -> tuple[Any, dict[str, Any]]:
    """verl's loss, with its metrics weighted by tokens: it averages micro-batches, even those of padding alone."""
    loss, metrics = ppo_loss(config, model_output, data, dp_group)
    weight = data["loss_mask"].sum().item() / data["batch_num_tokens"] * data["dp_size"]
    for name, metric in metrics.items():
        if isinstance(metric, Metric) and metric.aggregation is AggregationType.MEAN:
            metrics[name] = Metric(AggregationType.SUM, metric.aggregate() * weight)
    return loss, metrics
