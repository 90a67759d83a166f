"""The loss of the update: verl's PPO loss, on the advantages that the trees give."""

from collections.abc import Mapping
from typing import Any

import torch
from verl.utils.metric import AggregationType, Metric
from verl.utils.tensordict_utils import assign_non_tensor
from verl.workers.utils.losses import ppo_loss
from verl.workers.utils.padding import response_from_nested

GAP = "rollout/logprob_gap_max"


def token_advantages(mask: torch.Tensor, tag: Mapping[str, Any]) -> torch.Tensor:
    """Spread a row's advantage, or those of its turns, over its trained tokens."""
    if tag.get("is_padding"):
        return torch.zeros(len(mask))
    if not tag["turn_advantages"]:
        return mask * tag["advantage"]
    lengths = torch.tensor([length for length, _ in tag["completions"]])
    by_token = torch.tensor(tag["turn_advantages"]).repeat_interleave(lengths)
    return torch.zeros(len(mask)).masked_scatter(mask.bool(), by_token)


def policy_loss(
    config: Any, model_output: Any, data: Any, dp_group: Any = None, *, kl_uncredited_only: bool = False
) -> tuple[Any, dict[str, Any]]:
    """Compute verl's loss and metrics on a micro-batch that holds the fields of `PassPlan.loss_fields`.

    With `kl_uncredited_only`, the KL term is only on the tokens whose advantage is 0, in the rows that count as having
    signal. In a query that all rollouts solve, it would pull a learnt answer back to the reference model.
    """
    mask = data["loss_mask"]
    lengths, is_trained = mask.offsets().diff(), mask.values().bool()
    logprobs = response_from_nested(model_output["log_probs"].detach(), mask).values()

    # A row that the old pass left out takes the update's own log-probs as its old ones.
    old = torch.where(data["has_old"].repeat_interleave(lengths), data["old_log_probs"].values(), logprobs)
    data["old_log_probs"] = _by_row(old, mask)
    if kl_uncredited_only:
        is_held = is_trained & (data["advantages"].values() == 0) & data["has_signal"].repeat_interleave(lengths)
        # A token that is its own reference has no KL, and no gradient from it. Preflight refuses the one exception, k1.
        data["ref_log_prob"] = _by_row(torch.where(is_held, data["ref_log_prob"].values(), logprobs), mask)
    # verl has counted only the rows that are here, and not those that were left out of this optimizer step.
    assign_non_tensor(data, batch_num_tokens=int(data["step_tokens"].max()))
    uses_entropy = config.calculate_entropy or config.entropy_coeff != 0
    loss, metrics = ppo_loss(config, model_output if uses_entropy else {"log_probs": model_output["log_probs"]}, data)

    if kl_uncredited_only:
        metrics["actor/kl_token_share"] = Metric(AggregationType.MEAN, is_held.sum() / max(1, int(is_trained.sum())))
    if "entropy" in model_output:
        entropy = response_from_nested(model_output["entropy"].detach(), mask).values()[is_trained]
        metrics["actor/entropy"] = Metric(AggregationType.MEAN, entropy.sum() / max(1, len(entropy)))
    _weigh_by_tokens(metrics, int(is_trained.sum()) / data["tokens_per_step"] * data["dp_size"])

    is_comparable = is_trained & data["on_old_weights"].repeat_interleave(lengths)
    gaps = torch.where(is_comparable, (old - data["rollout_log_probs"].values()).abs(), 0)
    metrics[GAP] = Metric(AggregationType.MAX, gaps.max())
    return loss, metrics


def _by_row(values: torch.Tensor, mask: Any) -> torch.Tensor:
    """Split a value for each token into rows as long as the mask's."""
    return torch.nested.nested_tensor_from_jagged(values, mask.offsets(), max_seqlen=int(mask.offsets().diff().max()))


def _weigh_by_tokens(metrics: dict[str, Any], weight: float) -> None:
    """Turn each mean into a weighted sum. verl would average over micro-batches, even those of padding alone."""
    for name, metric in metrics.items():
        if isinstance(metric, Metric) and metric.aggregation is AggregationType.MEAN:
            metrics[name] = Metric(AggregationType.SUM, metric.aggregate() * weight)
