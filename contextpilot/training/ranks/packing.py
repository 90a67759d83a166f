"""Whether a run scores its rows in packs, and what it reports about their tokens."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from omegaconf import OmegaConf

from contextpilot.packing.scorer import why_unpackable
from contextpilot.packing.turns import completion_statistics, length_statistics
from contextpilot.settings import ScoringSettings

logger = logging.getLogger(__name__)

PACKED = "contextpilot_logit_tokens"
"""The key of a batch that is to be scored in packs. Its value is the size of a slice of logits."""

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


def packs_rows(config: Any, settings: ScoringSettings, model_config: Any) -> bool:
    """Decide whether the run scores in packs, and log why."""
    reason = why_row_by_row(config, settings, model_config)
    if reason:
        level = logging.WARNING if settings.packed else logging.INFO
        logger.log(level, "Rows are scored one by one, on verl's own path: %s", reason)
        return False
    logger.info("Rows are scored in packs, each shared prefix once")
    return True


def why_row_by_row(config: Any, settings: ScoringSettings, model_config: Any) -> str | None:
    if settings.packed is False:
        return "contextpilot.scoring.packed is false"
    if settings.packed is None and config.trainer.device != "cpu":
        return "packing is not yet the default on GPUs; contextpilot.scoring.packed=true turns it on"
    section, needs = ("actor_rollout_ref.", _NEEDED_IN_RL) if "actor_rollout_ref" in config else ("", _NEEDED_IN_SFT)
    for key, needed in needs.items():
        value = OmegaConf.select(config, section + key, throw_on_missing=True)
        if value != needed:
            return f"{section}{key} is {value}, and packing needs {needed}"
    return why_unpackable(model_config)


def token_metrics(tags: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Count tokens from the tags of a batch's real rows. Distinct tokens are counted within each query."""
    trained = [sum(length for length, _ in tag["completions"]) for tag in tags]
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
