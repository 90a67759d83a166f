"""verl's settings that are out of range, or that contradict ours or each other."""

import logging
import os
import re
from collections.abc import Sequence

from omegaconf import DictConfig, ListConfig, OmegaConf

from contextpilot.checklist import FAILED, Checklist, refuse_any
from contextpilot.errors import UserError
from contextpilot.settings import Settings
from contextpilot.training.config import (
    bypasses_old_pass,
    corrects_rollouts,
    limits_kl_to_uncredited,
    validation_sampling,
)
from contextpilot.training.preflight.ranges import named
from contextpilot.training.preflight.topology import GPUS, check_topology

logger = logging.getLogger(__name__)

_BATCH, _MODEL = "data.train_batch_size", "actor_rollout_ref.model"
_LOWEST_TEMPERATURE = 1e-5  # Below it vLLM is greedy, and dividing logits by it can overflow.
# What each correction does when the sampler's log-probs are not the trainer's.
_DISTORTIONS = {
    "bypass_mode": "the update clips tokens that have not moved",
    "rollout_is": "its weights are distorted",
    "rollout_rs": "it rejects tokens that are on policy",
}
_CHECKPOINT_PARTS = {"model", "optimizer", "extra", "hf_model"}


def check_train_rules(config: DictConfig, settings: Settings, checks: Checklist) -> None:
    _check_wandb_mode(checks)
    _check_checkpoint(checks, config, "actor_rollout_ref.actor.checkpoint")
    check_topology(checks, config, settings)
    checks.run("validation's sampling", validation_sampling, config)
    keys = [
        f"actor_rollout_ref.{key}_max_token_len_per_gpu" for key in ("actor.ppo", "rollout.log_prob", "ref.log_prob")
    ]
    _check_row_fits(checks, config, keys, settings)
    if checks.run("the temperature", _check_temperature, settings, needs=["contextpilot.sampling"]) is FAILED:
        checks.refuse("actor_rollout_ref.rollout.temperature")
    needs = [_BATCH, "contextpilot.rollout", "contextpilot.training"]
    checks.run("the optimizer steps against the batch", _check_optimizer_steps, config, settings, needs=needs)
    _check_rollout_correction(checks, config, settings)
    checks.run("distinct rollouts against the sampling", _check_forks, config, settings)
    checks.run("the old log-probs", _check_old_logprobs, config, settings, needs=["contextpilot.scoring"])
    checks.run("the KL term", _check_kl_term, config, needs=["contextpilot.training"])
    _warn_of_reference_precision(config)
    _check_lora_targets(checks, config, _MODEL)
    _check_lora_rollouts(checks, config)
    if config.trainer.val_only and not config.trainer.val_before_train:
        problem = "trainer.val_only=true contradicts trainer.val_before_train (VAL_BEFORE_TRAIN) being false."
        checks.refuse("trainer.val_only", problem)


def check_sft_rules(config: DictConfig, settings: Settings, checks: Checklist) -> None:
    _check_wandb_mode(checks)
    _check_checkpoint(checks, config, "checkpoint")
    _check_lora_targets(checks, config, "model")
    _check_row_fits(checks, config, ["data.max_token_len_per_gpu"], settings)
    checks.run("the batch against the ranks", _check_batch_divides, config, needs=[_BATCH, GPUS])
    if checks.valid("contextpilot.warm_start") and settings.warm_start.from_scratch == bool(config.model.path):
        problem = "Give either a model (MODEL_PATH) or contextpilot.warm_start.from_scratch=true, not both."
        checks.refuse("model.path", problem)


def _check_wandb_mode(checks: Checklist) -> None:
    mode = os.environ.get("WANDB_MODE")
    if mode and mode not in ("offline", "online", "disabled", "shared"):
        checks.refuse("trainer.logger", f"WANDB_MODE must be offline, online or disabled, not {mode!r}.")


def _check_checkpoint(checks: Checklist, config: DictConfig, key: str) -> None:
    lists = (OmegaConf.select(config, f"{key}.{action}_contents") for action in ("save", "load"))
    saved, loaded = ({*map(str, parts)} if isinstance(parts, ListConfig) else {str(parts)} for parts in lists)
    if "model" not in saved & loaded or not loaded <= saved <= _CHECKPOINT_PARTS:
        checks.refuse(
            key,
            f"A checkpoint cannot save {sorted(saved)} (CHECKPOINT_SAVE_CONTENTS) and load {sorted(loaded)} "
            f"(CHECKPOINT_LOAD_CONTENTS): both need model, only what is saved can be loaded, and the parts are "
            f"{sorted(_CHECKPOINT_PARTS)}.",
        )


def _check_row_fits(checks: Checklist, config: DictConfig, keys: Sequence[str], settings: Settings) -> None:
    def check() -> None:
        longest = settings.limits.longest_row(settings.rollout.train_on_cleanup)
        # The later keys follow the first unless they are set, so each value is one problem.
        budgets = {repr(OmegaConf.select(config, key)): key for key in reversed(keys)}
        refuse_any(
            [
                f"{key} is {budget}, but the limits allow a row of {longest} tokens."
                for budget, key in budgets.items()
                if not budget.isdecimal() or int(budget) < longest
            ]
        )

    checks.run("the longest row against a micro-batch", check, needs=["contextpilot.limits", "contextpilot.rollout"])


def _check_rollout_correction(checks: Checklist, config: DictConfig, settings: Settings) -> None:
    correction = config.algorithm.rollout_correction or {}
    in_use = [name for name in _DISTORTIONS if correction.get(name)]
    if settings.rollout.train_on_cleanup and in_use:
        checks.refuse(
            "algorithm.rollout_correction",
            "contextpilot.rollout.train_on_cleanup contradicts algorithm.rollout_correction: "
            "an inserted turn has no sampler's log-probs.",
        )
    sampling = settings.sampling
    if config.actor_rollout_ref.rollout.logprobs_mode == "raw_logprobs":
        differ, cause, remedy = sampling.temperature != 1, "the temperature", "ROLLOUT_TEMPERATURE=1"
    else:
        differ = sampling.top_p < 1 or sampling.top_k > 0
        cause, remedy = "top-p and top-k truncation", "ROLLOUT_TOP_P=1 ROLLOUT_TOP_K=-1"
    for name in in_use if differ else []:
        logger.warning(
            "Warning: algorithm.rollout_correction.%s relies on the sampler's log-probs. They differ from the "
            "trainer's by %s, so %s. Set %s, or turn it off.",
            *(name, cause, _DISTORTIONS[name], remedy),
        )


def _check_forks(config: DictConfig, settings: Settings) -> None:
    """A fork needs the sampler's own probabilities. vLLM bans a token before it truncates, which shifts them."""
    rollout, sampling = config.actor_rollout_ref.rollout, settings.sampling
    if settings.rollout.branching != "distinct":
        return
    if rollout.logprobs_mode != "processed_logprobs":
        raise UserError(
            "Distinct rollouts (method=best) need actor_rollout_ref.rollout.logprobs_mode=processed_logprobs."
        )
    if str(config.actor_rollout_ref.actor.loss_agg_mode) == "seq-mean-token-mean":
        raise UserError(
            "Distinct rollouts need actor_rollout_ref.actor.loss_agg_mode=token-mean, as method=best sets: a mean over "
            "each row would weigh a short branch above the action that it replaces."
        )
    if config.actor_rollout_ref.model.mtp.enable and config.actor_rollout_ref.model.mtp.enable_rollout:
        raise UserError("vLLM bans no token under speculative decoding, so distinct rollouts cannot fork: turn it off.")
    if rollout.name == "vllm" and (sampling.top_p < 1 or sampling.top_k > 0):
        raise UserError("On vLLM, distinct rollouts (method=best) need ROLLOUT_TOP_P=1 ROLLOUT_TOP_K=-1.")


def _check_old_logprobs(config: DictConfig, settings: Settings) -> None:
    """Refuse a saving that would switch off a safeguard which the user has asked for."""
    scoring = settings.scoring
    if corrects_rollouts(config) and (scoring.old_logprobs == "update" or scoring.skip_silent_rows):
        raise UserError(
            "algorithm.rollout_correction needs the old log-probs of every row, which speed=fast leaves out "
            "(contextpilot.scoring.old_logprobs, skip_silent_rows). Use speed=exact."
        )
    epochs = config.actor_rollout_ref.actor.ppo_epochs
    if scoring.old_logprobs == "update" and epochs != 1 and not bypasses_old_pass(config):
        raise UserError(
            f"With actor_rollout_ref.actor.ppo_epochs={epochs}, clipping needs the old log-probs, which speed=fast "
            "leaves out. Set contextpilot.scoring.old_logprobs=pass."
        )


def _check_kl_term(config: DictConfig) -> None:
    """The loss spares a token by making it its own reference, and the gradient of k1 ignores the reference."""
    estimator = config.actor_rollout_ref.actor.kl_loss_type
    if limits_kl_to_uncredited(config) and estimator in ("kl", "k1"):
        raise UserError(
            f"With actor_rollout_ref.actor.kl_loss_type={estimator}, contextpilot.training.kl_tokens=uncredited "
            "can spare no token. Use k2 or low_var_kl."
        )


def _warn_of_reference_precision(config: DictConfig) -> None:
    """verl loads a reference model with no `model_dtype` in bf16."""
    roles = config.actor_rollout_ref
    has_reference = roles.actor.use_kl_loss and not roles.model.lora_rank
    if has_reference and str(roles.ref.fsdp_config.model_dtype) not in ("fp32", "float32", "32"):
        logger.warning(
            "Warning: actor_rollout_ref.ref.fsdp_config.model_dtype=%s also rounds the reference model's rotary "
            "frequencies, which distorts the KL loss on long rows. Leave it at fp32.",
            roles.ref.fsdp_config.model_dtype,
        )


def _check_lora_targets(checks: Checklist, config: DictConfig, key: str) -> None:
    model = OmegaConf.select(config, key)
    if model.lora_rank and re.search(r"lm_head|embed_tokens", str(model.target_modules)):
        problem = "cannot hold lm_head or embed_tokens: log-probs are computed from the bare output weights."
        checks.refuse(f"{key}.target_modules", f"{key}.target_modules {problem}")


def _check_lora_rollouts(checks: Checklist, config: DictConfig) -> None:
    model = config.actor_rollout_ref.model
    # With either of these alone, verl would drop the reference model and still train every weight.
    if model.lora_adapter_path and not model.lora_rank:
        checks.refuse(f"{_MODEL}.lora_adapter_path", f"{_MODEL}.lora_adapter_path needs the adapter's lora_rank too.")
    if model.lora.rank and model.lora.rank != model.lora_rank:
        checks.refuse(f"{_MODEL}.lora.rank", f"{_MODEL}.lora.rank is Megatron's key. Use {_MODEL}.lora_rank.")
    if model.lora_rank and not model.lora.merge and config.actor_rollout_ref.rollout.name == "embedded":
        checks.refuse(
            f"{_MODEL}.lora.merge", f"{_MODEL}.lora.merge must be true: the embedded engine holds no adapter."
        )


def _check_temperature(settings: Settings) -> None:
    if settings.sampling.temperature < _LOWEST_TEMPERATURE:
        raise UserError(
            f"The temperature (ROLLOUT_TEMPERATURE) must be at least {_LOWEST_TEMPERATURE}: "
            "GRPO needs rollouts that differ."
        )


def _check_optimizer_steps(config: DictConfig, settings: Settings) -> None:
    fewest_rows = config.data.train_batch_size * settings.rollout.initial
    if settings.training.optimizer_steps > fewest_rows:
        raise UserError(
            f"contextpilot.training.optimizer_steps is {settings.training.optimizer_steps}, but a batch may have as "
            f"few as {fewest_rows} rows (TRAIN_BATCH_SIZE x N_ROLLOUT). Lower it, or raise those."
        )


def _check_batch_divides(config: DictConfig) -> None:
    if config.data.train_batch_size % config.trainer.n_gpus_per_node:
        raise UserError(f"{named(_BATCH)} must be a multiple of {named(GPUS)}.")
