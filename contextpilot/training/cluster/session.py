"""Starts a private Ray on loopback, or joins the user's cluster."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
import transfer_queue as tq
from omegaconf import OmegaConf
from verl.trainer.constants_ppo import PPO_RAY_RUNTIME_ENV, get_ppo_ray_runtime_env

from contextpilot.errors import UserError
from contextpilot.training.cluster.leftovers import remove_sockets, unlink_shared_memory
from contextpilot.training.cluster.nodes import live_nodes, on_node
from contextpilot.training.cluster.process import worker_variables

CPUS_PER_RANK = 3  # What verl's placement groups reserve.
_CLEANUP_SECONDS = 30
_CPU_OBJECT_STORE_BYTES = 2 << 30


@contextmanager
def ray_session(config: Any, *, local: bool) -> Iterator[None]:
    runtime_env = get_ppo_ray_runtime_env(config)
    # verl leaves out what this shell sets, though the workers of a cluster inherit nothing from it.
    inherited = PPO_RAY_RUNTIME_ENV["env_vars"].keys() & os.environ.keys()
    runtime_env["env_vars"] |= {name: os.environ[name] for name in inherited}
    runtime_env["env_vars"] |= worker_variables() | {"TRANSFER_QUEUE_ENABLE": "1"}
    options: Any = OmegaConf.to_container(OmegaConf.merge({"runtime_env": runtime_env}, config.ray_kwargs.ray_init))
    options = {name: value for name, value in options.items() if value is not None}
    with ExitStack() as at_exit:
        if local:
            _start(config, options, at_exit)
        else:
            _join(options, at_exit)
        yield


@contextmanager
def transfer_queue(config: Any) -> Iterator[None]:
    """Run the queue through which rows pass from the agent workers to the ranks."""
    tq.init(config.transfer_queue)
    try:
        yield
    finally:
        tq.close()


def queue_cpus(config: Any) -> int:
    """Count the CPUs that TransferQueue books: for its controller and its storage units."""
    return 1 + int(config.transfer_queue.backend.SimpleStorage.num_data_storage_units)


def _remove_sockets_on_nodes() -> None:
    nodes = [node for node in live_nodes() if node.has("GPU")]
    calls = [ray.remote(remove_sockets).options(**on_node(node.id)).remote() for node in nodes]
    ray.wait(calls, num_returns=len(calls), timeout=_CLEANUP_SECONDS)


def _start(config: Any, options: dict[str, Any], at_exit: ExitStack) -> None:
    """Start Ray on loopback, and leave its shutdown to `at_exit`."""
    scratch = Path(at_exit.enter_context(tempfile.TemporaryDirectory(prefix="contextpilot-")))
    at_exit.callback(remove_sockets)
    at_exit.callback(ray.shutdown)
    at_exit.callback(unlink_shared_memory)

    ranks = config.trainer.n_gpus_per_node
    # CPUs are only booked, and with too few verl waits for ever.
    booked = CPUS_PER_RANK * ranks + queue_cpus(config) + 3
    defaults = {"address": "local", "include_dashboard": False, "_node_ip_address": "127.0.0.1", "num_cpus": booked}
    if config.trainer.device == "cpu":
        defaults |= {"num_gpus": ranks, "object_store_memory": _CPU_OBJECT_STORE_BYTES}
        options["runtime_env"]["env_vars"]["DIST_INIT_METHOD"] = (scratch / "rendezvous").as_uri()

    # Ray asks cloud metadata addresses at start unless its home holds this file.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    # Workers get the real home back, for its caches, so they must be told where Ray writes its access token.
    variables = options["runtime_env"]["env_vars"]
    home = variables.setdefault("HOME", str(Path.home()))
    if not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        variables["RAY_AUTH_TOKEN_PATH"] = str(scratch / ".ray" / "auth_token")
    os.environ["HOME"] = str(scratch)
    try:
        session_folder = Path(ray.init(**defaults | options).address_info["session_dir"])
    finally:
        os.environ["HOME"] = home
    # Ray keeps its logs there, which may be wanted, and also its sockets. No process connects any more by then.
    at_exit.callback(shutil.rmtree, session_folder / "sockets", ignore_errors=True)


def _join(options: dict[str, Any], at_exit: ExitStack) -> None:
    at_exit.callback(ray.shutdown)
    address = options.get("address") or os.environ.get("RAY_ADDRESS") or "auto"
    if address == "local" or "://" in address:
        raise UserError(
            f"RAY_ADDRESS is {address}, but this run joins a cluster: launch it on one of the cluster's nodes, "
            "with RAY_ADDRESS=auto or the head's host:port."
        )
    try:
        ray.init(**options | {"address": address})
    except ConnectionError as error:
        raise UserError(f"A run with NNODES above 1 or RAY_ADDRESS joins a running Ray cluster: {error}") from error
    at_exit.callback(_remove_sockets_on_nodes)
