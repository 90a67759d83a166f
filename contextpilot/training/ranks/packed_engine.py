"""Imported by each training rank: verl's FSDP engine, which scores in packs a batch that carries `PACKED`.

Any other batch takes verl's own path. Loss, gradient accumulation and the optimizer are verl's on both.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from verl.utils import tensordict_utils
from verl.utils.device import get_device_id
from verl.workers.engine import EngineRegistry, FSDPEngineWithLMHead
from verl.workers.engine.fsdp import transformer_impl

from contextpilot.packing.pack import Pack
from contextpilot.packing.prefixes import Order, TokenRow, cut_further, cut_packs
from contextpilot.packing.scorer import score
from contextpilot.training.ranks import output_layer  # noqa: F401 - a pack reads that layer's weight too
from contextpilot.training.ranks.packing import PACKED

_verls_micro_batches = transformer_impl.prepare_micro_batches


@EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cuda", vendor="nvidia")
class PackedEngine(FSDPEngineWithLMHead):
    def initialize(self) -> None:
        super().initialize()
        # FSDP gathers the last norm and the output layer only around a call of the whole model.
        self.module.forward = partial(_forward, self.module, self.module.forward)

    def prepare_model_inputs(self, micro_batch: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        if not (logit_tokens := _option(micro_batch, PACKED)):
            return super().prepare_model_inputs(micro_batch)
        rows = _rows(micro_batch)
        scorer = partial(
            score,
            pack=Pack.of(rows),
            temperature=_option(micro_batch, "temperature"),
            logit_tokens=logit_tokens,
            entropy=bool(_option(micro_batch, "calculate_entropy")),
        )
        return {"scorer": scorer}, {"rows": rows}

    def prepare_model_outputs(
        self, output: Any, output_args: dict[str, Any], micro_batch: Any, logits_processor_func: Any
    ) -> dict[str, Any]:
        if not _option(micro_batch, PACKED):
            return super().prepare_model_outputs(output, output_args, micro_batch, logits_processor_func)
        # verl wants a figure at each position of each row, for the token after it, and reads only the trained ones.
        offsets = micro_batch["input_ids"].offsets()
        starts = offsets[:-1].tolist()
        places = torch.cat([row.trained - 1 + start for row, start in zip(output_args["rows"], starts, strict=True)])

        def by_position(figures: torch.Tensor) -> torch.Tensor:
            values = figures.new_zeros(int(offsets[-1])).index_copy(0, places.to(figures.device), figures)
            return torch.nested.nested_tensor_from_jagged(values, offsets)

        named = zip(("log_probs", "entropy"), output, strict=True)
        return {name: by_position(figures) for name, figures in named if figures is not None}


def _forward(model: Any, verls_forward: Callable[..., Any], *arguments: Any, scorer: Any = None, **options: Any) -> Any:
    return tuple(scorer(model)) if scorer else verls_forward(*arguments, **options)


def _option(data: Any, name: str) -> Any:
    return tensordict_utils.get_non_tensor_data(data, name, default=None)


def _rows(data: Any) -> list[TokenRow]:
    token_ids, masks = (
        data[name].values().cpu().split(data[name].offsets().diff().tolist()) for name in ("input_ids", "loss_mask")
    )
    return list(map(TokenRow.of, token_ids, masks))


def _micro_batches(data: Any, dp_group: Any = None, **options: Any) -> tuple[list[Any], list[list[int]]]:
    """A micro-batch is a pack, so verl's token budget counts distinct tokens."""
    if not _option(data, PACKED):
        return _verls_micro_batches(data, dp_group, **options)
    order = Order.of([row.inputs for row in _rows(data)])
    packs = cut_packs(order, _option(data, "max_token_len_per_gpu"))
    count = torch.tensor(len(packs), device=get_device_id())
    torch.distributed.all_reduce(count, torch.distributed.ReduceOp.MAX, dp_group)
    rows = [order.rows[pack.start : pack.stop] for pack in cut_further(order, packs, int(count))]
    return [tensordict_utils.index_select_tensor_dict(data, chosen) for chosen in rows], rows


transformer_impl.prepare_micro_batches = _micro_batches
