"""The time of a step on H100s, on paper: no GPU has checked it, and it may well be 30% off."""

from contextpilot.planning.run import PlannedRun

# The scripted workload of benchmarks/speed at the recipe's limits, as shares of the longest row.
_MEAN_ROW = 0.36
_MEAN_ATTENDED = 0.25  # The earlier tokens that a row's token attends to.
# Its token counts on 8 ranks: what the update and a pass with no gradient compute in packs, of the rows' tokens.
_PACKED_UPDATE, _PACKED_FORWARD = 0.76, 0.6
_SIGNAL_SHARE = 0.7  # The rows that have an advantage.

_FLOPS = 460e12  # What a GPU sustains in bf16: just under half of an H100's peak.
# Generation is bound by reading the weights: 140 s for a query's 128 rows, with 8.2e9 parameters on one GPU.
_ROLLOUT_SECONDS_PER_ROW_AND_PARAMETER = 140 / 128 / 8.2e9
_OTHER_SECONDS = 25  # Offloading, the weight sync and bookkeeping.


def mean_row_tokens(run: PlannedRun) -> int:
    return round(_MEAN_ROW * run.longest_row)


def step_seconds(run: PlannedRun) -> dict[str, float]:
    """Seconds for each phase of a step, if every query fills its row budget."""
    shape = run.shape
    tokens_per_rank = run.queries * run.row_budget * mean_row_tokens(run) / run.ranks
    seconds_per_flop = tokens_per_rank / _FLOPS
    matrices = shape.num_hidden_layers * shape.layer_parameters + shape.embedding_parameters
    linear = 2 * matrices * seconds_per_flop
    attention = 4 * shape.num_hidden_layers * shape.query_size * _MEAN_ATTENDED * run.longest_row * seconds_per_flop
    forward = linear + attention
    # A matrix's backward pass is two products, or one if it is frozen. Attention's recomputes its scores.
    backward = (1 if run.lora_rank else 2) * linear + 2.5 * attention
    forwards_in_update = 2 if run.gradient_checkpointing else 1
    update_share, forward_share = (_PACKED_UPDATE, _PACKED_FORWARD) if run.packed else (1, 1)
    trained_share = 1 if run.kl_loss and not run.skip_silent_rows else _SIGNAL_SHARE
    rows_per_gpu = run.queries_per_replica * run.row_budget / run.tensor_parallel
    return {
        "rollouts": rows_per_gpu * shape.parameters * _ROLLOUT_SECONDS_PER_ROW_AND_PARAMETER,
        "old log-probs": forward_share * _old_pass_share(run) * forward,
        "reference": forward_share * trained_share * forward if run.kl_loss else 0,
        "update": update_share * trained_share * run.epochs * (forwards_in_update * forward + backward),
        "other": _OTHER_SECONDS,
    }


def _old_pass_share(run: PlannedRun) -> float:
    """The rows that need old log-probs: those with an advantage, after the first optimizer step."""
    if run.skip_old_pass or run.old_logprobs == "update":
        return 0
    return _SIGNAL_SHARE * (1 - 1 / run.optimizer_steps if run.epochs == 1 else 1)
