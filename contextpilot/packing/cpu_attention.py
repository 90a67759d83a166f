"""Attention over a pack on CPUs, where flex attention has no backward pass and a dense mask is quadratic.

A stretch's keys are seen by one contiguous run of queries, so each needs only causal calls of torch's flash kernel,
with no copy and no mask. The calls' softmaxes are then joined by their log-sum-exps.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch

from contextpilot.packing.pack import Pack

# `scaled_dot_product_attention` calls these, but keeps the log-sum-exp to itself.
_FORWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
_BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
# Subtrees this small share one masked call, which costs less than a call for each of their stretches.
_MASKED_TOKENS = 128
# The kernel works on 512 keys at a time, and within those computes the pairs that causality then masks.
_CAUSAL_KEYS = 192
_MOST_PIECES = 4  # In a long stretch those pairs are too few to pay for more joins.


class _Block(NamedTuple):
    queries: slice
    keys: slice
    causal: bool
    mask: torch.Tensor | None


class CpuAttention:
    def __init__(self, pack: Pack, places: torch.Tensor | None = None) -> None:
        """With `places`, ascending, it takes the queries at those alone."""
        ends, spans = pack.ends, _spans(pack)
        if places is None:
            self._blocks = [_causal_block(*piece, ends) for span in spans for piece in _pieces(*span)]
        else:
            self._blocks = [block for span in spans if (block := _sparse_block(*span, ends, places))]

    def __call__(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float | None) -> Any:
        return _Attention.apply(query.to(value.dtype), key.to(value.dtype), value, self._blocks, scale)


def _spans(pack: Pack) -> list[tuple[slice, slice]]:
    """The queries and the keys of each call."""
    spans: list[tuple[slice, slice]] = []
    for start, stop, end in pack.stretches:
        queries, keys = spans[-1] if spans else (slice(0, 0), slice(0, 0))
        if start < keys.stop:
            continue
        if end - start > _MASKED_TOKENS:
            spans.append((slice(start, end), slice(start, stop)))
        elif spans and queries == keys and end - keys.start <= _MASKED_TOKENS:
            spans[-1] = (slice(keys.start, end),) * 2
        else:
            spans.append((slice(start, end),) * 2)
    return spans


def _pieces(queries: slice, keys: slice) -> list[tuple[slice, slice]]:
    length = keys.stop - keys.start
    count = min(_MOST_PIECES, max(1, round(length / _CAUSAL_KEYS)))
    bounds = [keys.start + length * piece // count for piece in range(count + 1)]
    return [(slice(start, queries.stop), slice(start, stop)) for start, stop in pairwise(bounds)]


def _causal_block(queries: slice, keys: slice, ends: torch.Tensor) -> _Block:
    if int(ends[keys].min()) == queries.stop:
        return _Block(queries, keys, True, None)
    return _Block(queries, keys, True, torch.arange(queries.start, queries.stop)[:, None] < ends[keys])


def _sparse_block(queries: slice, keys: slice, ends: torch.Tensor, places: torch.Tensor) -> _Block | None:
    chosen = slice(*torch.searchsorted(places, torch.tensor([queries.start, queries.stop])).tolist())
    asking = places[chosen, None]
    sees = (torch.arange(keys.start, keys.stop) <= asking) & (asking < ends[keys])
    return _Block(chosen, keys, False, sees) if len(asking) else None


def _options(block: _Block, query: torch.Tensor, scale: float | None) -> dict[str, Any]:
    mask = None if block.mask is None else torch.where(block.mask, 0.0, -torch.inf).to(query.dtype)
    return {"dropout_p": 0.0, "is_causal": block.causal, "attn_mask": mask, "scale": scale}


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Any, key: Any, value: Any, blocks: Sequence[_Block], scale: float | None) -> Any:
        _, heads, tokens, size = query.shape
        exact = torch.promote_types(query.dtype, torch.float32)
        output = query.new_zeros(1, tokens, heads, size, dtype=exact).transpose(1, 2)
        total = query.new_full((1, tokens, heads), -torch.inf, dtype=exact).transpose(1, 2)
        for block in blocks:
            queries, keys = block.queries, block.keys
            states = (query[:, :, queries], key[:, :, keys], value[:, :, keys])
            part, weight = _FORWARD(*states, **_options(block, query, scale))
            so_far = total[:, :, queries]
            output[:, :, queries].lerp_(part.to(exact), (weight - so_far).sigmoid_()[..., None])
            so_far.copy_(torch.logaddexp(so_far, weight))
        output = output.to(query.dtype)
        ctx.save_for_backward(query, key, value, output, total)
        ctx.blocks, ctx.scale = blocks, scale
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, incoming: Any) -> Any:
        query, key, value, output, total = ctx.saved_tensors
        gradients = [torch.zeros_like(states, dtype=total.dtype) for states in (query, key, value)]
        for block in ctx.blocks:
            queries, keys = block.queries, block.keys
            # Given the joined output and log-sum-exp, the kernel returns exactly this block's share.
            states = (query[:, :, queries], key[:, :, keys], value[:, :, keys])
            joined = (output[:, :, queries], total[:, :, queries])
            parts = _BACKWARD(incoming[:, :, queries], *states, *joined, **_options(block, query, ctx.scale))
            for gradient, span, part in zip(gradients, (queries, keys, keys), parts, strict=True):
                gradient[:, :, span].add_(part)
        return *(gradient.to(query.dtype) for gradient in gradients), None, None
