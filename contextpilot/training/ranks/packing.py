"""How a run scores its rows: whether in packs, and what it leaves out. Also what it reports about their tokens."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from omegaconf import OmegaConf

from contextpilot.engine.models import is_recurrent
from contextpilot.packing.passes import Savings
from contextpilot.packing.scorer import logit_cap, why_unpackable
from contextpilot.packing.turns import completion_statistics, length_statistics
from contextpilot.settings import ScoringSettings
from contextpilot.training.config import bypasses_old_pass, corrects_rollouts, limits_kl_to_uncredited

logger = logging.getLogger(__name__)

PACKED = "contextpilot_logit_tokens"
"""The key of a batch that is to be scored in packs. Its value is the size of a slice of logits."""
PACK_TOKENS = "contextpilot_pack_tokens"
"""Beside `PACKED`, the key of a size of packs below verl's token budget."""
ALONE = "contextpilot_rows_alone"
"""Beside `PACKED`, the key of a batch in which each row is a pack of its own."""

_NEEDED_IN_RL = {
    "actor.strategy": "fsdp2",
    "ref.strategy": "fsdp2",
    "actor.use_dynamic_bsz": True,
    "ref.log_prob_use_dynamic_bsz": True,
    "rollout.log_prob_use_dynamic_bsz": True,
    "actor.ulysses_sequence_parallel_size": 1,
    "ref.ulysses_sequence_parallel_size": 1,
    "actor.calculate_sum_pi_squared": False,
    "model.use_liger": False,
    "model.enable_activation_offload": False,
}
_NEEDED_IN_SFT = {
    "data.use_dynamic_bsz": True,
    "data.pad_mode": "no_padding",
    "engine.ulysses_sequence_parallel_size": 1,
    "model.use_liger": False,
    "model.enable_activation_offload": False,
}


def scoring_marks(config: Any, settings: ScoringSettings, model_config: Any) -> dict[str, Any]:
    """Decide how the run scores its rows, and log why. Returns the keys that tell the ranks so in each batch."""
    special = _why_alone(model_config)
    if special and not _unmet_need(config):
        logger.info("Rows are scored one at a time, with no packing: %s", special)
        return {PACKED: settings.logit_tokens, ALONE: True}
    if special:
        logger.warning("verl's own path may give wrong log-probs, since %s. But %s", special, _unmet_need(config))
        return {}
    reason = why_row_by_row(config, settings, model_config)
    if reason:
        level = logging.WARNING if settings.packed else logging.INFO
        logger.log(level, "Rows are scored one by one, on verl's own path: %s", reason)
        return {}
    logger.info("Rows are scored in packs, each shared prefix once")
    return {PACKED: settings.logit_tokens} | ({PACK_TOKENS: settings.pack_tokens} if settings.pack_tokens else {})


def why_row_by_row(config: Any, settings: ScoringSettings, model_config: Any) -> str | None:
    if settings.packed is False:
        return "contextpilot.scoring.packed is false"
    if settings.packed is None and config.trainer.device != "cpu":
        return "packing is not yet the default on GPUs; contextpilot.scoring.packed=true turns it on"
    return _unmet_need(config) or why_unpackable(model_config)


def _why_alone(model_config: Any) -> str | None:
    """Why verl's path, which lays rows end to end and applies the output layer itself, is wrong for this model."""
    if is_recurrent(model_config):
        return "the model's recurrent layers would carry their state from one row into the next"
    return "the model caps its logits, which verl's fused kernel does not" if logit_cap(model_config) else None


def _unmet_need(config: Any) -> str | None:
    section, needs = ("actor_rollout_ref.", _NEEDED_IN_RL) if "actor_rollout_ref" in config else ("", _NEEDED_IN_SFT)
    for key, needed in needs.items():
        value = OmegaConf.select(config, section + key, throw_on_missing=True)
        if value != needed:
            return f"{section}{key} is {value}, and packing needs {needed}"
    return None


def choose_savings(config: Any, settings: ScoringSettings) -> Savings:
    """Choose all that leaves this run's gradient as it is, and what `settings` ask for beyond that."""
    actor = config.actor_rollout_ref.actor
    whole_queries = limits_kl_to_uncredited(config)
    if corrects_rollouts(config):
        return Savings(whole_queries=whole_queries)
    # Some of verl's other losses hold a term that is no multiple of the advantage.
    is_plain = actor.policy_loss.loss_mode == "vanilla"
    has_other_terms = (actor.use_kl_loss and not whole_queries) or actor.entropy_coeff != 0
    # This mode divides by a micro-batch's longest row, whichever that is.
    counts_rows = actor.loss_agg_mode == "seq-mean-token-sum-norm" and actor.loss_scale_factor is None
    silent_rows = settings.skip_silent_rows or (is_plain and not has_other_terms and not counts_rows)
    if bypasses_old_pass(config):  # That pass is then only a copy.
        return Savings(silent_rows, whole_queries=whole_queries)
    return Savings(
        silent_rows,
        old_of_silent_rows=is_plain,
        old_of_first_step=actor.ppo_epochs == 1,
        old_pass=settings.old_logprobs == "update",
        whole_queries=whole_queries,
    )


def trained_tokens(tags: Sequence[Mapping[str, Any]]) -> list[int]:
    """Count each row's tokens that carry loss, from its tag."""
    return [sum(length for length, _ in tag["completions"]) for tag in tags]


def token_metrics(tags: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Count tokens from the tags of a batch's real rows. Distinct tokens are counted within each query."""
    trained = trained_tokens(tags)
    rows = [tag["seq_len"] for tag in tags]
    metrics = {
        "row_tokens": sum(rows),
        "distinct_tokens": sum(rows) - sum(tag["shared"] for tag in tags),
        "trained_tokens": sum(trained),
        **length_statistics("row_length", rows),
        **length_statistics("trained_length", trained),
        **completion_statistics([completion for tag in tags for completion in tag["completions"]]),
    }
    return {f"scoring/{name}": value for name, value in metrics.items()}
