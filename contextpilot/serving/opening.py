"""Opens the policy that the settings name."""

import asyncio
import importlib.util
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.errors import UserError, first_line
from contextpilot.policy.call_opener import CallOpener
from contextpilot.policy.policy import Policy
from contextpilot.rendering.loading import locate_model
from contextpilot.rendering.renderer import Renderer
from contextpilot.serving.clients import connect
from contextpilot.serving.deployment import deployment_of, uses_vllm
from contextpilot.serving.vllm.server import open_vllm
from contextpilot.settings import Settings

logger = logging.getLogger(__name__)


@asynccontextmanager
async def open_policy(settings: Settings, keys: Keys, renderer: Renderer, usage: Usage) -> AsyncIterator[Policy]:
    """Yield the policy once it is ready. A model that the run serves is stopped when every node has finished."""
    if settings.policy.base_url:
        async with connect(settings, keys, renderer, usage) as policy:
            yield policy
    elif uses_vllm(settings.serve):
        async with open_vllm(settings, deployment_of(settings), keys, renderer, usage) as policy:
            yield policy
    else:
        model = deployment_of(settings).model
        logger.info("Running %s on this node's CPUs, with the embedded engine.", model)
        yield CallOpener(await asyncio.to_thread(_load_embedded, model, settings, renderer), renderer)


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise UserError(
            "Serving MODEL_PATH or MODEL_PRESET needs torch, which the base install leaves out. Install torch or "
            "this package's `train` extra, or name a running server with POLICY_BASE_URL and POLICY_MODEL."
        )


def _load_embedded(model: str, settings: Settings, renderer: Renderer) -> Policy:
    require_torch()
    from safetensors import SafetensorError

    from contextpilot.engine.embedded import EmbeddedEngine, EmbeddedPolicy

    folder, serve = locate_model(model), settings.serve
    try:
        engine = EmbeddedEngine(
            folder, len(renderer.tokenizer), cache_megabytes=serve.cache_megabytes, precision=serve.precision
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise UserError(f"Cannot load the model {model}: {first_line(error)}") from error
    return EmbeddedPolicy(engine, settings.sampling)
