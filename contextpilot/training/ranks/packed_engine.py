"""verl's FSDP engine, extended to score a batch in packs if it carries the `PACKED` key.

Any other batch takes verl's own path. Loss, gradient accumulation and the optimizer are verl's on both.
"""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from verl.utils import tensordict_utils
from verl.utils.device import get_device_id
from verl.workers.engine import FSDPEngineWithLMHead

from contextpilot.packing.pack import Pack
from contextpilot.packing.prefixes import Order, TokenRow, cut_evenly, cut_packs
from contextpilot.packing.scorer import score
from contextpilot.packing.sizes import pack_size
from contextpilot.training import patches
from contextpilot.training.checkpoints.store import ADAPTER
from contextpilot.training.ranks.packing import ALONE, PACK_TOKENS, PACKED


class PackedEngine(FSDPEngineWithLMHead):
    def initialize(self) -> None:
        super().initialize()
        patches.let_forward_run_a_scorer(self.module)

    def save_checkpoint(self, local_path: str, *arguments: Any, **options: Any) -> None:
        """Also save a LoRA adapter's whole config. verl saves only its rank and alpha, and an export needs the rest."""
        super().save_checkpoint(local_path, *arguments, **options)
        if self.model_config.lora_rank > 0 and torch.distributed.get_rank() == 0:
            self.module.peft_config["default"].save_pretrained(str(Path(local_path) / ADAPTER))

    def load_checkpoint(self, *arguments: Any, **options: Any) -> None:
        """Also set the learning rate. verl restores the schedule alone, so one step would run at its first rate."""
        super().load_checkpoint(*arguments, **options)
        if self.lr_scheduler is not None:
            for group, rate in zip(self.optimizer.param_groups, self.lr_scheduler.get_last_lr(), strict=True):
                group["lr"] = rate

    def prepare_model_inputs(self, micro_batch: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        logit_tokens = _option(micro_batch, PACKED)
        if not logit_tokens:
            return super().prepare_model_inputs(micro_batch)
        rows = _rows(micro_batch)
        scorer = partial(
            score,
            pack=Pack.of(rows),
            temperature=_option(micro_batch, "temperature"),
            logit_tokens=logit_tokens,
            entropy=bool(_option(micro_batch, "calculate_entropy")),
            alone=bool(_option(micro_batch, ALONE)),
        )
        return {"scorer": scorer}, {"rows": rows}

    def prepare_model_outputs(
        self, output: Any, output_args: dict[str, Any], micro_batch: Any, logits_processor_func: Any
    ) -> dict[str, Any]:
        if not _option(micro_batch, PACKED):
            return super().prepare_model_outputs(output, output_args, micro_batch, logits_processor_func)
        # verl wants a value at each position of each row, for the token after it, and reads only the trained ones.
        offsets = micro_batch["input_ids"].offsets()
        starts = offsets[:-1].tolist()
        indices = torch.cat([row.trained - 1 + start for row, start in zip(output_args["rows"], starts, strict=True)])

        def by_position(scores: torch.Tensor) -> torch.Tensor:
            values = scores.new_zeros(int(offsets[-1])).index_copy(0, indices.to(scores.device), scores)
            return torch.nested.nested_tensor_from_jagged(values, offsets)

        named = zip(("log_probs", "entropy"), output, strict=True)
        return {name: by_position(scores) for name, scores in named if scores is not None}


def _option(data: Any, name: str) -> Any:
    return tensordict_utils.get_non_tensor_data(data, name, default=None)


def _rows(data: Any) -> list[TokenRow]:
    token_ids, masks = (
        data[name].values().cpu().split(data[name].offsets().diff().tolist()) for name in ("input_ids", "loss_mask")
    )
    return list(map(TokenRow.of, token_ids, masks))


def cut_into_packs(data: Any, dp_group: Any) -> tuple[list[Any], list[list[int]]] | None:
    """Return a packed batch's micro-batches, and the rows in each. The token budget then counts distinct tokens."""
    if not _option(data, PACKED):
        return None
    if _option(data, ALONE):  # Every rank has as many rows.
        alone = [[row] for row in range(len(data))]
        return [tensordict_utils.index_select_tensor_dict(data, chosen) for chosen in alone], alone
    order = Order.of([row.inputs for row in _rows(data)])
    budget = pack_size(_option(data, "max_token_len_per_gpu"), _option(data, PACK_TOKENS), max(order.lengths))
    packs = cut_packs(order, budget)
    if torch.distributed.get_world_size(dp_group) > 1:
        count = torch.tensor(len(packs), device=get_device_id())
        torch.distributed.all_reduce(count, torch.distributed.ReduceOp.MAX, dp_group)
        packs = cut_evenly(order, budget, int(count))
    rows = [order.rows[pack.start : pack.stop] for pack in packs]
    return [tensordict_utils.index_select_tensor_dict(data, chosen) for chosen in rows], rows
