"""Whether a cluster can hold the run. verl would wait for ever for resources that are not there."""

import asyncio
import importlib.util
import math
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import ray
from omegaconf import DictConfig
from ray.exceptions import RayTaskError

from contextpilot.agent.agent import Agent
from contextpilot.checklist import refuse_any
from contextpilot.clients.keys import Keys
from contextpilot.errors import UserError
from contextpilot.rollout.services import service_problems
from contextpilot.settings import Settings
from contextpilot.training.cluster.nodes import ClusterNode, agent_nodes, live_nodes, on_node
from contextpilot.training.cluster.session import CPUS_PER_RANK, queue_cpus
from contextpilot.training.inputs import load_tasks

QUEUE_ACTOR = {"name": "TransferQueueController", "namespace": "transfer_queue"}


def check_nodes(config: DictConfig, settings: Settings, tasks_need_judge: bool) -> None:
    nodes = live_nodes()
    for_agents = agent_nodes(nodes, settings.training.agent_nodes)[: config.actor_rollout_ref.rollout.agent.num_workers]
    for_ranks = [node for node in nodes if node.has("GPU") >= config.trainer.n_gpus_per_node]
    problems = resource_problems(config, nodes, ray.available_resources())
    if not for_agents:
        problems.append(
            f"contextpilot.training.agent_nodes={settings.training.agent_nodes} fits none of the cluster's "
            f"{len(nodes)} nodes: `cpu` needs one that offers CPUs and no GPU, and any other name a Ray resource."
        )
    if QUEUE_ACTOR in ray.util.list_named_actors(all_namespaces=True):
        problems.append("Another verl run is using this cluster, and the two would share one queue of rows.")

    keys, model = Keys.from_environment(), {"the model (MODEL_PATH)": Path(config.actor_rollout_ref.model.path)}
    with (
        tempfile.NamedTemporaryFile(dir=config.trainer.default_local_dir, prefix=".probe") as saves,
        tempfile.NamedTemporaryFile(dir=config.paths.monitor_dir, prefix=".probe") as watches,
    ):
        of_ranks = model | {"a new file in SAVE_DIR": Path(saves.name)}
        of_agents = model | {"a new file in MONITOR_DIR": Path(watches.name)} | _documents(config)
        if settings.template.file:
            of_agents["the chat template"] = Path(settings.template.file)
        probes = [(node, _start(node, _unseen, of_ranks)) for node in for_ranks]
        for node in for_agents:
            probes.append((node, _start(node, _agent_problems, of_agents, settings, keys, tasks_need_judge)))
            if config.actor_rollout_ref.rollout.name == "vllm":
                probes.append((node, _start(node, _lacks_vllm)))
        found = [f"On the node {node}: {problem}" for node, probe in probes for problem in _result(probe)]
    refuse_any(problems + found)


def resource_problems(config: DictConfig, nodes: Sequence[ClusterNode], free: dict[str, float]) -> list[str]:
    wanted, gpus = config.trainer.nnodes, config.trainer.n_gpus_per_node
    # The queue's storage units are dealt out to all nodes with CPUs, and its controller may land on any.
    units = math.ceil((queue_cpus(config) - 1) / max(1, len(agent_nodes(nodes, "any"))))
    cpus = CPUS_PER_RANK * gpus + units + 1
    fitting = [node for node in nodes if node.has("GPU") >= gpus and node.has("CPU") >= cpus]
    if len(fitting) < wanted:
        offers = ", ".join(f"{node} has {node.has('GPU'):g} and {node.has('CPU'):g}" for node in nodes)
        return [
            f"The run needs {wanted} nodes (NNODES) with {gpus} GPUs (GPUS_PER_NODE) and {cpus} CPUs "
            f"each, and the cluster has {len(fitting)}: {offers}."
        ]
    needs = {"GPU": wanted * gpus, "CPU": CPUS_PER_RANK * wanted * gpus + queue_cpus(config)}
    return [
        f"The run books {count} {name}s, and the cluster has {free.get(name, 0):g} free."
        for name, count in needs.items()
        if free.get(name, 0) < count
    ]


def _documents(config: DictConfig) -> dict[str, Path]:
    """One of each folder."""
    data = config.data
    load = partial(load_tasks, document_dir=data.document_dir, columns=data.get("columns"))
    tasks = load(data.train_files) + load(data.val_files)
    by_folder = {task.document.path.parent: task for task in tasks}
    return {f"the document of {task.origin}": task.document.path for task in by_folder.values()}


def _start(node: ClusterNode, probe: object, *arguments: object) -> object:
    return ray.remote(probe).options(**on_node(node.id), max_retries=0).remote(*arguments)


def _result(probe: object) -> list[str]:
    try:
        return list(ray.get(probe))
    except RayTaskError as error:
        if "ModuleNotFoundError" not in str(error):
            raise
        return [f"Ray must be started in the project's environment ({str(error).strip().splitlines()[-1]})."]


def _unseen(paths: dict[str, Path]) -> list[str]:
    return [
        f"{what}, {path}, is not there. That path must be shared." for what, path in paths.items() if not path.exists()
    ]


def _lacks_vllm() -> list[str]:
    if importlib.util.find_spec("vllm"):
        return []
    return ["vLLM is not installed. An agent worker imports it to reach the servers, even on a node with no GPU."]


def _agent_problems(paths: dict[str, Path], settings: Settings, keys: Keys, judge: bool) -> list[str]:
    problems = _unseen(paths)
    try:
        Agent(settings.agent)
    except UserError as error:
        problems.append(str(error))
    return problems + asyncio.run(service_problems(settings, keys, judge=judge))
