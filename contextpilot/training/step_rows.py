"""A step's rows in verl's TransferQueue, and the padded batch of them that each pass takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import transfer_queue as tq
from tensordict import TensorDict
from transfer_queue import KVBatchMeta
from verl.trainer.ppo.padding_utils import upsample_batch_to_divisible_size

from contextpilot.packing.passes import PassPlan, Savings
from contextpilot.training.ranks.batching import lay_out
from contextpilot.training.ranks.packing import trained_tokens
from contextpilot.training.worker import PARTITION


class StepRows:
    def __init__(self, batch: Any, savings: Savings, steps: int, ranks: int, pad_id: int, *, packed: bool) -> None:
        # Queries end in any order. Sorted, the same seed gives the same update.
        batch.reorder(sorted(range(len(batch)), key=lambda row: batch.tags[row]["order"]))
        tags = list(batch.tags)
        queries = [query for query, _position in (tag["order"] for tag in tags)]
        has_signal = savings.with_signal([tag["has_signal"] for tag in tags], queries)
        # Unscored episodes can leave fewer rows than steps.
        self.optimizer_steps = min(steps, len(tags))
        self.plan = PassPlan(has_signal, trained_tokens(tags), self.optimizer_steps, savings)
        self.real = range(len(tags))

        lengths = [tag["seq_len"] for tag in tags]
        shared = [tag["shared"] for tag in tags] if packed else None
        self.for_update = lay_out(self.plan.by_step, lengths, ranks, shared)
        # A pass with no gradient has no optimizer steps, so a rank can take whole queries.
        # Without packs, verl may cut micro-batches of a fixed size. One that divides the steps divides every batch.
        multiple = 1 if packed else self.optimizer_steps
        self.for_reference = lay_out([self.plan.update], lengths, ranks, shared, multiple)
        self.for_old = lay_out([self.plan.old], lengths, ranks, shared, multiple)
        size = max(len(tags), 1 + max(*self.for_update, *self.for_reference, *self.for_old))
        self.all = upsample_batch_to_divisible_size(batch, size, pad_id)
        """The real rows, then the padding that the passes share."""

    def batch(self, rows: Sequence[int], **options: Any) -> Any:
        """Name these rows for verl. `options` reach the ranks with them."""
        keys, tags = [self.all.keys[row] for row in rows], [self.all.tags[row] for row in rows]
        return KVBatchMeta(partition_id=PARTITION, keys=keys, tags=tags, extra_info=options)

    def get(self, rows: Sequence[int], *fields: str) -> Any:
        return tq.kv_batch_get(keys=self.batch(rows).keys, partition_id=PARTITION, select_fields=list(fields))

    def put(self, rows: Sequence[int], fields: Mapping[str, torch.Tensor]) -> None:
        tq.kv_batch_put(keys=self.batch(rows).keys, partition_id=PARTITION, fields=TensorDict(fields, len(rows)))

    def fill_unscored(self, field: str, scored: Sequence[int]) -> None:
        """Write zeros for the update's rows that a pass left out, since a batch needs a field in all of its rows."""
        others = sorted(set(self.for_update) - set(scored))
        if others:
            dtype = self.get(scored[:1], field)[field].dtype if scored else torch.float32  # The queue allows only one.
            zeros = [torch.zeros(self.all.tags[row]["response_len"], dtype=dtype) for row in others]
            self.put(others, {field: jagged(zeros)})


def jagged(rows: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.nested.as_nested_tensor(list(rows), layout=torch.jagged)
