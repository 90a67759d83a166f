"""A rank's side of the weight sync with vLLM."""

from typing import Any

from verl.workers.rollout.vllm_rollout import ServerAdapter

from contextpilot.training.cluster.leftovers import sync_socket_id


class VllmSender(ServerAdapter):
    """verl's sender, on a socket that no other run uses. `EntropyServer` gives the receiver the same name."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        start, replica, end = self.zmq_handle.partition("-replica-")  # type: ignore[has-type]
        self.zmq_handle = f"{start.rpartition('-')[0]}-{sync_socket_id()}{replica}{end}"
