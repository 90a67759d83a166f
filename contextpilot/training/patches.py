"""Every run-time patch of verl and vLLM, each with its reason.

Importing this module changes nothing: a patch is applied by calling it. Everything else extends verl by subclassing.
The libraries are imported late, since not every process has all of them.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

# A rollout back end's replica, which starts its server, and the class through which a rank sends it weights.
_REPLICAS = {
    "vllm": "contextpilot.training.servers.vllm_server.EntropyReplica",
    "embedded": "contextpilot.training.cpu.server.EmbeddedReplica",
}
_WEIGHT_SENDERS = {
    "vllm": "contextpilot.training.servers.vllm_sender.VllmSender",
    "embedded": "contextpilot.training.cpu.server.WeightSender",
}


def use_our_replicas(back_end: str) -> None:
    """Make verl start our rollout servers. Much in verl depends on the name "vllm", so ours takes that name."""
    from verl.utils.import_utils import load_class_from_fqn
    from verl.workers.rollout.replica import RolloutReplicaRegistry

    RolloutReplicaRegistry.register(back_end, lambda: load_class_from_fqn(_REPLICAS[back_end]))


def use_our_weight_senders() -> None:
    """Make a rank send its weights through our classes. verl's table of them has no public way in."""
    from verl.workers.rollout.base import _ROLLOUT_REGISTRY

    for back_end, sender in _WEIGHT_SENDERS.items():
        _ROLLOUT_REGISTRY[back_end, "async"] = sender


@cache
def keep_output_layer_in_root_group() -> None:
    """Shard an untied output layer together with the root module, as a tied one is.

    verl gives it an FSDP2 group of its own, which is gathered only when the layer is called. But verl's fused kernel
    and our packed scoring read its weight without calling it.
    """
    from verl.utils import fsdp_utils

    verls_targets = fsdp_utils._select_fsdp2_wrap_targets

    def targets(model: Any, layer_names: Any) -> list[Any]:
        return [module for module in verls_targets(model, layer_names) if module is not model.get_output_embeddings()]

    fsdp_utils._select_fsdp2_wrap_targets = targets


@cache
def cut_micro_batches_with(cut: Callable[..., Any]) -> None:
    """Let `cut` divide a batch into micro-batches, since verl's engine calls a function for that and no method.

    Where `cut` returns None, verl divides the batch as usual.
    """
    from verl.workers.engine.fsdp import transformer_impl

    verls_cut = transformer_impl.prepare_micro_batches

    def prepare_micro_batches(data: Any, dp_group: Any = None, **options: Any) -> Any:
        return cut(data, dp_group) or verls_cut(data, dp_group, **options)

    transformer_impl.prepare_micro_batches = prepare_micro_batches


def let_forward_run_a_scorer(model: Any) -> None:
    """Make `model(scorer=f)` return `f(model)`. FSDP gathers the root's weights only around a call of the model."""
    verls_forward = model.forward

    def forward(*arguments: Any, scorer: Any = None, **options: Any) -> Any:
        return tuple(scorer(model)) if scorer else verls_forward(*arguments, **options)

    model.forward = forward


def log_wandb_through(tracking: Any, stand_in: Any) -> Any:
    """Put `stand_in` in wandb's place among the back ends of verl's `Tracking`, which has no hook for what it logs.

    Returns wandb, or None if it is not in use or was already replaced.
    """
    wandb = tracking.logger.get("wandb")
    if wandb is None or wandb is stand_in:
        return None
    tracking.logger["wandb"] = stand_in
    return wandb


def stage_sft_checkpoints(trainer: Any, staging_folder: str, publish: Callable[[int], None]) -> None:
    """Make verl's SFT trainer save into `staging_folder`, and then call `publish(step)`.

    Left alone, it deletes the previous checkpoint before it has named the new one.
    """
    handler = trainer.ckpt_handler
    verls_save = handler.save_checkpoint

    def save_checkpoint(step: int) -> None:
        verls_save(step)
        publish(step)

    handler.default_local_dir = staging_folder
    handler.max_ckpt_to_keep = None
    handler.save_checkpoint = save_checkpoint


def resume_sft_at_start_of_epoch(trainer: Any) -> None:
    """Keep a resume at the end of an epoch from skipping the next: verl's loader would begin that one at its end."""
    if trainer.resume_global_step % trainer.steps_per_epoch == 0:
        trainer.train_dataloader.next_iter_state = None


def hook_sft_steps(trainer: Any, before: Callable[[Any], None], after: Callable[[dict[str, Any]], None]) -> None:
    """Call `before(batch)` and `after(metrics)` around each step of verl's SFT trainer, whose loop has no hooks."""
    from verl.utils import tensordict_utils

    verls_step = trainer.training_client.train_batch

    def train_batch(data: Any) -> Any:
        before(data)
        output = verls_step(data=data)
        after(tensordict_utils.get(output, "metrics"))
        return output

    trainer.training_client.train_batch = train_batch


def keep_vllms_cpu_weights() -> None:
    """Make vLLM's CPU build multiply by the weights themselves. It would repack and empty them, which fails a sync."""
    import torch
    from vllm.model_executor.layers import utils

    def use_plain_linear(layer: Any, remove_weight: bool) -> None:
        layer.cpu_linear = torch.nn.functional.linear

    utils.dispatch_cpu_unquantized_gemm = use_plain_linear
