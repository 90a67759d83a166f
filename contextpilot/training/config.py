"""Composes our configs over verl's, without importing verl: printing settings needs no GPU, torch or data."""

import importlib.util
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from omegaconf import DictConfig, OmegaConf
from pydantic import ValidationError

from contextpilot.errors import UserError, first_problem
from contextpilot.settings import Sampling
from contextpilot.settings.loading import environment
from contextpilot.settings.loading.compose import compose, parse_overrides
from contextpilot.training.thinking import ARGUMENTS, keep_thinking_as_begun

_MOST_BATCHES = 10  # In place of verl's "no limit", under which a model that solves nothing would sample for ever.
_ROLLOUT = "actor_rollout_ref.rollout"
# verl's key follows ours, and an override or a recipe's value of either sets both.
TWIN_KEYS = {
    f"{_ROLLOUT}.n": "contextpilot.rollout.initial",
    f"{_ROLLOUT}.seed": "contextpilot.rollout.seed",
    f"{_ROLLOUT}.temperature": "contextpilot.sampling.temperature",
    f"{_ROLLOUT}.top_p": "contextpilot.sampling.top_p",
    f"{_ROLLOUT}.top_k": "contextpilot.sampling.top_k",
    f"{_ROLLOUT}.max_model_len": "contextpilot.limits.context_tokens",
    f"{_ROLLOUT}.multi_turn.max_assistant_turns": "contextpilot.limits.turns",
    "data.max_response_length": "contextpilot.limits.segment_tokens",
}


def compose_train(overrides: Sequence[str]) -> DictConfig:
    config = _compose("train", overrides, environment.TRAIN)
    given = {override.key_or_group for override in parse_overrides(overrides)}
    for theirs, ours in TWIN_KEYS.items():
        section, _, name = theirs.rpartition(".")
        if theirs in given:
            value = OmegaConf.select(config, theirs)
            if ours in given and value != (other := OmegaConf.select(config, ours)):
                raise UserError(f"{theirs}={value} contradicts {ours}={other}: they are one setting.")
            OmegaConf.update(config, ours, value)
        elif not OmegaConf.is_interpolation(OmegaConf.select(config, section), name):
            # A user's recipe has set verl's key. An override or a variable beats a recipe.
            source, target = (ours, theirs) if ours in given or _is_set_by_variable(ours) else (theirs, ours)
            OmegaConf.update(config, target, OmegaConf.select(config, source))
    _take_over_dynamic_sampling(config, given)
    return config


def _take_over_dynamic_sampling(config: DictConfig, given: set[str]) -> None:
    """Turn verl's `filter_groups` into our `refills`. verl's own would judge a query by its rows' rewards."""
    groups = config.algorithm.filter_groups
    if not (groups and groups.enable):
        return
    groups.enable = False
    if "contextpilot.training.refills" not in given:
        has_limit = isinstance(groups.max_num_gen_batches, int) and groups.max_num_gen_batches > 0
        config.contextpilot.training.refills = (groups.max_num_gen_batches if has_limit else _MOST_BATCHES) - 1


def _is_set_by_variable(key: str) -> bool:
    variables = [(name, kind) for name, (target, kind) in environment.TRAIN.items() if target == key]
    return any(environment.read_variable(name, kind) is not None for name, kind in variables)


def compose_sft(overrides: Sequence[str]) -> DictConfig:
    config = _compose("sft", overrides, environment.SFT)
    dataset = config.data.custom_cls
    if dataset.path == "pkg://contextpilot.training.sft_dataset":  # Where version 0.1 had it.
        dataset.path = "pkg://contextpilot.training.sft.dataset"
    return config


def default_config(config: DictConfig) -> DictConfig:
    """Compose what the same command has on the same device, with no override, variable or custom recipe."""
    device = "cpu" if config.trainer.device == "cpu" else "cuda"
    if "actor_rollout_ref" not in config:
        return _default_config("sft", device)
    on_cpu_vllm = device == "cpu" and config.actor_rollout_ref.rollout.name == "vllm"
    return _default_config("train", "cpu_vllm" if on_cpu_vllm else device)


@cache
def _default_config(command: str, device: str) -> DictConfig:
    return _compose(command, [f"device={device}"], {})


def validation_sampling(config: DictConfig) -> Sampling:
    options = config.actor_rollout_ref.rollout.val_kwargs
    try:
        return Sampling(
            temperature=options.temperature if options.do_sample else 0, top_p=options.top_p, top_k=options.top_k
        )
    except ValidationError as error:
        raise UserError(f"{_ROLLOUT}.val_kwargs.{first_problem(error)}.") from error


def bypasses_old_pass(config: DictConfig) -> bool:
    """Whether verl takes the sampler's log-probs as the old ones."""
    return bool(OmegaConf.select(config, "algorithm.rollout_correction.bypass_mode"))


def limits_kl_to_uncredited(config: DictConfig) -> bool:
    """Whether there is a KL term, and it is on the tokens with no advantage alone."""
    return config.actor_rollout_ref.actor.use_kl_loss and config.contextpilot.training.kl_tokens == "uncredited"


def corrects_rollouts(config: DictConfig) -> bool:
    """Whether verl weighs or rejects tokens by their old log-probs, which it normalises over all rows."""
    correction = config.algorithm.rollout_correction or {}
    return bool(correction.get("rollout_is") or correction.get("rollout_rs")) and not bypasses_old_pass(config)


def _compose(command: str, overrides: Sequence[str], variables: environment.Variables) -> DictConfig:
    verl = importlib.util.find_spec("verl")
    if verl is None or verl.origin is None:
        raise UserError("Training needs verl. In the project's folder, run: pip install -e '.[train]'")
    # verl's own key for the device brings the rest of that device's settings.
    device = [f"device={o.value()}" for o in parse_overrides(overrides) if o.key_or_group == "trainer.device"]
    config = compose(command, [*overrides, *device], variables, [Path(verl.origin).parent / "trainer" / "config"])
    if config.data.apply_chat_template_kwargs:
        OmegaConf.update(config, ARGUMENTS, config.data.apply_chat_template_kwargs, force_add=True)
    keep_thinking_as_begun(config, overrides)
    return config
