"""Whether the ranks and the servers fit the devices and the model."""

import importlib.util
import os

from omegaconf import DictConfig

from contextpilot.checklist import Checklist
from contextpilot.errors import UserError
from contextpilot.serving.deployment import count_gpus
from contextpilot.settings import Settings

_ROLLOUT = "actor_rollout_ref.rollout"
NODES, GPUS, TENSOR_PARALLEL = "trainer.nnodes", "trainer.n_gpus_per_node", f"{_ROLLOUT}.tensor_model_parallel_size"


def runs_locally(config: DictConfig) -> bool:
    """Whether the run starts a Ray of its own. Otherwise it joins a cluster."""
    return config.trainer.nnodes == 1 and os.environ.get("RAY_ADDRESS", "") in ("", "local")


def check_topology(checks: Checklist, config: DictConfig, settings: Settings) -> None:
    """Check what the settings alone can tell about devices, replicas and nodes."""
    rollout, device = config.actor_rollout_ref.rollout, config.trainer.device
    engines = {"cpu": ("embedded", "vllm"), "cuda": ("vllm",)}[device]
    if rollout.name not in engines:
        problem = f"{_ROLLOUT}.name={rollout.name} contradicts device={device}, which uses {' or '.join(engines)}."
        checks.refuse(f"{_ROLLOUT}.name", problem)
    if device == "cpu" and checks.valid(TENSOR_PARALLEL) and rollout.tensor_model_parallel_size != 1:
        checks.refuse(TENSOR_PARALLEL, "With device=cpu, TENSOR_MODEL_PARALLEL_SIZE must be 1.")
    needs = [NODES, GPUS, TENSOR_PARALLEL, f"{_ROLLOUT}.data_parallel_size"]
    checks.run("the replicas against the GPUs", _check_replicas, config, needs=needs)
    if runs_locally(config) and settings.training.agent_nodes != "any":
        checks.refuse(
            "contextpilot.training.agent_nodes",
            f"contextpilot.training.agent_nodes={settings.training.agent_nodes} contradicts a run on this machine "
            "alone. Join a cluster with RAY_ADDRESS or NNODES, or leave it at `any`.",
        )
    parallel = config.actor_rollout_ref.actor.ulysses_sequence_parallel_size
    attention = config.actor_rollout_ref.model.override_config.get("attn_implementation")
    if parallel != 1 and not str(attention).startswith("flash_attention"):
        key = "actor_rollout_ref.actor.ulysses_sequence_parallel_size"
        checks.refuse(
            key,
            f"{key}={parallel} needs the flash-attn package and "
            "actor_rollout_ref.model.override_config.attn_implementation=flash_attention_2.",
        )


def check_gpus(wanted: int) -> None:
    found = count_gpus()
    if found < wanted:
        raise UserError(
            f"The run needs {wanted} GPUs on this node (GPUS_PER_NODE) and finds {found}. "
            "To train without a GPU, add device=cpu."
        )


def check_vllm() -> None:
    if importlib.util.find_spec("vllm") is None:
        raise UserError(
            "Training on GPUs, or with rollout.name=vllm, needs vLLM: create the conda environment from "
            "agent_rl_env.yml, or on a CPU run sh/check_vllm.sh."
        )


def _check_replicas(config: DictConfig) -> None:
    trainer, rollout = config.trainer, config.actor_rollout_ref.rollout
    gpus = trainer.nnodes * trainer.n_gpus_per_node
    replica = rollout.tensor_model_parallel_size * rollout.data_parallel_size * rollout.pipeline_model_parallel_size
    if gpus % replica:
        raise UserError(
            f"The {gpus} GPUs (NNODES x GPUS_PER_NODE) do not divide into replicas of {replica} "
            "(TENSOR_MODEL_PARALLEL_SIZE x data_parallel_size x pipeline_model_parallel_size)."
        )
