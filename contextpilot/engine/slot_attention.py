"""Attention over keys and values in slots. A layer's keys, like its values, are the rows of (heads x slots, size)."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from contextpilot.engine.model_runner import ScheduledTokens

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta", UserWarning, __name__)


class DecodeAttention:
    """Attention for the last token of each span. It reads the slots in place, since a copy costs more than the sums."""

    def __init__(self, spans: Sequence[ScheduledTokens], head_starts: np.ndarray, group: int, rows: int) -> None:
        """Index the rows to read. `head_starts` has each key head's first; `group` query heads share a key head."""
        tables = []
        for span in spans:
            # A slot table is a few ascending runs, which the stable sort merges twice as fast.
            tables += [np.sort(span.slots, kind="stable")] * group
        self._shape = (len(spans), len(head_starts), group, -1)
        self._lengths = np.array([len(table) for table in tables] * len(head_starts))
        bounds = np.concatenate(([0], self._lengths.cumsum())).astype(np.int32)
        self._starts = bounds[:-1]
        self._bounds = torch.from_numpy(bounds)
        self._rows = torch.from_numpy((head_starts[:, None] + np.concatenate(tables)).ravel())
        self._pattern = torch.sparse_csr_tensor(
            self._bounds, self._rows, torch.zeros(len(self._rows)), (len(self._lengths), rows), check_invariants=False
        )

    def __call__(self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float) -> torch.Tensor:
        spans, heads = self._shape[:2]
        by_head = queries.view(self._shape).transpose(0, 1).reshape(len(self._lengths), -1)
        weights = torch.sparse.sampled_addmm(self._pattern, by_head, keys.T, alpha=scale).values()
        # A softmax over rows of unequal length, which torch does several times slower.
        scores = weights.numpy()
        scores -= np.maximum.reduceat(scores, self._starts).repeat(self._lengths)
        weights.exp_()
        totals = torch.from_numpy(np.add.reduceat(scores, self._starts)[:, None])
        output = functional.embedding_bag(
            self._rows, values, self._bounds, mode="sum", per_sample_weights=weights, include_last_offset=True
        )
        return output.div_(totals).view(heads, spans, -1).transpose(0, 1).reshape(spans, -1)


class PrefillAttention:
    """Attention for all the tokens of one span, on a copy of its slots."""

    def __init__(self, span: ScheduledTokens, head_starts: np.ndarray) -> None:
        self._shape = (1, len(head_starts), len(span.slots), -1)
        self._rows = torch.from_numpy((head_starts[:, None] + span.slots).ravel())
        self._mask = None
        if span.start:
            self._mask = torch.full((len(span.token_ids), len(span.slots)), -torch.inf).triu_(span.start + 1)

    def __call__(self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float) -> torch.Tensor:
        output = functional.scaled_dot_product_attention(
            queries.transpose(0, 1)[None],
            keys.index_select(0, self._rows).view(self._shape),
            values.index_select(0, self._rows).view(self._shape),
            self._mask,
            is_causal=self._mask is None,
            scale=scale,
            enable_gqa=True,
        )
        return output[0].transpose(0, 1).flatten(1)
