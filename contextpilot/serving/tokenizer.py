"""The policy's tokenizer, as a renderer."""

from collections.abc import Sequence
from typing import Any

from contextpilot.errors import UserError
from contextpilot.rendering.counting import load_counting_renderer
from contextpilot.rendering.loading import is_hub_id, load_tokenizer, locate_tokenizer, make_renderer
from contextpilot.rendering.renderer import Renderer
from contextpilot.serving.deployment import deployment_of
from contextpilot.settings import Settings


def policy_renderer(settings: Settings, tool_schemas: Sequence[dict[str, Any]]) -> Renderer:
    name, policy = tokenizer_name(settings), settings.policy
    is_alias = policy.base_url and not policy.tokenizer
    try:
        # A server's own name for its model, such as `gpt-4o`, is nothing to ask the Hub about.
        if is_alias and "/" not in name and is_hub_id(name):
            raise UserError(f"POLICY_MODEL={name} names no tokenizer.")
        path = locate_tokenizer(name)
        if uses_chat(settings):
            return load_counting_renderer(path, tool_schemas)
        tokenizer = load_tokenizer(path)
    except UserError as error:
        raise UserError(f"{error} {_advice(settings)}") from error
    return make_renderer(tokenizer, tool_schemas, settings.template)


def uses_chat(settings: Settings) -> bool:
    return bool(settings.policy.base_url) and settings.policy.api == "chat"


def model_name(settings: Settings) -> str:
    policy = settings.policy
    if not policy.base_url:
        return deployment_of(settings).model
    if not policy.model:
        raise UserError(f"POLICY_BASE_URL needs POLICY_MODEL: a name that {policy.base_url.rstrip('/')}/models lists.")
    return policy.model


def tokenizer_name(settings: Settings) -> str:
    model = model_name(settings)
    return settings.policy.tokenizer or model


def _advice(settings: Settings) -> str:
    if uses_chat(settings):
        return "Set TOKENIZER_PATH to a folder or a Hugging Face id. Any tokenizer will do: it only counts and chunks."
    if settings.policy.base_url or settings.policy.tokenizer:
        return "Set TOKENIZER_PATH to the model's own tokenizer, as a folder or a Hugging Face id."
    return "Set MODEL_PATH to a model folder or a Hugging Face id."
