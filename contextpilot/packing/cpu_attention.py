"""Attention over a pack on CPUs, where flex attention has no backward pass and a dense mask is quadratic.

A stretch's keys are seen by one contiguous run of queries, so each needs only causal calls of torch's flash kernel,
with no copy and no mask. The calls' softmaxes are then joined by their log-sum-exps.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from contextpilot.packing.pack import Pack

# `scaled_dot_product_attention` calls these, but keeps the log-sum-exp to itself.
_FORWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
_BACKWARD = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
# Subtrees this small share one masked call, which costs less than a call for each of their stretches.
_MASKED_TOKENS = 128


class _Block(NamedTuple):
    """One causal call of the kernel."""

    queries: slice
    keys: slice
    mask: torch.Tensor | None


class CpuAttention:
    def __init__(self, pack: Pack) -> None:
        ends = pack.ends
        self._blocks = [_block(queries, keys, ends) for queries, keys in _spans(pack)]

    def __call__(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float | None) -> Any:
        return _Attention.apply(query.to(value.dtype), key.to(value.dtype), value, self._blocks, scale)


def _spans(pack: Pack) -> list[tuple[slice, slice]]:
    """The (queries, keys) ranges that cover a pack: one for each stretch, or for a run of small subtrees."""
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


def _block(queries: slice, keys: slice, ends: torch.Tensor) -> _Block:
    if int(ends[keys].min()) == queries.stop:
        return _Block(queries, keys, None)
    return _Block(queries, keys, torch.arange(queries.start, queries.stop)[:, None] < ends[keys])


def _options(block: _Block, query: torch.Tensor, scale: float | None) -> dict[str, Any]:
    mask = None if block.mask is None else torch.where(block.mask, 0.0, -torch.inf).to(query.dtype)
    return {"dropout_p": 0.0, "is_causal": True, "attn_mask": mask, "scale": scale}


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Any, key: Any, value: Any, blocks: Sequence[_Block], scale: float | None) -> Any:
        _, heads, tokens, size = query.shape
        precise = torch.promote_types(query.dtype, torch.float32)
        output = query.new_zeros(1, tokens, heads, size, dtype=precise).transpose(1, 2)
        log_sum = query.new_full((1, tokens, heads), -torch.inf, dtype=precise).transpose(1, 2)
        for block in blocks:
            queries, keys = block.queries, block.keys
            states = (query[:, :, queries], key[:, :, keys], value[:, :, keys])
            part, part_log_sum = _FORWARD(*states, **_options(block, query, scale))
            so_far = log_sum[:, :, queries]
            output[:, :, queries].lerp_(part.to(precise), (part_log_sum - so_far).sigmoid_()[..., None])
            so_far.copy_(torch.logaddexp(so_far, part_log_sum))
        output = output.to(query.dtype)
        ctx.save_for_backward(query, key, value, output, log_sum)
        ctx.blocks, ctx.scale = blocks, scale
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_output: Any) -> Any:
        query, key, value, output, log_sum = ctx.saved_tensors
        gradients = [torch.zeros_like(states, dtype=log_sum.dtype) for states in (query, key, value)]
        for block in ctx.blocks:
            queries, keys = block.queries, block.keys
            # Given the joined output and log-sum-exp, the kernel returns exactly this block's share.
            states = (query[:, :, queries], key[:, :, keys], value[:, :, keys])
            joined = (output[:, :, queries], log_sum[:, :, queries])
            parts = _BACKWARD(grad_output[:, :, queries], *states, *joined, **_options(block, query, ctx.scale))
            for gradient, span, part in zip(gradients, (queries, keys, keys), parts, strict=True):
                gradient[:, :, span].add_(part)
        return *(gradient.to(query.dtype) for gradient in gradients), None, None
