"""What vLLM's CPU build needs in order to take new weights."""

from typing import Any

from verl.workers.rollout.vllm_rollout.utils import vLLMColocateWorkerExtension

from contextpilot.training import patches


class CpuWorkerExtension(vLLMColocateWorkerExtension):
    """vLLM mixes this into its worker, and so runs `__new__` before it loads the model."""

    def __new__(cls, **options: Any) -> Any:
        patches.keep_vllms_cpu_weights()
        return super().__new__(cls, **options)
