"""vLLM's command line and environment for one node."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from contextpilot.clients.keys import KEY_VARIABLES
from contextpilot.serving.deployment import Deployment, full_name
from contextpilot.serving.vllm.flashinfer import compiler_variables
from contextpilot.settings import Settings

LOOPBACK = "127.0.0.1"
SERVED_NAME = "policy"
# Ours, though vLLM would take them for its own and warn.
_OUR_VARIABLES = ("VLLM_NNODES", "VLLM_HEAD_HOST", "VLLM_NODE_RANK", "VLLM_MAX_MODEL_LEN")


@dataclass(frozen=True)
class NodeLayout:
    """Where the head listens, and this node's rank and address."""

    head: str
    port: int
    rank: int
    address: str

    @property
    def url(self) -> str:
        return f"http://{f'[{self.head}]' if ':' in self.head else self.head}:{self.port}/v1"


def vllm_command(settings: Settings, deployment: Deployment, layout: NodeLayout, window: int) -> list[str]:
    serve = settings.serve
    options: dict[str, object] = {
        "served-model-name": SERVED_NAME,
        "tensor-parallel-size": deployment.tensor_parallel,
        "data-parallel-size": deployment.replicas,
        "max-model-len": window,
        "gpu-memory-utilization": serve.gpu_memory_utilization,
        # As in training: log-probs are those of the distribution that was sampled.
        "logprobs-mode": "processed_logprobs",
        "generation-config": "vllm",
    }
    flags = ["--enable-prefix-caching"]
    if settings.policy.tokenizer:
        options["tokenizer"] = full_name(settings.policy.tokenizer)
    if deployment.nodes > 1:
        options |= {
            "data-parallel-size-local": deployment.replicas_a_node,
            "data-parallel-address": layout.head,
            "data-parallel-rpc-port": serve.rpc_port,
        }
    if layout.rank == 0:
        options |= {"host": layout.head, "port": layout.port}
        flags.append("--disable-uvicorn-access-log")
    else:
        options["data-parallel-start-rank"] = layout.rank * deployment.replicas_a_node
        flags.append("--headless")
    words = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    vllm = [_python(settings), "-m", "vllm.entrypoints.cli.main"]
    return [*vllm, "serve", deployment.model, *words, *flags, *serve.arguments]


def _python(settings: Settings) -> str:
    return os.path.expanduser(settings.serve.python or sys.executable)


def vllm_environment(settings: Settings, deployment: Deployment, layout: NodeLayout, key: str | None) -> dict[str, str]:
    withheld = {*KEY_VARIABLES, *_OUR_VARIABLES, "VLLM_API_KEY"}
    variables = {name: value for name, value in os.environ.items() if name not in withheld}
    variables |= {"VLLM_NO_USAGE_STATS": "1", "PYTHONUNBUFFERED": "1"}
    variables |= compiler_variables(Path(_python(settings)).parent.parent)
    # Without it, vLLM learns its address from a socket to a public one.
    if deployment.nodes == 1 or not variables.get("VLLM_HOST_IP"):
        variables["VLLM_HOST_IP"] = layout.address
    # On the command line, every user of the machine could read it.
    return variables | ({"VLLM_API_KEY": key} if key else {})
