"""Attention over a pack on GPUs: torch's block-sparse flex attention."""

import functools
from typing import Any

import torch
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from contextpilot.packing.pack import Pack

BLOCK = 128


class FlexAttention:
    def __init__(self, pack: Pack, device: torch.device) -> None:
        self._mask = block_mask(pack.ends.to(device))

    def __call__(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float | None) -> Any:
        states = (query.to(value.dtype), key.to(value.dtype), value)
        # A pack of a new size may recompile. Past the limit, torch would fall back to dense scores.
        with torch._dynamo.config.patch(recompile_limit=64):
            return _compiled()(*states, block_mask=self._mask, scale=scale, enable_gqa=True)


@functools.cache
def _compiled() -> Any:
    return torch.compile(flex_attention, fullgraph=True)


def block_mask(ends: torch.Tensor) -> Any:
    """A pack's block mask, from each block's least and greatest end: `create_block_mask` tests all token pairs."""
    tokens = len(ends)
    padded = torch.nn.functional.pad(ends, (0, -tokens % BLOCK))
    least, greatest = padded.view(-1, BLOCK).aminmax(dim=1)
    key_starts = torch.arange(0, tokens, BLOCK, device=ends.device)
    query_starts = key_starts[:, None]
    seen = (key_starts <= query_starts) & (query_starts < greatest)
    whole = (key_starts < query_starts) & (query_starts + BLOCK <= least)

    def sees(_batch: Any, _head: Any, query: Any, key: Any) -> Any:
        return (key <= query) & (query < padded[key])

    return BlockMask.from_kv_blocks(
        *_listed(seen & ~whole), *_listed(whole), BLOCK_SIZE=BLOCK, mask_mod=sees, seq_lengths=(tokens, tokens)
    )


def _listed(blocks: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For each block of queries: the count of key blocks that are set, and all key indices with those first."""
    flags = blocks.int()[None, None]
    return flags.sum(-1).int(), flags.argsort(dim=-1, descending=True, stable=True).int()
