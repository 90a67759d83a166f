"""A run's plan, and preflight's check of it against the real GPU."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from omegaconf import DictConfig

from contextpilot.errors import UserError
from contextpilot.planning import memory, timing
from contextpilot.planning.changes import Change, changes_that_fit
from contextpilot.planning.memory import GIB
from contextpilot.planning.run import ACTOR, ROLLOUT, PlannedRun, read_run
from contextpilot.planning.shape import read_shape
from contextpilot.settings.loading.compose import resolved

logger = logging.getLogger(__name__)

ALLOWANCE_GIB = 5
"""GPU memory that is no tensor of the rank's: CUDA contexts, NCCL's buffers, fragmentation and a sleeping vLLM."""


@dataclass(frozen=True)
class Plan:
    """What `contextpilot plan --json` prints. docs/planning.md describes the fields."""

    parameters: int
    trained_parameters: int
    ranks: int
    micro_batch_tokens: int
    gpu_gib: float
    peak_gib: float
    allowance_gib: float
    fits: bool
    host_gib: float
    kv_cache_gib: float
    kv_cache_tokens: int
    checkpoint_gib: float
    step_minutes: float
    phase_seconds: dict[str, int]
    steps: int | None
    run_hours: float | None
    basis: dict[str, Literal["computed", "estimated"]]
    changes: list[Change]
    warnings: list[str]
    step_minutes_by_speed: dict[str, float] = field(default_factory=dict)


def make_plan(values: Mapping[str, Any], gpu_gib: float) -> Plan:
    """Plan a resolved `train` configuration for GPUs with this much memory each."""
    run = _read(values)
    peak_gib = round(memory.peak_bytes(run) / GIB, 2)
    limit_gib = gpu_gib - ALLOWANCE_GIB
    cache_bytes, cache_tokens = memory.kv_cache(run, gpu_gib * GIB)
    phases = timing.step_seconds(run)
    step_minutes = sum(phases.values()) / 60
    return Plan(
        parameters=run.parameters,
        trained_parameters=run.trained_parameters,
        ranks=run.ranks,
        micro_batch_tokens=run.update_tokens,
        gpu_gib=gpu_gib,
        peak_gib=peak_gib,
        allowance_gib=ALLOWANCE_GIB,
        fits=peak_gib <= limit_gib,
        host_gib=round(memory.host_bytes(run) / GIB, 2),
        kv_cache_gib=round(cache_bytes / GIB, 2),
        kv_cache_tokens=cache_tokens,
        checkpoint_gib=round(memory.checkpoint_bytes(run) / GIB, 2),
        step_minutes=round(step_minutes, 1),
        phase_seconds={phase: round(seconds) for phase, seconds in phases.items()},
        steps=run.steps,
        run_hours=round(run.steps * step_minutes / 60, 1) if run.steps else None,
        basis={
            "peak_gib": "computed" if memory.is_traced(run) else "estimated",
            "allowance_gib": "estimated",
            "host_gib": "computed",
            "kv_cache_gib": "estimated",
            "kv_cache_tokens": "estimated",
            "checkpoint_gib": "computed",
            "step_minutes": "estimated",
            "run_hours": "estimated",
        },
        changes=[] if peak_gib <= limit_gib else changes_that_fit(values, run, limit_gib),
        warnings=_budget_warnings(run) + _vllm_warnings(run, gpu_gib),
    )


def with_speeds(plan: Plan, by_speed: Mapping[str, Mapping[str, Any]]) -> Plan:
    """Add a step's minutes for each of these resolved configurations, which differ in their `speed`."""
    phases = {speed: timing.step_seconds(_read(values)) for speed, values in by_speed.items()}
    minutes = {speed: round(sum(seconds.values()) / 60, 1) for speed, seconds in phases.items()}
    return replace(plan, step_minutes_by_speed=minutes, basis=plan.basis | {"step_minutes_by_speed": "estimated"})


def check_gpu_memory(config: DictConfig) -> None:
    """Preflight's check: hold the plan against this machine's first GPU, if it has one."""
    import torch

    if config.contextpilot.training.check_memory and torch.cuda.is_available():
        check_fit(resolved(config), torch.cuda.get_device_properties(0).total_memory / GIB)


def check_fit(values: Mapping[str, Any], gpu_gib: float) -> None:
    """Refuse a run that cannot fit however short its rows are, and warn of one that full micro-batches overflow."""
    try:
        run = _read(values)
    except UserError as error:  # Such a model may train all the same, and other checks name a bad setting.
        logger.warning("The run's GPU memory is not checked. %s", error)
        return
    plan = make_plan(values, gpu_gib)
    for warning in _vllm_warnings(run, gpu_gib):
        logger.warning("%s", warning)
    if plan.fits:
        return
    changes = [f"{change.description} ({' '.join(change.overrides)})" for change in plan.changes]
    problem = (
        f"A rank's tensors take {plan.peak_gib:.1f} GiB with micro-batches of {plan.micro_batch_tokens} tokens, and "
        f"CUDA up to {ALLOWANCE_GIB} more, but a GPU has {gpu_gib:.1f}."
    )
    if changes:
        problem += f" The run would fit with {'; or with '.join(changes)}."
    if memory.is_traced(run) and memory.update_bytes(run, tokens=1) > gpu_gib * GIB:
        raise UserError(f"{problem} To launch all the same, set contextpilot.training.check_memory=false.")
    logger.warning("The run may run out of GPU memory. %s", problem)


def _read(values: Mapping[str, Any]) -> PlannedRun:
    if values["trainer"]["device"] != "cuda":
        raise UserError(f"Only a run on GPUs can be planned, and this one has device={values['trainer']['device']}.")
    model = values["actor_rollout_ref"]["model"]
    shape = read_shape(str(model["hf_config_path"] or model["path"]), model["override_config"] or {})
    return read_run(values, shape)


def _budget_warnings(run: PlannedRun) -> list[str]:
    if not run.dynamic_batches or run.token_budget * run.sequence_parallel >= run.longest_row:
        return []
    return [
        f"A row may have {run.longest_row} tokens, more than {ACTOR}.ppo_max_token_len_per_gpu, so `train` would "
        "refuse the run. Lower contextpilot.limits.stop_tokens instead: the budget follows it."
    ]


def _vllm_warnings(run: PlannedRun, gpu_gib: float) -> list[str]:
    """What would starve vLLM or collide with it. `fits` is about training alone."""
    warnings = []
    _, held = memory.kv_cache(run, gpu_gib * GIB)
    wanted = run.queries_per_replica * max(run.initial_rollouts, run.extra_rollouts) * timing.mean_row_tokens(run)
    remedy = "Raise GPU_MEMORY_UTILIZATION or TENSOR_MODEL_PARALLEL_SIZE"
    if held < run.limits.context_tokens:
        warnings.append(
            f"The KV cache would hold about {held:,} tokens, and vLLM does not start with less than one window of "
            f"{run.limits.context_tokens:,}. {remedy}."
        )
    elif held < wanted:
        warnings.append(
            f"The KV cache is tight: a replica would hold about {held:,} tokens and its rollouts need {wanted:,}, so "
            f"prefixes would be computed again and steps take longer. {remedy}, or lower TRAIN_BATCH_SIZE."
        )
    sync_gib = memory.sync_bytes(run) / GIB
    if run.lora_rank and sync_gib + ALLOWANCE_GIB > gpu_gib:
        warnings.append(
            f"A weight sync would run out of memory: under LoRA it holds a rank's shard beside vLLM's weights, "
            f"{sync_gib:.0f} GiB in all. Use more GPUs, with a higher TENSOR_MODEL_PARALLEL_SIZE."
        )
    vllm_gib = run.gpu_memory_utilization * gpu_gib
    resident_gib = memory.resident_bytes(run) / GIB
    if resident_gib and vllm_gib + resident_gib + ALLOWANCE_GIB > gpu_gib:
        warnings.append(
            f"vLLM takes {vllm_gib:.0f} GiB, which leaves no room for the {resident_gib:.0f} that a rank keeps "
            f"meanwhile. Turn on {ACTOR}.fsdp_config.param_offload and optimizer_offload."
        )
    if not run.vllm_sleeps and vllm_gib + memory.peak_bytes(run) / GIB + ALLOWANCE_GIB > gpu_gib:
        warnings.append(
            f"With {ROLLOUT}.free_cache_engine=false or enable_sleep_mode=false, vLLM keeps its {vllm_gib:.0f} GiB "
            "during the update, which then has no room."
        )
    return warnings
