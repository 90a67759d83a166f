"""Settings and requests for tests of the policies outside training."""

import json
from contextlib import asynccontextmanager

from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.messages import Message
from contextpilot.policy.policy import Request
from contextpilot.serving.opening import open_policy
from contextpilot.settings import Settings

OPENING = (Message("system", "Use the tools."), Message("user", "Who lit the lantern?"))
KEY = "sk-planted-0123456789"


def request_for(renderer, messages=OPENING, *, max_tokens=64, seed=1, session="one", **fields):
    token_ids = tuple(renderer.render(messages, fields.get("tools")))
    return Request(token_ids, messages, max_tokens, renderer.stop_ids, seed, session, **fields)


def settings_for(server, **policy):
    policy = {"base_url": server.url, "model": server.model, **policy}
    return Settings(policy=policy, retry={"attempts": 2, "first_wait": 0})


@asynccontextmanager
async def opened(settings, renderer, usage=None):
    keys = Keys(policy_api_key=KEY, openai_api_key="the judge's")
    async with open_policy(settings, keys, renderer, Usage() if usage is None else usage) as policy:
        yield policy


def paper_model(folder, **config):
    """All that the checks read of a model."""
    folder.mkdir()
    shape = {"max_position_embeddings": 40960, "num_attention_heads": 32, "num_key_value_heads": 8}
    (folder / "config.json").write_text(json.dumps(shape | config))
    (folder / "model.safetensors").write_bytes(b"weights")
    return str(folder)
