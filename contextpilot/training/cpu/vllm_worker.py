"""What vLLM's CPU build needs in order to take new weights."""

from typing import Any

from verl.workers.rollout.vllm_rollout.utils import vLLMColocateWorkerExtension

from contextpilot.training import patches


class CpuWorkerExtension(vLLMColocateWorkerExtension):
    """vLLM mixes this into its worker, and so runs `__new__` before it loads the model."""

    def __new__(cls, **options: Any) -> Any:
        patches.keep_vllms_cpu_weights()
        return super().__new__(cls, **options)

    def update_weights_from_ipc(self, *args: Any, **kwargs: Any) -> Any:
        """Take new weights, and raise the first error if that fails."""
        try:
            return super().update_weights_from_ipc(*args, **kwargs)
        except BufferError as error:
            # After a failure, views of the shared memory are still alive, so verl fails again as it closes it.
            raise error.__context__ or error from None
