"""What would keep the policy from working. Nothing is launched, and no weights are downloaded."""

import importlib.util
import os
import shutil

from contextpilot.checklist import Checklist
from contextpilot.clients.keys import Keys
from contextpilot.clients.usage import Usage
from contextpilot.errors import Problems, ServiceError, UserError
from contextpilot.messages import Message
from contextpilot.policy.policy import PROBE_QUESTION, Request
from contextpilot.rendering.renderer import Renderer
from contextpilot.serving.clients import connect, listed_models
from contextpilot.serving.deployment import Deployment, count_gpus, make_plan, uses_vllm
from contextpilot.serving.model import Shape, check_window, read_shape
from contextpilot.serving.opening import require_torch
from contextpilot.serving.vllm.nodes import head_address, is_own_address
from contextpilot.settings import Settings
from contextpilot.settings.policy import ServeSettings

_PROBE_ATTEMPTS, _PROBE_TOKENS = 4, 16


async def policy_problems(settings: Settings, keys: Keys, renderer: Renderer) -> list[str]:
    try:
        if settings.policy.base_url:
            await _check_server(settings, keys, renderer)
        else:
            _check_serving(settings, make_plan(settings), renderer)
    except Problems as found:
        return found.problems
    except (UserError, ServiceError) as error:
        return [str(error)]
    return []


async def _check_server(settings: Settings, keys: Keys, renderer: Renderer) -> None:
    policy = settings.policy
    retry = settings.retry.model_copy(update={"attempts": min(settings.retry.attempts, _PROBE_ATTEMPTS)})
    messages = (Message("system", "Be brief."), Message("user", PROBE_QUESTION))
    request = Request(renderer.render(messages), messages, _PROBE_TOKENS, renderer.stop_ids, seed=0, session="probe")
    async with connect(settings.model_copy(update={"retry": retry}), keys, renderer, Usage()) as client:
        await client.complete(request)
    if policy.api == "tokens":
        windows = await listed_models(str(policy.base_url), keys.policy_api_key)
        if window := windows.get(str(policy.model)):
            check_window(window, f"the window at {policy.base_url}", settings.limits)


def _check_serving(settings: Settings, plan: Deployment, renderer: Renderer) -> None:
    checks, serve = Checklist(), settings.serve
    shape = checks.run("the model", read_shape, plan.model)
    checks.run("the vocabulary", _check_vocabulary, plan, shape, renderer)
    if uses_vllm(serve):
        checks.run("the window", _check_served_window, settings, plan, shape)
        checks.run("vLLM", _check_vllm, serve)
        replicas = checks.run("the replicas", _check_replicas, plan)
        checks.run("the GPUs", _check_gpus, serve, plan, after=[replicas])
        checks.run("the attention heads", _check_heads, plan, shape)
        checks.run("the nodes", _check_nodes, serve)
    else:
        checks.run("the window", _check_own_window, settings, plan, shape)
        checks.run("torch", require_torch)
    checks.stop_on_problems()


def _check_vocabulary(plan: Deployment, shape: Shape, renderer: Renderer) -> None:
    if shape.vocab_size and (size := len(renderer.tokenizer)) > shape.vocab_size:
        raise UserError(f"The tokenizer has {size} tokens, but {plan.model} embeds only {shape.vocab_size}.")


def _check_own_window(settings: Settings, plan: Deployment, shape: Shape) -> None:
    if shape.max_position_embeddings:
        check_window(shape.max_position_embeddings, f"the window of {plan.model}", settings.limits)


def _check_served_window(settings: Settings, plan: Deployment, shape: Shape) -> None:
    own = shape.max_position_embeddings
    if plan.window is None:
        return _check_own_window(settings, plan, shape)
    # More arguments may stretch the model's window, as YaRN does.
    if own and plan.window > own and not settings.serve.arguments:
        raise UserError(f"VLLM_MAX_MODEL_LEN is {plan.window}, but the window of {plan.model} is {own}.")
    return check_window(plan.window, "VLLM_MAX_MODEL_LEN", settings.limits)


def _check_vllm(serve: ServeSettings) -> None:
    if serve.python and not shutil.which(os.path.expanduser(serve.python)):
        raise UserError(f"contextpilot.serve.python={serve.python} is no program.")
    if not serve.python and importlib.util.find_spec("vllm") is None:
        raise UserError(
            "Serving on GPUs needs vLLM: create the conda environment from agent_rl_env.yml, name another "
            "environment with contextpilot.serve.python, or use the CPUs with contextpilot.serve.engine=embedded."
        )


def _check_replicas(plan: Deployment) -> None:
    if plan.replicas % plan.nodes:
        raise UserError(
            f"GEN_DP={plan.replicas} counts the replicas of all nodes, so it must be a multiple of "
            f"VLLM_NNODES={plan.nodes}."
        )


def _check_gpus(serve: ServeSettings, plan: Deployment) -> None:
    """Another environment's vLLM may run on devices that ours cannot see."""
    if not serve.python and (found := count_gpus()) < (wanted := plan.tensor_parallel * plan.replicas_a_node):
        raise UserError(f"vLLM needs {wanted} GPUs on this node (GEN_TP x GEN_DP / VLLM_NNODES) and finds {found}.")


def _check_heads(plan: Deployment, shape: Shape) -> None:
    size = plan.tensor_parallel
    heads = shape.num_attention_heads or size
    shared = shape.num_key_value_heads or heads
    if heads % size or max(shared, size) % min(shared, size):
        raise UserError(
            f"The model's {heads} attention heads and {shared} key-value heads cannot be shared out among "
            f"{size} GPUs (GEN_TP)."
        )


def _check_nodes(serve: ServeSettings) -> None:
    if serve.node_rank is not None and serve.node_rank >= serve.nodes:
        raise UserError(f"VLLM_NODE_RANK={serve.node_rank} must be less than VLLM_NNODES={serve.nodes}.")
    if serve.nodes > 1 and not is_own_address(head_address(serve)) and serve.node_rank == 0:
        raise UserError(f"VLLM_NODE_RANK is 0, but VLLM_HEAD_HOST={serve.head_host} is no address of this node.")
