"""Changes of settings that would make a run fit. Each is planned anew before it is named."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

from contextpilot.planning.memory import GIB, peak_bytes, sync_bytes
from contextpilot.planning.run import ACTOR, MODEL, REF, ROLLOUT, PlannedRun, read_run

Overrides = dict[str, Any]
_BUDGET = f"{ACTOR}.ppo_max_token_len_per_gpu"
_NODE_GPUS, _NODE_COUNTS = 8, (2, 3, 4, 6, 8, 16, 32, 64)
_SHORTEST_ROW, _ROW_STEP = 8192, 2048


@dataclass(frozen=True)
class Change:
    description: str
    overrides: list[str]
    peak_gib: float


def changes_that_fit(values: Mapping[str, Any], run: PlannedRun, limit_gib: float) -> list[Change]:
    """The mildest change of each kind that is enough alone. If none is, pairs of kinds, and then triples."""
    options = _options(run)
    for count in (1, 2, 3):
        found = []
        for kinds in combinations(options, count):
            for chosen in product(*(options[kind] for kind in kinds)):
                overrides = {key: value for part in chosen for key, value in part.items()}
                changed = read_run(overridden(values, overrides), run.shape)
                peak_gib = peak_bytes(changed) / GIB
                if max(peak_gib, sync_bytes(changed) / GIB) <= limit_gib:
                    arguments = [f"{key}={str(value).lower()}" for key, value in overrides.items()]
                    found.append(Change(" and ".join(kinds), arguments, round(peak_gib, 1)))
                    break
        if found:
            return found
    return []


def _options(run: PlannedRun) -> dict[str, Sequence[Overrides]]:
    """Each kind of change that applies to this run, with its degrees from the mildest on."""
    budgets = {
        _BUDGET: run.token_budget,
        f"{ROLLOUT}.log_prob_max_token_len_per_gpu": run.old_token_budget,
        f"{REF}.log_prob_max_token_len_per_gpu": run.ref_token_budget,
    }
    smaller = {key: run.longest_row for key, tokens in budgets.items() if tokens > run.longest_row}
    if not run.dynamic_batches:
        smaller = {f"{ACTOR}.ppo_micro_batch_size_per_gpu": 1}
    checkpointing = {f"{MODEL}.enable_gradient_checkpointing": True}
    options: dict[str, Sequence[Overrides]] = {
        "gradient checkpointing": [] if run.gradient_checkpointing else [checkpointing],
        "logits in slices": [] if run.fused_logits else [{f"{MODEL}.use_fused_kernels": True}],
        "smaller micro-batches": [smaller] if smaller else [],
        "more GPUs": list(_more_gpus(run)),
        "LoRA": [] if run.lora_rank else [{f"{MODEL}.lora_rank": 32}],
        "shorter prompts": list(_shorter_prompts(run)),
    }
    return {kind: degrees for kind, degrees in options.items() if degrees}


def _more_gpus(run: PlannedRun) -> Iterator[Overrides]:
    full_node = max(_NODE_GPUS, run.gpus_per_node)
    for gpus in range(run.gpus_per_node + 1, full_node + 1):
        if run.nodes * gpus % run.tensor_parallel == 0:
            yield {"trainer.n_gpus_per_node": gpus}
    for nodes in _NODE_COUNTS:
        if nodes > run.nodes and nodes * full_node % run.tensor_parallel == 0:
            yield {"trainer.n_gpus_per_node": full_node, "trainer.nnodes": nodes}


def _shorter_prompts(run: PlannedRun) -> Iterator[Overrides]:
    limits = run.limits
    for row in reversed(range(max(_SHORTEST_ROW, 2 * limits.turn_tokens), run.longest_row, _ROW_STEP)):
        stop = min(limits.stop_tokens, row - limits.turn_tokens)
        overrides = {
            "contextpilot.limits.stop_tokens": stop,
            "contextpilot.limits.cleanup_tokens": max(1, stop * limits.cleanup_tokens // limits.stop_tokens),
            _BUDGET: row,
        }
        # A trained cleanup turn's row may fill the window.
        yield overrides | ({"contextpilot.limits.context_tokens": row} if run.train_on_cleanup else {})


def overridden(values: Mapping[str, Any], overrides: Overrides) -> dict[str, Any]:
    """A copy of a nested configuration with these dotted keys set."""
    changed = dict(values)
    for key, value in overrides.items():
        name, _, rest = key.partition(".")
        changed[name] = overridden(changed[name], {rest: value}) if rest else value
    return changed
