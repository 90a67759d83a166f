"""The process's environment. It must be set before verl, Ray or wandb is imported, since they read it then."""

import os
import secrets
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from contextpilot.errors import UserError
from contextpilot.serving.vllm.flashinfer import compiler_variables
from contextpilot.settings.loading.secrets import redact_argument
from contextpilot.stopping import StopSignals, owning_processes
from contextpilot.training.cluster.leftovers import RUN_ID

# What the workers need of this process's environment. No key belongs here, since Ray logs these.
_WORKER_VARIABLES = (
    "CONTEXTPILOT_CPU_THREADS",
    "CPATH",
    "GOMP_SPINCOUNT",
    "LIBRARY_PATH",
    "PYTHONWARNINGS",
    "TQ_NUM_THREADS",
    "TQDM_MININTERVAL",
    "VERL_LOGGING_LEVEL",
    "VERL_PLATFORM",
    RUN_ID,
)
_WORKER_PREFIXES = ("GLOO_", "NCCL_", "PYTORCH_", "TORCH_", "TORCHDYNAMO_", "TORCHINDUCTOR_", "VLLM_")
# The first differs from node to node, and the second is a key.
_NOT_FOR_WORKERS = ("VLLM_HOST_IP", "VLLM_API_KEY")
# vLLM's CPU build has only its first model runner and no compiler, and would pin every replica to the same cores.
VLLM_ON_CPU = {"VLLM_USE_V2_MODEL_RUNNER": "0", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "TORCHDYNAMO_DISABLE": "1"}


def worker_variables() -> dict[str, str]:
    """Return the variables that Ray must pass on, since the workers of a cluster inherit nothing from this shell."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in _WORKER_VARIABLES or (name.startswith(_WORKER_PREFIXES) and name not in _NOT_FOR_WORKERS)
    }


def before_torch() -> None:
    """Set the variables that torch and transformers read as they load."""
    # With OpenMP's long busy-wait, one other busy process made a step on 2 cores fifty times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    if "PYTHONWARNINGS" not in os.environ:
        # verl warns, in each process, of every optional engine that is not installed.
        os.environ["PYTHONWARNINGS"] = "ignore::UserWarning:verl.workers.engine"
        warnings.filterwarnings("ignore", category=UserWarning, module="verl.workers.engine$")
    os.environ.setdefault("TQDM_MININTERVAL", "15")  # verl's bars go to the log.


def prepare_process(device: str, monitor_dir: Path, *, local: bool, vllm: bool = False) -> None:
    """Set the variables that verl, Ray, vLLM and wandb read. With `local`, every connection stays on loopback."""
    sys.argv[1:] = map(redact_argument, sys.argv[1:])
    os.environ[RUN_ID] = secrets.token_hex(4)
    os.environ["WANDB_MODE"] = os.environ.get("WANDB_MODE") or "offline"
    for name, value in {
        "WANDB_DIR": str(monitor_dir),
        "WANDB_DATA_DIR": str(monitor_dir / "wandb"),  # Tables wait there for a sync, and not in the home folder.
        "WANDB__TRANSACTION_LOG_FLUSH_INTERVAL": "1",  # Seconds of logging that a kill can cost.
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_QUIET": "true",
        "RAY_COLOR_PREFIX": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # At Ray's default of 15, any other busy process starves the run.
        "VLLM_NO_USAGE_STATS": "1",
        # That sampler takes no seeded request, so it would only be compiled at each start.
        "VLLM_USE_FLASHINFER_SAMPLER": "0",
        **(VLLM_ON_CPU if vllm and device == "cpu" else {}),
        "TQ_NUM_THREADS": str(min(8, psutil.cpu_count(logical=False) or 1)),  # More than the cores floods the log.
        "VERL_LOGGING_LEVEL": "WARN",
    }.items():
        os.environ.setdefault(name, value)
    if local:
        # Without the first, Ray swaps loopback for the routable address; without the last, vLLM asks a public one.
        os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", GLOO_SOCKET_IFNAME="lo", VLLM_HOST_IP="127.0.0.1")
    if device == "cpu":
        os.environ["VERL_PLATFORM"] = "cpu"
        # Ray refuses the ranks' nominal GPUs where this hides the real ones.
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    else:
        os.environ.update(compiler_variables(Path(sys.prefix)))


@contextmanager
def owning_run() -> Iterator[StopSignals]:
    """End every process of the run on the way out, once wandb has flushed."""
    with owning_processes() as signals:
        try:
            yield signals
        finally:
            # Left alone, wandb would wait until the exit to flush through a process that has been ended by then.
            if wandb := sys.modules.get("wandb"):
                wandb.teardown(exit_code=int(sys.exception() is not None))


def check_plugin_loaded(device: str) -> None:
    """Check that verl has loaded our entry point. It swallows a plugin's import errors."""
    from verl.plugin.platform.platform_manager import PlatformRegistry

    if device == "cpu" and PlatformRegistry.get("cpu") is None:
        import contextpilot.training.cpu.platform  # noqa: F401 - raises what verl hid, if anything

        raise UserError(
            "verl did not load the contextpilot plugin. Run `pip install --no-deps -e .` in the project's folder, "
            "and leave VERL_USE_EXTERNAL_PLUGINS unset."
        )
