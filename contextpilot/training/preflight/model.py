"""The checks of the agent's files and of the model that is to carry it."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub.errors import StrictDataclassError
from omegaconf import DictConfig
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig

from contextpilot.agent.agent import Agent
from contextpilot.agent.toolbox import tools_on_offer
from contextpilot.agent.wording import load_stubs, load_system_prompt
from contextpilot.checklist import FAILED, Checklist, any_failed
from contextpilot.engine.models import is_recurrent
from contextpilot.errors import UserError, first_line
from contextpilot.packing.attention import NAME
from contextpilot.rendering.loading import load_tokenizer, locate_model, make_renderer
from contextpilot.rendering.renderer import Renderer
from contextpilot.serving.model import Shape, check_vocabulary
from contextpilot.settings import Limits, Settings
from contextpilot.training.preflight.weights import Shapes, check_shapes, read_shapes


@dataclass(frozen=True)
class CheckedModel:
    """What the model's checks loaded. Any part may be FAILED."""

    shape: Shape = FAILED
    renderer: Renderer = FAILED
    weights: Shapes | None = FAILED
    config: Any = FAILED


def check_agent(checks: Checklist, settings: Settings) -> tuple[Agent, list[dict[str, Any]]]:
    """Load the agent and its tool schemas, which a bad prompt file does not spoil."""
    chosen, needs = settings.agent, ["contextpilot.agent"]
    offer = checks.run("the tools", tools_on_offer, chosen, needs=needs)
    prompt = checks.run("the system prompt", load_system_prompt, chosen.system_prompt_file, needs=needs)
    stubs = checks.run("the stub texts", load_stubs, chosen.stubs_file, needs=needs)
    agent = FAILED if any_failed(offer, prompt, stubs) else Agent(chosen)
    schemas = FAILED if offer is FAILED else offer[1]
    return agent, schemas


def find_model(checks: Checklist, name: object) -> Path:
    return checks.run(f"the model {name}", partial(locate_model, needs_weights=False), str(name))


def check_model(checks: Checklist, folder: Any, schemas: list[dict[str, Any]], settings: Settings) -> CheckedModel:
    if folder is FAILED:
        checks.skip("the model's weights, window, tokenizer and chat template")
        return CheckedModel()
    model_config = checks.run("the model's config.json", _read_config, folder)
    shape = (
        FAILED if model_config is FAILED else Shape.model_validate(model_config.get_text_config(), from_attributes=True)
    )
    stored = checks.run("the weight files", read_shapes, folder)
    checks.run("the weights against config.json", check_shapes, folder, model_config, stored)
    checks.run("the model's window", _check_window, folder, shape, settings.limits, needs=["contextpilot.limits"])
    tokenizer = checks.run("the tokenizer", load_tokenizer, folder, after=[model_config])
    checks.run("the tokenizer against the model's vocabulary", check_vocabulary, folder, shape, tokenizer)
    renderer = checks.run(
        "the chat template", make_renderer, tokenizer, schemas, settings.template, needs=["contextpilot.template"]
    )
    return CheckedModel(shape, renderer, stored, model_config)


def check_attention(model_config: Any, section: DictConfig, key: str) -> None:
    """Refuse a model whose attention ours cannot compute. `section` is verl's settings of the model, at `key`."""
    text_config = model_config.get_text_config()
    is_special = getattr(text_config, "attn_logit_softcapping", None) or text_config.model_type == "gpt_oss"
    if is_special and section.override_config.get("attn_implementation") == NAME:
        raise UserError(
            f"The attention of {text_config.model_type} caps its scores or has sinks, which {NAME} does not. "
            f"Install flash-attn, and set {key}.override_config.attn_implementation=flash_attention_2."
        )


def check_vllm_runs(model_config: Any) -> None:
    """Refuse a hybrid model that vLLM has no code for. It runs any other through transformers, if need be."""
    if not is_recurrent(model_config):
        return
    from vllm import ModelRegistry, __version__

    names = model_config.architectures or [model_config.model_type]
    if not set(names) & set(ModelRegistry.get_supported_archs()):
        raise UserError(
            f"vLLM {__version__} cannot run {names[0]}. Of Qwen3.5 and later it runs the checkpoints as they are "
            "published, with their vision tower, and no text-only copy."
        )


def _read_config(model: Path) -> Any:
    try:
        model_config = AutoConfig.from_pretrained(model, trust_remote_code=False)
    except (OSError, ValueError, TypeError, StrictDataclassError) as error:
        raise UserError(f"Cannot read the model {model}: {first_line(error)}") from error
    if type(model_config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise UserError(
            f"The model {model} is of the type {model_config.model_type}, which is no causal language model."
        )
    return model_config


def _check_window(model: Path, shape: Shape, limits: Limits) -> None:
    window = shape.max_position_embeddings
    if window and limits.context_tokens > window:
        raise UserError(
            f"contextpilot.limits.context_tokens (ROLLOUT_MAX_MODEL_LEN) is {limits.context_tokens}, "
            f"but the window of {model} is {window} tokens."
        )
