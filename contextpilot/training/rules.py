"""verl's settings that are out of range, or that contradict ours or each other."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from omegaconf import DictConfig, OmegaConf

from contextpilot.config import environment
from contextpilot.errors import UserError
from contextpilot.settings import Settings
from contextpilot.training.config import validation_sampling

_ACTOR, _ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
_OWN_CREDIT = "advantages come from the tree (see contextpilot.rollout.credit)"
_OWN_STEPS = "contextpilot.training.optimizer_steps divides the batch"
_EXPORT = "the final model is merged from whole FSDP2 weights"

# The values that the plugin can honour, and why no others. verl would run with others, to no or the wrong effect.
_TRAIN_CHOICES: Mapping[str, tuple[Sequence[Any], str]] = {
    "algorithm.adv_estimator": (["grpo"], _OWN_CREDIT),
    "algorithm.norm_adv_by_std_in_grpo": ([True], _OWN_CREDIT),
    "algorithm.use_kl_in_reward": ([False], _OWN_CREDIT),
    "algorithm.filter_groups.enable": ([False], "a step trains on every query that it draws"),
    "data.gen_batch_size": ([None], "a step draws data.train_batch_size queries at once"),
    "critic.enable": ([None, False], "GRPO has no critic"),
    "reward.reward_model.enable": ([False], "episodes are graded by the agent workers"),
    "reward.custom_reward_function.path": ([None], "episodes are graded by the agent workers"),
    "distillation.enabled": ([False], "rows carry no teacher log-probs"),
    "trainer.use_v1": ([True], "the plugin extends verl's V1 trainer"),
    "trainer.v1.trainer_mode": (["sync"], "the plugin extends verl's synchronous trainer"),
    "trainer.resume_mode": (["auto", "disable", "resume_path"], "verl has no other"),
    "actor_rollout_ref.model.lora_rank": ([0], _EXPORT),
    "actor_rollout_ref.model.custom_chat_template": ([None], "use contextpilot.template.file"),
    "actor_rollout_ref.model.tokenizer_path": ([None], "the tokenizer is read from the model's folder"),
    f"{_ACTOR}.strategy": (["fsdp2"], _EXPORT),
    f"{_ACTOR}.ppo_mini_batch_size": ([1], _OWN_STEPS),
    f"{_ACTOR}.shuffle": ([False], _OWN_STEPS),
    f"{_ROLLOUT}.logprobs_mode": (["processed_logprobs", "raw_logprobs"], "entropy needs log-probs"),
    f"{_ROLLOUT}.disaggregation.enabled": ([False], "verl's disaggregated server reports no entropy"),
    f"{_ROLLOUT}.multi_turn.tool_config_path": ([None], "use contextpilot.agent.tool_descriptions_file"),
}
_SFT_CHOICES: Mapping[str, tuple[Sequence[Any], str]] = {
    "trainer.nnodes": ([1], "the warm start runs on one node"),
    "data.val_files": ([None], "`contextpilot train` validates the warm start before its first step"),
    "model.lora_rank": ([0], _EXPORT),
    "model.custom_chat_template": ([None], "use contextpilot.template.file"),
    "engine.strategy": (["fsdp2"], _EXPORT),
}
_COUNTS = ("trainer.nnodes", "trainer.n_gpus_per_node", "trainer.total_epochs", "data.train_batch_size")
_CHECKPOINT_PARTS = {"model", "optimizer", "extra", "hf_model"}


def check_train_rules(config: DictConfig, settings: Settings) -> None:
    counts = (f"{_ROLLOUT}.tensor_model_parallel_size", f"{_ROLLOUT}.val_kwargs.n", f"{_ROLLOUT}.agent.num_workers")
    _check_shared(config, _TRAIN_CHOICES, (*counts, f"{_ACTOR}.ppo_epochs"), f"{_ACTOR}.optim.lr")
    _check_checkpoint(config.actor_rollout_ref.actor.checkpoint)
    _check_topology(config)
    validation_sampling(config)
    for key in ("actor.ppo", "rollout.log_prob", "ref.log_prob"):
        _check_row_fits(config, f"actor_rollout_ref.{key}_max_token_len_per_gpu", settings)
    if settings.sampling.temperature == 0:
        raise UserError("The temperature (ROLLOUT_TEMPERATURE) must be above 0: GRPO needs rollouts that differ.")
    fewest_rows = config.data.train_batch_size * settings.rollout.initial
    if settings.training.optimizer_steps > fewest_rows:
        raise UserError(
            f"contextpilot.training.optimizer_steps is {settings.training.optimizer_steps}, but a batch may have as "
            f"few as {fewest_rows} rows (TRAIN_BATCH_SIZE x N_ROLLOUT). Lower it, or raise those."
        )
    correction = config.algorithm.rollout_correction
    if settings.rollout.train_on_cleanup and (correction.rollout_is or correction.rollout_rs or correction.bypass_mode):
        raise UserError(
            "contextpilot.rollout.train_on_cleanup contradicts algorithm.rollout_correction: "
            "an inserted turn has no sampler's log-probs."
        )


def check_sft_rules(config: DictConfig, settings: Settings) -> None:
    _check_shared(config, _SFT_CHOICES, (), "optim.lr")
    _check_checkpoint(config.checkpoint)
    _check_row_fits(config, "data.max_token_len_per_gpu", settings)
    if config.data.train_batch_size % config.trainer.n_gpus_per_node:
        raise UserError(f"{_named('data.train_batch_size')} must be a multiple of {_named('trainer.n_gpus_per_node')}.")
    if settings.warm_start.from_scratch == bool(config.model.path):
        raise UserError("Give either a model (MODEL_PATH) or contextpilot.warm_start.from_scratch=true, not both.")


def _named(key: str) -> str:
    names = [name for name, (known, _) in environment.TRAIN.items() if known == key]
    return f"{key} ({names[-1]})" if names else key


def _check_shared(
    config: DictConfig, choices: Mapping[str, tuple[Sequence[Any], str]], counts: Sequence[str], rate: str
) -> None:
    for key, (allowed, reason) in choices.items():
        if (value := OmegaConf.select(config, key)) not in allowed:
            raise UserError(f"{_named(key)} cannot be {value}: {reason}.")
    steps = () if config.trainer.total_training_steps is None else ("trainer.total_training_steps",)
    for key in (*_COUNTS, *counts, *steps):
        if type(value := OmegaConf.select(config, key)) is not int or value < 1:
            raise UserError(f"{_named(key)} must be a whole number from 1 up, not {value!r}.")
    for key in ("trainer.save_freq", "trainer.test_freq"):
        if type(value := OmegaConf.select(config, key)) is not int:
            raise UserError(f"{_named(key)} must be a whole number, not {value!r}.")
    if type(value := OmegaConf.select(config, rate)) not in (int, float) or value < 0:
        raise UserError(f"{rate} must be a number from 0 up, not {value!r}.")
    if (mode := os.environ.get("WANDB_MODE")) and mode not in ("offline", "online", "disabled", "shared"):
        raise UserError(f"WANDB_MODE must be offline, online or disabled, not {mode!r}.")


def _check_checkpoint(checkpoint: DictConfig) -> None:
    saved, loaded = set(checkpoint.save_contents), set(checkpoint.load_contents)
    if "model" not in saved & loaded or not loaded <= saved <= _CHECKPOINT_PARTS:
        raise UserError(
            f"A checkpoint cannot save {sorted(saved)} (CHECKPOINT_SAVE_CONTENTS) and load {sorted(loaded)} "
            f"(CHECKPOINT_LOAD_CONTENTS): both need model, only what is saved can be loaded, and the parts are "
            f"{sorted(_CHECKPOINT_PARTS)}."
        )


def _check_row_fits(config: DictConfig, key: str, settings: Settings) -> None:
    longest = settings.limits.longest_row(settings.rollout.train_on_cleanup)
    if type(budget := OmegaConf.select(config, key)) is not int or budget < longest:
        raise UserError(f"{key} is {budget}, but the limits allow a row of {longest} tokens.")


def _check_topology(config: DictConfig) -> None:
    trainer, rollout = config.trainer, config.actor_rollout_ref.rollout
    back_end = {"cpu": "embedded", "cuda": "vllm"}[trainer.device]
    if rollout.name != back_end:
        raise UserError(f"{_ROLLOUT}.name={rollout.name} contradicts device={trainer.device}, which uses {back_end}.")
    if trainer.device == "cpu" and (trainer.nnodes, rollout.tensor_model_parallel_size) != (1, 1):
        raise UserError("With device=cpu, NNODES and TENSOR_MODEL_PARALLEL_SIZE must be 1.")
    gpus = trainer.nnodes * trainer.n_gpus_per_node
    if gpus % (replica := rollout.tensor_model_parallel_size * rollout.data_parallel_size):
        raise UserError(
            f"The {gpus} GPUs (NNODES x GPUS_PER_NODE) do not divide into replicas of {replica} "
            "(TENSOR_MODEL_PARALLEL_SIZE x data_parallel_size)."
        )
    if not isinstance(share := rollout.gpu_memory_utilization, int | float) or not 0 < share <= 1:
        raise UserError(f"{_named(f'{_ROLLOUT}.gpu_memory_utilization')} must be above 0 and at most 1, not {share}.")
    parallel = config.actor_rollout_ref.actor.ulysses_sequence_parallel_size
    attention = config.actor_rollout_ref.model.override_config.attn_implementation
    if parallel != 1 and not attention.startswith("flash_attention"):
        raise UserError(
            f"{_ACTOR}.ulysses_sequence_parallel_size={parallel} needs the flash-attn package and "
            "actor_rollout_ref.model.override_config.attn_implementation=flash_attention_2."
        )
