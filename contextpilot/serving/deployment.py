"""What is served and how, once the preset has filled in what the settings leave open."""

import importlib.util
from dataclasses import dataclass

from contextpilot.errors import UserError
from contextpilot.files import expand_home
from contextpilot.settings import Settings
from contextpilot.settings.policy import ServeSettings

PRESETS = {
    "qwen3-8b": ServeSettings(model="Qwen/Qwen3-8B", max_model_len=40960, tensor_parallel=2),
    "qwen3-14b": ServeSettings(model="Qwen/Qwen3-14B", max_model_len=40960, tensor_parallel=4),
}
_TENSOR_PARALLEL = 4


@dataclass(frozen=True)
class Deployment:
    model: str
    """An absolute path, or a Hub id."""
    window: int | None
    tensor_parallel: int
    replicas: int
    nodes: int

    @property
    def replicas_a_node(self) -> int:
        return self.replicas // self.nodes


def deployment_of(settings: Settings) -> Deployment:
    serve = settings.serve
    preset = PRESETS.get(serve.preset.lower()) if serve.preset else ServeSettings()
    if preset is None:
        raise UserError(f"MODEL_PRESET={serve.preset} is unknown. The presets are {', '.join(PRESETS)}.")
    model = serve.model or preset.model
    if not model:
        raise UserError(
            "No policy is named. Set POLICY_BASE_URL and POLICY_MODEL for a server that is running, or MODEL_PATH "
            f"or MODEL_PRESET ({', '.join(PRESETS)}) for a model that the run is to serve."
        )
    return Deployment(
        model=full_name(model),
        window=serve.max_model_len or preset.max_model_len,
        tensor_parallel=serve.tensor_parallel or preset.tensor_parallel or _TENSOR_PARALLEL,
        replicas=serve.data_parallel or serve.nodes,
        nodes=serve.nodes,
    )


def full_name(name: str) -> str:
    """Return a folder's absolute path, or a Hub id as it is."""
    path = expand_home(name)
    return str(path.resolve()) if path.exists() else name


def uses_vllm(serve: ServeSettings) -> bool:
    if serve.engine == "auto":
        return bool(serve.python) or count_gpus() > 0
    return serve.engine == "vllm"


def count_gpus() -> int:
    """Count the GPUs that torch sees, as vLLM will. It starts no CUDA context."""
    if importlib.util.find_spec("torch") is None:
        return 0
    import torch

    return torch.cuda.device_count()
