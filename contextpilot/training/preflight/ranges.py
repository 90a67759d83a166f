"""The values that each of verl's settings may take, taken alone."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from omegaconf import DictConfig, OmegaConf

from contextpilot.checklist import Checklist, refuse_any
from contextpilot.settings.loading import environment

_ACTOR, _ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
_TREE_CREDIT = "advantages come from the tree (see contextpilot.rollout.credit)"
_FIXED_STEPS = "contextpilot.training.optimizer_steps divides the batch"
_ENTROPY = "entropy is measured on log-probs, so use processed_logprobs or raw_logprobs"
_EXPORT = "the final model is merged from whole FSDP2 weights"
_WHOLE = "a checkpoint takes its name once it is whole in SAVE_DIR, and stays there until a later one is"

# The values that the plugin can honour, and why no others. verl would run with others, to no or the wrong effect.
_TRAIN_CHOICES: Mapping[str, tuple[Sequence[Any], str]] = {
    "algorithm.adv_estimator": (["grpo"], _TREE_CREDIT),
    "algorithm.norm_adv_by_std_in_grpo": ([True], _TREE_CREDIT),
    "algorithm.use_kl_in_reward": ([False], _TREE_CREDIT),
    "data.gen_batch_size": ([None], "a step draws data.train_batch_size queries at once"),
    "critic.enable": ([None, False], "GRPO has no critic"),
    "trainer.critic_warmup": ([0, 1], "GRPO has no critic"),
    "reward.reward_model.enable": ([False], "episodes are graded by the agent workers"),
    "reward.custom_reward_function.path": ([None], "episodes are graded by the agent workers"),
    "distillation.enabled": ([False], "rows carry no teacher log-probs"),
    "trainer.use_v1": ([True], "the plugin extends verl's V1 trainer"),
    "trainer.v1.trainer_mode": (["sync"], "the plugin extends verl's synchronous trainer"),
    "trainer.resume_mode": (["auto", "disable", "resume_path"], "verl has no other"),
    "trainer.del_local_ckpt_after_load": ([False], _WHOLE),
    "trainer.default_hdfs_dir": ([None], _WHOLE),
    "trainer.remove_previous_ckpt_in_save": ([None, False], "use trainer.max_actor_ckpt_to_keep"),
    "actor_rollout_ref.model.custom_chat_template": ([None], "use contextpilot.template.file"),
    "actor_rollout_ref.model.tokenizer_path": ([None], "the tokenizer is read from the model's folder"),
    f"{_ACTOR}.strategy": (["fsdp2"], _EXPORT),
    f"{_ACTOR}.checkpoint.async_save": ([False], _WHOLE),
    f"{_ACTOR}.ppo_mini_batch_size": ([1], _FIXED_STEPS),
    f"{_ACTOR}.shuffle": ([False], _FIXED_STEPS),
    f"{_ROLLOUT}.logprobs_mode": (["processed_logprobs", "raw_logprobs"], _ENTROPY),
    f"{_ROLLOUT}.disaggregation.enabled": ([False], "verl's disaggregated server reports no entropy"),
    f"{_ROLLOUT}.multi_turn.tool_config_path": ([None], "use contextpilot.agent.tool_descriptions_file"),
}
_SFT_CHOICES: Mapping[str, tuple[Sequence[Any], str]] = {
    "trainer.nnodes": ([1], "the warm start runs on one node"),
    "trainer.default_hdfs_dir": ([None], _WHOLE),
    "checkpoint.async_save": ([None, False], _WHOLE),
    "data.val_files": ([None], "`contextpilot train` validates the warm start before its first step"),
    "model.custom_chat_template": ([None], "use contextpilot.template.file"),
    "engine.strategy": (["fsdp2"], _EXPORT),
}

_Range = tuple[str, Callable[[Any], bool]]
_WHOLE_NUMBER: _Range = ("a whole number", lambda value: type(value) is int)
_COUNT: _Range = ("a whole number from 1 up", lambda value: type(value) is int and value >= 1)
_COUNT_OR_NULL: _Range = (f"{_COUNT[0]}, or null", lambda value: value is None or _COUNT[1](value))
_RANK: _Range = ("a whole number from 0 up", lambda value: type(value) is int and value >= 0)
_RATE: _Range = ("a number from 0 up", lambda value: type(value) in (int, float) and value >= 0)
_SHARE: _Range = ("above 0 and at most 1", lambda value: type(value) in (int, float) and 0 < value <= 1)

_RANGES = {
    **dict.fromkeys(("trainer.nnodes", "trainer.n_gpus_per_node", "trainer.total_epochs"), _COUNT),
    **dict.fromkeys(("trainer.save_freq", "trainer.test_freq", "data.train_max_samples"), _WHOLE_NUMBER),
    "trainer.total_training_steps": _COUNT_OR_NULL,
    "data.train_batch_size": _COUNT,
}
_TRAIN_RANGES = _RANGES | {
    **{f"{_ROLLOUT}.{name}": _COUNT for name in ("tensor_model_parallel_size", "val_kwargs.n", "agent.num_workers")},
    f"{_ROLLOUT}.data_parallel_size": _COUNT,
    f"{_ROLLOUT}.gpu_memory_utilization": _SHARE,
    f"{_ACTOR}.ppo_epochs": _COUNT,
    f"{_ACTOR}.optim.lr": _RATE,
    "trainer.max_actor_ckpt_to_keep": _COUNT_OR_NULL,
    "data.val_max_samples": _WHOLE_NUMBER,
    "data.max_prompt_length": _COUNT,
    "actor_rollout_ref.model.lora_rank": _RANK,
}
_SFT_RANGES = _RANGES | {"model.lora_rank": _RANK, "optim.lr": _RATE, "trainer.max_ckpt_to_keep": _COUNT_OR_NULL}


def check_values(checks: Checklist, config: DictConfig) -> None:
    """Refuse each of verl's settings that is out of range, or that has a value which the plugin cannot honour."""
    is_rl = "actor_rollout_ref" in config
    choices, ranges = (_TRAIN_CHOICES, _TRAIN_RANGES) if is_rl else (_SFT_CHOICES, _SFT_RANGES)
    problems = {}
    for key, (description, holds) in ranges.items():
        value = OmegaConf.select(config, key)
        if not holds(value):
            problems[key] = f"{named(key)} must be {description}, not {value!r}."
    for key, (allowed, reason) in choices.items():
        value = OmegaConf.select(config, key)
        if value not in allowed:
            problems[key] = f"{named(key)} cannot be {value}: {reason}."
    if problems.keys() & {"trainer.nnodes", "trainer.n_gpus_per_node"}:  # On a CPU it is their product.
        problems.pop(f"{_ROLLOUT}.data_parallel_size", None)
    checks.run("the settings' values", refuse_any, list(problems.values()))
    for key in problems:
        checks.refuse(key)


def named(key: str) -> str:
    """Return the key, with its variable if it has one."""
    names = [name for name, (known, _) in environment.TRAIN.items() if known == key]
    return f"{key} ({names[-1]})" if names else key
