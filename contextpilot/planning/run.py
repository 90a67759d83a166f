"""The settings that decide a run's cost, each read from its key in the composed configuration."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AliasPath, BaseModel, ConfigDict, Field, StrictInt, ValidationError

from contextpilot.errors import Problems, UserError
from contextpilot.packing.sizes import pack_size
from contextpilot.planning.shape import ModelShape, ModuleNames
from contextpilot.settings import Limits

MODEL, ACTOR, REF, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("model", "actor", "ref", "rollout"))
_FSDP = f"{ACTOR}.fsdp_config"

Count = Annotated[StrictInt, Field(gt=0)]
Precision = Literal["fp32", "float32", "bf16", "bfloat16", "fp16", "float16"]


def _key(key: str, default: Any = ..., **limits: Any) -> Any:
    return Field(default, validation_alias=AliasPath(*key.split(".")), **limits)


def bytes_of(precision: str) -> int:
    return 4 if precision.endswith("32") else 2


class PlannedRun(BaseModel):
    model_config = ConfigDict(frozen=True)

    shape: ModelShape
    nodes: Count = _key("trainer.nnodes")
    gpus_per_node: Count = _key("trainer.n_gpus_per_node")
    steps: Count | None = _key("trainer.total_training_steps")
    queries: Count = _key("data.train_batch_size")

    limits: Limits = _key("contextpilot.limits")
    train_on_cleanup: bool = _key("contextpilot.rollout.train_on_cleanup")
    initial_rollouts: Count = _key("contextpilot.rollout.initial")
    extra_rollouts: StrictInt = _key("contextpilot.rollout.extra", ge=0)
    row_budget: Count = _key("contextpilot.rollout.row_budget")
    packed: bool | None = _key("contextpilot.scoring.packed")
    pack_tokens: Count | None = _key("contextpilot.scoring.pack_tokens")
    forward_multiple: Count = _key("contextpilot.scoring.forward_multiple")
    old_logprobs: str = _key("contextpilot.scoring.old_logprobs")
    skip_silent_rows: bool = _key("contextpilot.scoring.skip_silent_rows")
    optimizer_steps: Count = _key("contextpilot.training.optimizer_steps")

    lora_rank: StrictInt = _key(f"{MODEL}.lora_rank", ge=0)
    lora_targets: ModuleNames = _key(f"{MODEL}.target_modules")
    lora_excluded: ModuleNames = _key(f"{MODEL}.exclude_modules")
    gradient_checkpointing: bool = _key(f"{MODEL}.enable_gradient_checkpointing")
    fused_logits: bool = _key(f"{MODEL}.use_fused_kernels")
    remove_padding: bool = _key(f"{MODEL}.use_remove_padding")
    activation_offload: bool = _key(f"{MODEL}.enable_activation_offload")
    liger: bool = _key(f"{MODEL}.use_liger")
    tiled_mlp: bool = _key(f"{MODEL}.tiled_mlp.enabled")

    dynamic_batches: bool = _key(f"{ACTOR}.use_dynamic_bsz")
    token_budget: Count = _key(f"{ACTOR}.ppo_max_token_len_per_gpu")
    micro_batch_rows: Count | None = _key(f"{ACTOR}.ppo_micro_batch_size_per_gpu")
    old_token_budget: Count = _key(f"{ROLLOUT}.log_prob_max_token_len_per_gpu")
    ref_token_budget: Count = _key(f"{REF}.log_prob_max_token_len_per_gpu")
    sequence_parallel: Count = _key(f"{ACTOR}.ulysses_sequence_parallel_size")
    epochs: Count = _key(f"{ACTOR}.ppo_epochs")
    kl_loss: bool = _key(f"{ACTOR}.use_kl_loss")
    optimizer: str = _key(f"{ACTOR}.optim.optimizer")
    optimizer_options: dict[str, Any] | None = _key(f"{ACTOR}.optim.override_optimizer_config")
    skip_old_pass: bool = _key("algorithm.rollout_correction.bypass_mode", False)
    saved: list[str] = _key(f"{ACTOR}.checkpoint.save_contents")
    save_lora_only: bool = _key(f"{ACTOR}.checkpoint.save_lora_only", False)

    fsdp_size: StrictInt = _key(f"{_FSDP}.fsdp_size")
    stored_precision: Precision = _key(f"{_FSDP}.model_dtype")
    # `auto` counts as bf16, which it is on a CPU with those instructions.
    compute_precision: Precision | Literal["auto"] = _key(f"{_FSDP}.mixed_precision.param_dtype", "bf16")
    ref_precision: Precision = _key(f"{REF}.fsdp_config.model_dtype")
    param_offload: bool = _key(f"{_FSDP}.param_offload")
    optimizer_offload: bool = _key(f"{_FSDP}.optimizer_offload")
    offload_policy: bool = _key(f"{_FSDP}.offload_policy")
    reshard: bool = _key(f"{_FSDP}.reshard_after_forward")
    defer_gradient_sync: bool = _key(f"{_FSDP}.use_no_sync_for_gradient_accumulation")

    tensor_parallel: Count = _key(f"{ROLLOUT}.tensor_model_parallel_size")
    gpu_memory_utilization: float = _key(f"{ROLLOUT}.gpu_memory_utilization", gt=0, le=1)
    free_cache_engine: bool = _key(f"{ROLLOUT}.free_cache_engine")
    enable_sleep_mode: bool = _key(f"{ROLLOUT}.enable_sleep_mode", default=True)

    @property
    def vllm_sleeps(self) -> bool:
        return self.free_cache_engine and self.enable_sleep_mode

    @property
    def ranks(self) -> int:
        return self.nodes * self.gpus_per_node

    @property
    def shards(self) -> int:
        """The ranks that share one copy of the weights."""
        return self.fsdp_size if 0 < self.fsdp_size < self.ranks else self.ranks

    @property
    def queries_per_replica(self) -> int:
        """The queries of the busiest vLLM replica, since a query stays on one."""
        return -(-self.queries * self.tensor_parallel // self.ranks)

    @property
    def longest_row(self) -> int:
        return self.limits.longest_row(self.train_on_cleanup)

    @property
    def update_tokens(self) -> int:
        """The most tokens of a micro-batch in the update."""
        if self.dynamic_batches:
            return self._within_pack_limit(self.token_budget)
        return (self.micro_batch_rows or 1) * self.longest_row // self.sequence_parallel

    @property
    def forward_tokens(self) -> int:
        """The most tokens of a micro-batch in a pass for log-probs."""
        if not self.dynamic_batches:
            return self.update_tokens
        budgets = [self.old_token_budget, self.ref_token_budget]
        if self.packed and self.token_budget in budgets:  # That pass has no budget of its own.
            budgets.append(self.forward_multiple * self.token_budget)
        return self._within_pack_limit(max(budgets))

    def _within_pack_limit(self, tokens: int) -> int:
        return pack_size(tokens, self.pack_tokens, self.longest_row) if self.packed else tokens

    @cached_property
    def adapter_parameters(self) -> int:
        if not self.lora_rank:
            return 0
        return self.shape.adapter_parameters(self.lora_rank, self.lora_targets, self.lora_excluded)

    @property
    def parameters(self) -> int:
        return self.shape.parameters + self.adapter_parameters

    @property
    def trained_parameters(self) -> int:
        return self.adapter_parameters if self.lora_rank else self.parameters


def read_run(values: Mapping[str, Any], shape: ModelShape) -> PlannedRun:
    """Pick a run's settings from a resolved configuration, and refuse those that describe no run."""
    try:
        run = PlannedRun.model_validate({**values, "shape": shape})
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, found['loc']))}: {found['msg']}." for found in error.errors()]
        raise Problems(problems) from error
    if run.ranks % run.tensor_parallel:
        raise UserError(
            f"The {run.ranks} GPUs (NNODES x GPUS_PER_NODE) do not divide into replicas of {run.tensor_parallel} "
            "(TENSOR_MODEL_PARALLEL_SIZE)."
        )
    if run.lora_rank and not run.adapter_parameters:
        raise UserError(f"{MODEL}.target_modules={run.lora_targets} leaves no module of a layer for LoRA to adapt.")
    return run
