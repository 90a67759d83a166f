"""The checks of the agent's files and of the model that is to carry it."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub.errors import StrictDataclassError
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig

from contextpilot.agent.agent import Agent
from contextpilot.agent.toolbox import tools_on_offer
from contextpilot.agent.wording import load_stubs, load_system_prompt
from contextpilot.checklist import FAILED, Checklist
from contextpilot.errors import UserError
from contextpilot.rendering.loading import load_tokenizer, locate_model, make_renderer
from contextpilot.rendering.renderer import Renderer
from contextpilot.settings import Limits, Settings
from contextpilot.training.preflight.weights import check_shapes, read_shapes

_MODEL_PARTS = "the model's weights, window, tokenizer and chat template"


@dataclass(frozen=True)
class CheckedModel:
    """Any part may be FAILED."""

    folder: Path
    shape: Any
    """transformers' config of the language model."""
    renderer: Renderer
    weights: Any


def check_agent(checks: Checklist, settings: Settings) -> tuple[Agent, list[dict[str, Any]]]:
    """Returns the agent and its tool schemas, which a bad prompt file does not spoil."""
    chosen, needs = settings.agent, ["contextpilot.agent"]
    offer = checks.run("the tools", tools_on_offer, chosen, needs=needs)
    prompt = checks.run("the system prompt", load_system_prompt, chosen.system_prompt_file, needs=needs)
    stubs = checks.run("the stub texts", load_stubs, chosen.stubs_file, needs=needs)
    whole = all(part is not FAILED for part in (offer, prompt, stubs))
    return Agent(chosen) if whole else FAILED, FAILED if offer is FAILED else offer[1]


def find_model(checks: Checklist, name: object) -> Path:
    return checks.run(f"the model {name}", partial(locate_model, needs_weights=False), str(name))


def check_model(checks: Checklist, folder: Any, schemas: list[dict[str, Any]], settings: Settings) -> CheckedModel:
    if folder is FAILED:
        checks.skip(_MODEL_PARTS)
        return CheckedModel(FAILED, FAILED, FAILED, FAILED)
    described = checks.run("the model's config.json", _read_config, folder)
    shape = FAILED if described is FAILED else described.get_text_config()
    stored = checks.run("the weight files", read_shapes, folder)
    checks.run("the weights against config.json", check_shapes, folder, described, stored)
    checks.run("the model's window", _check_window, folder, shape, settings.limits, needs=["contextpilot.limits"])
    tokenizer = checks.run("the tokenizer", load_tokenizer, folder, after=[described])
    checks.run("the tokenizer against the model's vocabulary", _check_vocabulary, folder, shape, tokenizer)
    renderer = checks.run(
        "the chat template", make_renderer, tokenizer, schemas, settings.template, needs=["contextpilot.template"]
    )
    return CheckedModel(folder, shape, renderer, stored)


def _read_config(model: Path) -> Any:
    try:
        described = AutoConfig.from_pretrained(model, trust_remote_code=False)
    except (OSError, ValueError, TypeError, StrictDataclassError) as error:
        raise UserError(f"Cannot read the model {model}: {str(error).strip().splitlines()[0]}") from error
    if type(described) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise UserError(f"The model {model} is of the type {described.model_type}, which is no causal language model.")
    return described


def _check_window(model: Path, shape: Any, limits: Limits) -> None:
    window = getattr(shape, "max_position_embeddings", limits.context_tokens)
    if limits.context_tokens > window:
        raise UserError(
            f"contextpilot.limits.context_tokens (ROLLOUT_MAX_MODEL_LEN) is {limits.context_tokens}, "
            f"but the window of {model} is {window} tokens."
        )


def _check_vocabulary(model: Path, shape: Any, tokenizer: Any) -> None:
    if (highest := max(tokenizer.get_vocab().values())) >= shape.vocab_size:
        raise UserError(
            f"The tokenizer of {model} has ids up to {highest}, but the model embeds only {shape.vocab_size} tokens."
        )
