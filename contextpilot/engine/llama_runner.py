"""The forward pass of Llama and Qwen models over all of a step's tokens at once, with no padding.

transformers' pass spends more on calls than a small model does on arithmetic, and cannot leave out the last
layer for tokens of which only the keys and values are wanted.
With weights in bf16, only the products with them are in bf16.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad

from contextpilot.engine.model_runner import ScheduledTokens
from contextpilot.engine.slot_attention import DecodeAttention, PrefillAttention

# In bf16, a CPU builds and keeps a kernel for each shape of a product, so the tokens are rounded up to few counts.
_BF16_MULTIPLE = 16


def is_llama_like(model: Any) -> bool:
    config = model.config
    return (
        type(model).__name__ in ("LlamaForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM")
        and "sliding_attention" not in getattr(config, "layer_types", ())
        # The other kinds change with the length of the sequence.
        and config.rope_parameters["rope_type"] in ("default", "linear", "llama3", "yarn")
    )


def _bf16_product(states: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    padded = pad(states.bfloat16(), (0, 0, 0, -len(states) % _BF16_MULTIPLE))
    return padded.mm(weight)[: len(states)]


class _MergedLinear:
    """Several layers as one product. Their parameters become views of it, so loading weights writes through."""

    def __init__(self, *layers: Any) -> None:
        sizes = [layer.out_features for layer in layers]
        self._weight = torch.cat([layer.weight.data for layer in layers]).T
        self._is_bf16 = self._weight.dtype == torch.bfloat16
        if not self._is_bf16:  # Each precision is fastest in its own layout.
            self._weight = self._weight.contiguous()
        for layer, weight in zip(layers, self._weight.split(sizes, dim=1), strict=True):
            layer.weight.data = weight.T
        self._bias = None
        if layers[0].bias is not None:
            self._bias = torch.cat([layer.bias.data for layer in layers])
            for layer, bias in zip(layers, self._bias.split(sizes), strict=True):
                layer.bias.data = bias

    def __call__(self, states: torch.Tensor) -> torch.Tensor:
        product = _bf16_product(states, self._weight).float() if self._is_bf16 else states.mm(self._weight)
        return product if self._bias is None else product.add_(self._bias)

    def add_to(self, total: torch.Tensor, states: torch.Tensor) -> None:
        if self._is_bf16:
            total += _bf16_product(states, self._weight)
        else:
            total.addmm_(states, self._weight)
        if self._bias is not None:
            total += self._bias


class _Layer:
    def __init__(self, layer: Any) -> None:
        self.attention, mlp = layer.self_attn, layer.mlp
        self.input_norm, self.mlp_norm = layer.input_layernorm.weight, layer.post_attention_layernorm.weight
        self.qkv = _MergedLinear(self.attention.q_proj, self.attention.k_proj, self.attention.v_proj)
        self.out = _MergedLinear(self.attention.o_proj)
        self.gate_up = _MergedLinear(mlp.gate_proj, mlp.up_proj)
        self.down = _MergedLinear(mlp.down_proj)
        self.activation = mlp.act_fn
        self.head_norms: torch.Tensor | None = None


class LlamaRunner:
    def __init__(self, model: Any) -> None:
        self.model = model
        self._layers = [_Layer(layer) for layer in model.model.layers]
        self._heads, self._kv_heads = model.config.num_attention_heads, model.config.num_key_value_heads
        self._head_dim, self._scale = self._layers[0].attention.head_dim, self._layers[0].attention.scaling
        self._epsilon = torch.tensor(model.config.rms_norm_eps)
        self.token_bytes = len(self._layers) * 2 * self._kv_heads * self._head_dim * 4

    def reset(self, capacity: int) -> None:
        self._rope_table = torch.empty(0)
        self._rows = self._kv_heads * capacity
        # One block, since the allocator gives a large one back to the system and keeps small ones.
        self._kv_cache = torch.empty(len(self._layers), 2 * self._rows, self._head_dim).unbind()
        self._head_starts = np.arange(self._kv_heads, dtype=np.int32) * capacity
        for layer in self._layers:
            if hasattr(layer.attention, "q_norm"):
                norms = [layer.attention.q_norm] * self._heads + [layer.attention.k_norm] * self._kv_heads
                layer.head_norms = torch.stack([norm.weight.data for norm in norms])

    def run(self, spans: Sequence[ScheduledTokens]) -> torch.Tensor:
        # Decode steps go first, since they share one attention call. Each prefill has its own.
        order = sorted(range(len(spans)), key=lambda index: len(spans[index].token_ids) > 1)
        spans = [spans[index] for index in order]
        counts = [len(span.token_ids) for span in spans]
        decodes = counts.count(1)
        parts: list[tuple[DecodeAttention | PrefillAttention, int]] = [
            (PrefillAttention(span, self._head_starts), len(span.token_ids)) for span in spans[decodes:]
        ]
        if decodes:
            parts.insert(0, (self._decode_attention(spans[:decodes]), decodes))
        slot_mapping = np.concatenate([span.slots[span.start :] for span in spans]).astype(np.int64)
        key_and_value_starts = np.append(self._head_starts, self._head_starts + self._rows)
        cache_rows = torch.from_numpy((slot_mapping[:, None] + key_and_value_starts).ravel())
        cos, sin = self._rope(np.concatenate([np.arange(span.start, len(span.slots)) for span in spans]))
        token_ids = torch.from_numpy(np.concatenate([span.token_ids for span in spans]))
        states = self.model.model.embed_tokens(token_ids).float()
        qk_heads = self._heads + self._kv_heads
        for layer, cache in zip(self._layers, self._kv_cache, strict=True):
            qkv = layer.qkv(self._norm(states, layer.input_norm)).view(len(states), -1, self._head_dim)
            qk = qkv[:, :qk_heads] if layer.head_norms is None else self._norm(qkv[:, :qk_heads], layer.head_norms)
            torch.addcmul(qk * cos, qk.roll(self._head_dim // 2, -1), sin, out=qkv[:, :qk_heads])
            cache.index_copy_(0, cache_rows, qkv[:, self._heads :].reshape(-1, self._head_dim))
            queries, keys, values = qkv[:, : self._heads], cache[: self._rows], cache[self._rows :]
            if layer is self._layers[-1] and decodes < len(spans):
                # The keys and values are stored, and only each span's last token needs logits.
                last = torch.tensor(counts).cumsum(0) - 1
                states, queries = states[last], queries[last]
                parts = [(self._decode_attention(spans), len(spans))]
            attended = [
                attend(part_queries, keys, values, self._scale)
                for (attend, _), part_queries in zip(parts, queries.split([size for _, size in parts]), strict=True)
            ]
            layer.out.add_to(states, torch.cat(attended))
            gate, up = layer.gate_up(self._norm(states, layer.mlp_norm)).chunk(2, -1)
            layer.down.add_to(states, layer.activation(gate).mul_(up))
        states = self._norm(states, self.model.model.norm.weight)[torch.tensor(order).argsort()]
        return self._logits(states)

    def _logits(self, states: torch.Tensor) -> torch.Tensor:
        weight: torch.Tensor = self.model.lm_head.weight
        if weight.dtype == torch.bfloat16:
            return _bf16_product(states, weight.T).float()
        # For a few tokens this order of the product is up to three times as fast on AMD's cores.
        return weight.mm(states.T).T.contiguous()

    def _decode_attention(self, spans: Sequence[ScheduledTokens]) -> DecodeAttention:
        return DecodeAttention(spans, self._head_starts, self._heads // self._kv_heads, self._rows)

    def _norm(self, states: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        length = torch.linalg.vector_norm(states, dim=-1, keepdim=True)
        return (states * torch.addcmul(self._epsilon, length, length, value=1 / states.shape[-1]).rsqrt_()).mul_(weight)

    def _rope(self, positions: np.ndarray) -> Sequence[torch.Tensor]:
        last = int(positions.max())
        if last >= len(self._rope_table):
            cos, sin = self.model.model.rotary_emb(self._epsilon, torch.arange(2 * last + 1)[None])
            # With the sign in the table, swapping a head's halves is all that is left to do.
            sin[..., : self._head_dim // 2] *= -1
            self._rope_table = torch.stack((cos[0], sin[0]), dim=1)
        return self._rope_table.index_select(0, torch.from_numpy(positions)).chunk(2, 1)
