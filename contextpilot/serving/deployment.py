"""What is served and how, once the preset has filled in what the settings leave open."""

import importlib.util
from dataclasses import dataclass

from contextpilot.errors import UserError
from contextpilot.files import expand_home
from contextpilot.settings import Settings
from contextpilot.settings.policy import ServeSettings

_TENSOR_PARALLEL = 4


@dataclass(frozen=True)
class Preset:
    model: str
    window: int
    tensor_parallel: int


PRESETS = {
    "qwen3-8b": Preset("Qwen/Qwen3-8B", window=40960, tensor_parallel=2),
    "qwen3-14b": Preset("Qwen/Qwen3-14B", window=40960, tensor_parallel=4),
}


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


def make_plan(settings: Settings) -> Deployment:
    serve = settings.serve
    preset = _find_preset(serve.preset) if serve.preset else None
    model = serve.model or (preset and preset.model)
    if not model:
        raise UserError(
            "No policy is named. Set POLICY_BASE_URL and POLICY_MODEL for a server that is running, or MODEL_PATH "
            f"or MODEL_PRESET ({', '.join(PRESETS)}) for a model that the run is to serve."
        )
    return Deployment(
        model=full_name(model),
        window=serve.max_model_len or (preset.window if preset else None),
        tensor_parallel=serve.tensor_parallel or (preset.tensor_parallel if preset else _TENSOR_PARALLEL),
        replicas=serve.data_parallel or serve.nodes,
        nodes=serve.nodes,
    )


def full_name(name: str) -> str:
    """A folder's name whatever the working directory, or a Hub id as it is."""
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


def _find_preset(name: str) -> Preset:
    if name.lower() not in PRESETS:
        raise UserError(f"MODEL_PRESET={name} is unknown. The presets are {', '.join(PRESETS)}.")
    return PRESETS[name.lower()]
